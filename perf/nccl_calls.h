/* Workloads as calls of the NCCL API. */
#ifndef SW_PERF_NCCL_CALLS_H
#define SW_PERF_NCCL_CALLS_H

#include "contender.h"

contender nccl_contender(const workload *work, operands at, const nccl_api *api, ncclComm_t comm);

/* Free what nccl_contender made. Any other contender is left alone. */
void nccl_contender_free(const contender *self);

#endif
