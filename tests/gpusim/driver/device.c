/* What the simulated devices say of themselves. */
#include "topology.h"

#include <stdio.h>

CUresult device_check(CUdevice device)
{
    return device >= 0 && device < machine.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

#define ENTER_DEVICE(device, result) \
    ENTER();                         \
    TRY(device_check(device));       \
    REQUIRE(result, INVALID_VALUE)

CUresult cuDeviceGetCount(int *count)
{
    ENTER_DEVICE(0, count);
    *count = machine.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER_DEVICE(ordinal, device);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER_DEVICE(device, name && size > 0);
    snprintf(name, (size_t)size, "gpusim (simulated sm_%lu)", machine.arch);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER_DEVICE(device, uuid);
    *uuid = (CUuuid){ "gpusim device " };
    uuid->bytes[15] = (char)machine.physical[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
    ENTER_DEVICE(device, id && size > 0);
    snprintf(id, (size_t)size, "0000:%02X:00.0", FIRST_BUS + machine.physical[device]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *id)
{
    ENTER_DEVICE(0, device && id && strchr(id, ':'));
    long bus = strtol(strchr(id, ':') == strrchr(id, ':') ? id : strchr(id, ':') + 1, NULL, 16);

    for (*device = 0; *device < machine.devices; ++*device)
        if (FIRST_BUS + machine.physical[*device] == bus)
            return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceTotalMem_v2(size_t *size, CUdevice device)
{
    ENTER_DEVICE(device, size);
    *size = machine.memory_mib << 20;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER_DEVICE(device, value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
#define IS(name) [CU_DEVICE_ATTRIBUTE_##name]
    const uint64_t values[CU_DEVICE_ATTRIBUTE_MAX] = {
        IS(MAX_THREADS_PER_BLOCK) = 1024,
        IS(MAX_BLOCK_DIM_X) = 1024,
        IS(MAX_BLOCK_DIM_Y) = 1,
        IS(MAX_BLOCK_DIM_Z) = 1,
        IS(MAX_GRID_DIM_X) = INT32_MAX,
        IS(MAX_GRID_DIM_Y) = 1,
        IS(MAX_GRID_DIM_Z) = 1,
        IS(MAX_SHARED_MEMORY_PER_BLOCK) = 48 << 10,
        IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = MAX_SHARED,
        IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = MAX_SHARED,
        IS(MAX_THREADS_PER_MULTIPROCESSOR) = 1024,
        IS(MAX_REGISTERS_PER_BLOCK) = 65536,
        IS(WARP_SIZE) = 32,
        IS(CLOCK_RATE) = 1000000,
        IS(MULTIPROCESSOR_COUNT) = machine.sms,
        IS(COMPUTE_CAPABILITY_MAJOR) = machine.arch / 10,
        IS(COMPUTE_CAPABILITY_MINOR) = machine.arch % 10,
        IS(PCI_BUS_ID) = FIRST_BUS + (uint64_t)machine.physical[device],
        IS(CAN_MAP_HOST_MEMORY) = 1,
        IS(CONCURRENT_KERNELS) = 1,
        IS(ASYNC_ENGINE_COUNT) = 2,
        IS(UNIFIED_ADDRESSING) = 1,
        IS(MANAGED_MEMORY) = 1,
        IS(CONCURRENT_MANAGED_ACCESS) = 1,
        IS(STREAM_PRIORITIES_SUPPORTED) = 1,
        IS(COOPERATIVE_LAUNCH) = 1,
        IS(HOST_REGISTER_SUPPORTED) = 1,
        IS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) = 1,
        IS(CAN_USE_64_BIT_STREAM_MEM_OPS) = 1,
        IS(CAN_USE_STREAM_WAIT_VALUE_NOR) = 1,
        IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = machine.vmm,
        IS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = machine.vmm,
        IS(HANDLE_TYPE_FABRIC_SUPPORTED) = machine.vmm && machine.arch >= 90,
        IS(MULTICAST_SUPPORTED) = machine.multicast,
    };

    *value = (int)values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device)
{
    TRY(cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice from,
                                 CUdevice to)
{
    ENTER_DEVICE(from, value);
    TRY(device_check(to));
    REQUIRE(from != to, INVALID_DEVICE);
    *value =
        attribute == CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED ? (int)machine.peer_access
        : attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
            ? machine.peer_atomics && nvlink_joins(machine.physical[from], machine.physical[to])
            : 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    ENTER_DEVICE(device, can);
    TRY(device_check(peer));
    *can = machine.peer_access && device != peer;
    return CUDA_SUCCESS;
}

/* No network card can reach simulated memory. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}
