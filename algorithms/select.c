/* Selection: the cheapest admitted form of a collective, and a cache of this rank's plans. */
#include "algorithms/select.h"

#include "algorithms/cost.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ALWAYS_FP8_SIZE = 64 << 10 };

typedef struct {
    const sw_form *form;
    sw_cost cost;
    const char *excluded;
    sw_plan **plans; /* by root; the array and each plan are made on first use */
} option;

/* One collective's options. It has none until its first use. */
typedef struct {
    option options[SW_MAX_FORMS];
    int count;
} menu;

/* Each collective has a menu of its number, and the sharded all-reduce one more. */
enum { SHARDED = SW_NUM_COLLECTIVES, MENUS };

struct sw_selector {
    const sw_topology *topology;
    int rank;
    sw_algo forced;
    bool reproducible;
    sw_layout layout;
    menu menus[SW_NUM_PAYLOADS * MENUS];
};

sw_status sw_select_check(sw_algo forced, bool reproducible)
{
    if (reproducible && forced != SW_ALGO_AUTO && !sw_algo_is_canonical(forced))
        return sw_fail(SW_ERR_ARGUMENT,
                       "SW_ALGO=%s does not give the canonical sum that SW_REPRODUCIBLE asks for; "
                       "use auto, oneshot, twoshot, star or hierarchical",
                       sw_algo_names[forced]);
    return SW_OK;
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

static int root_count(const sw_selector *selector, const option *o)
{
    return sw_collective_has_root(o->form->collective) ? selector->topology->size : 1;
}

static void free_plans(const sw_selector *selector, option *o)
{
    for (int root = 0; o->plans && root < root_count(selector, o); root++) {
        if (o->plans[root])
            sw_plan_free(o->plans[root]);
        free(o->plans[root]);
    }
    free(o->plans);
}

void sw_selector_free(sw_selector *selector)
{
    if (!selector)
        return;
    for (int m = 0; m < SW_NUM_PAYLOADS * MENUS; m++)
        for (int i = 0; i < selector->menus[m].count; i++)
            free_plans(selector, &selector->menus[m].options[i]);
    sw_layout_free(&selector->layout);
    free(selector);
}

static bool is_canonical(const sw_form *form)
{
    return !sw_collective_reduces(form->collective) || (form->flags & SW_FORM_CANONICAL);
}

static bool suits_numerics(const sw_selector *selector, const option *o)
{
    return !selector->reproducible || is_canonical(o->form);
}

static bool is_forced(const sw_selector *selector, const option *o)
{
    return o->form->algo == selector->forced;
}

/* With one level a hierarchical form is a flat one with more lanes. */
static bool has_its_levels(const sw_selector *selector, const option *o)
{
    return !o->form->local_hops || o->form->flags & SW_FORM_BY_DOMAIN ||
           (selector->layout.node_count > 1 &&
            (selector->layout.largest > 1 || o->form->wire == SW_WIRE_FP8));
}

static bool has_few_peers(const sw_selector *selector, const option *o)
{
    (void)selector;
    return !o->cost.too_wide;
}

/* Keep only the options that pass the test, unless none of those that are left does. */
static void prefer(const sw_selector *selector, menu *m,
                   bool (*test)(const sw_selector *, const option *), const char *reason)
{
    bool any = false;

    for (int i = 0; i < m->count; i++)
        any |= !m->options[i].excluded && test(selector, &m->options[i]);
    for (int i = 0; any && i < m->count; i++)
        if (!m->options[i].excluded && !test(selector, &m->options[i]))
            m->options[i].excluded = reason;
}

static sw_status fill_menu(const sw_selector *selector, sw_payload payload,
                           sw_collective collective, bool sharded, menu *m)
{
    const sw_form *forms[SW_MAX_FORMS];
    const sw_layout *domains = selector->layout.domains;
    int listed = sw_list_forms(collective, forms), count = 0;

    for (int i = 0; i < listed; i++) {
        if (forms[i]->wire != SW_WIRE_NATIVE && forms[i]->wire != sw_payload_wire(payload))
            continue;
        /* Without domains of several ranks, such a form is its twin of two levels. */
        if (forms[i]->flags & SW_FORM_BY_DOMAIN && !(domains && domains->largest > 1))
            continue;
        if (forms[i]->flags & SW_FORM_BETWEEN_NODES && selector->layout.node_count == 1)
            continue;
        if (sharded && !sw_form_is_sharded(forms[i], &selector->layout))
            continue;
        option *o = &m->options[count++];
        o->form = forms[i];
        sw_status status =
            sw_cost_summarize(&o->cost, o->form, payload, selector->topology, &selector->layout);
        if (status != SW_OK)
            return status;
    }
    m->count = count;
    prefer(selector, m, suits_numerics, "not the canonical sum");
    prefer(selector, m, is_forced, "another algorithm is forced");
    prefer(selector, m, has_its_levels, "the job has one level");
    prefer(selector, m, has_few_peers, "too many peers");
    return SW_OK;
}

static sw_status open_menu(sw_selector *selector, sw_payload payload, sw_collective collective,
                           bool sharded, menu **m)
{
    if (!sw_collective_reduces(collective))
        payload = SW_PAYLOAD_NATIVE;
    *m = &selector->menus[payload * MENUS + (sharded ? SHARDED : collective)];
    return SW_LIKELY((*m)->count > 0) ? SW_OK
                                      : fill_menu(selector, payload, collective, sharded, *m);
}

static uint64_t predict_ns(const option *o, uint64_t size)
{
    return sw_cost_predict_ns(&o->cost, size == SW_SIZE_UNKNOWN ? o->cost.chunk_size : size);
}

/* Whoever asks for the FP8 wire knows that the link is slow, which the model may not. */
static bool is_asked_for(const option *o, uint64_t size)
{
    return o->form->wire == SW_WIRE_FP8 && !o->excluded && size >= ALWAYS_FP8_SIZE;
}

/* A tie goes to the earlier, simpler form. */
static option *cheapest(menu *m, uint64_t size, uint64_t *best_ns)
{
    option *best = m->options;

    /* Only the direct all-to-all takes uneven blocks. */
    if (size == SW_SIZE_UNKNOWN) {
        *best_ns = predict_ns(best, size);
        return best;
    }
    while (best->excluded)
        best++;
    *best_ns = predict_ns(best, size);
    for (option *o = best + 1; o < m->options + m->count; o++) {
        uint64_t ns = o->excluded ? UINT64_MAX : predict_ns(o, size);
        if (is_asked_for(o, size) || (ns < *best_ns && !is_asked_for(best, size))) {
            best = o;
            *best_ns = ns;
        }
    }
    return best;
}

static sw_status make_plan(const sw_selector *selector, option *o, int root)
{
    if (!o->plans)
        o->plans = calloc((size_t)root_count(selector, o), sizeof(sw_plan *));
    sw_plan *plan = o->plans ? malloc(sizeof *plan) : NULL;
    if (!plan)
        return sw_fail_memory("a plan");

    sw_status status = sw_form_build(o->form, &selector->layout, selector->rank, root, plan);
    if (status == SW_OK)
        o->plans[root] = plan;
    else
        free(plan);
    return status;
}

static sw_status choose(sw_selector *selector, sw_payload payload, sw_collective collective,
                        bool sharded, int root, uint64_t size, sw_choice *choice)
{
    int n = selector->topology->size;
    uint64_t ns;
    menu *m;

    if (!sw_collective_has_root(collective))
        root = 0;
    if (root < 0 || root >= n)
        return sw_fail(SW_ERR_ARGUMENT, "root %d is not one of %d ranks", root, n);
    sw_status status = open_menu(selector, payload, collective, sharded, &m);
    if (status != SW_OK)
        return status;

    option *o = cheapest(m, size, &ns);
    if (SW_UNLIKELY(!o->plans || !o->plans[root])) {
        status = make_plan(selector, o, root);
        if (status != SW_OK)
            return status;
    }
    *choice = (sw_choice){
        .plan = o->plans[root],
        .chunk_size = o->cost.chunk_size,
        .single_step = n <= 2 || is_canonical(o->form) || o->form->wire != SW_WIRE_NATIVE,
        .predicted_ns = ns,
    };
    return SW_OK;
}

sw_status sw_select_for(sw_selector *selector, sw_payload payload, sw_collective collective,
                        int root, uint64_t size, sw_choice *choice)
{
    return choose(selector, payload, collective, false, root, size, choice);
}

sw_status sw_select_sharded(sw_selector *selector, sw_payload payload, uint64_t size,
                            sw_choice *choice)
{
    return choose(selector, payload, SW_ALL_REDUCE, true, 0, size, choice);
}

sw_status sw_select_explain(sw_selector *selector, sw_payload payload, sw_collective collective,
                            uint64_t size, sw_candidate candidates[SW_MAX_FORMS], int *count)
{
    uint64_t ns;
    menu *m;

    sw_status status = open_menu(selector, payload, collective, false, &m);
    if (status != SW_OK)
        return status;

    const option *chosen = cheapest(m, size, &ns);
    for (int i = 0; i < m->count; i++) {
        const option *o = &m->options[i];
        const char *excluded = o->excluded;

        if (size == SW_SIZE_UNKNOWN)
            excluded = o == chosen ? NULL : "the blocks are uneven";
        candidates[i] = (sw_candidate){ o->form, o->cost.chunk_size, predict_ns(o, size), excluded,
                                        o == chosen };
    }
    *count = m->count;
    return SW_OK;
}
