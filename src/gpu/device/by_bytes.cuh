/* One-shot and two-shot on a message that is partitioned by bytes. A kernel is a call of
 * sw_one_shot_by_bytes or sw_two_shot_by_bytes, with an epilogue that works unit by unit. */
#ifndef SW_GPU_DEVICE_BY_BYTES_CUH
#define SW_GPU_DEVICE_BY_BYTES_CUH

#include "gpu/device/by_blocks.cuh"
#include "gpu/device/one_shot.cuh"

/* A block has one stripe at a time, and each thread one unit of it, which it keeps in registers. */
class sw_one_shot_bytes
{
  public:
    __device__ __forceinline__ sw_one_shot_bytes(const sw_tuned_call &of, unsigned index)
        : call(of), own_stripe(of.area, of.signature, index, sw_stripe::counts_of(of.area, index))
    {
        uint64_t start = index * call.share;
        unsigned at = sw_thread_index() * SW_UNIT,
                 size = (unsigned)sw_min(call.share, call.size - start);

        unit = { 0, start + at, size - sw_min(at, size) };
        input = sw_load_any(call.input + unit.at, unit.left);
    }

    __device__ sw_type type() const
    {
        return (sw_type)call.type;
    }
    __device__ float divisor() const
    {
        return call.divisor;
    }
    __device__ unsigned parts() const
    {
        return 1;
    }
    __device__ const sw_stripe &stripe(unsigned) const
    {
        return own_stripe;
    }
    __device__ int owner() const
    {
        return call.area.rank;
    }
    __device__ bool is_sharded() const
    {
        return false;
    }
    template <typename Visit> __device__ __forceinline__ void each(unsigned, Visit visit) const
    {
        if (unit.left)
            visit(unit, sw_thread_index() * SW_UNIT);
    }
    __device__ sw_vec16 get(const sw_position &) const
    {
        return input;
    }
    __device__ void put(const sw_position &, const sw_vec16 &value) const
    {
        sw_store_any(call.output + unit.at, unit.left, value);
    }
    /* A thread whose wait has failed stays with its block, which saves a barrier. */
    template <typename Reply> __device__ bool finish(bool, Reply) const
    {
        return true;
    }

  private:
    const sw_tuned_call &call;
    sw_stripe own_stripe;
    sw_position unit;
    sw_vec16 input;
};

template <typename Epilogue>
SW_DEVICE void sw_one_shot_by_bytes(const sw_tuned_call &call, const Epilogue &epilogue)
{
    for (unsigned i = sw_block_index(); i < call.stripes; i += sw_block_count())
        if (!sw_one_shot(call.area, sw_one_shot_bytes(call, i), epilogue))
            return;
}

/* The whole units of a slice, as sw_sum takes them. */
struct sw_slice_units {
    static constexpr unsigned depth = SW_LOADS;
    struct position : sw_position {
        unsigned in_slice;
    };
    uint64_t start; /* in the message */
    unsigned size;

    __device__ sw_loop_share<unsigned> share(unsigned batch) const
    {
        unsigned step = sw_thread_count() * SW_UNIT;

        return { sw_thread_index() * SW_UNIT, size / SW_UNIT * SW_UNIT, step, batch * step };
    }
    __device__ position unit(unsigned at) const
    {
        return { { 0, start + at, SW_UNIT }, at };
    }
};

/* Sums of fp32, fp16 or bf16, in buffers that are aligned to a unit or staged. */
struct sw_sum_blocks : sw_by_blocks {
    using sw_by_blocks::sw_by_blocks;

    template <typename Epilogue>
    __device__ __forceinline__ void reduce(const sw_round &round, unsigned k,
                                           const Epilogue &epilogue) const
    {
        sw_slice_units units = { start_of(SW_GPU_INPUT, call.area.rank, k), round.tables.to->size };

        SW_BY_TYPE(call.arithmetic.type, sum_as, round, units, epilogue);
        if (units.size % SW_UNIT && sw_thread_index() == 0)
            sum_last_unit(round.tables, units, epilogue);
    }

  private:
    template <sw_type type, typename Epilogue>
    __device__ __forceinline__ void sum_as(const sw_round &round, const sw_slice_units &units,
                                           const Epilogue &epilogue) const
    {
        round.with_buffers(
            type, call.targets == SW_RANKS_ALL,
            [](const sw_slice_units::position &unit) { return unit.in_slice; },
            [&](const auto &sources, const auto &targets) {
                sw_sum(type, call.arithmetic.divisor, units, sources, targets, epilogue);
            });
    }

    /* A ragged unit may end a buffer, so it goes byte by byte, and not through the switch. */
    template <typename Epilogue>
    __device__ __forceinline__ void sum_last_unit(const sw_two_shot_tables &tables,
                                                  const sw_slice_units &units,
                                                  const Epilogue &epilogue) const
    {
        unsigned left = units.size % SW_UNIT, at = units.size - left;
        sw_position unit = { 0, units.start + at, left };
        sw_vec16 sum = sw_sum_many<1>((sw_type)call.arithmetic.type, call.arithmetic.divisor,
                                      call.area.size, [&](unsigned rank, sw_vec16 *term) {
                                          *term = sw_load_any(tables.from[rank].data + at, left);
                                      });

        sum = epilogue.apply(unit, sum, epilogue.load(unit));
        SW_NO_UNROLL
        for (unsigned k = 0; k < tables.target_count; k++)
            sw_store_any(tables.to[k].to + at, left, sum);
    }
};

template <typename Epilogue>
SW_DEVICE void sw_two_shot_by_bytes(const sw_blocks_call &call, const Epilogue &epilogue)
{
    sw_two_shot_by_blocks<sw_sum_blocks>(call, epilogue);
}

#endif
