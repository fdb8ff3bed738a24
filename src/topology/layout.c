/* Sorting ranks by node. */
#include "topology/layout.h"

#include <stdlib.h>

sw_status sw_layout_init(sw_layout *layout, int size, int node_count, const int *node)
{
    size_t n = (size_t)size;
    int *memory = calloc(3 * n + (size_t)node_count + 1, sizeof *memory);

    if (!memory)
        return sw_fail_memory("the layout of ranks");
    *layout = (sw_layout){ size,   node_count, size,           0,
                           memory, memory + n, memory + 2 * n, memory + 3 * n };
    /* At first a position counts within the node, and first[i + 1] counts the ranks of node i. */
    for (int rank = 0; rank < size; rank++) {
        layout->node[rank] = node[rank];
        layout->position[rank] = layout->first[node[rank] + 1]++;
    }
    for (int i = 0; i < node_count; i++) {
        int count = layout->first[i + 1];

        layout->smallest = count < layout->smallest ? count : layout->smallest;
        layout->largest = count > layout->largest ? count : layout->largest;
        layout->first[i + 1] += layout->first[i];
    }
    for (int rank = 0; rank < size; rank++) {
        layout->position[rank] += layout->first[node[rank]];
        layout->order[layout->position[rank]] = rank;
    }
    return SW_OK;
}

void sw_layout_free(sw_layout *layout)
{
    free(layout->node);
    *layout = (sw_layout){ 0 };
}
