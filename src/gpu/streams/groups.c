/* Launching a group of stream calls, of one communicator or several, so that none waits for another
 * that is behind it on a stream.
 *
 * A communicator's collectives run in order on one stream, and its messages as one kernel beside
 * them. Where the caller's streams would put such work in a line, it forks to streams of our own.
 * Every kernel is launched before anything joins, since streams may share a hardware queue.
 */
#include "gpu/streams/streams.h"

#include "base/numbers.h"
#include "gpu/driver/driver.h"
#include "gpu/runtime/views.h"
#include "gpu/streams/copy_engines.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

enum { FEW = 16 };

/* One communicator's part of the group of calls. */
typedef struct batch batch;
struct batch {
    sw_rank_group *group;
    batch *next; /* that has something left to launch */
    sw_gpu *gpu;
    sw_streams *streams; /* set while it is pinned and locked */
    sw_requests calls;
    sw_request *due;         /* the first that may be a collective not yet launched */
    sw_request *same_stream; /* from here on, no call changes the stream; may be NULL */
    size_t collective_count, message_count, launched_count;
    uint64_t first_number; /* that its first collective has, or would have */
    bool forks;
    bool meets, copies;    /* some call has yet to learn its route; some takes the copy engines */
    unsigned concurrent;   /* kernels of the group that run side by side in its context */
    void *main, *side;     /* the streams of its collectives and its messages */
    uint64_t capture;      /* that its streams are in, or 0 */
    sw_slot_growth growth; /* while it has `slots`, the calls have no numbers */
    sw_status status;
};

/* With both locks held. */
static sw_status number(const batch *b, sw_request *call)
{
    call->start_ns = b->group->fabric.trace ? sw_now_ns() : 0;
    if (!call->is_collective) {
        sw_transfer_count_on_stream(&b->group->fabric, &call->transfer);
        return SW_OK;
    }
    sw_status status =
        sw_sequence_add_stream_call(&b->group->sequence, &call->call, &call->signature);
    b->streams->signatures[sw_signature_number(call->signature) % SW_STREAM_SIGNATURES] =
        call->signature;
    return status;
}

/* With both locks held. */
static sw_status number_calls(batch *b)
{
    sw_status status = SW_OK;

    b->first_number = sw_sequence_next(&b->group->sequence);
    for (sw_request *call = b->due = b->calls.first; call && !status; call = call->next) {
        if (!call->previous || call->previous->stream != call->stream)
            b->same_stream = call->next;
        b->collective_count += call->is_collective;
        b->message_count += !call->is_collective;
        status = number(b, call);
    }
    return status;
}

static sw_status take_calls(batch *b, sw_request *last)
{
    sw_status status = sw_group_enter(b->group);

    if (status)
        return status;
    b->calls = b->group->grouped;
    b->group->grouped = (sw_requests){ 0 };
    if (last)
        sw_requests_append(&b->calls, last);
    if (!sw_gpu_slots_want(&b->streams->slots, b->calls.first, &b->growth))
        status = number_calls(b);
    return sw_group_leave(b->group, status);
}

/* Mapping slots makes host collectives, which come before the group's calls. */
static void grow_slots(batch *batches, size_t count)
{
    for (batch *b = batches; b < batches + count; b++)
        if (b->growth.slots && !b->status)
            sw_gpu_slots_start_growth(&b->growth, b->capture != 0, count > 1);
    for (batch *b = batches; b < batches + count; b++) {
        if (!b->growth.slots || b->status)
            continue;
        sw_gpu_slots_finish_growth(&b->growth);
        if (!(b->status = sw_group_enter(b->group)))
            b->status = sw_group_leave(b->group, number_calls(b));
    }
}

static void acquire(batch *b, sw_request *last)
{
    if ((b->status = sw_pin_gpu(b->group, "a stream call", &b->gpu))) {
        b->status = sw_group_give_up(b->group, b->status);
        return;
    }
    b->streams = b->gpu->streams;
    pthread_mutex_lock(&b->streams->lock);
    b->status = take_calls(b, last);
}

static uint64_t send_size(const sw_request *call)
{
    if (call->is_collective)
        return call->call.epilogue ? call->call.size : call->call.input_size;
    return call->transfer.is_send ? call->transfer.size : 0;
}

/* Count and trace a call that has been launched. The slice covers the launch, since the host does
 * not learn when the kernel runs. */
static void record(sw_rank_group *group, const sw_request *call)
{
    const sw_fabric *fabric = &group->fabric;

    atomic_fetch_add_explicit(&group->stream_calls, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&group->stream_bytes, send_size(call), memory_order_relaxed);
    if (fabric->trace && call->is_collective)
        sw_call_trace(fabric, call->signature, call->start_ns);
    else if (fabric->trace)
        sw_transfer_trace(fabric, &call->transfer, true, call->start_ns);
}

static void release(batch *b)
{
    for (sw_request *call = b->calls.first, *next; call; call = next) {
        next = call->next;
        if (!b->status)
            record(b->group, call);
        sw_request_end(call, b->status);
    }
    if (!b->streams)
        return;
    pthread_mutex_unlock(&b->streams->lock);
    sw_gpu_expect_work(b->gpu);
    sw_unpin_gpu(b->group);
}

static bool is_live(const batch *b)
{
    return !b->status && b->calls.first;
}

static unsigned kernels_of(const batch *b)
{
    return b->collective_count && b->message_count ? 2 : 1;
}

static uintptr_t context_of(const batch *b)
{
    return is_live(b) ? (uintptr_t)b->gpu->context : 0;
}

/* 0 for the legacy default stream, which waits for most others of its context. */
static uintptr_t stream_of(const batch *b)
{
    return is_live(b) && b->calls.first->stream != CU_STREAM_LEGACY
               ? (uintptr_t)b->calls.first->stream
               : 0;
}

static int compare(uintptr_t a, uintptr_t b)
{
    return (a > b) - (a < b);
}

static int by_address(const void *a, const void *b)
{
    return compare((uintptr_t)((const batch *)a)->group, (uintptr_t)((const batch *)b)->group);
}

static int by_context_and_stream(const void *a, const void *b)
{
    int order = compare(context_of(a), context_of(b));

    return order ? order : compare(stream_of(a), stream_of(b));
}

/* For the batches of one context, sorted by stream: count the kernels that will run side by side,
 * and fork those that would queue behind each other. */
static void compare_in_context(batch *first, const batch *end)
{
    unsigned concurrent = 0;

    for (const batch *b = first; b < end; b++)
        concurrent += kernels_of(b);
    for (batch *b = first; b < end; b++) {
        b->concurrent = concurrent;
        if (b > first && (!stream_of(first) || stream_of(b - 1) == stream_of(b)))
            b[-1].forks = b->forks = true;
    }
}

static void compare_streams(batch *batches, size_t count)
{
    if (count > 1)
        qsort(batches, count, sizeof *batches, by_context_and_stream);
    for (batch *first = batches, *end = first; first < batches + count; first = end) {
        while (end < batches + count && context_of(end) == context_of(first))
            end++;
        compare_in_context(first, end);
    }
}

/* Whether the call is the first of a run on a stream other than the main one. */
static bool brings_a_stream(const batch *b, const sw_request *call)
{
    return call->stream != b->main && (!call->previous || call->previous->stream != call->stream);
}

static sw_status find_capture(batch *b)
{
    void *home = b->calls.first->stream;
    sw_status status = sw_launch_capture_of(home, &b->capture);

    sw_views_set_capturing(b->gpu->views, b->capture != 0);
    for (const sw_request *call = b->calls.first; call != b->same_stream && !status;
         call = call->next) {
        uint64_t other = b->capture;

        if (call->stream != home && !(status = sw_launch_capture_of(call->stream, &other)) &&
            other != b->capture)
            status = sw_fail(SW_ERR_USAGE, "the streams of a group must all be in one graph "
                                           "capture, or all in none");
    }
    return status;
}

static sw_status choose_streams(batch *b)
{
    sw_launcher *launcher = b->gpu->launcher;
    sw_status status = SW_OK;

    b->main = b->calls.first->stream;
    if (b->forks)
        status = sw_launch_side_stream(launcher, b->capture != 0, 0, &b->main);
    b->side = b->main;
    if (!status && kernels_of(b) == 2)
        status = sw_launch_side_stream(launcher, b->capture != 0, 1, &b->side);
    return status;
}

static sw_status fork_streams(batch *b)
{
    sw_launcher *launcher = b->gpu->launcher;
    sw_status status = choose_streams(b);

    /* An allocation may wait for kernels, so it comes before any of the group's. */
    if (!status)
        status = sw_gpu_reserve_messages(&b->streams->executor.staging, b->message_count);
    for (const sw_request *call = b->calls.first; call != b->same_stream && !status;
         call = call->next)
        if (brings_a_stream(b, call))
            status = sw_launch_follow(launcher, b->main, call->stream);
    if (!status)
        status = sw_launch_begin(launcher, b->main, b->capture);
    if (!status && b->copies)
        status = sw_copy_engines_start(b->gpu->copy_engines, b->main);
    return status || b->side == b->main ? status : sw_launch_follow(launcher, b->side, b->main);
}

/* A communicator's kernels share its cap, and all of the group's must be resident together. */
static unsigned blocks_of(const batch *b)
{
    unsigned sms = (unsigned)b->gpu->properties[b->group->fabric.rank].sm_count;
    unsigned cap = sw_launcher_max_blocks(b->gpu->launcher);

    return (unsigned)sw_max(1, sw_min(cap / kernels_of(b), sms / b->concurrent));
}

static sw_status launch_messages(batch *b)
{
    const sw_transfer *few[FEW], **transfers = few;
    size_t count = 0;

    if (!b->message_count)
        return SW_OK;
    if (b->message_count > FEW && !(transfers = malloc(b->message_count * sizeof(sw_transfer *))))
        return sw_fail_memory("a group of messages");
    for (const sw_request *call = b->calls.first; call; call = call->next)
        if (!call->is_collective && call->route != SW_ROUTE_COPIES)
            transfers[count++] = &call->transfer;
    sw_status status = sw_gpu_run_messages(b->gpu, &b->streams->executor.staging, transfers, count,
                                           b->side, blocks_of(b));
    if (transfers != few)
        free(transfers);
    return status;
}

static sw_status launch_next_collective(batch *b)
{
    while (!b->due->is_collective)
        b->due = b->due->next;
    const sw_request *call = b->due;
    b->due = call->next;
    b->launched_count++;
    if (call->route == SW_ROUTE_COPIES)
        return sw_copy_engines_run_collective(b->gpu->copy_engines, b->main);
    return sw_gpu_slots_run_collective(
        &b->streams->slots, &(sw_gpu_job){ &call->call, call->signature, b->main, blocks_of(b) });
}

static sw_status launch_receives(batch *b)
{
    return sw_copy_engines_receive(b->gpu->copy_engines);
}

static sw_status join_streams(batch *b)
{
    sw_launcher *launcher = b->gpu->launcher;
    sw_status status = b->side == b->main ? SW_OK : sw_launch_follow(launcher, b->main, b->side);

    if (!status && b->copies)
        status = sw_copy_engines_join(b->gpu->copy_engines, b->main);
    if (!status)
        status = sw_launch_end(launcher, b->main, b->capture);
    if (!status)
        status = sw_launch_count(launcher, b->capture, b->collective_count + b->message_count,
                                 b->first_number);
    for (const sw_request *call = b->calls.first; call != b->same_stream && !status;
         call = call->next)
        if (brings_a_stream(b, call))
            status = sw_launch_follow(launcher, call->stream, b->main);
    return status;
}

/* The context that a launch has made current, or NULL. It stays while the batches have the same. */
typedef struct {
    CUcontext context;
    sw_cuda_scope scope;
} current_context;

static sw_status switch_to(current_context *current, CUcontext context)
{
    if (current->context == context)
        return SW_OK;
    if (current->context)
        sw_cuda_leave(&current->scope);
    sw_status status = context ? sw_cuda_enter_to_launch(context, &current->scope) : SW_OK;
    current->context = status ? NULL : context;
    return status;
}

/* Peers count on a call that has its number, so an error ends the communicator. */
static void take_step(current_context *current, batch *b, sw_status (*step)(batch *b))
{
    if (is_live(b) && ((b->status = switch_to(current, b->gpu->context)) || (b->status = step(b))))
        b->status = sw_group_give_up(b->group, b->status);
}

static void for_each(current_context *current, batch *batches, size_t count,
                     sw_status (*step)(batch *b))
{
    for (size_t i = 0; i < count; i++)
        take_step(current, &batches[i], step);
}

static sw_status provide_send_slots(batch *b)
{
    return b->message_count ? sw_send_slots_provide(&b->streams->slots, b->calls.first) : SW_OK;
}

static sw_status enlist(batch *b)
{
    b->meets = b->gpu->copy_engines &&
               sw_copy_engines_enlist(b->gpu->copy_engines, b->calls.first, b->capture != 0);
    return SW_OK;
}

/* From here on, `message_count` has only those that are left for the kernel. */
static void meet(batch *b)
{
    sw_status status = sw_copy_engines_meet(b->gpu->copy_engines, b->calls.first);

    b->meets = status == SW_BLOCKED;
    if (status) {
        b->status = b->meets ? SW_OK : sw_group_give_up(b->group, status);
        return;
    }
    b->copies = sw_copy_engines_have_work(b->gpu->copy_engines);
    if (b->copies)
        sw_gpu_slots_discount_copies(&b->streams->slots, b->calls.first);
    for (const sw_request *call = b->calls.first; call; call = call->next)
        b->message_count -= !call->is_collective && call->route == SW_ROUTE_COPIES;
}

/* All batches meet side by side, since the ranks that one waits for may be among the others. */
static void choose_routes(batch *batches, size_t count)
{
    enum { EAGER_TRIES = 1000, NAP_US = 50 };

    for (unsigned tries = 0;; tries++) {
        bool meets = false;

        for (batch *b = batches; b < batches + count; b++) {
            if (b->meets)
                meet(b);
            meets |= b->meets;
        }
        if (!meets)
            return;
        if (tries < EAGER_TRIES)
            sched_yield();
        else
            usleep(NAP_US);
    }
}

/* They are launched in turns, since a launch blocks once a stream is full, and the ranks that would
 * drain it may be in this group. */
static void launch_collectives(current_context *current, batch *batches, size_t count)
{
    batch *first = NULL;

    while (count--) {
        batches[count].next = first;
        first = &batches[count];
    }
    while (first)
        for (batch **link = &first, *b; (b = *link);)
            if (is_live(b) && b->launched_count < b->collective_count) {
                take_step(current, b, launch_next_collective);
                link = &b->next;
            } else {
                *link = b->next;
            }
}

/* The batches are in order of address, which is that of their locks. */
static void launch_batches(batch *batches, size_t count, sw_request *last)
{
    current_context current = { 0 };

    for (size_t i = 0; i < count; i++)
        acquire(&batches[i], last);
    for_each(&current, batches, count, find_capture);
    grow_slots(batches, count);
    for_each(&current, batches, count, enlist);
    choose_routes(batches, count);
    for_each(&current, batches, count, provide_send_slots);
    compare_streams(batches, count);
    for_each(&current, batches, count, fork_streams);
    for_each(&current, batches, count, launch_messages);
    launch_collectives(&current, batches, count);
    for (batch *b = batches; b < batches + count; b++)
        if (b->copies)
            take_step(&current, b, launch_receives);
    for_each(&current, batches, count, join_streams);
    switch_to(&current, NULL);
    while (count--)
        release(&batches[count]);
}

sw_status sw_streams_launch_group(sw_rank_group *group, sw_request *last)
{
    batch only = { group };

    launch_batches(&only, 1, last);
    return only.status;
}

/* Put a communicator in a hash table of `size` places, a power of two. Returns whether it is new.
 */
static bool add_once(sw_rank_group **table, size_t size, sw_rank_group *group)
{
    size_t at = sw_group_hash(group, size);

    while (table[at] && table[at] != group)
        at = (at + 1) & (size - 1);
    bool is_new = !table[at];
    table[at] = group;
    return is_new;
}

/* False, with nothing launched, if memory is short. */
static bool launch_table(sw_rank_group *const *table, size_t size, size_t count)
{
    batch few[FEW], *batches = count > FEW ? malloc(count * sizeof *batches) : few;

    if (!batches)
        return false;
    for (size_t at = 0, filled = 0; at < size; at++)
        if (table[at])
            batches[filled++] = (batch){ table[at] };
    qsort(batches, count, sizeof *batches, by_address);
    launch_batches(batches, count, NULL);
    if (batches != few)
        free(batches);
    return true;
}

void sw_streams_launch_groups(sw_request *const *requests, size_t count)
{
    while (count && !sw_request_awaits_launch(requests[count - 1]))
        count--;
    if (!count)
        return;
    size_t size = (size_t)4 << sw_log2(count), comm_count = 0;
    sw_rank_group *few[4 * FEW] = { 0 },
                           **table = size > 4 * FEW ? calloc(size, sizeof(sw_rank_group *)) : few;
    for (size_t i = 0; table && i < count; i++)
        if (sw_request_awaits_launch(requests[i]))
            comm_count += add_once(table, size, requests[i]->group);
    if (!table || !launch_table(table, size, comm_count))
        for (size_t i = 0; i < count; i++)
            if (sw_request_awaits_launch(requests[i]))
                sw_group_give_up(requests[i]->group, sw_fail_memory("a group"));
    if (table != few)
        free(table);
}
