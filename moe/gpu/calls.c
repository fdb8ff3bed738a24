/* Dispatches and combines as kernels on a stream. */
#include "gpu/driver/module.h"
#include "moe/gpu/state.h"
#include "moe/signature.h"

enum { MOST_LAUNCHES = 3 };

typedef struct {
    const sw_moe_gpu *gpu;
    const void *params;
    sw_launch launches[MOST_LAUNCHES];
    int count;
} launch_list;

static void add(launch_list *list, sw_moe_kernel kernel)
{
    const sw_moe_gpu *gpu = list->gpu;

    list->launches[list->count++] =
        (sw_launch){ gpu->kernels[kernel], gpu->blocks, gpu->threads, 0, list->params };
}

static sw_status launch(const char *name, const sw_moe_call *call, const launch_list *list,
                        bool *captured)
{
    const sw_moe *moe = call->moe;
    sw_unordered_call described = { name, sw_moe_call_signature(call),
                                    .begins = !call->now.announced, .captured = captured };

    return sw_streams_launch(moe->group, &described, moe->stream, list->launches, list->count);
}

/* As in sw_moe_metadata. */
static uint64_t call_word(const sw_moe_header *header)
{
    return (uint64_t)header->kind << 56 | (uint64_t)header->flags << 32 | header->width;
}

/* What the host knows of a new route without asking the GPU. Too many tokens fail in the kernel. */
static void begin_route(sw_moe_route *route, const sw_moe_tokens *tokens)
{
    route->sources[route->moe->rank].token_count = (uint32_t)sw_min(tokens->count, UINT32_MAX);
    route->expert_count = route->moe->placement.local_count;
    route->alignment = 1;
}

static sw_status dispatch(const char *name, sw_moe_call *call, bool sends, bool receives)
{
    const sw_moe_dispatching *d = &call->now.dispatch;
    sw_moe_route *route = call->route;
    const sw_moe *moe = call->moe;

    if (sends && !(d->tokens.flags & SW_MOE_SAME_ROUTE))
        begin_route(route, &d->tokens);
    if (receives && d->rows.alignment)
        route->alignment = d->rows.alignment;
    sw_moe_dispatch_params params = {
        moe->gpu->shape, route->gpu->arrays, call_word(&call->now.header), d->format, d->tokens,
        d->rows,         route->expert_count
    };
    launch_list list = { moe->gpu, &params };
    params.rows.alignment = route->alignment;
    if (sends)
        add(&list, SW_MOE_SEND_TOKENS);
    if (receives)
        add(&list, SW_MOE_RECEIVE_TOKENS);
    if (receives && d->rows.ready) {
        sw_cuda_expect_program_kernels();
        add(&list, SW_MOE_RECEIVE_BY_EXPERT);
    }
    return launch(name, call, &list, receives ? NULL : &route->gpu->captured);
}

static sw_status combine(const char *name, const sw_moe_call *call, bool sends, bool receives)
{
    const sw_moe_combining *c = &call->now.combine;
    const sw_moe *moe = call->moe;
    const sw_moe_gpu_shape *shape = &moe->gpu->shape;
    sw_moe_combine_params params = { *shape,
                                     call->route->gpu->arrays,
                                     call_word(&call->now.header),
                                     c->sums,
                                     call->route->sources[moe->rank].token_count,
                                     c->weighted,
                                     c->zero_copy,
                                     call->now.header.window_offset != 0 };
    launch_list list = { moe->gpu, &params };

    if (sends)
        add(&list, SW_MOE_SEND_ROWS);
    if (receives && !shape->unsummed && shape->node_count > 1)
        add(&list, SW_MOE_RELAY_SUMS);
    if (receives)
        add(&list, SW_MOE_RECEIVE_SUMS);
    return launch(name, call, &list, NULL);
}

sw_status sw_moe_gpu_run(const char *name, sw_moe_call *call, sw_moe_goal goal)
{
    bool sends = !call->now.announced, receives = goal == SW_MOE_RECEIVED;
    sw_status status = call->now.header.kind == SW_MOE_COMBINE
                           ? combine(name, call, sends, receives)
                           : dispatch(name, call, sends, receives);

    call->now.announced = true;
    return status;
}

sw_status sw_moe_gpu_count(const char *name, sw_moe_route *route, bool pending)
{
    sw_moe_gpu *gpu = route->moe->gpu;
    sw_gpu_hold hold;

    if (pending && route->gpu->captured)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: the dispatch is being captured in a graph, so it has no counts yet",
                       name);
    sw_status status = sw_hold_gpu(gpu->group, name, &hold);
    if (status)
        return status;
    sw_moe_dispatch_params params = { gpu->shape, route->gpu->arrays, .pending = pending };
    sw_launch report = { gpu->kernels[SW_MOE_REPORT_COUNTS], 1, gpu->threads, 0, &params };
    if (!(status = sw_streams_launch(gpu->group, NULL, gpu->stream, &report, 1)) &&
        !(status = SW_CU(StreamSynchronize, gpu->stream)) &&
        !(status = gpu->group->ops->error(sw_comm_of(gpu->group)))) {
        const sw_moe_gpu_report *got = gpu->report.host;

        route->expert_count = got->summary.expert_count;
        route->token_rows = got->summary.token_rows;
        memcpy(route->counts, got->counts, route->expert_count * sizeof *route->counts);
        if (pending)
            route->call->now.dispatch.counted = true;
    }
    sw_release_gpu(&hold);
    return status;
}
