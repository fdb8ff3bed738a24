/* The hand-tuned collectives give the reference's bits wherever each rank's buffers lie. */
#include "fixture.h"
#include "support/algorithms.h"

enum { CALLS = 8, MOST = 60000, ROOM = 2 * MOST + 8 * KIB, WINDOW_SIZE = CALLS * ROOM };

typedef enum { OUTSIDE, SYMMETRIC, SHIFTED, ONE_OUTSIDE, ONE_UNALIGNED, NUM_LAYOUTS } layout;

typedef struct {
    trial *trial;
    unsigned char *place;
} uploaded;

/* Packets, then two-shots of one round and of several, with and without a broken last unit. */
static trial_spec spec_of(const gpu_rank *self, int turn, int index, bool inexact)
{
    static const size_t sizes[CALLS] = {
        4, MOST, 1024, 2052, 8 * KIB, 100, MOST - 4, 24 * KIB + 8
    };
    sw_type type = (sw_type[]){ SW_BF16, SW_F32, SW_F16 }[(turn + index) % 3];

    return (trial_spec){ ALL_REDUCE,
                         type,
                         (turn + index) % 4 ? SW_SUM : SW_AVG,
                         sizes[index] / sw_type_size(type),
                         .seed = seed_of(self->seed, turn, index),
                         .inexact = inexact };
}

/* Every kind of call, each in every layout. Most blocks are whole units, so that sums can go
 * direct, and most reductions are the common sums. */
static trial_spec any_spec_of(const gpu_rank *self, int turn, int index, bool inexact)
{
    uint64_t state = seed_of(self->seed, turn, index);
    call_kind kind = (call_kind)((turn * CALLS + index) % NUM_KINDS);
    bool is_whole = kind == ALL_REDUCE || kind == REDUCE || kind == BROADCAST;
    size_t most = MOST / (is_whole ? 1 : (size_t)self->size) / 128 * 128 - 128;
    trial_spec spec = trial_random_spec(&state, kind, self->size, most);

    if (call_reduces(kind) && random_below(&state, 3)) {
        spec.type = (sw_type[]){ SW_BF16, SW_F32, SW_F16 }[random_below(&state, 3)];
        spec.op = random_below(&state, 4) ? SW_SUM : SW_AVG;
    }
    spec.op = spec.op == SW_PREMUL_SUM ? SW_MAX : spec.op;
    spec.count = (random_below(&state, 4) ? most : 256) / sw_type_size(spec.type);
    spec.count -= random_below(&state, 4) ? 0 : 3;
    spec.inexact &= inexact;
    return spec;
}

static uploaded upload(gpu_rank *self, trial_spec spec, layout where, unsigned char *inside,
                       unsigned char *outside)
{
    bool last = self->rank == self->size - 1;
    trial_choices choices = { .in_place = (spec.seed + (where == SYMMETRIC ? 0 : self->rank)) % 2 };
    uploaded m = { .place = where == OUTSIDE || (where == ONE_OUTSIDE && last) ? outside : inside };
    size_t size;

    if (where == ONE_UNALIGNED && last)
        choices.send_shift = choices.recv_shift = 1 + spec.seed % 8;
    if (where == SHIFTED)
        m.place += (size_t)self->rank * 64;
    m.trial = trial_prepare(self->comm, spec, choices);
    unsigned char *memory = trial_memory(m.trial, &size);
    CHECK(size + (size_t)self->size * 64 <= ROOM);
    gpu_write(self, m.place, memory, size);
    return m;
}

static void start(gpu_rank *self, const uploaded *all)
{
    for (int i = 0; i < CALLS; i++) {
        call c = trial_call(all[i].trial, all[i].place);

        CHECK_OK(call_start(self->comm, &c, ON_STREAM(self->stream)));
    }
}

static void check(gpu_rank *self, const uploaded *all)
{
    for (int i = 0; i < CALLS; i++) {
        size_t size;
        unsigned char *memory = trial_memory(all[i].trial, &size);

        gpu_read(self, memory, all[i].place, size);
        CHECK_OK(sw_comm_error(self->comm));
        trial_check(all[i].trial);
    }
}

/* Calls run back to back, so packets, staging and direct access follow each other in every order.
 * With an argument, sums are inexact, and only the canonical order passes. */
static void run_layouts(gpu_rank *self, bool any_kind)
{
    int turns = any_kind ? (NUM_KINDS * NUM_LAYOUTS + CALLS - 1) / CALLS : NUM_LAYOUTS;
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU | SW_WINDOW_MULTICAST };
    unsigned char *outside = gpu_alloc(self, NULL, WINDOW_SIZE);
    sw_window *window;

    CHECK_OK(sw_window_create(self->comm, WINDOW_SIZE, &window, &options));
    unsigned char *inside = sw_window_pointer(window, self->rank);
    job_barrier();
    for (int turn = 0; turn < turns; turn++) {
        CUgraphExec graph = NULL;

        for (int replay = 0; replay < (turn == 1 ? 2 : 1); replay++) {
            uploaded all[CALLS];

            for (int i = 0; i < CALLS; i++) {
                int number = turn * CALLS + i;
                int where = any_kind ? number / NUM_KINDS + number % NUM_KINDS : turn + i;

                all[i] = upload(
                    self, (any_kind ? any_spec_of : spec_of)(self, turn, i, self->argument != NULL),
                    (layout)(where % NUM_LAYOUTS), inside + (size_t)i * ROOM,
                    outside + (size_t)i * ROOM);
            }
            if (turn == 1 && !graph) {
                gpu_begin_capture(self);
                start(self, all);
                graph = gpu_end_capture(self);
            }
            if (graph)
                CHECK_CU(cu.GraphLaunch(graph, self->stream));
            else
                start(self, all);
            check(self, all);
        }
        if (graph)
            CHECK_CU(cu.GraphExecDestroy(graph));
    }
    job_barrier();
    CHECK_OK(sw_window_destroy(window));
}

static void every_layout_gives_the_sum(gpu_rank *self)
{
    run_layouts(self, false);
}

static void every_collective_takes_every_layout(gpu_rank *self)
{
    run_layouts(self, true);
}

/* One rank takes packets and the other a two-shot, on a window that it could write to. */
static void calls_that_differ_write_nothing(gpu_rank *self)
{
    static unsigned char before[MOST], after[MOST];
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU };
    sw_window *window;

    CHECK_OK(sw_window_create(self->comm, MOST, &window, &options));
    void *buffer = sw_window_pointer(window, self->rank);
    memset(before, 0x3c, MOST);
    gpu_write(self, buffer, before, MOST);
    job_barrier();
    sw_status status = sw_all_reduce(self->comm, buffer, buffer, self->rank ? MOST / 4 : 8, SW_F32,
                                     SW_SUM, ON_STREAM(self->stream));
    CHECK(status == SW_OK || status == SW_ERR_USAGE);
    gpu_read(self, after, buffer, MOST);
    CHECK(!memcmp(before, after, MOST));
    job_barrier();
    fixture_check_ending(self, SW_ERR_USAGE, "disagree on the count", "count 15000");
}

static uint64_t predict_ns(gpu_rank *self, void *buffer, size_t count, sw_tiles *tiles)
{
    uint64_t ns = 0;
    sw_call_options options = { sizeof options, .flags = SW_CALL_STREAM | SW_CALL_CHECK_ONLY,
                                .recv_tiles = tiles, .predicted_ns = &ns };

    CHECK_OK(sw_all_reduce(self->comm, buffer, buffer, count, SW_F32, SW_SUM, &options));
    return ns;
}

/* Two ranks with one SM each, which stores a byte in 40 ps. After a hop of 2,500 ns, the one-shot
 * sends twice the message. The two-shot sends it once, and passes two barriers of 2,400 ns. */
static void a_prediction_prices_the_kernel_that_runs(gpu_rank *self)
{
    void *buffer = gpu_alloc(self, NULL, MOST);
    sw_tiles *tiles;

    CHECK_EQ(predict_ns(self, buffer, 250, NULL), 2500 + 80);
    CHECK_EQ(predict_ns(self, buffer, MOST / 4, NULL), 2500 + 4800 + 2400);
    /* With tiles a plan runs: a hop, two messages of 40 ns, 1,000 bytes each way at half of 40 ps,
     * and two operands read at 26 us a MiB. */
    CHECK_OK(sw_tiles_create(self->comm, 1, KIB, &tiles,
                             &(sw_tiles_options){ sizeof(sw_tiles_options), 1, SW_TILES_GPU }));
    CHECK_EQ(predict_ns(self, buffer, 250, tiles), 2500 + 80 + 40 + 49);
    CHECK_OK(sw_tiles_destroy(tiles));
}

static void force_every_kernel(void)
{
    char env[128];

    for (int algo = 0; algo < SW_NUM_ALGOS; algo++) {
        snprintf(env, sizeof env, STRIPED "SW_ALGO=%s SW_REPRODUCIBLE=%d", sw_algo_names[algo],
                 sw_algo_is_canonical[algo]);
        if (!algo_has_kernel(algo))
            continue;
        if (!algo_has_plans(algo))
            RUN_GPUS(collectives_match_the_reference, .ranks = 4, .env = env, .races = true,
                     .argument = LOAD(1, 6000));
        RUN_GPUS(every_layout_gives_the_sum, .ranks = 4, .env = env, .races = true,
                 .argument = sw_algo_is_canonical[algo] ? "inexact" : NULL);
    }
}

int main(void)
{
    force_every_kernel();
    RUN_GPUS(a_prediction_prices_the_kernel_that_runs, .ranks = 2, .env = "SW_MAX_SMS=1");
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 2, .env = STRIPED, .seeds = 2, .races = true);
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 3, .threads = true, .gpus = 1, .env = SMALL,
             .argument = "inexact");
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 4, .env = SMALL, .races = true);
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 4, .env = STRIPED "SW_REPRODUCIBLE=1",
             .argument = "inexact");
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 7, .env = STRIPED "SW_ALGO=twoshot",
             .argument = "inexact");
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 8, .env = STRIPED);
    RUN_GPUS(every_collective_takes_every_layout, .ranks = 2, .env = SMALL, .races = true);
    RUN_GPUS(every_collective_takes_every_layout, .ranks = 3, .env = STRIPED, .seeds = 2);
    RUN_GPUS(every_collective_takes_every_layout, .ranks = 4, .env = SMALL, .races = true);
    RUN_GPUS(every_collective_takes_every_layout, .ranks = 5, .threads = true,
             .env = SMALL "SW_REPRODUCIBLE=1", .argument = "inexact");
    /* More terms than a thread loads at once. */
    RUN_GPUS(every_layout_gives_the_sum, .ranks = 13, .threads = true,
             .env = STRIPED "SW_REPRODUCIBLE=1", .argument = "inexact");
    RUN_GPUS(calls_that_differ_write_nothing, .ranks = 2, .env = SMALL, .seeds = 2, .races = true);
    return job_result();
}
