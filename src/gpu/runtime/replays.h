/* Graph replays in the call log, the trace and the statistics. A replay does not pass through the
 * host. So a graph that holds calls gets one more node, a kernel of one thread, which follows the
 * last of them and writes to host memory. */
#ifndef SW_GPU_RUNTIME_REPLAYS_H
#define SW_GPU_RUNTIME_REPLAYS_H

#include "core/group.h"
#include "gpu/driver/driver.h"
#include "gpu/memory/pinned.h"

typedef struct {
    sw_pinned log;
    CUfunction kernel;
    uint64_t count, calls; /* that the host has seen; under the progress lock */
} sw_replays;

/* One graph's node. Zeroed, it has yet to be made. */
typedef struct {
    CUgraphNode node;
    uint64_t calls, first_number;
} sw_replay_node;

/* These four need the GPU's context. */
sw_status sw_replays_open(sw_replays *replays);
void sw_replays_close(sw_replays *replays);

sw_status sw_replay_node_add(const sw_replays *replays, sw_replay_node *node, CUgraph graph,
                             const CUgraphNode *after, size_t count);

/* The graph has got `calls` more, at a time when the next collective was call `number`. */
sw_status sw_replay_node_count(const sw_replays *replays, sw_replay_node *node, uint64_t calls,
                               uint64_t number);

/* With the progress lock held: record the replays that have ended since the last time. */
void sw_replays_collect(sw_replays *replays, sw_rank_group *group);

#endif
