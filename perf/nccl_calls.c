/* Workloads as calls of the NCCL API. */
#include "nccl_calls.h"

#include "data.h"
#include "gpu.h"

static void pass_around_ring(const contender *c, cudaStream_t stream)
{
    const workload *w = &c->work;
    int next = (w->rank + 1) % w->ranks, previous = (w->rank + w->ranks - 1) % w->ranks;

    NCCL(c->api, GroupStart);
    NCCL(c->api, Send, c->at.send, w->count, w->type, next, c->comm, stream);
    NCCL(c->api, Recv, c->at.recv, w->count, w->type, previous, c->comm, stream);
    NCCL(c->api, GroupEnd);
}

static void call_once(const contender *c, cudaStream_t stream)
{
    const workload *w = &c->work;
    char *send = c->at.send, *recv = c->at.recv;

    switch (w->collective) {
    case ALL_REDUCE:
        NCCL(c->api, AllReduce, send, recv, w->count, w->type, c->op, c->comm, stream);
        break;
    case REDUCE_SCATTER:
        NCCL(c->api, ReduceScatter, send, recv, w->count, w->type, c->op, c->comm, stream);
        break;
    case ALL_GATHER:
        NCCL(c->api, AllGather, send, recv, w->count, w->type, c->comm, stream);
        break;
    case BROADCAST:
        NCCL(c->api, Broadcast, send, recv, w->count, w->type, w->root, c->comm, stream);
        break;
    case REDUCE:
        NCCL(c->api, Reduce, send, recv, w->count, w->type, c->op, w->root, c->comm, stream);
        break;
    case ALLTOALL:
        NCCL(c->api, AlltoAll, send, recv, w->count, w->type, c->comm, stream);
        break;
    case GATHER:
        NCCL(c->api, Gather, send, recv, w->count, w->type, w->root, c->comm, stream);
        break;
    case SCATTER:
        NCCL(c->api, Scatter, send, recv, w->count, w->type, w->root, c->comm, stream);
        break;
    default:
        pass_around_ring(c, stream);
    }
}

static void run(const contender *self, int calls)
{
    if (calls > 1)
        NCCL(self->api, GroupStart);
    for (int i = 0; i < calls; i++)
        call_once(self, gpu_stream());
    if (calls > 1)
        NCCL(self->api, GroupEnd);
}

contender nccl_contender(const workload *work, operands at, const nccl_api *api, ncclComm_t comm)
{
    contender self = { *work, at, at.recv, run, api, comm, (ncclRedOp_t)work->op };

    if (work->op == OP_MULSUM) {
        uint64_t scalar = 0;

        encode(work->type, mulsum_scalar(work->rank), &scalar);
        NCCL(api, RedOpCreatePreMulSum, &self.op, &scalar, work->type, ncclScalarHostImmediate,
             comm);
    }
    return self;
}

void nccl_contender_free(const contender *self)
{
    if (self->comm && self->work.op == OP_MULSUM)
        NCCL(self->api, RedOpDestroy, self->op, self->comm);
}
