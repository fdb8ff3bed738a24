/* A communicator's GPU from attaching to the end: bad input, failures that kernels must outlive,
 * children, and what is left behind. */
#include "gpu/traffic.h"

#include <pthread.h>
#include <signal.h>

enum { CULPRIT = 1, DONE = 0, RECEIVED };

static void end(gpu_rank *self)
{
    CHECK_OK(sw_comm_abort(self->comm));
    self->comm = NULL;
}

static void attaching_fails_on_all_or_none(gpu_rank *self)
{
    sw_window_options on_gpu = { sizeof on_gpu, .flags = SW_WINDOW_GPU };
    sw_window *window;

    CHECK_EQ(sw_comm_gpu(self->comm), -1);
    CHECK(!sw_comm_gpu_path(self->comm, 0));
    CHECK_FAILS(sw_window_create(self->comm, 8, &window, &on_gpu), SW_ERR_ARGUMENT,
                "call sw_comm_attach_gpu");
    CHECK_FAILS(sw_comm_attach_gpu(NULL, NULL), SW_ERR_ARGUMENT, "comm is NULL");
    if (self->rank == CULPRIT)
        CHECK_CU(cu.CtxSetCurrent(NULL));
    CHECK_FAILS(sw_comm_attach_gpu(self->comm, NULL), SW_ERR_ARGUMENT,
                "on rank 1: sw_comm_attach_gpu: this thread has no CUDA context");
    CHECK_EQ(sw_comm_gpu(self->comm), -1);
    CHECK_OK(
        sw_comm_attach_gpu(self->comm, &(sw_gpu_options){ sizeof(sw_gpu_options), self->context }));

    CUcontext current;
    CHECK_CU(cu.CtxGetCurrent(&current));
    CHECK(current == (self->rank == CULPRIT ? NULL : self->context));
    CHECK_CU(cu.CtxSetCurrent(self->context));
    if (self->rank == 0)
        CHECK_OK(sw_comm_attach_gpu(self->comm, NULL));
    exchange_once(self, self->comm);
}

static void check_bad_windows(gpu_rank *self, char *memory)
{
    sw_window_options options = { sizeof options, .flags = self->rank ? SW_WINDOW_GPU : 0 };
    sw_window *window;
    char host[8];

    CHECK_FAILS(sw_window_create(self->comm, 8, &window, &options), SW_ERR_USAGE,
                "flags is 0 on rank 0 but 1 on rank 1");
    options.flags = self->rank ? SW_WINDOW_MULTICAST : SW_WINDOW_GPU;
    CHECK_FAILS(sw_window_create(self->comm, 8, &window, &options), SW_ERR_ARGUMENT, "flags is 2");
    options.flags = SW_WINDOW_GPU;
    CHECK_FAILS(sw_window_create(self->comm, self->rank ? (size_t)1 << 45 : 8, &window, &options),
                SW_ERR_SYSTEM, "on rank 1: cannot allocate 35184372088832 bytes on GPU");
    options.memory = self->rank ? host : memory;
    CHECK_FAILS(sw_window_create(self->comm, 8, &window, &options), SW_ERR_ARGUMENT,
                "is not memory of the communicator's GPU");
    options.memory = memory;
    CHECK_FAILS(sw_window_create(self->comm, (size_t)1 << 30, &window, &options), SW_ERR_ARGUMENT,
                "reach past their allocation");
    CHECK(!window);
}

static void bad_input_leaves_it_usable(gpu_rank *self)
{
    char *memory = gpu_alloc(self, NULL, 64), host[8] = "";
    sw_window *window = new_window(self->comm, 64, NULL, 0), *plain;
    sw_device_window *handle;
    void *pointer;

    check_bad_windows(self, memory);
    CHECK_OK(sw_window_create(self->comm, 64, &plain, NULL));
    CHECK_FAILS(sw_window_device_handle(plain, &handle), SW_ERR_ARGUMENT, "without SW_WINDOW_GPU");
    CHECK_FAILS(sw_window_device_handle_for(window, 99, &handle), SW_ERR_UNSUPPORTED, "version 99");
    CHECK_FAILS(sw_signal_on_stream(plain, 0, 0, self->stream), SW_ERR_ARGUMENT,
                "without SW_WINDOW_GPU");
    CHECK_FAILS(sw_put(window, 0, 0, host, 1, 0), SW_ERR_ARGUMENT, "_on_stream");
    CHECK_FAILS(sw_signal_wait(window, 0, 0, 1), SW_ERR_ARGUMENT, "_on_stream");
    CHECK_FAILS(sw_flush(window), SW_ERR_ARGUMENT, "_on_stream");
    CHECK_FAILS(sw_put_on_stream(window, 0, 60, memory, 5, 0, self->stream), SW_ERR_ARGUMENT,
                "out of range for the 64 bytes");
    CHECK_FAILS(sw_put_on_stream(window, 0, 0, host, 5, 0, self->stream), SW_ERR_ARGUMENT,
                "neither GPU nor pinned memory");
    CHECK_FAILS(sw_signal_on_stream(window, 2, 0, self->stream), SW_ERR_ARGUMENT, "not a rank");
    CHECK_FAILS(sw_signal_wait_on_stream(window, 0, 16, 1, self->stream), SW_ERR_ARGUMENT,
                "index 16");
    CHECK_FAILS(sw_signal_take_on_stream(NULL, 0, 0, 1, self->stream), SW_ERR_ARGUMENT,
                "window is NULL");
    CHECK_FAILS(sw_gpu_mem_free(memory), SW_ERR_ARGUMENT, "not from sw_gpu_mem_alloc");
    CHECK_FAILS(sw_gpu_mem_alloc(&pointer, SIZE_MAX), SW_ERR_SYSTEM, "cannot allocate");
    CHECK_OK(sw_gpu_mem_alloc(&pointer, 0));
    CHECK(!pointer && !sw_window_multicast_pointer(window));
    exchange(self, self->comm, window, memory, 32, 1);
}

/* Each rank from 2 on waits for the one before it, and rank 0 for the last, so only one waits for
 * the culprit itself. A rank that has already heard of a failure launches nothing. */
static sw_status wait_in_a_chain(gpu_rank *self, sw_window *window)
{
    sw_signal_wait_on_stream(window, (self->rank + self->size - 1) % self->size, 7, 1,
                             self->stream);
    gpu_sync(self);
    return sw_comm_error(self->comm);
}

static void a_dead_rank_is_named(gpu_rank *self)
{
    sw_window *window = new_window(self->comm, 8, NULL, 0);

    job_barrier();
    if (self->rank == CULPRIT) {
        job_sleep_ms(50);
        raise(SIGKILL);
    }
    CHECK_FAILS(wait_in_a_chain(self, window), SW_ERR_REMOTE, "rank 1 (");
    CHECK_FAILS(sw_signal_on_stream(window, 0, 0, self->stream), SW_ERR_REMOTE, "rank 1 (");
    CHECK_FAILS(sw_window_destroy(window), SW_ERR_REMOTE, "rank 1 (");
    end(self);
}

static void a_late_rank_is_named(gpu_rank *self)
{
    sw_window *window = new_window(self->comm, 8, NULL, 0);
    char name[32];

    snprintf(name, sizeof name, "pid %d", (int)job_pid(CULPRIT));
    CHECK_OK(sw_comm_set_timeout(self->comm, 2000));
    job_barrier();
    if (self->rank != CULPRIT) {
        CHECK_FAILS(wait_in_a_chain(self, window), SW_ERR_TIMEOUT, name);
        CHECK_CONTAINS(sw_last_error(), "a kernel's wait for signal 7");
    }
    job_barrier();
    end(self);
}

/* Its last signal still counts, and one more is an error. */
static void a_rank_that_has_left_is_named(gpu_rank *self)
{
    sw_window *window = new_window(self->comm, 8, NULL, 0);

    if (self->rank == CULPRIT) {
        job_sleep_ms(100);
        CHECK_OK(sw_signal_on_stream(window, 0, 7, self->stream));
        CHECK_OK(sw_comm_destroy(self->comm));
        self->comm = NULL;
        job_post(DONE);
        return;
    }
    CHECK_OK(wait_in_a_chain(self, window));
    job_await(DONE);
    CHECK_OK(sw_put_signal_on_stream(window, CULPRIT, 0, sw_window_pointer(window, 0), 8, 0,
                                     self->stream));
    CHECK_OK(sw_signal_wait_on_stream(window, CULPRIT, 7, 2, self->stream));
    gpu_sync(self);
    CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_REMOTE, "rank 1 (");
    end(self);
}

/* Signals that keep coming are progress, however long the whole wait is. */
static void a_slow_rank_is_no_error(gpu_rank *self)
{
    enum { SIGNALS = 30 };
    sw_window *window = new_window(self->comm, 8, NULL, 0);

    CHECK_OK(sw_comm_set_timeout(self->comm, self->rank ? 0 : 2000));
    for (int i = 0; i < SIGNALS && self->rank == CULPRIT; i++) {
        job_sleep_ms(100);
        CHECK_OK(sw_signal_on_stream(window, 0, 0, self->stream));
    }
    CHECK_OK(sw_signal_wait_on_stream(window, CULPRIT, 0, self->rank ? 0 : SIGNALS, self->stream));
}

/* The rest of the put finds no room, since a stopped process takes in nothing. */
static void a_put_to_a_stopped_rank_times_out(gpu_rank *self)
{
    enum { SIZE = 16 << 20 };
    sw_window *window = new_window(self->comm, SIZE, NULL, 0);

    job_barrier();
    if (self->rank == 0) {
        CHECK_OK(sw_comm_set_timeout(self->comm, 1000));
        CHECK_EQ(kill(job_pid(CULPRIT), SIGSTOP), 0);
        for (int i = 0; i < 4; i++)
            sw_put_on_stream(window, CULPRIT, 0, sw_window_pointer(window, 0), SIZE, 0,
                             self->stream);
        gpu_sync(self);
        CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_TIMEOUT, "rank 1 (");
        CHECK_EQ(kill(job_pid(CULPRIT), SIGCONT), 0);
        job_post(DONE);
    }
    job_await(DONE);
    end(self);
}

/* Rank 0 goes on putting to memory that its owner has given up. */
static void abort_ends_waiting_kernels(gpu_rank *self)
{
    enum { SIZE = 4096 };
    sw_window *window = new_window(self->comm, SIZE, NULL, 0);

    CHECK_OK(sw_signal_wait_on_stream(window, CULPRIT, 0, 1, self->stream));
    if (self->rank == 0)
        CHECK_OK(sw_put_on_stream(window, CULPRIT, 0, sw_window_pointer(window, 0), SIZE, 0,
                                  self->stream));
    job_barrier();
    if (self->rank != CULPRIT) {
        gpu_sync(self);
        CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_REMOTE, "rank 1 (");
    }
    end(self);
    CHECK_CU(cu.StreamQuery(self->stream));
}

/* Rank 1 is alive but does nothing, so only rank 0's second abort ends the second kernel. */
static void stuck_communicators_are_aborted_one_by_one(gpu_rank *self)
{
    sw_comm *comms[2];
    sw_window *windows[2];

    for (int i = 0; i < 2; i++) {
        CHECK_OK(sw_comm_split(self->comm, 0, 0, &comms[i], NULL));
        windows[i] = new_window(comms[i], 8, NULL, 0);
    }
    job_barrier();
    if (self->rank == CULPRIT)
        job_await(DONE);
    for (int i = 0; i < 2 && self->rank == 0; i++)
        CHECK_OK(sw_signal_wait_on_stream(windows[i], CULPRIT, 0, 1, self->stream));
    for (int i = 0; i < 2; i++)
        CHECK_OK(sw_comm_abort(comms[i]));
    gpu_sync(self);
    if (self->rank == 0)
        job_post(DONE);
    exchange_once(self, self->comm);
}

static void *abort_soon(void *comm)
{
    job_sleep_ms(100);
    CHECK_OK(sw_comm_abort(comm));
    return NULL;
}

static int start_abort(void *context)
{
    gpu_rank *self = context;
    pthread_t *thread = (pthread_t *)self->argument;

    if (self->comm)
        CHECK_EQ(pthread_create(thread, NULL, abort_soon, self->comm), 0);
    self->comm = NULL;
    return 0;
}

/* The abort starts from inside the call, which is then sure to be under way. */
static void abort_ends_the_making_of_a_window(gpu_rank *self)
{
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU };
    sw_window *window;
    pthread_t thread;

    job_barrier();
    if (self->rank == 0) {
        self->argument = &thread;
        CHECK_OK(sw_comm_set_interrupt(self->comm, start_abort, self));
        CHECK_STATUS(sw_window_create(self->comm, 8, &window, &options), SW_ERR_ABORTED);
        CHECK_EQ(pthread_join(thread, NULL), 0);
    }
    job_barrier();
    end(self);
}

static void use_and_destroy(gpu_rank *self, sw_comm *comm)
{
    CHECK_EQ(sw_comm_gpu(comm), self->device);
    exchange_once(self, comm);
    CHECK_OK(sw_comm_destroy(comm));
}

static void children_keep_the_gpu(gpu_rank *self)
{
    sw_unique_id id = ranks_new_id();
    sw_comm *half, *merged;

    CHECK_CU(cu.CtxSetCurrent(NULL));
    CHECK_OK(sw_comm_split(self->comm, self->rank % 2, -self->rank, &half, NULL));
    CHECK_OK(sw_comm_merge(half, &id, self->rank % 2, &merged, NULL));
    CHECK_CU(cu.CtxSetCurrent(self->context));
    use_and_destroy(self, half);
    use_and_destroy(self, merged);
}

/* The rank that was excluded comes back as a newcomer, which brings its current context. */
static void it_shrinks_and_grows_with_kernels_waiting(gpu_rank *self)
{
    sw_window *window = new_window(self->comm, 8, NULL, 0);
    sw_unique_id id = ranks_new_id();
    int last = self->size - 1;
    sw_comm *small, *grown;

    CHECK_OK(sw_signal_wait_on_stream(window, last, 0, 1, self->stream));
    job_barrier();
    CHECK_OK(sw_comm_revoke(self->comm));
    if (self->rank == last) {
        CHECK_OK(sw_comm_init(&grown, &id, last, self->size, NULL));
        CHECK_OK(sw_comm_attach_gpu(grown, NULL));
    } else {
        CHECK_OK(sw_comm_shrink(self->comm, &last, 1, &small, NULL));
        CHECK_OK(sw_comm_grow(small, &id, self->size, &grown, NULL));
        use_and_destroy(self, small);
    }
    use_and_destroy(self, grown);
    end(self);
}

/* Legacy memory that a peer still mapped is freed by the next allocation. */
static size_t settle_and_measure(int *descriptors)
{
    size_t free_size, total;
    void *pointer;

    job_barrier();
    CHECK_OK(sw_gpu_mem_alloc(&pointer, 1));
    CHECK_OK(sw_gpu_mem_free(pointer));
    job_barrier();
    CHECK_CU(cu.MemGetInfo(&free_size, &total));
    *descriptors = count_entries("/proc/self/fd");
    job_barrier();
    return free_size;
}

static void nothing_is_left_behind(gpu_rank *self)
{
    size_t first_size = 0;
    int first_count = 0, count;

    for (int round = 0; round < 3; round++) {
        new_window(self->comm, 3 << 20, NULL, SW_WINDOW_MULTICAST);
        exchange_once(self, self->comm);
        job_barrier();
        CHECK_OK(round % 2 ? sw_comm_abort(self->comm) : sw_comm_destroy(self->comm));
        size_t free_size = settle_and_measure(&count);
        if (round == 0) {
            first_size = free_size;
            first_count = count;
        }
        CHECK_EQ(free_size, first_size);
        CHECK_EQ(count, first_count);
        self->comm = ranks_new_comm(NULL);
        CHECK_OK(sw_comm_attach_gpu(self->comm, NULL));
    }
}

static void a_put_outlives_its_process(gpu_rank *self)
{
    enum { SIZE = 3 << 20 };
    sw_window *window = new_window(self->comm, SIZE, NULL, 0);
    char *own = sw_window_pointer(window, self->rank);

    if (self->rank == CULPRIT) {
        write_pattern(self, own, SIZE, 5);
        CHECK_OK(sw_put_signal_on_stream(window, 0, 0, own, SIZE, 0, self->stream));
        gpu_sync(self);
        exit(0);
    }
    CHECK_OK(sw_signal_wait_on_stream(window, CULPRIT, 0, 1, self->stream));
    check_pattern(self, own, SIZE, 5);
    end(self);
}

/* A stopped peer gives no credit, so the last posts are still in the queue when the process exits.
 */
static void an_exit_waits_for_posts_in_the_queue(gpu_rank *self)
{
    enum { SIGNALS = 200 };
    sw_window *window = new_window(self->comm, 8, NULL, 0);

    job_barrier();
    if (self->rank == CULPRIT) {
        CHECK_EQ(kill(job_pid(0), SIGSTOP), 0);
        for (int i = 0; i < SIGNALS; i++)
            CHECK_OK(sw_signal_on_stream(window, 0, 0, self->stream));
        gpu_sync(self);
        job_post(DONE);
        exit(0);
    }
    job_await(DONE);
    if (self->rank == 0) {
        CHECK_OK(sw_signal_wait_on_stream(window, CULPRIT, 0, SIGNALS, self->stream));
        gpu_sync(self);
        CHECK_OK(sw_comm_error(self->comm));
        job_post(RECEIVED);
    } else {
        job_sleep_ms(300);
        CHECK_EQ(kill(job_pid(0), SIGCONT), 0);
        job_await(RECEIVED);
    }
    end(self);
}

int main(void)
{
    static const char *const layouts[] = { "aaaa", "aabb" };

    RUN_GPUS(attaching_fails_on_all_or_none, 3, .unattached = true);
    RUN_GPUS(bad_input_leaves_it_usable, 2);
    for (int i = 0; i < 2; i++) {
        const char *four = layouts[i], *two = four + 1;
        char pair[] = { two[0], two[1], '\0' };

        RUN_GPUS(a_dead_rank_is_named, 4, .hosts = four, .killed = 1 << CULPRIT);
        RUN_GPUS(a_late_rank_is_named, 4, .hosts = four);
        RUN_GPUS(a_rank_that_has_left_is_named, 2, .hosts = pair, .seeds = 2);
        RUN_GPUS(abort_ends_waiting_kernels, 4, .hosts = four);
        RUN_GPUS(children_keep_the_gpu, 4, .hosts = four);
        RUN_GPUS(it_shrinks_and_grows_with_kernels_waiting, 4, .hosts = four);
        RUN_GPUS(nothing_is_left_behind, 4, .hosts = four, .simulated = true);
    }
    RUN_GPUS(a_slow_rank_is_no_error, 2);
    RUN_GPUS(a_put_to_a_stopped_rank_times_out, 2, .hosts = "ab");
    RUN_GPUS(a_put_outlives_its_process, 2, .hosts = "ab");
    RUN_GPUS(abort_ends_waiting_kernels, 3, .threads = true, .env = "SW_GPU_VMM=0", .seeds = 2);
    RUN_GPUS(abort_ends_waiting_kernels, 3, .threads = true, .gpus = 1);
    RUN_GPUS(an_exit_waits_for_posts_in_the_queue, 3, .env = "SW_TRANSPORTS=shm,tcp");
    RUN_GPUS(stuck_communicators_are_aborted_one_by_one, 2);
    RUN_GPUS(abort_ends_the_making_of_a_window, 2);
    RUN_GPUS(children_keep_the_gpu, 4, .threads = true);
    RUN_GPUS(abort_ends_waiting_kernels, 4, .env = BRIDGED_PAIRS, .simulated = true);
    RUN_GPUS(nothing_is_left_behind, 4, .env = BRIDGED_PAIRS, .simulated = true);
    RUN_GPUS(nothing_is_left_behind, 3, .hosts = "aab", .env = ONE_CLIQUE, .simulated = true);
    RUN_GPUS(nothing_is_left_behind, 3, .env = "SW_GPU_VMM=0", .simulated = true);
    return job_result();
}
