/* Every form of every algorithm passes the checker, and says the truth about itself.
 * With the argument "wide" it covers the larger rank counts. */
#include "fixture.h"

/* Enough chunks to fill every channel and reuse a slot. */
enum { CHUNKS = SW_PLAN_DEPTH + 1 };

static uint64_t seed = 1;

static void check_hops(const sw_form *form, const job *j)
{
    int hops, stated = form->hops(j->size);

    CHECK_OK(sw_check_plans(&j->call, 1, &hops));
    /* A formula may miss the shortcuts of a rank count that is not a power of two. */
    if (hops > stated || hops < stated - 2)
        FAIL("%s %s on %d ranks takes %d hops, not %d", sw_algo_names[form->algo],
             sw_collective_names[form->collective], j->size, hops, stated);
}

static void check_form(const sw_form *form, int size, int root)
{
    job *j = job_new(form, size, root);

    check_hops(form, j);
    j->call.chunk_count = CHUNKS;
    for (int in_place = 0; in_place < 2; in_place++) {
        job_choose(j, in_place, true);
        CHECK_OK(job_check(j));
    }
    for (int chunks = 1; chunks <= CHUNKS + 1; chunks++) {
        job_shuffle(j, chunks, &seed);
        CHECK_OK(job_check(j));
    }
    job_free(j);
}

static void check_all_forms(int size)
{
    for (const sw_form *const *form = all_forms(); *form; form++) {
        int roots = sw_collective_has_root((*form)->collective) ? size : 1;

        for (int root = 0; root < roots; root++)
            if (size <= 6 || root == 0 || root == size / 3 || root == size - 1)
                check_form(*form, size, root);
    }
}

static void every_form_is_correct_on_few_ranks(void)
{
    for (int size = 1; size <= 12; size++)
        check_all_forms(size);
}

static void every_form_is_correct_on_many_ranks(void)
{
    for (int size = 13; size <= 33; size++)
        check_all_forms(size);
    check_all_forms(64);
}

static job *random_job(const sw_form *form, int size)
{
    job *j = job_new(form, size, (int)random_below(&seed, (uint64_t)size));

    job_shuffle(j, 1 + (int)random_below(&seed, CHUNKS), &seed);
    return j;
}

static void check_all_pairs(int size)
{
    for (const sw_form *const *first = all_forms(); *first; first++) {
        for (const sw_form *const *second = all_forms(); *second; second++) {
            job *a = random_job(*first, size), *b = random_job(*second, size);
            sw_check_call calls[] = { a->call, b->call, a->call };

            CHECK_OK(sw_check_plans(calls, 3, NULL));
            job_free(a);
            job_free(b);
        }
    }
}

static void any_two_forms_run_back_to_back(void)
{
    check_all_pairs(2);
    check_all_pairs(5);
}

static void all_forms_run_back_to_back_on_many_ranks(void)
{
    job *jobs[MOST_FORMS];
    sw_check_call calls[MOST_FORMS];
    int count = 0;

    for (const sw_form *const *form = all_forms(); *form; form++, count++) {
        jobs[count] = random_job(*form, 33);
        calls[count] = jobs[count]->call;
    }
    CHECK_OK(sw_check_plans(calls, count, NULL));
    while (count > 0)
        job_free(jobs[--count]);
}

/* Lending a put that is not marked must be wrong, or the mark is missing. */
static void check_no_loan_is_missed(job *j, sw_plan *plan)
{
    for (int i = 0; i < plan->step_count; i++) {
        sw_step *step = &plan->steps[i];

        if (step->kind != SW_STEP_PUT || (step->flags & SW_STEP_LEND))
            continue;
        step->flags |= SW_STEP_LEND;
        CHECK_FAILS(job_check(j), SW_ERR_INTERNAL, "lent");
        step->flags &= ~SW_STEP_LEND;
    }
}

static void every_put_that_can_be_lent_is_marked(void)
{
    for (const sw_form *const *form = all_forms(); *form; form++) {
        if ((*form)->collective == SW_BARRIER)
            continue;
        job *j = job_new(*form, 7, 2);
        job_choose(j, true, true);
        for (int rank = 0; rank < j->size; rank++)
            check_no_loan_is_missed(j, &j->plans[rank]);
        job_free(j);
    }
}

static void the_catalogue_lists_every_form(void)
{
    const sw_form *tables[] = { sw_oneshot_forms, sw_twoshot_forms, sw_ring_forms,
                                sw_halving_forms, sw_tree_forms,    sw_star_forms };
    int written = 0, listed = 0;

    for (int algo = SW_ALGO_ONESHOT; algo < SW_NUM_ALGOS; algo++) {
        for (const sw_form *form = tables[algo - SW_ALGO_ONESHOT]; form->build; form++, written++)
            CHECK_EQ(form->algo, algo);
        CHECK(find_form(SW_ALL_REDUCE, algo));
    }
    while (all_forms()[listed])
        listed++;
    CHECK_EQ(listed, written);
    for (int collective = 0; collective < SW_NUM_COLLECTIVES; collective++)
        CHECK(find_form(collective, SW_ALGO_ONESHOT));
}

static int count_puts(const sw_plan *plan)
{
    int puts = 0;

    for (int i = 0; i < plan->step_count; i++)
        puts += plan->steps[i].kind == SW_STEP_PUT;
    return puts;
}

/* One put to each of two parents and two children: a rank has children in one tree at most. */
static void the_two_trees_share_the_load(void)
{
    for (int size = 2; size <= MOST_RANKS; size++) {
        job *j = job_new(find_form(SW_ALL_REDUCE, SW_ALGO_TREE), size, 0);

        for (int rank = 0; rank < size; rank++)
            CHECK(count_puts(&j->plans[rank]) <= 4);
        job_free(j);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "wide") == 0) {
        RUN(every_form_is_correct_on_many_ranks);
        RUN(all_forms_run_back_to_back_on_many_ranks);
        return 0;
    }
    RUN(the_catalogue_lists_every_form);
    RUN(every_form_is_correct_on_few_ranks);
    RUN(any_two_forms_run_back_to_back);
    RUN(every_put_that_can_be_lent_is_marked);
    RUN(the_two_trees_share_the_load);
    return 0;
}
