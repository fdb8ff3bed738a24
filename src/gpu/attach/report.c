/* Telling the user which GPUs take a slower path than they might, and why.
 *
 * A communicator's first rank speaks for all. A program may make dozens of communicators, so a
 * process warns of each reason once. What a setting has asked for is no warning.
 */
#include "gpu/attach/paths.h"

#include <stdio.h>

enum { NO_NETWORK = SW_NUM_REFUSALS, NO_GPUDIRECT, NUM_REASONS };

static const char *const reasons[SW_NUM_REFUSALS] = {
    [SW_REFUSED_BY_SETTING] = "SW_P2P_DISABLE, SW_P2P_LEVEL or SW_TRANSPORTS turns peer access off",
    [SW_REFUSED_BY_DRIVER] = "the driver reports no peer access between them",
    [SW_REFUSED_BY_LEVEL] = "they are farther apart than SW_P2P_LEVEL allows",
    [SW_REFUSED_BY_DISTANCE] =
        "PCIe between them crosses a CPU; SW_P2P_LEVEL=sys tries it all the same",
    [SW_REFUSED_UNKNOWN_DISTANCE] =
        "NVML (libnvidia-ml.so.1) does not tell their distance; SW_P2P_LEVEL=sys ignores it",
    [SW_REFUSED_MAPPING] =
        "one cannot map the other's memory; SW_DEBUG=info gives the driver's error",
    [SW_REFUSED_LOST_STORE] =
        "a store from one to the other did not arrive; check the IOMMU and PCIe ACS",
    [SW_REFUSED_BY_IMEX] =
        "fabric handles do not work; check nvidia-imex and its channels, or set SW_MNNVL=0",
    [SW_REFUSED_BY_OTHERS] = "one of them cannot map all GPUs of the other's domain",
    [SW_REFUSED_TOO_MANY] = "a domain holds at most 72 ranks",
};

_Static_assert(SW_GPU_MAX_DOMAIN == 72, "it is in a message");

static sw_log_level level_for(int reason, bool asked_for)
{
    static atomic_bool warned[NUM_REASONS];

    return asked_for || atomic_exchange(&warned[reason], true) ? SW_LOG_INFO : SW_LOG_WARN;
}

static sw_refusal reason_between(const sw_domain_candidate *a, const sw_domain_candidate *b)
{
    if (a->batch != b->batch)
        return SW_REFUSED_TOO_MANY;
    return sw_refusal_between(a, b) ? sw_refusal_between(a, b) : SW_REFUSED_BY_OTHERS;
}

/* `a` and `b` are the first of `count` pairs. */
static void report_pairs(const sw_gpu *gpu, int reason, int a, int b, int count)
{
    bool on_one_node = gpu->properties[a].node == gpu->properties[b].node;
    char more[32] = "";

    if (count > 1)
        snprintf(more, sizeof more, " (one of %d such pairs)", count);
    sw_log(level_for(reason, reason == SW_REFUSED_BY_SETTING || reason == SW_REFUSED_BY_LEVEL),
           "the GPUs of ranks %d and %d%s %s, since %s", sw_job_rank(gpu->fabric, a),
           sw_job_rank(gpu->fabric, b), more,
           on_one_node ? "are staged through host memory" : "use the network and not NVLink",
           reasons[reason]);
}

static void report_refusals(const sw_gpu *gpu, const sw_domain_candidate *candidates)
{
    const sw_gpu_properties *properties = gpu->properties;
    struct {
        int first, second, count;
    } pairs[SW_NUM_REFUSALS] = { 0 };

    for (int b = 0; b < gpu->fabric->size; b++)
        for (int a = candidates[b].family; a < b; a++) {
            if (candidates[a].family != candidates[b].family ||
                properties[a].domain == properties[b].domain)
                continue;
            sw_refusal reason = reason_between(&candidates[a], &candidates[b]);

            if (!pairs[reason].count++) {
                pairs[reason].first = a;
                pairs[reason].second = b;
            }
        }
    for (int reason = 0; reason < SW_NUM_REFUSALS; reason++)
        if (pairs[reason].count)
            report_pairs(gpu, reason, pairs[reason].first, pairs[reason].second,
                         pairs[reason].count);
}

/* A registration that fails is reported where it does. */
static void report_network(const sw_gpu *gpu, const sw_settings *settings)
{
    const sw_fabric *fabric = gpu->fabric;
    int lacking = 0, far = 0;

    while (lacking < fabric->size && gpu->properties[lacking].gpudirect)
        lacking++;
    while (far < fabric->size && (sw_gpu_same_node(gpu, far) || !gpu->properties[far].domain))
        far++;
    if (lacking == fabric->size || far == fabric->size)
        return;
    if (!sw_gpu_network(fabric))
        sw_log(level_for(NO_NETWORK, !settings->gpudirect),
               "GPU memory is staged through the host between nodes, since the transport %s has no "
               "GPUDirect here; SW_GPUDIRECT=0 asks for that",
               fabric->links[far].port->name);
    else
        sw_log(level_for(NO_GPUDIRECT, !settings->gpudirect),
               "GPU memory is staged through the host between nodes, since rank %d has "
               "SW_GPUDIRECT=0, or a GPU or NIC without GPUDirect RDMA",
               sw_job_rank(fabric, lacking));
}

void sw_gpu_report_paths(const sw_gpu_hold *hold, const sw_domain_candidate *candidates)
{
    if (hold->gpu->fabric->rank)
        return;
    report_refusals(hold->gpu, candidates);
    report_network(hold->gpu, &hold->group->settings);
}
