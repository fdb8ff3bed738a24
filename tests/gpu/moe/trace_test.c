/* Stream calls of every kind appear in the trace and in the statistics. */
#include "batch.h"

#include <stdio.h>
#include <unistd.h>

static char trace_path[64];

static void trace_to_own_file(int rank)
{
    snprintf(trace_path, sizeof trace_path, "trace-%d-%d.json", (int)getpid(), rank);
    CHECK_EQ(setenv("SW_TRACE_FILE", trace_path, 1), 0);
}

static void check_stats(const gpu_rank *self, uint64_t calls, uint64_t bytes)
{
    sw_comm_stats stats = { sizeof stats };

    CHECK_OK(sw_comm_get_stats(self->comm, &stats));
    CHECK_EQ(stats.stream_calls, calls);
    CHECK_EQ(stats.stream_bytes, bytes);
}

static void check_replays(const gpu_rank *self, uint64_t replays, uint64_t calls)
{
    sw_comm_stats stats = { sizeof stats };

    CHECK_OK(sw_comm_get_stats(self->comm, &stats));
    CHECK_EQ(stats.replays, replays);
    CHECK_EQ(stats.replayed_calls, calls);
}

/* Each slice is a line. One that overlaps another also has a line for its end, which is skipped. */
static int count_slices(FILE *trace, const char *name, const char *detail)
{
    char line[512], quoted[64];
    int count = 0;

    snprintf(quoted, sizeof quoted, "\"name\":\"%s\"", name);
    rewind(trace);
    while (fgets(line, sizeof line, trace))
        count += strstr(line, quoted) && strstr(line, detail) && !strstr(line, "\"ph\":\"e\"");
    return count;
}

static void make_collectives(gpu_rank *self, float *words, const sw_call_options *on_stream)
{
    sw_call_options checked = *on_stream;

    checked.flags |= SW_CALL_CHECK_ONLY;
    CHECK_OK(sw_all_reduce(self->comm, words, words, 7, SW_F32, SW_SUM, &checked));
    CHECK_OK(sw_barrier(self->comm, NULL));
    check_stats(self, 0, 0);
    CHECK_OK(sw_all_reduce(self->comm, words, words, 5, SW_F32, SW_SUM, on_stream));
    check_stats(self, 1, 20);

    gpu_begin_capture(self);
    CHECK_OK(sw_all_reduce(self->comm, words, words, 3, SW_F32, SW_MAX, on_stream));
    CUgraphExec graph = gpu_end_capture(self);
    for (int replay = 0; replay < 2; replay++)
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
    gpu_sync(self);
    CHECK_CU(cu.GraphExecDestroy(graph));
    check_stats(self, 2, 32);
    check_replays(self, 2, 2);
}

/* More replays than the host may have room for between two looks. */
static void replays_are_all_counted(gpu_rank *self)
{
    enum { REPLAYS = 300 };
    sw_call_options on_stream = { sizeof on_stream, .flags = SW_CALL_STREAM,
                                  .stream = self->stream };
    float *words = gpu_alloc(self, NULL, 8);

    job_barrier();
    gpu_begin_capture(self);
    CHECK_OK(sw_all_reduce(self->comm, words, words, 1, SW_F32, SW_SUM, &on_stream));
    CHECK_OK(self->rank ? sw_recv(self->comm, words, 4, 0, 0, NULL, &on_stream)
                        : sw_send(self->comm, words, 4, 1, 0, &on_stream));
    CUgraphExec graph = gpu_end_capture(self);
    check_replays(self, 0, 0);
    for (int replay = 0; replay < REPLAYS; replay++)
        CHECK_CU(cu.GraphLaunch(graph, self->stream));
    gpu_sync(self);
    check_replays(self, REPLAYS, 2 * REPLAYS);
    CHECK_CU(cu.GraphExecDestroy(graph));
}

static void stream_calls_are_traced_and_counted(gpu_rank *self)
{
    sw_moe_config config = { sizeof config,   .hidden = 16,    .top_k = 2,   .expert_count = 6,
                             .max_tokens = 4, .type = SW_BF16, .sm_count = 2 };
    float *words = gpu_alloc(self, NULL, 32);
    layer l = layer_new(self, config);
    batch b = { .m = l.m };

    b.m.token_counts[0] = b.m.token_counts[1] = 4;
    batch_load(self, &b);
    job_barrier();
    make_collectives(self, words, &l.options);
    CHECK_OK(self->rank ? sw_recv(self->comm, words, 12, 0, 9, NULL, &l.options)
                        : sw_send(self->comm, words, 12, 1, 9, &l.options));
    CHECK_OK(sw_moe_dispatch(l.routes[0], &b.gpu.tokens, &b.gpu.rows, &l.options));
    CHECK_OK(sw_moe_combine_send(l.routes[0], &b.gpu.sums, &l.options));
    CHECK_OK(sw_moe_combine_receive(l.routes[0], &l.options));
    batch_check(self, &b);
    check_stats(self, 6, self->rank ? 32 : 44);
    CHECK_OK(sw_moe_destroy(l.moe));
    batch_free(&b);
    CHECK_OK(sw_comm_destroy(self->comm));
    self->comm = NULL;

    FILE *trace = fopen(trace_path, "r");
    CHECK(trace && !unlink(trace_path));
    CHECK_EQ(count_slices(trace, "all_reduce", "(count 5, fp32, sum) on a stream"), 1);
    CHECK_EQ(count_slices(trace, "all_reduce", "(count 3, fp32, max) on a stream"), 1);
    CHECK_EQ(count_slices(trace, self->rank ? "recv" : "send", "tag 9, on a stream"), 1);
    CHECK_EQ(count_slices(trace, "sw_moe_dispatch", "on a stream (call 1 of sw_moe 1)"), 1);
    CHECK_EQ(count_slices(trace, "sw_moe_combine_send", "on a stream (call 2 of sw_moe 1)"), 1);
    CHECK_EQ(count_slices(trace, "sw_moe_combine_receive", "on a stream (call 2 of sw_moe 1)"), 1);
    CHECK_EQ(count_slices(trace, "all_reduce", "on a stream"), 2);
    CHECK_EQ(count_slices(trace, "replay", "of a graph with 1 call that was captured at call"), 2);
    CHECK_EQ(count_slices(trace, "replay", "replay 2,"), 1);
    fclose(trace);
}

int main(void)
{
    RUN_GPUS(stream_calls_are_traced_and_counted, .ranks = 2, .prepare = trace_to_own_file,
             .processes = true);
    RUN_GPUS(replays_are_all_counted, .ranks = 2);
    return job_result();
}
