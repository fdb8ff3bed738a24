/* The row kernels at the portable level. */
#define KERNELS sw_moe_portable

#include "reduce/portable.h"

#include "algorithms/moe/row_kernels.h"
