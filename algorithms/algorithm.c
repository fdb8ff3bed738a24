/* Finding an algorithm's forms and building their plans. */
#include "algorithms/algorithm.h"

#include "plan/build.h"

static const sw_form *const catalogue[] = {
    sw_oneshot_forms,      sw_twoshot_forms,  sw_ring_forms,
    sw_halving_forms,      sw_tree_forms,     sw_star_forms,
    sw_hierarchical_forms, sw_partials_forms, NULL,
};

int sw_list_forms(sw_collective collective, const sw_form *forms[SW_MAX_FORMS])
{
    int count = 0;

    for (const sw_form *const *table = catalogue; *table; table++)
        for (const sw_form *form = *table; form->build; form++)
            if (form->collective == collective && count < SW_MAX_FORMS)
                forms[count++] = form;
    return count;
}

sw_status sw_form_build(const sw_form *form, const sw_layout *layout, int rank, int root,
                        sw_plan *plan)
{
    const sw_form *forms[SW_MAX_FORMS] = { form };
    int size = layout->size;

    sw_plan_init(plan, form->collective, form->algo, rank, size, root);
    plan->layout = layout;
    /* A lone rank does the same under every name, so only direct forms need to handle it. */
    if (size == 1)
        sw_list_forms(form->collective, forms);
    forms[0]->build(plan, rank, size);
    plan->layout = NULL;

    sw_status status = sw_plan_seal(plan);
    if (status != SW_OK)
        sw_plan_free(plan);
    return status;
}

bool sw_form_is_sharded(const sw_form *form, const sw_layout *layout)
{
    return form->collective == SW_ALL_REDUCE &&
           (form->algo == SW_ALGO_TWOSHOT || form->algo == SW_ALGO_RING ||
            (form->algo == SW_ALGO_HIERARCHICAL && layout->smallest == layout->largest));
}

/* Runs of neighbouring ranks on one node. */
static int count_runs(const sw_layout *layout)
{
    int runs = 1;

    for (int rank = 1; rank < layout->size; rank++)
        runs += layout->node[rank] != layout->node[rank - 1];
    return runs;
}

/* Algorithms keep neighbours close, so a chain of messages crosses the network about as often as it
 * would with one rank for each run. */
int sw_form_network_hops(const sw_form *form, const sw_layout *layout)
{
    int hops = form->hops(form->flags & SW_FORM_BY_NODE ? layout->node_count : count_runs(layout));

    if (!form->local_hops) {
        int all = form->hops(layout->size);
        return hops < all ? hops : all;
    }
    /* A ring of the caller's blocks goes round once for each set of rails. */
    if (!(form->flags & SW_FORM_OVERLAPPED) && !sw_collective_cuts_chunks(form->collective))
        return hops * ((layout->largest + layout->smallest - 1) / layout->smallest);
    return hops;
}

/* An agent's lane crosses to another domain for each set of rails, one after the other. */
static int domain_hops(const sw_form *form, const sw_layout *layout)
{
    int sets = layout->node_count;

    if (!(form->flags & SW_FORM_BY_DOMAIN) || !layout->domains)
        return 0;
    if (form->collective == SW_BROADCAST)
        return 1;
    if (form->collective != SW_ALL_REDUCE)
        sets *= (layout->largest + layout->smallest - 1) / layout->smallest;
    /* Where all domains are alike, no chain has the hops on the network besides. */
    bool even = layout->smallest == layout->largest &&
                layout->domains->smallest == layout->domains->largest;
    return sets * form->local_hops - (even ? sw_form_network_hops(form, layout) : 0);
}

int sw_form_hops(const sw_form *form, const sw_layout *layout)
{
    if (!form->local_hops)
        return form->hops(layout->size);
    return sw_form_network_hops(form, layout) + domain_hops(form, layout) +
           (layout->largest > 1 ? form->local_hops : 0);
}

bool sw_algo_is_canonical(sw_algo algo)
{
    const sw_form *forms[SW_MAX_FORMS];
    int count = sw_list_forms(SW_ALL_REDUCE, forms);

    for (int i = 0; i < count; i++)
        if (forms[i]->algo == algo && forms[i]->flags & SW_FORM_CANONICAL)
            return true;
    return false;
}
