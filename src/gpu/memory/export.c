/* Exporting and importing GPU memory. */
#include "gpu/memory/export.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

static uint64_t token;

static void choose_token(void)
{
    if (getrandom(&token, sizeof token, GRND_NONBLOCK) != sizeof token)
        token = sw_now_ns() << 22;
}

uint64_t sw_process_token(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, choose_token);
    return token ^ (uint64_t)getpid();
}

static CUmemAllocationProp properties_on(CUdevice device)
{
    CUmemAllocationProp wanted = { CU_MEM_ALLOCATION_TYPE_PINNED,
                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                   { CU_MEM_LOCATION_TYPE_DEVICE, device } };

    wanted.allocFlags.gpuDirectRDMACapable =
        sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
    return wanted;
}

sw_status sw_vmm_granule(CUdevice device, size_t *granule)
{
    CUmemAllocationProp wanted = properties_on(device);

    return SW_CU(MemGetAllocationGranularity, granule, &wanted,
                 CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

/* A GPU reports fabric handles also where the process has no IMEX channel, and then refuses them.
 */
sw_status sw_vmm_create(CUmemGenericAllocationHandle *handle, CUdevice device, uint64_t size)
{
    CUmemAllocationProp within_node = properties_on(device), anywhere = within_node;

    anywhere.requestedHandleTypes |= CU_MEM_HANDLE_TYPE_FABRIC;
    if (sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)) {
        CUresult result = sw_cu.MemCreate(handle, size, &anywhere, 0);

        if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY)
            return sw_cuda_status(result, "MemCreate");
    }
    return SW_CU(MemCreate, handle, size, &within_node, 0);
}

sw_status sw_vmm_export(CUmemGenericAllocationHandle handle, unsigned types,
                        sw_gpu_memory_handle *exported, int *fd)
{
    sw_status status = SW_OK;

    *fd = -1;
    if (types & CU_MEM_HANDLE_TYPE_FABRIC) {
        status = SW_CU(MemExportToShareableHandle, &exported->fabric, handle,
                       CU_MEM_HANDLE_TYPE_FABRIC, 0);
        exported->has_fabric = !status;
    }
    /* If IMEX has refused, a descriptor still serves the node. */
    if (types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        status = SW_CU(MemExportToShareableHandle, fd, handle,
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        if (status)
            *fd = -1;
        else
            fcntl(*fd, F_SETFD, FD_CLOEXEC);
    }
    exported->has_descriptor = *fd >= 0;
    exported->kind = exported->has_descriptor || exported->has_fabric ? SW_MEMORY_VMM : 0;
    return status;
}

sw_status sw_vmm_import(sw_gpu_memory *memory, const sw_gpu_memory_handle *exported, int fd)
{
    CUmemGenericAllocationHandle handle;
    CUmemFabricHandle fabric = exported->fabric;
    /* The driver takes a descriptor as a pointer. */
    sw_status status =
        fd < 0 && exported->has_fabric
            ? SW_CU(MemImportFromShareableHandle, &handle, &fabric, CU_MEM_HANDLE_TYPE_FABRIC)
            : SW_CU(MemImportFromShareableHandle, &handle, sw_gpu_pointer((CUdeviceptr)fd),
                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

    if (!status)
        *memory = (sw_gpu_memory){ SW_MEMORY_VMM, NULL, exported->whole_size, handle };
    return status;
}

static sw_status export_vmm(CUmemGenericAllocationHandle handle, bool to_other_nodes,
                            sw_gpu_memory_handle *exported, int *fd)
{
    unsigned types =
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | (to_other_nodes ? CU_MEM_HANDLE_TYPE_FABRIC : 0);
    CUmemAllocationProp made;

    return sw_cu.MemGetAllocationPropertiesFromHandle(&made, handle)
               ? SW_OK
               : sw_vmm_export(handle, types & made.requestedHandleTypes, exported, fd);
}

static sw_status export_legacy(sw_gpu_memory *owner, sw_gpu_memory_handle *exported, int *fd)
{
    /* It fails for pools and managed memory. */
    if (sw_cu.IpcGetMemHandle(&exported->ipc, sw_gpu_address(exported->base)))
        return SW_OK;
    exported->kind = SW_MEMORY_LEGACY;
    sw_cu.PointerGetAttributes(1, &(CUpointer_attribute){ CU_POINTER_ATTRIBUTE_CONTEXT },
                               (void *[]){ &exported->context }, sw_gpu_address(exported->base));
    if (!owner)
        return SW_OK;
    owner->leased = owner->leased || !pipe2(owner->lease, O_CLOEXEC);
    if (!owner->leased || (*fd = fcntl(owner->lease[1], F_DUPFD_CLOEXEC, 0)) < 0)
        return sw_fail_errno(NULL, "cannot share GPU memory");
    return SW_OK;
}

sw_status sw_gpu_memory_export(const void *start, uint64_t size, sw_gpu_memory *owner,
                               bool to_other_nodes, sw_gpu_memory_handle *exported, int *fd)
{
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    size_t whole_size;
    sw_status status;

    *exported = (sw_gpu_memory_handle){ 0 };
    *fd = -1;
    /* A range that spans several VMM handles is not mapped. */
    if (!size || sw_cu.MemGetAddressRange(&base, &whole_size, sw_gpu_address(start)) ||
        !sw_fits(sw_gpu_address(start) - base, size, whole_size))
        return SW_OK;
    exported->offset = sw_gpu_address(start) - base;
    exported->whole_size = whole_size;
    exported->process = sw_process_token();
    exported->base = sw_gpu_pointer(base);
    if (sw_cu.MemRetainAllocationHandle(&handle, exported->base) == CUDA_SUCCESS) {
        status = export_vmm(handle, to_other_nodes, exported, fd);
        sw_cu.MemRelease(handle);
    } else {
        status = export_legacy(owner, exported, fd);
    }
    exported->has_descriptor = *fd >= 0;
    return status;
}

/* A process cannot open its own IPC handles. */
static sw_status map_in_process(sw_gpu_memory *mapping, const sw_gpu_memory_handle *exported)
{
    CUcontext own;
    sw_status status = SW_CU(CtxGetCurrent, &own);

    if (!status && own != exported->context) {
        CUresult result = sw_cu.CtxEnablePeerAccess(exported->context, 0);

        if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            status = sw_cuda_status(result, "CtxEnablePeerAccess");
    }
    if (!status)
        *mapping = (sw_gpu_memory){ SW_MEMORY_SAME_PROCESS, exported->base, exported->whole_size };
    return status;
}

static sw_status open_legacy(sw_gpu_memory *mapping, const sw_gpu_memory_handle *exported)
{
    CUdeviceptr address;
    sw_status status =
        SW_CU(IpcOpenMemHandle, &address, exported->ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

    if (!status)
        *mapping =
            (sw_gpu_memory){ SW_MEMORY_LEGACY, sw_gpu_pointer(address), exported->whole_size };
    return status;
}

static sw_status hold_lease(sw_gpu_memory *mapping, int fd)
{
    mapping->lease[1] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    mapping->leased = mapping->lease[1] >= 0;
    return mapping->leased ? SW_OK : sw_fail_errno(NULL, "cannot map a peer's GPU memory");
}

sw_status sw_gpu_memory_import(sw_gpu_memory *mapping, CUdevice device,
                               const sw_gpu_memory_handle *exported, int fd)
{
    sw_status status;

    *mapping = (sw_gpu_memory){ 0 };
    if (exported->kind == SW_MEMORY_VMM) {
        if (!(status = sw_vmm_import(mapping, exported, fd)))
            status = sw_vmm_map(mapping, device);
    } else {
        status = exported->process == sw_process_token() ? map_in_process(mapping, exported)
                                                         : open_legacy(mapping, exported);
        if (!status && exported->has_descriptor)
            status = hold_lease(mapping, fd);
    }
    if (status)
        sw_gpu_memory_unmap(mapping);
    return status;
}
