/* Finds the CUDA driver among the loaded libraries, and asks it about pointers. */
#include "gpu.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

/* From the driver's ABI. Its functions return 0 on success. */
enum { CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2 };
static int (*pointer_get_attributes)(unsigned count, int *attributes, void **values,
                                     unsigned long long pointer);
static int (*context_get_device)(int *device);

static pthread_once_t bind_once = PTHREAD_ONCE_INIT;
static atomic_bool found;
static atomic_ullong loads_when_absent;

static void *open_loaded_driver(void)
{
    return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

/* The handle is never closed, so the functions stay valid. */
static void bind_driver(void)
{
    void *driver = open_loaded_driver();

    *(void **)&pointer_get_attributes = dlsym(driver, "cuPointerGetAttributes");
    *(void **)&context_get_device = dlsym(driver, "cuCtxGetDevice");
    /* Release pairs with the acquire load in shim_gpu_driver_loaded. */
    atomic_store_explicit(&found, true, memory_order_release);
}

bool shim_gpu_driver_loaded(void)
{
    unsigned long long loads = 0;

    if (atomic_load_explicit(&found, memory_order_acquire))
        return true;
    /* A dlopen that fails searches the file system, so it is tried only after something has been
     * loaded. Relaxed: a stale count costs one more try. */
    dl_iterate_phdr(read_load_count, &loads);
    if (loads == atomic_load_explicit(&loads_when_absent, memory_order_relaxed))
        return false;
    void *driver = open_loaded_driver();
    if (!driver) {
        dlerror();
        atomic_store_explicit(&loads_when_absent, loads, memory_order_relaxed);
        return false;
    }
    pthread_once(&bind_once, bind_driver);
    dlclose(driver);
    return true;
}

ncclResult_t shim_require_host(const char *caller, const char *name, const void *pointer)
{
    int attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned memory_type = 0;
    void *value = &memory_type;

    if (!pointer || !shim_gpu_driver_loaded() || !pointer_get_attributes)
        return ncclSuccess;
    /* The query fails before cuInit, when CUDA has no memory yet. */
    if (pointer_get_attributes(1, &attribute, &value, (uintptr_t)pointer) != 0 || memory_type == 0)
        return ncclSuccess;
    return shim_fail(ncclInvalidUsage, caller,
                     "%s (%p) is CUDA memory, and GPU buffers are not supported yet by Switchyard; "
                     "pass ordinary host memory",
                     name, pointer);
}

int shim_gpu_current_device(void)
{
    int device = 0;

    if (shim_gpu_driver_loaded() && context_get_device && context_get_device(&device) == 0)
        return device;
    return 0;
}
