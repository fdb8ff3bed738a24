/* Time, the pause inside a spin loop, and the fences that C's atomics do not cover. */
#ifndef SW_BASE_CLOCK_H
#define SW_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define SW_US UINT64_C(1000)
#define SW_MS (1000 * SW_US)
#define SW_SECOND (1000 * SW_MS)

static inline uint64_t sw_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SW_SECOND + (uint64_t)now.tv_nsec;
}

/* A clock in the machine's own unit, read after earlier loads have finished. Unlike sw_now_ns it
 * is never a system call on the machines that we know. */
static inline uint64_t sw_ticks(void)
{
#if defined(__x86_64__)
    __builtin_ia32_lfence();
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return sw_now_ns();
#endif
}

static inline void sw_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Start to take a cache line for writing. CPUs that lack the instruction ignore it. */
static inline void sw_prefetch_for_writing(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Wait until earlier stores have left this core, so that sw_ticks counts them. */
static inline void sw_drain_stores(void)
{
#if defined(__x86_64__)
    __builtin_ia32_mfence();
#elif defined(__aarch64__)
    __asm__ volatile("dsb ishst" : : : "memory");
#endif
}

/* Keep earlier loads, plain ones too, before later loads. */
static inline void sw_order_loads(void)
{
#if defined(__aarch64__)
    __asm__ volatile("dmb ishld" : : : "memory");
#else
    __asm__ volatile("" : : : "memory");
#endif
}

#endif
