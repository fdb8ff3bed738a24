/* The hand-written fused kernels: one-shot and two-shot with RMSNorm as their epilogue. They are
 * compiled a second time with EXTENDED, for a rank that has experts or group scales. Its peers need
 * not have either. */
#include "fusion/gpu/by_rows.cuh"
#include "fusion/gpu/rmsnorm.cuh"

#ifndef EXTENDED
#define EXTENDED false
#endif

SW_KERNEL(SW_ROW_THREADS) sw_packet_rows_kernel(const __grid_constant__ sw_stripes_call call)
{
    __shared__ sw_norm_statistics statistics;

    if (sw_area_is_usable(call.area))
        sw_one_shot_by_rows<EXTENDED>(
            call, sw_rmsnorm_epilogue<EXTENDED>{ call.norm, statistics, SW_ROW_ADD });
}

SW_KERNEL(SW_ROW_THREADS) sw_two_shot_rows_kernel(const __grid_constant__ sw_stripes_call call)
{
    __shared__ sw_norm_statistics statistics;

    if (sw_area_is_usable(call.area))
        sw_two_shot_by_rows<EXTENDED>(
            call, sw_rmsnorm_epilogue<EXTENDED>{ call.norm, statistics, SW_ROW_ADD });
}
