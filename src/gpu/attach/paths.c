/* Finding how the ranks' GPUs reach each other: their peer-access domains, multicast and GPUDirect.
 */
#include "gpu/attach/paths.h"

#include "gpu/driver/nvml.h"

#include <stdlib.h>
#include <string.h>

static bool is_same_clique(const sw_clique *a, const sw_clique *b)
{
    return !memcmp(a, b, sizeof *a);
}

/* A node whose GPUs are not all in one clique stays by itself. `first` is by node. */
static void find_families(const sw_topology *topology, sw_clique *cliques, int *first,
                          sw_domain_candidate *candidates)
{
    for (int rank = topology->size; rank--;)
        first[topology->node[rank]] = rank;
    for (int rank = 0; rank < topology->size; rank++)
        if (!is_same_clique(&cliques[rank], &cliques[first[topology->node[rank]]]))
            cliques[first[topology->node[rank]]] = (sw_clique){ 0 };
    for (int rank = 0; rank < topology->size; rank++) {
        int own = first[topology->node[rank]], family = own;

        if (own == rank && !is_same_clique(&cliques[own], &(sw_clique){ 0 }))
            for (int node = 0; node < topology->node_count; node++)
                if (first[node] < family && is_same_clique(&cliques[first[node]], &cliques[own]))
                    family = first[node];
        candidates[rank].family = own == rank ? family : candidates[own].family;
    }
}

/* `latest` is by family. */
static void cut_batches(sw_domain_candidate *candidates, int n, int *latest)
{
    for (int rank = 0; rank < n; rank++) {
        sw_domain_candidate *own = &candidates[rank];
        const sw_domain_candidate *previous =
            own->family == rank ? NULL : &candidates[latest[own->family]];
        bool follows = previous && previous->place + 1 < SW_GPU_MAX_DOMAIN;

        own->place = follows ? previous->place + 1 : 0;
        own->batch = follows ? previous->batch : rank;
        latest[own->family] = rank;
    }
}

static void set_spans_nodes(sw_gpu *gpu)
{
    gpu->spans_nodes = false;
    for (int rank = 0; rank < gpu->fabric->size; rank++)
        gpu->spans_nodes |= sw_is_domain_peer(gpu, rank) && !sw_gpu_same_node(gpu, rank);
}

/* Collective. `candidates` is NULL if there was no memory for it. */
static sw_status propose_domains(const sw_gpu_hold *hold, sw_domain_candidate *candidates)
{
    const sw_topology *topology = &hold->group->topology;
    const sw_gpu_properties *own = &hold->gpu->properties[hold->group->fabric.rank];
    sw_clique *cliques = calloc((size_t)topology->size, sizeof *cliques), clique = { 0 };
    int *scratch = calloc((size_t)topology->size, sizeof *scratch);
    bool allocated = candidates && cliques && scratch;

    if (topology->node_count > 1 && hold->group->settings.mnnvl && own->vmm)
        clique = sw_nvml_clique(own->bus_id);
    sw_status status = sw_group_all_gather(hold->group, allocated ? SW_OK : sw_fail_memory("a GPU"),
                                           &clique, cliques, sizeof clique);
    if (!status && allocated) {
        find_families(topology, cliques, scratch, candidates);
        cut_batches(candidates, topology->size, scratch);
        for (int rank = 0; rank < topology->size; rank++)
            hold->gpu->properties[rank].domain = candidates[rank].batch;
        set_spans_nodes(hold->gpu);
    }
    free(cliques);
    free(scratch);
    return status;
}

/* Each rank joins the first domain of its batch in which it and every member map each other. */
static void settle_batch(sw_gpu_properties *properties, const sw_domain_candidate *candidates,
                         const int *batch, int count)
{
    for (int i = 0; i < count; i++) {
        bool refusing[SW_GPU_MAX_DOMAIN] = {
            false
        }; /* domains, by the place of their first rank */
        int leader = 0;

        for (int j = 0; j < i; j++)
            if (sw_refusal_between(&candidates[batch[i]], &candidates[batch[j]]))
                refusing[candidates[properties[batch[j]].domain].place] = true;
        while (leader < i &&
               (properties[batch[leader]].domain != batch[leader] || refusing[leader]))
            leader++;
        properties[batch[i]].domain = batch[leader];
    }
}

static void settle_domains(sw_gpu *gpu, const sw_domain_candidate *candidates)
{
    for (int first = 0; first < gpu->fabric->size; first++) {
        int batch[SW_GPU_MAX_DOMAIN], count = 0;

        for (int rank = first; !candidates[first].place && rank < gpu->fabric->size; rank++)
            if (candidates[rank].batch == first)
                batch[count++] = rank;
        settle_batch(gpu->properties, candidates, batch, count);
    }
    set_spans_nodes(gpu);
}

static sw_status find_domains(const sw_gpu_hold *hold)
{
    sw_domain_candidate *candidates = calloc((size_t)hold->group->fabric.size, sizeof *candidates);
    sw_status status = propose_domains(hold, candidates);

    if (!status && candidates && !(status = sw_gpu_probe_peers(hold, candidates))) {
        settle_domains(hold->gpu, candidates);
        sw_gpu_report_paths(hold, candidates);
    }
    free(candidates);
    return status;
}

/* NVSwitch takes each GPU once, and a NIC is used by all ranks or by none. One domain needs none.
 */
static void settle_features(sw_gpu *gpu)
{
    int n = gpu->fabric->size;
    sw_gpu_properties *properties = gpu->properties;
    bool gpudirect = true;

    gpu->one_domain = true;
    for (int rank = 0; rank < n; rank++) {
        sw_gpu_properties *each = &properties[rank];
        int members = 0;

        for (int other = 0; other < n; other++) {
            each->sharers += !memcmp(each->uuid, properties[other].uuid, sizeof each->uuid);
            members += each->domain == properties[other].domain;
        }
        properties[each->domain].multicast &= each->multicast && each->sharers == 1 && members > 1;
        gpudirect &= each->gpudirect;
        gpu->one_domain &= each->domain == 0;
    }
    for (int rank = 0; rank < n; rank++) {
        properties[rank].multicast = properties[properties[rank].domain].multicast;
        properties[rank].gpudirect = gpudirect && !gpu->one_domain;
    }
}

/* Only a registration shows whether the kernel's modules let the NIC at this GPU. */
static sw_status probe_nics(const sw_gpu_hold *hold)
{
    sw_gpu *gpu = hold->gpu;
    sw_window *direct = NULL;
    sw_status status = SW_OK;

    if (gpu->properties[0].gpudirect)
        status = sw_gpu_register(hold, &(sw_part){ gpu->control.base, gpu->control.size }, 1,
                                 SW_READ_BY_OWNER, &direct);
    for (int rank = 0; rank < gpu->fabric->size; rank++)
        gpu->properties[rank].gpudirect = direct != NULL;
    sw_host_window_close(hold->group, direct);
    return status;
}

sw_status sw_gpu_find_paths(const sw_gpu_hold *hold)
{
    sw_status status = find_domains(hold);

    if (status)
        return status;
    settle_features(hold->gpu);
    return probe_nics(hold);
}
