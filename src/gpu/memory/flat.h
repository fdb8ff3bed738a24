/* Second mappings of several ranks' memory, at equal distances, so that a kernel finds a peer's by
 * arithmetic alone. The GPU's context is current, and no lock is held. */
#ifndef SW_GPU_MEMORY_FLAT_H
#define SW_GPU_MEMORY_FLAT_H

#include "gpu/driver/driver.h"

/* Zeroed, it holds nothing. */
typedef struct {
    char *base; /* of the first range */
    uint64_t stride;
    CUdeviceptr reserved;
    int count, mapped_count;
    struct sw_flat_mapping *mappings;
} sw_flat;

/* Map the VMM allocations that hold these `count` addresses, so that address i is also at
 * base + i * stride. The stride is a multiple of 4 GiB. On failure it holds nothing. */
sw_status sw_flat_map(sw_flat *flat, CUdevice device, char *const *addresses, int count);
void sw_flat_unmap(sw_flat *flat);

#endif
