/* The proxy. */
#include "gpu/runtime/proxy.h"

#include "base/numbers.h"
#include "gpu/runtime/window.h"
#include "window/link.h"

enum { SIGNAL_PUT, SIGNAL_CREDIT };
enum { RING_SIZE = 128, PUTS_PER_CREDIT = RING_SIZE / 4 };

typedef struct {
    uint64_t offset, size;
    uint32_t window, index;
} put_header;

typedef struct {
    put_header from[RING_SIZE], to[RING_SIZE];
} header_rings;

static uint64_t rings_offset(int peer)
{
    /* The queue is pinned, so nothing else shares its last page. */
    return sw_round_up(sizeof(sw_device_queue), 64 << 10) + (uint64_t)peer * sizeof(header_rings);
}

uint64_t sw_proxy_area_size(int ranks)
{
    return rings_offset(ranks);
}

static header_rings *rings_of(const sw_proxy *proxy, int peer)
{
    return (header_rings *)(void *)(proxy->area->data + rings_offset(peer));
}

static uint64_t read_signal(const sw_proxy *proxy, int peer, int index)
{
    return sw_signal_read(sw_window_signals(proxy->area, peer) + index);
}

/* The GPU window that a put may go to, or NULL. */
static sw_gpu_window *find_target(const sw_fabric *fabric, const put_header *put, int rank)
{
    const sw_window *window = put->window <= SW_MAX_WINDOWS ? fabric->windows[put->window] : NULL;

    return window && window->gpu && (unsigned)rank < (unsigned)fabric->size &&
                   (put->index < window->signal_count || put->index == SW_NO_SIGNAL) &&
                   (!put->size || sw_fits(put->offset, put->size, window->gpu->parts[rank].size))
               ? window->gpu
               : NULL;
}

/* `source` is NULL if the kernel has written the bytes to the host staging itself. */
static sw_status put_staged(sw_proxy *proxy, sw_window *host_staging, int peer,
                            const put_header *put, const char *source)
{
    sw_proxy_peer *to = &proxy->peers[peer];

    if (to->sent >= read_signal(proxy, peer, SIGNAL_CREDIT) * PUTS_PER_CREDIT + RING_SIZE)
        return SW_BLOCKED;
    uint64_t slot = to->sent++ % RING_SIZE;
    put_header *completion = &rings_of(proxy, peer)->to[slot];
    sw_status status = put->size && source
                           ? sw_window_queue(host_staging, peer, put->offset, source, put->size)
                           : SW_OK;

    *completion = *put;
    return status
               ? status
               : sw_window_put(proxy->area, peer,
                               rings_offset(host_staging->fabric->rank) + slot * sizeof *completion,
                               completion, sizeof *completion, SIGNAL_PUT);
}

static sw_status start_request(sw_gpu *gpu, const sw_device_work_request *request, size_t slot)
{
    sw_proxy *proxy = gpu->proxy;
    put_header put = { request->offset, request->size, request->window, request->index };
    const sw_gpu_window *target = find_target(gpu->fabric, &put, request->peer);
    int peer = request->peer;

    if (!target || (!request->source && put.size > SW_DEVICE_BOUNCE_SIZE))
        return sw_fail(SW_ERR_USAGE, "a kernel of rank %d has used a window that is destroyed",
                       sw_job_rank(gpu->fabric, gpu->fabric->rank));
    const sw_gpu_window_state *state = target->state;
    const char *source = request->source ? sw_gpu_pointer(request->source)
                                         : ((sw_device_queue *)proxy->queue.host)->bounces[slot];

    proxy->readers[slot] = -1;
    /* As over NVLink, a peer that has left is missed only by those who wait for it. */
    if (gpu->fabric->links[peer].closed)
        return SW_OK;
    if (put.size && !state->host_staging->parts[peer].signals)
        proxy->readers[slot] = peer;
    return state->peers[peer].out == SW_PATH_GPUDIRECT
               ? sw_window_put(state->direct, peer, put.offset, source, put.size, put.index)
               : put_staged(proxy, state->host_staging, peer, &put,
                            request->source ? NULL : source);
}

static sw_device_work_request *next_request(const sw_proxy *proxy)
{
    sw_device_queue *queue = proxy->queue.host;
    sw_device_work_request *request = &queue->requests[proxy->started % SW_DEVICE_QUEUE_DEPTH];

    return SW_PINNED_LOAD(request->ready) == proxy->started + 1 ? request : NULL;
}

/* It ends, since kernels can post no more than a queue's worth before some work request is
 * finished. */
static sw_status start_requests(sw_gpu *gpu)
{
    sw_proxy *proxy = gpu->proxy;

    for (const sw_device_work_request *request; (request = next_request(proxy)); proxy->started++) {
        sw_status status = start_request(gpu, request, proxy->started % SW_DEVICE_QUEUE_DEPTH);

        if (status == SW_BLOCKED)
            proxy->blocker = request->peer;
        if (status)
            return status == SW_BLOCKED ? SW_OK : status;
    }
    return SW_OK;
}

static void finish_requests(sw_gpu *gpu)
{
    sw_proxy *proxy = gpu->proxy;
    uint64_t before = proxy->finished;

    for (; proxy->finished < proxy->started; proxy->finished++) {
        int peer = proxy->readers[proxy->finished % SW_DEVICE_QUEUE_DEPTH];

        if (peer >= 0 && !gpu->fabric->links[peer].closed &&
            sw_link_busy(&gpu->fabric->links[peer])) {
            proxy->blocker = peer;
            break;
        }
    }
    if (proxy->finished != before)
        SW_PINNED_STORE(((sw_device_queue *)proxy->queue.host)->finished, proxy->finished);
}

/* Consecutive ranges become one, which a kernel copies with fewer round trips. */
static sw_status keep_completion(sw_gpu *gpu, const sw_gpu_window *target, int peer,
                                 const put_header *put)
{
    sw_queue *kept = &sw_gpu_window_keeper(target, peer)->peers[peer].kept;
    sw_device_completion *last =
        kept->count ? sw_queue_at(kept, kept->count - 1, sizeof *last) : NULL;
    sw_device_completion completion = { .index = put->index, .window = put->window };

    if (put->size && !target->retired) {
        completion.to = target->parts[gpu->fabric->rank].data + put->offset;
        completion.from = (const char *)target->state->host_staging_data.device + put->offset;
        completion.size = put->size;
    }
    if (last && last->index == SW_NO_SIGNAL &&
        (!completion.size || (last->size && last->window == completion.window &&
                              last->to + last->size == completion.to))) {
        last->size += completion.size;
        last->index = put->index;
        return SW_OK;
    }
    if (!(last = sw_queue_push(kept, sizeof *last)))
        return sw_fail_memory("puts that no kernel has waited for");
    *last = completion;
    gpu->proxy->kept++;
    return SW_OK;
}

static sw_status receive_completions(sw_gpu *gpu, int peer, bool *moved)
{
    sw_proxy *proxy = gpu->proxy;
    sw_proxy_peer *from = &proxy->peers[peer];
    uint64_t arrived = read_signal(proxy, peer, SIGNAL_PUT);
    sw_status status = SW_OK;

    while (from->received < arrived && !status) {
        put_header put = rings_of(proxy, peer)->from[from->received++ % RING_SIZE];
        const sw_gpu_window *target = find_target(gpu->fabric, &put, gpu->fabric->rank);

        if (!target || target->state->peers[peer].in != SW_PATH_STAGED)
            return sw_fail(SW_ERR_REMOTE, "rank %d wrote outside GPU window %u",
                           sw_job_rank(gpu->fabric, peer), put.window);
        status = keep_completion(gpu, target, peer, &put);
        if (!status && from->received % PUTS_PER_CREDIT == 0)
            status = sw_window_put(proxy->area, peer, 0, NULL, 0, SIGNAL_CREDIT);
        *moved = true;
    }
    return status;
}

static void give_completions(sw_proxy *proxy, sw_gpu_window_state *state, int peer, bool *moved)
{
    sw_queue *kept = &state->peers[peer].kept;
    sw_device_completion_queue *completion_queue =
        (sw_device_completion_queue *)state->completion_queues.host + peer;
    uint64_t given = completion_queue->given,
             limit = SW_PINNED_LOAD(completion_queue->taken) + SW_DEVICE_COMPLETIONS;

    if (given == limit)
        return;
    for (; kept->count && given < limit; sw_queue_pop(kept)) {
        completion_queue->completions[given++ % SW_DEVICE_COMPLETIONS] =
            *(sw_device_completion *)sw_queue_at(kept, 0, sizeof(sw_device_completion));
        proxy->kept--;
        proxy->peers[peer].given++;
    }
    SW_PINNED_STORE(completion_queue->given, given);
    *moved = true;
}

static sw_status receive(sw_gpu *gpu, bool *moved)
{
    sw_proxy *proxy = gpu->proxy;
    sw_status status = SW_OK;

    for (int peer = 0; peer < gpu->fabric->size && !status; peer++)
        status = receive_completions(gpu, peer, moved);
    for (sw_gpu_window *window = gpu->windows; window && proxy->kept; window = window->next)
        for (int peer = 0; window->state->completion_queues.host && peer < gpu->fabric->size;
             peer++)
            if (window->state->peers[peer].kept.count)
                give_completions(proxy, window->state, peer, moved);
    return status;
}

static sw_status check_blocker(sw_gpu *gpu, bool advanced)
{
    sw_fabric *fabric = gpu->fabric;
    sw_proxy *proxy = gpu->proxy;
    int peer = proxy->blocker;
    uint64_t progress = peer >= 0 ? sw_link_acknowledged(&fabric->links[peer]) : 0;

    if (advanced || peer < 0 || progress != proxy->blocker_progress)
        sw_stall_end(fabric, &proxy->stall, 0);
    proxy->blocker_progress = progress;
    if (peer < 0)
        return SW_OK;
    sw_stall_note(fabric, &proxy->stall, peer, true);
    return sw_stall_is_suspect(fabric, &proxy->stall, peer)
               ? sw_stall_check(fabric, &proxy->stall, peer, true, "a kernel's put")
               : SW_OK;
}

sw_status sw_proxy_advance(sw_gpu *gpu, bool *moved)
{
    sw_proxy *proxy = gpu->proxy;
    uint64_t started = proxy->started, finished = proxy->finished;

    proxy->blocker = -1;
    sw_status status = start_requests(gpu);
    if (status)
        return status;
    finish_requests(gpu);
    *moved |= proxy->started != started || proxy->finished != finished;
    status = receive(gpu, moved);
    return status ? status : check_blocker(gpu, proxy->finished != finished);
}

bool sw_gpu_has_sent_all(const sw_gpu *gpu)
{
    const sw_proxy *proxy = gpu ? gpu->proxy : NULL;

    return !proxy || (proxy->finished == proxy->started && !next_request(proxy));
}
