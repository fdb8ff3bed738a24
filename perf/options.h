/* The command line. */
#ifndef SW_PERF_OPTIONS_H
#define SW_PERF_OPTIONS_H

#include "workload.h"

#include <stdio.h>

enum { EVERY = -1, AUTOMATIC = -1, MAX_ROUNDS = 10000 };

typedef enum { MEMORY_MALLOC, MEMORY_LIBRARY, MEMORY_MIXED, NUM_MEMORIES } memory_kind;
typedef enum { VS_NONE, VS_MPI, VS_MALLOC, VS_FLOAT, VS_UNFUSED, NUM_BASELINES } baseline_kind;
typedef enum { OF_RANK_0, OF_MEAN, OF_FASTEST, OF_SLOWEST, NUM_AVERAGES } average_kind;
typedef enum { REGISTER_NONE, REGISTER_LOCAL, REGISTER_WINDOW } registration_kind;

extern const char *const memory_names[NUM_MEMORIES];
extern const char *const baseline_names[NUM_BASELINES];
extern const char *const average_names[NUM_AVERAGES];

typedef struct {
    collective_id collective;
    bool put, calibrate;   /* in place of a collective */
    bool overlap;          /* likewise */
    bool rmsnorm, sharded; /* the all-reduce is the fused one, in this form */
    int hidden;
    uint64_t min_size, max_size, step_size;
    int step_factor;                  /* 1 to use step_size */
    int type, op, root;               /* or EVERY */
    int iterations, warm_ups, rounds; /* or AUTOMATIC */
    int group_size, checks, cycles, unalign, blocking;
    int average, registration, memory, baseline; /* the enums above */
    bool footprint, timestamps, help;
    const char *json_path, *timeout;
    const char *not_for_put; /* the name of a flag that was given, and that only collectives take */
    const char *not_for_calibrate; /* likewise, any but the timeout */
    const char *not_for_overlap;
    char error[256];
} options;

/* False, with the reason in `error`, if the command line is bad. */
bool options_parse(options *opts, int argc, char **argv);

/* The checks that need the number of ranks. */
bool options_fit(options *opts, int ranks);

/* The name of what is timed. */
const char *options_command(const options *opts);

uint64_t options_next_size(const options *opts, uint64_t size);

void options_print_help(FILE *out);

#endif
