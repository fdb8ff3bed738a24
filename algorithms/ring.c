/* Ring: each rank sends only to the next. It moves the fewest bytes, with two peers, in a number of
 * hops that grows with the rank count. With a root, the ring is cut there and becomes a chain. */
#include "algorithms/patterns.h"

/* Each block goes once around, gaining every rank's input, and ends as that rank's output. Partial
 * sums rest in `partials`. */
static void reduce_around(sw_plan *plan, int rank, int n, sw_buffer partials)
{
    int next = sw_wrap(rank + 1, n), previous = sw_wrap(rank - 1, n);
    sw_slice sum = sw_input(previous);

    for (int step = 2; step <= n; step++) {
        int block = sw_wrap(rank - step, n);
        bool complete = block == rank;

        sw_hand_over(plan, next, sum);
        sum = (sw_slice){ complete ? SW_OUTPUT : partials, block, 1 };
        sw_accumulate(plan, &previous, 1, sum, sw_input(block), complete);
    }
}

/* Once every rank has sent its own block, take each other block and pass it on. */
static void pass_around(sw_plan *plan, int rank, int n)
{
    for (int step = 1; step < n; step++) {
        sw_slice block = sw_output(sw_wrap(rank - step, n));

        sw_receive(plan, sw_wrap(rank - 1, n), block);
        if (step < n - 1)
            sw_plan_lend(plan, sw_wrap(rank + 1, n), block);
    }
}

static void all_reduce(sw_plan *plan, int rank, int n)
{
    sw_plan_cut(plan, n);
    reduce_around(plan, rank, n, SW_OUTPUT);
    sw_plan_lend(plan, sw_wrap(rank + 1, n), sw_output(rank));
    pass_around(plan, rank, n);
}

static void reduce_scatter(sw_plan *plan, int rank, int n)
{
    reduce_around(plan, rank, n, SW_SCRATCH);
}

static void all_gather(sw_plan *plan, int rank, int n)
{
    sw_plan_lend(plan, sw_wrap(rank + 1, n), sw_input(rank));
    sw_plan_copy(plan, sw_output(rank), sw_input(rank));
    pass_around(plan, rank, n);
}

static void broadcast(sw_plan *plan, int rank, int n)
{
    int next = sw_wrap(rank + 1, n);

    if (rank == plan->root) {
        sw_plan_lend(plan, next, sw_input(0));
        sw_plan_copy(plan, sw_output(0), sw_input(0));
        return;
    }
    sw_receive(plan, sw_wrap(rank - 1, n), sw_output(0));
    if (next != plan->root)
        sw_plan_lend(plan, next, sw_output(0));
}

static void reduce(sw_plan *plan, int rank, int n)
{
    int previous = sw_wrap(rank - 1, n);
    bool last = rank == plan->root;
    sw_slice sum = sw_input(0);

    if (previous != plan->root) {
        sum = last ? sw_output(0) : sw_scratch(0);
        sw_accumulate(plan, &previous, 1, sum, sw_input(0), last);
    }
    if (!last)
        sw_hand_over(plan, sw_wrap(rank + 1, n), sum);
}

static int once_around(int n)
{
    return n - 1;
}

static int twice_around(int n)
{
    return 2 * once_around(n);
}

const sw_form sw_ring_forms[] = {
    { SW_ALL_REDUCE, SW_ALGO_RING, all_reduce, twice_around },
    { SW_REDUCE_SCATTER, SW_ALGO_RING, reduce_scatter, once_around },
    { SW_ALL_GATHER, SW_ALGO_RING, all_gather, once_around },
    { SW_BROADCAST, SW_ALGO_RING, broadcast, once_around, SW_FORM_PIPELINED },
    { SW_REDUCE, SW_ALGO_RING, reduce, once_around, SW_FORM_PIPELINED },
    { 0 },
};
