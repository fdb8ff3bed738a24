/* Dividing a communicator's staging into sets of slots, and choosing one for a call. */
#include "gpu/kernels/slot_sets.h"

#include "algorithms/query.h"
#include "base/numbers.h"

#include <string.h>

enum {
    /* The communicator, this window and the NCCL library's window of signals each add 2 MiB of
     * control memory, which makes 16 MiB. */
    SMALL_SIZE = 10 << 20,
    SMALL_TUNED_SIZE = 8 << 20,
    COMMON_ROW_SIZE = 16 << 10,
    /* Up to here a hand-written kernel's time is mostly latency, which more blocks do not cut. */
    SMALL_TUNED_CALL = 256 << 10,
    /* With the small slots, a communicator of 512 ranks then stays within 256 MiB. */
    FEW_PEERS_SIZE = 224 << 20,
    ALIGNMENT = 4 << 10,
};

/* It gives up the size of its slots while they hold a common row of a fused call, then stripes. */
static sw_tuned_shape small_tuned_shape(const sw_gpu_machine *machine)
{
    sw_tuned_shape shape = machine->tuned;

    for (uint64_t budget = machine->staging_size;
         shape.window_size > SMALL_TUNED_SIZE && shape.slot_size >= 2 * COMMON_ROW_SIZE;)
        shape = sw_tuned_shape_for(machine->gpus, machine->topology->size, machine->blocks,
                                   budget /= 2);
    shape.multicast = machine->tuned.multicast;
    if (shape.window_size > SMALL_TUNED_SIZE) {
        uint64_t stripe_size = shape.window_size / shape.stripes;

        shape.stripes = (unsigned)sw_max(1, SMALL_TUNED_SIZE / stripe_size);
        shape.window_size = shape.stripes * stripe_size;
    }
    return shape;
}

/* ---- Slots for few peers ---- */

static const sw_collective few_peers_collectives[] = { SW_ALL_REDUCE, SW_REDUCE_SCATTER,
                                                       SW_ALL_GATHER };
enum { FEW_PEERS_COLLECTIVES = sizeof few_peers_collectives / sizeof *few_peers_collectives };

static int count_members(const sw_gpu_machine *machine, int leader)
{
    int members = 0;

    for (int rank = leader; rank < machine->topology->size; rank++)
        members += machine->gpus[rank].domain == leader;
    return members;
}

/* Set the machine's nodes and node_peers, and return the size of its smallest domain. For plans, a
 * domain that spans nodes is one node. */
static int count_nodes(sw_gpu_machine *machine)
{
    int size = machine->topology->size, domains = 0, smallest = size, largest = 1;

    for (int leader = 0; leader < size; leader++) {
        if (machine->gpus[leader].domain != leader)
            continue;
        int members = count_members(machine, leader);
        domains++;
        smallest = members < smallest ? members : smallest;
        largest = members > largest ? members : largest;
    }
    machine->nodes =
        (int)sw_max(1, sw_min((uint64_t)domains, (uint64_t)machine->topology->node_count));
    machine->node_peers =
        (int)sw_max((uint64_t)largest, sw_divide_up((uint64_t)size, (uint64_t)machine->nodes)) - 1;
    return smallest;
}

/* The variants that it admits share their peers: the node and the rail, or with one rank on each
 * node, those of the ring and of halving. */
static bool keeps_to_few_peers(const void *context, const sw_variant *variant)
{
    const sw_gpu_machine *machine = context;
    const sw_topology *topology = machine->topology;
    int nodes = machine->nodes, room = machine->rail_peers;
    bool flat = topology->size == nodes || machine->settings->algo == variant->algo;

    if (topology->size - 1 - machine->node_peers <= room)
        return true;
    if (variant->algo == SW_ALGO_HIERARCHICAL)
        return nodes - 1 <= room || variant->hops(nodes) >= nodes - 1;
    if (variant->algo == SW_ALGO_HALVING)
        return flat && (int)sw_log2((uint64_t)topology->size) + 3 <= room;
    return flat && variant->algo == SW_ALGO_RING;
}

/* Give it slots for as many peers as fit, and at least for a ring. False on one node. */
static bool shape_few_peers(sw_gpu_machine *machine)
{
    int mapped = count_nodes(machine) - 1;
    int size = machine->topology->size, near = machine->node_peers, unmapped = near - mapped;
    uint64_t room = sw_min(machine->staging_size, FEW_PEERS_SIZE);
    sw_gpu_staging_shape slots = sw_gpu_network_shape(machine->blocks), shape;

    if (machine->nodes == 1)
        return false;
    int rail = size - 1 - near;
    while (
        (shape = sw_gpu_staging_shape_with(slots, size, near + rail, unmapped + rail)).window_size >
            room &&
        rail > 2)
        rail--;
    machine->staging = sw_gpu_staging_shape_within(shape, size, room);
    machine->rail_peers = rail;
    machine->has_slots_for = keeps_to_few_peers;
    return true;
}

static sw_status mark_peers(const sw_variant *variant, const sw_layout *layout, int rank,
                            int *marks)
{
    sw_plan plan;
    sw_status status = sw_variant_build(variant, layout, rank, 0, &plan);

    if (status)
        return status;
    for (const sw_step *step = plan.steps; step < plan.steps + plan.step_count; step++)
        if (step->kind == SW_STEP_PUT || step->kind == SW_STEP_WAIT)
            marks[step->peer] = true;
    sw_plan_free(&plan);
    return SW_OK;
}

sw_status sw_list_few_peers(const sw_gpu_selector *selector, int rank, int *peers, int *count,
                            sw_gpu_staging_shape *shape)
{
    const sw_gpu_machine *machine = &selector->machine;
    int size = machine->topology->size, copied = 0;
    sw_status status = SW_OK;

    memset(peers, 0, (size_t)size * sizeof *peers);
    for (int i = 0; i < FEW_PEERS_COLLECTIVES; i++) {
        const sw_variant *variants[SW_MAX_VARIANTS];

        for (int k = sw_list_variants(few_peers_collectives[i], variants); k-- && !status;)
            if (keeps_to_few_peers(machine, variants[k]) && variants[k]->wire != SW_WIRE_FP8)
                status = mark_peers(variants[k], sw_selector_layout(selector->plans), rank, peers);
    }
    /* The list takes the place of marks that have been read. */
    *count = 0;
    for (int peer = 0; peer < size; peer++) {
        if (!peers[peer])
            continue;
        peers[(*count)++] = peer;
        if (machine->gpus[peer].domain != machine->gpus[rank].domain) {
            peers[*count - 1] = peers[copied];
            peers[copied++] = peer;
        }
    }
    *shape = sw_gpu_staging_shape_with(machine->staging, size, *count, copied);
    return status;
}

/* An FP8 wire is asked for, and must not lose to a ring for want of slots. */
static bool suits_few_peers(const sw_gpu_selector *selector, const sw_call *call)
{
    bool listed = false;

    for (int i = 0; i < FEW_PEERS_COLLECTIVES; i++)
        listed |= call->collective == few_peers_collectives[i];
    return listed && sw_payload_wire(sw_gpu_query_of(selector, call).payload) != SW_WIRE_FP8;
}

/* ---- All sets ---- */

static bool holds_more(const sw_gpu_staging_shape *shape, const sw_gpu_staging_shape *other)
{
    return !sw_channel_holds(other, (uint64_t)shape->stripes * shape->depth * shape->slot_size);
}

static uint64_t size_of_pairs(const sw_gpu_machine *machine)
{
    int size = machine->topology->size;
    uint64_t largest = 0;

    for (int leader = 0; leader < size; leader++)
        if (machine->gpus[leader].domain == leader)
            largest = sw_max(largest, (uint64_t)count_members(machine, leader));
    return largest > 1 ? largest * sizeof(sw_gpu_pair) : 0;
}

sw_slot_sets sw_slot_sets_of(const sw_gpu_machine *machine)
{
    uint64_t pairs_size = size_of_pairs(machine);
    sw_slot_sets sets = { 0 };
    sw_gpu_machine *small = &sets.machines[SW_SLOTS_SMALL],
                   *few = &sets.machines[SW_SLOTS_FEW_PEERS];
    int size = machine->topology->size;

    for (int set = 0; set < SW_NUM_SLOT_SETS; set++)
        sets.machines[set] = *machine;
    sets.machines[SW_SLOTS_TUNED].tuned.multicast = false;
    sets.machines[SW_SLOTS_ALL_PEERS].tuned = few->tuned = (sw_tuned_shape){ 0 };
    /* The CPU reducer's thread is tied to one shape. */
    if (!machine->cpu_reduce) {
        small->tuned = small_tuned_shape(machine);
        small->staging = sw_gpu_staging_shape_within(machine->staging, size,
                                                     SMALL_SIZE - small->tuned.window_size -
                                                         pairs_size - 2 * ALIGNMENT);
    }
    if (small->tuned.window_size < machine->tuned.window_size)
        sets.sizes[SW_SLOTS_TUNED] = machine->tuned.window_size;
    if (small->staging.window_size < machine->staging.window_size && size > 1)
        sets.sizes[SW_SLOTS_ALL_PEERS] = machine->staging.window_size;
    if (sets.sizes[SW_SLOTS_ALL_PEERS] && shape_few_peers(few) &&
        (holds_more(&few->staging, &machine->staging) ||
         machine->staging.window_size > FEW_PEERS_SIZE))
        sets.sizes[SW_SLOTS_FEW_PEERS] = few->staging.window_size;
    sets.tuned_at = sw_round_up(small->staging.window_size, ALIGNMENT);
    sets.pairs_at = sets.tuned_at + small->tuned.window_size;
    sets.state_at = sets.pairs_at + (sets.sizes[SW_SLOTS_ALL_PEERS] ? pairs_size : 0);
    sets.sizes[SW_SLOTS_SMALL] = sets.state_at + sizeof(sw_gpu_slot_state);
    return sets;
}

/* Whether a kernel's time on the small slots is mostly latency. */
static bool is_short(const sw_gpu_machine *machine, const sw_call *call)
{
    uint64_t blocks =
        sw_collective_cuts_chunks(call->collective) ? 1 : (uint64_t)machine->topology->size;

    return !sw_size_is_private(call) && call->size <= SMALL_TUNED_CALL / blocks;
}

/* Both the two-shot and the direct plan, which is the first, give the canonical sum. */
static const sw_variant *canonical_variant(sw_collective collective)
{
    const sw_variant *variants[SW_MAX_VARIANTS];
    int count = sw_list_variants(collective, variants);

    while (--count && variants[count]->algo != SW_ALGO_TWOSHOT)
        continue;
    return variants[count];
}

/* Hand-written kernels give the canonical sum on any slots, but for multimem. The switch's sums
 * depend on the addresses that it reads, so those calls never leave the small ones. */
static sw_status select_tuned(sw_gpu_selector *small, sw_gpu_selector *large, const sw_call *call,
                              sw_slot_choice *choice)
{
    bool is_plan = choice->small.plan.plan;

    if (!is_plan && (is_short(&small->machine, call) ||
                     sw_gpu_kernel_at(choice->small.kernel)->algo == SW_ALGO_MULTIMEM))
        return SW_OK;
    if (!large || !sw_gpu_has_kernel_for(&large->machine, call))
        return SW_OK;
    choice->set = SW_SLOTS_TUNED;
    sw_status status = sw_gpu_select(large, call, &choice->large);
    return status || !is_plan
               ? status
               : sw_select_variant(small->plans, sw_gpu_query_of(small, call),
                                   canonical_variant(call->collective), &choice->small.plan);
}

/* A sum depends on its plan, so the small slots run the one that was chosen for the large. */
static sw_status select_plan(sw_gpu_selector *const *selectors, const sw_call *call,
                             sw_slot_choice *choice)
{
    sw_gpu_selector *small = selectors[SW_SLOTS_SMALL], *few = selectors[SW_SLOTS_FEW_PEERS];
    bool may_be_few = few && suits_few_peers(few, call);
    sw_status status = may_be_few ? sw_gpu_select(few, call, &choice->large) : SW_OK;

    if (status)
        return status;
    if (!may_be_few || !keeps_to_few_peers(&few->machine, choice->large.plan.variant)) {
        choice->set = SW_SLOTS_ALL_PEERS;
        status = sw_gpu_select(selectors[SW_SLOTS_ALL_PEERS], call, &choice->large);
    } else if (choice->large.plan.predicted_ns < choice->small.plan.predicted_ns) {
        choice->set = SW_SLOTS_FEW_PEERS;
    } else {
        /* A ring may have so many hops that a plan with more peers is faster on small slots. */
        choice->large = choice->small;
    }
    return status ? status
                  : sw_select_variant(small->plans, sw_gpu_query_of(small, call),
                                      choice->large.plan.variant, &choice->small.plan);
}

sw_status sw_select_slots(sw_gpu_selector *const selectors[SW_NUM_SLOT_SETS], const sw_call *call,
                          sw_slot_choice *choice)
{
    sw_gpu_selector *small = selectors[SW_SLOTS_SMALL];
    sw_status status = sw_gpu_select(small, call, &choice->small);

    choice->set = SW_SLOTS_SMALL;
    choice->large = choice->small;
    if (status || (status = select_tuned(small, selectors[SW_SLOTS_TUNED], call, choice)) ||
        !choice->large.plan.plan || !selectors[SW_SLOTS_ALL_PEERS] ||
        (!sw_size_is_private(call) && sw_channel_holds(&small->machine.staging, call->size)))
        return status;
    return select_plan(selectors, call, choice);
}
