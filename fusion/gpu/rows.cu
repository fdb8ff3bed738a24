/* The kernels that do not communicate: a pass over rows, and a tile's mark or wait. */
#include "fusion/gpu/row_pass.cuh"
#include "fusion/gpu/tiles.cuh"

SW_DEVICE bool await_tiles(const sw_rows_call &call, sw_gpu_extent extent)
{
    const sw_device_tiles *tiles = call.tiles.send;

    for (uint64_t tile; sw_find_missing_tile(tiles, extent, &tile);) {
        sw_device_spin spin(tiles->comm);

        while (!sw_device_tile_is_ready(tiles, tile))
            if (!spin.again(tiles->comm->rank, SW_DEVICE_TILE_MARK,
                            SW_TILE_MARK_DETAIL(call.signature_word, tile)))
                return false;
    }
    return true;
}

template <typename Epilogue> SW_DEVICE void run_pass(const sw_rows_call &call)
{
    __shared__ sw_pass_room<SW_ROW_ROOM> room;
    unsigned tokens = (unsigned)call.norm.tokens, share = call.rows_per_block;
    bool leads = sw_thread_index() == 0;

    for (unsigned row = sw_block_index() * share; row < tokens; row += sw_block_count() * share) {
        unsigned count = sw_min(share, tokens - row);
        sw_gpu_extent extent = { row * call.norm.row_size, count * call.norm.row_size };

        if (call.tiles.send && !sw_block_sync_and(!leads || await_tiles(call, extent)))
            return;
        sw_pass_rows<Epilogue>(call.norm, room, call.pass, row, row + count);
        sw_block_sync();
        if (call.tiles.recv && leads)
            sw_tiles_arrive(call.tiles, extent);
    }
}

SW_KERNEL(SW_ROW_THREADS) sw_rows_kernel(const __grid_constant__ sw_rows_call call)
{
    run_pass<sw_rmsnorm_epilogue<>>(call);
}

SW_KERNEL(SW_ROW_THREADS) sw_extended_rows_kernel(const __grid_constant__ sw_rows_call call)
{
    run_pass<sw_rmsnorm_epilogue<true, true>>(call);
}

SW_KERNEL(SW_WARP_SIZE) sw_tile_kernel(const __grid_constant__ sw_tile_call call)
{
    if (call.waits)
        sw_device_tile_wait(&call.tiles, call.tile);
    else
        sw_device_tile_mark(&call.tiles, call.tile);
}
