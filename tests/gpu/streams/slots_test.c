/* Small and large slots: when the large ones are mapped, that results do not tell, and suspending.
 */
#include "fixture.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* Ranks that are on their way always arrive in time, and ranks that are not cost little. */
#define PATIENT "SW_GPU_GROW_WAIT=50s "
#define HASTY "SW_GPU_GROW_WAIT=20ms "
/* Sums by multimem never leave the small slots. */
#define NO_SWITCH "SW_MULTICAST=0 GPUSIM_SMS=32 "
/* Room for two peers on other nodes. */
#define FEW_PEERS "SW_GPU_STAGING=32M SW_MAX_SMS=4 "
/* With three ranks, a large channel has 12 stripes and holds 3 MiB. A small one has fewer. */
#define WIDE "SW_GPU_STAGING=32M SW_MAX_SMS=12 "

enum { SMALL_SIZE = 16 << 20, COUNT = 300000, LAUNCHED = 0 };

static sw_comm_stats stats_of(sw_comm *comm)
{
    sw_comm_stats stats = { sizeof stats };

    CHECK_OK(sw_comm_get_stats(comm, &stats));
    return stats;
}

static bool has_large_slots(sw_comm *comm)
{
    return stats_of(comm).gpu_size > SMALL_SIZE;
}

static size_t free_memory(void)
{
    size_t free_size, total;

    CHECK_CU(cu.MemGetInfo(&free_size, &total));
    return free_size;
}

/* Every element is exact in fp32, and so are their sums. */
static void write_ramp(gpu_rank *self, float *to, size_t count, int first)
{
    float *values = malloc(count * sizeof *values);

    for (size_t i = 0; i < count; i++)
        values[i] = (float)(first + (int)(i % 1009));
    gpu_write(self, to, values, count * sizeof *values);
    free(values);
}

static float *new_ramp(gpu_rank *self, size_t count, int first)
{
    float *buffer = gpu_alloc(self, NULL, count * sizeof *buffer);

    write_ramp(self, buffer, count, first);
    return buffer;
}

static void check_ramp(gpu_rank *self, const float *buffer, size_t count, int first, int step)
{
    float *values = malloc(count * sizeof *values);

    gpu_read(self, values, buffer, count * sizeof *values);
    CHECK_OK(sw_comm_error(self->comm));
    for (size_t i = 0; i < count; i++)
        CHECK_EQ((int)values[i], first + step * (int)(i % 1009));
    free(values);
}

static void add_up(gpu_rank *self, float *buffer)
{
    CHECK_OK(
        sw_all_reduce(self->comm, buffer, buffer, COUNT, SW_F32, SW_SUM, ON_STREAM(self->stream)));
}

/* Of ramps that started at each rank's number. It starts the ramp again. */
static void check_sum(gpu_rank *self, float *buffer)
{
    check_ramp(self, buffer, COUNT, self->size * (self->size - 1) / 2, self->size);
    write_ramp(self, buffer, COUNT, self->rank);
}

static CUgraphExec capture_sum(gpu_rank *self, float *buffer)
{
    gpu_begin_capture(self);
    add_up(self, buffer);
    return gpu_end_capture(self);
}

static void replay_sum(gpu_rank *self, CUgraphExec graph, float *buffer)
{
    CHECK_CU(cu.GraphLaunch(graph, self->stream));
    check_sum(self, buffer);
}

/* ---- Growing ---- */

static void small_calls_keep_it_small(gpu_rank *self)
{
    float *buffer = new_ramp(self, 1000, self->rank);
    size_t before = free_memory();

    CHECK_OK(sw_comm_attach_gpu(self->comm, NULL));
    CHECK_OK(
        sw_all_reduce(self->comm, buffer, buffer, 1000, SW_F32, SW_SUM, ON_STREAM(self->stream)));
    check_ramp(self, buffer, 1000, self->size * (self->size - 1) / 2, self->size);
    sw_comm_stats stats = stats_of(self->comm);
    CHECK(before - free_memory() <= SMALL_SIZE);
    CHECK_EQ(stats.gpu_size, before - free_memory());
    CHECK_EQ(stats.suspendable_size, 0);
    /* Beyond NVLink, it is the proxy's queue of 8 MiB and a copy of the slots. */
    bool near = !strcmp(sw_comm_gpu_path(self->comm, self->size - 1 - self->rank), "nvlink");
    CHECK(near ? stats.pinned_size <= 8192
               : stats.pinned_size > 8 * MIB && stats.pinned_size < 21 * MIB);
}

/* Once a program's kernels can wait for calls, any unfinished work in the context might. */
static void other_work_that_may_wait_for_the_call_stops_growth(gpu_rank *self)
{
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU };
    float *buffer = new_ramp(self, COUNT, self->rank);
    CUdeviceptr flag = gpu_address(gpu_alloc(self, NULL, 4));
    sw_device_window *handle;
    sw_window *window;
    CUstream other;

    CHECK_OK(sw_window_create(self->comm, 0, &window, &options));
    CHECK_OK(sw_window_device_handle(window, &handle));
    CHECK_CU(cu.StreamCreate(&other, CU_STREAM_NON_BLOCKING));
    CHECK_CU(cu.StreamWaitValue32(other, flag, 1, 0));
    job_barrier();
    add_up(self, buffer);
    CHECK_CU(cu.StreamWriteValue32(self->stream, flag, 1, 0));
    check_sum(self, buffer);
    CHECK_EQ(stats_of(self->comm).suspendable_size, 0);
    CHECK_CU(cu.StreamSynchronize(other));
    job_barrier();
    add_up(self, buffer);
    check_sum(self, buffer);
    CHECK(stats_of(self->comm).suspendable_size > 0);
    CHECK_CU(cu.StreamDestroy(other));
}

static void a_late_peer_holds_no_call_up(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    if (self->rank == *(const int *)self->argument)
        job_await(LAUNCHED);
    add_up(self, buffer);
    job_post(LAUNCHED);
    check_sum(self, buffer);
    CHECK(!has_large_slots(self->comm));
}

/* Rank 0's receive waits on its GPU for a send that follows the large call. */
static void another_communicators_kernel_puts_growth_off(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank), *word = new_ramp(self, 1, 7 * self->rank);
    fixture r = fixture_open(self, 1);
    sw_comm *other;

    CHECK_OK(sw_comm_split(self->comm, 0, 0, &other, NULL));
    if (self->rank == 0)
        CHECK_OK(sw_recv(other, word, sizeof *word, 1, 0, NULL, ON_STREAM(r.streams[1])));
    add_up(self, buffer);
    if (self->rank == 1)
        CHECK_OK(sw_send(other, word, sizeof *word, 0, 0, ON_STREAM(r.streams[1])));
    CHECK_CU(cu.StreamSynchronize(r.streams[1]));
    check_ramp(self, word, 1, 7, 0);
    check_sum(self, buffer);
    CHECK(!has_large_slots(self->comm));
    CHECK_OK(sw_comm_destroy(other));
    fixture_close(&r);
}

static CUdeviceptr use_up_memory(const gpu_rank *self)
{
    CUdeviceptr hog = 0;

    if (self->rank == 1)
        CHECK_CU(cu.MemAlloc(&hog, free_memory() - 4 * MIB));
    return hog;
}

static void give_back(CUdeviceptr hog)
{
    if (hog)
        CHECK_CU(cu.MemFree(hog));
}

static void all_stay_small_while_one_is_short_of_memory(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);
    CUdeviceptr hog = use_up_memory(self);
    size_t before = free_memory();

    add_up(self, buffer);
    check_sum(self, buffer);
    CHECK_FAILS(sw_comm_reserve_slots(self->comm), SW_ERR_SYSTEM, "cannot allocate");
    CHECK_EQ(free_memory(), before);
    give_back(hog);
    add_up(self, buffer);
    check_sum(self, buffer);
    CHECK(has_large_slots(self->comm));

    CHECK_OK(sw_comm_reserve_slots(self->comm));
    CHECK_OK(sw_comm_suspend(self->comm));
    hog = use_up_memory(self);
    CHECK_FAILS(sw_comm_resume(self->comm), SW_ERR_SYSTEM, "cannot allocate");
    CHECK(stats_of(self->comm).suspended && !has_large_slots(self->comm));
    give_back(hog);
    CHECK_OK(sw_comm_resume(self->comm));
    CHECK(has_large_slots(self->comm));
    add_up(self, buffer);
    check_sum(self, buffer);
}

static void ranks_in_one_context_grow_only_when_asked(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    job_barrier();
    add_up(self, buffer);
    check_sum(self, buffer);
    CHECK(!has_large_slots(self->comm));
    CHECK_OK(sw_comm_reserve_slots(self->comm));
    CHECK(has_large_slots(self->comm));
    add_up(self, buffer);
    check_sum(self, buffer);
    job_barrier();
}

/* The argument says whether it groups their calls. */
static void one_thread_drives_both_ranks(gpu_rank *self)
{
    struct {
        gpu_rank *rank;
        float *buffer;
    } own = { self, new_ramp(self, COUNT, self->rank) }, both[2];
    bool grouped = *(const bool *)self->argument;
    sw_request *requests[2] = { NULL };

    job_all_gather(&own, both, sizeof own);
    for (int i = 0; i < 2 && self->rank == 0; i++)
        CHECK_OK(sw_all_reduce(both[i].rank->comm, both[i].buffer, both[i].buffer, COUNT, SW_F32,
                               SW_SUM,
                               IN_GROUP(both[i].rank->stream, grouped ? &requests[i] : NULL)));
    CHECK_OK(sw_wait_all(requests, 2));
    job_barrier();
    check_sum(self, own.buffer);
    CHECK_EQ(has_large_slots(self->comm), grouped);
}

static void attaching_maps_them_if_asked(gpu_rank *self)
{
    sw_comm_stats stats = stats_of(self->comm);

    CHECK(stats.suspendable_size > SMALL_SIZE);
    CHECK_OK(sw_comm_reserve_slots(self->comm));
    CHECK_EQ(stats_of(self->comm).gpu_size, stats.gpu_size);
    CHECK_OK(sw_comm_suspend(self->comm));
    CHECK_EQ(stats_of(self->comm).gpu_size, stats.gpu_size - stats.suspendable_size);
}

/* ---- The same bits ---- */

enum { NOISY_COUNT = 400000, NOISY_CALLS = 4 };

static float noise(int rank, size_t i)
{
    uint64_t state = seed_of(i, rank, 1);

    return (float)random_below(&state, 1 << 24) / 1024 / (float)(1 + i % 7 * rank);
}

/* `results` has room for NOISY_CALLS buffers. */
static void sum_noise(gpu_rank *self, const float *input, float *output, float *results)
{
    const sw_call_options *options = ON_STREAM(self->stream);
    size_t hidden = self->argument ? *(const size_t *)self->argument : 1000;
    sw_rmsnorm_args norm = { sizeof norm,     NOISY_COUNT / hidden,
                             hidden,          SW_F32,
                             1e-5F,           .x = input,
                             .weight = input, .out = output + NOISY_COUNT };

    CHECK_OK(sw_all_reduce(self->comm, input, output, NOISY_COUNT, SW_F32, SW_SUM, options));
    CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &norm, options));
    CHECK_OK(sw_reduce_scatter(self->comm, input, output + 2 * NOISY_COUNT,
                               NOISY_COUNT / (size_t)self->size, SW_F32, SW_SUM, options));
    CHECK_OK(sw_reduce(self->comm, input, output + 3 * NOISY_COUNT, NOISY_COUNT, SW_F32, SW_AVG, 1,
                       options));
    gpu_read(self, results, output, sizeof(float[NOISY_CALLS][NOISY_COUNT]));
    CHECK_OK(sw_comm_error(self->comm));
}

static void sums_have_the_same_bits_on_either_slots(gpu_rank *self)
{
    size_t size = sizeof(float[NOISY_CALLS][NOISY_COUNT]);
    float *small = calloc(1, size), *large = calloc(1, size);

    for (size_t i = 0; i < NOISY_COUNT; i++)
        small[i] = noise(self->rank, i);
    float *input = gpu_alloc(self, small, sizeof(float[NOISY_COUNT]));
    CHECK_OK(sw_comm_suspend(self->comm));
    sum_noise(self, input, gpu_alloc(self, NULL, size), small);
    CHECK(!has_large_slots(self->comm));
    CHECK_OK(sw_comm_resume(self->comm));
    sum_noise(self, input, gpu_alloc(self, NULL, size), large);
    CHECK(has_large_slots(self->comm));
    for (size_t i = 0; i < size / sizeof(float); i++)
        if (small[i] != large[i])
            FAIL("call %zu, element %zu: %a on small slots, %a on large", i / NOISY_COUNT,
                 i % NOISY_COUNT, small[i], large[i]);
    for (size_t i = 0; i < NOISY_COUNT; i += 13) {
        double sum = 0;

        for (int rank = 0; rank < self->size; rank++)
            sum += noise(rank, i);
        CHECK(fabs(small[i] - sum) <= sum * 1e-6);
    }
    free(small);
    free(large);
}

/* ---- Graphs and suspending ---- */

static void graphs_outlast_growth_and_suspension(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);
    size_t before = free_memory();

    CHECK_OK(sw_comm_suspend(self->comm));
    CUgraphExec on_small = capture_sum(self, buffer);
    CHECK_OK(sw_comm_resume(self->comm));
    CHECK(!has_large_slots(self->comm));
    CUgraphExec on_large = capture_sum(self, buffer);
    sw_comm_stats grown = stats_of(self->comm);
    CHECK(grown.suspendable_size > 0);
    CHECK_EQ(before - free_memory(), grown.suspendable_size);
    for (int round = 0; round < 2; round++) {
        replay_sum(self, on_large, buffer);
        CHECK_OK(sw_comm_suspend(self->comm));
        CHECK(stats_of(self->comm).suspended && !has_large_slots(self->comm));
        CHECK_EQ(free_memory(), before);
        if (round)
            replay_sum(self, on_small, buffer);
        CHECK_FAILS(sw_comm_reserve_slots(self->comm), SW_ERR_USAGE, "suspended");
        CHECK_OK(sw_comm_resume(self->comm));
        CHECK_EQ(stats_of(self->comm).gpu_size, grown.gpu_size);
    }
    replay_sum(self, on_small, buffer);
    replay_sum(self, on_large, buffer);

    CHECK_OK(sw_comm_suspend(self->comm));
    job_barrier();
    CHECK_CU(cu.GraphLaunch(on_large, self->stream));
    gpu_sync(self);
    fixture_check_ending(self, SW_ERR_USAGE, "replayed a graph", "suspended");
    CHECK_CU(cu.GraphExecDestroy(on_small));
    CHECK_CU(cu.GraphExecDestroy(on_large));
}

static void without_vmm_it_grows_but_cannot_suspend(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    add_up(self, buffer);
    CHECK_FAILS(sw_comm_suspend(self->comm), SW_ERR_UNSUPPORTED, "no VMM");
    check_sum(self, buffer);
    CHECK(has_large_slots(self->comm) && !stats_of(self->comm).suspended);
    CHECK_EQ(stats_of(self->comm).suspendable_size, 0);
}

/* ---- Messages ---- */

static void pass(gpu_rank *self, int from, int to, float *buffer, size_t count)
{
    size_t size = count * sizeof *buffer;

    if (self->rank == from)
        CHECK_OK(sw_send(self->comm, buffer, size, to, 0, ON_STREAM(self->stream)));
    if (self->rank == to)
        CHECK_OK(sw_recv(self->comm, buffer, size, from, 0, NULL, ON_STREAM(self->stream)));
}

/* Rank 0 replays its send, and rank 1 receives directly. */
static void replay_send(gpu_rank *self, CUgraphExec graph, float *buffer, int first)
{
    write_ramp(self, buffer, COUNT, self->rank ? -1 : first);
    if (self->rank == 0)
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
    else
        pass(self, 0, 1, buffer, COUNT);
    check_ramp(self, buffer, COUNT, first, 1);
}

/* Whether a suspend minds a message on its way shows which slots it lies in. */
static void messages_change_slots_only_when_all_have_arrived(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, 0), *word = new_ramp(self, 1, self->rank ? 0 : 7);
    CUgraphExec graph = NULL;

    CHECK_OK(sw_comm_suspend(self->comm));
    if (self->rank == 0) {
        gpu_begin_capture(self);
        pass(self, 0, 1, buffer, COUNT);
        graph = gpu_end_capture(self);
    }
    CHECK_OK(sw_comm_resume(self->comm));
    if (self->rank == 0)
        pass(self, 0, 1, word, 1);
    write_ramp(self, buffer, COUNT, self->rank);
    pass(self, 1, 0, buffer, COUNT);
    check_ramp(self, buffer, COUNT, 1, 1);
    CHECK(has_large_slots(self->comm));
    CHECK_OK(sw_comm_suspend(self->comm));
    CHECK_OK(sw_comm_resume(self->comm));
    if (self->rank == 1)
        pass(self, 0, 1, word, 1);
    check_ramp(self, word, 1, 7, 0);

    pass(self, 1, 0, buffer, COUNT);
    replay_send(self, graph, buffer, 10);
    write_ramp(self, word, 1, self->rank ? 0 : 8);
    if (self->rank == 0)
        pass(self, 0, 1, word, 1);
    CHECK_FAILS(sw_comm_suspend(self->comm), SW_ERR_USAGE, "has not been received");
    if (self->rank == 1)
        pass(self, 0, 1, word, 1);
    check_ramp(self, word, 1, 8, 0);

    CHECK_OK(sw_comm_suspend(self->comm));
    replay_send(self, graph, buffer, 20);
    CHECK_OK(sw_comm_resume(self->comm));
    replay_send(self, graph, buffer, 30);
    if (graph)
        CHECK_CU(cu.GraphExecDestroy(graph));
}

static void *sum_on_the_host(void *argument)
{
    const gpu_rank *self = argument;
    int32_t value = self->rank + 1;

    job_sleep_ms(self->rank ? 0 : 200);
    CHECK_OK(sw_all_reduce(self->comm, &value, &value, 1, SW_I32, SW_SUM, NULL));
    CHECK_EQ(value, 3);
    return NULL;
}

static void *use_a_host_window(void *argument)
{
    const gpu_rank *self = argument;
    sw_window *window;

    job_sleep_ms(self->rank ? 0 : 200);
    CHECK_OK(sw_window_create(self->comm, 8, &window, NULL));
    CHECK_OK(sw_signal(window, !self->rank, 0));
    CHECK_OK(sw_signal_wait(window, !self->rank, 0, 1));
    CHECK_OK(sw_window_destroy(window));
    return NULL;
}

/* Rank 0's other thread starts its collective while the send waits for the vote. Rank 1 makes that
 * collective after its receive. The argument says whether it is a window's creation. */
static void a_message_is_not_ordered_against_collectives(gpu_rank *self)
{
    void *(*collective)(void *) =
        *(const int *)self->argument ? use_a_host_window : sum_on_the_host;
    float *buffer = new_ramp(self, COUNT, self->rank);
    pthread_t thread;

    job_barrier();
    if (self->rank == 0) {
        CHECK(!pthread_create(&thread, NULL, collective, self));
        pass(self, 0, 1, buffer, COUNT);
        CHECK(!pthread_join(thread, NULL));
    } else {
        job_sleep_ms(400);
        pass(self, 0, 1, buffer, COUNT);
        collective(self);
    }
    check_ramp(self, buffer, COUNT, 0, 1);
}

/* The third rank, which counts the votes, does nothing and then leaves. The others are on two
 * nodes. */
static void two_ranks_need_no_third(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    pass(self, 1, 2, buffer, COUNT);
    gpu_sync(self);
    job_barrier();
    if (self->rank == 0) {
        CHECK_OK(sw_comm_destroy(self->comm));
        self->comm = NULL;
    }
    job_barrier();
    if (self->rank == 0)
        return;
    pass(self, 2, 1, buffer, COUNT);
    check_ramp(self, buffer, COUNT, 1, 1);
    CHECK(!has_large_slots(self->comm));
}

/* The call cannot go on without an answer, since its peers may have had theirs. */
static void a_stopped_counter_of_votes_is_named(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    job_barrier();
    if (self->rank == 1) {
        CHECK_OK(sw_comm_set_timeout(self->comm, 300));
        CHECK(!kill(job_pid(0), SIGSTOP));
        job_sleep_ms(500); /* for all its threads to stop */
        CHECK_FAILS(sw_all_reduce(self->comm, buffer, buffer, COUNT, SW_F32, SW_SUM,
                                  ON_STREAM(self->stream)),
                    SW_ERR_TIMEOUT, "rank 0");
        CHECK(strstr(sw_last_error(), "large slots"));
        CHECK(!kill(job_pid(0), SIGCONT));
    }
    job_barrier();
    sw_comm_abort(self->comm);
    self->comm = NULL;
}

/* ---- Send slots ---- */

/* Each stage starts only when the one before it has its message, so the ranks never meet. */
static void a_pipeline_gets_send_slots(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);
    size_t before = free_memory();
    uint64_t idle = stats_of(self->comm).gpu_size;

    for (int from = 0; from + 2 < self->size; from++) {
        pass(self, from, from + 1, buffer, COUNT);
        gpu_sync(self);
        job_barrier();
    }
    check_ramp(self, buffer, COUNT, self->rank + 1 < self->size ? 0 : self->rank, 1);
    CHECK_EQ(free_memory() < before, self->rank + 2 < self->size);
    CHECK_EQ(stats_of(self->comm).gpu_size - idle, before - free_memory());
}

static void send_slots_outlast_their_sender(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    if (self->rank == 0) {
        pass(self, 0, 1, buffer, COUNT);
        CHECK_OK(sw_comm_destroy(self->comm));
        self->comm = NULL;
    }
    job_barrier();
    if (self->rank == 1) {
        pass(self, 0, 1, buffer, COUNT);
        check_ramp(self, buffer, COUNT, 0, 1);
    }
    job_barrier();
}

/* The child leaves rank 0 with legacy memory to free, which would wait for the other stream. */
static void a_send_waits_for_no_other_work(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);
    CUdeviceptr flag = gpu_address(gpu_alloc(self, NULL, 4));
    CUstream other;
    sw_comm *child;

    CHECK_OK(sw_comm_split(self->comm, 0, 0, &child, NULL));
    for (int rank = 0; rank < self->size; rank++) {
        if (self->rank == rank)
            CHECK_OK(sw_comm_destroy(child));
        job_barrier();
    }
    uint64_t idle = stats_of(self->comm).gpu_size;
    CHECK_CU(cu.StreamCreate(&other, CU_STREAM_NON_BLOCKING));
    CHECK_CU(cu.StreamWaitValue32(other, flag, 1, 0));
    job_barrier();
    pass(self, 0, 1, buffer, COUNT);
    CHECK_EQ(stats_of(self->comm).gpu_size > idle, self->rank == 0);
    CHECK_CU(cu.StreamWriteValue32(self->stream, flag, 1, 0));
    check_ramp(self, buffer, COUNT, self->rank == 2 ? 2 : 0, 1);
    CHECK_CU(cu.StreamSynchronize(other));
    CHECK_CU(cu.StreamDestroy(other));
}

static void messages_stay_small_while_memory_is_short(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);
    CUdeviceptr hog = 0;

    if (self->rank == 0)
        CHECK_CU(cu.MemAlloc(&hog, free_memory()));
    for (int round = 0; round < 2; round++) {
        write_ramp(self, buffer, COUNT, self->rank == 1 ? -1 : round);
        pass(self, 0, 1, buffer, COUNT);
        check_ramp(self, buffer, COUNT, round, 1);
        CHECK_EQ(stats_of(self->comm).suspendable_size > 0, self->rank == 0 && round);
        give_back(round ? 0 : hog);
    }
}

/* A later send takes up the slots that the receiver has mapped since. */
static void a_stopped_receiver_holds_no_send_up(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);
    bool grown = false, all[3] = { false };

    job_barrier();
    if (self->rank == 0) {
        CHECK(!kill(job_pid(1), SIGSTOP));
        job_sleep_ms(500); /* for all its threads to stop */
        pass(self, 0, 1, buffer, COUNT);
        CHECK_EQ(stats_of(self->comm).suspendable_size, 0);
        CHECK(!kill(job_pid(1), SIGCONT));
    }
    job_barrier();
    if (self->rank == 1)
        pass(self, 0, 1, buffer, COUNT);
    for (int round = 0; !all[0]; round++) {
        CHECK(round < 1000);
        check_ramp(self, buffer, COUNT, self->rank == 2 ? 2 : round, 1);
        if (self->rank == 0)
            write_ramp(self, buffer, COUNT, round + 1);
        pass(self, 0, 1, buffer, COUNT);
        gpu_sync(self);
        grown = stats_of(self->comm).suspendable_size > 0;
        job_all_gather(&grown, all, sizeof grown);
        check_ramp(self, buffer, COUNT, self->rank == 2 ? 2 : round + 1, 1);
    }
}

static void a_dead_receiver_is_named(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank);

    job_barrier();
    if (self->rank == 1)
        raise(SIGKILL);
    if (self->rank == 0)
        sw_send(self->comm, buffer, sizeof(float[COUNT]), 1, 0, ON_STREAM(self->stream));
    fixture_check_ending(self, SW_ERR_REMOTE, "rank 1", "died");
}

/* Rank 0's graph is from before it has send slots, and rank 1's from after. */
static void send_slots_come_and_go_between_messages(gpu_rank *self)
{
    float *buffer = new_ramp(self, COUNT, self->rank), *word = new_ramp(self, 1, 7 + self->rank);
    CUgraphExec graph = NULL;

    CHECK_OK(sw_comm_suspend(self->comm));
    if (self->rank == 0) {
        gpu_begin_capture(self);
        pass(self, 0, 1, buffer, COUNT);
        graph = gpu_end_capture(self);
    }
    CHECK_OK(sw_comm_resume(self->comm));
    job_barrier();
    size_t before = free_memory();
    if (self->rank == 0) {
        pass(self, 0, 1, word, 1);
        pass(self, 0, 1, buffer, COUNT);
    }
    CHECK_FAILS(sw_comm_suspend(self->comm), SW_ERR_USAGE, "has not been received");
    if (self->rank == 1) {
        pass(self, 0, 1, word, 1);
        pass(self, 0, 1, buffer, COUNT);
        check_ramp(self, word, 1, 7, 0);
        check_ramp(self, buffer, COUNT, 0, 1);
        gpu_begin_capture(self);
        pass(self, 1, 0, buffer, COUNT);
        graph = gpu_end_capture(self);
    }
    uint64_t grown = stats_of(self->comm).suspendable_size;
    CHECK_EQ(grown > 0, self->rank < 2);
    for (int round = 1; round <= 3; round++) {
        if (round == 2) {
            CHECK_OK(sw_comm_suspend(self->comm));
            job_barrier();
            CHECK_EQ(free_memory(), before);
        } else if (round == 3) {
            CHECK_OK(sw_comm_resume(self->comm));
        }
        CHECK_EQ(stats_of(self->comm).suspendable_size, round == 2 ? 0 : grown);
        for (int from = 0; from < 2 && graph; from++) {
            write_ramp(self, buffer, COUNT, self->rank == from ? 10 * round + from : -1);
            if (self->rank == from)
                CHECK_CU(cu.GraphLaunch(graph, self->stream));
            else
                pass(self, from, self->rank, buffer, COUNT);
            check_ramp(self, buffer, COUNT, 10 * round + from, 1);
        }
    }
    if (graph)
        CHECK_CU(cu.GraphExecDestroy(graph));
}

/* Each rank sends the next these messages, of which the fourth is zero-copy and the second goes
 * round its slots more than once. Even ranks group their calls, and the last round is on the large
 * set. */
static void groups_mix_all_kinds_of_messages(gpu_rank *self)
{
    static const size_t counts[] = { 3, 900001, 20000, COUNT, 0, 200003 };
    enum { KINDS = sizeof counts / sizeof *counts };
    int next = (self->rank + 1) % self->size, previous = (self->rank + self->size - 1) % self->size;
    float *out[KINDS], *in[KINDS];
    sw_registration *registration;

    for (int i = 0; i < KINDS; i++) {
        out[i] = new_ramp(self, counts[i] + 1, 10 * self->rank + i);
        in[i] = new_ramp(self, counts[i] + 1, -1);
    }
    CHECK_OK(sw_comm_register(self->comm, out[3], sizeof(float[COUNT]), &registration));
    job_barrier();
    for (int round = 0; round < 2; round++) {
        sw_request *requests[2 * KINDS] = { NULL };
        bool groups = self->rank % 2 == 0;

        for (int i = 0; i < KINDS; i++)
            CHECK_OK(
                sw_recv(self->comm, in[i], counts[i] * sizeof(float), previous, i, NULL,
                        groups ? IN_GROUP(self->stream, &requests[i]) : ON_STREAM(self->stream)));
        for (int i = 0; i < KINDS; i++)
            CHECK_OK(sw_send(self->comm, out[i], counts[i] * sizeof(float), next, i,
                             groups ? IN_GROUP(self->stream, &requests[KINDS + i])
                                    : ON_STREAM(self->stream)));
        CHECK_OK(sw_wait_all(requests, 2 * KINDS));
        for (int i = 0; i < KINDS; i++) {
            if (counts[i])
                check_ramp(self, in[i], counts[i], 10 * previous + i, 1);
            check_ramp(self, in[i] + counts[i], 1, (int)(counts[i] % 1009) - 1, 0);
            write_ramp(self, in[i], counts[i] + 1, -1);
        }
        CHECK_OK(sw_comm_reserve_slots(self->comm));
    }
    CHECK_OK(sw_comm_deregister(self->comm, registration));
    job_barrier();
}

#define SIMULATE(test, ...) RUN_GPUS(test, .simulated = true, __VA_ARGS__)

static void run_send_slots(void)
{
    SIMULATE(a_pipeline_gets_send_slots, .ranks = 4, .env = PATIENT WIDE);
    SIMULATE(a_pipeline_gets_send_slots, .ranks = 3, .env = PATIENT WIDE "SW_GPU_VMM=0");
    SIMULATE(a_pipeline_gets_send_slots, .ranks = 3, .hosts = "aab",
             .env = PATIENT WIDE ONE_CLIQUE);
    SIMULATE(send_slots_outlast_their_sender, .ranks = 3, .env = PATIENT WIDE);
    SIMULATE(send_slots_outlast_their_sender, .ranks = 3, .threads = true,
             .env = PATIENT WIDE "SW_GPU_VMM=0");
    SIMULATE(a_send_waits_for_no_other_work, .ranks = 3, .env = PATIENT WIDE);
    SIMULATE(a_send_waits_for_no_other_work, .ranks = 3, .env = PATIENT WIDE "SW_GPU_VMM=0");
    SIMULATE(messages_stay_small_while_memory_is_short, .ranks = 3,
             .env = PATIENT WIDE "GPUSIM_MEMORY_MIB=256");
    SIMULATE(a_stopped_receiver_holds_no_send_up, .ranks = 3, .env = HASTY WIDE);
    SIMULATE(a_dead_receiver_is_named, .ranks = 3, .killed = 1 << 1, .env = PATIENT WIDE);
    SIMULATE(send_slots_come_and_go_between_messages, .ranks = 3, .races = true,
             .env = PATIENT WIDE);
    SIMULATE(groups_mix_all_kinds_of_messages, .ranks = 3, .races = true, .env = PATIENT WIDE);
    SIMULATE(groups_mix_all_kinds_of_messages, .ranks = 3, .hosts = "aab", .env = HASTY WIDE);
    SIMULATE(groups_mix_all_kinds_of_messages, .ranks = 3, .threads = true, .gpus = 1,
             .env = PATIENT WIDE);
}

static void run_with_gpudirect(void)
{
    SIMULATE(graphs_outlast_growth_and_suspension, .ranks = 4, .threads = true,
             .env = PATIENT FEW_PEERS "SW_TRANSPORTS=verbs TEST_HOSTS=abcd");
    SIMULATE(messages_change_slots_only_when_all_have_arrived, .ranks = 2, .threads = true,
             .env = PATIENT "SW_TRANSPORTS=verbs SW_GPU_STAGING=32M");
}

/* With the argument `direct`, the library has a NIC that reaches GPU memory. With `send`, it
 * runs the tests of send slots. */
int main(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "direct")) {
        run_with_gpudirect();
        return job_result();
    }
    if (argc > 1 && !strcmp(argv[1], "send")) {
        run_send_slots();
        return job_result();
    }
    SIMULATE(small_calls_keep_it_small, .ranks = 8, .unattached = true, .env = "GPUSIM_SMS=132");
    SIMULATE(small_calls_keep_it_small, .ranks = 4, .unattached = true, .hosts = "aabb");
    for (int late = 0; late < 2; late++)
        SIMULATE(a_late_peer_holds_no_call_up, .ranks = 2, .env = HASTY NO_SWITCH,
                 .argument = &late, .hosts = late ? "ab" : "aa");
    SIMULATE(another_communicators_kernel_puts_growth_off, .ranks = 2, .env = HASTY NO_SWITCH);
    SIMULATE(all_stay_small_while_one_is_short_of_memory, .ranks = 2,
             .env = PATIENT NO_SWITCH "GPUSIM_MEMORY_MIB=256 SW_GPU_STAGING=64M");
    SIMULATE(ranks_in_one_context_grow_only_when_asked, .ranks = 2, .threads = true, .gpus = 1,
             .env = PATIENT NO_SWITCH);
    SIMULATE(one_thread_drives_both_ranks, .ranks = 2, .threads = true, .env = PATIENT NO_SWITCH,
             .argument = &(bool){ true });
    SIMULATE(one_thread_drives_both_ranks, .ranks = 2, .threads = true, .env = HASTY NO_SWITCH,
             .argument = &(bool){ false });
    SIMULATE(other_work_that_may_wait_for_the_call_stops_growth, .ranks = 2,
             .env = "SW_GPU_GROW_WAIT=3s " NO_SWITCH);
    SIMULATE(attaching_maps_them_if_asked, .ranks = 2, .env = "NCCL_RUNTIME_CONNECT=0");

    SIMULATE(sums_have_the_same_bits_on_either_slots, .ranks = 4, .env = PATIENT NO_SWITCH);
    /* These rows are longer than a small slot, and both all-reduces are multimem's. */
    SIMULATE(sums_have_the_same_bits_on_either_slots, .ranks = 4, .env = PATIENT "GPUSIM_SMS=32",
             .argument = &(size_t){ 8000 });
    SIMULATE(sums_have_the_same_bits_on_either_slots, .ranks = 4, .hosts = "aabb",
             .env = PATIENT "SW_MAX_SMS=6");
    SIMULATE(sums_have_the_same_bits_on_either_slots, .ranks = 4, .hosts = "abcd",
             .env = PATIENT FEW_PEERS);
    SIMULATE(sums_have_the_same_bits_on_either_slots, .ranks = 5,
             .env = PATIENT "SW_MAX_SMS=6 SW_ALGO=halving");

    SIMULATE(graphs_outlast_growth_and_suspension, .ranks = 3, .env = PATIENT NO_SWITCH);
    /* Only the node and the rail get large slots, and the rails differ in length. */
    SIMULATE(graphs_outlast_growth_and_suspension, .ranks = 7, .hosts = "abcabca",
             .env = PATIENT FEW_PEERS);
    SIMULATE(graphs_outlast_growth_and_suspension, .ranks = 4, .hosts = "aabb",
             .env = PATIENT FEW_PEERS NO_PEERS);
    SIMULATE(graphs_outlast_growth_and_suspension, .ranks = 3,
             .env = PATIENT BRIDGED_PAIRS "SW_GPU_STAGING=32M");
    SIMULATE(graphs_outlast_growth_and_suspension, .ranks = 3, .hosts = "aab",
             .env = PATIENT NO_SWITCH ONE_CLIQUE);
    SIMULATE(without_vmm_it_grows_but_cannot_suspend, .ranks = 2,
             .env = PATIENT NO_SWITCH "SW_GPU_VMM=0");

    SIMULATE(messages_change_slots_only_when_all_have_arrived, .ranks = 2,
             .env = PATIENT NO_PEERS "SW_GPU_STAGING=32M");
    SIMULATE(messages_change_slots_only_when_all_have_arrived, .ranks = 2, .hosts = "ab",
             .env = PATIENT "SW_GPU_STAGING=32M");
    for (int window = 0; window < 2; window++)
        SIMULATE(a_message_is_not_ordered_against_collectives, .ranks = 2, .hosts = "ab",
                 .env = "SW_GPU_GROW_WAIT=2s SW_GPU_STAGING=32M", .argument = &window);
    SIMULATE(a_stopped_counter_of_votes_is_named, .ranks = 2, .env = HASTY NO_SWITCH);
    SIMULATE(two_ranks_need_no_third, .ranks = 3, .hosts = "aab", .env = HASTY NO_SWITCH);
    return job_result();
}
