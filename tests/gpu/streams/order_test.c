/* The order of stream calls: across streams, graphs, communicators and host calls. */
#include "fixture.h"

enum { COUNT = 3000, LAUNCHED = 0 };

static int32_t *counting_from(gpu_rank *self, int32_t first)
{
    int32_t values[COUNT];

    for (int i = 0; i < COUNT; i++)
        values[i] = first + i;
    return gpu_alloc(self, values, sizeof values);
}

/* Element i is first + i * step. */
static void check_values(gpu_rank *self, const int32_t *buffer, int32_t first, int32_t step)
{
    int32_t values[COUNT];

    gpu_read(self, values, buffer, sizeof values);
    CHECK_OK(sw_comm_error(self->comm));
    for (int i = 0; i < COUNT; i++)
        CHECK_EQ(values[i], first + i * step);
}

static void add_up(sw_comm *comm, int32_t *buffer, const sw_call_options *options)
{
    CHECK_OK(sw_all_reduce(comm, buffer, buffer, COUNT, SW_I32, SW_SUM, options));
}

/* Rank 1 holds back until rank 0 has made all its calls, so none of those has waited for the GPU,
 * and only the library keeps them apart. */
static void hold_rank_1_back(const gpu_rank *self, bool launched)
{
    if (self->rank == 1 && !launched)
        job_await(LAUNCHED);
    if (self->rank == 0 && launched)
        job_post(LAUNCHED);
}

static void streams_and_graphs_keep_the_order_of_calls(gpu_rank *self)
{
    int32_t *buffer = counting_from(self, self->rank);
    fixture r = fixture_open(self, 1);
    CUevent event;

    CHECK_CU(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    /* The graph has a call on each of two branches. */
    gpu_begin_capture(self);
    CHECK_CU(cu.EventRecord(event, self->stream));
    CHECK_CU(cu.StreamWaitEvent(r.streams[1], event, 0));
    add_up(self->comm, buffer, ON_STREAM(self->stream));
    add_up(self->comm, buffer, ON_STREAM(r.streams[1]));
    CHECK_CU(cu.EventRecord(event, r.streams[1]));
    CHECK_CU(cu.StreamWaitEvent(self->stream, event, 0));
    CUgraphExec graph = gpu_end_capture(self);

    hold_rank_1_back(self, false);
    add_up(self->comm, buffer, ON_STREAM(r.streams[1]));
    add_up(self->comm, buffer, ON_STREAM(NULL));
    CHECK_CU(cu.GraphLaunch(graph, r.streams[2]));
    add_up(self->comm, buffer, ON_STREAM(r.streams[1]));
    CHECK_CU(cu.GraphLaunch(graph, r.streams[2]));
    add_up(self->comm, buffer, ON_STREAM(self->stream));
    hold_rank_1_back(self, true);
    /* The first sum gives 1 + 2i, and seven more double it. */
    check_values(self, buffer, 128, 256);
    CHECK_CU(cu.GraphExecDestroy(graph));
    CHECK_CU(cu.EventDestroy(event));
    fixture_close(&r);
}

/* Beside its kernels it has one event wait, and one record that follows the last of them. */
static void a_graph_has_two_nodes_more_than_calls(gpu_rank *self)
{
    enum { CALLS = 6 };
    int32_t *buffer = counting_from(self, self->rank);
    fixture r = fixture_open(self, 1);
    CUgraph graph;
    CUgraphExec replay;
    size_t count;

    gpu_begin_capture(self);
    for (int i = 0; i < CALLS; i++)
        add_up(self->comm, buffer, ON_STREAM(self->stream));
    CHECK_CU(cu.StreamEndCapture(self->stream, &graph));
    CHECK_CU(cu.GraphGetNodes(graph, NULL, &count));
    CHECK_EQ(count, CALLS + 3); /* a wait, the replay's report, and an event */
    CHECK_CU(cu.GraphInstantiateWithFlags(&replay, graph, 0));
    job_barrier();
    CHECK_CU(cu.GraphLaunch(replay, r.streams[1]));
    add_up(self->comm, buffer, ON_STREAM(self->stream));
    check_values(self, buffer, 1 << CALLS, 2 << CALLS);
    CHECK_CU(cu.GraphExecDestroy(replay));
    CHECK_CU(cu.GraphDestroy(graph));
    fixture_close(&r);
}

static void a_stream_call_does_not_wait_for_host_requests(gpu_rank *self)
{
    int32_t *buffer = counting_from(self, self->rank), values[3] = { 1, 2, 3 };
    sw_request *requests[3];

    hold_rank_1_back(self, false);
    for (int i = 0; i < 3; i++) {
        CHECK_OK(sw_all_reduce(self->comm, &values[i], &values[i], 1, SW_I32, SW_SUM,
                               self->rank ? NULL : REQUEST(&requests[i], 0)));
        add_up(self->comm, buffer, ON_STREAM(self->stream));
    }
    hold_rank_1_back(self, true);
    CHECK_OK(sw_wait_all(requests, self->rank ? 0 : 3));
    CHECK_OK(sw_barrier(self->comm, NULL));
    CHECK(values[0] == 2 && values[1] == 4 && values[2] == 6);
    check_values(self, buffer, 4, 8);
}

static void a_graph_reads_its_scalar_when_it_runs(gpu_rank *self)
{
    int32_t *input = counting_from(self, 0), *output = counting_from(self, 0);
    int32_t *scalar = gpu_alloc(self, NULL, sizeof *scalar);
    sw_call_options options = *ON_STREAM(self->stream);

    options.flags |= SW_CALL_DEVICE_SCALAR;
    options.scalar = scalar;
    gpu_begin_capture(self);
    CHECK_OK(sw_all_reduce(self->comm, input, output, COUNT, SW_I32, SW_PREMUL_SUM, &options));
    CUgraphExec graph = gpu_end_capture(self);
    for (int32_t turn = 1; turn < 4; turn++) {
        gpu_write(self, scalar, &(int32_t){ self->rank ? -turn : 10 * turn }, sizeof *scalar);
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
        check_values(self, output, 0, 9 * turn);
    }
    CHECK_CU(cu.GraphExecDestroy(graph));
}

static void a_group_takes_communicators_in_any_order(gpu_rank *self)
{
    int32_t *buffers[2] = { counting_from(self, 1), counting_from(self, 5) };
    sw_comm *comms[2] = { self->comm };
    sw_request *requests[2];

    CHECK_OK(sw_comm_split(self->comm, 0, 0, &comms[1], NULL));
    for (int order = 0; order < 2; order++) {
        for (int i = 0; i < 2; i++)
            add_up(comms[i ^ order], buffers[i ^ order],
                   self->rank ? ON_STREAM(self->stream) : IN_GROUP(self->stream, &requests[i]));
        CHECK_OK(sw_wait_all(requests, self->rank ? 0 : 2));
    }
    check_values(self, buffers[0], 4, 4);
    check_values(self, buffers[1], 20, 4);
    CHECK_OK(sw_comm_destroy(comms[1]));
}

/* Rank 0's thread makes every rank's calls, all on its own stream. */
static void one_thread_can_drive_all_ranks(gpu_rank *self)
{
    enum { RANKS = 3 };
    struct {
        sw_comm *comm;
        int32_t *buffer;
    } own = { self->comm, counting_from(self, self->rank) }, all[RANKS];
    sw_request *requests[2 * RANKS];

    job_all_gather(&own, all, sizeof own);
    for (int captured = 0; captured < 2 && self->rank == 0; captured++) {
        if (captured)
            gpu_begin_capture(self);
        for (int i = 0; i < 2 * RANKS; i++)
            add_up(all[i / 2].comm, all[i / 2].buffer, IN_GROUP(self->stream, &requests[i]));
        CHECK_OK(sw_wait_all(requests, 2 * RANKS));
        if (captured) {
            CUgraphExec graph = gpu_end_capture(self);

            CHECK_CU(cu.GraphLaunch(graph, self->stream));
            gpu_sync(self);
            CHECK_CU(cu.GraphExecDestroy(graph));
        }
    }
    job_barrier();
    check_values(self, own.buffer, 81, 81);
}

static void destroying_finishes_grouped_calls(gpu_rank *self)
{
    int32_t *buffer = counting_from(self, self->rank);
    sw_comm *child;
    sw_request *request;

    CHECK_OK(sw_comm_split(self->comm, 0, 0, &child, NULL));
    add_up(child, buffer, IN_GROUP(self->stream, &request));
    CHECK_OK(sw_comm_destroy(child));
    CHECK_OK(sw_wait(&request));
    check_values(self, buffer, 1, 2);
}

int main(void)
{
    RUN_GPUS(streams_and_graphs_keep_the_order_of_calls, .ranks = 2, .env = SMALL, .seeds = 3);
    RUN_GPUS(a_graph_has_two_nodes_more_than_calls, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_stream_call_does_not_wait_for_host_requests, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_graph_reads_its_scalar_when_it_runs, .ranks = 2, .env = SMALL "SW_GRAPH_MIXING=0");
    RUN_GPUS(a_group_takes_communicators_in_any_order, .ranks = 2, .env = SMALL);
    RUN_GPUS(one_thread_can_drive_all_ranks, .ranks = 3, .threads = true, .gpus = 1, .env = SMALL);
    RUN_GPUS(destroying_finishes_grouped_calls, .ranks = 2, .env = SMALL);
    return job_result();
}
