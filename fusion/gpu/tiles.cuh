/* A call's side of its tiles, for one thread. Extents are those of packed rows. */
#ifndef SW_FUSION_GPU_TILES_CUH
#define SW_FUSION_GPU_TILES_CUH

#include "fusion/gpu/layout.h"

#include <switchyard/device_tiles.cuh>

/* Set *tile to the first tile of the extent that lacks marks, if there is one. */
SW_DEVICE bool sw_find_missing_tile(const sw_device_tiles *tiles, sw_gpu_extent extent,
                                    uint64_t *tile)
{
    uint64_t end = extent.size ? extent.offset + extent.size : 0;

    for (*tile = extent.offset / tiles->tile_size; *tile * tiles->tile_size < end; ++*tile)
        if (!sw_device_tile_is_ready(tiles, *tile))
            return true;
    return false;
}

/* After a barrier with the threads that wrote the extent. Whoever brings a tile's last bytes has
 * acquired the others', and marks it. */
SW_DEVICE void sw_tiles_arrive(const sw_call_tiles &of, sw_gpu_extent extent)
{
    const sw_device_tiles *tiles = of.recv;

    for (uint64_t at = extent.offset, end = at + extent.size; at < end;) {
        uint64_t tile = at / tiles->tile_size, start = tile * tiles->tile_size;
        uint64_t size = sw_min(tiles->tile_size, of.recv_size - start);
        uint64_t part = sw_min(end, start + size) - at;
        uint64_t sum =
            part + sw_atomic_add_acq_rel<SW_SCOPE_GPU>(&tiles->counters[tiles->count + tile], part);

        if (sum == size)
            sw_store_release<SW_SCOPE_GPU>(&tiles->counters[tile], tiles->marks);
        if (sum > size)
            sw_device_fail(tiles->comm, SW_DEVICE_OLD_TILE, tiles->comm->rank, tile);
        at += part;
    }
}

#endif
