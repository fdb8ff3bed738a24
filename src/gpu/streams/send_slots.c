/* Send slots: large slots for one rank's messages to one peer of its domain.
 *
 * No other rank takes part, and the peer makes no call for them: the sender allocates them, the
 * mapper has the peer map them, and each header tells the receiver where its payload lies
 * (kernels/run_messages.cuh). So they may come into use at any call, with messages on their way.
 */
#include "gpu/streams/slots.h"

#include "base/log.h"
#include "base/numbers.h"
#include "gpu/windows/mapper.h"

#include <stdlib.h>
#include <string.h>

static sw_gpu_pair *pairs_of(const sw_gpu_slots *slots, const sw_window *window, int rank)
{
    return (void *)(window->gpu->parts[rank].data + slots->layout.pairs_at);
}

/* `own` is this rank's pair for a peer, and `theirs` the peer's for this rank. */
static void connect_pair(sw_gpu_pair *image, sw_gpu_pair *own, sw_gpu_pair *theirs)
{
    for (int side = 0; side < 2; side++)
        for (int stripe = 0; stripe < SW_GPU_MAX_STRIPES; stripe++)
            image->ends[side][stripe] = (sw_gpu_end){
                .watched = &own->arrived[side][stripe],
                .raised = &theirs->arrived[!side][stripe],
                .slots = (char *)(side == SW_GPU_SENDING ? theirs : own)->headers[stripe],
            };
}

/* A domain's ranks have their pairs in the order of their numbers. */
static sw_status connect_pairs(sw_gpu_slots *slots, const sw_window *window, sw_gpu_pair *images)
{
    const sw_gpu *gpu = slots->group->gpu;
    sw_gpu_staging *staging = &slots->small->staging;
    int rank = gpu->fabric->rank, own_index = 0;

    for (int peer = 0; peer < rank; peer++)
        own_index += sw_is_domain_peer(gpu, peer);
    staging->pairs = pairs_of(slots, window, rank);
    for (int peer = 0; peer < gpu->fabric->size; peer++) {
        if (gpu->properties[peer].domain != gpu->properties[rank].domain)
            continue;
        int index = slots->pair_count++;
        slots->send_slots[index].peer = peer;
        if (peer == rank)
            continue;
        staging->pair_numbers[peer] = (uint16_t)(index + 1);
        connect_pair(&images[index], &staging->pairs[index],
                     &pairs_of(slots, window, peer)[own_index]);
    }
    return sw_gpu_memory_fill(staging->pairs, images, (size_t)slots->pair_count * sizeof *images);
}

sw_status sw_send_slots_open(sw_gpu_slots *slots, const sw_window *window)
{
    const sw_gpu *gpu = slots->group->gpu;
    sw_gpu_staging *staging = &slots->small->staging;
    size_t count = (slots->layout.state_at - slots->layout.pairs_at) / sizeof(sw_gpu_pair);
    uint64_t mapped = true;

    if (!count)
        return SW_OK;
    for (int peer = 0; peer < gpu->fabric->size; peer++)
        mapped &= !sw_is_domain_peer(gpu, peer) || window->gpu->parts[peer].data;
    sw_status status = sw_group_minimum(slots->group, &mapped, sizeof mapped);
    if (status || !mapped)
        return status;
    sw_gpu_pair *images = calloc(count, sizeof *images);
    slots->send_slots = calloc(count, sizeof *slots->send_slots);
    staging->pair_numbers = calloc((size_t)gpu->fabric->size, sizeof *staging->pair_numbers);
    status = images && slots->send_slots && staging->pair_numbers
                 ? connect_pairs(slots, window, images)
                 : sw_fail_memory("stream calls");
    free(images);
    return sw_group_agree(slots->group, status);
}

/* ---- Getting them ---- */

static sw_gpu_pair *pair_of(const sw_gpu_slots *slots, const sw_send_slots *own)
{
    return &slots->small->staging.pairs[own - slots->send_slots];
}

static void ask(const sw_gpu_slots *slots, sw_send_slots *own)
{
    const sw_gpu_staging *staging = &slots->small->staging;
    uint64_t size =
        staging->large_shape->slot_size * staging->large_shape->stripes * staging->shape.depth;

    if (!sw_mapper_share(slots->group->gpu, own->peer, size, &own->share))
        own->state = SW_SEND_SLOTS_ASKED;
}

/* Whether slots that were asked for are there by `end_ns`. */
static bool await_slots(const sw_gpu_hold *hold, sw_send_slots *own, uint64_t end_ns,
                        sw_shared_memory *memory)
{
    const sw_fabric *fabric = hold->gpu->fabric;
    uint64_t now_ns = sw_now_ns();

    if (own->state != SW_SEND_SLOTS_ASKED ||
        !sw_mapper_await_share(hold, own->share, sw_max(end_ns, now_ns) - now_ns, memory))
        return false;
    if (memory->mapped)
        return true;
    own->state = SW_SEND_SLOTS_NONE;
    sw_log(own->large_sends <= 1 ? SW_LOG_WARN : SW_LOG_INFO,
           "%s sends to %s on small slots, which are slower, since it cannot allocate or share "
           "large ones",
           sw_fabric_name(fabric, fabric->rank).text, sw_fabric_name(fabric, own->peer).text);
    return false;
}

/* Tell kernels, behind the calls that have been launched and ahead of all later ones. */
static sw_status start_using(sw_gpu_slots *slots, sw_send_slots *own,
                             const sw_shared_memory *memory, void *stream)
{
    sw_gpu *gpu = slots->group->gpu;
    sw_gpu_send_slots addresses = { memory->own, memory->mapped };
    sw_gpu_fragment fragment = { (uint64_t *)(void *)&pair_of(slots, own)->send_slots,
                                 sizeof addresses / sizeof *fragment.words };
    sw_launch launch = { slots->small->staging.fragment_kernel, 1, 32, .parameters = &fragment };
    sw_status status;

    memcpy(fragment.words, &addresses, sizeof addresses);
    if ((status = sw_launch_begin(gpu->launcher, stream, 0)) ||
        (status = sw_launch_kernel(stream, &launch)) ||
        (status = sw_launch_end(gpu->launcher, stream, 0)))
        return status;
    own->state = SW_SEND_SLOTS_IN_USE;
    gpu->send_slots_size += memory->size;
    if (slots->keeps_addresses)
        gpu->suspendable_size += memory->size;
    return SW_OK;
}

/* Those that the call would gain from, if they are not in use yet. */
static sw_send_slots *missed_by(const sw_gpu_slots *slots, const sw_request *call)
{
    const sw_gpu_staging *staging = &slots->small->staging;
    const sw_transfer *send = &call->transfer;

    if (call->is_collective || call->route == SW_ROUTE_COPIES || !send->is_send ||
        !staging->pair_numbers[send->peer] || sw_channel_holds(&staging->shape, send->size))
        return NULL;
    sw_send_slots *own = &slots->send_slots[staging->pair_numbers[send->peer] - 1];
    return own->state == SW_SEND_SLOTS_IN_USE || sw_gpu_view_of_send(slots->group->gpu, send).entry
               ? NULL
               : own;
}

/* A graph must not tell kernels again at each replay, so a captured call uses a stream of ours.
 * Without graph mixing nothing orders that with replays, and it is left to a direct call. */
static sw_status take_up(sw_gpu_slots *slots, const sw_gpu_hold *hold, void *stream,
                         uint64_t end_ns)
{
    uint64_t capture;
    sw_status status = sw_launch_capture_of(stream, &capture);

    if (status || (capture && !slots->group->settings.graph_mixing))
        return status;
    if (capture)
        status = sw_launch_side_stream(hold->gpu->launcher, false, 0, &stream);
    for (int i = 0; i < slots->pair_count && !status; i++) {
        sw_shared_memory memory;

        if (await_slots(hold, &slots->send_slots[i], end_ns, &memory))
            status = start_using(slots, &slots->send_slots[i], &memory, stream);
    }
    return status;
}

/* Only the call that asks waits. Later ones take up what has come since. */
sw_status sw_send_slots_provide(sw_gpu_slots *slots, const sw_request *calls)
{
    bool missed = false, asked = false;
    sw_gpu_hold hold;

    if (!slots->send_slots || slots->group->gpu->suspended ||
        slots->mapped >> SW_SLOTS_FOR_MESSAGES & 1)
        return SW_OK;
    for (const sw_request *call = calls; call; call = call->next) {
        sw_send_slots *own = missed_by(slots, call);

        if (own && own->state == SW_SEND_SLOTS_NONE && sw_is_time_to_grow(++own->large_sends)) {
            ask(slots, own);
            asked = true;
        }
        missed |= own && own->state == SW_SEND_SLOTS_ASKED;
    }
    if (!missed)
        return SW_OK;
    sw_status status = sw_hold_gpu(slots->group, "a stream call", &hold);
    if (status)
        return status;
    status = take_up(slots, &hold, calls->stream, asked ? sw_now_ns() + slots->wait_ns : 0);
    sw_release_gpu(&hold);
    return status;
}

/* ---- Suspending ---- */

/* A receive takes a whole message, so its first stripe tells. */
static sw_status check_received(const sw_gpu_slots *slots, const sw_send_slots *own)
{
    const sw_gpu_channels *channels = &slots->small->staging.device;
    size_t number = SW_GPU_END((size_t)own->peer, SW_GPU_MESSAGE_CHANNEL, SW_GPU_SENDING);
    uint64_t used_until, released;
    sw_gpu_end end;
    sw_status status;

    if ((status = sw_gpu_memory_read(&used_until, &pair_of(slots, own)->used_until,
                                     sizeof used_until)) ||
        (status =
             sw_gpu_memory_read(&end, &channels->ends[number * channels->stripes], sizeof end)) ||
        (status = sw_gpu_memory_read(&released, end.watched, sizeof released)))
        return status;
    return released < used_until ? sw_fail_unreceived() : SW_OK;
}

sw_status sw_send_slots_check_empty(const sw_gpu_slots *slots)
{
    if (!slots->send_slots)
        return SW_OK;
    /* From here on, the peers' kernels have ended too. */
    sw_status status = sw_group_agree(slots->group, SW_OK);
    if (status)
        return status;
    for (int i = 0; i < slots->pair_count && !status; i++)
        if (slots->send_slots[i].state == SW_SEND_SLOTS_IN_USE)
            status = check_received(slots, &slots->send_slots[i]);
    return sw_group_agree(slots->group, status);
}

/* Peers have suspended by the time that it fails, so a failure ends the communicator. */
sw_status sw_send_slots_free(sw_gpu_slots *slots, const sw_gpu_hold *hold)
{
    uint64_t end_ns = sw_now_ns() + slots->wait_ns;
    sw_status status = SW_OK;

    for (int i = 0; i < slots->pair_count && !status; i++) {
        sw_send_slots *own = &slots->send_slots[i];
        sw_shared_memory memory;

        own->owed = own->state != SW_SEND_SLOTS_NONE;
        if (own->state != SW_SEND_SLOTS_IN_USE && !await_slots(hold, own, end_ns, &memory))
            continue;
        own->state = SW_SEND_SLOTS_NONE;
        own->large_sends = 0;
        status =
            sw_gpu_memory_fill(&pair_of(slots, own)->send_slots, NULL, sizeof(sw_gpu_send_slots));
        if (!status)
            status = sw_mapper_take_back(hold, own->share);
    }
    hold->gpu->send_slots_size = hold->gpu->suspendable_size = 0;
    return status ? sw_group_give_up(slots->group, status) : SW_OK;
}

/* A program that only replays graphs makes no call that would ask for them. */
sw_status sw_send_slots_restore(sw_gpu_slots *slots, const sw_gpu_hold *hold)
{
    bool owed = false;
    void *stream;

    for (int i = 0; i < slots->pair_count; i++) {
        sw_send_slots *own = &slots->send_slots[i];

        if (own->owed && !(slots->mapped >> SW_SLOTS_FOR_MESSAGES & 1)) {
            owed = true;
            if (own->state == SW_SEND_SLOTS_NONE)
                ask(slots, own);
        }
        own->owed = false;
    }
    if (!owed)
        return SW_OK;
    sw_status status = sw_gpu_drain(hold, "sw_comm_resume", false);
    if (!status && !(status = sw_launch_side_stream(hold->gpu->launcher, false, 0, &stream)) &&
        !(status = take_up(slots, hold, stream, sw_now_ns() + slots->wait_ns)))
        status = SW_CU(StreamSynchronize, stream);
    return status ? sw_group_give_up(slots->group, status) : SW_OK;
}
