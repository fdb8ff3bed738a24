/* Requests: calls in progress, and lists of them. */
#ifndef SW_CORE_REQUEST_H
#define SW_CORE_REQUEST_H

#include "core/call.h"
#include "core/transfer.h"

typedef struct sw_rank_group sw_rank_group;

/* What carries a stream call. SW_ROUTE_WANTED stands for the copy engines until the ranks decide.
 */
typedef enum { SW_ROUTE_KERNEL, SW_ROUTE_WANTED, SW_ROUTE_COPIES } sw_route;

/* A call in progress. A blocking call has one on its stack. */
struct sw_request {
    union {
        sw_transfer transfer; /* first, so that a finished transfer can be cast to its request */
        sw_call call;
    };
    sw_rank_group *group;
    sw_request *next, *previous;
    /* The waiting thread's own: the next that it waits for on this communicator, and in the first
     * of those, the first on the next communicator. */
    sw_request *next_awaited, *next_comm;
    bool is_collective;
    bool cancelled;
    bool in_background;
    bool on_stream; /* it ends when it has been launched */

    sw_route route;
    void *stream;
    sw_header signature; /* of a stream call, once it has its number */
    uint64_t start_ns;   /* of a transfer or a stream call, if there is a trace */
    sw_status status;
    atomic_bool done; /* its release store is the last access by whoever ends the request */
    sw_extent extents[];
};

typedef struct {
    sw_request *first, *last;
} sw_requests;

static inline void sw_requests_append(sw_requests *list, sw_request *request)
{
    request->next = NULL;
    request->previous = list->last;
    *(list->last ? &list->last->next : &list->first) = request;
    list->last = request;
}

/* A request with its own copy of the call, or NULL. */
sw_request *sw_request_for(const sw_fabric *fabric, const sw_call *call);

/* End a request that is in no list. Whoever waits for it may then free it. */
void sw_request_end(sw_request *request, sw_status status);

static inline bool sw_request_awaits_launch(sw_request *request)
{
    return request && request->on_stream &&
           !atomic_load_explicit(&request->done, memory_order_acquire);
}

#endif
