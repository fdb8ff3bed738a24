/* GPU memory that peers can map, over NVLink or PCIe.
 *
 * It is shared through VMM handles, or legacy IPC where there are none. This transport has no port:
 * kernels do its writes, and the shared-memory port carries its descriptors. The caller has made
 * the GPU's context current, and holds no lock, since any of these may wait for its kernels.
 */
#ifndef SW_GPU_MEMORY_MEMORY_H
#define SW_GPU_MEMORY_MEMORY_H

#include "gpu/driver/driver.h"

typedef enum {
    SW_MEMORY_NONE,
    SW_MEMORY_VMM,
    SW_MEMORY_LEGACY,
    SW_MEMORY_SAME_PROCESS, /* a legacy allocation of this process */
} sw_memory_kind;

/* An allocation, or a mapping of a peer's. Zeroed, it is neither. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by kind */
typedef struct {
    sw_memory_kind kind;
    char *base;
    uint64_t size;
    CUmemGenericAllocationHandle handle;
    /* Legacy memory must outlive its mappings. Each holds the writing end of a pipe, and the owner
     * frees it once the reading end hangs up, which also a death brings about. */
    bool leased;
    int lease[2];
} sw_gpu_memory;

static inline CUdeviceptr sw_gpu_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

static inline char *sw_gpu_pointer(CUdeviceptr address)
{
    return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

bool sw_gpu_has_vmm(CUdevice device);

/* Zeroed memory, whose size is rounded up to what VMM and multicast need. */
sw_status sw_gpu_memory_create(sw_gpu_memory *memory, CUdevice device, uint64_t size, bool vmm);
void sw_gpu_memory_destroy(sw_gpu_memory *memory);

/* The same beside kernels that may be waiting for this rank. Those two also free exported legacy
 * memory that peers have let go of, and cuMemFree waits for the context and holds up launches. */
sw_status sw_gpu_memory_allocate(sw_gpu_memory *memory, CUdevice device, uint64_t size, bool vmm);
void sw_gpu_memory_release(sw_gpu_memory *memory);

/* How often the process has called sw_gpu_mem_free. */
uint64_t sw_gpu_free_count(void);

/* Whether the address lies in memory of sw_gpu_mem_alloc. */
bool sw_gpu_has_allocated(const void *address);

/* Copy from the host, or zero for NULL, and wait for that but for no other stream. */
sw_status sw_gpu_memory_fill(void *to, const void *from, uint64_t size);

/* Copy to the host in the same way. */
sw_status sw_gpu_memory_read(void *to, const void *from, uint64_t size);

void sw_gpu_memory_unmap(sw_gpu_memory *mapping);

/* For multicast objects too. Give `memory`, whose handle and size are set, an address;
 * sw_gpu_memory_unmap releases the handle whether or not that succeeds. */
sw_status sw_vmm_map(sw_gpu_memory *memory, CUdevice device);

#endif
