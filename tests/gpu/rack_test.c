/* A GB200 NVL72 rack: 18 nodes of 4 GPUs, all in one domain. Starting it takes longest, so one job
 * has a small call of every family. */
#include "gpu/fusion/upload.h"
#include "gpu/moe/batch.h"
#include "gpu/traffic.h"
#include "moe/rng.h"

enum { GPUS = 72, PER_NODE = 4, ROOM = 1 << 20 };

static void check_window(gpu_rank *self)
{
    enum { SIZE = 100 };
    int across = (self->rank + GPUS / 2) % GPUS;
    sw_window *window = new_window(self->comm, (size_t)2 * SIZE, NULL, SW_WINDOW_MULTICAST);
    char *own = sw_window_pointer(window, self->rank);

    CHECK(sw_window_multicast_pointer(window));
    for (int peer = 0; peer < GPUS; peer++)
        CHECK(sw_window_pointer(window, peer));
    write_pattern(self, own, SIZE, (uint64_t)self->rank);
    CHECK_OK(sw_put_signal_on_stream(window, across, SIZE, own, SIZE, 0, self->stream));
    CHECK_OK(sw_signal_wait_on_stream(window, across, 0, 1, self->stream));
    check_pattern(self, own + SIZE, SIZE, (uint64_t)across);
}

/* The maximum runs a plan. The others have hand-written kernels: in packets up to 128 bytes. */
static void check_collectives(gpu_rank *self)
{
    const trial_spec specs[] = { { ALL_REDUCE, SW_BF16, SW_SUM, 600, .seed = 1 },
                                 { ALL_REDUCE, SW_I32, SW_MAX, 300, .seed = 2 },
                                 { BROADCAST, SW_U8, .count = 500, .root = GPUS - 1, .seed = 3 },
                                 { ALL_REDUCE, SW_F32, SW_SUM, 30, .seed = 5 },
                                 { REDUCE_SCATTER, SW_F32, SW_AVG, 48, .seed = 6 },
                                 { ALL_GATHER, SW_U8, .count = 40, .seed = 7 },
                                 { ALL_TO_ALL, SW_U8, .count = 160, .seed = 8 } };
    fixture r = fixture_open(self, 128 * KIB);

    fixture_run(&r, specs, sizeof specs / sizeof *specs);
    fixture_close(&r);
}

static void check_fusion(gpu_rank *self)
{
    norm_spec spec = { .tokens = 2, .hidden = 64, .type = SW_F32, .seed = 4, .eps = 1e-5F };
    uploaded fused = upload(self, spec, GPUS, gpu_alloc(self, NULL, ROOM), ROOM);

    CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &fused.args, ON_STREAM(self->stream)));
    check_uploaded(self, &fused);
}

static void check_moe(gpu_rank *self)
{
    layer l = layer_new(self, (sw_moe_config){ .hidden = 16,
                                               .top_k = 4,
                                               .expert_count = (size_t)2 * GPUS,
                                               .max_tokens = 2,
                                               .type = SW_BF16,
                                               .mode = SW_MOE_LOW_LATENCY,
                                               .in_flight = 1,
                                               .sm_count = 1 });
    moe_rng d = new_rng(self->comm, 1);
    batch b = { .m = l.m };

    model_draw_batch(&b.m, &d.all);
    draw_format(&b.m, &d);
    batch_load(self, &b);
    CHECK_OK(sw_moe_dispatch(l.routes[0], &b.gpu.tokens, &b.gpu.rows, &l.options));
    CHECK_OK(sw_moe_combine(l.routes[0], &b.gpu.sums, &l.options));
    batch_check(self, &b);
    batch_free(&b);
    CHECK_OK(sw_moe_destroy(l.moe));
}

static void every_family_runs_on_a_rack(gpu_rank *self)
{
    for (int peer = 0; peer < GPUS; peer++)
        CHECK_CONTAINS(sw_comm_gpu_path(self->comm, peer), peer == self->rank ? "self" : "nvlink");
    check_window(self);
    check_collectives(self);
    check_fusion(self);
    check_moe(self);
}

int main(void)
{
    char hosts[GPUS + 1] = "";

    for (int rank = 0; rank < GPUS; rank++)
        hosts[rank] = (char)('a' + rank / PER_NODE);
    RUN_GPUS(every_family_runs_on_a_rack, .ranks = GPUS, .hosts = hosts, .simulated = true,
             .deadline_s = 240,
             .env = ONE_CLIQUE "GPUSIM_DEVICES=72 SW_GPU_STAGING=64K SW_MAX_SMS=1");
    return job_result();
}
