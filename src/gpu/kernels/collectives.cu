/* The hand-written collectives: the one-shot and two-shot skeletons with no epilogue. */
#include "gpu/device/by_bytes.cuh"
#include "gpu/device/packets.cuh"
#include "gpu/device/reduce.cuh"

/* The collectives that only move bytes, at any alignment. */
struct copy_blocks : sw_by_blocks {
    using sw_by_blocks::sw_by_blocks;

    /* A block that is in place is not copied onto itself. */
    __device__ __forceinline__ void reduce(const sw_round &round, unsigned,
                                           const sw_no_epilogue &) const
    {
        const sw_two_shot_tables &tables = round.tables;
        const unsigned tasks = copies_each() ? call.area.size : 1;
        sw_work_split split = {};

        if (round.in_switch())
            return store_in_switch(tables);
        SW_NO_UNROLL
        for (unsigned i = 0; i < tasks; i++) {
            sw_task task = { tables.to + i, tables.from + i,
                             copies_each() ? 1 : tables.target_count };

            task.move_count -= task.moves[task.move_count - 1].to == task.operands->data;
            if (task.move_count)
                sw_copy_task(task, split);
        }
    }

  private:
    /* The size is whole units. In place, the switch also writes the very units that were read. */
    SW_DEVICE void store_in_switch(const sw_two_shot_tables &tables)
    {
        const unsigned size = tables.to->size, step = sw_thread_count() * SW_UNIT;
        const bool in_place = tables.to[tables.target_count - 1].to == tables.from->data;

        SW_NO_UNROLL
        for (unsigned at = sw_thread_index() * SW_UNIT; at < size; at += SW_LOADS * step) {
            sw_vec16 units[SW_LOADS] = {};

            SW_EACH (i, SW_LOADS)
                if (at + i * step < size)
                    units[i] = sw_load_any(tables.from->data, size, at + i * step);
            if (in_place)
                sw_fence_alias();
            SW_EACH (i, SW_LOADS)
                if (at + i * step < size)
                    sw_multimem_store16(tables.multicast[SW_GPU_OUTPUT] + at + i * step, units[i]);
        }
    }
};

/* The types and operators that sw_sum_blocks does not have, at any alignment. */
struct reduce_blocks : sw_by_blocks {
    using sw_by_blocks::sw_by_blocks;

    __device__ __forceinline__ void reduce(const sw_round &round, unsigned,
                                           const sw_no_epilogue &) const
    {
        sw_work_split split = {};

        sw_reduce_any({ round.tables.to, round.tables.from, round.tables.target_count },
                      call.arithmetic, call.arithmetic.divisor, 0, split);
    }
};

SW_KERNEL(SW_TUNED_THREADS) sw_one_shot_kernel(const __grid_constant__ sw_tuned_call call)
{
    if (sw_area_is_usable(call.area))
        sw_one_shot_by_bytes(call, sw_no_epilogue());
}

SW_KERNEL(SW_TUNED_THREADS) sw_packet_kernel(const __grid_constant__ sw_tuned_call call)
{
    if (!sw_area_is_usable(call.area))
        return;
    for (unsigned i = sw_block_index(); i < call.stripes; i += sw_block_count())
        if (!sw_packet_exchange(call, i).run())
            return;
}

SW_KERNEL(SW_TUNED_THREADS) sw_two_shot_kernel(const __grid_constant__ sw_blocks_call call)
{
    if (sw_area_is_usable(call.area))
        sw_two_shot_by_bytes(call, sw_no_epilogue());
}

SW_KERNEL(SW_TUNED_THREADS) sw_copy_kernel(const __grid_constant__ sw_blocks_call call)
{
    if (sw_area_is_usable(call.area))
        sw_two_shot_by_blocks<copy_blocks>(call);
}

SW_KERNEL(SW_TUNED_THREADS) sw_reduce_kernel(const __grid_constant__ sw_blocks_call call)
{
    if (sw_area_is_usable(call.area))
        sw_two_shot_by_blocks<reduce_blocks>(call);
}
