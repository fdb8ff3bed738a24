/* Making and ending host windows collectively, and checking puts. */
#include "core/windows.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    sw_condition condition;
    sw_window *window;
    const sw_window_part_info *infos;
    sw_status status; /* a mapping that failed, which need not end the communicator */
} attach_wait;

static sw_status check_attached(sw_condition *condition)
{
    attach_wait *wait = (attach_wait *)condition;

    wait->status = sw_window_attach(wait->window, wait->infos, &condition->peer);
    condition->progress = (uint64_t)condition->peer;
    return wait->status == SW_BLOCKED ? SW_BLOCKED : SW_OK;
}

static sw_status attach(sw_rank_group *group, sw_window *window, const sw_window_part_info *infos)
{
    attach_wait wait = { { check_attached, "sw_window_create" }, window, infos };
    sw_status status = sw_group_enter(group);

    if (!status)
        status = sw_group_await_and_leave(group, &wait.condition);
    return status ? status : sw_group_agree(group, wait.status);
}

/* If the communicator was dismantled meanwhile, the window has gone with it. */
void sw_host_window_close_keeping(sw_rank_group *group, sw_window *window, sw_segment *kept)
{
    if (!window)
        return;
    sw_progress_lock(&group->fabric.progress);
    if (sw_fabric_failed(&group->fabric))
        sw_group_fail(group, SW_ERR_INTERNAL);
    if (group->fabric.links && kept) {
        sw_segment_seal(&window->segment);
        *kept = window->segment;
        window->segment.base = NULL;
    }
    if (group->fabric.links)
        sw_window_close(window);
    sw_progress_unlock(&group->fabric.progress);
}

void sw_host_window_close(sw_rank_group *group, sw_window *window)
{
    sw_host_window_close_keeping(group, window, NULL);
}

static sw_status check_part_info(const sw_fabric *fabric, const sw_window_part_info *infos)
{
    for (int rank = 1; rank < fabric->size; rank++) {
        bool flags = infos[rank].flags != infos[0].flags;

        if (flags || infos[rank].signal_count != infos[0].signal_count)
            return sw_fail(
                SW_ERR_USAGE,
                "sw_window_create: %s is %" PRIu64 " on rank %d but %" PRIu64 " on rank %d",
                flags ? "flags" : "signal_count", flags ? infos[0].flags : infos[0].signal_count,
                sw_job_rank(fabric, 0), flags ? infos[rank].flags : infos[rank].signal_count,
                sw_job_rank(fabric, rank));
    }
    return SW_OK;
}

sw_status sw_exchange_part_info(sw_rank_group *group, sw_status status,
                                const sw_window_part_info *info, sw_window_part_info **infos)
{
    if (!(*infos = malloc((size_t)group->fabric.size * sizeof *info)))
        status = sw_fail_memory("a window");
    status = sw_group_all_gather(group, status, info, *infos, sizeof *info);
    return status || !*infos ? status : check_part_info(&group->fabric, *infos);
}

sw_status sw_host_window_create(sw_rank_group *group, sw_status status,
                                const sw_window_shape *shape, sw_window **created)
{
    sw_window_part_info info = { 0 }, *infos;
    sw_window *window = NULL;

    sw_group_begin_window_change(group);
    if (!status && !(status = sw_group_enter(group))) {
        status = sw_window_open(&group->fabric, shape, &window, &info);
        sw_group_leave(group, SW_OK);
    }
    if (!(status = sw_exchange_part_info(group, status, &info, &infos)) && infos)
        status = attach(group, window, infos);
    if (!status)
        *created = window;
    else
        sw_host_window_close(group, window);
    free(infos);
    sw_group_end_window_change(group);
    return status;
}

sw_status sw_host_window_destroy(sw_rank_group *group, sw_window *window)
{
    sw_group_retain(group);
    sw_group_begin_window_change(group);
    sw_status status = sw_group_fence(group, "sw_window_destroy");
    if (!status)
        status = sw_group_run_barrier(group);
    sw_host_window_close(group, window);
    sw_group_end_window_change(group);
    sw_group_release(group);
    return status;
}

sw_status sw_check_window(const char *name, const sw_window *window, bool on_gpu)
{
    if (!window)
        return sw_fail(SW_ERR_ARGUMENT, "%s: window is NULL", name);
    if (SW_LIKELY(!window->gpu != on_gpu))
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT, "%s: the window was made %s", name,
                   on_gpu ? "without SW_WINDOW_GPU"
                          : "with SW_WINDOW_GPU; use a kernel or the calls that end in _on_stream");
}

sw_status sw_check_signal(const char *name, const sw_window *window, bool on_gpu, const char *role,
                          int rank, uint32_t index, bool optional)
{
    sw_status status = sw_check_window(name, window, on_gpu);

    if (status)
        return status;
    if (index >= window->signal_count && !(optional && index == SW_NO_SIGNAL))
        return sw_fail(SW_ERR_ARGUMENT, "%s: signal index %u is not below the window's count, %u",
                       name, index, window->signal_count);
    return sw_check_rank(name, window->fabric, role, rank);
}

sw_status sw_check_put(const char *name, const sw_window *window, bool on_gpu,
                       const sw_piece *piece, uint32_t index, bool optional)
{
    sw_status status = sw_check_signal(name, window, on_gpu, "peer", piece->peer, index, optional);

    if (status)
        return status;
    if (!sw_fits(piece->offset, piece->size, sw_window_part(window, piece->peer)->size))
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: %zu bytes at offset %zu are out of range for the %" PRIu64
                       " bytes of rank %d",
                       name, piece->size, piece->offset, sw_window_part(window, piece->peer)->size,
                       piece->peer);
    return sw_check_buffer(name, "source", piece->source, piece->size);
}
