/* Every collective, type and operator, through NCCL's names. */
#include "harness.h"

#include "support/reference.h"

typedef enum {
    ALL_REDUCE,
    REDUCE,
    BROADCAST,
    BCAST,
    REDUCE_SCATTER,
    ALL_GATHER,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    KINDS
} kind;

typedef enum { PLAIN, WITH_CONFIG, GROUPED, WAYS } call_way;

enum { UNTOUCHED = -7 };

typedef struct {
    kind kind;
    ncclComm_t comm;
    int rank, n, root, count;
} trial;

static int input(int rank, int index)
{
    return (rank + 1) * 1000003 + index * (rank + 2);
}

static int sum_of_inputs(int n, int index)
{
    int sum = 0;

    for (int rank = 0; rank < n; rank++)
        sum += input(rank, index);
    return sum;
}

static int expected(const trial *t, int i)
{
    int block = i / t->count, mine = t->rank * t->count + i % t->count;

    switch (t->kind) {
    case ALL_REDUCE:
    case REDUCE:
        return sum_of_inputs(t->n, i);
    case REDUCE_SCATTER:
        return sum_of_inputs(t->n, mine);
    case ALL_GATHER:
    case GATHER:
        return input(block, i % t->count);
    case SCATTER:
        return input(t->root, mine);
    case ALL_TO_ALL:
        return input(block, mine);
    default:
        return input(t->root, i);
    }
}

static ncclResult_t call(const trial *t, const int *send, int *recv, const ncclCollConfig_t *config)
{
#define EITHER(name, ...)                                                            \
    (config ? name##Config(send, recv, t->count, __VA_ARGS__, t->comm, NULL, config) \
            : name(send, recv, t->count, __VA_ARGS__, t->comm, NULL))
    switch (t->kind) {
    case ALL_REDUCE:
        return EITHER(ncclAllReduce, ncclInt, ncclSum);
    case REDUCE:
        return EITHER(ncclReduce, ncclInt, ncclSum, t->root);
    case BROADCAST:
        return EITHER(ncclBroadcast, ncclInt, t->root);
    case BCAST:
        return ncclBcast(recv, t->count, ncclInt, t->root, t->comm, NULL);
    case REDUCE_SCATTER:
        return EITHER(ncclReduceScatter, ncclInt, ncclSum);
    case ALL_GATHER:
        return EITHER(ncclAllGather, ncclInt);
    case GATHER:
        return EITHER(ncclGather, ncclInt, t->root);
    case SCATTER:
        return EITHER(ncclScatter, ncclInt, t->root);
    default:
        return EITHER(ncclAlltoAll, ncclInt);
    }
}

static void call_one_way(const trial *t, const int *send, int *recv, call_way way)
{
    static const ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    int ranks = 1;

    if (way != GROUPED) {
        CHECK_NCCL(call(t, send, recv, way == WITH_CONFIG ? &config : NULL));
        return;
    }
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(call(t, send, recv, NULL));
    CHECK_NCCL(ncclAllReduce(&ranks, &ranks, 1, ncclInt, ncclSum, t->comm, NULL));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_EQ(ranks, t->n);
}

static void run_trial(const trial *t, bool in_place, call_way way)
{
    kind k = t->kind;
    bool sends_n = k == REDUCE_SCATTER || k == SCATTER || k == ALL_TO_ALL;
    bool receives_n = k == ALL_GATHER || k == GATHER || k == ALL_TO_ALL;
    bool sends = t->rank == t->root || (k != BROADCAST && k != SCATTER);
    bool receives = t->rank == t->root || (k != REDUCE && k != GATHER);
    int total = t->n * t->count, send_count = sends_n ? total : t->count;
    int recv_count = receives_n ? total : t->count;
    int *memory = calloc(2 * total + 1, sizeof *memory);

    CHECK(memory);
    int *send = memory, *recv = memory + total;
    if (in_place || k == BCAST) {
        send = memory + (receives_n && !sends_n ? t->rank * t->count : 0);
        recv = memory + (sends_n && !receives_n ? t->rank * t->count : 0);
    }
    for (int i = 0; i <= 2 * total; i++)
        memory[i] = UNTOUCHED;
    for (int i = 0; i < send_count; i++)
        send[i] = input(t->rank, i);
    int after = recv[recv_count];

    call_one_way(t, sends ? send : NULL, receives ? recv : NULL, way);
    for (int i = 0; receives && i < recv_count; i++)
        if (recv[i] != expected(t, i))
            FAIL("kind %d, count %d, in place %d, way %d: element %d is %d, not %d", k, t->count,
                 in_place, way, i, recv[i], expected(t, i));
    CHECK_EQ(recv[recv_count], after);
    free(memory);
}

static void every_collective_is_right(ncclComm_t comm, int rank, int n)
{
    static const int counts[] = { 1, 37, 20011 };

    for (kind k = 0; k < KINDS; k++)
        for (size_t c = 0; c < sizeof counts / sizeof *counts; c++)
            for (int i = 0; i < 2 * WAYS; i++)
                run_trial(&(trial){ k, comm, rank, n, .root = 1 % n, counts[c] }, i % 2, i / 2);
}

static void empty_collectives_need_no_peer(ncclComm_t comm, int rank, int n)
{
    for (kind k = 0; k < KINDS; k++) {
        trial t = { k, comm, rank, n };
        if (rank == 0)
            call_one_way(&t, NULL, NULL, k % 2 ? PLAIN : WITH_CONFIG);
        call_one_way(&t, NULL, NULL, GROUPED);
    }
}

/* The ranks hold 1, 2 and 3, or 2, 2 and 3 for the product. Every result is exact in every type. */
static void every_type_and_operator_is_right(ncclComm_t comm, int rank, int n)
{
    static const double results[] = {
        [ncclSum] = 6, [ncclProd] = 12, [ncclMax] = 3, [ncclMin] = 1, [ncclAvg] = 2
    };

    CHECK_EQ(n, 3);
    for (int type = 0; type < ncclNumTypes; type++) {
        for (int op = 0; op < ncclNumOps; op++) {
            uint64_t in = 0, out = 0, want = 0;
            reference_encode(type, op == ncclProd && rank == 0 ? 2 : rank + 1, &in);
            reference_encode(type, results[op], &want);
            CHECK_NCCL(ncclAllReduce(&in, &out, 1, type, op, comm, NULL));
            CHECK_EQ(out, want);
        }
    }
}

static void premul_sum_scales_each_rank(ncclComm_t comm, int rank, int n)
{
    float scalar = (float)rank + 2, in = 0.5f, now = 0, later = 0;
    ncclRedOp_t read_now, read_later;

    CHECK_NCCL(
        ncclRedOpCreatePreMulSum(&read_now, &scalar, ncclFloat, ncclScalarHostImmediate, comm));
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&read_later, &scalar, ncclFloat, ncclScalarDevice, comm));
    scalar = 100;
    CHECK_NCCL(ncclAllReduce(&in, &later, 1, ncclFloat, read_later, comm, NULL));
    CHECK(later == 50.0f * (float)n);

    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllReduce(&in, &now, 1, ncclFloat, read_now, comm, NULL));
    CHECK_NCCL(ncclAllReduce(&in, &later, 1, ncclFloat, read_later, comm, NULL));
    CHECK_NCCL(ncclRedOpDestroy(read_now, comm));
    scalar = 8;
    CHECK_NCCL(ncclGroupEnd());
    CHECK(now == (float)(n * (n + 3)) / 4); /* (2 + 3 + ... + (n + 1)) / 2 */
    CHECK(later == 4.0f * (float)n);
}

static void allocated_and_registered_memory_works(ncclComm_t comm, int rank, int n)
{
    enum { COUNT = 100000, SIZE = COUNT * sizeof(int) };
    void *memory, *registration, *base;
    ncclWindow_t window;

    CHECK_NCCL(ncclMemAlloc(&memory, SIZE));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommRegister(comm, memory, SIZE, &registration));
    CHECK_NCCL(ncclCommWindowRegister(comm, memory, SIZE, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(ncclWinGetUserPtr(comm, window, &base));
    CHECK(registration && base == memory);

    int *values = memory;
    for (int i = 0; i < COUNT; i++)
        values[i] = input(rank, i);
    CHECK_NCCL(ncclAllReduce(values, values, COUNT, ncclInt, ncclSum, comm, NULL));
    for (int i = 0; i < COUNT; i++)
        CHECK_EQ(values[i], sum_of_inputs(n, i));
    CHECK_NCCL(ncclCommWindowDeregister(comm, window));
    CHECK_NCCL(ncclCommDeregister(comm, registration));
    CHECK_NCCL(ncclMemFree(memory));
}

int main(void)
{
    for (int n = 1; n <= 3; n++) {
        RUN_NCCL(every_collective_is_right, .ranks = n, .threads = n == 2);
        RUN_NCCL(premul_sum_scales_each_rank, .ranks = n);
    }
    RUN_NCCL(empty_collectives_need_no_peer, .ranks = 2);
    RUN_NCCL(every_type_and_operator_is_right, .ranks = 3);
    RUN_NCCL(allocated_and_registered_memory_works, .ranks = 2);
    return job_result();
}
