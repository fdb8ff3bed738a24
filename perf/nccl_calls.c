/* Workloads as calls of the NCCL API. */
#include "nccl_calls.h"

#include "data.h"
#include "job.h"

static ncclResult_t pass_around_ring(const contender *c)
{
    const workload *w = &c->work;
    int next = (w->rank + 1) % w->ranks, previous = (w->rank + w->ranks - 1) % w->ranks;

    MUST(ncclGroupStart());
    MUST(ncclSend(c->at.send, w->count, w->type, next, c->comm, NULL));
    MUST(ncclRecv(c->at.recv, w->count, w->type, previous, c->comm, NULL));
    return ncclGroupEnd();
}

static ncclResult_t call_once(const contender *c)
{
    const workload *w = &c->work;
    char *send = c->at.send, *recv = c->at.recv;

    switch (w->collective) {
    case ALL_REDUCE:
        return ncclAllReduce(send, recv, w->count, w->type, c->op, c->comm, NULL);
    case REDUCE_SCATTER:
        return ncclReduceScatter(send, recv, w->count, w->type, c->op, c->comm, NULL);
    case ALL_GATHER:
        return ncclAllGather(send, recv, w->count, w->type, c->comm, NULL);
    case BROADCAST:
        return ncclBroadcast(send, recv, w->count, w->type, w->root, c->comm, NULL);
    case REDUCE:
        return ncclReduce(send, recv, w->count, w->type, c->op, w->root, c->comm, NULL);
    case ALLTOALL:
        return ncclAlltoAll(send, recv, w->count, w->type, c->comm, NULL);
    case GATHER:
        return ncclGather(send, recv, w->count, w->type, w->root, c->comm, NULL);
    case SCATTER:
        return ncclScatter(send, recv, w->count, w->type, w->root, c->comm, NULL);
    default:
        return pass_around_ring(c);
    }
}

static void run(const contender *self, int calls)
{
    if (calls > 1)
        MUST(ncclGroupStart());
    for (int i = 0; i < calls; i++) {
        ncclResult_t result = call_once(self);

        if (result != ncclSuccess)
            die_of_nccl(collectives[self->work.collective].name, result);
    }
    if (calls > 1)
        MUST(ncclGroupEnd());
}

contender nccl_contender(const workload *work, operands at, ncclComm_t comm)
{
    contender self = { *work, at, at.recv, run, comm, (ncclRedOp_t)work->op };

    if (work->op == OP_MULSUM) {
        uint64_t scalar = 0;

        encode(work->type, mulsum_scalar(work->rank), &scalar);
        MUST(
            ncclRedOpCreatePreMulSum(&self.op, &scalar, work->type, ncclScalarHostImmediate, comm));
    }
    return self;
}

void nccl_contender_free(const contender *self)
{
    if (self->comm && self->work.op == OP_MULSUM)
        MUST(ncclRedOpDestroy(self->op, self->comm));
}
