/* Timing and checking puts. Rank 0 keeps the clock, and a round ends when rank 1 has answered. */
#include "put.h"

#include "native.h"
#include "results.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Long, so that filling and draining the pipeline are a small part of a round. */
#define ROUND_S 0.02
enum { ROUNDS = 7, MAX_ITERATIONS = 1 << 22, PUTS_PER_FLUSH = 4096 };

typedef struct {
    const options *opts;
    int rank, peer;
    sw_window *window; /* the peer writes its start; a library source follows */
    unsigned char *source, *target;
    uint64_t size, awaited, seed;
} pair;

typedef void (*traffic)(pair *p, int iterations);

static void put(const pair *p)
{
    must(sw_put_signal(p->window, p->peer, 0, p->source, p->size, 0));
}

static void await(pair *p, int signals)
{
    must(sw_signal_wait(p->window, p->peer, 0, p->awaited += (uint64_t)signals));
}

static void stream(pair *p, int iterations)
{
    if (p->rank == 1) {
        await(p, iterations);
        must(sw_signal(p->window, p->peer, 0));
        return;
    }
    for (int i = 1; i <= iterations; i++) {
        put(p);
        if (i % PUTS_PER_FLUSH == 0) /* or the queue would grow with the round */
            must(sw_flush(p->window));
    }
    await(p, 1);
}

static void ping_pong(pair *p, int iterations)
{
    for (int i = 0; i < iterations; i++) {
        if (p->rank == 0)
            put(p);
        await(p, 1);
        if (p->rank == 1)
            put(p);
    }
}

/* Rank 0's seconds for an iteration, on both ranks. */
static double time_round(pair *p, traffic run, int iterations)
{
    int warm_ups = p->opts->warm_ups == AUTOMATIC ? (iterations + 7) / 8 : p->opts->warm_ups;

    team_barrier();
    if (warm_ups)
        run(p, warm_ups);
    double start_s = clock_seconds(CLOCK_MONOTONIC);
    run(p, iterations);
    double each_s = fmax(clock_seconds(CLOCK_MONOTONIC) - start_s, 1e-9) / iterations;
    must(sw_flush(p->window));
    team_broadcast(&each_s, sizeof each_s);
    return each_s;
}

static int choose_iterations(pair *p, traffic run)
{
    int iterations = 1;
    double each_s;

    if (p->opts->iterations != AUTOMATIC)
        return p->opts->iterations;
    /* One hiccup must not pass for a slow put, so a trial counts at its best of two. */
    while ((each_s = fmin(time_round(p, run, iterations), time_round(p, run, iterations))) *
                   iterations <
               ROUND_S / 8 &&
           iterations < MAX_ITERATIONS)
        iterations *= 4;
    return (int)fmin(ceil(ROUND_S / each_s), MAX_ITERATIONS);
}

static double median_seconds(pair *p, traffic run)
{
    int iterations = choose_iterations(p, run);
    int rounds = p->opts->rounds == AUTOMATIC ? ROUNDS : p->opts->rounds;
    double *times_s = allocate((size_t)rounds, sizeof *times_s);

    for (int round = 0; round < rounds; round++)
        times_s[round] = time_round(p, run, iterations);
    double median_s = quartiles_of(times_s, rounds).median;
    free(times_s);
    return median_s;
}

static unsigned char byte_at(uint64_t seed, uint64_t offset)
{
    uint64_t mixed = (offset + (seed << 48)) * UINT64_C(0x9e3779b97f4a7c15);

    return (unsigned char)((mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* One put each way, of new bytes over their complement, read as soon as its signal is seen. */
static uint64_t count_wrong_bytes(pair *p)
{
    uint64_t own = p->seed + (uint64_t)p->rank, theirs = p->seed + (uint64_t)p->peer, wrong = 0;

    p->seed += 2;
    team_barrier();
    for (uint64_t i = 0; i < p->size; i++) {
        p->source[i] = byte_at(own, i);
        p->target[i] = (unsigned char)~byte_at(theirs, i);
    }
    team_barrier();
    put(p);
    await(p, 1);
    for (uint64_t i = p->size; i--;) /* the end is the likeliest to be late */
        wrong += p->target[i] != byte_at(theirs, i);
    must(sw_flush(p->window));
    wrong = team_total(wrong);
    return wrong;
}

static void print_header(const pair *p, const sw_comm *comm)
{
    printf("# sw-perf %s: put, transport %s, memory %s, checks %d\n# %s\n", SW_PERF_VERSION,
           sw_comm_transport(comm, p->peer), memory_names[p->opts->memory], p->opts->checks,
           describe_platform().cpu);
    for (char **entry = environ; *entry; entry++)
        if (is_reported_setting(*entry))
            printf("# %s\n", *entry);
    printf("#\n#%11s%21s%21s\n", "", "stream", "ping-pong");
    printf("# %10s  %10s %8s  %10s %8s  %6s\n", "size", "time", "bw", "time", "bw", "#wrong");
    printf("# %10s  %10s %8s  %10s %8s\n", "(B)", "(us)", "(GB/s)", "(us)", "(GB/s)");
}

/* Returns the number of wrong bytes. */
static uint64_t run_row(pair *p)
{
    double stream_s = median_seconds(p, stream), one_way_s = median_seconds(p, ping_pong) / 2;
    double gigabytes = 1e-9 * (double)p->size;
    uint64_t wrong = 0;
    char verdict[24] = "N/A";

    for (int i = 0; i < p->opts->checks; i++)
        snprintf(verdict, sizeof verdict, "%" PRIu64, wrong += count_wrong_bytes(p));
    if (p->rank == 0)
        printf("%12" PRIu64 "  %10.3f %8.3f  %10.3f %8.3f  %6s\n", p->size, 1e6 * stream_s,
               gigabytes / stream_s, 1e6 * one_way_s, gigabytes / one_way_s, verdict);
    fflush(stdout);
    return wrong;
}

int put_run(const options *opts)
{
    size_t room = (opts->max_size / 4096 + 1) * 4096;
    pair p = { opts };
    uint64_t wrong = 0;

    p.rank = team_rank();
    p.peer = 1 - p.rank;
    if (4.0 * (double)room > (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE))
        die("the buffers of two ranks do not fit in this machine's memory; lower -e");

    bool in_window = opts->memory == MEMORY_LIBRARY || (opts->memory == MEMORY_MIXED && p.rank);
    sw_comm *comm = connect_natively();
    must(sw_window_create(comm, in_window ? 2 * room : room, &p.window, NULL));
    p.target = sw_window_pointer(p.window, p.rank);
    p.source = memset(in_window ? p.target + room : allocate(room, 1), 1, room);
    if (p.rank == 0)
        print_header(&p, comm);
    for (int64_t cycle = 0; opts->cycles == 0 || cycle < opts->cycles; cycle++)
        for (p.size = opts->min_size; p.size <= opts->max_size;
             p.size = options_next_size(opts, p.size))
            wrong += run_row(&p);
    must(sw_window_destroy(p.window));
    must(sw_comm_destroy(comm));
    if (!in_window)
        free(p.source);
    if (wrong && p.rank == 0)
        fputs("sw-perf: the library gave wrong results\n", stderr);
    return wrong && p.rank == 0 ? EXIT_FAILED : EXIT_SUCCESS;
}
