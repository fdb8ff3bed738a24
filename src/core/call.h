/* One collective call with checked arguments and options, and its signature: the part that ranks
 * must agree on. */
#ifndef SW_CORE_CALL_H
#define SW_CORE_CALL_H

#include "plan/plan.h"
#include "reduce/reduce.h"
#include "window/channel.h"

#include <switchyard.h>

typedef struct {
    uint64_t offset, size;
} sw_extent;

typedef struct sw_epilogue sw_epilogue;
typedef struct sw_tiles sw_tiles;

/* A call's attributes: what else ranks must agree on, in the signature's place for a root. */
enum {
    SW_ATTRIBUTE_TILES = 1,
    SW_ATTRIBUTE_KIND = 2, /* times the id of a sw_call_kind; 0 for a plain collective */
    SW_MAX_KINDS = 8,
    SW_ATTRIBUTE_OWN = SW_ATTRIBUTE_KIND * SW_MAX_KINDS, /* this bit and 11 more are the kind's */
};

/* The numbers that go with the attributes have no room in a signature, and make a word of their
 * own. Kernels send it beside the signature. The host's messages have sw_fold_parameters. */
typedef union {
    struct {
        float scalar; /* the kind's */
        union {
            uint32_t tile_size;  /* as sw_call_tile_size gives it */
            float second_scalar; /* the kind's, in a call without tiles */
        };
    };
    uint64_t word;
} sw_parameters;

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
    uint64_t input_size, output_size;
    uint64_t granule; /* 0, or bytes that no cut may split, such as a row */
    bool in_place, on_stream;
    const void *device_scalar; /* NULL, or on a stream what replaces `factor` */
    sw_factor factor;          /* for SW_PREMUL_SUM */
    unsigned attributes;       /* not 0 exactly if it has a kind or tiles */
    sw_parameters parameters;  /* valid if there are attributes */
    sw_epilogue *epilogue;     /* see epilogue.h */
    sw_tiles *tiles[2];
} sw_call;

/* A call's options, once they have been checked. */
typedef struct {
    sw_request **request;
    const void *scalar;
    uint64_t flags;
    void *stream;
    sw_tiles *tiles[2]; /* on the host, only with a request */
    uint64_t *predicted_ns;
} sw_options;

sw_status sw_options_parse(const sw_call_options *options, sw_options *opts);

static inline bool sw_options_have_tiles(const sw_options *opts)
{
    return opts->tiles[0] || opts->tiles[1];
}

/* An all-reduce whose blocks are the caller's, one for each rank to complete. */
static inline bool sw_call_is_sharded(const sw_call *call)
{
    return call->collective == SW_ALL_REDUCE && call->extents[SW_INPUT];
}

/* The signature of the communicator's call `number`, which every message of the call carries. */
static inline sw_header sw_signature(const sw_call *call, uint64_t number)
{
    return (sw_header){ { call->count,
                          number << 32 | ((uint64_t)call->root | call->attributes) << 16 |
                              (uint64_t)call->collective << 12 | (uint64_t)call->type << 8 |
                              (uint64_t)call->op << 4 | (uint64_t)call->on_stream << 1 |
                              (call->extents[0] != NULL) } };
}

enum { SW_SIGNATURE_FOLDED = 4 };

/* The signature with a 64-bit hash of the count and the parameters in the count's place. A change
 * in only one of the two always changes it. Where these differ, the call logs tell how. */
static inline sw_header sw_fold_parameters(sw_header signature, sw_parameters parameters)
{
    uint64_t mixed = (parameters.word ^ parameters.word >> 32) * UINT64_C(0x9e3779b97f4a7c15);

    return (sw_header){ { signature.words[0] + (mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9),
                          signature.words[1] | SW_SIGNATURE_FOLDED } };
}

/* The low bits of the call's number. */
static inline uint32_t sw_signature_number(sw_header signature)
{
    return (uint32_t)(signature.words[1] >> 32);
}

/* A peer may have sent the signature, so these bring their values into range. */
static inline sw_collective sw_signature_collective(sw_header signature)
{
    return (sw_collective)((signature.words[1] >> 12 & 15) % SW_NUM_COLLECTIVES);
}

static inline sw_type sw_signature_type(sw_header signature)
{
    return (sw_type)((signature.words[1] >> 8 & 15) % SW_NUM_TYPES);
}

static inline sw_op sw_signature_op(sw_header signature)
{
    return (sw_op)((signature.words[1] >> 4 & 15) % SW_NUM_OPS);
}

static inline bool sw_header_equal(sw_header a, sw_header b)
{
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

/* What an average multiplies each input by, before it divides their sum by n times that. */
double sw_average_scale(sw_type type, int n, bool single_step);

typedef struct {
    char text[128];
} sw_call_text;

/* A signature, taken apart. */
typedef struct {
    uint64_t count;
    unsigned number, root, attributes;
    sw_collective collective;
    sw_type type;
    sw_op op;
    bool uneven, on_stream;
    bool folded; /* by sw_fold_parameters, so the count is only a hash */
} sw_signature_fields;

sw_signature_fields sw_signature_decode(sw_header signature);

/* A kind of call that a feature adds, and that only its owner can put into words. */
typedef struct {
    unsigned
        id; /* from 1 to SW_MAX_KINDS - 1; it travels in signatures, so no two kinds share one */
    sw_call_text (*format)(const sw_signature_fields *call);
    /* What two calls of this kind disagree on, or NULL to leave that to the usual fields. The hook
     * may be NULL. */
    const char *(*difference)(const sw_signature_fields *a, const sw_signature_fields *b);
    const char *scalar_names[2]; /* of those in sw_parameters that it has */
} sw_call_kind;

/* Call it from a constructor. */
void sw_register_call_kind(const sw_call_kind *kind);

/* Add a collective's slice, from `start_ns` until now, to the fabric's trace, which exists. */
void sw_call_trace(const sw_fabric *fabric, sw_header signature, uint64_t start_ns);

/* Such as "call 7, all_reduce(count 100, float32, sum)". */
sw_call_text sw_signature_text(sw_header signature);

/* Fail with SW_ERR_USAGE, naming the first field in which the two ranks' signatures differ. */
sw_status sw_signature_mismatch(const sw_fabric *fabric, int rank, sw_header signature, int peer,
                                sw_header peers_signature);

/* The same for a call on whose signature this rank and `peer` agree. */
sw_status sw_parameters_mismatch(const sw_fabric *fabric, sw_header signature, sw_parameters ours,
                                 int peer, sw_parameters theirs);

#endif
