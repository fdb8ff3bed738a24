/* Mapping and freeing a communicator's slots, and launching on them. */
#include "gpu/streams/slots.h"

#include "gpu/runtime/window.h"

#include <stdlib.h>
#include <string.h>

static sw_status create_window(const sw_gpu_slots *slots, sw_slot_set set, sw_window **window)
{
    const sw_gpu_machine *machine = &slots->layout.machines[set];
    sw_window_shape shape = {
        .size = slots->layout.sizes[set],
        .signal_count = set == SW_SLOTS_TUNED ? 1 : (uint32_t)machine->staging.signal_count,
        .flags = SW_WINDOW_GPU | (machine->tuned.multicast ? SW_WINDOW_MULTICAST : 0),
    };

    return sw_gpu_window_create(slots->group, &shape, SW_READ_IN_PLACE, window);
}

static char *own_part(const sw_window *window)
{
    return window->gpu->parts[window->fabric->rank].data;
}

/* ---- Opening ---- */

static sw_status start_small(sw_gpu_slots *slots, const sw_window *window)
{
    sw_gpu *gpu = slots->group->gpu;
    sw_gpu_executor *small = slots->small;
    sw_gpu_machine *machine = &slots->layout.machines[SW_SLOTS_SMALL];
    sw_tuned_area *area = &small->tuned;

    if (machine->tuned.stripes) {
        *area = sw_tuned_area_of(gpu, window, &machine->tuned);
        for (int rank = 0; rank < area->size && machine->tuned.stripes; rank++)
            area->parts[rank] += slots->layout.tuned_at;
        if (area->multicast)
            area->multicast += slots->layout.tuned_at;
    }
    if (!machine->tuned.stripes)
        slots->layout.sizes[SW_SLOTS_TUNED] = 0;
    slots->state = (void *)(own_part(window) + slots->layout.state_at);
    slots->selectors[SW_SLOTS_SMALL] = &small->selector;
    sw_status status = sw_gpu_executor_init(small, gpu, machine);
    return status
               ? status
               : sw_gpu_staging_start(&small->staging, gpu, window->gpu->handle, own_part(window));
}

static sw_status prepare_large(sw_gpu_slots *slots, sw_slot_set set)
{
    sw_large_slots *large = &slots->large[set];
    sw_gpu *gpu = slots->group->gpu;

    large->addresses = calloc((size_t)gpu->fabric->size + 1, sizeof *large->addresses);
    if (!large->addresses || !(large->executor = calloc(1, sizeof *large->executor)))
        return sw_fail_memory("stream calls");
    slots->selectors[set] = &large->executor->selector;
    slots->possible |= 1U << set;
    if (set == SW_SLOTS_ALL_PEERS) {
        slots->possible |= 1U << SW_SLOTS_FOR_MESSAGES;
        slots->small->staging.large_shape = &large->executor->staging.shape;
        slots->small->staging.large_channels = &slots->state->message_channels;
    }
    return sw_gpu_executor_init(large->executor, gpu, &slots->layout.machines[set]);
}

/* An allocation for one of them might wait for another's kernel, which waits for the first. */
static bool ranks_share_a_context(const sw_gpu *gpu)
{
    const sw_gpu_properties *gpus = gpu->properties;

    for (int rank = 0; rank < gpu->fabric->size; rank++)
        for (int other = 0; gpus[rank].sharers > 1 && other < rank; other++)
            if (gpus[rank].process == gpus[other].process &&
                !memcmp(gpus[rank].uuid, gpus[other].uuid, sizeof gpus->uuid))
                return true;
    return false;
}

sw_status sw_gpu_slots_open(sw_gpu_slots *slots, sw_rank_group *group,
                            const sw_gpu_machine *machine, const sw_gpu_limits *least,
                            sw_gpu_executor *small)
{
    sw_window *window;

    slots->group = group;
    slots->small = small;
    slots->layout = sw_slot_sets_of(machine);
    slots->wait_ns = least->grow_wait_ns;
    slots->keeps_addresses = true;
    for (int rank = 0; rank < group->fabric.size; rank++)
        slots->keeps_addresses &= machine->gpus[rank].vmm;

    sw_status status = create_window(slots, SW_SLOTS_SMALL, &window);
    if (status)
        return status;
    status = start_small(slots, window);
    for (int set = SW_SLOTS_SMALL + 1; set < SW_NUM_SLOT_SETS && !status; set++)
        if (slots->layout.sizes[set])
            status = prepare_large(slots, set);
    if ((status = sw_group_agree(group, status)) || !slots->possible)
        return status;
    if (!least->on_demand)
        return sw_gpu_slots_map(slots, &(sw_gpu_hold){ group, group->gpu }, slots->possible);
    if (ranks_share_a_context(group->gpu))
        return SW_OK;
    status = sw_vote_open(group, slots->wait_ns, &slots->vote);
    return status ? status : sw_send_slots_open(slots, window);
}

void sw_gpu_slots_free(sw_gpu_slots *slots)
{
    for (int set = 0; set < SW_NUM_SLOT_SETS; set++) {
        sw_large_slots *large = &slots->large[set];

        for (int i = 0; large->addresses && i <= slots->group->fabric.size; i++)
            sw_gpu_reservation_free(&large->addresses[i]);
        if (large->executor)
            sw_gpu_executor_free(large->executor);
        free(large->executor);
        free(large->addresses);
    }
    free(slots->send_slots);
}

/* ---- Launching ---- */

sw_status sw_gpu_slots_run_collective(sw_gpu_slots *slots, const sw_gpu_job *job)
{
    sw_slot_choice choice;
    sw_status status = sw_select_slots(slots->selectors, job->call, &choice);

    if (status)
        return status;
    sw_gpu_executor *large = slots->large[choice.set].executor;
    if (slots->mapped >> choice.set & 1)
        return sw_gpu_run_collective(large, job, &choice.large);
    sw_gpu_job on_small = *job;
    if (large && choice.large.plan.plan)
        status = sw_gpu_keep_cuts(&large->staging, &choice.large.plan, &on_small);
    return status ? status : sw_gpu_run_collective(slots->small, &on_small, &choice.small);
}

/* ---- Mapping ---- */

/* Move `*address`, which lies in `memory`, to the set's own addresses for it. */
static sw_status relocate(const sw_gpu_slots *slots, sw_gpu_reservation *reservation,
                          const sw_gpu_memory *memory, char **address)
{
    if (!slots->keeps_addresses)
        return SW_OK;
    sw_status status = sw_gpu_reservation_map(reservation, slots->group->gpu->device, memory);
    if (!status)
        *address = reservation->base + (*address - memory->base);
    return status;
}

static sw_status start_tuned(const sw_gpu_slots *slots, const sw_large_slots *large)
{
    const sw_gpu_window_state *state = large->window->gpu->state;
    sw_tuned_shape shape = large->executor->selector.machine.tuned;
    sw_tuned_area *area = &large->executor->tuned;
    sw_status status = SW_OK;

    *area = sw_tuned_area_of(slots->group->gpu, large->window, &shape);
    if (!shape.stripes)
        return sw_fail(SW_ERR_SYSTEM, "some rank cannot share its GPU memory");
    area->suspended = &slots->state->suspended;
    for (int rank = 0; rank < area->size && !status; rank++)
        status = relocate(slots, &large->addresses[rank],
                          rank == area->rank ? &state->data : &state->peers[rank].data,
                          &area->parts[rank]);
    return status;
}

/* Kernels find peers' slots through their ends, so only this rank's addresses have to last. */
static sw_status start_channels(const sw_gpu_slots *slots, const sw_large_slots *large)
{
    const sw_fabric *fabric = &slots->group->fabric;
    const sw_gpu_window_state *state = large->window->gpu->state;
    sw_gpu_staging *staging = &large->executor->staging;
    char *data = own_part(large->window), *handle = (char *)large->window->gpu->handle;
    sw_status status;

    if ((status = relocate(slots, &large->addresses[fabric->rank], &state->data, &data)) ||
        (status = relocate(slots, &large->addresses[fabric->size], &state->control, &handle)) ||
        (status = sw_gpu_staging_start(staging, slots->group->gpu, (void *)handle, data)))
        return status;
    staging->device.suspended = &slots->state->suspended;
    /* The kernels that fill these run before the one that looks at that flag. */
    staging->overflows = slots->small->staging.overflows;
    return SW_OK;
}

static void unmap_addresses(const sw_gpu_slots *slots, const sw_large_slots *large)
{
    for (int i = 0; i <= slots->group->fabric.size; i++)
        sw_gpu_reservation_unmap(&large->addresses[i]);
}

static uint64_t size_of(const sw_window *window)
{
    return window->gpu->state->data.size + window->gpu->state->control.size;
}

static uint32_t place_in(const int *list, int rank)
{
    uint32_t place = 0;

    while (list[place] != rank)
        place++;
    return place;
}

/* Collective. Tell all ranks `count` peers, and learn from their lists where this rank's slots lie.
 * A put has its wait in the peer's plan, so two ranks list each other or neither does. */
static sw_status exchange_places(sw_rank_group *group, const int *peers, int count,
                                 uint32_t *places)
{
    uint64_t complement = ~(uint64_t)count;
    sw_status status = sw_group_minimum(group, &complement, sizeof complement);
    size_t longest = ~complement;

    if (status)
        return status;
    int *lists = malloc((size_t)group->fabric.size * longest * sizeof *lists);
    status = sw_group_all_gather(group, lists ? SW_OK : sw_fail_memory("lists of peers"), peers,
                                 lists, longest * sizeof *lists);
    for (int i = 0; i < count && lists && !status; i++) {
        places[2 * peers[i] + SW_GPU_RECEIVING] = (uint32_t)i;
        places[2 * peers[i] + SW_GPU_SENDING] =
            place_in(lists + (size_t)peers[i] * longest, group->fabric.rank);
    }
    free(lists);
    return status;
}

/* Collective. Give the set slots for just the peers of its plans. */
static sw_status place_few_peers(sw_gpu_slots *slots)
{
    sw_gpu_executor *executor = slots->large[SW_SLOTS_FEW_PEERS].executor;
    sw_gpu_staging *staging = &executor->staging;
    size_t n = (size_t)slots->group->fabric.size;
    int *peers = malloc(n * sizeof *peers), count = 0;

    if (!staging->places)
        staging->places = calloc(2 * n, sizeof *staging->places);
    sw_status status = peers && staging->places
                           ? sw_list_few_peers(&executor->selector, slots->group->fabric.rank,
                                               peers, &count, &staging->shape)
                           : sw_fail_memory("a list of peers");
    if (!(status = sw_group_agree(slots->group, status)))
        status = exchange_places(slots->group, peers, count, staging->places);
    slots->layout.sizes[SW_SLOTS_FEW_PEERS] = staging->shape.window_size;
    free(peers);
    return status;
}

static sw_status map_set(sw_gpu_slots *slots, const sw_gpu_hold *hold, sw_slot_set set)
{
    sw_large_slots *large = &slots->large[set];
    sw_status status = set == SW_SLOTS_FEW_PEERS ? place_few_peers(slots) : SW_OK;

    if (status || (status = create_window(slots, set, &large->window)))
        return status;
    status = set == SW_SLOTS_TUNED ? start_tuned(slots, large) : start_channels(slots, large);
    if ((status = sw_group_agree(slots->group, status))) {
        unmap_addresses(slots, large);
        sw_gpu_window_discard(hold, large->window->gpu);
        large->window = NULL;
        return status;
    }
    slots->mapped |= 1U << set;
    if (slots->keeps_addresses)
        hold->gpu->suspendable_size += size_of(large->window);
    return SW_OK;
}

/* Collective. Whether some rank has sent a message on these channels that has not been received. No
 * channel's receiver is ahead of its sender, so the total tells. */
static sw_status find_unreceived(const sw_gpu_slots *slots, const sw_gpu_staging *staging,
                                 bool *found)
{
    size_t n = (size_t)slots->group->fabric.size;
    uint64_t own = 0, total = 0, *all = malloc(n * sizeof *all);
    sw_status status =
        all ? sw_gpu_message_balance(staging, &own) : sw_fail_memory("a count of messages");

    status = sw_group_all_gather(slots->group, status, &own, all, sizeof own);
    for (size_t rank = 0; rank < n && all && !status; rank++)
        total += all[rank];
    *found = total != 0;
    free(all);
    return status;
}

/* Peers count on it, so a failure ends the communicator. */
static sw_status write_state(const sw_gpu_slots *slots, void *to, const void *from, size_t size)
{
    sw_status status = sw_gpu_memory_fill(to, from, size);

    return status ? sw_group_give_up(slots->group, status) : SW_OK;
}

static sw_status move_messages(sw_gpu_slots *slots)
{
    const sw_gpu_channels *channels = &slots->large[SW_SLOTS_ALL_PEERS].executor->staging.device;
    bool unreceived;
    sw_status status = find_unreceived(slots, &slots->small->staging, &unreceived);

    if (status || unreceived ||
        (status = write_state(slots, &slots->state->message_channels, channels, sizeof *channels)))
        return status;
    slots->mapped |= 1U << SW_SLOTS_FOR_MESSAGES;
    return SW_OK;
}

sw_status sw_gpu_slots_map(sw_gpu_slots *slots, const sw_gpu_hold *hold, unsigned uses)
{
    bool for_messages = (uses & ~slots->mapped) >> SW_SLOTS_FOR_MESSAGES & 1;
    sw_status status = SW_OK;

    if (for_messages)
        uses |= 1U << SW_SLOTS_ALL_PEERS;
    for (int set = 0; set < SW_NUM_SLOT_SETS && !status; set++)
        if ((uses & ~slots->mapped) >> set & 1)
            status = map_set(slots, hold, set);
    if (!status && for_messages)
        status = move_messages(slots);
    if (!status && slots->owed && !(slots->owed & ~uses)) {
        status = write_state(slots, &slots->state->suspended, NULL, sizeof slots->state->suspended);
        slots->owed = 0;
    }
    /* No rank launches a kernel that waits while another, perhaps on its GPU, is setting up. */
    return status ? status : sw_group_agree(slots->group, SW_OK);
}

sw_status sw_fail_unreceived(void)
{
    return sw_fail(SW_ERR_USAGE, "a message that was sent on a stream has not been received, and "
                                 "would be lost; make its receive first");
}

sw_status sw_gpu_slots_unmap(sw_gpu_slots *slots, const sw_gpu_hold *hold)
{
    const sw_gpu_slot_state state = { .suspended = 1 };
    bool unreceived = false;
    sw_status status = SW_OK;

    if (slots->mapped >> SW_SLOTS_FOR_MESSAGES & 1)
        status = find_unreceived(slots, &slots->large[SW_SLOTS_ALL_PEERS].executor->staging,
                                 &unreceived);
    if (!status && unreceived)
        status = sw_fail_unreceived();
    if (status || (status = write_state(slots, slots->state, &state, sizeof state)))
        return status;
    slots->owed |= slots->mapped;
    slots->mapped = 0;
    hold->gpu->suspendable_size = 0;
    for (int set = 0; set < SW_NUM_SLOT_SETS && !status; set++) {
        sw_large_slots *large = &slots->large[set];

        if (!large->window)
            continue;
        unmap_addresses(slots, large);
        status = sw_gpu_window_destroy(large->window);
        large->window = NULL;
    }
    return status;
}
