/* Checks on NCCL results, and jobs whose ranks share an NCCL communicator. */
#ifndef SW_TESTS_NCCL_HARNESS_H
#define SW_TESTS_NCCL_HARNESS_H

#include "support/check.h"
#include "support/job.h"

#include <pthread.h>
#include <stdatomic.h>
#include <switchyard/nccl/nccl.h>

#define CHECK_RESULT(call, expected)                                       \
    do {                                                                   \
        ncclResult_t result_ = (call);                                     \
        if (result_ != (expected))                                         \
            FAIL("%s gave %d, not %s: %s", #call, (int)result_, #expected, \
                 ncclGetLastError(NULL));                                  \
    } while (0)

#define CHECK_NCCL(call) CHECK_RESULT(call, ncclSuccess)

/* The call fails with this result, and its message holds `part`. */
#define CHECK_ERROR(call, expected, part)             \
    do {                                              \
        CHECK_RESULT(call, expected);                 \
        CHECK_CONTAINS(ncclGetLastError(NULL), part); \
    } while (0)

#define CHECK_INVALID(call, part) CHECK_ERROR(call, ncclInvalidArgument, part)
#define CHECK_MISUSE(call, part) CHECK_ERROR(call, ncclInvalidUsage, part)

typedef void (*nccl_test)(ncclComm_t comm, int rank, int n);

/* Run `test` on a new communicator, which must still work afterwards. The rest is for job_spec. */
#define RUN_NCCL(test, ...) run_nccl(test, (job_spec){ .name = #test, __VA_ARGS__ })
void run_nccl(nccl_test test, job_spec spec);

/* Run `test`, which takes no arguments, on each rank of a job. */
#define RUN_JOB(test, ...) run_job(test, (job_spec){ .name = #test, __VA_ARGS__ })
void run_job(void (*test)(void), job_spec spec);

/* Every rank of the job calls these. Rank `maker` makes the id. */
ncclUniqueId shared_id(int maker);
ncclComm_t join_job(void);

/* Collective: `comm` has this rank and size, and its ranks can sum. */
void check_works(ncclComm_t comm, int rank, int n);
void use_and_destroy(ncclComm_t comm, int rank, int n);

/* A config with blocking = 0. */
ncclConfig_t *nonblocking(void);

/* What ncclCommGetAsyncError gives: now, once it is not ncclInProgress, and once it is an error. */
ncclResult_t async_error(ncclComm_t comm);
ncclResult_t await_comm(ncclComm_t comm);
ncclResult_t await_error(ncclComm_t comm);

/* Run `call` on a new thread, and return once that sleeps, which it must do inside the library. */
typedef struct {
    void (*call)(void *context);
    void *context;
    atomic_int thread_id; /* sequentially consistent */
    pthread_t thread;
} blocked_thread;

void start_blocked(blocked_thread *blocked);
void join_blocked(blocked_thread *blocked);

/* Return once a signal has stopped every thread of the process. */
void await_stopped(pid_t pid);

#endif
