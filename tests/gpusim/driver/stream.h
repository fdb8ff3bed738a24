/* Streams, events, and the graphs that captures make of them. */
#ifndef GPUSIM_STREAM_H
#define GPUSIM_STREAM_H

#include "engine.h"

typedef struct capture capture;

struct CUstream_st {
    handle_kind kind;
    CUcontext context;
    CUstream next; /* in its context */
    unsigned flags;
    int priority;
    uint64_t id;
    pthread_t thread; /* whose default stream it is, or 0 */
    operation *last;
    capture *capture;
    list frontier; /* in a capture: the nodes that the next one follows */
};

struct CUevent_st {
    handle_kind kind;
    CUcontext context;
    unsigned flags;
    operation *last;
    uint64_t capture_id; /* of its latest record, or 0 */
    list frontier;
};

struct CUgraphNode_st {
    work work;
    CUcontext context;
    CUgraph graph;
    size_t index; /* a node follows only those of lower index */
    list after;
};

struct CUgraph_st {
    handle_kind kind;
    list nodes, user_objects; /* the latter once for each reference */
};

struct capture {
    uint64_t id;
    CUgraph graph;
    CUstream origin;
    list streams;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool spoilt;
};

/* Turn a handle, which may name a default stream, into a stream that can take work. */
CUresult stream_resolve(CUstream *stream);

#define ENTER_STREAM(stream) \
    ENTER();                 \
    TRY(stream_resolve(&stream))

/* Add work, to the stream or to its capture. Takes over what `what` owns, also on failure. */
CUresult stream_add(CUstream stream, work what);

/* Outside a capture: add work that also follows `other`, which may be NULL. */
void stream_add_after(CUstream stream, work what, operation *other);

/* Outside a capture: wait for what has been added. */
CUresult stream_wait(CUstream stream);

/* A checked launch of `function` in `context`, with a copy of its parameters. */
CUresult kernel_work(work *launch, CUcontext context, const CUlaunchConfig *shape,
                     CUfunction function, void **parameters);

CUgraph graph_new(void);
CUgraphNode graph_add(CUgraph graph, CUcontext context, work what, const list *after);
void graph_free(CUgraph graph);

/* These refuse what the rules of capture forbid, and spoil the captures concerned. */
CUresult capture_refuse(capture *c, CUresult error, const char *what);
CUresult capture_check_unsafe(const char *call);
CUresult capture_check_context(CUcontext context);
CUresult capture_check_stream(CUstream stream); /* before adding work */

capture *capture_with_id(uint64_t id); /* NULL once it has ended */
void frontier_merge(list *frontier, const list *more);

#endif
