/* Fused stream calls give the bits of the reference that the host's are held to. */
#include "upload.h"

enum { CALLS = 6, ROOM = 3 << 19, MOST = 12000 };

typedef struct {
    int rounds;
    bool inexact;  /* only the canonical order passes */
    bool wide;     /* rows of a model's size */
    bool extended; /* with groups and experts */
    bool padded;   /* many rows that end within a group */
} load;

#define ROUNDS(...) (&(load){ __VA_ARGS__ })

static norm_spec extend(const gpu_rank *self, norm_spec spec)
{
    if (((const load *)self->argument)->extended) {
        norm_extend(&spec, self->rank);
        spec.bad_indices = spec.seed % 5 == 0;
    }
    return spec;
}

/* Beside the random ones: rows of several packets' stripes, rows that no slot or block holds, and
 * no rows. */
static norm_spec spec_of(const gpu_rank *self, uint64_t *state, int round, int index)
{
    static const size_t shapes[][2] = {
        { 1, 700 }, { 2, 9001 }, { 0, 64 }, { 3, 4608 }, { 2, 96 }
    };
    norm_spec spec = norm_draw(state, MOST);

    spec.tokens %= ((const load *)self->argument)->extended && spec.hidden < 40 ? 300 : 70;
    if (index == 0) {
        spec.tokens = shapes[(round + self->size) % 5][0];
        spec.hidden = shapes[(round + self->size) % 5][1];
    }
    if (((const load *)self->argument)->wide) {
        spec.tokens = index < 2 ? 1 : 2 + random_below(state, 5);
        spec.hidden = index % 3 ? 8192 : 4096;
        spec.flags =
            (spec.flags & SW_RMSNORM_ONE_PLUS_WEIGHT) | (index % 2 ? SW_RMSNORM_SHARDED : 0);
    }
    spec.inexact = ((const load *)self->argument)->inexact;
    norm_choose(&spec, self->rank);
    /* A block holds batch after batch, and other warps quantise a unit than load the next. */
    if (((const load *)self->argument)->padded) {
        spec.tokens = 60;
        spec.hidden = 150;
        spec.fp8 = NO_FP8;
        spec.group_count = 128;
    }
    return extend(self, spec);
}

static void start_all(gpu_rank *self, const uploaded *all, bool grouped)
{
    sw_request *requests[CALLS];

    for (int i = 0; i < CALLS; i++)
        CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &all[i].args,
                                       grouped ? IN_GROUP(self->stream, &requests[i])
                                               : ON_STREAM(self->stream)));
    if (grouped)
        CHECK_OK(sw_wait_all(requests, CALLS));
}

/* The calls run back to back. Every third round is captured, and replayed on fresh buffers. */
static void run_round(gpu_rank *self, const norm_spec *specs, char *const *places, int round)
{
    CUgraphExec graph = NULL;

    for (int replay = 0; replay < (round % 3 == 1 ? 2 : 1); replay++) {
        uploaded all[CALLS];

        for (int i = 0; i < CALLS; i++)
            all[i] = upload(self, specs[i], self->size, places[i], ROOM);
        if (round % 3 == 1 && !graph) {
            gpu_begin_capture(self);
            start_all(self, all, false);
            graph = gpu_end_capture(self);
        }
        if (graph)
            CHECK_CU(cu.GraphLaunch(graph, self->stream));
        else
            start_all(self, all, (round + self->rank) % 2);
        for (int i = 0; i < CALLS; i++)
            check_uploaded(self, &all[i]);
    }
    if (graph)
        CHECK_CU(cu.GraphExecDestroy(graph));
}

static void fused_calls_match_the_reference(gpu_rank *self)
{
    uint64_t state = seed_of(self->seed, self->size, ((const load *)self->argument)->rounds);
    char *memory = gpu_alloc(self, NULL, (size_t)CALLS * ROOM), *places[CALLS];
    norm_spec specs[CALLS];

    job_barrier();
    for (int round = 0; round < ((const load *)self->argument)->rounds; round++) {
        for (int i = 0; i < CALLS; i++) {
            specs[i] = spec_of(self, &state, round, i);
            places[i] = memory + (size_t)i * ROOM;
        }
        run_round(self, specs, places, round);
    }
}

typedef enum { SYMMETRIC, SHIFTED, ONE_OUTSIDE, NUM_LAYOUTS } layout;

/* Packed rows of whole units, which peers can read and write where they lie. */
static norm_spec packed_spec(const gpu_rank *self, uint64_t *state, int index, layout where)
{
    norm_spec spec = norm_draw(state, MOST);

    spec.hidden = 8 * (1 + random_below(state, 16));
    spec.tokens = index == 5 ? 5 : 90 + random_below(state, 40);
    /* More stripes than the switch is given, where the cap allows them. */
    if (index == 1) {
        spec.tokens = 95;
        spec.hidden = 1024 / sw_type_size(spec.type);
    }
    spec.flags =
        (spec.flags & ~(uint64_t)SW_RMSNORM_SHARDED) | (index % 2 ? SW_RMSNORM_SHARDED : 0);
    spec.inexact = ((const load *)self->argument)->inexact;
    norm_choose(&spec, where == SYMMETRIC ? 0 : self->rank);
    memset(spec.gaps, 0, sizeof spec.gaps);
    spec.shift = 0;
    spec.out = spec.out == OUT_DROPPED ? OUT_APART : spec.out;
    /* A shard's size moves what lies behind it, so only x is at one offset on all ranks. */
    if (where == SYMMETRIC && index % 2) {
        spec.out = OUT_OVER_X;
        spec.r = spec.r == R_OVER_X ? R_APART : spec.r;
    }
    return extend(self, spec);
}

static void buffers_in_windows_give_the_same(gpu_rank *self)
{
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU | SW_WINDOW_MULTICAST };
    char *outside = gpu_alloc(self, NULL, (size_t)CALLS * ROOM), *places[CALLS];
    uint64_t state = seed_of(self->seed, self->size, 0);
    norm_spec specs[CALLS];
    sw_window *window;

    CHECK_OK(sw_window_create(self->comm, (size_t)(CALLS + 1) * ROOM, &window, &options));
    job_barrier();
    for (int round = 0; round < ((const load *)self->argument)->rounds; round++) {
        for (int i = 0; i < CALLS; i++) {
            layout where = (layout)((i / 2 + round) % NUM_LAYOUTS);
            char *base = where == ONE_OUTSIDE && self->rank == 1
                             ? outside
                             : sw_window_pointer(window, self->rank);

            specs[i] = packed_spec(self, &state, i, where);
            places[i] = base + (size_t)i * ROOM + (where == SHIFTED ? self->rank * 64 : 0);
        }
        run_round(self, specs, places, round);
    }
    job_barrier();
    CHECK_OK(sw_window_destroy(window));
}

static void the_local_call_matches_the_reference(gpu_rank *self)
{
    uint64_t state = self->seed;
    char *place = gpu_alloc(self, NULL, ROOM);

    for (int i = 0; i < 60; i++) {
        norm_spec spec = spec_of(self, &state, i / 3, i % 3);

        if (i % 5 == 1) {
            spec.tokens = 2;
            spec.hidden = 16500;
        }
        uploaded m = upload(self, spec, 1, place, ROOM);
        CHECK_OK(sw_rmsnorm_on_stream(&m.args, self->stream));
        check_uploaded(self, &m);
    }
}

#define FUSED(count, settings, ...) \
    RUN_GPUS(fused_calls_match_the_reference, .ranks = (count), .env = settings, __VA_ARGS__)
#define IN_WINDOWS(count, settings, ...) \
    RUN_GPUS(buffers_in_windows_give_the_same, .ranks = (count), .env = settings, __VA_ARGS__)
#define CANONICAL "SW_REPRODUCIBLE=1"

static void run_extended(void)
{
    RUN_GPUS(the_local_call_matches_the_reference, .ranks = 1, .env = SMALL,
             .argument = ROUNDS(0, true, .extended = true), .races = true);
    FUSED(2, STRIPED, .argument = ROUNDS(5, true, .extended = true), .seeds = 2, .races = true);
    FUSED(2, "SW_GPU_STAGING=16M SW_MAX_SMS=4", .argument = ROUNDS(2, true, true, true),
          .threads = true);
    FUSED(2, STRIPED, .argument = ROUNDS(1, true, .padded = true), .races = true);
    FUSED(4, STRIPED, .argument = ROUNDS(2, .extended = true));
    FUSED(3, "SW_GPU_STAGING=4M SW_MAX_SMS=6 SW_ALGO=oneshot",
          .argument = ROUNDS(2, true, .extended = true), .races = true);
    IN_WINDOWS(2, STRIPED, .argument = ROUNDS(3, true, .extended = true));
    IN_WINDOWS(4, "SW_GPU_STAGING=4M SW_MAX_SMS=12", .argument = ROUNDS(1, .extended = true));
    FUSED(3, SMALL "SW_ALGO=ring", .argument = ROUNDS(2, .extended = true), .threads = true,
          .races = true);
    FUSED(2, STRIPED, .hosts = "ab", .argument = ROUNDS(5, true, .extended = true));
    FUSED(4, STRIPED "SW_ALGO=hierarchical " CANONICAL, .hosts = "aabb",
          .argument = ROUNDS(2, true, .extended = true));
}

int main(void)
{
    run_extended();
    RUN_GPUS(the_local_call_matches_the_reference, .ranks = 1, .env = SMALL, .argument = ROUNDS(0));
    FUSED(1, SMALL, .argument = ROUNDS(5));

    /* On stripes, where the rows fit. */
    FUSED(2, STRIPED, .argument = ROUNDS(5, true), .seeds = 2);
    FUSED(3, SMALL CANONICAL, .argument = ROUNDS(3, true), .threads = true, .gpus = 1,
          .races = true);
    FUSED(2, "SW_GPU_STAGING=16M SW_MAX_SMS=4", .argument = ROUNDS(2, true, true), .threads = true);
    FUSED(4, STRIPED, .argument = ROUNDS(3), .races = true);
    FUSED(6, "SW_GPU_STAGING=16M SW_MAX_SMS=4", .argument = ROUNDS(1, false, true),
          .threads = true);
    FUSED(5, "SW_GPU_STAGING=4M SW_MAX_SMS=6 SW_ALGO=oneshot", .argument = ROUNDS(2, true));
    FUSED(8, STRIPED CANONICAL, .argument = ROUNDS(2, true));
    IN_WINDOWS(2, STRIPED, .argument = ROUNDS(3, true), .seeds = 2);
    IN_WINDOWS(4, "SW_GPU_STAGING=4M SW_MAX_SMS=12", .argument = ROUNDS(3), .races = true);
    IN_WINDOWS(3, STRIPED, .argument = ROUNDS(2), .threads = true, .races = true);
    IN_WINDOWS(7, STRIPED CANONICAL, .argument = ROUNDS(1, true));
    IN_WINDOWS(4, STRIPED ONE_CLIQUE, .hosts = "aabb", .argument = ROUNDS(1), .simulated = true);
    IN_WINDOWS(8, SMALL, .argument = ROUNDS(1));
    /* More terms than a thread loads at once, and rows that are longer than a slot. */
    FUSED(11, SMALL CANONICAL, .argument = ROUNDS(2, true, .extended = true), .threads = true);
    FUSED(5, SMALL, .argument = ROUNDS(2), .races = true);

    /* On plans. */
    FUSED(3, SMALL "SW_ALGO=ring", .argument = ROUNDS(3), .threads = true, .races = true);
    FUSED(2, STRIPED, .hosts = "ab", .argument = ROUNDS(5, true), .seeds = 2);
    FUSED(4, STRIPED "SW_ALGO=hierarchical " CANONICAL, .hosts = "aabb",
          .argument = ROUNDS(3, true), .seeds = 2);
    FUSED(4, STRIPED BRIDGED_PAIRS, .argument = ROUNDS(2), .simulated = true);
    FUSED(5, SMALL "SW_WIRE=fp8", .hosts = "aaabb", .argument = ROUNDS(2));
    FUSED(8, STRIPED "SW_ALGO=hierarchical", .hosts = "aaaabbbb", .argument = ROUNDS(1));
    return job_result();
}
