/* Selection: from a call's signature and what all ranks agreed at init to a plan and a chunk size.
 * It uses integer arithmetic only, so every rank chooses alike on any CPU and in any FP mode. */
#ifndef SW_ALGORITHMS_SELECT_H
#define SW_ALGORITHMS_SELECT_H

#include "algorithms/algorithm.h"

/* Holds one rank's plans and the cost model's summaries, each made on first use. Not thread-safe.
 */
typedef struct sw_selector sw_selector;

/* `topology` must outlive the selector. A collective that lacks the `forced` algorithm takes its
 * cheapest. `reproducible` admits only reductions that give the canonical sum, and makes forcing
 * another SW_ERR_ARGUMENT. */
sw_status sw_selector_create(sw_selector **selector, const sw_topology *topology, int rank,
                             sw_algo forced, bool reproducible);
void sw_selector_free(sw_selector *selector);

/* Before its first use: prefer the variants for whose peers `test` says that there are slots. */
typedef bool (*sw_slots_test)(const void *context, const sw_variant *variant);
void sw_selector_restrict(sw_selector *selector, sw_slots_test test, const void *context);

/* Where its plans take the ranks to be. */
const sw_layout *sw_selector_layout(const sw_selector *selector);

/* Refuse that pair of settings before there is a topology. */
sw_status sw_select_check(sw_algo forced, bool reproducible);

#define SW_SIZE_UNKNOWN UINT64_MAX

typedef struct {
    const sw_plan *plan; /* owned by the selector, and valid as long as it is */
    /* Bytes of each block in one chunk: a multiple of 64, such that every slice of every rank's
     * plan fits a slot. Like block_count, it is the same on all ranks. */
    uint64_t chunk_size;
    /* No partial result is rounded to the element type. */
    bool single_step;
    uint64_t predicted_ns;
    const sw_variant *variant;
} sw_choice;

typedef struct {
    sw_collective collective;
    int root;
    /* The bytes of the whole message for all-reduce, broadcast and reduce, and of the largest block
     * otherwise. SW_SIZE_UNKNOWN for an uneven all-to-all. */
    uint64_t size;
    sw_payload payload;
    bool sharded; /* take only variants that sw_variant_is_sharded */
} sw_query;

sw_status sw_select(sw_selector *selector, sw_query query, sw_choice *choice);

/* Take a variant that a selector of the same ranks has chosen for such a query, whatever it costs
 * here. */
sw_status sw_select_variant(sw_selector *selector, sw_query query, const sw_variant *variant,
                            sw_choice *choice);

typedef struct {
    sw_algo algo;
    bool chosen;
    const char *variant; /* or NULL */
    uint64_t chunk_size; /* 0 for a hand-written kernel */
    uint64_t predicted_ns;
    const char *excluded; /* why it would not be chosen even if it were the fastest, or NULL */
} sw_candidate;

/* List all that sw_select weighs for a call, with any root. */
sw_status sw_select_explain(sw_selector *selector, sw_query query,
                            sw_candidate candidates[SW_MAX_VARIANTS], int *count);

#endif
