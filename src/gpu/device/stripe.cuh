/* How the ranks of one stripe communicate: LL packets, call headers and barriers. */
#ifndef SW_GPU_DEVICE_STRIPE_CUH
#define SW_GPU_DEVICE_STRIPE_CUH

#include "gpu/device/agreement.cuh"
#include "gpu/device/layout.h"

/* A packet carries 16 bytes as four 64-bit words, each with a flag above its data, so it needs no
 * fence. Its two halves lie `gap` apart, which lets a warp's accesses coalesce. The receiver clears
 * it. The sender uses the place again two calls later, after it has had a header from the call in
 * between, and so from a later kernel than the one that cleared. */
struct sw_packet {
    static constexpr uint64_t FLAG = uint64_t(1) << 32;
    sw_pair64 halves[2];

    SW_DEVICE void send(char *to, unsigned gap, const sw_vec16 &data)
    {
        sw_store_pair_relaxed(to, sw_pair64{ { FLAG | data.word[0], FLAG | data.word[1] } });
        sw_store_pair_relaxed(to + gap, sw_pair64{ { FLAG | data.word[2], FLAG | data.word[3] } });
    }

    SW_DEVICE void clear(char *at, unsigned gap)
    {
        sw_store_pair_relaxed(at, sw_pair64{});
        sw_store_pair_relaxed(at + gap, sw_pair64{});
    }

    __device__ __forceinline__ void load(const char *from, unsigned gap)
    {
        halves[0] = sw_load_pair_relaxed(from);
        halves[1] = sw_load_pair_relaxed(from + gap);
    }

    __device__ __forceinline__ bool is_whole() const
    {
        return halves[0].word[0] & halves[0].word[1] & halves[1].word[0] & halves[1].word[1] & FLAG;
    }

    __device__ __forceinline__ sw_vec16 data() const
    {
        return sw_vec16{ { (uint32_t)halves[0].word[0], (uint32_t)halves[0].word[1],
                           (uint32_t)halves[1].word[0], (uint32_t)halves[1].word[1] } };
    }
};

/* What a header has in the place of a buffer's address. The other bits of the second are free. */
constexpr uint64_t SW_STAGED = 0, SW_PRIVATE = uint64_t(1) << 63;

SW_DEVICE bool sw_is_address(uint64_t word)
{
    return (int64_t)word > 0;
}

/* The packets of a header that follow the signature. */
struct sw_header_words {
    sw_pair64 addresses, places;

    __device__ sw_pair64 &packet(unsigned index)
    {
        return index == 1 ? addresses : places;
    }
};

/* A kernel's blocks start with this. After a failure the stripes are out of step: a later call
 * would write over what the failed one has sent, and a late peer could take it for that. */
SW_DEVICE bool sw_area_is_usable(const sw_tuned_area &area)
{
    return sw_block_sync_and(sw_slots_are_mapped(area.comm, area.suspended) &&
                             (sw_thread_index() || !sw_device_known_failed(area.comm)));
}

/* One call's use of a stripe, once in a kernel. The whole block makes every call, and has whole
 * warps and SW_HEADER_THREADS for each rank. False means that the communicator has ended. */
class sw_stripe
{
  public:
    enum { SIGNATURE, ADDRESSES, PLACES, PARAMETERS }; /* a header's packets */

    /* A kernel that comes back to a stripe may keep these, and make the object again. */
    SW_DEVICE sw_pair64 counts_of(const sw_tuned_area &area, unsigned index)
    {
        return sw_bit_cast<sw_pair64>(
            sw_load16(area.parts[area.rank] + (uint64_t)index * area.stride));
    }

    __device__ __forceinline__ sw_stripe(const sw_tuned_area &of, const uint64_t *call_signature,
                                         unsigned index, sw_pair64 counts)
        : area(of), signature(call_signature), start(index * of.stride),
          calls((uint32_t)counts.word[0]), barriers(counts.word[1])
    {
    }

    /* `rank`'s staging. The two boxes take turns: what is written before a barrier is read between
     * that one and the next, of the same call or a later one. So each is free by the time it is
     * written again. */
    __device__ __forceinline__ char *box_to_write(int rank) const
    {
        return box(rank, barriers + 1);
    }
    __device__ __forceinline__ char *box_to_read(int rank) const
    {
        return box(rank, barriers);
    }

    /* The multicast address of a place in this rank's region. */
    __device__ __forceinline__ char *multicast_of(const char *own) const
    {
        return area.multicast + (own - area.parts[area.rank]);
    }

    /* Send bytes `at` to `at` + 16 of this rank's payload to one peer. */
    __device__ __forceinline__ void send(int peer, unsigned at, const sw_vec16 &data) const
    {
        sw_packet::send(packets(peer, area.rank) + at, area.packet_room, data);
    }

    /* For one thread: those bytes of one peer's. */
    __device__ __forceinline__ bool receive(int peer, unsigned at, sw_vec16 *data) const
    {
        return await_packet(peer, packets(area.rank, peer) + at, area.packet_room, data);
    }

    /* Send them to all peers. */
    __device__ __forceinline__ void scatter(unsigned at, const sw_vec16 &data) const
    {
        SW_NO_UNROLL
        for (int peer = 0; peer < area.size; peer++)
            if (peer != area.rank)
                send(peer, at, data);
    }

    /* For one thread: terms[k] = those bytes of each peer `from` + k. The others are left alone. */
    template <unsigned width>
    __device__ __forceinline__ bool gather(int from, unsigned at, sw_vec16 *terms) const
    {
        sw_device_spin spin(area.comm);
        char *first = packets(area.rank, 0) + at;

        for (int awaited = -1;;) {
            int missing = -1;

            poll<width>(first, from, terms, &missing);
            if (missing < 0)
                break;
            if (missing != awaited)
                spin.moved();
            awaited = missing;
            if (!spin.again(missing, SW_GPU_WAIT_CALL, signature[1]))
                return false;
        }
        SW_NO_UNROLL
        for (int peer = from; peer < sw_min(area.size, from + (int)width); peer++)
            if (peer != area.rank)
                sw_packet::clear(first + peer * 4 * area.packet_room, area.packet_room);
        return true;
    }

    /* The rank and the packet of a header that this thread sends and receives. */
    SW_DEVICE int header_rank()
    {
        return (int)sw_thread_index() / SW_HEADER_THREADS;
    }
    SW_DEVICE unsigned header_packet()
    {
        return sw_thread_index() % SW_HEADER_THREADS;
    }

    /* A call starts by sending each peer its header: a packet for the signature, and perhaps one
     * for the parameters. */
    __device__ __forceinline__ void send_header(bool has_parameters) const
    {
        send_header(has_parameters, SIGNATURE, { { signature[0], signature[1] } });
    }

    /* Wait for the peers' headers, and end the communicator if one is of another call. */
    __device__ __forceinline__ bool receive_headers(bool has_parameters) const
    {
        return receive_headers(has_parameters, SIGNATURE, signature[0], nullptr);
    }

    /* The same with the packets up to `last`, of which `words` is this thread's. With addresses,
     * peers may use the buffers as earlier kernels have left them: this fence pairs with the one in
     * receive_headers. */
    __device__ __forceinline__ void send_header(bool has_parameters, unsigned last,
                                                sw_pair64 words) const
    {
        int peer = header_rank();
        unsigned packet = header_packet();

        if (!is_peer(peer) || packet > last)
            return;
        if (packet == ADDRESSES && has_address(words))
            sw_fence();
        send_words(peer, packet, words);
        if (has_parameters && packet == SIGNATURE)
            send_words(peer, PARAMETERS, { { signature[2], 0 } });
    }

    /* `count` is the first word that this thread expects of a signature. The other packets go to
     * `got`, which is shared memory. */
    __device__ __forceinline__ bool receive_headers(bool has_parameters, unsigned last,
                                                    uint64_t count, sw_header_words *got) const
    {
        int peer = header_rank();
        unsigned packet = header_packet();
        bool receives = is_peer(peer) && packet <= last;
        sw_pair64 words;
        bool alive = !receives || receive_words(peer, packet, &words);

        if (alive && receives && packet == SIGNATURE) {
            alive = check_signature(peer, has_parameters, count, words);
        } else if (alive && receives && got) {
            got[peer].packet(packet) = words;
            if (packet == ADDRESSES && has_address(words))
                sw_fence();
        }
        return sw_block_sync_and(alive);
    }

    /* The two halves of a barrier. All that any rank's block wrote before `arrive` is visible after
     * `await_arrivals`. */
    __device__ __forceinline__ void arrive()
    {
        barriers++;
        sw_block_sync();
        send_arrivals(barriers);
    }

    /* `aliased` also orders accesses through multicast addresses with those through ordinary ones.
     * One alias fence anywhere on the path from the first access to the second does that. */
    __device__ __forceinline__ bool await_arrivals(bool aliased) const
    {
        int peer = (int)sw_thread_index();
        bool alive = true;

        if (is_peer(peer)) {
            sw_device_spin spin(area.comm);

            while (alive && sw_load_acquire(&inbox(area.rank, peer)->arrivals) < barriers)
                alive = spin.again(peer, SW_GPU_WAIT_CALL, signature[1]);
        }
        alive = sw_block_sync_and(alive);
        if (aliased)
            sw_fence_alias();
        return alive;
    }

    /* Leave a call that has failed, and return false. The caller may then reuse its buffers, so
     * this takes back their addresses, and the arrivals that would let a peer finish. */
    __device__ __forceinline__ bool withdraw() const
    {
        if (is_peer(header_rank()) && header_packet() == ADDRESSES)
            sw_packet::clear(header(header_rank(), area.rank, ADDRESSES), 16);
        send_arrivals(0);
        return false;
    }

    /* Count the call. It follows receive_headers, by when every thread has read the counts. */
    __device__ __forceinline__ void end() const
    {
        if (sw_thread_index() == 0)
            sw_store16(head(area.rank),
                       sw_bit_cast<sw_vec16>(sw_pair64{ { calls + 1, barriers } }));
    }

  private:
    SW_DEVICE bool has_address(sw_pair64 words)
    {
        return sw_is_address(words.word[0]) || sw_is_address(words.word[1]);
    }

    __device__ __forceinline__ bool is_peer(int rank) const
    {
        return rank < area.size && rank != area.rank;
    }

    __device__ __forceinline__ sw_tuned_head *head(int rank) const
    {
        return (sw_tuned_head *)(area.parts[rank] + start);
    }

    __device__ __forceinline__ sw_tuned_inbox *inbox(int at, int from) const
    {
        return (sw_tuned_inbox *)(head(at) + 1) + from;
    }

    __device__ __forceinline__ char *box(int rank, uint64_t barrier) const
    {
        return (char *)head(rank) +
               (area.boxes_at + (unsigned)barrier % 2 * area.size * area.slot_size);
    }

    __device__ __forceinline__ char *header(int at, int from, unsigned packet) const
    {
        return inbox(at, from)->headers[calls % 2] + packet * sizeof(sw_packet);
    }

    __device__ __forceinline__ char *packets(int at, int from) const
    {
        return (char *)head(at) +
               (area.packets_at + (from * 2 + (unsigned)calls % 2) * 2 * area.packet_room);
    }

    /* All loads go out before the first is looked at. */
    template <int count>
    __device__ __forceinline__ void poll(const char *first, int from, sw_vec16 *terms,
                                         int *missing) const
    {
        sw_packet got[count] = {};

        SW_UNROLL
        for (int i = 0; i < count; i++)
            if (is_peer(from + i))
                got[i].load(first + (from + i) * 4 * area.packet_room, area.packet_room);
        SW_UNROLL
        for (int i = 0; i < count; i++)
            if (is_peer(from + i)) {
                terms[i] = got[i].data();
                *missing = got[i].is_whole() ? *missing : from + i;
            }
    }

    __device__ __forceinline__ bool await_packet(int peer, char *at, unsigned gap,
                                                 sw_vec16 *data) const
    {
        sw_device_spin spin(area.comm);
        sw_packet got;

        for (got.load(at, gap); !got.is_whole(); got.load(at, gap))
            if (!spin.again(peer, SW_GPU_WAIT_CALL, signature[1]))
                return false;
        sw_packet::clear(at, gap);
        *data = got.data();
        return true;
    }

    __device__ __forceinline__ void send_arrivals(uint64_t count) const
    {
        int peer = (int)sw_thread_index();

        if (is_peer(peer))
            sw_store_release(&inbox(peer, area.rank)->arrivals, count);
    }

    __device__ __forceinline__ void send_words(int peer, unsigned packet, sw_pair64 words) const
    {
        sw_packet::send(header(peer, area.rank, packet), 16, sw_bit_cast<sw_vec16>(words));
    }

    __device__ __forceinline__ bool receive_words(int peer, unsigned packet, sw_pair64 *words) const
    {
        sw_vec16 data = {};
        bool alive = await_packet(peer, header(area.rank, peer, packet), 16, &data);

        *words = sw_bit_cast<sw_pair64>(data);
        return alive;
    }

    /* A peer that is in another call may send no parameters, so they are awaited second. */
    __device__ __forceinline__ bool check_signature(int peer, bool has_parameters, uint64_t count,
                                                    sw_pair64 words) const
    {
        sw_gpu_header ours = { { count, signature[1], has_parameters ? signature[2] : 0 } };
        sw_gpu_header theirs = { { words.word[0], words.word[1], ours.word[2] } };

        if (has_parameters && ours == theirs) {
            if (!receive_words(peer, PARAMETERS, &words))
                return false;
            theirs.word[2] = words.word[0];
        }
        return sw_ranks_agree(area.comm, SW_GPU_CALLS_DIFFER, peer, ours, theirs);
    }

    const sw_tuned_area &area;
    const uint64_t *signature;
    uint32_t start, calls; /* only the parity of the latter matters */
    uint64_t barriers;
};

#endif
