/* One table of flags drives parsing and the help text. */
#include "options.h"

#include "base/parse.h"
#include "commands.h"
#include "mpi_calls.h"
#include "team.h"

#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

const char *const routing_names[NUM_ROUTINGS] = { "uniform", "skewed" };
const char *const mode_names[NUM_MODES] = { "throughput", "low_latency" };
const char *const memory_names[NUM_MEMORIES] = { "malloc", "library", "mixed" };
const char *const baseline_names[NUM_BASELINES] = { "none", "mpi",  "malloc", "float", "unfused",
                                                    "copy", "nccl", "bare",   "socket" };
const char *const average_names[NUM_AVERAGES] = { "rank0", "mean", "min", "max" };

#define UNSET_SIZE UINT64_MAX
#define DEFAULT_SIZE (UINT64_C(32) << 20)
#define MAX_SIZE (UINT64_C(1) << 46)

typedef struct flag flag;
struct flag {
    char letter;
    const char *name;
    bool (*parse)(const flag *self, const char *text, options *opts);
    size_t field;
    int least, most;
    const char *expects; /* for an error; NULL means a number from `least` to `most` */
    const char *help;    /* NULL for a flag that can change nothing here */
};

#define FIELD(name) offsetof(options, name)
#define VALUE(type) (*(type *)((char *)opts + self->field))

static bool parse_size(const flag *self, const char *text, options *opts)
{
    return sw_parse_size(text, &VALUE(uint64_t)) && VALUE(uint64_t) >= (uint64_t)self->least &&
           VALUE(uint64_t) <= MAX_SIZE;
}

static bool read_number(const flag *self, const char *text, int *number)
{
    uint64_t value;

    if (!sw_parse_count(text, &value) || value < (uint64_t)self->least ||
        value > (uint64_t)self->most)
        return false;
    *number = (int)value;
    return true;
}

static bool parse_number(const flag *self, const char *text, options *opts)
{
    return read_number(self, text, &VALUE(int));
}

/* A flag of nccl-tests, with a value that asks for what happens here anyway. */
static bool parse_inert(const flag *self, const char *text, options *opts)
{
    int unused;

    (void)opts;
    return read_number(self, text, &unused);
}

static bool parse_switch(const flag *self, const char *text, options *opts)
{
    return sw_parse_bool(text, &VALUE(bool));
}

static bool parse_path(const flag *self, const char *text, options *opts)
{
    VALUE(const char *) = text;
    return text[0] != '\0';
}

static bool parse_timeout(const flag *self, const char *text, options *opts)
{
    uint64_t ns;

    if (!sw_parse_duration(text, 1000000000, &ns))
        return false;
    VALUE(const char *) = ns ? text : NULL;
    return true;
}

static bool says_all(const char *text)
{
    return sw_parse_word(text, (const char *const[]){ "all" }, 1) == 0;
}

static bool parse_type(const flag *self, const char *text, options *opts)
{
    VALUE(int) = says_all(text) ? EVERY : find_type(text);
    return says_all(text) || VALUE(int) >= 0;
}

static bool parse_op(const flag *self, const char *text, options *opts)
{
    VALUE(int) = says_all(text) ? EVERY : find_op(text);
    return says_all(text) || VALUE(int) >= 0;
}

static bool parse_root(const flag *self, const char *text, options *opts)
{
    VALUE(int) = EVERY;
    return says_all(text) || strcmp(text, "-1") == 0 || parse_number(self, text, opts);
}

static bool parse_average(const flag *self, const char *text, options *opts)
{
    VALUE(int) = sw_parse_word(text, average_names, NUM_AVERAGES);
    return VALUE(int) >= 0 || parse_number(self, text, opts);
}

/* In nccl-tests, --memory is the long form of -M. */
static bool parse_memory(const flag *self, const char *text, options *opts)
{
    int kind = sw_parse_word(text, memory_names, NUM_MEMORIES);

    if (kind >= 0)
        VALUE(int) = kind;
    return kind >= 0 || sw_parse_bool(text, &opts->footprint);
}

static bool parse_baseline(const flag *self, const char *text, options *opts)
{
    VALUE(int) = find_type(text) == ncclFloat32
                     ? VS_FLOAT
                     : sw_parse_word(text, baseline_names, NUM_BASELINES);
    return VALUE(int) >= 0;
}

static bool parse_list(const flag *self, const char *text, options *opts)
{
    number_list *list = &VALUE(number_list);
    const char *item;
    char word[32];

    list->count = 0;
    for (size_t length; (length = sw_next_item(&text, &item));)
        if (list->count == MAX_LISTED || !sw_copy_trimmed(word, sizeof word, item, length) ||
            !read_number(self, word, &list->values[list->count++]))
            return false;
    return list->count > 0;
}

static bool parse_routing(const flag *self, const char *text, options *opts)
{
    VALUE(int) = says_all(text) ? EVERY : sw_parse_word(text, routing_names, NUM_ROUTINGS);
    return says_all(text) || VALUE(int) >= 0;
}

static bool parse_mode(const flag *self, const char *text, options *opts)
{
    static const char *const spellings[NUM_MODES] = { "throughput|normal", "lowlatency|ll" };

    VALUE(int) = says_all(text) ? EVERY : sw_parse_word(text, spellings, NUM_MODES);
    return says_all(text) || VALUE(int) >= 0;
}

#define A_SIZE "a size up to 64T, such as 8, 4K or 128MiB"
#define MANY 1000000000
#define NO_DEVICE_API "0: NCCL's device API and its policies are not supported"
#define BY_ROUND "0: calls are timed in rounds, whose quartiles are in the JSON"

static const flag flags[] = {
    { 'b', "minbytes", parse_size, FIELD(min_size), 0, 0, A_SIZE, "first size (32M)" },
    { 'e', "maxbytes", parse_size, FIELD(max_size), 0, 0, A_SIZE, "last size (32M)" },
    { 'i', "stepbytes", parse_size, FIELD(step_size), 1, 0, "a size above 0, such as 1M",
      "step between sizes (1M)" },
    { 'f', "stepfactor", parse_number, FIELD(step_factor), 1, 65536, NULL,
      "factor between sizes, in place of a step" },
    { 'd', "datatype", parse_type, FIELD(type), 0, 0,
      "int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, f8e5m2 or "
      "all",
      "one of NCCL's types, or all (float)" },
    { 'o', "op", parse_op, FIELD(op), 0, 0, "sum, prod, max, min, avg, mulsum or all",
      "sum, prod, max, min, avg, mulsum or all (sum)" },
    { 'r', "root", parse_root, FIELD(root), 0, MANY, "a rank or all", "a rank, or all (0)" },
    { 'n', "iters", parse_number, FIELD(iterations), 1, MANY, NULL,
      "iterations in a round (enough for 2 ms)" },
    { 'w', "warmup_iters", parse_number, FIELD(warm_ups), 0, MANY, NULL,
      "iterations before each round (an eighth as many)" },
    { 'm', "agg_iters", parse_number, FIELD(group_size), 1, 65536, NULL,
      "calls in an iteration, as one group (1)" },
    { 0, "rounds", parse_number, FIELD(rounds), 1, MAX_ROUNDS, NULL,
      "rounds at each size (enough for 0.1 s, and 7 or more)" },
    { 'c', "check", parse_number, FIELD(checks), 0, MANY, NULL, "checked calls at each size (1)" },
    { 'N', "run_cycles", parse_number, FIELD(cycles), 0, MANY, NULL,
      "repeats of the whole table; 0 is endless (1)" },
    { 'a', "average", parse_average, FIELD(average), 0, 3, NULL,
      "a round's time: 0 rank 0's, 1 mean, 2 fastest, 3 slowest (3)" },
    { 'z', "blocking", parse_number, FIELD(blocking), 0, 2,
      "0, 1 or 2: a barrier cannot be left out of a round's time",
      "1 ends each iteration with a barrier (0)" },
    { 'u', "unalign", parse_number, FIELD(unalign), 0, MANY, NULL,
      "offset of both buffers, in elements (0)" },
    { 'R', "local_register", parse_number, FIELD(registration), 0, 2, NULL,
      "register the buffers: 1 locally, 2 as windows (0)" },
    { 'T', "timeout", parse_timeout, FIELD(timeout), 0, 0, "a time, such as 30 or 2m",
      "longest wait for a peer, in seconds (SW_TIMEOUT)" },
    { 'S', "report_timestamps", parse_switch, FIELD(timestamps), 0, 0, "0 or 1",
      "1 ends each row with the time of day (0)" },
    { 'M', "footprint", parse_switch, FIELD(footprint), 0, 0, "0 or 1",
      "1 reports shared memory, and CPU use when idle (0)" },
    { 0, "gpu", parse_switch, FIELD(gpu), 0, 0, "0 or 1", "1 puts the buffers on GPUs (0)" },
    { 't', "nthreads", parse_number, FIELD(threads), 1, MAX_THREADS, NULL,
      "ranks in a process, as threads; they may share a GPU (1)" },
    { 'g', "ngpus", parse_number, FIELD(gpus), 1, MAX_THREADS, NULL,
      "GPUs for each of -t, with a rank on each (1)" },
    { 'G', "cudagraph", parse_number, FIELD(graph_launches), 0, 1000, NULL,
      "capture a round as a graph, and launch it so often (0)" },
    { 0, "nccl", parse_path, FIELD(nccl_path), 0, 0, "the path of a libnccl.so.2",
      "also time this NCCL library, on GPUs" },
    { 0, "memory", parse_memory, FIELD(memory), 0, 0, "malloc, library or mixed",
      "malloc, library (ncclMemAlloc), or mixed: rank 0 on malloc" },
    { 0, "vs", parse_baseline, FIELD(baseline), 0, 0, "mpi, malloc, float, copy, bare or socket",
      "also time mpi, malloc, float, the GPU's copy, or a bare loop (TCP: socket)" },
    { 0, "hidden", parse_number, FIELD(hidden), 1, 1 << 24, NULL,
      "elements in a row, for rmsnorm, overlap (4096) and moe (7168)" },
    { 0, "sharded", parse_switch, FIELD(sharded), 0, 0, "0 or 1",
      "1 shards the residual, for rmsnorm (0)" },
    { 'J', "json", parse_path, FIELD(json_path), 0, 0, "a file name", "write JSON to this file" },
    { 0, "output_file", parse_path, FIELD(json_path), 0, 0, "a file name", "the same as --json" },
    { 0, "tokens", parse_list, FIELD(tokens), 1, 1 << 20,
      "numbers from 1 to 1048576, separated by commas", "tokens of each rank (128,4096)" },
    { 0, "top_k", parse_number, FIELD(top_k), 1, 32, NULL, "experts for each token (8)" },
    { 0, "experts", parse_number, FIELD(experts), 1, 65536, NULL, "experts in all (256)" },
    { 0, "routing", parse_routing, FIELD(routing), 0, 0, "uniform, skewed or all",
      "uniform, skewed or all (all)" },
    { 0, "mode", parse_mode, FIELD(mode), 0, 0, "throughput, low_latency or all",
      "throughput, low_latency or all (throughput)" },
    { 0, "fp8", parse_switch, FIELD(fp8), 0, 0, "0 or 1", "1 dispatches in FP8 (0)" },
    { 'p', "parallel_init", parse_inert, 0, 0, 1 },
    { 'y', "stream_null", parse_inert, 0, 0, 1 },
    { 'C', "report_cputime", parse_inert, 0, 0, 0, "0: the time of a launch is not measured" },
    { 'x', "cta_policy", parse_inert, 0, 0, 0, NO_DEVICE_API },
    { 'D', "device_implementation", parse_inert, 0, 0, 0, NO_DEVICE_API },
    { 'V', "device_cta_count", parse_inert, 0, 0, 0, NO_DEVICE_API },
    { 'I', "per_iter_timing", parse_inert, 0, 0, 0, BY_ROUND },
    { 'K', "per_iter_skip", parse_inert, 0, 0, 0, BY_ROUND },
};

enum { NUM_FLAGS = sizeof flags / sizeof *flags, FIRST_LONG_CODE = 256 };

bool refuse(options *opts, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(opts->error, sizeof opts->error, format, arguments);
    va_end(arguments);
    return false;
}

static int code_of(int index)
{
    return flags[index].letter ? flags[index].letter : FIRST_LONG_CODE + index;
}

static bool apply_flag(options *opts, int code, const char *text, bool *given)
{
    const flag *f = flags;
    char name[48];

    while (code_of((int)(f - flags)) != code)
        f++;
    given[f - flags] = true;
    if (f->parse(f, text, opts))
        return true;
    if (f->letter)
        snprintf(name, sizeof name, "-%c (--%s)", f->letter, f->name);
    else
        snprintf(name, sizeof name, "--%s", f->name);
    if (f->expects)
        return refuse(opts, "%s is \"%.40s\"; expected %s", name, text, f->expects);
    return refuse(opts, "%s is \"%.40s\"; expected a whole number from %d to %d", name, text,
                  f->least, f->most);
}

/* Leaves the other arguments from argv[optind] on. */
static bool parse_flags(options *opts, int argc, char **argv, bool *given)
{
    struct option longs[NUM_FLAGS + 2] = { [NUM_FLAGS] = { "help", no_argument, NULL, 'h' } };
    char letters[2 * NUM_FLAGS + 3] = ":h", *end = letters + 2;

    for (int i = 0; i < NUM_FLAGS; i++) {
        longs[i] = (struct option){ flags[i].name, required_argument, NULL, code_of(i) };
        if (flags[i].letter) {
            *end++ = flags[i].letter;
            *end++ = ':';
        }
    }
    for (int code; (code = getopt_long(argc, argv, letters, longs, NULL)) != -1;) {
        if (code == 'h')
            opts->help = true;
        else if (code == ':')
            return refuse(opts, "%s needs a value", argv[optind - 1]);
        else if (code == '?' && optopt)
            return refuse(opts, "unknown flag -%c", optopt);
        else if (code == '?')
            return refuse(opts, "unknown flag %s", argv[optind - 1]);
        else if (!apply_flag(opts, code, optarg, given))
            return false;
    }
    return true;
}

static bool settle_sizes(options *opts)
{
    if (opts->min_size == UNSET_SIZE)
        opts->min_size = opts->max_size < DEFAULT_SIZE ? opts->max_size : DEFAULT_SIZE;
    if (opts->max_size == UNSET_SIZE)
        opts->max_size = opts->min_size > DEFAULT_SIZE ? opts->min_size : DEFAULT_SIZE;
    if (opts->min_size > opts->max_size)
        return refuse(opts, "the first size (-b %s) is above the last (-e %s)",
                      sw_format_size(opts->min_size).text, sw_format_size(opts->max_size).text);
    return true;
}

/* Scripts for nccl-tests pass one set of flags to every collective, so those that a collective
 * has no use for are dropped, as they are there. */
static void drop_unused(options *opts)
{
    if (!collectives[opts->collective].reduces)
        opts->op = OP_SUM;
    if (!has_root(opts->collective))
        opts->root = 0;
}

/* A flag that has a meaning only on GPUs stands for --gpu 1 too. */
static bool settle_gpus(options *opts)
{
    if (opts->nccl_path && opts->baseline != VS_NONE && opts->baseline != VS_NCCL)
        return refuse(opts, "--nccl is the baseline, so leave out --vs %s",
                      baseline_names[opts->baseline]);
    if (opts->nccl_path)
        opts->baseline = VS_NCCL;
    else if (opts->baseline == VS_NCCL)
        return refuse(opts, "--vs nccl needs --nccl, with the path of NVIDIA's libnccl.so.2");
    opts->gpu |=
        opts->gpus > 1 || opts->graph_launches || opts->nccl_path || opts->baseline == VS_COPY;
    if (opts->graph_launches && opts->blocking)
        return refuse(opts, "-z waits for each call, which a graph (-G) cannot");
    if (opts->baseline == VS_COPY &&
        (opts->collective != ALL_REDUCE || opts->average != OF_SLOWEST))
        return refuse(opts, "--vs copy is for all_reduce, and the slowest rank's time (-a 3)");
    return true;
}

static bool settle_ranks(options *opts)
{
    int ranks = opts->threads * opts->gpus;
    char mpi[64];

    if (ranks > MAX_THREADS)
        return refuse(opts, "-t and -g give a process %d ranks; the most is %d", ranks,
                      MAX_THREADS);
    if ((ranks > 1 || opts->gpu) && (opts->baseline == VS_MPI || opts->footprint))
        return refuse(opts, "--vs mpi and -M need host memory, and a process for each rank");
    if (opts->baseline == VS_MPI && !describe_mpi(mpi, sizeof mpi))
        return refuse(opts, "this sw-perf was built without MPI; leave out --vs mpi");
    return true;
}

static bool settle_baseline(options *opts)
{
    if (opts->memory == AUTOMATIC)
        opts->memory = opts->baseline == VS_MALLOC || (opts->gpu && opts->registration)
                           ? MEMORY_LIBRARY
                           : MEMORY_MALLOC;
    if (opts->baseline == VS_MALLOC && opts->memory == MEMORY_MALLOC)
        return refuse(opts, "--vs malloc needs --memory library or mixed");
    if (is_bare(opts->baseline) && (opts->collective != ALL_REDUCE || opts->rmsnorm || opts->gpu ||
                                    opts->type != ncclFloat32 || opts->op != OP_SUM))
        return refuse(opts, "the bare loop is an all_reduce of float sums in host memory");
    if (opts->baseline != VS_MPI || !collectives[opts->collective].reduces)
        return true;
    if (opts->type != EVERY && !mpi_reduces_type((ncclDataType_t)opts->type))
        return refuse(opts, "MPI cannot reduce %s; try --vs float", types[opts->type].name);
    if (opts->op != EVERY && !mpi_has_op((op_id)opts->op))
        return refuse(opts, "MPI has no operator %s; leave out --vs mpi", op_names[opts->op]);
    return true;
}

/* Sizes are whole rows, and by default go from 1 to 4,096 of them. */
static bool settle_rmsnorm(options *opts)
{
    if (opts->type != ncclFloat32 && opts->type != ncclBfloat16 && opts->type != ncclFloat16)
        return refuse(opts, "rmsnorm takes -d float, bfloat16 or half");
    if (opts->op != OP_SUM || opts->baseline == VS_MALLOC || opts->baseline == VS_FLOAT ||
        opts->baseline == VS_COPY || opts->baseline == VS_NCCL || opts->nccl_path || opts->unalign)
        return refuse(opts, "rmsnorm takes no -o or -u, and only --vs unfused or mpi");
    if (opts->baseline == VS_NONE)
        opts->baseline = VS_UNFUSED;

    uint64_t row_size = (uint64_t)opts->hidden * types[opts->type].size;
    if (opts->min_size == UNSET_SIZE && opts->step_factor == 1)
        opts->step_factor = 2;
    if (opts->min_size == UNSET_SIZE || opts->min_size < row_size)
        opts->min_size = row_size;
    if (opts->max_size == UNSET_SIZE)
        opts->max_size = opts->min_size > 4096 * row_size ? opts->min_size : 4096 * row_size;
    if (opts->max_size < row_size)
        return refuse(opts, "-e is less than one row, which is %s", sw_format_size(row_size).text);
    return true;
}

static bool settle_fusion(options *opts)
{
    if (!opts->rmsnorm && (opts->sharded || opts->baseline == VS_UNFUSED))
        return refuse(opts, "--sharded and --vs unfused are for rmsnorm");
    if (!opts->rmsnorm && !opts->command && opts->hidden)
        return refuse(opts, "--hidden is for rmsnorm, overlap and moe");
    if (!opts->hidden)
        opts->hidden = opts->command && opts->command->hidden ? opts->command->hidden : 4096;
    if (opts->command && opts->command->one_size && opts->max_size == UNSET_SIZE)
        opts->max_size = opts->min_size;
    return !opts->rmsnorm || settle_rmsnorm(opts);
}

static bool is_among(const char *cursor, const flag *f)
{
    const char *item;

    for (size_t length; (length = sw_next_item(&cursor, &item));)
        if (length == strlen(f->name) && !strncmp(item, f->name, length))
            return true;
    return false;
}

/* NULL stands for a collective. */
static bool takes(const command *c, const flag *f)
{
    return c ? is_among(c->flags, f) : !is_among("tokens top_k experts routing mode fp8", f);
}

static const command *find_command(const char *word)
{
    for (const command *c = commands; c->name; c++)
        if (sw_parse_word(word, &c->name, 1) == 0)
            return c;
    return NULL;
}

bool options_parse(options *opts, int argc, char **argv)
{
    bool given[NUM_FLAGS] = { false };

    *opts = (options){
        .min_size = UNSET_SIZE,
        .max_size = UNSET_SIZE,
        .step_size = 1 << 20,
        .step_factor = 1,
        .type = ncclFloat32,
        .iterations = AUTOMATIC,
        .warm_ups = AUTOMATIC,
        .rounds = AUTOMATIC,
        .group_size = 1,
        .threads = 1,
        .gpus = 1,
        .checks = 1,
        .cycles = 1,
        .average = OF_SLOWEST,
        .memory = AUTOMATIC,
        .routing = EVERY,
    };
    if (!parse_flags(opts, argc, argv, given))
        return false;
    if (opts->help)
        return true;
    if (optind == argc)
        return refuse(opts, "name a collective, such as all_reduce");

    opts->command = find_command(argv[optind]);
    opts->rmsnorm = sw_parse_word(argv[optind], (const char *const[]){ "rmsnorm" }, 1) == 0;
    int collective = opts->rmsnorm   ? ALL_REDUCE
                     : opts->command ? SENDRECV
                                     : find_collective(argv[optind]);
    if (collective < 0)
        return refuse(opts, "unknown collective \"%.40s\"", argv[optind]);
    for (int i = 0; i < NUM_FLAGS; i++)
        if (given[i] && !takes(opts->command, &flags[i]))
            return refuse(opts, "%.40s does not take --%s", argv[optind], flags[i].name);
    if (!settle_fusion(opts))
        return false;
    if (optind + 1 < argc)
        return refuse(opts, "unexpected argument \"%.40s\"", argv[optind + 1]);
    if (opts->cycles == 0 && opts->json_path)
        return refuse(opts, "-N 0 never ends, so it would never write the JSON file");
    opts->collective = (collective_id)collective;
    drop_unused(opts);
    return settle_sizes(opts) && settle_gpus(opts) && settle_ranks(opts) && settle_baseline(opts);
}

bool options_fit(options *opts, int ranks)
{
    workload largest = { opts->collective, opts->type == EVERY ? ncclInt8 : opts->type,
                         .ranks = ranks };

    if (opts->command)
        return !opts->command->fits || opts->command->fits(opts, ranks);
    if (opts->root >= ranks)
        return refuse(opts, "-r (--root) is %d, but the ranks are 0 to %d", opts->root, ranks - 1);
    workload_resize(&largest, opts->max_size);
    if (opts->baseline == VS_MPI && largest.count > INT_MAX)
        return refuse(opts, "MPI takes at most %d elements; lower -e or leave out --vs mpi",
                      INT_MAX);
    return true;
}

const char *options_command(const options *opts)
{
    if (opts->rmsnorm)
        return opts->sharded ? "rmsnorm_sharded" : "rmsnorm";
    return collectives[opts->collective].name;
}

uint64_t options_next_size(const options *opts, uint64_t size)
{
    if (opts->step_factor == 1)
        return size + opts->step_size;
    return size ? size * (uint64_t)opts->step_factor : 1;
}

void options_print_help(FILE *out)
{
    fputs("usage: [mpirun -n RANKS] sw-perf COLLECTIVE [FLAG VALUE]...\n\n"
          "Times a collective through the NCCL API and checks its results. The collectives:\n ",
          out);
    for (int i = 0; i < NUM_COLLECTIVES; i++)
        fprintf(out, " %s", collectives[i].name);
    fputs(
        "\n\nsw-perf rmsnorm times sw_all_reduce_rmsnorm beside an all-reduce and sw_rmsnorm, on\n"
        "1 to 4,096 rows unless -b or -e gives bytes.\n\n",
        out);
    for (const command *c = commands; c->name; c++)
        fprintf(out, "sw-perf %s %s. Its flags:\n  %s\n\n", c->name, c->help, c->flags);
    for (const flag *f = flags; f < flags + NUM_FLAGS; f++) {
        char letter[] = { '-', f->letter, ',', '\0' };

        if (f->help)
            fprintf(out, "  %3s --%-18s %s\n", f->letter ? letter : "", f->name, f->help);
    }
    fputs("\nThe other flags of nccl-tests take only values that change nothing, such as -x 0.\n"
          "Example: mpirun -n 2 sw-perf all_reduce -b 8 -e 128M -f 2 --vs mpi\n"
          "On GPUs: sw-perf all_reduce -b 1K -e 1G -f 4 -g 8 -G 1 --nccl PATH/libnccl.so.2\n",
          out);
}
