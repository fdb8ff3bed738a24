/* The one-shot all-reduce, in LL packets, with no fence or barrier between GPUs.
 *
 * Every rank sends its input to all, and makes the whole sum. Or, where the partition names an
 * owner, ranks send only to that one, which sends the result back. A partition has:
 *
 *   parts()               how many stripes carry this block's share of the message
 *   stripe(part)          each of them
 *   owner()               the rank that sums the share; this rank itself if all do
 *   is_sharded()          whether only that rank does
 *   each(part, visit)     calls visit(unit, its offset in the part) for this thread's units
 *   get(unit)             this rank's input, and later what `put` has left
 *   put(unit, value)      takes a result
 *   finish(alive, reply)  ends the share; an owner calls reply() to send its results back
 *   type(), divisor()     of the sum
 */
#ifndef SW_GPU_DEVICE_ONE_SHOT_CUH
#define SW_GPU_DEVICE_ONE_SHOT_CUH

#include "gpu/device/stripe.cuh"
#include "gpu/device/sums.cuh"

/* For one thread: the sum of the peers' packets at `at` and of own(). */
template <typename Own>
SW_DEVICE bool sw_sum_packets(const sw_tuned_area &area, const sw_stripe &stripe, sw_type type,
                              float divisor, unsigned at, Own own, sw_vec16 *sum)
{
    constexpr unsigned width = 4; /* more at once would spill registers */
    bool alive = true;

    *sum = sw_sum_many<width>(type, divisor, area.size, [&](unsigned first, sw_vec16 *terms) {
        alive = alive && stripe.gather<width>((int)first, at, terms);
        SW_EACH (k, width)
            terms[k] = (int)(first + k) == area.rank ? own() : terms[k];
    });
    return alive;
}

/* No output is written before the headers show that the calls agree. */
template <typename Partition, typename Epilogue>
SW_DEVICE bool sw_one_shot(const sw_tuned_area &area, const Partition &partition,
                           const Epilogue &epilogue)
{
    const int owner = partition.owner();
    bool alive = true;
    auto send = [&](unsigned part) {
        partition.each(part, [&](const auto &unit, unsigned at) {
            if (owner == area.rank)
                partition.stripe(part).scatter(at, partition.get(unit));
            else
                partition.stripe(part).send(owner, at, partition.get(unit));
        });
    };

    SW_NO_UNROLL
    for (unsigned part = 0; part < partition.parts(); part++) {
        partition.stripe(part).send_header(Epilogue::has_parameters);
        if (!partition.is_sharded() || owner != area.rank)
            send(part);
    }
    SW_NO_UNROLL
    for (unsigned part = 0; part < partition.parts(); part++) {
        if (!partition.stripe(part).receive_headers(Epilogue::has_parameters))
            return false;
        partition.stripe(part).end();
        partition.each(part, [&](const auto &unit, unsigned at) {
            sw_vec16 value;

            if (!(owner != area.rank
                      ? partition.stripe(part).receive(owner, at, &value)
                      : sw_sum_packets(
                            area, partition.stripe(part), partition.type(), partition.divisor(), at,
                            [&] { return partition.get(unit); }, &value)))
                alive = false;
            else
                partition.put(unit, owner == area.rank
                                        ? epilogue.apply(unit, value, epilogue.load(unit))
                                        : value);
        });
    }
    return partition.finish(alive, [&] {
        SW_NO_UNROLL
        for (unsigned part = 0; part < partition.parts(); part++)
            send(part);
    });
}

#endif
