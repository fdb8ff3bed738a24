/* Bad arguments of the fused call, and ranks that disagree on it, get errors that name the cause.
 */
#include "support/ranks.h"

#include <math.h>

enum { TOKENS = 4, HIDDEN = 8, COUNT = TOKENS * HIDDEN };

static float x[2 * COUNT], residual[COUNT], out[COUNT], weight[HIDDEN], scale = 1;
static uint8_t fp8[COUNT];

static sw_rmsnorm_args good(void)
{
    return (sw_rmsnorm_args){ sizeof(sw_rmsnorm_args),
                              TOKENS,
                              HIDDEN,
                              SW_F32,
                              1e-6f,
                              0,
                              x,
                              residual,
                              weight,
                              out,
                              residual };
}

#define REFUSED(change, text)                                                      \
    do {                                                                           \
        sw_rmsnorm_args a = good();                                                \
        change;                                                                    \
        CHECK_FAILS(sw_all_reduce_rmsnorm(comm, &a, NULL), SW_ERR_ARGUMENT, text); \
        CHECK_FAILS(sw_rmsnorm(&a), SW_ERR_ARGUMENT, text);                        \
    } while (0)

static void refuse_shapes(sw_comm *comm)
{
    REFUSED(a.size = 0, "size");
    REFUSED(a.hidden = 0, "hidden is 0");
    REFUSED(a.hidden = (size_t)-1, "hidden is 18446744073709551615");
    REFUSED(a.tokens = (size_t)-4, "tokens is");
    REFUSED((a.tokens = INT32_MAX, a.hidden = INT32_MAX), "overflows");
    REFUSED(a.x_stride = (size_t)-8, "overflows");
    REFUSED(a.type = SW_F64, "fp64");
    REFUSED(a.type = (sw_type)99, "type");
    REFUSED(a.eps = -1e-6f, "eps is -1e-06");
    REFUSED(a.eps = NAN, "eps");
    REFUSED(a.eps = INFINITY, "eps");
    REFUSED(a.flags = 64, "unknown bits");
    REFUSED(a.out_stride = HIDDEN - 1, "the stride of out, 7, is less than hidden, 8");
}

static void refuse_buffers(sw_comm *comm)
{
    REFUSED(a.x = NULL, "x is NULL");
    REFUSED(a.weight = NULL, "weight is NULL");
    REFUSED(a.out = NULL, "out and fp8_out are both NULL");
    REFUSED(a.fp8_out = fp8, "exactly one of");
    REFUSED((a.fp8_out = fp8, a.fp8_scale = &scale, a.fp8_row_scales = x + COUNT),
            "exactly one of");
    REFUSED(a.fp8_scale = &scale, "fp8_out is NULL");
    REFUSED(a.out = x + 1, "not in place");
    REFUSED(a.out = x + HIDDEN, "not in place");
    REFUSED((a.out = x, a.out_stride = 2 * HIDDEN), "not in place");
    REFUSED(a.out = residual, "residual (");
    REFUSED((a.out = x, a.residual_out = x), "and residual_out");
    REFUSED(a.weight = out + HIDDEN, "weight (");
    REFUSED((a.fp8_out = x, a.fp8_scale = &scale), "and fp8_out");
}

static int32_t indices[2 * TOKENS];

#define REFUSED_QUANT(change, text)                                        \
    do {                                                                   \
        sw_quant_args q = { sizeof q, .codes = fp8, .scales = x + COUNT }; \
        REFUSED((a.quant = &q, change), text);                             \
    } while (0)

static void refuse_quantisations(sw_comm *comm)
{
    REFUSED_QUANT(q.size = 0, "sw_quant_args");
    REFUSED_QUANT(q.format = (sw_quant_format)5, "format, 5, is unknown");
    REFUSED_QUANT(q.layout = (sw_scale_layout)-1, "layout, -1, is unknown");
    REFUSED_QUANT(q.group_count = 48, "48 elements, not 16, 32, 64 or 128");
    REFUSED_QUANT(q.group_count = 256, "256 elements");
    REFUSED_QUANT((q.format = SW_QUANT_MXFP8, q.group_count = 16), "groups of 32 elements, not 16");
    REFUSED_QUANT(q.format = SW_QUANT_NVFP4, "needs a global_scale");
    REFUSED_QUANT(q.global_scale = &scale, "no other format has one");
    REFUSED_QUANT((q.format = SW_QUANT_NVFP4, a.hidden = 7), "an even hidden, not 7");
    REFUSED_QUANT(q.layout = SW_SCALES_SWIZZLED, "cannot be fp32");
    REFUSED_QUANT((q.format = SW_QUANT_MXFP8, q.layout = SW_SCALES_SWIZZLED, q.scale_stride = 4),
                  "cannot have a stride");
    REFUSED_QUANT((q.layout = SW_SCALES_COLUMNS, q.scale_stride = 3), "3, is less than tokens, 4");
    REFUSED_QUANT(q.scale_stride = (size_t)-1, "overflows");
    REFUSED_QUANT(q.code_stride = 7, "the stride of codes, 7");
    REFUSED_QUANT(q.codes = NULL, "codes is NULL");
    REFUSED_QUANT(q.scales = NULL, "scales is NULL");
    REFUSED_QUANT(q.scales = (char *)(x + COUNT) + 2, "not aligned to 4 bytes");
    REFUSED_QUANT(q.scales = x + COUNT - 1, "and scales");
    REFUSED_QUANT((a.fp8_out = fp8, a.fp8_scale = &scale), "fp8_out and quant are both set");
}

static sw_expert_rows good_experts(void)
{
    return (sw_expert_rows){ sizeof(sw_expert_rows), x + COUNT, 3, .top_k = 2, indices };
}

#define REFUSED_EXPERTS(change, text)            \
    do {                                         \
        sw_expert_rows e = good_experts();       \
        REFUSED((a.experts = &e, change), text); \
    } while (0)

static void refuse_experts(sw_comm *comm)
{
    sw_rmsnorm_args args = good();
    sw_expert_rows scaled = good_experts();
    sw_request *request;
    sw_call_options tiled = { sizeof tiled, &request };

    REFUSED_EXPERTS(e.size = 0, "sw_expert_rows");
    REFUSED_EXPERTS(e.top_k = 0, "top_k is 0");
    REFUSED_EXPERTS(e.top_k = 33, "top_k is 33");
    REFUSED_EXPERTS(e.row_count = (size_t)1 << 31, "row_count is 2147483648");
    REFUSED_EXPERTS(e.row_stride = 7, "the stride of expert rows, 7");
    REFUSED_EXPERTS(e.scale = NAN, "scale is nan");
    REFUSED_EXPERTS(e.rows = NULL, "rows is NULL");
    REFUSED_EXPERTS(e.indices = NULL, "indices is NULL");
    REFUSED_EXPERTS((e.weights = weight, e.weight_type = SW_F64), "weight_type is fp64");
    REFUSED_EXPERTS((e.weights = (char *)x + 1, e.weight_type = SW_F16), "not aligned to 2 bytes");
    REFUSED_EXPERTS(e.rows = out, "expert rows (");
    REFUSED_EXPERTS(indices[5] = 3, "indices[2][1] is 3, but there are 3 expert rows");
    indices[5] = 0;

    scaled.scale = 2;
    args.experts = &scaled;
    CHECK_OK(sw_tiles_create(comm, TOKENS, sizeof weight, &tiled.recv_tiles, NULL));
    CHECK_FAILS(sw_all_reduce_rmsnorm(comm, &args, &tiled), SW_ERR_UNSUPPORTED, "must be 1, not 2");
    CHECK_OK(sw_tiles_destroy(tiled.recv_tiles));
}

static void bad_arguments_change_nothing(sw_comm *comm, int rank)
{
    sw_rmsnorm_args args = good();
    size_t first, count;

    for (int i = 0; i < COUNT; i++)
        out[i] = residual[i] = weight[i % HIDDEN] = 2;
    if (rank == 0) {
        refuse_shapes(comm);
        refuse_buffers(comm);
        refuse_quantisations(comm);
        refuse_experts(comm);
        CHECK_FAILS(sw_all_reduce_rmsnorm(NULL, &args, NULL), SW_ERR_ARGUMENT, "comm is NULL");
        CHECK_FAILS(sw_all_reduce_rmsnorm(comm, NULL, NULL), SW_ERR_ARGUMENT, "args is NULL");
        CHECK_FAILS(sw_rmsnorm_shard(4, 2, 2, &first, &count), SW_ERR_ARGUMENT, "rank 2");
        CHECK_OK(sw_all_reduce_rmsnorm(
            comm, &args,
            &(sw_call_options){ sizeof(sw_call_options), .flags = SW_CALL_CHECK_ONLY }));
    }
    for (int i = 0; i < COUNT; i++)
        CHECK(x[i] == 0 && out[i] == 2 && residual[i] == 2);

    /* Two halves of one matrix's columns do not overlap. */
    args.out = x + HIDDEN;
    args.x_stride = args.out_stride = 2 * HIDDEN;
    args.eps = 0;
    CHECK_OK(sw_all_reduce_rmsnorm(comm, &args, NULL));
    for (int i = 0; i < 2 * COUNT; i++)
        CHECK(x[i] == (i / HIDDEN % 2 ? 2 : 0));
}

static const char *const causes[] = {
    "the shape",
    "the shape",
    "the type",
    "eps",
    "SW_RMSNORM_SHARDED",
    "SW_RMSNORM_ONE_PLUS_WEIGHT",
    "whether there is a residual",
    "the collective",
};
static size_t difference;

static void a_difference_is_named_on_every_rank(sw_comm *comm, int rank)
{
    sw_rmsnorm_args args[sizeof causes / sizeof *causes], usual = good();
    char text[80];

    for (size_t i = 0; i < sizeof args / sizeof *args; i++)
        args[i] = usual;
    args[0].tokens--;
    args[1].tokens = HIDDEN, args[1].hidden = TOKENS;
    args[2].type = SW_BF16;
    args[3].eps = 1e-5f;
    args[4].flags = SW_RMSNORM_SHARDED;
    args[5].flags = SW_RMSNORM_ONE_PLUS_WEIGHT;
    args[6].residual = NULL;
    sw_status status =
        rank == 1 && difference == 7
            ? sw_all_reduce(comm, x, out, COUNT, SW_F32, SW_SUM, NULL)
            : sw_all_reduce_rmsnorm(comm, rank == 1 ? &args[difference] : &usual, NULL);
    snprintf(text, sizeof text, "ranks disagree on %s:", causes[difference]);
    CHECK_FAILS(status, SW_ERR_USAGE, text);
    CHECK_CONTAINS(sw_last_error(), "all_reduce_rmsnorm(4 tokens, hidden 8, fp32)");
    job_barrier();
    sw_comm_abort(comm);
}

static const char *const expert_causes[][2] = {
    { "ranks disagree on whether there are experts:", "hidden 8, fp32, top_k 2)" },
    { "ranks disagree on top_k:", "hidden 8, fp32, top_k 1)" },
    { "ranks disagree on the experts' scale:", "has 2.5," },
};

static void a_difference_in_experts_is_named(sw_comm *comm, int rank)
{
    sw_rmsnorm_args args = good();
    sw_expert_rows experts = good_experts();

    args.experts = rank == 1 && difference == 0 ? NULL : &experts;
    experts.top_k -= rank == 1 && difference == 1;
    /* 0 and 1 are the same. */
    experts.scale = rank == 1 && difference == 2 ? 2.5f : (float)(rank == 2);
    CHECK_FAILS(sw_all_reduce_rmsnorm(comm, &args, NULL), SW_ERR_USAGE,
                expert_causes[difference][0]);
    CHECK_CONTAINS(sw_last_error(), expert_causes[difference][1]);
    job_barrier();
    sw_comm_abort(comm);
}

typedef struct {
    float eps[2];
    const char *texts[2];
} eps_pair;

static eps_pair differing;

/* Calls with other values come first, and the one that differs must not return SW_OK. */
static void any_difference_in_eps_is_named(sw_comm *comm, int rank)
{
    sw_rmsnorm_args args = good();

    for (int i = 0; i < 300; i++) {
        args.eps = (float)(i % 3) / 1000;
        CHECK_OK(sw_all_reduce_rmsnorm(comm, &args, NULL));
    }
    job_barrier();
    args.eps = differing.eps[rank == 1];
    CHECK_FAILS(sw_all_reduce_rmsnorm(comm, &args, NULL), SW_ERR_USAGE, "ranks disagree on eps:");
    CHECK_CONTAINS(sw_last_error(), differing.texts[0]);
    CHECK_CONTAINS(sw_last_error(), differing.texts[1]);
    job_barrier();
    sw_comm_abort(comm);
}

int main(void)
{
    RUN_RANKS(bad_arguments_change_nothing, .ranks = 2);
    for (difference = 0; difference < sizeof causes / sizeof *causes; difference++)
        RUN_RANKS(a_difference_is_named_on_every_rank, .ranks = 3,
                  .hosts = difference % 2 ? "aab" : "aaa", .owns_comm = true);
    for (difference = 0; difference < sizeof expert_causes / sizeof *expert_causes; difference++)
        RUN_RANKS(a_difference_in_experts_is_named, .ranks = 3, .hosts = "aab", .owns_comm = true);
    const eps_pair pairs[] = { { { 1e-4f, 1.5e-5f }, { "has 0.0001,", "has 1.5e-05," } },
                               { { 1e-5f, 5e-3f }, { "has 1e-05,", "has 0.005," } },
                               { { 1, 1 + 0x1p-23f }, { "has 1,", "has 1.0000001," } } };
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        differing = pairs[i];
        RUN_RANKS(any_difference_in_eps_is_named, .ranks = 3, .hosts = i ? "aaa" : "aba",
                  .owns_comm = true);
    }
    return job_result();
}
