/* Arithmetic on buffers. Every SIMD level gives the same bits. No pointer needs alignment, and no
 * byte outside a buffer is read or written. */
#ifndef SW_REDUCE_REDUCE_H
#define SW_REDUCE_REDUCE_H

#include "base/wire_type.h"
#include "reduce/fp8_group.h"
#include "reduce/fp_mode.h"

/* The highest level that this CPU and this build have. Call it once: under a hypervisor, asking the
 * CPU takes microseconds. */
sw_simd sw_simd_best(void);

/* The size from which an output should be written with non-temporal stores. Likewise, call it
 * once. */
uint64_t sw_nontemporal_size(void);

/* out[i] = the sources' elements combined pairwise in order (0+1, 2+3, ..., then those results
 * likewise; an odd one out moves up unchanged), divided by `divisor`, and rounded once. Floating
 * types narrower than fp32 are combined in fp32. Every NaN result has one bit pattern for each
 * type; fp8 saturates. Call it between sw_fp_enter and sw_fp_leave. */
typedef struct {
    void *out; /* may equal any source, but not otherwise overlap one */
    const void *const *sources;
    int source_count; /* 1 to SW_MAX_RANKS */
    size_t count;
    /* 0 for none; sums only. It is exact in fp32, and a whole number for integer types, whose
     * wrapped sum is divided toward zero. */
    float divisor;
    bool nontemporal; /* a hint to bypass the cache for `out`; the kernel does the fence */
    /* If bit i is set, the result also overwrites source i. Requires sw_reduce_can_reply. */
    uint8_t replies;
} sw_reduction;

/* Whether the kernel takes `replies`, given at most eight sources. */
static inline bool sw_reduce_can_reply(sw_type type, sw_op op)
{
    return (type == SW_F32 || type == SW_F16 || type == SW_BF16) &&
           (op == SW_SUM || op == SW_AVG || op == SW_PREMUL_SUM);
}

typedef void (*sw_reduce_fn)(const sw_reduction *reduction);

/* NULL if the type does not take the operator. SW_AVG and SW_PREMUL_SUM give the sum's kernel. */
sw_reduce_fn sw_reduce_kernel(sw_simd simd, sw_type type, sw_op op);

/* A reduction whose sources and result may each be of any wire type that the type and operator
 * allow. A source of height h is a partial sum of 2^h leaves of the pairwise tree, and starts at a
 * multiple of that. */
typedef struct {
    const void *data;
    uint8_t wire, height;
} sw_operand;

typedef struct {
    sw_type type;
    sw_op op;
    void *out; /* may equal a source of its own wire type, but not otherwise overlap one */
    sw_wire_type wire;
    const sw_operand *sources;
    int source_count;
    size_t count;
    float divisor; /* as above */
} sw_mixed_reduction;

/* It sets the FP mode itself. */
void sw_reduce_mixed(sw_simd simd, sw_mixed_reduction reduction);

/* The bytes of `count` elements in a wire type. */
static inline uint64_t sw_wire_size(sw_wire_type wire, sw_type type, uint64_t count)
{
    if (wire == SW_WIRE_FP8)
        return sw_fp8_size(count);
    return count * sw_type_sizes[wire == SW_WIRE_WIDE ? sw_working_type(type) : type];
}

/* A factor, widened so that it can also hold values that its type cannot. */
typedef union {
    uint64_t integer; /* for integer types */
    double real;      /* for floating types; exact in fp32 unless the type is fp64 */
} sw_factor;

/* The factor that one element of `type` stands for, whatever the FP mode. */
sw_factor sw_factor_of(sw_type type, const void *element);

/* out[i] = in[i] * factor, computed and rounded as a reduction is. `out` may equal `in`. It sets
 * the FP mode itself. */
void sw_scale(sw_simd simd, sw_type type, void *out, const void *in, size_t count,
              sw_factor factor);

/* Copies between disjoint buffers. `cached` uses ordinary vector stores at every size, where
 * memcpy would switch to string or non-temporal instructions. `nontemporal` bypasses the cache
 * where the CPU can, and ends with the fence that orders its stores before later ones. `string` is
 * the CPU's own block copy, which can claim a line from another core without fetching it. */
typedef void (*sw_copy_fn)(void *out, const void *in, size_t size);
typedef struct {
    sw_copy_fn cached, nontemporal, string;
    /* Copy `slot` to `out`, and `next` to `slot`, in one pass. `nontemporal` applies to `out`. */
    void (*refill)(void *out, void *slot, const void *next, size_t size, bool nontemporal);
} sw_copiers;

sw_copiers sw_copy_kernels(sw_simd simd);

#endif
