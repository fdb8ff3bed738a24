/* What compile.py refers to: the rows of a module's table, and stand-ins for libc's block moves,
 * whose accesses must be translated like any other. */
#ifndef GPUSIM_KERNEL_LINKAGE_H
#define GPUSIM_KERNEL_LINKAGE_H

#include "core.h"

#include <type_traits>
#include <utility>

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __bss_start[], _end[];

template <auto kernel> struct gpusim_entry;

template <typename... P, void (*kernel)(P...)> struct gpusim_entry<kernel> {
    template <size_t... i> static void call(void **parameters, std::index_sequence<i...>)
    {
        kernel(*(std::remove_reference_t<P> *)parameters[i]...);
    }

    static void run(void **parameters)
    {
        call(parameters, std::index_sequence_for<P...>());
    }

    static constexpr gpusim_kernel row(const char *name, unsigned max_threads)
    {
        return { name, run, max_threads, { sizeof(P)... } };
    }
};

struct gpusim_bytes16 {
    char byte[16];
};

extern "C" __attribute__((used)) inline void *gpusim_memmove(char *to, const char *from,
                                                             size_t size)
{
    size_t at = 0;

    if ((uintptr_t)to - (uintptr_t)from < size) {
        while (size--)
            to[size] = from[size];
        return to;
    }
    for (; at + 16 <= size; at += 16)
        *(gpusim_bytes16 *)(to + at) = *(const gpusim_bytes16 *)(from + at);
    for (; at < size; at++)
        to[at] = from[at];
    return to;
}

extern "C" __attribute__((used)) inline void *gpusim_memset(char *to, int byte, size_t size)
{
    for (size_t at = 0; at < size; at++)
        to[at] = (char)byte;
    return to;
}

#endif
