/* Contexts, each thread's stack of them, and peer access between them. */
#include "memory.h"
#include "stream.h"

enum { MAX_DEPTH = 32 };

static CUcontext primary[GPUSIM_MAX_DEVICES];
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

static CUcontext context_new(CUdevice device)
{
    CUcontext context = handle_new(CONTEXT, sizeof *context);

    context->device = device;
    context->id = next_id();
    return context;
}

/* Free what it owns. The struct stays, because streams and events still point to it. */
static void context_reset(CUcontext context)
{
    context_fail(context, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    context_wait(context, NULL);
    regions_free_owned(context);
    context->failure = CUDA_SUCCESS;
    context->peers = 0;
    context->id = next_id();
}

static CUresult context_check(CUcontext context)
{
    REQUIRE(context && is_handle(context, CONTEXT), INVALID_CONTEXT);
    return context->retained ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* The context that is named, or for NULL this thread's. */
static CUresult context_resolve(CUcontext *context)
{
    if (!*context && depth)
        *context = stack[depth - 1];
    return context_check(*context);
}

CUresult context_current(CUcontext *context)
{
    *context = NULL;
    TRY(context_resolve(context));
    return (*context)->failure;
}

static CUresult primary_of(CUdevice device, CUcontext *context)
{
    TRY(device_check(device));
    if (!primary[device])
        primary[device] = context_new(device);
    *context = primary[device];
    return CUDA_SUCCESS;
}

#define ENTER_PRIMARY(context, device) \
    ENTER();                           \
    CUcontext context;                 \
    TRY(primary_of(device, &context))

CUresult cuDevicePrimaryCtxRetain(CUcontext *retained, CUdevice device)
{
    ENTER_PRIMARY(context, device);
    REQUIRE(retained, INVALID_VALUE);
    context->retained++;
    *retained = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    ENTER_PRIMARY(context, device);
    REQUIRE(context->retained, INVALID_CONTEXT);
    if (--context->retained == 0)
        context_reset(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    ENTER_PRIMARY(context, device);
    context_reset(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags)
{
    ENTER_PRIMARY(context, device);
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    ENTER_PRIMARY(context, device);
    REQUIRE(flags && active, INVALID_VALUE);
    *flags = context->flags;
    *active = context->retained > 0;
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context)
{
    REQUIRE(is_handle(context, CONTEXT), INVALID_CONTEXT);
    REQUIRE(depth < MAX_DEPTH, OUT_OF_MEMORY);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    ENTER();
    TRY(device_check(device));
    REQUIRE(context, INVALID_VALUE);
    *context = context_new(device);
    (*context)->flags = flags;
    (*context)->retained = 1;
    return push(*context);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinity, int count,
                        unsigned flags, CUdevice device)
{
    return count ? CUDA_ERROR_NOT_SUPPORTED : cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *options, unsigned flags,
                        CUdevice device)
{
    return cuCtxCreate_v3(context, NULL, options ? options->numExecAffinityParams : 0, flags,
                          device);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    ENTER();
    TRY(context_check(context));
    REQUIRE(context != primary[context->device], INVALID_CONTEXT);
    context->retained = 0;
    context_reset(context);
    depth -= depth && stack[depth - 1] == context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    ENTER();
    return push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    ENTER();
    REQUIRE(depth, INVALID_CONTEXT);
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER();
    REQUIRE(!context || is_handle(context, CONTEXT), INVALID_CONTEXT);
    depth -= depth > 0;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context)
{
    ENTER();
    TRY(context_resolve(&context));
    REQUIRE(device, INVALID_VALUE);
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    ENTER();
    TRY(context_resolve(&context));
    REQUIRE(id, INVALID_VALUE);
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    ENTER_CONTEXT(context);
    REQUIRE(flags, INVALID_VALUE);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER_CONTEXT(context);
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    ENTER();
    TRY(context_resolve(&context));
    TRY(capture_check_context(context));
    context_wait(context, NULL);
    return context->failure;
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER_CONTEXT(context);
    TRY(context_check(peer));
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(machine.peer_access && peer->device != context->device, PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!(context->peers >> peer->device & 1), PEER_ACCESS_ALREADY_ENABLED);
    context->peers |= (device_set)1 << peer->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    ENTER_CONTEXT(context);
    TRY(context_check(peer));
    REQUIRE(context->peers >> peer->device & 1, PEER_ACCESS_NOT_ENABLED);
    context->peers &= ~((device_set)1 << peer->device);
    map_version++;
    return CUDA_SUCCESS;
}
