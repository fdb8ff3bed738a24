/* The GPU memory that sw_gpu_mem_alloc has handed out. */
#include "base/settings.h"
#include "gpu/memory/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <switchyard/gpu.h>

typedef struct allocation allocation;
struct allocation {
    allocation *next;
    CUcontext context;
    sw_gpu_memory memory;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static _Atomic uint64_t free_count; /* relaxed: the program orders a free before a reuse */

uint64_t sw_gpu_free_count(void)
{
    return atomic_load_explicit(&free_count, memory_order_relaxed);
}

bool sw_gpu_has_allocated(const void *address)
{
    pthread_mutex_lock(&list_lock);
    const allocation *each = allocations;
    while (each && (uintptr_t)address - (uintptr_t)each->memory.base >= each->memory.size)
        each = each->next;
    pthread_mutex_unlock(&list_lock);
    return each != NULL;
}

static sw_status allocate(allocation *made, size_t size)
{
    sw_settings settings;
    sw_cuda_scope scope;
    CUdevice device;
    sw_status status;

    if ((status = sw_settings_load(&settings)) || (status = sw_cuda_load()) ||
        (status = SW_CU(CtxGetCurrent, &made->context)))
        return status;
    if (!made->context)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_gpu_mem_alloc: this thread has no CUDA context; call cudaSetDevice");
    if ((status = sw_cuda_enter(made->context, &scope)))
        return status;
    if (!(status = SW_CU(CtxGetDevice, &device)))
        status = sw_gpu_memory_create(&made->memory, device, size,
                                      settings.gpu_vmm && sw_gpu_has_vmm(device));
    sw_cuda_leave(&scope);
    return status;
}

sw_status sw_gpu_mem_alloc(void **pointer, size_t size)
{
    if (!pointer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_gpu_mem_alloc: pointer is NULL");
    *pointer = NULL;
    if (!size)
        return SW_OK;
    allocation *made = malloc(sizeof *made);
    sw_status status = made ? allocate(made, size) : sw_fail_memory("an allocation");
    if (status) {
        free(made);
        return status;
    }
    *pointer = made->memory.base;
    pthread_mutex_lock(&list_lock);
    made->next = allocations;
    allocations = made;
    pthread_mutex_unlock(&list_lock);
    return SW_OK;
}

sw_status sw_gpu_mem_free(void *pointer)
{
    allocation **place = &allocations, *found;
    sw_cuda_scope scope;

    if (!pointer)
        return SW_OK;
    pthread_mutex_lock(&list_lock);
    while ((found = *place) && found->memory.base != pointer)
        place = &found->next;
    if (found)
        *place = found->next;
    pthread_mutex_unlock(&list_lock);
    if (!found)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_gpu_mem_free: %p is not from sw_gpu_mem_alloc, or has been freed",
                       pointer);
    sw_status status = sw_cuda_enter(found->context, &scope);
    if (!status) {
        sw_gpu_memory_destroy(&found->memory);
        sw_cuda_leave(&scope);
    }
    atomic_fetch_add_explicit(&free_count, 1, memory_order_relaxed);
    free(found);
    return status;
}
