/* Quantisation by groups and MoE finalize give the reference's bits on host memory. */
#include "api/layouts.h"
#include "norm_trial.h"
#include "support/algorithms.h"

static norm_spec draw(uint64_t *state, int rank, bool inexact)
{
    norm_spec spec = norm_draw(state, 6000);

    spec.tokens %= 300;
    spec.inexact = inexact;
    norm_choose(&spec, rank);
    norm_extend(&spec, rank);
    return spec;
}

static void random_calls_match_the_reference(sw_comm *comm, int rank)
{
    const char *algo = getenv("SW_ALGO");
    int size = sw_comm_size(comm);
    uint64_t state = (uint64_t)size + (algo ? (uint64_t)algo[1] << 8 : 0);

    for (int i = 0; i < (size > 2 ? 16 : 120); i++) {
        norm_trial *t =
            norm_prepare(draw(&state, rank, size <= 2 || getenv("SW_REPRODUCIBLE")), rank, size);
        sw_request *request = NULL;

        CHECK_OK(sw_all_reduce_rmsnorm(
            comm, &t->args,
            &(sw_call_options){ sizeof(sw_call_options), i % 2 ? &request : NULL }));
        /* The call has its own copies. */
        memset(&t->quant, 0xff, sizeof t->quant);
        memset(&t->experts, 0xff, sizeof t->experts);
        CHECK_OK(sw_wait(&request));
        norm_check(t);
    }
}

static void the_local_call_matches_the_reference(sw_comm *comm, int rank)
{
    uint64_t state = 7;

    (void)comm;
    for (int i = 0; i < 300; i++) {
        norm_trial *t = norm_prepare(draw(&state, rank, true), 0, 1);

        CHECK_OK(sw_rmsnorm(&t->args));
        norm_check(t);
    }
}

/* A row of ones with no eps gives the weight. */
static void quantize(const float *values, size_t hidden, sw_quant_args quant)
{
    float ones[64];
    sw_rmsnorm_args args = { sizeof args,    1, hidden, SW_F32, .x = ones, .weight = values,
                             .quant = &quant };

    for (size_t i = 0; i < hidden; i++)
        ones[i] = 1;
    quant.size = sizeof quant;
    CHECK_OK(sw_rmsnorm(&args));
}

static void worked_examples_are_right(sw_comm *comm, int rank)
{
    /* The scale is 2 * 12 / 6 = 4, so these are halved, and all but the first are then ties. In the
     * second group the scale saturates at 448, and so does a code. */
    const float fp4[18] = { 12, 0.5f, 1.5f, 2.5f, 3.5f, 5, 7, -10, [16] = 1e6f, 224 }, global = 2;
    /* 448 still takes the scale 1. Just above it the scale is 2, and 34 and 38 become ties. */
    const float mx[35] = { 448, -0x1p-9f, 0x1p-10f, [32] = 449, 34, 38 };
    uint8_t codes[35], scales[4] = { 9, 9, 9, 9 };

    (void)comm, (void)rank;
    quantize(
        fp4, 18,
        (sw_quant_args){
            .format = SW_QUANT_NVFP4, .codes = codes, .scales = scales, .global_scale = &global });
    CHECK(!memcmp(codes, (uint8_t[]){ 0x07, 0x22, 0x44, 0xe6, 0, 0, 0, 0, 0x27 }, 9));
    CHECK(!memcmp(scales, (uint8_t[]){ 0x48, 0x7e, 9, 9 }, 4));
    quantize(mx, 35,
             (sw_quant_args){
                 .format = SW_QUANT_MXFP8, SW_SCALES_COLUMNS, .codes = codes, .scales = scales });
    CHECK(!memcmp(codes, (uint8_t[35]){ 0x7e, 0x81, 0, [32] = 0x76, 0x58, 0x5a }, 35));
    CHECK(!memcmp(scales, (uint8_t[]){ 127, 128, 0, 0 }, 4));
}

/* Its struct ended before `quant`, and what follows it in memory is not ours to read. */
static void a_program_of_the_first_release_works(sw_comm *comm, int rank)
{
    norm_trial *t = norm_prepare((norm_spec){ 3, 100, SW_BF16, .fp8 = FP8_BY_ROW }, rank, 2);
    sw_rmsnorm_args args = t->args;

    args.size = 144;
    memset((char *)&args + args.size, 0xff, sizeof args - args.size);
    CHECK_EQ(offsetof(sw_rmsnorm_args, fp8_row_scales) + sizeof(float *), args.size);
    CHECK_OK(sw_all_reduce_rmsnorm(comm, &args, NULL));
    norm_check(t);
}

int main(void)
{
    char env[64];

    RUN_RANKS(worked_examples_are_right, .ranks = 1, .no_comm = true);
    RUN_RANKS(the_local_call_matches_the_reference, .ranks = 1, .no_comm = true);
    RUN_RANKS(a_program_of_the_first_release_works, .ranks = 2);
    RUN_RANKS(random_calls_match_the_reference, .ranks = 2, .env = "SW_SLOT_SIZE=4K");
    RUN_RANKS(random_calls_match_the_reference, .ranks = 2, .env = "SW_SIMD=avx2");
    RUN_RANKS(random_calls_match_the_reference, .ranks = 1, .env = "SW_SIMD=portable");
    RUN_RANKS(random_calls_match_the_reference, .ranks = 4, .hosts = "aabb",
              .env = "SW_REPRODUCIBLE=1 SW_ALGO=hierarchical");
    for (int algo = 0; algo < SW_NUM_ALGOS; algo++) {
        snprintf(env, sizeof env, "SW_SLOT_SIZE=4K SW_ALGO=%s", sw_algo_names[algo]);
        if (algo_has_plans(algo))
            RUN_RANKS(random_calls_match_the_reference, .ranks = 5, .hosts = "abaab", .env = env);
    }
    return job_result();
}
