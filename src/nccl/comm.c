/* Making, querying and freeing the communicator's handle. */
#include "comm.h"

#include <stdlib.h>
#include <unistd.h>

pthread_mutex_t shim_state_lock = PTHREAD_MUTEX_INITIALIZER;

ncclComm_t shim_comm_create(int device, bool blocking)
{
    ncclComm_t comm = calloc(1, sizeof *comm);

    if (comm) {
        atomic_init(&comm->state, SHIM_STARTING);
        atomic_init(&comm->references, 1);
        comm->owner = getpid();
        comm->device = device;
        comm->blocking = blocking;
        shim_handles_init(&comm->handles);
    }
    return comm;
}

void shim_comm_retain(ncclComm_t comm)
{
    if (comm)
        comm->references++;
}

void shim_comm_release(ncclComm_t comm)
{
    if (comm && --comm->references == 0) {
        shim_handles_free(&comm->handles);
        free(comm);
    }
}

/* An abort sets SHIM_ENDED and then reads `pins`, so one of the two sees the other. */
bool shim_comm_pin(ncclComm_t comm)
{
    if (!comm)
        return true;
    comm->pins++;
    if (!(comm->state & SHIM_ENDED))
        return true;
    comm->pins--;
    return false;
}

void shim_comm_unpin(ncclComm_t comm)
{
    if (comm)
        comm->pins--;
}

ncclResult_t shim_refuse_state(const char *caller, ncclComm_t comm, unsigned refused)
{
    unsigned state = comm->state & refused;

    if (state == SHIM_READY)
        return ncclSuccess;
    if (state & SHIM_ENDED)
        return shim_was_aborted(caller);
    if (state & SHIM_STARTING)
        return shim_invalid(caller, "comm cannot be used until the group that creates it has ended "
                                    "and ncclCommGetAsyncError no longer gives ncclInProgress");
    if (state & SHIM_FAILED)
        return shim_invalid(caller, "comm failed to start; abort or destroy it (%s)",
                            comm->message);
    if (state & SHIM_BUSY)
        return shim_invalid(caller, "comm is being split, shrunk or grown; wait until "
                                    "ncclCommGetAsyncError no longer gives ncclInProgress");
    return shim_fail(ncclInvalidUsage, caller, "comm has been %s",
                     state & SHIM_REVOKED ? "revoked" : "finalized");
}

static ncclResult_t query(const char *caller, ncclComm_t comm, int (*read)(const sw_comm *),
                          int *out, const char *name)
{
    ncclResult_t result = out ? shim_require_started(caller, comm) : shim_null(caller, name);

    if (result == ncclSuccess)
        *out = read(comm->native);
    return result;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    return query(__func__, comm, sw_comm_size, count, "count");
}
TWIN(ncclCommCount);

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return query(__func__, comm, sw_comm_rank, rank, "rank");
}
TWIN(ncclCommUserRank);

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    if (!comm || !device)
        return shim_null(__func__, comm ? "device" : "comm");
    *device = comm->device;
    return ncclSuccess;
}
TWIN(ncclCommCuDevice);

static ncclResult_t async_error(const char *caller, ncclComm_t comm)
{
    unsigned state = comm->state;

    if (state & SHIM_ENDED)
        return shim_was_aborted(caller);
    if (state & (SHIM_STARTING | SHIM_BUSY))
        return ncclInProgress;
    if (state & SHIM_FAILED)
        return shim_fail(comm->failure, caller, "%s", comm->message);
    /* Callers poll for ncclSuccess to learn that a revoke has finished. */
    return state & SHIM_REVOKED ? ncclSuccess : shim_result(caller, sw_comm_error(comm->native));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    if (!comm || !asyncError)
        return shim_null(__func__, comm ? "asyncError" : "comm");
    pthread_mutex_lock(&shim_state_lock);
    *asyncError = async_error(__func__, comm);
    pthread_mutex_unlock(&shim_state_lock);
    return ncclSuccess;
}
TWIN(ncclCommGetAsyncError);
