/* Four ranks lose one to kill -9, finish their work on the other three, and take in a replacement.
 * The program starts its own ranks.
 *
 *   cc recover.c $(pkg-config --cflags --libs switchyard) -o recover
 *   ./recover
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT: the reserved name is POSIX's */

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <switchyard.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 4, STEPS = 5, VICTIM = 2, FATAL_STEP = 3 };

/* Pipes that carry ids. A real job would use its launcher or a key-value store. */
static int first_ids[2], replacement_id[2];

static void must(int holds)
{
    if (!holds) {
        fprintf(stderr, "failed: %s\n", sw_last_error());
        exit(1);
    }
}

/* Add up the numbers from 1 to 100 * step, shared out over however many ranks there are. */
static sw_status work(sw_comm *comm, int step)
{
    int64_t last = 100 * (int64_t)step, sum = 0;

    for (int64_t i = 1 + sw_comm_rank(comm); i <= last; i += sw_comm_size(comm))
        sum += i;
    sw_status status = sw_all_reduce(comm, &sum, &sum, 1, SW_I64, SW_SUM, NULL);
    if (status != SW_OK)
        return status;
    must(sum == last * (last + 1) / 2);
    if (sw_comm_rank(comm) == 0)
        printf("step %d on %d ranks: %lld\n", step, sw_comm_size(comm), (long long)sum);
    return SW_OK;
}

/* Trade a failed communicator for one without the rank at fault. */
static sw_comm *shrink(sw_comm *failed)
{
    sw_comm *rest;
    int culprit, count;

    if (sw_comm_rank(failed) == 0)
        printf("lost a rank: %s\n", sw_last_error());
    must(sw_comm_culprits(failed, &culprit, 1, &count) == SW_OK && count > 0);
    must(sw_comm_shrink(failed, &culprit, 1, &rest, NULL) == SW_OK);
    sw_comm_abort(failed);
    return rest;
}

static sw_comm *grow(sw_comm *rest)
{
    sw_unique_id id;
    sw_comm *grown;
    int leads = sw_comm_rank(rest) == 0;

    if (leads) {
        must(sw_comm_unique_id(rest, &id) == SW_OK);
        must(write(replacement_id[1], &id, sizeof id) == sizeof id);
    }
    must(sw_comm_grow(rest, leads ? &id : NULL, RANKS, &grown, NULL) == SW_OK);
    must(sw_comm_destroy(rest) == SW_OK);
    return grown;
}

static sw_comm *join(int id_pipe, int rank)
{
    sw_unique_id id;
    sw_comm *comm;

    must(read(id_pipe, &id, sizeof id) == sizeof id);
    must(sw_comm_init(&comm, &id, rank, RANKS, NULL) == SW_OK);
    return comm;
}

static sw_comm *run_first_rank(int rank)
{
    if (rank == 0) {
        sw_unique_id id;
        must(sw_unique_id_create(&id) == SW_OK);
        for (int i = 0; i < RANKS; i++)
            must(write(first_ids[1], &id, sizeof id) == sizeof id);
    }
    sw_comm *comm = join(first_ids[0], rank);

    for (int32_t step = 1; step <= STEPS;) {
        if (rank == VICTIM && step == FATAL_STEP)
            raise(SIGKILL);
        if (work(comm, step) == SW_OK) {
            step++;
            continue;
        }
        comm = shrink(comm);
        /* A call can fail on some ranks and not on others, so all go back to the earliest. */
        must(sw_all_reduce(comm, &step, &step, 1, SW_I32, SW_MIN, NULL) == SW_OK);
    }
    return grow(comm);
}

/* The survivors' ranks have closed up, so a replacement is the last. */
static void start(int rank, int is_replacement)
{
    pid_t pid = fork();

    must(pid >= 0);
    if (pid > 0)
        return;
    alarm(60); /* in case the rank that is to write our id has failed */
    sw_comm *comm = is_replacement ? join(replacement_id[0], rank) : run_first_rank(rank);
    must(work(comm, STEPS + 1) == SW_OK);
    must(sw_comm_destroy(comm) == SW_OK);
    exit(0);
}

int main(void)
{
    int status, finished = 0, replaced = 0;

    must(pipe(first_ids) == 0 && pipe(replacement_id) == 0);
    for (int rank = 0; rank < RANKS; rank++)
        start(rank, 0);
    while (wait(&status) > 0) {
        if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && !replaced++)
            start(RANKS - 1, 1);
        finished += WIFEXITED(status) && WEXITSTATUS(status) == 0;
    }
    printf("%d of %d ranks finished\n", finished, RANKS);
    return finished == RANKS ? 0 : 1;
}
