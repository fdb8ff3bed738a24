/* Calls on the copy engines: their results and order, what sends them to kernels instead, and how
 * they end when something fails. tests/gpu/costs shows that they launch no kernel. */
#include "pool.h"

#include <signal.h>

enum { B = 5001, ROUNDS = 3, MOST_RANKS = 4, ALL = MOST_RANKS * B };

#define COPIED(self)                                                                              \
    (&(sw_call_options){ sizeof(sw_call_options), .flags = SW_CALL_STREAM | SW_CALL_COPY_ENGINES, \
                         .stream = (self)->stream })
#define COPIED_IN_GROUP(self, pointer)                                                     \
    (&(sw_call_options){ sizeof(sw_call_options), .request = (pointer),                    \
                         .flags = SW_CALL_STREAM | SW_CALL_GROUPED | SW_CALL_COPY_ENGINES, \
                         .stream = (self)->stream })

static uint64_t block_seed(int round, int from, int to)
{
    return 1 + (uint64_t)((round * MOST_RANKS + from) * MOST_RANKS + to);
}

static void copy_on_stream(gpu_rank *self, void *to, const void *from, size_t size)
{
    CHECK_CU(cu.MemcpyDtoDAsync(gpu_address(to), gpu_address(from), size, self->stream));
}

/* Each round overwrites the input of the one before, and no host waits in between. */
static void calls_follow_their_streams(gpu_rank *self)
{
    int n = self->size, rank = self->rank;
    pool p = pool_open(self, *(const pool_kind *)self->argument, 3 * ALL);
    unsigned char *in = p.memory + 7 * (size_t)rank, *whole = p.memory + 2 * ALL;
    unsigned char *patterns = gpu_alloc(self, NULL, ROUNDS * ALL),
                  *results = gpu_alloc(self, NULL, ROUNDS * 4 * ALL);

    for (int i = 0; i < ROUNDS * n; i++)
        write_pattern(self, patterns + i / n * ALL + i % n * B, B, block_seed(i / n, rank, i % n));
    job_barrier();
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char *out = results + round * 4 * ALL;

        copy_on_stream(self, in, patterns + round * ALL, ALL);
        CHECK_OK(sw_all_gather(self->comm, in, out, B, SW_U8, COPIED(self)));
        CHECK_OK(sw_all_to_all(self->comm, in, out + ALL, B, SW_U8, COPIED(self)));
        copy_on_stream(self, in, in + B, B);
        copy_on_stream(self, whole + rank * B, in, B);
        CHECK_OK(sw_all_gather(self->comm, whole + rank * B, whole, B, SW_U8, COPIED(self)));
        copy_on_stream(self, out + 2 * ALL, whole, ALL);
        copy_on_stream(self, in + 2 * B, in, B);
        pass_round(self, in + 2 * B, out + 3 * ALL, B, SW_CALL_COPY_ENGINES);
    }
    for (int round = 0; round < ROUNDS; round++) {
        const unsigned char *out = results + round * 4 * ALL;

        for (int from = 0; from < n; from++) {
            check_pattern(self, out + from * B, B, block_seed(round, from, 0));
            check_pattern(self, out + ALL + from * B, B, block_seed(round, from, rank));
            check_pattern(self, out + 2 * ALL + from * B, B, block_seed(round, from, 1));
        }
        check_pattern(self, out + 3 * ALL, B, block_seed(round, (rank + n - 1) % n, 1));
    }
    pool_close(&p);
}

/* Several messages for each pair, of which the second is not registered, beside two collectives. */
static void a_group_may_mix_copies_and_kernels(gpu_rank *self)
{
    int n = self->size, rank = self->rank, made = 0;
    pool p = pool_open(self, POOL_VMM, 3 * B);
    unsigned char *inputs[] = { p.memory, gpu_alloc(self, NULL, B), p.memory + B };
    unsigned char *out = gpu_alloc(self, NULL, 5 * ALL);
    sw_request *requests[6 * MOST_RANKS + 2];

    for (int i = 0; i < 3; i++)
        write_pattern(self, inputs[i], B, block_seed(i, rank, 0));
    job_barrier();
    for (int i = 0; i < 3 * n; i++) {
        CHECK_OK(sw_recv(self->comm, out + i / n * ALL + i % n * B, B, i % n, i / n, NULL,
                         COPIED_IN_GROUP(self, &requests[made++])));
        CHECK_OK(sw_send(self->comm, inputs[i / n], B, i % n, i / n,
                         COPIED_IN_GROUP(self, &requests[made++])));
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(sw_all_gather(self->comm, inputs[i], out + (3 + i) * ALL, B, SW_U8,
                               COPIED_IN_GROUP(self, &requests[made++])));
    CHECK_OK(sw_wait_all(requests, (size_t)made));
    for (int i = 0; i < 5 * n; i++)
        check_pattern(self, out + i / n * ALL + i % n * B, B, block_seed(i / n % 3, i % n, 0));
    pool_close(&p);
}

/* Rank 1's stream reaches its send only after rank 2's send has ended. */
static void a_groups_receives_do_not_wait_for_each_other(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, 2 * B);
    volatile uint32_t *gate = NULL;
    sw_request *requests[2];

    write_pattern(self, p.memory, B, (uint64_t)self->rank);
    if (self->rank == 1)
        gate = close_gate(self);
    job_barrier();
    for (int i = 0; i < 2 && self->rank == 0; i++)
        CHECK_OK(sw_recv(self->comm, p.memory + i * B, B, 1 + i, 0, NULL,
                         COPIED_IN_GROUP(self, &requests[i])));
    CHECK_OK(self->rank ? sw_send(self->comm, p.memory, B, 0, 0, COPIED(self))
                        : sw_wait_all(requests, 2));
    if (self->rank == 2)
        gpu_sync(self);
    job_barrier();
    if (gate)
        open_gate(gate);
    for (int i = 0; i < 2 && self->rank == 0; i++)
        check_pattern(self, p.memory + i * B, B, (uint64_t)i + 1);
    pool_close(&p);
}

static void gather_and_check(gpu_rank *self, unsigned char *in, unsigned char *out, int round,
                             const sw_call_options *options)
{
    write_pattern(self, in, B, block_seed(round, self->rank, 0));
    CHECK_OK(sw_all_gather(self->comm, in, out, B, SW_U8, options));
    for (int from = 0; from < self->size; from++)
        check_pattern(self, out + from * B, B, block_seed(round, from, 0));
}

static void ranks_that_differ_all_launch_kernels(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, ALL);
    unsigned char *plain = gpu_alloc(self, NULL, B), *out = gpu_alloc(self, NULL, ALL);

    job_barrier();
    gather_and_check(self, self->rank == 1 ? plain : p.memory, out, 0, COPIED(self));
    gather_and_check(self, p.memory, out, 1, COPIED(self));
    gather_and_check(self, p.memory, out, 2,
                     self->rank == 1 ? ON_STREAM(self->stream) : COPIED(self));
    /* Rank 0 comes only once the others have returned. */
    if (self->rank == 0)
        job_barrier();
    CHECK_OK(sw_all_gather(self->comm, p.memory, out + 0, B, SW_U8, COPIED(self)));
    if (self->rank != 0)
        job_barrier();
    gather_and_check(self, p.memory, out, 3, COPIED(self));

    for (int to = 0; to < self->size; to++)
        write_pattern(self, p.memory + to * B, B, block_seed(4, self->rank, to));
    CHECK_OK(sw_all_to_all(self->comm, p.memory, p.memory, B, SW_U8, COPIED(self)));
    for (int from = 0; from < self->size; from++)
        check_pattern(self, p.memory + from * B, B, block_seed(4, from, self->rank));
    pool_close(&p);
}

/* Both ranks number the same message 1 and the next 2, but rank 0 sends them in the other order. */
static void graphs_and_direct_calls_keep_their_order(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, 2 * B);
    unsigned char *out = gpu_alloc(self, NULL, ALL);

    for (int i = 0; i < 2; i++)
        write_pattern(self, p.memory + i * B, B, block_seed(i, self->rank, 0));
    job_barrier();
    gpu_begin_capture(self);
    CHECK_OK(sw_all_gather(self->comm, p.memory, out, B, SW_U8, COPIED(self)));
    CHECK_OK(self->rank ? sw_recv(self->comm, out + 2 * B, B, 0, 0, NULL, COPIED(self))
                        : sw_send(self->comm, p.memory, B, 1, 0, COPIED(self)));
    CUgraphExec graph = gpu_end_capture(self);
    CHECK_CU(cu.GraphLaunch(graph, self->stream));
    for (int from = 0; from < 2; from++)
        check_pattern(self, out + from * B, B, block_seed(0, from, 0));
    CHECK_CU(cu.GraphExecDestroy(graph));

    gpu_begin_capture(self);
    CHECK_OK(self->rank ? sw_recv(self->comm, out + 2 * B, B, 0, 0, NULL, COPIED(self))
                        : sw_send(self->comm, p.memory, B, 1, 0, COPIED(self)));
    graph = gpu_end_capture(self);
    if (self->rank == 0) {
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        CHECK_OK(sw_send(self->comm, p.memory + B, B, 1, 0, COPIED(self)));
    } else {
        CHECK_OK(sw_recv(self->comm, out + 3 * B, B, 0, 0, NULL, COPIED(self)));
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        check_pattern(self, out + 3 * B, B, block_seed(0, 0, 0));
        check_pattern(self, out + 2 * B, B, block_seed(1, 0, 0));
    }
    pool_close(&p);
    CHECK_CU(cu.GraphExecDestroy(graph));
}

static void calls_that_differ_are_named(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, B);
    unsigned char *out = gpu_alloc(self, NULL, ALL);
    size_t size = B - (size_t)self->rank;

    job_barrier();
    if (!self->argument)
        sw_all_gather(self->comm, p.memory, out, size, SW_U8, COPIED(self));
    else if (self->rank)
        sw_recv(self->comm, out, size, 0, 0, NULL, COPIED(self));
    else
        sw_send(self->comm, p.memory, size, 1, 0, COPIED(self));
    fixture_check_ending(self, SW_ERR_USAGE, self->argument ? "a message's size" : "the count",
                         "5000");
    pool_close(&p);
}

typedef enum { DIES, IS_LATE, ABORTS, IS_ABANDONED } fate;

/* What rank 0 writes to its buffer once it has the error must stay there. */
static void check_ending(gpu_rank *self, unsigned char *out, sw_status status, const char *cause)
{
    unsigned char *bytes = memory_new(ALL, false, 77);
    CUstream other;

    CHECK_CU(cu.StreamCreate(&other, CU_STREAM_NON_BLOCKING));
    while (!sw_comm_error(self->comm))
        job_sleep_ms(1);
    CHECK_FAILS(sw_comm_error(self->comm), status, cause);
    if (status == SW_ERR_TIMEOUT)
        CHECK_CONTAINS(sw_last_error(), "on the copy engines");
    CHECK_CU(cu.MemcpyHtoDAsync(gpu_address(out), bytes, ALL, other));
    CHECK_CU(cu.StreamSynchronize(other));
    gpu_sync(self);
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
    check_pattern(self, out, ALL, 77);
    CHECK_CU(cu.StreamDestroy(other));
    free(bytes);
}

/* Rank 1 makes its calls, but its stream does not reach them. */
static void a_failure_ends_the_waits(gpu_rank *self)
{
    fate what = *(const fate *)self->argument;
    pool p = pool_open(self, POOL_VMM, B);
    unsigned char *out = gpu_alloc(self, NULL, ALL);
    volatile uint32_t *gate = self->rank == 1 ? close_gate(self) : NULL;

    job_barrier();
    for (int i = 0; i < ROUNDS; i++) {
        CHECK_OK(sw_all_gather(self->comm, p.memory, out, B, SW_U8, COPIED(self)));
        pass_round(self, p.memory, out + 2 * B, B, SW_CALL_COPY_ENGINES);
    }
    job_barrier();
    if (self->rank == 0) {
        if (what == IS_LATE)
            CHECK_OK(sw_comm_set_timeout(self->comm, 300));
        if (what == IS_ABANDONED)
            CHECK_OK(sw_comm_revoke(self->comm));
        check_ending(self, out,
                     what == IS_LATE        ? SW_ERR_TIMEOUT
                     : what == IS_ABANDONED ? SW_ERR_ABORTED
                                            : SW_ERR_REMOTE,
                     what == IS_ABANDONED ? "revoked" : "rank 1");
    } else if (what == DIES) {
        raise(SIGKILL);
    } else if (what == ABORTS) {
        CHECK_OK(sw_comm_revoke(self->comm));
    }
    if (what != DIES)
        job_barrier();
    /* Rank 1's own waits are still ahead of it, and must not hold it. */
    if (gate) {
        open_gate(gate);
        gpu_sync(self);
        CHECK(sw_comm_error(self->comm) != SW_OK);
        CHECK_OK(sw_comm_abort(self->comm));
        self->comm = NULL;
    }
    pool_close(&p);
}

/* Rank 0's stream has offered its data, and rank 1's reads it only after rank 0 has reused it. */
static void a_sender_that_gives_up_fails_its_receiver(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, B);
    unsigned char *out = gpu_alloc(self, NULL, ALL);
    volatile uint32_t *gate = self->rank == 1 ? close_gate(self) : NULL;

    job_barrier();
    if (self->argument)
        CHECK_OK(sw_all_gather(self->comm, p.memory, out, B, SW_U8, COPIED(self)));
    else
        CHECK_OK(self->rank ? sw_recv(self->comm, out, B, 0, 0, NULL, COPIED(self))
                            : sw_send(self->comm, p.memory, B, 1, 0, COPIED(self)));
    if (self->rank == 0) {
        CHECK_OK(sw_comm_revoke(self->comm));
        write_pattern(self, p.memory, B, 77);
    }
    job_barrier();
    if (gate) {
        open_gate(gate);
        gpu_sync(self);
        CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_REMOTE, "rank 0");
    }
    job_barrier();
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
    pool_close(&p);
}

static uint64_t large_slots_size(const gpu_rank *self)
{
    sw_comm_stats stats = { sizeof stats };

    CHECK_OK(sw_comm_get_stats(self->comm, &stats));
    return stats.suspendable_size;
}

/* Rank 1's last two inputs are not registered, so those calls run on kernels. */
static void only_kernels_need_large_slots(gpu_rank *self)
{
    enum { LARGE = 600000, COPIED_CALLS = 2 };
    pool p = pool_open(self, POOL_VMM, LARGE);
    unsigned char *plain = gpu_alloc(self, NULL, LARGE), *out = gpu_alloc(self, NULL, 2 * LARGE);

    for (int round = 0; round < COPIED_CALLS + 2; round++) {
        unsigned char *in = self->rank == 1 && round >= COPIED_CALLS ? plain : p.memory;

        write_pattern(self, in, LARGE, block_seed(round, self->rank, 0));
        job_barrier();
        CHECK_OK(sw_all_gather(self->comm, in, out, LARGE, SW_U8, COPIED(self)));
        for (int from = 0; from < 2; from++)
            check_pattern(self, out + from * LARGE, LARGE, block_seed(round, from, 0));
        CHECK_EQ(large_slots_size(self) > 0, round > COPIED_CALLS);
    }
    pool_close(&p);
}

static void the_flag_needs_a_stream(gpu_rank *self)
{
    sw_call_options options = { sizeof options, .flags = SW_CALL_COPY_ENGINES };

    CHECK_FAILS(sw_barrier(self->comm, &options), SW_ERR_ARGUMENT,
                "SW_CALL_COPY_ENGINES needs SW_CALL_STREAM");
}

int main(void)
{
    RUN_GPUS(calls_follow_their_streams, .ranks = 4, .env = SMALL,
             .argument = &(pool_kind){ POOL_VMM }, .seeds = 2, .races = true);
    RUN_GPUS(calls_follow_their_streams, .ranks = 3, .env = SMALL,
             .argument = &(pool_kind){ POOL_LEGACY });
    RUN_GPUS(calls_follow_their_streams, .ranks = 2, .env = SMALL,
             .argument = &(pool_kind){ POOL_WINDOW });
    RUN_GPUS(calls_follow_their_streams, .ranks = 4, .hosts = "aabb", .env = SMALL,
             .argument = &(pool_kind){ POOL_VMM });
    RUN_GPUS(a_group_may_mix_copies_and_kernels, .ranks = 3, .env = SMALL, .races = true);
    RUN_GPUS(a_groups_receives_do_not_wait_for_each_other, .ranks = 3, .env = SMALL,
             .simulated = true);
    RUN_GPUS(ranks_that_differ_all_launch_kernels, .ranks = 3, .env = SMALL);
    RUN_GPUS(graphs_and_direct_calls_keep_their_order, .ranks = 2, .env = SMALL);
    RUN_GPUS(calls_that_differ_are_named, .ranks = 2, .env = SMALL);
    RUN_GPUS(calls_that_differ_are_named, .ranks = 2, .env = SMALL, .argument = "messages");
    for (fate what = DIES; what <= IS_ABANDONED; what++)
        RUN_GPUS(a_failure_ends_the_waits, .ranks = 2, .env = SMALL, .argument = &what,
                 .killed = what == DIES ? 1 << 1 : 0);
    RUN_GPUS(a_sender_that_gives_up_fails_its_receiver, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_sender_that_gives_up_fails_its_receiver, .ranks = 2, .env = SMALL,
             .argument = "all-gather");
    RUN_GPUS(only_kernels_need_large_slots, .ranks = 2, .simulated = true,
             .env = "SW_GPU_GROW_WAIT=50s SW_MULTICAST=0 GPUSIM_SMS=32");
    RUN_GPUS(the_flag_needs_a_stream, .ranks = 1, .env = SMALL);
    return job_result();
}
