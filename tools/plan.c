/* What the library's own selection picks for a call on a described machine. */
#include "commands.h"
#include "json.h"

#include "algorithms/query.h"
#include "base/parse.h"
#include "fusion/arguments.h"
#include "fusion/gpu.h"
#include "gpu/kernels/slot_sets.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <switchyard/comm.h>

#define MAX_SIZE (UINT64_C(1) << 46)

typedef struct {
    sw_collective collective;
    sw_type type;
    sw_op op;
    uint64_t size;
    int ranks, nodes, domains, cores, rank, root;
    int hidden; /* not 0 for an all-reduce with RMSNorm */
    bool gpu, json;
} query;

static sw_status parse_collective(const char *text, sw_collective *collective)
{
    static const char *const words[SW_NUM_COLLECTIVES] = {
        [SW_ALL_REDUCE] = "allreduce", [SW_REDUCE_SCATTER] = "reducescatter",
        [SW_ALL_GATHER] = "allgather", [SW_BROADCAST] = "broadcast|bcast",
        [SW_REDUCE] = "reduce",        [SW_ALL_TO_ALL] = "alltoall",
        [SW_GATHER] = "gather",        [SW_SCATTER] = "scatter",
        [SW_BARRIER] = "barrier",
    };
    int index = sw_parse_word(text, words, SW_NUM_COLLECTIVES);

    if (index < 0)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the collective is \"%s\"; expected all_reduce, reduce_scatter, all_gather, "
                       "broadcast, reduce, all_to_all, gather, scatter or barrier",
                       text);
    *collective = (sw_collective)index;
    return SW_OK;
}

static sw_status parse_type(const char *text, sw_type *type)
{
    int index = sw_parse_word(text, sw_type_names, SW_NUM_TYPES);

    if (index < 0)
        return sw_fail(SW_ERR_ARGUMENT,
                       "--type is \"%s\"; expected a type, such as fp32, bf16 or int32", text);
    *type = (sw_type)index;
    return SW_OK;
}

static sw_status parse_op(const char *text, sw_op *op)
{
    int index = sw_parse_word(text, sw_op_names, SW_NUM_OPS);

    if (index < 0)
        return sw_fail(SW_ERR_ARGUMENT,
                       "--op is \"%s\"; expected an operator, such as sum, avg or max", text);
    *op = (sw_op)index;
    return SW_OK;
}

static sw_status parse_number(const char *name, const char *text, int least, int *number)
{
    uint64_t value;

    if (!sw_parse_count(text, &value) || value < (uint64_t)least || value > SW_MAX_RANKS)
        return sw_fail(SW_ERR_ARGUMENT, "--%s is \"%s\"; expected a whole number from %d to %d",
                       name, text, least, SW_MAX_RANKS);
    *number = (int)value;
    return SW_OK;
}

static sw_status parse_flag(query *q, int code, const char *word)
{
    switch (code) {
    case 's':
        if (sw_parse_size(optarg, &q->size) && q->size <= MAX_SIZE)
            return SW_OK;
        return sw_fail(SW_ERR_ARGUMENT, "--size is \"%s\"; expected up to 64T, such as 8 or 1MiB",
                       optarg);
    case 't':
        return parse_type(optarg, &q->type);
    case 'o':
        return parse_op(optarg, &q->op);
    case 'g':
        q->gpu = true;
        return SW_OK;
    case 'h':
        return parse_number("rmsnorm", optarg, 1, &q->hidden);
    case 'n':
        return parse_number("ranks", optarg, 1, &q->ranks);
    case 'N':
        return parse_number("nodes", optarg, 1, &q->nodes);
    case 'd':
        return parse_number("domains", optarg, 1, &q->domains);
    case 'c':
        return parse_number("cores", optarg, 1, &q->cores);
    case 'r':
        return parse_number("rank", optarg, 0, &q->rank);
    case 'R':
        return parse_number("root", optarg, 0, &q->root);
    case ':':
        return sw_fail(SW_ERR_ARGUMENT, "%s needs a value", word);
    default:
        if (optopt)
            return sw_fail(SW_ERR_ARGUMENT, "unknown flag -%c (see --help)", optopt);
        return sw_fail(SW_ERR_ARGUMENT, "unknown flag %s (see --help)", word);
    }
}

static sw_status parse_query(query *q, int argc, char **argv)
{
    static const struct option flags[] = {
        { "size", required_argument, NULL, 's' },    { "ranks", required_argument, NULL, 'n' },
        { "nodes", required_argument, NULL, 'N' },   { "domains", required_argument, NULL, 'd' },
        { "type", required_argument, NULL, 't' },    { "cores", required_argument, NULL, 'c' },
        { "rank", required_argument, NULL, 'r' },    { "root", required_argument, NULL, 'R' },
        { "op", required_argument, NULL, 'o' },      { "gpu", no_argument, NULL, 'g' },
        { "rmsnorm", required_argument, NULL, 'h' }, { NULL },
    };

    *q = (query){
        .type = SW_F32, .size = 1 << 20, .ranks = 2, .nodes = 1, .domains = 1, .cores = SW_MAX_RANKS
    };
    for (int code; (code = getopt_long(argc, argv, ":", flags, NULL)) != -1;) {
        sw_status status = parse_flag(q, code, argv[optind - 1]);
        if (status != SW_OK)
            return status;
    }
    if (optind + 1 < argc)
        return sw_fail(SW_ERR_ARGUMENT, "unexpected argument \"%s\"", argv[optind + 1]);
    if (q->nodes > q->ranks)
        return sw_fail(SW_ERR_ARGUMENT, "--nodes is %d, more than the %d ranks", q->nodes,
                       q->ranks);
    if (q->domains > q->ranks / q->nodes)
        return sw_fail(SW_ERR_ARGUMENT, "--domains is %d, more than the %d ranks of a node",
                       q->domains, q->ranks / q->nodes);
    return parse_collective(optind < argc ? argv[optind] : "", &q->collective);
}

static int divide_up(int a, int b)
{
    return (a + b - 1) / b;
}

/* Ranks fill the nodes and domains in order. Without shared memory, each rank is a node of its own.
 */
static sw_topology describe_machine(const sw_settings *settings, const query *q)
{
    static int node[SW_MAX_RANKS], domain[SW_MAX_RANKS];
    int node_count = settings->transports >> SW_TRANSPORT_SHM & 1 ? q->nodes : q->ranks;

    for (int rank = 0; rank < q->ranks; rank++) {
        node[rank] = (int)((int64_t)rank * node_count / q->ranks);
        domain[rank] = (int)((int64_t)rank * q->nodes * q->domains / q->ranks);
    }
    return (sw_topology){
        .size = q->ranks,
        .node_count = node_count,
        .node = node,
        .domain = domain,
        .domain_rate = settings->domain_rate,
        .crowding = divide_up(divide_up(q->ranks, q->nodes), q->cores),
        .shm = { settings->shm_latency_ns, settings->shm_rate },
        .net = { settings->net_latency_ns, settings->net_rate },
        .max_peers = (int)settings->max_peers,
        .slot_size =
            settings->slot_size ? settings->slot_size : sw_default_slot_size(q->ranks, node_count),
    };
}

/* Each rank has an H100, with a driver and a switch that can do all that the settings allow. */
static sw_gpu_machine describe_gpus(const sw_settings *settings, const sw_topology *topology)
{
    enum { SM_COUNT = 132, DRIVER_VERSION = 13000 };
    static sw_gpu_properties gpus[SW_MAX_RANKS];
    bool nvlink = settings->transports & SW_TRANSPORTS_NVLINK && !settings->p2p_disable;

    for (int rank = 0; rank < topology->size; rank++) {
        bool joins = nvlink && rank && topology->node[rank] == topology->node[rank - 1] &&
                     topology->domain[rank] == topology->domain[rank - 1];

        gpus[rank] = (sw_gpu_properties){
            .sm_count = SM_COUNT,
            .domain = joins ? gpus[rank - 1].domain : rank,
            .sharers = 1,
            .gpudirect = settings->gpudirect && topology->node_count > 1,
        };
    }
    sw_gpu_limits limits = sw_gpu_limits_of(settings, topology, gpus, DRIVER_VERSION);
    limits.multicast &= settings->multicast && settings->gpu_vmm;
    return sw_gpu_machine_of(settings, topology, gpus, &limits);
}

/* A call with no buffers, which selection does not read. */
static sw_status describe_call(const query *q, sw_call *call, sw_norm_epilogue *epilogue)
{
    bool whole = q->collective == SW_ALL_REDUCE || q->collective == SW_BROADCAST ||
                 q->collective == SW_REDUCE;
    uint64_t row_size = (uint64_t)q->hidden * sw_type_sizes[q->type];

    *call = (sw_call){
        .collective = q->collective,
        .type = q->type,
        .op = q->op,
        .root = q->root,
        .size = whole ? q->size : q->size / (uint64_t)q->ranks,
    };
    if (!q->hidden)
        return SW_OK;
    if (q->collective != SW_ALL_REDUCE || q->op != SW_SUM || q->size % row_size)
        return sw_fail(SW_ERR_ARGUMENT,
                       "--rmsnorm needs an all_reduce that sums whole rows of %" PRIu64 " bytes",
                       row_size);
    epilogue->norm = (sw_norm){
        .type = q->type,
        .tokens = q->size / row_size,
        .hidden = (uint64_t)q->hidden,
        .row_size = row_size,
    };
    call->epilogue = &epilogue->base;
    call->attributes = SW_NORM_KIND * SW_ATTRIBUTE_KIND;
    return SW_OK;
}

/* What selection weighed, and what it chose. */
typedef struct {
    sw_candidate candidates[SW_GPU_MAX_CANDIDATES];
    int count;
    sw_choice choice;
} outcome;

static void print_outcome(const outcome *o)
{
    printf("  %-28s %16s %10s\n", "algorithm", "predicted (us)", "chunk");
    for (const sw_candidate *c = o->candidates; c < o->candidates + o->count; c++) {
        const char *note = c->chosen ? "chosen" : c->excluded;
        char name[64];

        snprintf(name, sizeof name, "%s %s", sw_algo_names[c->algo], c->variant ? c->variant : "");
        printf("  %-28s %16.2f %10s%s%s\n", name, (double)c->predicted_ns / 1e3,
               c->chunk_size ? sw_format_size(c->chunk_size).text : "-", note ? "  " : "",
               note ? note : "");
    }
    puts("\nTimes are predicted by the cost model, not measured.\n");
    if (o->choice.plan)
        sw_plan_print(o->choice.plan, stdout);
    else
        puts("The chosen kernel is written by hand, so there is no plan to show.");
}

static void put_outcome(const query *q, const sw_topology *topology, const outcome *o)
{
    json_begin();
    json_text("collective", sw_collective_names[q->collective]);
    json_number("size", q->size);
    json_number("ranks", (uint64_t)q->ranks);
    json_number("nodes", (uint64_t)topology->node_count);
    json_bool("gpu", q->gpu);
    json_open("candidates", '[');
    for (const sw_candidate *c = o->candidates; c < o->candidates + o->count; c++) {
        json_open(NULL, '{');
        json_text("algorithm", sw_algo_names[c->algo]);
        json_text("variant", c->variant);
        json_number("predicted_ns", c->predicted_ns);
        json_number("chunk_size", c->chunk_size);
        json_bool("chosen", c->chosen);
        json_text("excluded", c->excluded);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

static void print_call(const query *q, const sw_topology *topology)
{
    printf("%s%s of %" PRIu64 " bytes%s: ranks %d, nodes %d, ", sw_collective_names[q->collective],
           q->hidden ? "_rmsnorm" : "", q->size, q->gpu ? " on GPUs" : "", q->ranks,
           topology->node_count);
}

static sw_status explain_host(const sw_settings *settings, const sw_topology *topology,
                              const query *q, const sw_call *call)
{
    sw_query asked = sw_query_of(settings, topology->node_count, call);
    sw_selector *selector;
    outcome o;
    sw_status status =
        sw_selector_create(&selector, topology, q->rank, settings->algo, settings->reproducible);

    if (!status && !(status = sw_select(selector, asked, &o.choice)) &&
        !(status = sw_select_explain(selector, asked, o.candidates, &o.count))) {
        if (q->json) {
            put_outcome(q, topology, &o);
        } else {
            print_call(q, topology);
            printf("ranks for each core %d, slots of %s\n\n", topology->crowding,
                   sw_format_size(topology->slot_size).text);
            print_outcome(&o);
        }
    }
    sw_selector_free(selector);
    return status;
}

static sw_status explain_slots(sw_gpu_selector *const *selectors, const query *q,
                               const sw_call *call)
{
    sw_slot_choice choice;
    outcome o;
    sw_status status = sw_select_slots(selectors, call, &choice);

    if (status ||
        (status = sw_gpu_select_explain(selectors[choice.set], call, o.candidates, &o.count)))
        return status;
    const sw_gpu_machine *machine = &selectors[choice.set]->machine;
    bool is_plan = choice.large.plan.plan;
    o.choice = choice.large.plan;
    if (q->json) {
        put_outcome(q, machine->topology, &o);
        return SW_OK;
    }
    print_call(q, machine->topology);
    printf("stripes %u, %s slots of %s\n\n",
           is_plan ? machine->staging.stripes : machine->tuned.stripes,
           choice.set == SW_SLOTS_SMALL ? "small" : "large",
           sw_format_size(is_plan ? machine->staging.slot_size : machine->tuned.slot_size).text);
    print_outcome(&o);
    return SW_OK;
}

static sw_status explain_gpu(const sw_settings *settings, const sw_topology *topology,
                             const query *q, const sw_call *call)
{
    sw_gpu_machine machine = describe_gpus(settings, topology);
    sw_slot_sets sets = sw_slot_sets_of(&machine);
    sw_gpu_selector each[SW_NUM_SLOT_SETS] = { 0 }, *selectors[SW_NUM_SLOT_SETS] = { NULL };
    sw_status status = SW_OK;

    for (int set = 0; set < SW_NUM_SLOT_SETS && !status; set++)
        if (sets.sizes[set])
            status =
                sw_gpu_selector_init(selectors[set] = &each[set], &sets.machines[set], q->rank);
    if (!status)
        status = explain_slots(selectors, q, call);
    for (int set = 0; set < SW_NUM_SLOT_SETS; set++)
        sw_gpu_selector_free(&each[set]);
    return status;
}

sw_status show_plan(const sw_settings *settings, bool json, int argc, char **argv)
{
    sw_norm_epilogue epilogue = { 0 };
    sw_call call;
    query q;

    sw_status status = parse_query(&q, argc, argv);
    if (status == SW_OK)
        status = sw_payload_check(settings);
    if (status != SW_OK)
        return status;
    q.json = json;
    if (q.collective == SW_BARRIER)
        q.size = 0;
    if (q.nodes > 1 &&
        (settings->transports & ~(1U << SW_TRANSPORT_SHM | SW_TRANSPORTS_NVLINK)) == 0)
        return sw_fail(SW_ERR_ARGUMENT, "SW_TRANSPORTS allows nothing that joins %d nodes",
                       q.nodes);

    if ((status = describe_call(&q, &call, &epilogue)))
        return status;
    sw_topology topology = describe_machine(settings, &q);
    return (q.gpu ? explain_gpu : explain_host)(settings, &topology, &q, &call);
}
