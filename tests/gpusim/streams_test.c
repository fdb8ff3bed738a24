/* The order of streams and graphs, and the rules of capture, as cuda.h documents them. */
#include "fixture.h"

#include <pthread.h>
#include <stdatomic.h>

static void hold(CUstream stream, const volatile uint32_t *gate)
{
    CU(cuStreamWaitValue32(stream, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_GEQ));
}

static void increment(CUstream stream, CUdeviceptr word)
{
    CU(launch("add", 1, 32, stream, (arguments){ word, word, .count = 1, .value = 1 }));
}

static CUgraphExec end_capture(CUstream stream)
{
    CUgraph graph;
    CUgraphExec exec;

    CU(cuStreamEndCapture(stream, &graph));
    CU(cuGraphInstantiate(&exec, graph, 0));
    CU(cuGraphDestroy(graph));
    return exec;
}

static void events_and_the_legacy_stream_order_work(int rank)
{
    volatile uint32_t *gate = new_pinned_zeros(4);
    CUdeviceptr word = new_zeros(4);
    CUstream first = new_stream(), unrelated = new_stream(), blocking;
    CUevent event = new_event();

    CU(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    hold(first, gate);
    CU(cuMemcpyHtoDAsync(word, &(uint32_t){ 40 }, 4, first));
    CU(cuEventRecord(event, first));
    CU(cuStreamWaitEvent(blocking, event, 0));
    increment(blocking, word);
    increment(NULL, word);
    CU(cuMemsetD32Async(word, 7, 1, unrelated));
    CU(cuStreamSynchronize(unrelated));
    REFUSED(cuEventQuery(event), NOT_READY);
    REFUSED(cuStreamQuery(NULL), NOT_READY);
    *gate = 1;
    CHECK_EQ(count_wrong(word, 1, 42, 0), 0);
    CU(cuEventQuery(event));
}

static void memory_is_freed_in_stream_order(int rank)
{
    volatile uint32_t *gate = new_pinned_zeros(4);
    CUdeviceptr word, result = new_zeros(4);
    CUstream stream = new_stream();

    hold(stream, gate);
    CU(cuMemAllocAsync(&word, 4, stream));
    CU(cuMemsetD32Async(word, 8, 1, stream));
    CU(cuMemcpyDtoDAsync(result, word, 4, stream));
    CU(cuMemFreeAsync(word, stream));
    *gate = 1;
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(count_wrong(result, 1, 8, 0), 0);
    REFUSED(cuMemFree(word), INVALID_VALUE);
}

static void try_cuda(void *result)
{
    *(CUresult *)result = cuCtxSynchronize();
}

static void a_host_function_runs_but_may_not_call_cuda(int rank)
{
    CUresult result = CUDA_ERROR_UNKNOWN;

    CU(cuLaunchHostFunc(NULL, try_cuda, &result));
    CU(cuStreamSynchronize(NULL));
    REFUSED(result, NOT_PERMITTED);
}

static void a_graph_replays_its_forks_and_joins(int rank)
{
    CUdeviceptr a = new_zeros(4), b = new_zeros(4);
    CUstream origin = new_stream(), side = new_stream();
    CUevent event = new_event();

    CU(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    increment(origin, a);
    CU(cuEventRecord(event, origin));
    CU(cuStreamWaitEvent(side, event, 0));
    CU(cuMemcpyDtoDAsync(b, a, 4, side));
    CU(cuEventRecord(event, side));
    CU(cuStreamWaitEvent(origin, event, 0));
    increment(origin, b);
    CUgraphExec exec = end_capture(origin);

    CHECK_EQ(count_wrong(a, 1, 0, 0), 0);
    for (int i = 0; i < 30; i++)
        CU(cuGraphLaunch(exec, i % 2 ? origin : side));
    CU(cuGraphExecDestroy(exec));
    CU(cuCtxSynchronize());
    CHECK_EQ(count_wrong(a, 1, 30, 0), 0);
    CHECK_EQ(count_wrong(b, 1, 31, 0), 0);
}

static void external_events_tie_a_graph_to_other_streams(int rank)
{
    volatile uint32_t *gate = new_pinned_zeros(4);
    CUdeviceptr word = new_zeros(4);
    CUstream inside = new_stream(), outside = new_stream();
    CUevent event = new_event();

    CU(cuStreamBeginCapture(inside, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CU(cuStreamWaitEvent(inside, event, CU_EVENT_WAIT_EXTERNAL));
    increment(inside, word);
    CU(cuEventRecordWithFlags(event, inside, CU_EVENT_RECORD_EXTERNAL));
    CUgraphExec exec = end_capture(inside);

    hold(outside, gate);
    CU(cuStreamWriteValue32(outside, word, 10, 0));
    CU(cuEventRecord(event, outside));
    CU(cuGraphLaunch(exec, inside));
    REFUSED(cuEventQuery(event), NOT_READY);
    *gate = 1;
    CU(cuEventSynchronize(event));
    CHECK_EQ(count_wrong(word, 1, 11, 0), 0);
}

static void set(void *flag)
{
    atomic_store((atomic_bool *)flag, true);
}

static void a_user_object_outlives_a_running_graph(int rank)
{
    static atomic_bool destroyed, reached;
    volatile uint32_t *gate = new_pinned_zeros(4);
    CUstream stream = new_stream();
    CUstreamCaptureStatus status;
    CUuserObject object;
    CUgraph graph;

    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    hold(stream, gate);
    CU(cuStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL, NULL));
    CU(cuUserObjectCreate(&object, &destroyed, set, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    CU(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    CUgraphExec exec = end_capture(stream);

    CU(cuGraphLaunch(exec, stream));
    CU(cuGraphExecDestroy(exec));
    /* Callbacks run in order, so a destructor that was due has run before this one. */
    CU(cuLaunchHostFunc(NULL, set, &reached));
    CU(cuStreamSynchronize(NULL));
    CHECK(reached && !destroyed);
    *gate = 1;
    while (!destroyed)
        job_sleep_ms(1);
}

#define SPOILS(stream, call, error)                                                          \
    do {                                                                                     \
        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));                    \
        REFUSED(call, error);                                                                \
        REFUSED(cuStreamEndCapture(stream, &(CUgraph){ NULL }), STREAM_CAPTURE_INVALIDATED); \
    } while (0)

static void even_a_relaxed_capture_has_rules(int rank)
{
    CUdeviceptr word = new_zeros(4);
    CUstream stream = new_stream(), side = new_stream(), blocking;
    CUevent event = new_event();

    CU(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    CU(cuEventRecord(event, side));
    REFUSED(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_RELAXED), STREAM_CAPTURE_UNSUPPORTED);
    SPOILS(stream, cuStreamSynchronize(stream), STREAM_CAPTURE_UNSUPPORTED);
    SPOILS(stream, cuStreamQuery(stream), STREAM_CAPTURE_UNSUPPORTED);
    SPOILS(stream, cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    SPOILS(stream, cuStreamWaitEvent(stream, event, 0), STREAM_CAPTURE_ISOLATION);
    SPOILS(stream, (cuEventRecord(event, stream), cuEventQuery(event)), CAPTURED_EVENT);
    SPOILS(blocking, cuMemsetD8(word, 0, 4), STREAM_CAPTURE_IMPLICIT);

    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CU(cuEventRecord(event, stream));
    CU(cuStreamWaitEvent(side, event, 0));
    increment(side, word);
    REFUSED(cuStreamEndCapture(side, &(CUgraph){ NULL }), STREAM_CAPTURE_UNMATCHED);
    REFUSED(cuStreamEndCapture(stream, &(CUgraph){ NULL }), STREAM_CAPTURE_UNJOINED);
}

typedef struct {
    CUstreamCaptureMode mode;
    CUresult result;
} attempt;

static void *allocate_in_mode(void *argument)
{
    attempt *a = argument;

    use_device(0);
    CU(cuThreadExchangeStreamCaptureMode(&a->mode));
    a->result = cuMemAlloc(&(CUdeviceptr){ 0 }, 8);
    return NULL;
}

static void only_a_global_capture_bars_other_threads(int rank)
{
    CUstream stream = new_stream();

    for (CUstreamCaptureMode ours = 0; ours <= CU_STREAM_CAPTURE_MODE_RELAXED; ours++)
        for (CUstreamCaptureMode theirs = 0; theirs <= CU_STREAM_CAPTURE_MODE_RELAXED; theirs++) {
            bool barred = ours == CU_STREAM_CAPTURE_MODE_GLOBAL && theirs == ours;
            attempt a = { theirs };
            pthread_t thread;

            CU(cuStreamBeginCapture(stream, ours));
            CHECK_EQ(pthread_create(&thread, NULL, allocate_in_mode, &a), 0);
            CHECK_EQ(pthread_join(thread, NULL), 0);
            CHECK_EQ(a.result, barred ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : 0);
            CHECK_EQ(cuStreamEndCapture(stream, &(CUgraph){ NULL }),
                     barred ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0);
        }
}

int main(void)
{
    RUN_ON_DEVICES(events_and_the_legacy_stream_order_work);
    RUN_ON_DEVICES(memory_is_freed_in_stream_order);
    RUN_ON_DEVICES(a_host_function_runs_but_may_not_call_cuda);
    RUN_ON_DEVICES(a_graph_replays_its_forks_and_joins);
    RUN_ON_DEVICES(external_events_tie_a_graph_to_other_streams);
    RUN_ON_DEVICES(a_user_object_outlives_a_running_graph);
    RUN_ON_DEVICES(even_a_relaxed_capture_has_rules);
    RUN_ON_DEVICES(only_a_global_capture_bars_other_threads);
    return job_result();
}
