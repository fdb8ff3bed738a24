/* Each pattern is timed as communication alone, as compute alone, and as both. The compute stands
 * in for a GEMM: it writes or reads each tile, and then does a fixed amount of arithmetic, set
 * beforehand to last as long as the communication. Being work and not a wait for the clock, it
 * takes longer when the library takes its core. */
#include "overlap.h"

#include "native.h"
#include "results.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

/* The first tile or half has nothing to hide behind, so at most 31/32 can be hidden. */
enum { TILES = 32, BLOCKS = 16, ROUNDS = 5, CYCLE = 61 };

typedef enum { COMMUNICATE = 1, COMPUTE = 2, BOTH = 3 } parts;

typedef struct {
    sw_comm *comm;
    size_t rank, ranks, hidden;
    size_t tokens, tile_count; /* of the whole matrix, which has TILES tiles for each rank */
    float *matrix, *other, *weight;
    sw_tiles *tiles;
    double effort; /* steps of arithmetic for each element */
    size_t seed;
    uint64_t wrong;
} bench;

static size_t element_count(const bench *b)
{
    return b->tokens * b->hidden;
}

/* Constant along a row. */
static float value_at(const bench *b, size_t rank, size_t token)
{
    return (float)((token + b->seed) % CYCLE + rank);
}

static float sum_at(const bench *b, size_t token)
{
    return (float)b->ranks * (value_at(b, 0, token) + (float)(b->ranks - 1) / 2);
}

static void work_on(const bench *b, size_t rows)
{
    uint64_t steps = (uint64_t)(b->effort * (double)(rows * b->hidden)), state = 1;

    for (uint64_t i = 0; i < steps; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

static void write_rows(const bench *b, size_t first, size_t count)
{
    for (size_t token = first; token < first + count; token++) {
        float value = value_at(b, b->rank, token);

        for (size_t i = 0; i < b->hidden; i++)
            b->matrix[token * b->hidden + i] = value;
    }
}

static void produce(const bench *b, size_t first, size_t count)
{
    write_rows(b, first, count);
    work_on(b, count);
}

static void check_row(bench *b, const float *values, float expected)
{
    for (size_t i = 0; i < b->hidden; i++)
        b->wrong += values[i] != expected;
}

/* A model's blocks, each ending in the fused call, on two halves of the tokens. */
static void two_batches(bench *b, parts p)
{
    sw_request *requests[2] = { NULL, NULL };
    size_t cut;

    must(sw_split_tokens(b->tokens, NULL, &cut));
    for (int step = 0; step < 2 * BLOCKS; step++) {
        size_t half = (size_t)step % 2, first = half * cut, count = half ? b->tokens - cut : cut;
        float *x = b->matrix + first * b->hidden, *residual = b->other + first * b->hidden;
        sw_rmsnorm_args args = { sizeof args, count, b->hidden, SW_F32,
                                 1e-6f,       0,     x,         step < 2 ? NULL : residual,
                                 b->weight,   x,     residual };

        must(sw_wait(&requests[half]));
        if (p & COMPUTE)
            produce(b, first, count);
        if (p & COMMUNICATE)
            must(sw_all_reduce_rmsnorm(
                b->comm, &args, &(sw_call_options){ sizeof(sw_call_options), &requests[half] }));
    }
    must(sw_wait_all(requests, 2));
}

static void check_two_batches(bench *b)
{
    for (size_t token = 0; token < b->tokens; token++)
        check_row(b, b->other + token * b->hidden, BLOCKS * sum_at(b, token));
}

static void produce_tiles(bench *b, parts p, sw_request **request)
{
    size_t rows = b->tokens / b->tile_count;

    for (size_t i = 0, tile; p & COMPUTE && i < b->tile_count; i++) {
        tile = i;
        if (p == BOTH)
            must(sw_tiles_next(b->tiles, &tile));
        produce(b, tile * rows, rows);
        if (p == BOTH)
            must(sw_tiles_mark(b->tiles, tile));
    }
    must(sw_wait(request));
}

static void gemm_reduce_scatter(bench *b, parts p)
{
    sw_request *request = NULL;
    sw_call_options o = { sizeof o, &request, .send_tiles = p == BOTH ? b->tiles : NULL };

    if (p & COMMUNICATE)
        must(sw_reduce_scatter(b->comm, b->matrix, b->other, element_count(b) / b->ranks, SW_F32,
                               SW_SUM, &o));
    produce_tiles(b, p, &request);
}

static void check_reduce_scatter(bench *b)
{
    size_t rows = b->tokens / b->ranks;

    for (size_t token = 0; token < rows; token++)
        check_row(b, b->other + token * b->hidden, sum_at(b, b->rank * rows + token));
}

static void gemm_all_reduce(bench *b, parts p)
{
    sw_request *request = NULL;
    sw_call_options o = { sizeof o, &request, .send_tiles = p == BOTH ? b->tiles : NULL };

    if (p & COMMUNICATE)
        must(sw_all_reduce(b->comm, b->matrix, b->other, element_count(b), SW_F32, SW_SUM, &o));
    produce_tiles(b, p, &request);
}

static void check_all_reduce(bench *b)
{
    for (size_t token = 0; token < b->tokens; token++)
        check_row(b, b->other + token * b->hidden, sum_at(b, token));
}

/* Reading a tile is its check, so one that is used too early is found. */
static void all_gather_gemm(bench *b, parts p)
{
    size_t own = b->tokens / b->ranks, rows = b->tokens / b->tile_count;
    sw_request *request = NULL;
    sw_call_options o = { sizeof o, &request, .recv_tiles = p == BOTH ? b->tiles : NULL };
    uint64_t wrong = b->wrong;

    if (p & COMMUNICATE)
        must(sw_all_gather(b->comm, b->matrix + b->rank * own * b->hidden, b->other,
                           own * b->hidden, SW_F32, &o));
    for (size_t i = 0, tile; p & COMPUTE && i < b->tile_count; i++) {
        tile = i;
        if (p == BOTH)
            must(sw_tiles_next(b->tiles, &tile));
        for (size_t token = tile * rows; token < (tile + 1) * rows; token++)
            check_row(b, b->other + token * b->hidden, value_at(b, token / own, token));
        work_on(b, rows);
    }
    must(sw_wait(&request));
    if (p != BOTH)
        b->wrong = wrong;
}

typedef struct {
    const char *name;
    void (*run)(bench *b, parts p);
    void (*check)(bench *b); /* NULL if `run` does */
} pattern;

static const pattern patterns[] = {
    { "two batches", two_batches, check_two_batches },
    { "GEMM + reduce-scatter", gemm_reduce_scatter, check_reduce_scatter },
    { "GEMM + all-reduce", gemm_all_reduce, check_all_reduce },
    { "all-gather + GEMM", all_gather_gemm },
};

/* The slowest rank's. Every run has new values, and what is to be produced starts with old ones. */
static double time_once(bench *b, const pattern *pat, parts p)
{
    b->seed += pat->check == NULL;
    write_rows(b, 0, b->tokens);
    b->seed += pat->check != NULL;
    team_barrier();
    double start_s = clock_seconds(CLOCK_MONOTONIC);
    pat->run(b, p);
    double time_s = clock_seconds(CLOCK_MONOTONIC) - start_s;
    team_reduce(&time_s, 1, TEAM_MAX);
    if (p == BOTH && pat->check)
        pat->check(b);
    return fmax(time_s, 1e-9);
}

/* The first call makes plans and connections. */
static void match_compute(bench *b, const pattern *pat)
{
    double target_s = fmin(time_once(b, pat, COMMUNICATE), time_once(b, pat, COMMUNICATE));

    b->effort = 0;
    double bare_s = time_once(b, pat, COMPUTE);
    b->effort = 4;
    for (int i = 0; i < 2 && b->effort > 0; i++)
        b->effort *=
            fmax(target_s - bare_s, 0) / fmax(time_once(b, pat, COMPUTE) - bare_s, bare_s / 4);
}

static void run_pattern(bench *b, const pattern *pat, int rounds)
{
    double *samples = allocate(3 * (size_t)rounds, sizeof *samples), median_s[3];
    uint64_t before = b->wrong;

    match_compute(b, pat);
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < 3; i++)
            samples[i * rounds + round] = time_once(b, pat, (parts)(i + 1));
    for (int i = 0; i < 3; i++)
        median_s[i] = quartiles_of(samples + i * rounds, rounds).median;
    uint64_t wrong = b->wrong - before;
    wrong = team_total(wrong);
    b->wrong = before + wrong;
    if (b->rank == 0)
        printf("  %-22s %10zu %13.3f %10.3f %10.3f %7.1f%% %7" PRIu64 "\n", pat->name,
               element_count(b) * sizeof(float), 1e3 * median_s[0], 1e3 * median_s[1],
               1e3 * median_s[2],
               100 * (median_s[0] + median_s[1] - median_s[2]) / fmin(median_s[0], median_s[1]),
               wrong);
    fflush(stdout);
    free(samples);
}

int overlap_run(const options *opts)
{
    sw_comm *comm = connect_natively();
    bench b = { comm, (size_t)sw_comm_rank(comm), (size_t)sw_comm_size(comm),
                (size_t)opts->hidden };
    size_t row_size = b.hidden * sizeof(float);

    b.tile_count = TILES * b.ranks;
    size_t tile_rows = (opts->max_size + row_size * b.tile_count - 1) / (row_size * b.tile_count);
    b.tokens = (tile_rows ? tile_rows : 1) * b.tile_count;
    b.matrix = allocate(b.tokens, row_size);
    b.other = allocate(b.tokens, row_size);
    b.weight = allocate(1, row_size);
    must(sw_tiles_create(comm, b.tile_count, b.tokens / b.tile_count * row_size, &b.tiles, NULL));
    if (b.rank == 0)
        printf("# sw-perf %s: overlap, %zu ranks, %zu tokens of %zu floats, %zu tiles, %d blocks\n"
               "# %s\n#\n# %-22s %10s %13s %10s %10s %8s %7s\n# %33s %13s %10s %10s\n",
               SW_PERF_VERSION, b.ranks, b.tokens, b.hidden, b.tile_count, BLOCKS,
               describe_platform().cpu, "pattern", "size", "communication", "compute", "both",
               "hidden", "#wrong", "(B)", "(ms)", "(ms)", "(ms)");
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        run_pattern(&b, &patterns[i], opts->rounds == AUTOMATIC ? ROUNDS : opts->rounds);
    must(sw_tiles_destroy(b.tiles));
    must(sw_comm_destroy(comm));
    free(b.matrix);
    free(b.other);
    free(b.weight);
    if (b.wrong && b.rank == 0)
        fputs("sw-perf: the library gave wrong results\n", stderr);
    return b.wrong && b.rank == 0 ? EXIT_FAILED : EXIT_SUCCESS;
}
