/* The sum loop, for operands of fp32, fp16 or bf16, and the epilogues that it takes. */
#ifndef SW_GPU_DEVICE_SUMS_CUH
#define SW_GPU_DEVICE_SUMS_CUH

#include "gpu/device/elements.cuh"

/* Where a unit lies in a call's message. One that is not cut into rows is all row 0. */
struct sw_position {
    unsigned row;
    uint64_t at;   /* bytes into the row */
    unsigned left; /* bytes that exist from there on; under SW_UNIT only in a ragged last unit */
};

/* An epilogue is what a fused all-reduce does to its sums. This one does nothing. Another derives
 * from it and hides the members that it needs. */
struct sw_no_epilogue {
    /* Whether ranks compare the signature's third word, which holds the epilogue's parameters. */
    static constexpr bool has_parameters = false;

    /* `apply` turns a unit's sum into its result, on whichever ranks make that sum. It gets what
     * `load` has returned, which a two-shot calls early, beside the operands' loads. */
    __device__ sw_vec16 load(const sw_position &) const
    {
        return {};
    }
    __device__ sw_vec16 apply(const sw_position &, const sw_vec16 &sum, const sw_vec16 &) const
    {
        return sum;
    }

    /* The rest is for a partition by rows, and the whole block calls it with whole rows that it
     * holds. `complete` changes them: on the rows' owner if the call is sharded, and otherwise on
     * every rank. `deliver` writes more outputs from the result, on every rank, if it `delivers`.
     */
    template <typename Rows> __device__ void complete(const Rows &) const
    {
    }
    __device__ bool delivers() const
    {
        return false;
    }
    template <typename Rows> __device__ void deliver(const Rows &) const
    {
    }
};

template <sw_type type, unsigned count>
SW_DEVICE float sw_sum_pairwise(const sw_vec16 *terms, unsigned i)
{
    if constexpr (count == 1)
        return sw_widen<type>(terms->word, i);
    else
        return sw_add(sw_sum_pairwise<type, count / 2>(terms, i),
                      sw_sum_pairwise<type, count / 2>(terms + count / 2, i));
}

/* A unit's sums before they are rounded. With fp32, half are unused. */
struct sw_partial_sums {
    float value[sw_per_unit<SW_BF16>];
};

template <sw_type type, unsigned count>
SW_DEVICE sw_partial_sums sw_add_terms(const sw_vec16 (&terms)[count])
{
    sw_partial_sums sums = {};

    SW_EACH (i, sw_per_unit<type>)
        sums.value[i] = sw_sum_pairwise<type, count>(terms, i);
    return sums;
}

template <sw_type type> SW_DEVICE sw_vec16 sw_round_sums(sw_partial_sums sums, float divisor)
{
    if (divisor != 0) {
        SW_EACH (i, sw_per_unit<type>)
            sums.value[i] = sw_divide(sums.value[i], divisor);
    }
    return sw_narrow<type>([&](unsigned i) { return sums.value[i]; });
}

/* The sum in the canonical order, divided by `divisor` unless that is 0, and rounded once. */
template <sw_type type, unsigned count>
SW_DEVICE sw_vec16 sw_sum_terms(const sw_vec16 (&terms)[count], float divisor)
{
    return sw_round_sums<type>(sw_add_terms<type>(terms), divisor);
}

enum { SW_MOST_TERMS = 128 };

/* The same for up to SW_MOST_TERMS, which come `width` at a time, a power of two. load(first,
 * terms) fills in those that exist from `first` on.
 *
 * The sums of finished subtrees wait on a stack in local memory. It is touched once for `width`
 * loads, and so the kernel needs no more registers than it does for `width` terms. */
template <unsigned width, typename Load>
SW_DEVICE sw_vec16 sw_sum_many(sw_type type, float divisor, unsigned count, Load load)
{
    sw_partial_sums stack[7], sums;
    unsigned height = 0;

    SW_NO_UNROLL
    for (unsigned group = 0;; group++) {
        bool is_last = (group + 1) * width >= count;
        sw_vec16 terms[width];

        SW_EACH (k, width)
            terms[k] = sw_minus_zero(type);
        load(group * width, terms);
        sums = SW_BY_TYPE(type, sw_add_terms, terms);
        SW_NO_UNROLL
        for (unsigned bits = group; is_last ? height : bits % 2; bits /= 2) {
            height--;
            SW_EACH (i, sw_per_unit<SW_BF16>)
                sums.value[i] = sw_add(stack[height].value[i], sums.value[i]);
        }
        if (is_last)
            return SW_BY_TYPE(type, sw_round_sums, sums, divisor);
        stack[height++] = sums;
    }
}

/* A thread's share of a loop: batches that start at `first` and are `stride` apart, each of units
 * that are `step` apart. */
template <typename Index> struct sw_loop_share {
    Index first, end;
    unsigned step, stride;
};

/* All the loads of a batch are issued before the first is used. Operands that are missing from
 * `width` count as -0, so an odd one out moves up the pairwise order unchanged. */
template <unsigned width, typename Units, typename Sources, typename Targets, typename Epilogue>
SW_DEVICE void sw_sum_loop(sw_type type, float divisor, const Units &units, const Sources &sources,
                           const Targets &targets, const Epilogue &epilogue)
{
    constexpr unsigned depth = SW_LOADS / width < Units::depth ? SW_LOADS / width : Units::depth;
    const auto own = units.share(depth);

    SW_NO_UNROLL
    for (auto at = own.first; at < own.end; at += own.stride) {
        /* Without initial values these would stay live around the loop, and spill. */
        sw_vec16 terms[depth][width] = {}, loaded[depth] = {}, sums[depth] = {};

        SW_EACH (i, depth) {
            if (at + i * own.step >= own.end)
                continue;
            const auto unit = units.unit(at + i * own.step);

            SW_EACH (k, width)
                terms[i][k] = k < sources.count ? sources.load(k, unit) : sw_minus_zero(type);
            loaded[i] = epilogue.load(unit);
        }
        SW_EACH (i, depth) {
            if (at + i * own.step >= own.end)
                continue;
            const auto unit = units.unit(at + i * own.step);

            sums[i] = epilogue.apply(
                unit, width == 1 ? terms[i][0] : SW_BY_TYPE(type, sw_sum_terms, terms[i], divisor),
                loaded[i]);
            targets.store(0, unit, sums[i]);
        }
        SW_NO_UNROLL
        for (unsigned k = 1; k < targets.count; k++) {
            SW_EACH (i, depth)
                if (at + i * own.step < own.end)
                    targets.store(k, units.unit(at + i * own.step), sums[i]);
        }
    }
}

/* For more sources than a thread has loads in flight. */
template <typename Units, typename Sources, typename Targets, typename Epilogue>
SW_DEVICE void sw_long_sum_loop(sw_type type, float divisor, const Units &units,
                                const Sources &sources, const Targets &targets,
                                const Epilogue &epilogue)
{
    const auto own = units.share(1);

    SW_NO_UNROLL
    for (auto at = own.first; at < own.end; at += own.stride) {
        const auto unit = units.unit(at);
        sw_vec16 sum = sw_sum_many<SW_LOADS>(type, divisor, sources.count,
                                             [&](unsigned first, sw_vec16 *terms) {
                                                 SW_EACH (k, SW_LOADS)
                                                     if (first + k < sources.count)
                                                         terms[k] = sources.load(first + k, unit);
                                             });

        sum = epilogue.apply(unit, sum, epilogue.load(unit));
        SW_NO_UNROLL
        for (unsigned k = 0; k < targets.count; k++)
            targets.store(k, unit, sum);
    }
}

/* Give each target the sum of the sources, after the epilogue's `apply`.
 *
 * Units:   share(batch size) is this thread's share, and unit(index) a sw_position or a type
 *          derived from it. `depth` is the most units in a batch.
 * Sources: `count`, its limit `most`, and load(k, unit). If `most` is 1, units reach the epilogue
 * as they are. Targets: `count` and store(k, unit, value).
 *
 * A constant `type` keeps the choice between types out of the loop, at three times the code. */
template <typename Units, typename Sources, typename Targets, typename Epilogue>
SW_DEVICE void sw_sum(sw_type type, float divisor, const Units &units, const Sources &sources,
                      const Targets &targets, const Epilogue &epilogue)
{
    if constexpr (Sources::most == 1)
        sw_sum_loop<1>(type, divisor, units, sources, targets, epilogue);
    else if (sources.count <= 2)
        sw_sum_loop<2>(type, divisor, units, sources, targets, epilogue);
    else if (sources.count <= 4)
        sw_sum_loop<4>(type, divisor, units, sources, targets, epilogue);
    else if (Sources::most <= SW_LOADS || sources.count <= SW_LOADS)
        sw_sum_loop<SW_LOADS>(type, divisor, units, sources, targets, epilogue);
    else
        sw_long_sum_loop(type, divisor, units, sources, targets, epilogue);
}

#endif
