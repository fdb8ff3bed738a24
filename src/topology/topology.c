/* Sizes that follow from the topology. */
#include "topology/topology.h"

uint64_t sw_default_slot_size(int size, int node_count)
{
    /* A peer costs 3 channels of 8 slots, twice over if it is on another node, where the sender
     * keeps a copy. The floor keeps puts efficient in large jobs, whose plans use few peers. */
    const uint64_t budget = 14 << 20, smallest = 32 << 10, largest = 512 << 10;
    uint64_t slots = (uint64_t)(size - 1) * 3 * 8 * (node_count > 1 ? 2 : 1);
    uint64_t slot_size = largest;

    while (slot_size > smallest && slot_size * slots > budget)
        slot_size /= 2;
    return slot_size;
}
