/* The meeting's messages over a non-blocking socket. */
#ifndef SW_BOOTSTRAP_CHANNEL_H
#define SW_BOOTSTRAP_CHANNEL_H

#include "bootstrap/wire.h"

/* One outgoing message, which many channels of one thread may share. */
typedef struct {
    int references;
    sw_wire_header header;
    char body[];
} sw_letter;

/* NULL when out of memory. A NULL `body` is left for the caller to fill. */
sw_letter *sw_letter_make(sw_wire_kind kind, const void *body, size_t size);
void sw_letter_release(sw_letter *letter);

/* More than the protocol ever leaves unanswered. */
enum { SW_CHANNEL_QUEUE = 8 };

typedef struct {
    int fd; /* a kept descriptor, or -1 */
    sw_wire_header header;
    void *body;
    size_t header_received, body_received;
    sw_letter *queue[SW_CHANNEL_QUEUE];
    int queued;
    size_t sent; /* of queue[0] */
} sw_channel;

/* Leaves it empty, with fd -1. */
void sw_channel_close(sw_channel *channel);

/* Queue a letter and send what can be sent. A letter that is NULL or finds no room ends the
 * connection, which both ends see when they next receive. */
void sw_channel_post(sw_channel *channel, sw_letter *letter);

/* The same, for a message to this channel alone. */
void sw_channel_send(sw_channel *channel, sw_wire_kind kind, const void *body, size_t size);

/* If the peer is gone the queue is dropped, and what it had sent can still be received. */
void sw_channel_flush(sw_channel *channel);

typedef enum {
    SW_CHANNEL_MESSAGE,
    SW_CHANNEL_EMPTY,
    SW_CHANNEL_CLOSED,
    SW_CHANNEL_MALFORMED,
    SW_CHANNEL_NO_MEMORY,
} sw_channel_result;

/* The message's body is valid until the next receive or close. */
sw_channel_result sw_channel_receive(sw_channel *channel, size_t shares_size,
                                     sw_wire_message *message);

#endif
