/* A fused call whose arguments have been checked. C and CUDA both read this. */
#ifndef SW_FUSION_NORM_H
#define SW_FUSION_NORM_H

#include <stdbool.h>
#include <switchyard.h>

/* Rows in memory. */
typedef struct {
    char *data;      /* NULL if there are none */
    uint64_t stride; /* bytes */
} sw_matrix;

typedef struct {
    sw_type type;
    uint64_t tokens, hidden, row_size;
    /* The rows that `residual` and `residual_out` hold: all, unless the call is sharded. */
    uint64_t first_kept, kept_count;
    bool sharded, overwrites_x;
    float eps, bias;
    sw_matrix x, residual, out, residual_out, fp8;
    const char *weight;
    const float *fp8_scale;
    float *fp8_row_scales;
} sw_norm;

#endif
