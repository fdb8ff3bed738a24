/* Gives each rank of a job its NCCL communicator. */
#include "harness.h"

#include <dirent.h>
#include <fcntl.h>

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

void use_and_destroy(ncclComm_t comm, int rank, int n)
{
    check_works(comm, rank, n);
    CHECK_NCCL(ncclCommDestroy(comm));
}

ncclConfig_t *nonblocking(void)
{
    static _Thread_local ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    config.blocking = 0;
    return &config;
}

ncclResult_t async_error(ncclComm_t comm)
{
    ncclResult_t state;

    CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
    return state;
}

/* The job's deadline bounds these loops. */
ncclResult_t await_comm(ncclComm_t comm)
{
    while (async_error(comm) == ncclInProgress)
        job_sleep_ms(1);
    return async_error(comm);
}

ncclResult_t await_error(ncclComm_t comm)
{
    while (await_comm(comm) == ncclSuccess)
        job_sleep_ms(1);
    return async_error(comm);
}

static void *run_blocked(void *argument)
{
    blocked_thread *blocked = argument;

    blocked->thread_id = gettid();
    blocked->call(blocked->context);
    return NULL;
}

static bool is_in_state(pid_t pid, int thread_id, const char *state)
{
    char text[100];

    snprintf(text, sizeof text, "/proc/%d/task/%d/stat", pid, thread_id);
    int fd = open(text, O_RDONLY);
    CHECK(fd >= 0);
    ssize_t length = read(fd, text, sizeof text - 1);
    CHECK(length > 0);
    close(fd);
    text[length] = '\0';
    return strstr(text, state) != NULL;
}

void await_stopped(pid_t pid)
{
    char path[40];

    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    CHECK(threads);
    for (const struct dirent *entry; (entry = readdir(threads));)
        while (*entry->d_name != '.' &&
               !is_in_state(pid, (int)strtol(entry->d_name, NULL, 10), ") T "))
            job_sleep_ms(1);
    closedir(threads);
}

void start_blocked(blocked_thread *blocked)
{
    CHECK_EQ(pthread_create(&blocked->thread, NULL, run_blocked, blocked), 0);
    for (int naps = 0; naps < 10; job_sleep_ms(1))
        naps += blocked->thread_id && is_in_state(getpid(), blocked->thread_id, ") S ");
}

void join_blocked(blocked_thread *blocked)
{
    CHECK_EQ(pthread_join(blocked->thread, NULL), 0);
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
