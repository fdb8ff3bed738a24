/* A MoE job worked out one element at a time. Every input follows from a seed, so each rank knows
 * what all others sent. It shares no code with the library, and calls none of its MoE functions. */
#ifndef SW_TESTS_MOE_MODEL_H
#define SW_TESTS_MOE_MODEL_H

#include "support/ranks.h"

enum { MODEL_MAX_COPIES = 512 };

typedef enum {
    CHOOSE_UNIFORM, /* with repeats and some -1 */
    CHOOSE_ONE,     /* every choice of every token is the same expert */
    CHOOSE_FEW,     /* most are -1 */
    CHOOSE_DISTINCT,
    CHOICE_PATTERNS
} choice_pattern;

typedef struct {
    sw_moe_config config; /* with no defaults left */
    int rank, size, nodes[JOB_MAX_RANKS];
    bool exact; /* sums have the bits of top-k order */
    size_t copy_count;
    int32_t experts[MODEL_MAX_COPIES], ranks[MODEL_MAX_COPIES];

    /* One dispatch. */
    uint64_t seed, data_seed;
    choice_pattern pattern;
    size_t token_counts[JOB_MAX_RANKS];
    bool has_weights;
    uint64_t flags; /* of sw_moe_tokens */
    size_t scale_count, alignment;
} model;

/* Collective. It starts with the default placement. */
model model_new(sw_comm *comm, sw_moe_config config);

/* The same on all ranks for one state. Some ranks get no expert, and some experts several ranks. */
void model_place_randomly(model *m, uint64_t *random);
void model_draw_batch(model *m, uint64_t *random);

/* Zeroed memory of at least one byte, and memory full of a byte that no result has throughout. */
void *model_alloc(size_t size);
void *model_alloc_marked(size_t size);

/* This rank's inputs, with odd strides. */
sw_moe_tokens model_tokens(const model *m);
void model_free_tokens(const sw_moe_tokens *tokens);

/* Of the rows that a dispatch delivers. */
size_t model_element_size(const model *m);
size_t model_scale_words(const model *m);

size_t model_row_count(const model *m);
size_t model_local_experts(const model *m);

/* Every output that the layout has, of exactly the right size. */
sw_moe_rows model_rows(const model *m, bool transposed_scales);
void model_check_rows(const model *m, const sw_moe_rows *rows);
void model_free_rows(const sw_moe_rows *rows);

/* Write the experts' outputs to `outputs`, and make all other arrays of a combine. */
sw_moe_sums model_sums(const model *m, void *outputs, uint64_t flags, int bias_count, bool values);
void model_check_sums(const model *m, const sw_moe_sums *sums);
void model_free_sums(const sw_moe_sums *sums);

float model_weight(const model *m, int rank, size_t token, size_t k);

#endif
