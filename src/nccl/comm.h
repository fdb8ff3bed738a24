/* What stands behind an ncclComm_t. */
#ifndef SW_NCCL_COMM_H
#define SW_NCCL_COMM_H

#include "handles.h"

#include <stdatomic.h>

typedef enum {
    SHIM_STARTING, /* its init or split has not ended */
    SHIM_FAILED,   /* its init or split failed, or was dropped with its group */
    SHIM_READY,
    SHIM_FINALIZED,
} shim_state;

enum { SHIM_REGION_SLOTS = 16 };

struct ncclComm {
    /* Leaving SHIM_STARTING publishes `native` and `failure`. Accesses are sequentially consistent,
     * which costs a load nothing. */
    _Atomic shim_state state;
    sw_comm *native;
    ncclResult_t failure;
    int device;
    /* Where recent send and receive buffers lay while CUDA was absent; see call.h. */
    atomic_uintptr_t send_regions[SHIM_REGION_SLOTS];
    atomic_uintptr_t recv_regions[SHIM_REGION_SLOTS];
    shim_handles handles;
};

/* A communicator in SHIM_STARTING, or NULL if memory is short. */
ncclComm_t shim_comm_create(int device);

/* Abort what it has started, if anything, and free it. NULL is ignored. */
void shim_comm_discard(ncclComm_t comm);

/* Refuse a communicator that is NULL or has not started. */
static inline ncclResult_t shim_require_started(const char *caller, ncclComm_t comm)
{
    if (!comm)
        return shim_null(caller, "comm");
    shim_state state = comm->state;
    if (state == SHIM_STARTING)
        return shim_invalid(caller,
                            "comm cannot be used until the group that creates it has ended");
    if (state == SHIM_FAILED)
        return shim_invalid(caller, "comm failed to start; abort or destroy it");
    return ncclSuccess;
}

/* Refuse a finalized one too. */
static inline ncclResult_t shim_require_ready(const char *caller, ncclComm_t comm)
{
    if (comm && comm->state == SHIM_FINALIZED)
        return shim_fail(ncclInvalidUsage, caller, "comm has been finalized");
    return shim_require_started(caller, comm);
}

#endif
