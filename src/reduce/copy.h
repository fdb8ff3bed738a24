/* The copy kernels. */
#ifndef SW_REDUCE_COPY_H
#define SW_REDUCE_COPY_H

#include "reduce/vector.h"

#include <string.h>

INLINE void copy_two(char *out, const char *in, size_t first, size_t second)
{
    vector a = load(in + first), b = load(in + second);

    store(out + first, a);
    store(out + second, b);
}

INLINE void copy_four(char *out, const char *in, size_t at)
{
    copy_two(out, in, at, at + VECTOR_SIZE);
    copy_two(out, in, at + 2 * VECTOR_SIZE, at + 3 * VECTOR_SIZE);
}

/* The last vectors overlap earlier ones, so that no size needs a loop over its remainder. */
static void copy_cached(void *to, const void *from, size_t size)
{
    char *out = to;
    const char *in = from;

    if (size < VECTOR_SIZE) {
        if (size)
            store_part(out, load_part(in, size), size);
    } else if (size <= 2 * VECTOR_SIZE) {
        copy_two(out, in, 0, size - VECTOR_SIZE);
    } else if (size <= 4 * VECTOR_SIZE) {
        copy_two(out, in, 0, VECTOR_SIZE);
        copy_two(out, in, size - 2 * VECTOR_SIZE, size - VECTOR_SIZE);
    } else if (size <= 8 * VECTOR_SIZE) {
        copy_four(out, in, 0);
        copy_four(out, in, size - 4 * VECTOR_SIZE);
    } else {
        size_t last = size - 4 * VECTOR_SIZE;

        copy_four(out, in, 0);
        for (size_t at = 4 * VECTOR_SIZE - (uintptr_t)out % VECTOR_SIZE; at < last;
             at += 4 * VECTOR_SIZE)
            copy_four(out, in, at);
        copy_four(out, in, last);
    }
}

/* `out` and `size` are multiples of a cache line. */
INLINE void copy_lines_nontemporal(char *out, const char *in, size_t size)
{
    for (size_t line = 0; line < size; line += CACHE_LINE) {
#pragma GCC unroll 4
        for (size_t at = 0; at < CACHE_LINE; at += VECTOR_SIZE)
            store_nontemporal(out + line + at, load(in + line + at));
    }
}

/* Partial lines take ordinary stores: a non-temporal one would cost a read-modify-write in
 * memory. */
static void copy_nontemporal(void *to, const void *from, size_t size)
{
    char *out = to;
    const char *in = from;
    size_t head = smaller(to_line_start(out), size), tail = (size - head) % CACHE_LINE;

    if (!size)
        return;
    if (head)
        copy_cached(out, in, head);
    if (tail)
        copy_cached(out + size - tail, in + size - tail, tail);
    copy_lines_nontemporal(out + head, in + head, size - head - tail);
    fence_nontemporal();
}

INLINE void refill_lines(char *out, char *slot, const char *next, size_t size, bool nontemporal)
{
    for (size_t line = 0; line < size; line += CACHE_LINE) {
#pragma GCC unroll 4
        for (size_t at = line, i = 0; i < CACHE_LINE / VECTOR_SIZE; i++, at += VECTOR_SIZE) {
            if (nontemporal)
                store_nontemporal(out + at, load(slot + at));
            else
                store(out + at, load(slot + at));
            store(slot + at, load(next + at));
        }
    }
}

static void refill(void *to, void *through, const void *from, size_t size, bool nontemporal)
{
    char *out = to, *slot = through;
    const char *next = from;
    size_t head = smaller(to_line_start(out), size), tail = (size - head) % CACHE_LINE;
    size_t end = size - tail;

    copy_cached(out, slot, head);
    copy_cached(slot, next, head);
    if (nontemporal) {
        refill_lines(out + head, slot + head, next + head, end - head, true);
        fence_nontemporal();
    } else {
        refill_lines(out + head, slot + head, next + head, end - head, false);
    }
    copy_cached(out + end, slot + end, tail);
    copy_cached(slot + end, next + end, tail);
}

/* Later stores are ordered after those of a string instruction, so it needs no fence. */
static void copy_string(void *to, const void *from, size_t size)
{
#if defined(__x86_64__)
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
#else
    if (size)
        memcpy(to, from, size);
#endif
}

#endif
