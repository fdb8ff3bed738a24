/* The ranks of a job, grouped by node. */
#ifndef SW_TOPOLOGY_LAYOUT_H
#define SW_TOPOLOGY_LAYOUT_H

#include "base/status.h"

typedef struct {
    int size, node_count;
    int smallest, largest; /* ranks on a node */
    int *node;             /* for each rank */
    int *order;            /* the ranks, by node and then by number */
    int *position;         /* for each rank, in `order` */
    int *first;            /* for each node and one more, the position of its first rank */
} sw_layout;

/* `node` is as in sw_topology, and is copied. After an error there is nothing to free. */
sw_status sw_layout_init(sw_layout *layout, int size, int node_count, const int *node);
void sw_layout_free(sw_layout *layout);

static inline int sw_node_size(const sw_layout *layout, int node)
{
    return layout->first[node + 1] - layout->first[node];
}

/* A node's rank number `index`, counting round and round from 0. */
static inline int sw_node_member(const sw_layout *layout, int node, int index)
{
    return layout->order[layout->first[node] + index % sw_node_size(layout, node)];
}

static inline int sw_index_in_node(const sw_layout *layout, int rank)
{
    return layout->position[rank] - layout->first[layout->node[rank]];
}

/* The rank that is `distance` places further in the order, which wraps. For distance >= -size. */
static inline int sw_rank_beside(const sw_layout *layout, int rank, int distance)
{
    return layout->order[(layout->position[rank] + distance + layout->size) % layout->size];
}

#endif
