/* Mapping allocations at equal distances. */
#include "gpu/memory/flat.h"

#include "base/numbers.h"
#include "gpu/memory/memory.h"

#include <stdlib.h>

#define STRIDE_UNIT (UINT64_C(4) << 30)

typedef struct sw_flat_mapping {
    CUdeviceptr address; /* of the allocation: first its old one, and then its new one */
    size_t size;
} mapping;

static sw_status map_again(mapping *allocation, CUdevice device, CUdeviceptr address, int *count)
{
    CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, device },
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    CUmemGenericAllocationHandle handle;
    sw_status status =
        SW_CU(MemRetainAllocationHandle, &handle, sw_gpu_pointer(allocation->address));

    if (status)
        return status;
    status = SW_CU(MemMap, address, allocation->size, 0, handle, 0);
    sw_cu.MemRelease(handle);
    if (status)
        return status;
    allocation->address = address;
    ++*count;
    return SW_CU(MemSetAccess, address, allocation->size, &access, 1);
}

static sw_status map_all(sw_flat *flat, CUdevice device, char *const *addresses)
{
    uint64_t before = 0,
             after = 0; /* the most that an allocation has on each side of its address */
    sw_status status;

    for (int i = 0; i < flat->count; i++) {
        mapping *allocation = &flat->mappings[i];
        CUdeviceptr address = sw_gpu_address(addresses[i]);

        if ((status = SW_CU(MemGetAddressRange, &allocation->address, &allocation->size, address)))
            return status;
        before = sw_max(before, address - allocation->address);
        after = sw_max(after, allocation->address + allocation->size - address);
    }
    flat->stride = sw_round_up(before + after, STRIDE_UNIT);
    if ((status = SW_CU(MemAddressReserve, &flat->reserved, flat->stride * (uint64_t)flat->count,
                        512 << 20, 0, 0)))
        return status;
    flat->base = sw_gpu_pointer(flat->reserved + before);
    /* The driver refuses a mapping that unequal offsets would put off its granularity. */
    for (int i = 0; i < flat->count && !status; i++) {
        uint64_t offset = sw_gpu_address(addresses[i]) - flat->mappings[i].address;

        status = map_again(&flat->mappings[i], device,
                           sw_gpu_address(flat->base) + (uint64_t)i * flat->stride - offset,
                           &flat->mapped_count);
    }
    return status;
}

sw_status sw_flat_map(sw_flat *flat, CUdevice device, char *const *addresses, int count)
{
    *flat = (sw_flat){ .count = count, .mappings = calloc((size_t)count, sizeof(mapping)) };
    if (!flat->mappings)
        return sw_fail_memory("a window's mappings");
    sw_status status = map_all(flat, device, addresses);
    if (status)
        sw_flat_unmap(flat);
    return status;
}

void sw_flat_unmap(sw_flat *flat)
{
    for (int i = 0; i < flat->mapped_count; i++)
        sw_cu.MemUnmap(flat->mappings[i].address, flat->mappings[i].size);
    if (flat->base)
        sw_cu.MemAddressFree(flat->reserved, flat->stride * (uint64_t)flat->count);
    free(flat->mappings);
    *flat = (sw_flat){ 0 };
}
