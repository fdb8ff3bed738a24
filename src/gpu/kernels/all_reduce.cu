/* The hand-written all-reduces: one-shot and two-shot with no epilogue. */
#include "gpu/device/by_bytes.cuh"

SW_KERNEL(SW_TUNED_THREADS) sw_one_shot_kernel(const __grid_constant__ sw_tuned_call call)
{
    if (sw_slots_are_mapped(call.area.comm, call.area.suspended))
        sw_one_shot_by_bytes(call, sw_no_epilogue());
}

SW_KERNEL(SW_TUNED_THREADS) sw_two_shot_kernel(const __grid_constant__ sw_tuned_call call)
{
    if (sw_slots_are_mapped(call.area.comm, call.area.suspended))
        sw_two_shot_by_bytes(call, sw_no_epilogue());
}
