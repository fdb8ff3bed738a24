/* Partial loads and stores without masks. The first and the last 2^k bytes, which may overlap,
 * cover any size up to 2^(k+1), and neither piece cuts an element. */
#ifndef SW_REDUCE_ENDS_H
#define SW_REDUCE_ENDS_H

#include "reduce/vector.h"

#include <string.h>

typedef uint64_t two_words __attribute__((vector_size(16)));

INLINE two_words load_pieces(const char *in, size_t size, size_t piece)
{
    uint64_t first = 0, last = 0;

    memcpy(&first, in, piece);
    memcpy(&last, in + size - piece, piece);
    return (two_words){ first, last };
}

INLINE void store_pieces(char *out, two_words v, size_t size, size_t piece)
{
    uint64_t first = v[0], last = v[1];

    memcpy(out, &first, piece);
    memcpy(out + size - piece, &last, piece);
}

/* 1 to 16 bytes. */
INLINE two_words load_ends(const char *in, size_t size)
{
    if (size >= 8)
        return load_pieces(in, size, 8);
    if (size >= 4)
        return load_pieces(in, size, 4);
    return size >= 2 ? load_pieces(in, size, 2) : load_pieces(in, size, 1);
}

INLINE void store_ends(char *out, two_words v, size_t size)
{
    if (size >= 8)
        store_pieces(out, v, size, 8);
    else if (size >= 4)
        store_pieces(out, v, size, 4);
    else if (size >= 2)
        store_pieces(out, v, size, 2);
    else
        store_pieces(out, v, size, 1);
}

#endif
