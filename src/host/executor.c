/* The steps of a running call. */
#include "host/executor.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "core/tiles.h"

#include <inttypes.h>

/* After so many chunks, the caller looks at its lock, its errors and its other work. */
enum { CHUNKS_PER_ADVANCE = 4 };
enum { CHUNKS_PER_SAMPLE = 8 }; /* see copy_and_refill */

/* Where a lane is. */
typedef struct {
    sw_executor *executor;
    int lane;
    uint64_t chunk;
    /* Where chunks are cut into blocks, of this chunk. The block size is 0 otherwise. */
    uint64_t block_size, chunk_size;
    uint64_t start; /* of this chunk, in the message or in each block */
    bool spin;
} place;

static inline place place_of(sw_executor *executor, int lane, uint64_t chunk, bool spin)
{
    const sw_schedule *schedule = &executor->schedule;
    place at = { executor, lane, chunk, .start = chunk * schedule->chunk_size, .spin = spin };

    if (schedule->cuts_chunks) {
        bool last = chunk + 1 == schedule->chunk_count;
        uint64_t blocks = (uint64_t)schedule->plan->block_count;

        at.start *= blocks;
        at.block_size = last ? schedule->last_block_size : schedule->chunk_size;
        at.chunk_size = last ? schedule->size - at.start : schedule->chunk_size * blocks;
    }
    return at;
}

static inline sw_extent extent_of(const place *at, sw_slice slice)
{
    const sw_call *call = at->executor->call;
    int side = slice.buffer == SW_OUTPUT;

    if (at->block_size) {
        uint64_t begin = sw_min((uint64_t)slice.block * at->block_size, at->chunk_size);
        uint64_t end =
            sw_min((uint64_t)(slice.block + slice.span) * at->block_size, at->chunk_size);

        return (sw_extent){ at->start + begin, end - begin };
    }
    sw_extent block = call->extents[side]
                          ? call->extents[side][slice.block]
                          : (sw_extent){ (uint64_t)slice.block * call->strides[side], call->size };
    uint64_t rest = block.size - sw_min(at->start, block.size);
    return (sw_extent){ block.offset + at->start, sw_min(rest, at->executor->schedule.chunk_size) };
}

static inline char *address_of(const place *at, sw_buffer buffer, sw_extent extent)
{
    if (buffer == SW_SCRATCH)
        return at->executor->scratch[at->lane];
    return extent.size ? at->executor->buffers[buffer] + extent.offset : NULL;
}

static sw_status blocked_on(sw_executor *executor, const sw_channel *channel)
{
    executor->awaited[executor->awaited_count++] = channel->link->peer;
    return SW_BLOCKED;
}

static uint64_t count_of(const sw_call *call, uint64_t size)
{
    return size >> __builtin_ctz(sw_type_sizes[call->type]);
}

/* An uneven all-to-all has no count that all ranks share, so each block carries its own. */
static inline sw_header header_of(const sw_executor *executor, sw_slice slice)
{
    const sw_call *call = executor->call;
    sw_header header = executor->signature;

    if (SW_UNLIKELY(call->attributes))
        return sw_fold_parameters(header, call->parameters);
    if (call->collective == SW_ALL_TO_ALL && call->extents[SW_INPUT])
        header.words[0] =
            count_of(call, call->extents[slice.buffer == SW_OUTPUT][slice.block].size);
    return header;
}

static const char *scale(sw_executor *executor, const char *input, uint64_t size)
{
    sw_scale(executor->simd, executor->call->type, executor->scaled, input,
             count_of(executor->call, size), executor->factor);
    return executor->scaled;
}

static sw_use use_of(sw_collective collective)
{
    if (sw_collective_reduces(collective))
        return SW_USE_IN_PLACE;
    return sw_collective_has_root(collective) ? SW_USE_ONE_WAY : SW_USE_EXCHANGE;
}

/* In shared memory. Zero-copy moves the cache lines to the reader, and writing them again then
 * costs more than a copy to a warm slot. So two ranks use it only for what they do not overwrite.
 * More ranks save a copy for each reader. In place that pays only for a buffer that the cache
 * cannot hold. So it does where ranks share cores, since a rank must then wait for its readers. */
static inline bool all_reduce_gains_by_zcopy(const sw_executor *executor, bool is_input)
{
    const sw_call *call = executor->call;

    if (executor->schedule.plan->size == 2 && (!is_input || call->in_place))
        return false;
    return call->size > executor->nontemporal_output_size ||
           (!call->in_place && executor->topology->crowding <= 1);
}

static inline sw_status put(const place *at, const sw_step *step, sw_extent extent)
{
    sw_executor *executor = at->executor;
    const sw_call *call = executor->call;
    sw_channel *channel = sw_executor_channel(executor, step->peer, step->channel);
    bool is_input = step->slice.buffer == SW_INPUT;
    sw_message message = {
        header_of(executor, step->slice),
        address_of(at, step->slice.buffer, extent),
        extent.size,
        .zcopy = step->flags & SW_STEP_ZCOPY || (is_input && !call->in_place),
        .use = use_of(call->collective),
    };

    if (call->collective == SW_ALL_REDUCE && channel->peer_signals)
        message.zcopy &= all_reduce_gains_by_zcopy(executor, is_input);
    if (SW_UNLIKELY(executor->scales && is_input)) {
        if (!sw_channel_has_room(channel, extent.size))
            return blocked_on(executor, channel);
        message.data = scale(executor, message.data, extent.size);
        message.zcopy = false;
    }
    if (SW_UNLIKELY(executor->epilogue) && extent.size &&
        (is_input || step->flags & SW_STEP_FINAL)) {
        if (!sw_channel_has_room(channel, extent.size))
            return blocked_on(executor, channel);
        message.data = executor->epilogue->ops->find(executor->epilogue, step->slice.buffer, extent,
                                                     executor->scaled, &message.zcopy);
    }
    sw_status status = sw_channel_send(channel, &message);
    return status == SW_BLOCKED ? blocked_on(executor, channel) : status;
}

static inline sw_status wait(const place *at, const sw_step *step, sw_extent extent)
{
    sw_executor *executor = at->executor;
    sw_channel *channel = sw_executor_channel(executor, step->peer, step->channel);
    sw_header expected = header_of(executor, step->slice);
    bool has_just_sent = step != executor->schedule.plan->steps && step[-1].kind == SW_STEP_PUT;
    const sw_descriptor *desc = sw_channel_await(
        channel, extent.size, at->spin && channel->peer_signals ? SW_SPINS : 0, has_just_sent);

    if (!desc)
        return blocked_on(executor, channel);
    if (SW_UNLIKELY(!sw_header_equal(desc->header, expected))) {
        const sw_fabric *fabric = executor->staging->fabric;

        /* If the numbers differ, the ranks diverged in one of the two calls, and a folded signature
         * is only a hash. In both cases keep waiting: comparing the call logs names the difference.
         */
        if (sw_signature_number(desc->header) != sw_signature_number(expected) ||
            (desc->header.words[1] | expected.words[1]) & SW_SIGNATURE_FOLDED)
            return blocked_on(executor, channel);
        return sw_signature_mismatch(fabric, fabric->rank, expected, step->peer, desc->header);
    }
    sw_status status = sw_channel_hold(channel, desc);
    if (SW_UNLIKELY(status))
        return status == SW_BLOCKED ? blocked_on(executor, channel) : status;
    if (SW_UNLIKELY(channel->held.size != extent.size))
        return sw_fail(SW_ERR_REMOTE, "rank %d sent %" PRIu64 " bytes where the plan has %" PRIu64,
                       sw_job_rank(executor->staging->fabric, step->peer), channel->held.size,
                       extent.size);
    return SW_OK;
}

/* Find a step's sources. Sets *sampled if the tuner wants to know what using one of them costs. */
static inline sw_status find_sources(const place *at, const sw_step *step, bool *sampled)
{
    sw_executor *executor = at->executor;
    const sw_slice *slices = executor->schedule.plan->sources + step->first_source;

    for (int i = 0; i < step->source_count; i++) {
        if (slices[i].buffer == SW_SLOT) {
            sw_channel *channel = sw_executor_channel(executor, slices[i].block, slices[i].span);

            if (SW_UNLIKELY(!channel->held.data &&
                            (step->kind == SW_STEP_REDUCE || step->flags & SW_STEP_MIXED ||
                             executor->epilogue)))
                return sw_fail(SW_ERR_REMOTE, "rank %d sent an operand by address",
                               sw_job_rank(executor->staging->fabric, slices[i].block));
            executor->sources[i] = channel->held.data;
            *sampled |= channel->held.sender_ticks != 0;
        } else {
            sw_extent extent = extent_of(at, slices[i]);
            const char *source = address_of(at, slices[i].buffer, extent);

            if (SW_UNLIKELY(executor->scales && slices[i].buffer == SW_INPUT))
                source = scale(executor, source, extent.size);
            if (SW_UNLIKELY(executor->epilogue) && slices[i].buffer == SW_INPUT)
                source = executor->epilogue->ops->find(executor->epilogue, SW_INPUT, extent,
                                                       executor->scaled, &(bool){ false });
            executor->sources[i] = source;
        }
    }
    return SW_OK;
}

static void charge_sources(const sw_executor *executor, const sw_step *step, uint64_t ticks)
{
    const sw_slice *slices = executor->schedule.plan->sources + step->first_source;

    for (int i = 0; i < step->source_count; i++)
        if (slices[i].buffer == SW_SLOT)
            sw_executor_channel(executor, slices[i].block, slices[i].span)->held.receiver_ticks +=
                ticks;
}

/* The sources that the result is to replace, a bit for each and at most `most`. Storing to a line
 * that has just been loaded costs next to nothing, and saves the put its copy. */
static uint8_t claim_replies(sw_executor *executor, const sw_step *step, int most)
{
    const sw_slice *slices = executor->schedule.plan->sources + step->first_source;
    uint8_t replies = 0;

    for (int i = 0; i < step->source_count && __builtin_popcount(replies) < most; i++)
        if (slices[i].buffer == SW_SLOT && sw_channel_reply_in_place(sw_executor_channel(
                                               executor, slices[i].block, slices[i].span)))
            replies |= (uint8_t)(1u << i);
    return replies;
}

/* No put reads a result that is in every peer's slot already. */
static bool is_unread(const sw_executor *executor, const sw_step *step, uint8_t replies)
{
    return step->flags & SW_STEP_UNREAD ||
           (step->flags & SW_STEP_FINAL && replies &&
            __builtin_popcount(replies) == executor->schedule.plan->size - 1);
}

static inline void reduce(sw_executor *executor, const sw_step *step, char *out, uint64_t size,
                          bool nontemporal, uint8_t replies)
{
    const sw_call *call = executor->call;
    sw_reduction reduction = { out,
                               executor->sources,
                               step->source_count,
                               count_of(call, size),
                               step->flags & SW_STEP_COMPLETE ? executor->divisor : 0,
                               nontemporal,
                               replies };
    sw_fp_mode mode = sw_fp_enter();

    executor->kernels[call->type][call->op](&reduction);
    sw_fp_leave(mode);
}

static __attribute__((noinline)) void reduce_and_reply(sw_executor *executor, const sw_step *step,
                                                       char *out, uint64_t size)
{
    uint8_t replies = claim_replies(executor, step, step->source_count);

    reduce(executor, step, out, size, executor->nontemporal && is_unread(executor, step, replies),
           replies);
}

/* A copy that converts is a reduction of one source. */
static __attribute__((noinline)) void reduce_mixed(sw_executor *executor, const sw_step *step,
                                                   char *out, uint64_t size)
{
    const sw_call *call = executor->call;
    const sw_slice *slices = executor->schedule.plan->sources + step->first_source;

    for (int i = 0; i < step->source_count; i++)
        executor->operands[i] =
            (sw_operand){ executor->sources[i], slices[i].wire, slices[i].height };
    sw_reduce_mixed(executor->simd,
                    (sw_mixed_reduction){ call->type, call->op, out, step->slice.wire,
                                          executor->operands, step->source_count,
                                          count_of(call, size),
                                          step->flags & SW_STEP_COMPLETE ? executor->divisor : 0 });
}

/* An all-reduce in place replaces lines that a peer has only just read. Where cores share no cache,
 * taking those back is four times as slow as writing past the cache. */
static bool overwrites_zcopy_source(const sw_executor *executor, const sw_step *step)
{
    const sw_call *call = executor->call;

    return step->flags & SW_STEP_UNREAD && call->collective == SW_ALL_REDUCE && call->in_place;
}

static inline sw_status copy(sw_executor *executor, const sw_step *step, char *out, uint64_t size,
                             bool nontemporal)
{
    sw_slice source = executor->schedule.plan->sources[step->first_source];
    sw_copy_fn kernel =
        nontemporal ? executor->staging->copy.nontemporal : executor->staging->copy.cached;

    /* Peers may hold these lines from a zero-copy send of ours, and these copies need not fetch
     * them. */
    if (!nontemporal && source.buffer == SW_SLOT &&
        sw_executor_channel(executor, source.block, source.span)->held.method == SW_METHOD_MAPPED)
        kernel = overwrites_zcopy_source(executor, step) ? executor->staging->copy.nontemporal
                                                         : executor->staging->copy.string;
    if (!executor->sources[0])
        return sw_channel_copy_out(sw_executor_channel(executor, source.block, source.span), out,
                                   kernel);
    if (executor->sources[0] != out)
        kernel(out, executor->sources[0], size);
    return SW_OK;
}

/* In a two-shot all-reduce, a peer's sum is followed by the put of the next chunk's block to that
 * peer, in the same slot. One pass then does both, so that the loads from the peer's cache overlap
 * those from memory. Such a put is not timed, so some chunks are left to the tuner. */
static bool copy_and_refill(const place *at, const sw_step *step, char *out, uint64_t size,
                            bool nontemporal)
{
    sw_executor *executor = at->executor;
    sw_slice source = executor->schedule.plan->sources[step->first_source];
    sw_channel *channel = sw_executor_channel(executor, source.block, source.span);

    if (at->chunk + 1 == executor->schedule.chunk_count || executor->scales ||
        (at->chunk + 1) % CHUNKS_PER_SAMPLE == 0 || channel->held.sender_ticks)
        return false;
    place next = place_of(executor, at->lane, at->chunk + 1, false);
    sw_extent block = extent_of(&next, (sw_slice){ SW_INPUT, source.block, 1 });
    if (block.size != size || !sw_channel_reply_in_place(channel))
        return false;
    executor->staging->copy.refill(out, (char *)channel->held.data,
                                   address_of(&next, SW_INPUT, block), size, nontemporal);
    return true;
}

/* The epilogue adds two sources itself, which saves it a pass. */
static __attribute__((noinline)) void run_epilogue(sw_executor *executor, const sw_step *step,
                                                   sw_extent extent)
{
    sw_epilogue *epilogue = executor->epilogue;
    uint8_t replies = step->flags & SW_STEP_REPLIES ? claim_replies(executor, step, 1) : 0;
    sw_epilogue_step work = {
        extent,
        executor->sources[0],
        .reply = replies ? (char *)executor->sources[__builtin_ctz(replies)] : NULL,
        .nontemporal = executor->call->output_size >= executor->nontemporal_output_size &&
                       is_unread(executor, step, replies),
    };

    if (step->flags & SW_STEP_MIXED) {
        reduce_mixed(executor, step, executor->summed, extent.size);
        work.first = executor->summed;
    } else if (step->source_count > 2) {
        reduce(executor, step, executor->summed, extent.size, false, 0);
        work.first = executor->summed;
    } else if (step->source_count == 2) {
        work.second = executor->sources[1];
    }
    sw_fp_mode mode = sw_fp_enter();
    (step->kind == SW_STEP_REDUCE ? epilogue->ops->finish : epilogue->ops->receive)(epilogue,
                                                                                    &work);
    sw_fp_leave(mode);
}

static inline sw_status compute(const place *at, const sw_step *step, sw_extent extent)
{
    sw_executor *executor = at->executor;
    char *out = address_of(at, step->slice.buffer, extent);
    bool nontemporal = executor->nontemporal && step->flags & SW_STEP_UNREAD, sampled = false;
    sw_status status = find_sources(at, step, &sampled);
    uint64_t ticks = sampled ? sw_ticks() : 0;

    if (SW_UNLIKELY(status))
        return status;
    if (SW_UNLIKELY(executor->epilogue) && step->flags & SW_STEP_FINAL)
        run_epilogue(executor, step, extent);
    else if (SW_UNLIKELY(step->flags & SW_STEP_MIXED))
        reduce_mixed(executor, step, out, extent.size);
    else if (step->flags & SW_STEP_REPLIES &&
             sw_reduce_can_reply(executor->call->type, executor->call->op))
        reduce_and_reply(executor, step, out, extent.size);
    else if (step->kind == SW_STEP_REDUCE)
        reduce(executor, step, out, extent.size, nontemporal, 0);
    else if (!executor->schedule.refills ||
             !copy_and_refill(at, step, out, extent.size, nontemporal))
        status = copy(executor, step, out, extent.size, nontemporal);
    if (sampled)
        charge_sources(executor, step, sw_ticks() - ticks);
    if (SW_UNLIKELY(executor->call->tiles[SW_OUTPUT]) && step->flags & SW_STEP_FINAL &&
        !executor->epilogue && !status)
        sw_tiles_arrive(executor->call->tiles[SW_OUTPUT], extent);
    return status;
}

/* The bytes that travel. Another wire type lies only in scratch, which has no use for the offset.
 */
static inline sw_extent message_of(const sw_call *call, const sw_step *step, sw_extent extent)
{
    if (SW_UNLIKELY(step->flags & SW_STEP_MIXED))
        extent.size = sw_wire_size(step->slice.wire, call->type, count_of(call, extent.size));
    return extent;
}

/* SW_BLOCKED while the step would read a tile of the input that is not ready. */
static __attribute__((noinline)) sw_status admit(const place *at, const sw_step *step)
{
    sw_tiles *tiles = at->executor->call->tiles[SW_INPUT];
    const sw_slice *sources = at->executor->schedule.plan->sources + step->first_source;

    if (step->kind == SW_STEP_PUT && step->slice.buffer == SW_INPUT)
        return sw_tiles_admit(tiles, extent_of(at, step->slice), at->executor->signature);
    for (int i = 0; i < step->source_count; i++)
        if (sources[i].buffer == SW_INPUT)
            return sw_tiles_admit(tiles, extent_of(at, sources[i]), at->executor->signature);
    return SW_OK;
}

static inline sw_status take_step(const place *at, const sw_step *step)
{
    sw_executor *executor = at->executor;

    if (step->kind == SW_STEP_AFTER) {
        sw_position other = executor->positions[step->peer];

        return other.chunk > at->chunk || (other.chunk == at->chunk && other.step > step->channel)
                   ? SW_OK
                   : SW_BLOCKED;
    }
    sw_extent extent = extent_of(at, step->slice);
    if (!extent.size && at->chunk)
        return SW_OK;
    sw_status status = SW_UNLIKELY(executor->call->tiles[SW_INPUT]) ? admit(at, step) : SW_OK;
    if (status)
        return status;
    switch (step->kind) {
    case SW_STEP_PUT:
        return put(at, step, message_of(executor->call, step, extent));
    case SW_STEP_WAIT:
        return wait(at, step, message_of(executor->call, step, extent));
    case SW_STEP_RELEASE:
        return sw_channel_release(sw_executor_channel(executor, step->peer, step->channel));
    default:
        return extent.size ? compute(at, step, extent) : SW_OK;
    }
}

static inline sw_status advance_lane(sw_executor *executor, int lane, bool spin)
{
    const sw_plan *plan = executor->schedule.plan;
    const sw_step *steps = plan->steps + plan->lanes[lane].first_step;
    int step_count = plan->lanes[lane].step_count;
    sw_position *position = &executor->positions[lane];

    for (int chunks = 0; position->chunk < executor->schedule.chunk_count; chunks++) {
        if (chunks == CHUNKS_PER_ADVANCE)
            return SW_BLOCKED;
        place at = place_of(executor, lane, position->chunk, spin);
        for (int step = position->step; step < step_count; step++) {
            sw_status status = take_step(&at, &steps[step]);

            if (status) {
                executor->progress += step != position->step;
                position->step = step;
                return status;
            }
        }
        *position = (sw_position){ position->chunk + 1, 0 };
        executor->progress++;
    }
    return SW_OK;
}

/* Tell the epilogue of the chunks that every lane has left. */
static void close_chunks(sw_executor *executor)
{
    const sw_plan *plan = executor->schedule.plan;
    uint64_t end = UINT64_MAX;
    sw_fp_mode mode = sw_fp_enter();

    for (int lane = 0; lane < plan->lane_count; lane++)
        end = sw_min(end, executor->positions[lane].chunk);
    for (; executor->closed_chunks < end; executor->closed_chunks++) {
        place at = place_of(executor, 0, executor->closed_chunks, false);

        for (int block = 0; block < plan->block_count; block++) {
            sw_extent extent = extent_of(&at, (sw_slice){ SW_OUTPUT, block, 1 });

            executor->epilogue->ops->close(executor->epilogue, extent);
        }
    }
    sw_fp_leave(mode);
}

static sw_status settle(sw_executor *executor, bool spin)
{
    sw_staging *staging = executor->staging;
    int spins = spin ? SW_SPINS : 0;

    while (staging->unsettled) {
        sw_channel *channel = staging->unsettled;

        if (sw_channel_settled(channel)) {
            channel->unsettled = false;
            staging->unsettled = channel->next_unsettled;
            executor->progress++;
        } else if (channel->peer_signals && spins-- > 0) {
            sw_pause();
        } else {
            return blocked_on(executor, channel);
        }
    }
    return SW_OK;
}

sw_status sw_executor_advance(sw_executor *executor, bool spin)
{
    int lane_count = executor->schedule.plan->lane_count;
    sw_status result = SW_OK;

    executor->awaited_count = 0;
    for (int lane = 0; lane < lane_count; lane++) {
        sw_status status = advance_lane(executor, lane, spin && lane_count == 1);

        if (status && status != SW_BLOCKED)
            return status;
        if (status)
            result = status;
    }
    if (SW_UNLIKELY(executor->epilogue) && executor->epilogue->needs_closing)
        close_chunks(executor);
    if (result || (result = settle(executor, spin)))
        return result;
    sw_sequence_finish(executor->sequence);
    if (SW_UNLIKELY(executor->staging->fabric->trace))
        sw_call_trace(executor->staging->fabric, executor->signature, executor->start_ns);
    return SW_OK;
}
