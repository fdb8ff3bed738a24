/* Virtual memory management: memory and addresses made apart, and shared by descriptor or fabric
 * handle. */
#include "topology.h"

#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    CUdeviceptr base;
    size_t size;
} reservation;

static list reservations;

_Static_assert(sizeof(backing_name) <= sizeof(CUmemFabricHandle), "the handle holds the name");

#define ENTER_HANDLE(memory, handle)       \
    ENTER();                               \
    backing *memory = (backing *)(handle); \
    REQUIRE(is_handle(memory, BACKING), INVALID_VALUE)

CUresult check_handle_types(unsigned long long types)
{
    bool fabric = types & CU_MEM_HANDLE_TYPE_FABRIC;

    REQUIRE(!(types & ~(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC)),
            NOT_SUPPORTED);
    REQUIRE(!fabric || machine.arch >= 90, NOT_SUPPORTED);
    REQUIRE(!fabric || machine.imex != NO_IMEX, NOT_PERMITTED);
    return CUDA_SUCCESS;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
    REQUIRE(machine.vmm, NOT_SUPPORTED);
    REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, NOT_SUPPORTED);
    return device_check(properties->location.id);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags which)
{
    ENTER();
    TRY(check_properties(properties));
    REQUIRE(granularity, INVALID_VALUE);
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER();
    backing *memory;

    TRY(check_properties(properties));
    TRY(check_handle_types(properties->requestedHandleTypes));
    REQUIRE(handle && size && size % GRANULE == 0 && flags == 0, INVALID_VALUE);
    REQUIRE(!properties->allocFlags.gpuDirectRDMACapable, INVALID_DEVICE);
    TRY(backing_new(properties->location.id, size, &memory));
    memory->properties = *properties;
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER_HANDLE(memory, handle);
    backing_release(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    ENTER_HANDLE(memory, handle);
    REQUIRE(properties, INVALID_VALUE);
    *properties = memory->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER();
    const region *place = region_at((uintptr_t)address);

    REQUIRE(handle && place && place->kind == MAPPED, INVALID_VALUE);
    place->memory->references++;
    *handle = (uintptr_t)place->memory;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER_HANDLE(memory, handle);
    REQUIRE(descriptor && flags == 0 && !(type & (type - 1)) &&
                type & memory->properties.requestedHandleTypes,
            INVALID_VALUE);
    TRY(backing_share(memory));
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        memset(descriptor, 0, sizeof(CUmemFabricHandle));
        memcpy(descriptor, &memory->name, sizeof memory->name);
        return CUDA_SUCCESS;
    }
    int fd = memfd_create("gpusim", MFD_CLOEXEC);

    REQUIRE(fd >= 0, OPERATING_SYSTEM);
    if (write(fd, &memory->name, sizeof memory->name) != sizeof memory->name) {
        close(fd);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *(int *)descriptor = fd;
    return CUDA_SUCCESS;
}

/* A descriptor means nothing on another node, and a fabric handle gets there only through IMEX. */
static CUresult read_name(backing_name *name, void *descriptor, CUmemAllocationHandleType type)
{
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        REQUIRE(pread((int)(intptr_t)descriptor, name, sizeof *name, 0) == sizeof *name &&
                    name->node == this_node(),
                INVALID_VALUE);
        return CUDA_SUCCESS;
    }
    REQUIRE(type == CU_MEM_HANDLE_TYPE_FABRIC && descriptor, INVALID_VALUE);
    memcpy(name, descriptor, sizeof *name);
    REQUIRE(machine.imex == IMEX_WORKS || name->node == this_node(), NOT_PERMITTED);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type)
{
    ENTER();
    backing_name name;
    backing *memory;

    REQUIRE(machine.vmm, NOT_SUPPORTED);
    REQUIRE(handle, INVALID_VALUE);
    TRY(check_handle_types(type));
    TRY(read_name(&name, descriptor, type));
    TRY(backing_attach(&name, &memory));
    memory->properties = (CUmemAllocationProp){
        CU_MEM_ALLOCATION_TYPE_PINNED, type, { CU_MEM_LOCATION_TYPE_DEVICE, backing_device(memory) }
    };
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER();
    REQUIRE(machine.vmm, NOT_SUPPORTED);
    REQUIRE(address && size && size % PAGE == 0 && !(alignment & (alignment - 1)) && flags == 0,
            INVALID_VALUE);
    *address = addresses_reserve(size, alignment > GRANULE ? alignment : GRANULE);
    REQUIRE(*address, OUT_OF_MEMORY);
    list_add(&reservations, duplicate(&(reservation){ *address, size }, sizeof(reservation)));
    return CUDA_SUCCESS;
}

/* The reservation that holds this range, if none of the range is mapped. */
static reservation *vacant(CUdeviceptr base, size_t size)
{
    for (size_t i = 0; i < reservations.count; i++) {
        reservation *range = reservations.at[i];

        if (base >= range->base && size <= range->size && base - range->base <= range->size - size)
            return regions_overlap(base, size) ? NULL : range;
    }
    return NULL;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    ENTER();
    reservation *range = vacant(address, size);

    REQUIRE(range && range->size == size, INVALID_VALUE);
    addresses_free(address, size);
    list_remove(&reservations, range);
    free(range);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER_HANDLE(memory, handle);
    REQUIRE(offset == 0, NOT_SUPPORTED);
    REQUIRE(size && (address | size) % GRANULE == 0 && flags == 0, INVALID_VALUE);
    if (memory->name.multicast)
        multicast_wait(memory);
    REQUIRE(size <= (memory->name.multicast ? multicast_size(memory) : memory->name.size),
            INVALID_VALUE);
    REQUIRE(vacant(address, size), INVALID_VALUE);
    memory->references++;
    region_add((region){ address, size, memory->bytes, MAPPED, memory });
    return CUDA_SUCCESS;
}

/* The range must be whole mappings, end to end. */
static CUresult check_mapped(CUdeviceptr address, size_t size)
{
    CUdeviceptr at = address;

    while (at < address + size) {
        const region *place = region_at(at);

        REQUIRE(place && place->kind == MAPPED && place->base == at, INVALID_VALUE);
        at += place->size;
    }
    return size && at == address + size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER();
    TRY(check_mapped(address, size));
    for (CUdeviceptr at = address; at < address + size;) {
        region *place = region_at(at);

        at += place->size;
        region_free(place);
    }
    return CUDA_SUCCESS;
}

static CUresult set_access(region *place, const CUmemAccessDesc *access)
{
    int device = access->location.id;

    REQUIRE(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    TRY(device_check(device));
    REQUIRE(can_reach(machine.physical[device], &place->memory->name), INVALID_DEVICE);
    place->allowed =
        (place->allowed & ~((device_set)1 << device)) | (device_set)(access->flags != 0) << device;
    map_version++;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER();
    REQUIRE(access && count, INVALID_VALUE);
    TRY(check_mapped(address, size));
    for (CUdeviceptr at = address; at < address + size; at += region_at(at)->size)
        for (size_t i = 0; i < count; i++)
            TRY(set_access(region_at(at), &access[i]));
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                        CUdeviceptr address)
{
    ENTER();
    const region *place = region_at(address);

    REQUIRE(flags && location && place && place->kind == MAPPED, INVALID_VALUE);
    TRY(device_check(location->id));
    *flags = place->allowed >> location->id & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}
