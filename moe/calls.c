/* The public dispatch and combine: giving a call its slot, and running its steps. */
#include "core/arguments.h"
#include "moe/arguments.h"
#include "moe/exchange.h"
#include "moe/faults.h"
#include "moe/gpu.h"
#include "moe/route.h"
#include "moe/signature.h"

#include <inttypes.h>
#include <stdio.h>

/* What every entry point starts with. *only_check says that the call is to go no further. */
static sw_status check_entry(const char *name, const sw_moe_route *route,
                             const sw_call_options *options, bool *only_check)
{
    sw_options opts;

    if (!route)
        return sw_fail(SW_ERR_ARGUMENT, "%s: route is NULL", name);
    sw_rank_group *group = route->moe->group;
    sw_status status = sw_check_start(name, group, options, &opts);
    if (status)
        return status;
    /* The caller now takes back the arrays of a call that it has sent, so traffic must stop. */
    if ((status = group->ops->error(sw_comm_of(group))))
        return sw_group_give_up(group, status);
    if (route->moe->busy)
        return sw_fail(SW_ERR_ARGUMENT, "%s: another call on this sw_moe has not returned", name);
    if (opts.request)
        return sw_fail(SW_ERR_ARGUMENT, "%s takes no request; call its two halves instead", name);
    if (sw_options_have_tiles(&opts))
        return sw_fail(SW_ERR_ARGUMENT, "%s takes no tiles; mark them from sw_moe_rows.arrived",
                       name);
    if (opts.flags & SW_CALL_STREAM && !route->moe->gpu)
        return sw_fail(SW_ERR_ARGUMENT, "%s: a stream call needs a sw_moe with SW_MOE_GPU", name);
    route->moe->stream = opts.stream;
    *only_check = opts.flags & SW_CALL_CHECK_ONLY;
    return SW_OK;
}

static sw_moe_call *next_call(sw_moe *moe)
{
    return &moe->calls[moe->call_count % moe->geometry.in_flight];
}

static sw_status check_can_send(const char *name, const sw_moe_route *route)
{
    if (route->call)
        return sw_fail(SW_ERR_ARGUMENT, "%s: the route's last call has not been received", name);
    if (next_call(route->moe)->route)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: in_flight is %u, and the call that far back has not been received",
                       name, route->moe->geometry.in_flight);
    return SW_OK;
}

static sw_status check_sent(const char *name, const sw_moe_route *route, sw_moe_kind kind)
{
    if (route->call && route->call->now.header.kind == kind)
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT, "%s: no %s on this route is waiting to be received", name,
                   kind == SW_MOE_DISPATCH ? "dispatch" : "combine");
}

static sw_moe_call *start_call(sw_moe_route *route, sw_moe_kind kind, uint64_t flags, size_t width)
{
    sw_moe_call *call = next_call(route->moe);

    memset(&call->now, 0, sizeof call->now);
    call->now.header = (sw_moe_header){ kind, (uint32_t)flags, (uint32_t)width, route->origin };
    call->route = route;
    call->uses++;
    route->call = call;
    route->moe->call_count++;
    return call;
}

static void end_call(sw_moe_call *call)
{
    call->route->call = NULL;
    call->route = NULL;
}

typedef struct {
    sw_condition condition;
    sw_moe_call *call;
    bool reached;
    uint64_t start_ns; /* if there is a trace */
} call_wait;

static void trace_call(const call_wait *wait)
{
    const sw_moe_call *call = wait->call;
    const sw_fabric *fabric = &call->moe->group->fabric;
    char detail[192];

    snprintf(detail, sizeof detail, "%s, route of call %" PRIu64,
             sw_signature_text(sw_moe_call_signature(call)).text, call->now.header.origin);
    sw_trace_add(fabric->trace, SW_TRACK_MESSAGES, sw_fabric_time(fabric, wait->start_ns),
                 sw_fabric_time(fabric, sw_now_ns()), wait->condition.what, detail);
}

static bool has_rows_to_report(const sw_moe_call *call)
{
    return call->now.header.kind == SW_MOE_DISPATCH && call->now.dispatch.unreported &&
           call->now.dispatch.rows.arrived;
}

/* The wait also ends when there is nothing to do but tell the caller of its rows. */
static sw_status take_step(sw_condition *condition)
{
    call_wait *wait = (call_wait *)condition;
    sw_moe_call *call = wait->call;
    sw_fp_mode callers = sw_fp_enter();

    call->moved = false;
    call->awaited = -1;
    sw_status status = call->now.header.kind == SW_MOE_DISPATCH ? sw_moe_dispatch_step(call)
                                                                : sw_moe_combine_step(call);
    sw_fp_leave(callers);
    if (status && status != SW_BLOCKED)
        return status;
    sw_status pushed = sw_moe_push(call->moe);
    condition->progress += call->moved;
    condition->peer = call->moved || call->awaited < 0 ? SW_NO_PEER : call->awaited;
    wait->reached = !status;
    if (wait->reached && wait->start_ns)
        trace_call(wait);
    return pushed || (!call->moved && has_rows_to_report(call)) ? pushed : status;
}

const sw_moe_call *sw_moe_call_of(const sw_condition *condition)
{
    return condition && condition->check == take_step ? ((const call_wait *)condition)->call : NULL;
}

/* The caller is about to compute, so what is on the network needs the progress thread. */
static void hand_over(const sw_moe *moe)
{
    if (moe->geometry.ranks.node_count > 1)
        sw_engine_hand_over(&moe->group->fabric.progress);
}

static sw_status report_fault(const sw_moe_call *call)
{
    const sw_moe_config *config = &call->moe->config;
    const sw_fabric *fabric = &call->moe->group->fabric;
    int rank = call->now.dispatch.culprit;
    const sw_moe_header *header = &call->peers[rank].header;

    if (header->fault == SW_MOE_TOO_MANY_TOKENS)
        return sw_moe_fail_too_many_tokens(fabric, rank, (uint64_t)header->fault_value,
                                           config->max_tokens);
    return sw_moe_fail_bad_id(fabric, rank, header->fault_token, header->fault_value,
                              config->expert_count);
}

static sw_status run_on_host(const char *name, sw_moe_call *call, sw_moe_goal goal)
{
    sw_moe *moe = call->moe;
    call_wait wait = { { take_step, name, SW_NO_PEER }, call };
    sw_status status = SW_OK;

    call->now.goal = goal;
    moe->busy = true;
    while (!status && !wait.reached && !(status = sw_group_enter(moe->group))) {
        if (moe->begun_count != moe->call_count)
            sw_call_log_add_unordered(moe->group->sequence.log, sw_moe_call_signature(call));
        moe->begun_count = moe->call_count;
        moe->thread = pthread_self();
        if (moe->group->fabric.trace && !wait.start_ns)
            wait.start_ns = sw_now_ns();
        status = sw_group_await_and_leave(moe->group, &wait.condition);
        if (!status && (goal == SW_MOE_SENT || has_rows_to_report(call)))
            hand_over(moe);
        if (!status && has_rows_to_report(call))
            sw_moe_report_rows(call);
    }
    moe->busy = false;
    return !status && call->now.faulted ? report_fault(call) : status;
}

static sw_status run(const char *name, sw_moe_call *call, sw_moe_goal goal)
{
    sw_status status =
        call->moe->gpu ? sw_moe_gpu_run(name, call, goal) : run_on_host(name, call, goal);

    if (status || goal == SW_MOE_RECEIVED) {
        sw_served_add(call->moe->group->served, call->moe->gpu,
                      call->now.header.kind == SW_MOE_DISPATCH ? SW_SERVED_DISPATCH
                                                               : SW_SERVED_COMBINE,
                      !status);
        call->route->filled = !status;
        end_call(call);
    }
    return status;
}

/* Without `whole`, only the first half. */
static sw_status dispatch(const char *name, sw_moe_route *route, const sw_moe_tokens *tokens,
                          const sw_moe_rows *rows, const sw_call_options *options, bool whole)
{
    sw_moe_dispatching d = { 0 };
    bool only_check = false;
    sw_status status = check_entry(name, route, options, &only_check);

    if (status || (status = check_can_send(name, route)) ||
        (status = sw_moe_read_tokens(name, route, tokens, &d.tokens, &d.format)) ||
        (whole && (status = sw_moe_read_rows(name, route->moe, d.format, rows, &d.rows))) ||
        only_check)
        return status;
    bool chooses = !(d.tokens.flags & SW_MOE_SAME_ROUTE);
    if (chooses)
        route->origin = route->moe->call_count + 1;
    sw_moe_call *call = start_call(route, SW_MOE_DISPATCH,
                                   d.tokens.flags & ~(uint64_t)SW_MOE_IDS_32, d.tokens.scale_count);
    call->now.header.placement = chooses ? route->moe->placement.hash : 0;
    d.whole = whole && !sw_moe_overwrites_tokens(route->moe, &d);
    call->now.header.attends = d.whole && !d.rows.arrived;
    call->now.dispatch = d;
    if (!d.whole && ((status = run(name, call, SW_MOE_SENT)) || !whole))
        return status;
    return run(name, call, SW_MOE_RECEIVED);
}

sw_status sw_moe_dispatch(sw_moe_route *route, const sw_moe_tokens *tokens, const sw_moe_rows *rows,
                          const sw_call_options *options)
{
    return dispatch(__func__, route, tokens, rows, options, true);
}

sw_status sw_moe_dispatch_send(sw_moe_route *route, const sw_moe_tokens *tokens,
                               const sw_call_options *options)
{
    return dispatch(__func__, route, tokens, NULL, options, false);
}

static uint64_t rows_at(const sw_moe_route *route, size_t alignment)
{
    return sw_moe_route_rows(route, alignment ? alignment : route->alignment);
}

sw_status sw_moe_dispatch_receive(sw_moe_route *route, const sw_moe_rows *rows,
                                  const sw_call_options *options)
{
    sw_moe_rows ours;
    bool only_check = false;
    sw_status status = check_entry(__func__, route, options, &only_check);

    if (status || (status = check_sent(__func__, route, SW_MOE_DISPATCH)))
        return status;
    sw_moe_dispatching *d = &route->call->now.dispatch;
    if ((status = sw_moe_read_rows(__func__, route->moe, d->format, rows, &ours)))
        return status;
    if (d->counted && rows_at(route, ours.alignment) > ours.capacity)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: rank %d receives %" PRIu64 " rows, but its capacity is %zu", __func__,
                       sw_job_rank(&route->moe->group->fabric, route->moe->rank),
                       rows_at(route, ours.alignment), ours.capacity);
    if (only_check)
        return SW_OK;
    d->rows = ours;
    return run(__func__, route->call, SW_MOE_RECEIVED);
}

sw_status sw_moe_route_get_info(sw_moe_route *route, size_t alignment, sw_moe_route_info *info)
{
    bool only_check = false;
    sw_status status = check_entry(__func__, route, NULL, &only_check);

    if (status || (status = sw_moe_check_alignment(__func__, route->moe, alignment)))
        return status;
    if (!info)
        return sw_fail(SW_ERR_ARGUMENT, "%s: info is NULL", __func__);
    bool pending = route->call && route->call->now.header.kind == SW_MOE_DISPATCH;
    if (!pending && !route->filled)
        status = sw_fail(SW_ERR_ARGUMENT, "%s: no dispatch has filled the route", __func__);
    else if (route->gpu)
        status = sw_moe_gpu_count(__func__, route, pending);
    else if (pending)
        status = run(__func__, route->call, SW_MOE_COUNTED);
    if (status)
        return status;
    sw_moe_route_info ours = { .token_count = route->sources[route->moe->rank].token_count,
                               .expert_count = route->expert_count,
                               .row_count = rows_at(route, alignment),
                               .counts = route->counts };
    return sw_write_results(info, &ours, sizeof ours, "sw_moe_route_info");
}

/* Where the rows lie in this rank's window, if that is within its buffer; otherwise 0. */
static uint64_t find_in_buffer(const sw_moe_route *route, const void *rows)
{
    const sw_moe *moe = route->moe;
    uintptr_t buffer = (uintptr_t)moe->buffer, offset = (uintptr_t)rows - buffer;
    uint64_t row_size = moe->geometry.row_size;

    if (!buffer ||
        !sw_fits(offset, route->row_count * row_size, moe->config.buffer_rows * row_size))
        return 0;
    return sw_moe_buffer_at(&moe->geometry, moe->rank) + offset;
}

static sw_status combine(const char *name, sw_moe_route *route, const sw_moe_sums *sums,
                         const sw_call_options *options, bool whole)
{
    sw_moe_combining c = { 0 };
    bool only_check = false;
    sw_status status = check_entry(name, route, options, &only_check);

    if (status || (status = check_can_send(name, route)) ||
        (status = sw_moe_read_sums(name, route, sums, &c.sums)) || only_check)
        return status;
    const sw_moe_config *config = &route->moe->config;
    sw_moe_call *call = start_call(
        route, SW_MOE_COMBINE, c.sums.flags & ~(uint64_t)SW_MOE_SUMS_IDS_32, c.sums.value_count);
    call->now.header.window_offset = find_in_buffer(route, c.sums.rows);
    c.weighted = !(c.sums.flags & SW_MOE_UNWEIGHTED) && config->layout != SW_MOE_BY_TOKEN;
    c.zero_copy = whole || call->now.header.window_offset || config->mode != SW_MOE_LOW_LATENCY;
    call->now.header.attends = whole;
    call->now.combine = c;
    return run(name, call, whole ? SW_MOE_RECEIVED : SW_MOE_SENT);
}

sw_status sw_moe_combine(sw_moe_route *route, const sw_moe_sums *sums,
                         const sw_call_options *options)
{
    return combine(__func__, route, sums, options, true);
}

sw_status sw_moe_combine_send(sw_moe_route *route, const sw_moe_sums *sums,
                              const sw_call_options *options)
{
    return combine(__func__, route, sums, options, false);
}

sw_status sw_moe_combine_receive(sw_moe_route *route, const sw_call_options *options)
{
    bool only_check = false;
    sw_status status = check_entry(__func__, route, options, &only_check);

    if (status || (status = check_sent(__func__, route, SW_MOE_COMBINE)) || only_check)
        return status;
    return run(__func__, route->call, SW_MOE_RECEIVED);
}
