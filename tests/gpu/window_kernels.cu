/* Kernels that use the device interface as a program's would. */
#include "gpu/window_kernels.h"

#include <switchyard/device.cuh>

/* A group has two signals, and two rows of the window: the one it receives in, and its source. */
template <sw_group G> SW_DEVICE void ring(const ring_parameters &p, unsigned group)
{
    int rank = sw_device_rank(p.window), n = sw_device_size(p.window);
    int next = (rank + 1) % n, previous = (rank + n - 1) % n;
    unsigned index = sw_group_index<G>(), step = sw_group_size<G>();
    uint32_t data = 2 * group, room = data + 1, offset = 2 * group * RING_WORDS;
    uint32_t *in = (uint32_t *)sw_device_pointer(p.window, rank) + offset, *held = in + RING_WORDS;

    for (unsigned i = index; i < RING_WORDS; i += step)
        held[i] = rank << 24 | group << 16 | i << 8;
    for (uint32_t done = 0; done < p.steps; done++) {
        if (!sw_device_wait<G>(p.window, next, room, done) ||
            !sw_device_put_signal<G>(p.window, next, offset * 4, held, RING_WORDS * 4, data) ||
            !sw_device_flush<G>(p.window) || !sw_device_wait<G>(p.window, previous, data, done + 1))
            return;
        /* Each thread reads words that another has copied. */
        for (unsigned i = index; i < RING_WORDS; i += step)
            held[RING_WORDS - 1 - i] = in[RING_WORDS - 1 - i] + 1;
        if (!sw_device_signal<G>(p.window, previous, room))
            return;
    }
    for (unsigned i = index; i < RING_WORDS; i += step)
        p.out[group * RING_WORDS + i] = held[i];
}

SW_KERNEL(RING_THREADS) ring_kernel(const ring_parameters p)
{
    if (p.group == SW_BLOCK)
        ring<SW_BLOCK>(p, sw_block_index());
    else if (p.group == SW_WARP)
        ring<SW_WARP>(p, 2 * sw_block_index() + sw_warp_index());
    else if (sw_thread_index() < 2)
        ring<SW_THREAD>(p, 2 * sw_block_index() + sw_thread_index());
}

/* Every thread puts its number from its own stack, and raises the same signal. */
SW_KERNEL(RING_THREADS) crowd_kernel(const call_parameters p)
{
    uint32_t number = sw_block_index() * sw_thread_count() + sw_thread_index();

    sw_device_put_signal<SW_THREAD>(p.window, p.peer, number * 4, &number, 4, p.index);
}

/* Polls until the signal is `size` or more, and stores what it read last. */
SW_KERNEL(RING_THREADS) poll_kernel(const call_parameters p)
{
    uint64_t count;

    while ((count = sw_device_test(p.window, p.peer, p.index)) < p.size &&
           !sw_block_sync_or(sw_device_failed(p.window->comm)))
        sw_backoff(1000);
    *p.out = (uint32_t)count;
}

SW_KERNEL(RING_THREADS) put_kernel(const call_parameters p)
{
    bool done = sw_device_put_signal(p.window, p.peer, p.offset, p.out, p.size, p.index);

    *p.out = done ? 1 : 2;
}

SW_KERNEL(1) multicast_kernel(const call_parameters p)
{
    sw_multimem_add_release((uint64_t *)sw_device_multicast_pointer(p.window), p.size);
    sw_fence_alias();
}
