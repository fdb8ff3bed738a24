/* The parameter of the kernels that stand in for a GEMM. */
#ifndef SW_TESTS_GPU_TILE_KERNELS_H
#define SW_TESTS_GPU_TILE_KERNELS_H

#include <switchyard.h>

/* Copy one tile. The blocks share its bytes. With no `tiles`, they neither mark nor wait. */
typedef struct {
    const sw_device_tiles *tiles;
    uint64_t tile, size;
    char *to;
    const char *from;
} tile_copy;

#endif
