/* The wiring of the simulated GPUs, and the part of NVML that tells of it. */
#include "topology.h"

#include "src/gpu/driver/nvml_abi.h"

/* For each GPU a letter, which those in one group share. '-' is in none. */
typedef char grouping[GPUSIM_MAX_DEVICES];

static grouping nvlink, switches, sockets, cliques;

/* The last letter stands for all further GPUs. */
static void read_grouping(grouping groups, const char *name, const char *usual)
{
    const char *text = getenv(name);

    text = text && *text ? text : usual;
    for (int device = 0; device < GPUSIM_MAX_DEVICES; device++, text += text[1] != '\0')
        groups[device] = *text;
}

void topology_start(void)
{
    read_grouping(nvlink, "GPUSIM_NVLINK", "a");
    read_grouping(switches, "GPUSIM_PCIE_SWITCHES", "a");
    read_grouping(sockets, "GPUSIM_SOCKETS", "a");
    read_grouping(cliques, "GPUSIM_CLIQUES", "-");
}

static bool joins(const grouping groups, int a, int b)
{
    return a == b || (groups[a] != '-' && groups[a] == groups[b]);
}

uint32_t this_node(void)
{
    uint32_t hash = 0;

    for (const char *at = getenv("SW_HOST_ID"); at && *at; at++)
        hash = hash * 257 + (unsigned char)*at;
    return hash;
}

bool nvlink_joins(int a, int b)
{
    return joins(nvlink, a, b);
}

bool can_reach(int device, const backing_name *memory)
{
    int owner = memory->physical_device;

    if (memory->multicast || owner == device)
        return true;
    return machine.peer_access && (memory->node == this_node() || joins(cliques, device, owner));
}

/* As where an IOMMU or ACS takes what leaves a PCIe switch. */
bool drops_stores(int device, const backing_name *memory)
{
    int owner = memory->physical_device;

    return machine.drop_stores && owner >= 0 && !joins(nvlink, device, owner) &&
           !joins(switches, device, owner);
}

/* A device's handle is its place in `nvlink`. */
static int device_of(nvmlDevice_t handle)
{
    return (int)((char *)handle - nvlink);
}

#pragma GCC visibility push(default)

#define DECLARE(name, optional, ...) nvmlReturn_t nvml##name(__VA_ARGS__);
SW_NVML_FUNCTIONS(DECLARE)

nvmlReturn_t nvmlInit_v2(void)
{
    return cuInit(0) || !machine.nvml ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *handle)
{
    const char *bus = strchr(id, ':');
    long device = bus ? strtol(bus + 1, NULL, 16) - FIRST_BUS : -1;

    if (device < 0 || device >= GPUSIM_MAX_DEVICES)
        return NVML_ERROR_NOT_FOUND;
    *handle = (nvmlDevice_t)&nvlink[device];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, unsigned index,
                                    unsigned *status)
{
    bool works = machine.peer_access &&
                 (index != NVML_P2P_CAPS_INDEX_NVLINK || nvlink_joins(device_of(a), device_of(b)));

    *status = works ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, unsigned *level)
{
    *level = !joins(sockets, device_of(a), device_of(b))   ? NVML_TOPOLOGY_SYSTEM
             : joins(switches, device_of(a), device_of(b)) ? NVML_TOPOLOGY_SINGLE
                                                           : NVML_TOPOLOGY_NODE;
    return NVML_SUCCESS;
}

/* A GPU on an NVSwitch that joins no other node reports a cluster of zeros. */
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t handle, nvmlGpuFabricInfo_v2_t *info)
{
    char clique = cliques[device_of(handle)];

    if (info->version != SW_NVML_FABRIC_INFO_V2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *info = (nvmlGpuFabricInfo_v2_t){ info->version, .state = NVML_GPU_FABRIC_STATE_COMPLETED };
    if (clique != '-') {
        memcpy(info->clusterUuid, "gpusim cluster", sizeof "gpusim cluster");
        info->cliqueId = (unsigned char)clique;
    }
    return NVML_SUCCESS;
}

#pragma GCC visibility pop
