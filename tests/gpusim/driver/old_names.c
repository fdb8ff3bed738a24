/* Earlier names that the driver still exports, and that programs reach through dlsym or ctypes. */
#include "sim.h"

#undef cuGraphInstantiate

#define OLD(name, parameters, ...)     \
    CUresult name parameters           \
    {                                  \
        return name##_v2(__VA_ARGS__); \
    }

/* clang-format off */
OLD(cuCtxCreate, (CUcontext *context, unsigned flags, CUdevice device), context, flags, device)
OLD(cuCtxDestroy, (CUcontext context), context)
OLD(cuCtxPopCurrent, (CUcontext *context), context)
OLD(cuCtxPushCurrent, (CUcontext context), context)
OLD(cuDeviceGetUuid, (CUuuid *uuid, CUdevice device), uuid, device)
OLD(cuDevicePrimaryCtxRelease, (CUdevice device), device)
OLD(cuDevicePrimaryCtxReset, (CUdevice device), device)
OLD(cuDevicePrimaryCtxSetFlags, (CUdevice device, unsigned flags), device, flags)
OLD(cuEventDestroy, (CUevent event), event)
OLD(cuEventElapsedTime, (float *milliseconds, CUevent from, CUevent to), milliseconds, from, to)
OLD(cuGraphInstantiate, (CUgraphExec *exec, CUgraph graph, CUgraphNode *node, char *log, size_t n),
    exec, graph, node, log, n)
OLD(cuIpcOpenMemHandle, (CUdeviceptr *at, CUipcMemHandle handle, unsigned flags), at, handle, flags)
OLD(cuMemHostRegister, (void *pointer, size_t size, unsigned flags), pointer, size, flags)
OLD(cuStreamDestroy, (CUstream stream), stream)
OLD(cuStreamWaitValue32, (CUstream s, CUdeviceptr at, cuuint32_t v, unsigned how), s, at, v, how)
OLD(cuStreamWaitValue64, (CUstream s, CUdeviceptr at, cuuint64_t v, unsigned how), s, at, v, how)
OLD(cuStreamWriteValue32, (CUstream s, CUdeviceptr at, cuuint32_t v, unsigned how), s, at, v, how)
OLD(cuStreamWriteValue64, (CUstream s, CUdeviceptr at, cuuint64_t v, unsigned how), s, at, v, how)
/* clang-format on */
