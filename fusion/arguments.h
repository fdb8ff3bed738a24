/* Checking the arguments of a fused call, for host and GPU memory alike: no buffer is read. */
#ifndef SW_FUSION_ARGUMENTS_H
#define SW_FUSION_ARGUMENTS_H

#include "host/call.h"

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

/* `name` is the call's, for the message of SW_ERR_ARGUMENT. */
sw_status sw_norm_read(const char *name, const sw_rmsnorm_args *args, int rank, int ranks,
                       sw_norm *norm);

/* The all-reduce that carries it, with its signature but with no epilogue. A sharded one needs
 * `blocks`, with room for one for each rank. */
sw_call sw_norm_call(const sw_norm *norm, int ranks, sw_extent *blocks);

#endif
