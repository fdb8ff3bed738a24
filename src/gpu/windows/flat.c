/* sw_window_map_flat. */
#include "gpu/runtime/window.h"
#include "gpu/windows/windows.h"

#include "base/log.h"

#include <stdlib.h>

static sw_status map_parts(const sw_gpu *gpu, sw_gpu_window *window, const sw_flat_window *asked)
{
    char **addresses = malloc((size_t)asked->count * sizeof *addresses);

    if (!addresses)
        return sw_fail_memory("a window's addresses");
    for (int i = 0; i < asked->count; i++)
        addresses[i] = window->parts[asked->first + i].data;
    if (sw_flat_map(&window->state->flat, gpu->device, addresses, asked->count))
        sw_log(SW_LOG_INFO, "a window has no flat mapping: %s", sw_last_error());
    free(addresses);
    return SW_OK;
}

sw_status sw_window_map_flat(sw_window *window, sw_flat_window *flat)
{
    sw_gpu_hold hold;

    if (!window || !window->gpu || window->gpu->state->scratch)
        return sw_fail(SW_ERR_ARGUMENT, "%s: window is not a GPU window, or has been mapped so",
                       __func__);
    if (!flat || flat->size != sizeof *flat || flat->first < 0 || flat->count < 1 ||
        flat->count > window->fabric->size - flat->first)
        return sw_fail(SW_ERR_ARGUMENT, "%s: `flat` needs its size, and a range of ranks",
                       __func__);
    sw_status status = sw_hold_gpu(sw_fabric_group(window->fabric), __func__, &hold);
    if (status)
        return status;
    sw_gpu_window_state *state = window->gpu->state;
    if (!(status = SW_CU(MemAlloc, &state->scratch, flat->scratch_size ? flat->scratch_size : 1)))
        status = map_parts(hold.gpu, window->gpu, flat);
    flat->base = state->flat.base;
    flat->stride = state->flat.stride;
    flat->scratch = sw_gpu_pointer(state->scratch);
    sw_release_gpu(&hold);
    return status;
}
