/* Makes and checks the contents of buffers. */
#include "data.h"

#include "support/reference.h"

#include <math.h>

uint64_t seed_of(uint64_t seed, uint64_t a, uint64_t b)
{
    seed = random_next(&seed) + a;
    seed = random_next(&seed) + b;
    return random_next(&seed);
}

void pattern_of_bits(pattern *out, uint64_t seed)
{
    for (size_t at = 0; at < sizeof out->bytes; at += sizeof(uint64_t)) {
        uint64_t bits = random_next(&seed);
        memcpy(out->bytes + at, &bits, sizeof bits);
    }
}

/* A whole number so small that a sum of n - 1 of them is exact. */
static double exact_term(uint64_t *state, sw_type type, int n)
{
    static const int precision[NUM_TYPES] = {
        [SW_F16] = 11, [SW_F32] = 24,   [SW_F64] = 53,
        [SW_BF16] = 8, [SW_F8E4M3] = 4, [SW_F8E5M2] = 3,
    };
    uint64_t limit = (UINT64_C(1) << precision[type]) / n;

    return (double)random_below(state, (limit ? limit : 1) + 1);
}

/* Products of these stay normal, and within three bits, in every type. */
static double exact_factor(uint64_t *state, int rank)
{
    if (rank == 0)
        return (double)(1 + random_below(state, 7));
    return rank < 5 ? ldexp(1, (int)random_below(state, 3) - 1) : 1;
}

static double operand(uint64_t *state, sw_type type, sw_op op, int rank, int n, bool exact)
{
    /* An fp8 partial sum would saturate where the whole sum stays infinite. */
    bool infinities = !exact || sw_type_size(type) > 1;
    uint64_t special = random_below(state, 16 * (uint64_t)n);

    if (special == 0)
        return NAN;
    if (special == 1)
        return 0;
    if (special <= 3 && infinities)
        return INFINITY;
    if (!exact)
        return ldexp((double)(random_next(state) >> 11), (int)random_below(state, 6) - 55);
    return op == SW_PROD ? exact_factor(state, rank) : exact_term(state, type, n);
}

void pattern_of_operands(pattern *out, uint64_t seed, sw_type type, sw_op op, int rank, int n,
                         bool exact)
{
    enum { ALL_NEGATIVE_ZERO = 5 };
    size_t width = sw_type_size(type);

    pattern_of_bits(out, seed);
    if (!type_is_float(type)) {
        /* A product of many random numbers would soon be 0. */
        for (size_t i = 0; op == SW_PROD && i < PERIOD; i++)
            out->bytes[i * width] |= 1;
        return;
    }
    exact = exact && op != SW_MIN && op != SW_MAX;
    for (size_t i = 0; i < PERIOD; i++) {
        double sign = random_below(&seed, 2) ? 1 : -1;

        if (i == ALL_NEGATIVE_ZERO)
            reference_encode(type, -0.0, out->bytes + i * width);
        else if (exact || i % 8) /* the others keep their random bits */
            reference_encode(type, sign * operand(&seed, type, op, rank, n, exact),
                             out->bytes + i * width);
    }
}

void pattern_tile(void *out, const pattern *from, size_t width, size_t phase, size_t count)
{
    unsigned char *to = out;

    for (phase %= PERIOD; count; phase = 0) {
        size_t piece = count < PERIOD - phase ? count : PERIOD - phase;

        memcpy(to, from->bytes + phase * width, piece * width);
        to += piece * width;
        count -= piece;
    }
}

void bytes_fill(void *out, size_t size, uint64_t seed)
{
    pattern bits;

    pattern_of_bits(&bits, seed);
    for (size_t at = 0; at < size; at += sizeof bits)
        memcpy((char *)out + at, &bits, size - at < sizeof bits ? size - at : sizeof bits);
}

bool bytes_match(const void *bytes, size_t size, uint64_t seed)
{
    pattern bits;

    pattern_of_bits(&bits, seed);
    for (size_t at = 0; at < size; at += sizeof bits) {
        size_t piece = size - at < sizeof bits ? size - at : sizeof bits;

        if (memcmp((const char *)bytes + at, bits.bytes, piece) != 0)
            return false;
    }
    return true;
}

bool bytes_all(const void *bytes, size_t size, int value)
{
    const unsigned char *first = bytes;

    return !size || (*first == value && memcmp(first, first + 1, size - 1) == 0);
}

unsigned char *memory_new(size_t size, bool allocator, uint64_t seed)
{
    void *memory = NULL;

    if (allocator)
        CHECK_OK(sw_mem_alloc(&memory, size ? size : 1));
    else
        memory = malloc(size ? size : 1);
    CHECK(memory);
    bytes_fill(memory, size, seed);
    return memory;
}

void memory_free(void *memory, bool allocator)
{
    if (allocator)
        CHECK_OK(sw_mem_free(memory));
    else
        free(memory);
}
