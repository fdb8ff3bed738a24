/* From the caller's sw_rmsnorm_args to a checked description. */
#include "fusion/arguments.h"

#include "base/numbers.h"
#include "core/arguments.h"
#include "fusion/group_math.h"

#include <inttypes.h>
#include <stdio.h>

/* Those from OUT to SCALES are written. */
enum {
    X,
    RESIDUAL,
    WEIGHT,
    GIVEN_SCALE,
    OUT,
    RESIDUAL_OUT,
    CODES,
    SCALES,
    EXPERT_ROWS,
    INDICES,
    EXPERT_WEIGHTS,
    BUFFERS
};

/* As the caller gave it. */
typedef struct {
    const char *name;
    const void *data;
    uint64_t rows, count, stride, element_size;
    const char *count_name; /* if it is not `hidden`, and the caller gives a stride */
} buffer;

/* The bytes that a buffer's rows take. An empty one has `start` equal to `end`. */
typedef struct {
    uintptr_t start, end;
    uint64_t stride, row_size;
} region;

static sw_status check_type(const char *name, const char *what, sw_type type)
{
    if (type == SW_F32 || type == SW_BF16 || type == SW_F16)
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT, "%s: %s is %s, not fp32, bf16 or fp16", name, what,
                   (unsigned)type < SW_NUM_TYPES ? sw_type_names[type] : "unknown");
}

static sw_status check_shape(const char *name, const sw_rmsnorm_args *a)
{
    const uint64_t known = SW_RMSNORM_SHARDED | SW_RMSNORM_ONE_PLUS_WEIGHT;

    if (!a->hidden || a->hidden > INT32_MAX)
        return sw_fail(SW_ERR_ARGUMENT, "%s: hidden is %zu, not from 1 to 2^31 - 1", name,
                       a->hidden);
    if (a->tokens > INT32_MAX)
        return sw_fail(SW_ERR_ARGUMENT, "%s: tokens is %zu, not from 0 to 2^31 - 1", name,
                       a->tokens);
    if (!(a->eps >= 0) || isinf(a->eps))
        return sw_fail(SW_ERR_ARGUMENT, "%s: eps is %g; it must be finite and not negative", name,
                       (double)a->eps);
    if (a->flags & ~known)
        return sw_fail(SW_ERR_ARGUMENT, "%s: flags has unknown bits: %#" PRIx64, name, a->flags);
    return check_type(name, "the type", a->type);
}

static sw_status check_presence(const char *name, const sw_rmsnorm_args *a)
{
    if (!a->tokens)
        return SW_OK;
    if ((!a->x && !a->experts) || !a->weight)
        return sw_fail(SW_ERR_ARGUMENT, "%s: %s is NULL", name, a->weight ? "x" : "weight");
    if (!a->out && !a->fp8_out && !a->quant)
        return sw_fail(SW_ERR_ARGUMENT, "%s: out and fp8_out are both NULL, and so is quant", name);
    if (a->fp8_out && a->quant)
        return sw_fail(SW_ERR_ARGUMENT, "%s: fp8_out and quant are both set", name);
    if (a->fp8_out && !a->fp8_scale == !a->fp8_row_scales)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: fp8_out needs exactly one of fp8_scale and fp8_row_scales", name);
    if (!a->fp8_out && (a->fp8_scale || a->fp8_row_scales))
        return sw_fail(SW_ERR_ARGUMENT, "%s: there is an FP8 scale, but fp8_out is NULL", name);
    return SW_OK;
}

static sw_status check_alignment(const char *name, const buffer *b)
{
    if ((uintptr_t)b->data % b->element_size == 0)
        return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT, "%s: %s (%p) is not aligned to %" PRIu64 " bytes", name,
                   b->name, b->data, b->element_size);
}

/* ---- Quantisation by groups ---- */

static sw_status check_format(const char *name, const sw_quant_args *q, uint64_t hidden,
                              uint64_t *group)
{
    uint64_t own = q->format == SW_QUANT_NVFP4 ? 16 : q->format == SW_QUANT_MXFP8 ? 32 : 0;

    *group = q->group_count ? q->group_count : own ? own : 128;
    if ((unsigned)q->format > SW_QUANT_NVFP4)
        return sw_fail(SW_ERR_ARGUMENT, "%s: quant's format, %d, is unknown", name, q->format);
    if ((unsigned)q->layout > SW_SCALES_SWIZZLED)
        return sw_fail(SW_ERR_ARGUMENT, "%s: quant's layout, %d, is unknown", name, q->layout);
    if (own && *group != own)
        return sw_fail(SW_ERR_ARGUMENT, "%s: %s has groups of %" PRIu64 " elements, not %" PRIu64,
                       name, own == 16 ? "NVFP4" : "MXFP8", own, *group);
    if (*group < 16 || *group > 128 || *group & (*group - 1))
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: a group has %" PRIu64 " elements, not 16, 32, 64 or 128", name, *group);
    if (q->format == SW_QUANT_NVFP4 && hidden % 2)
        return sw_fail(SW_ERR_ARGUMENT, "%s: NVFP4 needs an even hidden, not %" PRIu64, name,
                       hidden);
    if (!q->global_scale == (q->format == SW_QUANT_NVFP4))
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: NVFP4 needs a global_scale, and no other format has one", name);
    if (q->layout == SW_SCALES_SWIZZLED && (sw_has_fp32_scales(q->format) || q->scale_stride))
        return sw_fail(SW_ERR_ARGUMENT, "%s: swizzled scales cannot %s", name,
                       q->scale_stride ? "have a stride" : "be fp32");
    return SW_OK;
}

static buffer lay_out_scales(const sw_quant_args *q, uint64_t group, sw_norm *norm)
{
    uint64_t groups = sw_divide_up(norm->hidden, group), tokens = norm->tokens;
    uint64_t size = sw_has_fp32_scales(q->format) ? 4 : 1, words = sw_divide_up(groups * size, 4);
    sw_group_scales *s = &norm->scales;

    *s = (sw_group_scales){ .data = q->scales,
                            .format = (uint8_t)q->format,
                            .count = (uint32_t)(words * 4 / size),
                            .log_group = (uint8_t)__builtin_ctzll(group),
                            .swizzled = q->layout == SW_SCALES_SWIZZLED };
    if (s->swizzled) {
        s->word_stride = 512;
        s->row_stride = words * 512;
        return (buffer){ "scales", q->scales, sw_divide_up(tokens, 128), words * 128, 0, 4 };
    }
    if (q->layout == SW_SCALES_COLUMNS) {
        s->word_stride = 4 * (q->scale_stride ? q->scale_stride : tokens);
        s->row_stride = 4;
        return (buffer){ "scales", q->scales, tokens ? words : 0, tokens, q->scale_stride,
                         4,        "tokens" };
    }
    s->count = (uint32_t)groups;
    s->word_stride = 4;
    s->row_stride = size * (q->scale_stride ? q->scale_stride : groups);
    return (buffer){ "scales", q->scales, tokens, groups, q->scale_stride, size, "a row's groups" };
}

static sw_status read_quant(const char *name, const sw_quant_args *given, sw_norm *norm,
                            buffer *buffers)
{
    sw_quant_args q;
    uint64_t group;
    sw_status status = sw_read_options(&q, sizeof q, given, "sw_quant_args");

    if (status || (status = check_format(name, &q, norm->hidden, &group)))
        return status;
    if (norm->tokens && (!q.codes || !q.scales))
        return sw_fail(SW_ERR_ARGUMENT, "%s: quant's %s is NULL", name,
                       q.codes ? "scales" : "codes");
    buffers[GIVEN_SCALE] = (buffer){ "global_scale", q.global_scale, 1, 1, 0, sizeof(float) };
    buffers[CODES] = (buffer){ "codes",        q.codes,
                               norm->tokens,   norm->hidden >> (q.format == SW_QUANT_NVFP4),
                               q.code_stride,  1,
                               "a row's bytes" };
    buffers[SCALES] = lay_out_scales(&q, group, norm);
    norm->given_scale = q.global_scale;
    return sw_has_fp32_scales(q.format) ? check_alignment(name, &buffers[SCALES]) : SW_OK;
}

/* ---- MoE finalize ---- */

static sw_status check_experts(const char *name, const sw_expert_rows *e, uint64_t tokens)
{
    if (!e->top_k || e->top_k > SW_MOE_MAX_TOP_K)
        return sw_fail(SW_ERR_ARGUMENT, "%s: top_k is %zu, not from 1 to %d", name, e->top_k,
                       SW_MOE_MAX_TOP_K);
    if (e->row_count > INT32_MAX)
        return sw_fail(SW_ERR_ARGUMENT, "%s: row_count is %zu, not from 0 to 2^31 - 1", name,
                       e->row_count);
    if (!isfinite(e->scale))
        return sw_fail(SW_ERR_ARGUMENT, "%s: the experts' scale is %g; it must be finite", name,
                       (double)e->scale);
    if (tokens && (!e->indices || (!e->rows && e->row_count)))
        return sw_fail(SW_ERR_ARGUMENT, "%s: the experts' %s is NULL", name,
                       e->indices ? "rows" : "indices");
    return e->weights ? check_type(name, "weight_type", e->weight_type) : SW_OK;
}

static sw_status read_experts(const char *name, const sw_expert_rows *given, sw_norm *norm,
                              buffer *buffers)
{
    sw_expert_rows e;
    sw_status status = sw_read_options(&e, sizeof e, given, "sw_expert_rows");

    if (status || (status = check_experts(name, &e, norm->tokens)))
        return status;
    sw_type weight_type = e.weights ? e.weight_type : SW_F32;
    uint64_t size = sw_type_sizes[norm->type];

    buffers[EXPERT_ROWS] =
        (buffer){ "expert rows", e.rows, e.row_count, norm->hidden, e.row_stride, size };
    buffers[INDICES] =
        (buffer){ "indices", e.indices, norm->tokens, e.top_k, 0, sizeof *e.indices };
    buffers[EXPERT_WEIGHTS] = (buffer){ "expert weights", e.weights, norm->tokens,
                                        e.top_k,          0,         sw_type_sizes[weight_type] };
    norm->experts = (sw_experts){ .rows = { (char *)e.rows,
                                            size * (e.row_stride ? e.row_stride : norm->hidden) },
                                  .indices = e.indices,
                                  .weights = e.weights,
                                  .top_k = (uint32_t)e.top_k,
                                  .row_count = (uint32_t)e.row_count,
                                  .weight_type = weight_type,
                                  .scale = e.scale != 0 ? e.scale : 1 };
    status = check_alignment(name, &buffers[INDICES]);
    return status ? status : check_alignment(name, &buffers[EXPERT_WEIGHTS]);
}

/* ---- Buffers ---- */

static sw_status measure(const char *name, buffer b, region *r)
{
    uint64_t stride = b.stride ? b.stride : b.count, size = 0;

    *r = (region){ (uintptr_t)b.data, (uintptr_t)b.data };
    if (!b.data || !b.rows)
        return SW_OK;
    if (stride < b.count)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: the stride of %s, %" PRIu64 ", is less than %s, %" PRIu64, name, b.name,
                       stride, b.count_name ? b.count_name : "hidden", b.count);
    if (stride > SW_LARGEST_SIZE ||
        __builtin_mul_overflow(b.rows, stride * b.element_size, &size) || size > SW_LARGEST_SIZE ||
        r->start + size < size)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: %s, %" PRIu64 " rows with a stride of %" PRIu64
                       ", overflows the address space",
                       name, b.name, b.rows, stride);
    r->stride = stride * b.element_size;
    r->row_size = b.count * b.element_size;
    r->end += size - r->stride + r->row_size;
    return SW_OK;
}

/* Rows with one stride may be interleaved, as are two ranges of one matrix's columns. */
static bool overlap(const region *a, const region *b)
{
    if (a->start >= b->end || b->start >= a->end || a->start == a->end || b->start == b->end)
        return false;
    if (a->stride != b->stride)
        return true;
    const region *low = a->start < b->start ? a : b, *high = low == a ? b : a;
    uint64_t shift = (high->start - low->start) % a->stride;
    return shift < low->row_size || shift + high->row_size > a->stride;
}

static bool lies_over(const region *written, const region *read, uint64_t first_row)
{
    return written->start == read->start + first_row * read->stride &&
           (written->stride == read->stride || written->end - written->start == written->row_size);
}

static sw_status check_overlaps(const char *name, const buffer *buffers, const region *regions,
                                int count, sw_norm *norm)
{
    for (int w = OUT; w <= SCALES; w++) {
        for (int other = 0; regions[w].start != regions[w].end && other < count; other++) {
            if ((other >= w && other <= SCALES) || !overlap(&regions[w], &regions[other]))
                continue;
            bool may = (w == OUT && other == X) || (w == RESIDUAL_OUT && other <= RESIDUAL);
            uint64_t first_row = w == RESIDUAL_OUT && other == X ? norm->first_kept : 0;

            if (!may || !lies_over(&regions[w], &regions[other], first_row))
                return sw_fail(SW_ERR_ARGUMENT,
                               "%s: %s (%#" PRIxPTR ") and %s (%#" PRIxPTR ") overlap%s", name,
                               buffers[other].name, regions[other].start, buffers[w].name,
                               regions[w].start, may ? ", but are not in place" : "");
            norm->overwrites_x |= other == X;
        }
    }
    return SW_OK;
}

static sw_status check_buffers(const char *name, const buffer *buffers, sw_memory_check check,
                               sw_norm *norm)
{
    int count = norm->experts.top_k ? BUFFERS : EXPERT_ROWS;
    region regions[BUFFERS];
    sw_status status;

    for (int i = 0; i < count; i++)
        if ((status = measure(name, buffers[i], &regions[i])))
            return status;
    norm->x = (sw_matrix){ (char *)buffers[X].data, regions[X].stride };
    norm->residual = (sw_matrix){ (char *)buffers[RESIDUAL].data, regions[RESIDUAL].stride };
    norm->out = (sw_matrix){ (char *)buffers[OUT].data, regions[OUT].stride };
    norm->residual_out =
        (sw_matrix){ (char *)buffers[RESIDUAL_OUT].data, regions[RESIDUAL_OUT].stride };
    norm->codes = (sw_matrix){ (char *)buffers[CODES].data, regions[CODES].stride };
    status = check_overlaps(name, buffers, regions, count, norm);
    for (int i = 0; check && norm->tokens && i < count && !status; i++)
        if (buffers[i].data)
            status = check(buffers[i].name, buffers[i].data, regions[i].end - regions[i].start);
    return status;
}

static sw_status read_buffers(const char *name, const sw_rmsnorm_args *a, uint64_t kept,
                              sw_memory_check check, sw_norm *norm)
{
    uint64_t size = sw_type_sizes[a->type], all = a->tokens;
    buffer buffers[BUFFERS];
    sw_status status = SW_OK;

    buffers[X] = (buffer){ "x", a->x, all, a->hidden, a->x_stride, size };
    buffers[RESIDUAL] =
        (buffer){ "residual", a->residual, kept, a->hidden, a->residual_stride, size };
    buffers[WEIGHT] = (buffer){ "weight", a->weight, 1, a->hidden, 0, size };
    buffers[GIVEN_SCALE] = (buffer){ "fp8_scale", a->fp8_scale, 1, 1, 0, sizeof(float) };
    buffers[OUT] = (buffer){ "out", a->out, all, a->hidden, a->out_stride, size };
    buffers[RESIDUAL_OUT] =
        (buffer){ "residual_out", a->residual_out, kept, a->hidden, a->residual_out_stride, size };
    buffers[CODES] = (buffer){ "fp8_out", a->fp8_out, all, a->hidden, a->fp8_stride, 1 };
    buffers[SCALES] = (buffer){ "fp8_row_scales", a->fp8_row_scales, all, 1, 0, sizeof(float) };
    if (a->quant)
        status = read_quant(name, a->quant, norm, buffers);
    if (a->experts && !status)
        status = read_experts(name, a->experts, norm, buffers);
    return status ? status : check_buffers(name, buffers, check, norm);
}

sw_status sw_norm_read(const char *name, const sw_rmsnorm_args *args, int rank, int ranks,
                       sw_memory_check check, sw_norm *norm)
{
    sw_rmsnorm_args a;

    if (!args)
        return sw_fail(SW_ERR_ARGUMENT, "%s: args is NULL", name);
    sw_status status = sw_read_options(&a, sizeof a, args, "sw_rmsnorm_args");
    if (status || (status = check_shape(name, &a)))
        return status;
    norm->type = a.type;
    norm->tokens = a.tokens;
    norm->hidden = a.hidden;
    norm->row_size = a.hidden * sw_type_sizes[a.type];
    norm->first_kept = 0;
    norm->sharded = a.flags & SW_RMSNORM_SHARDED;
    norm->overwrites_x = false;
    norm->eps = a.eps + 0.0f; /* so that ranks with -0 and +0 agree */
    norm->bias = a.flags & SW_RMSNORM_ONE_PLUS_WEIGHT ? 1 : 0;
    norm->weight = a.weight;
    norm->given_scale = a.fp8_scale;
    norm->row_scales = a.fp8_row_scales;
    norm->scales = (sw_group_scales){ 0 };
    norm->experts = (sw_experts){ 0 };
    size_t kept = a.tokens;
    if (norm->sharded)
        sw_rmsnorm_shard(a.tokens, rank, ranks, &norm->first_kept, &kept);
    status = check_presence(name, &a);
    return status ? status : read_buffers(name, &a, kept, check, norm);
}

sw_status sw_norm_check_indices(const char *name, const sw_norm *norm)
{
    const sw_experts *e = &norm->experts;

    for (uint64_t i = 0; i < norm->tokens * e->top_k; i++)
        if (e->indices[i] >= (int32_t)e->row_count)
            return sw_fail(SW_ERR_ARGUMENT,
                           "%s: indices[%" PRIu64 "][%" PRIu64
                           "] is %d, but there are %u expert rows",
                           name, i / e->top_k, i % e->top_k, e->indices[i], e->row_count);
    return SW_OK;
}

sw_status sw_rmsnorm_shard(size_t tokens, int rank, int ranks, size_t *first, size_t *count)
{
    if (!first || !count)
        return sw_fail(SW_ERR_ARGUMENT, "%s: %s is NULL", __func__, first ? "count" : "first");
    if (rank < 0 || rank >= ranks)
        return sw_fail(SW_ERR_ARGUMENT, "%s: rank %d is not one of %d ranks", __func__, rank,
                       ranks);
    *first = sw_norm_first_row(tokens, (uint64_t)rank, (uint64_t)ranks);
    *count = sw_norm_first_row(tokens, (uint64_t)rank + 1, (uint64_t)ranks) - *first;
    return SW_OK;
}

/* A signature's count is tokens << 32 | hidden, and these are its attributes. */
enum {
    HAS_RESIDUAL = SW_ATTRIBUTE_OWN,
    ONE_PLUS_WEIGHT = 2 * SW_ATTRIBUTE_OWN,
    TOP_K = 4 * SW_ATTRIBUTE_OWN, /* times the experts' */
};

_Static_assert(SW_MOE_MAX_TOP_K *TOP_K < 1 << 16, "a signature has 16 bits of attributes");

static sw_call_text format(const sw_signature_fields *call)
{
    char shape[80] = "", experts[16] = "";
    sw_call_text result;

    if (call->attributes / TOP_K)
        snprintf(experts, sizeof experts, ", top_k %u", (uint16_t)call->attributes / TOP_K);
    if (!call->folded)
        snprintf(shape, sizeof shape, "(%u tokens, hidden %u, %.12s%s%s)",
                 (unsigned)(call->count >> 32), (unsigned)call->count, sw_type_names[call->type],
                 call->uneven ? ", sharded" : "", experts);
    snprintf(result.text, sizeof result.text, "call %u, all_reduce_rmsnorm%s%s", call->number,
             shape, call->on_stream ? " on a stream" : "");
    return result;
}

static const char *difference(const sw_signature_fields *a, const sw_signature_fields *b)
{
    unsigned differing = a->attributes ^ b->attributes;

    if (a->count != b->count)
        return "the shape";
    if (a->uneven != b->uneven)
        return "SW_RMSNORM_SHARDED";
    if (differing / TOP_K)
        return a->attributes / TOP_K && b->attributes / TOP_K ? "top_k"
                                                              : "whether there are experts";
    if (differing & HAS_RESIDUAL)
        return "whether there is a residual";
    return differing & ONE_PLUS_WEIGHT ? "SW_RMSNORM_ONE_PLUS_WEIGHT" : NULL;
}

static __attribute__((constructor)) void register_kind(void)
{
    static const sw_call_kind kind = {
        SW_NORM_KIND, format, difference, { "eps", "the experts' scale" }
    };

    sw_register_call_kind(&kind);
}

/* In a sharded call each rank adds only its own residual, and one with no rows has none to show. */
static unsigned attributes_of(const sw_norm *norm)
{
    return SW_NORM_KIND * SW_ATTRIBUTE_KIND |
           (norm->residual.data && !norm->sharded && norm->tokens ? HAS_RESIDUAL : 0) |
           (norm->bias != 0 ? ONE_PLUS_WEIGHT : 0) | norm->experts.top_k * TOP_K;
}

sw_call sw_norm_call(const sw_norm *norm, int ranks, sw_extent *blocks)
{
    sw_call call = {
        .collective = SW_ALL_REDUCE,
        .type = norm->type,
        .op = SW_SUM,
        .count = norm->tokens << 32 | norm->hidden,
        .size = norm->tokens * norm->row_size,
        /* With experts, backends get the input from the epilogue, and only need an address. */
        .buffers = { norm->experts.top_k ? (char *)norm->experts.indices : norm->x.data,
                     norm->out.data },
        .output_size = norm->tokens * norm->row_size,
        .granule = norm->row_size,
        .in_place = norm->overwrites_x,
        .attributes = attributes_of(norm),
        .parameters.scalar = norm->eps,
        .parameters.second_scalar = norm->experts.scale,
    };

    for (int i = 0; norm->sharded && i < ranks; i++) {
        uint64_t first = sw_norm_first_row(norm->tokens, (uint64_t)i, (uint64_t)ranks);
        uint64_t end = sw_norm_first_row(norm->tokens, (uint64_t)i + 1, (uint64_t)ranks);

        blocks[i] = (sw_extent){ first * norm->row_size, (end - first) * norm->row_size };
    }
    if (norm->sharded)
        call.extents[SW_INPUT] = call.extents[SW_OUTPUT] = blocks;
    return call;
}
