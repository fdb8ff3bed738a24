/* All-reduce fused with a residual add and RMSNorm, and communication that overlaps with compute.
 * Include <switchyard.h>, not this file. docs/fusion.md has examples. */
#ifndef SWITCHYARD_FUSION_H
#define SWITCHYARD_FUSION_H

#include "collectives.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- All-reduce + residual + RMSNorm ---- */

enum {
    /* Each rank keeps the residual of its own rows only, those of sw_rmsnorm_shard, so `residual`
     * and `residual_out` hold just these. Each row is normalised by its owner alone, and `out` is
     * all-gathered. Without this flag, every rank has the same, whole residual. */
    SW_RMSNORM_SHARDED = 1,
    /* Multiply by 1 + weight, formed in fp32, as Gemma does. */
    SW_RMSNORM_ONE_PLUS_WEIGHT = 2,
};

/* Formats in which a group of adjacent elements of a row shares a scale s. A row's last group may
 * be short. Below, m is the group's largest |out|, the arithmetic is fp32, and up2() rounds up to a
 * power of two. Codes are rounded to nearest even, and saturate. */
typedef enum {
    /* Codes e4m3(out / s). A NaN stays one, and is left out of m. */
    SW_QUANT_FP8,       /* s = max(m, 1e-10) / 448, in fp32 */
    SW_QUANT_FP8_POW2,  /* s = up2(max(m / 448, 1e-10)), in fp32 */
    SW_QUANT_FP8_UE8M0, /* the same as one byte, log2(s) + 127, which is 255 if m is infinite */
    /* Groups of 32, likewise, with s = up2(m * (1 / 448)) in a byte from 0 to 254. At either end of
     * that range, the codes are those of out * 0. */
    SW_QUANT_MXFP8,
    /* Groups of 16, with an even `hidden`. s = e4m3(g * (m * (1 / 6))), where g is *global_scale,
     * and is a NaN if the group has one. Codes are e2m1(out * (g / s)), two to a byte with the
     * first in the low half, or those of out * 0 if s is 0. A NaN has the code 7. */
    SW_QUANT_NVFP4,
} sw_quant_format;

/* Where scales lie. A word is 4 bytes: one fp32 scale, or four adjacent one-byte scales of a row.
 * In the layouts that have words, zeros fill a row's last one. Padding rows are not written. */
typedef enum {
    SW_SCALES_ROWS,    /* scale j of row i is number i * scale_stride + j */
    SW_SCALES_COLUMNS, /* word j of row i is number j * scale_stride + i */
    /* For one-byte scales, in tiles of 128 rows by one word, as Blackwell's GEMMs take them. Word j
     * of a row's n is number (i / 128 * n + j) * 128 + i % 32 * 4 + i % 128 / 32. The buffer has
     * room for whole tiles. */
    SW_SCALES_SWIZZLED,
} sw_scale_layout;

/* `out`, after its rounding, is also given in this form. */
typedef struct {
    size_t size;
    sw_quant_format format;
    sw_scale_layout layout;
    size_t group_count; /* 16, 32, 64 or 128 elements; 0 means the format's own, or else 128 */
    void *codes;
    size_t code_stride; /* bytes from one row to the next; 0 means packed */
    void *scales;       /* aligned, if they are fp32 */
    /* 0 means packed. For TMA, columns need `tokens` rounded up to a multiple of 4. */
    size_t scale_stride;
    const float *global_scale; /* for SW_QUANT_NVFP4 only; used when the call runs */
} sw_quant_args;

/* MoE finalize. What a rank adds to the sum for token t is then, in place of x[t],
 *
 *     round((sum over k of rows[indices[t][k]] * weights[t][k]) * scale + x[t])
 *
 * in fp32, in the order of k, with no FMA. So `x` is the shared expert's output, and may be NULL.
 * Ranks agree on top_k and scale. A call with tiles takes no scale but 1. Send tiles stand for a
 * token's x and expert rows; its indices and weights must be ready when the call starts. */
typedef struct {
    size_t size;
    const void *rows; /* of the call's type and `hidden` */
    size_t row_count, row_stride;
    size_t top_k; /* from 1 to SW_MOE_MAX_TOP_K */
    /* [tokens][top_k], aligned. A negative one is skipped, with its weight. A host call refuses one
     * of row_count or more, and a stream call gives NaNs for that token. */
    const int32_t *indices;
    const void *weights; /* the same shape, aligned; NULL for ones */
    sw_type weight_type; /* SW_F32, SW_BF16 or SW_F16 */
    float scale;         /* finite; 0 means 1 */
} sw_expert_rows;

/* For each of `tokens` rows of `hidden` elements, where round() gives `type` and the rest is fp32:
 *
 *     residual_out = r = round(round(sum of x over ranks) + residual)
 *     out = round(r * (1 / sqrt(mean(r * r) + eps)) * weight)
 *
 * It rounds where FlashInfer's fused call does, with IEEE division and square root. Square i goes
 * into running sum i mod 256, and those are folded by halves. With SW_REPRODUCIBLE=1 a row has the
 * same bits in any batch, sharded or not, on the host or a GPU. Against fp64 arithmetic on r, the
 * relative error of `out` is at most (hidden / 512 + 12) * 2^-24, plus 2^-8 for bf16 or 2^-11 for
 * fp16, while the squares and `out` stay in the normal range. A row with a NaN gives NaNs, one
 * whose squares overflow gives zeros, and a row of zeros gives zeros, or NaNs if eps is 0.
 *
 * A stride is the elements from one row to the next, and 0 means `hidden`. Buffers are disjoint,
 * except in place, with equal strides: `out` over `x`, and `residual_out` over `residual` or over
 * the same rows of `x`. Ranks agree on tokens, hidden, type, flags, eps, and the values of the
 * weight and of a residual that is not sharded. The rest may differ by rank. */
typedef struct {
    size_t size;
    size_t tokens, hidden; /* tokens may be 0; both are below 2^31 */
    sw_type type;          /* SW_F32, SW_BF16 or SW_F16 */
    float eps;             /* 0 or more; it has no default */
    uint64_t flags;        /* SW_RMSNORM_* */
    const void *x;
    const void *residual; /* NULL for none */
    const void *weight;   /* `hidden` elements */
    void *out;            /* may be NULL if there is an fp8_out or a quant */
    void *residual_out;   /* may be NULL */
    size_t x_stride, residual_stride, out_stride, residual_out_stride;

    /* If set, `out` is also given as SW_F8E4M3, with exactly one of the two scales. They lie in the
     * same kind of memory as the other buffers, and are used when the call runs. */
    void *fp8_out;
    size_t fp8_stride;
    const float *fp8_scale; /* one for all rows: fp8_out = out * (1 / scale) */
    /* Or one for each row, written as max(largest |out|, 2^-9) / 448: fp8_out = out / scale. */
    float *fp8_row_scales;

    const sw_quant_args *quant;    /* NULL, or what takes the place of the four fields above */
    const sw_expert_rows *experts; /* NULL for none */
} sw_rmsnorm_args;

/* Collective. It sends no more than sw_all_reduce of x. The structs are copied. With
 * SW_CALL_STREAM, all buffers are the GPU's. Ranks that differ in shape, type, flags, eps or the
 * experts' top_k or scale get SW_ERR_USAGE. SW_WIRE does not apply. If `out` is NULL or has a
 * stride, the communicator may allocate room for the message, also during a capture, and keeps it.
 */
SW_API sw_status sw_all_reduce_rmsnorm(sw_comm *comm, const sw_rmsnorm_args *args,
                                       const sw_call_options *options);

/* The same arithmetic on host memory with no communication, as on a communicator of one rank. */
SW_API sw_status sw_rmsnorm(const sw_rmsnorm_args *args);

/* The same on GPU memory, in the order of a CUstream of the current context. It may be captured.
 * The first call in a context loads a kernel, unless a communicator there has a GPU. */
SW_API sw_status sw_rmsnorm_on_stream(const sw_rmsnorm_args *args, void *stream);

/* The rows that `rank` owns among `ranks`: in rank order, and the first tokens % ranks ranks have
 * one more than the others. */
SW_API sw_status sw_rmsnorm_shard(size_t tokens, int rank, int ranks, size_t *first, size_t *count);

/* ---- Two batches, of which one communicates while the other computes ---- */

typedef struct {
    size_t size;
    /* A GEMM on t tokens has ceil(t / tile_tokens) * column_tiles[i] tiles, and a wave is as many
     * of them as run at once. List each GEMM of the layer. With none, waves are ignored. */
    size_t tile_tokens; /* the default is 1 */
    const size_t *column_tiles;
    size_t gemm_count;
    size_t wave_tiles; /* such as the SMs that compute; the default is 1 */
    /* If set, cut only between requests, which have these token counts. Otherwise the cut may fall
     * inside a sequence, whose second part then attends to the keys and values of its first. */
    const size_t *request_tokens;
    size_t request_count;
} sw_split_options;

/* Set *first to the token count of the first batch. The cut is the one nearest the middle that adds
 * no tile and no wave to any GEMM; a cut between requests need only add no wave. If there is no
 * such cut, *first is `tokens`. */
SW_API sw_status sw_split_tokens(size_t tokens, const sw_split_options *options, size_t *first);

/* ---- Tiles: sending a buffer while it is written, or reading it while it arrives ----
 *
 * A sw_tiles cuts a buffer into tiles, and has a counter for each. Give it to sw_all_reduce,
 * sw_reduce_scatter, sw_all_gather or sw_all_reduce_rmsnorm, with a request, in sw_call_options:
 *
 *   send_tiles  The call starts before its send buffer is written. It reads a tile once that has
 *               been marked. It clears the marks when it ends.
 *   recv_tiles  The call clears the marks when it starts, and marks each tile of its recv buffer
 *               that is final. The caller may then read that tile.
 *
 * All ranks pass tiles of the same size. One sw_tiles serves one call at a time, on one side. */

/* The tiles are for stream calls, and the communicator has a GPU. See the end of this file. */
enum { SW_TILES_GPU = 1 };

typedef struct {
    size_t size;
    /* The marks that make a tile of a send buffer ready, such as one from each thread or block that
     * writes a part of it. The default is 1. */
    uint64_t marks;
    uint64_t flags; /* SW_TILES_* */
} sw_tiles_options;

/* Tile i is the bytes from i * tile_size on, of the whole buffer as if its rows were packed. The
 * last may be short. A call may use fewer than `count`. Not collective. */
SW_API sw_status sw_tiles_create(sw_comm *comm, size_t count, size_t tile_size, sw_tiles **tiles,
                                 const sw_tiles_options *options);

/* No unfinished call may be using it. It may outlive its communicator. NULL succeeds. */
SW_API sw_status sw_tiles_destroy(sw_tiles *tiles);

#define SW_NO_TILE SIZE_MAX

/* The tile to work on next, or SW_NO_TILE once each tile of the latest call has been given out. Of
 * a send buffer, it is the one that the call needs soonest. Of a recv buffer, it is one that has
 * arrived, and this waits until there is one. Threads may share the work in this way. */
SW_API sw_status sw_tiles_next(sw_tiles *tiles, size_t *tile);

/* Add a mark to a tile of a send buffer, from any thread, before or after its call starts. What
 * this thread wrote there before is what the call reads. Tiles may be marked in any order, but are
 * sent in the order of sw_tiles_next. */
SW_API sw_status sw_tiles_mark(sw_tiles *tiles, size_t tile);

/* Wait until this tile of a recv buffer has arrived. */
SW_API sw_status sw_tiles_wait(sw_tiles *tiles, size_t tile);

/* Clear all marks, for use with no call: the program then marks tiles on some threads, and waits
 * for them on others. A new sw_tiles starts in this state. */
SW_API sw_status sw_tiles_clear(sw_tiles *tiles);

/* The counters, for a producer that cannot call the library. It marks tile i by adding 1 to
 * counters[i], atomically and with release order. A call notices such marks by polling: within
 * 1 ms while they keep coming, and within 50 ms after a pause. */
SW_API uint64_t *sw_tiles_counters(sw_tiles *tiles);

/* ---- Tiles on a GPU ----
 *
 * A stream call takes tiles that have SW_TILES_GPU, and needs no request. Its kernel runs beside
 * the producer or the consumer, so they use different streams. All of this may be captured.
 *
 *   send_tiles  The call clears the marks when it ends, so the next marks must follow it.
 *   recv_tiles  The program clears the marks between calls, ahead of both the next call and its
 *               consumer. A call that finds old marks ends the communicator.
 *
 * sw_tiles_next never waits: it gives the order in which the latest call needs tiles or delivers
 * them. The counters are in device memory, and are freed with the communicator. If it fails, waits
 * end early, and sw_comm_error says why.
 *
 * A consumer kernel that waits must leave SMs for the call, and the call, which takes up to
 * SW_MAX_SMS, must leave SMs for the producer. A fused call packs a strided `x`, or finalizes its
 * experts' rows, before it sends any, so its send_tiles then overlap nothing. */

SW_API sw_status sw_tiles_mark_on_stream(sw_tiles *tiles, size_t tile, void *stream);
SW_API sw_status sw_tiles_wait_on_stream(sw_tiles *tiles, size_t tile, void *stream);
SW_API sw_status sw_tiles_clear_on_stream(sw_tiles *tiles, void *stream);

/* For a kernel's own marks and waits, with <switchyard/device_tiles.cuh>. */
typedef struct sw_device_tiles sw_device_tiles;
SW_API sw_status sw_tiles_device_handle(sw_tiles *tiles, const sw_device_tiles **handle);

#ifdef __cplusplus
}
#endif

#endif
