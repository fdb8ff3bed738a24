/* Making and destroying GPU windows, which all ranks do together. */
#include "gpu/windows/windows.h"

#include "base/numbers.h"
#include "gpu/driver/module.h"
#include "gpu/runtime/proxy.h"
#include "gpu/runtime/window.h"

/* A part that is empty needs only its signals mapped. */
static bool is_mappable(const sw_gpu *gpu, const sw_gpu_window *window,
                        const sw_gpu_memory_handle *handles, int owner, int mapper)
{
    return !window->parts[owner].size || sw_gpu_can_map(gpu, &handles[owner], owner, mapper);
}

/* The library's own kernels count on their domain's parts, so there a mapping may only fail. */
static void choose_paths(const sw_gpu *gpu, sw_gpu_window *window, bool for_program,
                         sw_gpu_readers readers, const sw_gpu_memory_handle *handles)
{
    int own = gpu->fabric->rank;

    window->all_mapped = gpu->one_domain;
    for (int rank = 0; rank < gpu->fabric->size; rank++) {
        sw_gpu_window_peer *peer = &window->state->peers[rank];
        sw_gpu_path path = sw_gpu_path_to(gpu, rank);

        if (path == SW_PATH_GPUDIRECT && !window->state->direct)
            path = SW_PATH_STAGED;
        if (path == SW_PATH_STAGED && readers == SW_READ_IN_PLACE && sw_gpu_same_node(gpu, rank))
            path = SW_PATH_HOST;
        peer->out = peer->in = path;
        if (!for_program)
            continue;
        if (path == SW_PATH_NVLINK && !is_mappable(gpu, window, handles, rank, own))
            peer->out = SW_PATH_STAGED;
        if (path == SW_PATH_NVLINK && !is_mappable(gpu, window, handles, own, rank))
            peer->in = SW_PATH_STAGED;
        window->all_mapped &= !window->parts[rank].size || gpu->fabric->size == 1 ||
                              sw_gpu_domain_can_map(gpu, &handles[rank], rank);
    }
}

static sw_status map_peer(const sw_gpu *gpu, sw_gpu_window *window, int rank,
                          const sw_handle_exchange *control, const sw_handle_exchange *data)
{
    sw_gpu_window_peer *peer = &window->state->peers[rank];
    sw_status status = sw_gpu_memory_import(&peer->control, gpu->device, &control->handles[rank],
                                            control->fds[rank]);

    if (!status && window->parts[rank].size &&
        !(status = sw_gpu_memory_import(&peer->data, gpu->device, &data->handles[rank],
                                        data->fds[rank])))
        window->parts[rank].data = peer->data.base + data->handles[rank].offset;
    return status ? sw_fail(status, "cannot map the GPU memory of rank %d: %.600s",
                            sw_job_rank(gpu->fabric, rank), sw_last_error())
                  : SW_OK;
}

static sw_status map_peers(const sw_gpu_hold *hold, sw_gpu_window *window,
                           const sw_window_shape *shape, sw_gpu_readers readers)
{
    const sw_gpu *gpu = hold->gpu;
    sw_gpu_window_state *state = window->state;
    const sw_part *own = &window->parts[gpu->fabric->rank];
    sw_handle_exchange control, data;
    sw_status status =
        sw_exchange_memory(hold, SW_OK, state->control.base, 1, &state->control, &control);

    status = sw_exchange_memory(hold, status, own->data, own->size,
                                state->registered ? NULL : &state->data, &data);
    if (!status) {
        choose_paths(gpu, window, shape->for_program, readers, data.handles);
        for (int rank = 0; rank < gpu->fabric->size && !status; rank++)
            if (state->peers[rank].out == SW_PATH_NVLINK)
                status = map_peer(gpu, window, rank, &control, &data);
        status = sw_group_agree(hold->group, status);
    }
    if (!status && shape->flags & SW_WINDOW_MULTICAST)
        status = sw_gpu_window_multicast(hold, window, data.handles);
    sw_handle_exchange_free(&control);
    sw_handle_exchange_free(&data);
    return status;
}

static sw_status start_proxy(const sw_gpu_hold *hold)
{
    sw_rank_group *group = hold->group;
    sw_window_shape shape = { sw_proxy_area_size(group->fabric.size), NULL, SW_PROXY_SIGNALS };
    sw_window *area = NULL;
    sw_proxy *proxy = NULL;
    sw_status status = sw_host_window_create(group, SW_OK, &shape, &area);

    if (!status)
        status = sw_group_agree(group, sw_gpu_open_proxy(hold->gpu, area, &proxy));
    if (status) {
        sw_gpu_free_proxy(proxy);
        sw_host_window_close(group, area);
        return status;
    }
    sw_progress_lock(&group->fabric.progress);
    hold->gpu->proxy = proxy;
    sw_progress_unlock(&group->fabric.progress);
    sw_engine_hand_over(&group->fabric.progress);
    return SW_OK;
}

static sw_status open_host_staging(const sw_gpu_hold *hold, sw_gpu_window *window)
{
    const sw_gpu *gpu = hold->gpu;
    sw_window_shape shape = { .signal_count = window->state->signal_count };

    if (sw_gpu_window_has_source_by(gpu, window, SW_PATH_STAGED) ||
        sw_gpu_window_has_source_by(gpu, window, SW_PATH_HOST))
        shape.size = window->parts[gpu->fabric->rank].size;
    return sw_host_window_create(hold->group, SW_OK, &shape, &window->state->host_staging);
}

/* The first round is a host window's, so that ranks which differ in their options are told so. */
static sw_status exchange_sizes(const sw_gpu_hold *hold, sw_status status,
                                const sw_window_shape *shape, sw_gpu_window *window)
{
    sw_window_part_info info = { shape->size, shape->signal_count, .flags = shape->flags }, *infos;

    status = sw_exchange_part_info(hold->group, status, &info, &infos);
    for (int rank = 0; rank < hold->group->fabric.size && !status && window; rank++)
        window->parts[rank].size = infos[rank].size;
    free(infos);
    return status;
}

/* A rank's place among those of its domain. */
static size_t index_in_domain(const sw_gpu *gpu, int rank)
{
    size_t index = 0;

    for (int other = gpu->properties[rank].domain; other < rank; other++)
        index += gpu->properties[other].domain == gpu->properties[rank].domain;
    return index;
}

/* `all` has, for each rank, a row of the addresses at which it has mapped its domain's parts. */
static sw_status publish_part(sw_gpu *gpu, sw_gpu_window *window, char *const *all, size_t row)
{
    const sw_part *own = &window->parts[gpu->fabric->rank];
    size_t column = index_in_domain(gpu, gpu->fabric->rank);
    /* Without graph mixing, retiring cannot zero the key in turn with replays. */
    bool unannounced =
        window->state->registered && !sw_fabric_group(gpu->fabric)->settings.graph_mixing;
    sw_mapped_range *range = window->state->range =
        sw_range_create(gpu, own->data, own->size, unannounced);

    if (!range)
        return sw_fail_memory("a window");
    range->place = ((uint64_t)window->state->host_staging->id + 1) << SW_VIEW_OFFSET_BITS;
    range->multicast = window->multicast;
    for (int rank = 0; rank < gpu->fabric->size; rank++)
        if (sw_is_domain_peer(gpu, rank))
            *sw_range_address(range, rank) = all[(size_t)rank * row + column];
    return sw_range_publish(gpu, range);
}

/* Tell each owner where its part is mapped, so that its calls can use buffers in it. */
static sw_status exchange_addresses(const sw_gpu_hold *hold, sw_gpu_window *window)
{
    sw_gpu *gpu = hold->gpu;
    size_t n = (size_t)gpu->fabric->size, row = 1;

    for (int rank = 0; rank < gpu->fabric->size; rank++)
        row = sw_max(row, index_in_domain(gpu, rank) + 1);
    char **all = calloc((n + 1) * row, sizeof *all), **mine = all ? all + n * row : NULL;
    for (int rank = 0; rank < gpu->fabric->size && all; rank++)
        if (window->state->peers[rank].out == SW_PATH_NVLINK)
            mine[index_in_domain(gpu, rank)] = window->parts[rank].data;
    sw_status status = sw_group_all_gather(hold->group, all ? SW_OK : sw_fail_memory("a window"),
                                           mine, all, row * sizeof *all);
    if (!status && all && window->parts[gpu->fabric->rank].size)
        status = publish_part(gpu, window, all, row);
    free(all);
    return sw_group_agree(hold->group, status);
}

static sw_status connect_window(const sw_gpu_hold *hold, sw_gpu_window *window,
                                const sw_window_shape *shape, sw_gpu_readers readers)
{
    sw_gpu *gpu = hold->gpu;
    sw_gpu_window_state *state = window->state;
    sw_status status = SW_OK;

    if (gpu->properties[0].gpudirect)
        status = sw_gpu_register(hold, &window->parts[gpu->fabric->rank], state->signal_count,
                                 readers, &state->direct);
    if (!status)
        status = map_peers(hold, window, shape, readers);
    if (!status && !window->all_mapped && !gpu->proxy &&
        (readers != SW_READ_IN_PLACE || hold->group->topology.node_count > 1))
        status = start_proxy(hold);
    if (status || (status = open_host_staging(hold, window)))
        return status;
    if (!(status = sw_group_enter(hold->group))) {
        status = sw_gpu_window_share_host(gpu, window);
        sw_group_leave(hold->group, SW_OK);
    }
    if (!status)
        status = sw_gpu_window_describe(gpu, window);
    sw_progress_lock(&gpu->fabric->progress);
    sw_gpu_window_list(gpu, window);
    sw_progress_unlock(&gpu->fabric->progress);
    /* No rank launches a kernel that waits while another, perhaps on its GPU, is setting up. */
    return sw_group_agree(hold->group, status);
}

sw_status sw_gpu_window_create(sw_rank_group *group, const sw_window_shape *shape,
                               sw_gpu_readers readers, sw_window **created)
{
    sw_gpu_window *window = NULL;
    sw_gpu_hold hold;
    sw_status status = sw_hold_gpu(group, "sw_window_create", &hold);

    if (status)
        return exchange_sizes(&hold, status, shape, NULL);
    sw_group_begin_window_change(group);
    status = sw_gpu_window_open(hold.gpu, shape, &window);
    if (!(status = exchange_sizes(&hold, status, shape, window)) &&
        !(status = connect_window(&hold, window, shape, readers)) &&
        !(shape->for_program && (status = exchange_addresses(&hold, window))))
        *created = window->state->host_staging;
    else if (window)
        sw_gpu_window_discard(&hold, window);
    sw_group_end_window_change(group);
    sw_release_gpu(&hold);
    return status;
}

/* Once it is unlisted, the proxy has taken in all completions that had arrived. */
static void unlist(const sw_gpu_hold *hold, sw_gpu_window *window)
{
    sw_progress *progress = &hold->group->fabric.progress;

    if (window->state->range)
        sw_range_withdraw(hold->gpu, window->state->range);
    sw_progress_lock(progress);
    progress->poll(progress, SW_POLL_QUICK);
    sw_gpu_window_unlist(hold->gpu, window);
    sw_progress_unlock(progress);
}

static void close_host_windows(const sw_gpu_hold *hold, sw_gpu_window_state *state)
{
    sw_host_window_close_keeping(hold->group, state->host_staging, &state->segments[0]);
    sw_host_window_close_keeping(hold->group, state->direct, &state->segments[1]);
    state->host_staging = state->direct = NULL;
}

void sw_gpu_window_discard(const sw_gpu_hold *hold, sw_gpu_window *window)
{
    unlist(hold, window);
    close_host_windows(hold, window->state);
    sw_gpu_window_unmap(hold->gpu, window);
    sw_gpu_window_free(hold->gpu, window);
}

static void unmap(sw_gpu *gpu, void *window)
{
    sw_gpu_window_unmap(gpu, window);
}

static void free_window(sw_gpu *gpu, void *window)
{
    sw_gpu_window_free(gpu, window);
}

/* No kernel runs. Those of a graph that is replayed later stage what they would have found here. */
static sw_status clear_entry(const sw_mapped_range *range)
{
    return range && range->entry ? sw_gpu_memory_fill(range->entry, NULL, sizeof *range->entry)
                                 : SW_OK;
}

sw_status sw_gpu_window_destroy(sw_window *handle)
{
    static const char name[] = "sw_window_destroy";
    sw_rank_group *group = sw_fabric_group(handle->fabric);
    sw_gpu_window *window = handle->gpu;
    sw_gpu_hold hold;
    sw_status status = sw_hold_gpu(group, name, &hold);

    if (status)
        return status;
    sw_group_begin_window_change(group);
    bool whole_context = sw_gpu_window_needs_idle_context(hold.gpu, window);
    if (!(status = sw_gpu_drain(&hold, name, whole_context)) &&
        !(status = sw_group_fence(group, name)))
        status = sw_group_run_barrier(group);
    unlist(&hold, window);
    if (!status)
        status = clear_entry(window->state->range);
    if (!status)
        status = sw_gpu_window_settle(hold.gpu, window);
    close_host_windows(&hold, window->state);
    if (whole_context && !status)
        sw_gpu_window_unmap(hold.gpu, window);
    else
        sw_gpu_release_later(&hold, unmap, window);
    /* Peers let go before the owner frees. And since freeing may wait for kernels, no rank goes on
     * to launch one that waits for a rank on its GPU until all are done. */
    status = sw_group_agree(group, status);
    sw_gpu_release_later(&hold, free_window, window);
    if (!status)
        status = sw_group_run_barrier(group);
    sw_group_end_window_change(group);
    sw_release_gpu(&hold);
    return status;
}

bool sw_gpu_window_can_lead(const sw_window *window)
{
    return window->gpu && !window->gpu->leader;
}

void *sw_window_multicast_pointer(const sw_window *window)
{
    return window && window->gpu ? window->gpu->multicast : NULL;
}

sw_status sw_window_device_handle_for(sw_window *window, int version, sw_device_window **handle)
{
    if (!window || !handle)
        return sw_fail(SW_ERR_ARGUMENT, "sw_window_device_handle: %s is NULL",
                       window ? "handle" : "window");
    *handle = NULL;
    if (!window->gpu)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_window_device_handle: the window was made without SW_WINDOW_GPU");
    if (version != SW_DEVICE_VERSION)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "the program was compiled with version %d of device.cuh, and this library "
                       "serves version %d; compile it again",
                       version, SW_DEVICE_VERSION);
    window->gpu->state->handed_out = true;
    sw_cuda_expect_program_kernels();
    *handle = window->gpu->handle;
    return SW_OK;
}
