/* Faults for sw-perf to find. Linked into a copy of it, these functions stand between it and the
 * libraries, and misbehave on the last rank as the variable FAULT says. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <switchyard.h>
#include <switchyard/nccl/nccl.h>
#include <unistd.h>

static bool is_chosen(const char *fault)
{
    const char *chosen = getenv("FAULT");

    return chosen && strcmp(chosen, fault) == 0;
}

static bool strikes(const char *fault)
{
    int rank, size;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return rank == size - 1 && is_chosen(fault);
}

static void flip_last_float(void *buffer, size_t count)
{
    ((unsigned char *)buffer)[(count - 1) * sizeof(float)] ^= 1;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    static float elsewhere[1 << 16];

    if (strikes("error"))
        return ncclSystemError;
    /* All ranks agree on it, and it touches no buffer, so it works on GPUs too. */
    if (is_chosen("max"))
        op = ncclMax;

    ncclResult_t result = pncclAllReduce(sendbuff, strikes("no_output") ? elsewhere : recvbuff,
                                         count, datatype, op, comm, stream);
    if (strikes("bit"))
        flip_last_float(recvbuff, count);
    if (strikes("misplaced"))
        memcpy((float *)recvbuff + count / 2, recvbuff, count / 2 * sizeof(float));
    return result;
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    ncclResult_t result = pncclBroadcast(sendbuff, recvbuff, count, datatype, root, comm, stream);

    if (strikes("late"))
        usleep(5000);
    return result;
}

sw_status sw_put_signal(sw_window *window, int peer, size_t offset, const void *source, size_t size,
                        uint32_t index)
{
    __typeof__(sw_put_signal) *real;
    void *address = dlsym(RTLD_NEXT, "sw_put_signal");

    memcpy(&real, &address, sizeof real);
    return real(window, peer, offset, source, strikes("short") ? size - 3 : size, index);
}

sw_status sw_moe_combine(sw_moe_route *route, const sw_moe_sums *sums,
                         const sw_call_options *options)
{
    __typeof__(sw_moe_combine) *real;
    void *address = dlsym(RTLD_NEXT, "sw_moe_combine");

    memcpy(&real, &address, sizeof real);
    sw_status status = real(route, sums, options);
    if (strikes("moe"))
        *(uint16_t *)sums->sums ^= 8;
    return status;
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm)
{
    int result = PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);

    /* The benchmark's own sums are of other types. */
    if (datatype == MPI_FLOAT && strikes("mpi"))
        flip_last_float(recvbuf, (size_t)count);
    return result;
}
