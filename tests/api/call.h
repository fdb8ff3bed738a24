/* Any collective as one value, so that a test can loop over them all. */
#ifndef SW_TESTS_CALL_H
#define SW_TESTS_CALL_H

#include "support/ranks.h"

typedef enum {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    REDUCE_SCATTER_V,
    BROADCAST,
    ALL_GATHER,
    ALL_GATHER_V,
    ALL_TO_ALL,
    ALL_TO_ALL_V,
    GATHER,
    SCATTER,
    BARRIER,
    NUM_KINDS
} call_kind;

#define NUM_TYPES (SW_I16 + 1)
#define NUM_OPS (SW_BXOR + 1)

typedef struct {
    call_kind kind;
    const void *send;
    void *recv;
    size_t count;
    sw_type type;
    sw_op op;
    int root;
    const size_t *counts; /* for the uneven forms; all-to-all's send counts */
    const size_t *send_offsets, *recv_counts, *recv_offsets;
} call;

sw_status call_start(sw_comm *comm, const call *c, const sw_call_options *options);
const char *call_name(call_kind kind);

static inline bool call_reduces(call_kind kind)
{
    return kind <= REDUCE_SCATTER_V;
}

static inline bool call_has_root(call_kind kind)
{
    return kind == REDUCE || kind == BROADCAST || kind == GATHER || kind == SCATTER;
}

static inline bool call_is_uneven(call_kind kind)
{
    return kind == REDUCE_SCATTER_V || kind == ALL_GATHER_V || kind == ALL_TO_ALL_V;
}

static inline bool type_is_float(sw_type type)
{
    return type >= SW_F16 && type <= SW_F8E5M2;
}

static inline bool type_takes(sw_type type, sw_op op)
{
    return op < SW_BAND || !type_is_float(type);
}

/* Options that make a call return a request. */
#define REQUEST(pointer, call_flags) \
    (&(sw_call_options){             \
        .size = sizeof(sw_call_options), .request = (pointer), .flags = (call_flags) })

#endif
