/* Quantising held rows by groups. A group is the units of adjacent lanes, 2 to 32 of them. */
#ifndef SW_FUSION_GPU_GROUPS_CUH
#define SW_FUSION_GPU_GROUPS_CUH

#include "fusion/gpu/held_rows.cuh"
#include "fusion/group_math.h"

/* Store the e4m3 of the first `size` bytes' elements, divided or multiplied by `scale`. */
template <sw_type type>
SW_DEVICE void sw_quantize_unit(char *to, const sw_vec16 &out, unsigned size, float scale,
                                bool divides)
{
    const unsigned count = sw_per_unit<type>;
    sw_vec16 codes = sw_narrow_to_e4m3<count>([&](unsigned i) {
        float value = sw_widen<type>(out.word, i);

        return divides ? sw_divide(value, scale) : sw_multiply(value, scale);
    });

    if (size < SW_UNIT || (uintptr_t)to % count)
        sw_store_any(to, sw_min<unsigned>(size, SW_UNIT) * count / SW_UNIT, codes);
    else if (type == SW_F32)
        sw_store_unit(to, codes.word[0]);
    else
        sw_store_unit(to, sw_bit_cast<sw_pair64>(codes).word[0]);
}

/* The same for e2m1. The instruction for it is not in the portable targets, such as sm_100. */
template <sw_type type>
SW_DEVICE void sw_quantize_unit_to_fp4(char *to, const sw_vec16 &out, unsigned size, float factor)
{
    const unsigned count = sw_per_unit<type>;
    uint32_t codes = 0;

    SW_EACH (i, count) {
        uint32_t code = sw_float_to_fp8(sw_multiply(sw_widen<type>(out.word, i), factor), 1, 1, 6);

        codes |= ((code & 7) | code >> 7 << 3) << 4 * i;
    }
    if (type == SW_F32 || size < SW_UNIT || (uintptr_t)to % sizeof codes)
        sw_store_any(to, sw_min<unsigned>(size, SW_UNIT) * count / SW_UNIT / 2,
                     sw_vec16{ { codes } });
    else
        sw_store_unit(to, codes);
}

/* Of the first `size` bytes. What pads a unit may be a NaN, if the row's factor is infinite. */
template <sw_type type>
SW_DEVICE uint32_t sw_largest_bits(const sw_vec16 &unit, unsigned size, uint32_t limit)
{
    uint32_t largest = 0;

    SW_EACH (i, sw_per_unit<type>) {
        uint32_t bits = sw_bits_of(sw_magnitude(sw_widen<type>(unit.word, i)));

        largest =
            sw_max(largest, bits <= limit && i * SW_UNIT / sw_per_unit<type> < size ? bits : 0);
    }
    return largest;
}

SW_DEVICE sw_group_scale sw_scale_of_group(unsigned format, float largest, float global)
{
    if (format != SW_QUANT_NVFP4)
        return sw_fp8_group_scale(format, largest);
    uint8_t code = sw_float_to_e4m3(sw_nvfp4_scale(largest, global));

    return { code, sw_nvfp4_factor(sw_e4m3_to_float(code), global) };
}

/* Each row is padded to whole groups, with those whose scales only fill a word. So threads do not
 * have their usual units, hence the barriers. The first byte that is held starts a word. */
SW_DEVICE void sw_quantize_groups(const sw_norm &norm, const sw_held_rows &rows, float global)
{
    const sw_group_scales &scales = norm.scales;
    unsigned log_size = norm.type == SW_F32 ? 2 : 1, log_lanes = scales.log_group + log_size - 4;
    unsigned first_group = (unsigned)(rows.start / SW_UNIT >> log_lanes);
    unsigned units = rows.units_in(rows.size);
    unsigned padded =
        rows.start + rows.size < norm.row_size ? units : (scales.count - first_group) << log_lanes;

    sw_block_sync();
    SW_NO_UNROLL
    for (unsigned i = sw_thread_index(); i - sw_lane_index() < rows.row_count * padded;
         i += sw_thread_count()) {
        unsigned held_row = i / padded, unit = i - held_row * padded,
                 row = rows.first_row + held_row;
        bool exists = held_row < rows.row_count && unit < units;
        sw_row_unit u = { { row, rows.start + unit * SW_UNIT, rows.size - unit * SW_UNIT },
                          held_row * units + unit,
                          held_row };
        sw_vec16 out = exists ? rows[u] : sw_vec16{};
        uint32_t largest =
            SW_BY_TYPE(norm.type, sw_largest_bits, out, u.left, sw_magnitude_limit(scales.format));

        SW_NO_UNROLL
        for (unsigned distance = 1; distance >> log_lanes == 0; distance *= 2)
            largest = sw_max(largest, sw_shuffle_xor(largest, distance));
        sw_group_scale scale = sw_scale_of_group(scales.format, sw_float_of(largest), global);

        if (held_row < rows.row_count && unit % (1 << log_lanes) == 0) {
            char *place = sw_scale_place(&scales, row, first_group + (unit >> log_lanes));

            if (sw_has_fp32_scales(scales.format))
                sw_store_unit(place, scale.stored);
            else
                *place = (char)(exists ? scale.stored : 0);
        }
        if (exists && scales.format == SW_QUANT_NVFP4)
            SW_BY_TYPE(norm.type, sw_quantize_unit_to_fp4,
                       sw_place_in(norm.codes, row, u.at >> log_size >> 1), out, u.left,
                       scale.factor);
        else if (exists)
            SW_BY_TYPE(norm.type, sw_quantize_unit, sw_place_in(norm.codes, row, u.at >> log_size),
                       out, u.left, scale.factor, scales.format == SW_QUANT_FP8);
    }
    sw_block_sync();
}

#endif
