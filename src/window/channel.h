/* Channels: bounded, ordered message queues between two ranks, built from puts and signals in the
 * staging window.
 *
 * Each message takes one descriptor of a ring at the receiver. The descriptor holds the header, and
 * either a small payload or the location of a larger one: a slot (a bounce buffer), or the sender's
 * own buffer (zero-copy). The receiver returns credits for descriptors and slots by raising
 * signals; see also slots.h. In shared memory the receiver polls the descriptor's sequence number,
 * so a small message moves one cache line. The caller holds the progress lock. */
#ifndef SW_WINDOW_CHANNEL_H
#define SW_WINDOW_CHANNEL_H

#include "base/clock.h"
#include "reduce/reduce.h"
#include "window/link.h"
#include "window/slots.h"
#include "window/tuner.h"
#include "window/window.h"

enum {
    SW_CHANNELS = 3, /* two for plans, and one for send/receive */
    SW_P2P_CHANNEL = 2,
    SW_DESCRIPTORS = 64,
    SW_DESCRIPTORS_PER_CREDIT = 16,
    SW_SLOTS_PER_CREDIT = 2,
    SW_FIRST_LINE_SIZE = 32, /* payload bytes that share the header's cache line */
    SW_INLINE_SIZE = 192,
    SW_POLLED_SIZE = 512, /* polling a larger payload slows the writer as much as it helps */
    SW_SIZE_CLASSES = 16, /* powers of two from 1 KiB */
};

/* The staging window's signals. Each channel has the first four. */
enum {
    SW_SIGNAL_DATA,
    SW_SIGNAL_DESCRIPTORS,
    SW_SIGNAL_SLOTS,
    SW_SIGNAL_ZCOPY_DONE,
    SW_CHANNEL_SIGNALS,
    SW_SIGNAL_EAGER = SW_CHANNELS * SW_CHANNEL_SIGNALS,
    SW_STAGING_SIGNALS
};

/* Opaque to the channel: a collective's signature, or the kind, tag and size of a p2p message. */
typedef struct {
    uint64_t words[2];
} sw_header;

/* How a payload is transferred. The first four equal those of sw_copy_method. */
typedef enum {
    SW_METHOD_CACHED = SW_COPY_CACHED,
    SW_METHOD_NONTEMPORAL = SW_COPY_NONTEMPORAL,
    SW_METHOD_STRING = SW_COPY_STRING,
    SW_METHOD_READ = SW_COPY_READ, /* zero-copy, by process_vm_readv */
    SW_METHOD_INLINE,
    SW_METHOD_MAPPED, /* zero-copy, from an sw_mem_alloc buffer that the receiver maps */
} sw_method;

/* What the receiver will do with a message, which decides the best method. */
typedef enum {
    SW_USE_IN_PLACE, /* reads it without copying; also any message that cannot be zero-copy */
    SW_USE_EXCHANGE, /* copies it out, and is a sender too */
    SW_USE_ONE_WAY,  /* copies it out while the sender has nothing else to do */
    SW_NUM_USES
} sw_use;

typedef struct {
    _Atomic uint32_t sequence;
    uint32_t size;
    uint32_t cost; /* the sender's copy time if sampled for the tuner; on a network, a timestamp */
    uint8_t method, use, slot;
    sw_header header;
    union {
        char first_line[SW_FIRST_LINE_SIZE];
        struct {
            uint64_t segment, offset; /* SW_METHOD_READ has an address for its offset */
            uint64_t slot_credits;    /* a copy of SW_SIGNAL_SLOTS, to save a cache miss */
        };
    };
    char later_lines[SW_INLINE_SIZE];
} sw_descriptor;

/* The receiver polls the first cache line, so a payload too large for it starts on the second. */
static inline char *sw_inline_payload(sw_descriptor *desc, uint64_t size)
{
    return size <= SW_FIRST_LINE_SIZE ? desc->first_line : desc->later_lines;
}

/* The part of the staging window that one peer writes for one channel. The slots follow it. */
typedef struct {
    /* The method that the peer's tuner wants for our messages to it: an sw_copy_method, plus
     * SW_ADVICE_TRIAL while that method is being tried out. */
    _Alignas(256) _Atomic uint8_t advice[SW_NUM_USES][SW_SIZE_CLASSES];
    _Alignas(256) sw_descriptor descriptors[SW_DESCRIPTORS];
} sw_area;

typedef struct {
    sw_header header;
    const void *data;
    uint64_t size; /* at most a slot */
    bool zcopy;    /* `data` stays unchanged until sw_channel_settled */
    sw_use use;
} sw_message;

/* The message being received, from sw_channel_hold until sw_channel_release. */
typedef struct {
    const char *data; /* NULL for SW_METHOD_READ */
    uint64_t size;
    sw_method method;
    sw_use use;
    unsigned slot;
    uint64_t address;
    uint64_t sender_ticks; /* not 0 if sampled; the reader then sets receiver_ticks */
    uint64_t receiver_ticks;
} sw_held;

typedef struct sw_staging sw_staging;

/* Both directions between this rank and one peer. */
typedef struct sw_channel sw_channel;
struct sw_channel {
    sw_link *link;
    sw_staging *staging;
    sw_area *out; /* the peer's memory, or on a network a local send buffer */
    sw_area *in;
    sw_counter *signals, *peer_signals; /* the latter is NULL on a network */
    uint64_t sent, sent_limit, received;
    sw_held held;

    uint64_t descriptor_credits;                       /* credits returned so far, on a network */
    sw_slots slots;                                    /* in shared memory */
    uint64_t slots_sent, slots_received, slot_credits; /* on a network, slots form a ring */
    /* The slots of our last two messages. In an exchange, the peer's next message usually reuses
     * the older one, so sw_channel_await prefetches it. */
    const char *recent_slots[2];
    bool replying, reply_in_slot; /* for the next send; see sw_channel_reply_in_place */
    uint64_t zcopy_sent, zcopy_released;
    /* The areas that hold slots 0 to 7, and slots 8 to 15. */
    sw_area *homes[2];
    uint64_t reserved[2]; /* how many bytes of each slot in that area are backed by pages */
    uint32_t first_signal;
    uint32_t unsampled;
    uint64_t out_offset; /* of `out` in the peer's window */
    bool unsettled;
    sw_channel *next_unsettled;
    int readable; /* whether process_vm_readv works on the peer: 0 untried, 1 yes, -1 no */
    sw_tuner (*tuners)[SW_SIZE_CLASSES];
};

struct sw_staging {
    sw_fabric *fabric;
    sw_window *window;
    sw_channel **channels; /* by peer and index; NULL until first used */
    sw_channel *unsettled; /* list of plan channels that may still read a caller's buffer */
    sw_copiers copy;
    sw_copy_method method;
    uint64_t slot_size, area_size;
    uint64_t touched_size, staged_bytes, direct_bytes;
};

sw_status sw_staging_open(sw_staging *staging, sw_fabric *fabric, const sw_settings *settings,
                          uint64_t slot_size, sw_window_part_info *info);

/* As sw_window_attach. */
sw_status sw_staging_attach(sw_staging *staging, const sw_window_part_info *infos, int *peer);

/* The fabric frees the window. */
void sw_staging_free(sw_staging *staging);

/* The most staging memory that this rank can ever touch. */
uint64_t sw_staging_limit(const sw_staging *staging);

sw_status sw_channel_open(sw_staging *staging, int peer, int index);

static inline sw_status sw_channel_get(sw_staging *staging, int peer, int index,
                                       sw_channel **channel)
{
    sw_channel **place = &staging->channels[peer * SW_CHANNELS + index];
    sw_status status = SW_LIKELY(*place) ? SW_OK : sw_channel_open(staging, peer, index);

    *channel = *place;
    return status;
}

/* A slot's offset in its area. Slots start at different offsets within a page, and away from that
 * of malloc's large blocks, to avoid 4K aliasing between loads and earlier stores. */
static inline uint64_t sw_slot_offset(const sw_staging *staging, uint64_t number)
{
    return sizeof(sw_area) + 1024 + number % SW_SLOTS * (staging->slot_size + 256);
}

/* How many messages have arrived on a network channel. The channel need not be open yet. */
static inline uint64_t sw_channel_arrivals(const sw_staging *staging, int peer, int index)
{
    return sw_signal_read(sw_window_signals(staging->window, peer) +
                          (ptrdiff_t)index * SW_CHANNEL_SIGNALS + SW_SIGNAL_DATA);
}

/* Whether a message of this size could be sent now. */
bool sw_channel_has_room(sw_channel *channel, uint64_t size);

/* The slow paths of the inline functions below. */
sw_status sw_channel_send_any(sw_channel *channel, const sw_message *message);
sw_status sw_channel_hold_any(sw_channel *channel, const sw_descriptor *desc);
sw_status sw_channel_release_any(sw_channel *channel);

/* Release pairs with the acquire in sw_channel_peek. Then start to take the cache lines of a later
 * descriptor from the receiver, which has read them, so that the send which fills it need not wait
 * for that. In an exchange it is the next one. A rank that only sends must look further ahead. */
static inline sw_status sw_channel_publish(sw_channel *channel, sw_descriptor *desc,
                                           const sw_message *message)
{
    atomic_store_explicit(&desc->sequence, (uint32_t)++channel->sent, memory_order_release);
    uint64_t later = channel->sent + (message->use == SW_USE_ONE_WAY ? 3 : 0);

    if (later < channel->sent_limit) {
        desc = &channel->out->descriptors[later % SW_DESCRIPTORS];
        sw_prefetch_for_writing(desc);
        if (message->size > SW_FIRST_LINE_SIZE && message->size <= SW_INLINE_SIZE)
            for (uint64_t at = 0; at < message->size; at += 64)
                sw_prefetch_for_writing(desc->later_lines + at);
    }
    return sw_link_doorbell(channel->link);
}

/* SW_BLOCKED if there is no room. */
static inline __attribute__((always_inline)) sw_status sw_channel_send(sw_channel *channel,
                                                                       const sw_message *message)
{
    if (message->size > SW_INLINE_SIZE || channel->sent == channel->sent_limit ||
        !channel->peer_signals)
        return sw_channel_send_any(channel, message);
    sw_descriptor *desc = &channel->out->descriptors[channel->sent % SW_DESCRIPTORS];
    channel->staging->copy.cached(sw_inline_payload(desc, message->size), message->data,
                                  message->size);
    desc->size = (uint32_t)message->size;
    desc->method = SW_METHOD_INLINE;
    desc->header = message->header;
    channel->staging->staged_bytes += message->size;
    return sw_channel_publish(channel, desc, message);
}

/* The next message's descriptor, or NULL if it has not arrived. */
static inline const sw_descriptor *sw_channel_peek(sw_channel *channel)
{
    sw_descriptor *desc = &channel->in->descriptors[channel->received % SW_DESCRIPTORS];

    if (!channel->peer_signals)
        return sw_signal_read(&channel->signals[SW_SIGNAL_DATA]) + sw_counter_origin >
                       channel->received
                   ? desc
                   : NULL;
    uint32_t sequence = atomic_load_explicit(&desc->sequence, memory_order_acquire);
    return sequence == (uint32_t)(channel->received + 1) ? desc : NULL;
}

/* As sw_channel_peek, for shared memory, but retry up to `spins` times. Each retry also prefetches
 * where a small payload of `size` bytes is expected, so that the two cache misses overlap.
 *
 * A rank that `has_just_sent` expects its peer to be writing now, and pauses first, twice before a
 * prefetch. A load that comes too early takes a line from the writer, which costs two more trips
 * between the cores. For a message of one line, the pause loses more where cores share a cache than
 * it gains elsewhere. */
static inline const sw_descriptor *sw_channel_await(sw_channel *channel, uint64_t size, int spins,
                                                    bool has_just_sent)
{
    const char *likely =
        size <= SW_INLINE_SIZE
            ? channel->in->descriptors[channel->received % SW_DESCRIPTORS].later_lines
            : channel->recent_slots[0];
    bool is_early = has_just_sent && spins && size > SW_FIRST_LINE_SIZE;
    const sw_descriptor *desc = is_early ? NULL : sw_channel_peek(channel);

    if (size <= SW_FIRST_LINE_SIZE || size > SW_POLLED_SIZE)
        size = 0;
    if (is_early && size)
        sw_pause();
    for (; !desc && spins > 0; spins--) {
        sw_pause();
        for (uint64_t at = 0; at < size; at += 64)
            __builtin_prefetch(likely + at);
        desc = sw_channel_peek(channel);
    }
    return desc;
}

/* Load that descriptor's message into channel->held. SW_BLOCKED if it lies in a segment of the
 * peer's that is not mapped here yet. */
static inline sw_status sw_channel_hold(sw_channel *channel, const sw_descriptor *desc)
{
    uint32_t size = desc->size;

    if (!channel->peer_signals) {
        sw_counter_add(&channel->link->waits.bytes, size);
        if (!channel->link->sent_us)
            channel->link->sent_us = desc->cost;
    }
    if (desc->method != SW_METHOD_INLINE || size > SW_INLINE_SIZE)
        return sw_channel_hold_any(channel, desc);
    channel->held.data = sw_inline_payload((sw_descriptor *)desc, size);
    channel->held.size = size;
    channel->held.method = SW_METHOD_INLINE;
    channel->held.sender_ticks = 0;
    return SW_OK;
}

/* Announce that the held message will be released, and that the next send is a reply of the same
 * size. If this returns true, the caller writes the reply over the held message, and the send
 * reuses that slot without a copy. */
bool sw_channel_reply_in_place(sw_channel *channel);

/* Copy the held message to `out`. */
sw_status sw_channel_copy_out(sw_channel *channel, void *out, sw_copy_fn copy);

/* Copy the held message to `out`, and release it. */
sw_status sw_channel_consume(sw_channel *channel, void *out);

/* Release the held message. An error means that the data read from it may be wrong. */
static inline sw_status sw_channel_release(sw_channel *channel)
{
    if (++channel->received % SW_DESCRIPTORS_PER_CREDIT && channel->held.method == SW_METHOD_INLINE)
        return SW_OK;
    return sw_channel_release_any(channel);
}

/* Whether the channel is done with every buffer of the caller's: all network sends have left, and
 * the peer has released all zero-copy messages. */
static inline bool sw_channel_settled(sw_channel *channel)
{
    if (!channel->peer_signals)
        return sw_link_settled(channel->link);
    return sw_signal_read(&channel->signals[SW_SIGNAL_ZCOPY_DONE]) >= channel->zcopy_sent;
}

#endif
