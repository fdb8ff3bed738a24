/* Gathers the kernels into the sw_simd_level that the including file names as LEVEL. */
#ifndef SW_REDUCE_KERNELS_H
#define SW_REDUCE_KERNELS_H

#include "reduce/level.h"
#include "reduce/mixed.h"
#include "reduce/sums.h"

#define ORDER_AND_PRODUCT(X, type) X(type, SW_PROD) X(type, SW_MAX) X(type, SW_MIN)
#define FLOAT_OPS(X, type) X(type, SW_SUM) ORDER_AND_PRODUCT(X, type)
#define INTEGER_OPS(X, type) FLOAT_OPS(X, type) X(type, SW_BAND) X(type, SW_BOR) X(type, SW_BXOR)

/* clang-format off */
#define EACH_GENERIC_KERNEL(X)                                                               \
    INTEGER_OPS(X, SW_I8) INTEGER_OPS(X, SW_U8) INTEGER_OPS(X, SW_I16)                     \
    INTEGER_OPS(X, SW_I32) INTEGER_OPS(X, SW_U32) INTEGER_OPS(X, SW_I64)                   \
    INTEGER_OPS(X, SW_U64) FLOAT_OPS(X, SW_F64) FLOAT_OPS(X, SW_F8E4M3)                    \
    FLOAT_OPS(X, SW_F8E5M2) ORDER_AND_PRODUCT(X, SW_F32) ORDER_AND_PRODUCT(X, SW_F16)      \
    ORDER_AND_PRODUCT(X, SW_BF16)
/* clang-format on */

#define DEFINE_GENERIC(type, op)                             \
    static void generic_##type##_##op(const sw_reduction *r) \
    {                                                        \
        reduce_generic(r, type, op);                         \
    }
#define GENERIC_ENTRY(type, op) [type][op] = generic_##type##_##op,

EACH_GENERIC_KERNEL(DEFINE_GENERIC)

const sw_simd_level LEVEL = {
    .kernels = { [SW_F32][SW_SUM] = fast_sum_SW_F32,
                 [SW_F16][SW_SUM] = fast_sum_SW_F16,
                 [SW_BF16][SW_SUM] = fast_sum_SW_BF16,
                 EACH_GENERIC_KERNEL(GENERIC_ENTRY) },
    .mixed = reduce_mixed,
    .scale = scale,
    .copiers = { copy_cached, copy_nontemporal, copy_string, refill },
};

#endif
