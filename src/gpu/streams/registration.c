/* Registering and deregistering the caller's GPU memory, in turn with the communicator's calls. */
#include "gpu/runtime/window.h"
#include "gpu/streams/streams.h"
#include "gpu/windows/mapper.h"

/* Zero the range's key, if it has one, behind the calls that have been launched and ahead of all
 * later ones, graphs' too. So no kernel sees it change. Record `unused` after that. */
static sw_status clear_in_turn(sw_gpu *gpu, const sw_mapped_range *range, CUevent unused)
{
    void *stream;
    sw_status status = sw_launch_side_stream(gpu->launcher, false, 0, &stream);

    if (status || (status = sw_launch_begin(gpu->launcher, stream, 0)))
        return status;
    if (range && range->entry &&
        (status = SW_CU(MemsetD8Async, sw_gpu_address(&range->entry->key), 0,
                        sizeof range->entry->key, stream)))
        return status;
    status = sw_launch_end(gpu->launcher, stream, 0);
    return status ? status : SW_CU(EventRecord, unused, stream);
}

/* The range has been withdrawn. Give an event after which no call uses it, here or at a peer: a
 * call ends only when peers have finished with its buffers. */
static sw_status end_use(const sw_gpu_hold *hold, const sw_mapped_range *range, CUevent *unused)
{
    sw_streams *streams = hold->gpu->streams;
    sw_status status = SW_CU(EventCreate, unused, CU_EVENT_DISABLE_TIMING);

    if (!status) {
        pthread_mutex_lock(&streams->lock);
        status = clear_in_turn(hold->gpu, range, *unused);
        pthread_mutex_unlock(&streams->lock);
        if (status)
            sw_cu.EventDestroy(*unused);
    }
    /* A graph could otherwise go on using memory that the caller is about to free. */
    return status ? sw_group_give_up(hold->group, status) : SW_OK;
}

sw_status sw_comm_register(sw_comm *comm, void *buffer, size_t size, sw_registration **registration)
{
    sw_rank_group *group = sw_group_of(comm);
    sw_gpu_hold hold;

    if (!group || !registration)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_register: %s is NULL",
                       group ? "registration" : "comm");
    *registration = NULL;
    if (!size)
        return SW_OK;
    sw_status status = sw_hold_gpu(group, __func__, &hold);
    if (status)
        return status;
    if (size > UINTPTR_MAX - (uintptr_t)buffer || sw_check_gpu_memory("buffer", buffer, 1))
        status =
            sw_fail(SW_ERR_ARGUMENT,
                    "sw_comm_register: %zu bytes at %p are not device, managed or pinned memory",
                    size, buffer);
    else
        status = sw_mapper_register(&hold, buffer, size, registration);
    sw_release_gpu(&hold);
    return status;
}

/* Without graph mixing, only the whole context's end puts replays in order with our own stream. */
static sw_status order_replays(const sw_gpu_hold *hold)
{
    return sw_launcher_sees_all(hold->gpu->launcher)
               ? SW_OK
               : sw_gpu_drain(hold, "sw_comm_deregister", true);
}

/* Once the communicator has failed, peers keep their mappings until they end it. */
static void release(const sw_gpu_hold *hold, sw_registration *registration,
                    const sw_mapped_range *range)
{
    CUevent unused;

    if (sw_fabric_failed(hold->gpu->fabric) || order_replays(hold) || end_use(hold, range, &unused))
        return;
    if (order_replays(hold))
        sw_cu.EventDestroy(unused);
    else
        sw_mapper_release(hold, registration, unused);
}

sw_status sw_comm_deregister(sw_comm *comm, sw_registration *registration)
{
    sw_mapped_range *range = NULL;
    sw_gpu_hold hold;

    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_deregister: comm is NULL");
    if (!registration)
        return SW_OK;
    sw_status status = sw_hold_gpu(sw_group_of(comm), __func__, &hold);
    if (status)
        return status;
    if (!sw_mapper_withdraw(hold.gpu, registration, &range))
        status = sw_fail(SW_ERR_ARGUMENT,
                         "sw_comm_deregister: %p is not a registration of this communicator",
                         (void *)registration);
    else if (range)
        release(&hold, registration, range);
    sw_release_gpu(&hold);
    return status;
}

/* Where the library cannot tell when kernels have finished with it, all stays mapped until the
 * window is destroyed. */
static sw_status retire(const sw_gpu_hold *hold, sw_gpu_window *window)
{
    sw_gpu *gpu = hold->gpu;
    sw_mapped_range *range = window->state->range;
    CUevent unused;

    if (range)
        sw_range_withdraw(gpu, range);
    sw_progress_lock(&gpu->fabric->progress);
    sw_gpu_window_retire(gpu, window);
    sw_progress_unlock(&gpu->fabric->progress);
    if (sw_fabric_failed(gpu->fabric) || !sw_launcher_sees_all(gpu->launcher))
        return SW_OK;
    sw_status status = end_use(hold, range, &unused);
    if (status)
        return status;
    if (!window->state->handed_out && sw_gpu_sees_all_kernels(gpu))
        return sw_mapper_release_window(gpu, window, unused);
    sw_cu.EventDestroy(unused);
    return SW_OK;
}

sw_status sw_window_retire(sw_window *window)
{
    sw_gpu_hold hold;

    if (!window || !window->gpu)
        return sw_fail(SW_ERR_ARGUMENT, "sw_window_retire: window is %s",
                       window ? "not a GPU window" : "NULL");
    sw_status status = sw_hold_gpu(sw_fabric_group(window->fabric), __func__, &hold);
    if (status)
        return status;
    if (!window->gpu->retired)
        status = retire(&hold, window->gpu);
    sw_release_gpu(&hold);
    return status;
}
