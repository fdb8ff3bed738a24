/* What the examples of two jobs share: they find each other through a file that holds an id. */
#ifndef EXAMPLES_TWO_JOBS_H
#define EXAMPLES_TWO_JOBS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <switchyard.h>
#include <threads.h>

static inline void require(int holds, const char *complaint)
{
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

static inline void must(sw_status status)
{
    require(status == SW_OK, sw_last_error());
}

/* The id holds a secret, so the file belongs in a private folder. */
static inline void exchange_id(sw_comm *job, int side, const char *path, sw_unique_id *id)
{
    FILE *file;

    if (side == 0) {
        must(sw_comm_unique_id(job, id));
        require((file = fopen(path, "wbx")) && fwrite(id, sizeof *id, 1, file) && !fclose(file),
                "cannot create the file, or it is there already");
        return;
    }
    for (int tries = 0, found = 0; !found; tries++) {
        require(tries < 6000, "the other job has written no id within a minute");
        thrd_sleep(&(struct timespec){ .tv_nsec = 10000000 }, NULL);
        if ((file = fopen(path, "rb"))) {
            found = fread(id, sizeof *id, 1, file) == 1;
            fclose(file);
        }
    }
}

typedef struct {
    sw_comm *all; /* side 0's ranks, then side 1's */
    int side, sizes[2];
    int rank; /* within its side */
} two_jobs;

/* The arguments are one of two roles, and the file. */
static inline two_jobs join_two_jobs(int argc, char **argv, const char *first, const char *second)
{
    sw_unique_id id = { { 0 } };
    sw_comm *job;

    if (argc != 3 || (strcmp(argv[1], first) != 0 && strcmp(argv[1], second) != 0)) {
        fprintf(stderr, "usage: %s %s|%s FILE\n", argv[0], first, second);
        exit(2);
    }
    must(sw_comm_init_from_env(&job, NULL));
    two_jobs jobs = { .side = strcmp(argv[1], second) == 0, .rank = sw_comm_rank(job) };
    if (jobs.rank == 0)
        exchange_id(job, jobs.side, argv[2], &id);
    must(sw_comm_merge(job, &id, jobs.side, &jobs.all, NULL));
    if (jobs.rank == 0 && jobs.side == 0)
        remove(argv[2]);
    jobs.sizes[jobs.side] = sw_comm_size(job);
    jobs.sizes[!jobs.side] = sw_comm_size(jobs.all) - sw_comm_size(job);
    must(sw_comm_destroy(job));
    return jobs;
}

#endif
