/* Sending and receiving on a channel, beyond the small messages that channel.h handles. */
#include "window/channel.h"

#include "base/numbers.h"
#include "window/stall.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SW_ADVICE_TRIAL = 4,
    SMALLEST_TUNED_LOG2 = 10,
    /* Timing a message costs up to 200 ns, so small ones are timed only now and then. */
    ALWAYS_SAMPLED_SIZE = 32 << 10,
    SAMPLE_EVERY = 64,
    /* Zero-copy ends with a wait for the peer, and SW_METHOD_READ also costs a system call, so
     * neither pays for smaller messages. */
    SMALLEST_MAPPED = 8 << 10,
    SMALLEST_READ = 16 << 10,
    CLAIMED_SIZE = 2 << 10, /* about as many lines as a core can have in flight */
};

static int size_class(uint64_t size)
{
    return (int)sw_min((uint64_t)(sw_log2(size) - SMALLEST_TUNED_LOG2), SW_SIZE_CLASSES - 1);
}

static uint64_t messages_received(const sw_channel *channel)
{
    return channel->received - sw_counter_origin;
}

static uint64_t origin_of_credits(void)
{
    return (uint64_t)sw_counter_origin << 32;
}

static bool has_slot(sw_channel *channel)
{
    sw_counter *credits = &channel->signals[SW_SIGNAL_SLOTS];

    if (!channel->peer_signals)
        return channel->slots_sent < SW_SLOTS + SW_SLOTS_PER_CREDIT * sw_signal_read(credits);
    /* The signal counts from 0, but the credits from sw_counter_origin. */
    if (!channel->slots.free_count)
        sw_slots_regain(&channel->slots, sw_signal_read(credits) + origin_of_credits());
    return channel->slots.free_count;
}

/* The credit signal is read only when the known credits run out, since reading it is a cache
 * miss. */
bool sw_channel_has_room(sw_channel *channel, uint64_t size)
{
    if (channel->sent == channel->sent_limit)
        channel->sent_limit =
            (uint64_t)sw_counter_origin + SW_DESCRIPTORS +
            SW_DESCRIPTORS_PER_CREDIT * sw_signal_read(&channel->signals[SW_SIGNAL_DESCRIPTORS]);
    return channel->sent < channel->sent_limit && (size <= SW_INLINE_SIZE || has_slot(channel));
}

/* Back every slot of an area with enough pages for messages of this size. */
static sw_status reserve_slots(sw_channel *channel, unsigned home, uint64_t size)
{
    sw_staging *staging = channel->staging;
    sw_area *area = channel->homes[home];
    sw_status status = SW_OK;

    size = sw_max(4096, UINT64_C(2) << sw_log2(size - 1));
    for (uint64_t slot = 0; slot < SW_SLOTS && !status; slot++)
        status = sw_memory_reserve((char *)area + sw_slot_offset(staging, slot), size);
    if (area == channel->in || !channel->peer_signals)
        staging->touched_size += SW_SLOTS * (size - channel->reserved[home]);
    channel->reserved[home] = size;
    return status;
}

static inline sw_status find_slot(sw_channel *channel, unsigned slot, uint64_t size, char **address)
{
    unsigned home = slot / SW_SLOTS;

    *address = (char *)channel->homes[home] + sw_slot_offset(channel->staging, slot);
    return SW_LIKELY(size <= channel->reserved[home]) ? SW_OK : reserve_slots(channel, home, size);
}

static inline sw_status copy_to_slot(sw_channel *channel, const sw_message *message,
                                     sw_copy_fn copy, unsigned slot, char **address)
{
    sw_status status = find_slot(channel, slot, message->size, address);

    if (!status)
        copy(*address, message->data, message->size);
    channel->staging->staged_bytes += message->size;
    return status;
}

static void mark_unsettled(sw_channel *channel)
{
    if (!channel->unsettled && channel->first_signal != SW_P2P_CHANNEL * SW_CHANNEL_SIGNALS) {
        channel->unsettled = true;
        channel->next_unsettled = channel->staging->unsettled;
        channel->staging->unsettled = channel;
    }
}

/* Where a message's payload is. This is collected first, and stored in the descriptor all at once
 * after the payload: the receiver polls that cache line, so each separate write would cost a round
 * trip between cores. */
typedef struct {
    sw_method method;
    sw_use use;
    uint64_t ticks;
    uint64_t segment, offset;
    unsigned slot;
} placement;

static inline sw_descriptor *fill_descriptor(sw_channel *channel, const sw_message *message,
                                             placement how)
{
    sw_descriptor *desc = &channel->out->descriptors[channel->sent % SW_DESCRIPTORS];

    if (how.method == SW_METHOD_INLINE) {
        channel->staging->copy.cached(sw_inline_payload(desc, message->size), message->data,
                                      message->size);
        channel->staging->staged_bytes += message->size;
    } else {
        desc->segment = how.segment;
        desc->offset = how.offset;
        desc->slot = (uint8_t)how.slot;
        desc->slot_credits = channel->slots.credits;
    }
    desc->size = (uint32_t)message->size;
    desc->cost = (uint32_t)sw_min(how.ticks, UINT32_MAX);
    desc->method = (uint8_t)how.method;
    desc->use = (uint8_t)how.use;
    desc->header = message->header;
    return desc;
}

/* Return credits: raise one of the peer's signals until *given reaches `due`. */
static sw_status give_on_network(sw_channel *channel, uint32_t signal, uint64_t *given,
                                 uint64_t due)
{
    sw_status status = SW_OK;

    for (; *given < due && !status; ++*given)
        status = sw_link_put(channel->link, 0, 0, NULL, 0, channel->first_signal + signal);
    return status;
}

static sw_status queue_credits(sw_channel *channel)
{
    sw_status status = give_on_network(channel, SW_SIGNAL_DESCRIPTORS, &channel->descriptor_credits,
                                       messages_received(channel) / SW_DESCRIPTORS_PER_CREDIT);

    return status ? status
                  : give_on_network(channel, SW_SIGNAL_SLOTS, &channel->slot_credits,
                                    channel->slots_received / SW_SLOTS_PER_CREDIT);
}

static sw_status put_payload(sw_channel *channel, const sw_message *message)
{
    sw_staging *staging = channel->staging;
    char *source = (char *)message->data;
    sw_status status = SW_OK;

    if (message->zcopy)
        staging->direct_bytes += message->size;
    else
        status = copy_to_slot(channel, message, staging->copy.cached,
                              channel->slots_sent % SW_SLOTS, &source);
    uint64_t offset = channel->out_offset + sw_slot_offset(staging, channel->slots_sent++);
    return status ? status
                  : sw_link_put(channel->link, 0, offset, source, message->size, SW_NO_SIGNAL);
}

static sw_status send_on_network(sw_channel *channel, const sw_message *message)
{
    bool is_inline = message->size <= SW_INLINE_SIZE;
    sw_descriptor *desc = fill_descriptor(
        channel, message,
        (placement){ is_inline ? SW_METHOD_INLINE : SW_METHOD_CACHED,
                     .ticks = sw_fabric_stamp(channel->link->fabric, sw_now_ns()) });
    const char *end =
        is_inline ? sw_inline_payload(desc, message->size) + message->size : desc->first_line;
    sw_status status = queue_credits(channel);

    if (!status && !is_inline)
        status = put_payload(channel, message);
    if (!status)
        status = sw_link_put(
            channel->link, 0, channel->out_offset + (uint64_t)((char *)desc - (char *)channel->out),
            desc, (uint64_t)(end - (char *)desc), channel->first_signal + SW_SIGNAL_DATA);
    channel->sent++;
    mark_unsettled(channel);
    return status ? status : sw_link_push(channel->link);
}

static sw_status publish_zcopy(sw_channel *channel, const sw_message *message, placement how)
{
    channel->zcopy_sent++;
    channel->staging->direct_bytes += message->size;
    mark_unsettled(channel);
    return sw_channel_publish(channel, fill_descriptor(channel, message, how), message);
}

/* Relaxed, since every method is correct, and stale advice only costs time. */
static unsigned advice_for(const sw_channel *channel, uint64_t size, sw_use use)
{
    return atomic_load_explicit(&channel->in->advice[use][size_class(size)], memory_order_relaxed);
}

static bool is_tuned(const sw_channel *channel, uint64_t size)
{
    return channel->staging->method >= SW_COPY_READ && size >= 1 << SMALLEST_TUNED_LOG2;
}

static sw_copy_method choose_method(const sw_channel *channel, uint64_t size, sw_use use)
{
    sw_copy_method forced = channel->staging->method;

    if (!is_tuned(channel, size))
        return forced < SW_COPY_READ ? forced : SW_COPY_CACHED;
    unsigned advice = advice_for(channel, size, use) % SW_ADVICE_TRIAL;
    return advice == SW_COPY_READ && use == SW_USE_IN_PLACE ? SW_COPY_CACHED
                                                            : (sw_copy_method)advice;
}

/* The period is odd so that, in a plan that sends an even number of messages, each gets sampled. */
static bool is_sampled(sw_channel *channel, uint64_t size, sw_use use)
{
    return is_tuned(channel, size) &&
           (size >= ALWAYS_SAMPLED_SIZE || advice_for(channel, size, use) & SW_ADVICE_TRIAL ||
            ++channel->unsampled % (SAMPLE_EVERY + 1) == 0);
}

bool sw_channel_reply_in_place(sw_channel *channel)
{
    if (!channel->peer_signals || channel->held.method >= SW_METHOD_READ)
        return false;
    channel->replying = true;
    channel->reply_in_slot =
        sw_slots_keeps_next(&channel->slots) &&
        choose_method(channel, channel->held.size, SW_USE_IN_PLACE) != SW_COPY_NONTEMPORAL;
    return channel->reply_in_slot;
}

static sw_status publish_slot(sw_channel *channel, const sw_message *message, placement how,
                              const char *address)
{
    channel->recent_slots[0] = channel->recent_slots[1];
    channel->recent_slots[1] = address;
    return sw_channel_publish(channel, fill_descriptor(channel, message, how), message);
}

static sw_status send_in_memory(sw_channel *channel, const sw_message *message)
{
    const sw_copiers *copy = &channel->staging->copy;
    uintptr_t address = (uintptr_t)message->data;
    sw_segment home;
    bool replies = channel->replying;
    char *copied;

    channel->replying = false;
    if (replies && channel->reply_in_slot) {
        unsigned slot = sw_slots_take(&channel->slots);

        channel->staging->staged_bytes += message->size;
        return publish_slot(channel, message, (placement){ SW_METHOD_CACHED, .slot = slot },
                            channel->held.data);
    }
    /* If the segment cannot be shared, as when file descriptors run out, fall back to a copy. */
    if (message->zcopy && message->size >= SMALLEST_MAPPED &&
        sw_memory_find(message->data, message->size, &home) && !sw_link_share(channel->link, &home))
        return publish_zcopy(channel, message,
                             (placement){ SW_METHOD_MAPPED, .segment = home.id,
                                          .offset = address - (uintptr_t)home.base });

    sw_use use = message->zcopy && message->size >= SMALLEST_READ ? message->use : SW_USE_IN_PLACE;
    sw_copy_method method = choose_method(channel, message->size, use);
    /* Replies are not timed: some methods skip the copy for them, which would skew the
     * comparison. */
    bool sampled = !replies && is_sampled(channel, message->size, use);
    if (method == SW_COPY_READ)
        return publish_zcopy(
            channel, message,
            (placement){ SW_METHOD_READ, .use = use, .ticks = sampled, .offset = address });

    /* If the receiver has begun to poll, this miss overlaps those of the copy. */
    sw_prefetch_for_writing(&channel->out->descriptors[channel->sent % SW_DESCRIPTORS]);
    uint64_t ticks = sampled ? sw_ticks() : 0;
    unsigned slot = sw_slots_take(&channel->slots);
    sw_copy_fn kernel = method == SW_COPY_CACHED   ? copy->cached
                        : method == SW_COPY_STRING ? copy->string
                                                   : copy->nontemporal;
    sw_status status = copy_to_slot(channel, message, kernel, slot, &copied);
    if (status)
        return status;
    if (sampled) {
        sw_drain_stores();
        ticks = sw_max(1, sw_ticks() - ticks);
    }
    return publish_slot(channel, message,
                        (placement){ (sw_method)method, .use = use, .ticks = ticks, .slot = slot },
                        copied);
}

sw_status sw_channel_send_any(sw_channel *channel, const sw_message *message)
{
    if (!sw_channel_has_room(channel, message->size))
        return SW_BLOCKED;
    if (!channel->peer_signals)
        return send_on_network(channel, message);
    if (message->size > SW_INLINE_SIZE)
        return send_in_memory(channel, message);
    return sw_channel_publish(
        channel, fill_descriptor(channel, message, (placement){ SW_METHOD_INLINE }), message);
}

sw_status sw_channel_hold_any(sw_channel *channel, const sw_descriptor *desc)
{
    sw_held *held = &channel->held;
    char *data = NULL;
    sw_status status = SW_OK;

    *held = (sw_held){ .size = desc->size,
                       .method = desc->method,
                       .use = desc->use,
                       .slot = desc->slot,
                       .address = desc->offset,
                       .sender_ticks = channel->peer_signals ? desc->cost : 0 };
    if (held->size > channel->staging->slot_size || held->size <= SW_INLINE_SIZE ||
        held->use >= SW_NUM_USES || held->slot >= 2 * SW_SLOTS || held->method > SW_METHOD_MAPPED ||
        held->method == SW_METHOD_INLINE ||
        (held->sender_ticks && held->size < 1 << SMALLEST_TUNED_LOG2) ||
        (!channel->peer_signals && held->method != SW_METHOD_CACHED))
        return sw_fail(SW_ERR_REMOTE, "%s sent a malformed message",
                       sw_link_name(channel->link).text);
    if (channel->peer_signals)
        sw_slots_regain(&channel->slots, desc->slot_credits);
    else
        held->slot = SW_SLOTS + channel->slots_received % SW_SLOTS;
    if (held->method == SW_METHOD_MAPPED)
        status = sw_link_map(channel->link, desc->segment, held->address, held->size, &data);
    else if (held->method != SW_METHOD_READ)
        status = find_slot(channel, held->slot, held->size, &data);
    /* Our next send will overwrite this slot. Taking its first lines for writing saves that send a
     * trip to the peer's cache, and they arrive before the hardware prefetcher has started. A
     * smaller payload has been fetched by sw_channel_await. */
    if (!status && held->size > SW_POLLED_SIZE && channel->peer_signals &&
        held->method != SW_METHOD_NONTEMPORAL && held->method < SW_METHOD_READ &&
        sw_slots_keeps_next(&channel->slots))
        for (uint64_t at = 0; at < sw_min(held->size, CLAIMED_SIZE); at += 64)
            sw_prefetch_for_writing(data + at);
    held->data = data;
    return status;
}

static sw_status sender_has_gone(const sw_channel *channel)
{
    return sw_stall_lost(channel->link->fabric, channel->link->peer,
                         "a call that reads its buffer");
}

sw_status sw_channel_copy_out(sw_channel *channel, void *out, sw_copy_fn copy)
{
    const sw_held *held = &channel->held;
    sw_link *link = channel->link;

    if (held->data)
        copy(out, held->data, held->size);
    else if (!link->port->transport->read(link->port, link->peer, out, held->address, held->size))
        return errno == ESRCH || link->closed || atomic_load(&link->status_page->failed)
                   ? sender_has_gone(channel)
                   : sw_fail_errno("set SW_SHM_COPY=cached", "cannot read a buffer of %s",
                                   sw_fabric_name(link->fabric, link->peer).text);
    return SW_OK;
}

sw_status sw_channel_consume(sw_channel *channel, void *out)
{
    sw_held *held = &channel->held;
    uint64_t ticks = held->sender_ticks ? sw_ticks() : 0;
    sw_status status = sw_channel_copy_out(channel, out, channel->staging->copy.cached);

    if (held->sender_ticks)
        held->receiver_ticks = sw_ticks() - ticks;
    return status ? status : sw_channel_release(channel);
}

/* Containers often forbid process_vm_readv, so probe it once, on a word of known value. */
static bool can_read_peer(sw_channel *channel)
{
    sw_link *link = channel->link;
    uint64_t address = link->status_page->address, value = 0;

    if (!channel->readable) {
        bool read =
            link->port->transport->read(link->port, link->peer, &value, address, sizeof value);

        channel->readable = read && value == address ? 1 : -1;
    }
    return channel->readable > 0;
}

/* Feed the held message's timing to the tuner, and publish the method that it wants next. */
static void learn(sw_channel *channel)
{
    const sw_held *held = &channel->held;
    bool may_read = held->use != SW_USE_IN_PLACE && can_read_peer(channel);
    unsigned advice = may_read ? SW_COPY_READ : SW_COPY_CACHED;
    int class = size_class(held->size);

    if (channel->staging->method != SW_COPY_READ) {
        if (!channel->tuners && !(channel->tuners = calloc(SW_NUM_USES, sizeof *channel->tuners)))
            return;
        sw_tuner *tuner = &channel->tuners[held->use][class];
        uint64_t ticks = held->use == SW_USE_ONE_WAY
                             ? sw_max(held->sender_ticks, held->receiver_ticks)
                             : held->sender_ticks + held->receiver_ticks;

        sw_tuner_learn(tuner, (sw_copy_method)held->method,
                       (uint32_t)sw_min((ticks << 16) / held->size, UINT32_MAX),
                       may_read ? SW_COPY_AUTO : SW_COPY_READ);
        advice = tuner->current |
                 (tuner->current != tuner->best || tuner->ignored ? SW_ADVICE_TRIAL : 0);
    }
    _Atomic uint8_t *place = &channel->out->advice[held->use][class];
    if (atomic_load_explicit(place, memory_order_relaxed) != advice)
        atomic_store_explicit(place, (uint8_t)advice, memory_order_relaxed);
}

/* Release pairs with sw_signal_read: our reads of a buffer precede the peer's next writes to it. */
static inline sw_status give_in_memory(sw_channel *channel, uint32_t signal, uint64_t value)
{
    atomic_store_explicit(&channel->peer_signals[signal], value, memory_order_release);
    return sw_link_doorbell(channel->link);
}

/* On a network, credits are piggybacked on the next message, unless half of a ring is owed. */
static sw_status credit_on_network(sw_channel *channel)
{
    if (messages_received(channel) - channel->descriptor_credits * SW_DESCRIPTORS_PER_CREDIT <
            SW_DESCRIPTORS / 2 &&
        channel->slots_received - channel->slot_credits * SW_SLOTS_PER_CREDIT < SW_SLOTS / 2)
        return SW_OK;
    sw_status status = queue_credits(channel);
    return status ? status : sw_link_push(channel->link);
}

sw_status sw_channel_release_any(sw_channel *channel)
{
    sw_method method = channel->held.method;
    sw_status status = SW_OK;

    if (!channel->peer_signals) {
        channel->slots_received += method != SW_METHOD_INLINE;
        return credit_on_network(channel);
    }
    if (method == SW_METHOD_MAPPED || method == SW_METHOD_READ) {
        /* Pairs with sw_fabric_halt: a sender that failed may have reused the buffer as we read
         * it. */
        sw_order_loads();
        if (atomic_load_explicit(&channel->link->status_page->failed, memory_order_relaxed))
            return sender_has_gone(channel);
        status = give_in_memory(channel, SW_SIGNAL_ZCOPY_DONE, ++channel->zcopy_released);
    } else if (method != SW_METHOD_INLINE) {
        sw_slots_release(&channel->slots, channel->held.slot);
        if ((channel->slots.credits >> 32) % SW_SLOTS_PER_CREDIT == 0)
            status = give_in_memory(channel, SW_SIGNAL_SLOTS,
                                    channel->slots.credits - origin_of_credits());
    }
    if (channel->held.sender_ticks)
        learn(channel);
    if (!status && channel->received % SW_DESCRIPTORS_PER_CREDIT == 0)
        status = give_in_memory(channel, SW_SIGNAL_DESCRIPTORS,
                                messages_received(channel) / SW_DESCRIPTORS_PER_CREDIT);
    return status;
}
