/* The public send and receive. */
#include "comm/comm.h"
#include "core/arguments.h"

static sw_status start(const char *name, sw_comm *comm, const sw_transfer *transfer,
                       const sw_call_options *options)
{
    sw_options opts;
    sw_status status = sw_check_start(name, sw_group_of(comm), options, &opts);

    if (!status && (transfer->is_send || transfer->peer != SW_ANY_SOURCE))
        status = sw_check_rank(name, &comm->group.fabric, "peer", transfer->peer);
    if (!status && transfer->tag < 0)
        status = sw_fail(SW_ERR_ARGUMENT, "%s: tag %d is negative", name, transfer->tag);
    if (!status)
        status = sw_check_buffer(name, transfer->is_send ? "send" : "recv", transfer->buffer,
                                 transfer->size);
    if (status)
        return status;
    /* An empty message to itself is how the NCCL library flushes a stream. */
    bool counts = !(opts.flags & SW_CALL_CHECK_ONLY) &&
                  (transfer->size || transfer->peer != comm->group.fabric.rank);
    sw_served *served = comm->group.served;
    if (!(status = sw_comm_transfer(comm, transfer, &opts)) && counts)
        sw_served_add(served, opts.flags & SW_CALL_STREAM,
                      transfer->is_send ? SW_SERVED_SEND : SW_SERVED_RECV, 1);
    return status;
}

sw_status sw_send(sw_comm *comm, const void *send, size_t size, int peer, int tag,
                  const sw_call_options *options)
{
    sw_transfer transfer = {
        .is_send = true, .peer = peer, .tag = tag, .buffer = (char *)send, .size = size
    };

    return start(__func__, comm, &transfer, options);
}

sw_status sw_recv(sw_comm *comm, void *recv, size_t size, int peer, int tag, int *source,
                  const sw_call_options *options)
{
    sw_transfer transfer = {
        .peer = peer, .tag = tag, .buffer = recv, .size = size, .source = source
    };

    return start(__func__, comm, &transfer, options);
}
