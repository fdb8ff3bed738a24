/* Communicators that start in the background, and errors that arrive between calls. */
#include "harness.h"

#include <signal.h>

/* Until rank 0 posts the event, what it has started cannot end. */
static void others_wait_for_rank_0(int event)
{
    if (job_rank() != 0)
        job_await(event);
}

static void check_in_progress(ncclComm_t comm)
{
    ncclComm_t child;
    int value = 0;

    CHECK_RESULT(async_error(comm), ncclInProgress);
    CHECK_INVALID(ncclBcast(&value, 1, ncclInt, 0, comm, NULL), "ncclInProgress");
    CHECK_INVALID(ncclCommSplit(comm, 0, 0, &child, NULL), "ncclInProgress");
    CHECK_INVALID(ncclCommFinalize(comm), "ncclInProgress");
    CHECK_INVALID(ncclCommDestroy(comm), "ncclInProgress");
}

static ncclComm_t join_in_background(void)
{
    ncclUniqueId id = shared_id(0);
    ncclComm_t comm;
    int count;

    others_wait_for_rank_0(0);
    CHECK_RESULT(ncclCommInitRankConfig(&comm, job_size(), id, job_rank(), nonblocking()),
                 ncclInProgress);
    if (job_rank() == 0) {
        check_in_progress(comm);
        CHECK_INVALID(ncclCommCount(comm, &count), "ncclInProgress");
        job_post(0);
    }
    CHECK_NCCL(await_comm(comm));
    return comm;
}

static void init_returns_before_the_peers_arrive(void)
{
    ncclComm_t comm = join_in_background();

    check_works(comm, job_rank(), 2);
    CHECK_NCCL(ncclCommFinalize(comm));
    CHECK_NCCL(async_error(comm));
    CHECK_NCCL(ncclCommDestroy(comm));
}

/* PyTorch polls the parent after a split; other callers poll the child. */
static void children_inherit_and_keep_their_parent_in_progress(void)
{
    ncclComm_t comm = join_in_background(), pair, rest = NULL, grown;
    int rank = job_rank();

    others_wait_for_rank_0(1);
    CHECK_RESULT(ncclCommSplit(comm, rank < 2 ? 0 : NCCL_SPLIT_NOCOLOR, -rank, &pair, NULL),
                 ncclInProgress);
    if (rank == 0) {
        check_in_progress(comm);
        check_in_progress(pair);
        job_post(1);
    }
    CHECK_NCCL(await_comm(comm));
    if (rank < 2) {
        int excluded = 2;
        use_and_destroy(pair, 1 - rank, 2);
        CHECK_RESULT(ncclCommShrink(comm, &excluded, 1, &rest, NULL, NCCL_SHRINK_DEFAULT),
                     ncclInProgress);
        excluded = -1; /* the list was copied */
        CHECK_NCCL(await_comm(rest));
    }
    check_works(comm, rank, 3);

    ncclUniqueId ids[4] = { 0 };
    if (rank == 0)
        CHECK_NCCL(ncclCommGetUniqueId(rest, ids));
    job_all_gather(ids, ids + 1, sizeof *ids);
    CHECK_RESULT(ncclCommGrow(rest, 3, rank == 1 ? NULL : &ids[1], rest ? -1 : 2, &grown,
                              rest ? NULL : nonblocking()),
                 ncclInProgress);
    CHECK_NCCL(await_comm(grown));
    CHECK_NCCL(ncclCommDestroy(rest));
    use_and_destroy(grown, rank, 3);
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void one_thread_starts_ranks_with_or_without_a_group(void)
{
    for (int grouped = 0; grouped < 2; grouped++) {
        ncclUniqueId id = shared_id(0);
        ncclComm_t comms[2], children[2];
        int values[2] = { 3, 4 };

        if (grouped)
            CHECK_NCCL(ncclGroupStart());
        for (int i = 0; i < 2; i++)
            CHECK_RESULT(ncclCommInitRankConfig(&comms[i], 2, id, i, nonblocking()),
                         grouped ? ncclSuccess : ncclInProgress);
        if (grouped)
            CHECK_RESULT(ncclGroupEnd(), ncclInProgress);
        for (int i = 0; i < 2; i++)
            CHECK_NCCL(await_comm(comms[i]));

        /* A group that also communicates ends only when all of it has. */
        CHECK_NCCL(ncclGroupStart());
        for (int i = 0; i < 2; i++) {
            CHECK_NCCL(ncclCommSplit(comms[i], i, 0, &children[i], NULL));
            CHECK_NCCL(ncclAllReduce(&values[i], &values[i], 1, ncclInt, ncclSum, comms[i], NULL));
        }
        CHECK_NCCL(ncclGroupEnd());
        for (int i = 0; i < 2; i++) {
            CHECK_EQ(values[i], 7);
            use_and_destroy(children[i], 0, 1);
            CHECK_NCCL(ncclCommDestroy(comms[i]));
        }
    }
}

static void a_group_cannot_mix_the_two_kinds(void)
{
    ncclUniqueId id = shared_id(0);
    ncclComm_t first, second;

    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommInitRank(&first, 2, id, 0));
    CHECK_INVALID(ncclCommInitRankConfig(&second, 2, id, 1, nonblocking()), "non-blocking");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidArgument);
    CHECK(!second);
    CHECK_NCCL(ncclCommAbort(first));
}

static void the_variable_overrides_the_config(void)
{
    ncclComm_t comm;

    job_setenv("NCCL_COMM_BLOCKING=1");
    CHECK_NCCL(ncclCommInitRankConfig(&comm, 1, shared_id(0), 0, nonblocking()));
    use_and_destroy(comm, 0, 1);
    job_setenv("NCCL_COMM_BLOCKING=0");
    CHECK_RESULT(ncclCommInitRank(&comm, 1, shared_id(0), 0), ncclInProgress);
    CHECK_NCCL(await_comm(comm));
    use_and_destroy(comm, 0, 1);
    job_setenv("SW_NCCL_BLOCKING=Yes");
    CHECK_NCCL(ncclCommInitRankConfig(&comm, 1, shared_id(0), 0, nonblocking()));
    use_and_destroy(comm, 0, 1);
}

static void a_failed_init_names_the_missing_rank_to_the_poller(void)
{
    ncclComm_t comm;
    int count;

    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(0), 0, nonblocking()), ncclInProgress);
    CHECK_RESULT(await_comm(comm), ncclTimeout);
    CHECK_INVALID(ncclGetVersion(NULL), "version");
    CHECK_ERROR(async_error(comm), ncclTimeout, "rank 1");
    CHECK_INVALID(ncclCommCount(comm, &count), "rank 1");
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void a_death_between_calls_is_an_async_error(void)
{
    ncclComm_t comm = join_job();

    job_barrier();
    if (job_rank() == 2)
        raise(SIGKILL);
    CHECK_ERROR(await_error(comm), ncclRemoteError, "rank 2 (");
    job_post(job_rank());
    job_await(1 - job_rank());
    CHECK_NCCL(ncclCommAbort(comm));
}

/* Each rank takes itself for the root, so it only sends, and its call may well succeed. */
static void a_mismatch_found_later_is_an_async_error(void)
{
    ncclComm_t comm = join_job();
    int value = 0;
    ncclResult_t result = ncclBcast(&value, 1, ncclInt, job_rank(), comm, NULL);

    CHECK(result == ncclSuccess || result == ncclInvalidUsage);
    CHECK_ERROR(await_error(comm), ncclInvalidUsage, "root");
    CHECK_CONTAINS(ncclGetLastError(NULL), "rank 0");
    CHECK_CONTAINS(ncclGetLastError(NULL), "rank 1");
    job_barrier();
    CHECK_NCCL(ncclCommAbort(comm));
}

int main(void)
{
    RUN_JOB(init_returns_before_the_peers_arrive, .ranks = 2);
    RUN_JOB(children_inherit_and_keep_their_parent_in_progress, .ranks = 3);
    RUN_JOB(children_inherit_and_keep_their_parent_in_progress, .ranks = 3, .threads = true);
    RUN_JOB(one_thread_starts_ranks_with_or_without_a_group, .ranks = 1);
    RUN_JOB(a_group_cannot_mix_the_two_kinds, .ranks = 1);
    RUN_JOB(the_variable_overrides_the_config, .ranks = 1);
    RUN_JOB(a_failed_init_names_the_missing_rank_to_the_poller, .ranks = 1, .env = "SW_TIMEOUT=1s");
    RUN_JOB(a_death_between_calls_is_an_async_error, .ranks = 3, .killed = 1 << 2);
    RUN_JOB(a_mismatch_found_later_is_an_async_error, .ranks = 2);
    return job_result();
}
