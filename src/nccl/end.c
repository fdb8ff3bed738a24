/* Ending a communicator. None of this waits for peers to do the same, so in a group it happens at
 * once. */
#include "end.h"

#include "group.h"

#include <unistd.h>

/* A forked child's exit handlers may end its parent's communicators, whose locks and pins it has
 * inherited without their threads. */
static bool is_ours(ncclComm_t comm)
{
    return comm && comm->owner == getpid();
}

static ncclResult_t finalize(const char *caller, ncclComm_t comm)
{
    ncclResult_t result =
        shim_refuse_state(caller, comm, SHIM_STARTING | SHIM_FAILED | SHIM_BUSY | SHIM_ENDED);

    if (result != ncclSuccess)
        return result;
    unsigned state = atomic_fetch_or(&comm->state, SHIM_FINALIZED);
    if (state & SHIM_FINALIZED)
        return shim_invalid(caller, "comm has been finalized or revoked already");
    /* A call has finished when it returns, so there is nothing to flush. */
    return state & SHIM_REVOKED ? ncclSuccess : shim_result(caller, sw_comm_error(comm->native));
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (!is_ours(comm))
        return ncclSuccess;
    pthread_mutex_lock(&shim_state_lock);
    ncclResult_t result = finalize(__func__, comm);
    pthread_mutex_unlock(&shim_state_lock);
    return result;
}
TWIN(ncclCommFinalize);

void shim_comm_revoke(ncclComm_t comm)
{
    comm->interruptions++;
    if (!(atomic_fetch_or(&comm->state, SHIM_REVOKED) & (SHIM_REVOKED | SHIM_ENDED)) &&
        comm->native)
        sw_comm_revoke(comm->native);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags)
{
    ncclResult_t result = ncclSuccess;

    if (!is_ours(comm))
        return ncclSuccess;
    if (revokeFlags != NCCL_REVOKE_DEFAULT)
        return shim_invalid(__func__, "revokeFlags is %d; it must be NCCL_REVOKE_DEFAULT",
                            revokeFlags);
    pthread_mutex_lock(&shim_state_lock);
    unsigned state = atomic_fetch_or(&comm->state, SHIM_FINALIZED);
    if (state & SHIM_FINALIZED) {
        result = shim_invalid(__func__, "comm has been finalized or revoked already");
    } else {
        shim_comm_revoke(comm);
        if (state & SHIM_BUSY || (state & SHIM_STARTING && !comm->blocking))
            result = ncclInProgress;
    }
    pthread_mutex_unlock(&shim_state_lock);
    return result;
}
TWIN(ncclCommRevoke);

/* Free the native communicator with `end_native`, and drop the user's reference. Returns false if
 * another thread was first. */
static bool end(ncclComm_t comm, sw_status (*end_native)(sw_comm *), sw_status *status)
{
    pthread_mutex_lock(&shim_state_lock);
    bool is_first = !(atomic_fetch_or(&comm->state, SHIM_ENDED) & SHIM_ENDED);
    comm->interruptions++;
    pthread_mutex_unlock(&shim_state_lock);
    if (!is_first)
        return false;
    /* A group is pinned only while it starts its calls, and a setup sees the interruption within
     * 50 ms. */
    while (comm->pins > 0)
        usleep(200);
    shim_setups_reap();
    *status = end_native(comm->native);
    shim_comm_release(comm);
    return true;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    sw_status status = SW_OK;

    if (!is_ours(comm))
        return ncclSuccess;
    if (shim_group_uses(comm))
        return shim_fail(ncclInvalidUsage, __func__,
                         "an open group uses comm; call ncclGroupEnd first");
    ncclResult_t result = shim_refuse_state(__func__, comm, SHIM_STARTING | SHIM_BUSY);
    if (result != ncclSuccess)
        return result;
    end(comm, sw_comm_destroy, &status);
    return shim_result(__func__, status);
}
TWIN(ncclCommDestroy);

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    sw_status status = SW_OK;

    if (!is_ours(comm))
        return ncclSuccess;
    if (shim_group_uses(comm))
        shim_group_note(shim_fail(ncclInvalidUsage, __func__,
                                  "the open group used comm, so none of its calls will run"));
    end(comm, sw_comm_abort, &status);
    return shim_result(__func__, status);
}
TWIN(ncclCommAbort);

void shim_comm_withdraw(ncclComm_t comm)
{
    enum { KEPT = 64 };
    static _Atomic(ncclComm_t) recent[KEPT];
    static atomic_uint count;
    sw_status status;

    if (comm && end(comm, sw_comm_abort, &status))
        comm = atomic_exchange(&recent[count++ % KEPT], comm);
    shim_comm_release(comm);
}
