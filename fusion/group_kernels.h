/* Quantising a row by groups, for the SIMD level whose header came before. Elements are loaded in
 * their order, one to a lane, so the smallest group is still whole vectors. */
#ifndef SW_FUSION_GROUP_KERNELS_H
#define SW_FUSION_GROUP_KERNELS_H

#include "fusion/group_math.h"

#define FORMAT_E2M1 ((minifloat){ 4, 1, 1, 8, 6 })

enum { LANES = VECTOR_SIZE / 4, LARGEST_GROUP = 128 };

INLINE vf32 load_in_order(sw_type type, const char *in)
{
    if (type == SW_F32)
        return (vf32)load(in);
    return type == SW_F16 ? decode(FORMAT_F16, load_halves(in)) : (vf32)(load_halves(in) << 16);
}

INLINE void store_nibbles(char *out, vector codes)
{
    typedef uint8_t bytes __attribute__((vector_size(LANES / 2), aligned(1), may_alias));

    *(bytes *)out = __builtin_convertvector((vu64)codes | (vu64)codes >> 28, bytes);
}

INLINE sw_group_scale nvfp4_scale(float largest, float global)
{
    vector code = encode(FORMAT_E4M3, (vf32)splat(sw_bits_of(sw_nvfp4_scale(largest, global))));

    return (sw_group_scale){ code[0], sw_nvfp4_factor(decode(FORMAT_E4M3, code)[0], global) };
}

/* Returns the scale as it is stored. */
INLINE uint32_t quantize_group(sw_type type, unsigned format, float global, char *out,
                               const char *in, size_t count)
{
    vf32 values[LARGEST_GROUP / LANES];
    vi32 most = { 0 };

    for (size_t i = 0; i < count / LANES; i++) {
        values[i] = load_in_order(type, in + i * LANES * (type == SW_F32 ? 4 : 2));
        vi32 magnitude = (vi32)((vector)values[i] & ~F32_SIGN);

        magnitude &= magnitude <= (int32_t)sw_magnitude_limit(format);
        most = (vi32)SELECT(magnitude > most, magnitude, most);
    }
    float largest = sw_float_of(largest_lane((vector)most));
    sw_group_scale scale = format == SW_QUANT_NVFP4 ? nvfp4_scale(largest, global)
                                                    : sw_fp8_group_scale(format, largest);

    for (size_t i = 0; i < count / LANES; i++) {
        vf32 scaled = format == SW_QUANT_FP8 ? values[i] / scale.factor : values[i] * scale.factor;

        if (format == SW_QUANT_NVFP4)
            store_nibbles(out + i * LANES / 2, encode(FORMAT_E2M1, scaled));
        else
            store_bytes(out + i * LANES, encode(FORMAT_E4M3, scaled));
    }
    return scale.stored;
}

/* A short last group is done on copies, padded with zeros. */
INLINE void quantize_groups(sw_type type, const sw_norm *norm, uint32_t row, const char *in)
{
    const sw_group_scales scales = norm->scales;
    size_t count = (size_t)1 << scales.log_group, size = type == SW_F32 ? 4 : 2;
    unsigned halved = scales.format == SW_QUANT_NVFP4;
    char *codes = norm->codes.data + row * norm->codes.stride;
    char padded_in[LARGEST_GROUP * sizeof(float)], padded_out[LARGEST_GROUP];
    float global = 1;

    if (norm->given_scale)
        memcpy(&global, norm->given_scale, sizeof global);
    for (uint32_t group = 0; group < scales.count; group++) {
        size_t first = smaller(group * count, norm->hidden), left = norm->hidden - first;
        const char *from = in + first * size;
        char *to = codes + (first >> halved), *place = sw_scale_place(&scales, row, group);
        bool is_short = left < count;

        if (UNLIKELY(is_short))
            from = memcpy(memset(padded_in, 0, sizeof padded_in), from, left * size);
        uint32_t stored = left ? quantize_group(type, scales.format, global,
                                                is_short ? padded_out : to, from, count)
                               : 0;
        if (UNLIKELY(is_short && left))
            memcpy(to, padded_out, left >> halved);
        if (sw_has_fp32_scales(scales.format))
            memcpy(place, &stored, sizeof stored);
        else
            *place = (char)stored;
    }
}

#endif
