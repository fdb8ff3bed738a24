/* The GPU's half of a sw_tiles. No lock is held. */
#ifndef SW_FUSION_TILES_GPU_H
#define SW_FUSION_TILES_GPU_H

#include "fusion/gpu/launch.h"

/* Set tiles->gpu. Close it whatever the result. */
sw_status sw_gpu_tiles_open(sw_tiles *tiles);
void sw_gpu_tiles_close(sw_tiles *tiles);

#endif
