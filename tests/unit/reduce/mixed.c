/* Reductions among wire types, against the reference. */
#include "suite.h"

#include <math.h>

enum { MOST = 33, OUT_REGION = NUM_REGIONS - 1, LONGEST = 1200, GROUP = 32 };

static uint64_t seed = 1;

static unsigned char *place_at_a_guard(int region, size_t size)
{
    return place(region, size, random_below(&seed, 2) ? 0 : random_below(&seed, 64), true);
}

static sw_type wide_type(sw_type type)
{
    return sw_type_is_float(type) && sw_type_size(type) < 4 ? SW_F32 : type;
}

/* The reference's result in the wide type, checked against the kernel's. */
static const void *partial_result(sw_type type, sw_op op, const sw_operand *inputs, int n,
                                  size_t count, int region)
{
    static uint64_t widened[MOST][LONGEST], expected[LONGEST];
    sw_type wide = wide_type(type);
    const void *sources[MOST];
    unsigned char *out = place_at_a_guard(region, count * sw_type_size(wide));

    for (int k = 0; k < n; k++) {
        sources[k] = wide == type ? inputs[k].data : widened[k];
        for (size_t i = 0; wide != type && i < count; i++)
            reference_encode(
                wide, reference_decode(type, (const char *)inputs[k].data + i * sw_type_size(type)),
                (char *)widened[k] + 4 * i);
    }
    reference_reduce(wide, op, sources, n, count, expected);
    sw_reduce_mixed(level, (sw_mixed_reduction){ type, op, out, SW_WIRE_WIDE, inputs, n, count });
    check_same("partial result", wide, out, expected, count);
    check_margins(region, out, count * sw_type_size(wide));
    return out;
}

/* Random subtrees are summed first. */
static void check_subtrees(sw_type type, sw_op op, int n, size_t count)
{
    static uint64_t inputs[MOST][LONGEST], expected[LONGEST];
    const void *sources[MOST];
    sw_operand leaves[MOST], parts[MOST];
    unsigned kind = (unsigned)random_next(&seed);
    int part_count = 0;

    for (int k = 0; k < n; k++) {
        fill_random(type, inputs[k], count, kind, &seed);
        leaves[k] = (sw_operand){ sources[k] = inputs[k] };
    }
    for (int first = 0; first < n; part_count++) {
        int height = (int)random_below(&seed, 1 + __builtin_ctz(first | 8));
        int size = first + (1 << height) < n ? 1 << height : n - first;
        unsigned char *alone = place_at_a_guard(part_count, count * sw_type_size(type));

        parts[part_count] =
            height ? (sw_operand){ partial_result(type, op == SW_AVG ? SW_SUM : op, leaves + first,
                                                  size, count, part_count),
                                   SW_WIRE_WIDE, height }
                   : (sw_operand){ memcpy(alone, inputs[first], count * sw_type_size(type)) };
        first += size;
    }
    unsigned char *out = place_at_a_guard(OUT_REGION, count * sw_type_size(type));
    reference_reduce(type, op, sources, n, count, expected);
    sw_reduce_mixed(level, (sw_mixed_reduction){ type, op, out, SW_WIRE_NATIVE, parts, part_count,
                                                 count, op == SW_AVG ? (float)n : 0 });
    check_same(sw_op_names[op], type, out, expected, count);
    check_margins(OUT_REGION, out, count * sw_type_size(type));
}

static void sums_of_subtrees_give_the_canonical_result(void)
{
    for (sw_type type = 0; (int)type < SW_NUM_TYPES; type++)
        for (sw_op op = 0; op <= SW_AVG; op++) {
            for (int round = 0; round < 8; round++)
                check_subtrees(type, op, 1 + (int)random_below(&seed, MOST),
                               1 + random_below(&seed, 70));
            check_subtrees(type, op, 6, LONGEST - random_below(&seed, 64));
        }
}

/* The documented format, found by search and not by the library's bit tricks. */
static void quantize_slowly(const double *values, size_t count, unsigned char *message)
{
    for (size_t first = 0; first < count; first += GROUP) {
        size_t end = first + GROUP < count ? first + GROUP : count;
        int exponent = -126;

        for (size_t i = first; i < end; i++)
            while (isfinite(values[i]) && fabs(values[i]) > ldexp(448, exponent))
                exponent++;
        message[count + first / GROUP] = (unsigned char)(exponent + 127);
        for (size_t i = first; i < end; i++)
            reference_encode(SW_F8E4M3, isfinite(values[i]) ? ldexp(values[i], -exponent) : NAN,
                             &message[i]);
    }
}

static void check_fp8(sw_type type, const void *elements, size_t count)
{
    static unsigned char expected[2 * LONGEST], restored[4 * LONGEST];
    static double values[LONGEST];
    size_t width = sw_type_size(type), size = count + (count + GROUP - 1) / GROUP;
    unsigned char *in = place_at_a_guard(0, count * width), *message = place_at_a_guard(1, size);

    memcpy(in, elements, count * width);
    for (size_t i = 0; i < count; i++)
        values[i] = reference_decode(type, in + i * width);
    quantize_slowly(values, count, expected);
    CHECK_EQ(sw_wire_size(SW_WIRE_FP8, type, count), size);
    sw_reduce_mixed(level, (sw_mixed_reduction){ type, SW_SUM, message, SW_WIRE_FP8,
                                                 &(sw_operand){ in }, 1, count });
    check_same("FP8 message", SW_U8, message, expected, size);
    check_margins(1, message, size);

    for (size_t i = 0; i < count; i++)
        reference_encode(
            type,
            ldexp(reference_decode(SW_F8E4M3, &expected[i]), expected[count + i / GROUP] - 127),
            restored + i * width);
    sw_reduce_mixed(level, (sw_mixed_reduction){ type, SW_SUM, in, SW_WIRE_NATIVE,
                                                 &(sw_operand){ message, SW_WIRE_FP8 }, 1, count });
    check_same("restored", type, in, restored, count);
    check_margins(0, in, count * width);
}

static void the_fp8_wire_has_the_documented_format(void)
{
    static const sw_type types[] = { SW_F32, SW_BF16, SW_F16 };
    uint32_t elements[LONGEST];

    for (unsigned round = 0; round < 600; round++) {
        size_t count = 1 + random_below(&seed, round % 11 ? 70 : LONGEST);

        fill_random(types[round % 3], elements, count, round, &seed);
        check_fp8(types[round % 3], elements, count);
    }
}

/* Every fp16 value beside 448, which makes the scale 1 for all that fit. That has every tie. */
static void every_code_is_rounded_to_nearest_even(void)
{
    enum { F16_448 = 0x5f00, COUNT = 1024 };
    uint16_t elements[COUNT];

    for (unsigned next = 0; next <= UINT16_MAX;) {
        for (size_t i = 0; i < COUNT; i++)
            elements[i] = (uint16_t)(i % GROUP ? next++ : F16_448);
        check_fp8(SW_F16, elements, COUNT);
    }
}

/* 448 fits under a scale of 1, and the next float needs 2. */
static void the_scale_is_the_least_that_fits(void)
{
    CHECK_EQ(sw_fp8_scale(0x43e00000), 127);
    CHECK_EQ(sw_fp8_scale(0x43e00001), 128);
    CHECK_EQ(sw_fp8_scale(sw_fp8_magnitude(0xff800000)), 1);
    CHECK_EQ(sw_fp8_scale(sw_fp8_magnitude(0xff7fffff)), 247);
}

void test_mixed(void)
{
    RUN(sums_of_subtrees_give_the_canonical_result);
    RUN(the_fp8_wire_has_the_documented_format);
    RUN(every_code_is_rounded_to_nearest_even);
    RUN(the_scale_is_the_least_that_fits);
}
