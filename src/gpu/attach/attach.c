/* Giving a communicator its GPU, and taking it away. */
#include "gpu/attach/paths.h"
#include "gpu/runtime/proxy.h"
#include "gpu/runtime/views.h"
#include "gpu/streams/copy_engines.h"
#include "gpu/streams/streams.h"
#include "gpu/windows/mapper.h"

static void publish(sw_rank_group *group, sw_gpu *gpu)
{
    sw_progress *progress = &group->fabric.progress;

    sw_progress_lock(progress);
    if (!gpu)
        sw_gpu_halt(group->gpu);
    group->gpu = gpu;
    atomic_store(&progress->period_ns, gpu && !group->fabric.halted ? SW_AT_ONCE : 0);
    sw_progress_unlock(progress);
    sw_engine_hand_over(progress);
}

static void dismantle(const sw_gpu_hold *hold)
{
    sw_gpu *gpu = hold->gpu;

    if (hold->group->gpu)
        publish(hold->group, NULL);
    for (sw_gpu_client *client = gpu->clients, *next; client; client = next) {
        next = client->next;
        if (client->close)
            client->close(client);
    }
    while (gpu->windows)
        sw_gpu_window_discard(hold, gpu->windows);
    sw_window *area = gpu->proxy ? gpu->proxy->area : NULL;
    sw_gpu_free_proxy(gpu->proxy);
    sw_host_window_close(hold->group, area);
    sw_gpu_free_memory(gpu);
}

static sw_status join_peers(sw_gpu_hold *hold, sw_status status)
{
    sw_rank_group *group = hold->group;
    sw_gpu *gpu = hold->gpu;
    sw_gpu_properties own = status ? (sw_gpu_properties){ 0 } : gpu->properties[group->fabric.rank];

    own.node = group->topology.node[group->fabric.rank];
    status = sw_group_all_gather(group, status, &own, status ? NULL : gpu->properties, sizeof own);
    if (status || !gpu || (status = sw_gpu_find_paths(hold)) ||
        (status = sw_group_agree(group, sw_views_open(gpu))))
        return status;
    publish(group, gpu);
    if ((status = sw_mapper_open(hold)) || (status = sw_copy_engines_open(hold)))
        return status;
    /* No rank launches a kernel that waits while another, perhaps on its GPU, is setting up. */
    return sw_group_agree(group, sw_streams_open(group));
}

static sw_status attach(sw_rank_group *group, sw_status status, CUcontext context)
{
    sw_gpu_hold hold = { group };
    bool entered = !status && !(status = sw_cuda_enter(context, &hold.scope));

    if (!status)
        status = sw_gpu_open(&group->fabric, &group->settings, context, &hold.gpu);
    status = join_peers(&hold, status);
    if (status && group->gpu)
        sw_cu.CtxSynchronize();
    if (status && hold.gpu)
        dismantle(&hold);
    if (entered)
        sw_cuda_leave(&hold.scope);
    if (status && hold.gpu)
        sw_gpu_free(hold.gpu);
    if (status)
        return status;
    sw_reaper_add(hold.gpu);
    atomic_store(&group->gpu_context, context);
    return SW_OK;
}

static sw_status choose_context(const sw_rank_group *group, const sw_gpu_options *options,
                                CUcontext *context)
{
    sw_gpu_options ours;
    sw_status status = sw_read_options(&ours, sizeof ours, options, "sw_gpu_options");

    if (status || (status = sw_cuda_load()))
        return status;
    *context = ours.context;
    if (!*context && (status = SW_CU(CtxGetCurrent, context)))
        return status;
    if (!*context)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_comm_attach_gpu: this thread has no CUDA context; call cudaSetDevice");
    if (group->gpu && group->gpu->context != *context)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_comm_attach_gpu: the communicator has another context, on GPU %d",
                       group->gpu->device);
    return SW_OK;
}

sw_status sw_comm_attach_gpu(sw_comm *comm, const sw_gpu_options *options)
{
    sw_rank_group *group = sw_group_of(comm);
    CUcontext context = NULL;

    if (!group)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_attach_gpu: comm is NULL");
    sw_status status = sw_gpu_count_holder(group);
    if (!status) {
        status = choose_context(group, options, &context);
        if (!group->gpu)
            status = attach(group, status, context);
    }
    sw_unpin_gpu(group);
    return status;
}

void sw_gpu_detach(sw_rank_group *group)
{
    sw_gpu_await_holders(group);

    sw_gpu_hold hold = { group, group->gpu };
    if (!hold.gpu)
        return;
    sw_reaper_remove(hold.gpu);
    /* If the driver has shut down, its calls fail and the host's memory is still freed. */
    bool entered = !sw_cuda_enter(hold.gpu->context, &hold.scope);
    dismantle(&hold);
    if (entered)
        sw_cuda_leave(&hold.scope);
    sw_gpu_free(hold.gpu);
}

int sw_comm_gpu(const sw_comm *comm)
{
    const sw_rank_group *group = sw_group_of(comm);

    return group && group->gpu ? group->gpu->device : -1;
}

int sw_comm_gpu_domain(const sw_comm *comm, int rank)
{
    const sw_rank_group *group = sw_group_of(comm);

    return group && group->gpu && (unsigned)rank < (unsigned)group->fabric.size
               ? group->gpu->properties[rank].domain
               : -1;
}

const char *sw_comm_gpu_path(const sw_comm *comm, int peer)
{
    const sw_rank_group *group = sw_group_of(comm);
    static const char *const names[] = { [SW_PATH_SELF] = "self",
                                         [SW_PATH_NVLINK] = "nvlink",
                                         [SW_PATH_GPUDIRECT] = "gpudirect",
                                         [SW_PATH_STAGED] = "staged" };

    return group && group->gpu && (unsigned)peer < (unsigned)group->fabric.size
               ? names[sw_gpu_path_to(group->gpu, peer)]
               : NULL;
}

void sw_gpu_set_near(sw_settings *settings)
{
    sw_cuda_current_bus_id(settings->near_gpu, sizeof settings->near_gpu);
}
