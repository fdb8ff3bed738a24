/* Starting stream calls: the checks that only they need, and the launch of those that are no
 * collectives. */
#include "gpu/streams/streams.h"

#include "core/tiles.h"
#include "gpu/memory/pages.h"

#include <stdlib.h>

typedef enum { PAGEABLE, SHARED_WITH_GPU, GPU_ONLY } memory_kind;

/* With offsets, a buffer's first byte may lie anywhere. */
static uintptr_t last_byte(const void *buffer, uint64_t size)
{
    return (uintptr_t)buffer + size - 1;
}

static memory_kind kind_of(uintptr_t address)
{
    CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                    CU_POINTER_ATTRIBUTE_RANGE_SIZE };
    unsigned type = 0, managed = 0;
    CUdeviceptr base = 0;
    size_t size = 0;

    sw_cu.PointerGetAttributes(4, asked, (void *[]){ &type, &managed, &base, &size }, address);
    if (!type)
        return PAGEABLE;
    if (type != CU_MEMORYTYPE_DEVICE || managed)
        return SHARED_WITH_GPU;
    sw_gpu_page_remember(address, base + size - 1);
    return GPU_ONLY;
}

sw_status sw_check_host_memory(const char *role, const void *buffer, uint64_t size)
{
    if (!size || kind_of(last_byte(buffer, size)) != GPU_ONLY)
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT, "the %s (%p) is GPU memory, so the call needs SW_CALL_STREAM",
                   role, buffer);
}

/* A kernel that touched it would spoil CUDA for the whole process. */
sw_status sw_check_gpu_memory(const char *role, const void *buffer, uint64_t size)
{
    uintptr_t last = last_byte(buffer, size);

    if (!size || sw_gpu_page_is_known(last) || kind_of(last) != PAGEABLE)
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT,
                   "the %s of a stream call (%zu bytes at %p) is not all device, managed or pinned "
                   "memory",
                   role, (size_t)size, buffer);
}

static sw_status check_gpu(sw_rank_group *group)
{
    if (sw_group_has_gpu(group))
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT,
                   "SW_CALL_STREAM: the communicator has no GPU; call sw_comm_attach_gpu");
}

static bool waits_for_its_group(const sw_options *opts)
{
    return opts->request && opts->flags & SW_CALL_GROUPED;
}

static sw_status start(sw_rank_group *group, sw_request *request, bool grouped,
                       const sw_options *opts)
{
    request->group = group;
    request->stream = opts->stream;
    request->on_stream = true;
    request->route = opts->flags & SW_CALL_COPY_ENGINES || group->settings.copy_engines
                         ? SW_ROUTE_WANTED
                         : SW_ROUTE_KERNEL;
    request->in_background = request->cancelled = false;
    request->status = SW_OK;
    atomic_init(&request->done, false);
    if (!grouped)
        return sw_streams_launch_group(group, request);

    sw_status status = sw_group_enter(group);
    if (status) {
        free(request);
        return status;
    }
    sw_requests_append(&group->grouped, request);
    sw_group_retain(group);
    *opts->request = request;
    return sw_group_leave(group, SW_OK);
}

static sw_status check_buffers(const sw_call *call)
{
    sw_status status;

    if ((status = sw_check_gpu_memory("send buffer", call->buffers[SW_INPUT], call->input_size)) ||
        (status = sw_check_gpu_memory("recv buffer", call->buffers[SW_OUTPUT], call->output_size)))
        return status;
    return sw_check_gpu_memory("scalar", call->device_scalar,
                               call->device_scalar ? sw_type_sizes[call->type] : 0);
}

static sw_status take_tiles(sw_rank_group *group, sw_call *call, const sw_options *opts)
{
    if (!sw_options_have_tiles(opts))
        return SW_OK;
    sw_status status = sw_group_enter(group);
    if (status)
        return status;
    status = sw_tiles_take(&group->fabric, call, opts);
    sw_group_leave(group, SW_OK);
    return status;
}

/* What the cost model says of a collective that is only checked. */
static sw_status predict(sw_rank_group *group, const sw_call *call, const sw_options *opts)
{
    sw_call tiled = *call;
    sw_slot_choice choice;
    sw_gpu_hold hold;
    sw_status status = sw_hold_gpu(group, "a stream call", &hold);

    if (status)
        return status;
    /* A call with tiles always runs a plan. */
    tiled.tiles[SW_INPUT] = opts->tiles[SW_INPUT];
    tiled.tiles[SW_OUTPUT] = opts->tiles[SW_OUTPUT];
    if (sw_options_have_tiles(opts))
        tiled.attributes |= SW_ATTRIBUTE_TILES;
    pthread_mutex_lock(&hold.gpu->streams->lock);
    status = sw_select_slots(hold.gpu->streams->slots.selectors, &tiled, &choice);
    pthread_mutex_unlock(&hold.gpu->streams->lock);
    sw_release_gpu(&hold);
    if (!status)
        *opts->predicted_ns = choice.large.plan.predicted_ns;
    return status;
}

sw_status sw_streams_run(sw_rank_group *group, const sw_call *call, const sw_options *opts)
{
    sw_request own, *request = &own;
    bool grouped = waits_for_its_group(opts);
    sw_status status;

    /* A fused call has checked its own buffers. */
    if ((status = check_gpu(group)) || (!call->epilogue && (status = check_buffers(call))))
        return status;
    if (opts->flags & SW_CALL_CHECK_ONLY)
        return opts->predicted_ns ? predict(group, call, opts) : SW_OK;
    if (!grouped)
        own.call = *call;
    else if (!(request = sw_request_for(&group->fabric, call)))
        return sw_fail_memory("a request");
    if ((status = take_tiles(group, &request->call, opts))) {
        if (request != &own)
            free(request);
        return status;
    }
    request->is_collective = request->call.on_stream = true;
    return start(group, request, grouped, opts);
}

sw_status sw_streams_transfer(sw_rank_group *group, const sw_transfer *transfer,
                              const sw_options *opts)
{
    sw_request own, *request = &own;
    bool grouped = waits_for_its_group(opts);
    sw_status status;

    if (transfer->peer == SW_ANY_SOURCE)
        return sw_fail(SW_ERR_ARGUMENT, "sw_recv: a stream call cannot take SW_ANY_SOURCE");
    if ((status = check_gpu(group)) ||
        (status = sw_check_gpu_memory(transfer->is_send ? "send buffer" : "recv buffer",
                                      transfer->buffer, transfer->size)) ||
        opts->flags & SW_CALL_CHECK_ONLY)
        return status;
    if (grouped && !(request = malloc(sizeof *request)))
        return sw_fail_memory("a request");
    if (transfer->source)
        *transfer->source = transfer->peer;
    request->transfer = *transfer;
    request->is_collective = false;
    return start(group, request, grouped, opts);
}

static sw_status launch_in_turn(sw_streams *streams, const sw_unordered_call *call, void *stream,
                                const sw_launch *launches, int count)
{
    sw_rank_group *group = streams->group;
    uint64_t capture;
    sw_status status = sw_group_enter(group);

    if (status)
        return status;
    uint64_t number = sw_sequence_next(&group->sequence);
    if (call && call->begins)
        sw_call_log_add_unordered(group->sequence.log, call->signature);
    sw_group_leave(group, SW_OK);
    if (!(status = sw_launch_capture_of(stream, &capture)))
        status = sw_launch_begin(streams->gpu->launcher, stream, capture);
    if (call && call->captured)
        *call->captured = capture != 0;
    for (int i = 0; i < count && !status; i++)
        status = sw_launch_kernel(stream, &launches[i]);
    if (!status)
        status = sw_launch_end(streams->gpu->launcher, stream, capture);
    if (!status && call)
        status = sw_launch_count(streams->gpu->launcher, capture, 1, number);
    return status ? sw_group_give_up(group, status) : SW_OK;
}

/* The GPU is held, which keeps the trace. */
static void record(sw_rank_group *group, const sw_unordered_call *call, uint64_t start_ns)
{
    const sw_fabric *fabric = &group->fabric;

    atomic_fetch_add_explicit(&group->stream_calls, 1, memory_order_relaxed);
    if (fabric->trace)
        sw_trace_add(fabric->trace, SW_TRACK_MESSAGES, sw_fabric_time(fabric, start_ns),
                     sw_fabric_time(fabric, sw_now_ns()), call->name,
                     sw_signature_text(call->signature).text);
}

sw_status sw_streams_launch(sw_rank_group *group, const sw_unordered_call *call, void *stream,
                            const sw_launch *launches, int count)
{
    sw_gpu_hold hold;
    sw_status status = sw_hold_gpu_to_launch(group, "a stream call", &hold);

    if (status)
        return status;
    if (!(status = sw_streams_launch_group(group, NULL))) {
        uint64_t start_ns = group->fabric.trace ? sw_now_ns() : 0;

        pthread_mutex_lock(&group->gpu->streams->lock);
        status = launch_in_turn(group->gpu->streams, call, stream, launches, count);
        pthread_mutex_unlock(&group->gpu->streams->lock);
        sw_gpu_expect_work(hold.gpu);
        if (call && !status)
            record(group, call, start_ns);
    }
    sw_release_gpu(&hold);
    return status;
}
