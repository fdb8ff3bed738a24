/* Collectives, send/receive and requests. Include <switchyard.h>, not this file.
 *
 * n is the number of ranks and r is this rank. Buffers are host memory, unless the call has
 * SW_CALL_STREAM. `send` and `recv` must be disjoint, or exactly in the in-place position that each
 * call states. A buffer of no elements, or one that this rank does not use, may be NULL. Ranks need
 * not agree on whether to work in place or whether to block. Every rank gets the same bits, and so
 * does a rerun. A buffer has at most 2^56 bytes. */
#ifndef SWITCHYARD_COLLECTIVES_H
#define SWITCHYARD_COLLECTIVES_H

#include "comm.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sw_request sw_request;
typedef struct sw_tiles sw_tiles;

enum {
    /* The caller is about to wait for the request, so no background thread is woken for it. This
     * is how to run a group: start each call so, then sw_wait_all. */
    SW_CALL_GROUPED = 1,
    /* Check the arguments and return. Nothing starts, and no request is made. */
    SW_CALL_CHECK_ONLY = 2,
    /* A stream call: the buffers are memory that the communicator's GPU can reach, and the call
     * runs in the order of sw_call_options.stream. It returns once it is enqueued, and leaves no
     * request; later errors show in sw_comm_error. A communicator's stream calls run in the order
     * in which they were made, whatever their streams. It needs sw_comm_attach_gpu.
     *
     * All ranks of a collective, and both ends of a message, must agree on this flag. They must
     * also agree on capturing a collective in a graph, and replay their graphs in the same order.
     *
     * With SW_CALL_GROUPED and a request, nothing is on the stream before sw_wait_all, which starts
     * the group so that its messages, communicators and ranks do not wait for each other. Each
     * stream that a communicator's calls name then waits for all of those calls, and they for it.
     *
     * A graph may be replayed for as long as its communicator lives. */
    SW_CALL_STREAM = 4,
    /* In a stream call, `scalar` is device memory, which is read when the call runs. */
    SW_CALL_DEVICE_SCALAR = 8,
    /* Run a stream call on the GPU's copy engines, with no kernel, so that it takes no SM from the
     * work beside it. SW_COPY_ENGINES=1 gives every stream call this flag.
     *
     * It serves sw_all_gather, sw_all_to_all out of place, and messages between two ranks. All
     * ranks of the call must pass the flag, be on one node, and reach each other by "nvlink". Every
     * send buffer must lie in a GPU window or be registered (sw_comm_register). Any other call runs
     * as it would without the flag. So does a captured one, and so do all later messages from one
     * rank to another once either has captured one.
     *
     * The calling thread waits until the other ranks' threads have made the call, but not for the
     * GPU. If that takes 1 s, or less after it has happened, all ranks launch kernels. A send holds
     * up its stream until its receive has run, whatever its size.
     *
     * Only a rank's own stream writes its buffers. Copies cannot be cancelled, so after a failure
     * they run without waiting for peers, and the error is reported when they have. A call that
     * other work holds up for 2 s more still writes its recv buffer when its stream reaches it. A
     * rank that had not yet read the data of one that fails or aborts gets an error too. */
    SW_CALL_COPY_ENGINES = 16,
};

typedef struct {
    size_t size;
    /* If set, the call returns at once and advances in the background. The caller leaves its
     * buffers alone until sw_test or sw_wait has ended the request. Count arrays and the scalar
     * are copied. *request is NULL after an error. */
    sw_request **request;
    const void *scalar; /* for SW_PREMUL_SUM: one element of the call's type */
    uint64_t flags;     /* SW_CALL_* */
    void *stream; /* for SW_CALL_STREAM: a CUstream or cudaStream_t; NULL is the default one */
    sw_tiles *send_tiles, *recv_tiles; /* see fusion.h */
    /* With SW_CALL_CHECK_ONLY, a collective of this file stores its predicted time here. */
    uint64_t *predicted_ns;
} sw_call_options;

/* recv = the reduction of every rank's send. In place: send == recv. */
SW_API sw_status sw_all_reduce(sw_comm *comm, const void *send, void *recv, size_t count,
                               sw_type type, sw_op op, const sw_call_options *options);

/* As sw_all_reduce, but only the root has a recv. */
SW_API sw_status sw_reduce(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                           sw_op op, int root, const sw_call_options *options);

/* Every recv = the root's send. Only the root has a send. In place: send == recv. */
SW_API sw_status sw_broadcast(sw_comm *comm, const void *send, void *recv, size_t count,
                              sw_type type, int root, const sw_call_options *options);

/* send holds n blocks of `count`; recv = the reduction of every rank's block r.
 * In place: recv == block r of send. */
SW_API sw_status sw_reduce_scatter(sw_comm *comm, const void *send, void *recv, size_t count,
                                   sw_type type, sw_op op, const sw_call_options *options);

/* The same with packed blocks of counts[0] ... counts[n-1], equal lists on all ranks. */
SW_API sw_status sw_reduce_scatter_v(sw_comm *comm, const void *send, void *recv,
                                     const size_t *counts, sw_type type, sw_op op,
                                     const sw_call_options *options);

/* recv holds n blocks of `count`; block i = rank i's send. In place: send == block r of recv. */
SW_API sw_status sw_all_gather(sw_comm *comm, const void *send, void *recv, size_t count,
                               sw_type type, const sw_call_options *options);

/* The same with packed blocks of counts[0] ... counts[n-1], equal lists on all ranks. */
SW_API sw_status sw_all_gather_v(sw_comm *comm, const void *send, void *recv, const size_t *counts,
                                 sw_type type, const sw_call_options *options);

/* Both buffers hold n blocks of `count`; block i of recv = block r of rank i's send.
 * In place: send == recv. */
SW_API sw_status sw_all_to_all(sw_comm *comm, const void *send, void *recv, size_t count,
                               sw_type type, const sw_call_options *options);

/* The same with a count and an offset, in elements, for each block. NULL offsets mean packed
 * blocks. Rank i's send_counts[j] must equal rank j's recv_counts[i]. Receive blocks must not
 * overlap. In place: send == recv, with the same counts and offsets on both sides. */
SW_API sw_status sw_all_to_all_v(sw_comm *comm, const void *send, const size_t *send_counts,
                                 const size_t *send_offsets, void *recv, const size_t *recv_counts,
                                 const size_t *recv_offsets, sw_type type,
                                 const sw_call_options *options);

/* As sw_all_gather, but only the root has a recv. */
SW_API sw_status sw_gather(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                           int root, const sw_call_options *options);

/* recv = block r of the root's send. In place, at the root: recv == block r of send. */
SW_API sw_status sw_scatter(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                            int root, const sw_call_options *options);

/* No rank finishes it before every rank has started it. */
SW_API sw_status sw_barrier(sw_comm *comm, const sw_call_options *options);

#define SW_ANY_SOURCE (-1)

/* Send `size` bytes to `peer`, which may be this rank. A tag is 0 or more. Messages with the same
 * peer and tag are matched in the order in which they were started. They are not ordered against
 * other messages, or against collectives.
 *
 * A send may finish before its receive starts: the receiver buffers up to 64 MiB of such messages
 * for each communicator, even while it makes no call. The first message above 16 KiB is buffered
 * only after its send has waited 0.1 s. Beyond the limit a send waits for its receive, and after a
 * second logs why. If ranks block in sends to each other for 0.1 s, the limit rises to 256 MiB for
 * messages above 16 KiB.
 *
 * On streams, messages between two ranks are matched by order alone, so their tags must be equal,
 * and SW_ANY_SOURCE is refused. A send may block its stream until its receive runs: put calls that
 * depend on each other, such as a send to this rank and its receive, in one group. */
SW_API sw_status sw_send(sw_comm *comm, const void *send, size_t size, int peer, int tag,
                         const sw_call_options *options);

/* Receive a message of exactly `size` bytes with this tag from `peer` or SW_ANY_SOURCE. If `source`
 * is set, it holds the sender's rank once the call or its request has ended. A message of another
 * size writes nothing and ends the communicator with SW_ERR_USAGE.
 *
 * A host receive may stay posted indefinitely: until it is matched, tested or waited for,
 * SW_TIMEOUT does not apply to it and its peer may leave. */
SW_API sw_status sw_recv(sw_comm *comm, void *recv, size_t size, int peer, int tag, int *source,
                         const sw_call_options *options);

/* Wait until the request has ended, free it, set *request to NULL and return the call's status.
 * A NULL *request succeeds. */
SW_API sw_status sw_wait(sw_request **request);

/* As sw_wait for each request, advancing all of them together, so that no order of starting them
 * can deadlock. They may belong to several communicators, or to several ranks of one. Returns the
 * first error. */
SW_API sw_status sw_wait_all(sw_request **requests, size_t count);

/* Set *done to 0 and return SW_OK, or set it to 1 and act as sw_wait. It waits for no
 * request. It does launch grouped stream calls, which may map slots first (see gpu.h). */
SW_API sw_status sw_test(sw_request **request, int *done);

/* If the request is a host receive that is not matched yet, end it and set *cancelled to 1. Waiting
 * for it then frees it and gives SW_ERR_ABORTED; its buffer is untouched, and the communicator
 * stays usable. Any other request, or NULL, is left to run, and *cancelled is 0. No other thread
 * may be testing it or waiting for it. */
SW_API sw_status sw_cancel(sw_request *request, int *cancelled);

#ifdef __cplusplus
}
#endif

#endif
