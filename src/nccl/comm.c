/* Making, querying and freeing the communicator's handle. */
#include "comm.h"

#include <stdlib.h>

ncclComm_t shim_comm_create(int device)
{
    ncclComm_t comm = calloc(1, sizeof *comm);

    if (comm) {
        comm->device = device;
        shim_handles_init(&comm->handles);
    }
    return comm;
}

void shim_comm_discard(ncclComm_t comm)
{
    if (!comm)
        return;
    sw_comm_abort(comm->native);
    shim_handles_free(&comm->handles);
    free(comm);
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

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    if (!comm || !asyncError)
        return shim_null(__func__, comm ? "asyncError" : "comm");
    switch (atomic_load(&comm->state)) {
    case SHIM_STARTING:
        *asyncError = ncclInProgress;
        break;
    case SHIM_FAILED:
        *asyncError = comm->failure;
        break;
    default:
        *asyncError = shim_result(__func__, sw_comm_error(comm->native));
    }
    return ncclSuccess;
}
TWIN(ncclCommGetAsyncError);
