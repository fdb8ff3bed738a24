/* A job: processes or threads that run one function under a deadline, and the means for them to
 * meet without the library. It calls nothing in the library, so any test can use it. */
#ifndef SW_TESTS_JOB_H
#define SW_TESTS_JOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { JOB_MAX_RANKS = 72, JOB_GATHER_SIZE = 4096 };

typedef struct {
    const char *name;
    int ranks;
    int deadline_s;  /* 0 means TEST_DEADLINE_S, or 60 */
    bool threads;    /* the ranks are threads of one child process */
    uint32_t killed; /* bit r: rank r must end by SIGKILL */
    const char *env; /* for job_setenv, in every child; may be NULL */
    void (*run)(int rank, const void *context);
    const void *context;
} job_spec;

/* Run the job, print its outcome, and return 0, 1 or EXIT_SKIPPED. When a rank fails or skips, or
 * at the deadline, the unfinished ranks are named and killed. The caller must have one thread.
 * If TEST_ONLY is set, a job whose name does not contain it is left out. TEST_RANKS keeps only
 * jobs of "one_process", those of several "processes", or "pairs": 1 or 2 ranks with a process
 * each. Of those that remain, TEST_JOB keeps the one with that number, from 1. */
int job_run(const job_spec *spec);

/* The exit status for all jobs so far: 1 if any failed, else EXIT_SKIPPED if any was skipped or
 * TEST_ONLY left none. */
int job_result(void);

/* The rest is for ranks. */

/* Set each variable of "NAME=value NAME=value". NULL sets none. */
void job_setenv(const char *assignments);

/* Every rank must call these two. `size` is JOB_GATHER_SIZE at most. */
void job_barrier(void);
void job_all_gather(const void *mine, void *all, size_t size);

/* Events, numbered 0 to 63, which stay set once any rank has posted them. */
void job_post(int event);
bool job_posted(int event);
void job_await(int event);

int job_rank(void);
int job_size(void);
pid_t job_pid(int rank);
void job_sleep_ms(int ms);
int64_t job_now_ms(void);

/* Of a folder such as /proc/self/fd, with "." and "..". */
int count_entries(const char *path);

/* End the job as skipped. */
_Noreturn void job_skip(const char *reason);

#endif
