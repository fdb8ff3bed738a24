/* Random bytes, SipHash-2-4, and derivation from a secret. */
#include "bootstrap/secret.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

sw_status sw_random(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)bytes + done, size - done, 0);

        if (got < 0 && errno != EINTR)
            return sw_fail_errno("allow the getrandom system call", "cannot get random bytes");
        done += got > 0 ? (size_t)got : 0;
    }
    return SW_OK;
}

static uint64_t little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t word = 0;

    while (size-- > 0)
        word = word << 8 | bytes[size];
    return word;
}

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static void add_rotate_xor(uint64_t *sum, uint64_t *mixed, int bits)
{
    *sum += *mixed;
    *mixed = rotate(*mixed, bits) ^ *sum;
}

static void sip_rounds(uint64_t v[4], int rounds)
{
    while (rounds-- > 0) {
        add_rotate_xor(&v[0], &v[1], 13);
        add_rotate_xor(&v[2], &v[3], 16);
        v[0] = rotate(v[0], 32);
        add_rotate_xor(&v[2], &v[1], 17);
        add_rotate_xor(&v[0], &v[3], 21);
        v[2] = rotate(v[2], 32);
    }
}

static void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_rounds(v, 2);
    v[0] ^= word;
}

uint64_t sw_siphash(const sw_secret *key, const void *data, size_t size)
{
    uint64_t k0 = little_endian(key->bytes, 8), k1 = little_endian(key->bytes + 8, 8);
    uint64_t v[4] = { k0 ^ UINT64_C(0x736f6d6570736575), k1 ^ UINT64_C(0x646f72616e646f6d),
                      k0 ^ UINT64_C(0x6c7967656e657261), k1 ^ UINT64_C(0x7465646279746573) };
    const uint8_t *at = data;

    for (size_t words = size / 8; words > 0; words--, at += 8)
        absorb(v, little_endian(at, 8));
    absorb(v, little_endian(at, size % 8) | (uint64_t)size << 56);
    v[2] ^= 0xff;
    sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* Each half of the result has its own key, made from the secret and the purpose. */
sw_secret sw_derive(const sw_secret *key, sw_purpose purpose, const void *data, size_t size)
{
    sw_secret keys[2], result;

    for (size_t i = 0; i < 4; i++) {
        const uint8_t name[] = { (uint8_t)purpose, (uint8_t)i };
        uint64_t word = sw_siphash(key, name, sizeof name);

        memcpy(keys[i / 2].bytes + i % 2 * sizeof word, &word, sizeof word);
    }
    const uint64_t halves[] = { sw_siphash(&keys[0], data, size),
                                sw_siphash(&keys[1], data, size) };
    memcpy(result.bytes, halves, sizeof halves);
    return result;
}

bool sw_secret_equal(const sw_secret *a, const sw_secret *b)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}
