/* Marking tiles and waiting for them in a kernel. sw_tiles_device_handle gives the handle, and
 * fusion.h the contract. One thread makes each call. False means that the communicator has ended,
 * as it does when a tile is out of range. */
#ifndef SWITCHYARD_DEVICE_TILES_CUH
#define SWITCHYARD_DEVICE_TILES_CUH

#include "device_spin.cuh"

#include <switchyard.h>

SW_DEVICE bool sw_device_tile_exists(const sw_device_tiles *tiles, uint64_t tile)
{
    if (tile >= tiles->count)
        sw_device_fail(tiles->comm, SW_DEVICE_BAD_TILE, tiles->comm->rank, tile, tiles->count);
    return tile < tiles->count;
}

/* Add a mark. It covers this thread's writes, and those of others before a barrier with it. */
SW_DEVICE bool sw_device_tile_mark(const sw_device_tiles *tiles, uint64_t tile)
{
    if (!sw_device_tile_exists(tiles, tile))
        return false;
    sw_atomic_add_acq_rel<SW_SCOPE_GPU>(&tiles->counters[tile], 1);
    return true;
}

/* Whether a tile, which must exist, has all its marks. The acquire pairs with each of them. */
SW_DEVICE bool sw_device_tile_is_ready(const sw_device_tiles *tiles, uint64_t tile)
{
    return sw_load_acquire<SW_SCOPE_GPU>(&tiles->counters[tile]) >= tiles->marks;
}

/* Wait until it has. After a barrier with this thread, others may read the tile too. */
SW_DEVICE bool sw_device_tile_wait(const sw_device_tiles *tiles, uint64_t tile)
{
    sw_device_spin spin(tiles->comm);

    if (!sw_device_tile_exists(tiles, tile))
        return false;
    while (!sw_device_tile_is_ready(tiles, tile))
        if (!spin.again(SW_ANY_SOURCE, SW_DEVICE_TILE_ARRIVAL, tile))
            return false;
    return true;
}

#endif
