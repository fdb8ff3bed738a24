/* Conversions between fp32 and the narrower floating types. Elements are taken out of their 32-bit
 * lane by shifts and put back likewise, which costs less than moving them between lanes. */
#ifndef SW_REDUCE_CONVERT_H
#define SW_REDUCE_CONVERT_H

#include "base/types.h"
#include "reduce/vector.h"

#define F32_SIGN 0x80000000u
#define F32_INFINITY 0x7f800000u
#define F32_NAN 0x7fffffffu
#define F32_FRACTION_BITS 23
#define F32_BIAS 127u

/* A format with a smaller exponent range than fp32's. */
typedef struct {
    uint32_t bits, fraction_bits, bias;
    uint32_t first_special; /* the least code that is infinity or NaN */
    float limit;            /* magnitudes are clamped to this; fp16's encodes as infinity */
} minifloat;

#define FORMAT_F16 ((minifloat){ 16, 10, 15, 0x7c00, 65536 })
#define FORMAT_E4M3 ((minifloat){ 8, 3, 7, 0x7f, 448 })
#define FORMAT_E5M2 ((minifloat){ 8, 2, 15, 0x7c, 57344 })

/* The fp32 bits of the format's smallest normal number. */
INLINE uint32_t least_normal(minifloat f)
{
    return (F32_BIAS + 1 - f.bias) << F32_FRACTION_BITS;
}

/* The value of the element in the low bits of each lane. No step makes an fp32 subnormal, which
 * some CPUs take a hundred cycles over. */
INLINE vf32 decode(minifloat f, vector v)
{
    vi32 code = (vi32)(v & ((1u << (f.bits - 1)) - 1));
    vector as_normal = ((vector)code << (F32_FRACTION_BITS - f.fraction_bits)) + least_normal(f);
    vf32 subnormal = (vf32)as_normal - (vf32)splat(least_normal(f));
    vector magnitude =
        SELECT(code < 1 << f.fraction_bits, subnormal, as_normal - (1u << F32_FRACTION_BITS));

    magnitude |= (vector)(code >= (int32_t)f.first_special) & F32_INFINITY;
    return (vf32)(magnitude | (v << (32 - f.bits) & F32_SIGN));
}

/* Adding a power of two whose last place is the format's makes the FPU do the rounding. */
INLINE vector encode(minifloat f, vf32 x)
{
    uint32_t dropped = F32_FRACTION_BITS - f.fraction_bits;
    vector magnitude = (vector)x & ~F32_SIGN, least = splat(least_normal(f));
    vector clamped = SELECT((vf32)magnitude < f.limit, magnitude, (vf32){ 0 } + f.limit);
    vector exponent = SELECT((vi32)clamped > (vi32)least, clamped & F32_INFINITY, least);
    vector rounder = exponent + (dropped << F32_FRACTION_BITS);
    vector units = (vector)((vf32)clamped + (vf32)rounder) - rounder;
    vector code =
        (units + ((exponent - least) >> dropped)) | ((vector)x & F32_SIGN) >> (32 - f.bits);

    return SELECT((vi32)magnitude > (int32_t)F32_INFINITY, splat((1u << (f.bits - 1)) - 1), code);
}

INLINE vi32 is_finite(vector x)
{
    return (vi32)(x & ~F32_SIGN) < (int32_t)F32_INFINITY;
}

/* As encode to E4M3, but shorter, since a scaled value needs no clamp. An infinity becomes NaN. */
INLINE vector encode_scaled(vf32 x)
{
    enum { DROPPED = F32_FRACTION_BITS - 3 };
    const uint32_t least = least_normal(FORMAT_E4M3),
                   rounder = least + (DROPPED << F32_FRACTION_BITS);
    vector magnitude = (vector)x & ~F32_SIGN;
    vector subnormal = (vector)((vf32)magnitude + (vf32)splat(rounder)) - rounder;
    vector rounded = magnitude + ((1u << (DROPPED - 1)) - 1) + (magnitude >> DROPPED & 1);
    vector normal = (rounded - (least - (1u << F32_FRACTION_BITS))) >> DROPPED;
    vector code = SELECT((vi32)magnitude < (int32_t)least, subnormal, normal);

    return SELECT(is_finite((vector)x), code | ((vector)x & F32_SIGN) >> 24,
                  splat(FORMAT_E4M3.first_special));
}

INLINE wide widen_bf16(vector v)
{
    return (wide){ (vf32)(v << 16), (vf32)(v & 0xffff0000u) };
}

/* Rounds in 16-bit lanes, so both vectors at once. The dropped half rounds up from 0x8000 under an
 * odd kept half, and from 0x8001 under an even one. vcvtne2ps2bf16 would flush subnormals. */
INLINE vector narrow_bf16(wide w)
{
    vu16 kept = (vu16)high_halves((vector)w.a, (vector)w.b);
    vu16 dropped = (vu16)low_halves((vector)w.a, (vector)w.b);

    return (vector)(kept + (subtract_saturating(dropped, ~kept & 1) >> 15));
}

INLINE vf32 replace_nan(vf32 x, uint32_t pattern)
{
    return (vf32)SELECT((vi32)((vector)x & ~F32_SIGN) > (int32_t)F32_INFINITY, splat(pattern), x);
}

/* Give every NaN the bits that `type` narrows to its own pattern. */
INLINE wide settle_nans(sw_type type, wide w)
{
    uint32_t pattern = type == SW_BF16 ? F32_NAN & 0xffff0000u : F32_NAN;

    if (UNLIKELY(any_nan(w)))
        return (wide){ replace_nan(w.a, pattern), replace_nan(w.b, pattern) };
    return w;
}

/* For fp16 and bf16. Narrowing needs the NaNs settled. */
INLINE wide widen(sw_type type, vector v)
{
    return type == SW_BF16 ? widen_bf16(v) : widen_f16(v);
}

INLINE vector narrow(sw_type type, wide w)
{
    return type == SW_BF16 ? narrow_bf16(w) : narrow_f16(w);
}

INLINE wide divide(wide w, float divisor)
{
    return divisor != 0 ? (wide){ w.a / divisor, w.b / divisor } : w;
}

#endif
