/* The calls with which a program maps and frees large slots itself. */
#include "gpu/streams/streams.h"

#include "gpu/runtime/proxy.h"
#include "gpu/runtime/window.h"

typedef sw_status (*slot_change)(sw_gpu_slots *slots, const sw_gpu_hold *hold, const char *name);

static sw_status change_slots(sw_comm *comm, const char *name, slot_change change)
{
    sw_rank_group *group = sw_group_of(comm);
    sw_gpu_hold hold;

    if (!group)
        return sw_fail(SW_ERR_ARGUMENT, "%s: comm is NULL", name);
    if (!sw_group_has_gpu(group))
        return sw_fabric_error(&group->fabric);
    sw_status status = sw_streams_launch_group(group, NULL);
    if (status || (status = sw_hold_gpu(group, name, &hold)))
        return status;
    sw_streams *streams = hold.gpu->streams;
    pthread_mutex_lock(&streams->lock);
    status = change(&streams->slots, &hold, name);
    pthread_mutex_unlock(&streams->lock);
    if (status && !sw_fabric_failed(&group->fabric))
        status = sw_fail(status, "%s: %.800s", name, sw_last_error());
    sw_release_gpu(&hold);
    return status;
}

static sw_status map(sw_gpu_slots *slots, const sw_gpu_hold *hold, const char *name, unsigned uses)
{
    if (!(uses & ~slots->mapped) && !slots->owed)
        return SW_OK;
    sw_status status = sw_gpu_drain(hold, name, false);
    return status ? status : sw_gpu_slots_map(slots, hold, uses);
}

static sw_status reserve(sw_gpu_slots *slots, const sw_gpu_hold *hold, const char *name)
{
    return hold->gpu->suspended ? sw_fail(SW_ERR_USAGE, "the communicator is suspended")
                                : map(slots, hold, name, slots->possible);
}

static sw_status suspend(sw_gpu_slots *slots, const sw_gpu_hold *hold, const char *name)
{
    sw_status status = SW_OK;

    if (!slots->keeps_addresses)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "GPU memory cannot be freed while its addresses are kept, since some rank "
                       "has no VMM; see SW_GPU_VMM");
    if (hold->gpu->suspended)
        return SW_OK;
    if ((slots->mapped || slots->send_slots) && !(status = sw_gpu_drain(hold, name, false)))
        status = sw_send_slots_check_empty(slots);
    if (!status && slots->mapped)
        status = sw_gpu_slots_unmap(slots, hold);
    if (!status)
        status = sw_send_slots_free(slots, hold);
    if (!status)
        hold->gpu->suspended = true;
    return status;
}

/* What it has mapped before a failure is freed again, so that the communicator is as it was. */
static sw_status resume(sw_gpu_slots *slots, const sw_gpu_hold *hold, const char *name)
{
    sw_status status = map(slots, hold, name, slots->owed);

    if (!status) {
        hold->gpu->suspended = false;
        return sw_send_slots_restore(slots, hold);
    }
    if (!slots->mapped || sw_fabric_failed(hold->gpu->fabric))
        return status;
    char cause[800];
    snprintf(cause, sizeof cause, "%s", sw_last_error());
    sw_status undone = sw_gpu_slots_unmap(slots, hold);
    return undone ? undone : sw_fail(status, "%s", cause);
}

sw_status sw_comm_reserve_slots(sw_comm *comm)
{
    return change_slots(comm, __func__, reserve);
}

sw_status sw_comm_suspend(sw_comm *comm)
{
    return change_slots(comm, __func__, suspend);
}

sw_status sw_comm_resume(sw_comm *comm)
{
    return change_slots(comm, __func__, resume);
}

void sw_gpu_get_stats(sw_gpu *gpu, sw_comm_stats *stats)
{
    sw_replays_collect(&gpu->replays, sw_fabric_group(gpu->fabric));
    stats->replays = gpu->replays.count;
    stats->replayed_calls = gpu->replays.calls;
    stats->gpu_size = sw_gpu_allocated_size(gpu) + gpu->send_slots_size;
    stats->suspendable_size = gpu->suspendable_size;
    stats->suspended = gpu->suspended;
    stats->pinned_size = sizeof(sw_device_status) + gpu->replays.log.size +
                         (gpu->proxy ? gpu->proxy->queue.size : 0);
    for (const sw_gpu_window *window = gpu->windows; window; window = window->next)
        stats->pinned_size +=
            window->state->host_staging_data.size + window->state->host_staging_signals.size +
            window->state->completion_queues.size + window->state->direct_signals.size;
}
