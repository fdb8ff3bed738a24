/* Multicast objects: one address for the memory of several GPUs on an NVSwitch.
 *
 * One rank creates it, and the others import it. All must have added their GPU before any binds,
 * which would block until then, and all must have bound before any uses it. The caller is as in
 * memory.h.
 */
#ifndef SW_GPU_MEMORY_MULTICAST_H
#define SW_GPU_MEMORY_MULTICAST_H

#include "gpu/memory/export.h"

/* Zeroed, there is none. */
typedef struct {
    sw_gpu_memory object;
    bool bound;
} sw_multicast;

/* The unit of its size, and of the address that is bound. 0 if the GPU has no multicast. */
uint64_t sw_multicast_granule(CUdevice device, int members);

/* Each also adds this GPU. The caller closes the descriptor, unless it is -1. */
sw_status sw_multicast_create(sw_multicast *multicast, CUdevice device, int members, uint64_t size,
                              bool spans_nodes, sw_gpu_memory_handle *exported, int *fd);
sw_status sw_multicast_import(sw_multicast *multicast, CUdevice device,
                              const sw_gpu_memory_handle *exported, int fd);

/* Bind VMM memory of the object's size, and map the object. */
sw_status sw_multicast_bind(sw_multicast *multicast, CUdevice device, const void *start);

void sw_multicast_destroy(sw_multicast *multicast, CUdevice device);

#endif
