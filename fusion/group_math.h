/* The scales of sw_quant_format and their places, for host and GPU code alike, under the rules of
 * rmsnorm_math.h. Each side has its own conversions to E4M3 and E2M1. A `format` is an
 * sw_quant_format. */
#ifndef SW_FUSION_GROUP_MATH_H
#define SW_FUSION_GROUP_MATH_H

#include "fusion/norm.h"
#include "fusion/rmsnorm_math.h"

#include <string.h>

enum { SW_FLOAT_INFINITY = 0x7f800000, SW_FLOAT_FRACTION = 0x7fffff };

SW_NORM_INLINE uint32_t sw_bits_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SW_NORM_INLINE float sw_float_of(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A group's largest magnitude is found by comparing bits, among which a NaN is the largest. Those
 * above this limit are left out. */
SW_NORM_INLINE uint32_t sw_magnitude_limit(unsigned format)
{
    return format == SW_QUANT_NVFP4 ? INT32_MAX : SW_FLOAT_INFINITY;
}

typedef struct {
    uint32_t stored; /* the bits of an fp32 scale, or its byte */
    float factor;    /* which divides the elements in SW_QUANT_FP8, and otherwise multiplies them */
} sw_group_scale;

/* For all formats but NVFP4. Multiplying by the inverse of a power of two is as exact as dividing.
 */
SW_NORM_INLINE sw_group_scale sw_fp8_group_scale(unsigned format, float largest)
{
    const float least = 1e-10f;
    sw_group_scale result;

    if (format == SW_QUANT_FP8) {
        result.factor = (largest > least ? largest : least) / 448.0f;
        result.stored = sw_bits_of(result.factor);
        return result;
    }
    float scale = format == SW_QUANT_MXFP8 ? largest * (1.0f / 448) : largest / 448.0f;
    uint32_t bits = sw_bits_of(format == SW_QUANT_MXFP8 || scale > least ? scale : least);
    /* The byte 0 stands for 2^-127, which is a subnormal. */
    uint32_t byte = bits <= 1u << 22 ? 0 : (bits + SW_FLOAT_FRACTION) >> 23;

    result.factor = byte == 0 || byte > 254 ? 0 : sw_float_of((254 - byte) << 23);
    result.stored = format == SW_QUANT_FP8_POW2              ? byte << 23
                    : format == SW_QUANT_MXFP8 && byte > 254 ? 254
                                                             : byte;
    return result;
}

/* Before it is rounded to E4M3. */
SW_NORM_INLINE float sw_nvfp4_scale(float largest, float global)
{
    return global * (largest * (1.0f / 6));
}

SW_NORM_INLINE float sw_nvfp4_factor(float rounded_scale, float global)
{
    return rounded_scale != 0 ? global / rounded_scale : 0;
}

SW_NORM_INLINE bool sw_has_fp32_scales(unsigned format)
{
    return format == SW_QUANT_FP8 || format == SW_QUANT_FP8_POW2;
}

/* In a swizzled layout, `row_stride` is that of 128 rows. */
SW_NORM_INLINE char *sw_scale_place(const sw_group_scales *s, uint32_t row, uint32_t group)
{
    uint32_t byte = sw_has_fp32_scales(s->format) ? 4 * group : group;
    uint32_t in_tile = s->swizzled ? row % 32 * 16 + row % 128 / 32 * 4 : 0;

    return s->data + (s->swizzled ? row / 128 : row) * s->row_stride + byte / 4 * s->word_stride +
           (in_tile + byte % 4);
}

#endif
