/* Many puts under one signal: pages, strided arrays, and pieces for several peers. */
#include "comm/comm.h"

#include "base/numbers.h"
#include "core/windows.h"

#include <stdlib.h>

/* A list of pieces, which are computed as they are needed. */
typedef struct batch batch;
struct batch {
    const char *name;
    sw_window *window;
    size_t count;
    /* False if its arithmetic overflows. */
    bool (*piece_at)(const batch *b, size_t i, sw_piece *piece);
    sw_piece first; /* the peer, and where both sides start */
    const void *shape;
};

static sw_status check_piece(const batch *b, size_t i, uint32_t index)
{
    sw_piece piece;
    sw_status status =
        b->piece_at(b, i, &piece)
            ? sw_check_put(b->name, b->window, false, &piece, index, true)
            : sw_fail(SW_ERR_ARGUMENT, "%s: an offset overflows the address space", b->name);

    return status ? sw_fail(status, "%s (in piece %zu)", sw_last_error(), i) : SW_OK;
}

static bool follows(const sw_piece *run, const sw_piece *next)
{
    return next->peer == run->peer && next->offset == run->offset + run->size &&
           (uintptr_t)next->source == (uintptr_t)run->source + run->size;
}

/* Pieces that follow each other on both sides become one put, and puts leave in groups. */
static sw_status send_pieces(sw_rank_group *group, const batch *b)
{
    enum { GROUP = 32 };
    sw_status status = SW_OK;

    for (size_t i = 0; i < b->count && !status && !(status = sw_group_enter(group));) {
        sw_piece run, next;

        b->piece_at(b, i++, &next);
        for (int puts = 0; !status; puts++) {
            bool more = false;

            for (run = next; i < b->count && b->piece_at(b, i, &next); i++) {
                if ((more = !follows(&run, &next)))
                    break;
                run.size += next.size;
            }
            if (run.size)
                status = sw_window_queue(b->window, run.peer, run.offset, run.source, run.size);
            if (!more || next.peer != run.peer || puts + 1 == GROUP)
                break;
            i++;
        }
        status =
            sw_put_and_leave(b->name, b->window, &(sw_piece){ run.peer }, SW_NO_SIGNAL, status);
    }
    return status;
}

/* Then signal each peer of `targets` once. The lock is let go in between, when another thread may
 * abort, so the window is touched only after the communicator has been entered. */
static sw_status send_all(const batch *b, const sw_piece *targets, size_t count, uint32_t index)
{
    sw_rank_group *group = sw_fabric_group(b->window->fabric);
    bool *signalled = count > 1 ? calloc((size_t)group->fabric.size, sizeof *signalled) : NULL;

    if (count > 1 && !signalled)
        return sw_fail_memory("a list of peers");
    sw_group_retain(group);
    sw_status status = send_pieces(group, b);
    for (size_t i = 0; i < count && !status && index != SW_NO_SIGNAL; i++) {
        if (!(signalled && signalled[targets[i].peer]) && !(status = sw_group_enter(group)))
            status =
                sw_put_and_leave(b->name, b->window, &(sw_piece){ targets[i].peer }, index, SW_OK);
        if (signalled)
            signalled[targets[i].peer] = true;
    }
    sw_served_add(group->served, false, SW_SERVED_PUT, !status);
    sw_group_release(group);
    free(signalled);
    return status;
}

/* For a batch to one peer, whose pieces from `checked_from` on stand for all. */
static sw_status run(const batch *b, size_t checked_from, uint32_t index)
{
    sw_status status = sw_check_put(b->name, b->window, false, &b->first, index, true);

    for (size_t i = checked_from; i < b->count && !status; i++)
        status = check_piece(b, i, index);
    return status ? status : send_all(b, &b->first, 1, index);
}

static bool advance(size_t *place, size_t steps, size_t stride)
{
    return !__builtin_mul_overflow(steps, stride, &steps) &&
           !__builtin_add_overflow(*place, steps, place) && *place <= SW_LARGEST_SIZE;
}

/* A source that is NULL stays so, and is refused. */
static sw_piece piece_of(const batch *b, size_t offset, size_t source_offset, size_t size)
{
    return (sw_piece){ b->first.peer, offset,
                       b->first.source ? (const char *)b->first.source + source_offset : NULL,
                       size };
}

static bool page_at(const batch *b, size_t i, sw_piece *piece)
{
    const sw_pages *pages = b->shape;
    size_t offset = b->first.offset, source_offset = 0;
    bool fits =
        advance(&offset, pages->target_pages ? pages->target_pages[i] : i, pages->target_stride) &&
        advance(&source_offset, pages->source_pages ? pages->source_pages[i] : i,
                pages->source_stride);

    *piece = piece_of(b, offset, fits ? source_offset : 0, pages->page_size);
    return fits;
}

static sw_status read_shape(const char *name, void *ours, size_t size, const void *theirs)
{
    return theirs ? sw_read_options(ours, size, theirs, name)
                  : sw_fail(SW_ERR_ARGUMENT, "the %s is NULL", name);
}

sw_status sw_put_pages(sw_window *window, int peer, size_t offset, const void *source,
                       const sw_pages *pages, uint32_t index)
{
    sw_pages ours;
    sw_status status = read_shape("sw_pages", &ours, sizeof ours, pages);

    if (status)
        return status;
    ours.source_stride = ours.source_stride ? ours.source_stride : ours.page_size;
    ours.target_stride = ours.target_stride ? ours.target_stride : ours.page_size;
    batch b = {
        __func__, window, ours.page_size ? ours.count : 0, page_at, { peer, offset, source }, &ours
    };
    return run(&b, ours.source_pages || ours.target_pages ? 0 : b.count - 1, index);
}

static bool run_at(const batch *b, size_t i, sw_piece *piece)
{
    const sw_strides *strides = b->shape;
    size_t offset = b->first.offset, source_offset = 0;
    bool fits = true;

    for (size_t d = 0; d < strides->dimensions && fits; i /= strides->counts[d++])
        fits = advance(&offset, i % strides->counts[d], strides->target_strides[d]) &&
               advance(&source_offset, i % strides->counts[d], strides->source_strides[d]);
    *piece = piece_of(b, offset, fits ? source_offset : 0, strides->run_size);
    return fits;
}

sw_status sw_put_strided(sw_window *window, int peer, size_t offset, const void *source,
                         const sw_strides *strides, uint32_t index)
{
    sw_strides ours;
    sw_status status = read_shape("sw_strides", &ours, sizeof ours, strides);

    if (status)
        return status;
    if (ours.dimensions > 3)
        return sw_fail(SW_ERR_ARGUMENT, "sw_put_strided: dimensions is %zu; the limit is 3",
                       ours.dimensions);
    batch b = { __func__, window, ours.run_size != 0, run_at, { peer, offset, source }, &ours };
    for (size_t d = 0; d < ours.dimensions; d++)
        if (__builtin_mul_overflow(b.count, ours.counts[d], &b.count))
            return sw_fail(SW_ERR_ARGUMENT, "sw_put_strided: the product of the counts overflows");
    /* This also bounds the work, since runs that fit only by overlapping are refused. */
    size_t room = sw_window_size(window, peer);
    if (room && b.count > room / sw_max(ours.run_size, 1))
        return sw_fail(
            SW_ERR_ARGUMENT,
            "sw_put_strided: %zu runs of %zu bytes are out of range for the %zu bytes of rank %d",
            b.count, ours.run_size, room, peer);
    return run(&b, b.count - 1, index);
}

static bool listed_piece_at(const batch *b, size_t i, sw_piece *piece)
{
    *piece = ((const sw_piece *)b->shape)[i];
    return true;
}

sw_status sw_put_many(sw_window *window, const sw_piece *pieces, size_t count, uint32_t index)
{
    batch b = { __func__, window, count, listed_piece_at, .shape = pieces };
    sw_status status = sw_check_put(__func__, window, false, &(sw_piece){ 0 }, index, true);

    if (!status && count && !pieces)
        status = sw_fail(SW_ERR_ARGUMENT, "sw_put_many: pieces is NULL");
    for (size_t i = 0; i < count && !status; i++)
        status = check_piece(&b, i, index);
    return status ? status : send_all(&b, pieces, count, index);
}
