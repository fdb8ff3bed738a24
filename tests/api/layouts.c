/* Turns one test into a run for each layout. */
#include "layouts.h"

static const char *network = "tcp";
static bool only_network, threads;

/* The run in progress, which ranks inherit. */
static struct {
    rank_test test;
    const char *hosts;
    bool network_only;
} current;

void layouts_select(int argc, char **argv)
{
    threads = argc > 1 && strcmp(argv[1], "threads") == 0;
    only_network = argc > 1 && !threads;
    if (only_network)
        network = argv[1];
}

bool layouts_are_usual(void)
{
    return !only_network && !threads;
}

void take_a_simd_level_by_rank(int rank)
{
    static const char *const levels[] = { "SW_SIMD=portable", "SW_SIMD=avx2", "SW_SIMD=avx512" };

    job_setenv(levels[rank % 3]);
}

static void check_layout_then_test(sw_comm *comm, int rank)
{
    for (int peer = 0; comm && peer < job_size(); peer++) {
        bool apart =
            current.network_only || (current.hosts && current.hosts[peer] != current.hosts[rank]);
        const char *remote = apart ? network : "shm";

        CHECK_CONTAINS(sw_comm_transport(comm, peer), peer == rank ? "self" : remote);
    }
    current.test(comm, rank);
}

static void run_layout(const char *name, rank_options options, const char *hosts, bool network_only)
{
    char env[256];

    snprintf(env, sizeof env, "SW_TRANSPORTS=%s%s%s%s", network_only ? "" : "shm,",
             strcmp(network, "reorder") ? network : "tcp", options.env ? " " : "",
             options.env ? options.env : "");
    options.env = env;
    options.threads = threads;
    current.hosts = options.hosts = hosts;
    current.network_only = network_only;
    run_ranks(name, check_layout_then_test, &options);
}

void run_everywhere(const char *name, rank_test test, rank_options options)
{
    char scattered[JOB_MAX_RANKS + 1] = "";

    current.test = test;
    if (options.hosts) {
        if (!threads)
            run_layout(name, options, options.hosts, false);
        return;
    }
    if (!only_network)
        run_layout(name, options, NULL, false);
    if (options.ranks > 1)
        run_layout(name, options, NULL, true);
    for (int rank = 0; rank < options.ranks; rank++)
        scattered[rank] = "ab"[rank % 2];
    if (options.ranks > 2 && !threads)
        run_layout(name, options, scattered, false);
}
