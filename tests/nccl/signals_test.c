/* Windows, puts and signals. They are on the host, unless the argument is "gpu". */
#include "gpu_harness.h"

enum { COUNT = 10000, SIZE = COUNT * sizeof(int) };

typedef struct {
    gpu_rank *gpu; /* NULL on the host */
    cudaStream_t stream;
    ncclComm_t comm;
    int rank, next, previous;
} ring;

typedef struct {
    int *data;
    ncclWindow_t handle;
} window;

static ring ring_of(gpu_rank *gpu, ncclComm_t comm)
{
    int rank = job_rank(), n = job_size();

    return (ring){ gpu, gpu ? gpu->stream : NULL, comm, rank, (rank + 1) % n, (rank + n - 1) % n };
}

static int *allocate(const ring *r, int first, int step)
{
    int *data;

    CHECK_NCCL(ncclMemAlloc((void **)&data, SIZE));
    write_ramp(r->gpu, data, COUNT, first, step);
    return data;
}

static window open_window(const ring *r)
{
    window w = { allocate(r, -1, 0) };

    CHECK_NCCL(ncclCommWindowRegister(r->comm, w.data, SIZE, &w.handle, NCCL_WIN_COLL_SYMMETRIC));
    return w;
}

static void close_window(const ring *r, window w)
{
    CHECK_NCCL(ncclCommWindowDeregister(r->comm, w.handle));
    CHECK_NCCL(ncclMemFree(w.data));
}

static ncclResult_t put(const ring *r, const int *source, int count, window w, int at)
{
    return ncclPutSignal(source, (size_t)count, ncclInt, r->next, w.handle,
                         (size_t)at * sizeof(int), 0, 0, 0, r->comm, r->stream);
}

static ncclResult_t take(const ring *r, int count)
{
    return ncclWaitSignal(1, &(ncclWaitSignalDesc_t){ count, r->previous }, r->comm, r->stream);
}

/* All ranks' work so far is done. */
static void meet(const ring *r)
{
    if (r->gpu)
        gpu_sync(r->gpu);
    job_barrier();
}

/* A host message arrives after the host puts before it. */
static void follow_puts(const ring *r)
{
    int token = 0;

    CHECK_NCCL(ncclSend(&token, 1, ncclInt, r->next, r->comm, NULL));
    CHECK_NCCL(ncclRecv(&token, 1, ncclInt, r->previous, r->comm, NULL));
}

static void leave(const ring *r, int *source)
{
    meet(r);
    CHECK_NCCL(ncclMemFree(source));
    use_and_destroy(r->comm, r->rank, job_size());
}

/* The wait is first in the group, and there are more puts than a staged peer has notes for. */
static void one_wait_covers_puts_to_several_windows(gpu_rank *gpu)
{
    enum { SMALL = 70 };
    ring r = ring_of(gpu, join_job());
    window a = open_window(&r), b = open_window(&r);
    int *source = allocate(&r, r.rank, 3);

    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(take(&r, 2 + SMALL));
    CHECK_NCCL(put(&r, source, COUNT - 1, a, 1));
    for (int i = 0; i < SMALL; i++)
        CHECK_NCCL(put(&r, source + i, 1, b, i));
    CHECK_NCCL(ncclSignal(r.next, 0, 0, 0, r.comm, r.stream));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_RAMP(gpu, a.data, 1, -1, 0);
    CHECK_RAMP(gpu, a.data + 1, COUNT - 1, r.previous, 3);
    CHECK_RAMP(gpu, b.data, SMALL, r.previous, 3);
    CHECK_RAMP(gpu, b.data + SMALL, COUNT - SMALL, -1, 0);
    meet(&r);
    close_window(&r, a);
    close_window(&r, b);
    leave(&r, source);
}

/* The signal of a put outlives its window, whose memory is freed before the wait. */
static void deregistered_windows_are_reclaimed(gpu_rank *gpu)
{
    ring r = ring_of(gpu, join_job());
    int *source = allocate(&r, r.rank, 1);
    uint64_t held = 0;

    for (int round = 0; round < 3; round++) {
        window w = open_window(&r);

        held = round ? held : memory_stat(r.comm, ncclStatGpuMemTotal);
        CHECK_EQ(memory_stat(r.comm, ncclStatGpuMemTotal), held);
        CHECK_NCCL(put(&r, source, 8, w, round));
        CHECK_NCCL(take(&r, round ? 2 : 1));
        CHECK_RAMP(gpu, w.data + round, 8, r.previous, 1);
        CHECK_NCCL(put(&r, source, 8, w, 100));
        follow_puts(&r);
        meet(&r);
        close_window(&r, w);
        CHECK_INVALID(put(&r, source, 8, w, 0), "not registered");
    }
    CHECK_NCCL(take(&r, 1));
    leave(&r, source);
}

static void a_window_that_one_rank_keeps_stays(gpu_rank *gpu)
{
    ring r = ring_of(gpu, join_job());
    window kept = open_window(&r);
    int *source = allocate(&r, 7, 1);

    if (r.rank == 0)
        close_window(&r, kept);
    window other = open_window(&r);
    if (r.rank == 1) {
        r.next = r.previous = 1;
        CHECK_NCCL(put(&r, source, 8, kept, 0));
        CHECK_NCCL(take(&r, 1));
        CHECK_RAMP(gpu, kept.data, 8, 7, 1);
        close_window(&r, kept);
    }
    close_window(&r, other);
    leave(&r, source);
}

/* With the config of NCCL 2.31, which asks for 2 contexts of 3 signals. */
static void signals_are_apart_and_arguments_checked(gpu_rank *gpu)
{
    struct {
        ncclConfig_t base;
        int later[8];
    } config = { NCCL_CONFIG_INITIALIZER, { [3] = 2, [7] = 3 } };
    ncclComm_t comm;

    config.base.size = sizeof config;
    CHECK_NCCL(ncclCommInitRankConfig(&comm, 2, shared_id(0), job_rank(), &config.base));
    ring r = ring_of(gpu, comm);
    window w = open_window(&r);
    int *source = allocate(&r, 5, 1);
    CHECK_INVALID(put(&r, source, 2, w, COUNT - 1), "overrun");
    CHECK_INVALID(put(&r, NULL, 1, w, 0), "localbuff");
    CHECK_INVALID(ncclSignal(2, 0, 0, 0, comm, r.stream), "peer 2");
    CHECK_INVALID(ncclSignal(0, 3, 0, 0, comm, r.stream), "sigIdx 3");
    CHECK_INVALID(ncclSignal(0, 0, 2, 0, comm, r.stream), "ctx 2");
    CHECK_INVALID(ncclSignal(0, 0, 0, 1, comm, r.stream), "flags");
    CHECK_INVALID(ncclWaitSignal(1, NULL, comm, r.stream), "signalDescs");
    CHECK_INVALID(take(&r, 0), "opCnt");
    if (r.rank == 0) {
        CHECK_NCCL(ncclSignal(1, 1, 0, 0, comm, r.stream));
        CHECK_NCCL(ncclSignal(1, 0, 1, 0, comm, r.stream));
        job_sleep_ms(50); /* so that a wait which took those would end too early */
        CHECK_NCCL(ncclPutSignal(source, 4, ncclInt, 1, w.handle, 0, 1, 1, 0, comm, r.stream));
    } else {
        CHECK_NCCL(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){ 1, 0, 1, 1 }, comm, r.stream));
        CHECK_RAMP(gpu, w.data, 4, 5, 1);
        CHECK_NCCL(ncclWaitSignal(2, (ncclWaitSignalDesc_t[]){ { 1, 0, 0, 1 }, { 1, 0, 1, 0 } },
                                  comm, r.stream));
    }
    meet(&r);
    close_window(&r, w);
    leave(&r, source);
}

/* The wait is captured before the window exists, which is registered during a capture. */
static void each_replay_takes_a_new_signal(gpu_rank *gpu)
{
    ring r = ring_of(gpu, join_job());
    int *source = allocate(&r, 0, 0);
    window w = { allocate(&r, 0, 0) };

    gpu_begin_capture(gpu);
    CHECK_NCCL(take(&r, 1));
    CUgraphExec waits = gpu_end_capture(gpu);
    gpu_begin_capture(gpu);
    CHECK_NCCL(ncclCommWindowRegister(r.comm, w.data, SIZE, &w.handle, NCCL_WIN_COLL_SYMMETRIC));
    CHECK_NCCL(put(&r, source, 8, w, 0));
    CUgraphExec puts = gpu_end_capture(gpu);
    for (int round = 0; round < 3; round++) {
        write_ramp(gpu, source, 8, r.rank, round);
        CHECK_CU(cu.GraphLaunch(puts, r.stream));
        CHECK_CU(cu.GraphLaunch(waits, r.stream));
        CHECK_RAMP(gpu, w.data, 8, r.previous, round);
        meet(&r);
    }
    CHECK_CU(cu.GraphExecDestroy(puts));
    CHECK_CU(cu.GraphExecDestroy(waits));
    close_window(&r, w);
    leave(&r, source);
}

static void ordinary_memory_makes_host_calls_beside_a_gpu(gpu_rank *gpu)
{
    ring r = ring_of(NULL, join_job());
    int value = 0, *device = new_ramp(gpu, 1, 0, 0);
    window host = { &value }, other = { device };

    CHECK_NCCL(ncclCommWindowRegister(r.comm, &value, sizeof value, &host.handle, 0));
    CHECK_NCCL(ncclCommWindowRegister(r.comm, device, sizeof value, &other.handle, 0));
    CHECK_INVALID(put(&r, device, 1, host, 0), "device memory");
    CHECK_MISUSE(put(&r, device, 1, other, 0), "takes no puts");
    CHECK_NCCL(put(&r, &(int){ 10 + r.rank }, 1, host, 0));
    CHECK_NCCL(take(&r, 1));
    CHECK_EQ(value, 10 + r.previous);
    leave(&r, NULL);
}

static void a_put_that_its_signal_could_overtake_is_refused(gpu_rank *gpu)
{
    ring r = ring_of(gpu, join_job());
    window w = { new_ramp(gpu, 1, 0, 0) };

    CHECK_NCCL(ncclCommWindowRegister(r.comm, w.data, sizeof *w.data, &w.handle, 0));
    CHECK_MISUSE(put(&r, w.data, 1, w, 0), "ncclMemAlloc");
    leave(&r, NULL);
}

static bool on_gpu;

static void run_on_host(int rank, const void *test)
{
    (void)rank;
    (*(void (*const *)(gpu_rank *))test)(NULL);
}

static void run_both_ways(const char *name, void (*test)(gpu_rank *), int ranks)
{
    if (on_gpu) {
        run_gpus(name, test,
                 &(gpu_options){ ranks, .hosts = ranks > 2 ? "aab" : "ab", .unattached = true });
        run_gpus(name, test, &(gpu_options){ 2, .env = "NCCL_CUMEM_ENABLE=0", .unattached = true });
        return;
    }
    job_run(&(job_spec){ name, ranks, .run = run_on_host, .context = &test });
    job_run(&(job_spec){ name, ranks, .env = "SW_TRANSPORTS=tcp", .run = run_on_host,
                         .context = &test });
}

#define RUN_BOTH_WAYS(test, ranks) run_both_ways(#test, test, ranks)

int main(int argc, char **argv)
{
    on_gpu = argc > 1 && !strcmp(argv[1], "gpu");
    use_small_kernels();
    RUN_BOTH_WAYS(one_wait_covers_puts_to_several_windows, 3);
    RUN_BOTH_WAYS(deregistered_windows_are_reclaimed, 3);
    RUN_BOTH_WAYS(a_window_that_one_rank_keeps_stays, 2);
    RUN_BOTH_WAYS(signals_are_apart_and_arguments_checked, 2);
    if (on_gpu) {
        RUN_BOTH_WAYS(each_replay_takes_a_new_signal, 3);
        RUN_ON_GPUS(ordinary_memory_makes_host_calls_beside_a_gpu, .ranks = 2);
        RUN_ON_GPUS(a_put_that_its_signal_could_overtake_is_refused, .ranks = 2, .simulated = true,
                    .env = "GPUSIM_IPC=0");
    }
    return job_result();
}
