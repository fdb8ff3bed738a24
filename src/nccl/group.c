/* Records the calls between ncclGroupStart and ncclGroupEnd, and runs them together. */
#include "group.h"

#include <stdlib.h>
#include <string.h>

/* The arrays are freed at the outermost end, so a thread that exits leaves nothing behind. */
typedef struct {
    unsigned depth;
    ncclResult_t error;
    shim_checked_call *calls;
    size_t call_count, call_capacity;
    shim_setup *setups;
    size_t setup_count, setup_capacity;
} call_group;

static _Thread_local call_group group;

/* `array` with room for `count` items, or NULL with `array` untouched. */
static void *reserve(void *array, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return array;
    size_t larger = 2 * count + 6;
    void *moved = reallocarray(array, larger, item_size);
    if (moved)
        *capacity = larger;
    return moved;
}

static void drop_work(call_group *g, ncclResult_t result)
{
    shim_setups_fail(g->setups, g->setup_count, result);
    g->setup_count = g->call_count = 0;
}

ncclResult_t shim_group_note(ncclResult_t result)
{
    if (result != ncclSuccess && group.depth > 0) {
        if (group.error == ncclSuccess)
            group.error = result;
        drop_work(&group, result);
    }
    return result;
}

bool shim_group_uses(ncclComm_t comm)
{
    for (size_t i = 0; i < group.call_count; i++)
        if (group.calls[i].call.comm == comm)
            return true;
    for (size_t i = 0; i < group.setup_count; i++)
        if (group.setups[i].comm == comm || group.setups[i].parent == comm)
            return true;
    return false;
}

static size_t message_size(const shim_call *call)
{
    return call->count * sw_type_size((sw_type)call->type);
}

/* The next message of this kind from `comm` to itself, at or after *index, which moves past it. */
static const shim_call *next_to_self(const shim_checked_call *calls, size_t count, size_t *index,
                                     ncclComm_t comm, shim_call_kind kind)
{
    while (*index < count) {
        const shim_call *call = &calls[(*index)++].call;
        if (call->comm == comm && call->kind == kind && shim_is_to_self(call))
            return call;
    }
    return NULL;
}

static ncclResult_t pair_messages_to_self(const shim_checked_call *calls, size_t count,
                                          ncclComm_t comm)
{
    for (size_t next_send = 0, next_recv = 0;;) {
        const shim_call *send = next_to_self(calls, count, &next_send, comm, SHIM_SEND);
        const shim_call *recv = next_to_self(calls, count, &next_recv, comm, SHIM_RECV);
        if (!send && !recv)
            return ncclSuccess;
        if (!send || !recv)
            return shim_fail(ncclInvalidUsage, (send ? send : recv)->caller,
                             "a message from rank %d to itself needs its %s in the same group",
                             sw_comm_rank(comm->native), send ? "ncclRecv" : "ncclSend");
        if (message_size(send) != message_size(recv))
            return shim_fail(ncclInvalidUsage, recv->caller,
                             "rank %d sends itself %zu bytes but receives %zu", recv->peer,
                             message_size(send), message_size(recv));
    }
}

/* Nobody else can complete a message to self, so an odd one is refused before anything starts. */
static ncclResult_t check_messages_to_self(const shim_checked_call *calls, size_t count)
{
    ncclResult_t result = ncclSuccess;
    ncclComm_t paired = NULL;

    for (size_t i = 0; i < count && result == ncclSuccess; i++) {
        const shim_call *call = &calls[i].call;
        if (call->comm != paired && shim_is_to_self(call))
            result = pair_messages_to_self(calls, count, paired = call->comm);
    }
    return result;
}

static ncclResult_t run_calls(const shim_checked_call *calls, size_t count)
{
    ncclResult_t result = check_messages_to_self(calls, count);

    if (result != ncclSuccess || count == 0)
        return result;
    if (count == 1)
        return shim_call_start(calls, 0, NULL);
    sw_request **requests = calloc(count, sizeof(sw_request *));
    if (!requests)
        return shim_no_memory("ncclGroupEnd");
    /* After a failure the rest still start: calls that have started may be waiting for them. */
    for (size_t i = 0; i < count; i++) {
        ncclResult_t started = shim_call_start(&calls[i], SW_CALL_GROUPED, &requests[i]);
        if (started != ncclSuccess)
            result = started;
    }
    sw_status status = sw_wait_all(requests, count);
    if (result == ncclSuccess)
        result = shim_result("ncclGroupEnd", status);
    free(requests);
    return result;
}

static ncclResult_t record_call(call_group *g, const shim_checked_call *checked)
{
    ncclResult_t result = shim_call_start(checked, SW_CALL_CHECK_ONLY, NULL);

    if (result != ncclSuccess)
        return result;
    shim_checked_call *calls =
        reserve(g->calls, &g->call_capacity, g->call_count + 1, sizeof *calls);
    if (!calls)
        return shim_no_memory(checked->call.caller);
    g->calls = calls;
    calls[g->call_count++] = *checked;
    return ncclSuccess;
}

ncclResult_t shim_group_submit_call(const shim_call *call)
{
    shim_checked_call checked;
    ncclResult_t result = shim_call_check(call, &checked);

    if (result == ncclSuccess)
        result = group.depth > 0 ? record_call(&group, &checked) : run_calls(&checked, 1);
    return shim_group_note(result);
}

ncclResult_t shim_group_submit_setups(const shim_setup *setups, size_t count)
{
    if (group.depth == 0)
        return shim_setups_run(setups, count);
    shim_setup *all =
        reserve(group.setups, &group.setup_capacity, group.setup_count + count, sizeof *all);
    if (!all)
        return shim_no_memory(setups->caller);
    memcpy(all + group.setup_count, setups, count * sizeof *all);
    group.setups = all;
    group.setup_count += count;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    if (group.depth++ == 0)
        atomic_fetch_add_explicit(&shim_detours, 1, memory_order_relaxed);
    return ncclSuccess;
}
TWIN(ncclGroupStart);

static ncclResult_t end_group(const char *caller)
{
    if (group.depth == 0)
        return shim_fail(ncclInvalidUsage, caller, "this thread has no open ncclGroupStart");
    if (--group.depth > 0)
        return ncclSuccess;
    atomic_fetch_sub_explicit(&shim_detours, 1, memory_order_relaxed);

    call_group ended = group;
    group = (call_group){ 0 };
    if (ended.error != ncclSuccess)
        drop_work(&ended, ended.error);
    else if ((ended.error = shim_setups_run(ended.setups, ended.setup_count)) == ncclSuccess)
        ended.error = run_calls(ended.calls, ended.call_count);
    free(ended.calls);
    free(ended.setups);
    return ended.error;
}

ncclResult_t ncclGroupEnd(void)
{
    return end_group(__func__);
}
TWIN(ncclGroupEnd);

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo)
{
    (void)simInfo;
    if (group.depth > 0) {
        shim_group_note(ncclInvalidUsage);
        end_group(__func__);
    }
    return shim_unsupported(__func__, "predicting a group's time");
}
TWIN(ncclGroupSimulateEnd);
