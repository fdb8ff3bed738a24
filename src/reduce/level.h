/* What one SIMD level offers. Each level's header sets VECTOR_SIZE and supplies the operations that
 * vector.h asks for. Its source file adds kernels.h, so every kernel is written once. */
#ifndef SW_REDUCE_LEVEL_H
#define SW_REDUCE_LEVEL_H

#include "reduce/reduce.h"

typedef struct {
    sw_reduce_fn kernels[SW_NUM_TYPES][SW_NUM_OPS]; /* averages and scaled sums are not listed */
    void (*mixed)(const sw_mixed_reduction *reduction);
    void (*scale)(sw_type type, void *out, const void *in, size_t count, sw_factor factor);
    sw_copiers copiers;
} sw_simd_level;

extern const sw_simd_level sw_level_portable, sw_level_avx2, sw_level_avx512;

#endif
