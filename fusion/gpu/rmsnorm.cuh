/* RMSNorm on rows that a block holds, with the host's bits. The type is a value, so that the loops
 * around the arithmetic are compiled once, and not for each type. */
#ifndef SW_FUSION_GPU_RMSNORM_CUH
#define SW_FUSION_GPU_RMSNORM_CUH

#include "fusion/gpu/experts.cuh"
#include "fusion/gpu/groups.cuh"
#include "fusion/rmsnorm_math.h"

template <sw_type type>
SW_DEVICE sw_vec16 sw_scale_unit(const sw_vec16 &r, const sw_vec16 &weight, float factor,
                                 float bias)
{
    return sw_narrow<type>([&](unsigned i) {
        return sw_norm_scaled(sw_widen<type>(r.word, i), factor, sw_widen<type>(weight.word, i),
                              bias);
    });
}

/* The two statistics of a row. Each is gathered in SW_NORM_COLUMNS columns, which are then folded.
 */
struct sw_squares {
    SW_DEVICE float of(float value)
    {
        return sw_multiply(value, value);
    }
    SW_DEVICE float join(float a, float b)
    {
        return sw_add(a, b);
    }
};

struct sw_largest {
    SW_DEVICE float of(float value)
    {
        return sw_magnitude(value);
    }
    /* A NaN in `b` is left out. */
    SW_DEVICE float join(float a, float b)
    {
        return b > a ? b : a;
    }
};

/* Take the words of a row that fall in the columns of word `first` into `columns`. */
template <sw_type type, typename Statistic>
SW_DEVICE void sw_measure_words(Statistic, float *columns, const uint32_t *words, unsigned first,
                                unsigned count, bool continues)
{
    const unsigned halves = sw_per_word<type>;
    float *own = columns + first * halves;
    float low = continues ? own[0] : 0, high = continues ? own[halves - 1] : 0;

    for (unsigned i = first; i < count; i += SW_NORM_COLUMNS / halves) {
        low = Statistic::join(low, Statistic::of(sw_widen<type>(words + i, 0)));
        high = Statistic::join(high, Statistic::of(sw_widen<type>(words + i, halves - 1)));
    }
    own[halves - 1] = high;
    own[0] = low;
}

/* Fold a row's columns by halves. A warp calls it, and its first lane gets the result. */
template <typename Statistic> SW_DEVICE float sw_fold_columns(const float *columns)
{
    const float *own = columns + sw_lane_index();
    float even =
        Statistic::join(Statistic::join(own[0], own[128]), Statistic::join(own[64], own[192]));
    float odd =
        Statistic::join(Statistic::join(own[32], own[160]), Statistic::join(own[96], own[224]));
    float result = Statistic::join(even, odd);

    SW_UNROLL
    for (unsigned half = SW_WARP_SIZE / 2; half; half /= 2)
        result = Statistic::join(result, sw_shuffle_xor(result, half));
    return result;
}

/* In shared memory. */
struct sw_norm_statistics {
    float columns[SW_ROWS_HELD][SW_NORM_COLUMNS];
    float factors[SW_ROWS_HELD], scales[SW_ROWS_HELD];
};

/* The epilogue. `steps` says which of SW_ROW_ADD and SW_ROW_KEEP `apply` takes. Group scales and
 * experts cost registers, so only the kernels that may meet them are compiled with them. */
template <bool with_groups = false, bool with_experts = false> struct sw_rmsnorm_epilogue {
    static constexpr bool has_parameters = true;
    const sw_norm &norm;
    sw_norm_statistics &statistics;
    unsigned steps;

    __device__ __forceinline__ sw_vec16 load(const sw_position &u) const
    {
        if (!(steps & SW_ROW_ADD && norm.residual.data))
            return sw_minus_zero(norm.type);
        return sw_load_any(sw_place_in(norm.residual, u.row - norm.first_kept, u.at), u.left);
    }

    /* It adds even without a residual, which gives all NaNs the same bits. */
    __device__ __forceinline__ sw_vec16 apply(const sw_position &u, const sw_vec16 &sum,
                                              const sw_vec16 &residual) const
    {
        const sw_vec16 terms[2] = { sum, residual };
        sw_vec16 r = steps & SW_ROW_ADD ? SW_BY_TYPE(norm.type, sw_sum_terms, terms, 0) : sum;

        if (steps & SW_ROW_KEEP && norm.residual_out.data)
            sw_store_any(sw_place_in(norm.residual_out, u.row - norm.first_kept, u.at), u.left, r);
        return r;
    }

    /* Hold the rows of a pass, after `apply`. */
    __device__ __forceinline__ void read(const sw_held_rows &rows, const sw_matrix &from) const
    {
        if (with_experts && steps & SW_ROW_FINALIZE)
            sw_read_experts(rows, norm, *this);
        else
            rows.read(from, *this);
    }

    __device__ __forceinline__ void complete(const sw_held_rows &rows) const
    {
        if (norm.residual_out.data)
            rows.write(kept_rows());
        find_factors(rows);
        scale(rows);
    }

    __device__ __forceinline__ bool delivers() const
    {
        return norm.codes.data;
    }

    __device__ __forceinline__ void deliver(const sw_held_rows &rows) const
    {
        if (norm.row_scales)
            find_scales(rows);
        quantize(rows);
    }

    __device__ __forceinline__ sw_matrix kept_rows() const
    {
        return sw_matrix_at(norm.residual_out.data, norm.first_kept, norm.residual_out.stride);
    }

    /* Add what is held to the columns. At the end of the rows, one thread calls result(held row,
     * its statistic). The zeros that pad a unit change neither statistic. */
    template <typename Statistic, typename Result>
    __device__ __forceinline__ void measure(const sw_held_rows &rows, Result result) const
    {
        unsigned shift = norm.type == SW_F32 ? 8 : 7, words = rows.units_in(rows.size) * 4;

        sw_block_sync();
        for (unsigned i = sw_thread_index(); i < rows.row_count << shift; i += sw_thread_count()) {
            unsigned row = i >> shift;

            SW_BY_TYPE(norm.type, sw_measure_words, Statistic(), statistics.columns[row],
                       (const uint32_t *)rows.room + row * words, i - (row << shift), words,
                       rows.start != 0);
        }
        sw_block_sync();
        if (rows.start + rows.size < norm.row_size)
            return;
        for (unsigned row = sw_warp_index(); row < rows.row_count;
             row += sw_thread_count() / SW_WARP_SIZE) {
            float fold = sw_fold_columns<Statistic>(statistics.columns[row]);

            if (sw_lane_index() == 0)
                result(row, fold);
        }
        sw_block_sync();
    }

    __device__ __forceinline__ void find_factors(const sw_held_rows &rows) const
    {
        measure<sw_squares>(rows, [&](unsigned row, float squares) {
            statistics.factors[row] = sw_norm_factor(squares, (uint32_t)norm.hidden, norm.eps);
        });
    }

    __device__ __forceinline__ void find_scales(const sw_held_rows &rows) const
    {
        measure<sw_largest>(rows, [&](unsigned row, float largest) {
            statistics.scales[row] = sw_norm_row_scale(largest);
            sw_store_any((char *)norm.row_scales + (uint64_t)(rows.first_row + row) * sizeof(float),
                         sizeof(float),
                         sw_vec16{ { sw_bit_cast<uint32_t>(statistics.scales[row]) } });
        });
    }

    __device__ __forceinline__ void scale(const sw_held_rows &rows) const
    {
        rows.each([&](const sw_row_unit &u) {
            rows[u] = SW_BY_TYPE(norm.type, sw_scale_unit, rows[u],
                                 sw_load_any(norm.weight + u.at, u.left),
                                 statistics.factors[u.held_row], norm.bias);
        });
    }

    __device__ __forceinline__ void quantize(const sw_held_rows &rows) const
    {
        sw_vec16 given =
            sw_load_any((const char *)norm.given_scale, norm.given_scale ? sizeof(float) : 0);

        if (with_groups && norm.scales.data)
            return sw_quantize_groups(norm, rows, sw_bit_cast<float>(given.word[0]));
        float inverse = sw_divide(1, sw_bit_cast<float>(given.word[0]));

        rows.each([&](const sw_row_unit &u) {
            SW_BY_TYPE(norm.type, sw_quantize_unit,
                       sw_place_in(norm.codes, u.row, u.at >> (norm.type == SW_F32 ? 2 : 1)),
                       rows[u], u.left, norm.given_scale ? inverse : statistics.scales[u.held_row],
                       !norm.given_scale);
        });
    }
};

#endif
