/* One rank's side of a GPU window. */
#include "gpu/runtime/window.h"

#include "base/numbers.h"
#include "gpu/runtime/proxy.h"

#include <inttypes.h>

/* Where things are in the control memory. Peers write only the signals, at its start. */
typedef struct {
    uint64_t block_size, counters, handle, peers, host_stagings, size;
} control_layout;

static control_layout layout_of(const sw_gpu *gpu, uint32_t signal_count)
{
    uint64_t n = (uint64_t)gpu->fabric->size;
    /* Sources do not share a cache line. */
    control_layout at = { sw_round_up(signal_count * sizeof(uint64_t), 128) };

    at.counters = n * at.block_size;
    at.handle = sw_round_up(at.counters + n * signal_count * sizeof(sw_device_counters), 128);
    at.peers = at.handle + sizeof(sw_device_window);
    at.host_stagings = at.peers + n * sizeof(sw_device_peer);
    at.size = at.host_stagings + n * sizeof(char *);
    return at;
}

static sw_status check_registered(const sw_gpu *gpu, const void *start, uint64_t size)
{
    CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                    CU_POINTER_ATTRIBUTE_RANGE_SIZE };
    unsigned type = 0;
    int device = -1;
    CUdeviceptr base = 0;
    size_t whole_size = 0;
    sw_status status =
        SW_CU(PointerGetAttributes, 4, asked, ((void *[]){ &type, &device, &base, &whole_size }),
              sw_gpu_address(start));

    if (status)
        return status;
    if (type != CU_MEMORYTYPE_DEVICE || device != gpu->device)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_window_create: %p is not memory of the communicator's GPU, %d", start,
                       gpu->device);
    if (!sw_fits(sw_gpu_address(start) - base, size, whole_size))
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_window_create: %" PRIu64 " bytes at %p reach past their allocation",
                       size, start);
    return SW_OK;
}

sw_status sw_gpu_window_open(sw_gpu *gpu, const sw_window_shape *shape, sw_gpu_window **opened)
{
    size_t n = (size_t)gpu->fabric->size;
    bool vmm = gpu->properties[gpu->fabric->rank].vmm;
    sw_gpu_window *window = calloc(1, sizeof *window);
    sw_gpu_window_state *state = calloc(1, sizeof *state + n * sizeof(sw_gpu_window_peer));
    sw_part *parts = calloc(n, sizeof *parts);
    sw_status status = SW_OK;

    if (!window || !state || !parts) {
        free(window);
        free(state);
        free(parts);
        return sw_fail_memory("a window");
    }
    *window = (sw_gpu_window){ .parts = parts, .state = state };
    window->leader = shape->leader ? shape->leader->gpu : NULL;
    *opened = window;
    state->signal_count = shape->signal_count;
    state->registered = shape->memory && shape->size;
    if (shape->size)
        status = state->registered
                     ? check_registered(gpu, shape->memory, shape->size)
                     : sw_gpu_memory_create(&state->data, gpu->device, shape->size, vmm);
    parts[gpu->fabric->rank] =
        (sw_part){ state->registered ? shape->memory : state->data.base, shape->size };
    return status ? status
                  : sw_gpu_memory_create(&state->control, gpu->device,
                                         layout_of(gpu, shape->signal_count).size, vmm);
}

bool sw_gpu_window_has_source_by(const sw_gpu *gpu, const sw_gpu_window *window, sw_gpu_path path)
{
    for (int peer = 0; peer < gpu->fabric->size; peer++)
        if (window->state->peers[peer].in == path)
            return true;
    return false;
}

/* The signals of a host window fill the pages before its data. */
static uint64_t signals_size(const sw_window *host)
{
    return (uint64_t)(host->data - host->segment.base);
}

sw_status sw_gpu_window_share_host(const sw_gpu *gpu, sw_gpu_window *window)
{
    const sw_window *host = window->state->host_staging;
    uint64_t own_block = (uint64_t)gpu->fabric->rank * host->signal_stride;
    sw_status status = SW_OK;

    for (int rank = 0; rank < gpu->fabric->size && !status; rank++) {
        sw_gpu_window_peer *peer = &window->state->peers[rank];
        const sw_part *part = &host->parts[rank];

        if (part->data && (peer->out == SW_PATH_STAGED || peer->out == SW_PATH_HOST))
            status = sw_pinned_remap(&peer->host_data, part->data, part->size);
        if (!status && peer->out == SW_PATH_HOST)
            status =
                sw_pinned_remap(&peer->host_signals, part->signals - own_block, signals_size(host));
    }
    return status;
}

static sw_status pin(const sw_gpu *gpu, sw_gpu_window *window)
{
    sw_gpu_window_state *state = window->state;
    sw_status status = SW_OK;

    if (sw_gpu_window_has_source_by(gpu, window, SW_PATH_STAGED))
        status = sw_pinned_create(&state->completion_queues,
                                  (size_t)gpu->fabric->size * sizeof(sw_device_completion_queue));
    if (!status && state->host_staging->size)
        status = sw_pinned_adopt(&state->host_staging_data, state->host_staging->data,
                                 state->host_staging->size);
    if (!status && sw_gpu_window_has_source_by(gpu, window, SW_PATH_HOST))
        status = sw_pinned_adopt(&state->host_staging_signals, state->host_staging->segment.base,
                                 signals_size(state->host_staging));
    for (int peer = 0; peer < gpu->fabric->size && !status; peer++)
        if (!(status = sw_pinned_pin(&state->peers[peer].host_data)))
            status = sw_pinned_pin(&state->peers[peer].host_signals);
    if (!status && state->direct)
        status = sw_pinned_adopt(&state->direct_signals, state->direct->segment.base,
                                 state->direct->segment.size);
    return status;
}

static uint64_t *signals_in(void *memory, uint64_t block_size, int source)
{
    return (uint64_t *)(void *)((char *)memory + (uint64_t)source * block_size);
}

static sw_device_peer describe_peer(const sw_gpu *gpu, const sw_gpu_window *window, int rank,
                                    uint64_t block_size)
{
    const sw_gpu_window_state *state = window->state;
    const sw_gpu_window_peer *peer = &state->peers[rank];
    sw_device_peer out = { window->parts[rank].data, window->parts[rank].size };

    if (peer->out == SW_PATH_SELF || peer->out == SW_PATH_NVLINK) {
        out.signals =
            signals_in(peer->out == SW_PATH_SELF ? state->control.base : peer->control.base,
                       block_size, gpu->fabric->rank);
        out.flags = gpu->atomics[rank] ? SW_DEVICE_ATOMICS : 0;
    } else if (peer->out == SW_PATH_GPUDIRECT) {
        out.flags = SW_DEVICE_NIC_READS;
    } else if (peer->host_data.device) {
        out.flags = SW_DEVICE_SHARES_HOST;
    }
    out.arrived = state->direct && peer->in == SW_PATH_GPUDIRECT
                      ? signals_in(state->direct_signals.device,
                                   state->direct->signal_stride * sizeof(sw_counter), rank)
                      : signals_in(state->control.base, block_size, rank);
    if (peer->out == SW_PATH_HOST) {
        uint64_t host_block_size = state->host_staging->signal_stride * sizeof(sw_counter);

        out.data = peer->host_data.device;
        out.signals = signals_in(peer->host_signals.device, host_block_size, gpu->fabric->rank);
        out.arrived = signals_in(state->host_staging_signals.device, host_block_size, rank);
    }
    if (peer->in == SW_PATH_STAGED)
        out.completion_queue = (sw_device_completion_queue *)state->completion_queues.device + rank;
    return out;
}

sw_status sw_gpu_window_describe(sw_gpu *gpu, sw_gpu_window *window)
{
    const sw_fabric *fabric = gpu->fabric;
    const sw_gpu_window_state *state = window->state;
    control_layout at = layout_of(gpu, state->signal_count);
    char *control = state->control.base;
    sw_device_window *handle = malloc(at.size - at.handle);
    sw_status status = handle ? pin(gpu, window) : sw_fail_memory("a window");

    if (!status) {
        *handle = (sw_device_window){
            .comm = gpu->handle,
            .peers = (void *)(control + at.peers),
            .counters = (void *)(control + at.counters),
            .data = window->parts[fabric->rank].data,
            .multicast = window->multicast,
            .data_size = window->parts[fabric->rank].size,
            .rank = fabric->rank,
            .size = fabric->size,
            .id = state->host_staging->id,
            .signal_count = window->leader ? 0 : state->signal_count,
            .flags = state->direct ? SW_DEVICE_NIC_READS : 0,
            .host_stagings = (void *)(control + at.host_stagings),
        };
        sw_device_peer *peers = (sw_device_peer *)(handle + 1);
        char **host_stagings = (char **)(peers + fabric->size);

        for (int rank = 0; rank < fabric->size; rank++) {
            peers[rank] = describe_peer(gpu, window, rank, at.block_size);
            host_stagings[rank] = state->peers[rank].host_data.device;
        }
        host_stagings[fabric->rank] = state->host_staging_data.device;
        window->handle = (void *)(control + at.handle);
        status = sw_gpu_memory_fill(window->handle, handle, at.size - at.handle);
    }
    free(handle);
    return status;
}

void sw_gpu_window_list(sw_gpu *gpu, sw_gpu_window *window)
{
    window->state->host_staging->gpu = window;
    window->state->host_staging->gpu_parts = window->parts;
    window->state->serial = ++gpu->window_count;
    window->next = gpu->windows;
    gpu->windows = window;
}

void sw_gpu_window_unlist(sw_gpu *gpu, sw_gpu_window *window)
{
    sw_gpu_window **place = &gpu->windows;

    while (*place && *place != window)
        place = &(*place)->next;
    if (!*place)
        return;
    *place = window->next;
    if (window->leader)
        sw_gpu_window_retire(gpu, window);
    for (sw_gpu_window *other = gpu->windows; other; other = other->next)
        if (other->leader == window)
            other->leader = NULL;
    window->state->host_staging->gpu = NULL;
    for (int peer = 0; gpu->proxy && peer < gpu->fabric->size; peer++)
        gpu->proxy->kept -= window->state->peers[peer].kept.count;
}

/* Visit the window's completions that no kernel has taken. */
static sw_status visit_completions(const sw_gpu *gpu, const sw_gpu_window *window,
                                   sw_status (*visit)(const sw_gpu_window *window,
                                                      sw_device_completion *completion))
{
    sw_status status = SW_OK;

    for (int peer = 0; peer < gpu->fabric->size && window->state->completion_queues.host; peer++) {
        const sw_gpu_window_state *keeper = sw_gpu_window_keeper(window, peer);
        sw_device_completion_queue *completion_queue =
            (sw_device_completion_queue *)keeper->completion_queues.host + peer;
        const sw_queue *kept = &keeper->peers[peer].kept;
        uint64_t given = SW_PINNED_LOAD(completion_queue->given), end = given + kept->count;

        for (uint64_t at = SW_PINNED_LOAD(completion_queue->taken); at < end && !status; at++) {
            sw_device_completion *completion =
                at < given ? &completion_queue->completions[at % SW_DEVICE_COMPLETIONS]
                           : sw_queue_at(kept, at - given, sizeof *completion);

            if (completion->window == window->state->host_staging->id && completion->size)
                status = visit(window, completion);
        }
    }
    return status;
}

static sw_status drop(const sw_gpu_window *window, sw_device_completion *completion)
{
    (void)window;
    completion->size = 0;
    return SW_OK;
}

void sw_gpu_window_retire(sw_gpu *gpu, sw_gpu_window *window)
{
    window->retired = true;
    visit_completions(gpu, window, drop);
}

static sw_status copy_in(const sw_gpu_window *window, sw_device_completion *completion)
{
    const sw_gpu_window_state *state = window->state;

    return sw_gpu_memory_fill(
        completion->to,
        state->host_staging->data +
            (completion->from - (const char *)state->host_staging_data.device),
        completion->size);
}

/* A leader's completions are still the proxy's to change, so those of its followers are only
 * dropped. */
sw_status sw_gpu_window_settle(sw_gpu *gpu, sw_gpu_window *window)
{
    const sw_window *direct = window->state->direct;
    sw_status status = direct && direct->flush ? direct->flush(direct->flush_context) : SW_OK;

    return !status && window->state->registered && !window->leader
               ? visit_completions(gpu, window, copy_in)
               : status;
}

bool sw_gpu_window_needs_idle_context(const sw_gpu *gpu, const sw_gpu_window *window)
{
    for (int peer = 0; peer < gpu->fabric->size && !window->retired; peer++) {
        const sw_gpu_memory *mapping = &window->state->peers[peer].data;

        if (mapping->kind == SW_MEMORY_LEGACY && !mapping->leased)
            return true;
    }
    return window->state->handed_out;
}

void sw_gpu_window_unmap(sw_gpu *gpu, sw_gpu_window *window)
{
    sw_gpu_window_state *state = window->state;

    sw_multicast_destroy(&state->multicast, gpu->device);
    sw_flat_unmap(&state->flat);
    for (int peer = 0; peer < gpu->fabric->size; peer++) {
        sw_gpu_memory_unmap(&state->peers[peer].control);
        sw_gpu_memory_unmap(&state->peers[peer].data);
        sw_pinned_release(&state->peers[peer].host_data);
        sw_pinned_release(&state->peers[peer].host_signals);
    }
    sw_pinned_release(&state->host_staging_data);
    sw_pinned_release(&state->host_staging_signals);
    sw_pinned_release(&state->completion_queues);
    sw_pinned_release(&state->direct_signals);
    for (int i = 0; i < 2; i++)
        if (state->segments[i].base)
            sw_segment_destroy(&state->segments[i]);
}

void sw_gpu_window_free(sw_gpu *gpu, sw_gpu_window *window)
{
    if (window->state->range)
        sw_range_free(gpu, window->state->range);
    if (window->state->scratch)
        sw_cu.MemFree(window->state->scratch);
    sw_gpu_memory_destroy(&window->state->data);
    sw_gpu_memory_destroy(&window->state->control);
    for (int peer = 0; peer < gpu->fabric->size; peer++)
        sw_queue_free(&window->state->peers[peer].kept);
    free(window->state);
    free(window->parts);
    free(window);
}

uint64_t sw_gpu_allocated_size(const sw_gpu *gpu)
{
    uint64_t size = gpu->control.size;

    for (const sw_gpu_window *window = gpu->windows; window; window = window->next)
        size += window->state->control.size + window->state->data.size;
    return size;
}
