/* What the kernels of fused calls and tiles are given. C and CUDA both read this. */
#ifndef SW_FUSION_GPU_LAYOUT_H
#define SW_FUSION_GPU_LAYOUT_H

#include "fusion/norm.h"
#include "gpu/device/layout.h"
#include "gpu/device/program.h"

enum {
    SW_ROW_THREADS = 512,
    SW_ROW_ROOM = 32 << 10, /* the shared memory in which a block holds rows */
    SW_ROWS_HELD = 4,       /* and the most that it holds */
    SW_ROW_PARTS = 8,       /* the most stripes whose packets carry one row */
    SW_SWITCH_STRIPES = 8,  /* of a sharded call that leaves all moving and adding to the switch */
};

/* What a pass does to rows, in this order. With none of them it copies. */
enum {
    SW_ROW_ADD = 1,      /* the residual, if there is one */
    SW_ROW_KEEP = 2,     /* store to residual_out, likewise */
    SW_ROW_SCALE = 4,    /* normalise */
    SW_ROW_QUANTIZE = 8, /* store the codes and scales, likewise */
    SW_ROW_ALL = 15,
    SW_ROW_FINALIZE = 16, /* before those: take the rows from x and the experts, not from `from` */
};

typedef struct {
    sw_matrix from, to; /* each at row 0; the latter may be empty */
    uint32_t steps;
} sw_row_pass;

/* Each may be NULL. */
typedef struct {
    const sw_device_tiles *send, *recv;
    uint64_t recv_size;
} sw_call_tiles;

typedef struct {
    sw_norm norm;
    sw_row_pass pass;
    sw_call_tiles tiles;
    uint64_t signature_word; /* the call's second, if there are send tiles */
    uint32_t rows_per_block;
} sw_rows_call;

typedef struct {
    struct sw_device_tiles tiles;
    uint64_t tile;
    bool waits; /* or else marks */
} sw_tile_call;

/* A plan, whose output is packed rows if the call is fused. */
typedef struct {
    sw_gpu_plan_call plan;
    sw_norm norm;
    sw_call_tiles tiles;
    uint8_t owner_steps;   /* for each sum that this rank completes */
    uint8_t closing_steps; /* for each chunk that the plan has done with, */
    bool closes_rows;      /* if it is whole rows and they need a pass */
    bool has_one_block;    /* of output */
} sw_hooked_call;

typedef struct {
    uint64_t signature[3]; /* as in sw_gpu_plan_call */
    sw_norm norm;
    uint32_t stripes;
    uint32_t parts;             /* in packets: the stripes of each row */
    sw_tuned_buffer buffers[2]; /* x and out */
    sw_tuned_area area;
} sw_stripes_call;

#endif
