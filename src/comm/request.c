/* Requests: starting calls, blocking or not, and waiting for them. */
#include "comm/comm.h"

#include "algorithms/query.h"
#include "base/numbers.h"
#include "core/tiles.h"
#include "gpu/backend.h"

#include <stdlib.h>

/* Acquire pairs with the release of whoever ended it. */
static bool is_done(sw_request *request)
{
    return !request || atomic_load_explicit(&request->done, memory_order_acquire);
}

static bool progress_for_caller(const sw_request *request, sw_poll_mode mode, bool blocks)
{
    sw_comm *comm = sw_comm_of(request->group);

    if (mode == SW_POLL_ARM)
        sw_group_check_interrupt(&comm->group);
    sw_progress_lock(&comm->group.fabric.progress);
    bool moved = sw_comm_progress(&comm->group.fabric.progress, mode);
    sw_progress_unlock(&comm->group.fabric.progress);
    if (mode != SW_POLL_QUICK && !moved)
        sw_group_observe(&comm->group, request, NULL, blocks);
    if (mode == SW_POLL_ARM)
        sw_engine_hand_over(&comm->group.fabric.progress);
    return moved;
}

/* `context` is the first of a list of lists, in which the requests of each communicator follow
 * their first. So a pass takes no longer with more requests. */
static sw_pass request_pass(void *context, sw_poll_mode mode)
{
    sw_request **place = context;
    bool moved = false;

    while (*place) {
        sw_request *first = *place, *next_comm = first->next_comm;

        if (!is_done(first))
            moved |= progress_for_caller(first, mode, true);
        while (first && is_done(first))
            first = first->next_awaited;
        *place = first ? first : next_comm;
        if (first) {
            first->next_comm = next_comm;
            place = &first->next_comm;
        }
    }
    if (!*(sw_request **)context)
        return SW_PASS_DONE;
    return moved ? SW_PASS_MOVED : SW_PASS_IDLE;
}

static void watch(sw_request *request, sw_interest interest, const void *waiter)
{
    sw_comm *comm = sw_comm_of(request->group);

    if (request->is_collective || request->on_stream || request->transfer.interest >= interest)
        return;
    sw_progress_lock(&comm->group.fabric.progress);
    if (!is_done(request))
        sw_p2p_watch(&comm->p2p, &request->transfer, interest, waiter);
    sw_progress_unlock(&comm->group.fabric.progress);
}

/* Sort the unfinished requests into request_pass's lists. They are chained in a hash table first,
 * whose `size` buckets are empty. Backwards, so that each list comes out in the caller's order. */
static void list_by_comm(sw_request **requests, size_t count, sw_request **buckets, size_t size,
                         sw_request **lists)
{
    for (size_t i = count; i--;) {
        sw_request *request = requests[i];

        if (is_done(request))
            continue;
        watch(request, SW_AWAITED, lists);
        sw_request **place = &buckets[sw_group_hash(request->group, size)];
        while (*place && (*place)->group != request->group)
            place = &(*place)->next_comm;
        request->next_awaited = *place;
        request->next_comm = *place ? (*place)->next_comm : NULL;
        *place = request;
    }
    for (size_t i = 0; i < size; i++)
        for (*lists = buckets[i]; *lists;)
            lists = &(*lists)->next_comm;
}

/* One bucket serves a few requests, and any number if memory is short. */
static void wait_for(sw_request **requests, size_t count)
{
    enum { FEW = 16 };
    size_t size = count > FEW ? (size_t)1 << sw_log2(count) : 0;
    sw_request *only = NULL, *lists = NULL;
    sw_request **buckets = size ? calloc(size, sizeof(sw_request *)) : NULL;

    if (buckets) {
        list_by_comm(requests, count, buckets, size, &lists);
        free(buckets);
    } else {
        list_by_comm(requests, count, &only, 1, &lists);
    }
    if (lists)
        sw_engine_wait(request_pass, &lists);
}

/* The status of a request that has ended. It gives up its reference. */
static sw_status conclude(sw_request *request)
{
    sw_status status = request->status;

    if (status)
        status = request->cancelled ? sw_fail(SW_ERR_ABORTED, "the receive was cancelled")
                                    : sw_fabric_error(&request->group->fabric);
    sw_group_release(request->group);
    return status;
}

static void enlist(sw_comm *comm, sw_request *request, bool is_collective, bool in_background)
{
    request->group = &comm->group;
    request->is_collective = is_collective;
    request->in_background = in_background;
    request->status = SW_OK;
    atomic_init(&request->done, false);
    request->on_stream = request->cancelled = false;
    sw_requests_append(is_collective ? &comm->collectives : &comm->transfers, request);
    if (in_background)
        atomic_fetch_add(&comm->group.fabric.progress.background, 1);
    sw_group_retain(&comm->group);
}

/* Unlock, having started `request` with the result `status`. Wait for it, or give it to the caller,
 * who hears of any later error when waiting. */
static sw_status follow_up(sw_comm *comm, sw_request *request, const sw_options *opts,
                           sw_status status)
{
    if (!status && request->in_background)
        sw_comm_progress(&comm->group.fabric.progress, SW_POLL_QUICK);
    status = sw_group_leave(&comm->group, status);
    if (!opts->request) {
        wait_for(&request, 1);
        return conclude(request);
    }
    if (status) {
        conclude(request);
        free(request);
        return status;
    }
    if (request->in_background && !is_done(request))
        sw_engine_hand_over(&comm->group.fabric.progress);
    *opts->request = request;
    return SW_OK;
}

static sw_status start_collective(sw_comm *comm, const sw_call *call, const sw_options *opts)
{
    sw_request *request = sw_request_for(&comm->group.fabric, call);

    if (!request)
        return sw_fail_memory("a request");
    sw_status status = sw_group_enter_in_order(&comm->group);
    if (!status && sw_options_have_tiles(opts) &&
        (status = sw_tiles_take(&comm->group.fabric, &request->call, opts)))
        sw_group_leave(&comm->group, SW_OK);
    if (status) {
        free(request);
        return status;
    }
    comm->group.sequence.queued++;
    enlist(comm, request, true, !(opts->flags & SW_CALL_GROUPED));
    return follow_up(comm, request, opts, SW_OK);
}

/* What the cost model says of a collective that is only checked. */
static __attribute__((noinline)) sw_status predict(sw_comm *comm, const sw_call *call,
                                                   uint64_t *predicted_ns)
{
    sw_rank_group *group = &comm->group;
    sw_choice choice;
    sw_status status = sw_group_enter(group);

    if (status)
        return status;
    status = sw_select(comm->executor.selector,
                       sw_query_of(&group->settings, group->topology.node_count, call), &choice);
    sw_group_leave(group, SW_OK);
    if (!status)
        *predicted_ns = choice.predicted_ns;
    return status;
}

sw_status sw_comm_run(sw_comm *comm, const sw_call *call, const sw_options *opts)
{
    sw_executor *executor = &comm->executor;
    sw_request request;

    if (SW_UNLIKELY(opts->flags & SW_CALL_STREAM))
        return sw_streams_run(&comm->group, call, opts);
    if (SW_UNLIKELY(sw_group_has_gpu(&comm->group)) &&
        (sw_check_host_memory("send buffer", call->buffers[SW_INPUT], call->input_size) ||
         sw_check_host_memory("recv buffer", call->buffers[SW_OUTPUT], call->output_size)))
        return SW_ERR_ARGUMENT;
    if (SW_UNLIKELY(opts->flags & SW_CALL_CHECK_ONLY))
        return opts->predicted_ns ? predict(comm, call, opts->predicted_ns) : SW_OK;
    if (opts->request)
        return start_collective(comm, call, opts);
    sw_status status = sw_group_enter_in_order(&comm->group);
    if (status)
        return status;
    if (SW_UNLIKELY(
            atomic_load_explicit(&comm->group.fabric.progress.neglected, memory_order_relaxed))) {
        sw_comm_progress(&comm->group.fabric.progress, SW_POLL_QUICK);
        if (sw_fabric_failed(&comm->group.fabric))
            return sw_group_leave(&comm->group, SW_ERR_INTERNAL);
    }
    /* Most small calls end here, with no request. */
    if (SW_LIKELY(!comm->collectives.first)) {
        status = sw_executor_run(executor, call,
                                 !atomic_load_explicit(&sw_engine_crowded, memory_order_relaxed));
        if (SW_LIKELY(status != SW_BLOCKED))
            return sw_group_leave(&comm->group, status);
        comm->started = true;
        executor->call = &request.call;
    } else {
        comm->group.sequence.queued++;
    }
    request.call = *call;
    enlist(comm, &request, true, false);
    return follow_up(comm, &request, opts, SW_OK);
}

sw_status sw_comm_transfer(sw_comm *comm, const sw_transfer *transfer, const sw_options *opts)
{
    sw_request own, *request = &own;

    if (sw_options_have_tiles(opts))
        return sw_fail(SW_ERR_ARGUMENT, "a send or receive takes no tiles");
    if (opts->flags & SW_CALL_STREAM)
        return sw_streams_transfer(&comm->group, transfer, opts);
    if (sw_group_has_gpu(&comm->group) &&
        sw_check_host_memory("buffer", transfer->buffer, transfer->size))
        return SW_ERR_ARGUMENT;
    if (opts->flags & SW_CALL_CHECK_ONLY)
        return SW_OK;
    if (opts->request && !(request = malloc(sizeof *request)))
        return sw_fail_memory("a request");
    sw_status status = sw_group_enter(&comm->group);
    if (status) {
        if (request != &own)
            free(request);
        return status;
    }
    request->transfer = *transfer;
    request->transfer.interest = opts->request ? SW_IGNORED : SW_AWAITED;
    request->start_ns = comm->group.fabric.trace ? sw_now_ns() : 0;
    enlist(comm, request, false, opts->request && !(opts->flags & SW_CALL_GROUPED));
    return follow_up(comm, request, opts, sw_p2p_start(&comm->p2p, &request->transfer));
}

sw_status sw_wait_all(sw_request **requests, size_t count)
{
    sw_status first = SW_OK;

    if (!requests && count)
        return sw_fail(SW_ERR_ARGUMENT, "sw_wait_all: requests is NULL");
    sw_streams_launch_groups(requests, count);
    wait_for(requests, count);
    /* Backwards, so that the message left is that of the first error. */
    for (size_t i = count; i--;) {
        sw_status status = requests[i] ? conclude(requests[i]) : SW_OK;

        first = status ? status : first;
        free(requests[i]);
        requests[i] = NULL;
    }
    return first;
}

sw_status sw_wait(sw_request **request)
{
    return request ? sw_wait_all(request, 1) : sw_fail(SW_ERR_ARGUMENT, "sw_wait: request is NULL");
}

sw_status sw_test(sw_request **request, int *done)
{
    if (!request || !done)
        return sw_fail(SW_ERR_ARGUMENT, "sw_test: %s is NULL", request ? "done" : "request");
    sw_streams_launch_groups(request, 1);
    if (!is_done(*request)) {
        watch(*request, SW_TESTED, NULL);
        progress_for_caller(*request, SW_POLL_FULL, false);
    }
    *done = is_done(*request);
    return *done ? sw_wait_all(request, 1) : SW_OK;
}

sw_status sw_cancel(sw_request *request, int *cancelled)
{
    if (!cancelled)
        return sw_fail(SW_ERR_ARGUMENT, "sw_cancel: cancelled is NULL");
    *cancelled = 0;
    if (!request)
        return SW_OK;
    sw_progress_lock(&request->group->fabric.progress);
    *cancelled = sw_comm_cancel(request);
    sw_progress_unlock(&request->group->fabric.progress);
    return SW_OK;
}
