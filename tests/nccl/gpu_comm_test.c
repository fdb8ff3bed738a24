/* How a communicator gets its GPU, hands it on, and ends while kernels wait. */
#include "gpu_harness.h"

static void check_device(ncclComm_t comm, int expected)
{
    int device;

    CHECK_NCCL(ncclCommCuDevice(comm, &device));
    CHECK_EQ(device, expected);
}

static void check_current(CUcontext expected)
{
    CUcontext context;

    CHECK_CU(cu.CtxGetCurrent(&context));
    CHECK(context == expected);
}

/* As a program whose first call of any kind is NCCL's. */
static void init_and_allocation_need_no_earlier_cuda_call(void)
{
    ncclComm_t comm = join_job();
    gpu_rank self = { 0 };
    int *buffer;

    if (!gpu_load_driver())
        job_skip("there is no GPU");
    CHECK_NCCL(ncclMemAlloc((void **)&buffer, sizeof *buffer));
    check_device(comm, 0);
    check_current(NULL);
    CHECK_NCCL(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, comm, NULL));
    CHECK_CU(cu.DevicePrimaryCtxRetain(&self.context, 0));
    CHECK_CU(cu.CtxSetCurrent(self.context));
    check_sums(&self, comm, buffer);
    CHECK_CU(cu.CtxSetCurrent(NULL));
    CHECK_NCCL(ncclCommDestroy(comm));
    CHECK_NCCL(ncclMemFree(buffer));
}

/* That is how cudaSetDevice leaves it before CUDA 12. */
static void the_current_context_need_not_have_started(void)
{
    gpu_rank self = { 0 };
    int count, *buffer;

    if (!gpu_load_driver())
        job_skip("there is no GPU");
    CHECK_CU(cu.DeviceGetCount(&count));
    self.device = (job_rank() + 1) % count;
    CHECK_CU(cu.DevicePrimaryCtxRetain(&self.context, self.device));
    CHECK_CU(cu.DevicePrimaryCtxRelease(self.device));
    CHECK_CU(cu.CtxSetCurrent(self.context));
    ncclComm_t comm = join_job();
    check_device(comm, self.device);
    CHECK_NCCL(ncclMemAlloc((void **)&buffer, sizeof *buffer));
    check_sums(&self, comm, buffer);
    CHECK_NCCL(ncclCommDestroy(comm));
    CHECK_NCCL(ncclMemFree(buffer));
}

enum { RANKS = 3 };

static void start_in_a_group(ncclComm_t *comms, const gpu_rank *ranks)
{
    ncclUniqueId id = shared_id(0);

    CHECK_NCCL(ncclGroupStart());
    for (int r = 0; r < RANKS; r++) {
        CHECK_CU(cu.CtxSetCurrent(ranks[r].context));
        CHECK_NCCL(ncclCommInitRank(&comms[r], RANKS, id, r));
    }
    CHECK_NCCL(ncclGroupEnd());
}

/* As nccl-tests does with -g, which leaves any device current and uses the default streams. */
static void drive_all(ncclComm_t *comms, gpu_rank *ranks)
{
    int *buffers[RANKS];
    ncclWindow_t windows[RANKS];

    CHECK_NCCL(ncclGroupStart());
    for (int r = 0; r < RANKS; r++) {
        check_device(comms[r], ranks[r].device);
        CHECK_CU(cu.CtxSetCurrent(ranks[r].context));
        CHECK_NCCL(ncclMemAlloc((void **)&buffers[r], 4096));
        write_ramp(&ranks[r], buffers[r], 8, 10 * r, 1);
        CHECK_NCCL(ncclCommWindowRegister(comms[r], buffers[r], 4096, &windows[r],
                                          NCCL_WIN_COLL_SYMMETRIC));
    }
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(ncclGroupStart());
    for (int r = 0; r < RANKS; r++)
        CHECK_NCCL(ncclAllReduce(buffers[r], buffers[r], 8, ncclInt, ncclSum, comms[r], NULL));
    CHECK_NCCL(ncclGroupEnd());
    check_current(ranks[RANKS - 1].context);
    for (int r = 0; r < RANKS; r++) {
        CHECK_CU(cu.CtxSetCurrent(ranks[r].context));
        CHECK_RAMP(&ranks[r], buffers[r], 8, 30, 3);
    }
    for (int r = 0; r < RANKS; r++) {
        CHECK_NCCL(ncclCommWindowDeregister(comms[r], windows[r]));
        CHECK_NCCL(ncclMemFree(buffers[r]));
        CHECK_NCCL(ncclCommDestroy(comms[r]));
    }
}

static void one_thread_drives_every_rank(gpu_rank *self)
{
    int count, devices[RANKS];
    gpu_rank ranks[RANKS] = { { 0 } };
    ncclComm_t comms[RANKS];

    CHECK_CU(cu.DeviceGetCount(&count));
    for (int r = 0; r < RANKS; r++) {
        ranks[r].device = devices[r] = (RANKS - r) % count;
        CHECK_CU(cu.DevicePrimaryCtxRetain(&ranks[r].context, devices[r]));
    }
    CHECK_INVALID(ncclCommInitAll(comms, 1, &count), "not a device");
    CHECK_NCCL(ncclCommInitAll(comms, RANKS, devices));
    check_current(self->context);
    drive_all(comms, ranks);
    start_in_a_group(comms, ranks);
    drive_all(comms, ranks);
    CHECK_CU(cu.CtxSetCurrent(self->context));
}

/* The init runs on another thread, and the finalize cannot end before rank 1 has called. */
static void a_nonblocking_communicator_never_waits(gpu_rank *self)
{
    int *value = new_ramp(self, 1, 1 + self->rank, 0);
    ncclComm_t comm;

    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(0), self->rank, nonblocking()),
                 ncclInProgress);
    CHECK_NCCL(await_comm(comm));
    check_device(comm, self->device);
    if (self->rank == 1)
        job_await(0);
    CHECK_NCCL(ncclAllReduce(value, value, 1, ncclInt, ncclSum, comm, self->stream));
    if (self->rank == 0) {
        CHECK_RESULT(ncclCommFinalize(comm), ncclInProgress);
        CHECK_RESULT(async_error(comm), ncclInProgress);
        job_post(0);
        CHECK_NCCL(await_comm(comm));
        CHECK_CU(cu.StreamQuery(self->stream));
    }
    CHECK_RAMP(self, value, 1, 3, 0);
    CHECK_NCCL(ncclCommDestroy(comm));
}

/* Rank 2 is dropped while the others' kernels wait for it, and then comes back as a new rank. */
static void children_keep_the_gpu(gpu_rank *self)
{
    int rank = self->rank, *value = new_ramp(self, 1, 0, 0);
    ncclComm_t comm = join_job(), half, rest = NULL;
    ncclUniqueId ids[1 + 3] = { 0 };

    CHECK_CU(cu.CtxSetCurrent(NULL));
    CHECK_NCCL(ncclCommSplit(comm, rank % 2, -rank, &half, NULL));
    CHECK_CU(cu.CtxSetCurrent(self->context));
    check_device(half, self->device);
    check_sums(self, half, value);
    CHECK_NCCL(ncclCommDestroy(half));
    job_barrier();
    if (rank < 2) {
        CHECK_NCCL(ncclAllReduce(value, value, 1, ncclInt, ncclSum, comm, self->stream));
        job_post(rank);
        job_await(1 - rank);
        CHECK_NCCL(ncclCommShrink(comm, &(int){ 2 }, 1, &rest, NULL, NCCL_SHRINK_ABORT));
        check_sums(self, rest, value);
    }
    if (rank == 0)
        CHECK_NCCL(ncclCommGetUniqueId(rest, ids));
    job_all_gather(ids, ids + 1, sizeof *ids);
    CHECK_NCCL(ncclCommAbort(comm));
    CHECK_NCCL(ncclCommGrow(rest, 3, &ids[1], rest ? -1 : 2, &comm, NULL));
    CHECK_NCCL(ncclCommDestroy(rest));
    check_sums(self, comm, value);
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void block_in_destroy(void *comm)
{
    CHECK_MISUSE(ncclCommDestroy(comm), "aborted");
}

static void block_in_finalize(void *comm)
{
    CHECK_RESULT(ncclCommFinalize(comm), ncclInvalidUsage);
}

/* Rank 1 makes no call, so only the abort can end rank 0's kernel. */
static void abort_interrupts_a_wait_for_the_gpu(gpu_rank *self)
{
    void (*const calls[])(void *) = { block_in_destroy, block_in_finalize };
    int *value = new_ramp(self, 1, 0, 0);

    for (int i = 0; i < 2; i++) {
        ncclComm_t comm = join_job();
        blocked_thread blocked = { calls[i], comm };

        job_barrier();
        if (self->rank == 0) {
            CHECK_NCCL(ncclAllReduce(value, value, 1, ncclInt, ncclSum, comm, self->stream));
            start_blocked(&blocked);
            CHECK_NCCL(ncclCommAbort(comm));
            join_blocked(&blocked);
        }
        job_barrier();
        if (self->rank == 1)
            CHECK_NCCL(ncclCommAbort(comm));
    }
}

/* As PyTorch gives up: it deregisters, and aborts all its communicators in a group. */
static void a_group_aborts_several_that_are_stuck(gpu_rank *self)
{
    ncclComm_t comms[2] = { join_job(), join_job() };
    int *value = new_ramp(self, 1, 0, 0);
    ncclWindow_t window;

    CHECK_NCCL(ncclCommWindowRegister(comms[0], value, sizeof *value, &window, 0));
    job_barrier();
    for (int i = 2; self->rank == 0 && i--;)
        CHECK_NCCL(ncclRecv(value, 1, ncclInt, 1, comms[i], self->stream));
    if (self->rank == 1)
        job_await(0);
    CHECK_NCCL(ncclCommWindowDeregister(comms[0], window));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommAbort(comms[0]));
    CHECK_NCCL(ncclCommAbort(comms[1]));
    CHECK_NCCL(ncclGroupEnd());
    job_post(0);
}

static void a_rank_that_leaves_is_named(gpu_rank *self)
{
    int *value = new_ramp(self, 1, 0, 0);
    ncclComm_t comm = join_job();

    if (self->rank == 0)
        CHECK_NCCL(ncclAllReduce(value, value, 1, ncclInt, ncclSum, comm, self->stream));
    job_barrier();
    if (self->rank == 0) {
        gpu_sync(self);
        CHECK_ERROR(async_error(comm), ncclRemoteError, "rank 1");
    }
    CHECK_NCCL(ncclCommAbort(comm));
}

static void memory_is_counted_and_freed_while_suspended(gpu_rank *self)
{
    int *value = new_ramp(self, 1, 0, 0);

    job_setenv("SW_GPU_STAGING=32M SW_MAX_SMS=4 NCCL_RUNTIME_CONNECT=0");
    ncclComm_t comm = join_job();
    uint64_t total = memory_stat(comm, ncclStatGpuMemTotal), ignored;
    uint64_t large = memory_stat(comm, ncclStatGpuMemSuspend);
    size_t before, after, capacity;
    CHECK(large >= 16 << 20 && total - large <= 16 << 20);
    CHECK_EQ(memory_stat(comm, ncclStatGpuMemPersist), total - large);
    CHECK_INVALID(ncclCommMemStats(comm, (ncclCommMemStat_t)4, &ignored), "stat 4");
    CHECK_MISUSE(ncclCommResume(comm), "not suspended");
    CHECK_CU(cu.MemGetInfo(&before, &capacity));
    CHECK_NCCL(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    CHECK_CU(cu.MemGetInfo(&after, &capacity));
    CHECK(!gpu_is_simulated() || after - before == large);
    CHECK_EQ(memory_stat(comm, ncclStatGpuMemSuspended), 1);
    CHECK_EQ(memory_stat(comm, ncclStatGpuMemSuspend), 0);
    CHECK_EQ(memory_stat(comm, ncclStatGpuMemTotal), total - large);
    CHECK_MISUSE(ncclBcast(value, 1, ncclInt, 0, comm, NULL), "suspended");
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommResume(comm));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_EQ(memory_stat(comm, ncclStatGpuMemSuspend), large);
    check_sums(self, comm, value);
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void check_host_only(ncclComm_t comm, const char *why)
{
    int *device;

    CHECK_NCCL(ncclMemAlloc((void **)&device, sizeof *device));
    CHECK_MISUSE(ncclAllReduce(device, device, 1, ncclInt, ncclSum, comm, NULL), why);
    CHECK_NCCL(ncclMemFree(device));
}

static void a_rank_without_a_gpu_leaves_host_calls(void)
{
    ncclComm_t comm, child;

    if (job_rank() == 1)
        job_setenv("CUDA_VISIBLE_DEVICES=-1");
    else if (!gpu_load_driver())
        job_skip("there is no GPU");
    comm = join_job();
    CHECK_NCCL(ncclCommSplit(comm, 0, 0, &child, NULL));
    if (job_rank() == 0)
        check_host_only(child, "rank 1 has no GPU");
    use_and_destroy(child, job_rank(), 2);
    use_and_destroy(comm, job_rank(), 2);
}

static void gpus_that_cannot_serve_leave_host_calls(gpu_rank *self)
{
    ncclComm_t comm = join_job(), comms[3];

    check_host_only(comm, "cannot allocate");
    use_and_destroy(comm, self->rank, 2);
    CHECK_NCCL(ncclCommInitAll(comms, 3, NULL));
    check_host_only(comms[0], "asked for 3, and there are 2");
    for (int r = 0; r < 3; r++)
        CHECK_NCCL(ncclCommDestroy(comms[r]));
}

/* As when PyTorch destroys a subgroup. Rank 1 sends only once rank 0's destroy has returned. */
static void a_destroy_passes_another_communicators_receive(gpu_rank *self)
{
    ncclComm_t comm = join_job(), other = join_job();
    int *message = new_ramp(self, 100, self->rank, self->rank), *sum = new_ramp(self, 1, 0, 0);

    check_sums(self, comm, sum);
    if (self->rank == 0)
        CHECK_NCCL(ncclRecv(message, 100, ncclInt, 1, other, self->stream));
    CHECK_NCCL(ncclCommDestroy(comm));
    job_barrier();
    if (self->rank == 1)
        CHECK_NCCL(ncclSend(message, 100, ncclInt, 0, other, self->stream));
    CHECK_RAMP(self, message, 100, 1, 1);
    CHECK_NCCL(ncclCommDestroy(other));
}

int main(void)
{
    use_small_kernels();
    RUN_ON_GPUS(a_destroy_passes_another_communicators_receive, .ranks = 2);
    RUN_ON_GPUS(one_thread_drives_every_rank, .ranks = 1);
    RUN_ON_GPUS(one_thread_drives_every_rank, .ranks = 1, .simulated = true,
                .env = "GPUSIM_DEVICES=1 NCCL_CUMEM_ENABLE=0");
    RUN_JOB(init_and_allocation_need_no_earlier_cuda_call, .ranks = 2);
    RUN_JOB(the_current_context_need_not_have_started, .ranks = 2);
    RUN_ON_GPUS(a_nonblocking_communicator_never_waits, .ranks = 2);
    RUN_ON_GPUS(children_keep_the_gpu, .ranks = 3);
    RUN_ON_GPUS(abort_interrupts_a_wait_for_the_gpu, .ranks = 2);
    RUN_ON_GPUS(a_group_aborts_several_that_are_stuck, .ranks = 2);
    RUN_ON_GPUS(a_rank_that_leaves_is_named, .ranks = 2);
    RUN_ON_GPUS(memory_is_counted_and_freed_while_suspended, .ranks = 2);
    RUN_JOB(a_rank_without_a_gpu_leaves_host_calls, .ranks = 2);
    RUN_ON_GPUS(gpus_that_cannot_serve_leave_host_calls, .ranks = 2, .simulated = true,
                .env = "GPUSIM_DEVICES=2 GPUSIM_MEMORY_MIB=3");
    return job_result();
}
