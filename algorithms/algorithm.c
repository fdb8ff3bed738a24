/* Finding an algorithm's forms and building their plans. */
#include "algorithms/algorithm.h"

#include "plan/build.h"

static const sw_form *const catalogue[SW_NUM_ALGOS] = {
    [SW_ALGO_ONESHOT] = sw_oneshot_forms, [SW_ALGO_TWOSHOT] = sw_twoshot_forms,
    [SW_ALGO_RING] = sw_ring_forms,       [SW_ALGO_HALVING] = sw_halving_forms,
    [SW_ALGO_TREE] = sw_tree_forms,       [SW_ALGO_STAR] = sw_star_forms,
};

int sw_list_forms(sw_collective collective, const sw_form *forms[SW_MAX_FORMS])
{
    int count = 0;

    for (int algo = SW_ALGO_ONESHOT; algo < SW_NUM_ALGOS; algo++)
        for (const sw_form *form = catalogue[algo]; form->build; form++)
            if (form->collective == collective && count < SW_MAX_FORMS)
                forms[count++] = form;
    return count;
}

sw_status sw_form_build(const sw_form *form, int rank, int size, int root, sw_plan *plan)
{
    const sw_form *forms[SW_MAX_FORMS] = { form };

    sw_plan_init(plan, form->collective, form->algo, rank, size, root);
    /* A lone rank does the same under every name, so only direct forms need to handle it. */
    if (size == 1)
        sw_list_forms(form->collective, forms);
    forms[0]->build(plan, rank, size);

    sw_status status = sw_plan_seal(plan);
    if (status != SW_OK)
        sw_plan_free(plan);
    return status;
}

bool sw_algo_is_canonical(sw_algo algo)
{
    for (const sw_form *form = catalogue[algo]; form->build; form++)
        if (sw_collective_reduces(form->collective) && !(form->flags & SW_FORM_CANONICAL))
            return false;
    return true;
}
