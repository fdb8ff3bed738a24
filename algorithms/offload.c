/* The hierarchical all-reduce, with a trip to the CPU in the place of its two phases on a rail. */
#include "algorithms/offload.h"

#include "algorithms/patterns.h"

/* While the plan is written the CPU is one more rank, since no plan may send to its own. */
static void keep_block(sw_plan *plan, const sw_layout *layout, int node, int rail)
{
    int cpu = layout->size, neighbours = sw_node_size(layout, node) - 1;

    sw_plan_lane(plan, SW_TO_CPU);
    for (int i = 1; i <= neighbours; i++)
        sw_plan_wait(plan, sw_node_member(layout, node, rail + i), sw_input(rail));
    sw_plan_reduce(plan, sw_scratch(rail), false);
    sw_plan_operand(plan, sw_input(rail));
    for (int i = 1; i <= neighbours; i++)
        sw_plan_operand(plan, sw_slot(plan, sw_node_member(layout, node, rail + i)));
    for (int i = 1; i <= neighbours; i++)
        sw_plan_release(plan, sw_node_member(layout, node, rail + i), sw_input(rail));
    sw_plan_put(plan, cpu, sw_scratch(rail));

    sw_plan_lane(plan, SW_FROM_CPU);
    sw_plan_wait(plan, cpu, sw_output(rail));
    sw_plan_reduce(plan, sw_output(rail), true);
    sw_plan_operand(plan, sw_slot(plan, cpu));
    sw_plan_release(plan, cpu, sw_output(rail));
    for (int i = 1; i <= neighbours; i++)
        sw_plan_put(plan, sw_node_member(layout, node, rail + i), sw_output(rail));
}

static void fold_cpu_into_rank(sw_plan *plan)
{
    int cpu = --plan->size;

    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].peer == cpu)
            plan->steps[i].peer = plan->rank;
    for (int i = 0; i < plan->source_count; i++)
        if (plan->sources[i].buffer == SW_SLOT && plan->sources[i].block == cpu)
            plan->sources[i].block = plan->rank;
}

sw_status sw_offload_build(const sw_layout *layout, int rank, sw_plan *plan)
{
    int node = layout->node[rank], index = sw_index_in_node(layout, rank), rails = layout->smallest;
    int others = rails - (index < rails);

    sw_plan_init(plan, SW_ALL_REDUCE, SW_ALGO_HIERARCHICAL, rank, layout->size + 1, 0);
    sw_plan_cut(plan, rails);
    for (int i = 1; i <= others; i++)
        sw_plan_put(plan, sw_node_member(layout, node, (index + i) % rails),
                    sw_input((index + i) % rails));
    if (index < rails)
        keep_block(plan, layout, node, index);
    sw_plan_lane(plan, SW_FROM_CPU);
    for (int i = 1; i <= others; i++)
        sw_receive(plan, sw_node_member(layout, node, (index + i) % rails),
                   sw_output((index + i) % rails));

    sw_status status = sw_plan_seal(plan);
    if (status)
        sw_plan_free(plan);
    else
        fold_cpu_into_rank(plan);
    return status;
}
