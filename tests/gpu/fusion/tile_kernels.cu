/* A producer and a consumer of tiles, as a program would write them. */
#include "tile_kernels.h"

#include <switchyard/device_tiles.cuh>

SW_DEVICE void copy(const tile_copy &c)
{
    for (uint64_t at = sw_block_index() * sw_thread_count() + sw_thread_index(); at < c.size;
         at += sw_block_count() * sw_thread_count())
        c.to[at] = c.from[at];
}

SW_KERNEL(32) produce(const tile_copy c)
{
    copy(c);
    sw_block_sync();
    if (c.tiles && sw_thread_index() == 0)
        sw_device_tile_mark(c.tiles, c.tile);
}

SW_KERNEL(32) consume(const tile_copy c)
{
    if (sw_block_sync_and(!c.tiles || sw_thread_index() || sw_device_tile_wait(c.tiles, c.tile)))
        copy(c);
}
