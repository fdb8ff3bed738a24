/* What NVML knows of how GPUs are wired. It sees those too that CUDA_VISIBLE_DEVICES hides. It is
 * loaded when first needed, and GPUs are named by their PCI bus ids. */
#ifndef SW_GPU_DRIVER_NVML_H
#define SW_GPU_DRIVER_NVML_H

#include "base/settings.h"

/* GPUs with the same one reach each other over NVLink, also between nodes. Zeroed, there is none.
 */
typedef struct {
    unsigned char cluster[16];
    uint32_t id;
} sw_clique;

sw_clique sw_nvml_clique(const char *bus_id);

/* For two GPUs of this node. False if NVML is missing, or does not know both. */
bool sw_nvml_distance(const char *from, const char *to, sw_p2p_level *distance);

#endif
