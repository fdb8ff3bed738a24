/* The kernels of rows.h, for the SIMD level whose header came before, as the table named ROWS. A
 * step is two fp32 vectors. A row's last part takes a whole step on copies padded with zeros. */
#ifndef SW_FUSION_ROW_KERNELS_H
#define SW_FUSION_ROW_KERNELS_H

#include "fusion/group_kernels.h"
#include "fusion/rmsnorm_math.h"
#include "fusion/rows.h"

#include <string.h>

enum { STEP = 2 * LANES, COLUMN_STEPS = SW_NORM_COLUMNS / STEP };

typedef struct {
    char bytes[2 * VECTOR_SIZE];
} padded;

INLINE size_t step_size(sw_type type)
{
    return type == SW_F32 ? 2 * VECTOR_SIZE : VECTOR_SIZE;
}

INLINE bool is_interleaved(sw_type type)
{
    return type == SW_BF16 || (type == SW_F16 && !F16_IN_HALVES);
}

INLINE wide load_step(sw_type type, const char *in)
{
    if (type == SW_F32)
        return (wide){ (vf32)load(in), (vf32)load(in + VECTOR_SIZE) };
    return type == SW_F16 ? load_f16(in) : widen_bf16(load(in));
}

INLINE void store_as(char *out, vector v, bool nontemporal)
{
    nontemporal ? store_nontemporal_in_pieces(out, v) : store(out, v);
}

INLINE void store_step(sw_type type, char *out, wide w, bool nontemporal)
{
    if (type == SW_F32) {
        store_as(out, (vector)w.a, nontemporal);
        store_as(out + VECTOR_SIZE, (vector)w.b, nontemporal);
    } else if (type == SW_F16 && !nontemporal) {
        store_f16(out, w);
    } else {
        store_as(out, narrow(type, w), nontemporal);
    }
}

INLINE bool can_bypass_cache(const char *out)
{
    return (uintptr_t)out % 16 == 0;
}

static const char *pad(padded *room, const char *in, size_t at, size_t size)
{
    if (!in)
        return NULL;
    *room = (padded){ 0 };
    return memcpy(room->bytes, in + at, size - at);
}

INLINE wide plus(wide x, wide y)
{
    return (wide){ x.a + y.a, x.b + y.b };
}

/* A NaN that is a sum of 16-bit values has no bits that rounding drops, so it stays a NaN without
 * being settled first. */
INLINE wide add_step(sw_type type, sw_row_sum row, size_t at)
{
    wide sum = load_step(type, row.first + at);

    if (!row.r)
        return sum;
    if (row.second)
        sum = plus(sum, load_step(type, row.second + at));
    if (row.second && row.residual && type != SW_F32)
        sum = widen(type, narrow(type, sum));
    if (row.residual)
        sum = plus(sum, load_step(type, row.residual + at));
    if (type == SW_F32) {
        store_step(type, row.r + at, sum, row.nontemporal);
        if (row.extra_out)
            store_step(type, row.extra_out + at, sum, false);
        return sum;
    }
    vector rounded = row.second || row.residual ? narrow(type, sum) : load(row.first + at);
    store_as(row.r + at, rounded, row.nontemporal);
    if (row.extra_out)
        store(row.extra_out + at, rounded);
    return widen(type, rounded);
}

INLINE void add_squares(wide *sums, wide r)
{
    *sums = plus(*sums, (wide){ r.a * r.a, r.b * r.b });
}

INLINE float fold_lanes(vf32 v)
{
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < half; i++)
            v[i] += v[i + half];
    return v[0];
}

INLINE float fold(sw_type type, wide *columns)
{
    for (int half = COLUMN_STEPS / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            columns[i] = plus(columns[i], columns[i + half]);
    if (is_interleaved(type))
        return fold_lanes(columns[0].a) + fold_lanes(columns[0].b);
    return fold_lanes(columns[0].a + columns[0].b);
}

/* Only a row whose sum of squares is a NaN holds one, so the others are spared the test. */
static void settle_row(sw_type type, char *r, size_t size)
{
    uint32_t width = type == SW_F32 ? 4 : 2, nan = F32_NAN >> (32 - 8 * width);
    uint32_t infinity =
        type == SW_F16 ? FORMAT_F16.first_special : F32_INFINITY >> (32 - 8 * width);

    for (size_t at = 0; at < size; at += width) {
        uint32_t code = 0;

        memcpy(&code, r + at, width);
        if ((code & nan) > infinity)
            memcpy(r + at, &nan, width);
    }
}

/* These loops have too many instructions for many loads to be in flight, and the CPU's prefetcher
 * stops at each page. Asking ahead saved a fifth of a large call on Zen 5, and also covers the
 * start of the next row. */
INLINE void fetch_ahead(sw_type type, const char *row, size_t at)
{
    enum { DISTANCE = 2048 };

    if (!row)
        return;
    __builtin_prefetch(row + at + DISTANCE);
    if (step_size(type) > CACHE_LINE)
        __builtin_prefetch(row + at + DISTANCE + CACHE_LINE);
}

INLINE void add_step_to(sw_type type, sw_row_sum row, size_t step, wide *sums)
{
    size_t at = step * step_size(type);

    fetch_ahead(type, row.first, at);
    fetch_ahead(type, row.second, at);
    fetch_ahead(type, row.residual, at);
    fetch_ahead(type, row.nontemporal ? NULL : row.r, at);
    add_squares(sums, add_step(type, row, at));
}

/* Whole turns of the columns, unrolled so that the sums stay in registers where there are enough.
 */
INLINE void add_turns(sw_type type, sw_row_sum row, size_t steps, wide *columns)
{
    wide sums[COLUMN_STEPS] = { 0 };

    for (size_t step = 0; step < steps; step += COLUMN_STEPS) {
#pragma GCC unroll 8
        for (int i = 0; i < COLUMN_STEPS; i++)
            add_step_to(type, row, step + i, &sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < COLUMN_STEPS; i++)
        columns[i] = sums[i];
}

INLINE float add_row(sw_type type, sw_row_sum row)
{
    size_t steps = row.size / step_size(type), at = steps * step_size(type);
    size_t step = steps - steps % COLUMN_STEPS;
    wide columns[COLUMN_STEPS];

    row.nontemporal &= can_bypass_cache(row.r);
    /* The usual cases get loops with nothing to decide. */
    sw_row_sum plain = { row.first, row.second, row.residual, row.r, row.size };
    bool is_plain = row.r && !row.extra_out && !row.nontemporal;
    if (row.r && row.second && row.residual && row.extra_out && !row.nontemporal)
        add_turns(type, row, step, columns); /* NOLINT(bugprone-branch-clone) */
    else if (is_plain && row.second && row.residual)
        add_turns(type, plain, step, columns);
    else if (is_plain && !row.second && row.residual)
        add_turns(type, (sw_row_sum){ row.first, NULL, row.residual, row.r, row.size }, step,
                  columns);
    else if (is_plain && !row.second)
        add_turns(type, (sw_row_sum){ row.first, NULL, NULL, row.r, row.size }, step, columns);
    else
        add_turns(type, row, step, columns);
    for (; step < steps; step++)
        add_step_to(type, row, step, &columns[step % COLUMN_STEPS]);
    if (at < row.size) {
        padded rooms[4];
        sw_row_sum rest = { pad(&rooms[0], row.first, at, row.size),
                            pad(&rooms[1], row.second, at, row.size),
                            pad(&rooms[2], row.residual, at, row.size), rooms[3].bytes };

        add_squares(&columns[steps % COLUMN_STEPS], add_step(type, rest, 0));
        if (row.r)
            memcpy(row.r + at, rest.r, row.size - at);
    }
    if (row.nontemporal)
        fence_nontemporal();
    float sum = fold(type, columns);
    if (UNLIKELY(sum != sum) && row.r) {
        settle_row(type, row.r, row.size);
        at = 0;
    }
    if (row.extra_out && at < row.size)
        memcpy(row.extra_out + at, row.r + at, row.size - at);
    return sum;
}

INLINE void scale_step(sw_type type, sw_row_scaling row, size_t at)
{
    wide r = load_step(type, row.r + at), weight = load_step(type, row.weight + at);
    wide scaled = settle_nans(type, (wide){ sw_norm_scaled(r.a, row.factor, weight.a, row.bias),
                                            sw_norm_scaled(r.b, row.factor, weight.b, row.bias) });

    store_step(type, row.out + at, scaled, row.nontemporal);
    if (row.extra_out)
        store_step(type, row.extra_out + at, scaled, false);
}

INLINE void scale_row(sw_type type, sw_row_scaling row)
{
    size_t at = 0;

    if (row.nontemporal && can_bypass_cache(row.out)) {
        for (; at + step_size(type) <= row.size; at += step_size(type))
            scale_step(type, row, at);
        fence_nontemporal();
    }
    row.nontemporal = false;
#pragma GCC unroll 4
    for (; at + step_size(type) <= row.size; at += step_size(type)) {
        fetch_ahead(type, row.out, at);
        scale_step(type, row, at);
    }
    if (at < row.size) {
        padded rooms[2];
        sw_row_scaling rest = { pad(&rooms[0], row.r, at, row.size),
                                pad(&rooms[1], row.weight, at, row.size), rooms[0].bytes,
                                .factor = row.factor, .bias = row.bias };

        scale_step(type, rest, 0);
        memcpy(row.out + at, rest.out, row.size - at);
        if (row.extra_out)
            memcpy(row.extra_out + at, rest.out, row.size - at);
    }
}

/* Whole steps are read where they lie, and a last part from a padded copy. */
INLINE wide load_rest(sw_type type, const char *row, size_t at, size_t size)
{
    padded room;

    return load_step(type, size - at < step_size(type) ? pad(&room, row, at, size) : row + at);
}

INLINE wide mix_step(sw_type type, const sw_row_mixture *row, size_t at, size_t size)
{
    wide sum = { 0 };

    for (int k = 0; k < row->count; k++) {
        wide w = load_rest(type, row->rows[k], at, size);

        sum = plus(sum, (wide){ w.a * row->weights[k], w.b * row->weights[k] });
    }
    sum = (wide){ sum.a * row->scale, sum.b * row->scale };
    return settle_nans(type, row->shared ? plus(sum, load_rest(type, row->shared, at, size)) : sum);
}

INLINE void mix_row(sw_type type, const sw_row_mixture *row)
{
    size_t at = 0;
    padded room;

    for (; at + step_size(type) <= row->size; at += step_size(type))
        store_step(type, row->out + at, mix_step(type, row, at, at + step_size(type)), false);
    if (at < row->size) {
        store_step(type, room.bytes, mix_step(type, row, at, row->size), false);
        memcpy(row->out + at, room.bytes, row->size - at);
    }
}

INLINE vf32 larger_magnitude(vf32 most, vf32 x)
{
    vf32 magnitude = (vf32)((vector)x & ~F32_SIGN);

    return (vf32)SELECT(magnitude > most, magnitude, most);
}

INLINE float largest_in_row(sw_type type, const char *in, size_t size)
{
    wide most = { 0 };
    float result = 0;

    for (size_t at = 0; at < size; at += step_size(type)) {
        wide w = load_rest(type, in, at, size);

        most = (wide){ larger_magnitude(most.a, w.a), larger_magnitude(most.b, w.b) };
    }
    most.a = larger_magnitude(most.a, most.b);
    for (int i = 0; i < LANES; i++)
        result = most.a[i] > result ? most.a[i] : result;
    return result;
}

INLINE void quantize_step(sw_type type, char *out, const char *in, float factor, bool divide)
{
    typedef uint8_t bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    typedef uint16_t pairs __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    wide w = load_step(type, in);
    vector a = encode(FORMAT_E4M3, divide ? w.a / factor : w.a * factor);
    vector b = encode(FORMAT_E4M3, divide ? w.b / factor : w.b * factor);

    if (is_interleaved(type)) {
        *(pairs *)out = __builtin_convertvector(a | b << 8, pairs);
    } else {
        *(bytes *)out = __builtin_convertvector(a, bytes);
        *(bytes *)(out + LANES) = __builtin_convertvector(b, bytes);
    }
}

INLINE void quantize_row(sw_type type, char *out, const char *in, size_t size, float factor,
                         bool divide)
{
    size_t at = 0;
    padded room;

    for (; at + step_size(type) <= size; at += step_size(type), out += STEP)
        quantize_step(type, out, in + at, factor, divide);
    if (at < size) {
        quantize_step(type, room.bytes, pad(&room, in, at, size), factor, divide);
        memcpy(out, room.bytes, (size - at) * STEP / step_size(type));
    }
}

INLINE float widen_one(sw_type type, const char *element)
{
    padded room;

    return load_step(type, pad(&room, element, 0, type == SW_F32 ? 4 : 2)).a[0];
}

#define DEFINE_KERNELS(type)                                                                       \
    static float widen_##type(const char *element)                                                 \
    {                                                                                              \
        return widen_one(type, element);                                                           \
    }                                                                                              \
    static void mix_##type(const sw_row_mixture *row)                                              \
    {                                                                                              \
        mix_row(type, row);                                                                        \
    }                                                                                              \
    static void quantize_groups_##type(const sw_norm *norm, uint32_t row, const char *in)          \
    {                                                                                              \
        quantize_groups(type, norm, row, in);                                                      \
    }                                                                                              \
    static float add_##type(const sw_row_sum *row)                                                 \
    {                                                                                              \
        return add_row(type, *row);                                                                \
    }                                                                                              \
    static void scale_##type(const sw_row_scaling *row)                                            \
    {                                                                                              \
        scale_row(type, *row);                                                                     \
    }                                                                                              \
    static float largest_##type(const char *in, size_t size)                                       \
    {                                                                                              \
        return largest_in_row(type, in, size);                                                     \
    }                                                                                              \
    static void quantize_##type(char *out, const char *in, size_t size, float factor, bool divide) \
    {                                                                                              \
        quantize_row(type, out, in, size, factor, divide);                                         \
    }
#define KERNELS(type)                                                  \
    [type] = { widen_##type,          mix_##type,     add_##type,      \
               scale_##type,          largest_##type, quantize_##type, \
               quantize_groups_##type }

DEFINE_KERNELS(SW_F32)
DEFINE_KERNELS(SW_BF16)
DEFINE_KERNELS(SW_F16)

const sw_row_kernels ROWS[] = { KERNELS(SW_F32), KERNELS(SW_BF16), KERNELS(SW_F16) };

#endif
