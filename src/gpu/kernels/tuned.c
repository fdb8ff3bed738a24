/* Shaping the window of the hand-written kernels, and what their launches share. */
#include "gpu/kernels/tuned.h"

#include "base/numbers.h"
#include "gpu/kernels/select.h"
#include "gpu/runtime/window.h"

/* These come from what is published of NVLink and SMs, and have not been tuned on a GPU. */
enum {
    LINK_STRIPES = 32,   /* enough blocks to fill NVLink */
    MEMORY_STRIPES = 64, /* and memory, which is the limit where ranks share a GPU */
    LARGEST_PART = 256 << 10,
    SMALLEST_PART = 4 << 10,
    BARRIER_NS = 2400,
};

sw_tuned_shape sw_tuned_shape_for(const sw_gpu_properties *gpus, int size, unsigned max_blocks,
                                  uint64_t budget)
{
    uint64_t n = (uint64_t)size, part = LARGEST_PART, stripes = LINK_STRIPES;
    sw_tuned_shape shape = { 0 };

    if (n < 2 || n > SW_TUNED_RANKS)
        return shape;
    for (int rank = 0; rank < size; rank++)
        if (gpus[rank].sharers > 1)
            stripes = MEMORY_STRIPES;
    shape.stripes = (unsigned)sw_min(max_blocks, stripes);
    /* A stripe has three parts: the packets and two boxes. */
    while (part > SMALLEST_PART && 3 * part * shape.stripes > budget / 4)
        part /= 2;
    shape.slot_size = (uint32_t)sw_max(part / n / 128, 1) * 128;
    shape.packet_room = (uint32_t)sw_min(sw_max(part / n / 4 / 128, 1) * 128,
                                         (uint64_t)SW_TUNED_THREADS * SW_TUNED_UNIT);
    shape.window_size =
        (uint64_t)sw_tuned_lay_out(size, shape.packet_room, shape.slot_size).stride * shape.stripes;
    return shape;
}

sw_tuned_area sw_tuned_area_of(const sw_gpu *gpu, const sw_window *window, sw_tuned_shape *shape)
{
    sw_tuned_area area = sw_tuned_lay_out(gpu->fabric->size, shape->packet_room, shape->slot_size);

    for (int rank = 0; rank < area.size; rank++)
        area.parts[rank] = window->gpu->parts[rank].data;
    area.multicast = window->gpu->multicast;
    area.comm = gpu->handle;
    area.rank = gpu->fabric->rank;
    shape->multicast = area.multicast != NULL;
    if (!window->gpu->all_mapped)
        *shape = (sw_tuned_shape){ 0 };
    return area;
}

uint64_t sw_tuned_cost_ps(const sw_tuned_shape *shape, uint64_t link_size, uint64_t sm_size,
                          unsigned barriers)
{
    uint64_t bytes_ps = sw_max(link_size * SW_GPU_LINK_BYTE_PS,
                               sm_size * sw_divide_up(SW_GPU_SM_BYTE_PS, shape->stripes));

    return (SW_GPU_HOP_NS + (uint64_t)barriers * BARRIER_NS) * 1000 + bytes_ps;
}

unsigned sw_tuned_threads(const sw_tuned_area *area, uint64_t wanted)
{
    uint64_t threads = sw_max(wanted, (uint64_t)area->size * SW_HEADER_THREADS);

    return (unsigned)sw_min(sw_round_up(threads, 32), SW_TUNED_THREADS);
}
