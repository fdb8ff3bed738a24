/* The catalogue of algorithms. */
#ifndef SW_ALGORITHMS_ALGORITHM_H
#define SW_ALGORITHMS_ALGORITHM_H

#include "plan/plan.h"

enum {
    SW_MAX_FORMS = 8,      /* of one collective */
    SW_MAX_SLICE_SPAN = 16 /* blocks in one slice, so that a slot has room for each */
};

enum {
    /* One step reduces all inputs, in rank order. */
    SW_FORM_CANONICAL = 1,
    /* Each lane's data flows one way, so a chunk starts before the one ahead of it has arrived. */
    SW_FORM_PIPELINED = 2,
};

/* One way in which an algorithm carries out one collective. */
typedef struct {
    sw_collective collective;
    sw_algo algo;
    /* Write the steps of `rank`, one of n. */
    void (*build)(sw_plan *plan, int rank, int n);
    /* The longest chain of messages in one chunk, each sent after the last arrived. No one rank's
     * plan shows it, so it is stated here, and tests compare it with what the checker finds. */
    int (*hops)(int n);
    unsigned flags;      /* SW_FORM_* */
    const char *variant; /* for an algorithm's second form of one collective; otherwise NULL */
} sw_form;

/* Each algorithm's forms, up to one with no `build`. */
extern const sw_form sw_oneshot_forms[], sw_twoshot_forms[], sw_ring_forms[], sw_halving_forms[],
    sw_tree_forms[], sw_star_forms[];

/* List a collective's forms, the direct one first, and return their count. */
int sw_list_forms(sw_collective collective, const sw_form *forms[SW_MAX_FORMS]);

/* Build and seal one rank's plan. After an error there is nothing to free. */
sw_status sw_form_build(const sw_form *form, int rank, int size, int root, sw_plan *plan);

/* Whether every reduction of the algorithm gives the canonical sum. */
bool sw_algo_is_canonical(sw_algo algo);

#endif
