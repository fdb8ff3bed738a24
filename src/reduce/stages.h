/* The loops that tiled.h chains into a reduction of any type: widen, combine and finish. Each takes
 * `size` bytes, a whole number of vectors, and may write over its input. */
#ifndef SW_REDUCE_STAGES_H
#define SW_REDUCE_STAGES_H

#include "reduce/convert.h"

/* `size` bytes of a narrow type become fp32. */
typedef void widen_fn(char *out, const char *in, size_t size);
/* Applies an operator. NaN results are canonical. */
typedef void combine_fn(char *out, const char *left, const char *right, size_t size);
/* Divides unless `divisor` is 0, and rounds, into `size` bytes of the element type. */
typedef void finish_fn(char *out, const char *in, size_t size, float divisor);

/* ---- Combine ---- */

INLINE vector canonical_f32(vf32 x)
{
    return (vector)replace_nan(x, F32_NAN);
}

INLINE vector canonical_f64(vf64 x)
{
    /* Only NaN fails this comparison. */
    return SELECT(x <= __builtin_inf(), x, (vi64){ 0 } + INT64_MAX);
}

#define COMBINE(name, lanes, result)                                              \
    static void name(char *out, const char *left, const char *right, size_t size) \
    {                                                                             \
        for (size_t at = 0; at < size; at += VECTOR_SIZE) {                       \
            lanes a = (lanes)load(left + at), b = (lanes)load(right + at);        \
            store(out + at, (vector)(result));                                    \
        }                                                                         \
    }

/* Where neither is less, this gives a | b: -0.0 for two zeros that differ, and NaN for a NaN. */
#define FLOAT_MIN(a, b) (SELECT((a) < (b), a, b) | SELECT((b) < (a), b, a))

#define FLOAT_OPERATORS(t)                                       \
    COMBINE(sum_##t, v##t, canonical_##t(a + b))                 \
    COMBINE(prod_##t, v##t, canonical_##t((a) * (b)))            \
    COMBINE(min_##t, v##t, canonical_##t((v##t)FLOAT_MIN(a, b))) \
    COMBINE(max_##t, v##t, canonical_##t(-(v##t)FLOAT_MIN(-a, -b)))

#define INTEGER_ORDER(t)                        \
    COMBINE(min_##t, v##t, SELECT(a < b, a, b)) \
    COMBINE(max_##t, v##t, SELECT(a < b, b, a))

/* Unsigned lanes wrap, and give signed types the right bits too. */
#define INTEGER_OPERATORS(bits)                \
    COMBINE(sum_u##bits, vu##bits, a + b)      \
    COMBINE(prod_u##bits, vu##bits, (a) * (b)) \
    INTEGER_ORDER(i##bits)

FLOAT_OPERATORS(f32)
FLOAT_OPERATORS(f64)
INTEGER_OPERATORS(8)
INTEGER_OPERATORS(16)
INTEGER_OPERATORS(32)
INTEGER_OPERATORS(64)
INTEGER_ORDER(u8)
INTEGER_ORDER(u32)
INTEGER_ORDER(u64)
COMBINE(and_bits, vector, (a) & (b))
COMBINE(or_bits, vector, a | b)
COMBINE(xor_bits, vector, a ^ b)

/* ---- Widen and finish ---- */

#define FINISH_FLOAT(t)                                                           \
    static void finish_##t(char *out, const char *in, size_t size, float divisor) \
    {                                                                             \
        for (size_t at = 0; at < size; at += VECTOR_SIZE) {                       \
            v##t x = (v##t)load(in + at);                                         \
            store(out + at, canonical_##t(divisor != 0 ? x / divisor : x));       \
        }                                                                         \
    }

/* `exact` is a type in which the truncated quotient is right. A floating one lets the compiler use
 * vector division. */
#define FINISH_INTEGER(t, element, exact)                                         \
    static void finish_##t(char *out, const char *in, size_t size, float divisor) \
    {                                                                             \
        for (size_t at = 0; at < size; at += VECTOR_SIZE) {                       \
            union {                                                               \
                vector whole;                                                     \
                element lane[VECTOR_SIZE / sizeof(element)];                      \
            } x = { load(in + at) };                                              \
            if (divisor != 0)                                                     \
                for (size_t i = 0; i < VECTOR_SIZE / sizeof(element); i++)        \
                    x.lane[i] = (element)((exact)x.lane[i] / (exact)divisor);     \
            store(out + at, x.whole);                                             \
        }                                                                         \
    }

FINISH_FLOAT(f32)
FINISH_FLOAT(f64)
FINISH_INTEGER(i8, int8_t, float)
FINISH_INTEGER(u8, uint8_t, float)
FINISH_INTEGER(i16, int16_t, float)
FINISH_INTEGER(i32, int32_t, double)
FINISH_INTEGER(u32, uint32_t, double)
FINISH_INTEGER(i64, int64_t, int64_t)
FINISH_INTEGER(u64, uint64_t, uint64_t)

INLINE wide load_two(const char *in)
{
    return (wide){ (vf32)load(in), (vf32)load(in + VECTOR_SIZE) };
}

INLINE void store_two(char *out, wide w)
{
    store(out, (vector)w.a);
    store(out + VECTOR_SIZE, (vector)w.b);
}

INLINE void widen_16(sw_type type, char *out, const char *in, size_t size)
{
    for (size_t at = 0; at < size; at += VECTOR_SIZE)
        store_two(out + 2 * at, widen(type, load(in + at)));
}

INLINE void finish_16(sw_type type, char *out, const char *in, size_t size, float divisor)
{
    for (size_t at = 0; at < size; at += VECTOR_SIZE)
        store(out + at, narrow(type, settle_nans(type, divide(load_two(in + 2 * at), divisor))));
}

INLINE void widen_8(minifloat format, char *out, const char *in, size_t size)
{
    for (size_t at = 0; at < size; at += VECTOR_SIZE) {
        vector v = load(in + at);

        for (size_t byte = 0; byte < 4; byte++, v >>= 8)
            store(out + 4 * at + byte * VECTOR_SIZE, (vector)decode(format, v));
    }
}

INLINE void finish_8(minifloat format, char *out, const char *in, size_t size, float divisor)
{
    for (size_t at = 0; at < size; at += VECTOR_SIZE) {
        vector v = { 0 };

        for (size_t byte = 0; byte < 4; byte++) {
            vf32 x = (vf32)load(in + 4 * at + byte * VECTOR_SIZE);
            v = v >> 8 | encode(format, divisor != 0 ? x / divisor : x) << 24;
        }
        store(out + at, v);
    }
}

#define NARROW_STAGES(t, bits, format)                                            \
    static void widen_all_##t(char *out, const char *in, size_t size)             \
    {                                                                             \
        widen_##bits(format, out, in, size);                                      \
    }                                                                             \
    static void finish_##t(char *out, const char *in, size_t size, float divisor) \
    {                                                                             \
        finish_##bits(format, out, in, size, divisor);                            \
    }

NARROW_STAGES(f16, 16, SW_F16)
NARROW_STAGES(bf16, 16, SW_BF16)
NARROW_STAGES(e4m3, 8, FORMAT_E4M3)
NARROW_STAGES(e5m2, 8, FORMAT_E5M2)

/* ---- Each type's stages ---- */

typedef struct {
    combine_fn *combine[SW_NUM_OPS];
    finish_fn *finish;
    widen_fn *widen; /* NULL for a type that is combined as it is */
    unsigned growth; /* log2 of what widening multiplies the size by */
} stages;

#define ARITHMETIC(t, order) \
    [SW_SUM] = sum_##t, [SW_PROD] = prod_##t, [SW_MIN] = min_##order, [SW_MAX] = max_##order
#define BITWISE [SW_BAND] = and_bits, [SW_BOR] = or_bits, [SW_BXOR] = xor_bits
#define INTEGER_STAGES(t, bits)                         \
    {                                                   \
        { ARITHMETIC(u##bits, t), BITWISE }, finish_##t \
    }
#define WIDENED_STAGES(t, growth)                                   \
    {                                                               \
        { ARITHMETIC(f32, f32) }, finish_##t, widen_all_##t, growth \
    }

static const stages stages_of[SW_NUM_TYPES] = {
    [SW_I8] = INTEGER_STAGES(i8, 8),
    [SW_U8] = INTEGER_STAGES(u8, 8),
    [SW_I16] = INTEGER_STAGES(i16, 16),
    [SW_F16] = WIDENED_STAGES(f16, 1),
    [SW_BF16] = WIDENED_STAGES(bf16, 1),
    [SW_I32] = INTEGER_STAGES(i32, 32),
    [SW_U32] = INTEGER_STAGES(u32, 32),
    [SW_F32] = { { ARITHMETIC(f32, f32) }, finish_f32 },
    [SW_I64] = INTEGER_STAGES(i64, 64),
    [SW_U64] = INTEGER_STAGES(u64, 64),
    [SW_F64] = { { ARITHMETIC(f64, f64) }, finish_f64 },
    [SW_F8E4M3] = WIDENED_STAGES(e4m3, 2),
    [SW_F8E5M2] = WIDENED_STAGES(e5m2, 2),
};

#endif
