/* What goes wrong in a stream call ends its kernel, and is named by sw_comm_error. */
#include "fixture.h"

#include <signal.h>

enum { SIZE = 100000, FILL = 0x5a };

static unsigned char *filled_buffer(gpu_rank *self)
{
    static unsigned char bytes[SIZE];

    return gpu_alloc(self, memset(bytes, FILL, SIZE), SIZE);
}

static void check_untouched(gpu_rank *self, const void *buffer)
{
    static unsigned char bytes[SIZE];

    gpu_read(self, bytes, buffer, SIZE);
    CHECK(bytes_all(bytes, SIZE, FILL));
}

/* The peer's error may have come first. */
static void check_started(sw_status status)
{
    CHECK(status == SW_OK || status == SW_ERR_USAGE);
}

typedef struct {
    call calls[2];
    const char *parts[2];
    bool on_host; /* rank 1 */
    bool writes;
} mismatch;

static void calls_that_differ_are_named(gpu_rank *self)
{
    static unsigned char on_host[SIZE];
    const mismatch *m = self->argument;
    bool host_call = m->on_host && self->rank;
    unsigned char *recv = filled_buffer(self);
    call c = m->calls[self->rank];

    c.send = host_call ? on_host : gpu_alloc(self, NULL, SIZE);
    c.recv = host_call ? on_host : recv;
    check_started(call_start(self->comm, &c, host_call ? NULL : ON_STREAM(self->stream)));
    fixture_check_ending(self, SW_ERR_USAGE, m->parts[0], m->parts[1]);
    if (!m->writes)
        check_untouched(self, recv);
}

/* Rank 0's stream call is made behind an unfinished host call, so it enters the call log later.
 * Only the logs can show this mismatch, since host and stream calls share no traffic. */
static void a_call_behind_a_host_request_is_compared(gpu_rank *self)
{
    sw_request *request = NULL;

    if (self->rank == 0) {
        CHECK_OK(sw_barrier(self->comm, &(sw_call_options){ sizeof(sw_call_options), &request }));
        CHECK_OK(sw_barrier(self->comm, ON_STREAM(self->stream)));
    }
    job_barrier();
    check_started(sw_wait(&request));
    for (int i = 0; i < 2 && self->rank == 1; i++)
        check_started(sw_barrier(self->comm, NULL));
    fixture_check_ending(self, SW_ERR_USAGE, "whether the call is on a stream",
                         "barrier on a stream");
}

static void messages_that_differ_are_named(gpu_rank *self)
{
    unsigned char *buffer = self->rank ? filled_buffer(self) : gpu_alloc(self, NULL, SIZE);
    bool tags = self->argument != NULL;

    check_started(self->rank
                      ? sw_recv(self->comm, buffer, 70000, 0, 1, NULL, ON_STREAM(self->stream))
                      : sw_send(self->comm, buffer, tags ? 70000 : 500, 1, 1 + tags,
                                ON_STREAM(self->stream)));
    fixture_check_ending(self, SW_ERR_USAGE, tags ? "message's tag" : "message's size",
                         "expected 70000 bytes with tag 1");
    if (self->rank)
        check_untouched(self, buffer);
}

typedef struct {
    int host_rank;
    size_t size;
} crossing;

/* Rank 0 sends. */
static void a_host_call_against_a_stream_call_is_named(gpu_rank *self)
{
    static unsigned char on_host[SIZE];
    const crossing *c = self->argument;
    bool host_call = self->rank == c->host_rank;
    void *buffer = host_call ? on_host : filled_buffer(self);
    const sw_call_options *options = host_call ? NULL : ON_STREAM(self->stream);

    /* The stream calls run ahead, so the latest is not the one that has no match. */
    for (int tag = 3; tag <= (host_call ? 3 : 4); tag++)
        check_started(self->rank ? sw_recv(self->comm, buffer, c->size, 0, tag, NULL, options)
                                 : sw_send(self->comm, buffer, c->size, 1, tag, options));
    fixture_check_ending(self, SW_ERR_USAGE, "disagree on whether the call is on a stream",
                         c->host_rank ? "with tag 3 on a stream" : "with tag 3 in a host call");
}

/* Each rank starts a message of each kind with one tag, in one order, and the sender is late. */
static void both_kinds_may_share_a_tag(gpu_rank *self)
{
    unsigned char *buffer = filled_buffer(self);
    int value = self->rank;

    for (int i = 0; i < 3; i++) {
        const sw_call_options *options = i == 1 ? ON_STREAM(self->stream) : NULL;
        void *at = i == 1 ? (void *)buffer : &value;

        job_sleep_ms(self->rank == 0 && i ? 1300 : 0);
        CHECK_OK(self->rank ? sw_recv(self->comm, at, sizeof value, 0, 0, NULL, options)
                            : sw_send(self->comm, at, sizeof value, 1, 0, options));
    }
    check_untouched(self, buffer);
    CHECK_EQ(value, 0);
}

static void a_lone_send_to_oneself_is_named(gpu_rank *self)
{
    CHECK_FAILS(sw_send(self->comm, filled_buffer(self), 8, 0, 0, ON_STREAM(self->stream)),
                SW_ERR_USAGE, "one group");
    fixture_check_ending(self, SW_ERR_USAGE, "rank 70's sends to itself", "1 and 0");
}

/* Call logs see only the captures, which agree. With an argument, the sum is a plan's. */
static void graphs_replayed_out_of_turn_are_named(gpu_rank *self)
{
    unsigned char *send = gpu_alloc(self, NULL, SIZE), *recv = filled_buffer(self);
    sw_type type = self->argument ? SW_I32 : SW_F32;
    CUgraphExec graphs[2];

    for (int i = 0; i < 2; i++) {
        gpu_begin_capture(self);
        CHECK_OK(sw_all_reduce(self->comm, send, recv, 10, type, SW_SUM, ON_STREAM(self->stream)));
        graphs[i] = gpu_end_capture(self);
    }
    CHECK_CU(cu.GraphLaunch(graphs[self->rank > 0], self->stream));
    fixture_check_ending(self, SW_ERR_USAGE, "the order of calls", "all_reduce(count 10");
    check_untouched(self, recv);
    for (int i = 0; i < 2; i++)
        CHECK_CU(cu.GraphExecDestroy(graphs[i]));
}

/* Several calls, so that some are launched only after the end. */
static void start_sums(gpu_rank *self)
{
    unsigned char *buffer = filled_buffer(self);

    for (int i = 0; i < 3; i++)
        CHECK_OK(sw_all_reduce(self->comm, buffer, buffer, 5000, SW_F32, SW_SUM,
                               ON_STREAM(self->stream)));
}

static void a_dead_rank_is_named(gpu_rank *self)
{
    if (self->rank != 2)
        start_sums(self);
    job_barrier();
    if (self->rank == 2)
        raise(SIGKILL);
    fixture_check_ending(self, SW_ERR_REMOTE, "rank 2", "died");
}

static void a_late_rank_is_named(gpu_rank *self)
{
    char late[40];

    if (self->rank != 2)
        start_sums(self);
    job_barrier();
    CHECK_OK(sw_comm_set_timeout(self->comm, 1000));
    snprintf(late, sizeof late, "pid %d) is late", job_pid(2));
    fixture_check_ending(self, SW_ERR_TIMEOUT, late,
                         "all_reduce(count 5000, fp32, sum) on a stream");
}

static void a_late_sender_is_named(gpu_rank *self)
{
    CHECK_OK(sw_comm_set_timeout(self->comm, 500));
    if (self->rank == 0)
        CHECK_OK(sw_recv(self->comm, filled_buffer(self), 77, 1, 0, NULL, ON_STREAM(self->stream)));
    fixture_check_ending(self, SW_ERR_TIMEOUT, "is late", "a receive of 77 bytes on a stream");
}

static void aborting_frees_the_stream(gpu_rank *self)
{
    sw_request *request;

    if (self->rank == 1) {
        CHECK_OK(sw_recv(self->comm, filled_buffer(self), 1, 0, 0, NULL, ON_STREAM(self->stream)));
        job_barrier();
        fixture_check_ending(self, SW_ERR_REMOTE, "rank 0", "aborted");
        return;
    }
    start_sums(self);
    CHECK_OK(sw_barrier(self->comm, IN_GROUP(self->stream, &request)));
    job_barrier();
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
    CHECK_STATUS(sw_wait(&request), SW_ERR_ABORTED);
    gpu_sync(self);
}

/* Rank 0 gives up before rank 1 has come. Its second replay has the first one's signature. */
static void a_later_replay_does_not_replace_a_failed_one(gpu_rank *self)
{
    unsigned char *send = filled_buffer(self), *recv = gpu_alloc(self, NULL, SIZE), got[128];

    gpu_begin_capture(self);
    CHECK_OK(sw_all_gather(self->comm, send, recv, sizeof got / 2, SW_U8, ON_STREAM(self->stream)));
    CUgraphExec graph = gpu_end_capture(self);
    job_barrier();
    if (self->rank == 0) {
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        CHECK_CU(cu.MemsetD8Async(gpu_address(send), 0, SIZE, self->stream));
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        CHECK_OK(sw_comm_revoke(self->comm));
        gpu_sync(self);
    }
    job_barrier();
    if (self->rank == 1) {
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        gpu_read(self, got, recv, sizeof got);
        CHECK(bytes_all(got, sizeof got, FILL) || sw_comm_error(self->comm));
    }
    job_barrier();
    CHECK_CU(cu.GraphExecDestroy(graph));
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
}

static unsigned char *registered_buffer(gpu_rank *self)
{
    unsigned char *buffer = filled_buffer(self);
    sw_registration *registration;

    CHECK_OK(sw_comm_register(self->comm, buffer, SIZE, &registration));
    job_barrier();
    return buffer;
}

static void a_late_rank_leaves_a_failed_one_s_buffer_alone(gpu_rank *self)
{
    unsigned char *send = gpu_alloc(self, NULL, SIZE), *recv = registered_buffer(self);

    gpu_begin_capture(self);
    CHECK_OK(sw_all_gather(self->comm, send, recv, SIZE / 2, SW_U8, ON_STREAM(self->stream)));
    CUgraphExec graph = gpu_end_capture(self);
    job_barrier();
    for (int rank = 0; rank < 2; rank++) {
        if (rank == self->rank)
            CHECK_CU(cu.GraphLaunch(graph, self->stream));
        if (rank == 0 && self->rank == 0)
            CHECK_OK(sw_comm_revoke(self->comm));
        gpu_sync(self);
        job_barrier();
    }
    check_untouched(self, recv);
    CHECK_CU(cu.GraphExecDestroy(graph));
    job_barrier();
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
}

enum { HAS_STOPPED, HAS_STARTED, SETTLE_MS = 300 };

/* Rank 0 stops rank 1, and so its simulated GPU, while its kernel waits for the last rank. */
static void stop_rank_1_in_its_call(gpu_rank *self)
{
    job_barrier();
    if (self->rank == 0) {
        job_sleep_ms(SETTLE_MS);
        CHECK_EQ(kill(job_pid(1), SIGSTOP), 0);
        job_sleep_ms(SETTLE_MS);
        job_post(HAS_STOPPED);
    }
    job_await(HAS_STOPPED);
}

/* The root has reached the last barrier, and rank 2 has seen that. Only after the root has reused
 * its buffer does rank 1 read its slice, and pass it on to rank 2. */
static void a_root_that_gives_up_fails_its_receivers(gpu_rank *self)
{
    unsigned char *buffer = registered_buffer(self);

    if (self->rank == 2)
        stop_rank_1_in_its_call(self);
    CHECK_OK(sw_broadcast(self->comm, buffer, buffer, SIZE, SW_U8, 0, ON_STREAM(self->stream)));
    if (self->rank == 2)
        job_post(HAS_STARTED);
    else
        stop_rank_1_in_its_call(self);
    if (self->rank == 0) {
        job_await(HAS_STARTED);
        job_sleep_ms(SETTLE_MS);
        CHECK_OK(sw_comm_revoke(self->comm));
        CHECK_CU(cu.MemsetD8Async(gpu_address(buffer), 0, SIZE, self->stream));
        gpu_sync(self);
        CHECK_EQ(kill(job_pid(1), SIGCONT), 0);
    } else {
        gpu_sync(self);
        CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_REMOTE, "rank 0");
    }
    job_barrier();
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
}

/* The switch reads every rank's staging for rank 1, so none may unbind that before. */
static void a_rank_may_leave_after_a_sum_in_the_switch(gpu_rank *self)
{
    enum { COUNT = 64 };
    float terms[4 * COUNT], sums[COUNT];

    for (int i = 0; i < 4 * COUNT; i++)
        terms[i] = (float)(i + self->rank);
    void *send = gpu_alloc(self, terms, sizeof terms), *recv = gpu_alloc(self, NULL, sizeof sums);
    job_barrier();
    if (self->rank != 1)
        stop_rank_1_in_its_call(self);
    CHECK_OK(
        sw_reduce_scatter(self->comm, send, recv, COUNT, SW_F32, SW_SUM, ON_STREAM(self->stream)));
    if (self->rank == 1)
        stop_rank_1_in_its_call(self);
    if (self->rank == 0) {
        job_sleep_ms(SETTLE_MS);
        CHECK_EQ(kill(job_pid(1), SIGCONT), 0);
    }
    gpu_read(self, sums, recv, sizeof sums);
    for (int i = 0; i < COUNT; i++)
        CHECK(sums[i] == (float)(4 * (self->rank * COUNT + i) + 6));
    CHECK_OK(sw_comm_destroy(self->comm));
    self->comm = NULL;
}

static void bad_arguments_start_nothing(gpu_rank *self)
{
    sw_comm *comm = self->comm;
    unsigned char *device = filled_buffer(self), *host = memory_new(64, false, 0);
    sw_call_options options = *ON_STREAM(self->stream);

    CHECK_FAILS(sw_barrier(comm, &options), SW_ERR_ARGUMENT, "sw_comm_attach_gpu");
    CHECK_OK(sw_comm_attach_gpu(comm, NULL));
    CHECK_FAILS(sw_all_reduce(comm, host, device, 8, SW_U8, SW_SUM, &options), SW_ERR_ARGUMENT,
                "send buffer of a stream call");
    CHECK_FAILS(sw_recv(comm, host, 8, 0, 0, NULL, &options), SW_ERR_ARGUMENT, "pinned");
    CHECK_FAILS(sw_recv(comm, device, 8, SW_ANY_SOURCE, 0, NULL, &options), SW_ERR_ARGUMENT,
                "SW_ANY_SOURCE");
    CHECK_FAILS(sw_all_reduce(comm, host, device, 8, SW_U8, SW_SUM, NULL), SW_ERR_ARGUMENT,
                "needs SW_CALL_STREAM");
    CHECK_FAILS(sw_send(comm, device, 8, 0, 0, NULL), SW_ERR_ARGUMENT, "needs SW_CALL_STREAM");
    options.scalar = host;
    options.flags |= SW_CALL_DEVICE_SCALAR;
    CHECK_FAILS(sw_all_reduce(comm, device, device, 8, SW_U8, SW_PREMUL_SUM, &options),
                SW_ERR_ARGUMENT, "scalar");
    options.flags = 0;
    CHECK_FAILS(sw_barrier(comm, &options), SW_ERR_ARGUMENT, "stream needs SW_CALL_STREAM");
    options.flags = SW_CALL_STREAM | SW_CALL_CHECK_ONLY;
    if (self->rank == 0)
        CHECK_OK(sw_all_reduce(comm, device, device, 8, SW_U8, SW_SUM, &options));
    CHECK_OK(sw_barrier(comm, ON_STREAM(self->stream)));
    check_untouched(self, device);
    CHECK_OK(sw_comm_error(comm));
    free(host);
}

#define SUM(elements)                                 \
    {                                                 \
        ALL_REDUCE, .count = elements, .type = SW_F32 \
    }

int main(void)
{
    static const size_t even[] = { 50, 50 }, uneven[] = { 50, 47 };
    static const mismatch mismatches[] = {
        { { SUM(100), SUM(25000) }, { "the count", "count 25000, fp32, sum) on a stream" } },
        { { SUM(100), { ALL_REDUCE, .count = 100, SW_F32, SW_MAX } }, { "the operator", "max" } },
        { { SUM(100), { BARRIER } }, { "the collective", "barrier on a stream" } },
        { { SUM(100), SUM(100) }, { "whether the call is on a stream", "all_reduce" }, true },
        { { { BROADCAST, .count = 9, .root = 0 }, { BROADCAST, .count = 9, .root = 1 } },
          { "the root", "broadcast" },
          .writes = true },
        { { { ALL_TO_ALL_V, .counts = even, .recv_counts = uneven },
            { ALL_TO_ALL_V, .counts = even, .recv_counts = even } },
          { "all_to_all_v", "count 47" },
          .writes = true },
    };

    for (size_t i = 0; i < sizeof mismatches / sizeof *mismatches; i++)
        RUN_GPUS(calls_that_differ_are_named, .ranks = 2, .hosts = i % 2 ? "ab" : "aa",
                 .env = SMALL, .argument = &mismatches[i]);
    RUN_GPUS(a_call_behind_a_host_request_is_compared, .ranks = 2, .env = SMALL);
    RUN_GPUS(messages_that_differ_are_named, .ranks = 2, .env = STRIPED, .races = true);
    RUN_GPUS(messages_that_differ_are_named, .ranks = 2, .env = STRIPED, .argument = "tags");
    for (int i = 0; i < 4; i++)
        RUN_GPUS(a_host_call_against_a_stream_call_is_named, .ranks = 2, .env = SMALL,
                 .hosts = i % 3 ? "aa" : "ab", .argument = &(crossing){ i % 2, i < 2 ? 8 : SIZE });
    RUN_GPUS(both_kinds_may_share_a_tag, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_lone_send_to_oneself_is_named, .ranks = 1, .env = SMALL,
             .options = &(sw_comm_options){ sizeof(sw_comm_options), .job_ranks = (int[]){ 70 } });
    RUN_GPUS(graphs_replayed_out_of_turn_are_named, .ranks = 2, .env = SMALL);
    RUN_GPUS(graphs_replayed_out_of_turn_are_named, .ranks = 3, .argument = "plan",
             .env = SMALL "SW_ALGO=oneshot", .races = true);
    RUN_GPUS(a_dead_rank_is_named, .ranks = 3, .killed = 1 << 2, .env = SMALL);
    RUN_GPUS(a_dead_rank_is_named, .ranks = 3, .hosts = "aab", .killed = 1 << 2, .env = SMALL);
    RUN_GPUS(a_dead_rank_is_named, .ranks = 3, .killed = 1 << 2, .env = SMALL NO_PEERS);
    RUN_GPUS(a_dead_rank_is_named, .ranks = 3, .hosts = "aab", .killed = 1 << 2,
             .env = SMALL ONE_CLIQUE);
    RUN_GPUS(a_late_rank_is_named, .ranks = 3, .env = SMALL "SW_ALGO=ring", .races = true);
    RUN_GPUS(a_late_rank_is_named, .ranks = 4, .hosts = "aabb",
             .env = SMALL "SW_ALGO=hierarchical");
    RUN_GPUS(a_late_sender_is_named, .ranks = 2, .env = SMALL);
    RUN_GPUS(aborting_frees_the_stream, .ranks = 2, .env = SMALL, .races = true);
    RUN_GPUS(a_later_replay_does_not_replace_a_failed_one, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_late_rank_leaves_a_failed_one_s_buffer_alone, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_root_that_gives_up_fails_its_receivers, .ranks = 3, .env = SMALL, .simulated = true,
             .processes = true);
    RUN_GPUS(a_rank_may_leave_after_a_sum_in_the_switch, .ranks = 4,
             .env = STRIPED "SW_ALGO=multimem", .simulated = true, .processes = true);
    RUN_GPUS(bad_arguments_start_nothing, .ranks = 2, .unattached = true, .env = SMALL);
    return job_result();
}
