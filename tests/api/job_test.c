/* The harness reports what its ranks did; every other test here counts on that. */
#include "support/check.h"
#include "support/job.h"

#include <signal.h>

static void gather_ranks(int rank, const void *context)
{
    int all[3];

    (void)context;
    job_all_gather(&rank, all, sizeof rank);
    CHECK(all[0] == 0 && all[1] == 1 && all[2] == 2);
}

/* Rank 1 ends with the status in `context`, or by the signal if that is negative. */
static void end_rank_1(int rank, const void *context)
{
    int ending = *(const int *)context;

    if (rank == 1 && ending < 0)
        raise(-ending);
    if (rank == 1)
        _exit(ending);
}

static void wait_for_ever(int rank, const void *context)
{
    (void)context;
    if (rank == 1)
        job_await(0);
}

static int outcome_of_ending(int ending, uint32_t killed)
{
    return job_run(&(job_spec){ "planted ending", .ranks = 2, .killed = killed, .run = end_rank_1,
                                .context = &ending });
}

int main(void)
{
    CHECK_EQ(job_run(&(job_spec){ "gather", .ranks = 3, .run = gather_ranks }), 0);
    CHECK_EQ(job_run(&(job_spec){ "gather", .ranks = 3, .threads = true, .run = gather_ranks }), 0);
    CHECK_EQ(outcome_of_ending(-SIGKILL, 1 << 1), 0);
    CHECK_EQ(job_result(), 0);
    CHECK_EQ(outcome_of_ending(EXIT_SKIPPED, 0), EXIT_SKIPPED);
    CHECK_EQ(job_result(), EXIT_SKIPPED);
    CHECK_EQ(outcome_of_ending(23, 0), 1);
    CHECK_EQ(outcome_of_ending(-SIGKILL, 0), 1);
    CHECK_EQ(outcome_of_ending(0, 1 << 1), 1);
    CHECK_EQ(
        job_run(&(job_spec){ "planted hang", .ranks = 2, .deadline_s = 1, .run = wait_for_ever }),
        1);
    CHECK_EQ(outcome_of_ending(0, 0), 0);
    CHECK_EQ(job_result(), 1);
    return 0;
}
