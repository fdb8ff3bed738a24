/* The arithmetic of rmsnorm_math.h on one row in host memory. Every SIMD level gives the same bits.
 * No pointer needs alignment. Call these between sw_fp_enter and sw_fp_leave. */
#ifndef SW_FUSION_ROWS_H
#define SW_FUSION_ROWS_H

#include "base/types.h"
#include "fusion/norm.h"

/* r = round(round(first + second) + residual). */
typedef struct {
    const char *first;
    const char *second, *residual; /* either may be NULL */
    char *r;                       /* may equal any source; NULL if it is `first` unchanged */
    size_t size;
    char *extra_out;  /* NULL, or a second place for r, which may equal any source too */
    bool nontemporal; /* a hint that r is too large to cache; the kernel fences its own stores */
} sw_row_sum;

typedef struct {
    const char *r, *weight;
    char *out; /* may equal r */
    size_t size;
    float factor, bias;
    char *extra_out;  /* NULL, or a second place for out */
    bool nontemporal; /* as above, for out */
} sw_row_scaling;

/* out = round((the sum of rows[k] * weights[k]) * scale + shared). */
typedef struct {
    const char *rows[SW_MOE_MAX_TOP_K];
    float weights[SW_MOE_MAX_TOP_K];
    int count;
    float scale;
    const char *shared; /* may be NULL */
    char *out;          /* may equal `shared` */
    size_t size;
} sw_row_mixture;

typedef struct {
    float (*widen)(const char *element);
    void (*mix)(const sw_row_mixture *row);
    float (*add)(const sw_row_sum *row); /* returns the sum of squares of r */
    void (*scale)(const sw_row_scaling *row);
    float (*largest)(const char *in, size_t size); /* magnitude that is not a NaN */
    /* out = e4m3(in / factor), or e4m3(in * factor). */
    void (*quantize)(char *out, const char *in, size_t size, float factor, bool divide);
    /* Write the codes and the group scales of this row of the call. */
    void (*quantize_groups)(const sw_norm *norm, uint32_t row, const char *in);
} sw_row_kernels;

extern const sw_row_kernels sw_rows_portable[], sw_rows_avx2[], sw_rows_avx512[];

/* For SW_F32, SW_BF16 and SW_F16. */
static inline const sw_row_kernels *sw_row_kernels_of(sw_simd simd, sw_type type)
{
#if defined(__x86_64__)
    if (simd != SW_SIMD_PORTABLE)
        return simd == SW_SIMD_AVX2 ? &sw_rows_avx2[type] : &sw_rows_avx512[type];
#endif
    (void)simd;
    return &sw_rows_portable[type];
}

#endif
