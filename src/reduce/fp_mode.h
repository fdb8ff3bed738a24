/* Arithmetic runs with round-to-nearest, subnormals kept and traps masked, whatever mode the
 * caller's thread is in. In the usual case that costs one register read. */
#ifndef SW_REDUCE_FP_MODE_H
#define SW_REDUCE_FP_MODE_H

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t sw_fp_mode;

#if defined(__x86_64__)

#define SW_FP_STANDARD 0x1f80u
#define SW_FP_CONTROL_BITS 0xffc0u

static inline sw_fp_mode sw_fp_read(void)
{
    return __builtin_ia32_stmxcsr();
}

static inline void sw_fp_write(sw_fp_mode mode)
{
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined(__aarch64__)

#define SW_FP_STANDARD 0u
#define SW_FP_CONTROL_BITS 0xffffffffu

static inline sw_fp_mode sw_fp_read(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void sw_fp_write(sw_fp_mode mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else
#error "Switchyard supports x86-64 and aarch64"
#endif

static inline bool sw_fp_is_standard(sw_fp_mode mode)
{
    return (mode & SW_FP_CONTROL_BITS) == SW_FP_STANDARD;
}

static inline sw_fp_mode sw_fp_enter(void)
{
    sw_fp_mode callers = sw_fp_read();

    if (!sw_fp_is_standard(callers))
        sw_fp_write(SW_FP_STANDARD);
    return callers;
}

static inline void sw_fp_leave(sw_fp_mode callers)
{
    if (!sw_fp_is_standard(callers))
        sw_fp_write(callers);
}

#endif
