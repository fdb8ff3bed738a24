/* The method. A machine's speed drifts, and a virtual machine's cores may move apart and together
 * many times a second. So the two sides take short turns, and the ratio is the median over pairs
 * of neighbouring rounds, which most likely ran under the same conditions. */
#include "measure.h"

#include "data.h"
#include "mpi_calls.h"
#include "nccl_calls.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ROUND_S 0.002
#define ROUNDS_TOTAL_S 0.1 /* for one side */
#define LONG_ROUND_S 0.01  /* a round this long dwarfs what a warm-up would hide */
enum { MIN_ROUNDS = 7, MAX_ITERATIONS = 1 << 24, POISON = 0xa5 };
/* A launch blocks once about a thousand are queued, perhaps while a peer's thread needs the driver.
 */
enum { MAX_GPU_ITERATIONS = 256 };

typedef struct {
    contender who;
    int iterations, warm_ups;
    double *start_s, *time_s; /* for each round */
    CUgraphExec graph;        /* with -G */
    int captured;             /* the iterations in it */
} side;

double clock_seconds(int clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void iterate(const options *opts, const contender *who, int iterations)
{
    for (int i = 0; i < iterations; i++) {
        who->run(who, opts->group_size);
        if (opts->blocking && opts->gpu)
            gpu_wait();
        if (opts->blocking == 1)
            team_barrier();
    }
}

static CUgraphExec capture(const contender *who, int iterations, int group_size)
{
    gpu_begin_capture();
    for (int i = 0; i < iterations; i++)
        who->run(who, group_size);
    return gpu_end_capture();
}

static int graph_launches(const options *opts)
{
    return opts->graph_launches ? opts->graph_launches : 1;
}

/* Returns the time of the iterations, by the GPU's clock. Nothing waits between the warm-up and the
 * rest, so it is the warm-up's calls that bring the ranks into step, not the host's barrier. */
static double run_gpu_round(const job *j, side *s)
{
    const options *opts = j->opts;

    if (opts->graph_launches && s->captured != s->iterations) {
        gpu_free_graph(s->graph);
        s->graph = capture(&s->who, s->iterations, opts->group_size);
        s->captured = s->iterations;
    }
    team_barrier();
    if (s->graph && s->warm_ups)
        gpu_replay(s->graph);
    iterate(opts, &s->who, s->graph ? 0 : s->warm_ups);
    gpu_start_timer();
    for (int i = 0; i < opts->graph_launches; i++)
        gpu_replay(s->graph);
    iterate(opts, &s->who, s->graph ? 0 : s->iterations);

    double time_s = gpu_stop_timer();
    job_wait(j);
    team_barrier();
    return time_s / graph_launches(opts);
}

/* Returns the time at which this rank finished. */
static double run_round(const job *j, side *s, double *start_s)
{
    const options *opts = j->opts;

    if (opts->gpu) {
        *start_s = 0;
        return run_gpu_round(j, s);
    }
    iterate(opts, &s->who, s->warm_ups);
    team_barrier();
    *start_s = clock_seconds(CLOCK_MONOTONIC);
    iterate(opts, &s->who, s->iterations);

    double end_s = clock_seconds(CLOCK_MONOTONIC);
    /* A rank that is done must not start the next round's work beside one that is not. */
    team_barrier();
    return end_s;
}

/* Turn end times into durations. A rank's time runs from the first start on its machine, so
 * neither a root that runs ahead nor a rank that is scheduled late can shorten it. */
static void agree_on_durations(const job *j, double *start_s, double *time_s, int rounds)
{
    int average = j->opts->average;
    team_op op = average == OF_SLOWEST ? TEAM_MAX : average == OF_FASTEST ? TEAM_MIN : TEAM_SUM;
    double weight = average == OF_MEAN ? 1.0 / j->ranks : average != OF_RANK_0 || j->rank == 0;

    team_reduce_on_node(start_s, rounds, TEAM_MIN);
    for (int i = 0; i < rounds; i++)
        time_s[i] = weight * fmax(time_s[i] - start_s[i], 1e-9);
    team_reduce(time_s, rounds, op);
}

/* The slowest rank's time for one round. */
static double trial(const job *j, side *s)
{
    double start_s, time_s = run_round(j, s, &start_s);

    time_s -= start_s;
    team_reduce(&time_s, 1, TEAM_MAX);
    return fmax(time_s, 1e-9);
}

/* Choose the side's iterations and warm-up, and return how long a round will take. */
static double calibrate(const job *j, side *s)
{
    const options *opts = j->opts;
    int most = opts->gpu ? MAX_GPU_ITERATIONS : MAX_ITERATIONS;

    s->iterations = 1;
    s->warm_ups = opts->gpu;
    team_barrier();
    iterate(opts, &s->who, 1); /* the first call makes plans and connections */
    if (opts->gpu)
        job_wait(j);
    team_barrier();

    double time_s = trial(j, s);
    /* One hiccup must not pass for a slow call, so a short round counts at its best of two. */
    while (time_s < LONG_ROUND_S && (time_s = fmin(time_s, trial(j, s))) < ROUND_S / 4 &&
           opts->iterations == AUTOMATIC && s->iterations < most / 16) {
        s->iterations *= 4;
        time_s = trial(j, s);
    }

    double each_s = time_s / s->iterations;
    s->iterations =
        opts->iterations != AUTOMATIC ? opts->iterations : (int)fmin(ceil(ROUND_S / each_s), most);
    s->warm_ups = opts->warm_ups;
    if (s->warm_ups == AUTOMATIC)
        s->warm_ups = each_s < LONG_ROUND_S ? (s->iterations + 7) / 8 : 0;
    return each_s * ((double)s->iterations * graph_launches(opts) + s->warm_ups);
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;

    return (x > y) - (x < y);
}

static double quantile(const double *sorted, int count, double fraction)
{
    double at = fraction * (count - 1), below = sorted[(int)at];

    return below + (sorted[(int)ceil(at)] - below) * (at - floor(at));
}

quartiles quartiles_of(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (quartiles){ quantile(values, count, 0.25), quantile(values, count, 0.5),
                        quantile(values, count, 0.75) };
}

/* Calibrate the sides, and return the number of rounds that each will run. */
static int prepare(const job *j, side *sides, int count)
{
    double pair_s = 0;

    for (int i = 0; i < count; i++)
        pair_s += calibrate(j, &sides[i]);
    if (j->opts->rounds != AUTOMATIC)
        return j->opts->rounds;
    return (int)fmax(MIN_ROUNDS, fmin(ROUNDS_TOTAL_S * count / pair_s, ROUNDS_TOTAL_S / ROUND_S));
}

static void time_sides(const job *j, side *sides, int count, measurement *m)
{
    int rounds = m->rounds = prepare(j, sides, count);
    double *samples = allocate(5 * (size_t)rounds, sizeof *samples), *ratios = samples + 4 * rounds;

    for (int i = 0; i < count; i++) {
        sides[i].start_s = samples + 2 * i * rounds;
        sides[i].time_s = sides[i].start_s + rounds;
    }
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < count; turn++) {
            side *s = &sides[(round + turn) % count]; /* neither side always goes first */
            s->time_s[round] = run_round(j, s, &s->start_s[round]);
        }
    }
    for (side *s = sides; s < sides + count; s++) {
        gpu_free_graph(s->graph);
        agree_on_durations(j, s->start_s, s->time_s, rounds);
        for (int round = 0; round < rounds; round++)
            s->time_s[round] *= 1e6 / s->iterations / j->opts->group_size;
    }
    for (int round = 0; round < rounds; round++)
        ratios[round] = sides[count - 1].time_s[round] / sides[0].time_s[round];
    m->ratio = quartiles_of(ratios, rounds);
    for (int i = 0; i < count; i++)
        *(i ? &m->baseline : &m->ours) =
            (outcome){ quartiles_of(sides[i].time_s, rounds), sides[i].iterations };
    free(samples);
}

measurement time_contenders(const job *j, const contender *ours, const contender *baseline)
{
    measurement m = { .compared = true };

    time_sides(j, (side[]){ { *ours }, { *baseline } }, 2, &m);
    return m;
}

costs count_contender(const job *j, const contender *who, least_traffic least)
{
    costs c = { 0 };

    if (!j->opts->gpu || !j->places[0].gpu.simulated)
        return c;
    CUgraphExec graph = j->opts->graph_launches ? capture(who, 1, 1) : NULL;

    if (costs_begin()) {
        if (graph)
            gpu_replay(graph);
        else
            who->run(who, 1);
        c = costs_end(least);
        job_wait(j);
    }
    gpu_free_graph(graph);
    return c;
}

static size_t send_size(const workload *work)
{
    return (size_t)send_blocks(work) * block_size(work);
}

static size_t recv_size(const workload *work)
{
    return (size_t)recv_blocks(work) * block_size(work);
}

static uint64_t check_on_host(const contender *who, uint64_t seed)
{
    memset(who->at.recv, POISON, recv_size(&who->work));
    fill_input(&who->work, seed, who->at.send);
    who->run(who, 1);
    return count_wrong(&who->work, seed, who->result);
}

static uint64_t check_on_gpu(const job *j, const contender *who, CUgraphExec graph, uint64_t seed)
{
    const workload *work = &who->work;
    char *copy = allocate(message_size(work) + 1, 1);

    gpu_fill(who->at.recv, POISON, recv_size(work));
    fill_input(work, seed, copy);
    gpu_write(who->at.send, copy, send_size(work));
    team_barrier();
    if (graph)
        gpu_replay(graph);
    else
        who->run(who, 1);
    job_wait(j);
    team_barrier();
    gpu_read(copy, who->result, recv_size(work));

    uint64_t wrong = count_wrong(work, seed, copy);
    free(copy);
    return wrong;
}

/* Runs after the rounds, so that it sees the path that was timed. Each call gets new values, so
 * that nothing left over from an earlier one can pass. */
static void check(const job *j, const contender *who, outcome *out)
{
    static _Thread_local uint64_t seed;

    out->checked = j->opts->checks > 0 && who->result && has_defined_result(&who->work);
    if (!out->checked)
        return;

    CUgraphExec graph = j->opts->graph_launches ? capture(who, 1, 1) : NULL;
    for (int i = 0; i < j->opts->checks; i++)
        out->wrong +=
            j->opts->gpu ? check_on_gpu(j, who, graph, ++seed) : check_on_host(who, ++seed);
    gpu_free_graph(graph);
    out->wrong = team_total(out->wrong);
}

static void fill_for_timing(const options *opts, const contender *who)
{
    char *input = opts->gpu ? allocate(send_size(&who->work) + 1, 1) : who->at.send;

    fill_steady_input(&who->work, input);
    if (opts->gpu) {
        gpu_write(who->at.send, input, send_size(&who->work));
        free(input);
    }
}

static operands operands_in(const job *j, const station *s, const workload *work)
{
    size_t offset = (size_t)j->opts->unalign * types[work->type].size;

    return place_operands(work, (operands){ s->base.send + offset, s->base.recv + offset });
}

static contender contender_at(const job *j, const station *s, const workload *work)
{
    return nccl_contender(work, operands_in(j, s, work), &s->api, s->comm);
}

/* The least that an all-reduce can move: each rank's input is read, and its output written. The
 * first rank of a GPU copies for all on it, so that one stream's time covers them all. */
static void run_copies(const contender *self, int calls)
{
    const job *j = self->context;

    if (job_count_on_gpu(j, j->rank, j->rank) == 0)
        for (int i = calls * job_count_on_gpu(j, j->rank, j->ranks); i > 0; i--)
            gpu_copy(j->baseline.base.recv, j->baseline.base.send, block_size(&self->work));
}

/* False if there is nothing to compare with. */
static bool make_baseline(const job *j, const workload *ours, contender *baseline)
{
    workload work = *ours;
    int kind = j->opts->baseline;

    if (kind == VS_FLOAT) {
        work.type = ncclFloat32;
        work.count = block_size(ours) / sizeof(float);
    }
    if (kind == VS_NONE || work.count == 0 || block_size(&work) != block_size(ours) ||
        !has_defined_result(&work) || (kind == VS_MPI && !mpi_can_run(&work)))
        return false;

    if (kind == VS_COPY)
        *baseline = (contender){ work, j->baseline.base, .run = run_copies, .context = (job *)j };
    else if (is_bare(kind))
        *baseline = bare_contender(j->bare, &work, operands_in(j, &j->baseline, &work));
    else if (kind == VS_MPI)
        *baseline = mpi_contender(&work, operands_in(j, &j->baseline, &work));
    else
        *baseline = contender_at(j, &j->baseline, &work);
    return true;
}

measurement measure(const job *j, const workload *work)
{
    side sides[2] = { 0 };
    measurement m = { .compared = make_baseline(j, work, &sides[1].who) };
    int count = m.compared ? 2 : 1;

    sides[0].who = contender_at(j, &j->ours, work);
    for (int i = 0; i < count; i++)
        fill_for_timing(j->opts, &sides[i].who);
    time_sides(j, sides, count, &m);
    m.counted = count_contender(j, &sides[0].who, least_traffic_of(work));
    for (int i = 0; i < count; i++) {
        check(j, &sides[i].who, i ? &m.baseline : &m.ours);
        nccl_contender_free(&sides[i].who);
    }
    return m;
}
