/* The collectives other than all-reduce, in LL packets. Each block of the message goes straight to
 * the ranks that need it, so a call is one trip, with no fence or barrier between GPUs. */
#ifndef SW_GPU_DEVICE_PACKETS_CUH
#define SW_GPU_DEVICE_PACKETS_CUH

#include "base/types.h"
#include "gpu/device/one_shot.cuh"

/* One stripe's share of every block. A block of threads has one for each unit of a share. */
class sw_packet_exchange
{
  public:
    __device__ __forceinline__ sw_packet_exchange(const sw_tuned_call &of, unsigned index)
        : call(of), area(of.area),
          stripe(of.area, of.signature, index, sw_stripe::counts_of(of.area, index)),
          start(index * (unsigned)of.share),
          size(sw_min((unsigned)of.share, (unsigned)of.size - start))
    {
    }

    /* No output is written before the headers show that the calls agree. By then the whole block
     * has read what it sends, so the call may be in place. */
    __device__ __forceinline__ bool run() const
    {
        unsigned at = sw_thread_index() * SW_UNIT;
        bool has_own = at < size && (!from_root() || is_root());
        sw_vec16 own = has_own ? load(area.rank, at) : sw_vec16{};

        stripe.send_header(false);
        if (sends_blocks() && (!from_root() || is_root()))
            each_peer([&](int peer, unsigned unit) { stripe.send(peer, unit, load(peer, unit)); });
        else if (has_own && !to_root())
            stripe.scatter(at, own);
        else if (has_own && !is_root())
            stripe.send(call.root, at, own);
        if (!stripe.receive_headers(false))
            return false;
        stripe.end();
        if (to_root() && !is_root())
            return true;
        if (is(SW_REDUCE_SCATTER) || is(SW_REDUCE)) {
            sw_vec16 sum;

            if (has_own &&
                sw_sum_packets(
                    area, stripe, (sw_type)call.type, call.divisor, at, [&] { return own; }, &sum))
                store(area.rank, at, sum);
            return true;
        }
        if (has_own && input_of(area.rank) != output_of(area.rank))
            store(area.rank, at, own);
        if (!from_root())
            each_peer([&](int peer, unsigned unit) { receive(peer, unit); });
        else if (!is_root() && at < size)
            receive(call.root, at);
        return true;
    }

  private:
    __device__ bool is(sw_collective collective) const
    {
        return call.collective == collective;
    }
    __device__ bool is_root() const
    {
        return area.rank == call.root;
    }
    __device__ bool from_root() const
    {
        return is(SW_BROADCAST) || is(SW_SCATTER);
    }
    __device__ bool to_root() const
    {
        return is(SW_REDUCE) || is(SW_GATHER);
    }
    __device__ bool sends_blocks() const
    {
        return is(SW_REDUCE_SCATTER) || is(SW_ALL_TO_ALL) || is(SW_SCATTER);
    }

    __device__ const char *input_of(int rank) const
    {
        return call.input + (sends_blocks() ? rank * call.size : 0) + start;
    }
    __device__ char *output_of(int rank) const
    {
        bool has_blocks = is(SW_ALL_GATHER) || is(SW_ALL_TO_ALL) || is(SW_GATHER);

        return call.output + (has_blocks ? rank * call.size : 0) + start;
    }
    __device__ __forceinline__ sw_vec16 load(int rank, unsigned at) const
    {
        return sw_load_any(input_of(rank), size, at);
    }
    __device__ __forceinline__ void store(int rank, unsigned at, const sw_vec16 &value) const
    {
        sw_store_any(output_of(rank), size, value, at);
    }

    /* A thread whose wait has failed stays with its block, which saves a barrier. */
    __device__ __forceinline__ void receive(int peer, unsigned at) const
    {
        sw_vec16 value;

        if (stripe.receive(peer, at, &value))
            store(peer, at, value);
    }

    /* Have the threads share visit(peer, a unit's offset). Each rank starts with another peer. */
    template <typename Visit> __device__ __forceinline__ void each_peer(Visit visit) const
    {
        unsigned units = (size + SW_UNIT - 1) / SW_UNIT;

        SW_NO_UNROLL
        for (unsigned i = sw_thread_index(); i < (area.size - 1) * units; i += sw_thread_count())
            visit((int)(area.rank + 1 + i / units) % area.size, i % units * SW_UNIT);
    }

    const sw_tuned_call &call;
    const sw_tuned_area &area;
    sw_stripe stripe;
    unsigned start, size;
};

#endif
