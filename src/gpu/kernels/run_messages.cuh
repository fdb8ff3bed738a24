/* Running a group of sends and receives in a kernel. Each item, one stripe of one queue, belongs to
 * a thread of some block's first warp. All items advance side by side, so no order can deadlock.
 *
 * A message that peers can reach is zero-copy. Each of its stripes then fills two slots, with no
 * payload. The first has its address, and the receiver releases that once it has read its share.
 * The second confirms that the sender was still in the call by then, and so had not reused the
 * buffer.
 *
 * On the small channels, a large message within a domain starts with a slot on each of its pair's
 * stripes. If the sender has send slots, the payload lies in those, and each header has its
 * address. If not, it goes through the small slots, and the further stripes carry nothing. So the
 * sender alone decides, and the receiver learns it from each header. */
#ifndef SW_GPU_KERNELS_RUN_MESSAGES_CUH
#define SW_GPU_KERNELS_RUN_MESSAGES_CUH

#include "gpu/device/batch.cuh"
#include "gpu/device/view.cuh"

struct sw_message_work {
    /* Beside the tag, in a header: the address is of the sender's buffer, or of a send slot. */
    static constexpr uint64_t ZERO_COPY = uint64_t(1) << 32, IN_SEND_SLOT = uint64_t(1) << 33;
    static constexpr uint64_t CONFIRMING = UINT64_MAX; /* in the place of a chunk */
    enum { ADDRESS_AT = 16, LARGEST_PIECE = 4 << 20 };

    const sw_gpu_message_call &call;
    const sw_gpu_channels &channels;
    sw_gpu_operand *operands;
    unsigned rounds; /* items of each thread, at most */
    unsigned round, left;

    struct item {
        sw_gpu_queue queue;
        unsigned stripe;
        sw_gpu_end *end; /* NULL if there is no such item */
    };

    __device__ __forceinline__ const sw_gpu_message &message_at(unsigned index) const
    {
        return ((const sw_gpu_message *)sw_args_of(call.args))[index];
    }

    __device__ __forceinline__ uint32_t chunk_size_of(const sw_gpu_message &message) const
    {
        return (channels.suspended ? message.large_chunk : message.small_chunk) * SW_GPU_CHUNK_UNIT;
    }

    __device__ __forceinline__ bool uses_pair(const sw_gpu_message &message) const
    {
        return message.is_large && !channels.suspended;
    }

    __device__ __forceinline__ char *slot_of(const item &it, const sw_gpu_end &end) const
    {
        return it.stripe < channels.stripes
                   ? sw_slot_of(channels, end)
                   : end.slots + (end.count & (channels.depth - 1)) * sizeof **call.pairs->headers;
    }

    __device__ __forceinline__ item item_of(unsigned in_round) const
    {
        const sw_gpu_queue *queues = (const sw_gpu_queue *)(sw_args_of(call.args) + call.queues_at);
        unsigned number =
            (in_round * SW_WARP_SIZE + sw_lane_index()) * sw_block_count() + sw_block_index();
        unsigned low = 0, high = call.queue_count;

        if (number >= call.item_count)
            return {};
        while (high - low > 1) {
            unsigned middle = (low + high) / 2;

            if (queues[middle].first_item <= number)
                low = middle;
            else
                high = middle;
        }
        unsigned stripe = number - queues[low].first_item;
        if (stripe < channels.stripes)
            return { queues[low], stripe, sw_end_at(channels, queues[low].end, stripe) };
        unsigned pair = channels.suspended ? 0 : message_at(queues[low].first_message).pair;
        if (!pair)
            return {};
        return { queues[low], stripe, &call.pairs[pair - 1].ends[queues[low].end % 2][stripe] };
    }

    /* An empty message has one chunk. */
    __device__ __forceinline__ bool has_stripe(const sw_gpu_message &message, unsigned stripe) const
    {
        return !stripe || uses_pair(message) ||
               (stripe < channels.stripes && stripe * chunk_size_of(message) < message.size);
    }

    /* Go to the item's first chunk, from this message on. */
    __device__ __forceinline__ void seek(const item &it, unsigned message)
    {
        while (message < it.queue.message_end && !has_stripe(message_at(message), it.stripe))
            message++;
        it.end->message = message;
        it.end->chunk = it.stripe;
        left -= message == it.queue.message_end;
    }

    __device__ __forceinline__ void start()
    {
        for (unsigned i = 0; i < rounds; i++) {
            item it = item_of(i);

            if (it.end) {
                left++;
                seek(it, it.queue.first_message);
            }
        }
    }

    /* Where a chunk's payload is. Without a flag, it follows the header. */
    struct payload {
        uint64_t flag;
        const char *address; /* at the receiver */
        char *send_slot;     /* at the sender */
    };

    __device__ __forceinline__ payload place_payload(const item &it, const sw_gpu_end &end,
                                                     const sw_gpu_message &message) const
    {
        const sw_gpu_view *views = (const sw_gpu_view *)(sw_args_of(call.args) + call.views_at);
        const char *source =
            message.view ? sw_view_for(views[message.view - 1], SW_GPU_PEER_OF(it.queue.end))
                         : nullptr;

        if (source)
            return { ZERO_COPY, source, nullptr };
        if (!uses_pair(message))
            return {};
        sw_gpu_pair &pair = call.pairs[message.pair - 1];
        sw_gpu_send_slots slots = pair.send_slots;
        uint64_t at = (it.stripe * channels.depth + (end.count & (channels.depth - 1))) *
                      call.large_slot_size;
        if (!slots.own)
            return {};
        if (!it.stripe)
            pair.used_until = end.count + 1;
        return { IN_SEND_SLOT, slots.mapped + at, slots.own + at };
    }

    /* A zero-copy message is not bound to slots, so its stripes read it in pieces larger than its
     * chunks. */
    __device__ __forceinline__ uint32_t pitch_of(const sw_gpu_message &message, uint64_t flag,
                                                 unsigned stripes) const
    {
        if (flag != ZERO_COPY)
            return flag ? message.large_chunk * SW_GPU_CHUNK_UNIT : chunk_size_of(message);
        uint64_t share = (message.size / stripes / 512 + 1) * 512;

        return share < chunk_size_of(message) ? chunk_size_of(message)
                                              : (uint32_t)sw_min<uint64_t>(share, LARGEST_PIECE);
    }

    /* Make a batch of the items that are `ready`. `flag` is that of a receiver's header. */
    __device__ __forceinline__ void take(sw_batch &batch, bool ready, uint64_t flag, const item &it,
                                         const sw_gpu_end &end, const sw_gpu_message &message)
    {
        bool sends = it.queue.end % 2 == SW_GPU_SENDING, confirms = end.chunk == CONFIRMING;
        char *slot = ready ? slot_of(it, end) : nullptr;
        payload where = {};

        if (flag)
            where = { flag, *(const char *const *)(slot + ADDRESS_AT), nullptr };
        else if (ready && sends && !confirms)
            where = place_payload(it, end, message);
        unsigned stripes = where.flag && uses_pair(message) ? call.large_stripes : channels.stripes;
        uint32_t pitch = pitch_of(message, where.flag, stripes);
        uint64_t offset = end.chunk * pitch, next = end.chunk + stripes;
        bool zero_copy = where.flag == ZERO_COPY;
        bool moves = ready && !confirms && !(sends && zero_copy) && it.stripe < stripes &&
                     offset < message.size;
        uint32_t size = moves ? sw_min<uint64_t>(message.size - offset, pitch) : 0;
        uint32_t mask = sw_warp_ballot(size);
        bool goes_on = moves && next * pitch < message.size;

        if (size) {
            char *ours = message.buffer + offset, *after_header = slot + SW_GPU_HEADER_SIZE;
            uint16_t index = (uint16_t)sw_rank_in(mask);
            char *to = !sends ? ours : where.flag ? where.send_slot : after_header;

            operands[index].data = sends        ? ours
                                   : where.flag ? where.address + (zero_copy ? offset : 0)
                                                : after_header;
            batch.moves[index] = sw_move{ to, offset, size, index, 1, 0, 0, 0 };
        }
        if (sends && where.flag)
            *(const char **)(slot + ADDRESS_AT) = where.address;
        if (sw_lane_index() == 0)
            batch.move_count = sw_popcount(mask);
        sw_pass_slots(channels, batch, ready && !(zero_copy && goes_on), it.queue.end, it.stripe,
                      end, it.end, slot, { { message.size, message.tag | where.flag } }, size);
        if (goes_on || zero_copy)
            it.end->chunk = goes_on ? next : CONFIRMING;
        else if (ready)
            seek(it, end.message + 1);
    }

    /* A sender confirms only when its last slot has been released. */
    __device__ __forceinline__ bool is_ready(sw_gpu_end end, bool sends) const
    {
        if (sends && end.chunk == CONFIRMING)
            end.count += channels.depth - 1;
        return sw_end_is_ready(channels, end, sends);
    }

    __device__ __forceinline__ sw_verdict gather(sw_batch &batch)
    {
        sw_device_spin spin(channels.comm);

        while (sw_warp_any(left)) {
            round = round + 1 == rounds ? 0 : round + 1;
            item it = item_of(round);
            sw_gpu_end end = it.end ? *it.end : sw_gpu_end{};
            bool open = it.end && end.message < it.queue.message_end;
            sw_gpu_message message = open ? message_at(end.message) : sw_gpu_message{};
            bool sends = it.queue.end % 2 == SW_GPU_SENDING, failed = false;
            bool ready = open && is_ready(end, sends);
            uint64_t flag = 0;

            if (ready && !sends) {
                sw_gpu_header theirs = sw_header_in(slot_of(it, end), 0);

                flag = theirs.word[1] & (ZERO_COPY | IN_SEND_SLOT);
                theirs.word[1] ^= flag;
                failed = !sw_ranks_agree(channels.comm, SW_GPU_MESSAGES_DIFFER,
                                         SW_GPU_PEER_OF(it.queue.end),
                                         { { message.size, message.tag } }, theirs);
            }
            if (sw_warp_any(failed))
                return SW_FAILED;
            if (sw_warp_any(ready)) {
                take(batch, ready, flag, it, end, message);
                return SW_WORK;
            }
            sw_verdict verdict =
                sw_wait_once(channels, batch, spin, open ? SW_GPU_PEER_OF(it.queue.end) : -1,
                             sends ? SW_GPU_WAIT_SEND : SW_GPU_WAIT_RECV, message.size);
            if (verdict != SW_WORK)
                return verdict;
        }
        return SW_DONE;
    }

    __device__ __forceinline__ void run(const sw_task &task, sw_work_split &split) const
    {
        sw_copy_task(task, split);
    }
};

/* Messages from this rank to itself. */
SW_DEVICE void sw_run_copies(const sw_gpu_message_call &call)
{
    const sw_gpu_copy *copies = (const sw_gpu_copy *)(sw_args_of(call.args) + call.copies_at);

    for (unsigned i = 0; i < call.copy_count; i++) {
        sw_gpu_copy copy = copies[i];
        uint64_t share = (copy.size / sw_block_count() / 512 + 1) * 512;
        uint64_t start = share * sw_block_index();

        if (start < copy.size)
            sw_group_copy<SW_BLOCK>(copy.to + start, copy.from + start,
                                    sw_min(share, copy.size - start));
    }
}

SW_DEVICE void sw_run_messages(const sw_gpu_message_call &call)
{
    __shared__ sw_gpu_operand operands[SW_GPU_BATCH];
    unsigned at_once = sw_block_count() * SW_WARP_SIZE;
    const sw_gpu_channels &channels =
        call.large_channels && call.large_channels->window ? *call.large_channels : call.channels;
    sw_message_work work = { call, channels, operands, (call.item_count + at_once - 1) / at_once,
                             0,    0 };

    if (sw_warp_index() == 0)
        work.start();
    if (sw_run_batches(channels, operands, work))
        sw_run_copies(call);
}

#endif
