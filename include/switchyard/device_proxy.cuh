/* A kernel's side of the way to peers whose memory is not mapped. Include device.cuh.
 *
 * Kernels post to a queue that the progress thread serves. Unless a NIC can write to the GPU, what
 * arrives lands in the window's host staging, and whoever waits for it copies it in.
 * So that thread makes no CUDA call that a waiting kernel could hold up.
 */
#ifndef SWITCHYARD_DEVICE_PROXY_CUH
#define SWITCHYARD_DEVICE_PROXY_CUH

#include "device_group.cuh"
#include "device_spin.cuh"

#define SW_DEVICE_NONE UINT64_MAX

/* Wait until the first `count` work requests are finished. The host names the peer that holds them
 * up. */
SW_DEVICE bool sw_proxy_await(sw_device_comm *comm, uint64_t count)
{
    sw_device_spin spin(comm);
    uint64_t finished = sw_load_acquire<SW_SCOPE_GPU>(&comm->finished);

    if (finished >= count)
        return true;
    /* Pairs with the host's release, after its last reading of the work requests and their sources.
     */
    while ((finished = sw_load_acquire(&comm->queue->finished)) < count)
        if (!spin.again(-1, SW_DEVICE_PROXY))
            return false;
    sw_store_release<SW_SCOPE_GPU>(&comm->finished,
                                   finished); /* a lower value may win, which is harmless */
    return true;
}

/* A sequence number whose work request is free, or SW_DEVICE_NONE. */
SW_DEVICE uint64_t sw_proxy_reserve(sw_device_comm *comm)
{
    uint64_t sequence = sw_atomic_add<SW_SCOPE_GPU>(&comm->next_sequence, 1);

    return sequence < SW_DEVICE_QUEUE_DEPTH ||
                   sw_proxy_await(comm, sequence - SW_DEVICE_QUEUE_DEPTH + 1)
               ? sequence
               : SW_DEVICE_NONE;
}

/* One work request. With `in_place` the NIC reads the source, or it is in the peer's host staging
 * already. Otherwise it fits a bounce buffer. */
template <sw_group G>
SW_DEVICE bool sw_proxy_post(sw_device_window *window, int peer, uint64_t offset,
                             const char *source, uint64_t size, uint32_t index, bool in_place)
{
    sw_device_comm *comm = window->comm;
    bool first = sw_group_index<G>() == 0;
    uint64_t sequence = sw_group_share<G>(first ? sw_proxy_reserve(comm) : 0);

    if (sequence == SW_DEVICE_NONE)
        return false;
    if (size && !in_place) {
        sw_group_copy<G>(comm->queue->bounces[sequence % SW_DEVICE_QUEUE_DEPTH], source, size);
        sw_group_barrier<G>();
    }
    if (first) {
        sw_device_work_request *request = &comm->queue->requests[sequence % SW_DEVICE_QUEUE_DEPTH];

        request->source = in_place ? (uintptr_t)source : 0;
        request->offset = offset;
        request->size = size;
        request->window = window->id;
        request->index = index;
        request->peer = peer;
        sw_store_release(&request->ready, sequence + 1); /* pairs with the proxy's acquire */
    }
    return true;
}

template <sw_group G>
SW_DEVICE bool sw_proxy_put(sw_device_window *window, int peer, uint64_t offset, const char *source,
                            uint64_t size, uint32_t index)
{
    uint64_t start = (uintptr_t)source - (uintptr_t)window->data;
    bool in_place = size && window->peers[peer].flags & SW_DEVICE_NIC_READS &&
                    start <= window->data_size && size <= window->data_size - start;

    /* On the node the bytes go straight there, and the proxy only tells the peer. */
    if (size && window->peers[peer].flags & SW_DEVICE_SHARES_HOST) {
        char *to = window->host_stagings[peer] + offset;

        sw_group_barrier<G>();
        sw_group_copy<G>(to, source, size);
        source = to;
        in_place = true;
    }
    for (;;) {
        bool last = in_place || size <= SW_DEVICE_BOUNCE_SIZE;
        uint64_t piece = last ? size : (uint64_t)SW_DEVICE_BOUNCE_SIZE;

        if (!sw_proxy_post<G>(window, peer, offset, source, piece, last ? index : SW_NO_SIGNAL,
                              in_place))
            return false;
        if (last)
            return true;
        offset += piece;
        source += piece;
        size -= piece;
    }
}

/* Whether puts or signals from `source` are in the host staging, waiting for sw_device_receive. */
SW_DEVICE bool sw_device_pending(sw_device_window *window, int source)
{
    sw_device_peer *from = &window->peers[source];

    return from->completion_queue && sw_load_relaxed(&from->completion_queue->given) !=
                                         sw_load_acquire<SW_SCOPE_GPU>(&from->completions_taken);
}

/* Copy those into the window and raise their signals, unless other threads are at it. Returns
 * whether it did. Waits and tests call it themselves. */
template <sw_group G = SW_BLOCK>
SW_DEVICE bool sw_device_receive(sw_device_window *window, int source)
{
    sw_device_peer *from = &window->peers[source];
    bool first = sw_group_index<G>() == 0;
    uint64_t given = SW_DEVICE_NONE;

    /* The acquire pairs with the proxy's release, and covers the completions and the host staging.
     */
    if (first && sw_device_pending(window, source) && sw_device_try_lock(&from->completion_lock))
        given = sw_load_acquire(&from->completion_queue->given);
    if ((given = sw_group_share<G>(given)) == SW_DEVICE_NONE)
        return false;
    for (uint64_t at = from->completions_taken; at < given; at++) {
        sw_device_completion completion =
            from->completion_queue->completions[at % SW_DEVICE_COMPLETIONS];

        sw_group_copy<G>(completion.to, completion.from, completion.size);
        if (completion.index == SW_NO_SIGNAL)
            continue;
        sw_group_barrier<G>();
        if (first) /* pairs with the acquire in sw_device_peek */
            sw_store_release<SW_SCOPE_GPU>(&from->arrived[completion.index],
                                           from->arrived[completion.index] + 1);
    }
    sw_group_barrier<G>();
    if (first) {
        sw_store_release<SW_SCOPE_GPU>(&from->completions_taken, given);
        sw_store_release(&from->completion_queue->taken, given);
        sw_device_unlock(&from->completion_lock);
    }
    return true;
}

#endif
