/* What every reader of a plan shares. */
#include "plan/plan.h"

#include <stdlib.h>

bool sw_plan_has_block(const sw_plan *plan, sw_buffer buffer, int block)
{
    bool input = buffer == SW_INPUT, own = block == plan->rank, root = plan->rank == plan->root;

    if (block < 0 || block >= plan->block_count)
        return false;
    switch (plan->collective) {
    case SW_REDUCE_SCATTER:
        return input || own;
    case SW_ALL_GATHER:
        return !input || own;
    case SW_BROADCAST:
        return !input || root;
    case SW_REDUCE:
        return input || root;
    case SW_GATHER:
        return input ? own : root;
    case SW_SCATTER:
        return input ? root : own;
    default:
        return true;
    }
}

void sw_plan_free(sw_plan *plan)
{
    free(plan->steps);
    free(plan->sources);
    *plan = (sw_plan){ 0 };
}
