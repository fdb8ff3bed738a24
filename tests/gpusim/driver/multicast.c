/* Multicast objects. Each is a backing that holds a table of what every device has bound. */
#include "topology.h"

#include <stdatomic.h>

enum { MAX_BINDINGS = 64 };

typedef struct {
    atomic_bool valid;
    uint64_t offset, size, memory_offset;
    backing_name memory;
} binding;

/* A device's row is written only by the process that binds for it. */
typedef struct {
    uint64_t size;
    unsigned devices;
    atomic_uint joined;
    atomic_bool has_joined[GPUSIM_MAX_DEVICES]; /* by physical device */
    atomic_uint row_length[GPUSIM_MAX_DEVICES];
    binding rows[GPUSIM_MAX_DEVICES][MAX_BINDINGS];
} team;

#define ENTER_OBJECT(object, handle)       \
    ENTER();                               \
    backing *object = (backing *)(handle); \
    REQUIRE(is_handle(object, BACKING) && object->name.multicast, INVALID_VALUE)

static team *team_of(const backing *object)
{
    return (team *)object->bytes;
}

static bool is_complete(const team *t)
{
    return t->joined == t->devices;
}

void multicast_wait(const backing *object)
{
    while (!is_complete(team_of(object)))
        host_sleep(1000000);
}

size_t multicast_size(const backing *object)
{
    return team_of(object)->size;
}

CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *properties,
                                   CUmulticastGranularity_flags which)
{
    ENTER();
    REQUIRE(machine.multicast, NOT_SUPPORTED);
    REQUIRE(granularity && properties, INVALID_VALUE);
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *handle,
                           const CUmulticastObjectProp *properties)
{
    ENTER();
    backing *object;

    REQUIRE(machine.multicast, NOT_SUPPORTED);
    REQUIRE(handle && properties && properties->size && properties->size % GRANULE == 0 &&
                properties->numDevices >= 2 && properties->numDevices <= GPUSIM_MAX_DEVICES,
            INVALID_VALUE);
    TRY(check_handle_types(properties->handleTypes));
    TRY(backing_new(-1, sizeof(team), &object));
    memset(object->bytes, 0, sizeof(team));
    team_of(object)->size = properties->size;
    team_of(object)->devices = properties->numDevices;
    object->name.multicast = true;
    object->properties.requestedHandleTypes = (CUmemAllocationHandleType)properties->handleTypes;
    *handle = (uintptr_t)object;
    return CUDA_SUCCESS;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle handle, CUdevice device)
{
    ENTER_OBJECT(object, handle);
    TRY(device_check(device));
    REQUIRE(!is_complete(team_of(object)), INVALID_VALUE);
    REQUIRE(!atomic_exchange(&team_of(object)->has_joined[machine.physical[device]], true),
            INVALID_VALUE);
    team_of(object)->joined++;
    return CUDA_SUCCESS;
}

static binding *binding_over(team *t, int device, uint64_t offset, uint64_t size)
{
    for (binding *b = t->rows[device]; b < t->rows[device] + t->row_length[device]; b++)
        if (b->valid && offset < b->offset + b->size && b->offset < offset + size)
            return b;
    return NULL;
}

/* Attached on first use, and kept for as long as the object. NULL if its owner has gone. */
static backing *member(backing *object, const backing_name *name)
{
    backing *memory;

    for (size_t i = 0; i < object->members.count; i++)
        if ((memory = object->members.at[i])->name.segment == name->segment)
            return memory;
    if (backing_attach(name, &memory) != CUDA_SUCCESS)
        return NULL;
    list_add(&object->members, memory);
    return memory;
}

static CUresult bind_memory(backing *object, size_t offset, backing *memory, size_t memory_offset,
                            size_t size)
{
    team *t = team_of(object);
    int device = memory->name.physical_device;
    unsigned slot = 0;

    REQUIRE(!memory->name.multicast && size && (offset | memory_offset | size) % GRANULE == 0,
            INVALID_VALUE);
    REQUIRE(offset + size <= t->size && memory_offset + size <= memory->name.size, INVALID_VALUE);
    REQUIRE(!object->properties.requestedHandleTypes || memory->properties.requestedHandleTypes,
            INVALID_VALUE);
    REQUIRE(!(object->properties.requestedHandleTypes & ~memory->properties.requestedHandleTypes &
              CU_MEM_HANDLE_TYPE_FABRIC),
            INVALID_VALUE);
    multicast_wait(object);
    REQUIRE(t->has_joined[device] && !binding_over(t, device, offset, size), INVALID_VALUE);
    while (slot < MAX_BINDINGS && t->rows[device][slot].valid)
        slot++;
    REQUIRE(slot < MAX_BINDINGS, OUT_OF_MEMORY);
    TRY(backing_share(memory));
    REQUIRE(member(object, &memory->name), OUT_OF_MEMORY);
    t->rows[device][slot] = (binding){ false, offset, size, memory_offset, memory->name };
    t->rows[device][slot].valid = true;
    if (slot == t->row_length[device])
        t->row_length[device]++;
    return CUDA_SUCCESS;
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle handle, size_t offset,
                            CUmemGenericAllocationHandle memory, size_t memory_offset, size_t size,
                            unsigned long long flags)
{
    ENTER_OBJECT(object, handle);
    REQUIRE(is_handle((void *)memory, BACKING) && flags == 0, INVALID_VALUE);
    return bind_memory(object, offset, (backing *)memory, memory_offset, size);
}

CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle handle, size_t offset,
                             CUdeviceptr address, size_t size, unsigned long long flags)
{
    ENTER_OBJECT(object, handle);
    const region *place = region_at(address);

    REQUIRE(place && place->kind == MAPPED && flags == 0, INVALID_VALUE);
    return bind_memory(object, offset, place->memory, address - place->base, size);
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle handle, CUdevice device, size_t offset,
                           size_t size)
{
    ENTER_OBJECT(object, handle);
    TRY(device_check(device));
    binding *b = binding_over(team_of(object), machine.physical[device], offset, size);

    REQUIRE(b && b->offset == offset && b->size == size, INVALID_VALUE);
    b->valid = false;
    return CUDA_SUCCESS;
}

unsigned multicast_members(const region *place, CUdeviceptr address,
                           multicast_member members[GPUSIM_MAX_DEVICES])
{
    team *t = team_of(place->memory);
    uint64_t offset = address - place->base;
    unsigned count = 0;

    for (int device = 0; device < GPUSIM_MAX_DEVICES && count < t->devices; device++) {
        const binding *b = binding_over(t, device, offset, 1);
        backing *memory = b ? member(place->memory, &b->memory) : NULL;

        if (memory)
            members[count++] = (multicast_member){ memory, memory->bytes + b->memory_offset +
                                                               (offset - b->offset) };
    }
    return count;
}
