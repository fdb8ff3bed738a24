/* The part of NVML's binary interface that we use, as nvml.h of CUDA 13 has it. */
#ifndef SW_GPU_DRIVER_NVML_ABI_H
#define SW_GPU_DRIVER_NVML_ABI_H

/* X(name without "nvml", whether a driver for CUDA 12 may lack it, parameters...) */
#define SW_NVML_FUNCTIONS(X)                                                          \
    X(Init_v2, false, void)                                                           \
    X(DeviceGetHandleByPciBusId_v2, false, const char *, nvmlDevice_t *)              \
    X(DeviceGetP2PStatus, false, nvmlDevice_t, nvmlDevice_t, unsigned, unsigned *)    \
    X(DeviceGetTopologyCommonAncestor, false, nvmlDevice_t, nvmlDevice_t, unsigned *) \
    X(DeviceGetGpuFabricInfoV, true, nvmlDevice_t, nvmlGpuFabricInfo_v2_t *)

enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
    NVML_P2P_CAPS_INDEX_NVLINK = 2,
    NVML_P2P_STATUS_OK = 0,
    NVML_P2P_STATUS_NOT_SUPPORTED = 5,
    NVML_TOPOLOGY_SINGLE = 10,
    NVML_TOPOLOGY_MULTIPLE = 20,
    NVML_TOPOLOGY_NODE = 40,
    NVML_TOPOLOGY_SYSTEM = 50,
    NVML_GPU_FABRIC_STATE_COMPLETED = 3,
};

typedef unsigned nvmlReturn_t;
typedef struct nvmlDevice_st *nvmlDevice_t;

typedef struct {
    unsigned version;
    unsigned char clusterUuid[16];
    nvmlReturn_t status;
    unsigned cliqueId;
    unsigned char state;
    unsigned healthMask;
} nvmlGpuFabricInfo_v2_t;

#define SW_NVML_FABRIC_INFO_V2 (2u << 24 | (unsigned)sizeof(nvmlGpuFabricInfo_v2_t))

#endif
