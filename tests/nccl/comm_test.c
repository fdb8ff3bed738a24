/* Starting, splitting and ending communicators. */
#include "harness.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

/* A config laid out by NCCL's offsets alone. It ends at a page that faults when read. */
static ncclConfig_t *config_of_size(size_t size, unsigned version, int blocking)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED && mprotect(memory + page, page, PROT_NONE) == 0);
    char *config = memory + page - size;
    memcpy(config, &size, 8);
    memcpy(config + 8, (unsigned[]){ 0xcafebeef, version, (unsigned)blocking }, 12);
    for (size_t offset = 72; offset < size; offset += 4)
        memcpy(config + offset, &(int){ INT_MIN }, 4);
    return (ncclConfig_t *)config;
}

static void configs_of_every_version_are_accepted(void)
{
    static const struct {
        size_t size;
        unsigned version;
        int blocking;
    } configs[] = { { 24, 21400, 1 },
                    { 48, 22600, 0 },
                    { 72, 22707, INT_MIN },
                    { 120, 23203, 0 },
                    { 400, 29900, 1 } };

    for (size_t i = 0; i < sizeof configs / sizeof *configs; i++) {
        ncclConfig_t *config =
            config_of_size(configs[i].size, configs[i].version, configs[i].blocking);
        ncclComm_t comm;
        CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(0), job_rank(), config),
                     configs[i].blocking ? ncclSuccess : ncclInProgress);
        CHECK_NCCL(await_comm(comm));
        use_and_destroy(comm, job_rank(), 2);
    }
}

static void scalable_init_takes_several_ids(void)
{
    ncclUniqueId first = shared_id(0), ids[2] = { first, shared_id(2) };
    ncclComm_t comm;

    CHECK_NCCL(ncclCommInitRankScalable(&comm, 3, job_rank(), 2, ids, NULL));
    use_and_destroy(comm, job_rank(), 3);
}

/* This thread drives ranks `first` to `first + count - 1` of n: each gathers the ranks' numbers,
 * and passes a large message to the next. */
static void drive_and_destroy(ncclComm_t *comms, int first, int count, int n)
{
    enum { MOST = 4, LENGTH = 50000 };
    static int out[MOST][LENGTH], in[MOST][LENGTH];
    int all[MOST][MOST];

    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < count; i++) {
        int rank = first + i;
        out[i][0] = out[i][LENGTH - 1] = rank + 100;
        CHECK_NCCL(ncclSend(out[i], LENGTH, ncclInt, (rank + 1) % n, comms[i], NULL));
        CHECK_NCCL(ncclAllGather(out[i], all[i], 1, ncclInt, comms[i], NULL));
        CHECK_NCCL(ncclRecv(in[i], LENGTH, ncclInt, (rank + n - 1) % n, comms[i], NULL));
    }
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < count; i++) {
        CHECK_EQ(in[i][LENGTH - 1], (first + i + n - 1) % n + 100);
        for (int rank = 0; rank < n; rank++)
            CHECK_EQ(all[i][rank], rank + 100);
        CHECK_NCCL(ncclCommDestroy(comms[i]));
    }
}

static void init_all_starts_every_rank_here(void)
{
    static const int devices[] = { 5, 0, 2 };
    ncclComm_t comms[3];
    int device;

    for (int listed = 0; listed < 2; listed++) {
        CHECK_NCCL(ncclCommInitAll(comms, 3, listed ? devices : NULL));
        for (int i = 0; i < 3; i++) {
            CHECK_NCCL(ncclCommCuDevice(comms[i], &device));
            CHECK_EQ(device, listed ? devices[i] : i);
        }
        drive_and_destroy(comms, 0, 3, 3);
    }
}

static void each_process_starts_two_ranks_in_a_group(void)
{
    ncclUniqueId id = shared_id(1);
    ncclComm_t comms[2];
    ncclResult_t state;

    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclCommInitRank(&comms[i], 4, id, 2 * job_rank() + i));
    CHECK_NCCL(ncclCommGetAsyncError(comms[0], &state));
    CHECK_EQ(state, ncclInProgress);
    CHECK_NCCL(ncclGroupEnd());
    drive_and_destroy(comms, 2 * job_rank(), 2, 4);
}

static void split_orders_by_key_and_leaves_out_no_color(ncclComm_t comm, int rank, int n)
{
    ncclComm_t child = comm;

    /* Ranks 0 to 3 form {2, 0} and {3, 1}. */
    CHECK_NCCL(
        ncclCommSplit(comm, rank == n - 1 ? NCCL_SPLIT_NOCOLOR : rank % 2, -rank, &child, NULL));
    if (rank == n - 1)
        CHECK(child == NULL);
    else
        use_and_destroy(child, rank < 2, 2);
}

static void one_thread_splits_every_rank_twice(void)
{
    ncclComm_t parents[3], reversed[3], pair[3];

    CHECK_NCCL(ncclCommInitAll(parents, 3, NULL));
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 3; i++) {
        CHECK_NCCL(ncclCommSplit(parents[i], 9, -i, &reversed[2 - i], NULL));
        CHECK_NCCL(ncclCommSplit(parents[i], i < 2 ? 0 : NCCL_SPLIT_NOCOLOR, 0, &pair[i], NULL));
    }
    CHECK_NCCL(ncclGroupEnd());
    CHECK(pair[2] == NULL);
    drive_and_destroy(parents, 0, 3, 3);
    drive_and_destroy(reversed, 0, 3, 3);
    drive_and_destroy(pair, 0, 2, 2);
}

static void a_failed_group_leaves_handles_that_can_be_freed(void)
{
    ncclUniqueId id = shared_id(0);
    ncclComm_t comm;
    ncclResult_t state;
    int value = 0;

    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommInitRank(&comm, 1, id, 0));
    CHECK_INVALID(ncclBcast(&value, 1, ncclInt, 0, comm, NULL), "until the group");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidArgument);
    CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
    CHECK_EQ(state, ncclInvalidArgument);
    CHECK_INVALID(ncclCommCount(comm, &value), "failed to start");
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void an_init_thread_reports_its_error(void)
{
    ncclComm_t comms[2];
    ncclUniqueId junk = { "junk" };

    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommInitRank(&comms[0], 1, shared_id(0), 0));
    CHECK_NCCL(ncclCommInitRankConfig(&comms[1], 2, junk, 1, NULL));
    CHECK_INVALID(ncclGroupEnd(), "ncclCommInitRankConfig: ");
    CHECK_CONTAINS(ncclGetLastError(NULL), "id");
    CHECK_NCCL(ncclCommAbort(comms[1]));
    use_and_destroy(comms[0], 0, 1);
}

static void finalize_ends_communication(void)
{
    ncclComm_t comm = join_job();
    int value = 0;

    CHECK_NCCL(ncclBcast(&value, 1, ncclInt, 0, comm, NULL));
    CHECK_NCCL(ncclCommFinalize(comm));
    CHECK_MISUSE(ncclBcast(&value, 1, ncclInt, 0, comm, NULL), "finalized");
    CHECK_INVALID(ncclCommFinalize(comm), "already");
    CHECK_NCCL(ncclCommDestroy(comm));
    CHECK_NCCL(ncclCommDestroy(NULL));
    CHECK_NCCL(ncclCommAbort(NULL));
}

static void a_silent_peer_times_out(void)
{
    ncclComm_t comm = join_job();
    ncclResult_t state;
    int value = 0;

    if (job_rank() == 0) {
        CHECK_ERROR(ncclRecv(&value, 1, ncclInt, 1, comm, NULL), ncclTimeout, "rank 1");
        CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
        CHECK_EQ(state, ncclTimeout);
    }
    job_barrier();
    /* PyTorch aborts inside a group. */
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommAbort(comm));
    CHECK_NCCL(ncclGroupEnd());
}

static void a_dead_peer_is_a_remote_error(void)
{
    ncclComm_t comm = join_job();
    int value = 0;

    job_barrier();
    if (job_rank() == 1)
        raise(SIGKILL);
    CHECK_ERROR(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL), ncclRemoteError,
                "rank 1");
    CHECK_NCCL(ncclCommAbort(comm));
}

static void *fail_on_another_thread(void *unused)
{
    CHECK_RESULT(ncclMemAlloc(NULL, 1), ncclInvalidArgument);
    return unused;
}

static void a_thread_reads_its_own_error_first(void)
{
    pthread_t thread;

    CHECK_EQ(strlen(ncclGetLastError(NULL)), 0);
    CHECK_RESULT(ncclGetVersion(NULL), ncclInvalidArgument);
    CHECK_EQ(pthread_create(&thread, NULL, fail_on_another_thread, NULL), 0);
    pthread_join(thread, NULL);
    CHECK_CONTAINS(ncclGetLastError(NULL), "ncclGetVersion: version is NULL");
    CHECK_CONTAINS(ncclGetLastError(NULL), "ncclMemAlloc: ptr is NULL");
}

int main(void)
{
    RUN_JOB(configs_of_every_version_are_accepted, .ranks = 2);
    RUN_JOB(scalable_init_takes_several_ids, .ranks = 3);
    RUN_JOB(init_all_starts_every_rank_here, .ranks = 1);
    RUN_JOB(each_process_starts_two_ranks_in_a_group, .ranks = 2);
    RUN_NCCL(split_orders_by_key_and_leaves_out_no_color, .ranks = 5);
    RUN_JOB(one_thread_splits_every_rank_twice, .ranks = 1);
    RUN_JOB(a_failed_group_leaves_handles_that_can_be_freed, .ranks = 1);
    RUN_JOB(an_init_thread_reports_its_error, .ranks = 1);
    RUN_JOB(finalize_ends_communication, .ranks = 2);
    RUN_JOB(a_silent_peer_times_out, .ranks = 2, .env = "SW_TIMEOUT=2s");
    RUN_JOB(a_dead_peer_is_a_remote_error, .ranks = 2, .killed = 1 << 1);
    RUN_JOB(a_thread_reads_its_own_error_first, .ranks = 1);
    return job_result();
}
