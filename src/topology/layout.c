/* Sorting ranks by node and by domain. */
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

void sw_layout_sort(sw_layout *layout, const int *rail)
{
    for (int end = 0; rail && end < layout->size; end++) {
        int rank = layout->order[end], at = end;

        for (; at > layout->first[layout->node[rank]] && rail[layout->order[at - 1]] > rail[rank];
             at--) {
            layout->order[at] = layout->order[at - 1];
            layout->position[layout->order[at]] = at;
        }
        layout->order[at] = rank;
        layout->position[rank] = at;
    }
}

/* Returns their count. */
static int number_domains(const sw_layout *layout, const int *domain, int *numbers)
{
    int count = 0;

    for (int at = 0; at < layout->size; at++) {
        int rank = layout->order[at], like = layout->first[layout->node[rank]];

        while (domain[layout->order[like]] != domain[rank])
            like++;
        numbers[rank] = like == at ? count++ : numbers[layout->order[like]];
    }
    return count;
}

sw_status sw_layout_divide(sw_layout *layout, const int *domain)
{
    if (!domain)
        return SW_OK;
    int *numbers = calloc((size_t)layout->size, sizeof *numbers);
    if (!numbers)
        return sw_fail_memory("the layout of ranks");

    int count = number_domains(layout, domain, numbers);
    sw_status status = SW_OK;
    if (count > layout->node_count) {
        layout->domains = calloc(1, sizeof *layout->domains);
        status = layout->domains ? sw_layout_init(layout->domains, layout->size, count, numbers)
                                 : sw_fail_memory("the layout of ranks");
    }
    free(numbers);
    return status;
}

void sw_layout_free(sw_layout *layout)
{
    if (layout->domains)
        free(layout->domains->node);
    free(layout->domains);
    free(layout->node);
    *layout = (sw_layout){ 0 };
}
