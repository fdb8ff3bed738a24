/* The two-shot's partition for a message in which each rank owns one block. It serves every
 * collective: sw_blocks_call says where the blocks lie, whose terms an owner takes, and who gets
 * its result. Each stripe has a share of every block, and a round has a slice of every share.
 *
 * A class that derives from it adds `reduce`. */
#ifndef SW_GPU_DEVICE_BY_BLOCKS_CUH
#define SW_GPU_DEVICE_BY_BLOCKS_CUH

#include "gpu/device/two_shot.cuh"

/* A stripe's share of each of the call's blocks, as an extent within the block. */
typedef sw_gpu_extent sw_block_shares[2][SW_TUNED_RANKS];

class sw_by_blocks : public sw_partition
{
  public:
    static constexpr bool is_pipelined = true;

    /* `shared` is shared memory. */
    __device__ __forceinline__ sw_by_blocks(const sw_blocks_call &of, sw_block_shares &shared,
                                            unsigned index)
        : call(of), shares(shared), slice_size(of.area.slot_size - of.results_at)
    {
        unsigned side = sw_thread_index() % 2, rank = sw_thread_index() / 2;

        if ((int)rank < call.area.size) {
            uint64_t size = call.blocks[side][rank].size, share = share_of(size);
            uint64_t offset = sw_min(index * share, size);

            shares[side][rank] = { offset, sw_min(share, size - offset) };
        }
        sw_block_sync();
    }

    __device__ uint64_t offset_for(int side, int rank) const
    {
        return call.blocks[side][rank].offset;
    }

    /* With private sizes, a signature has the count of the block that it comes with. Ranks also
     * tell each other their largest block, from which the number of rounds follows. */
    __device__ uint64_t count_for(int side, int rank, uint64_t of_call) const
    {
        return call.has_private_sizes
                   ? call.blocks[side][rank].size >> sw_lowest_bit(call.arithmetic.width)
                   : of_call;
    }
    __device__ uint64_t private_word() const
    {
        return call.has_private_sizes ? call.largest : 0;
    }

    __device__ __forceinline__ unsigned begin(const sw_round &round)
    {
        uint64_t largest = call.largest;

        SW_NO_UNROLL
        for (int rank = 0; call.has_private_sizes && rank < call.area.size; rank++)
            largest = sw_max(largest,
                             round.tables.headers[rank].addresses.word[SW_GPU_INPUT] - SW_PRIVATE);
        if (round.is_direct())
            slice_size = LARGEST_SLICE;
        return (unsigned)((share_of(largest) + slice_size - 1) / slice_size);
    }

    __device__ __forceinline__ void scatter(const sw_round &round, unsigned k) const
    {
        each_staged(round, SW_GPU_INPUT, k, [&](int owner, char *slice, sw_move *move) {
            move->to = round.input_for(owner, owner * call.area.slot_size);
            return slice;
        });
    }

    template <typename Epilogue>
    __device__ __forceinline__ void gather(const sw_round &round, unsigned k,
                                           const Epilogue &) const
    {
        if (round.stages(SW_GPU_OUTPUT))
            each_staged(round, SW_GPU_OUTPUT, k, [&](int owner, char *slice, sw_move *move) {
                move->to = slice;
                return round.output_at(owner * call.area.slot_size + call.results_at);
            });
    }

    /* Thread r fills in what concerns rank r. Each rank's targets start with another peer, so that
     * they do not all write to one GPU at once, and end with itself. */
    __device__ __forceinline__ void locate(const sw_round &round, unsigned k) const
    {
        const int self = call.area.rank, n = call.area.size, rank = (int)sw_thread_index();
        sw_two_shot_tables &tables = round.tables;

        if (rank >= n)
            return;
        unsigned turn = turn_of(rank), count = n;
        if (copies_each()) {
            locate_copy(round, rank, k, turn);
            return;
        }
        int side = call.sources == SW_RANKS_ROOT ? SW_GPU_OUTPUT : SW_GPU_INPUT;
        uint64_t offset = shares[side][self].offset + (uint64_t)k * slice_size;
        sw_slice_place input = place_of(round, SW_GPU_INPUT, offset);
        sw_slice_place output = place_of(round, SW_GPU_OUTPUT, offset);
        if (includes(call.sources, rank))
            tables.from[call.sources == SW_RANKS_ALL ? rank : 0] = { round.source(rank, input) };
        if (call.targets == SW_RANKS_NOT_ROOT) {
            turn -= turn > turn_of(call.root);
            count--;
        } else if (call.targets != SW_RANKS_ALL) {
            turn = 0;
            count = 1;
        }
        if (includes(call.targets, rank))
            tables.to[turn] = { round.target(rank, output), 0, size_of(side, self, k), 0,
                                (uint16_t)(call.sources == SW_RANKS_ALL ? n : 1) };
        if (rank != self)
            return;
        tables.target_count = count;
        if (round.in_switch()) {
            round.locate_in_switch(SW_GPU_INPUT, offset_for(SW_GPU_INPUT, self) + offset,
                                   input.staged_at);
            round.locate_in_switch(SW_GPU_OUTPUT, offset_for(SW_GPU_OUTPUT, self) + offset,
                                   output.staged_at);
        }
    }

  protected:
    /* Whether each target has a source of its own. The root of a broadcast owns no block, and
     * copies them all to its own output. */
    __device__ bool copies_each() const
    {
        return call.targets == SW_RANKS_EACH ||
               (call.targets == SW_RANKS_NOT_ROOT && call.area.rank == call.root);
    }

    /* Where round k's slice of a block lies in this rank's buffer, and its size. */
    __device__ __forceinline__ uint64_t start_of(int side, int rank, unsigned k) const
    {
        return offset_for(side, rank) + shares[side][rank].offset + (uint64_t)k * slice_size;
    }
    __device__ __forceinline__ unsigned size_of(int side, int rank, unsigned k) const
    {
        uint64_t size = shares[side][rank].size;

        return (unsigned)sw_min<uint64_t>(size - sw_min((uint64_t)k * slice_size, size),
                                          slice_size);
    }

    const sw_blocks_call &call;

  private:
    enum { LARGEST_SLICE = 1 << 30 }; /* so that offsets within one have 32 bits */

    __device__ __forceinline__ uint64_t share_of(uint64_t size) const
    {
        uint64_t lines = (size + call.stripes * 128 - 1) / (call.stripes * 128);

        return sw_max<uint64_t>(lines * 128, call.least_share);
    }

    __device__ unsigned turn_of(int rank) const
    {
        return rank - call.area.rank - 1 + (rank <= call.area.rank ? call.area.size : 0);
    }

    __device__ bool includes(unsigned ranks, int rank) const
    {
        return ranks == SW_RANKS_ALL ||
               (ranks == SW_RANKS_SELF ? rank == call.area.rank
                                       : (rank == call.root) == (ranks == SW_RANKS_ROOT));
    }

    /* Whether this rank's own slice stays out of the staging. The switch needs it there, and the
     * copy in does not know yet whether the switch will be used. */
    __device__ bool bypasses(const sw_round &round, int side) const
    {
        bool for_switch = side == SW_GPU_INPUT ? call.area.multicast != nullptr
                                               : round.in_switch() && call.targets == SW_RANKS_ALL;

        return !round.stages(side) || (call.buffers[side].is_aligned && !for_switch);
    }

    __device__ __forceinline__ sw_slice_place place_of(const sw_round &round, int side,
                                                       uint64_t offset) const
    {
        const int self = call.area.rank;

        return { offset, self * call.area.slot_size + (side == SW_GPU_OUTPUT ? call.results_at : 0),
                 bypasses(round, side) ? call.data[side] + offset_for(side, self) + offset
                                       : nullptr };
    }

    __device__ __forceinline__ void locate_copy(const sw_round &round, int rank, unsigned k,
                                                unsigned turn) const
    {
        uint64_t start = start_of(SW_GPU_INPUT, rank, k);
        char *to = call.targets == SW_RANKS_EACH
                       ? round.target(rank, place_of(round, SW_GPU_OUTPUT,
                                                     start - offset_for(SW_GPU_INPUT, rank)))
                       : call.data[SW_GPU_OUTPUT] + start;

        round.tables.from[turn] = { call.data[SW_GPU_INPUT] + start };
        round.tables.to[turn] = { to, 0, size_of(SW_GPU_INPUT, rank, k), 0, 1 };
    }

    /* Copy each slice of a staged buffer. route(owner, the slice in the buffer, move) says where
     * to, and returns where from. */
    template <typename Route>
    __device__ __forceinline__ void each_staged(const sw_round &round, int side, unsigned k,
                                                Route route) const
    {
        const int count = call.area.size - bypasses(round, side);
        sw_work_split split = {};

        SW_NO_UNROLL
        for (int turn = 0, owner = call.area.rank; turn < count; turn++) {
            owner = owner + 1 < call.area.size ? owner + 1 : 0;
            sw_move move = { nullptr, 0, size_of(side, owner, k), 0, 1 };
            sw_gpu_operand from = { route(owner, call.data[side] + start_of(side, owner, k),
                                          &move) };

            sw_copy_task({ &move, &from, 1 }, split);
        }
    }

    sw_block_shares &shares;
    unsigned slice_size;
};

/* A kernel's body. The block has a power of two of warps. */
template <typename Partition, typename Epilogue = sw_no_epilogue>
SW_DEVICE void sw_two_shot_by_blocks(const sw_blocks_call &call, const Epilogue &epilogue = {})
{
    __shared__ sw_block_shares shares;

    for (unsigned i = sw_block_index(); i < call.stripes; i += sw_block_count())
        if (!sw_two_shot(call, i, Partition(call, shares, i), epilogue))
            return;
}

#endif
