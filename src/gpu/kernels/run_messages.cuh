/* Running a group of sends and receives in a kernel. Each item, one stripe of one queue, belongs to
 * a thread of some block's first warp. All items advance side by side, so no order can deadlock.
 *
 * A message that peers can reach is zero-copy. Each of its stripes then fills two slots, with no
 * payload. The first has its address, and the receiver releases that once it has read its share.
 * The second confirms that the sender was still in the call by then, and so had not reused the
 * buffer. */
#ifndef SW_GPU_KERNELS_RUN_MESSAGES_CUH
#define SW_GPU_KERNELS_RUN_MESSAGES_CUH

#include "gpu/device/batch.cuh"
#include "gpu/device/view.cuh"

struct sw_message_work {
    static constexpr uint64_t HAS_ADDRESS = uint64_t(1) << 32; /* beside the tag, in a header */
    static constexpr uint64_t CONFIRMING = UINT64_MAX;         /* in the place of a chunk */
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
        if (stripe >= channels.stripes)
            return {};
        return { queues[low], stripe, sw_end_at(channels, queues[low].end, stripe) };
    }

    /* Go to the first chunk that exists, from this one on. An empty message has one. */
    __device__ __forceinline__ void seek(const item &it, unsigned message, uint64_t chunk)
    {
        for (; message < it.queue.message_end; message++, chunk = it.stripe)
            if (!chunk || chunk * chunk_size_of(message_at(message)) < message_at(message).size)
                break;
        it.end->message = message;
        it.end->chunk = chunk;
        left -= message == it.queue.message_end;
    }

    __device__ __forceinline__ void start()
    {
        for (unsigned i = 0; i < rounds; i++) {
            item it = item_of(i);

            if (it.end) {
                left++;
                seek(it, it.queue.first_message, it.stripe);
            }
        }
    }

    /* Where the receiver finds a zero-copy message, or NULL. */
    __device__ __forceinline__ const char *source_of(const item &it, const sw_gpu_end &end,
                                                     const sw_gpu_message &message) const
    {
        const sw_gpu_view *views = (const sw_gpu_view *)(sw_args_of(call.args) + call.views_at);

        if (it.queue.end % 2 == SW_GPU_RECEIVING)
            return *(const char *const *)(sw_slot_of(channels, end) + ADDRESS_AT);
        return message.view ? sw_view_for(views[message.view - 1], SW_GPU_PEER_OF(it.queue.end))
                            : nullptr;
    }

    /* Such a message is not bound to slots, so its stripes read it in pieces larger than its
     * chunks. */
    __device__ __forceinline__ uint32_t piece_size_of(const sw_gpu_message &message) const
    {
        uint64_t share = (message.size / channels.stripes / 512 + 1) * 512;

        return share < chunk_size_of(message) ? chunk_size_of(message)
                                              : (uint32_t)sw_min<uint64_t>(share, LARGEST_PIECE);
    }

    /* Make a batch of the items that are `ready`. A receiver's slot may have `has_address`. */
    __device__ __forceinline__ void take(sw_batch &batch, bool ready, bool has_address,
                                         const item &it, const sw_gpu_end &end,
                                         const sw_gpu_message &message)
    {
        bool sends = it.queue.end % 2 == SW_GPU_SENDING, confirms = end.chunk == CONFIRMING;
        const char *source =
            ready && !confirms && (sends || has_address) ? source_of(it, end, message) : nullptr;
        uint32_t pitch = source ? piece_size_of(message) : chunk_size_of(message);
        uint64_t offset = end.chunk * pitch, next = end.chunk + channels.stripes;
        bool moves = ready && !confirms && !(sends && source) && offset < message.size;
        uint32_t size = moves ? sw_min<uint64_t>(message.size - offset, pitch) : 0;
        uint32_t mask = sw_warp_ballot(size);
        bool stays = source && !sends && next * pitch < message.size; /* at the same slot */

        if (size) {
            char *ours = message.buffer + offset;
            char *slot = sw_slot_of(channels, end) + SW_GPU_HEADER_SIZE;
            uint16_t index = (uint16_t)sw_rank_in(mask);

            operands[index].data = sends ? ours : source ? source + offset : slot;
            batch.moves[index] = sw_move{ sends ? slot : ours, offset, size, index, 1, 0, 0, 0 };
        }
        if (sends && source)
            *(const char **)(sw_slot_of(channels, end) + ADDRESS_AT) = source;
        if (sw_lane_index() == 0)
            batch.move_count = sw_popcount(mask);
        sw_pass_slots(channels, batch, ready && !stays, it.queue.end, it.stripe, end,
                      { { message.size, message.tag | (source ? HAS_ADDRESS : 0) } }, size);
        if (source)
            it.end->chunk = stays ? next : CONFIRMING;
        else if (ready)
            seek(it, end.message + confirms, confirms ? it.stripe : next);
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
            bool ready = open && is_ready(end, sends), has_address = false;

            if (ready && !sends) {
                sw_gpu_header theirs = sw_header_in(sw_slot_of(channels, end), 0);

                has_address = theirs.word[1] & HAS_ADDRESS;
                theirs.word[1] &= ~HAS_ADDRESS;
                failed = !sw_ranks_agree(channels.comm, SW_GPU_MESSAGES_DIFFER,
                                         SW_GPU_PEER_OF(it.queue.end),
                                         { { message.size, message.tag } }, theirs);
            }
            if (sw_warp_any(failed))
                return SW_FAILED;
            if (sw_warp_any(ready)) {
                take(batch, ready, has_address, it, end, message);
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
