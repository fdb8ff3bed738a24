/* Wire types: the forms in which elements travel, and rest in scratch. C and CUDA both read this.
 */
#ifndef SW_BASE_WIRE_TYPE_H
#define SW_BASE_WIRE_TYPE_H

#include "base/types.h"

typedef enum {
    SW_WIRE_NATIVE, /* the call's element type */
    /* The type in which elements are combined: fp32 for the narrower floating types, otherwise the
     * element type. Elements keep their order, and a partial result is not rounded. */
    SW_WIRE_WIDE,
    /* One E4M3 code for each element, then one scale for each group, counted from the slice's
     * start; see reduce/fp8_group.h. Only for sums of fp32, fp16 and bf16. */
    SW_WIRE_FP8,
} sw_wire_type;

/* What selection must know of a call's elements: the one wire type besides SW_WIRE_NATIVE that its
 * plan may use, and how much room that takes. */
typedef enum {
    SW_PAYLOAD_NATIVE, /* none, and no source has a height */
    SW_PAYLOAD_WIDE_SAME,
    SW_PAYLOAD_WIDE_OF_16,
    SW_PAYLOAD_WIDE_OF_8,
    SW_PAYLOAD_FP8_OF_32,
    SW_PAYLOAD_FP8_OF_16,
    SW_NUM_PAYLOADS
} sw_payload;

/* Bytes of elements that make whole FP8 groups of any type. */
enum { SW_WIRE_UNIT = 128 };

/* The type of SW_WIRE_WIDE. */
static inline sw_type sw_working_type(sw_type type)
{
    return sw_type_is_float(type) && type != SW_F64 ? SW_F32 : type;
}

static inline sw_wire_type sw_payload_wire(sw_payload payload)
{
    if (payload == SW_PAYLOAD_NATIVE)
        return SW_WIRE_NATIVE;
    return payload < SW_PAYLOAD_FP8_OF_32 ? SW_WIRE_WIDE : SW_WIRE_FP8;
}

/* The bytes that SW_WIRE_UNIT bytes of elements take in a slice of this wire type. */
static inline unsigned sw_payload_weight(sw_payload payload, sw_wire_type wire)
{
    static const unsigned weights[SW_NUM_PAYLOADS] = { 128, 128, 256, 512, 33, 66 };

    return weights[wire == SW_WIRE_NATIVE ? SW_PAYLOAD_NATIVE : payload];
}

#endif
