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

typedef struct {
    contender who;
    int iterations, warm_ups;
    double *start_s, *time_s; /* for each round */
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
        if (opts->blocking == 1)
            MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* Returns the time at which this rank finished. */
static double run_round(const options *opts, const side *s, double *start_s)
{
    iterate(opts, &s->who, s->warm_ups);
    MPI_Barrier(MPI_COMM_WORLD);
    *start_s = clock_seconds(CLOCK_MONOTONIC);
    iterate(opts, &s->who, s->iterations);

    double end_s = clock_seconds(CLOCK_MONOTONIC);
    /* A rank that is done must not start the next round's work beside one that is not. */
    MPI_Barrier(MPI_COMM_WORLD);
    return end_s;
}

/* Turn end times into durations. A rank's time runs from the first start on its machine, so
 * neither a root that runs ahead nor a rank that is scheduled late can shorten it. */
static void agree_on_durations(const job *j, double *start_s, double *time_s, int rounds)
{
    int average = j->opts->average;
    MPI_Op op = average == OF_SLOWEST ? MPI_MAX : average == OF_FASTEST ? MPI_MIN : MPI_SUM;
    double weight = average == OF_MEAN ? 1.0 / j->ranks : average != OF_RANK_0 || j->rank == 0;

    MPI_Allreduce(MPI_IN_PLACE, start_s, rounds, MPI_DOUBLE, MPI_MIN, j->node);
    for (int i = 0; i < rounds; i++)
        time_s[i] = weight * fmax(time_s[i] - start_s[i], 1e-9);
    MPI_Allreduce(MPI_IN_PLACE, time_s, rounds, MPI_DOUBLE, op, MPI_COMM_WORLD);
}

/* The slowest rank's time for one round. */
static double trial(const job *j, const side *s)
{
    double start_s, time_s = run_round(j->opts, s, &start_s);

    time_s -= start_s;
    MPI_Allreduce(MPI_IN_PLACE, &time_s, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return fmax(time_s, 1e-9);
}

/* Choose the side's iterations and warm-up, and return how long a round will take. */
static double calibrate(const job *j, side *s)
{
    const options *opts = j->opts;

    s->iterations = 1;
    iterate(opts, &s->who, 1); /* the first call makes plans and connections */

    double time_s = trial(j, s);
    /* One hiccup must not pass for a slow call, so a short round counts at its best of two. */
    while (time_s < LONG_ROUND_S && (time_s = fmin(time_s, trial(j, s))) < ROUND_S / 4 &&
           opts->iterations == AUTOMATIC && s->iterations < MAX_ITERATIONS / 16) {
        s->iterations *= 4;
        time_s = trial(j, s);
    }

    double each_s = time_s / s->iterations;
    s->iterations = opts->iterations != AUTOMATIC
                        ? opts->iterations
                        : (int)fmin(ceil(ROUND_S / each_s), MAX_ITERATIONS);
    s->warm_ups = opts->warm_ups;
    if (s->warm_ups == AUTOMATIC)
        s->warm_ups = each_s < LONG_ROUND_S ? (s->iterations + 7) / 8 : 0;
    return each_s * ((double)s->iterations + s->warm_ups);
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
            s->time_s[round] = run_round(j->opts, s, &s->start_s[round]);
        }
    }
    for (side *s = sides; s < sides + count; s++) {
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

/* Runs after the rounds, so that it sees the path that was timed. Each call gets new values, so
 * that nothing left over from an earlier one can pass. */
static void check(const job *j, const contender *who, outcome *out)
{
    static uint64_t seed;
    const workload *work = &who->work;

    out->checked = j->opts->checks > 0 && has_defined_result(work);
    for (int i = 0; out->checked && i < j->opts->checks; i++) {
        memset(who->at.recv, POISON, (size_t)recv_blocks(work) * block_size(work));
        fill_input(work, ++seed, who->at.send);
        who->run(who, 1);
        out->wrong += count_wrong(work, seed, who->result);
    }
    MPI_Allreduce(MPI_IN_PLACE, &out->wrong, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
}

static operands operands_in(const job *j, const buffer_pair *pair, const workload *work)
{
    size_t offset = (size_t)j->opts->unalign * types[work->type].size;

    return place_operands(work, (operands){ pair->base.send + offset, pair->base.recv + offset });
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

    operands at = operands_in(j, &j->baseline_buffers, &work);
    *baseline = kind == VS_MPI ? mpi_contender(&work, at) : nccl_contender(&work, at, j->comm);
    return true;
}

measurement measure(const job *j, const workload *work)
{
    side sides[2] = { 0 };
    measurement m = { .compared = make_baseline(j, work, &sides[1].who) };
    int count = m.compared ? 2 : 1;

    sides[0].who = nccl_contender(work, operands_in(j, &j->buffers, work), j->comm);
    for (int i = 0; i < count; i++)
        fill_steady_input(&sides[i].who.work, sides[i].who.at.send);
    time_sides(j, sides, count, &m);
    for (int i = 0; i < count; i++) {
        check(j, &sides[i].who, i ? &m.baseline : &m.ours);
        nccl_contender_free(&sides[i].who);
    }
    return m;
}
