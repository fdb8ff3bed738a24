/* The reference of quantisation by groups. It searches where the library works on bits. */
#include "quant_reference.h"

#include "support/reference.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

static size_t scale_size(const sw_quant_args *q)
{
    return q->format == SW_QUANT_FP8 || q->format == SW_QUANT_FP8_POW2 ? 4 : 1;
}

static size_t groups_of(const sw_quant_args *q, size_t hidden)
{
    return (hidden + q->group_count - 1) / q->group_count;
}

static size_t words_of(const sw_quant_args *q, size_t hidden)
{
    return (groups_of(q, hidden) * scale_size(q) + 3) / 4;
}

size_t quant_packed_stride(const sw_quant_args *q, size_t tokens, size_t hidden)
{
    return q->layout == SW_SCALES_ROWS ? groups_of(q, hidden) : tokens;
}

size_t quant_scales_size(const sw_quant_args *q, size_t tokens, size_t hidden)
{
    if (q->layout == SW_SCALES_ROWS)
        return tokens * q->scale_stride * scale_size(q);
    return 4 * words_of(q, hidden) *
           (q->layout == SW_SCALES_COLUMNS ? q->scale_stride : (tokens + 127) / 128 * 128);
}

static char *place_of(const sw_quant_args *q, size_t row, size_t group, size_t hidden)
{
    size_t word = group * scale_size(q) / 4, byte = group * scale_size(q) % 4;

    if (q->layout == SW_SCALES_ROWS)
        return (char *)q->scales + (row * q->scale_stride + group) * scale_size(q);
    if (q->layout == SW_SCALES_COLUMNS)
        return (char *)q->scales + (word * q->scale_stride + row) * 4 + byte;
    char(*tiles)[32][4][4] = q->scales;
    return &tiles[row / 128 * words_of(q, hidden) + word][row % 32][row / 32 % 4][byte];
}

/* The least exponent from -127 to `most` whose power of two is at least `value`, or else `most`. */
static int exponent_over(float value, int most)
{
    int exponent = -127;

    for (double power = 0x1p-127; exponent < most && power < value; power *= 2)
        exponent++;
    return exponent;
}

static unsigned e2m1_of(float value)
{
    static const double magnitudes[] = { 0, 0.5, 1, 1.5, 2, 3, 4, 6 };
    double wanted = fminf(fabsf(value), 6);
    unsigned best = 0;

    if (isnan(value))
        return 7;
    for (unsigned code = 1; code < 8; code++) {
        double nearer = fabs(magnitudes[best] - wanted) - fabs(magnitudes[code] - wanted);

        if (nearer > 0 || (nearer == 0 && code % 2 == 0))
            best = code;
    }
    return best | (signbit(value) ? 8 : 0);
}

static void nvfp4_group(float global, const float *out, size_t count, char *codes, char *place)
{
    float largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = isnan(out[i]) || isnan(largest) ? NAN : fmaxf(largest, fabsf(out[i]));
    reference_encode(SW_F8E4M3, global * (largest * (1.0f / 6)), place);
    float scale = (float)reference_decode(SW_F8E4M3, place),
          factor = scale == 0 ? 0 : global / scale;
    for (size_t i = 0; i < count; i += 2)
        codes[i / 2] = (char)(e2m1_of(out[i] * factor) | e2m1_of(out[i + 1] * factor) << 4);
}

static void fp8_group(const sw_quant_args *q, const float *out, size_t count, char *codes,
                      char *place)
{
    bool is_mx = q->format == SW_QUANT_MXFP8;
    float largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(out[i]));
    int exponent = is_mx ? exponent_over(largest * (1.0f / 448), 127)
                         : exponent_over(fmaxf(largest / 448, 1e-10f), 128);
    float scale = q->format == SW_QUANT_FP8 ? fmaxf(largest, 1e-10f) / 448 : ldexpf(1, exponent);

    if (scale_size(q) == 4)
        memcpy(place, &scale, sizeof scale);
    else
        *place = (char)(exponent + 127);
    for (size_t i = 0; i < count; i++)
        reference_encode(
            SW_F8E4M3, is_mx && (exponent == -127 || exponent == 127) ? out[i] * 0 : out[i] / scale,
            codes + i);
}

void quant_reference(const sw_quant_args *q, size_t row, const float *out, size_t hidden)
{
    char *codes = (char *)q->codes + row * q->code_stride;
    size_t group = 0;
    float global = 0;

    if (q->global_scale)
        memcpy(&global, q->global_scale, sizeof global);
    for (size_t first = 0; first < hidden; first += q->group_count, group++) {
        size_t count = hidden - first < q->group_count ? hidden - first : q->group_count;
        char *place = place_of(q, row, group, hidden);

        if (q->format == SW_QUANT_NVFP4)
            nvfp4_group(global, out + first, count, codes + first / 2, place);
        else
            fp8_group(q, out + first, count, codes + first, place);
    }
    for (; q->layout != SW_SCALES_ROWS && group * scale_size(q) % 4; group++)
        *place_of(q, row, group, hidden) = 0;
}
