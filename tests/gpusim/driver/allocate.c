/* Allocating, pinning and freeing memory, and sharing it by legacy IPC. */
#include "stream.h"
#include "topology.h"

#include <sys/mman.h>
#include <unistd.h>

static CUresult place_on_device(region_kind kind, backing *memory, CUcontext context,
                                CUdeviceptr *address)
{
    *address = addresses_reserve(memory->name.size, GRANULE);
    if (!*address) {
        backing_release(memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region_add(
        (region){ *address, memory->name.size, memory->bytes, kind, memory, context, .opened = 1 });
    return CUDA_SUCCESS;
}

static CUresult allocate_region(region_kind kind, size_t size, CUdeviceptr *address,
                                const char *call)
{
    ENTER_CONTEXT(context);
    backing *memory;

    REQUIRE(address && size, INVALID_VALUE);
    TRY(capture_check_unsafe(call));
    TRY(backing_new(kind == PINNED ? -1 : context->device, size, &memory));
    if (kind == ALLOCATED)
        return place_on_device(kind, memory, context, address);
    if (memory->shadow)
        memory->shadow->on_host = true; /* managed memory too */
    *address = (uintptr_t)memory->bytes;
    region_add((region){ *address, size, memory->bytes, kind, memory, context });
    return CUDA_SUCCESS;
}

static region *region_starting(CUdeviceptr base, unsigned kinds)
{
    region *place = region_at(base);

    return place && place->base == base && kinds >> place->kind & 1 ? place : NULL;
}

/* As on a GPU, freeing waits for all the context's work. */
static CUresult free_region(CUdeviceptr base, unsigned kinds, CUresult if_unknown, const char *call)
{
    ENTER();
    region *place = region_starting(base, kinds);

    if (!place)
        return if_unknown;
    TRY(capture_check_unsafe(call));
    context_wait(place->owner, call);
    place = region_starting(base, kinds);
    if (place && (place->kind != OPENED || --place->opened == 0))
        region_free(place);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    return allocate_region(ALLOCATED, size, address, "cuMemAlloc");
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    return allocate_region(MANAGED, size, address, "cuMemAllocManaged");
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return address ? free_region(address, 1 << ALLOCATED | 1 << MANAGED, CUDA_ERROR_INVALID_VALUE,
                                 "cuMemFree")
                   : CUDA_SUCCESS;
}

static CUresult refuse_memory_node(CUstream stream, const char *call)
{
    return stream->capture ? capture_refuse(stream->capture, CUDA_ERROR_NOT_SUPPORTED, call)
                           : CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    ENTER_STREAM(stream);
    backing *memory;

    REQUIRE(address && size, INVALID_VALUE);
    TRY(refuse_memory_node(stream, "cuMemAllocAsync, in the simulator,"));
    TRY(backing_new(stream->context->device, size, &memory));
    return place_on_device(ALLOCATED, memory, stream->context, address);
}

static progress run_free(operation *op)
{
    region *place = region_starting(op->work.word.address, 1 << ALLOCATED);

    if (place)
        region_free(place);
    return FINISHED;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER_STREAM(stream);
    REQUIRE(region_starting(address, 1 << ALLOCATED), INVALID_VALUE);
    TRY(refuse_memory_node(stream, "cuMemFreeAsync, in the simulator,"));
    return stream_add(stream, (work){ run_free, .word = { address } });
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    CUdeviceptr address;

    REQUIRE(pointer, INVALID_VALUE);
    TRY(allocate_region(PINNED, size, &address, "cuMemHostAlloc"));
    *pointer = (void *)address;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size)
{
    return cuMemHostAlloc(pointer, size, 0);
}

CUresult cuMemFreeHost(void *pointer)
{
    return pointer ? free_region((uintptr_t)pointer, 1 << PINNED, CUDA_ERROR_INVALID_VALUE,
                                 "cuMemFreeHost")
                   : CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags)
{
    ENTER_CONTEXT(context);
    uintptr_t base = (uintptr_t)pointer;

    REQUIRE(pointer && size, INVALID_VALUE);
    TRY(capture_check_unsafe("cuMemHostRegister"));
    REQUIRE(!regions_overlap(base, size), HOST_MEMORY_ALREADY_REGISTERED);
    REQUIRE(msync((char *)pointer - base % PAGE, size + base % PAGE, MS_ASYNC) == 0, INVALID_VALUE);
    region_add((region){ base, size, pointer, REGISTERED, NULL, context });
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *pointer)
{
    return free_region((uintptr_t)pointer, 1 << REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
                       "cuMemHostUnregister");
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *pointer, unsigned flags)
{
    ENTER_CONTEXT(context);
    const region *place = region_at((uintptr_t)pointer);

    REQUIRE(address && flags == 0 && place && !region_is_on_device(place), INVALID_VALUE);
    *address = (uintptr_t)pointer;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
    ENTER_CONTEXT(context);
    REQUIRE(available && total, INVALID_VALUE);
    *total = machine.memory_mib << 20;
    *available = *total - device_memory_used(context->device);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER_CONTEXT(context);
    const region *place = region_at(address);

    REQUIRE(machine.ipc, NOT_SUPPORTED);
    REQUIRE(handle && place && place->kind == ALLOCATED, INVALID_VALUE);
    TRY(backing_share(place->memory));
    *handle = (CUipcMemHandle){ 0 };
    memcpy(handle, &place->memory->name, sizeof(backing_name));
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    ENTER_CONTEXT(context);
    backing_name name;
    backing *memory;

    memcpy(&name, &handle, sizeof name);
    REQUIRE(machine.ipc, NOT_SUPPORTED);
    REQUIRE(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(name.maker != getpid(), INVALID_CONTEXT);
    REQUIRE(name.node == this_node(), INVALID_HANDLE);
    REQUIRE(machine.peer_access || name.physical_device == machine.physical[context->device],
            PEER_ACCESS_UNSUPPORTED);
    region *place = region_opened(context, name.segment);

    if (place) {
        place->opened++;
        *address = place->base;
        return CUDA_SUCCESS;
    }
    TRY(backing_attach(&name, &memory));
    return place_on_device(OPENED, memory, context, address);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    return free_region(address, 1 << OPENED, CUDA_ERROR_INVALID_VALUE, "cuIpcCloseMemHandle");
}
