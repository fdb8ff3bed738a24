/* The node that reports a graph's replays, and reading its reports. */
#include "gpu/runtime/replays.h"

#include "base/numbers.h"
#include "base/served.h"
#include "gpu/driver/module.h"
#include "gpu/runtime/replay_log.h"

#include <inttypes.h>
#include <stdio.h>

extern const unsigned char sw_image_replays[];

/* A replay's signature has its entry for a count: the first number << 32 | the calls << 8. */
enum { KIND_ID = 3, MOST_CALLS = (1 << 24) - 1, LAP_MASK = (1 << SW_REPLAY_LAP_BITS) - 1 };

static sw_call_text format(const sw_signature_fields *call)
{
    unsigned calls = (uint32_t)call->count >> SW_REPLAY_LAP_BITS;
    sw_call_text result;

    snprintf(result.text, sizeof result.text,
             "replay %u, of a graph with %u call%s that was captured at call %" PRIu64,
             call->number, calls, calls == 1 ? "" : "s", call->count >> 32);
    return result;
}

static __attribute__((constructor)) void register_kind(void)
{
    static const sw_call_kind kind = { .id = KIND_ID, .format = format };

    sw_register_call_kind(&kind);
}

sw_status sw_replays_open(sw_replays *replays)
{
    sw_status status = sw_cuda_kernel(sw_image_replays, "sw_replay_kernel", &replays->kernel);

    return status ? status : sw_pinned_create(&replays->log, sizeof(sw_replay_log));
}

void sw_replays_close(sw_replays *replays)
{
    sw_pinned_release(&replays->log);
}

/* It makes the node if `graph` is given. */
static sw_status set_node(const sw_replays *replays, sw_replay_node *node, CUgraph graph,
                          const CUgraphNode *after, size_t count)
{
    sw_replay_parameters parameters = {
        .log = replays->log.device,
        .calls = node->calls,
        .entry = node->first_number << 32 | sw_min(node->calls, MOST_CALLS) << SW_REPLAY_LAP_BITS,
    };
    CUDA_KERNEL_NODE_PARAMS_v1 launch = {
        replays->kernel, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){ &parameters }
    };

    return graph ? SW_CU(GraphAddKernelNode, &node->node, graph, after, count, &launch)
                 : SW_CU(GraphKernelNodeSetParams, node->node, &launch);
}

sw_status sw_replay_node_add(const sw_replays *replays, sw_replay_node *node, CUgraph graph,
                             const CUgraphNode *after, size_t count)
{
    return set_node(replays, node, graph, after, count);
}

sw_status sw_replay_node_count(const sw_replays *replays, sw_replay_node *node, uint64_t calls,
                               uint64_t number)
{
    if (!node->calls)
        node->first_number = number;
    node->calls += calls;
    return set_node(replays, node, NULL, NULL, 0);
}

static void record(sw_rank_group *group, uint64_t number, uint64_t entry)
{
    const sw_fabric *fabric = &group->fabric;
    sw_call call = { .collective = SW_BARRIER,
                     .count = entry,
                     .on_stream = true,
                     .attributes = KIND_ID * SW_ATTRIBUTE_KIND };
    sw_header signature = sw_signature(&call, number);

    sw_call_log_add_unordered(group->sequence.log, signature);
    if (!fabric->trace)
        return;
    uint64_t now_ns = sw_fabric_time(fabric, sw_now_ns());
    sw_trace_add(fabric->trace, SW_TRACK_MESSAGES, now_ns, now_ns, "replay",
                 sw_signature_text(signature).text);
}

/* Replays whose entries have been overwritten are only counted. */
void sw_replays_collect(sw_replays *replays, sw_rank_group *group)
{
    sw_replay_log *log = replays->log.host;
    uint64_t count = SW_PINNED_LOAD(log->replays), calls = SW_PINNED_LOAD(log->calls);

    if (calls != replays->calls)
        sw_served_add(group->served, true, SW_SERVED_REPLAY, calls - replays->calls);
    replays->calls = calls;
    if (count - replays->count > SW_REPLAY_ENTRIES)
        replays->count = count - SW_REPLAY_ENTRIES;
    for (; replays->count < count; replays->count++) {
        uint64_t entry = SW_PINNED_LOAD(log->entries[replays->count % SW_REPLAY_ENTRIES]);

        if (!((entry ^ (replays->count / SW_REPLAY_ENTRIES + 1)) & LAP_MASK))
            record(group, replays->count + 1, entry);
        else if (replays->count + 1 == count)
            return; /* The entry is still on its way. */
    }
}
