/* Workloads as MPI calls. MPI's default error handler ends the run if one fails. */
#include "mpi_calls.h"

#include <mpi.h>
#include <string.h>

/* The narrow floating types travel as integers. */
static const MPI_Datatype mpi_types[ncclNumTypes] = {
    [ncclInt8] = MPI_INT8_T,       [ncclUint8] = MPI_UINT8_T,      [ncclInt32] = MPI_INT32_T,
    [ncclUint32] = MPI_UINT32_T,   [ncclInt64] = MPI_INT64_T,      [ncclUint64] = MPI_UINT64_T,
    [ncclFloat16] = MPI_UINT16_T,  [ncclFloat32] = MPI_FLOAT,      [ncclFloat64] = MPI_DOUBLE,
    [ncclBfloat16] = MPI_UINT16_T, [ncclFloat8e4m3] = MPI_UINT8_T, [ncclFloat8e5m2] = MPI_UINT8_T,
};

static const MPI_Op mpi_ops[] = {
    [OP_SUM] = MPI_SUM, [OP_PROD] = MPI_PROD, [OP_MAX] = MPI_MAX, [OP_MIN] = MPI_MIN
};

/* MPI_Bcast has one buffer, so out of place the root fills its own output with a copy. */
static void broadcast(const workload *w, char *send, char *recv)
{
    bool is_root = w->rank == w->root;

    MPI_Bcast(is_root ? send : recv, (int)w->count, mpi_types[w->type], w->root, MPI_COMM_WORLD);
    if (is_root && !w->in_place)
        memcpy(recv, send, block_size(w));
}

static void call_once(const contender *c)
{
    const workload *w = &c->work;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype type = mpi_types[w->type];
    int count = (int)w->count, root = w->root;
    /* Only the root of a rooted collective may say MPI_IN_PLACE. */
    bool in_place = w->in_place && (w->rank == root || !has_root(w->collective));
    void *send = in_place ? MPI_IN_PLACE : c->at.send, *recv = c->at.recv;

    switch (w->collective) {
    case ALL_REDUCE:
        MPI_Allreduce(send, recv, count, type, mpi_ops[w->op], world);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(send, in_place ? c->at.send : recv, count, type, mpi_ops[w->op],
                                 world);
        break;
    case ALL_GATHER:
        MPI_Allgather(send, count, type, recv, count, type, world);
        break;
    case BROADCAST:
        broadcast(w, c->at.send, recv);
        break;
    case REDUCE:
        MPI_Reduce(send, w->rank == root ? recv : NULL, count, type, mpi_ops[w->op], root, world);
        break;
    case ALLTOALL:
        MPI_Alltoall(send, count, type, recv, count, type, world);
        break;
    case GATHER:
        MPI_Gather(send, count, type, recv, count, type, root, world);
        break;
    case SCATTER:
        MPI_Scatter(c->at.send, count, type, in_place ? MPI_IN_PLACE : recv, count, type, root,
                    world);
        break;
    default:
        MPI_Sendrecv(send, count, type, (w->rank + 1) % w->ranks, 0, recv, count, type,
                     (w->rank + w->ranks - 1) % w->ranks, 0, world, MPI_STATUS_IGNORE);
    }
}

static void run(const contender *self, int calls)
{
    for (int i = 0; i < calls; i++)
        call_once(self);
}

contender mpi_contender(const workload *work, operands at)
{
    /* In place, MPI's reduce-scatter leaves every rank's result in the first block. */
    bool at_start = work->in_place && work->collective == REDUCE_SCATTER;

    return (contender){ *work, at, at_start ? at.send : at.recv, run };
}
