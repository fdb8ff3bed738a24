/* Puts, signals and waits on a GPU window, in stream order. */
#include "gpu/windows/windows.h"

#include "base/numbers.h"

#include "gpu/driver/module.h"
#include "gpu/runtime/window.h"
#include "gpu/runtime/window_kernels.h"

/* Less than this for each block would not pay for the second launch, which signals. */
enum { SMALLEST_SHARE = 128 << 10, MOST_BLOCKS = 32 };

static sw_status hold_window(const char *name, sw_window *window, sw_gpu_hold *hold)
{
    sw_status status = sw_fabric_error(window->fabric);

    return status ? status : sw_hold_gpu(sw_fabric_group(window->fabric), name, hold);
}

/* A kernel that touched it would spoil the context for the whole process. */
static sw_status check_source(const char *name, const void *source)
{
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    sw_status status =
        SW_CU(PointerGetAttributes, 1, &asked, (void *[]){ &type }, sw_gpu_address(source));

    if (!status && !type)
        return sw_fail(SW_ERR_ARGUMENT, "%s: the source, %p, is neither GPU nor pinned memory",
                       name, source);
    return status;
}

static sw_status check_leader(const char *name, const sw_window *handle, int peer, bool signals)
{
    const sw_gpu_window *window = handle->gpu;

    if (!window->leader)
        return SW_OK;
    if (signals)
        return sw_fail(SW_ERR_ARGUMENT, "%s: the window has no signals; use its leader's", name);
    if (window->state->peers[peer].out == window->leader->state->peers[peer].out)
        return SW_OK;
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "%s: rank %d has registered memory that peers or its NIC cannot map, so signals "
                   "would overtake the put; allocate it with sw_gpu_mem_alloc or ncclMemAlloc",
                   name, sw_job_rank(handle->fabric, peer));
}

static sw_status launch_put(sw_gpu *gpu, sw_put_parameters put, void *stream)
{
    put.share = sw_max(SMALLEST_SHARE, sw_round_up(sw_divide_up(put.size, MOST_BLOCKS), 4096));
    if (put.size > put.share) {
        sw_put_parameters data = put;

        data.index = SW_NO_SIGNAL;
        sw_status status =
            sw_cuda_launch(gpu->put_kernel, (unsigned)sw_divide_up(put.size, put.share),
                           SW_WINDOW_THREADS, 0, stream, &data);
        if (status || put.index == SW_NO_SIGNAL)
            return status;
        put.size = 0;
    }
    return sw_cuda_launch(gpu->put_kernel, 1, put.size ? SW_WINDOW_THREADS : 1, 0, stream, &put);
}

static sw_status put(const char *name, sw_window *window, const sw_piece *piece, uint32_t index,
                     bool signals, void *stream)
{
    sw_gpu_hold hold;
    sw_status status = sw_check_put(name, window, true, piece, index, !signals);

    if (!status && piece->size && window->gpu->retired)
        status = sw_fail(SW_ERR_ARGUMENT, "%s: the window has been retired", name);
    if (status || (status = hold_window(name, window, &hold)))
        return status;
    status = check_leader(name, window, piece->peer, signals);
    if (!status && piece->size)
        status = check_source(name, piece->source);
    if (!status)
        status = launch_put(hold.gpu,
                            (sw_put_parameters){ window->gpu->handle, piece->source, piece->offset,
                                                 piece->size, .peer = piece->peer,
                                                 .index = signals ? index : SW_NO_SIGNAL },
                            stream);
    if (!status)
        sw_pending_add(&hold.gpu->pending, stream);
    sw_served_add(sw_fabric_group(window->fabric)->served, true, SW_SERVED_PUT, !status);
    sw_gpu_expect_work(hold.gpu);
    sw_release_gpu(&hold);
    return status;
}

sw_status sw_put_on_stream(sw_window *window, int peer, size_t offset, const void *source,
                           size_t size, uint32_t index, void *stream)
{
    return put(__func__, window, &(sw_piece){ peer, offset, source, size }, index, false, stream);
}

sw_status sw_signal_on_stream(sw_window *window, int peer, uint32_t index, void *stream)
{
    return put(__func__, window, &(sw_piece){ peer }, index, true, stream);
}

sw_status sw_put_signal_on_stream(sw_window *window, int peer, size_t offset, const void *source,
                                  size_t size, uint32_t index, void *stream)
{
    return put(__func__, window, &(sw_piece){ peer, offset, source, size }, index, true, stream);
}

static sw_status wait_on(const char *name, sw_window *window, sw_wait_parameters wait, void *stream)
{
    sw_gpu_hold hold;
    sw_status status =
        sw_check_put(name, window, true, &(sw_piece){ wait.source }, wait.index, false);

    if (status || (status = check_leader(name, window, wait.source, true)) ||
        (status = hold_window(name, window, &hold)))
        return status;
    /* Its other threads are only there to copy from the host staging. */
    bool staged = window->gpu->state->peers[wait.source].in == SW_PATH_STAGED;
    wait.window = window->gpu->handle;
    status =
        sw_cuda_launch(hold.gpu->wait_kernel, 1, staged ? SW_WINDOW_THREADS : 1, 0, stream, &wait);
    if (!status)
        sw_pending_add(&hold.gpu->pending, stream);
    sw_gpu_expect_work(hold.gpu);
    sw_release_gpu(&hold);
    return status;
}

sw_status sw_signal_wait_on_stream(sw_window *window, int source, uint32_t index, uint64_t value,
                                   void *stream)
{
    return wait_on(__func__, window, (sw_wait_parameters){ NULL, value, source, index }, stream);
}

sw_status sw_signal_take_on_stream(sw_window *window, int source, uint32_t index, uint64_t count,
                                   void *stream)
{
    return wait_on(__func__, window, (sw_wait_parameters){ NULL, count, source, index, true },
                   stream);
}
