/* One side of a comparison: a workload bound to buffers and to the library that runs it. */
#ifndef SW_PERF_CONTENDER_H
#define SW_PERF_CONTENDER_H

#include "nccl_api.h"
#include "workload.h"

typedef struct contender contender;
struct contender {
    workload work;
    operands at;
    const char *result; /* where the call leaves its output; NULL if there is none to check */
    /* Make the call `calls` times, as one group where the library has groups. */
    void (*run)(const contender *self, int calls);

    /* For the NCCL API only. */
    const nccl_api *api;
    ncclComm_t comm;
    ncclRedOp_t op;

    void *context; /* for any other `run` */
};

#endif
