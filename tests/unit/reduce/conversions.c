/* Every code of the 8-bit and 16-bit types, through widening and rounding. */
#include "suite.h"

#include <math.h>

enum { CODES = 1 << 16 };

static const sw_type narrow_floats[] = { SW_F16, SW_BF16, SW_F8E4M3, SW_F8E5M2 };
static uint16_t codes[CODES], others[CODES], out[CODES], expected[CODES];

static void every_code_gives_its_value_as_a_factor(void)
{
    for (int t = 0; t < 4; t++) {
        for (size_t i = 0; i < (size_t)1 << 8 * sw_type_size(narrow_floats[t]); i++) {
            sw_factor factor = sw_factor_of(narrow_floats[t], &codes[i]);
            sw_factor value = { .real = reference_decode(narrow_floats[t], &codes[i]) };

            CHECK(isnan(value.real) ? isnan(factor.real) : factor.integer == value.integer);
        }
    }
    CHECK_EQ(sw_factor_of(SW_I16, &codes[0xfffe]).integer, -2);
    CHECK_EQ(sw_factor_of(SW_U8, &codes[0xfe]).integer, 254);
}

static void every_pair_of_8_bit_codes_matches_the_reference(void)
{
    static const sw_type types[] = { SW_F8E4M3, SW_F8E5M2, SW_I8, SW_U8 };
    static uint8_t low[CODES], high[CODES];
    const void *sources[] = { low, high };

    for (size_t i = 0; i < CODES; i++) {
        low[i] = (uint8_t)i;
        high[i] = (uint8_t)(i >> 8);
    }
    for (int t = 0; t < 4; t++)
        for (sw_op op = SW_SUM; op <= SW_AVG; op++)
            check_kernel(types[t], op, (sw_reduction){ out, sources, 2, CODES });
}

/* Half of the last place makes a tie; the codes next to it land just either side of one. */
static void check_ties(sw_type type, int fraction_bits)
{
    const void *sources[] = { codes, others };

    for (int nudge = -1; nudge <= 1; nudge++) {
        for (size_t i = 0; i < CODES; i++) {
            uint16_t power_of_two = codes[i] >> fraction_bits << fraction_bits;

            reference_encode(type, reference_decode(type, &power_of_two) / (2 << fraction_bits),
                             &others[i]);
            others[i] = (uint16_t)(others[i] + nudge);
        }
        check_kernel(type, SW_SUM, (sw_reduction){ out, sources, 2, CODES });
    }
}

static void every_16_bit_code_rounds_to_nearest_even(void)
{
    const void *sources[] = { codes, others, others };

    check_ties(SW_F16, 10);
    check_ties(SW_BF16, 7);
    memset(others, 0, sizeof others);
    for (int n = 1; n <= 3; n++) {
        check_kernel(SW_F16, SW_AVG, (sw_reduction){ out, sources, n, CODES });
        check_kernel(SW_BF16, SW_AVG, (sw_reduction){ out, sources, n, CODES });
        check_kernel(SW_I16, SW_AVG, (sw_reduction){ out, sources, n, CODES });
    }
}

/* The second factor leaves a last bit that only the whole of fp32 can see. */
static void factors_that_the_type_cannot_hold_scale_every_code(void)
{
    static const float factors[] = { 0x1p-16f, 0x1.800002p0f, -0.0f };

    for (int i = 0; i < 4 * 3; i++) {
        sw_type type = narrow_floats[i / 3];
        size_t size = sw_type_size(type), count = size == 1 ? 512 : CODES;

        for (size_t at = 0; at < count * size; at += size) {
            float value = (float)reference_decode(type, (char *)codes + at);
            reference_encode(type, value * factors[i % 3], (char *)expected + at);
        }
        sw_scale(level, type, out, codes, count, (sw_factor){ .real = factors[i % 3] });
        check_same("scaled", type, out, expected, count);
    }
}

void test_conversions(void)
{
    for (size_t i = 0; i < CODES; i++)
        codes[i] = (uint16_t)i;
    RUN(every_code_gives_its_value_as_a_factor);
    RUN(every_pair_of_8_bit_codes_matches_the_reference);
    RUN(every_16_bit_code_rounds_to_nearest_even);
    RUN(factors_that_the_type_cannot_hold_scale_every_code);
}
