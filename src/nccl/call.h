/* One collective, send or receive, on its way to the native interface. */
#ifndef SW_NCCL_CALL_H
#define SW_NCCL_CALL_H

#include "comm.h"

/* With a constant kind, each entry point folds to a few tests and one native call. */
#define SHIM_INLINE static inline __attribute__((always_inline))

typedef enum {
    SHIM_ALL_REDUCE,
    SHIM_REDUCE,
    SHIM_BROADCAST,
    SHIM_REDUCE_SCATTER,
    SHIM_ALL_GATHER,
    SHIM_GATHER,
    SHIM_SCATTER,
    SHIM_ALL_TO_ALL,
    SHIM_SEND,
    SHIM_RECV,
} shim_call_kind;

typedef struct {
    const char *caller;
    shim_call_kind kind;
    const void *send;
    void *recv;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op; /* ncclSum for calls that have none */
    int peer;       /* or the root */
    shim_comm *comm;
    cudaStream_t stream;
} shim_call;

/* A call whose arguments the shim has checked. It holds a copy of its operator, which may be
 * destroyed.
 */
typedef struct {
    shim_call call;
    shim_handle premul; /* if call.op is a created operator */
    bool on_stream, copy_engines;
    cudaEvent_t launched; /* to record before it, or NULL */
} shim_checked_call;

/* The number of reasons why some thread may not call straight through: one for each open group,
 * and one once a GPU has been found. It spares the common call a thread-local lookup, which is slow
 * in a library that can be opened with dlopen. Accesses are relaxed: a thread needs to see only its
 * own group, and the GPU is found before a communicator that has it is handed out. */
extern __attribute__((visibility("hidden"))) atomic_uint shim_slow_path;

/* Check what the native interface cannot. */
ncclResult_t shim_call_check(const shim_call *call, const ncclCollConfig_t *config,
                             shim_checked_call *checked);

/* Make the native call. The caller may set the flags, request and prediction in `options`. */
ncclResult_t shim_call_start(const shim_checked_call *checked, sw_call_options options);

SHIM_INLINE bool shim_is_message(const shim_call *call)
{
    return call->kind == SHIM_SEND || call->kind == SHIM_RECV;
}

SHIM_INLINE bool shim_is_to_self(const shim_call *call)
{
    return shim_is_message(call) && call->peer == sw_comm_rank(call->comm->native);
}

/* Whether a call needs nothing from the shim: no group, check, lookup or special case. */
SHIM_INLINE bool shim_call_is_plain(const shim_call *call)
{
    shim_comm *comm = call->comm;

    return atomic_load_explicit(&shim_slow_path, memory_order_relaxed) == 0 && comm &&
           comm->state == SHIM_READY && call->count > 0 && (unsigned)call->type < ncclNumTypes &&
           (unsigned)call->op < ncclNumOps &&
           (!shim_is_message(call) || (call->count <= SIZE_MAX / sizeof(uint64_t) &&
                                       call->peer >= 0 && !shim_is_to_self(call)));
}

SHIM_INLINE sw_status shim_call_native(const shim_call *c, sw_op op, const sw_call_options *options)
{
    sw_comm *comm = c->comm->native;
    sw_type type = (sw_type)c->type;

    switch (c->kind) {
    case SHIM_ALL_REDUCE:
        return sw_all_reduce(comm, c->send, c->recv, c->count, type, op, options);
    case SHIM_REDUCE:
        return sw_reduce(comm, c->send, c->recv, c->count, type, op, c->peer, options);
    case SHIM_BROADCAST:
        return sw_broadcast(comm, c->send, c->recv, c->count, type, c->peer, options);
    case SHIM_REDUCE_SCATTER:
        return sw_reduce_scatter(comm, c->send, c->recv, c->count, type, op, options);
    case SHIM_ALL_GATHER:
        return sw_all_gather(comm, c->send, c->recv, c->count, type, options);
    case SHIM_GATHER:
        return sw_gather(comm, c->send, c->recv, c->count, type, c->peer, options);
    case SHIM_SCATTER:
        return sw_scatter(comm, c->send, c->recv, c->count, type, c->peer, options);
    case SHIM_ALL_TO_ALL:
        return sw_all_to_all(comm, c->send, c->recv, c->count, type, options);
    case SHIM_SEND:
        return sw_send(comm, c->send, c->count * sw_type_size(type), c->peer, 0, options);
    default:
        return sw_recv(comm, c->recv, c->count * sw_type_size(type), c->peer, 0, NULL, options);
    }
}

#endif
