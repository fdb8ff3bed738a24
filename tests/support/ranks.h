/* Runs a test on every rank of a new communicator:
 *
 *     RUN_RANKS(sums_are_right, .ranks = 5, .hosts = "aabbb", .env = "SW_SLOT_SIZE=4K");
 *     return job_result();
 */
#ifndef SW_TESTS_RANKS_H
#define SW_TESTS_RANKS_H

#include "check.h"
#include "job.h"

#include <switchyard.h>

typedef void (*rank_test)(sw_comm *comm, int rank);

typedef struct {
    /* These are as in job_spec. */
    int ranks, deadline_s;
    bool threads;
    uint32_t killed;
    const char *env;

    const char *hosts;         /* one character a rank: its SW_HOST_ID; not with threads */
    void (*prepare)(int rank); /* runs on each rank before anything in the library */
    const sw_comm_options *options;
    bool owns_comm; /* the test ends the communicator; otherwise destroying it must succeed */
    bool no_comm;   /* the test gets NULL, and does its own init */
} rank_options;

/* Returns as job_run does. */
#define RUN_RANKS(test, ...) run_ranks(#test, test, &(rank_options){ __VA_ARGS__ })
int run_ranks(const char *name, rank_test test, const rank_options *options);

/* Every rank calls these. Rank 0 makes the id; the communicator holds all ranks of the job. */
sw_unique_id ranks_new_id(void);
sw_comm *ranks_new_comm(const sw_comm_options *options);

#endif
