/* The catalogue of algorithms. */
#ifndef SW_ALGORITHMS_ALGORITHM_H
#define SW_ALGORITHMS_ALGORITHM_H

#include "plan/plan.h"

enum {
    SW_MAX_FORMS = 16,     /* of one collective */
    SW_MAX_SLICE_SPAN = 16 /* blocks in one slice, so that a slot has room for each */
};

enum {
    /* It gives the canonical sum. */
    SW_FORM_CANONICAL = 1,
    /* Each lane's data flows one way, so a chunk starts before the one ahead of it has arrived. */
    SW_FORM_PIPELINED = 2,
    /* The same, and every rank has a lane for each stage, so its work covers a chunk's whole way.
     */
    SW_FORM_OVERLAPPED = 4,
    /* It keeps the ranks of a node together, whatever their numbers. */
    SW_FORM_BY_NODE = 8,
    /* An all-to-all that relays blocks, whose sizes a rank knows only if they are all the same. */
    SW_FORM_EVEN = 16,
    /* A hierarchical form with a third level, for nodes that have several domains. */
    SW_FORM_BY_DOMAIN = 1024,
    /* A link carries a chunk one way and then its answer the other, never both at once. */
    SW_FORM_IN_TURN = 2048,
    /* It gains only on a network, so a job of one node does not weigh it. */
    SW_FORM_BETWEEN_NODES = 4096,
};

/* One way in which an algorithm carries out one collective. */
typedef struct {
    sw_collective collective;
    sw_algo algo;
    /* Write the steps of `rank`, one of n. plan->layout says where the ranks are. */
    void (*build)(sw_plan *plan, int rank, int n);
    /* The longest chain of messages in one chunk, each sent after the last arrived. No one rank's
     * plan shows it, so it is stated here, and tests compare it with what the checker finds. */
    int (*hops)(int n);
    unsigned flags; /* SW_FORM_* */
    /* Not 0 in a hierarchical form: its hops within nodes. `hops` then takes the node count. */
    int local_hops;
    const char *variant; /* for an algorithm's second form of one collective; otherwise NULL */
    sw_wire_type wire;   /* besides the element type; only a payload that has it takes the form */
} sw_form;

/* Each algorithm's forms, up to one with no `build`. */
extern const sw_form sw_oneshot_forms[], sw_twoshot_forms[], sw_ring_forms[], sw_halving_forms[],
    sw_tree_forms[], sw_star_forms[], sw_hierarchical_forms[], sw_partials_forms[];

/* List a collective's forms, the direct one first, and return their count. */
int sw_list_forms(sw_collective collective, const sw_form *forms[SW_MAX_FORMS]);

/* Build and seal one rank's plan. After an error there is nothing to free. */
sw_status sw_form_build(const sw_form *form, const sw_layout *layout, int rank, int root,
                        sw_plan *plan);

/* Whether it is an all-reduce with a block for each rank, which that rank alone completes. */
bool sw_form_is_sharded(const sw_form *form, const sw_layout *layout);

/* The form's longest chain of messages on this layout. */
int sw_form_hops(const sw_form *form, const sw_layout *layout);

/* How many of those cross the network, at most. */
int sw_form_network_hops(const sw_form *form, const sw_layout *layout);

/* Whether the algorithm has forms that give the canonical sum. */
bool sw_algo_is_canonical(sw_algo algo);

#endif
