/* Seeded contents for buffers. Contents repeat with a prime period, so a large buffer is as cheap
 * to work out as a small one, yet a chunk that lands in the wrong place is seen. */
#ifndef SW_TESTS_DATA_H
#define SW_TESTS_DATA_H

#include "call.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum { PERIOD = 131, LARGEST_ELEMENT = 8 };

typedef struct {
    unsigned char bytes[PERIOD * LARGEST_ELEMENT];
} pattern;

/* A seed that depends on all three. */
uint64_t seed_of(uint64_t seed, uint64_t a, uint64_t b);

void pattern_of_bits(pattern *out, uint64_t seed);

/* Input for rank `rank` of `n`, with zeros of both signs, infinities and NaNs. If `exact`, no
 * partial result is ever rounded, so every order of reduction gives the same bits. */
void pattern_of_operands(pattern *out, uint64_t seed, sw_type type, sw_op op, int rank, int n,
                         bool exact);

/* Write `count` elements of `width` bytes, starting with element `phase` of the endless pattern. */
void pattern_tile(void *out, const pattern *from, size_t width, size_t phase, size_t count);

/* Bytes that depend on `seed`, for calls that only copy. */
void bytes_fill(void *out, size_t size, uint64_t seed);
bool bytes_match(const void *bytes, size_t size, uint64_t seed);
bool bytes_all(const void *bytes, size_t size, int value);

/* Memory from sw_mem_alloc or from malloc, filled as bytes_fill does. */
unsigned char *memory_new(size_t size, bool allocator, uint64_t seed);
void memory_free(void *memory, bool allocator);

#endif
