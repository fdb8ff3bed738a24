/* Rank 0 measures its link to one rank on its node, and to one on another. Meanwhile the other
 * ranks wait in the library, where they sleep. */
#include "calibrate.h"

#include "native.h"
#include "results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 7, PINGS = 100, FIRST_SIZE = 64 << 10, LARGEST_SIZE = 32 << 20 };

/* A message grows until it takes this long, so that latency and a shaper's burst do not count. */
#define LONG_ENOUGH_S 0.05

typedef struct {
    sw_comm *comm;
    int peer;
    bool leads;
    char *out, *in;
} link_end;

static void ping_pong(const link_end *end, size_t size)
{
    for (int i = 0; i < 2 * PINGS; i++)
        must((i % 2 == 0) == end->leads
                 ? sw_send(end->comm, end->out, size, end->peer, 0, NULL)
                 : sw_recv(end->comm, end->in, size, end->peer, 0, NULL, NULL));
}

/* Both directions at once, as in a collective. */
static void exchange(const link_end *end, size_t size)
{
    sw_request *request;

    must(
        sw_recv(end->comm, end->in, size, end->peer, 0, NULL,
                &(sw_call_options){ sizeof(sw_call_options), &request, .flags = SW_CALL_GROUPED }));
    must(sw_send(end->comm, end->out, size, end->peer, 0, NULL));
    must(sw_wait(&request));
}

/* The leader's time, on both ends. */
static double median_seconds(const link_end *end, void (*run)(const link_end *, size_t),
                             size_t size, int rounds)
{
    double times_s[ROUNDS];

    run(end, size);
    for (int round = 0; round < rounds; round++) {
        double start_s = clock_seconds(CLOCK_MONOTONIC);

        run(end, size);
        times_s[round] = clock_seconds(CLOCK_MONOTONIC) - start_s;
    }
    double median_s = quartiles_of(times_s, rounds).median;
    must(end->leads ? sw_send(end->comm, &median_s, sizeof median_s, end->peer, 1, NULL)
                    : sw_recv(end->comm, &median_s, sizeof median_s, end->peer, 1, NULL, NULL));
    return median_s;
}

static void measure_link(sw_comm *comm, int rank, int peer, const char *kind)
{
    link_end end = { comm, rank ? 0 : peer, rank == 0, allocate(LARGEST_SIZE, 1),
                     allocate(LARGEST_SIZE, 1) };
    size_t size = FIRST_SIZE;

    memset(end.out, 1 + !end.leads, LARGEST_SIZE);
    double latency_s = median_seconds(&end, ping_pong, 8, ROUNDS) / (2 * PINGS);
    while (size < LARGEST_SIZE && median_seconds(&end, exchange, size, 1) < LONG_ENOUGH_S)
        size *= 2;
    double rate = (double)size / median_seconds(&end, exchange, size, ROUNDS);
    for (size_t i = 0; i < size; i++)
        if (end.in[i] != 1 + end.leads)
            die("the library gave wrong results");
    if (end.leads)
        printf("# ranks 0 and %d over %s, with messages of 8 and %zu bytes\n"
               "export SW_%s_LATENCY=%.0fns SW_%s_RATE=%.0f\n",
               peer, sw_comm_transport(comm, peer), size, kind, fmin(ceil(1e9 * latency_s), 1e9),
               kind, fmax(rate, 1024));
    free(end.out);
    free(end.in);
}

int calibrate_run(void)
{
    sw_comm *comm = connect_natively();
    int rank = sw_comm_rank(comm), peers[2] = { 0 };

    for (int peer = sw_comm_size(comm) - 1; rank == 0 && peer > 0; peer--)
        peers[strcmp(sw_comm_transport(comm, peer), "shm") != 0] = peer;
    team_broadcast(peers, sizeof peers);
    for (int remote = 0; remote < 2; remote++) {
        if (!peers[remote] && rank == 0)
            printf("# not measured: rank 0 has no peer on %s node\n", remote ? "another" : "its");
        else if (peers[remote] && (rank == 0 || rank == peers[remote]))
            measure_link(comm, rank, peers[remote], remote ? "NET" : "SHM");
        must(sw_barrier(comm, NULL));
    }
    must(sw_comm_destroy(comm));
    return EXIT_SUCCESS;
}
