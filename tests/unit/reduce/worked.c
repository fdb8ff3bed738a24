/* Results worked out by hand, which hold the reference to account as well as the kernels. */
#include "suite.h"

/* The count covers whole vectors and a remainder at every level. */
enum { MOST_INPUTS = 8, COUNT = 131 };

typedef struct {
    const char *name;
    sw_type type;
    sw_op op;
    int n;
    uint64_t inputs[MOST_INPUTS], result;
} example;

#define SEVEN(x) x, x, x, x, x, x, x

static const example examples[] = {
    /* 263 is halfway between 262 and 264. Rounding each addition would give 262 or 256. */
    { "256 and seven ones", SW_BF16, SW_SUM, 8, { 0x4380, SEVEN(0x3f80) }, 0x4384 },
    { "257 ties down to even", SW_BF16, SW_SUM, 2, { 0x4380, 0x3f80 }, 0x4380 },
    { "average of 60000", SW_F16, SW_AVG, 8, { 0x7b53, SEVEN(0x7b53) }, 0x7b53 },
    { "65504 + 16 overflows", SW_F16, SW_SUM, 2, { 0x7bff, 0x4c00 }, 0x7c00 },
    { "65504 + 15 does not", SW_F16, SW_SUM, 2, { 0x7bff, 0x4b80 }, 0x7bff },
    /* (2^24 + 1) + (1 + 1) = 2^24 + 2. In sequence, each 1 would be lost. */
    { "pairs", SW_F32, SW_SUM, 4, { 0x4b800000, 0x3f800000, 0x3f800000, 0x3f800000 }, 0x4b800001 },
    { "odd one out", SW_F32, SW_SUM, 3, { 0x4b800000, 0x3f800000, 0x3f800000 }, 0x4b800000 },
    /* Multiplying by a rounded third would give 0x3fd55556. */
    { "5 / 3", SW_F32, SW_AVG, 3, { 0x40a00000, 0, 0 }, 0x3fd55555 },
    { "average of one", SW_F32, SW_AVG, 1, { 0x40490fdb }, 0x40490fdb },
    { "-0 + -0", SW_F32, SW_SUM, 2, { 0x80000000, 0x80000000 }, 0x80000000 },
    { "subnormals", SW_F32, SW_SUM, 2, { 0x80000001, 0x80000002 }, 0x80000003 },
    { "subnormals", SW_BF16, SW_SUM, 2, { 0x8001, 0x8002 }, 0x8003 },
    { "subnormals", SW_F16, SW_SUM, 2, { 0x8001, 0x8002 }, 0x8003 },
    { "subnormals", SW_F8E4M3, SW_SUM, 2, { 0x81, 0x82 }, 0x83 },
    { "all ones", SW_F32, SW_SUM, 2, { 0xffffffff, 0 }, 0x7fffffff },
    { "all ones", SW_F64, SW_SUM, 2, { UINT64_MAX, 0 }, INT64_MAX },
    { "inf - inf", SW_BF16, SW_SUM, 2, { 0x7f80, 0xff80 }, 0x7fff },
    { "inf - inf", SW_F16, SW_SUM, 2, { 0x7c00, 0xfc00 }, 0x7fff },
    { "inf - inf", SW_F8E5M2, SW_SUM, 2, { 0x7c, 0xfc }, 0x7f },
    { "448 + 448 saturates", SW_F8E4M3, SW_SUM, 2, { 0x7e, 0x7e }, 0x7e },
    { "448 + 448 - 448 - 448", SW_F8E4M3, SW_SUM, 4, { 0x7e, 0x7e, 0xfe, 0xfe }, 0 },
    { "-inf + 1 saturates", SW_F8E5M2, SW_SUM, 2, { 0xfc, 0x3c }, 0xfb },
    { "min of zeros", SW_F32, SW_MIN, 2, { 0, 0x80000000 }, 0x80000000 },
    { "min of zeros", SW_F32, SW_MIN, 2, { 0x80000000, 0 }, 0x80000000 },
    { "max of zeros", SW_BF16, SW_MAX, 2, { 0, 0x8000 }, 0 },
    { "max of zeros", SW_BF16, SW_MAX, 2, { 0x8000, 0 }, 0 },
    { "16384 + 16384 wraps", SW_I16, SW_SUM, 2, { 16384, 16384 }, 0x8000 },
    { "unsigned order", SW_U64, SW_MIN, 2, { 0, UINT64_MAX }, 0 },
    { "signed order", SW_I64, SW_MIN, 2, { 0, UINT64_MAX }, UINT64_MAX },
    { "-7 / 2 is -3", SW_I8, SW_AVG, 2, { 0xfd, 0xfc }, 0xfd },
    { "300 wraps to 44 before it is halved", SW_U8, SW_AVG, 2, { 200, 100 }, 22 },
};

static void check_example(const example *e)
{
    static unsigned char inputs[MOST_INPUTS][COUNT * 8], expected[COUNT * 8], out[COUNT * 8];
    const void *sources[MOST_INPUTS];
    size_t size = sw_type_size(e->type);

    for (int k = 0; k < e->n; k++)
        sources[k] = inputs[k];
    for (size_t at = 0; at < COUNT * size; at += size) {
        for (int k = 0; k < e->n; k++)
            memcpy(&inputs[k][at], &e->inputs[k], size);
        memcpy(&expected[at], &e->result, size);
    }
    memset(out, UNTOUCHED, sizeof out);
    check_kernel(e->type, e->op, (sw_reduction){ out, sources, e->n, COUNT });
    check_same(e->name, e->type, out, expected, COUNT);
}

static void examples_give_the_worked_results(void)
{
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++)
        check_example(&examples[i]);
}

static void one_nan_at_any_position_gives_the_one_pattern(void)
{
    for (sw_type type = SW_F16; type <= SW_F8E5M2; type++) {
        for (sw_op op = SW_SUM; op <= SW_AVG; op++) {
            for (int position = 0; position < 7; position++) {
                example e = { "one NaN", type, op, 7 };

                for (int k = 0; k < e.n; k++)
                    reference_encode(type, k - 3, &e.inputs[k]);
                e.inputs[position] = UINT64_MAX;
                e.result = UINT64_MAX >> (65 - 8 * sw_type_size(type));
                check_example(&e);
            }
        }
    }
}

void test_worked_values(void)
{
    RUN(examples_give_the_worked_results);
    RUN(one_nan_at_any_position_gives_the_one_pattern);
}
