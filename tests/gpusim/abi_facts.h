/* The numbers that src/gpu/driver/abi.h and cuda.h must agree on. Include one of those first. */
#ifndef GPUSIM_ABI_FACTS_H
#define GPUSIM_ABI_FACTS_H

#include "gpu/driver/abi.h"

typedef struct {
    const char *name;
    size_t value;
} fact;

extern const fact our_facts[];

#define FACT(value, ...) { #value, (size_t)(value) },
#define TYPE(type) FACT(sizeof(type)) FACT(_Alignof(type))
#define FIELD(type, field) \
    FACT(offsetof(type, field)) FACT(sizeof(__typeof__(((type *)0)->field)[1]))

/* clang-format off */
#define FACTS \
    SW_CUDA_CONSTANTS(FACT) FACT(CU_STREAM_LEGACY) FACT(CU_STREAM_PER_THREAD) \
    TYPE(CUresult) TYPE(CUdevice) TYPE(CUdeviceptr) TYPE(CUmemGenericAllocationHandle) \
    TYPE(CUuuid) TYPE(CUipcMemHandle) TYPE(CUstreamCaptureMode) TYPE(CUstreamCaptureStatus) \
    TYPE(CUpointer_attribute) TYPE(CUmemFabricHandle) \
    TYPE(CUmemLocation) FIELD(CUmemLocation, type) FIELD(CUmemLocation, id) \
    TYPE(CUmemAllocationProp) FIELD(CUmemAllocationProp, type) \
    FIELD(CUmemAllocationProp, requestedHandleTypes) FIELD(CUmemAllocationProp, location) \
    FIELD(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable) \
    TYPE(CUstreamBatchMemOpParams) FIELD(CUstreamBatchMemOpParams, waitValue.address) \
    FIELD(CUstreamBatchMemOpParams, waitValue.value64) \
    FIELD(CUstreamBatchMemOpParams, waitValue.flags) \
    FIELD(CUstreamBatchMemOpParams, writeValue.address) \
    FIELD(CUstreamBatchMemOpParams, writeValue.value64) \
    TYPE(CUlaunchAttribute) FIELD(CUlaunchAttribute, id) \
    FIELD(CUlaunchAttribute, value.memSyncDomain) \
    TYPE(CUlaunchConfig) FIELD(CUlaunchConfig, blockDimX) FIELD(CUlaunchConfig, sharedMemBytes) \
    FIELD(CUlaunchConfig, hStream) FIELD(CUlaunchConfig, attrs) FIELD(CUlaunchConfig, numAttrs) \
    TYPE(CUDA_KERNEL_NODE_PARAMS_v1) FIELD(CUDA_KERNEL_NODE_PARAMS_v1, blockDimX) \
    FIELD(CUDA_KERNEL_NODE_PARAMS_v1, kernelParams) \
    TYPE(CUmemAccessDesc) FIELD(CUmemAccessDesc, location) FIELD(CUmemAccessDesc, flags) \
    TYPE(CUmulticastObjectProp) FIELD(CUmulticastObjectProp, numDevices) \
    FIELD(CUmulticastObjectProp, size) FIELD(CUmulticastObjectProp, handleTypes) \
    FIELD(CUmulticastObjectProp, flags)
/* clang-format on */

#endif
