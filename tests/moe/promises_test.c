/* What the model cannot see: bytes on the network, overlap, rounding and special values. */
#include "api/layouts.h"
#include "model.h"

#include "support/reference.h"

#include <math.h>

enum { BF16_1 = 0x3f80, BF16_256 = 0x4380, BF16_260 = 0x4382, BF16_INFINITY = 0x7f80 };

typedef struct {
    sw_moe *moe;
    sw_moe_route *route;
} layer;

static layer open_layer(sw_comm *comm, sw_moe_config config)
{
    layer l;

    config.size = sizeof config;
    CHECK_OK(sw_moe_create(comm, &config, &l.moe));
    CHECK_OK(sw_moe_route_create(l.moe, &l.route));
    return l;
}

static uint64_t network_bytes(sw_comm *comm)
{
    sw_comm_stats stats = { sizeof stats };

    CHECK_OK(sw_comm_get_stats(comm, &stats));
    return stats.network_bytes;
}

/* Even tokens have four experts on both ranks of the other node, and odd ones none there. */
static void a_token_crosses_once_for_each_node(sw_comm *comm, int rank)
{
    enum { HIDDEN = 4096, TOKENS = 40, ROWS = 4 * TOKENS, CROSSING = TOKENS / 2 * HIDDEN * 2 };
    enum { OVERHEAD = TOKENS * 4 * 8 + 512 };
    layer l = open_layer(comm, (sw_moe_config){ 0, HIDDEN, 4, 8, TOKENS });
    uint16_t *x = model_alloc((size_t)2 * HIDDEN * TOKENS),
             *received = model_alloc((size_t)2 * HIDDEN * ROWS);
    int64_t ids[TOKENS][4];

    for (int token = 0; token < TOKENS; token++)
        for (int k = 0; k < 4; k++)
            ids[token][k] = (rank / 2 + token + 1) % 2 * 4 + k;
    uint64_t start = network_bytes(comm);
    CHECK_OK(sw_moe_dispatch(l.route,
                             &(sw_moe_tokens){ sizeof(sw_moe_tokens), TOKENS, x, .ids = ids },
                             &(sw_moe_rows){ sizeof(sw_moe_rows), ROWS, .rows = received }, NULL));
    uint64_t middle = network_bytes(comm);
    CHECK_OK(sw_moe_combine(l.route, &(sw_moe_sums){ sizeof(sw_moe_sums), received, x }, NULL));
    uint64_t end = network_bytes(comm);
    CHECK(middle - start >= CROSSING && middle - start <= CROSSING + OVERHEAD);
    CHECK(end - middle >= CROSSING && end - middle <= CROSSING + OVERHEAD);
    CHECK_OK(sw_moe_destroy(l.moe));
    free(x);
    free(received);
}

/* Ranks send one at a time, and then receive one at a time, in the other order. */
static void no_half_waits_for_a_peers_receive(sw_comm *comm, int rank)
{
    layer l = open_layer(comm, (sw_moe_config){ 0, 1, 4, 4, 1, SW_F32, SW_MOE_LOW_LATENCY });
    float x = (float)rank + 1, received[4], sum;
    int64_t ids[] = { 0, 1, 2, 3 };

    for (int phase = 0; phase < 2; phase++) {
        int sent = 8 * phase, finished = sent + 4;

        if (rank > 0)
            job_await(sent + rank - 1);
        CHECK_OK(phase ? sw_moe_combine_send(
                             l.route, &(sw_moe_sums){ sizeof(sw_moe_sums), received, &sum }, NULL)
                       : sw_moe_dispatch_send(
                             l.route, &(sw_moe_tokens){ sizeof(sw_moe_tokens), 1, &x, .ids = ids },
                             NULL));
        job_post(sent + rank);
        if (rank < 3)
            job_await(finished + rank + 1);
        CHECK_OK(
            phase ? sw_moe_combine_receive(l.route, NULL)
                  : sw_moe_dispatch_receive(
                        l.route, &(sw_moe_rows){ sizeof(sw_moe_rows), 4, .rows = received }, NULL));
        job_post(finished + rank);
    }
    CHECK(sum == 4 * x);
    CHECK_OK(sw_moe_destroy(l.moe));
}

/* 256 + 1 + 1 + 1 = 259, halfway between bf16's 258 and 260. Rounding rank 1's part would give
 * 256 + 1 + 1, and so 258. */
static void a_nodes_sum_is_rounded_once(sw_comm *comm, int rank)
{
    layer l = open_layer(comm, (sw_moe_config){ 0, 1, 4, 4, 1 });
    uint16_t x = 0, received[2], outputs[] = { BF16_1, rank ? BF16_256 : BF16_1 }, sum = 0;
    int64_t ids[] = { 0, 1, 2, 3 };

    CHECK_OK(sw_moe_dispatch(l.route,
                             &(sw_moe_tokens){ sizeof(sw_moe_tokens), rank == 0, &x, .ids = ids },
                             &(sw_moe_rows){ sizeof(sw_moe_rows), 2, .rows = received }, NULL));
    CHECK_OK(sw_moe_combine(l.route, &(sw_moe_sums){ sizeof(sw_moe_sums), outputs, &sum }, NULL));
    CHECK_EQ(sum, rank ? 0 : BF16_260);
    CHECK_OK(sw_moe_destroy(l.moe));
}

/* Token 0 has a NaN, token 1 an infinity, and token 2 neither. */
static void fp8_keeps_a_nan_to_itself(sw_comm *comm, int rank)
{
    layer l = open_layer(comm, (sw_moe_config){ 0, 2, 1, 1, 3 });
    uint16_t x[] = { 0xffc1, BF16_1, BF16_INFINITY, BF16_1, BF16_1, BF16_256 | 0x8000 };
    int64_t ids[3] = { 0 };
    uint8_t codes[6];
    float scales[3];

    (void)rank;
    CHECK_OK(sw_moe_dispatch(
        l.route, &(sw_moe_tokens){ sizeof(sw_moe_tokens), 3, x, .ids = ids, .flags = SW_MOE_FP8 },
        &(sw_moe_rows){ sizeof(sw_moe_rows), 3, .rows = codes, .scales = scales }, NULL));
    CHECK(isnan(reference_decode(SW_F8E4M3, &codes[0])));
    CHECK(reference_decode(SW_F8E4M3, &codes[1]) == 448 && scales[0] == 1.0f / 448);
    CHECK(isnan(reference_decode(SW_F8E4M3, &codes[2])) && isinf(scales[1]));
    CHECK(reference_decode(SW_F8E4M3, &codes[4]) == 1.75 && scales[2] == 256.0f / 448);
    CHECK(reference_decode(SW_F8E4M3, &codes[5]) == -448);
    CHECK_OK(sw_moe_destroy(l.moe));
}

/* Outputs this large are written past the cache, and these rows are not aligned. */
static void large_outputs_are_complete(sw_comm *comm, int rank)
{
    enum { HIDDEN = 4099, TOKENS = 1040, COUNT = HIDDEN * TOKENS };
    float *x = model_alloc((size_t)4 * COUNT), *received = model_alloc((size_t)16 * COUNT),
          *sums = model_alloc((size_t)4 * COUNT);
    int64_t ids[TOKENS][4];

    for (int i = 0; i < COUNT; i++)
        x[i] = (float)(i + rank);
    for (int i = 0; i < 4 * TOKENS; i++)
        ids[i / 4][i % 4] = i % 4;
    for (int mode = 0; mode < 2; mode++) {
        layer l = open_layer(comm, (sw_moe_config){ 0, HIDDEN, 4, 4, TOKENS, SW_F32,
                                                    (sw_moe_mode)mode, .in_flight = 1 });

        memset(received, 0, (size_t)16 * COUNT);
        memset(sums, 0, (size_t)4 * COUNT);
        CHECK_OK(sw_moe_dispatch(
            l.route, &(sw_moe_tokens){ sizeof(sw_moe_tokens), TOKENS, x, .ids = ids },
            &(sw_moe_rows){ sizeof(sw_moe_rows), (size_t)4 * TOKENS, .rows = received }, NULL));
        CHECK_OK(
            sw_moe_combine(l.route, &(sw_moe_sums){ sizeof(sw_moe_sums), received, sums }, NULL));
        for (int i = 0; i < COUNT; i++)
            CHECK(sums[i] == 4 * x[i]);
        CHECK_OK(sw_moe_destroy(l.moe));
    }
    free(x);
    free(received);
    free(sums);
}

/* Each token chooses both of rank 0's experts, and one of rank 1's. */
static void rows_may_lie_over_the_tokens(sw_comm *comm, int rank)
{
    enum { HIDDEN = 64, TOKENS = 1500, ROWS = 4 * TOKENS, FIRST = 3 * TOKENS / 2 };
    layer l = open_layer(comm, (sw_moe_config){ 0, HIDDEN, 3, 4, TOKENS, SW_F32 });
    float(*x)[HIDDEN] = model_alloc(ROWS * sizeof *x);
    int64_t ids[TOKENS][3];

    for (int token = 0; token < TOKENS; token++) {
        for (int k = 0; k < 3; k++)
            ids[token][k] = k;
        for (int i = 0; i < HIDDEN; i++)
            x[FIRST + token][i] = (float)((rank * TOKENS + token) * HIDDEN + i);
    }
    CHECK_OK(sw_moe_dispatch(
        l.route, &(sw_moe_tokens){ sizeof(sw_moe_tokens), TOKENS, x[FIRST], .ids = ids },
        &(sw_moe_rows){ sizeof(sw_moe_rows), ROWS, .rows = x }, NULL));
    for (int row = 0; row < (rank ? ROWS / 2 : ROWS); row++)
        for (int i = 0; i < HIDDEN; i++)
            CHECK(x[row][i] == (float)(row % (2 * TOKENS) * HIDDEN + i));
    CHECK_OK(sw_moe_destroy(l.moe));
    free(x);
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_RANKS(a_token_crosses_once_for_each_node, .ranks = 4, .hosts = "aabb");
    RUN_EVERYWHERE(no_half_waits_for_a_peers_receive, .ranks = 4);
    RUN_RANKS(a_nodes_sum_is_rounded_once, .ranks = 2);
    RUN_RANKS(fp8_keeps_a_nan_to_itself, .ranks = 1);
    RUN_EVERYWHERE(rows_may_lie_over_the_tokens, .ranks = 2);
    RUN_RANKS(large_outputs_are_complete, .ranks = 2);
    return job_result();
}
