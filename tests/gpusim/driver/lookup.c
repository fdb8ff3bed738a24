/* What works before cuInit: finding functions, the version, and the texts of errors. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>

/* Functions whose parameters changed, newest first. Of any other, "_v2" is taken if it exists. */
static const struct {
    const char *name;
    int since;
    const char *suffix;
} forms[] = {
    { "cuCtxCreate", 12050, "_v4" },
    { "cuCtxCreate", 11040, "_v3" },
    { "cuCtxCreate", 0, "_v2" },
    { "cuCtxGetDevice", 13000, "_v2" },
    { "cuCtxSynchronize", 13000, "_v2" },
    { "cuGetProcAddress", 12000, "_v2" },
    { "cuStreamGetCaptureInfo", 12030, "_v3" },
    { "cuStreamGetCaptureInfo", 11030, "_v2" },
    { "cuStreamGetCtx", 12050, "_v2" },
    { "cuStreamUpdateCaptureDependencies", 12030, "_v2" },
};

static void *exported(const char *name, const char *suffix)
{
    char full[128];
    Dl_info self;

    snprintf(full, sizeof full, "%s%s", name, suffix);
    dladdr((void *)exported, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    void *function = strncmp(name, "cu", 2) ? NULL : dlsym(library, full);

    dlclose(library);
    return function;
}

static void *find(const char *name, int version)
{
    bool changed = false;

    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        if (strcmp(forms[i].name, name) != 0)
            continue;
        if (version >= forms[i].since)
            return exported(name, forms[i].suffix);
        changed = true;
    }
    void *second = changed ? NULL : exported(name, "_v2");

    return second ? second : exported(name, "");
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *found)
{
    REQUIRE(name && function && version <= CUDA_VERSION, INVALID_VALUE);
    REQUIRE(!(flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM), NOT_SUPPORTED);
    *function = find(name, version);
    if (found)
        *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version, INVALID_VALUE);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

#define ERROR(name, text)                            \
    {                                                \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, text \
    }
static const struct {
    CUresult result;
    const char *name, *text;
} errors[] = {
    { CUDA_SUCCESS, "CUDA_SUCCESS", "no error" },
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "cuInit has not succeeded in this process"),
    ERROR(NO_DEVICE, "there is no device"),
    ERROR(INVALID_DEVICE, "no such device"),
    ERROR(INVALID_IMAGE, "the image is not valid"),
    ERROR(INVALID_CONTEXT, "the context is missing or wrong"),
    ERROR(NO_BINARY_FOR_GPU, "the image has no code for this device"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "these devices cannot reach each other"),
    ERROR(OPERATING_SYSTEM, "the operating system refused"),
    ERROR(INVALID_HANDLE, "the handle is not valid"),
    ERROR(ILLEGAL_STATE, "the object is in the wrong state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "not finished yet"),
    ERROR(ILLEGAL_ADDRESS, "a kernel used an illegal address"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "the launch asks for too much"),
    ERROR(LAUNCH_TIMEOUT, "a kernel could not finish"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access is not enabled"),
    ERROR(CONTEXT_IS_DESTROYED, "the context has been destroyed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory is registered already"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    ERROR(ILLEGAL_INSTRUCTION, "a kernel used an illegal instruction"),
    ERROR(MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
    ERROR(LAUNCH_FAILED, "a kernel failed"),
    ERROR(COOPERATIVE_LAUNCH_TOO_LARGE, "the blocks cannot all be resident"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error has spoilt the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "it would merge two captures"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture did not begin in this stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "a fork of the capture was not joined"),
    ERROR(STREAM_CAPTURE_ISOLATION, "the capture would depend on work outside it"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
};

static CUresult describe(CUresult result, bool by_name, const char **text)
{
    REQUIRE(text, INVALID_VALUE);
    *text = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].result == result)
            *text = by_name ? errors[i].name : errors[i].text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult result, const char **name)
{
    return describe(result, true, name);
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
    return describe(result, false, text);
}
