/* From a group of sends and receives to a kernel's parameter. */
#include "gpu/kernels/executor.h"

#include "base/numbers.h"
#include "gpu/kernels/slot_sets.h"
#include "gpu/runtime/views.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A smaller message is staged, which takes one trip in place of three and lets its send end before
 * the receive. So are a group's sends beyond the last view. Neither has been tuned on a GPU. */
enum { SMALLEST_ZERO_COPY = 256 << 10, MOST_VIEWS = 1024 };

typedef struct {
    uint32_t end;
    const sw_transfer *transfer;
} entry;

/* The lists, while they are written. Each has room for the whole group. */
typedef struct {
    sw_gpu_staging *staging;
    sw_gpu_message_call call;
    sw_gpu_message *messages;
    sw_gpu_queue *queues;
    sw_gpu_copy *copies;
    sw_gpu *gpu;
    sw_gpu_view *views;
    uint32_t message_count, view_count;
    uint64_t largest_chunk, copied_chunks;
} draft;

/* A radix sort, which keeps the order of each end's messages. `spare` has as much room again.
 * Returns which of the two holds the result. */
static entry *sort_by_end(entry *entries, entry *spare, size_t count)
{
    enum { BITS = 6, DIGITS = 1 << BITS };
    uint32_t differing = 0;

    for (size_t i = 1; i < count; i++)
        differing |= entries[i].end ^ entries->end;
    for (unsigned shift = 0; differing >> shift; shift += BITS) {
        size_t starts[DIGITS + 1] = { 0 };
        entry *sorted = spare;

        for (size_t i = 0; i < count; i++)
            starts[(entries[i].end >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            sorted[starts[(entries[i].end >> shift) % DIGITS]++] = entries[i];
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* The shape that asks most of the launch, whichever the kernel takes. */
static const sw_gpu_staging_shape *largest_shape(const draft *d)
{
    return d->staging->large_shape ? d->staging->large_shape : &d->staging->shape;
}

/* Both ends work it out from the size alone. Returns how many stripes the message uses. */
static uint64_t cut(draft *d, const sw_gpu_staging_shape *shape, uint64_t size, uint16_t *units)
{
    uint64_t chunk_size = sw_gpu_chunk_size(shape, size, shape->slot_size);

    *units = (uint16_t)(chunk_size / SW_GPU_CHUNK_UNIT);
    d->largest_chunk = sw_max(d->largest_chunk, sw_min(size, chunk_size));
    return sw_min(sw_max(1, sw_divide_up(size, chunk_size)), shape->stripes);
}

sw_gpu_view sw_gpu_view_of_send(sw_gpu *gpu, const sw_transfer *send)
{
    return send->size < SMALLEST_ZERO_COPY ? (sw_gpu_view){ 0 }
                                           : sw_gpu_find_view(gpu, send->buffer, send->size);
}

static uint32_t add_view(draft *d, const sw_transfer *transfer)
{
    if (!transfer->is_send || d->view_count == MOST_VIEWS)
        return 0;
    d->views[d->view_count] = sw_gpu_view_of_send(d->gpu, transfer);
    return d->views[d->view_count].entry ? ++d->view_count : 0;
}

static void add_queue(draft *d, const entry *entries, size_t count)
{
    sw_gpu_queue *queue = &d->queues[d->call.queue_count++];
    uint64_t stripes = 0;

    *queue = (sw_gpu_queue){ entries->end, d->call.item_count, d->message_count,
                             d->message_count + (uint32_t)count };
    for (size_t i = 0; i < count; i++) {
        const sw_transfer *transfer = entries[i].transfer;
        sw_gpu_message *message = &d->messages[d->message_count++];

        *message =
            (sw_gpu_message){ transfer->buffer, transfer->size, .tag = (uint32_t)transfer->tag };
        stripes =
            sw_max(stripes, cut(d, &d->staging->shape, transfer->size, &message->small_chunk));
        stripes = sw_max(stripes, cut(d, largest_shape(d), transfer->size, &message->large_chunk));
        message->view = add_view(d, transfer);
        message->pair = d->staging->pair_numbers ? d->staging->pair_numbers[transfer->peer] : 0;
        message->is_large = message->pair && !sw_channel_holds(&d->staging->shape, transfer->size);
        if (message->is_large)
            stripes = d->call.large_stripes;
    }
    d->call.item_count += (uint32_t)stripes;
}

/* The sends to this rank itself come first, then the receives. */
static sw_status add_copies(draft *d, const entry *entries, size_t sends, size_t count)
{
    int rank = d->staging->job_rank;

    if (2 * sends != count)
        return sw_fail(SW_ERR_USAGE,
                       "on a stream, rank %d's sends to itself must be in one group with their "
                       "receives, but this one has %zu and %zu",
                       rank, sends, count - sends);
    for (size_t i = 0; i < sends; i++) {
        const sw_transfer *send = entries[i].transfer, *recv = entries[sends + i].transfer;
        uint16_t units;

        if (send->size != recv->size || send->tag != recv->tag)
            return sw_fail(SW_ERR_USAGE,
                           "rank %d sent itself %" PRIu64
                           " bytes with tag %d, but expected %" PRIu64 " with tag %d",
                           rank, send->size, send->tag, recv->size, recv->tag);
        if (send->size && send->buffer != recv->buffer) {
            d->copies[d->call.copy_count++] =
                (sw_gpu_copy){ recv->buffer, send->buffer, send->size };
            d->copied_chunks =
                sw_max(d->copied_chunks, cut(d, largest_shape(d), send->size, &units));
        }
    }
    return SW_OK;
}

static size_t run_of(const entry *entries, size_t count, uint32_t end)
{
    size_t length = 0;

    while (length < count && entries[length].end == end)
        length++;
    return length;
}

static sw_status add_all(draft *d, const entry *entries, size_t count)
{
    sw_status status = SW_OK;

    for (size_t at = 0, length; at < count && !status; at += length) {
        uint32_t end = entries[at].end;

        if (SW_GPU_PEER_OF(end) != d->staging->device.rank) {
            length = run_of(entries + at, count - at, end);
            add_queue(d, entries + at, length);
            continue;
        }
        size_t sends = run_of(entries + at, count - at, end & ~1U);
        length = sends + run_of(entries + at + sends, count - at - sends, end | 1);
        status = add_copies(d, entries + at, sends, length);
    }
    return status;
}

/* The lists are moved together first. */
static sw_status launch_draft(draft *d, void *stream, unsigned max_blocks)
{
    sw_gpu_message_call *call = &d->call;
    char *args = (char *)d->messages;
    uint64_t work = sw_max(1, call->item_count + d->copied_chunks);
    sw_launch launch = { d->staging->message_kernel,
                         (unsigned)sw_min(sw_min(work, largest_shape(d)->stripes), max_blocks),
                         .parameters = call };

    launch.threads =
        sw_gpu_threads_for(sw_divide_up(work, sw_max(launch.blocks, 1)), d->largest_chunk);
    call->queues_at = d->message_count * (uint32_t)sizeof *d->messages;
    call->copies_at = call->queues_at + call->queue_count * (uint32_t)sizeof *d->queues;
    call->views_at = call->copies_at + call->copy_count * (uint32_t)sizeof *d->copies;
    memmove(args + call->queues_at, d->queues, call->queue_count * sizeof *d->queues);
    memmove(args + call->copies_at, d->copies, call->copy_count * sizeof *d->copies);
    memmove(args + call->views_at, d->views, d->view_count * sizeof *d->views);
    sw_status status =
        sw_gpu_write_args(d->staging, SW_ARGS_OF_MESSAGES, stream, args,
                          call->views_at + d->view_count * sizeof *d->views, &call->args);
    return status ? status : sw_launch_kernel(stream, &launch);
}

/* The kernel's offsets have 32 bits. A copy takes less room than its two messages would. */
sw_status sw_gpu_reserve_messages(sw_gpu_staging *staging, size_t count)
{
    enum { MOST_MESSAGES = 100000000 };
    uint64_t queues = sw_min(count, 2 * (uint64_t)staging->ranks);
    char *overflow;

    if (count > MOST_MESSAGES)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "a group has %zu sends and receives on a stream, and the limit is %d", count,
                       MOST_MESSAGES);
    return sw_gpu_reserve_args(staging, SW_ARGS_OF_MESSAGES,
                               count * sizeof(sw_gpu_message) + queues * sizeof(sw_gpu_queue) +
                                   sw_min(count, MOST_VIEWS) * sizeof(sw_gpu_view),
                               &overflow);
}

sw_status sw_gpu_run_messages(sw_gpu *gpu, sw_gpu_staging *staging,
                              const sw_transfer *const *transfers, size_t count, void *stream,
                              unsigned max_blocks)
{
    draft d = { staging, { staging->device, staging->large_channels, staging->pairs } };
    entry *entries = malloc(count * (2 * sizeof *entries + sizeof *d.messages + sizeof *d.queues +
                                     sizeof *d.copies + sizeof *d.views));

    if (!entries)
        return sw_fail_memory("a group of messages");
    d.messages = (sw_gpu_message *)(entries + 2 * count);
    d.queues = (sw_gpu_queue *)(d.messages + count);
    d.copies = (sw_gpu_copy *)(void *)(d.queues + count);
    d.views = (sw_gpu_view *)(d.copies + count);
    d.gpu = gpu;
    d.call.large_stripes = largest_shape(&d)->stripes;
    d.call.large_slot_size = (uint32_t)largest_shape(&d)->slot_size;
    for (size_t i = 0; i < count; i++)
        entries[i] = (entry){ (uint32_t)SW_GPU_END(transfers[i]->peer, SW_GPU_MESSAGE_CHANNEL,
                                                   !transfers[i]->is_send),
                              transfers[i] };
    sw_status status = add_all(&d, sort_by_end(entries, entries + count, count), count);
    if (!status)
        status = launch_draft(&d, stream, max_blocks);
    free(entries);
    return status;
}
