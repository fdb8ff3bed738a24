/* In each exchange the threads hand their buffers to the main thread, which deals with the other
 * processes for all of them. */
#include "processes.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    pthread_t thread;
    int index, result;
    void *buffer; /* of the exchange under way */
} member;

static struct {
    process_place place;
    int threads;
    int (*body)(const void *argument);
    const void *argument;
    pthread_barrier_t barrier;
    member members[MAX_THREADS];
} team;

static _Thread_local int thread_index;

void die(const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "sw-perf: %s\n", message);
    /* Other threads may not call MPI. The launcher ends the job when this process is gone. */
    if (thread_index == 0 && team.place.count > 1)
        processes_abort(EXIT_FAILED);
    _exit(EXIT_FAILED);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        die("out of memory");
    return memory;
}

bool team_was_launched(void)
{
    return getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("OMPI_COMM_WORLD_RANK");
}

static void *run_member(void *argument)
{
    member *self = argument;

    thread_index = self->index;
    self->result = team.body(team.argument);
    return NULL;
}

int team_run(int threads, int (*body)(const void *argument), const void *argument)
{
    team.place = processes_start(threads > 1);
    team.threads = threads;
    team.body = body;
    team.argument = argument;

    double most[2] = { threads, -threads };
    processes_reduce(most, 2, TEAM_MAX, false);
    if (most[0] != -most[1])
        die("the processes have from %.0f to %.0f ranks; give all the same -t and -g", -most[1],
            most[0]);

    pthread_barrier_init(&team.barrier, NULL, (unsigned)threads);
    for (int i = 1; i < threads; i++) {
        team.members[i].index = i;
        int error = pthread_create(&team.members[i].thread, NULL, run_member, &team.members[i]);
        if (error)
            die("cannot start a thread (%s); lower -t", strerror(error));
    }
    int result = body(argument);
    for (int i = 1; i < threads; i++) {
        pthread_join(team.members[i].thread, NULL);
        result = result > team.members[i].result ? result : team.members[i].result;
    }
    pthread_barrier_destroy(&team.barrier);
    processes_end();
    return result;
}

int team_rank(void)
{
    return team.place.index * team.threads + thread_index;
}

int team_size(void)
{
    return team.place.count * team.threads;
}

int team_local_rank(void)
{
    return team.place.index_on_node * team.threads + thread_index;
}

int team_nodes(void)
{
    return team.place.nodes;
}

static void meet_threads(void)
{
    if (team.threads > 1)
        pthread_barrier_wait(&team.barrier);
}

/* True for the main thread, which has every thread's buffer until end_exchange. */
static bool begin_exchange(void *buffer)
{
    team.members[thread_index].buffer = buffer;
    meet_threads();
    return thread_index == 0;
}

/* Every thread gets the first `size` bytes of the main thread's buffer. */
static void end_exchange(size_t size)
{
    for (int i = 1; size && thread_index == 0 && i < team.threads; i++)
        memcpy(team.members[i].buffer, team.members[0].buffer, size);
    meet_threads();
    team.members[thread_index].buffer = NULL;
}

void team_barrier(void)
{
    if (begin_exchange(NULL))
        processes_barrier();
    end_exchange(0);
}

void team_broadcast(void *data, size_t size)
{
    if (begin_exchange(data))
        processes_broadcast(data, size);
    end_exchange(size);
}

void team_all_gather(const void *mine, void *all, size_t size)
{
    size_t offset = (size_t)team_rank() * size;

    memcpy((char *)all + offset, mine, size);
    if (begin_exchange(all)) {
        for (int i = 1; i < team.threads; i++) {
            offset += size;
            memcpy((char *)all + offset, (char *)team.members[i].buffer + offset, size);
        }
        processes_all_gather(all, (size_t)team.threads * size);
    }
    end_exchange((size_t)team_size() * size);
}

static double combine(double a, double b, team_op op)
{
    return op == TEAM_SUM ? a + b : op == TEAM_MIN ? fmin(a, b) : fmax(a, b);
}

static void reduce(double *values, int count, team_op op, bool on_node)
{
    if (begin_exchange(values)) {
        for (int thread = 1; thread < team.threads; thread++)
            for (int i = 0; i < count; i++)
                values[i] = combine(values[i], ((double *)team.members[thread].buffer)[i], op);
        processes_reduce(values, count, op, on_node);
    }
    end_exchange((size_t)count * sizeof *values);
}

void team_reduce(double *values, int count, team_op op)
{
    reduce(values, count, op, false);
}

void team_reduce_on_node(double *values, int count, team_op op)
{
    reduce(values, count, op, true);
}

uint64_t team_total(uint64_t value)
{
    double total = (double)value;

    team_reduce(&total, 1, TEAM_SUM);
    return (uint64_t)total;
}
