/* What the executor's kernels are given. C and CUDA both read this.
 *
 * A call is split into stripes: chunk c goes to stripe c % stripes. Each stripe has its
 * own channels and scratch, and one block runs all its lanes, so no block waits for another.
 */
#ifndef SW_GPU_DEVICE_PROGRAM_H
#define SW_GPU_DEVICE_PROGRAM_H

#include "base/wire_type.h"
#include "gpu/device/view.h"

#include <switchyard/device_layout.h>

enum {
    SW_GPU_THREADS = 512,
    SW_GPU_PLAN_LANES = 8,
    SW_GPU_CHANNELS = 3, /* two for plans, then one for messages */
    SW_GPU_PLAN_CHANNELS = 2,
    SW_GPU_MESSAGE_CHANNEL = SW_GPU_PLAN_CHANNELS,
    SW_GPU_HEADER_SIZE =
        128, /* of a slot: the signature and parameters, padded so that the payload is aligned */
    SW_GPU_CHUNK_UNIT = 512,
    SW_GPU_MAX_STRIPES = 32, /* at 15 to 30 GB/s for each SM, enough to fill NVLink */
    SW_GPU_MAX_DEPTH = 4,
    SW_GPU_BATCH = 32,       /* steps that a warp looks at together */
    SW_GPU_OPERANDS = 512,   /* of one batch */
    SW_GPU_ARGS_SIZE = 3456, /* keeps a kernel's parameter within 4 KiB */
};

/* The executor's kinds of waits and faults. */
enum {
    SW_GPU_WAIT_CALL = SW_DEVICE_OTHER, /* the detail is the signature's second word */
    SW_GPU_WAIT_SEND,                   /* the detail is the size */
    SW_GPU_WAIT_RECV,
    SW_GPU_CALLS_DIFFER, /* the details are those of sw_ranks_agree */
    SW_GPU_MESSAGES_DIFFER,
    SW_GPU_SLOTS_UNMAPPED,
};

/* The detail of SW_DEVICE_TILE_MARK, from the second word of the call's signature. */
#define SW_TILE_MARK_DETAIL(word, tile) ((word) >> 32 << 32 | (uint32_t)(tile))

enum { SW_GPU_SENDING, SW_GPU_RECEIVING };

/* This rank's end of one stripe's channel with a peer. It lasts in device memory, which is how a
 * replayed graph knows where the channel stands. */
typedef struct __attribute__((aligned(16))) {
    uint64_t count;          /* messages sent, or released */
    const uint64_t *watched; /* the other end's count, as it has arrived */
    uint64_t *raised;        /* where the other end watches ours; NULL if the proxy tells it */
    char *slots;             /* for a sender that goes by the proxy, its own copy of them */
    uint64_t chunk;          /* during a group of messages: the next chunk */
    uint32_t message;        /* and the message that it belongs to */
} sw_gpu_end;

/* Ends are numbered so, and each number has one for every stripe. */
#define SW_GPU_END(peer, channel, side) (((peer)*SW_GPU_CHANNELS + (channel)) * 2 + (side))
#define SW_GPU_PEER_OF(end) ((int)((end) / (2 * SW_GPU_CHANNELS)))

/* The channels in the staging. Its window starts with the slots that peers write, by rank. */
typedef struct {
    sw_device_window *window;
    sw_device_comm *comm;
    sw_gpu_end *ends;
    char *scratch;            /* a slot for each stripe and lane */
    uint64_t send_copy_shift; /* from a peer's slots here to our copy of our slots there */
    uint32_t stripes, depth, slot_stride; /* the depth is a power of two */
    int32_t rank;
    const uint32_t *suspended; /* NULL for the small slots */
    /* NULL, or only some peers have slots, and only for plans. For each peer and side, it then says
     * where the sender comes among those that have slots at the receiver. */
    const uint32_t *places;
} sw_gpu_channels;

/* What kernels must know of the large slots, though a graph may have been captured long before. It
 * lies beside the small ones, and the host writes it only while no kernel runs. */
typedef struct {
    /* One rank's replayed send may meet another's direct receive, so it is the kernel that chooses
     * a message's channels: these if they have a window, and otherwise the small ones. */
    sw_gpu_channels message_channels;
    uint32_t suspended; /* the large slots' addresses have no memory */
} sw_gpu_slot_state;

/* The large slots that one rank has for its messages to one peer. They lie in its own memory. */
typedef struct {
    char *own, *mapped; /* here and at the peer; NULL while there are none */
} sw_gpu_send_slots;

/* What a rank keeps beside the small slots for each peer of its domain. A large message between
 * them has as many stripes as on the large slots. Those that the small channel lacks are here, and
 * their slots hold only a header. */
typedef struct {
    sw_gpu_send_slots send_slots; /* written in turn with calls, so no kernel sees it change */
    uint64_t used_until; /* the first stripe's count after the last chunk that lay in them */
    sw_gpu_end ends[2][SW_GPU_MAX_STRIPES]; /* by side, as are the counts that they watch */
    uint64_t arrived[2][SW_GPU_MAX_STRIPES];
    uint64_t headers[SW_GPU_MAX_STRIPES][SW_GPU_MAX_DEPTH][4];
} sw_gpu_pair;

/* A kernel's lists. Those that are too long for its parameter are in the overflow buffer, in device
 * memory, where earlier kernels have copied them from theirs. */
typedef struct {
    const char *overflow; /* or NULL */
    uint64_t words[SW_GPU_ARGS_SIZE / 8];
} sw_gpu_args;

typedef struct {
    uint64_t *to;
    uint64_t count;
    uint64_t words[SW_GPU_ARGS_SIZE / 8];
} sw_gpu_fragment;

/* As sw_buffer and sw_step_kind. */
enum { SW_GPU_INPUT, SW_GPU_OUTPUT, SW_GPU_SCRATCH, SW_GPU_SLOT };
enum { SW_GPU_PUT, SW_GPU_WAIT, SW_GPU_RELEASE, SW_GPU_COPY, SW_GPU_REDUCE, SW_GPU_AFTER };

enum {
    SW_GPU_COMPLETE = 1,
    SW_GPU_MIXED = 2,
    SW_GPU_FENCED = 4,    /* it touches memory that an earlier step of its batch may */
    SW_GPU_JOINED = 8,    /* of a move: it stores the same bytes as the one before it */
    SW_GPU_COMPUTES = 16, /* of a move: it is more than a copy */
    SW_GPU_CLOSES = 32,   /* of a move: it only says that all lanes have left chunk `offset` */
};

typedef struct {
    uint32_t end;          /* for SW_GPU_AFTER, the other lane */
    uint32_t block;        /* and its step, counted from the plan's first */
    uint32_t first_source; /* a put has one too */
    uint16_t source_count;
    uint16_t plan_flags; /* SW_STEP_*, for an epilogue */
    uint8_t kind, flags, buffer, span, wire;
    uint8_t batch; /* how many steps from this one on may run together */
    uint8_t joins; /* not 0: a put of the same bytes as the step that many before it */
    uint8_t unused;
} sw_gpu_step;

typedef struct {
    uint32_t place; /* the first block; for a slot, the end */
    uint8_t buffer, wire, height, unused;
} sw_gpu_source;

typedef struct {
    uint64_t offset, size;
} sw_gpu_extent;

typedef struct {
    union {
        uint64_t integer;
        double real;
    } factor;
    const void *scalar; /* if set, the factor is this element in device memory */
    float divisor;      /* of a complete result, or 0 */
    uint8_t type, op;   /* an average or a premultiplied sum is SW_SUM here */
    uint8_t width, scales;
} sw_gpu_arithmetic;

typedef struct {
    sw_gpu_channels channels;
    sw_gpu_arithmetic arithmetic;
    uint64_t signature[3]; /* two words, then the parameters of a call that has any */
    char *buffers[2];
    uint64_t strides[2];
    uint64_t size, chunk_size, chunk_count, last_block_size;
    uint32_t block_count; /* 0 unless chunks are cut into blocks */
    /* With a shift, the blocks were cut for larger slots. Each goes in 2^shift pieces, and the same
     * piece of all blocks counts as a chunk. */
    uint32_t piece_shift, piece_size;
    uint32_t stripes; /* that the call uses; at most channels.stripes */
    uint32_t ranks, lane_count;
    uint32_t lane_starts[SW_GPU_PLAN_LANES + 1];
    uint32_t sources_at, extents_at; /* in the arguments, after the steps; the latter 0 for none */
    bool counts_blocks;              /* each block's signature has its own count */
    sw_gpu_args args;
} sw_gpu_plan_call;

typedef struct {
    char *buffer;
    uint64_t size;
    uint16_t small_chunk, large_chunk; /* on either channels, in SW_GPU_CHUNK_UNIT */
    uint32_t tag;
    uint32_t view; /* of a send that its receiver may read in place: the index + 1; or else 0 */
    uint16_t pair; /* the index + 1 of the peer's sw_gpu_pair, or 0 */
    bool is_large; /* it has a pair, and the small channel does not hold it */
} sw_gpu_message;

/* The messages of one end, in order. Each of its stripes that is in use is an item of work. */
typedef struct {
    uint32_t end, first_item, first_message, message_end;
} sw_gpu_queue;

typedef struct {
    char *to;
    const char *from;
    uint64_t size;
} sw_gpu_copy;

typedef struct {
    sw_gpu_channels channels;
    const sw_gpu_channels *large_channels; /* in the sw_gpu_slot_state, or NULL */
    sw_gpu_pair *pairs;
    uint32_t large_stripes, large_slot_size;
    uint32_t queue_count, item_count, copy_count;
    uint32_t queues_at, copies_at, views_at; /* in the arguments, after the messages */
    sw_gpu_args args;
} sw_gpu_message_call;

#endif
