/* The few calls to the CUDA driver that the native interface does not make. They are bound by
 * symbol, so that device pointers are recognised even with a driver that is too old for stream
 * calls. */
#include "gpu.h"

#include "../gpu/driver/abi.h"
#include "call.h"

#include <stdio.h>

/* X(name without "cu", the symbol's suffix, parameters...) */
#define FUNCTIONS(X)                                                                   \
    X(Init, "", unsigned)                                                              \
    X(GetErrorString, "", CUresult, const char **)                                     \
    X(DeviceGetCount, "", int *)                                                       \
    X(DevicePrimaryCtxGetState, "", CUdevice, unsigned *, int *)                       \
    X(DevicePrimaryCtxRetain, "", CUcontext *, CUdevice)                               \
    X(DevicePrimaryCtxRelease, "_v2", CUdevice)                                        \
    X(CtxGetCurrent, "", CUcontext *)                                                  \
    X(CtxGetDevice, "", CUdevice *)                                                    \
    X(CtxPushCurrent, "_v2", CUcontext)                                                \
    X(CtxPopCurrent, "_v2", CUcontext *)                                               \
    X(ThreadExchangeStreamCaptureMode, "", CUstreamCaptureMode *)                      \
    X(PointerGetAttributes, "", unsigned, CUpointer_attribute *, void **, CUdeviceptr) \
    X(EventRecord, "", CUevent, CUstream)                                              \
    X(StreamCreate, "", CUstream *, unsigned)                                          \
    X(MemcpyHtoDAsync, "_v2", CUdeviceptr, const void *, size_t, CUstream)             \
    X(StreamSynchronize, "", CUstream)                                                 \
    X(StreamQuery, "", CUstream)                                                       \
    X(StreamDestroy, "_v2", CUstream)

#define MEMBER(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
static struct {
    FUNCTIONS(MEMBER)
} cu;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static char why_not_loaded[256];
static atomic_bool has_gpu; /* it publishes `cu` */

static void bind_function(void *function, const char *name)
{
    if (!why_not_loaded[0] && !(*(void **)function = sw_gpu_driver_symbol(name)))
        snprintf(why_not_loaded, sizeof why_not_loaded, "%s", sw_last_error());
}

static void load_driver(void)
{
#define BIND(name, suffix, ...) bind_function(&cu.name, "cu" #name suffix);
    FUNCTIONS(BIND)
}

static const char *text_of(CUresult error)
{
    const char *text = NULL;

    cu.GetErrorString(error, &text);
    return text ? text : "an unknown CUDA error";
}

static ncclResult_t result_of(const char *caller, const char *call, CUresult error)
{
    return error
               ? shim_fail(ncclUnhandledCudaError, caller, "cu%s failed: %s", call, text_of(error))
               : ncclSuccess;
}

#define CU(caller, name, ...) result_of(caller, #name, cu.name(__VA_ARGS__))

int shim_gpu_count(char why[SHIM_MESSAGE_SIZE])
{
    int count = 0;
    CUresult error;

    pthread_once(&load_once, load_driver);
    if (why_not_loaded[0]) {
        snprintf(why, SHIM_MESSAGE_SIZE, "%s", why_not_loaded);
        return 0;
    }
    /* Every time, because CUDA is of no use to a child forked after its start. */
    if ((error = cu.Init(0)) || (error = cu.DeviceGetCount(&count)) || !count) {
        snprintf(why, SHIM_MESSAGE_SIZE, "%s", text_of(error ? error : CUDA_ERROR_NO_DEVICE));
        return 0;
    }
    if (!atomic_exchange(&has_gpu, true))
        atomic_fetch_add_explicit(&shim_slow_path, 1, memory_order_relaxed);
    return count;
}

/* The context is never released, as the runtime's own is not: memory may outlive communicators. */
ncclResult_t shim_gpu_primary(const char *caller, int device, shim_gpu *gpu)
{
    CUcontext context;
    ncclResult_t result = CU(caller, DevicePrimaryCtxRetain, &context, device);

    *gpu = (shim_gpu){ device, result == ncclSuccess ? context : NULL };
    return result;
}

/* Before CUDA 12, cudaSetDevice makes a primary context current without starting it. Start it if it
 * is this device's. The only way to tell is to retain the primary context and compare. */
static bool start_if_primary(const char *caller, CUdevice device, CUcontext context)
{
    unsigned flags;
    int active = 0;
    shim_gpu primary;

    if (cu.DevicePrimaryCtxGetState(device, &flags, &active) || active ||
        shim_gpu_primary(caller, device, &primary) != ncclSuccess)
        return false;
    if (primary.context != context)
        cu.DevicePrimaryCtxRelease(device);
    return primary.context == context;
}

ncclResult_t shim_gpu_current(const char *caller, shim_gpu *gpu)
{
    CUcontext context = NULL;
    CUdevice device = 0;
    int count = 0;

    *gpu = (shim_gpu){ 0 };
    ncclResult_t result = CU(caller, CtxGetCurrent, &context);
    if (result != ncclSuccess || !context)
        return result != ncclSuccess ? result : shim_gpu_primary(caller, 0, gpu);
    if (!cu.CtxGetDevice(&device))
        start_if_primary(caller, device, context);
    else if (!cu.DeviceGetCount(&count))
        while (device < count && !start_if_primary(caller, device, context))
            device++;
    if ((result = CU(caller, CtxGetDevice, &device)) == ncclSuccess)
        *gpu = (shim_gpu){ device, context };
    return result;
}

shim_gpu_scope shim_gpu_enter(const shim_gpu *gpu)
{
    shim_gpu_scope scope = { gpu->context && !cu.CtxPushCurrent(gpu->context),
                             CU_STREAM_CAPTURE_MODE_RELAXED };

    if (scope.entered)
        cu.ThreadExchangeStreamCaptureMode(&scope.capture_mode);
    return scope;
}

void shim_gpu_leave(shim_gpu_scope *scope)
{
    CUcontext popped;

    if (scope->entered) {
        cu.ThreadExchangeStreamCaptureMode(&scope->capture_mode);
        cu.CtxPopCurrent(&popped);
    }
}

/* For the rest of the function. */
#define ENTER(gpu) \
    __attribute__((cleanup(shim_gpu_leave), unused)) shim_gpu_scope scope = shim_gpu_enter(gpu)

shim_memory_kind shim_memory_kind_of(const void *pointer)
{
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;

    if (!pointer || !has_gpu ||
        cu.PointerGetAttributes(1, &asked, (void *[]){ &type }, (uintptr_t)pointer) || !type)
        return SHIM_PAGEABLE;
    return type == CU_MEMORYTYPE_HOST ? SHIM_PINNED : SHIM_DEVICE;
}

ncclResult_t shim_gpu_record(const char *caller, const shim_gpu *gpu, cudaEvent_t event,
                             cudaStream_t stream)
{
    ENTER(gpu);
    return CU(caller, EventRecord, event, stream);
}

ncclResult_t shim_gpu_new_stream(const char *caller, const shim_gpu *gpu, cudaStream_t *stream)
{
    ENTER(gpu);
    return CU(caller, StreamCreate, stream, CU_STREAM_NON_BLOCKING);
}

void shim_gpu_free_stream(const shim_gpu *gpu, cudaStream_t stream)
{
    ENTER(gpu);
    cu.StreamDestroy(stream);
}

ncclResult_t shim_gpu_query(const char *caller, const shim_gpu *gpu, cudaStream_t stream)
{
    ENTER(gpu);
    CUresult error = cu.StreamQuery(stream);

    return error == CUDA_ERROR_NOT_READY ? ncclInProgress : result_of(caller, "StreamQuery", error);
}

ncclResult_t shim_gpu_write(const char *caller, const shim_gpu *gpu, void *to, const void *from,
                            size_t size)
{
    CUstream stream;

    ENTER(gpu);
    ncclResult_t result = CU(caller, StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    if (result != ncclSuccess)
        return result;
    if ((result = CU(caller, MemcpyHtoDAsync, (uintptr_t)to, from, size, stream)) == ncclSuccess)
        result = CU(caller, StreamSynchronize, stream);
    cu.StreamDestroy(stream);
    return result;
}
