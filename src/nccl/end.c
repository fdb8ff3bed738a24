/* Ending a communicator. None of this waits for peers to do the same, so in a group it happens at
 * once. */
#include "group.h"

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    ncclResult_t result = shim_require_started(__func__, comm);
    if (result != ncclSuccess)
        return result;
    if (atomic_exchange(&comm->state, SHIM_FINALIZED) == SHIM_FINALIZED)
        return shim_invalid(__func__, "comm has been finalized already");
    /* A call has finished when it returns, so there is nothing to flush. */
    return shim_result(__func__, sw_comm_error(comm->native));
}
TWIN(ncclCommFinalize);

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    if (shim_group_uses(comm) || comm->state == SHIM_STARTING)
        return shim_fail(ncclInvalidUsage, __func__,
                         "an open group uses comm; call ncclGroupEnd first");
    ncclResult_t result = shim_result(__func__, sw_comm_destroy(comm->native));
    comm->native = NULL;
    shim_comm_discard(comm);
    return result;
}
TWIN(ncclCommDestroy);

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    if (shim_group_uses(comm))
        shim_group_note(shim_fail(ncclInvalidUsage, __func__,
                                  "the open group used comm, so none of its calls will run"));
    if (comm->state == SHIM_STARTING)
        return shim_unsupported(__func__, "aborting another thread's init");
    shim_comm_discard(comm);
    return ncclSuccess;
}
TWIN(ncclCommAbort);
