/* The kernels at the AVX2 level. */
#define LEVEL sw_level_avx2

#include "reduce/avx2.h"

#include "reduce/kernels.h"
