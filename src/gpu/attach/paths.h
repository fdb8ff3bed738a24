/* Finding how the ranks' GPUs reach each other. */
#ifndef SW_GPU_ATTACH_PATHS_H
#define SW_GPU_ATTACH_PATHS_H

#include "gpu/windows/windows.h"

/* Collective. Complete the GPUs' properties, of which each rank has given its own. */
sw_status sw_gpu_find_paths(const sw_gpu_hold *hold);

/* ---- Its steps ---- */

/* Why two ranks that might be in one domain are not. */
typedef enum {
    SW_NOT_REFUSED,
    SW_REFUSED_BY_SETTING,
    SW_REFUSED_BY_DRIVER,
    SW_REFUSED_BY_LEVEL, /* that the user has set */
    SW_REFUSED_BY_DISTANCE,
    SW_REFUSED_UNKNOWN_DISTANCE,
    SW_REFUSED_MAPPING,
    SW_REFUSED_LOST_STORE,
    SW_REFUSED_BY_IMEX,
    SW_REFUSED_BY_OTHERS,
    SW_REFUSED_TOO_MANY,
    SW_NUM_REFUSALS,
    SW_STORE_UNCHECKED = SW_NUM_REFUSALS, /* only while probing */
} sw_refusal;

/* A rank in the search for domains. Those of a node, or of a clique of nodes, are a family. That is
 * cut into batches no larger than a domain, within which ranks try to map each other. */
typedef struct {
    int32_t family, batch;               /* the lowest rank of each */
    int32_t place;                       /* in the batch */
    uint8_t refusals[SW_GPU_MAX_DOMAIN]; /* of the peer at each place */
} sw_domain_candidate;

/* For two ranks of a batch. */
static inline sw_refusal sw_refusal_between(const sw_domain_candidate *a,
                                            const sw_domain_candidate *b)
{
    return a->refusals[b->place] ? a->refusals[b->place] : b->refusals[a->place];
}

/* Collective, with each batch as a domain. Fill in all ranks' refusals, and gpu->atomics. */
sw_status sw_gpu_probe_peers(const sw_gpu_hold *hold, sw_domain_candidate *candidates);

/* Once the domains are settled: say which peers take a slower path than they might, and why. */
void sw_gpu_report_paths(const sw_gpu_hold *hold, const sw_domain_candidate *candidates);

#endif
