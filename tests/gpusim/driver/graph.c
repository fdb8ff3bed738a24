/* Graphs, their launches, and the user objects that they keep alive. */
#include "stream.h"

struct CUgraphExec_st {
    handle_kind kind;
    CUgraph graph;   /* its own copy */
    operation *last; /* the end of its latest launch */
};

struct CUuserObject_st {
    handle_kind kind;
    CUhostFn destroy;
    void *argument;
    size_t references;
};

#define ENTER_GRAPH(graph) \
    ENTER();               \
    REQUIRE(is_handle(graph, GRAPH), INVALID_VALUE)

static void user_object_release(CUuserObject object, size_t count)
{
    object->references -= count;
    if (object->references)
        return;
    callback_post(object->destroy, object->argument, NULL);
    handle_free(object);
}

static work copy_of(work what)
{
    what.data = duplicate(what.data, what.data_size);
    return what;
}

CUgraph graph_new(void)
{
    return handle_new(GRAPH, sizeof(struct CUgraph_st));
}

/* `after` may be the nodes of a graph that this one is a copy of. */
CUgraphNode graph_add(CUgraph graph, CUcontext context, work what, const list *after)
{
    CUgraphNode node = allocate(sizeof *node);

    *node = (struct CUgraphNode_st){ what, context, graph, graph->nodes.count };
    for (size_t i = 0; i < after->count; i++)
        list_add(&node->after, graph->nodes.at[((CUgraphNode)after->at[i])->index]);
    list_add(&graph->nodes, node);
    return node;
}

void graph_free(CUgraph graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.at[i];

        free(node->work.data);
        list_clear(&node->after);
        free(node);
    }
    for (size_t i = 0; i < graph->user_objects.count; i++)
        user_object_release(graph->user_objects.at[i], 1);
    list_clear(&graph->nodes);
    list_clear(&graph->user_objects);
    handle_free(graph);
}

static CUgraph graph_clone(CUgraph original)
{
    CUgraph graph = graph_new();

    for (size_t i = 0; i < original->nodes.count; i++) {
        CUgraphNode node = original->nodes.at[i];

        graph_add(graph, node->context, copy_of(node->work), &node->after);
    }
    for (size_t i = 0; i < original->user_objects.count; i++) {
        ((CUuserObject)original->user_objects.at[i])->references++;
        list_add(&graph->user_objects, original->user_objects.at[i]);
    }
    return graph;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    ENTER();
    REQUIRE(graph && flags == 0, INVALID_VALUE);
    *graph = graph_new();
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph)
{
    ENTER_GRAPH(graph);
    REQUIRE(clone, INVALID_VALUE);
    *clone = graph_clone(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER_GRAPH(graph);
    graph_free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    ENTER_GRAPH(graph);
    REQUIRE(count, INVALID_VALUE);
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = i < graph->nodes.count ? graph->nodes.at[i] : NULL;
    if (!nodes || *count > graph->nodes.count)
        *count = graph->nodes.count;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    REQUIRE(node && type, INVALID_VALUE);
    *type = node->work.type;
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                         work what)
{
    ENTER_CONTEXT(context);
    REQUIRE(node && is_handle(graph, GRAPH), INVALID_VALUE);
    REQUIRE(what.type == CU_GRAPH_NODE_TYPE_EMPTY || is_handle(what.event, EVENT), INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        REQUIRE(after && after[i] && after[i]->graph == graph, INVALID_VALUE);
    *node = graph_add(graph, context, what, &(list){ (void **)after, count });
    return CUDA_SUCCESS;
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                             size_t count)
{
    return add_node(node, graph, after, count, (work){ .type = CU_GRAPH_NODE_TYPE_EMPTY });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                   size_t count, CUevent event)
{
    return add_node(node, graph, after, count,
                    (work){ .type = CU_GRAPH_NODE_TYPE_EVENT_RECORD, .event = event });
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t count, CUevent event)
{
    return add_node(node, graph, after, count,
                    (work){ .type = CU_GRAPH_NODE_TYPE_WAIT_EVENT, .event = event });
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *launch)
{
    TRY(cuGraphAddEmptyNode(node, graph, after, count));
    return cuGraphKernelNodeSetParams(*node, launch);
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *launch)
{
    work what;

    ENTER();
    REQUIRE(node && launch && !launch->extra, INVALID_VALUE);
    CUlaunchConfig shape = { launch->gridDimX,      launch->gridDimY,  launch->gridDimZ,
                             launch->blockDimX,     launch->blockDimY, launch->blockDimZ,
                             launch->sharedMemBytes };
    TRY(kernel_work(&what, node->context, &shape, launch->func, launch->kernelParams));
    free(node->work.data);
    node->work = what;
    return CUDA_SUCCESS;
}

/* Nodes stay in an order in which they can run, so those that follow this one go with it. */
static void move_to_end(CUgraphNode node)
{
    list *nodes = &node->graph->nodes, moved = { 0 };

    list_add(&moved, node);
    for (size_t i = node->index + 1; i < nodes->count; i++) {
        CUgraphNode later = nodes->at[i];

        for (size_t j = 0; j < later->after.count && !list_has(&moved, later); j++)
            if (list_has(&moved, later->after.at[j]))
                list_add(&moved, later);
    }
    for (size_t i = 0; i < moved.count; i++) {
        list_remove(nodes, moved.at[i]);
        list_add(nodes, moved.at[i]);
    }
    for (size_t i = 0; i < nodes->count; i++)
        ((CUgraphNode)nodes->at[i])->index = i;
    list_clear(&moved);
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count)
{
    ENTER_GRAPH(graph);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(from[i]->graph == graph && to[i]->graph == graph && from[i] != to[i] &&
                    !list_has(&to[i]->after, from[i]),
                INVALID_VALUE);
        if (to[i]->index < from[i]->index)
            move_to_end(to[i]);
        REQUIRE(from[i]->index < to[i]->index, INVALID_VALUE); /* a cycle */
        list_add(&to[i]->after, from[i]);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   size_t count)
{
    ENTER_GRAPH(graph);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(to[i]->graph == graph && list_has(&to[i]->after, from[i]), INVALID_VALUE);
        list_remove(&to[i]->after, from[i]);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    ENTER_GRAPH(graph);
    REQUIRE(exec, INVALID_VALUE);
    *exec = handle_new(GRAPH_EXEC, sizeof **exec);
    (*exec)->graph = graph_clone(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *bad_node, char *log,
                               size_t log_size)
{
    return cuGraphInstantiateWithFlags(exec, graph, 0);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *options)
{
    REQUIRE(options, INVALID_VALUE);
    CUresult result = cuGraphInstantiateWithFlags(exec, graph, options->flags);

    options->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}

static progress free_graph(operation *op)
{
    graph_free(op->state);
    return FINISHED;
}

/* Its user objects outlive a launch that is still running. */
CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    ENTER();
    REQUIRE(is_handle(exec, GRAPH_EXEC), INVALID_VALUE);
    if (exec->last && !exec->last->done) {
        operation *op = operation_new(exec->last->context, (work){ free_graph });

        op->state = exec->graph;
        operation_after(op, exec->last);
        operation_submit(op);
        operation_hold(&op, NULL);
    } else {
        graph_free(exec->graph);
    }
    operation_hold(&exec->last, NULL);
    handle_free(exec);
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    ENTER_STREAM(stream);
    return is_handle(exec, GRAPH_EXEC) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Nodes record and wait for events as if their calls were made at the launch. */
static operation *launch_node(CUgraphNode node, operation *start, operation **earlier)
{
    operation *op = operation_new(node->context, copy_of(node->work));
    CUevent event = node->work.event;

    operation_after(op, start);
    for (size_t i = 0; i < node->after.count; i++)
        operation_after(op, earlier[((CUgraphNode)node->after.at[i])->index]);
    if (node->work.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
        operation_after(op, event->last);
    if (node->work.type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
        operation_hold(&event->last, op);
        event->capture_id = 0;
    }
    operation_submit(op);
    return op;
}

static CUresult check_events(const list *nodes)
{
    for (size_t i = 0; i < nodes->count; i++) {
        const work *what = &((CUgraphNode)nodes->at[i])->work;

        if (what->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ||
            what->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD)
            REQUIRE(is_handle(what->event, EVENT), INVALID_HANDLE);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    ENTER_STREAM(stream);
    REQUIRE(is_handle(exec, GRAPH_EXEC), INVALID_VALUE);
    if (stream->capture)
        return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "cuGraphLaunch");
    const list *nodes = &exec->graph->nodes;

    TRY(capture_check_stream(stream));
    TRY(check_events(nodes));
    operation **ops = allocate(nodes->count * sizeof(operation *));
    operation *end = operation_new(stream->context, (work){ 0 });

    stream_add_after(stream, (work){ 0 }, exec->last);
    operation_after(end, stream->last);
    for (size_t i = 0; i < nodes->count; i++)
        operation_after(end, ops[i] = launch_node(nodes->at[i], stream->last, ops));
    for (size_t i = 0; i < nodes->count; i++)
        operation_hold(&ops[i], NULL);
    free(ops);
    operation_submit(end);
    operation_hold(&stream->last, end);
    operation_hold(&exec->last, end);
    operation_hold(&end, NULL);
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *argument, CUhostFn destroy,
                            unsigned references, unsigned flags)
{
    ENTER();
    REQUIRE(object && destroy && references && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            INVALID_VALUE);
    *object = handle_new(USER_OBJECT, sizeof **object);
    **object = (struct CUuserObject_st){ USER_OBJECT, destroy, argument, references };
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRetain(CUuserObject object, unsigned count)
{
    ENTER();
    REQUIRE(is_handle(object, USER_OBJECT) && count, INVALID_VALUE);
    object->references += count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    ENTER();
    REQUIRE(is_handle(object, USER_OBJECT) && count && count <= object->references, INVALID_VALUE);
    user_object_release(object, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    ENTER_GRAPH(graph);
    REQUIRE(is_handle(object, USER_OBJECT) && count, INVALID_VALUE);
    if (!(flags & CU_GRAPH_USER_OBJECT_MOVE))
        object->references += count;
    while (count--)
        list_add(&graph->user_objects, object);
    return CUDA_SUCCESS;
}
