/* One fused call on seeded data, and its check against a reference that shares no code with the
 * library: every bit, every byte between and around the rows, and the bound from fp64. */
#ifndef SW_TESTS_NORM_TRIAL_H
#define SW_TESTS_NORM_TRIAL_H

#include "support/check.h"

#include <stdbool.h>
#include <switchyard.h>

typedef enum { NO_FP8, FP8_STATIC, FP8_BY_ROW } fp8_kind;
typedef enum { R_APART, R_OVER_RESIDUAL, R_OVER_X, R_DROPPED } residual_place;
typedef enum { OUT_APART, OUT_OVER_X, OUT_DROPPED } out_place;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by who chooses */
typedef struct {
    /* The same on all ranks. */
    size_t tokens, hidden;
    sw_type type;
    uint64_t flags, seed;
    float eps;
    bool no_residual;
    bool inexact;     /* the sum over ranks rounds, so only the canonical order gives its bits */
    bool odd_rows;    /* rows 1 to 4 of every 5 are zeros, huge, tiny, or hold a NaN */
    size_t first_row; /* of a larger batch, whose data these rows have */
    bool odd_weights; /* runs of them are zero, tiny, huge, infinite or NaN */
    size_t top_k;     /* 0 for no experts */
    float expert_scale;
    bool no_shared;   /* x is NULL */
    bool bad_indices; /* some are past the experts' rows */

    /* Each rank's own choice. */
    out_place out;
    residual_place r;
    fp8_kind fp8;
    size_t gaps[5]; /* elements between the rows of x, residual, out, residual_out and fp8_out */
    size_t shift;   /* bytes by which every buffer is misaligned */
    bool library_memory;
    size_t group_count; /* 0 for no quantisation by groups */
    sw_quant_format format;
    sw_scale_layout layout;
    size_t scale_gap; /* added to the stride of the scales */
} norm_spec;

typedef struct {
    norm_spec spec;
    int rank, ranks;
    sw_rmsnorm_args args; /* its buffers lie in the arena */
    sw_quant_args quant;
    sw_expert_rows experts;
    char *arena, *expected;
    size_t arena_size;
} norm_trial;

/* Draw the part that ranks share, with at most about `most` elements. */
norm_spec norm_draw(uint64_t *state, size_t most);

/* Draw one rank's choices. */
void norm_choose(norm_spec *spec, int rank);

/* Then draw experts for all ranks, and groups for this one. Either may be left out. `inexact` must
 * be set by now. */
void norm_extend(norm_spec *spec, int rank);

/* Fill the inputs, and work out what the arena must hold after the call. */
norm_trial *norm_prepare(norm_spec spec, int rank, int ranks);

/* Compare, and free the trial. */
void norm_check(norm_trial *trial);

#endif
