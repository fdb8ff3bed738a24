/* Batches: how a block works on channels.
 *
 * The first warp looks at up to 32 steps at once, one in each thread, and gathers those that can be
 * taken without waiting. The block moves their bytes. The last warp then signals for all of them
 * behind one fence, while the first looks for the next batch. Since nothing waits inside a batch,
 * one block can serve any number of lanes or peers.
 */
#ifndef SW_GPU_DEVICE_BATCH_CUH
#define SW_GPU_DEVICE_BATCH_CUH

#include "gpu/device/agreement.cuh"
#include "gpu/device/moves.cuh"

/* Tells a peer that a slot has been filled, or released. */
struct sw_slot_signal {
    uint64_t *raised;
    uint64_t count;
    const char *slot; /* with `size` bytes for the proxy to put first */
    uint32_t size, end;
};

enum sw_verdict { SW_WORK, SW_RECEIVE, SW_DONE, SW_FAILED };

struct sw_batch {
    sw_move moves[SW_GPU_BATCH];
    sw_slot_signal signals[SW_GPU_BATCH];
    uint32_t stripes[SW_GPU_BATCH]; /* of the signals */
    uint32_t move_count, signal_count;
    uint32_t bounced; /* the signals whose bytes the block must copy for the proxy */
    sw_verdict verdict;
    int source; /* for SW_RECEIVE */
};

SW_DEVICE const char *sw_args_of(const sw_gpu_args &args)
{
    return args.overflow ? args.overflow : (const char *)args.words;
}

SW_DEVICE sw_gpu_end *sw_end_at(const sw_gpu_channels &channels, unsigned end, unsigned stripe)
{
    return &channels.ends[end * channels.stripes + stripe];
}

/* The signal that an end raises at its peer. */
SW_DEVICE uint32_t sw_signal_of(const sw_gpu_channels &channels, unsigned end, unsigned stripe)
{
    return end % (2 * SW_GPU_CHANNELS) * channels.stripes + stripe;
}

/* Where, in `receiver`'s part of the window, the slots of a channel from `sender` begin. */
SW_DEVICE uint64_t sw_slots_offset(const sw_gpu_channels &channels, int sender, int receiver,
                                   unsigned end, unsigned stripe)
{
    int place =
        receiver == channels.rank ? 2 * sender + SW_GPU_RECEIVING : 2 * receiver + SW_GPU_SENDING;
    uint64_t channel = (channels.places ? channels.places[place] * SW_GPU_PLAN_CHANNELS
                                        : (sender - (sender > receiver)) * SW_GPU_CHANNELS) +
                       end / 2 % SW_GPU_CHANNELS;

    return (channel * channels.stripes + stripe) * channels.depth * channels.slot_stride;
}

SW_DEVICE char *sw_slot_of(const sw_gpu_channels &channels, const sw_gpu_end &end)
{
    return end.slots + (end.count & (channels.depth - 1)) * channels.slot_stride;
}

/* Whether a sender has room, or a receiver a message. The acquire pairs with the fence in
 * sw_send_signals, and the barrier before the moves extends it to the block. */
SW_DEVICE bool sw_end_is_ready(const sw_gpu_channels &channels, const sw_gpu_end &end, bool sends)
{
    return sw_load_acquire(end.watched) + (sends ? channels.depth : 0) > end.count;
}

/* The first two words of a slot's header, and `parameters`. */
SW_DEVICE sw_gpu_header sw_header_in(const char *slot, uint64_t parameters)
{
    sw_pair64 words = sw_bit_cast<sw_pair64>(sw_load16(slot));

    return { { words.word[0], words.word[1], parameters } };
}

SW_DEVICE unsigned sw_rank_in(uint32_t mask)
{
    return sw_popcount(mask & ((1u << sw_lane_index()) - 1));
}

/* The first warp calls this. Each thread that `passes` moves its end on by one message, which for a
 * sender has this header and `size` bytes. `end` is a copy of `*kept`, and stands at `slot`. */
SW_DEVICE void sw_pass_slots(const sw_gpu_channels &channels, sw_batch &batch, bool passes,
                             unsigned number, unsigned stripe, const sw_gpu_end &end,
                             sw_gpu_end *kept, char *slot, sw_pair64 header, uint32_t size)
{
    /* One thread copies so much to host memory about as fast as the block can be woken for it. */
    const uint32_t thread_size = 256;
    uint32_t mask = sw_warp_ballot(passes), bounced = 0;
    unsigned index = sw_rank_in(mask);

    if (passes) {
        bool sends = number % 2 == SW_GPU_SENDING;

        if (sends)
            sw_store16(slot, sw_bit_cast<sw_vec16>(header));
        size = sends ? SW_GPU_HEADER_SIZE + size : 0;
        batch.signals[index] = sw_slot_signal{ end.raised, end.count + 1, slot, size, number };
        batch.stripes[index] = stripe;
        kept->count = end.count + 1;
        if (!end.raised && size > thread_size &&
            !(channels.window->peers[SW_GPU_PEER_OF(number)].flags & SW_DEVICE_NIC_READS))
            bounced = 1u << index;
    }
    if (sw_warp_any(bounced))
        for (unsigned bits = 1; bits < SW_WARP_SIZE; bits *= 2)
            bounced |= sw_shuffle_xor(bounced, bits);
    if (sw_lane_index() == 0) {
        batch.signal_count = sw_popcount(mask);
        batch.bounced = bounced;
    }
}

/* The same for one of the channels' own ends. */
SW_DEVICE void sw_pass_slots(const sw_gpu_channels &channels, sw_batch &batch, bool passes,
                             unsigned number, unsigned stripe, const sw_gpu_end &end,
                             sw_pair64 header, uint32_t size)
{
    sw_pass_slots(channels, batch, passes, number, stripe, end,
                  passes ? sw_end_at(channels, number, stripe) : nullptr,
                  passes ? sw_slot_of(channels, end) : nullptr, header, size);
}

/* The first warp calls this when no step is ready, each thread with the peer that it needs, or -1.
 * SW_WORK means to look again. */
SW_DEVICE sw_verdict sw_wait_once(const sw_gpu_channels &channels, sw_batch &batch,
                                  sw_device_spin &spin, int peer, uint32_t kind, uint64_t detail)
{
    uint32_t pending = sw_warp_ballot(channels.send_copy_shift && peer >= 0 &&
                                      sw_device_pending(channels.window, peer));

    if (pending) {
        if ((int)sw_lane_index() == sw_lowest_bit(pending))
            batch.source = peer;
        return SW_RECEIVE;
    }
    return sw_warp_any(peer >= 0 && !spin.again(peer, kind, detail)) ? SW_FAILED : SW_WORK;
}

/* The copy of a slot is not written again before the peer has released it, so needs no flush. */
template <sw_group G>
SW_DEVICE bool sw_post_signal(const sw_gpu_channels &channels, const sw_batch &batch,
                              unsigned index)
{
    const sw_slot_signal &signal = batch.signals[index];
    unsigned stripe = batch.stripes[index];
    int peer = SW_GPU_PEER_OF(signal.end);
    uint64_t offset = sw_slots_offset(channels, channels.rank, peer, signal.end, stripe) +
                      ((signal.count - 1) & (channels.depth - 1)) * channels.slot_stride;

    return sw_proxy_put<G>(channels.window, peer, signal.size ? offset : 0, signal.slot,
                           signal.size, sw_signal_of(channels, signal.end, stripe));
}

/* Posting to the proxy fails only once the communicator has ended, which the next wait finds. */
SW_DEVICE void sw_send_signals(const sw_gpu_channels &channels, const sw_batch &batch)
{
    unsigned index = sw_thread_index() - (sw_thread_count() - SW_WARP_SIZE);

    if (index < batch.signal_count && !(batch.bounced >> index & 1)) {
        const sw_slot_signal &signal = batch.signals[index];

        if (signal.raised) {
            /* After the barrier, this covers the whole block's stores, and its reading of slots. */
            sw_fence();
            sw_store_relaxed(signal.raised, signal.count);
        } else {
            sw_post_signal<SW_THREAD>(channels, batch, index);
        }
    }
    for (uint32_t rest = batch.bounced; rest; rest &= rest - 1)
        sw_post_signal<SW_BLOCK>(channels, batch, sw_lowest_bit(rest));
}

/* Run batches until `work.gather`, which the first warp calls, finds no more. `work.run` does one
 * task. Returns false if the communicator has ended. */
template <typename Work>
SW_DEVICE bool sw_run_batches(const sw_gpu_channels &channels, const sw_gpu_operand *operands,
                              Work &work)
{
    /* The signals of one are still being sent while the other is gathered. */
    __shared__ sw_batch batches[2];

    for (unsigned turn = 0;; turn++) {
        sw_batch &batch = batches[turn % 2];
        sw_work_split split = {};

        if (sw_warp_index() == 0) {
            /* After a failure the channels are out of step, so a later call must not use them. */
            bool failed = !turn && sw_warp_any(sw_device_known_failed(channels.comm));
            sw_verdict verdict = failed ? SW_FAILED : work.gather(batch);

            if (sw_lane_index() == 0)
                batch.verdict = verdict;
        }
        sw_block_sync();
        if (batch.verdict == SW_RECEIVE) {
            if (!sw_device_receive<SW_BLOCK>(channels.window, batch.source))
                sw_backoff(200);
            continue;
        }
        if (batch.verdict != SW_WORK)
            return sw_block_sync_or(batch.verdict == SW_DONE);
        for (unsigned i = 0, end; i < batch.move_count; i = end) {
            const sw_move &move = batch.moves[i];

            for (end = i + 1; end < batch.move_count && batch.moves[end].flags & SW_GPU_JOINED;)
                end++;
            if (i && move.flags & SW_GPU_FENCED)
                sw_block_sync();
            work.run(sw_task{ &move, operands + move.first_operand, end - i }, split);
        }
        sw_block_sync();
        sw_send_signals(channels, batch);
    }
}

#endif
