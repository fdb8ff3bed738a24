/* The row kernels at the portable level. */
#define ROWS sw_rows_portable

#include "reduce/portable.h"

#include "fusion/row_kernels.h"
