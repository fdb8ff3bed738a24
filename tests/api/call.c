/* Starts the collective that a `call` describes. */
#include "call.h"

const char *call_name(call_kind kind)
{
    static const char *const names[NUM_KINDS] = {
        "all_reduce",   "reduce",     "reduce_scatter", "reduce_scatter_v",
        "broadcast",    "all_gather", "all_gather_v",   "all_to_all",
        "all_to_all_v", "gather",     "scatter",        "barrier",
    };
    return names[kind];
}

sw_status call_start(sw_comm *comm, const call *c, const sw_call_options *options)
{
    switch (c->kind) {
    case ALL_REDUCE:
        return sw_all_reduce(comm, c->send, c->recv, c->count, c->type, c->op, options);
    case REDUCE:
        return sw_reduce(comm, c->send, c->recv, c->count, c->type, c->op, c->root, options);
    case REDUCE_SCATTER:
        return sw_reduce_scatter(comm, c->send, c->recv, c->count, c->type, c->op, options);
    case REDUCE_SCATTER_V:
        return sw_reduce_scatter_v(comm, c->send, c->recv, c->counts, c->type, c->op, options);
    case BROADCAST:
        return sw_broadcast(comm, c->send, c->recv, c->count, c->type, c->root, options);
    case ALL_GATHER:
        return sw_all_gather(comm, c->send, c->recv, c->count, c->type, options);
    case ALL_GATHER_V:
        return sw_all_gather_v(comm, c->send, c->recv, c->counts, c->type, options);
    case ALL_TO_ALL:
        return sw_all_to_all(comm, c->send, c->recv, c->count, c->type, options);
    case ALL_TO_ALL_V:
        return sw_all_to_all_v(comm, c->send, c->counts, c->send_offsets, c->recv, c->recv_counts,
                               c->recv_offsets, c->type, options);
    case GATHER:
        return sw_gather(comm, c->send, c->recv, c->count, c->type, c->root, options);
    case SCATTER:
        return sw_scatter(comm, c->send, c->recv, c->count, c->type, c->root, options);
    default:
        return sw_barrier(comm, options);
    }
}
