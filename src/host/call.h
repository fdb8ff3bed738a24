/* One collective call with checked arguments, and its signature: the part that ranks must agree on.
 */
#ifndef SW_HOST_CALL_H
#define SW_HOST_CALL_H

#include "plan/plan.h"
#include "reduce/reduce.h"
#include "window/channel.h"

typedef struct {
    uint64_t offset, size;
} sw_extent;

/* Arrays of two are indexed by SW_INPUT and SW_OUTPUT. */
typedef struct {
    sw_collective collective;
    sw_type type;
    sw_op op;       /* SW_SUM where the collective has none */
    int root;       /* 0 likewise */
    uint64_t count; /* as the caller gave it; for uneven blocks, a hash of the counts */
    uint64_t size; /* of the whole message if chunks are cut into blocks, or of the largest block */
    char *buffers[2];
    uint64_t strides[2];         /* from block to block; 0 in a buffer that holds one */
    const sw_extent *extents[2]; /* for uneven blocks, each rank's; otherwise NULL */
    uint64_t output_size;
    uint64_t granule; /* 0, or bytes that no cut may split, such as a row */
    bool in_place;
    sw_factor factor; /* for SW_PREMUL_SUM */
} sw_call;

/* The signature of the communicator's call `number`, which every message of the call carries. */
static inline sw_label sw_signature(const sw_call *call, uint64_t number)
{
    return (sw_label){ { call->count, number << 32 | (uint64_t)call->root << 16 |
                                          (uint64_t)call->collective << 12 |
                                          (uint64_t)call->type << 8 | (uint64_t)call->op << 4 |
                                          (call->extents[0] != NULL) } };
}

/* The low bits of the call's number. */
static inline uint32_t sw_signature_number(sw_label signature)
{
    return (uint32_t)(signature.words[1] >> 32);
}

static inline bool sw_label_equal(sw_label a, sw_label b)
{
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

typedef struct {
    char text[128];
} sw_call_text;

/* Such as "call 7, all_reduce(count 100, float32, sum)". */
sw_call_text sw_signature_text(sw_label signature);

/* Fail with SW_ERR_USAGE, naming the first field in which the two ranks' signatures differ. */
sw_status sw_signature_mismatch(const sw_fabric *fabric, int rank, sw_label signature, int peer,
                                sw_label peers_signature);

#endif
