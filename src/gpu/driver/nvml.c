/* The one place that opens NVML. */
#include "gpu/driver/nvml.h"

#include "base/loader.h"
#include "gpu/driver/nvml_abi.h"

#include <string.h>

#define MEMBER(name, optional, ...) nvmlReturn_t (*name)(__VA_ARGS__);
static struct {
    SW_NVML_FUNCTIONS(MEMBER)
} nvml;

static bool started;

static void start(void)
{
#define SYMBOL(name, optional, ...) { "nvml" #name, NULL, &nvml.name, optional },
    static const sw_symbol symbols[] = { SW_NVML_FUNCTIONS(SYMBOL){ NULL } };
    static sw_library library = { "libnvidia-ml.so.1", "libnvidia-ml1", symbols };

    started = !sw_library_load(&library) && !nvml.Init_v2();
}

static bool find(const char *bus_id, nvmlDevice_t *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start);
    return started && !nvml.DeviceGetHandleByPciBusId_v2(bus_id, device);
}

sw_clique sw_nvml_clique(const char *bus_id)
{
    nvmlGpuFabricInfo_v2_t info = { SW_NVML_FABRIC_INFO_V2 };
    sw_clique clique = { 0 };
    nvmlDevice_t device;

    /* An NVSwitch that joins no other node gives a cluster of zeros, with any id. */
    if (find(bus_id, &device) && nvml.DeviceGetGpuFabricInfoV &&
        !nvml.DeviceGetGpuFabricInfoV(device, &info) &&
        info.state == NVML_GPU_FABRIC_STATE_COMPLETED && !info.status &&
        memcmp(info.clusterUuid, clique.cluster, sizeof clique.cluster) != 0) {
        memcpy(clique.cluster, info.clusterUuid, sizeof clique.cluster);
        clique.id = info.cliqueId;
    }
    return clique;
}

bool sw_nvml_distance(const char *from, const char *to, sw_p2p_level *distance)
{
    unsigned nvlink, ancestor;
    nvmlDevice_t a, b;

    if (!find(from, &a) || !find(to, &b))
        return false;
    if (!nvml.DeviceGetP2PStatus(a, b, NVML_P2P_CAPS_INDEX_NVLINK, &nvlink) &&
        nvlink == NVML_P2P_STATUS_OK) {
        *distance = SW_P2P_NVL;
        return true;
    }
    if (nvml.DeviceGetTopologyCommonAncestor(a, b, &ancestor))
        return false;
    *distance = ancestor <= NVML_TOPOLOGY_SINGLE     ? SW_P2P_PIX
                : ancestor <= NVML_TOPOLOGY_MULTIPLE ? SW_P2P_PXB
                : ancestor <= NVML_TOPOLOGY_NODE     ? SW_P2P_PHB
                                                     : SW_P2P_SYS;
    return true;
}
