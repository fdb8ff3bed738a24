/* The kernels at the portable level. */
#define LEVEL sw_level_portable

#include "reduce/portable.h"

#include "reduce/kernels.h"
