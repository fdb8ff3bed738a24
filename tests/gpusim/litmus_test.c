/* Litmus tests of the race detector: for each rule of PTX's memory model (PTX ISA, chapter 8) and
 * of CUDA's streams, programs that keep it, and programs that break it and must be reported. */
#include "fixture.h"
#include "litmus.h"
#include "races/host.h"

enum { BLOCK, GPU, SYS };
enum { HOST = -1, DEVICES = 3, FLAGS_AT = 64, SECOND = 8 /* flag */ };

typedef struct {
    const char *name;
    const char *report; /* part of it, or NULL if there is no race */
    litmus_actor actors[LITMUS_ACTORS];
    const char *env;
} litmus;

#define NO_BARRIER "no barrier between them"
#define NO_GPU_ORDER "no release and acquire at GPU scope"
#define NO_SYSTEM_ORDER "no release and acquire at system scope"
#define NOT_ACQUIRED "has not acquired it"
#define TOO_NARROW "the scope of each must include"
#define NO_ALIAS_FENCE "no alias fence"

/* Where an actor runs: the first thread of the first GPU, or somewhere relative to that. */
#define FIRST(...)      \
    {                   \
        0, 0, 0,        \
        {               \
            __VA_ARGS__ \
        }               \
    }
#define LANE(lane, ...) \
    {                   \
        0, 0, lane,     \
        {               \
            __VA_ARGS__ \
        }               \
    }
#define OTHER_WARP(...) LANE(32, __VA_ARGS__)
#define OTHER_BLOCK(...) \
    {                    \
        0, 1, 0,         \
        {                \
            __VA_ARGS__  \
        }                \
    }
#define OTHER_GPU(...)  \
    {                   \
        1, 0, 0,        \
        {               \
            __VA_ARGS__ \
        }               \
    }
#define THIRD_GPU(...)  \
    {                   \
        2, 0, 0,        \
        {               \
            __VA_ARGS__ \
        }               \
    }
#define ON_HOST(...)    \
    {                   \
        HOST, 0, 0,     \
        {               \
            __VA_ARGS__ \
        }               \
    }

/* Message passing. */
#define SEND(scope)           \
    { WRITE },                \
    {                         \
        SET_RELEASE, scope, 1 \
    }
#define RECEIVE(scope)           \
    { AWAIT_ACQUIRE, scope, 1 }, \
    {                            \
        READ                     \
    }
#define ALL_LANES 0, UINT32_MAX

/* clang-format off */
static const litmus tests[] = {
    /* Conflicts */
    { "reads", NULL, { FIRST({ READ }), OTHER_GPU({ READ }) } },
    { "a write and a read", NO_SYSTEM_ORDER, { FIRST({ WRITE }), OTHER_GPU({ READ }) } },
    { "writes", NO_GPU_ORDER, { FIRST({ WRITE }), OTHER_BLOCK({ WRITE }) } },
    { "program order", NULL, { FIRST({ WRITE }, { READ }, { WRITE }) } },
    { "neighbouring bytes", NULL, { FIRST({ WRITE_BYTE, 0, 3 }), LANE(1, { WRITE_BYTE, 0, 2 }) } },
    { "a byte of a word", NO_BARRIER, { FIRST({ WRITE_BYTE, 0, 3 }), LANE(1, { READ }) } },
    { "a byte past a word", NULL, { FIRST({ WRITE_BYTE, 0, 4 }), LANE(1, { READ }) } },
    { "each block's own shared memory", NULL, { FIRST({ WRITE_SHARED }), OTHER_BLOCK({ WRITE_SHARED }) } },
    { "shared memory", NO_BARRIER, { FIRST({ WRITE_SHARED }), OTHER_WARP({ READ_SHARED }) } },

    /* Morally strong accesses */
    { "strong in a block", NULL, { FIRST({ STORE, BLOCK }), LANE(1, { LOAD, BLOCK }) } },
    { "strong on a GPU", NULL, { FIRST({ STORE, GPU }), OTHER_BLOCK({ STORE, SYS }) } },
    { "strong in the system", NULL, { FIRST({ STORE, SYS }), OTHER_GPU({ LOAD, SYS }) } },
    { "strong with block scope", TOO_NARROW, { FIRST({ STORE, GPU }), OTHER_BLOCK({ LOAD, BLOCK }) } },
    { "strong with GPU scope", TOO_NARROW, { FIRST({ STORE, GPU }), OTHER_GPU({ LOAD, SYS }) } },
    { "strong and plain", NO_BARRIER, { FIRST({ STORE, SYS }), LANE(1, { READ }) } },
    { "strong of two sizes", "of the same bytes", { FIRST({ STORE_WIDE, SYS }), LANE(1, { LOAD, SYS }) } },
    { "a plain write behind a strong one", NO_SYSTEM_ORDER,
      { FIRST({ WRITE }, { STORE, SYS }, { SET, SYS, 1 }), OTHER_GPU({ AWAIT, SYS, 1 }, { LOAD, SYS }) } },
    { "clearing a flag that was seen", NULL, { FIRST({ SET, SYS, 1 }), OTHER_GPU({ AWAIT, SYS, 1 }, { CLEAR }) } },
    { "plain reads of a flag that was seen", NULL, { FIRST({ SET, SYS, 1 }), OTHER_GPU({ AWAIT, SYS, 1 }, { PEEK }, { PEEK }) } },
    { "a plain read after a flag's load and store", NULL, { FIRST({ SET, SYS, 1 }), OTHER_GPU({ AWAIT, SYS, 1 }, { SET, SYS, 0 }, { PEEK }) } },

    /* Barriers */
    { "a block barrier", NULL, { FIRST({ WRITE_SHARED }, { BLOCK_SYNC }), OTHER_WARP({ BLOCK_SYNC }, { READ_SHARED }) } },
    { "after a block barrier", NO_BARRIER, { FIRST({ BLOCK_SYNC }, { WRITE }), OTHER_WARP({ BLOCK_SYNC }, { READ }) } },
    { "another block's barrier", NO_GPU_ORDER, { FIRST({ WRITE }, { BLOCK_SYNC }), OTHER_BLOCK({ BLOCK_SYNC }, { READ }) } },
    { "a group's barrier", NULL, { FIRST({ WRITE }, { GROUP_SYNC }), OTHER_WARP({ GROUP_SYNC }, { READ }) } },
    { "outside a group's barrier", NO_BARRIER, { FIRST({ GROUP_SYNC }, { READ }), LANE(64, { WRITE }) } },
    { "a warp barrier", NULL, { FIRST({ WRITE }, { WARP_SYNC, ALL_LANES }), LANE(9, { WARP_SYNC, ALL_LANES }, { READ }) } },
    { "another warp's barrier", NO_BARRIER, { FIRST({ WRITE }, { WARP_SYNC, ALL_LANES }), OTHER_WARP({ WARP_SYNC, ALL_LANES }, { READ }) } },
    { "some lanes' barrier", NULL, { FIRST({ WRITE }, { WARP_SYNC, 0, 3 }), LANE(1, { WARP_SYNC, 0, 3 }, { READ }) } },
    { "outside some lanes' barrier", NO_BARRIER, { FIRST({ WARP_SYNC, 0, 3 }, { READ }), LANE(1, { WARP_SYNC, 0, 3 }), LANE(2, { WRITE }) } },
    { "a shuffle", NO_BARRIER, { FIRST({ WRITE }, { SHUFFLE }), LANE(1, { SHUFFLE }, { READ }) } },
    { "a vote", NO_BARRIER, { FIRST({ WRITE }, { VOTE }), LANE(1, { VOTE }, { READ }) } },

    /* Release and acquire operations */
    { "a message in a block", NULL, { FIRST(SEND(BLOCK)), OTHER_WARP(RECEIVE(BLOCK)) } },
    { "a message on a GPU", NULL, { FIRST(SEND(GPU)), OTHER_BLOCK(RECEIVE(GPU)) } },
    { "a message in the system", NULL, { FIRST(SEND(SYS)), OTHER_GPU(RECEIVE(SYS)) } },
    { "a release with block scope", TOO_NARROW, { FIRST(SEND(BLOCK)), OTHER_BLOCK(RECEIVE(GPU)) } },
    { "a release with GPU scope", TOO_NARROW, { FIRST(SEND(GPU)), OTHER_GPU(RECEIVE(SYS)) } },
    { "an acquire with GPU scope", TOO_NARROW, { FIRST(SEND(SYS)), OTHER_GPU(RECEIVE(GPU)) } },
    { "no release", NO_SYSTEM_ORDER, { FIRST({ WRITE }, { SET, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "no acquire", NOT_ACQUIRED " at system scope", { FIRST(SEND(SYS)), OTHER_GPU({ AWAIT, SYS, 1 }, { READ }) } },
    { "a write after the release", NO_SYSTEM_ORDER, { FIRST({ SET_RELEASE, SYS, 1 }, { WRITE }), OTHER_GPU(RECEIVE(SYS)) } },
    { "a credit", NULL, { FIRST({ READ }, { SET_RELEASE, SYS, 1 }), OTHER_GPU({ AWAIT_ACQUIRE, SYS, 1 }, { WRITE }) } },
    { "a credit with no release", NO_SYSTEM_ORDER, { FIRST({ READ }, { SET, SYS, 1 }), OTHER_GPU({ AWAIT_ACQUIRE, SYS, 1 }, { WRITE }) } },
    { "a store after a release", NULL, { FIRST(SEND(SYS), { SET, SYS, 2 }), OTHER_GPU({ AWAIT_ACQUIRE, SYS, 2 }, { READ }) } },

    /* Fences */
    { "fences", NULL, { FIRST({ WRITE }, { FENCE, SYS }, { SET, SYS, 1 }), OTHER_GPU({ AWAIT, SYS, 1 }, { FENCE, SYS }, { READ }) } },
    { "a release fence with GPU scope", NO_SYSTEM_ORDER, { FIRST({ WRITE }, { FENCE, GPU }, { SET, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "a release fence with block scope", NO_GPU_ORDER, { FIRST({ WRITE }, { FENCE, BLOCK }, { SET, GPU, 1 }), OTHER_BLOCK(RECEIVE(GPU)) } },
    { "an acquire fence with GPU scope", NOT_ACQUIRED, { FIRST(SEND(SYS)), OTHER_GPU({ AWAIT, SYS, 1 }, { FENCE, GPU }, { READ }) } },
    { "a fence before the write", NO_SYSTEM_ORDER, { FIRST({ FENCE, SYS }, { WRITE }, { SET, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "a fence before the wait", NOT_ACQUIRED, { FIRST(SEND(SYS)), OTHER_GPU({ FENCE, SYS }, { AWAIT, SYS, 1 }, { READ }) } },
    { "another thread's release fence", NO_SYSTEM_ORDER,
      { FIRST({ WRITE }, { FENCE, SYS }, { BLOCK_SYNC }), LANE(1, { BLOCK_SYNC }, { SET, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "another thread's acquire fence", NO_SYSTEM_ORDER,
      { OTHER_GPU(SEND(SYS)), FIRST({ AWAIT, SYS, 1 }, { BLOCK_SYNC }), LANE(1, { BLOCK_SYNC }, { FENCE, SYS }, { READ }) } },

    /* Cumulativity */
    { "a release for a block", NULL,
      { LANE(40, { WRITE }, { BLOCK_SYNC }), FIRST({ BLOCK_SYNC }, { SET_RELEASE, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "a release for another thread", NO_SYSTEM_ORDER,
      { LANE(40, { WRITE }, { SET, BLOCK, SECOND + 1 }), FIRST({ AWAIT, BLOCK, SECOND + 1 }, { SET_RELEASE, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "an acquire for a block", NULL,
      { OTHER_GPU(SEND(SYS)), FIRST({ AWAIT_ACQUIRE, SYS, 1 }, { BLOCK_SYNC }), LANE(40, { BLOCK_SYNC }, { READ }) } },
    { "GPU scope, then system scope", NULL,
      { OTHER_BLOCK({ WRITE }, { SET_RELEASE, GPU, SECOND + 1 }), FIRST({ AWAIT_ACQUIRE, GPU, SECOND + 1 }, { SET_RELEASE, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "a relay that does not acquire", NO_SYSTEM_ORDER,
      { OTHER_BLOCK({ WRITE }, { SET_RELEASE, GPU, SECOND + 1 }), FIRST({ AWAIT, GPU, SECOND + 1 }, { SET_RELEASE, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },

    /* Observation order */
    { "through an atomic", NULL,
      { FIRST(SEND(SYS)), OTHER_GPU({ AWAIT, SYS, 1 }, { ADD, SYS, 1 }), THIRD_GPU({ AWAIT_ACQUIRE, SYS, 2 }, { READ }) } },
    { "through a store", NO_SYSTEM_ORDER,
      { FIRST(SEND(SYS)), OTHER_GPU({ AWAIT, SYS, 1 }, { SET, SYS, 2 }, { SET, SYS, SECOND + 1 }),
        THIRD_GPU({ AWAIT, SYS, SECOND + 1 }, { AWAIT_ACQUIRE, SYS, 2 }, { READ }) } },
    { "a counter", NULL,
      { FIRST({ WRITE }, { ADD_ACQ_REL, GPU, 1 }), OTHER_BLOCK({ AWAIT, GPU, 1 }, { ADD_ACQ_REL, GPU, 1 }, { READ }) } },
    { "a relaxed counter", NOT_ACQUIRED " at GPU scope",
      { FIRST({ WRITE }, { ADD_ACQ_REL, GPU, 1 }), OTHER_BLOCK({ AWAIT, GPU, 1 }, { ADD, GPU, 1 }, { READ }) } },

    /* Aliases */
    { "an alias fence in one thread", NULL, { FIRST({ WRITE }, { ALIAS_FENCE }, { READ_MULTICAST }) } },
    { "aliases in one thread", NO_ALIAS_FENCE, { FIRST({ WRITE }, { READ_MULTICAST }) } },
    { "an alias fence too early", NO_ALIAS_FENCE, { FIRST({ ALIAS_FENCE }, { WRITE_MULTICAST }, { READ }) } },
    { "one multicast address", NULL, { FIRST({ WRITE_MULTICAST }, { SET_RELEASE, SYS, 1 }), OTHER_GPU({ AWAIT_ACQUIRE, SYS, 1 }, { READ_MULTICAST }) } },
    { "the sender's alias fence", NULL, { FIRST({ WRITE_MULTICAST }, { ALIAS_FENCE }, { SET_RELEASE, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "the receiver's alias fence", NULL, { FIRST(SEND(SYS)), OTHER_GPU({ AWAIT_ACQUIRE, SYS, 1 }, { ALIAS_FENCE }, { READ_MULTICAST }) } },
    { "an alias fence before a barrier", NULL, { FIRST({ WRITE }, { ALIAS_FENCE }, { BLOCK_SYNC }), LANE(1, { BLOCK_SYNC }, { READ_MULTICAST }) } },
    { "an alias fence off the path", NO_ALIAS_FENCE, { FIRST({ WRITE }, { BLOCK_SYNC }), LANE(1, { ALIAS_FENCE }, { BLOCK_SYNC }, { READ_MULTICAST }) } },
    { "aliases in a message", NO_ALIAS_FENCE, { FIRST({ WRITE_MULTICAST }, { SET_RELEASE, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "an alias fence alone", NO_SYSTEM_ORDER, { FIRST({ WRITE_MULTICAST }, { ALIAS_FENCE }), OTHER_GPU({ ALIAS_FENCE }, { READ }) } },
    { "a multimem release", NULL, { FIRST({ WRITE }, { ADD_MULTICAST, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) } },
    { "a multimem add acquires nothing", NO_SYSTEM_ORDER,
      { FIRST(SEND(SYS), { SET, SYS, SECOND + 1 }), OTHER_GPU({ AWAIT, SYS, SECOND + 1 }, { ADD_MULTICAST, SYS, 1 }, { FENCE, SYS }, { READ }) } },

    /* The host, on pinned memory */
    { "a message to the host", NULL, { FIRST(SEND(SYS)), ON_HOST(RECEIVE(SYS)) } },
    { "a message from the host", NULL, { FIRST(RECEIVE(SYS)), ON_HOST(SEND(SYS)) } },
    { "GPU scope and the host", TOO_NARROW, { FIRST(SEND(GPU)), ON_HOST(RECEIVE(SYS)) } },
    { "no release to the host", NO_SYSTEM_ORDER, { FIRST({ WRITE }, { SET, SYS, 1 }), ON_HOST(RECEIVE(SYS)) } },
    { "no acquire by the host", NOT_ACQUIRED, { FIRST(SEND(SYS)), ON_HOST({ AWAIT, SYS, 1 }, { READ }) } },
    { "no release by the host", NO_SYSTEM_ORDER, { FIRST(RECEIVE(SYS)), ON_HOST({ WRITE }, { SET, SYS, 1 }) } },

    /* GPUSIM_WEAKEN */
    { "weakened releases", NO_SYSTEM_ORDER, { FIRST(SEND(SYS)), OTHER_GPU(RECEIVE(SYS)) }, "GPUSIM_WEAKEN=release" },
    { "weakened acquires", NOT_ACQUIRED, { FIRST(SEND(SYS)), OTHER_GPU(RECEIVE(SYS)) }, "GPUSIM_WEAKEN=acquire" },
    { "a fence's weakened release", NO_SYSTEM_ORDER,
      { FIRST({ WRITE }, { FENCE, SYS }, { SET, SYS, 1 }), OTHER_GPU(RECEIVE(SYS)) }, "GPUSIM_WEAKEN=release" },
    { "a fence's weakened acquire", NOT_ACQUIRED,
      { FIRST(SEND(SYS)), OTHER_GPU({ AWAIT, SYS, 1 }, { FENCE, SYS }, { READ }) }, "GPUSIM_WEAKEN=acquire" },
    { "nothing to weaken", NULL, { FIRST({ WRITE }, { BLOCK_SYNC }), LANE(1, { BLOCK_SYNC }, { READ }) }, "GPUSIM_WEAKEN=release" },
};
/* clang-format on */

extern const unsigned char sw_image_litmus[];

static CUcontext contexts[DEVICES];
static CUfunction kernels[DEVICES];
static CUstream streams[DEVICES], idle_stream;
static litmus_program program;

static CUdeviceptr map_everywhere(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr address = map_granule(0, handle);

    for (int device = 1; device < DEVICES; device++)
        allow_granule(device, address);
    return address;
}

/* The data and flags are on the first GPU, which shares a multicast address with the second. */
static void prepare(bool on_host)
{
    CUmemGenericAllocationHandle memory, team;
    CUmodule module;

    for (int device = DEVICES; device-- > 0;) {
        contexts[device] = use_device(device);
        CU(cuModuleLoadData(&module, sw_image_litmus));
        CU(cuModuleGetFunction(&kernels[device], module, "litmus"));
        streams[device] = new_stream();
    }
    idle_stream = new_stream();
    CU(cuMulticastCreate(&team, &(CUmulticastObjectProp){ 2, GRANULE }));
    for (int device = 0; device < 2; device++)
        CU(cuMulticastAddDevice(team, device));
    for (int device = 2; device-- > 0;) {
        CU(cuMemCreate(
            &memory, GRANULE,
            &(CUmemAllocationProp){ CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = { CU_MEM_LOCATION_TYPE_DEVICE, device } },
            0));
        CU(cuMulticastBindMem(team, 0, memory, 0, GRANULE, 0));
    }
    CUdeviceptr data = on_host ? (uintptr_t)new_pinned_zeros(128) : map_everywhere(memory);
    CUdeviceptr all = map_everywhere(team);

    CU(cuMemsetD8(data, 0, 128));
    CU(cuCtxSynchronize());
    if (on_host)
        gpusim_host_access((void *)(uintptr_t)data, 128, true, NULL);
    program = (litmus_program){ data, data + FLAGS_AT, all, all + FLAGS_AT };
    listen_to_stderr();
}

static void start(int device, CUstream stream)
{
    CU(cuCtxSetCurrent(contexts[device]));
    program.device = device;
    /* A race may have spoilt the context already. */
    CUresult result = cuLaunchKernel(kernels[device], 2, 1, 1, LITMUS_THREADS, 1, 1, 0, stream,
                                     (void *[]){ &program }, NULL);

    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_LAUNCH_FAILED);
}

static bool has_failed(void)
{
    bool failed = false;

    for (int device = 0; device < DEVICES; device++)
        failed |= cuStreamQuery(streams[device]) == CUDA_ERROR_LAUNCH_FAILED;
    return failed;
}

/* Asking about a busy stream would order the host after it once it is done. */
static bool has_failed_quietly(void)
{
    return cuStreamQuery(idle_stream) == CUDA_ERROR_LAUNCH_FAILED;
}

/* After a race, another GPU may wait for ever. */
static void check_outcome(const char *report)
{
    for (int device = 0; device < DEVICES; device++)
        while (!has_failed() && cuStreamQuery(streams[device]) == CUDA_ERROR_NOT_READY)
            continue;
    bool failed = has_failed();
    const char *text = heard();

    if (report ? !failed || !strstr(text, "data race") || !strstr(text, report) : failed || *text)
        FAIL("expected %s, but heard \"%s\"", report ? report : "no race", text);
}

static void run_on_host(const litmus_step *step)
{
    void *data = (void *)(uintptr_t)program.data, *flag = (void *)(uintptr_t)program.flags;
    int order = step->opcode == SET_RELEASE     ? __ATOMIC_RELEASE
                : step->opcode == AWAIT_ACQUIRE ? __ATOMIC_ACQUIRE
                                                : __ATOMIC_RELAXED;
    uint64_t value = step->value;

    if (step->opcode == READ || step->opcode == WRITE)
        gpusim_host_access(data, 4, step->opcode == WRITE, NULL);
    else if (step->opcode == SET || step->opcode == SET_RELEASE)
        CHECK(gpusim_host_atomic(flag, 8, true, &value, order, NULL));
    else
        for (value = 0; value < step->value && !has_failed_quietly();)
            CHECK(gpusim_host_atomic(flag, 8, false, &value, order, NULL));
}

static void run_litmus(int rank, const void *context)
{
    const litmus *test = context;
    const litmus_step *host_step = test->actors[1].device == HOST ? test->actors[1].steps : NULL;

    prepare(host_step);
    memcpy(program.actors, test->actors, sizeof program.actors);
    for (int device = 0; device < DEVICES; device++)
        start(device, streams[device]);
    for (; host_step && host_step->opcode != END; host_step++)
        run_on_host(host_step);
    check_outcome(test->report);
}

/* ---- Streams. A kernel on the first GPU writes; then something reads. ---- */

typedef enum {
    UNORDERED,
    SAME_STREAM,
    EVENT,
    EARLY_EVENT,
    STREAM_SYNCHRONIZE,
    STREAM_QUERY,
    EVENT_SYNCHRONIZE,
    CONTEXT_SYNCHRONIZE,
    WRITTEN_VALUE,
    VALUE_WITH_NO_BARRIER,
    GRAPH_EDGE,
    GRAPH_FORK,
    NUM_ORDERS
} stream_order;

static const struct {
    const char *name;
    bool races;
} orders[NUM_ORDERS] = {
    [UNORDERED] = { "two streams", true },
    [SAME_STREAM] = { "one stream" },
    [EVENT] = { "an event" },
    [EARLY_EVENT] = { "an event before the write", true },
    [STREAM_SYNCHRONIZE] = { "cuStreamSynchronize" },
    [STREAM_QUERY] = { "cuStreamQuery" },
    [EVENT_SYNCHRONIZE] = { "cuEventSynchronize" },
    [CONTEXT_SYNCHRONIZE] = { "cuCtxSynchronize" },
    [WRITTEN_VALUE] = { "cuStreamWriteValue" },
    [VALUE_WITH_NO_BARRIER] = { "cuStreamWriteValue with no barrier", true },
    [GRAPH_EDGE] = { "a graph's edge" },
    [GRAPH_FORK] = { "a graph's branches", true },
};

typedef struct {
    stream_order order;
    bool by_copy;
} stream_case;

static void start_step(int device, CUstream stream, litmus_opcode opcode)
{
    program.actors[0] = (litmus_actor){ device, 0, 0, { { opcode } } };
    start(device, stream);
}

/* Order `second` after the write on `first`, or not. Returns the stream to read on. */
static CUstream write_in_order(stream_order order, CUstream first, CUstream second)
{
    CUevent event = new_event();
    bool early = order == EARLY_EVENT || order == GRAPH_FORK;

    if (early)
        CU(cuEventRecord(event, first));
    /* Stream order stands for an alias fence too. */
    start_step(0, first, WRITE_MULTICAST);
    if (!early)
        CU(cuEventRecord(event, first));
    if (early || order == EVENT || order == GRAPH_EDGE)
        CU(cuStreamWaitEvent(second, event, 0));
    if (order == STREAM_SYNCHRONIZE)
        CU(cuStreamSynchronize(first));
    while (order == STREAM_QUERY && cuStreamQuery(first) == CUDA_ERROR_NOT_READY)
        continue;
    if (order == EVENT_SYNCHRONIZE)
        CU(cuEventSynchronize(event));
    if (order == CONTEXT_SYNCHRONIZE)
        CU(cuCtxSynchronize());
    if (order == WRITTEN_VALUE || order == VALUE_WITH_NO_BARRIER) {
        CU(cuStreamWriteValue64(first, program.flags, 1,
                                order == WRITTEN_VALUE ? 0
                                                       : CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER));
        CU(cuStreamWaitValue64(second, program.flags, 1, CU_STREAM_WAIT_VALUE_GEQ));
    }
    return order == SAME_STREAM ? first : second;
}

static void run_streams(int rank, const void *context)
{
    const stream_case *test = context;
    bool in_graph = test->order >= GRAPH_EDGE;

    prepare(false);
    CUdeviceptr copy = new_zeros(4);
    CUevent read = new_event();
    CUgraphExec replay;
    CUgraph graph;

    streams[1] = new_stream();
    if (in_graph)
        CU(cuStreamBeginCapture(streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUstream reading = write_in_order(test->order, streams[0], streams[1]);

    if (test->by_copy)
        CU(cuMemcpyDtoDAsync(copy, program.data, 4, reading));
    else
        start_step(0, reading, READ);
    if (in_graph) {
        CU(cuEventRecord(read, reading));
        CU(cuStreamWaitEvent(streams[0], read, 0));
        CU(cuStreamEndCapture(streams[0], &graph));
        CU(cuGraphInstantiate(&replay, graph, 0));
        CU(cuGraphLaunch(replay, streams[0]));
    }
    check_outcome(orders[test->order].races ? "nor stream or event order" : NULL);
}

/* Message passing between two kernels of one GPU. */
typedef struct {
    CUlaunchMemSyncDomain domains[2];
    uint8_t scope;
    const char *report;
} domain_case;

static const domain_case domain_cases[] = {
    { { CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE, CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE }, GPU, NULL },
    { { CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT, CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE }, GPU, TOO_NARROW },
    { { CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT, CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE }, SYS, NULL },
};

static void run_domains(int rank, const void *context)
{
    const domain_case *test = context;
    const litmus_actor actors[] = { FIRST(SEND(test->scope)), FIRST(RECEIVE(test->scope)) };

    prepare(false);
    CU(cuCtxSetCurrent(contexts[0]));
    streams[1] = new_stream();
    program.device = 0;
    for (int i = 0; i < 2; i++) {
        CUlaunchAttribute domain = { .id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                     .value.memSyncDomain = test->domains[i] };
        CUlaunchConfig shape = { 1, 1, 1, LITMUS_THREADS, 1, 1, 0, streams[i], &domain, 1 };

        program.actors[0] = actors[i];
        CU(cuLaunchKernelEx(&shape, kernels[0], (void *[]){ &program }, NULL));
    }
    check_outcome(test->report);
}

static void write_on_host(void *unused)
{
    run_on_host(&(litmus_step){ WRITE });
}

static void a_host_function_is_in_stream_order(int rank, const void *context)
{
    volatile uint64_t *gate;

    prepare(true);
    gate = new_pinned_zeros(8);
    CU(cuStreamWaitValue64(streams[0], (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_GEQ));
    CU(cuLaunchHostFunc(streams[0], write_on_host, NULL));
    start_step(0, streams[0], READ);
    *gate = 1;
    job_sleep_ms(50);
    check_outcome(NULL);
}

/* The host never sees the flag at 0, and still acquires each release. */
static void a_flag_may_be_used_again(int rank, const void *context)
{
    prepare(true);
    for (int turn = 0; turn < 2; turn++) {
        program.actors[0] = (litmus_actor)FIRST(SEND(SYS));
        start(0, streams[0]);
        while (!*(volatile uint64_t *)(uintptr_t)program.flags)
            continue;
        run_on_host(&(litmus_step){ AWAIT_ACQUIRE, SYS, 1 });
        run_on_host(&(litmus_step){ READ });
        run_on_host(&(litmus_step){ SET, SYS, 0 });
    }
    check_outcome(NULL);
}

/* ---- GPUDirect. A NIC writes to the first GPU; then a kernel reads. ---- */

typedef struct {
    const char *name, *report;
    unsigned ordering, flush; /* 0, or CUDA's number for the owner or for all devices */
    int reader;
    bool flushes_first;
} nic_case;

enum { OWNER = 100, ALL_DEVICES = 200 };

static const nic_case nic_cases[] = {
    { "no flush", "was not flushed before" },
    { "a flush", NULL, .flush = OWNER },
    { "a flush before the write", "was not flushed before", .flush = OWNER, .flushes_first = true },
    { "a flush to the owner, read by a peer", "not flushed to all", .flush = OWNER, .reader = 1 },
    { "a flush to all, read by a peer", NULL, .flush = ALL_DEVICES, .reader = 1 },
    { "native order", NULL, OWNER },
    { "native order for the owner, read by a peer", "not flushed to all", OWNER, .reader = 1 },
    { "native order for all, read by a peer", NULL, ALL_DEVICES, .reader = 1 },
};

static void run_nic(int rank, const void *context)
{
    const nic_case *test = context;

    prepare(false);
    for (int turn = 0; turn < 2; turn++)
        if (turn == test->flushes_first)
            CU(gpusim_nic_write(program.data, "word", 4, test->ordering));
        else if (test->flush)
            CU(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                          test->flush));
    start_step(test->reader, streams[test->reader], READ);
    check_outcome(test->report);
}

static void a_nic_reads_only_what_is_released(int rank, const void *context)
{
    char word[4];

    prepare(false);
    start_step(0, streams[0], WRITE);
    CU(cuStreamSynchronize(streams[0]));
    CU(gpusim_nic_read(word, program.data, 4));
    start_step(0, streams[0], WRITE);
    while (gpusim_nic_read(word, program.data, 4) == CUDA_SUCCESS && !has_failed_quietly())
        continue;
    CHECK(strstr(heard(), "data race"));
}

/* ---- Reports and settings ---- */

static int line_with(const char *text)
{
    FILE *source = fopen(LITMUS_SOURCE, "r");
    char line[200];
    int number = 1;

    CHECK(source);
    while (fgets(line, sizeof line, source) && !strstr(line, text))
        number++;
    fclose(source);
    return number;
}

static void a_report_has_both_lines(int rank, const void *context)
{
    char place[64];

    snprintf(place, sizeof place, "litmus.cu:%d:store:order", line_with("sw_store_release"));
    setenv("GPUSIM_WEAKEN", place, 1);
    prepare(false);
    program.actors[0] = (litmus_actor){ 0, 1, 37, { SEND(SYS) } };
    program.actors[1] = (litmus_actor)OTHER_GPU({ AWAIT_ACQUIRE, SYS, 1 }, { LOAD, SYS });
    for (int device = 0; device < 2; device++)
        start(device, streams[device]);
    REFUSED(cuStreamSynchronize(streams[1]), LAUNCH_FAILED);
    const char *text = heard();
    const char *earlier =
        strstr(text, "earlier: a plain write, by thread 37 of block 1 on device 0");
    const char *later =
        strstr(text, "later: a strong read at system scope, by thread 0 of block 0 on device 1");

    snprintf(place, sizeof place, "litmus.cu:%d\n", line_with("*data = 1"));
    CHECK(earlier && later && strstr(earlier, place) && strstr(earlier, place) < later);
    snprintf(place, sizeof place, "litmus.cu:%d\n", line_with("sw_load_relaxed<scope>((uint32_t"));
    CHECK(strstr(later, place));
}

static void a_bad_setting_is_refused(int rank, const void *context)
{
    listen_to_stderr();
    REFUSED(cuInit(0), INVALID_VALUE);
    CHECK(strstr(heard(), "GPUSIM_WEAKEN is"));
}

static void run(const char *name, void (*body)(int, const void *), const void *context,
                const char *env)
{
    job_run(&(job_spec){ name, 1, .env = env, .run = body, .context = context });
}

int main(void)
{
    static const char *const bad[] = { "GPUSIM_WEAKEN=fence", "GPUSIM_WEAKEN=a.cu:7:store",
                                       "GPUSIM_WEAKEN=a.cu:7:write:order",
                                       "GPUSIM_WEAKEN=a.cu:x:store:order",
                                       "GPUSIM_WEAKEN=a.cu:7:store:order:" };

    job_setenv("GPUSIM_RACES=1");
    for (int seed = 1; seed <= 3; seed++) {
        setenv("GPUSIM_SEED", (char[]){ (char)('0' + seed), 0 }, 1);
        for (size_t i = 0; i < sizeof tests / sizeof *tests; i++)
            run(tests[i].name, run_litmus, &tests[i], tests[i].env);
    }
    for (int i = 0; i < 2 * NUM_ORDERS; i++)
        run(orders[i / 2].name, run_streams, &(stream_case){ i / 2, i % 2 }, NULL);
    for (size_t i = 0; i < sizeof nic_cases / sizeof *nic_cases; i++)
        run(nic_cases[i].name, run_nic, &nic_cases[i], NULL);
    for (size_t i = 0; i < sizeof domain_cases / sizeof *domain_cases; i++)
        run("memory sync domains", run_domains, &domain_cases[i], NULL);
    run("a_host_function_is_in_stream_order", a_host_function_is_in_stream_order, NULL, NULL);
    run("a_flag_may_be_used_again", a_flag_may_be_used_again, NULL, NULL);
    run("a_nic_reads_only_what_is_released", a_nic_reads_only_what_is_released, NULL, NULL);
    run("a_report_has_both_lines", a_report_has_both_lines, NULL, NULL);
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        run("a_bad_setting_is_refused", a_bad_setting_is_refused, NULL, bad[i]);
    return job_result();
}
