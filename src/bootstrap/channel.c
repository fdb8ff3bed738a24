/* The meeting's messages over a non-blocking socket. */
#include "bootstrap/channel.h"

#include "bootstrap/descriptor.h"
#include "bootstrap/socket.h"

#include <stdlib.h>
#include <string.h>

sw_letter *sw_letter_make(sw_wire_kind kind, const void *body, size_t size)
{
    sw_letter *letter = malloc(sizeof *letter + size);

    if (!letter)
        return NULL;
    letter->references = 1;
    letter->header = (sw_wire_header){ kind, (uint32_t)size };
    if (body)
        memcpy(letter->body, body, size);
    return letter;
}

void sw_letter_release(sw_letter *letter)
{
    if (letter && --letter->references == 0)
        free(letter);
}

static void pop(sw_channel *channel)
{
    sw_letter_release(channel->queue[0]);
    channel->queued--;
    for (int i = 0; i < channel->queued; i++)
        channel->queue[i] = channel->queue[i + 1];
    channel->sent = 0;
}

void sw_channel_close(sw_channel *channel)
{
    while (channel->queued > 0)
        pop(channel);
    sw_fd_close(&channel->fd);
    free(channel->body);
    *channel = (sw_channel){ .fd = -1 };
}

void sw_channel_flush(sw_channel *channel)
{
    while (channel->queued > 0) {
        const sw_letter *letter = channel->queue[0];

        if (sw_socket_write(channel->fd, (const char *)letter + offsetof(sw_letter, header),
                            sizeof letter->header + letter->header.size,
                            &channel->sent) == SW_IO_AGAIN)
            return;
        pop(channel);
    }
}

void sw_channel_post(sw_channel *channel, sw_letter *letter)
{
    if (channel->fd < 0)
        return;
    if (!letter || channel->queued == SW_CHANNEL_QUEUE) {
        shutdown(channel->fd, SHUT_RDWR);
        return;
    }
    letter->references++;
    channel->queue[channel->queued++] = letter;
    sw_channel_flush(channel);
}

void sw_channel_send(sw_channel *channel, sw_wire_kind kind, const void *body, size_t size)
{
    sw_letter *letter = sw_letter_make(kind, body, size);

    sw_channel_post(channel, letter);
    sw_letter_release(letter);
}

static sw_channel_result stalled(sw_io io)
{
    return io == SW_IO_AGAIN ? SW_CHANNEL_EMPTY : SW_CHANNEL_CLOSED;
}

sw_channel_result sw_channel_receive(sw_channel *channel, size_t shares_size,
                                     sw_wire_message *message)
{
    sw_wire_header *header = &channel->header;

    if (channel->header_received == 0) {
        free(channel->body);
        channel->body = NULL;
    }
    sw_io io = sw_socket_read(channel->fd, header, sizeof *header, &channel->header_received);
    if (io != SW_IO_DONE)
        return stalled(io);
    if (!sw_wire_header_valid(header, shares_size))
        return SW_CHANNEL_MALFORMED;
    if (!channel->body)
        channel->body = malloc((size_t)header->size + 1);
    if (!channel->body)
        return SW_CHANNEL_NO_MEMORY;
    io = sw_socket_read(channel->fd, channel->body, header->size, &channel->body_received);
    if (io != SW_IO_DONE)
        return stalled(io);
    channel->header_received = channel->body_received = 0;
    return sw_wire_parse(header, channel->body, message) ? SW_CHANNEL_MESSAGE
                                                         : SW_CHANNEL_MALFORMED;
}
