/* Multicast objects. */
#include "gpu/memory/multicast.h"

uint64_t sw_multicast_granule(CUdevice device, int members)
{
    CUmulticastObjectProp asked = { (unsigned)members, 2 << 20,
                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR };
    size_t granule;

    /* The recommended one can be hundreds of MiB, which every window would be rounded up to. */
    return sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED) &&
                   !sw_cu.MulticastGetGranularity(&granule, &asked,
                                                  CU_MULTICAST_GRANULARITY_MINIMUM)
               ? granule
               : 0;
}

sw_status sw_multicast_create(sw_multicast *multicast, CUdevice device, int members, uint64_t size,
                              bool spans_nodes, sw_gpu_memory_handle *exported, int *fd)
{
    unsigned type =
        spans_nodes ? CU_MEM_HANDLE_TYPE_FABRIC : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmulticastObjectProp wanted = { (unsigned)members, size, type };
    CUmemGenericAllocationHandle handle;
    sw_status status = SW_CU(MulticastCreate, &handle, &wanted);

    if (status)
        return status;
    multicast->object = (sw_gpu_memory){ SW_MEMORY_VMM, NULL, size, handle };
    exported->whole_size = size;
    status = sw_vmm_export(handle, type, exported, fd);
    return status ? status : SW_CU(MulticastAddDevice, handle, device);
}

sw_status sw_multicast_import(sw_multicast *multicast, CUdevice device,
                              const sw_gpu_memory_handle *exported, int fd)
{
    sw_status status = sw_vmm_import(&multicast->object, exported, fd);

    return status ? status : SW_CU(MulticastAddDevice, multicast->object.handle, device);
}

sw_status sw_multicast_bind(sw_multicast *multicast, CUdevice device, const void *start)
{
    sw_gpu_memory *object = &multicast->object;
    sw_status status =
        SW_CU(MulticastBindAddr, object->handle, 0, sw_gpu_address(start), object->size, 0);

    multicast->bound = !status;
    return status ? status : sw_vmm_map(object, device);
}

void sw_multicast_destroy(sw_multicast *multicast, CUdevice device)
{
    if (multicast->bound)
        sw_cu.MulticastUnbind(multicast->object.handle, device, 0, multicast->object.size);
    multicast->bound = false;
    sw_gpu_memory_unmap(&multicast->object);
}
