/* The kernels at the AVX-512 level. */
#define LEVEL sw_level_avx512

#include "reduce/avx512.h"

#include "reduce/kernels.h"
