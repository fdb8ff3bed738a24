/* The two-shot skeleton: a collective by loads and stores, or by multimem.
 *
 * In a round, each rank combines the terms of one slice, and gives the result to those that need
 * it. It reads and writes a peer's buffer where it lies, if that is in a window or registered. Each
 * other buffer passes through the staging, which may take several rounds. So a round has three
 * stages, with a barrier between them: copy in, reduce, and copy out.
 *
 * A partition says what the slices are, and moves their bytes. It derives from sw_partition:
 *
 *   begin(round)                 returns the number of rounds, once the headers are in
 *   scatter(round, k)            copies round k's terms to round.input_for their owners
 *   locate(round, k)             fills in round.tables for this rank's slice
 *   reduce(round, k, epilogue)   combines that slice, as with round.with_buffers
 *   gather(round, k, epilogue)   takes the results, from round.output_at if they are staged
 */
#ifndef SW_GPU_DEVICE_TWO_SHOT_CUH
#define SW_GPU_DEVICE_TWO_SHOT_CUH

#include "gpu/device/moves.cuh"
#include "gpu/device/stripe.cuh"
#include "gpu/device/sums.cuh"
#include "gpu/device/view.cuh"

/* A partition hides the members that it needs. */
struct sw_partition {
    /* Whether one round is copied in and another copied out while a third is reduced. Warps then
     * take the stages in different orders, so a stage may have no block barrier. */
    static constexpr bool is_pipelined = false;

    /* Where the part of a buffer that concerns `rank` begins. */
    __device__ uint64_t offset_for(int, int) const
    {
        return 0;
    }

    /* Whether staged terms stay with their rank, for their owners to load. */
    __device__ bool keeps_terms() const
    {
        return false;
    }

    /* The count in the signature that goes to `rank` with the input, or comes with the output. */
    __device__ uint64_t count_for(int, int, uint64_t of_call) const
    {
        return of_call;
    }

    /* Up to 63 bits, which a header has in the place of a private input's address. */
    __device__ uint64_t private_word() const
    {
        return 0;
    }
};

/* In shared memory. */
struct sw_two_shot_tables {
    sw_header_words headers[SW_TUNED_RANKS];
    /* Where the terms of this rank's slice lie, and where its result goes. */
    sw_gpu_operand from[SW_TUNED_RANKS];
    sw_move to[SW_TUNED_RANKS];
    char *multicast[2]; /* the same through the switch */
    unsigned target_count;
};

/* This rank's slice of an input or an output. */
struct sw_slice_place {
    uint64_t offset;    /* from the address in a header */
    unsigned staged_at; /* in a box; a term that goes to its owner has its rank's slot instead */
    char *own;          /* in this rank's own buffer, if that bypasses the staging */
};

/* The tables as the sources and targets of sw_sum. offset_of(unit) says where a unit lies in the
 * slice. Through the switch, one address stands for all. */
template <bool in_switch, typename Offset> struct sw_slice_sources {
    static constexpr unsigned most = in_switch ? 1 : SW_TUNED_RANKS;
    const sw_two_shot_tables &tables;
    unsigned count;
    sw_type type;
    Offset offset_of;

    template <typename Unit> __device__ sw_vec16 load(unsigned rank, const Unit &unit) const
    {
        return in_switch ? sw_multimem_sum(type, tables.multicast[SW_GPU_INPUT] + offset_of(unit))
                         : sw_load16(tables.from[rank].data + offset_of(unit));
    }
};

template <typename Offset> struct sw_slice_targets {
    const sw_two_shot_tables &tables;
    unsigned count;
    bool in_switch;
    Offset offset_of;

    template <typename Unit>
    __device__ void store(unsigned k, const Unit &unit, const sw_vec16 &value) const
    {
        if (in_switch)
            sw_multimem_store16(tables.multicast[SW_GPU_OUTPUT] + offset_of(unit), value);
        else
            sw_store16(tables.to[k].to + offset_of(unit), value);
    }
};

/* What the ranks have made of each other's headers. It is the same on all, but for OWN_*. */
class sw_round
{
  public:
    const sw_tuned_area &area;
    const sw_stripe &stripe;
    sw_two_shot_tables &tables;

    __device__ __forceinline__ sw_round(const sw_tuned_area &of, const sw_stripe &on,
                                        sw_two_shot_tables &shared, const sw_tuned_buffer *own,
                                        bool keeps_terms)
        : area(of), stripe(on), tables(shared), buffers(own),
          flags(keeps_terms || of.multicast ? KEEPS_TERMS : 0)
    {
        int side = (int)sw_lane_index();

        flags |=
            OWN_STAGED * sw_warp_ballot(side < 2 && address_for(side, area.rank, 0) == SW_STAGED);
    }

    /* Whether this rank's buffer is staged, and whether any rank's is. */
    __device__ bool stages(int side) const
    {
        return flags & OWN_STAGED << side;
    }
    __device__ bool any_stages(int side) const
    {
        return flags & ANY_STAGED << side;
    }
    __device__ bool is_direct() const
    {
        return !any_stages(SW_GPU_INPUT) && !any_stages(SW_GPU_OUTPUT);
    }
    __device__ bool in_switch() const
    {
        return flags & IN_SWITCH;
    }

    /* Whether a reduction needs what a peer may take away once its kernel has ended: a buffer, or
     * a box that it has bound to the switch. */
    __device__ bool borrows() const
    {
        return flags & (ANY_ADDRESS | IN_SWITCH);
    }

    /* Whether the last reduction has a barrier after it. */
    __device__ bool ends_with_barrier() const
    {
        return any_stages(SW_GPU_OUTPUT) || borrows();
    }

    __device__ __forceinline__ char *input_for(int owner, unsigned staged_at) const
    {
        return flags & KEEPS_TERMS ? stripe.box_to_write(area.rank) + staged_at
                                   : stripe.box_to_write(owner) + area.rank * area.slot_size;
    }
    __device__ __forceinline__ const char *output_at(unsigned staged_at) const
    {
        return stripe.box_to_read(area.rank) + staged_at;
    }

    /* What a header to `rank` says of a buffer, of which the part from `offset` concerns it. */
    __device__ __forceinline__ uint64_t address_for(int side, int rank, uint64_t offset) const
    {
        if (buffers[side].is_private)
            return SW_PRIVATE;
        char *address = sw_view_for(buffers[side].view, rank);
        return address ? (uintptr_t)address + offset : SW_STAGED;
    }

    /* What all ranks' buffers must have in common for the switch to reach them, or 0. */
    __device__ __forceinline__ sw_pair64 places() const
    {
        sw_pair64 words;

        SW_EACH (side, 2)
            words.word[side] = buffers[side].is_private       ? SW_PRIVATE
                               : buffers[side].view.multicast ? buffers[side].view.place
                                                              : 0;
        return words;
    }

    /* The switch reaches the staging, and buffers at one offset of one window. It is not used for a
     * mix of the two, or where it would take a copy that loads and stores do not need. */
    __device__ __forceinline__ void read_headers()
    {
        const sw_pair64 own = places();
        bool symmetric = area.multicast && own.word[0] && own.word[1];

        SW_NO_UNROLL
        for (int rank = 0; rank < area.size; rank++) {
            const sw_header_words &header = tables.headers[rank];

            SW_EACH (side, 2) {
                uint64_t address = header.addresses.word[side];

                flags |= address == SW_STAGED     ? ANY_STAGED << side
                         : sw_is_address(address) ? ANY_ADDRESS
                                                  : 0;
                symmetric = symmetric && header.places.word[side] == own.word[side];
            }
        }
        if (area.multicast && (!(flags & ANY_ADDRESS) || (symmetric && is_direct())))
            flags |= IN_SWITCH;
    }

    /* Where `rank`'s term of this rank's slice lies, and where its copy of the result goes. */
    __device__ __forceinline__ const char *source(int rank, const sw_slice_place &place) const
    {
        if (char *direct = unstaged(SW_GPU_INPUT, rank, place))
            return direct;
        return flags & KEEPS_TERMS ? stripe.box_to_read(rank) + place.staged_at
                                   : stripe.box_to_read(area.rank) + rank * area.slot_size;
    }
    __device__ __forceinline__ char *target(int rank, const sw_slice_place &place) const
    {
        char *direct = unstaged(SW_GPU_OUTPUT, rank, place);

        return direct ? direct : stripe.box_to_write(rank) + place.staged_at;
    }

    /* For one thread. `offset` is the slice's in the whole buffer. */
    __device__ __forceinline__ void locate_in_switch(int side, uint64_t offset,
                                                     unsigned staged_at) const
    {
        char *box =
            side == SW_GPU_INPUT ? stripe.box_to_read(area.rank) : stripe.box_to_write(area.rank);

        tables.multicast[side] = flags & ANY_ADDRESS ? buffers[side].view.multicast + offset
                                                     : stripe.multicast_of(box + staged_at);
    }

    /* Call use(sources, targets) with all ranks' terms. `to_all` lets the switch store the sum. */
    template <typename Offset, typename Use>
    __device__ __forceinline__ void with_buffers(sw_type type, bool to_all, Offset offset_of,
                                                 Use use) const
    {
        if (in_switch())
            use(sw_slice_sources<true, Offset>{ tables, 1, type, offset_of },
                sw_slice_targets<Offset>{ tables, 1, to_all, offset_of });
        else
            use(sw_slice_sources<false, Offset>{ tables, (unsigned)area.size, type, offset_of },
                sw_slice_targets<Offset>{ tables, tables.target_count, false, offset_of });
    }

  private:
    /* The first two are shifted by the side. */
    enum { OWN_STAGED = 1, ANY_STAGED = 4, ANY_ADDRESS = 16, IN_SWITCH = 32, KEEPS_TERMS = 64 };

    __device__ __forceinline__ char *unstaged(int side, int rank, const sw_slice_place &place) const
    {
        uint64_t address = tables.headers[rank].addresses.word[side];

        return sw_is_address(address) ? (char *)(address + place.offset)
               : rank == area.rank    ? place.own
                                      : nullptr;
    }

    const sw_tuned_buffer *buffers;
    unsigned flags;
};

/* Send the headers up to packet `last`, and note this rank's own. */
template <typename Partition>
SW_DEVICE void sw_send_addresses(const sw_round &round, const Partition &partition,
                                 const uint64_t *signature, bool has_parameters, unsigned last)
{
    const int rank = sw_stripe::header_rank();
    const unsigned packet = sw_stripe::header_packet();
    sw_pair64 words;

    if (rank >= round.area.size || packet > last)
        return;
    if (packet == sw_stripe::SIGNATURE) {
        words = { { partition.count_for(SW_GPU_INPUT, rank, signature[0]), signature[1] } };
    } else if (packet == sw_stripe::ADDRESSES) {
        SW_EACH (side, 2)
            words.word[side] = round.address_for(side, rank, partition.offset_for(side, rank));
        words.word[SW_GPU_INPUT] |= partition.private_word();
    } else {
        words = round.places();
    }
    if (rank == round.area.rank && packet != sw_stripe::SIGNATURE)
        round.tables.headers[rank].packet(packet) = words;
    round.stripe.send_header(has_parameters, last, words);
}

/* Run stripe `index` of a call that has an `area`, a `signature` and `buffers`. No output is
 * written before the headers show that the calls agree.
 *
 * It goes in steps, with a barrier between them. A round is copied in during one step, reduced in
 * the next and copied out in the third. Rounds start in every step if the partition is pipelined,
 * and otherwise in every other. */
template <typename Call, typename Partition, typename Epilogue>
SW_DEVICE bool sw_two_shot(const Call &call, unsigned index, Partition &&partition,
                           const Epilogue &epilogue)
{
    constexpr unsigned spacing = Partition::is_pipelined ? 1 : 2;
    __shared__ sw_two_shot_tables tables;
    const sw_pair64 counts = sw_lane_index() ? sw_pair64{} : sw_stripe::counts_of(call.area, index);
    sw_stripe stripe(call.area, call.signature, index, sw_shuffle(counts, 0));
    sw_round round(call.area, stripe, tables, call.buffers, partition.keeps_terms());
    const unsigned last_packet = call.area.multicast ? sw_stripe::PLACES : sw_stripe::ADDRESSES;
    unsigned rounds = 1;
    auto starts_round = [&](unsigned step) {
        return step % spacing == 0 && step / spacing < rounds;
    };

    sw_send_addresses(round, partition, call.signature, Epilogue::has_parameters, last_packet);
    for (unsigned step = 0;; step++) {
        /* Half the warps keep the links busy while the others copy. */
        SW_NO_UNROLL
        for (unsigned turn = 0; turn < 2; turn++) {
            if ((turn + (Partition::is_pipelined ? sw_warp_index() : 0)) % 2) {
                if (starts_round(step - 1))
                    partition.reduce(round, (step - 1) / spacing, epilogue);
                continue;
            }
            if (starts_round(step - 2))
                partition.gather(round, (step - 2) / spacing, epilogue);
            if (starts_round(step) && round.stages(SW_GPU_INPUT))
                partition.scatter(round, step / spacing);
        }
        if (step == (rounds - 1) * spacing + 1 + round.ends_with_barrier())
            break;
        /* A rank that has copied in arrives first, so the headers and the barrier share a trip. */
        bool arrived = step || round.stages(SW_GPU_INPUT);
        if (arrived)
            stripe.arrive();
        if (!step) {
            int peer = sw_min(sw_stripe::header_rank(), call.area.size - 1);

            if (!stripe.receive_headers(Epilogue::has_parameters, last_packet,
                                        partition.count_for(SW_GPU_OUTPUT, peer, call.signature[0]),
                                        tables.headers))
                return stripe.withdraw();
            round.read_headers();
            rounds = partition.begin(round);
            if (!arrived && (arrived = round.any_stages(SW_GPU_INPUT)))
                stripe.arrive();
        }
        if (starts_round(step))
            partition.locate(round, step / spacing);
        /* Without a barrier, earlier kernels have written the inputs, and stream order stands for
         * an alias fence. */
        if (!arrived)
            sw_block_sync();
        else if (!stripe.await_arrivals(call.area.multicast))
            return stripe.withdraw();
    }
    /* All ranks have read by now. One that is still there cannot have given up before that. */
    if (round.borrows() && !stripe.await_arrivals(false))
        return stripe.withdraw();
    stripe.end();
    sw_block_sync(); /* the block's next stripe has the same tables */
    return true;
}

#endif
