/* A collective as the blocks of sw_blocks_call: who owns which, and how peers get at them. */
#ifndef SW_GPU_KERNELS_BLOCKS_H
#define SW_GPU_KERNELS_BLOCKS_H

#include "core/call.h"
#include "gpu/kernels/tuned.h"

/* Complete `parameter`, which has its signature, arithmetic, area and least share, and the most
 * stripes that it may use. `needs_units` says that the kernel takes only aligned buffers. */
void sw_describe_blocks(sw_gpu *gpu, const sw_call *call, bool needs_units,
                        sw_blocks_call *parameter);

#endif
