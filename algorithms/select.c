/* Selection: the cheapest admitted variant of a collective, and a cache of this rank's plans. */
#include "algorithms/select.h"

#include "algorithms/cost.h"
#include "base/parse.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ALWAYS_FP8_SIZE = 64 << 10 };

typedef struct {
    const sw_variant *variant;
    sw_cost cost;
    const char *excluded;
    sw_plan **plans; /* by root; the array and each plan are made on first use */
} candidate;

/* One collective's candidates. It has none until its first use. */
typedef struct {
    candidate candidates[SW_MAX_VARIANTS];
    int count;
} candidate_list;

/* Each collective has a list of its number, and the sharded all-reduce one more. */
enum { SHARDED = SW_NUM_COLLECTIVES, LISTS };

struct sw_selector {
    const sw_topology *topology;
    int rank;
    sw_algo forced;
    bool reproducible;
    sw_slots_test slots_test; /* or NULL */
    const void *slots_context;
    sw_layout layout;
    candidate_list lists[SW_NUM_PAYLOADS * LISTS];
};

sw_status sw_select_check(sw_algo forced, bool reproducible)
{
    char others[256] = "";

    if (!reproducible || sw_algo_is_canonical[forced])
        return SW_OK;
    for (int algo = 0; algo < SW_NUM_ALGOS; algo++)
        if (sw_algo_is_canonical[algo])
            sw_append_item(others, sizeof others, sw_algo_names[algo]);
    return sw_fail(SW_ERR_ARGUMENT,
                   "SW_ALGO=%s does not give the canonical sum that SW_REPRODUCIBLE asks for; "
                   "use one of %s",
                   sw_algo_names[forced], others);
}

sw_status sw_selector_create(sw_selector **selector, const sw_topology *topology, int rank,
                             sw_algo forced, bool reproducible)
{
    *selector = NULL;
    if (rank < 0 || rank >= topology->size)
        return sw_fail(SW_ERR_ARGUMENT, "rank %d is not one of %d ranks", rank, topology->size);
    if (topology->slot_size < 64 * SW_MAX_SLICE_SPAN)
        return sw_fail(SW_ERR_ARGUMENT, "slots of %" PRIu64 " bytes are too small; plans need %d",
                       topology->slot_size, 64 * SW_MAX_SLICE_SPAN);
    sw_status status = sw_select_check(forced, reproducible);
    if (status != SW_OK)
        return status;

    sw_selector *made = malloc(sizeof *made);
    if (!made)
        return sw_fail_memory("a selector");
    *made = (sw_selector){ topology, rank, forced, reproducible };
    status = sw_layout_init(&made->layout, topology->size, topology->node_count, topology->node);
    /* Partial canonical sums are of ranks with consecutive numbers, which must stay together. */
    if (status == SW_OK && !reproducible)
        sw_layout_sort(&made->layout, topology->rail);
    if (status == SW_OK)
        status = sw_layout_divide(&made->layout, topology->domain);
    if (status != SW_OK) {
        sw_layout_free(&made->layout);
        free(made);
        return status;
    }
    *selector = made;
    return SW_OK;
}

void sw_selector_restrict(sw_selector *selector, sw_slots_test test, const void *context)
{
    selector->slots_test = test;
    selector->slots_context = context;
}

const sw_layout *sw_selector_layout(const sw_selector *selector)
{
    return &selector->layout;
}

static int root_count(const sw_selector *selector, const candidate *c)
{
    return sw_collective_has_root(c->variant->collective) ? selector->topology->size : 1;
}

static void free_plans(const sw_selector *selector, candidate *c)
{
    for (int root = 0; c->plans && root < root_count(selector, c); root++) {
        if (c->plans[root])
            sw_plan_free(c->plans[root]);
        free(c->plans[root]);
    }
    free(c->plans);
}

void sw_selector_free(sw_selector *selector)
{
    if (!selector)
        return;
    for (int k = 0; k < SW_NUM_PAYLOADS * LISTS; k++)
        for (int i = 0; i < selector->lists[k].count; i++)
            free_plans(selector, &selector->lists[k].candidates[i]);
    sw_layout_free(&selector->layout);
    free(selector);
}

static bool is_canonical(const sw_variant *variant)
{
    return !sw_collective_reduces(variant->collective) || (variant->flags & SW_VARIANT_CANONICAL);
}

static bool suits_numerics(const sw_selector *selector, const candidate *c)
{
    return !selector->reproducible || is_canonical(c->variant);
}

static bool is_forced(const sw_selector *selector, const candidate *c)
{
    return c->variant->algo == selector->forced;
}

/* With one level a hierarchical variant is a flat one with more lanes. */
static bool has_its_levels(const sw_selector *selector, const candidate *c)
{
    return !c->variant->local_hops || c->variant->flags & SW_VARIANT_BY_DOMAIN ||
           (selector->layout.node_count > 1 &&
            (selector->layout.largest > 1 || c->variant->wire == SW_WIRE_FP8));
}

static bool has_slots(const sw_selector *selector, const candidate *c)
{
    return !selector->slots_test || selector->slots_test(selector->slots_context, c->variant);
}

static bool has_few_peers(const sw_selector *selector, const candidate *c)
{
    (void)selector;
    return !c->cost.too_wide;
}

/* Keep only the candidates that pass the test, unless none of those that are left does. */
static void prefer(const sw_selector *selector, candidate_list *list,
                   bool (*test)(const sw_selector *, const candidate *), const char *reason)
{
    bool any = false;

    for (int i = 0; i < list->count; i++)
        any |= !list->candidates[i].excluded && test(selector, &list->candidates[i]);
    for (int i = 0; any && i < list->count; i++)
        if (!list->candidates[i].excluded && !test(selector, &list->candidates[i]))
            list->candidates[i].excluded = reason;
}

static sw_status fill_list(const sw_selector *selector, sw_query query, candidate_list *list)
{
    const sw_variant *variants[SW_MAX_VARIANTS];
    const sw_layout *domains = selector->layout.domains;
    int listed = sw_list_variants(query.collective, variants), count = 0;

    for (int i = 0; i < listed; i++) {
        if (variants[i]->wire != SW_WIRE_NATIVE &&
            variants[i]->wire != sw_payload_wire(query.payload))
            continue;
        /* Without domains of several ranks, such a variant is its twin of two levels. */
        if (variants[i]->flags & SW_VARIANT_BY_DOMAIN && !(domains && domains->largest > 1))
            continue;
        if (variants[i]->flags & SW_VARIANT_BETWEEN_NODES && selector->layout.node_count == 1)
            continue;
        if (query.sharded && !sw_variant_is_sharded(variants[i], &selector->layout))
            continue;
        candidate *c = &list->candidates[count++];
        c->variant = variants[i];
        sw_status status = sw_cost_summarize(&c->cost, c->variant, query.payload,
                                             selector->topology, &selector->layout);
        if (status != SW_OK)
            return status;
    }
    list->count = count;
    prefer(selector, list, suits_numerics, "not the canonical sum");
    prefer(selector, list, is_forced, "another algorithm is forced");
    prefer(selector, list, has_its_levels, "the job has one level");
    prefer(selector, list, has_slots, "too many peers for large slots");
    prefer(selector, list, has_few_peers, "too many peers");
    return SW_OK;
}

static sw_status find_list(sw_selector *selector, sw_query query, candidate_list **list)
{
    if (!sw_collective_reduces(query.collective))
        query.payload = SW_PAYLOAD_NATIVE;
    *list = &selector->lists[query.payload * LISTS + (query.sharded ? SHARDED : query.collective)];
    return SW_LIKELY((*list)->count > 0) ? SW_OK : fill_list(selector, query, *list);
}

static uint64_t predict_ns(const candidate *c, uint64_t size)
{
    return sw_cost_predict_ns(&c->cost, size == SW_SIZE_UNKNOWN ? c->cost.chunk_size : size);
}

/* Whoever asks for the FP8 wire knows that the link is slow, which the model may not. */
static bool is_asked_for(const candidate *c, uint64_t size)
{
    return c->variant->wire == SW_WIRE_FP8 && !c->excluded && size >= ALWAYS_FP8_SIZE;
}

/* A tie goes to the earlier, simpler variant. */
static candidate *cheapest(candidate_list *list, uint64_t size, uint64_t *best_ns)
{
    candidate *best = list->candidates;

    /* Only the direct all-to-all takes uneven blocks. */
    if (size == SW_SIZE_UNKNOWN) {
        *best_ns = predict_ns(best, size);
        return best;
    }
    while (best->excluded)
        best++;
    *best_ns = predict_ns(best, size);
    for (candidate *c = best + 1; c < list->candidates + list->count; c++) {
        uint64_t ns = c->excluded ? UINT64_MAX : predict_ns(c, size);
        if (is_asked_for(c, size) || (ns < *best_ns && !is_asked_for(best, size))) {
            best = c;
            *best_ns = ns;
        }
    }
    return best;
}

static sw_status make_plan(const sw_selector *selector, candidate *c, int root)
{
    if (!c->plans)
        c->plans = calloc((size_t)root_count(selector, c), sizeof(sw_plan *));
    sw_plan *plan = c->plans ? malloc(sizeof *plan) : NULL;
    if (!plan)
        return sw_fail_memory("a plan");

    sw_status status = sw_variant_build(c->variant, &selector->layout, selector->rank, root, plan);
    if (status == SW_OK)
        c->plans[root] = plan;
    else
        free(plan);
    return status;
}

static sw_status take(sw_selector *selector, sw_query query, candidate *c, uint64_t ns,
                      sw_choice *choice)
{
    int n = selector->topology->size;
    int root = sw_collective_has_root(query.collective) ? query.root : 0;

    if (root < 0 || root >= n)
        return sw_fail(SW_ERR_ARGUMENT, "root %d is not one of %d ranks", root, n);
    if (SW_UNLIKELY(!c->plans || !c->plans[root])) {
        sw_status status = make_plan(selector, c, root);
        if (status != SW_OK)
            return status;
    }
    *choice = (sw_choice){
        .plan = c->plans[root],
        .chunk_size = c->cost.chunk_size,
        .single_step = n <= 2 || is_canonical(c->variant) || c->variant->wire != SW_WIRE_NATIVE,
        .predicted_ns = ns,
        .variant = c->variant,
    };
    return SW_OK;
}

sw_status sw_select(sw_selector *selector, sw_query query, sw_choice *choice)
{
    uint64_t ns;
    candidate_list *list;
    sw_status status = find_list(selector, query, &list);

    if (status != SW_OK)
        return status;
    candidate *c = cheapest(list, query.size, &ns);
    return take(selector, query, c, ns, choice);
}

sw_status sw_select_variant(sw_selector *selector, sw_query query, const sw_variant *variant,
                            sw_choice *choice)
{
    candidate_list *list;
    sw_status status = find_list(selector, query, &list);

    if (status != SW_OK)
        return status;
    for (candidate *c = list->candidates; c < list->candidates + list->count; c++)
        if (c->variant == variant)
            return take(selector, query, c, predict_ns(c, query.size), choice);
    return sw_fail(SW_ERR_INTERNAL, "%s has no such plan here", sw_algo_names[variant->algo]);
}

sw_status sw_select_explain(sw_selector *selector, sw_query query,
                            sw_candidate candidates[SW_MAX_VARIANTS], int *count)
{
    uint64_t ns;
    candidate_list *list;

    sw_status status = find_list(selector, query, &list);
    if (status != SW_OK)
        return status;

    const candidate *chosen = cheapest(list, query.size, &ns);
    for (int i = 0; i < list->count; i++) {
        const candidate *c = &list->candidates[i];
        const char *excluded = c->excluded;

        if (query.size == SW_SIZE_UNKNOWN)
            excluded = c == chosen ? NULL : "the blocks are uneven";
        candidates[i] = (sw_candidate){
            .algo = c->variant->algo,
            .variant = c->variant->name,
            .chunk_size = c->cost.chunk_size,
            .predicted_ns = predict_ns(c, query.size),
            .excluded = excluded,
            .chosen = c == chosen,
        };
    }
    *count = list->count;
    return SW_OK;
}
