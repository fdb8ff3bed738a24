/* Launching a group of stream calls, of one communicator or several, so that none waits for another
 * that is behind it on a stream.
 *
 * A communicator's collectives run in order on one stream, and its messages as one kernel beside
 * them. Where the caller's streams would put such work in a line, it forks to streams of our own.
 * Every kernel is launched before anything joins, since streams may share a hardware queue.
 */
#include "comm/streams.h"

#include "base/numbers.h"
#include "cuda/driver.h"

#include <stdlib.h>

enum { FEW = 16 };

/* One communicator's share of the group. */
typedef struct {
    sw_comm *comm;
    sw_gpu_hold hold;
    sw_streams *streams; /* set while it is held and locked */
    sw_requests calls;
    sw_request *due; /* the first that may be a collective not yet launched */
    size_t collective_count, message_count;
    bool forks;
    unsigned crowd;    /* kernels of the group that run side by side in its context */
    void *main, *side; /* the streams of its collectives and its messages */
    sw_status status;
} share;

static sw_status take_calls(share *s, sw_request *last)
{
    sw_status status = sw_comm_enter(s->comm);

    if (status)
        return status;
    s->calls = s->comm->grouped;
    s->comm->grouped = (sw_requests){ 0 };
    if (last)
        sw_requests_append(&s->calls, last);
    for (sw_request *call = s->due = s->calls.first; call && !status; call = call->next) {
        s->collective_count += call->is_collective;
        s->message_count += !call->is_collective;
        if (call->is_collective)
            status = sw_streams_enrol(s->streams, &call->call, &call->signature);
    }
    return sw_comm_leave(s->comm, status);
}

static void acquire(share *s, sw_request *last)
{
    if ((s->status = sw_comm_hold_gpu(s->comm, "a stream call", &s->hold))) {
        s->status = sw_comm_give_up(s->comm, s->status);
        return;
    }
    s->streams = s->comm->streams;
    pthread_mutex_lock(&s->streams->lock);
    s->status = take_calls(s, last);
}

static void release(share *s)
{
    for (sw_request *call = s->calls.first, *next; call; call = next) {
        next = call->next;
        sw_request_end(call, s->status);
    }
    if (!s->streams)
        return;
    pthread_mutex_unlock(&s->streams->lock);
    sw_gpu_expect_work(s->hold.gpu);
    sw_comm_release_gpu(&s->hold);
}

static bool is_live(const share *s)
{
    return !s->status && s->calls.first;
}

static unsigned kernels_of(const share *s)
{
    return s->collective_count && s->message_count ? 2 : 1;
}

/* The legacy default stream waits for most others of its context. */
static bool may_serialise(const void *first, const void *second)
{
    return first == second || !first || !second || first == CU_STREAM_LEGACY ||
           second == CU_STREAM_LEGACY;
}

/* Note how a share stands with the `count` before it. */
static void meet_others(share *s, share *others, size_t count)
{
    s->crowd = kernels_of(s);
    for (share *other = others; is_live(s) && other < others + count; other++) {
        if (!is_live(other) || other->hold.gpu->context != s->hold.gpu->context)
            continue;
        s->crowd += kernels_of(other);
        other->crowd += kernels_of(s);
        if (may_serialise(s->calls.first->stream, other->calls.first->stream))
            s->forks = other->forks = true;
    }
}

/* Whether the call is the first of a run on a stream other than the main one. */
static bool brings_a_stream(const share *s, const sw_request *call)
{
    return call->stream != s->main && (!call->previous || call->previous->stream != call->stream);
}

static sw_status check_captures(const share *s, uint64_t *capture)
{
    void *home = s->calls.first->stream;
    sw_status status = sw_launch_capture_of(home, capture);

    for (const sw_request *call = s->calls.first; call && !status; call = call->next) {
        uint64_t other = *capture;

        if (call->stream != home && !(status = sw_launch_capture_of(call->stream, &other)) &&
            other != *capture)
            status = sw_fail(SW_ERR_USAGE, "the streams of a group must all be in one graph "
                                           "capture, or all in none");
    }
    return status;
}

static sw_status choose_streams(share *s)
{
    sw_launcher *launcher = s->streams->launcher;
    uint64_t capture;

    s->main = s->side = s->calls.first->stream;
    if (!s->forks && !s->calls.first->next)
        return SW_OK;
    sw_status status = check_captures(s, &capture);
    if (!status && s->forks)
        status = sw_launch_side_stream(launcher, capture != 0, 0, &s->main);
    s->side = s->main;
    if (!status && kernels_of(s) == 2)
        status = sw_launch_side_stream(launcher, capture != 0, 1, &s->side);
    return status;
}

static sw_status fork_streams(share *s)
{
    sw_launcher *launcher = s->streams->launcher;
    sw_status status = choose_streams(s);

    for (const sw_request *call = s->calls.first; call && !status; call = call->next)
        if (brings_a_stream(s, call))
            status = sw_launch_follow(launcher, s->main, call->stream);
    if (!status)
        status = sw_launch_begin(launcher, s->main);
    return status || s->side == s->main ? status : sw_launch_follow(launcher, s->side, s->main);
}

/* A communicator's kernels share its cap, and all of the group's must be resident together. */
static unsigned blocks_of(const share *s)
{
    unsigned sms = (unsigned)s->hold.gpu->cards[s->comm->fabric.rank].sm_count;
    unsigned cap = sw_launcher_max_blocks(s->streams->launcher);

    return (unsigned)sw_max(1, sw_min(cap / kernels_of(s), sms / s->crowd));
}

static sw_status launch_messages(share *s)
{
    const sw_transfer *few[FEW], **transfers = few;
    size_t count = 0;

    if (!s->message_count)
        return SW_OK;
    if (s->message_count > FEW && !(transfers = malloc(s->message_count * sizeof(sw_transfer *))))
        return sw_fail_memory("a group of messages");
    for (const sw_request *call = s->calls.first; call; call = call->next)
        if (!call->is_collective)
            transfers[count++] = &call->transfer;
    sw_status status =
        sw_gpu_run_messages(&s->streams->executor.stage, transfers, count, s->side, blocks_of(s));
    if (transfers != few)
        free(transfers);
    return status;
}

static sw_status launch_next_collective(share *s)
{
    while (s->due && !s->due->is_collective)
        s->due = s->due->next;
    const sw_request *call = s->due;
    if (!call)
        return SW_OK;
    s->due = call->next;
    return sw_gpu_run_collective(&s->streams->executor, &(sw_gpu_job){ &call->call, call->signature,
                                                                       s->main, blocks_of(s) });
}

static sw_status join_streams(share *s)
{
    sw_launcher *launcher = s->streams->launcher;
    sw_status status = s->side == s->main ? SW_OK : sw_launch_follow(launcher, s->main, s->side);

    if (!status)
        status = sw_launch_end(launcher, s->main);
    for (const sw_request *call = s->calls.first; call && !status; call = call->next)
        if (brings_a_stream(s, call))
            status = sw_launch_follow(launcher, call->stream, s->main);
    return status;
}

/* Peers count on a call that has its number, so an error ends the communicator. The last share's
 * context is current already. */
static void for_each(share *shares, size_t count, sw_status (*step)(share *s))
{
    for (share *s = shares; s < shares + count; s++) {
        bool enters = s + 1 < shares + count;
        sw_cuda_scope scope;

        if (!is_live(s))
            continue;
        if (!enters || !(s->status = sw_cuda_enter(s->hold.gpu->context, &scope))) {
            s->status = step(s);
            if (enters)
                sw_cuda_leave(&scope);
        }
        if (s->status)
            s->status = sw_comm_give_up(s->comm, s->status);
    }
}

/* Collectives are launched in turns, since a launch blocks once a stream is full, and the ranks
 * that would drain it may be in this group. */
static void launch_shares(share *shares, size_t count, sw_request *last)
{
    size_t turns = 0;

    for (size_t i = 0; i < count; i++) {
        acquire(&shares[i], last);
        meet_others(&shares[i], shares, i);
        turns = sw_max(turns, shares[i].collective_count);
    }
    for_each(shares, count, fork_streams);
    for_each(shares, count, launch_messages);
    while (turns--)
        for_each(shares, count, launch_next_collective);
    for_each(shares, count, join_streams);
    while (count--)
        release(&shares[count]);
}

sw_status sw_streams_launch_group(sw_comm *comm, sw_request *last)
{
    share only = { comm };

    launch_shares(&only, 1, last);
    return only.status;
}

/* Keep the shares in order of address. */
static size_t add_share(share *shares, size_t count, sw_comm *comm)
{
    size_t at = 0;

    while (at < count && (uintptr_t)shares[at].comm < (uintptr_t)comm)
        at++;
    if (at < count && shares[at].comm == comm)
        return count;
    for (size_t i = count; i > at; i--)
        shares[i] = shares[i - 1];
    shares[at] = (share){ comm };
    return count + 1;
}

void sw_streams_launch_groups(sw_request *const *requests, size_t count)
{
    size_t share_count = 0;

    while (count && !sw_request_awaits_launch(requests[count - 1]))
        count--;
    if (!count)
        return;
    share few[FEW], *shares = count > FEW ? malloc(count * sizeof *shares) : few;
    for (size_t i = 0; i < count; i++) {
        if (!sw_request_awaits_launch(requests[i]))
            continue;
        if (shares)
            share_count = add_share(shares, share_count, requests[i]->comm);
        else
            sw_comm_give_up(requests[i]->comm, sw_fail_memory("a group"));
    }
    launch_shares(shares, share_count, NULL);
    if (shares != few)
        free(shares);
}
