/* Dividing a communicator's staging into sets of slots, and choosing one for a call. */
#include "gpu/kernels/slot_sets.h"

#include "algorithms/query.h"
#include "base/numbers.h"

enum {
    /* The communicator, this window and the NCCL library's window of signals each add 2 MiB of
     * control memory, which makes 16 MiB. */
    SMALL_SIZE = 10 << 20,
    SMALL_TUNED_SIZE = 8 << 20,
    COMMON_ROW_SIZE = 16 << 10,
    /* Up to here a hand-written kernel's time is mostly latency, which more blocks do not cut. */
    SMALL_TUNED_CALL = 256 << 10,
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

sw_slot_sets sw_slot_sets_of(const sw_gpu_machine *machine)
{
    sw_slot_sets sets = { 0 };
    sw_gpu_machine *small = &sets.machines[SW_SLOTS_SMALL];
    int size = machine->topology->size;

    for (int set = 0; set < SW_NUM_SLOT_SETS; set++)
        sets.machines[set] = *machine;
    sets.machines[SW_SLOTS_TUNED].tuned.multicast = false;
    sets.machines[SW_SLOTS_ALL_PEERS].tuned = (sw_tuned_shape){ 0 };
    /* The CPU reducer's thread is tied to one shape. */
    if (!machine->cpu_reduce) {
        small->tuned = small_tuned_shape(machine);
        small->staging = sw_gpu_staging_shape_within(
            machine->staging, size, SMALL_SIZE - small->tuned.window_size - 2 * ALIGNMENT);
    }
    if (small->tuned.window_size < machine->tuned.window_size)
        sets.sizes[SW_SLOTS_TUNED] = machine->tuned.window_size;
    if (small->staging.window_size < machine->staging.window_size && size > 1)
        sets.sizes[SW_SLOTS_ALL_PEERS] = machine->staging.window_size;
    sets.tuned_at = sw_round_up(small->staging.window_size, ALIGNMENT);
    sets.state_at = sets.tuned_at + small->tuned.window_size;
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
    sw_gpu_selector *small = selectors[SW_SLOTS_SMALL];
    sw_status status = sw_gpu_select(selectors[SW_SLOTS_ALL_PEERS], call, &choice->large);

    choice->set = SW_SLOTS_ALL_PEERS;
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
