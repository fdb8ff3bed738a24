/* The simulator's half of switchyard/hardware.cuh, which has the contracts. */
#ifndef GPUSIM_KERNEL_HARDWARE_H
#define GPUSIM_KERNEL_HARDWARE_H

#include "core.h"

#include <stdio.h>

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define SW_UNROLL
#define SW_NO_UNROLL

#ifdef __clang_analyzer__ /* clang-tidy reads kernels as they are */
#define SW_KERNEL(max_threads) extern "C" void
extern gpusim_core *gpusim;
#else
/* compile.py turns this into a definition and a row of the module's table. */
#define SW_KERNEL(max_threads) gpusim_kernel_begin max_threads gpusim_kernel_end

register gpusim_core *gpusim asm("r15");
#endif

SW_DEVICE unsigned sw_thread_index()
{
    return gpusim->thread;
}
SW_DEVICE unsigned sw_thread_count()
{
    return gpusim->threads;
}
SW_DEVICE unsigned sw_block_index()
{
    return gpusim->block;
}
SW_DEVICE unsigned sw_block_count()
{
    return gpusim->blocks;
}
SW_DEVICE void *sw_dynamic_shared()
{
    return gpusim->dynamic_shared;
}

SW_DEVICE unsigned sw_block_sync_count(bool vote)
{
    return gpusim->barrier(0, 0, vote);
}
SW_DEVICE void sw_block_sync()
{
    sw_block_sync_count(false);
}
SW_DEVICE void sw_group_sync(unsigned id, unsigned threads)
{
    gpusim->barrier(id, threads, false);
}

SW_DEVICE uint32_t sw_warp_ballot(bool vote, uint32_t lanes = SW_ALL_LANES)
{
    return (uint32_t)(gpusim->exchange(lanes, vote, 0) >> 32);
}

SW_DEVICE void sw_warp_sync(uint32_t lanes = SW_ALL_LANES)
{
    sw_warp_ballot(false, lanes);
}

SW_DEVICE uint32_t sw_shuffle_word(uint32_t word, unsigned from_lane, uint32_t lanes)
{
    return (uint32_t)gpusim->exchange(lanes, word, from_lane);
}

SW_DEVICE uint64_t sw_time_ns()
{
    return gpusim->time_ns();
}
SW_DEVICE void sw_backoff(unsigned = 0)
{
    gpusim->backoff();
}

/* A GPU needs every access aligned to its size, and the compiler checks all but atomic ones. */
template <typename T> SW_DEVICE T *gpusim_aligned(T *p)
{
    if ((uintptr_t)p % sizeof(T))
        gpusim->misaligned();
    return p;
}

#define GPUSIM_WORD template <sw_scope scope, typename T> SW_DEVICE

GPUSIM_WORD T sw_word_load_acquire(const T *p)
{
    gpusim->poll();
    return __atomic_load_n(gpusim_aligned(p), __ATOMIC_ACQUIRE);
}

GPUSIM_WORD void sw_word_store_release(T *p, T v)
{
    gpusim->publish(p, false);
    __atomic_store_n(gpusim_aligned(p), v, __ATOMIC_RELEASE);
}

GPUSIM_WORD T sw_word_cas(T *p, T from, T to)
{
    gpusim->publish(p, true);
    __atomic_compare_exchange_n(gpusim_aligned(p), &from, to, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    return from;
}

#define GPUSIM_ATOMIC(name, builtin)                            \
    GPUSIM_WORD T name(T *p, T v)                               \
    {                                                           \
        gpusim->publish(p, true);                               \
        return builtin(gpusim_aligned(p), v, __ATOMIC_SEQ_CST); \
    }
GPUSIM_ATOMIC(sw_word_add, __atomic_fetch_add)
GPUSIM_ATOMIC(sw_word_or, __atomic_fetch_or)
GPUSIM_ATOMIC(sw_word_exchange, __atomic_exchange_n)

GPUSIM_WORD T sw_word_max(T *p, T v)
{
    for (T seen = 0;;) {
        T old = sw_word_cas<scope>(p, seen, seen < v ? v : seen);
        if (old == seen)
            return old;
        seen = old;
    }
}

#define sw_word_load_relaxed sw_word_load_acquire
#define sw_word_store_relaxed sw_word_store_release
#define sw_word_add_acq_rel sw_word_add

template <sw_scope scope = SW_SCOPE_SYSTEM> SW_DEVICE void sw_fence()
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* Other threads may run between the two words, as a GPU may tear the pair. */
SW_DEVICE sw_pair64 sw_load_pair_relaxed(const void *p)
{
    const uint64_t *word = (const uint64_t *)gpusim_aligned((const sw_pair64 *)p);

    return { { sw_word_load_acquire<SW_SCOPE_SYSTEM>(word),
               sw_word_load_acquire<SW_SCOPE_SYSTEM>(word + 1) } };
}

SW_DEVICE void sw_store_pair_relaxed(void *p, sw_pair64 v)
{
    uint64_t *word = (uint64_t *)gpusim_aligned((sw_pair64 *)p);
    unsigned first = sw_thread_index() % 2;

    sw_word_store_release<SW_SCOPE_SYSTEM>(word + first, v.word[first]);
    sw_word_store_release<SW_SCOPE_SYSTEM>(word + !first, v.word[!first]);
}

SW_DEVICE sw_vec16 sw_load16(const void *p)
{
    return *(const sw_vec16 *)p;
}
SW_DEVICE void sw_store16(void *p, sw_vec16 v)
{
    *(sw_vec16 *)p = v;
}

SW_DEVICE unsigned sw_popcount(uint32_t bits)
{
    return __builtin_popcount(bits);
}
SW_DEVICE int sw_lowest_bit(uint32_t bits)
{
    return __builtin_ffs((int)bits) - 1;
}

/* A GPU's fp32 arithmetic makes one NaN, whatever went in. */
SW_DEVICE float gpusim_settle(float x)
{
    return x == x ? x : __builtin_bit_cast(float, 0x7fffffffu);
}
SW_DEVICE float sw_add(float a, float b)
{
    return gpusim_settle(a + b);
}
SW_DEVICE float sw_multiply(float a, float b)
{
    return gpusim_settle(a * b);
}
SW_DEVICE float sw_divide(float a, float b)
{
    return gpusim_settle(a / b);
}
SW_DEVICE float sw_sqrt(float a)
{
    return gpusim_settle(__builtin_sqrtf(a));
}

SW_DEVICE float sw_f16_to_float(uint16_t bits)
{
    uint32_t code = bits & 0x7fffu, sign = (uint32_t)(bits >> 15) << 31;
    uint32_t magnitude = code < 0x400    ? __builtin_bit_cast(uint32_t, (float)code * 0x1p-24f)
                         : code < 0x7c00 ? (code << 13) + (112u << 23)
                                         : 0x7f800000u;

    return __builtin_bit_cast(float, code > 0x7c00 ? 0x7fffffffu : sign | magnitude);
}

/* Drop the low bits, to nearest even. */
SW_DEVICE uint32_t gpusim_round(uint32_t bits, unsigned dropped)
{
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

SW_DEVICE uint32_t gpusim_f16(float x)
{
    uint32_t bits = __builtin_bit_cast(uint32_t, x), magnitude = bits & 0x7fffffffu;
    uint32_t sign = bits >> 31 << 15;

    if (magnitude >= 143u << 23)
        return x != x ? 0x7fff : sign | 0x7c00;
    if (magnitude >= 113u << 23)
        return sign | gpusim_round(magnitude - (112u << 23), 13);
    /* The last place of 0.5 is that of fp16's subnormals. */
    return sign | (__builtin_bit_cast(uint32_t, __builtin_fabsf(x) + 0.5f) & 0x7ff);
}

SW_DEVICE uint32_t gpusim_bf16(float x)
{
    return x != x ? 0x7fff : gpusim_round(__builtin_bit_cast(uint32_t, x), 16);
}

SW_DEVICE uint32_t sw_floats_to_f16x2(float first, float second)
{
    return gpusim_f16(first) | gpusim_f16(second) << 16;
}
SW_DEVICE uint32_t sw_floats_to_bf16x2(float first, float second)
{
    return gpusim_bf16(first) | gpusim_bf16(second) << 16;
}

/* `widen` takes an element from the low bits of a word. */
template <unsigned bits, typename Widen, typename Narrow>
SW_DEVICE sw_vec16 gpusim_multimem_sum(const void *p, Widen widen, Narrow narrow)
{
    sw_vec16 values[GPUSIM_MAX_DEVICES], result = {};
    unsigned count = gpusim->gather(p, values);

    for (unsigned at = 0; at < 128; at += bits) {
        float sum = -0.0f;
        for (unsigned i = 0; i < count; i++)
            sum = sw_add(sum, widen(values[i].word[at / 32] >> at % 32));
        result.word[at / 32] |= narrow(sum) << at % 32;
    }
    return result;
}

SW_DEVICE sw_vec16 sw_multimem_sum_f32(const void *p)
{
    return gpusim_multimem_sum<32>(
        p, [](uint32_t w) { return __builtin_bit_cast(float, w); },
        [](float x) { return __builtin_bit_cast(uint32_t, x); });
}

SW_DEVICE sw_vec16 sw_multimem_sum_f16(const void *p)
{
    return gpusim_multimem_sum<16>(p, sw_f16_to_float, gpusim_f16);
}

SW_DEVICE sw_vec16 sw_multimem_sum_bf16(const void *p)
{
    return gpusim_multimem_sum<16>(
        p, [](uint32_t w) { return __builtin_bit_cast(float, w << 16); }, gpusim_bf16);
}

SW_DEVICE void sw_multimem_store16(void *p, sw_vec16 v)
{
    gpusim->scatter(p, &v);
}
SW_DEVICE void sw_multimem_add_release(uint64_t *p, uint64_t v)
{
    gpusim->scatter_add(p, v);
}
SW_DEVICE void sw_fence_alias()
{
    sw_fence();
}

#include "linkage.h"

#endif
