/* The part of the CUDA driver's binary interface that we use, so that the library builds without
 * the toolkit. tests/gpusim/abi_test.c compares all of it with cuda.h. A file that wants cuda.h too
 * includes that first. */
#ifndef SW_GPU_DRIVER_ABI_H
#define SW_GPU_DRIVER_ABI_H

#include <stddef.h>
#include <stdint.h>

/* The symbol that finds the functions below by name and version. It came with CUDA 12. */
#define SW_CUDA_LOOKUP "cuGetProcAddress_v2"

/* X(name without "cu", the CUDA version that gave it this form, parameters...) */
#define SW_CUDA_FUNCTIONS(X)                                                                       \
    X(Init, 2000, unsigned)                                                                        \
    X(DriverGetVersion, 2020, int *)                                                               \
    X(GetErrorName, 6000, CUresult, const char **)                                                 \
    X(GetErrorString, 6000, CUresult, const char **)                                               \
    X(DeviceGet, 2000, CUdevice *, int)                                                            \
    X(DeviceGetCount, 2000, int *)                                                                 \
    X(DeviceGetName, 2000, char *, int, CUdevice)                                                  \
    X(DeviceGetAttribute, 2000, int *, CUdevice_attribute, CUdevice)                               \
    X(DeviceGetUuid, 11040, CUuuid *, CUdevice)                                                    \
    X(DeviceGetPCIBusId, 4010, char *, int, CUdevice)                                              \
    X(DeviceTotalMem, 3020, size_t *, CUdevice)                                                    \
    X(DeviceCanAccessPeer, 4000, int *, CUdevice, CUdevice)                                        \
    X(DeviceGetP2PAttribute, 8000, int *, CUdevice_P2PAttribute, CUdevice, CUdevice)               \
    X(DevicePrimaryCtxRetain, 7000, CUcontext *, CUdevice)                                         \
    X(DevicePrimaryCtxRelease, 11000, CUdevice)                                                    \
    X(CtxGetCurrent, 4000, CUcontext *)                                                            \
    X(CtxSetCurrent, 4000, CUcontext)                                                              \
    X(CtxPushCurrent, 4000, CUcontext)                                                             \
    X(CtxPopCurrent, 4000, CUcontext *)                                                            \
    X(CtxGetDevice, 2000, CUdevice *)                                                              \
    X(CtxGetId, 12000, CUcontext, unsigned long long *)                                            \
    X(CtxSynchronize, 2000, void)                                                                  \
    X(CtxEnablePeerAccess, 4000, CUcontext, unsigned)                                              \
    X(CtxGetStreamPriorityRange, 5050, int *, int *)                                               \
    X(MemGetInfo, 3020, size_t *, size_t *)                                                        \
    X(MemAlloc, 3020, CUdeviceptr *, size_t)                                                       \
    X(MemFree, 3020, CUdeviceptr)                                                                  \
    X(MemGetAddressRange, 3020, CUdeviceptr *, size_t *, CUdeviceptr)                              \
    X(MemHostAlloc, 2020, void **, size_t, unsigned)                                               \
    X(MemFreeHost, 2000, void *)                                                                   \
    X(MemHostRegister, 6050, void *, size_t, unsigned)                                             \
    X(MemHostUnregister, 4000, void *)                                                             \
    X(MemHostGetDevicePointer, 3020, CUdeviceptr *, void *, unsigned)                              \
    X(PointerGetAttributes, 7000, unsigned, CUpointer_attribute *, void **, CUdeviceptr)           \
    X(PointerSetAttribute, 6000, const void *, CUpointer_attribute, CUdeviceptr)                   \
    X(Memcpy, 4000, CUdeviceptr, CUdeviceptr, size_t)                                              \
    X(MemcpyAsync, 4000, CUdeviceptr, CUdeviceptr, size_t, CUstream)                               \
    X(MemcpyHtoD, 3020, CUdeviceptr, const void *, size_t)                                         \
    X(MemcpyDtoH, 3020, void *, CUdeviceptr, size_t)                                               \
    X(MemcpyHtoDAsync, 3020, CUdeviceptr, const void *, size_t, CUstream)                          \
    X(MemcpyDtoHAsync, 3020, void *, CUdeviceptr, size_t, CUstream)                                \
    X(MemcpyDtoDAsync, 3020, CUdeviceptr, CUdeviceptr, size_t, CUstream)                           \
    X(MemsetD8, 3020, CUdeviceptr, unsigned char, size_t)                                          \
    X(MemsetD8Async, 3020, CUdeviceptr, unsigned char, size_t, CUstream)                           \
    X(MemsetD32Async, 3020, CUdeviceptr, unsigned, size_t, CUstream)                               \
    X(IpcGetMemHandle, 4010, CUipcMemHandle *, CUdeviceptr)                                        \
    X(IpcOpenMemHandle, 11000, CUdeviceptr *, CUipcMemHandle, unsigned)                            \
    X(IpcCloseMemHandle, 4010, CUdeviceptr)                                                        \
    X(MemGetAllocationGranularity, 10020, size_t *, const CUmemAllocationProp *,                   \
      CUmemAllocationGranularity_flags)                                                            \
    X(MemCreate, 10020, CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *,       \
      unsigned long long)                                                                          \
    X(MemRelease, 10020, CUmemGenericAllocationHandle)                                             \
    X(MemAddressReserve, 10020, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)    \
    X(MemAddressFree, 10020, CUdeviceptr, size_t)                                                  \
    X(MemMap, 10020, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle,                    \
      unsigned long long)                                                                          \
    X(MemUnmap, 10020, CUdeviceptr, size_t)                                                        \
    X(MemSetAccess, 10020, CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)                   \
    X(MemExportToShareableHandle, 10020, void *, CUmemGenericAllocationHandle,                     \
      CUmemAllocationHandleType, unsigned long long)                                               \
    X(MemImportFromShareableHandle, 10020, CUmemGenericAllocationHandle *, void *,                 \
      CUmemAllocationHandleType)                                                                   \
    X(MemRetainAllocationHandle, 11000, CUmemGenericAllocationHandle *, void *)                    \
    X(MemGetAllocationPropertiesFromHandle, 10020, CUmemAllocationProp *,                          \
      CUmemGenericAllocationHandle)                                                                \
    X(MemGetHandleForAddressRange, 11070, void *, CUdeviceptr, size_t, CUmemRangeHandleType,       \
      unsigned long long)                                                                          \
    X(FlushGPUDirectRDMAWrites, 11030, CUflushGPUDirectRDMAWritesTarget,                           \
      CUflushGPUDirectRDMAWritesScope)                                                             \
    X(MulticastGetGranularity, 12010, size_t *, const CUmulticastObjectProp *,                     \
      CUmulticastGranularity_flags)                                                                \
    X(MulticastCreate, 12010, CUmemGenericAllocationHandle *, const CUmulticastObjectProp *)       \
    X(MulticastAddDevice, 12010, CUmemGenericAllocationHandle, CUdevice)                           \
    X(MulticastBindMem, 12010, CUmemGenericAllocationHandle, size_t, CUmemGenericAllocationHandle, \
      size_t, size_t, unsigned long long)                                                          \
    X(MulticastBindAddr, 12010, CUmemGenericAllocationHandle, size_t, CUdeviceptr, size_t,         \
      unsigned long long)                                                                          \
    X(MulticastUnbind, 12010, CUmemGenericAllocationHandle, CUdevice, size_t, size_t)              \
    X(StreamCreate, 2000, CUstream *, unsigned)                                                    \
    X(StreamCreateWithPriority, 5050, CUstream *, unsigned, int)                                   \
    X(StreamDestroy, 4000, CUstream)                                                               \
    X(StreamQuery, 2000, CUstream)                                                                 \
    X(StreamSynchronize, 2000, CUstream)                                                           \
    X(StreamWaitEvent, 3020, CUstream, CUevent, unsigned)                                          \
    X(StreamGetCtx, 9020, CUstream, CUcontext *)                                                   \
    X(StreamGetId, 12000, CUstream, unsigned long long *)                                          \
    X(StreamWriteValue32, 11070, CUstream, CUdeviceptr, uint32_t, unsigned)                        \
    X(StreamWriteValue64, 11070, CUstream, CUdeviceptr, uint64_t, unsigned)                        \
    X(StreamWaitValue32, 11070, CUstream, CUdeviceptr, uint32_t, unsigned)                         \
    X(StreamWaitValue64, 11070, CUstream, CUdeviceptr, uint64_t, unsigned)                         \
    X(StreamBatchMemOp, 11070, CUstream, unsigned, CUstreamBatchMemOpParams *, unsigned)           \
    X(EventCreate, 2000, CUevent *, unsigned)                                                      \
    X(EventDestroy, 4000, CUevent)                                                                 \
    X(EventRecord, 2000, CUevent, CUstream)                                                        \
    X(EventRecordWithFlags, 11010, CUevent, CUstream, unsigned)                                    \
    X(EventQuery, 2000, CUevent)                                                                   \
    X(EventSynchronize, 2000, CUevent)                                                             \
    X(EventElapsedTime, 2000, float *, CUevent, CUevent)                                           \
    X(StreamBeginCapture, 10010, CUstream, CUstreamCaptureMode)                                    \
    X(StreamEndCapture, 10000, CUstream, CUgraph *)                                                \
    X(StreamIsCapturing, 10000, CUstream, CUstreamCaptureStatus *)                                 \
    X(StreamGetCaptureInfo, 11030, CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *,       \
      const CUgraphNode **, size_t *)                                                              \
    X(StreamUpdateCaptureDependencies, 11030, CUstream, CUgraphNode *, size_t, unsigned)           \
    X(ThreadExchangeStreamCaptureMode, 10010, CUstreamCaptureMode *)                               \
    X(GraphInstantiateWithFlags, 11040, CUgraphExec *, CUgraph, unsigned long long)                \
    X(GraphAddEventRecordNode, 11010, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,         \
      CUevent)                                                                                     \
    X(GraphAddEventWaitNode, 11010, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUevent)  \
    X(GraphAddKernelNode, 10000, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,              \
      const CUDA_KERNEL_NODE_PARAMS_v1 *)                                                          \
    X(GraphKernelNodeSetParams, 10000, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1 *)            \
    X(GraphUpload, 11010, CUgraphExec, CUstream)                                                   \
    X(GraphAddDependencies, 10000, CUgraph, const CUgraphNode *, const CUgraphNode *, size_t)      \
    X(GraphRemoveDependencies, 10000, CUgraph, const CUgraphNode *, const CUgraphNode *, size_t)   \
    X(GraphGetNodes, 10000, CUgraph, CUgraphNode *, size_t *)                                      \
    X(GraphLaunch, 10000, CUgraphExec, CUstream)                                                   \
    X(GraphExecDestroy, 10000, CUgraphExec)                                                        \
    X(GraphDestroy, 10000, CUgraph)                                                                \
    X(UserObjectCreate, 11030, CUuserObject *, void *, CUhostFn, unsigned, unsigned)               \
    X(UserObjectRelease, 11030, CUuserObject, unsigned)                                            \
    X(GraphRetainUserObject, 11030, CUgraph, CUuserObject, unsigned, unsigned)                     \
    X(ModuleLoadData, 2000, CUmodule *, const void *)                                              \
    X(ModuleGetLoadingMode, 11070, CUmoduleLoadingMode *)                                          \
    X(ModuleUnload, 2000, CUmodule)                                                                \
    X(ModuleGetFunction, 2000, CUfunction *, CUmodule, const char *)                               \
    X(FuncGetAttribute, 2020, int *, CUfunction_attribute, CUfunction)                             \
    X(FuncSetAttribute, 9000, CUfunction, CUfunction_attribute, int)                               \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050, int *, CUfunction, int, size_t)             \
    X(LaunchKernel, 4000, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
      unsigned, CUstream, void **, void **)                                                        \
    X(LaunchKernelEx, 11060, const CUlaunchConfig *, CUfunction, void **, void **)                 \
    X(LaunchHostFunc, 10000, CUstream, CUhostFn, void *)

#define SW_CUDA_CONSTANTS(X)                                                 \
    X(CUDA_SUCCESS, 0)                                                       \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                           \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                           \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                         \
    X(CUDA_ERROR_DEINITIALIZED, 4)                                           \
    X(CUDA_ERROR_NO_DEVICE, 100)                                             \
    X(CUDA_ERROR_INVALID_DEVICE, 101)                                        \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)                                       \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                     \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                                        \
    X(CUDA_ERROR_NOT_FOUND, 500)                                             \
    X(CUDA_ERROR_NOT_READY, 600)                                             \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                       \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                           \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)                        \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                         \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                            \
    X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)                            \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                          \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                          \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                      \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                      \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)             \
    X(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED, 86)                  \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91)       \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 122)                \
    X(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 100) \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)          \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103)  \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                    \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)      \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)         \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)              \
    X(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                            \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 128)                 \
    X(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 132)                          \
    X(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 2)                           \
    X(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 3)                    \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                       \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                   \
    X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                \
    X(CU_POINTER_ATTRIBUTE_HOST_POINTER, 4)                                  \
    X(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                                   \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                     \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                    \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                   \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                             \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                   \
    X(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, 14)                         \
    X(CU_MEMORYTYPE_HOST, 1)                                                 \
    X(CU_MEMORYTYPE_DEVICE, 2)                                               \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                           \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                          \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                                        \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                                       \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                 \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                      \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                        \
    X(CU_MEM_HANDLE_TYPE_NONE, 0)                                            \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                           \
    X(CU_MEM_HANDLE_TYPE_FABRIC, 8)                                          \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                 \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                   \
    X(CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, 1)                               \
    X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                                \
    X(CU_MULTICAST_GRANULARITY_MINIMUM, 0)                                   \
    X(CU_MULTICAST_GRANULARITY_RECOMMENDED, 1)                               \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)                 \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                         \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES, 200)                   \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                        \
    X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                         \
    X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES, 200)                   \
    X(CU_STREAM_DEFAULT, 0)                                                  \
    X(CU_STREAM_NON_BLOCKING, 1)                                             \
    X(CU_STREAM_WAIT_VALUE_GEQ, 0)                                           \
    X(CU_STREAM_WAIT_VALUE_EQ, 1)                                            \
    X(CU_STREAM_MEM_OP_WAIT_VALUE_64, 4)                                     \
    X(CU_STREAM_MEM_OP_WRITE_VALUE_64, 5)                                    \
    X(CU_EVENT_DEFAULT, 0)                                                   \
    X(CU_EVENT_DISABLE_TIMING, 2)                                            \
    X(CU_EVENT_RECORD_EXTERNAL, 1)                                           \
    X(CU_EVENT_WAIT_EXTERNAL, 1)                                             \
    X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                      \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                     \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                      \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                    \
    X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)                               \
    X(CU_STREAM_ADD_CAPTURE_DEPENDENCIES, 0)                                 \
    X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                                 \
    X(CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 10)                               \
    X(CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE, 1)                                   \
    X(CU_MODULE_LAZY_LOADING, 2)                                             \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                  \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                          \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                            \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                         \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)

#ifndef CUDA_VERSION

#define SW_CUDA_CONSTANT(name, value) name = value,
enum { SW_CUDA_CONSTANTS(SW_CUDA_CONSTANT) };

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef unsigned CUresult, CUdevice_attribute, CUdevice_P2PAttribute, CUpointer_attribute,
    CUmemAllocationGranularity_flags, CUmemAllocationHandleType, CUmemRangeHandleType,
    CUmulticastGranularity_flags, CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope,
    CUstreamCaptureMode, CUstreamCaptureStatus, CUfunction_attribute, CUmoduleLoadingMode;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUuserObject_st *CUuserObject;
typedef void (*CUhostFn)(void *);

typedef struct {
    char bytes[16];
} CUuuid;

typedef struct {
    char reserved[64];
} CUipcMemHandle;

typedef struct {
    unsigned char data[64];
} CUmemFabricHandle;

typedef struct {
    unsigned type;
    int id;
} CUmemLocation;

typedef struct {
    unsigned type;
    CUmemAllocationHandleType requestedHandleTypes;
    CUmemLocation location;
    void *win32HandleMetaData;
    struct {
        unsigned char compressionType, gpuDirectRDMACapable;
        unsigned short usage;
        unsigned char reserved[4];
    } allocFlags;
} CUmemAllocationProp;

typedef struct {
    CUmemLocation location;
    unsigned flags;
} CUmemAccessDesc;

typedef struct {
    unsigned numDevices;
    size_t size;
    unsigned long long handleTypes, flags;
} CUmulticastObjectProp;

typedef struct {
    unsigned id;
    union {
        uint64_t pad[8];
        unsigned memSyncDomain;
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
} CUDA_KERNEL_NODE_PARAMS_v1;

typedef union {
    struct {
        unsigned operation;
        CUdeviceptr address;
        uint64_t value64;
        unsigned flags;
    } waitValue, writeValue;
    uint64_t pad[6];
} CUstreamBatchMemOpParams;

#endif
#endif
