/* The public windows, puts and signals. */
#include "comm/comm.h"

#include "core/windows.h"
#include "gpu/backend.h"

#include <inttypes.h>

enum { DEFAULT_SIGNAL_COUNT = 16 };

static sw_status read_shape(const sw_rank_group *group, size_t size,
                            const sw_window_options *options, sw_window_shape *shape)
{
    sw_window_options ours;
    sw_status status = sw_read_options(&ours, sizeof ours, options, "sw_window_options");

    if (!status && ours.memory)
        status = sw_check_buffer("sw_window_create", "registered", ours.memory, size);
    if (status)
        return status;
    if (ours.signal_count > SW_MAX_SIGNALS)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_window_create: signal_count %" PRIu64 " is above SW_MAX_SIGNALS, %d",
                       ours.signal_count, SW_MAX_SIGNALS);
    if (ours.flags && (ours.flags | SW_WINDOW_MULTICAST) != (SW_WINDOW_GPU | SW_WINDOW_MULTICAST))
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_window_create: flags is %" PRIu64
                       ", not SW_WINDOW_GPU with or without SW_WINDOW_MULTICAST",
                       ours.flags);
    if (ours.leader && !(ours.flags && sw_gpu_window_can_lead(ours.leader) &&
                         ours.leader->fabric == &group->fabric))
        return sw_fail(SW_ERR_ARGUMENT, "sw_window_create: a leader is for GPU windows, and is one "
                                        "of the same communicator that has no leader itself");
    *shape =
        (sw_window_shape){ size,
                           ours.memory,
                           ours.signal_count ? (uint32_t)ours.signal_count : DEFAULT_SIGNAL_COUNT,
                           .flags = ours.flags,
                           .leader = ours.leader,
                           .for_program = true };
    return SW_OK;
}

sw_status sw_window_create(sw_comm *comm, size_t size, sw_window **window,
                           const sw_window_options *options)
{
    sw_rank_group *group = sw_group_of(comm);

    if (window)
        *window = NULL;
    if (!group || !window)
        return sw_fail(SW_ERR_ARGUMENT, "sw_window_create: %s is NULL", group ? "window" : "comm");
    sw_group_retain(group);
    sw_window_shape shape = { 0 };
    sw_status status = read_shape(group, size, options, &shape);
    status = shape.flags ? sw_gpu_window_create(group, &shape, SW_READ_BY_DOMAIN, window)
                         : sw_host_window_create(group, status, &shape, window);
    sw_group_release(group);
    return status;
}

sw_status sw_window_destroy(sw_window *window)
{
    if (!window)
        return SW_OK;
    return window->gpu ? sw_gpu_window_destroy(window)
                       : sw_host_window_destroy(sw_fabric_group(window->fabric), window);
}

static bool has_rank(const sw_window *window, int rank)
{
    return window && (unsigned)rank < (unsigned)window->fabric->size;
}

void *sw_window_pointer(const sw_window *window, int peer)
{
    return has_rank(window, peer) ? sw_window_part(window, peer)->data : NULL;
}

size_t sw_window_size(const sw_window *window, int peer)
{
    return has_rank(window, peer) ? sw_window_part(window, peer)->size : 0;
}

typedef struct {
    sw_condition condition;
    sw_link *link;
} link_wait;

static sw_status check_uncongested(sw_condition *condition)
{
    const sw_link *link = ((link_wait *)condition)->link;

    condition->progress = sw_link_acknowledged(link);
    return sw_link_congested(link) ? SW_BLOCKED : SW_OK;
}

sw_status sw_put_and_leave(const char *name, sw_window *window, const sw_piece *piece,
                           uint32_t index, sw_status status)
{
    sw_rank_group *group = sw_fabric_group(window->fabric);
    link_wait wait = { { check_uncongested, name, piece->peer },
                       &group->fabric.links[piece->peer] };

    if (!status)
        status =
            sw_window_put(window, piece->peer, piece->offset, piece->source, piece->size, index);
    return status || !sw_link_congested(wait.link)
               ? sw_group_leave(group, status)
               : sw_group_await_and_leave(group, &wait.condition);
}

static sw_status put(const char *name, sw_window *window, int peer, size_t offset,
                     const void *source, size_t size, uint32_t index, bool signals)
{
    sw_piece piece = { peer, offset, source, size };
    sw_status status = sw_check_put(name, window, false, &piece, index, !signals);

    if (status || (status = sw_group_enter(sw_fabric_group(window->fabric))))
        return status;
    sw_served *served = sw_fabric_group(window->fabric)->served;
    status = sw_put_and_leave(name, window, &piece, signals ? index : SW_NO_SIGNAL, SW_OK);
    sw_served_add(served, false, SW_SERVED_PUT, !status);
    return status;
}

sw_status sw_put(sw_window *window, int peer, size_t offset, const void *source, size_t size,
                 uint32_t index)
{
    return put(__func__, window, peer, offset, source, size, index, false);
}

sw_status sw_signal(sw_window *window, int peer, uint32_t index)
{
    return put(__func__, window, peer, 0, NULL, 0, index, true);
}

sw_status sw_put_signal(sw_window *window, int peer, size_t offset, const void *source, size_t size,
                        uint32_t index)
{
    return put(__func__, window, peer, offset, source, size, index, true);
}

typedef struct {
    sw_condition condition;
    sw_link *link;
    sw_counter *signal;
    uint64_t value;
} signal_wait;

static sw_status check_signal_value(sw_condition *condition)
{
    signal_wait *wait = (signal_wait *)condition;

    condition->progress = sw_signal_read(wait->signal);
    if (condition->progress >= wait->value)
        return SW_OK;
    sw_status status = wait->link->port ? sw_link_connect(wait->link) : SW_OK;
    return status ? status : SW_BLOCKED;
}

sw_status sw_signal_wait(sw_window *window, int source, uint32_t index, uint64_t value)
{
    sw_status status = sw_check_signal(__func__, window, false, "source", source, index, false);

    if (status)
        return status;
    sw_rank_group *group = sw_fabric_group(window->fabric);
    sw_counter *signal = sw_window_signals(window, source) + index;
    /* Nobody can tell that a signal is still to be waited for, so a death does not wait for that.
     */
    bool had_come = value && sw_signal_read(signal) >= value;
    if ((status = sw_group_enter(group)))
        return status == SW_ERR_REMOTE && had_come ? SW_OK : status;
    signal_wait wait = {
        { check_signal_value, __func__, source }, &group->fabric.links[source], signal, value
    };
    return sw_group_await_and_leave(group, &wait.condition);
}

sw_status sw_signal_test(sw_window *window, int source, uint32_t index, uint64_t *value)
{
    sw_status status = sw_check_signal(__func__, window, false, "source", source, index, false);

    if (status)
        return status;
    if (!value)
        return sw_fail(SW_ERR_ARGUMENT, "sw_signal_test: value is NULL");
    sw_rank_group *group = sw_fabric_group(window->fabric);
    if ((status = sw_group_enter(group)))
        return status;
    sw_comm_progress(&group->fabric.progress, SW_POLL_QUICK);
    *value = sw_signal_read(sw_window_signals(window, source) + index);
    return sw_group_leave(group, sw_fabric_error(&group->fabric));
}

typedef struct {
    sw_condition condition;
    sw_window *window;
} flush_wait;

static sw_status check_flushed(sw_condition *condition)
{
    const sw_window *window = ((flush_wait *)condition)->window;

    for (; condition->peer < window->fabric->size; condition->peer++) {
        sw_link *link = &window->fabric->links[condition->peer];

        if (!window->parts[condition->peer].signals && !sw_link_settled(link)) {
            condition->progress = (uint64_t)condition->peer << 48 ^ sw_link_acknowledged(link);
            return SW_BLOCKED;
        }
    }
    return SW_OK;
}

sw_status sw_flush(sw_window *window)
{
    sw_status status = sw_check_window(__func__, window, false);

    if (status)
        return status;
    flush_wait wait = { { check_flushed, __func__ }, window };
    sw_rank_group *group = sw_fabric_group(window->fabric);
    status = sw_group_enter(group);
    return status ? status : sw_group_await_and_leave(group, &wait.condition);
}
