/* The kernels behind a window's stream calls, and the trial of a mapping. */
#include "gpu/runtime/window_kernels.h"

#include <switchyard/device.cuh>

SW_KERNEL(SW_WINDOW_THREADS) sw_window_put_kernel(const sw_put_parameters p)
{
    uint64_t start = sw_block_index() * p.share;

    if (!sw_device_send<SW_BLOCK>(p.window, p.peer, p.offset + start, p.source + start,
                                  sw_min(p.share, p.size - start), p.index))
        return;
    if (p.size)
        sw_device_flush(p.window);
}

SW_KERNEL(SW_WINDOW_THREADS) sw_window_wait_kernel(const sw_wait_parameters p)
{
    uint64_t *taken = &sw_device_counters_of(p.window, p.source, p.index)->taken;
    uint64_t base = sw_group_share<SW_BLOCK>(
        p.relative && sw_thread_index() == 0 ? sw_atomic_add<SW_SCOPE_GPU>(taken, p.value) : 0);

    sw_device_wait(p.window, p.source, p.index, base + p.value);
}

SW_KERNEL(SW_PROBE_THREADS) sw_probe_kernel(const __grid_constant__ sw_probe_parameters p)
{
    if (uint64_t *word = p.words[sw_thread_index()])
        *word = SW_PROBE_WORD;
}
