/* The row kernels at the AVX-512 level. */
#define ROWS sw_rows_avx512

#include "reduce/avx512.h"

#include "fusion/row_kernels.h"
