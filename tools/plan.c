/* The plan that the library's own selection makes for a call on a described machine. */
#include "commands.h"

#include "algorithms/algorithm.h"
#include "algorithms/payload.h"
#include "algorithms/select.h"
#include "base/parse.h"
#include "plan/print.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <switchyard/comm.h>

#define MAX_SIZE (UINT64_C(1) << 46)

typedef struct {
    sw_collective collective;
    sw_type type;
    uint64_t size;
    int ranks, nodes, domains, cores, rank, root;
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
        { "size", required_argument, NULL, 's' },
        { "ranks", required_argument, NULL, 'n' },
        { "nodes", required_argument, NULL, 'N' },
        { "domains", required_argument, NULL, 'd' },
        { "type", required_argument, NULL, 't' },
        { "cores", required_argument, NULL, 'c' },
        { "rank", required_argument, NULL, 'r' },
        { "root", required_argument, NULL, 'R' },
        { NULL },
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

/* The size that selection goes by. */
static uint64_t selection_size(const query *q)
{
    bool whole = q->collective == SW_ALL_REDUCE || q->collective == SW_BROADCAST ||
                 q->collective == SW_REDUCE;

    return whole ? q->size : q->size / (uint64_t)q->ranks;
}

static void print_candidates(const sw_candidate *candidates, int count)
{
    printf("  %-28s %16s %10s\n", "algorithm", "predicted (us)", "chunk");
    for (const sw_candidate *c = candidates; c < candidates + count; c++) {
        const char *note = c->chosen ? "chosen" : c->excluded;
        char name[64];

        snprintf(name, sizeof name, "%s %s", sw_algo_names[c->form->algo],
                 c->form->variant ? c->form->variant : "");
        printf("  %-28s %16.2f %10s%s%s\n", name, (double)c->predicted_ns / 1e3,
               sw_format_size(c->chunk_size).text, note ? "  " : "", note ? note : "");
    }
    puts("\nTimes are predicted by the cost model, not measured.\n");
}

static sw_status explain(sw_selector *selector, sw_payload payload, const query *q,
                         const sw_topology *machine)
{
    sw_candidate candidates[SW_MAX_FORMS];
    sw_choice choice;
    int count;

    sw_status status =
        sw_select_for(selector, payload, q->collective, q->root, selection_size(q), &choice);
    if (status == SW_OK)
        status = sw_select_explain(selector, payload, q->collective, selection_size(q), candidates,
                                   &count);
    if (status != SW_OK)
        return status;
    printf("%s of %" PRIu64 " bytes: ranks %d, nodes %d, ranks for each core %d, slots of %s\n\n",
           sw_collective_names[q->collective], q->size, q->ranks, machine->node_count,
           machine->crowding, sw_format_size(machine->slot_size).text);
    print_candidates(candidates, count);
    sw_plan_print(choice.plan, stdout);
    return SW_OK;
}

sw_status show_plan(const sw_settings *settings, int argc, char **argv)
{
    sw_selector *selector;
    query q;

    sw_status status = parse_query(&q, argc, argv);
    if (status == SW_OK)
        status = sw_payload_check(settings);
    if (status != SW_OK)
        return status;
    if (q.collective == SW_BARRIER)
        q.size = 0;
    if (q.nodes > 1 &&
        (settings->transports & ~(1U << SW_TRANSPORT_SHM | SW_TRANSPORTS_NVLINK)) == 0)
        return sw_fail(SW_ERR_ARGUMENT, "SW_TRANSPORTS allows nothing that joins %d nodes",
                       q.nodes);

    sw_topology machine = describe_machine(settings, &q);
    status =
        sw_selector_create(&selector, &machine, q.rank, settings->algo, settings->reproducible);
    if (status == SW_OK)
        status = explain(selector, sw_payload_of(settings, machine.node_count, q.type, SW_SUM), &q,
                         &machine);
    sw_selector_free(selector);
    return status;
}
