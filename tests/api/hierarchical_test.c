/* Hierarchical collectives give the reference's result on any layout, and spare the network. */
#include "layouts.h"
#include "trial.h"

#define HIERARCHICAL "SW_ALGO=hierarchical"

static const char *hosts;

static void calls_match_the_reference(sw_comm *comm, int rank)
{
    int n = sw_comm_size(comm);
    const size_t counts[] = { 0, 1, n + 1, 20011 };
    uint64_t state = n;

    (void)rank;
    for (call_kind kind = 0; kind < BARRIER; kind++)
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
            trial_spec spec = trial_random_spec(&state, kind, n, KIB);

            spec.count = counts[i];
            trial_check(trial_start_any_way(comm, spec));
        }
    for (int root = 0; root < n; root++)
        trial_check(trial_start_any_way(
            comm, (trial_spec){ BROADCAST, SW_F32, SW_SUM, 9001, root, .seed = root }));
    trial_rounds(comm, 1, 3, 64 * KIB);
}

/* These sums are rounded, so their bits show the order of reduction. */
static void ranks_get_the_same_bits(sw_comm *comm, int rank)
{
    trial_spec spec = { ALL_REDUCE, SW_BF16, SW_SUM, 50021, .inexact = true };
    uint64_t hash = trial_hash(trial_start_any_way(comm, spec)), hashes[JOB_MAX_RANKS];

    (void)rank;
    job_all_gather(&hash, hashes, sizeof hash);
    CHECK_EQ(hash, hashes[0]);
}

static void results_are_right(sw_comm *comm, int rank)
{
    calls_match_the_reference(comm, rank);
    ranks_get_the_same_bits(comm, rank);
}

/* What this rank's whole node hands to the network in one call. */
static uint64_t node_bytes(sw_comm *comm, int rank, call_kind kind, size_t count)
{
    sw_comm_stats before = { .size = sizeof before }, after = before;
    uint64_t all[JOB_MAX_RANKS], sum = 0;

    CHECK_OK(sw_comm_get_stats(comm, &before));
    trial_check(trial_start_any_way(comm, (trial_spec){ kind, SW_F32, SW_SUM, count }));
    CHECK_OK(sw_comm_get_stats(comm, &after));
    job_all_gather(&(uint64_t){ after.network_bytes - before.network_bytes }, all, sizeof *all);
    for (int peer = 0; hosts[peer]; peer++)
        sum += hosts[peer] == hosts[rank] ? all[peer] : 0;
    return sum;
}

/* Each message of up to a slot has a 32-byte header, which is 0.1% of the smallest default slot.
 * The last chunk's blocks are rounded up to 64 bytes. */
static void check_bytes(uint64_t sent, uint64_t payload)
{
    uint64_t slack = payload / 1000 + KIB;

    if (sent > payload + slack || sent + slack < payload)
        FAIL("the node sent %" PRIu64 " bytes, not %" PRIu64, sent, payload);
}

static void each_node_sends_the_least_that_it_can(sw_comm *comm, int rank)
{
    const uint64_t size = 3 * MIB + 52, block = 400000;
    uint64_t nodes = 0, here = 0, n = strlen(hosts);

    for (const char *host = hosts; *host; host++) {
        nodes += strchr(hosts, *host) == host;
        here += *host == hosts[rank];
    }
    CHECK(nodes > 1);
    check_bytes(node_bytes(comm, rank, ALL_REDUCE, size / 4), 2 * (nodes - 1) * size / nodes);
    check_bytes(node_bytes(comm, rank, REDUCE_SCATTER, block / 4), (n - here) * block);
    check_bytes(node_bytes(comm, rank, ALL_GATHER, block / 4), (nodes - 1) * here * block);
    CHECK(node_bytes(comm, rank, BROADCAST, size / 4) <= size + size / 1000);
}

/* With too few peers allowed for the direct forms, only nodes next to each other exchange data. */
static void ring_forms_are_right(sw_comm *comm, int rank)
{
    char opposite = (char)('a' + (hosts[rank] - 'a' + 2) % 4);

    for (call_kind kind = 0; kind < BARRIER; kind++)
        if (kind == ALL_REDUCE || kind == REDUCE_SCATTER || kind == ALL_GATHER)
            trial_check(trial_start_any_way(comm, (trial_spec){ kind, SW_F32, SW_SUM, 30011 }));
    for (int peer = 0; hosts[peer]; peer++) {
        sw_wait_stats stats = { .size = sizeof stats };

        if (hosts[peer] != opposite)
            continue;
        CHECK_OK(sw_comm_get_waits(comm, peer, &stats));
        CHECK_EQ(stats.network_bytes, 0);
    }
    job_barrier();
    results_are_right(comm, rank);
}

static void run_on(const char *name, rank_test test, const char *layout, const char *env)
{
    hosts = layout;
    run_everywhere(name, test,
                   (rank_options){ .ranks = (int)strlen(hosts), .hosts = hosts, .env = env });
}

#define RUN_ON(test, layout, env) run_on(#test, test, layout, env)

int main(int argc, char **argv)
{
    static const char *const layouts[] = { "aabbb", "abab", "abcab", "baaaa", "abcbcacab" };

    layouts_select(argc, argv);
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        RUN_ON(results_are_right, layouts[i], HIERARCHICAL " SW_SLOT_SIZE=4K");
    RUN_ON(ring_forms_are_right, "abcdabcd", HIERARCHICAL " SW_SLOT_SIZE=4K SW_MAX_PEERS=3");
    if (!layouts_are_usual())
        return job_result();
    RUN_ON(results_are_right, "aabb", HIERARCHICAL);
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        RUN_ON(each_node_sends_the_least_that_it_can, layouts[i], HIERARCHICAL);
    RUN_ON(ring_forms_are_right, "aabcd", HIERARCHICAL " SW_SLOT_SIZE=4K SW_MAX_PEERS=3");
    return job_result();
}
