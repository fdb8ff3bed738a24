/* A bad argument is named and writes nothing. The harness shows that the communicator survives. */
#include "harness.h"

enum { LENGTH = 16 };

static void refuse_bad_calls(ncclComm_t comm, int rank, int n, int *a, int *b)
{
    int peer = (rank + 1) % n;

    CHECK_INVALID(ncclAllReduce(a, b, 1, ncclInt, ncclSum, NULL, NULL), "comm is NULL");
    CHECK_INVALID(ncclAllReduce(NULL, b, 1, ncclInt, ncclSum, comm, NULL), "send");
    CHECK_INVALID(ncclAllGather(a, NULL, 1, ncclInt, comm, NULL), "recv");
    CHECK_INVALID(ncclSend(NULL, 1, ncclInt, peer, comm, NULL), "NULL");
    CHECK_INVALID(ncclRecv(NULL, 1, ncclInt, peer, comm, NULL), "NULL");

    /* 12 and 6 are a type and an operator of the native interface. */
    CHECK_INVALID(ncclAllReduce(a, b, 1, 12, ncclSum, comm, NULL), "datatype 12");
    CHECK_INVALID(ncclSend(a, 0, -1, peer, comm, NULL), "datatype -1");
    CHECK_INVALID(ncclAllReduce(a, b, 1, ncclInt, 6, comm, NULL), "op 6");
    CHECK_INVALID(ncclReduceScatter(a, b, 0, ncclInt, -1, comm, NULL), "op -1");

    CHECK_INVALID(ncclReduce(a, b, 1, ncclInt, ncclSum, n, comm, NULL), "root");
    CHECK_INVALID(ncclScatter(a, b, 0, ncclInt, -1, comm, NULL), "root");
    CHECK_INVALID(ncclSend(a, 1, ncclInt, n, comm, NULL), "peer");
    CHECK_INVALID(ncclRecv(b, 1, ncclInt, -1, comm, NULL), "peer -1");

    CHECK_INVALID(ncclAllReduce(a, b, SIZE_MAX / 2, ncclInt, ncclSum, comm, NULL), "overflow");
    CHECK_INVALID(ncclSend(a, SIZE_MAX / 4 + 2, ncclInt, peer, comm, NULL), "overflow");

    CHECK_INVALID(ncclAllReduce(a, a + 1, 4, ncclInt, ncclSum, comm, NULL), "overlap");
    CHECK_INVALID(ncclAllGather(a + 4 * peer, a, 4, ncclInt, comm, NULL), "overlap");
    CHECK_INVALID(ncclReduceScatter(a, a + 4 * peer, 4, ncclInt, ncclSum, comm, NULL), "overlap");
    CHECK_INVALID(ncclGather(a + 4 * peer, a, 4, ncclInt, rank, comm, NULL), "overlap");
}

static void bad_calls_are_refused(ncclComm_t comm, int rank, int n)
{
    int buffers[2 * LENGTH];

    for (int i = 0; i < 2 * LENGTH; i++)
        buffers[i] = i + rank;
    /* A communicator's first calls take the slow path, and later ones the fast. */
    for (int pass = 0; pass < 2; pass++)
        refuse_bad_calls(comm, rank, n, buffers, buffers + LENGTH);
    CHECK_NCCL(ncclGroupStart());
    refuse_bad_calls(comm, rank, n, buffers, buffers + LENGTH);
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidArgument);
    for (int i = 0; i < 2 * LENGTH; i++)
        CHECK_EQ(buffers[i], i + rank);
}

static void bad_call_configs_are_refused(ncclComm_t comm, int rank, int n)
{
    const ncclCollConfig_t good = NCCL_COLLCONFIG_INITIALIZER;
    ncclCollConfig_t blank = { 0 }, forced = good, with_event = good;

    forced.algSelection = "nvls";
    with_event.launchCompletionEvent = (cudaEvent_t)&n;
    CHECK_INVALID(ncclGatherConfig(&rank, &n, 1, ncclInt, 0, comm, NULL, &blank),
                  "NCCL_COLLCONFIG_INITIALIZER");
    CHECK_MISUSE(ncclGatherConfig(&rank, &n, 1, ncclInt, 0, comm, NULL, &forced), "algSelection");
    CHECK_MISUSE(ncclGatherConfig(&rank, &n, 1, ncclInt, 0, comm, NULL, &with_event), "Event");
    CHECK_EQ(n, 1);
    forced.forceAlgSelection = 0;
    CHECK_NCCL(ncclGatherConfig(&rank, &n, 1, ncclInt, 0, comm, NULL, &forced));
    CHECK_EQ(n, 0);
}

static void bad_inits_are_refused(ncclComm_t comm, int rank, int n)
{
    ncclConfig_t blank = { 0 }, config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id = { 0 };
    ncclComm_t out[2] = { comm };

    config.blocking = 2;
    CHECK_INVALID(ncclGetUniqueId(NULL), "uniqueId");
    CHECK_INVALID(ncclCommInitRank(NULL, n, id, rank), "comm is NULL");
    CHECK_INVALID(ncclCommInitRank(out, 0, id, rank), "nranks is 0");
    CHECK_INVALID(ncclCommInitRank(out, 2, id, 2), "rank 2");
    CHECK_INVALID(ncclCommInitRank(out, 2, id, -1), "rank -1");
    CHECK_INVALID(ncclCommInitRank(out, 2, id, 1), "id");
    CHECK_INVALID(ncclCommInitRankConfig(out, n, id, rank, &blank), "NCCL_CONFIG_INITIALIZER");
    CHECK_INVALID(ncclCommInitRankConfig(out, n, id, rank, &config), "blocking is 2");
    CHECK_INVALID(ncclCommInitRankScalable(out, n, rank, 0, &id, NULL), "nId is 0");
    CHECK_INVALID(ncclCommInitRankScalable(out, n, rank, 1, NULL, NULL), "commIds");
    CHECK_INVALID(ncclCommInitAll(out, INT_MAX, NULL), "ndev");
    CHECK_INVALID(ncclCommInitAll(out, 2, (int[]){ 0, -3 }), "devlist[1]");
    CHECK_INVALID(ncclCommSplit(comm, -2, 0, out, NULL), "color is -2");
    CHECK_INVALID(ncclCommSplit(comm, 0, 0, NULL, NULL), "newcomm");
    CHECK_INVALID(ncclCommSplit(comm, 0, 0, out, &config), "blocking is 2");
    CHECK_INVALID(ncclCommCount(comm, NULL), "count");
    CHECK_INVALID(ncclCommUserRank(NULL, &rank), "comm");
    CHECK_INVALID(ncclCommCuDevice(comm, NULL), "device");
    CHECK_INVALID(ncclCommGetAsyncError(comm, NULL), "asyncError");
    CHECK(out[0] == NULL);
}

static void a_malformed_setting_is_named(void)
{
    ncclUniqueId id = shared_id(0);
    ncclComm_t comm;

    job_setenv("SW_TIMEOUT=soon");
    CHECK_INVALID(ncclCommInitRank(&comm, 1, id, 0), "SW_TIMEOUT");
    CHECK(comm == NULL);
}

static void foreign_and_stale_handles_are_refused(ncclComm_t comm, int rank, int n)
{
    ncclComm_t other = join_job();
    ncclRedOp_t op, others_op;
    void *handle;

    CHECK_INVALID(ncclRedOpCreatePreMulSum(&op, NULL, ncclInt, ncclScalarDevice, comm), "scalar");
    CHECK_INVALID(ncclRedOpCreatePreMulSum(&op, &n, 12, ncclScalarDevice, comm), "datatype");
    CHECK_INVALID(ncclRedOpCreatePreMulSum(&op, &n, ncclInt, 2, comm), "residence");
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &n, ncclInt, ncclScalarHostImmediate, comm));
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&others_op, &n, ncclInt, ncclScalarDevice, other));
    CHECK_INVALID(ncclAllReduce(&n, &rank, 1, ncclFloat, op, comm, NULL), "datatype 2, not 7");
    CHECK_INVALID(ncclAllReduce(&n, &rank, 1, ncclInt, op, other, NULL), "live operator");
    CHECK_INVALID(ncclRedOpDestroy(ncclSum, comm), "op 0");
    CHECK_NCCL(ncclRedOpDestroy(op, comm));
    CHECK_INVALID(ncclRedOpDestroy(op, comm), "destroyed");
    CHECK_INVALID(ncclAllReduce(&n, &rank, 1, ncclInt, op, comm, NULL), "live operator");

    CHECK_INVALID(ncclCommRegister(comm, NULL, 4, &handle), "buff");
    CHECK_INVALID(ncclCommRegister(comm, &n, SIZE_MAX, &handle), "overflow");
    CHECK_NCCL(ncclCommRegister(comm, &n, sizeof n, &handle));
    CHECK_INVALID(ncclCommDeregister(other, handle), "not registered");
    CHECK_INVALID(ncclCommWindowDeregister(comm, handle), "not registered");
    CHECK_NCCL(ncclCommDeregister(comm, handle));
    CHECK_INVALID(ncclCommDeregister(comm, handle), "not registered");
    CHECK_NCCL(ncclCommDeregister(comm, NULL));
    CHECK_INVALID(ncclMemFree(&n), "ncclMemFree");
    CHECK_EQ(rank, 0);
    CHECK_NCCL(ncclCommDestroy(other));
}

int main(void)
{
    RUN_NCCL(bad_calls_are_refused, .ranks = 2);
    RUN_NCCL(bad_call_configs_are_refused, .ranks = 1);
    RUN_NCCL(bad_inits_are_refused, .ranks = 1);
    RUN_NCCL(foreign_and_stale_handles_are_refused, .ranks = 1);
    RUN_JOB(a_malformed_setting_is_named, .ranks = 1);
    return job_result();
}
