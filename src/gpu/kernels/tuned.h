/* The window of the hand-written kernels, which serve up to 72 GPUs of one NVLink domain. */
#ifndef SW_GPU_KERNELS_TUNED_H
#define SW_GPU_KERNELS_TUNED_H

#include "gpu/device/layout.h"
#include "gpu/runtime/gpu.h"

/* The same on all ranks. The two sizes are those of sw_tuned_area. */
typedef struct {
    unsigned stripes; /* 0 where these kernels do not serve the communicator */
    uint32_t packet_room, slot_size;
    uint64_t window_size;
    bool multicast; /* the window has a multicast address, or is to ask for one */
} sw_tuned_shape;

/* For `size` GPUs that map each other's memory. It takes about a quarter of `budget` at most. */
sw_tuned_shape sw_tuned_shape_for(const sw_gpu_properties *gpus, int size, unsigned max_blocks,
                                  uint64_t budget);

/* `window` is a new GPU window of that shape. Corrects the shape by what the window has got. */
sw_tuned_area sw_tuned_area_of(const sw_gpu *gpu, const sw_window *window, sw_tuned_shape *shape);

/* The predicted time of a kernel that passes `barriers`, in which the busiest link carries
 * `link_size` bytes and a GPU's SMs move `sm_size`. */
uint64_t sw_tuned_cost_ps(const sw_tuned_shape *shape, uint64_t link_size, uint64_t sm_size,
                          unsigned barriers);

/* The threads of a block that has use for `wanted`: whole warps, and enough for the headers. */
unsigned sw_tuned_threads(const sw_tuned_area *area, uint64_t wanted);

#endif
