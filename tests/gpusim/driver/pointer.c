/* What the driver knows of a pointer. */
#include "memory.h"

#define ANSWER(type, expression) (*(type *)value = (expression), CUDA_SUCCESS)

static int device_of(const region *place)
{
    return region_is_on_device(place) ? backing_device(place->memory) : place->owner->device;
}

static CUmemorytype type_of(const region *place)
{
    return place->kind == PINNED || place->kind == REGISTERED ? CU_MEMORYTYPE_HOST
                                                              : CU_MEMORYTYPE_DEVICE;
}

/* Of memory that it does not know, most answers are 0. */
static CUresult answer(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    const region *place = region_at(address);
    bool mapped = place && place->kind == MAPPED;

    REQUIRE(value, INVALID_VALUE);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, place ? place->owner : NULL);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, place ? type_of(place) : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, place ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(CUdeviceptr, place && region_is_on_device(place) ? 0 : address);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, place && place->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(unsigned long long, place ? place->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, place && place->kind == MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, place ? device_of(place) : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(int, place && place->kind == ALLOCATED && machine.ipc);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, place ? place->base : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, place ? place->size : 0);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(int, place != NULL);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(unsigned, mapped ? place->memory->properties.requestedHandleTypes : 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(int, 0);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER();
    REQUIRE(region_at(address), INVALID_VALUE);
    return answer(value, attribute, address);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    ENTER();
    REQUIRE(count && attributes && values, INVALID_VALUE);
    for (unsigned i = 0; i < count; i++)
        TRY(answer(values[i], attributes[i], address));
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    ENTER();
    region *place = region_at(address);

    REQUIRE(value && place && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE);
    REQUIRE(place->kind != MAPPED, NOT_SUPPORTED);
    place->sync_memops = *(const unsigned *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER_CONTEXT(context);
    const region *place = region_at(address);

    REQUIRE(place, NOT_FOUND);
    if (base)
        *base = place->base;
    if (size)
        *size = place->size;
    return CUDA_SUCCESS;
}
