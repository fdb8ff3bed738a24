/* The data and the reference of a fused call. */
#include "norm_trial.h"

#include "quant_reference.h"
#include "support/job.h"
#include "support/reference.h"

#include <math.h>

enum {
    GUARD = 64,
    FILLER = 0xa5,
    RESIDUAL_STREAM = 100,
    WEIGHT_STREAM,
    EXPERT_ROWS = 5,
    MOST_TOP_K = 32
};

static const float static_scale = 0.011f;

norm_spec norm_draw(uint64_t *state, size_t most)
{
    static const sw_type types[] = { SW_F32, SW_BF16, SW_F16 };
    static const size_t hiddens[] = { 1, 2, 7, 31, 32, 33, 100, 256, 257, 768, 1000, 2049, 4096 };
    norm_spec spec = { .hidden = hiddens[random_below(state, sizeof hiddens / sizeof *hiddens)] };
    size_t limit = random_below(state, 3) ? most / spec.hidden + 2 : 5;

    spec.tokens = random_below(state, limit < 3000 ? limit : 3000);
    spec.type = types[random_below(state, 3)];
    spec.flags = random_below(state, 4);
    spec.seed = random_next(state);
    spec.eps = random_below(state, 5) ? 1e-5f : 0;
    spec.no_residual = !random_below(state, 5);
    spec.odd_rows = !random_below(state, 3);
    return spec;
}

void norm_choose(norm_spec *spec, int rank)
{
    uint64_t state = spec->seed + (uint64_t)rank;
    bool packed = random_below(&state, 2);

    spec->fp8 = random_below(&state, 2) ? NO_FP8 : (fp8_kind)(1 + random_below(&state, 2));
    spec->out = (out_place)random_below(&state, spec->fp8 ? 3 : 2);
    spec->r = (residual_place)random_below(&state, 4);
    if ((spec->r == R_OVER_X && spec->out == OUT_OVER_X) ||
        (spec->r == R_OVER_RESIDUAL && spec->no_residual))
        spec->r = R_APART;
    for (int i = 0; i < 5; i++)
        spec->gaps[i] = packed ? 0 : random_below(&state, 3) * 5;
    spec->shift = random_below(&state, 4) ? 0 : random_below(&state, 8);
    spec->library_memory = random_below(&state, 2);
}

void norm_extend(norm_spec *spec, int rank)
{
    static const size_t counts[] = { 1, 2, 3, 4, 8, 9, MOST_TOP_K };
    uint64_t state = ~spec->seed;

    spec->odd_weights = random_below(&state, 2);
    if (random_below(&state, 2)) {
        spec->top_k = counts[random_below(&state, spec->inexact ? 7 : 4)];
        spec->expert_scale = random_below(&state, 2) ? 0 : spec->inexact ? 2.3f : -1;
        spec->no_shared = !random_below(&state, 3);
    }
    if (spec->no_shared) {
        spec->out = spec->out == OUT_OVER_X ? OUT_APART : spec->out;
        spec->r = spec->r == R_OVER_X ? R_APART : spec->r;
    }
    state += (uint64_t)rank;
    if (!random_below(&state, 5))
        return;
    spec->fp8 = NO_FP8;
    spec->format = (sw_quant_format)random_below(&state, spec->hidden % 2 ? 4 : 6);
    spec->format = spec->format > SW_QUANT_NVFP4 ? SW_QUANT_NVFP4 : spec->format;
    spec->layout = (sw_scale_layout)random_below(&state, spec->format > SW_QUANT_FP8_POW2 ? 3 : 2);
    spec->group_count = spec->format == SW_QUANT_NVFP4   ? 16
                        : spec->format == SW_QUANT_MXFP8 ? 32
                                                         : 16 << random_below(&state, 4);
    spec->scale_gap = random_below(&state, 3);
}

static float rounded(sw_type type, double value)
{
    uint32_t element;

    reference_encode(type, value, &element);
    return (float)reference_decode(type, &element);
}

/* `stream` is a rank, or one of the *_STREAM. Exact inputs are quarters whose sums fit bf16. */
static float value_at(const norm_spec *spec, int stream, size_t row, size_t column)
{
    uint64_t state = spec->seed ^ ((uint64_t)stream << 56 | (row + spec->first_row) << 28 | column);
    bool exact = stream < RESIDUAL_STREAM && !spec->inexact;
    double value = exact ? ((double)random_below(&state, 31) - 15) / 4
                         : (double)random_below(&state, 1 << 26) / (1 << 24) - 2;

    switch (spec->odd_rows && stream != WEIGHT_STREAM ? (row + spec->first_row) % 5 : 0) {
    case 1:
        return 0;
    case 2:
        return rounded(spec->type, ldexp(value, spec->type == SW_F16 ? 10 : 100));
    case 3:
        return rounded(spec->type, ldexp(value, spec->type == SW_F16 ? -20 : -128));
    case 4:
        return stream == 0 && column == spec->hidden / 2 ? -NAN : rounded(spec->type, value);
    default:
        return rounded(spec->type, value);
    }
}

/* Scales that are zero, subnormal or saturated come of these, whatever the group size. */
static float weight_at(const norm_spec *s, size_t column)
{
    static const int exponents[] = {
        0, -8, -14, -22, -26, -34, -119, -121, -130, -999, 8, 15, 126
    };
    uint64_t run = s->seed + column / (16 << s->seed % 4), own = ~s->seed + column;
    float value =
        value_at(&(norm_spec){ .type = s->type, .seed = s->seed }, WEIGHT_STREAM, 0, column);

    if (!s->odd_weights)
        return value;
    if (!random_below(&own, 200))
        return random_below(&own, 2) ? INFINITY : NAN;
    return rounded(
        s->type, ldexp(value, exponents[random_below(&run, sizeof exponents / sizeof *exponents)]));
}

/* ---- Experts. Where sums must be exact, they add a few quarters, and none to odd rows. ---- */

static uint64_t draw_at(const norm_spec *s, int rank, uint64_t kind, size_t row, size_t column)
{
    uint64_t state = ~s->seed ^ ((uint64_t)rank << 56 | kind << 54 | row << 28 | column);

    return random_next(&state);
}

static float expert_value(const norm_spec *s, int rank, size_t row, size_t column)
{
    uint64_t drawn = draw_at(s, rank, 0, row, column);

    return rounded(s->type, s->inexact ? (double)(drawn % 100003) / 25000 - 2
                                       : ((double)(drawn % 3) - 1) / 4);
}

static int32_t index_at(const norm_spec *s, int rank, size_t row, size_t k)
{
    uint64_t drawn = draw_at(s, rank, 1, row, k);

    if (s->bad_indices && row % 3 == 0 && rank == 0 && k == 0)
        return row % 2 ? INT32_MAX : EXPERT_ROWS;
    return s->odd_rows && row % 5 ? INT32_MIN : (int32_t)(drawn % (EXPERT_ROWS + 1)) - 1;
}

/* SW_I8 stands for no weights. */
static sw_type weight_type_of(const norm_spec *s, int rank)
{
    return (sw_type[]){ SW_F32, SW_BF16, SW_F16, SW_I8 }[draw_at(s, rank, 2, 0, 0) % 4];
}

/* That of a choice that is skipped must not count. */
static float expert_weight(const norm_spec *s, int rank, size_t row, size_t k)
{
    uint64_t drawn = draw_at(s, rank, 3, row, k);

    if (weight_type_of(s, rank) == SW_I8)
        return 1;
    if (index_at(s, rank, row, k) < 0)
        return NAN;
    return rounded(weight_type_of(s, rank),
                   s->inexact ? (double)(drawn % 997) / 997 : (double)(drawn % 5) - 2);
}

/* A rank's term of the sum. */
static float term_at(const norm_spec *s, int rank, size_t row, size_t column)
{
    float sum = 0;

    if (!s->top_k)
        return value_at(s, rank, row, column);
    for (size_t k = 0; k < s->top_k; k++) {
        int32_t index = index_at(s, rank, row, k);

        if (index >= EXPERT_ROWS)
            return NAN;
        if (index >= 0)
            sum += expert_value(s, rank, (size_t)index, column) * expert_weight(s, rank, row, k);
    }
    sum *= s->expert_scale != 0 ? s->expert_scale : 1;
    return rounded(s->type, s->no_shared ? sum : sum + value_at(s, rank, row, column));
}

/* ---- The arena ---- */

static void store(sw_type type, const void *base, size_t index, float value)
{
    reference_encode(type, value, (char *)base + index * sw_type_size(type));
}

/* Where a buffer of the arena lies in the expected one. */
static char *expected_at(const norm_trial *t, const void *buffer)
{
    return t->expected + ((const char *)buffer - t->arena);
}

static void *take(norm_trial *t, size_t *used, size_t size)
{
    size_t at = *used + GUARD + t->spec.shift;

    *used = (at + size + GUARD - 1) / GUARD * GUARD;
    return t->arena + at;
}

static void *take_aligned(norm_trial *t, size_t *used, size_t size)
{
    return (char *)take(t, used, size) - t->spec.shift % 4;
}

static void lay_out_quant(norm_trial *t, size_t *used)
{
    static const float global_scales[] = { 1, 0.37f, 448, 3000 };
    const norm_spec *s = &t->spec;
    sw_quant_args *q = &t->quant;
    bool is_fp4 = s->format == SW_QUANT_NVFP4;

    *q = (sw_quant_args){ sizeof *q, s->format, s->layout, s->group_count };
    q->code_stride = s->hidden / (is_fp4 ? 2 : 1) + s->gaps[4];
    q->codes = take(t, used, s->tokens * q->code_stride);
    if (s->layout != SW_SCALES_SWIZZLED)
        q->scale_stride = quant_packed_stride(q, s->tokens, s->hidden) + s->scale_gap;
    q->scales = (s->format > SW_QUANT_FP8_POW2 ? take : take_aligned)(
        t, used, quant_scales_size(q, s->tokens, s->hidden));
    if (is_fp4)
        q->global_scale =
            memcpy(take(t, used, sizeof(float)), &global_scales[s->seed / 4 % 4], sizeof(float));
    t->args.quant = q;
}

static void make_experts(norm_trial *t, size_t *used)
{
    const norm_spec *s = &t->spec;
    size_t stride = s->hidden + s->gaps[1], choices = s->tokens * s->top_k;
    sw_type weight_type = weight_type_of(s, t->rank);
    void *rows = take(t, used, EXPERT_ROWS * stride * sw_type_size(s->type));
    int32_t *indices = take_aligned(t, used, choices * sizeof *indices);
    void *weights =
        weight_type == SW_I8 ? NULL : take_aligned(t, used, choices * sw_type_size(weight_type));

    for (size_t row = 0; row < EXPERT_ROWS; row++)
        for (size_t i = 0; i < s->hidden; i++)
            store(s->type, rows, row * stride + i, expert_value(s, t->rank, row, i));
    for (size_t i = 0; i < choices; i++) {
        indices[i] = index_at(s, t->rank, i / s->top_k, i % s->top_k);
        if (weights)
            store(weight_type, weights, i, expert_weight(s, t->rank, i / s->top_k, i % s->top_k));
    }
    t->experts = (sw_expert_rows){ sizeof t->experts, rows,    EXPERT_ROWS, s->gaps[1] ? stride : 0,
                                   s->top_k,          indices, weights,     weight_type,
                                   s->expert_scale };
    t->args.experts = &t->experts;
}

static void lay_out(norm_trial *t, size_t first, size_t kept)
{
    const norm_spec *s = &t->spec;
    sw_rmsnorm_args *a = &t->args;
    size_t size = sw_type_size(s->type), used = 0, strides[5];

    for (int i = 0; i < 5; i++)
        strides[i] = s->hidden + s->gaps[i];
    char *x = take(t, &used, s->tokens * strides[0] * size);
    char *residual = take(t, &used, kept * strides[1] * size);
    char *outs[] = { take(t, &used, s->tokens * strides[2] * size), x, NULL };
    char *rs[] = { take(t, &used, kept * strides[3] * size), residual,
                   x + first * strides[0] * size, NULL };
    *a = (sw_rmsnorm_args){
        .size = sizeof *a,
        .tokens = s->tokens,
        .hidden = s->hidden,
        .type = s->type,
        .eps = s->eps,
        .flags = s->flags,
        .x = x,
        .residual = s->no_residual ? NULL : residual,
        .weight = take(t, &used, s->hidden * size),
        .out = outs[s->out],
        .residual_out = rs[s->r],
        .x_stride = strides[0],
        .residual_stride = strides[1],
        .out_stride = strides[s->out == OUT_OVER_X ? 0 : 2],
        .residual_out_stride = strides[s->r == R_OVER_X          ? 0
                                       : s->r == R_OVER_RESIDUAL ? 1
                                                                 : 3],
        .fp8_out = s->fp8 ? take(t, &used, s->tokens * strides[4]) : NULL,
        .fp8_stride = strides[4],
    };
    if (s->fp8 == FP8_STATIC)
        a->fp8_scale = memcpy(take(t, &used, sizeof(float)), &static_scale, sizeof(float));
    if (s->fp8 == FP8_BY_ROW)
        a->fp8_row_scales = take(t, &used, s->tokens * sizeof(float));
    if (s->group_count)
        lay_out_quant(t, &used);
    if (s->top_k)
        make_experts(t, &used);
    CHECK(used + GUARD <= t->arena_size);
}

static void fill(norm_trial *t, size_t first, size_t kept)
{
    const norm_spec *s = &t->spec;
    const sw_rmsnorm_args *a = &t->args;

    for (size_t i = 0; i < s->hidden; i++)
        store(s->type, a->weight, i, weight_at(s, i));
    for (size_t row = 0; row < s->tokens; row++)
        for (size_t i = 0; i < s->hidden; i++) {
            float x = value_at(s, t->rank, row, i);

            store(s->type, a->x, row * a->x_stride + i, x);
            /* A NaN with a sign, which is not the pattern of results. */
            if (isnan(x))
                ((char *)a->x)[(row * a->x_stride + i + 1) * sw_type_size(s->type) - 1] |=
                    (char)0x80;
            if (a->residual && row - first < kept)
                store(s->type, a->residual, (row - first) * a->residual_stride + i,
                      value_at(s, RESIDUAL_STREAM, row, i));
        }
}

static float r_at(const norm_trial *t, size_t row, size_t column)
{
    const norm_spec *s = &t->spec;
    float values[JOB_MAX_RANKS] = { 0 };

    for (int rank = 0; rank < t->ranks; rank++)
        values[rank] = term_at(s, rank, row, column);
    for (int step = 1; step < t->ranks; step *= 2)
        for (int i = 0; i + step < t->ranks; i += 2 * step)
            values[i] += values[i + step];
    float sum = rounded(s->type, values[0]);
    return s->no_residual ? sum : rounded(s->type, sum + value_at(s, RESIDUAL_STREAM, row, column));
}

static float factor_of(const norm_spec *s, const float *r)
{
    float sums[256] = { 0 };

    for (size_t i = 0; i < s->hidden; i++)
        sums[i % 256] += r[i] * r[i];
    for (int half = 128; half; half /= 2)
        for (int i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return 1 / sqrtf(sums[0] / (float)s->hidden + s->eps);
}

/* The bound of switchyard/fusion.h, for rows whose squares stay within fp32's range. */
static void check_bound(const norm_trial *t, const float *r, const float *weight, const float *out)
{
    const norm_spec *s = &t->spec;
    double last_place = s->type == SW_BF16 ? 0x1p-8 : s->type == SW_F16 ? 0x1p-11 : 0;
    double bound = last_place + ((double)s->hidden / 512 + 12) * 0x1p-24, squares = 0;
    double bias = s->flags & SW_RMSNORM_ONE_PLUS_WEIGHT ? 1 : 0;

    for (size_t i = 0; i < s->hidden; i++)
        squares += (double)r[i] * r[i];
    for (size_t i = 0; squares > 1e-30 && squares < 1e38 && i < s->hidden; i++) {
        double exact = r[i] / sqrt(squares / (double)s->hidden + s->eps) * (weight[i] + bias);

        if (!(fabs(out[i] - exact) <= bound * fabs(exact) + (s->type == SW_F16 ? 0x1p-25 : 0)))
            FAIL("element %zu is %.9g, and %.9g in fp64", i, out[i], exact);
    }
}

static void expect_fp8(norm_trial *t, size_t row, const float *out)
{
    const sw_rmsnorm_args *a = &t->args;
    float scale = 0x1p-9f;

    for (size_t i = 0; i < a->hidden; i++)
        scale = fmaxf(scale, fabsf(out[i]));
    scale /= 448;
    if (a->fp8_row_scales)
        memcpy(expected_at(t, a->fp8_row_scales) + row * sizeof scale, &scale, sizeof scale);
    for (size_t i = 0; i < a->hidden; i++)
        store(SW_F8E4M3, expected_at(t, a->fp8_out), row * a->fp8_stride + i,
              a->fp8_scale ? out[i] * (1 / static_scale) : out[i] / scale);
}

static void expect_groups(norm_trial *t, size_t row, const float *out)
{
    sw_quant_args q = t->quant;

    q.codes = expected_at(t, q.codes);
    q.scales = expected_at(t, q.scales);
    quant_reference(&q, row, out, t->spec.hidden);
}

static void expect(norm_trial *t, size_t first, size_t kept)
{
    const norm_spec *s = &t->spec;
    const sw_rmsnorm_args *a = &t->args;
    float *r = malloc(3 * s->hidden * sizeof *r), *out = r + s->hidden, *weight = out + s->hidden;
    float bias = s->flags & SW_RMSNORM_ONE_PLUS_WEIGHT ? 1 : 0;

    for (size_t i = 0; i < s->hidden; i++)
        weight[i] = (float)reference_decode(s->type, (char *)a->weight + i * sw_type_size(s->type));
    for (size_t row = 0; row < s->tokens; row++) {
        for (size_t i = 0; i < s->hidden; i++)
            r[i] = r_at(t, row, i);
        float factor = factor_of(s, r);
        for (size_t i = 0; i < s->hidden; i++) {
            out[i] = rounded(s->type, r[i] * factor * (weight[i] + bias));
            if (a->out)
                store(s->type, expected_at(t, a->out), row * a->out_stride + i, out[i]);
            if (a->residual_out && row - first < kept)
                store(s->type, expected_at(t, a->residual_out),
                      (row - first) * a->residual_out_stride + i, r[i]);
        }
        if (!s->odd_weights)
            check_bound(t, r, weight, out);
        if (a->quant)
            expect_groups(t, row, out);
        if (a->fp8_out)
            expect_fp8(t, row, out);
    }
    free(r);
}

norm_trial *norm_prepare(norm_spec spec, int rank, int ranks)
{
    norm_trial *t = malloc(sizeof *t);
    size_t first = 0, kept = spec.tokens;

    *t = (norm_trial){ spec, rank, ranks };
    t->arena_size =
        (spec.tokens + 1) * (spec.hidden + 12) * (4 * sw_type_size(spec.type) + 1) + 2048;
    if (spec.group_count)
        t->arena_size += (spec.tokens + (spec.layout == SW_SCALES_SWIZZLED ? 128 : 2)) *
                         (spec.hidden / 16 + 4) * (spec.layout == SW_SCALES_SWIZZLED ? 1 : 4);
    if (spec.top_k)
        t->arena_size += EXPERT_ROWS * (spec.hidden + 12) * sw_type_size(spec.type) +
                         spec.tokens * spec.top_k * 8 + 512;
    if (spec.library_memory)
        CHECK_OK(sw_mem_alloc((void **)&t->arena, t->arena_size));
    else
        t->arena = malloc(t->arena_size);
    memset(t->arena, FILLER, t->arena_size);
    for (int i = 0; spec.flags & SW_RMSNORM_SHARDED && i <= rank; i++) {
        first += i ? kept : 0;
        kept = (spec.tokens + (size_t)(ranks - 1 - i)) / (size_t)ranks;
    }
    lay_out(t, first, kept);
    fill(t, first, kept);
    t->expected = memcpy(malloc(t->arena_size), t->arena, t->arena_size);
    expect(t, first, kept);
    if (spec.no_shared)
        t->args.x = NULL;
    /* Zeros ask for the same. */
    if (!spec.scale_gap)
        t->quant.scale_stride = 0;
    if (!spec.gaps[4])
        t->quant.code_stride = 0;
    if (spec.seed % 2 && (spec.group_count == 128 || spec.format >= SW_QUANT_MXFP8))
        t->quant.group_count = 0;
    return t;
}

void norm_check(norm_trial *t)
{
    const norm_spec *s = &t->spec;

    for (size_t at = 0; at < t->arena_size; at++)
        if (t->arena[at] != t->expected[at])
            FAIL("rank %d, %zu x %zu of type %d, flags %d, seed %" PRIu64
                 ", out %d at %td, r %d at %td, fp8 %d, top_k %zu, format %d by %zu in layout %d: "
                 "byte %zu is %02x, not %02x",
                 t->rank, s->tokens, s->hidden, s->type, (int)s->flags, s->seed, s->out,
                 t->args.out ? (char *)t->args.out - t->arena : 0, s->r,
                 t->args.residual_out ? (char *)t->args.residual_out - t->arena : 0, s->fp8,
                 s->top_k, s->format, s->group_count, s->layout, at, (uint8_t)t->arena[at],
                 (uint8_t)t->expected[at]);
    if (s->library_memory)
        CHECK_OK(sw_mem_free(t->arena));
    else
        free(t->arena);
    free(t->expected);
    free(t);
}
