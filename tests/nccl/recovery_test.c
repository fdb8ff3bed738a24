/* Revoking, shrinking and growing. */
#include "harness.h"

#include <signal.h>

static int pipe_ends[2];

static void block_until_revoked(void *comm)
{
    int value;

    CHECK_MISUSE(ncclRecv(&value, 1, ncclInt, 1, comm, NULL), "revoked");
}

static void revoke_ends_calls_and_keeps_a_parent(void)
{
    ncclComm_t comm = join_job(), child;
    blocked_thread blocked = { block_until_revoked, comm };
    int rank = job_rank(), value = 0;

    CHECK_NCCL(ncclCommRevoke(NULL, NCCL_REVOKE_DEFAULT));
    CHECK_INVALID(ncclCommRevoke(comm, 1), "revokeFlags");
    check_works(comm, rank, 3);
    job_barrier();
    if (rank == 0) {
        start_blocked(&blocked);
        CHECK_NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
        join_blocked(&blocked);
    } else {
        CHECK_ERROR(ncclRecv(&value, 1, ncclInt, 0, comm, NULL), ncclRemoteError, "has revoked");
        CHECK_NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    }
    CHECK_NCCL(async_error(comm));
    CHECK_INVALID(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), "already");
    CHECK_INVALID(ncclCommFinalize(comm), "already");
    CHECK_MISUSE(ncclBcast(&value, 1, ncclInt, 0, comm, NULL), "revoked");
    CHECK_MISUSE(ncclCommGrow(comm, 4, NULL, -1, &child, NULL), "revoked");

    CHECK_NCCL(ncclCommSplit(comm, 0, -rank, &child, NULL));
    use_and_destroy(child, 2 - rank, 3);
    if (rank != 1) {
        CHECK_NCCL(ncclCommShrink(comm, &(int){ 1 }, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
        use_and_destroy(child, rank / 2, 2);
    }
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void revoke_is_refused_after_finalize(void)
{
    ncclComm_t comm = join_job();

    CHECK_NCCL(ncclCommFinalize(comm));
    CHECK_INVALID(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), "already");
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void revoke_cancels_a_background_init(void)
{
    ncclComm_t comm;

    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(0), 0, nonblocking()), ncclInProgress);
    CHECK_RESULT(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), ncclInProgress);
    CHECK_ERROR(await_comm(comm), ncclInvalidUsage, "aborted");
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void the_default_shrink_leaves_the_parent_usable(ncclComm_t comm, int rank, int n)
{
    ncclComm_t child;

    if (rank % 2 == 1) {
        CHECK_NCCL(ncclCommShrink(comm, (int[]){ 2, 0 }, 2, &child, NULL, NCCL_SHRINK_DEFAULT));
        use_and_destroy(child, rank / 2, n - 2);
    }
}

/* Rank 1 stands for one that hangs. */
static void shrink_abort_ends_the_parents_calls(void)
{
    ncclComm_t comm = join_job(), child;
    blocked_thread blocked = { block_until_revoked, comm };
    int rank = job_rank();

    if (rank != 1)
        start_blocked(&blocked);
    job_barrier();
    if (rank != 1) {
        CHECK_NCCL(ncclCommShrink(comm, &(int){ 1 }, 1, &child, NULL, NCCL_SHRINK_ABORT));
        join_blocked(&blocked);
        CHECK_NCCL(ncclCommFinalize(comm));
        CHECK_NCCL(ncclCommDestroy(comm));
        use_and_destroy(child, rank / 2, 2);
    }
    job_barrier();
    if (rank == 1)
        CHECK_NCCL(ncclCommAbort(comm));
}

static void one_thread_shrinks_and_grows_in_groups(void)
{
    ncclComm_t all[3], rest[3] = { NULL }, grown[3];
    ncclUniqueId id;
    int values[3] = { 1, 2, 4 };

    CHECK_NCCL(ncclCommInitAll(all, 3, NULL));
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclCommShrink(all[i + 1], &(int){ 0 }, 1, &rest[i], NULL, NCCL_SHRINK_ABORT));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(ncclCommGetUniqueId(rest[1], &id));
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 3; i++)
        CHECK_NCCL(ncclCommGrow(rest[i], 3, i ? &id : NULL, i < 2 ? -1 : 2, &grown[i], NULL));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 3; i++)
        CHECK_NCCL(ncclAllReduce(&values[i], &values[i], 1, ncclInt, ncclSum, grown[i], NULL));
    CHECK_NCCL(ncclGroupEnd());
    for (int i = 0; i < 3; i++) {
        CHECK_EQ(values[i], 7);
        CHECK_NCCL(ncclCommAbort(all[i]));
        CHECK_NCCL(ncclCommDestroy(rest[i]));
        CHECK_NCCL(ncclCommDestroy(grown[i]));
    }
}

static void bad_arguments_leave_the_parent_usable(ncclComm_t comm, int rank, int n)
{
    const int flags = NCCL_SHRINK_ABORT;
    int other = 1 - rank;
    ncclUniqueId id = { 0 };
    ncclComm_t child = comm;

    CHECK_INVALID(ncclCommShrink(comm, &rank, 1, &child, NULL, flags), "itself");
    CHECK(!child);
    CHECK_INVALID(ncclCommShrink(comm, &n, 1, &child, NULL, flags), "0 to 1");
    CHECK_INVALID(ncclCommShrink(comm, NULL, 1, &child, NULL, flags), "excludeRanksList");
    CHECK_INVALID(ncclCommShrink(comm, &other, 0, &child, NULL, flags), "excludeRanksCount");
    CHECK_INVALID(ncclCommShrink(comm, &other, 1, NULL, NULL, flags), "newcomm");
    CHECK_INVALID(ncclCommShrink(NULL, &other, 1, &child, NULL, flags), "comm is NULL");
    CHECK_INVALID(ncclCommShrink(comm, &other, 1, &child, NULL, 2), "shrinkFlags");
    CHECK_INVALID(ncclCommGetUniqueId(NULL, &id), "comm is NULL");
    CHECK_INVALID(ncclCommGetUniqueId(comm, NULL), "uniqueId");
    CHECK_INVALID(ncclCommGrow(comm, n, &id, -1, &child, NULL), "more than");
    CHECK_INVALID(ncclCommGrow(comm, 3, &id, rank, &child, NULL), "-1");
    CHECK_INVALID(ncclCommGrow(comm, 3, &id, -1, NULL, NULL), "newcomm");
    CHECK_INVALID(ncclCommGrow(comm, 3, NULL, -1, &child, NULL), "every rank");
    CHECK_INVALID(ncclCommGrow(NULL, 3, NULL, 2, &child, NULL), "uniqueId");
    CHECK_INVALID(ncclCommGrow(NULL, 3, &id, -1, &child, NULL), "rank -1");
    CHECK_INVALID(ncclCommGrow(NULL, 3, &id, 3, &child, NULL), "rank 3");
}

static void await_start(ncclResult_t result, ncclComm_t *comm)
{
    CHECK_RESULT(result, getenv("NCCL_COMM_BLOCKING") ? ncclInProgress : ncclSuccess);
    CHECK_NCCL(await_comm(*comm));
}

/* The job's last rank is the replacement. Rank 0 dies, which is the one where all met. */
static void lose_a_rank_and_take_in_another(int flags)
{
    ncclUniqueId id = shared_id(0);
    ncclComm_t comm = NULL, rest = NULL, grown;
    int rank = job_rank(), value = 0;

    if (rank < 4) {
        await_start(ncclCommInitRank(&comm, 4, id, rank), &comm);
        check_works(comm, rank, 4);
    }
    job_barrier();
    if (rank == 0)
        raise(SIGKILL);
    if (rank < 4) {
        CHECK_ERROR(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL), ncclRemoteError,
                    "rank 0 (");
        await_start(ncclCommShrink(comm, &(int){ 0 }, 1, &rest, NULL, flags), &rest);
        CHECK_NCCL(ncclCommAbort(comm));
        check_works(rest, rank - 1, 3);
    }
    if (rank == 2) {
        CHECK_NCCL(ncclCommGetUniqueId(rest, &id));
        CHECK_EQ(write(pipe_ends[1], &id, sizeof id), sizeof id);
    }
    if (rank == 4)
        CHECK_EQ(read(pipe_ends[0], &id, sizeof id), sizeof id);
    await_start(ncclCommGrow(rest, 4, rank % 2 ? NULL : &id, rest ? -1 : 3, &grown, NULL), &grown);
    CHECK_NCCL(ncclCommDestroy(rest));
    use_and_destroy(grown, rank - 1, 4);
}

static void a_killed_rank_is_replaced(void)
{
    lose_a_rank_and_take_in_another(NCCL_SHRINK_DEFAULT);
}

static void a_killed_rank_is_replaced_with_shrink_abort(void)
{
    lose_a_rank_and_take_in_another(NCCL_SHRINK_ABORT);
}

int main(void)
{
    static const char *const settings[] = { NULL, "SW_TRANSPORTS=tcp", "NCCL_COMM_BLOCKING=0" };

    RUN_JOB(revoke_ends_calls_and_keeps_a_parent, .ranks = 3);
    RUN_JOB(revoke_ends_calls_and_keeps_a_parent, .ranks = 3, .threads = true);
    RUN_JOB(revoke_is_refused_after_finalize, .ranks = 1);
    RUN_JOB(revoke_cancels_a_background_init, .ranks = 1);
    RUN_NCCL(the_default_shrink_leaves_the_parent_usable, .ranks = 4);
    RUN_JOB(shrink_abort_ends_the_parents_calls, .ranks = 3);
    RUN_JOB(one_thread_shrinks_and_grows_in_groups, .ranks = 1);
    RUN_NCCL(bad_arguments_leave_the_parent_usable, .ranks = 2);
    CHECK_EQ(pipe(pipe_ends), 0);
    for (int i = 0; i < 3; i++) {
        RUN_JOB(a_killed_rank_is_replaced, .ranks = 5, .killed = 1, .env = settings[i]);
        RUN_JOB(a_killed_rank_is_replaced_with_shrink_abort, .ranks = 5, .killed = 1,
                .env = settings[i]);
    }
    return job_result();
}
