/* sw-perf rmsnorm: the fused call, beside an all-reduce that is followed by sw_rmsnorm. Both sides
 * thus add and normalise with the same kernels. */
#ifndef SW_PERF_RMSNORM_H
#define SW_PERF_RMSNORM_H

#include "measure.h"

/* As `measure`, for an all-reduce whose count is whole rows. */
measurement measure_rmsnorm(const job *j, const workload *work);

#endif
