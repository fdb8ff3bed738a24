/* The order of a communicator's kernels, kept with events. */
#include "gpu/runtime/launch.h"

#include "gpu/driver/module.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CAPTURES = 4 };

/* A capture that holds calls. Threads may have several under way. */
typedef struct {
    uint64_t id;
    CUevent last;       /* orders its calls among themselves */
    sw_replay_node end; /* the node after which the launcher's event is recorded, */
    CUgraphNode *tips;  /* and those that it follows */
    size_t tip_count;
} capture;

struct sw_launcher {
    unsigned max_blocks;
    bool mixing;
    const sw_replays *replays;
    atomic_bool has_captured;
    CUevent last; /* follows the latest call, be it in a graph's launch */
    CUevent link;
    capture captures[CAPTURES];
    unsigned oldest;
    CUstream sides[2][2];
};

sw_status sw_launcher_create(sw_launcher **launcher, const sw_replays *replays, unsigned max_blocks,
                             bool mixing)
{
    sw_launcher *made = *launcher = calloc(1, sizeof *made);

    if (!made)
        return sw_fail_memory("a launcher");
    made->max_blocks = max_blocks;
    made->mixing = mixing;
    made->replays = replays;
    sw_status status = SW_CU(EventCreate, &made->last, CU_EVENT_DISABLE_TIMING);
    if (!status)
        status = SW_CU(EventCreate, &made->link, CU_EVENT_DISABLE_TIMING);
    for (int i = 0; i < CAPTURES && !status; i++)
        status = SW_CU(EventCreate, &made->captures[i].last, CU_EVENT_DISABLE_TIMING);
    return status;
}

static void destroy_event(CUevent event)
{
    if (event)
        sw_cu.EventDestroy(event);
}

void sw_launcher_free(sw_launcher *launcher)
{
    if (!launcher)
        return;
    destroy_event(launcher->last);
    destroy_event(launcher->link);
    for (int i = 0; i < CAPTURES; i++) {
        destroy_event(launcher->captures[i].last);
        free(launcher->captures[i].tips);
    }
    for (int i = 0; i < 4; i++)
        if (launcher->sides[i / 2][i % 2])
            sw_cu.StreamDestroy(launcher->sides[i / 2][i % 2]);
    free(launcher);
}

unsigned sw_launcher_max_blocks(const sw_launcher *launcher)
{
    return launcher->max_blocks;
}

CUresult sw_launcher_query(const sw_launcher *launcher)
{
    return sw_cu.EventQuery(launcher->last);
}

bool sw_launcher_sees_all(const sw_launcher *launcher)
{
    return launcher->mixing || !launcher->has_captured;
}

/* It asks for no dependencies: the driver refuses that where the program's carry edge data. */
sw_status sw_launch_capture_of(void *stream, uint64_t *id)
{
    CUstreamCaptureStatus capturing;
    uint64_t theirs = 0;
    sw_status status = SW_CU(StreamGetCaptureInfo, stream, &capturing, &theirs, NULL, NULL, NULL);

    *id = !status && capturing == CU_STREAM_CAPTURE_STATUS_ACTIVE ? theirs + 1 : 0;
    if (!status && capturing == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return sw_fail(SW_ERR_USAGE, "the stream's graph capture was spoilt by an earlier error");
    return status;
}

static capture *find_capture(sw_launcher *launcher, uint64_t id)
{
    for (int i = 0; i < CAPTURES; i++)
        if (launcher->captures[i].id == id)
            return &launcher->captures[i];
    return NULL;
}

/* A stream's handle may be reused while its work still runs, so even the same one has to wait. */
sw_status sw_launch_begin(sw_launcher *launcher, void *stream, uint64_t id)
{
    if (!id)
        return SW_CU(StreamWaitEvent, stream, launcher->last, 0);
    const capture *known = find_capture(launcher, id);
    if (known)
        return SW_CU(StreamWaitEvent, stream, known->last, 0);
    return launcher->mixing ? SW_CU(StreamWaitEvent, stream, launcher->last, CU_EVENT_WAIT_EXTERNAL)
                            : SW_OK;
}

sw_status sw_launch_kernel(void *stream, const sw_launch *launch)
{
    return sw_cuda_launch(launch->function, launch->blocks, launch->threads, launch->shared_size,
                          stream, launch->parameters);
}

static bool is_among(CUgraphNode node, const CUgraphNode *nodes, size_t count)
{
    while (count && nodes[count - 1] != node)
        count--;
    return count != 0;
}

/* A graph that allocates memory refuses to lose an edge, which the new ones imply anyway. */
static sw_status move_end(const capture *in, CUgraph graph, const CUgraphNode *tips, size_t count)
{
    sw_status status = SW_OK;

    for (size_t i = 0; i < count && !status; i++)
        if (!is_among(tips[i], in->tips, in->tip_count))
            status = SW_CU(GraphAddDependencies, graph, &tips[i], &in->end.node, 1);
    for (size_t i = 0; i < in->tip_count && !status; i++)
        if (!is_among(in->tips[i], tips, count))
            sw_cu.GraphRemoveDependencies(graph, &in->tips[i], &in->end.node, 1);
    return status;
}

/* One branch follows the capture's latest call, beside the stream's own chain. One for each call
 * would fork the graph at every call, and its branches would take hardware queues of their own. */
static sw_status record_in_graph(sw_launcher *launcher, capture *in, void *stream)
{
    CUstreamCaptureStatus capturing;
    CUgraph graph = NULL;
    const CUgraphNode *current = NULL;
    size_t count = 0;
    sw_status status =
        SW_CU(StreamGetCaptureInfo, stream, &capturing, NULL, &graph, &current, &count);

    if (status || !count)
        return status;
    CUgraphNode *tips = malloc(count * sizeof(CUgraphNode));
    if (!tips)
        return sw_fail_memory("a graph's node");
    memcpy(tips, current, count * sizeof(CUgraphNode));
    CUgraphNode record;
    if (in->end.node)
        status = move_end(in, graph, tips, count);
    else if (!(status = sw_replay_node_add(launcher->replays, &in->end, graph, tips, count)))
        status = SW_CU(GraphAddEventRecordNode, &record, graph, &in->end.node, 1, launcher->last);
    free(in->tips);
    in->tips = tips;
    in->tip_count = count;
    return status;
}

sw_status sw_launch_end(sw_launcher *launcher, void *stream, uint64_t id)
{
    if (!id)
        return SW_CU(EventRecord, launcher->last, stream);
    launcher->has_captured = true;
    capture *in = find_capture(launcher, id);
    if (!in) {
        in = &launcher->captures[launcher->oldest++ % CAPTURES];
        free(in->tips);
        *in = (capture){ id, in->last };
    }
    sw_status status = launcher->mixing ? record_in_graph(launcher, in, stream) : SW_OK;
    return status ? status : SW_CU(EventRecord, in->last, stream);
}

sw_status sw_launch_count(sw_launcher *launcher, uint64_t id, uint64_t calls, uint64_t number)
{
    capture *in = id ? find_capture(launcher, id) : NULL;

    return in && in->end.node ? sw_replay_node_count(launcher->replays, &in->end, calls, number)
                              : SW_OK;
}

sw_status sw_launch_follow(sw_launcher *launcher, void *stream, void *other)
{
    sw_status status = SW_CU(EventRecord, launcher->link, other);

    return status ? status : SW_CU(StreamWaitEvent, stream, launcher->link, 0);
}

/* Streams are dealt to few hardware queues as they are made, so none is made before it is needed.
 */
sw_status sw_launch_side_stream(sw_launcher *launcher, bool captured, int index, void **stream)
{
    CUstream *side = &launcher->sides[captured][index];
    sw_status status = *side ? SW_OK : SW_CU(StreamCreate, side, CU_STREAM_NON_BLOCKING);

    *stream = *side;
    return status;
}
