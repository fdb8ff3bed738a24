/* A fuzzer's input, read as a series of choices. Past its end, every choice is 0. */
#ifndef SW_TESTS_FUZZ_INPUT_H
#define SW_TESTS_FUZZ_INPUT_H

#include "base/numbers.h"
#include "support/check.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
} input;

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* libFuzzer keeps the input that ended in abort, but not in _exit. */
#undef FAIL
#define FAIL(...)                                                             \
    do {                                                                      \
        fprintf(stderr, "%s:%d: %s: FAILED: ", __FILE__, __LINE__, __func__); \
        fprintf(stderr, __VA_ARGS__);                                         \
        fputc('\n', stderr);                                                  \
        abort();                                                              \
    } while (0)

static inline void take_bytes(input *in, void *out, size_t size)
{
    size_t taken = sw_min(size, in->size);

    memset(out, 0, size);
    if (taken)
        memcpy(out, in->bytes, taken);
    in->bytes += taken;
    in->size -= taken;
}

static inline unsigned take_byte(input *in)
{
    uint8_t byte;

    take_bytes(in, &byte, 1);
    return byte;
}

/* Mostly small; otherwise just below 2^64, near a power of two, or anything. */
static inline uint64_t take_number(input *in)
{
    uint64_t number = take_byte(in);

    if (number < 160)
        return number % 16;
    if (number < 192)
        return 159 - number;
    if (number < 224)
        return (UINT64_C(1) << take_byte(in) % 64) + number - 208;
    take_bytes(in, &number, number < 240 ? 2 : sizeof number);
    return number;
}

/* Overwrite a few fields of a struct, or a run of it with text that does not end. */
static inline void take_edits(input *in, void *object, size_t size)
{
    for (unsigned edits = take_byte(in) % 16; edits && size >= 4; edits--) {
        unsigned place = take_byte(in), form = take_byte(in);
        size_t at = 4 * (place + 256 * (form / 64)) % (size - size % 4);
        uint64_t value = take_number(in);

        if (form % 16 == 15)
            memset((char *)object + at, 'a', sw_min(size - at, 4 * (value % 256)));
        else
            memcpy((char *)object + at, &value, sw_min(size - at, form % 2 ? 8 : 4));
    }
}

/* Have the sanitizer check that all of these bytes may be read. */
static inline void touch(const void *bytes, size_t size)
{
    static volatile char sink;

    for (size_t i = 0; i<size; i += size - i> 64 ? 16 : 1)
        sink = ((const char *)bytes)[i];
    (void)sink;
}

#define CHECK_ENDS(array) CHECK(memchr(array, '\0', sizeof(array)))

#endif
