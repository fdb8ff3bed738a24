/* Mapping large slots for the calls that would gain from them, where that is safe.
 *
 * Mapping is collective, and its driver calls may wait for the context's kernels. A stream call
 * promises not to wait for its peers' calls. So a rank first waits a bounded time until no kernel
 * of the library runs in its context, and then votes. Only if all ranks have got that far do they
 * map. If not, the call runs on the small slots, and they try again at a later one.
 */
#include "gpu/streams/slots.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "gpu/driver/module.h"
#include "gpu/streams/copy_engines.h"

#include <unistd.h>

enum { NAP_US = 200 };

/* The use that a call has for large slots, or SW_SLOTS_SMALL. An error comes up again at launch. */
static int use_of(sw_gpu_slots *slots, const sw_request *call)
{
    sw_slot_choice choice;

    if (call->is_collective)
        return sw_select_slots(slots->selectors, &call->call, &choice) ? SW_SLOTS_SMALL
                                                                       : (int)choice.set;
    /* With several domains, a rank votes also where it has send slots, since others may not. */
    if (slots->send_slots && slots->group->gpu->one_domain)
        return SW_SLOTS_SMALL;
    return sw_channel_holds(&slots->small->staging.shape, call->transfer.size) ||
                   call->transfer.peer == slots->group->fabric.rank
               ? SW_SLOTS_SMALL
               : SW_SLOTS_FOR_MESSAGES;
}

/* Calls 1, 2, 4, 16, 64 and so on, so that a program in which the ranks never meet loses little. */
bool sw_is_time_to_grow(uint64_t count)
{
    return count == 2 || (!(count & (count - 1)) && sw_log2(count) % 2 == 0);
}

bool sw_gpu_slots_want(sw_gpu_slots *slots, const sw_request *calls, sw_slot_growth *growth)
{
    unsigned missing = slots->possible & ~slots->mapped, uses = 0, counted = 0, due = 0;

    if (!missing || !slots->vote || slots->group->gpu->suspended)
        return false;
    for (const sw_request *call = calls; call; call = call->next) {
        int use = use_of(slots, call);
        unsigned bit = missing & 1U << use;

        /* Ranks may differ in how many messages a group has, but not in their collectives. */
        if (bit & ~counted && sw_is_time_to_grow(++slots->large_calls[use]))
            due |= bit;
        counted |= call->is_collective ? 0 : bit;
        uses |= bit;
    }
    if (due)
        *growth = (sw_slot_growth){ slots, calls, uses, due, sw_now_ns() + slots->wait_ns };
    return due != 0;
}

/* The uses for which nothing has been counted but those of these calls that have this route. */
static unsigned uses_only_of(sw_gpu_slots *slots, const sw_request *calls, sw_route route)
{
    uint64_t counts[SW_NUM_SLOT_USES] = { 0 };
    unsigned uses = 0;

    for (const sw_request *call = calls; call; call = call->next)
        if (call->is_collective && call->route == route &&
            sw_copy_engines_suit(slots->group->gpu->copy_engines, &call->call))
            counts[use_of(slots, call)]++;
    for (int use = 0; use < SW_NUM_SLOT_USES; use++)
        uses |= (unsigned)(counts[use] == slots->large_calls[use]) << use;
    return uses;
}

/* All ranks take the copy engines or none does, so their counts stay equal. */
void sw_gpu_slots_discount_copies(sw_gpu_slots *slots, const sw_request *calls)
{
    unsigned uses = uses_only_of(slots, calls, SW_ROUTE_COPIES);

    for (int use = 0; use < SW_NUM_SLOT_USES; use++)
        if (uses >> use & 1)
            slots->large_calls[use] = 0;
}

/* Work ahead of the calls may itself be waiting for what this thread does next. */
static bool streams_are_idle(const sw_slot_growth *growth)
{
    for (const sw_request *call = growth->calls; call && !growth->captured; call = call->next)
        if ((!call->previous || call->previous->stream != call->stream) &&
            sw_cu.StreamQuery(call->stream))
            return false;
    return true;
}

static bool exclude_other_calls(const sw_slot_growth *growth)
{
    sw_rank_group *group = growth->slots->group;

    return !sw_reaper_context_is_busy(group->gpu->context) && sw_group_exclude_others(group);
}

static bool succeeds_in_time(const sw_slot_growth *growth, bool (*step)(const sw_slot_growth *))
{
    while (!step(growth)) {
        if (sw_now_ns() >= growth->end_ns || sw_fabric_failed(&growth->slots->group->fabric))
            return false;
        usleep(NAP_US);
    }
    return true;
}

static bool context_is_idle(const sw_slot_growth *growth)
{
    return sw_reaper_is_done(growth->synchronization);
}

/* A kernel of the program's may be about to wait for these calls, on any stream and behind any
 * work. Only a wait for the whole context rules that out, and that would spoil a capture. */
static bool no_program_kernel_is_left(sw_slot_growth *growth, const sw_gpu_hold *hold)
{
    if (!sw_cuda_expects_program_kernels())
        return true;
    if (growth->captured)
        return false;
    growth->synchronization = sw_reaper_synchronize(hold);
    return succeeds_in_time(growth, context_is_idle);
}

/* Collective. Ranks that only send or receive may ask for other slots than their peers. */
static sw_status map_for_all(sw_gpu_slots *slots, const sw_gpu_hold *hold, unsigned uses)
{
    uint64_t needless[SW_NUM_SLOT_USES];

    for (int use = 0; use < SW_NUM_SLOT_USES; use++)
        needless[use] = !(uses >> use & 1);
    sw_status status = sw_group_minimum(slots->group, needless, sizeof needless);
    for (int use = 0; use < SW_NUM_SLOT_USES; use++)
        uses |= (unsigned)!needless[use] << use;
    return status ? status : sw_gpu_slots_map(slots, hold, uses);
}

/* Once is usual, as when ranks start at different times. */
static void log_refusal(const sw_gpu_slots *slots)
{
    enum { WARNED_AT = 256 };
    const sw_fabric *fabric = &slots->group->fabric;
    bool warns = false;

    for (int use = 0; use < SW_NUM_SLOT_USES; use++)
        warns |= slots->large_calls[use] == WARNED_AT && !(slots->mapped >> use & 1);
    sw_log(warns ? SW_LOG_WARN : SW_LOG_INFO,
           "%s runs large stream calls on small slots, which are slower, since the ranks have not "
           "all made one within SW_GPU_GROW_WAIT; SW_GPU_ON_DEMAND=0 maps large ones at the start",
           sw_fabric_name(fabric, fabric->rank).text);
}

static void *grow(void *argument)
{
    const sw_slot_growth *growth = argument;
    sw_gpu_slots *slots = growth->slots;
    sw_fabric *fabric = &slots->group->fabric;
    sw_gpu_hold hold;

    if (sw_hold_gpu(slots->group, "a stream call", &hold))
        return NULL;
    if (!succeeds_in_time(growth, exclude_other_calls) ||
        !sw_vote_cast(slots->vote, growth->uses != 1U << SW_SLOTS_FOR_MESSAGES))
        log_refusal(slots);
    else if (map_for_all(slots, &hold, growth->uses) && !sw_fabric_failed(fabric) && !fabric->rank)
        sw_log(SW_LOG_WARN, "large stream calls stay on small slots, which are slower: %s",
               sw_last_error());
    sw_group_admit_others(slots->group);
    sw_release_gpu(&hold);
    return NULL;
}

/* The caller looks at the streams itself, since CU_STREAM_PER_THREAD is another on each thread. */
void sw_gpu_slots_start_growth(sw_slot_growth *growth, bool captured, bool beside_others)
{
    sw_gpu_hold hold;

    growth->captured = captured;
    /* Calls that ask for the copy engines need no slots until one has run on a kernel. */
    if (!captured)
        growth->uses &= ~uses_only_of(growth->slots, growth->calls, SW_ROUTE_WANTED);
    if (!(growth->uses & growth->due) || sw_hold_gpu(growth->slots->group, "a stream call", &hold))
        return;
    bool idle = sw_gpu_sees_all_kernels(hold.gpu) && succeeds_in_time(growth, streams_are_idle) &&
                no_program_kernel_is_left(growth, &hold);
    sw_release_gpu(&hold);
    if (!idle) {
        log_refusal(growth->slots);
        return;
    }
    growth->has_thread =
        beside_others && !sw_thread_start(&growth->thread, "sw-slots", grow, growth);
    if (!growth->has_thread)
        grow(growth);
}

void sw_gpu_slots_finish_growth(sw_slot_growth *growth)
{
    if (growth->has_thread)
        pthread_join(growth->thread, NULL);
}
