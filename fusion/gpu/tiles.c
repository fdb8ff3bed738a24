/* Tiles whose counters are on the GPU: their memory, and the public calls on streams. */
#include "fusion/gpu/launch.h"

#include "core/tiles.h"
#include "gpu/driver/module.h"
#include "gpu/streams/streams.h"

#include <inttypes.h>
#include <stdlib.h>

static void disown(sw_gpu_tiles *tiles)
{
    if (atomic_fetch_sub(&tiles->owners, 1) == 1)
        free(tiles);
}

static void close_client(sw_gpu_client *client)
{
    sw_gpu_tiles *tiles = (sw_gpu_tiles *)client;

    if (tiles->handle)
        sw_cu.MemFree((uintptr_t)tiles->handle);
    tiles->handle = NULL;
    tiles->layout.counters = NULL;
    disown(tiles);
}

static sw_status make_memory(sw_tiles *tiles, sw_gpu *gpu)
{
    sw_gpu_tiles *made = tiles->gpu = calloc(1, sizeof *made);
    uint64_t size = sizeof made->layout + 2 * tiles->count * sizeof(uint64_t);
    CUdeviceptr memory;

    if (!made)
        return sw_fail_memory("tiles");
    made->client.close = close_client;
    atomic_init(&made->owners, 2);
    sw_gpu_add_client(gpu, &made->client);
    sw_status status = SW_CU(MemAlloc, &memory, size);
    if (status)
        return status;
    made->handle = (void *)sw_gpu_pointer(memory);
    made->layout = (sw_device_tiles){ gpu->handle, (uint64_t *)(made->handle + 1), tiles->count,
                                      tiles->tile_size, tiles->marks };
    if ((status = sw_gpu_tiles_find_kernel(made)) ||
        (status = sw_gpu_memory_fill(made->handle, NULL, size)))
        return status;
    return sw_gpu_memory_fill(made->handle, &made->layout, sizeof made->layout);
}

sw_status sw_gpu_tiles_open(sw_tiles *tiles)
{
    sw_gpu_hold hold;
    sw_status status = sw_hold_gpu(sw_fabric_group(tiles->fabric), "SW_TILES_GPU", &hold);

    if (status)
        return status;
    sw_cuda_expect_program_kernels();
    status = make_memory(tiles, hold.gpu);
    sw_release_gpu(&hold);
    return status;
}

void sw_gpu_tiles_close(sw_tiles *tiles)
{
    if (!tiles->gpu)
        return;
    sw_gpu_close_client(sw_fabric_group(tiles->fabric), &tiles->gpu->client);
    disown(tiles->gpu);
}

static sw_status hold_tiles(const char *name, sw_tiles *tiles, sw_gpu_hold *hold)
{
    if (!tiles)
        return sw_fail(SW_ERR_ARGUMENT, "%s: tiles is NULL", name);
    if (!tiles->gpu)
        return sw_fail(SW_ERR_ARGUMENT, "%s: the tiles were made without SW_TILES_GPU", name);
    return sw_hold_gpu(sw_fabric_group(tiles->fabric), name, hold);
}

/* These run beside the communicator's calls, so they do not pass through its launcher. */
static sw_status launch(const char *name, sw_tiles *tiles, size_t tile, bool waits, void *stream)
{
    sw_gpu_hold hold;
    sw_status status = hold_tiles(name, tiles, &hold);

    if (status)
        return status;
    if (tile >= tiles->count)
        status = sw_fail(SW_ERR_ARGUMENT, "%s: there is no tile %zu among %" PRIu64, name, tile,
                         tiles->count);
    else
        status = sw_cuda_launch(tiles->gpu->kernel, 1, 1, 0, stream,
                                &(sw_tile_call){ tiles->gpu->layout, tile, waits });
    sw_release_gpu(&hold);
    return status;
}

sw_status sw_tiles_mark_on_stream(sw_tiles *tiles, size_t tile, void *stream)
{
    return launch(__func__, tiles, tile, false, stream);
}

sw_status sw_tiles_wait_on_stream(sw_tiles *tiles, size_t tile, void *stream)
{
    return launch(__func__, tiles, tile, true, stream);
}

sw_status sw_tiles_clear_on_stream(sw_tiles *tiles, void *stream)
{
    sw_gpu_hold hold;
    sw_status status = hold_tiles(__func__, tiles, &hold);

    if (status)
        return status;
    status = sw_gpu_tiles_clear(tiles->gpu, stream);
    sw_release_gpu(&hold);
    return status;
}

sw_status sw_tiles_device_handle(sw_tiles *tiles, const sw_device_tiles **handle)
{
    sw_gpu_hold hold;

    if (!handle)
        return sw_fail(SW_ERR_ARGUMENT, "%s: handle is NULL", __func__);
    *handle = NULL;
    sw_status status = hold_tiles(__func__, tiles, &hold);
    if (status)
        return status;
    *handle = tiles->gpu->handle;
    sw_release_gpu(&hold);
    return SW_OK;
}

uint64_t *sw_gpu_tiles_counters(const sw_tiles *tiles)
{
    return tiles->gpu->layout.counters;
}
