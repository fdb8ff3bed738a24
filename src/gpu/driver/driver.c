/* The one place that opens the CUDA driver, and turns its results into ours. */
#include "gpu/driver/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <switchyard.h>

sw_cuda_driver sw_cu;

static pthread_once_t open_once = PTHREAD_ONCE_INIT, bind_once = PTHREAD_ONCE_INIT;
static void *driver;
static char why_not_open[256];

static void *open_driver(int flags)
{
    return dlopen("libcuda.so.1", RTLD_LOCAL | flags);
}

static void open_for_good(void)
{
    if (!(driver = open_driver(RTLD_NOW | RTLD_NODELETE)))
        snprintf(why_not_open, sizeof why_not_open, "%s", dlerror());
}

void *sw_gpu_driver_symbol(const char *name)
{
    void *address = NULL;

    pthread_once(&open_once, open_for_good);
    if (!name)
        sw_set_error("sw_gpu_driver_symbol: name is NULL");
    else if (!driver)
        sw_set_error("%s; install NVIDIA's driver", why_not_open);
    else if (!(address = dlsym(driver, name)))
        sw_set_error("the CUDA driver has no %s", name);
    return address;
}

void sw_cuda_current_bus_id(char *bus_id, int size)
{
    void *loaded = open_driver(RTLD_LAZY | RTLD_NOLOAD);
    int (*get_device)(int *device), (*get_bus_id)(char *text, int size, int device), device;

    if (!loaded)
        return;
    *(void **)&get_device = dlsym(loaded, "cuCtxGetDevice");
    *(void **)&get_bus_id = dlsym(loaded, "cuDeviceGetPCIBusId");
    if (get_device && get_bus_id && !get_device(&device) && get_bus_id(bus_id, size, device))
        bus_id[0] = '\0';
    dlclose(loaded);
}

static CUresult not_supported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void bind_functions(void)
{
#define ROW(name, version, ...) { "cu" #name, version, (void **)&sw_cu.name },
    static const struct {
        const char *name;
        int version;
        void **place;
    } rows[] = { SW_CUDA_FUNCTIONS(ROW) };
    CUresult (*find)(const char *, void **, int, uint64_t, unsigned *);

    *(void **)&find = dlsym(driver, SW_CUDA_LOOKUP);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (find(rows[i].name, rows[i].place, rows[i].version, 0, NULL) || !*rows[i].place)
            *rows[i].place = (void *)not_supported;
}

sw_status sw_cuda_load(void)
{
    if (!sw_gpu_driver_symbol(SW_CUDA_LOOKUP))
        return sw_fail(SW_ERR_UNSUPPORTED, "cannot use a GPU: %s",
                       driver ? "the driver is older than CUDA 12" : sw_last_error());
    pthread_once(&bind_once, bind_functions);
    /* Every time, because a forked child must hear that its parent's CUDA is of no use to it. */
    if (SW_CU(Init, 0) != SW_OK)
        return sw_fail(SW_ERR_UNSUPPORTED, "cannot use a GPU: %s", sw_last_error());
    return SW_OK;
}

static sw_status status_of(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_NO_DEVICE:
        return SW_ERR_UNSUPPORTED;
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_INVALID_HANDLE:
        return SW_ERR_ARGUMENT;
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
        return SW_ERR_USAGE;
    default:
        return SW_ERR_SYSTEM;
    }
}

sw_status sw_cuda_status(CUresult result, const char *call)
{
    const char *name = NULL, *text = NULL;

    if (SW_LIKELY(result == CUDA_SUCCESS))
        return SW_OK;
    sw_cu.GetErrorName(result, &name);
    sw_cu.GetErrorString(result, &text);
    if (!name || !text)
        return sw_fail(status_of(result), "cu%s failed with CUDA error %u", call, result);
    return sw_fail(status_of(result), "cu%s failed: %s (%s)", call, text, name);
}

int sw_cuda_attribute(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;

    return sw_cu.DeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS ? value : 0;
}

sw_status sw_cuda_enter_to_launch(CUcontext context, sw_cuda_scope *scope)
{
    CUcontext current;
    sw_status status = SW_CU(CtxGetCurrent, &current);

    *scope = (sw_cuda_scope){ .pushed = !status && current != context };
    return scope->pushed ? SW_CU(CtxPushCurrent, context) : status;
}

static void relax(sw_cuda_scope *scope)
{
    scope->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    scope->relaxed = !sw_cu.ThreadExchangeStreamCaptureMode(&scope->mode);
}

sw_cuda_scope sw_cuda_relax_capture(void)
{
    sw_cuda_scope scope = { 0 };

    relax(&scope);
    return scope;
}

/* It always pushes, since that is what refuses a context that has been destroyed. */
sw_status sw_cuda_enter(CUcontext context, sw_cuda_scope *scope)
{
    sw_status status = SW_CU(CtxPushCurrent, context);

    *scope = (sw_cuda_scope){ .pushed = true };
    if (status == SW_OK)
        relax(scope);
    return status;
}

void sw_cuda_leave(sw_cuda_scope *scope)
{
    CUcontext popped;

    if (scope->relaxed)
        sw_cu.ThreadExchangeStreamCaptureMode(&scope->mode);
    if (scope->pushed)
        sw_cu.CtxPopCurrent(&popped);
}
