/* One rank's part in a count of a call's costs. counts.c adds up its bytes, and lockstep.c runs
 * its work in the steps that give the trips. */
#ifndef GPUSIM_COUNT_H
#define GPUSIM_COUNT_H

#include "block.h"
#include "perf/gpusim_counts.h"

#include <stdatomic.h>

typedef struct {
    uint64_t memory, sent, received;
} gpu_traffic;

/* What the ranks share, in a System V segment. All but the atomics is written only in a turn. */
typedef struct {
    unsigned ranks;
    _Atomic uint64_t moves;    /* for each step, a turn of each rank, then a delivery of each */
    _Atomic uint64_t progress; /* rises while some rank's work gets further */
    atomic_bool abandoned;
    uint64_t unfinished_in, in_flight_in; /* the latest step, from 1, after which either was so */
    atomic_bool has_rank[GPUSIM_MAX_DEVICES]; /* by physical device, as below */
    atomic_bool shares_a_gpu;
    bool through_host, multicast;
    gpu_traffic traffic[GPUSIM_MAX_DEVICES];
} job_counts;

typedef struct counter {
    backing *segment;
    job_counts *job;
    unsigned rank;
    int device;
    gpusim_counts counts;

    unsigned unfinished; /* operations */
    bool has_turn, ended;
    unsigned idle_passes;
    uint64_t trips;   /* so far, which is the same on all ranks */
    uint64_t load_at; /* the value of `trips` at which the last load from a peer is answered */
    list stores;      /* to flags of other GPUs, in this turn */
    uint64_t clock_ns;
    uint64_t progress, progress_ns; /* the job's, and when this rank saw it change */
} counter;

/* The calling thread's, between gpusim_count_begin and gpusim_count_end. */
extern _Thread_local counter *this_counter;

/* Free it, if the rank has ended its count and no operation refers to it. */
void counter_release(counter *c);

/* These do nothing for a thread or an operation that is not counted. */
void counts_driver_call(void);
void counts_launch(const operation *launch);
void counts_start_block(block *b);
void counts_copy(const operation *op, CUdeviceptr address, size_t size, bool writes);

/* Whether the work is counted, and the count still goes on. */
static inline bool is_counted(const operation *op)
{
    return op->counter && !op->counter->job->abandoned;
}

/* For the rank's thread: run all ranks' work to its end. False if the count was abandoned. */
bool lockstep_run(counter *c);

/* For the GPUs' thread. The second follows each pass over the operations, and returns whether
 * another should follow at once. */
bool lockstep_holds(const operation *op);
bool lockstep_after_pass(bool moved, bool all_looked);

/* A word of another GPU is about to be written. Other ranks see that one trip later. */
void lockstep_delay_store(counter *c, backing *memory, char *bytes, unsigned size);

/* For the running fiber: wait two trips, and return when they end. */
uint64_t lockstep_await_load(counter *c);

/* A kernel's clock, which stands still during a count. */
uint64_t lockstep_time_ns(void);

#endif
