/* A rank group's operations, and waiting for a condition. */
#include "core/group.h"

#include "window/link.h"
#include "window/stall.h"

#include <unistd.h>

void sw_group_release(sw_rank_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) > 1)
        return;
    sw_queue_free(&group->sequence.deferred);
    free(group->observer);
    group->ops->free(sw_comm_of(group));
}

void sw_group_check_interrupt(sw_rank_group *group)
{
    if (group->interrupted && !sw_fabric_failed(&group->fabric) &&
        group->interrupted(group->interrupt_context))
        group->ops->revoke(sw_comm_of(group));
}

sw_status sw_group_fail(sw_rank_group *group, sw_status status)
{
    return group->ops->fail(sw_comm_of(group), status);
}

sw_status sw_group_minimum(sw_rank_group *group, void *values, size_t size)
{
    sw_call call = { .collective = SW_ALL_REDUCE,
                     .type = SW_U64,
                     .op = SW_MIN,
                     .count = size / sizeof(uint64_t),
                     .size = size,
                     .buffers = { values, values },
                     .input_size = size,
                     .output_size = size,
                     .in_place = true };

    return group->ops->run(sw_comm_of(group), &call, &(sw_options){ 0 });
}

sw_status sw_group_run_barrier(sw_rank_group *group)
{
    return group->ops->run(sw_comm_of(group), &(sw_call){ .collective = SW_BARRIER, .type = SW_U8 },
                           &(sw_options){ 0 });
}

bool sw_group_exclude_others(sw_rank_group *group)
{
    sw_progress_lock(&group->fabric.progress);
    bool excludes = group->is_exclusive = !group->sequence.queued &&
                                          !sw_sequence_is_running(&group->sequence) &&
                                          !atomic_load(&group->changing_windows);
    group->owner = pthread_self();
    sw_progress_unlock(&group->fabric.progress);
    return excludes;
}

void sw_group_admit_others(sw_rank_group *group)
{
    sw_progress_lock(&group->fabric.progress);
    group->is_exclusive = false;
    sw_progress_unlock(&group->fabric.progress);
}

/* The owner's waits have the deadlines. */
sw_status sw_group_await_admission(sw_rank_group *group)
{
    sw_status status = SW_OK;

    sw_group_retain(group);
    while (!status && group->is_exclusive && !pthread_equal(group->owner, pthread_self())) {
        sw_progress_unlock(&group->fabric.progress);
        usleep(200);
        status = sw_group_enter(group);
    }
    sw_group_release(group);
    return status;
}

/* If the communicator has ended, the caller's next step says so. */
void sw_group_begin_window_change(sw_rank_group *group)
{
    sw_progress_lock(&group->fabric.progress);
    bool locked = !sw_group_await_admission(group);
    atomic_fetch_add(&group->changing_windows, 1);
    if (locked)
        sw_progress_unlock(&group->fabric.progress);
}

typedef struct {
    sw_rank_group *group;
    sw_condition *condition;
    sw_stall stall;
    sw_status status;
} condition_wait;

static sw_status check_condition(condition_wait *wait, sw_poll_mode mode)
{
    sw_fabric *fabric = &wait->group->fabric;
    int peer = wait->condition->peer;
    sw_status status = SW_OK;

    sw_stall_note(fabric, &wait->stall, peer, true);
    if (mode != SW_POLL_QUICK && sw_stall_is_suspect(fabric, &wait->stall, peer))
        status = sw_stall_check(fabric, &wait->stall, peer, true, wait->condition->what);
    if (status)
        sw_stall_end(fabric, &wait->stall, 0);
    return status ? status : SW_BLOCKED;
}

static sw_pass condition_pass(void *context, sw_poll_mode mode)
{
    condition_wait *wait = context;
    sw_condition *condition = wait->condition;
    sw_fabric *fabric = &wait->group->fabric;
    uint64_t progress = condition->progress;

    if (mode == SW_POLL_ARM)
        sw_group_check_interrupt(wait->group);
    sw_progress_lock(&fabric->progress);
    bool moved = fabric->progress.poll(&fabric->progress, mode);
    sw_status status = sw_fabric_error(fabric);
    if (!status)
        status = condition->check(condition);
    moved |= condition->progress != progress;
    if (status != SW_BLOCKED || condition->progress != progress)
        sw_stall_end(fabric, &wait->stall, fabric->halted ? 0 : sw_stall_clock(&wait->stall));
    if (status == SW_BLOCKED && condition->peer != SW_NO_PEER)
        status = check_condition(wait, mode);
    wait->status = sw_group_leave(wait->group, status == SW_BLOCKED ? SW_OK : status);
    if (status != SW_BLOCKED)
        return SW_PASS_DONE;
    if (wait->stall.shown && mode != SW_POLL_QUICK && !moved)
        sw_group_observe(wait->group, NULL, condition, true);
    if (mode == SW_POLL_ARM)
        sw_engine_hand_over(&fabric->progress);
    return moved ? SW_PASS_MOVED : SW_PASS_IDLE;
}

sw_status sw_group_await_and_leave(sw_rank_group *group, sw_condition *condition)
{
    condition_wait wait = { group, condition, .status = condition->check(condition) };

    if (wait.status != SW_BLOCKED)
        return sw_group_leave(group, wait.status);
    sw_group_retain(group);
    sw_progress_unlock(&group->fabric.progress);
    sw_engine_wait(condition_pass, &wait);
    sw_group_release(group);
    return wait.status;
}

typedef struct {
    sw_condition condition;
    sw_fabric *fabric;
} fence_wait;

static sw_status check_fences(sw_condition *condition)
{
    sw_fabric *fabric = ((fence_wait *)condition)->fabric;
    sw_status result = SW_OK;

    condition->progress = 0;
    for (int peer = fabric->size; peer--;) {
        sw_status status = sw_link_fence(&fabric->links[peer]);

        if (status && status != SW_BLOCKED)
            return status;
        if (status) {
            result = status;
            condition->peer = peer;
        }
        condition->progress += sw_link_acknowledged(&fabric->links[peer]);
    }
    return result;
}

sw_status sw_group_fence(sw_rank_group *group, const char *what)
{
    fence_wait wait = { { check_fences, what }, &group->fabric };
    sw_status status = sw_group_enter(group);

    return status ? status : sw_group_await_and_leave(group, &wait.condition);
}
