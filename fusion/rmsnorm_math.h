/* The definition of a row's arithmetic, for host and GPU code alike. Whatever follows it gives the
 * same bits. Everything is fp32, rounded to nearest even, with subnormals and with no FMA (nvcc
 * needs -fmad=false). round() gives the call's type, and a NaN the one pattern of that type.
 *
 *   1. s = round(the sum over ranks), and r = round(s + residual), or s if there is no residual.
 *   2. There are SW_NORM_COLUMNS sums, which start at 0. For i = 0, 1, 2 and so on in turn,
 *      r[i] * r[i] is added to sum number i % SW_NORM_COLUMNS.
 *   3. They are folded by halves: sums[j] += sums[j + 128] for all j < 128, then with 64, and so on
 *      down to 1. sums[0] is the sum of squares.
 *   4. out[i] = round(sw_norm_scaled(r[i], sw_norm_factor(...), weight[i], bias)).
 *   5. fp8[i] = e4m3(out[i] * (1 / scale)), or e4m3(out[i] / sw_norm_row_scale(largest |out[i]|)),
 *      saturating. The largest leaves NaNs out. group_math.h has the formats with groups.
 *
 * 256 columns are one 16-byte load of a 16-bit type by each thread of a warp, so a warp can take a
 * row with eight sums in each thread and shuffle only at the end. A block that shares one row gives
 * a column to each of 256 threads. On a CPU, step 2 and most of step 3 add whole vectors.
 */
#ifndef SW_FUSION_RMSNORM_MATH_H
#define SW_FUSION_RMSNORM_MATH_H

#include <math.h>
#include <stdint.h>

#if defined(__CUDACC__)
#define SW_NORM_INLINE static inline __host__ __device__
#else
#define SW_NORM_INLINE static inline
#endif

enum { SW_NORM_COLUMNS = 256 };

SW_NORM_INLINE float sw_norm_factor(float sum_of_squares, uint32_t hidden, float eps)
{
    return 1.0f / sqrtf(sum_of_squares / (float)hidden + eps);
}

/* `bias` is 0 or 1. A macro, so that it takes vectors too. */
#define sw_norm_scaled(r, factor, weight, bias) ((r) * (factor) * ((weight) + (bias)))

SW_NORM_INLINE float sw_norm_row_scale(float largest)
{
    const float least = 1.0f / 512;

    return (largest > least ? largest : least) / 448.0f;
}

/* The first row of `rank` in the sharded form. That of `ranks` is the end. */
SW_NORM_INLINE uint64_t sw_norm_first_row(uint64_t tokens, uint64_t rank, uint64_t ranks)
{
    uint64_t extra = tokens % ranks;

    return rank * (tokens / ranks) + (rank < extra ? rank : extra);
}

#endif
