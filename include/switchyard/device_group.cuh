/* Threads that make a call of device.cuh together, and their copy. Include device.cuh. */
#ifndef SWITCHYARD_DEVICE_GROUP_CUH
#define SWITCHYARD_DEVICE_GROUP_CUH

#include "hardware.cuh"

/* A warp is a whole one, of 32 threads. */
enum sw_group { SW_THREAD, SW_WARP, SW_BLOCK };

template <sw_group G> SW_DEVICE unsigned sw_group_size()
{
    return G == SW_BLOCK ? sw_flat_thread_count() : G == SW_WARP ? (unsigned)SW_WARP_SIZE : 1;
}

template <sw_group G> SW_DEVICE unsigned sw_group_index()
{
    return G == SW_BLOCK  ? sw_flat_thread_index()
           : G == SW_WARP ? sw_flat_thread_index() % SW_WARP_SIZE
                          : 0;
}

/* It orders memory too, so one thread's release or acquire next to it serves the whole group. */
template <sw_group G> SW_DEVICE void sw_group_barrier()
{
    if (G == SW_BLOCK)
        sw_block_sync();
    else if (G == SW_WARP)
        sw_warp_sync();
}

/* A barrier that gives every thread the first one's value. */
template <sw_group G> SW_DEVICE uint64_t sw_group_share(uint64_t value)
{
    if (G == SW_WARP) {
        sw_warp_sync();
        value = sw_shuffle(value, 0);
    } else if (G == SW_BLOCK) {
        __shared__ uint64_t shared;

        if (sw_flat_thread_index() == 0)
            shared = value;
        sw_block_sync();
        value = shared;
        sw_block_sync();
    }
    return value;
}

/* Several loads are in flight for each thread, which hides the latency of NVLink and PCIe. */
template <typename T>
SW_DEVICE void sw_copy_words(T *to, const T *from, uint64_t count, unsigned index, unsigned step)
{
    enum { DEPTH = 4 };
    uint64_t at = index;

    for (; at + (DEPTH - 1) * step < count; at += DEPTH * step) {
        T words[DEPTH];

        for (unsigned i = 0; i < DEPTH; i++)
            words[i] = from[at + i * step];
        for (unsigned i = 0; i < DEPTH; i++)
            to[at + i * step] = words[i];
    }
    for (; at < count; at += step)
        to[at] = from[at];
}

/* The two addresses are equally far from a multiple of sizeof(T). */
template <sw_group G, typename T>
SW_DEVICE void sw_copy_as(char *to, const char *from, uint64_t size)
{
    unsigned index = sw_group_index<G>(), step = sw_group_size<G>();
    uint64_t head = -(uintptr_t)to % sizeof(T);

    head = head < size ? head : size;
    uint64_t count = (size - head) / sizeof(T), body = count * sizeof(T);
    sw_copy_words((T *)(to + head), (const T *)(from + head), count, index, step);
    for (uint64_t i = index; i < size - body; i += step) {
        uint64_t at = i < head ? i : i + body;

        to[at] = from[at];
    }
}

struct __attribute__((aligned(16), may_alias)) sw_copy_word16 {
    uint64_t low, high;
};

struct __attribute__((may_alias)) sw_copy_word4 {
    uint32_t bits;
};

/* Copy with the widest accesses that the addresses allow. There is no barrier before or after. */
template <sw_group G> SW_DEVICE void sw_group_copy(void *to, const void *from, uint64_t size)
{
    uintptr_t skew = (uintptr_t)to ^ (uintptr_t)from;

    if (skew % 16 == 0)
        sw_copy_as<G, sw_copy_word16>((char *)to, (const char *)from, size);
    else if (skew % 4 == 0)
        sw_copy_as<G, sw_copy_word4>((char *)to, (const char *)from, size);
    else
        sw_copy_as<G, char>((char *)to, (const char *)from, size);
}

#endif
