/* An all-reduce whose sum between nodes is left to each rank's CPU, as in HFReduce. */
#ifndef SW_ALGORITHMS_OFFLOAD_H
#define SW_ALGORITHMS_OFFLOAD_H

#include "plan/plan.h"

/* The channels of a rank with itself, which stands for its CPU. */
enum { SW_TO_CPU, SW_FROM_CPU };

/* Build and seal one rank's plan. A chunk has a block for each rail. The rail's rank sends its
 * node's sum of that block to its CPU, and gets back the sum over all nodes. After an error there
 * is nothing to free. */
sw_status sw_offload_build(const sw_layout *layout, int rank, sw_plan *plan);

#endif
