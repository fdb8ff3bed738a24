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

/* The scales of a quantisation by groups. sw_scale_place says where each lies. */
typedef struct {
    char *data;                       /* NULL if there are none */
    uint64_t row_stride, word_stride; /* bytes */
    uint32_t count;    /* that are written for each row, with the zeros that fill its last word */
    uint8_t format;    /* an sw_quant_format */
    uint8_t log_group; /* log2 of the elements that share one */
    bool swizzled;
} sw_group_scales;

typedef struct {
    sw_matrix rows;
    const int32_t *indices;
    const char *weights;
    uint32_t top_k; /* 0 if there are no experts */
    uint32_t row_count;
    sw_type weight_type;
    float scale;
} sw_experts;

typedef struct {
    uint64_t tokens, hidden, row_size;
    uint64_t first_kept; /* the row that `residual` and `residual_out` start with */
    sw_type type;
    bool sharded, overwrites_x;
    float eps, bias;
    sw_matrix x, residual, out, residual_out, codes;
    const char *weight;
    const float *given_scale; /* the one of FP8, or NVFP4's global scale */
    float *row_scales;
    sw_group_scales scales;
    sw_experts experts;
} sw_norm;

#endif
