/* Tests the kernels of the SIMD level that the argument names. */
#include "suite.h"

sw_simd level;

/* The compiler's run-time support reads the same registers with code of its own. */
static void best_level_is_what_the_cpu_has(void)
{
    sw_simd expected = SW_SIMD_PORTABLE;

#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2"))
        expected = SW_SIMD_AVX2;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        expected = SW_SIMD_AVX512;
#endif
    CHECK_EQ(sw_simd_best(), expected);
}

static void only_bitwise_operators_on_floats_lack_a_kernel(void)
{
    for (sw_type type = 0; (int)type < SW_NUM_TYPES; type++)
        for (sw_op op = 0; (int)op < SW_NUM_OPS; op++)
            CHECK_EQ(!sw_reduce_kernel(level, type, op), sw_type_is_float(type) && op >= SW_BAND);
    CHECK(!sw_reduce_kernel(level, (sw_type)SW_NUM_TYPES, SW_SUM));
    CHECK(!sw_reduce_kernel(level, SW_F32, (sw_op)-1));
}

int main(int argc, char **argv)
{
    while (argc == 2 && level < SW_NUM_SIMD && strcmp(argv[1], sw_simd_names[level]) != 0)
        level++;
    if (argc != 2 || level == SW_NUM_SIMD)
        FAIL("usage: %s portable|avx2|avx512", argv[0]);

    RUN(best_level_is_what_the_cpu_has);
    if (level > sw_simd_best()) {
        printf("skipped: this CPU lacks %s\n", sw_simd_names[level]);
        return EXIT_SKIPPED;
    }
    RUN(only_bitwise_operators_on_floats_lack_a_kernel);
    test_worked_values();
    test_random_inputs();
    test_conversions();
    test_copies();
    test_mixed();
    return 0;
}
