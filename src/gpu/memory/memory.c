/* Allocating and mapping GPU memory. */
#include "gpu/memory/memory.h"

#include "base/numbers.h"
#include "gpu/memory/export.h"
#include "gpu/memory/multicast.h"
#include "gpu/memory/pages.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* What legacy IPC shares is a block of this size, so a smaller allocation would give away others.
 */
enum { LEGACY_GRANULE = 2 << 20 };

/* Legacy memory whose owner is done with it, but which a peer still maps. */
typedef struct orphan orphan;
struct orphan {
    orphan *next;
    char *base;
    unsigned long long id;
    int lease;
};

static pthread_mutex_t orphans_lock = PTHREAD_MUTEX_INITIALIZER;
static orphan *orphans;

bool sw_gpu_has_vmm(CUdevice device)
{
    return sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
           sw_cuda_attribute(device,
                             CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

/* The id is 0 if the memory has gone with its context. */
static unsigned long long identify(const void *base, CUcontext *context)
{
    CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_CONTEXT };
    unsigned long long id = 0;

    sw_cu.PointerGetAttributes(2, asked, (void *[]){ &id, context }, sw_gpu_address(base));
    return id;
}

static orphan *take_released_orphan(void)
{
    orphan **place = &orphans, *found;

    pthread_mutex_lock(&orphans_lock);
    while ((found = *place) && poll(&(struct pollfd){ found->lease, POLLIN }, 1, 0) <= 0)
        place = &found->next;
    if (found)
        *place = found->next;
    pthread_mutex_unlock(&orphans_lock);
    return found;
}

static void free_released_orphans(void)
{
    for (orphan *found; (found = take_released_orphan()); free(found)) {
        CUcontext context = NULL;
        sw_cuda_scope scope;

        if (identify(found->base, &context) == found->id && !sw_cuda_enter(context, &scope)) {
            sw_cu.MemFree(sw_gpu_address(found->base));
            sw_cuda_leave(&scope);
        }
        close(found->lease);
    }
}

/* Without memory for the list entry, the allocation is kept for good, which is safe. */
static void abandon(const sw_gpu_memory *memory)
{
    orphan *made = malloc(sizeof *made);
    CUcontext context;

    close(memory->lease[1]);
    if (!made) {
        close(memory->lease[0]);
        return;
    }
    *made = (orphan){ NULL, memory->base, identify(memory->base, &context), memory->lease[0] };
    pthread_mutex_lock(&orphans_lock);
    made->next = orphans;
    orphans = made;
    pthread_mutex_unlock(&orphans_lock);
}

sw_status sw_vmm_map(sw_gpu_memory *memory, CUdevice device)
{
    CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, device },
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    /* The size is a multiple of the granularity, so its lowest bit is alignment enough. */
    uint64_t alignment = sw_min(memory->size & -memory->size, 512 << 20);
    CUdeviceptr address;
    sw_status status = SW_CU(MemAddressReserve, &address, memory->size, alignment, 0, 0);

    if (status)
        return status;
    if ((status = SW_CU(MemMap, address, memory->size, 0, memory->handle, 0))) {
        sw_cu.MemAddressFree(address, memory->size);
        return status;
    }
    memory->base = sw_gpu_pointer(address);
    return SW_CU(MemSetAccess, address, memory->size, &access, 1);
}

static sw_status create_vmm(sw_gpu_memory *memory, CUdevice device, uint64_t size)
{
    size_t granule;
    sw_status status = sw_vmm_granule(device, &granule);

    if (status)
        return status;
    memory->size = sw_round_up(size, sw_max(granule, sw_multicast_granule(device, 2)));
    if ((status = sw_vmm_create(&memory->handle, device, memory->size)))
        return status;
    memory->kind = SW_MEMORY_VMM;
    return sw_vmm_map(memory, device);
}

static sw_status create_legacy(sw_gpu_memory *memory, uint64_t size)
{
    CUdeviceptr address;

    size = sw_round_up(size, LEGACY_GRANULE);
    sw_status status = SW_CU(MemAlloc, &address, size);
    if (!status)
        *memory = (sw_gpu_memory){ SW_MEMORY_LEGACY, sw_gpu_pointer(address), size };
    return status;
}

sw_status sw_gpu_memory_fill(void *to, const void *from, uint64_t size)
{
    CUstream stream;
    sw_status status = SW_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);

    if (status)
        return status;
    status = from ? SW_CU(MemcpyHtoDAsync, sw_gpu_address(to), from, size, stream)
                  : SW_CU(MemsetD8Async, sw_gpu_address(to), 0, size, stream);
    if (!status)
        status = SW_CU(StreamSynchronize, stream);
    sw_cu.StreamDestroy(stream);
    return status;
}

sw_status sw_gpu_memory_read(void *to, const void *from, uint64_t size)
{
    CUstream stream;
    sw_status status = SW_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);

    if (status)
        return status;
    if (!(status = SW_CU(MemcpyDtoHAsync, to, sw_gpu_address(from), size, stream)))
        status = SW_CU(StreamSynchronize, stream);
    sw_cu.StreamDestroy(stream);
    return status;
}

sw_status sw_gpu_memory_allocate(sw_gpu_memory *memory, CUdevice device, uint64_t size, bool vmm)
{
    uint64_t bounded = sw_min(size, UINT64_C(1) << 62);

    *memory = (sw_gpu_memory){ 0 };
    sw_status status = vmm ? create_vmm(memory, device, bounded) : create_legacy(memory, bounded);
    if (!status)
        status = sw_gpu_memory_fill(memory->base, NULL, memory->size);
    if (!status)
        return SW_OK;
    sw_gpu_memory_release(memory);
    return sw_fail(status, "cannot allocate %" PRIu64 " bytes on GPU %d: %.600s", size, device,
                   sw_last_error());
}

void sw_gpu_memory_release(sw_gpu_memory *memory)
{
    sw_gpu_pages_forget(memory->base, memory->size);
    if (memory->kind != SW_MEMORY_LEGACY)
        sw_gpu_memory_unmap(memory);
    else if (memory->leased)
        abandon(memory);
    else
        sw_cu.MemFree(sw_gpu_address(memory->base));
    *memory = (sw_gpu_memory){ 0 };
}

sw_status sw_gpu_memory_create(sw_gpu_memory *memory, CUdevice device, uint64_t size, bool vmm)
{
    free_released_orphans();
    return sw_gpu_memory_allocate(memory, device, size, vmm);
}

void sw_gpu_memory_destroy(sw_gpu_memory *memory)
{
    sw_gpu_memory_release(memory);
    free_released_orphans();
}

void sw_gpu_memory_unmap(sw_gpu_memory *mapping)
{
    CUdeviceptr address = sw_gpu_address(mapping->base);

    sw_gpu_pages_forget(mapping->base, mapping->size);
    if (mapping->kind == SW_MEMORY_VMM && address) {
        sw_cu.MemUnmap(address, mapping->size);
        sw_cu.MemAddressFree(address, mapping->size);
    }
    if (mapping->kind == SW_MEMORY_VMM)
        sw_cu.MemRelease(mapping->handle);
    if (mapping->kind == SW_MEMORY_LEGACY)
        sw_cu.IpcCloseMemHandle(address);
    if (mapping->leased)
        close(mapping->lease[1]);
    *mapping = (sw_gpu_memory){ 0 };
}
