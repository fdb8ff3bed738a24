/* Registering and deregistering GPU memory, and the calls that find it so. */
#include "pool.h"

#include <signal.h>

/* Large enough that a message is not staged, and no multiple of any unit. */
enum { SIZE = (256 << 10) + 1003, GRANULE = 2 << 20 };

static int previous(const gpu_rank *self)
{
    return (self->rank + self->size - 1) % self->size;
}

static uint64_t seed_for(int round, int rank)
{
    return 100 * (uint64_t)round + (uint64_t)rank + 1;
}

static void pass_and_check(gpu_rank *self, unsigned char *send, unsigned char *recv, int round)
{
    write_pattern(self, send, SIZE, seed_for(round, self->rank));
    pass_round(self, send, recv, SIZE, 0);
    check_pattern(self, recv, SIZE, seed_for(round, previous(self)));
}

/* The send buffer is written just before each call and just after, with no wait on the host. */
static void messages_follow_their_streams(gpu_rank *self)
{
    enum { ROUNDS = 2, PITCH = SIZE + 21 };
    pool p = pool_open(self, *(const pool_kind *)self->argument, 2 * SIZE);
    unsigned char *send = p.memory + (self->rank == 1 ? 4 : 32 * self->rank);
    unsigned char *patterns = gpu_alloc(self, NULL, (ROUNDS + 1) * PITCH),
                  *results = gpu_alloc(self, NULL, ROUNDS * PITCH);

    for (int round = 0; round <= ROUNDS; round++)
        write_pattern(self, patterns + round * PITCH, SIZE, seed_for(round, self->rank));
    job_barrier();
    for (int round = 0; round <= ROUNDS; round++) {
        CHECK_CU(cu.MemcpyDtoDAsync(gpu_address(send), gpu_address(patterns + round * PITCH), SIZE,
                                    self->stream));
        if (round < ROUNDS)
            pass_round(self, send, results + round * PITCH, SIZE, 0);
    }
    for (int round = 0; round < ROUNDS; round++)
        check_pattern(self, results + round * PITCH, SIZE, seed_for(round, previous(self)));
    pool_close(&p);
}

/* Rank 0 sends a staged message between two that are not, all in one group. */
static void both_kinds_share_a_channel(gpu_rank *self)
{
    static const size_t sizes[] = { SIZE, 9000, SIZE + 16, 0, 300 };
    pool p = pool_open(self, POOL_VMM, 5 * (size_t)MIB);
    sw_request *requests[5];

    for (size_t i = 0; i < 5; i++)
        write_pattern(self, p.memory + i * MIB, sizes[i] + 1, seed_for((int)i, self->rank));
    job_barrier();
    for (size_t i = 0; i < 5; i++)
        CHECK_OK(self->rank ? sw_recv(self->comm, p.memory + i * MIB, sizes[i], 0, (int)i, NULL,
                                      ON_STREAM(self->stream))
                            : sw_send(self->comm, p.memory + i * MIB, sizes[i], 1, (int)i,
                                      IN_GROUP(self->stream, &requests[i])));
    if (self->rank == 0)
        CHECK_OK(sw_wait_all(requests, 5));
    for (size_t i = 0; i < 5; i++)
        check_pattern(self, p.memory + i * MIB, sizes[i], seed_for((int)i, 0));
    pool_close(&p);
}

static void messages_that_differ_are_named(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, SIZE);

    job_barrier();
    if (self->rank)
        sw_recv(self->comm, p.memory, SIZE, 0, 5, NULL, ON_STREAM(self->stream));
    else
        sw_send(self->comm, p.memory, SIZE, 1, 4, ON_STREAM(self->stream));
    fixture_check_ending(self, SW_ERR_USAGE, "with tag 4 on a stream", "with tag 5");
    pool_close(&p);
}

static size_t free_memory(void)
{
    size_t available, total;

    CHECK_CU(cu.MemGetInfo(&available, &total));
    return available;
}

/* Ranks are threads, so the simulator sees when the last mapping goes. Rank 1 makes no call. */
static void deregistering_frees_what_peers_have_mapped(gpu_rank *self)
{
    size_t before = free_memory();

    for (int round = 0; round < 3 && self->rank == 0; round++) {
        pool p = pool_open(self, POOL_VMM, GRANULE);

        CHECK_EQ(free_memory(), before - GRANULE);
        pool_close(&p);
        while (free_memory() != before)
            job_sleep_ms(1);
    }
    job_barrier();

    pool p = pool_open(self, POOL_WINDOW, GRANULE);
    size_t with_window = free_memory();
    CHECK_OK(sw_window_retire(p.window));
    CHECK_FAILS(sw_put_on_stream(p.window, !self->rank, 0, p.memory, 8, SW_NO_SIGNAL, self->stream),
                SW_ERR_ARGUMENT, "retired");
    CHECK_OK(sw_gpu_mem_free(p.memory));
    while (free_memory() != with_window + GRANULE)
        job_sleep_ms(1);
    CHECK_OK(sw_window_destroy(p.window));
}

/* Rank 1 has retired the window, and still receives from rank 0's part. */
static void a_part_stays_mapped_until_its_owner_retires_it(gpu_rank *self)
{
    pool p = pool_open(self, POOL_WINDOW, SIZE);
    unsigned char *send = self->rank ? gpu_alloc(self, NULL, SIZE) : p.memory,
                  *recv = gpu_alloc(self, NULL, SIZE);

    if (self->rank == 1)
        CHECK_OK(sw_window_retire(p.window));
    job_barrier();
    pass_and_check(self, send, recv, 0);
    pool_close(&p);
}

static void map_new_memory(gpu_rank *self, CUdeviceptr address)
{
    CUmemAllocationProp wanted = { CU_MEM_ALLOCATION_TYPE_PINNED,
                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                   { CU_MEM_LOCATION_TYPE_DEVICE, self->device } };
    CUmemAccessDesc access = { wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    CUmemGenericAllocationHandle handle;

    CHECK_CU(cu.MemCreate(&handle, GRANULE, &wanted, 0));
    CHECK_CU(cu.MemMap(address, GRANULE, 0, handle, 0));
    CHECK_CU(cu.MemSetAccess(address, GRANULE, &access, 1));
    CHECK_CU(cu.MemRelease(handle));
}

/* The graph names an address, behind which there is new memory in each round. */
static void a_graph_outlives_its_registration(gpu_rank *self)
{
    unsigned char *recv = gpu_alloc(self, NULL, SIZE);
    sw_registration *registration;
    CUgraphExec graph = NULL;
    CUdeviceptr address;

    CHECK_CU(cu.MemAddressReserve(&address, GRANULE, 0, 0, 0));
    unsigned char *send =
        (unsigned char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    for (int round = 0; round < 3; round++) {
        map_new_memory(self, address);
        CHECK_OK(sw_comm_register(self->comm, send, round == 1 ? 0 : GRANULE, &registration));
        job_barrier();
        if (round == 0) {
            gpu_begin_capture(self);
            pass_round(self, send, recv, SIZE, 0);
            graph = gpu_end_capture(self);
        }
        write_pattern(self, send, SIZE, seed_for(round, self->rank));
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        check_pattern(self, recv, SIZE, seed_for(round, previous(self)));
        if (round == 2)
            pass_and_check(self, send, recv, 9);
        CHECK_OK(sw_comm_deregister(self->comm, registration));
        CHECK_CU(cu.MemUnmap(address, GRANULE));
    }
    CHECK_CU(cu.GraphExecDestroy(graph));
    CHECK_CU(cu.MemAddressFree(address, GRANULE));
}

static void a_graph_stages_what_peers_have_unmapped(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, SIZE);
    unsigned char *recv = gpu_alloc(self, NULL, SIZE);

    gpu_begin_capture(self);
    pass_round(self, p.memory, recv, SIZE, 0);
    CUgraphExec graph = gpu_end_capture(self);
    CHECK_OK(sw_comm_deregister(self->comm, p.registration));
    p.registration = NULL;
    job_barrier();
    write_pattern(self, p.memory, SIZE, seed_for(0, self->rank));
    CHECK_CU(cu.GraphLaunch(graph, self->stream));
    check_pattern(self, recv, SIZE, seed_for(0, previous(self)));
    CHECK_CU(cu.GraphExecDestroy(graph));
    pool_close(&p);
}

static void replace_memory(gpu_rank *self, CUdeviceptr address)
{
    CHECK_CU(cu.MemUnmap(address, GRANULE));
    map_new_memory(self, address);
    job_barrier();
}

/* Peers still map the old memory: it has not been deregistered, or its window's device handle has
 * been taken. The library sees nothing of the free. */
static void memory_is_replaced_while_peers_map_it(gpu_rank *self)
{
    unsigned char *recv = gpu_alloc(self, NULL, SIZE);
    sw_registration *registration;
    sw_device_window *handle;
    sw_window *window = NULL;
    CUdeviceptr address;

    CHECK_CU(cu.MemAddressReserve(&address, GRANULE, 0, 0, 0));
    unsigned char *send =
        (unsigned char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    map_new_memory(self, address);
    if (self->argument) {
        sw_window_options options = { sizeof options, send, .flags = SW_WINDOW_GPU };

        CHECK_OK(sw_window_create(self->comm, GRANULE, &window, &options));
        CHECK_OK(sw_window_device_handle(window, &handle));
    } else {
        CHECK_OK(sw_comm_register(self->comm, send, GRANULE, &registration));
        job_barrier();
        pass_and_check(self, send, recv, 0);
    }
    gpu_begin_capture(self);
    pass_round(self, send, recv, SIZE, 0);
    CUgraphExec graph = gpu_end_capture(self);
    if (self->argument)
        CHECK_OK(sw_window_retire(window));
    replace_memory(self, address);
    write_pattern(self, send, SIZE, seed_for(1, self->rank));
    CHECK_CU(cu.GraphLaunch(graph, self->stream));
    check_pattern(self, recv, SIZE, seed_for(1, previous(self)));
    CHECK_CU(cu.GraphExecDestroy(graph));
    pass_and_check(self, send, recv, 2);
    CHECK_CU(cu.MemUnmap(address, GRANULE));
    CHECK_CU(cu.MemAddressFree(address, GRANULE));
}

static void memory_that_the_library_has_freed_is_refused(gpu_rank *self)
{
    sw_call_options options = *ON_STREAM(self->stream);
    void *memory;

    options.flags |= SW_CALL_CHECK_ONLY;
    CHECK_OK(sw_gpu_mem_alloc(&memory, 2 * GRANULE));
    CHECK_OK(sw_send(self->comm, memory, GRANULE + 8, 0, 0, &options));
    CHECK_OK(sw_gpu_mem_free(memory));
    CHECK_FAILS(sw_send(self->comm, memory, GRANULE + 8, 0, 0, &options), SW_ERR_ARGUMENT,
                "not all device, managed or pinned");
}

/* The receive starts only after the sender has deregistered. */
static void a_call_on_its_stream_keeps_the_mapping(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, SIZE);

    write_pattern(self, p.memory, SIZE, seed_for(0, self->rank));
    job_barrier();
    if (self->rank == 0) {
        CHECK_OK(sw_send(self->comm, p.memory, SIZE, 1, 0, ON_STREAM(self->stream)));
        CHECK_OK(sw_comm_deregister(self->comm, p.registration));
        p.registration = NULL;
    }
    job_barrier();
    if (self->rank == 1)
        CHECK_OK(sw_recv(self->comm, p.memory, SIZE, 0, 0, NULL, ON_STREAM(self->stream)));
    check_pattern(self, p.memory, SIZE, seed_for(0, 0));
    pool_close(&p);
}

/* An allocator frees without deregistering, and as a rule gets the same address again. */
static void freed_memory_is_not_taken_for_registered(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, SIZE);
    unsigned char *recv = gpu_alloc(self, NULL, SIZE);
    void *again;

    job_barrier();
    CHECK_OK(sw_gpu_mem_free(p.memory));
    CHECK_OK(sw_gpu_mem_alloc(&again, SIZE));
    p.memory = again;
    job_barrier();
    pass_and_check(self, p.memory, recv, 0);
    pool_close(&p);
}

static void a_peer_that_has_gone_holds_nothing_up(gpu_rank *self)
{
    pool p = pool_open(self, POOL_VMM, SIZE);

    job_barrier();
    if (self->rank == 1 && self->argument)
        raise(SIGKILL);
    if (self->rank == 1) {
        CHECK_OK(sw_comm_destroy(self->comm));
        self->comm = NULL;
    }
    if (!self->argument)
        job_barrier();
    if (self->rank == 0) {
        pool later = pool_open(self, POOL_VMM, SIZE);

        pool_close(&later);
    }
    pool_close(&p);
    if (self->argument) {
        CHECK_OK(sw_comm_abort(self->comm));
        self->comm = NULL;
    } else if (self->comm) {
        CHECK_OK(sw_comm_error(self->comm));
    }
}

static void other_memory_is_staged_or_refused(gpu_rank *self)
{
    unsigned char *recv = gpu_alloc(self, NULL, SIZE), pageable[8];
    sw_registration *registration;
    void *pinned;

    CHECK_CU(cu.MemHostAlloc(&pinned, SIZE, CU_MEMHOSTALLOC_DEVICEMAP));
    CHECK_OK(sw_comm_register(self->comm, pinned, SIZE, &registration));
    job_barrier();
    pass_and_check(self, pinned, recv, 0);
    CHECK_OK(sw_comm_deregister(self->comm, registration));
    CHECK_FAILS(sw_comm_deregister(self->comm, registration), SW_ERR_ARGUMENT,
                "not a registration");
    CHECK_FAILS(sw_comm_register(self->comm, pageable, 8, &registration), SW_ERR_ARGUMENT,
                "not device, managed or pinned");
    CHECK(!registration);
    CHECK_FAILS(sw_comm_register(self->comm, recv, SIZE_MAX, &registration), SW_ERR_ARGUMENT,
                "sw_comm_register");
    CHECK_FAILS(sw_comm_register(self->comm, recv, SIZE, NULL), SW_ERR_ARGUMENT,
                "registration is NULL");
    CHECK_FAILS(sw_comm_register(NULL, recv, SIZE, &registration), SW_ERR_ARGUMENT, "comm is NULL");
    CHECK_OK(sw_comm_deregister(self->comm, NULL));
    job_barrier();
    CHECK_CU(cu.MemFreeHost(pinned));
}

int main(void)
{
    static const pool_kind vmm = POOL_VMM, legacy = POOL_LEGACY, window = POOL_WINDOW;

    RUN_GPUS(messages_follow_their_streams, .ranks = 2, .env = STRIPED, .argument = &vmm,
             .races = true);
    RUN_GPUS(messages_follow_their_streams, .ranks = 3, .env = SMALL, .argument = &legacy);
    RUN_GPUS(messages_follow_their_streams, .ranks = 2, .env = SMALL, .argument = &legacy,
             .threads = true);
    RUN_GPUS(messages_follow_their_streams, .ranks = 4, .hosts = "abab", .env = STRIPED,
             .argument = &window);
    RUN_GPUS(messages_follow_their_streams, .ranks = 3, .hosts = "aab", .env = STRIPED,
             .argument = &vmm);
    RUN_GPUS(messages_follow_their_streams, .ranks = 3, .hosts = "aab", .env = STRIPED ONE_CLIQUE,
             .argument = &vmm, .simulated = true);
    RUN_GPUS(messages_follow_their_streams, .ranks = 3, .env = STRIPED BRIDGED_PAIRS,
             .argument = &vmm, .simulated = true);
    RUN_GPUS(both_kinds_share_a_channel, .ranks = 2, .env = STRIPED, .seeds = 2);
    RUN_GPUS(messages_that_differ_are_named, .ranks = 2, .env = STRIPED);
    RUN_GPUS(deregistering_frees_what_peers_have_mapped, .ranks = 2, .threads = true, .env = SMALL,
             .simulated = true);
    RUN_GPUS(a_part_stays_mapped_until_its_owner_retires_it, .ranks = 2, .env = STRIPED);
    RUN_GPUS(a_graph_outlives_its_registration, .ranks = 2, .env = STRIPED);
    RUN_GPUS(memory_is_replaced_while_peers_map_it, .ranks = 2, .env = STRIPED);
    RUN_GPUS(memory_is_replaced_while_peers_map_it, .ranks = 2, .env = STRIPED,
             .argument = "window");
    RUN_GPUS(memory_is_replaced_while_peers_map_it, .ranks = 2, .env = STRIPED "SW_GRAPH_MIXING=0",
             .argument = "window");
    RUN_GPUS(a_graph_stages_what_peers_have_unmapped, .ranks = 2, .env = STRIPED);
    RUN_GPUS(memory_that_the_library_has_freed_is_refused, .ranks = 1, .env = SMALL);
    RUN_GPUS(memory_that_the_library_has_freed_is_refused, .ranks = 1, .env = SMALL "SW_GPU_VMM=0");
    RUN_GPUS(a_call_on_its_stream_keeps_the_mapping, .ranks = 2, .env = STRIPED);
    RUN_GPUS(freed_memory_is_not_taken_for_registered, .ranks = 2, .env = STRIPED);
    RUN_GPUS(a_peer_that_has_gone_holds_nothing_up, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_peer_that_has_gone_holds_nothing_up, .ranks = 2, .env = SMALL, .argument = "dies",
             .killed = 1 << 1);
    RUN_GPUS(other_memory_is_staged_or_refused, .ranks = 2, .env = STRIPED);
    return job_result();
}
