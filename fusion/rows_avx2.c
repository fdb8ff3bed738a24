/* The row kernels at the AVX2 level. */
#define ROWS sw_rows_avx2

#include "reduce/avx2.h"

#include "fusion/row_kernels.h"
