/* The hand-written fused kernels: one-shot and two-shot with RMSNorm as their epilogue. */
#include "fusion/gpu/by_rows.cuh"
#include "fusion/gpu/rmsnorm.cuh"

SW_KERNEL(SW_ROW_THREADS) sw_packet_rows_kernel(const __grid_constant__ sw_stripes_call call)
{
    __shared__ sw_norm_statistics statistics;

    if (sw_slots_are_mapped(call.area.comm, call.area.suspended))
        sw_one_shot_by_rows(call, sw_rmsnorm_epilogue{ call.norm, statistics, SW_ROW_ADD });
}

SW_KERNEL(SW_ROW_THREADS) sw_two_shot_rows_kernel(const __grid_constant__ sw_stripes_call call)
{
    __shared__ sw_norm_statistics statistics;

    if (sw_slots_are_mapped(call.area.comm, call.area.suspended))
        sw_two_shot_by_rows(call, sw_rmsnorm_epilogue{ call.norm, statistics, SW_ROW_ADD });
}
