/* The driver calls of a stream call whose buffers the library has seen before, outside a graph. */
#include "budget.h"

#include "perf/gpusim_counts.h"

#include <switchyard/nccl/nccl.h>

enum { MOST_CALLS = 6, ROW = 256, SIZE = ROW * 2, RANKS = 2 };

typedef struct {
    gpu_rank *self;
    char *buffers[5];
    int64_t *ids;
    sw_moe_route *route;
    ncclComm_t nccl;
} world;

static void all_reduce(const world *w)
{
    CHECK_OK(sw_all_reduce(w->self->comm, w->buffers[0], w->buffers[1], ROW, SW_BF16, SW_SUM,
                           ON_STREAM(w->self)));
}

static void broadcast_on_the_default_stream(const world *w)
{
    sw_call_options options = { sizeof options, .flags = SW_CALL_STREAM };

    CHECK_OK(sw_broadcast(w->self->comm, w->buffers[0], w->buffers[1], ROW, SW_BF16, 0, &options));
}

static void exchange(const world *w)
{
    int peer = !w->self->rank;
    sw_request *requests[2];
    sw_call_options options = *ON_STREAM(w->self);

    options.flags |= SW_CALL_GROUPED;
    options.request = &requests[0];
    CHECK_OK(sw_send(w->self->comm, w->buffers[0], SIZE, peer, 0, &options));
    options.request = &requests[1];
    CHECK_OK(sw_recv(w->self->comm, w->buffers[1], SIZE, peer, 0, NULL, &options));
    CHECK_OK(sw_wait_all(requests, 2));
}

static void rmsnorm(const world *w)
{
    sw_rmsnorm_args args = { sizeof args,
                             1,
                             ROW,
                             SW_BF16,
                             .x = w->buffers[0],
                             .out = w->buffers[1],
                             .residual = w->buffers[2],
                             .residual_out = w->buffers[3],
                             .weight = w->buffers[4] };

    CHECK_OK(sw_all_reduce_rmsnorm(w->self->comm, &args, ON_STREAM(w->self)));
}

static void dispatch(const world *w)
{
    sw_moe_tokens tokens = { sizeof tokens, 1, w->buffers[0], .ids = w->ids };
    sw_moe_rows rows = { sizeof rows, RANKS, .rows = w->buffers[1] };

    CHECK_OK(sw_moe_dispatch(w->route, &tokens, &rows, ON_STREAM(w->self)));
}

static void combine(const world *w)
{
    sw_moe_sums sums = { sizeof sums, .rows = w->buffers[1], .sums = w->buffers[2] };

    CHECK_OK(sw_moe_combine(w->route, &sums, ON_STREAM(w->self)));
}

static void nccl_all_reduce(const world *w)
{
    CHECK_EQ(ncclAllReduce(w->buffers[0], w->buffers[1], ROW, ncclBfloat16, ncclSum, w->nccl,
                           w->self->stream),
             ncclSuccess);
}

static void check_calls(const world *w, const char *name, void (*call)(const world *w))
{
    gpusim_counts got;

    call(w);
    CHECK_CU(cu.StreamSynchronize(NULL));
    budget_begin(w->self);
    call(w);
    CHECK_CU(gpusim_count_end(&got));
    CHECK(got.launches > 0);
    if (got.driver_calls > MOST_CALLS)
        FAIL("%s makes %" PRIu64 " driver calls", name, got.driver_calls);
}

static void a_call_makes_at_most_six(gpu_rank *self)
{
    sw_moe_config config = { sizeof config, ROW, 1, RANKS, 1, .flags = SW_MOE_GPU };
    world w = { self, .ids = gpu_alloc(self, NULL, sizeof(int64_t)) };
    ncclUniqueId id, ids[RANKS];
    sw_moe *moe;

    for (int i = 0; i < 5; i++)
        w.buffers[i] = gpu_alloc(self, NULL, RANKS * SIZE);
    CHECK_OK(sw_moe_create(self->comm, &config, &moe));
    CHECK_OK(sw_moe_route_create(moe, &w.route));
    memset(&id, 0, sizeof id);
    if (self->rank == 0)
        CHECK_EQ(ncclGetUniqueId(&id), ncclSuccess);
    job_all_gather(&id, ids, sizeof id);
    CHECK_EQ(ncclCommInitRank(&w.nccl, RANKS, ids[0], self->rank), ncclSuccess);

    check_calls(&w, "an all-reduce", all_reduce);
    check_calls(&w, "a broadcast", broadcast_on_the_default_stream);
    check_calls(&w, "a send and a receive", exchange);
    check_calls(&w, "a fused call", rmsnorm);
    check_calls(&w, "a dispatch", dispatch);
    check_calls(&w, "a combine", combine);
    check_calls(&w, "ncclAllReduce", nccl_all_reduce);

    CHECK_EQ(ncclCommDestroy(w.nccl), ncclSuccess);
    CHECK_OK(sw_moe_destroy(moe));
}

int main(void)
{
    RUN_GPUS(a_call_makes_at_most_six, .ranks = RANKS, .env = TWO_STRIPES);
    return job_result();
}
