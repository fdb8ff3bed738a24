/* Every collective gives the reference's result, whatever the ranks, transport and algorithm. */
#include "layouts.h"
#include "support/algorithms.h"
#include "trial.h"

#define SMALL_SLOTS "SW_SLOT_SIZE=4K"

static void random_calls_match_the_reference(sw_comm *comm, int rank)
{
    (void)rank;
    trial_rounds(comm, 1, 6, 32 * KIB);
}

static void large_calls_match_the_reference(sw_comm *comm, int rank)
{
    int n = sw_comm_size(comm);
    uint64_t state = n;

    (void)rank;
    for (call_kind kind = 0; kind < BARRIER; kind++) {
        trial_spec spec = trial_random_spec(&state, kind, n, KIB);

        spec.count = (300 * KIB + random_below(&state, 2 * MIB / n)) / sw_type_size(spec.type);
        trial_check(trial_start_any_way(comm, spec));
    }
}

static void tiny_counts_match_the_reference(sw_comm *comm, int rank)
{
    int n = sw_comm_size(comm);
    const size_t counts[] = { 0, 1, n - 1, n + 1 };
    uint64_t state = 2;

    (void)rank;
    for (call_kind kind = 0; kind < BARRIER; kind++)
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
            trial_spec spec = trial_random_spec(&state, kind, n, KIB);

            spec.count = counts[i];
            trial_check(trial_start_any_way(comm, spec));
        }
}

static void every_root_works_in_place_and_out(sw_comm *comm, int rank)
{
    uint64_t seed = 0;

    (void)rank;
    for (call_kind kind = 0; kind < BARRIER; kind++)
        for (int root = 0; root < (call_has_root(kind) ? sw_comm_size(comm) : 1); root++)
            for (int in_place = 0; in_place < 2; in_place++)
                trial_check(trial_start(comm,
                                        (trial_spec){ kind, SW_BF16, SW_SUM, 4099, root, seed++ },
                                        (trial_choices){ .in_place = in_place, .send_shift = 2 }));
}

/* Inexact sums show any difference in the order of reduction. */
static void all_ranks_and_reruns_get_the_same_bits(sw_comm *comm, int rank)
{
    const sw_type types[] = { SW_F32, SW_BF16, SW_F16, SW_F64, SW_F32 };
    uint64_t state = rank, hashes[JOB_MAX_RANKS];

    for (int i = 0; i < 5; i++) {
        trial_spec spec = { ALL_REDUCE, types[i], SW_SUM, (size_t)7 << 3 * i, .inexact = true };
        uint64_t hash = trial_hash(trial_start(comm, spec, trial_random_choices(&state)));

        CHECK_EQ(trial_hash(trial_start(comm, spec, trial_random_choices(&state))), hash);
        job_all_gather(&hash, hashes, sizeof hash);
        CHECK_EQ(hash, hashes[0]);
    }
}

static void calls_match_the_reference(sw_comm *comm, int rank)
{
    tiny_counts_match_the_reference(comm, rank);
    random_calls_match_the_reference(comm, rank);
    all_ranks_and_reruns_get_the_same_bits(comm, rank);
}

/* Rank 0 starts all its calls before any other rank starts one. */
static void one_rank_may_be_far_ahead(sw_comm *comm, int rank)
{
    enum { CALLS = 120, AHEAD = 32 };
    trial *trials[CALLS];
    uint64_t state = 3;

    if (rank != 0)
        job_await(AHEAD);
    for (int i = 0; i < CALLS; i++) {
        /* Calls in which it only sends come first, so that it fills every slot. */
        call_kind kind = i < CALLS / 2 ? BROADCAST : (call_kind)(i % NUM_KINDS);
        trial_spec spec = trial_random_spec(&state, kind, sw_comm_size(comm), 16 * KIB);

        spec.root = 0;
        trials[i] = trial_start(comm, spec, (trial_choices){ .ending = rank ? BLOCK : WAIT });
    }
    job_post(AHEAD);
    for (int i = CALLS - 1; i >= 0; i--)
        trial_check(trials[i]);
}

static void a_root_may_reuse_its_buffer_at_once(sw_comm *comm, int rank)
{
    unsigned char buffer[3000];

    if (rank == 1)
        job_sleep_ms(20);
    for (int i = 0; i < 300; i++) {
        size_t size = i % 2 ? sizeof buffer : 8;

        bytes_fill(buffer, size, rank == 0 ? i : -1);
        CHECK_OK(sw_broadcast(comm, buffer, buffer, size, SW_U8, 0, NULL));
        CHECK(bytes_match(buffer, size, i));
    }
}

static void a_barrier_waits_for_the_last_rank(sw_comm *comm, int rank)
{
    for (int last = 0; last < sw_comm_size(comm); last++) {
        if (rank == last) {
            job_sleep_ms(5);
            job_post(last);
        }
        CHECK_OK(sw_barrier(comm, NULL));
        CHECK(job_posted(last));
    }
}

static void a_rank_may_move_nothing_in_an_all_to_all(sw_comm *comm, int rank)
{
    size_t counts[JOB_MAX_RANKS] = { 0 };
    int32_t in[JOB_MAX_RANKS], out[JOB_MAX_RANKS] = { 0 };
    int n = sw_comm_size(comm);

    for (int peer = 1; peer < n; peer++) {
        counts[peer] = rank != 0;
        in[peer - 1] = 100 * rank + peer;
    }
    CHECK_OK(sw_all_to_all_v(comm, rank ? in : NULL, counts, NULL, rank ? out : NULL, counts, NULL,
                             SW_I32, NULL));
    for (int peer = 1; rank && peer < n; peer++)
        CHECK_EQ(out[peer - 1], 100 * peer + rank);
    check_usable(comm);
}

static void uneven_speeds_and_special_cases(sw_comm *comm, int rank)
{
    CASE(every_root_works_in_place_and_out);
    CASE(one_rank_may_be_far_ahead);
    CASE(a_root_may_reuse_its_buffer_at_once);
    CASE(a_barrier_waits_for_the_last_rank);
    CASE(a_rank_may_move_nothing_in_an_all_to_all);
}

/* Two-node runs cover both transports at once, and the reordering build needs no other. */
static void run_algorithm(const char *name, int turn)
{
    static const char *const hosts[] = { "aabbb", "abcabc", "abaabba", "aaab" };
    char env[64];

    snprintf(env, sizeof env, "SW_ALGO=%s " SMALL_SLOTS, name);
    RUN_EVERYWHERE(calls_match_the_reference, .ranks = (int)strlen(hosts[turn % 4]),
                   .hosts = hosts[turn % 4], .env = env);
    if (!layouts_are_usual())
        return;
    for (int n = 1; n <= 9; n++)
        if (n <= 3 || n % 3 == turn % 3)
            RUN_RANKS(calls_match_the_reference, .ranks = n, .env = env);
    snprintf(env, sizeof env, "SW_ALGO=%s", name);
    RUN_RANKS(large_calls_match_the_reference, .ranks = 2 + turn % 3, .env = env);
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(calls_match_the_reference, .ranks = 2);
    RUN_EVERYWHERE(calls_match_the_reference, .ranks = 3, .env = SMALL_SLOTS);
    RUN_EVERYWHERE(large_calls_match_the_reference, .ranks = 2);
    RUN_EVERYWHERE(uneven_speeds_and_special_cases, .ranks = 3, .env = SMALL_SLOTS);
    RUN_EVERYWHERE(large_calls_match_the_reference, .ranks = 5, .hosts = "aabbb");
    for (int algo = 1; algo < SW_NUM_ALGOS; algo++)
        if (algo_has_plans(algo))
            run_algorithm(sw_algo_names[algo], algo - 1);
    for (int n = 1; n <= 9 && layouts_are_usual(); n++)
        RUN_RANKS(calls_match_the_reference, .ranks = n);
    return job_result();
}
