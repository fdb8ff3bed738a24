/* The command line. */
#ifndef SW_PERF_OPTIONS_H
#define SW_PERF_OPTIONS_H

#include "workload.h"

#include <stdio.h>

enum { EVERY = -1, AUTOMATIC = -1, MAX_ROUNDS = 10000, MAX_LISTED = 32 };

typedef enum { MEMORY_MALLOC, MEMORY_LIBRARY, MEMORY_MIXED, NUM_MEMORIES } memory_kind;
typedef enum {
    VS_NONE,
    VS_MPI,
    VS_MALLOC,
    VS_FLOAT,
    VS_UNFUSED,
    VS_COPY,
    VS_NCCL,
    VS_BARE,
    VS_SOCKET,
    NUM_BASELINES
} baseline_kind;
typedef enum { OF_RANK_0, OF_MEAN, OF_FASTEST, OF_SLOWEST, NUM_AVERAGES } average_kind;
typedef enum { REGISTER_NONE, REGISTER_LOCAL, REGISTER_WINDOW } registration_kind;
typedef enum { ROUTING_UNIFORM, ROUTING_SKEWED, NUM_ROUTINGS } routing_kind;
enum { NUM_MODES = 2 }; /* as in sw_moe_mode */

extern const char *const routing_names[NUM_ROUTINGS];
extern const char *const mode_names[NUM_MODES];
extern const char *const memory_names[NUM_MEMORIES];
static inline bool is_bare(int baseline)
{
    return baseline == VS_BARE || baseline == VS_SOCKET;
}

extern const char *const baseline_names[NUM_BASELINES];
extern const char *const average_names[NUM_AVERAGES];

typedef struct command command;

typedef struct {
    int count, values[MAX_LISTED];
} number_list;

typedef struct {
    collective_id collective;
    const command *command; /* in place of a collective, or NULL */
    bool rmsnorm, sharded;  /* the all-reduce is the fused one, in this form */
    int hidden;
    uint64_t min_size, max_size, step_size;
    int step_factor;                  /* 1 to use step_size */
    int type, op, root;               /* or EVERY */
    int iterations, warm_ups, rounds; /* or AUTOMATIC */
    int group_size, checks, cycles, unalign, blocking;
    int average, registration, memory, baseline; /* the enums above */
    bool footprint, timestamps, help;
    const char *json_path, *timeout, *nccl_path;
    bool gpu;          /* the buffers are there */
    int threads, gpus; /* a process has their product as ranks */
    int graph_launches;
    number_list tokens; /* this and the next three lines are for moe */
    int top_k, experts;
    int routing, mode; /* or EVERY */
    bool fp8;
    char error[256];
} options;

/* False, with the reason in `error`, if the command line is bad. */
bool options_parse(options *opts, int argc, char **argv);

/* Put the reason in `error`, and return false. */
__attribute__((format(printf, 2, 3))) bool refuse(options *opts, const char *format, ...);

/* The checks that need the number of ranks. */
bool options_fit(options *opts, int ranks);

/* The name of what is timed. */
const char *options_command(const options *opts);

uint64_t options_next_size(const options *opts, uint64_t size);

void options_print_help(FILE *out);

#endif
