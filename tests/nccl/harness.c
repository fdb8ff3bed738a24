/* Gives each rank of a job its NCCL communicator. */
#include "harness.h"

ncclUniqueId shared_id(int maker)
{
    ncclUniqueId ids[1 + JOB_MAX_RANKS] = { 0 };

    if (job_rank() == maker)
        CHECK_NCCL(ncclGetUniqueId(ids));
    job_all_gather(ids, ids + 1, sizeof *ids);
    return ids[1 + maker];
}

ncclComm_t join_job(void)
{
    ncclComm_t comm;

    CHECK_NCCL(ncclCommInitRank(&comm, job_size(), shared_id(0), job_rank()));
    return comm;
}

void check_works(ncclComm_t comm, int rank, int n)
{
    int actual_rank, actual_n, bits = 1 << rank;
    ncclResult_t error;

    CHECK_NCCL(ncclCommUserRank(comm, &actual_rank));
    CHECK_NCCL(ncclCommCount(comm, &actual_n));
    CHECK(actual_rank == rank && actual_n == n);
    CHECK_NCCL(ncclCommGetAsyncError(comm, &error));
    CHECK_NCCL(error);
    CHECK_NCCL(ncclAllReduce(&bits, &bits, 1, ncclInt, ncclSum, comm, NULL));
    CHECK_EQ(bits, (1 << n) - 1);
}

static void run_with_comm(int rank, const void *test)
{
    ncclComm_t comm = join_job();

    (*(const nccl_test *)test)(comm, rank, job_size());
    check_works(comm, rank, job_size());
    CHECK_NCCL(ncclCommDestroy(comm));
}

void run_nccl(nccl_test test, job_spec spec)
{
    spec.run = run_with_comm;
    spec.context = &test;
    job_run(&spec);
}

static void run_bare(int rank, const void *test)
{
    (void)rank;
    (*(void (*const *)(void))test)();
}

void run_job(void (*test)(void), job_spec spec)
{
    spec.run = run_bare;
    spec.context = &test;
    job_run(&spec);
}
