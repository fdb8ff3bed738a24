/* The table of implementations: a row for each name that SW_ALGO takes. Settings, help texts,
 * selection on both backends and the tests' loops are all generated from it. It is only a list of
 * names, and lies this low because settings are parsed here.
 *
 * The columns are:
 *   id         gives SW_ALGO_<id>
 *   name       what SW_ALGO and sw-info call it
 *   canonical  whether it can give the canonical sum, and so goes with SW_REPRODUCIBLE=1
 *   plans      its plan builders, which both backends run (algorithms/algorithm.h), or sw_no_plans
 *   kernel     its hand-written GPU kernel (gpu/kernels/select.h), or sw_no_kernel
 *
 * Of two that cost the same, the earlier is chosen. The first has a plan for every collective. */
#ifndef SW_BASE_IMPLEMENTATIONS_H
#define SW_BASE_IMPLEMENTATIONS_H

#include <stdbool.h>

// clang-format off
#define SW_IMPLEMENTATIONS(ROW)                                                            \
    ROW(ONESHOT,      "oneshot",      true,  sw_oneshot_plans,      sw_oneshot_kernel)     \
    ROW(TWOSHOT,      "twoshot",      true,  sw_twoshot_plans,      sw_twoshot_kernel)     \
    ROW(RING,         "ring",         false, sw_ring_plans,         sw_no_kernel)          \
    ROW(HALVING,      "halving",      false, sw_halving_plans,      sw_no_kernel)          \
    ROW(TREE,         "tree",         false, sw_tree_plans,         sw_no_kernel)          \
    ROW(STAR,         "star",         true,  sw_star_plans,         sw_no_kernel)          \
    ROW(HIERARCHICAL, "hierarchical", true,  sw_hierarchical_plans, sw_cpu_all_reduce)     \
    ROW(MULTIMEM,     "multimem",     false, sw_no_plans,           sw_multimem_kernel)    \
    ROW(DIRECT,       "direct",       true,  sw_no_plans,           sw_direct_kernel)
// clang-format on

#define SW_ROW_ID(id, name, canonical, plans, kernel) SW_ALGO_##id,
#define SW_ROW_NAME(id, name, canonical, plans, kernel) name,
#define SW_ROW_CANONICAL(id, name, canonical, plans, kernel) canonical,

typedef enum { SW_ALGO_AUTO, SW_IMPLEMENTATIONS(SW_ROW_ID) SW_NUM_ALGOS } sw_algo;

/* By sw_algo. */
static const char *const sw_algo_names[] = { "auto", SW_IMPLEMENTATIONS(SW_ROW_NAME) };
static const bool sw_algo_is_canonical[] = { true, SW_IMPLEMENTATIONS(SW_ROW_CANONICAL) };

#endif
