/* The plan executor with an epilogue and tiles, for any topology. */
#include "fusion/gpu/row_pass.cuh"
#include "fusion/gpu/tiles.cuh"
#include "gpu/kernels/run_plan.cuh"

static_assert(sizeof(sw_hooked_call) <= 4096, "the limit of a kernel's parameter");

/* The executor needs the rest of the 48 KiB. */
enum { ROOM = SW_ROW_ROOM / 2 };

/* A function of its own, so that it and the executor do not compete for registers. */
static __device__ __noinline__ void run_rows(const sw_hooked_call &call, sw_pass_room<ROOM> &room,
                                             sw_gpu_extent extent, bool closes)
{
    uint64_t row_size = call.norm.row_size;
    sw_matrix packed = { call.plan.buffers[SW_GPU_OUTPUT], row_size };

    sw_pass_rows<sw_rmsnorm_epilogue<true>>(
        call.norm, room,
        { packed, closes ? call.norm.out : packed, closes ? call.closing_steps : call.owner_steps },
        (unsigned)(extent.offset / row_size), (unsigned)((extent.offset + extent.size) / row_size));
}

struct hooks {
    static constexpr bool has_parameters = true;

    const sw_hooked_call &call;
    sw_pass_room<ROOM> &room;

    __device__ __forceinline__ bool admits_all() const
    {
        return !call.tiles.send;
    }

    __device__ __forceinline__ uint64_t missing_tile(const sw_gpu_extent &extent) const
    {
        uint64_t tile;

        return sw_find_missing_tile(call.tiles.send, extent, &tile) ? tile : SW_NO_MISSING_TILE;
    }

    __device__ __forceinline__ bool finishes(const sw_task &task) const
    {
        return call.owner_steps && task.moves->flags & SW_GPU_COMPLETE;
    }

    __device__ __forceinline__ void finish(const sw_task &task, sw_work_split &split) const
    {
        sw_gpu_extent extent = { task.moves->offset, task.moves->size };
        const sw_gpu_operand made = { task.moves->to };

        sw_block_sync();
        if (call.owner_steps & SW_ROW_SCALE)
            run_rows(call, room, extent, false);
        else
            add_to_pieces(extent);
        sw_block_sync();
        if (task.move_count > 1)
            sw_copy_task(sw_task{ task.moves + 1, &made, task.move_count - 1 }, split);
    }

    __device__ __forceinline__ bool closes() const
    {
        return call.closes_rows || call.tiles.recv;
    }

    template <typename Work>
    __device__ __forceinline__ void close(const Work &work, uint64_t chunk) const
    {
        unsigned first = call.has_one_block && !call.plan.block_count ? call.plan.channels.rank : 0;
        unsigned end = call.has_one_block ? first + 1 : call.plan.ranks;
        unsigned span = call.plan.block_count;

        /* Pieces of blocks do not lie side by side. */
        if (call.plan.piece_shift) {
            end = span;
            span = 1;
        }
        for (unsigned block = first; block < end; block++) {
            sw_gpu_extent extent = work.extent_of(chunk, SW_GPU_OUTPUT, block, span);

            if (call.closes_rows) {
                run_rows(call, room, extent, true);
                sw_block_sync();
            }
            if (call.tiles.recv && sw_thread_index() == 0)
                sw_tiles_arrive(call.tiles, extent);
        }
    }

    /* Where the plan cuts rows, their owner only adds its residual. */
    __device__ __forceinline__ void add_to_pieces(sw_gpu_extent extent) const
    {
        const sw_rmsnorm_epilogue<> epilogue = { call.norm, room.statistics, call.owner_steps };
        uint64_t row_size = call.norm.row_size, column = extent.offset % row_size;
        char *data = call.plan.buffers[SW_GPU_OUTPUT] + extent.offset;

        for (unsigned row = (unsigned)(extent.offset / row_size); extent.size; row++, column = 0) {
            unsigned size = (unsigned)sw_min(row_size - column, extent.size);

            for (unsigned at = sw_thread_index() * SW_UNIT; at < size;
                 at += sw_thread_count() * SW_UNIT) {
                sw_position u = { row, column + at, size - at };

                sw_store_any(data + at, u.left,
                             epilogue.apply(u, sw_load_any(data + at, u.left), epilogue.load(u)));
            }
            data += size;
            extent.size -= size;
        }
    }
};

SW_KERNEL(SW_GPU_THREADS) sw_hooked_plan_kernel(const __grid_constant__ sw_hooked_call call)
{
    __shared__ sw_pass_room<ROOM> room;

    sw_run_plan(call.plan, hooks{ call, room });
}
