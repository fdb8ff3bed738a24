/* Any reduction, with the bits that reduce/reduce.h gives on the host. */
#ifndef SW_GPU_DEVICE_REDUCE_CUH
#define SW_GPU_DEVICE_REDUCE_CUH

#include "gpu/device/moves.cuh"
#include "gpu/device/sums.cuh"
#include "reduce/fp8_group.h"

#include <type_traits>

template <typename T> SW_DEVICE T sw_extreme(T a, T b, bool largest)
{
    typedef typename sw_word_of<sizeof(T)>::type word;
    word x = sw_bit_cast<word>(a), y = sw_bit_cast<word>(b);

    if (a == b) /* zeros may differ in sign */
        return sw_bit_cast<T>(largest ? x & y : x | y);
    return a != a || (largest ? a > b : a < b) ? a : b;
}

#define SW_COMBINE(which, T, result)                 \
    case which:                                      \
        SW_EACH (i, left.count) {                    \
            T a = left.value[i], b = right.value[i]; \
            right.value[i] = (result);               \
        }                                            \
        break

/* right = left `op` right. Kernels are compiled without contraction. */
template <typename T>
SW_DEVICE void sw_combine(unsigned, unsigned op, const sw_pack<T> &left, sw_pack<T> &right)
{
    switch (op) {
        SW_COMBINE(SW_SUM, T, a + b);
        SW_COMBINE(SW_PROD, T, a * b);
    case SW_MAX:
        SW_COMBINE(SW_MIN, T, sw_extreme(a, b, op == SW_MAX));
    }
}

SW_DEVICE void sw_combine(unsigned type, unsigned op, const sw_pack<int64_t> &left,
                          sw_pack<int64_t> &right)
{
    uint64_t sign = type == SW_U64 ? 0 : UINT64_C(1) << 63;

    switch (op) {
        SW_COMBINE(SW_SUM, uint64_t, a + b);
        SW_COMBINE(SW_PROD, uint64_t, a * b);
        SW_COMBINE(SW_BAND, uint64_t, a & b);
        SW_COMBINE(SW_BOR, uint64_t, a | b);
        SW_COMBINE(SW_BXOR, uint64_t, a ^ b);
    case SW_MAX:
        SW_COMBINE(SW_MIN, uint64_t, ((a ^ sign) > (b ^ sign)) == (op == SW_MAX) ? a : b);
    }
}

template <typename T> SW_DEVICE void sw_divide_pack(unsigned type, sw_pack<T> &pack, float divisor)
{
    if constexpr (std::is_integral<T>::value)
        sw_decode(type, sw_encode(type, pack), pack);
    SW_EACH (i, pack.count) {
        T x = pack.value[i];

        if constexpr (std::is_integral<T>::value) {
            bool negative = x < 0 && type != SW_U64;
            uint64_t quotient = (negative ? -(uint64_t)x : (uint64_t)x) / (uint32_t)divisor;

            pack.value[i] = (T)(negative ? -quotient : quotient);
        } else if constexpr (sizeof(T) == 4) {
            pack.value[i] = sw_divide(x, divisor);
        } else {
            pack.value[i] = x / divisor;
        }
    }
}

template <typename T> SW_DEVICE T sw_factor_in(const sw_gpu_arithmetic &how)
{
    sw_bytes bytes = {};
    sw_pack<T> pack;
    uint64_t bits = 0;

    if (!how.scalar)
        return std::is_integral<T>::value ? (T)how.factor.integer : (T)how.factor.real;
    SW_NO_UNROLL
    for (unsigned i = 0; i < how.width; i++)
        bits |= (uint64_t)((const uint8_t *)how.scalar)[i] << 8 * i;
    sw_set_field(bytes, 0, bits);
    sw_decode(how.type, bytes, pack);
    return pack.value[0];
}

/* A product is rounded to the type before it is summed. */
template <typename T> SW_DEVICE void sw_scale_pack(unsigned type, sw_pack<T> &pack, T factor)
{
    sw_pack<T> factors;

    SW_EACH (i, pack.count)
        factors.value[i] = factor;
    sw_combine(type, SW_PROD, factors, pack);
    if constexpr (sizeof(T) == 4)
        sw_decode(type, sw_encode(type, pack), pack);
}

/* How elements lie in a slice of one wire type. */
struct sw_format {
    unsigned type, width;
};

template <typename T> SW_DEVICE sw_format sw_format_of(const sw_gpu_arithmetic &how, unsigned wire)
{
    if (sizeof(T) != 4 || wire == SW_WIRE_NATIVE)
        return { how.type, how.width };
    return wire == SW_WIRE_WIDE ? sw_format{ SW_F32, 4 } : sw_format{ SW_F8E4M3, 1 };
}

/* Where the scale of an element of the task lies, in a slice of the FP8 wire. */
SW_DEVICE unsigned sw_scale_offset(const sw_task &task, const sw_gpu_arithmetic &how,
                                   unsigned element)
{
    return task.moves->size / how.width + element / SW_FP8_GROUP;
}

SW_DEVICE void sw_dequantize(sw_pack<float> &pack, uint8_t scale)
{
    SW_EACH (i, pack.count)
        pack.value[i] = sw_multiply(pack.value[i], sw_bit_cast<float>(sw_fp8_scale_bits(scale)));
}

enum { SW_GROUP_PACKS = SW_FP8_GROUP / sw_pack<float>::count };

/* Bring a pack into E4M3's range, and return its scale. The threads of one group all call this. */
SW_DEVICE uint8_t sw_quantize(sw_pack<float> &pack)
{
    uint32_t group = ((1u << SW_GROUP_PACKS) - 1)
                     << sw_lane_index() / SW_GROUP_PACKS * SW_GROUP_PACKS;
    uint32_t largest = 0;

    SW_EACH (i, pack.count)
        largest = sw_max(largest, sw_fp8_magnitude(sw_bit_cast<uint32_t>(pack.value[i])));
    for (unsigned bits = 1; bits < SW_GROUP_PACKS; bits *= 2)
        largest = sw_max(largest, sw_shuffle_xor(largest, bits, group));
    uint8_t scale = sw_fp8_scale(largest);
    SW_EACH (i, pack.count) {
        float x = pack.value[i];

        /* x - x is NaN unless x is finite. */
        pack.value[i] =
            x - x == 0 ? sw_multiply(x, sw_bit_cast<float>(sw_fp8_inverse_bits(scale))) : x - x;
    }
    return scale;
}

/* The pairwise order, for operands that come one at a time: level h holds a result of 2^h places
 * while bit h of the number of places so far is set. */
enum { SW_LEVELS = 17 };

template <typename T>
SW_DEVICE sw_pack<T> sw_reduce_pack(const sw_task &task, const sw_gpu_arithmetic &how, T factor,
                                    unsigned first, unsigned count)
{
    unsigned operand_count = task.moves->operand_count, places = 0;
    sw_pack<T> levels[SW_LEVELS], pack = {};
    sw_bytes next = {};

    /* Each operand is fetched while the one before it is combined. */
    SW_NO_UNROLL
    for (unsigned k = 0; k <= operand_count; k++) {
        sw_bytes bytes = next;

        if (k < operand_count && count) {
            unsigned width = sw_format_of<T>(how, task.operands[k].wire).width;

            next = sw_load_bytes(task.operands[k].data + first * width, count * width);
        }
        if (!k)
            continue;
        const sw_gpu_operand &operand = task.operands[k - 1];
        sw_decode(sw_format_of<T>(how, operand.wire).type, bytes, pack);
        if constexpr (sizeof(T) == 4)
            if (operand.wire == SW_WIRE_FP8 && count)
                sw_dequantize(pack, operand.data[sw_scale_offset(task, how, first)]);
        if (how.scales && operand.is_input)
            sw_scale_pack(how.type, pack, factor);

        /* The last operand takes in all that is left, from the lowest level up. */
        unsigned sum = places + (1u << operand.height);
        SW_NO_UNROLL
        for (unsigned due = k == operand_count ? places : places & ~sum; due; due &= due - 1)
            sw_combine(how.type, how.op, levels[sw_lowest_bit(due)], pack);
        if (k < operand_count)
            levels[sw_lowest_bit(sum)] = pack;
        places = sum;
    }
    return pack;
}

template <typename T>
SW_DEVICE void sw_reduce_as(const sw_task &task, const sw_gpu_arithmetic &how, float divisor,
                            unsigned start, sw_work_split &split)
{
    const unsigned each = sw_pack<T>::count;
    unsigned first = start / how.width, end = task.moves->size / how.width;
    bool quantizes = sizeof(T) == 4 && task.moves->wire == SW_WIRE_FP8;
    unsigned whole = quantizes ? (unsigned)SW_FP8_GROUP : each;
    unsigned packs = ((end - first + whole - 1) & -whole) / each, stride;
    sw_format out = sw_format_of<T>(how, task.moves->wire);
    T factor = how.scales ? sw_factor_in<T>(how) : 0;

    SW_NO_UNROLL
    for (unsigned at = split.take(packs, SW_WARP_SIZE, &stride); at < packs; at += stride) {
        unsigned element = first + at * each, count = sw_min(end - sw_min(element, end), each);
        uint8_t scale = 0;
        sw_pack<T> pack = sw_reduce_pack(task, how, factor, element, count);

        if (divisor != 0)
            sw_divide_pack(how.type, pack, divisor);
        if constexpr (sizeof(T) == 4)
            if (quantizes)
                scale = sw_quantize(pack);
        sw_bytes bytes = sw_encode(out.type, pack);
        SW_NO_UNROLL
        for (unsigned m = 0; count && m < task.move_count; m++) {
            sw_store_bytes(task.moves[m].to + element * out.width, bytes, count * out.width);
            if (quantizes && element % SW_FP8_GROUP == 0)
                task.moves[m].to[sw_scale_offset(task, how, element)] = (char)scale;
        }
    }
}

/* A task's whole units, its operands and its moves, as sw_sum takes them. */
struct sw_task_units {
    static constexpr unsigned depth = SW_LOADS;
    unsigned count;
    sw_work_split &split;

    __device__ sw_loop_share<unsigned> share(unsigned batch) const
    {
        unsigned stride, first = split.take(count, SW_WARP_SIZE * batch, &stride);

        return { first, count, SW_WARP_SIZE, stride };
    }
    __device__ sw_position unit(unsigned index) const
    {
        return { 0, index * SW_UNIT, SW_UNIT };
    }
};

struct sw_task_sources {
    static constexpr unsigned most = SW_LOADS;
    const sw_gpu_operand *operands;
    unsigned count;

    __device__ sw_vec16 load(unsigned k, const sw_position &unit) const
    {
        return sw_load16(operands[k].data + unit.at);
    }
};

struct sw_task_targets {
    const sw_move *moves;
    unsigned count;

    __device__ void store(unsigned k, const sw_position &unit, const sw_vec16 &value) const
    {
        sw_store16(moves[k].to + unit.at, value);
    }
};

template <sw_type type>
SW_DEVICE void sw_sum_task_as(const sw_task &task, float divisor, sw_work_split &split)
{
    sw_sum(type, divisor, sw_task_units{ task.moves->size / SW_UNIT, split },
           sw_task_sources{ task.operands, task.moves->operand_count },
           sw_task_targets{ task.moves, task.move_count }, sw_no_epilogue());
}

/* The fast path, for aligned sums of the common types. Returns how many bytes it has done. */
SW_DEVICE unsigned sw_sum_task(const sw_task &task, const sw_gpu_arithmetic &how, float divisor,
                               sw_work_split &split)
{
    if (how.op != SW_SUM || (how.type != SW_BF16 && how.type != SW_F16 && how.type != SW_F32) ||
        task.moves->flags & SW_GPU_MIXED || task.moves->operand_count > SW_LOADS ||
        sw_skew_of(task) % SW_UNIT)
        return 0;
    for (unsigned i = 0; how.scales && i < task.moves->operand_count; i++)
        if (task.operands[i].is_input)
            return 0;
    SW_BY_TYPE(how.type, sw_sum_task_as, task, divisor, split);
    return task.moves->size / SW_UNIT * SW_UNIT;
}

/* The generic path, from byte `done` on. */
SW_DEVICE void sw_reduce_any(const sw_task &task, const sw_gpu_arithmetic &how, float divisor,
                             unsigned done, sw_work_split &split)
{
    if (how.type == SW_F64)
        sw_reduce_as<double>(task, how, divisor, done, split);
    else if (how.type >= SW_F16 && how.type <= SW_F8E5M2)
        sw_reduce_as<float>(task, how, divisor, done, split);
    else
        sw_reduce_as<int64_t>(task, how, divisor, done, split);
}

SW_DEVICE void sw_reduce_task(const sw_task &task, const sw_gpu_arithmetic &how,
                              sw_work_split &split)
{
    float divisor = task.moves->flags & SW_GPU_COMPLETE ? how.divisor : 0;
    unsigned done = sw_sum_task(task, how, divisor, split);

    if (done < task.moves->size)
        sw_reduce_any(task, how, divisor, done, split);
}

#endif
