/* Holding a communicator's GPU against an abort on another thread. */
#include "gpu/runtime/hold.h"

#include "gpu/runtime/watch.h"

#include <unistd.h>

/* Pairs with sw_gpu_detach, which reads the count after `ended` is set: one sees the other. */
sw_status sw_gpu_count_holder(sw_rank_group *group)
{
    sw_group_retain(group);
    atomic_fetch_add(&group->gpu_holders, 1);
    return atomic_load(&group->ended) ? sw_fabric_error(&group->fabric) : SW_OK;
}

void sw_unpin_gpu(sw_rank_group *group)
{
    atomic_fetch_sub(&group->gpu_holders, 1);
    sw_group_release(group);
}

sw_status sw_pin_gpu(sw_rank_group *group, const char *name, sw_gpu **gpu)
{
    sw_status status = sw_gpu_count_holder(group);

    *gpu = status ? NULL : group->gpu;
    if (!status && !*gpu)
        status = sw_fail(SW_ERR_ARGUMENT,
                         "%s: the communicator has no GPU; call sw_comm_attach_gpu", name);
    if (status)
        sw_unpin_gpu(group);
    return status;
}

static sw_status hold_by(sw_status (*enter)(CUcontext context, sw_cuda_scope *scope),
                         sw_rank_group *group, const char *name, sw_gpu_hold *hold)
{
    sw_status status = sw_pin_gpu(group, name, &hold->gpu);

    hold->group = group;
    if (!status && (status = enter(hold->gpu->context, &hold->scope)))
        sw_unpin_gpu(group);
    return status;
}

sw_status sw_hold_gpu(sw_rank_group *group, const char *name, sw_gpu_hold *hold)
{
    return hold_by(sw_cuda_enter, group, name, hold);
}

sw_status sw_hold_gpu_to_launch(sw_rank_group *group, const char *name, sw_gpu_hold *hold)
{
    return hold_by(sw_cuda_enter_to_launch, group, name, hold);
}

void sw_release_gpu(sw_gpu_hold *hold)
{
    sw_cuda_leave(&hold->scope);
    sw_unpin_gpu(hold->group);
}

sw_status sw_gpu_poll_error(sw_rank_group *group)
{
    sw_status status = sw_gpu_count_holder(group);
    const uint64_t *copy_alarm = status ? NULL : group->gpu->copy_alarm;
    bool moved;

    if (!status &&
        (sw_watch_has_fault(group->gpu) || (copy_alarm && SW_PINNED_LOAD(*copy_alarm))) &&
        !sw_group_enter(group))
        sw_group_leave(group, sw_gpu_advance(group->gpu, &moved));
    status = sw_fabric_error(&group->fabric);
    /* The halt lets the copies that are on their streams pass first. */
    if (status && copy_alarm)
        sw_group_give_up(group, status);
    sw_unpin_gpu(group);
    return status;
}

void sw_gpu_await_holders(sw_rank_group *group)
{
    while (atomic_load(&group->gpu_holders))
        usleep(100);
}
