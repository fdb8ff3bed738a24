/* GPU windows: puts, signals and waits from streams and from kernels, over every path. */
#include "gpu/traffic.h"
#include "gpu/window_kernels.h"

#include <switchyard/device_layout.h>

extern const unsigned char sw_image_test_window[];

static CUfunction kernel_named(const char *name)
{
    return gpu_kernel(sw_image_test_window, name);
}

static sw_device_window *handle_of(sw_window *window)
{
    sw_device_window *handle;

    CHECK_OK(sw_window_device_handle(window, &handle));
    return handle;
}

/* The argument has a letter for each rank; those with the same one map each other. */
static void paths_are_as_expected(gpu_rank *self)
{
    const char *domains = self->argument;
    sw_window *window = new_window(self->comm, 100 + (size_t)self->rank, NULL, 0);

    CHECK_EQ(sw_comm_gpu(self->comm), self->device);
    for (int peer = 0; peer < self->size; peer++) {
        bool mapped = domains[peer] == domains[self->rank];

        CHECK_CONTAINS(sw_comm_gpu_path(self->comm, peer), peer == self->rank ? "self"
                                                           : mapped           ? "nvlink"
                                                                              : "staged");
        CHECK_EQ(sw_window_pointer(window, peer) != NULL, mapped);
        CHECK_EQ(sw_window_size(window, peer), 100 + peer);
    }
    CHECK(!sw_comm_gpu_path(self->comm, self->size));
    exchange_once(self, self->comm);
}

static void any_size_and_alignment_arrives(gpu_rank *self)
{
    enum { LARGEST = 300001 };
    size_t sizes[] = { 0, 1, 15, 4100, 32768, 32769, LARGEST };
    char *source = gpu_alloc(self, NULL, LARGEST + 16);
    sw_window *window = new_window(self->comm, (size_t)self->size * LARGEST, NULL, 0);
    uint64_t random = self->seed;

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        exchange(self, self->comm, window, source + 2 * random_below(&random, 8), sizes[i], i + 1);
    CHECK_OK(sw_window_destroy(window));
}

/* More bytes than the bounce buffers hold, and more puts than any ring, while the target's GPU does
 * nothing. */
static void a_put_needs_nothing_of_its_target(gpu_rank *self)
{
    enum { SIZE = 9 << 20, PUTS = 400, SENT = 0 };
    char *source = gpu_alloc(self, NULL, SIZE);
    sw_window *window = new_window(self->comm, self->rank ? SIZE : 0, NULL, 0);

    if (self->rank == 0) {
        write_pattern(self, source, SIZE, 7);
        CHECK_OK(sw_put_on_stream(window, 1, PUTS, source + PUTS, SIZE - PUTS, 3, self->stream));
        for (size_t i = PUTS; i--;)
            CHECK_OK(sw_put_signal_on_stream(window, 1, i, source + i, 1, 3, self->stream));
        gpu_sync(self);
        CHECK_OK(sw_comm_destroy(self->comm));
        self->comm = NULL;
        job_post(SENT);
        return;
    }
    job_await(SENT);
    CHECK_OK(sw_signal_wait_on_stream(window, 0, 3, PUTS, self->stream));
    check_pattern(self, sw_window_pointer(window, 1), SIZE, 7);
    CHECK_OK(sw_comm_error(self->comm));
}

static void kernels_pass_words_round_a_ring(gpu_rank *self)
{
    enum { BLOCKS = 2, STEPS = 9, BLOCK_GROUP = 2 };
    uint32_t found[2 * BLOCKS][RING_WORDS];
    uint32_t origin = (uint32_t)(self->rank + STEPS * (self->size - 1)) % (uint32_t)self->size;
    CUfunction kernel = kernel_named("ring_kernel");
    ring_parameters ring = { .out = gpu_alloc(self, NULL, sizeof found), STEPS };

    for (ring.group = 0; ring.group <= BLOCK_GROUP; ring.group++) {
        sw_window *window = new_window(self->comm, 2 * sizeof found, NULL, 0);

        ring.window = handle_of(window);
        gpu_write(self, ring.out, memset(found, 0, sizeof found), sizeof found);
        gpu_launch(self, kernel, BLOCKS, RING_THREADS, &ring);
        gpu_read(self, found, ring.out, sizeof found);
        CHECK_OK(sw_window_destroy(window));
        for (uint32_t group = 0; group < (ring.group == BLOCK_GROUP ? BLOCKS : 2 * BLOCKS); group++)
            for (uint32_t i = 0; i < RING_WORDS; i++)
                CHECK_EQ(found[group][i], origin << 24 | group << 16 | i << 8 | STEPS);
    }
}

static void many_threads_share_a_signal(gpu_rank *self)
{
    enum { BLOCKS = 5, COUNT = BLOCKS * RING_THREADS };
    uint32_t found[COUNT], *out = gpu_alloc(self, NULL, 4);
    CUfunction crowd = kernel_named("crowd_kernel"), poll = kernel_named("poll_kernel");
    sw_window *window = new_window(self->comm, sizeof found, NULL, 0);
    call_parameters call = { handle_of(window), out, 0, COUNT, !self->rank, 5 };

    gpu_launch(self, crowd, BLOCKS, RING_THREADS, &call);
    gpu_launch(self, poll, 1, RING_THREADS, &call);
    gpu_read(self, found, out, 4);
    CHECK_EQ(found[0], COUNT);
    gpu_read(self, found, sw_window_pointer(window, self->rank), sizeof found);
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK_EQ(found[i], i);
}

static void what_is_not_pending_has_landed(gpu_rank *self)
{
    uint32_t word = 70 + (uint32_t)self->rank, *source = gpu_alloc(self, &word, 4);
    uint32_t *out = gpu_alloc(self, NULL, 4);
    CUfunction kernel = kernel_named("bystander_kernel");
    sw_window *window = new_window(self->comm, 4, NULL, 0);
    call_parameters call = { handle_of(window), out, .peer = !self->rank };

    CHECK_OK(sw_put_signal_on_stream(window, call.peer, 0, source, 4, 0, self->stream));
    gpu_launch(self, kernel, 2, RING_THREADS, &call);
    gpu_read(self, &word, out, 4);
    CHECK_EQ(word, 70 + call.peer);
}

static void a_long_wait_is_shown_whole(gpu_rank *self)
{
    uint32_t shown[3], *out = gpu_alloc(self, NULL, sizeof shown);
    CUfunction kernel = kernel_named("stall_kernel");
    sw_window *window = new_window(self->comm, 4, NULL, 0);
    call_parameters call = { handle_of(window), out, .peer = 1, .index = 5 };

    job_barrier();
    if (self->rank == 1) {
        CHECK_OK(sw_signal_wait_on_stream(window, 0, 5, 1, self->stream));
        CHECK_OK(sw_signal_on_stream(window, 0, 5, self->stream));
        return;
    }
    gpu_launch(self, kernel, 2, RING_THREADS, &call);
    gpu_read(self, shown, out, sizeof shown);
    CHECK_EQ(shown[0], SW_DEVICE_SIGNAL);
    CHECK_EQ(shown[1], 1);
    CHECK_EQ(shown[2], 5);
}

/* Two takes on two streams need two signals between them. */
static void streams_take_different_signals(gpu_rank *self)
{
    sw_window *window = new_window(self->comm, 4, NULL, 0);
    CUstream streams[2];

    for (int i = 0; i < 2; i++) {
        CHECK_CU(cu.StreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
        CHECK_OK(sw_signal_take_on_stream(window, 0, 0, 1, streams[i]));
    }
    CHECK_OK(sw_signal_on_stream(window, 0, 0, self->stream));
    while (cu.StreamQuery(streams[0]) && cu.StreamQuery(streams[1]))
        CHECK_OK(sw_comm_error(self->comm));
    job_sleep_ms(50);
    CHECK(cu.StreamQuery(streams[0]) || cu.StreamQuery(streams[1]));
    CHECK_OK(sw_signal_on_stream(window, 0, 0, self->stream));
    for (int i = 0; i < 2; i++) {
        CHECK_CU(cu.StreamSynchronize(streams[i]));
        CHECK_CU(cu.StreamDestroy(streams[i]));
    }
}

/* Rings connect only neighbours, so the opposite rank is not connected. */
static void first_contact_is_in_a_replay(gpu_rank *self)
{
    enum { SIZE = 40000, DATA = 0, ROOM = 1 };
    int opposite = (self->rank + self->size / 2) % self->size;
    char *source = gpu_alloc(self, NULL, SIZE);
    sw_window *window = new_window(self->comm, SIZE, NULL, 0);

    gpu_begin_capture(self);
    CHECK_OK(sw_signal_on_stream(window, opposite, ROOM, self->stream));
    CHECK_OK(sw_signal_take_on_stream(window, opposite, ROOM, 1, self->stream));
    CHECK_OK(sw_put_signal_on_stream(window, opposite, 0, source, SIZE, DATA, self->stream));
    CHECK_OK(sw_signal_take_on_stream(window, opposite, DATA, 1, self->stream));
    /* Peers that have finished their capture send meanwhile, so the proxy runs during this one. */
    job_sleep_ms(self->rank < opposite ? 0 : 30);
    CUgraphExec graph = gpu_end_capture(self);
    for (uint64_t round = 0; round < 3; round++) {
        write_pattern(self, source, SIZE, round << 8 | (unsigned)self->rank);
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        check_pattern(self, sw_window_pointer(window, self->rank), SIZE,
                      round << 8 | (unsigned)opposite);
    }
    CHECK_CU(cu.GraphExecDestroy(graph));
}

static void registered_memory_is_mapped(gpu_rank *self)
{
    enum { SIZE = 5000, LEAD = 1001 };
    size_t size = (size_t)self->size * SIZE;
    char *source = gpu_alloc(self, NULL, SIZE), *theirs = gpu_alloc(self, NULL, LEAD + size);
    void *ours;

    CHECK_OK(sw_gpu_mem_alloc(&ours, LEAD + size));
    for (int turn = 0; turn < 2; turn++) {
        char *memory = (self->rank % 2 == turn ? (char *)ours : theirs) + LEAD;
        sw_window *window = new_window(self->comm, size, memory, 0);

        CHECK(sw_window_pointer(window, self->rank) == memory);
        for (int peer = 0; peer < self->size; peer++)
            CHECK_EQ(sw_window_pointer(window, peer) != NULL,
                     peer == self->rank || !strcmp(sw_comm_gpu_path(self->comm, peer), "nvlink"));
        exchange(self, self->comm, window, source, SIZE, 1);
        CHECK_OK(sw_window_destroy(window));
    }
    CHECK_OK(sw_gpu_mem_free(ours));
}

/* Rank 1's memory cannot be exported, so only puts to it go through the host. */
static void memory_that_cannot_be_mapped_is_staged(gpu_rank *self)
{
    enum { SIZE = 5000 };
    size_t size = (size_t)self->size * SIZE;
    char *source = gpu_alloc(self, NULL, SIZE), *memory = gpu_alloc(self, NULL, size);
    sw_window *window = new_window(self->comm, size, self->rank == 1 ? memory : NULL, 0);

    for (int peer = 0; peer < self->size; peer++)
        CHECK_EQ(!sw_window_pointer(window, peer), peer == 1 && self->rank != 1);
    exchange(self, self->comm, window, source, SIZE, 1);
    CHECK_OK(sw_window_destroy(window));
}

/* Nobody waits for them. The source changes as soon as the stream allows. */
static void destroying_lands_every_put(gpu_rank *self)
{
    enum { SIZE = 70000 };
    char *memory = gpu_alloc(self, NULL, 2 * (size_t)SIZE);
    int next = (self->rank + 1) % self->size, previous = (self->rank + self->size - 1) % self->size;
    sw_window *window = new_window(self->comm, 2 * (size_t)SIZE, memory, 0);

    write_pattern(self, memory, SIZE, (uint64_t)self->rank);
    CHECK_OK(sw_put_on_stream(window, next, SIZE, memory, SIZE, SW_NO_SIGNAL, self->stream));
    CHECK_CU(cu.MemsetD8Async(gpu_address(memory), 0, SIZE, self->stream));
    CHECK_OK(sw_window_destroy(window));
    check_pattern(self, memory + SIZE, SIZE, (uint64_t)previous);
}

/* The argument has a letter for each rank that shares an NVSwitch, and '-' for one that does not.
 */
static void multicast_reaches_a_domain(gpu_rank *self)
{
    const char *domains = self->argument;
    CUfunction kernel = kernel_named("multicast_kernel");
    uint64_t expected = 0, sum;
    void *ours;

    for (int peer = 0; peer < self->size; peer++)
        expected |= (uint64_t)(domains[peer] == domains[self->rank] && domains[peer] != '-')
                    << peer;
    CHECK_OK(sw_gpu_mem_alloc(&ours, 8192));
    for (int registered = 0; registered < 2; registered++) {
        sw_window *window = new_window(self->comm, 64, registered ? (char *)ours + 4096 : NULL,
                                       SW_WINDOW_MULTICAST);

        CHECK_EQ(sw_window_multicast_pointer(window) != NULL, expected != 0);
        if (expected)
            gpu_launch(self, kernel, 1, 1,
                       &(call_parameters){ handle_of(window), .size = UINT64_C(1) << self->rank });
        gpu_sync(self);
        job_barrier();
        gpu_read(self, &sum, sw_window_pointer(window, self->rank), sizeof sum);
        CHECK_EQ(sum, expected);
        CHECK_OK(sw_window_destroy(window));
    }
    CHECK_OK(sw_gpu_mem_free(ours));
}

typedef struct {
    call_parameters call;
    const char *message;
} bad_call;

static void a_bad_call_in_a_kernel_is_an_error(gpu_rank *self)
{
    const bad_call *bad = self->argument;
    call_parameters call = bad->call;
    CUfunction kernel = kernel_named("put_kernel");
    uint32_t result;

    call.out = gpu_alloc(self, NULL, 16);
    sw_window *window = new_window(self->comm, 64, NULL, 0);
    call.window = handle_of(window);
    job_barrier();
    if (self->rank == 0)
        gpu_launch(self, kernel, 2, RING_THREADS, &call);
    else /* It may have heard already. */
        sw_signal_wait_on_stream(window, 0, 0, 1, self->stream);
    gpu_read(self, &result, call.out, sizeof result);
    CHECK_EQ(result, self->rank == 0 ? 2 : 0);
    CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_USAGE, bad->message);
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
}

static void run_on_every_path(const char *name, void (*test)(gpu_rank *), int ranks, bool races)
{
    const char *hosts = ranks == 2 ? "ab" : ranks == 4 ? "aabb" : "aaaabbbb";

    run_gpus(name, test, &(gpu_options){ ranks, .seeds = 2, .races = races });
    run_gpus(name, test, &(gpu_options){ ranks, .hosts = hosts, .seeds = 2, .races = races });
    run_gpus(name, test, &(gpu_options){ ranks, .env = "SW_TRANSPORTS=shm,tcp" });
    run_gpus(name, test,
             &(gpu_options){ ranks, .env = ranks == 2 ? NO_PEERS : BRIDGED_PAIRS, .simulated = true,
                             .races = races });
    run_gpus(name, test,
             &(gpu_options){ ranks, .env = "SW_GPU_VMM=0 GPUSIM_PEER_ATOMICS=0", .races = races });
    run_gpus(name, test, &(gpu_options){ ranks, .threads = true, .env = "SW_GPU_VMM=0" });
    run_gpus(name, test, &(gpu_options){ ranks, .threads = true, .gpus = 1 });
}

#define ON_EVERY_PATH(test, ranks, races) run_on_every_path(#test, test, ranks, races)

static void the_network_path_is(gpu_rank *self)
{
    CHECK_CONTAINS(sw_comm_gpu_path(self->comm, !self->rank), self->argument);
    exchange_once(self, self->comm);
}

/* Rank 0 puts to rank 2, which only tells rank 3. That one copies the bytes from where they lie. */
static void a_neighbour_reads_what_a_nic_wrote(gpu_rank *self)
{
    enum { SIZE = 5000 };
    sw_window *window = new_window(self->comm, SIZE, NULL, 0);
    char *own = sw_window_pointer(window, self->rank);

    CHECK_CONTAINS(sw_comm_gpu_path(self->comm, self->rank ^ 1), "nvlink");
    CHECK_CONTAINS(sw_comm_gpu_path(self->comm, self->rank ^ 2), "gpudirect");
    if (self->rank == 0) {
        write_pattern(self, own, SIZE, 7);
        CHECK_OK(sw_put_signal_on_stream(window, 2, 0, own, SIZE, 0, self->stream));
    } else if (self->rank == 2) {
        CHECK_OK(sw_signal_wait_on_stream(window, 0, 0, 1, self->stream));
        CHECK_OK(sw_signal_on_stream(window, 3, 0, self->stream));
    } else if (self->rank == 3) {
        CHECK_OK(sw_signal_wait_on_stream(window, 2, 0, 1, self->stream));
        CHECK_OK(sw_put_on_stream(window, 3, 0, sw_window_pointer(window, 2), SIZE, SW_NO_SIGNAL,
                                  self->stream));
        check_pattern(self, own, SIZE, 7);
    }
}

/* On Hopper the staging needs no flush, and none is there to be had. */
static void collectives_need_only_the_owners_order(gpu_rank *self)
{
    enum { COUNT = 3000 };
    sw_call_options options = { sizeof options, .flags = SW_CALL_STREAM, .stream = self->stream };
    int32_t values[COUNT];

    for (int i = 0; i < COUNT; i++)
        values[i] = i + self->rank;
    int32_t *sums = gpu_alloc(self, values, sizeof values);
    CHECK_CONTAINS(sw_comm_gpu_path(self->comm, self->rank ^ 2), "gpudirect");
    CHECK_OK(sw_all_reduce(self->comm, sums, sums, COUNT, SW_I32, SW_SUM, &options));
    gpu_read(self, values, sums, sizeof values);
    for (int i = 0; i < COUNT; i++)
        CHECK_EQ(values[i], 4 * i + 6);
}

#define ON_TWO_NODES(test, settings)                                     \
    RUN_GPUS(test, 4, .threads = true, .simulated = true, .races = true, \
             .env = "SW_TRANSPORTS=shm,nvlink,verbs TEST_HOSTS=aabb " settings)

/* Without shm, each rank is a node. */
static int run_on_direct_nic(void)
{
    static const char *const modes[] = { "SW_TRANSPORTS=verbs",
                                         "SW_TRANSPORTS=verbs DIRECT_ORDERING=100",
                                         "SW_TRANSPORTS=verbs DIRECT_NIC=refuse",
                                         "SW_TRANSPORTS=verbs SW_GPUDIRECT=0" };

    for (int i = 0; i < 4; i++) {
        gpu_options options = { 3, .threads = true, .env = modes[i], .simulated = true,
                                .argument = i < 2 ? "gpudirect" : "staged" };

        run_gpus("the_network_path_is", the_network_path_is, &options);
        run_gpus("any_size_and_alignment_arrives", any_size_and_alignment_arrives, &options);
        run_gpus("registered_memory_is_mapped", registered_memory_is_mapped, &options);
        run_gpus("destroying_lands_every_put", destroying_lands_every_put, &options);
        options.races = true;
        run_gpus("kernels_pass_words_round_a_ring", kernels_pass_words_round_a_ring, &options);
    }
    ON_TWO_NODES(a_neighbour_reads_what_a_nic_wrote, "DIRECT_ORDERING=0");
    ON_TWO_NODES(a_neighbour_reads_what_a_nic_wrote, "DIRECT_ORDERING=100");
    ON_TWO_NODES(a_neighbour_reads_what_a_nic_wrote, "DIRECT_ORDERING=200");
    ON_TWO_NODES(a_neighbour_reads_what_a_nic_wrote, "DIRECT_ORDERING=100 DIRECT_NIC=unflushable");
    /* Two racks of two trays. */
    ON_TWO_NODES(a_neighbour_reads_what_a_nic_wrote,
                 "TEST_HOSTS=abcd GPUSIM_CLIQUES=aabb DIRECT_NIC=grace DIRECT_ORDERING=100");
    ON_TWO_NODES(collectives_need_only_the_owners_order,
                 "DIRECT_ORDERING=100 DIRECT_NIC=unflushable");
    return job_result();
}

/* With an argument, it is linked with direct_nic.c. */
int main(int argc, char **argv)
{
    static const bad_call bad_calls[] = {
        { { .peer = 2 }, "named 2, which is not a rank from 0 to 1" },
        { { .peer = 1, .index = 16 }, "used signal index 16" },
        { { .peer = 1, .offset = 60, .size = 5 },
          "put 5 bytes at offset 60, which are out of range" },
    };

    if (argc > 1 && !strcmp(argv[1], "direct"))
        return run_on_direct_nic();
    RUN_GPUS(paths_are_as_expected, 1, .argument = "a");
    RUN_GPUS(paths_are_as_expected, 3, .gpus = 1, .argument = "aaa");
    RUN_GPUS(paths_are_as_expected, 3, .env = "NCCL_P2P_DISABLE=1", .argument = "abc");
    RUN_GPUS(paths_are_as_expected, 8, .simulated = true, .argument = "aaaaaaaa");
    RUN_GPUS(paths_are_as_expected, 8, .hosts = "abababba", .simulated = true,
             .argument = "abababba");
    RUN_GPUS(paths_are_as_expected, 4, .threads = true, .simulated = true, .argument = "aaaa");
    RUN_GPUS(paths_are_as_expected, 5, .gpus = 2, .env = "GPUSIM_PEER_ACCESS=0", .simulated = true,
             .argument = "ababa");
    RUN_GPUS(paths_are_as_expected, 3, .env = "GPUSIM_VMM=0", .simulated = true, .argument = "aaa");
    RUN_GPUS(paths_are_as_expected, 2, .env = "GPUSIM_VMM=0 GPUSIM_IPC=0", .simulated = true,
             .argument = "ab");
    ON_EVERY_PATH(any_size_and_alignment_arrives, 4, false);
    ON_EVERY_PATH(kernels_pass_words_round_a_ring, 4, true);
    ON_EVERY_PATH(many_threads_share_a_signal, 2, true);
    ON_EVERY_PATH(destroying_lands_every_put, 4, false);
    ON_EVERY_PATH(registered_memory_is_mapped, 4, false);
    RUN_GPUS(kernels_pass_words_round_a_ring, 8, .hosts = "aaaabbbb", .seeds = 2);
    RUN_GPUS(kernels_pass_words_round_a_ring, 4, .hosts = "aabb", .env = ONE_CLIQUE,
             .simulated = true);
    RUN_GPUS(what_is_not_pending_has_landed, 2, .hosts = "ab", .races = true);
    RUN_GPUS(a_long_wait_is_shown_whole, 2, .races = true);
    RUN_GPUS(streams_take_different_signals, 1, .races = true);
    RUN_GPUS(a_put_needs_nothing_of_its_target, 2);
    RUN_GPUS(a_put_needs_nothing_of_its_target, 2, .hosts = "ab");
    RUN_GPUS(a_put_needs_nothing_of_its_target, 2, .env = "SW_TRANSPORTS=shm");
    RUN_GPUS(first_contact_is_in_a_replay, 2, .threads = true);
    RUN_GPUS(first_contact_is_in_a_replay, 6, .hosts = "aaabbb", .env = "SW_ALGO=ring", .seeds = 2);
    RUN_GPUS(memory_that_cannot_be_mapped_is_staged, 3, .env = "GPUSIM_IPC=0", .simulated = true);
    RUN_GPUS(multicast_reaches_a_domain, 4, .simulated = true, .argument = "aaaa");
    RUN_GPUS(multicast_reaches_a_domain, 3, .threads = true, .simulated = true, .argument = "aaa");
    RUN_GPUS(multicast_reaches_a_domain, 5, .hosts = "abacb", .simulated = true,
             .argument = "aba-b");
    RUN_GPUS(multicast_reaches_a_domain, 6, .hosts = "aabcde", .env = "GPUSIM_CLIQUES=aaabbc",
             .simulated = true, .argument = "aaabb-");
    RUN_GPUS(multicast_reaches_a_domain, 2, .gpus = 1, .argument = "--");
    RUN_GPUS(multicast_reaches_a_domain, 2, .env = "SW_MULTICAST=0", .argument = "--");
    for (size_t i = 0; i < sizeof bad_calls / sizeof *bad_calls; i++)
        RUN_GPUS(a_bad_call_in_a_kernel_is_an_error, 2, .argument = &bad_calls[i], .races = true);
    return job_result();
}
