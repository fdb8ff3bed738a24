/* Exporting GPU memory to peers, and importing theirs.
 *
 * Within a node VMM memory travels as a file descriptor, and other memory as a legacy IPC handle.
 * Only a fabric handle reaches another node, which takes NVLink between them and NVIDIA's IMEX
 * service. The caller is as in memory.h.
 */
#ifndef SW_GPU_MEMORY_EXPORT_H
#define SW_GPU_MEMORY_EXPORT_H

#include "gpu/memory/memory.h"

/* What a peer needs to map a range. */
typedef struct {
    uint32_t kind;
    bool has_descriptor; /* which goes with it: the VMM handle, or the lease */
    bool has_fabric;
    uint64_t offset, whole_size;
    uint64_t process;
    char *base; /* these two mean something in that process */
    CUcontext context;
    union {
        CUipcMemHandle ipc;
        CUmemFabricHandle fabric;
    };
} sw_gpu_memory_handle;

/* A number that tells this process from all others. */
uint64_t sw_process_token(void);

/* Physical memory that can be exported in every way that this process is allowed. Its size is a
 * multiple of the granule. */
sw_status sw_vmm_granule(CUdevice device, size_t *granule);
sw_status sw_vmm_create(CUmemGenericAllocationHandle *handle, CUdevice device, uint64_t size);

/* Describe any range of device memory. `owner` is its allocation if that is ours, or NULL. The kind
 * is SW_MEMORY_NONE if no peer can map it. With `to_other_nodes` it also gets a fabric handle, if
 * it can have one. The caller closes *fd, unless it is -1. */
sw_status sw_gpu_memory_export(const void *start, uint64_t size, sw_gpu_memory *owner,
                               bool to_other_nodes, sw_gpu_memory_handle *exported, int *fd);

/* Map the whole allocation; the range is at its base plus the handle's offset. The caller keeps
 * `fd`, which is -1 on another node. */
sw_status sw_gpu_memory_import(sw_gpu_memory *mapping, CUdevice device,
                               const sw_gpu_memory_handle *exported, int fd);

/* The same for a bare VMM handle, or a multicast object's. The first exports it as each of `types`,
 * and leaves `whole_size` to the caller. The second gives `memory` no address. */
sw_status sw_vmm_export(CUmemGenericAllocationHandle handle, unsigned types,
                        sw_gpu_memory_handle *exported, int *fd);
sw_status sw_vmm_import(sw_gpu_memory *memory, const sw_gpu_memory_handle *exported, int fd);

#endif
