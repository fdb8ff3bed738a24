/* MoE finalize: a block makes the rows that it holds from the experts' rows, so that this rank's
 * term of the sum is never in global memory. */
#ifndef SW_FUSION_GPU_EXPERTS_CUH
#define SW_FUSION_GPU_EXPERTS_CUH

#include "fusion/gpu/held_rows.cuh"

#include <math.h>

SW_DEVICE float sw_expert_weight(const sw_experts &experts, uint64_t choice)
{
    if (!experts.weights)
        return 1;
    if (experts.weight_type == SW_F32)
        return sw_load_unit<float>(experts.weights + choice * sizeof(float));
    uint16_t bits = sw_load_unit<uint16_t>(experts.weights + choice * sizeof bits);

    return experts.weight_type == SW_F16 ? sw_f16_to_float(bits) : sw_bf16_to_float(bits);
}

template <sw_type type>
SW_DEVICE void sw_add_weighted(float *sums, const sw_vec16 &unit, float weight)
{
    SW_EACH (i, sw_per_unit<type>)
        sums[i] = sw_add(sums[i], sw_multiply(sw_widen<type>(unit.word, i), weight));
}

template <sw_type type>
SW_DEVICE sw_vec16 sw_finish_mixture(const float *sums, float scale, const sw_vec16 &shared)
{
    return sw_narrow<type>([&](unsigned i) {
        return sw_add(sw_multiply(sums[i], scale), sw_widen<type>(shared.word, i));
    });
}

/* A batch's loads are all issued before the first is used. A choice that is skipped adds 0 * 0,
 * which changes no sum that began as +0. */
SW_DEVICE sw_vec16 sw_mix_unit(const sw_norm &norm, const sw_position &u)
{
    enum { BATCH = 4 };
    const sw_experts &experts = norm.experts;
    uint64_t first = (uint64_t)u.row * experts.top_k;
    float sums[sw_per_unit<SW_BF16>] = {}, scale = experts.scale;
    sw_vec16 shared = norm.x.data ? sw_load_any(sw_place_in(norm.x, u.row, u.at), u.left)
                                  : sw_minus_zero(norm.type);

    SW_NO_UNROLL
    for (unsigned k = 0; k < experts.top_k; k += BATCH) {
        int32_t indices[BATCH];
        sw_vec16 units[BATCH] = {};
        float weights[BATCH] = {};

        SW_EACH (i, BATCH)
            indices[i] = k + i < experts.top_k ? experts.indices[first + k + i] : -1;
        SW_EACH (i, BATCH) {
            if (indices[i] >= (int32_t)experts.row_count) {
                scale = NAN;
            } else if (indices[i] >= 0) {
                units[i] =
                    sw_load_any(sw_place_in(experts.rows, (uint32_t)indices[i], u.at), u.left);
                weights[i] = sw_expert_weight(experts, first + k + i);
            }
        }
        SW_EACH (i, BATCH)
            SW_BY_TYPE(norm.type, sw_add_weighted, sums, units[i], weights[i]);
    }
    return SW_BY_TYPE(norm.type, sw_finish_mixture, sums, scale, shared);
}

/* As rows.read. The zeros that pad a unit become NaNs only in a row with no finite element. */
template <typename Epilogue>
SW_DEVICE void sw_read_experts(const sw_held_rows &rows, const sw_norm &norm,
                               const Epilogue &epilogue)
{
    rows.each([&](const sw_row_unit &u) {
        sw_vec16 loaded = epilogue.load(u);

        rows[u] = epilogue.apply(u, sw_mix_unit(norm, u), loaded);
    });
}

#endif
