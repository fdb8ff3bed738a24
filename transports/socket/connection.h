/* Frames over one non-blocking socket, TCP or Unix. */
#ifndef SW_TRANSPORTS_SOCKET_CONNECTION_H
#define SW_TRANSPORTS_SOCKET_CONNECTION_H

#include "base/queue.h"
#include "transports/socket/frame.h"

typedef struct {
    int fd; /* -1 before and after the connection */
    sw_queue outgoing;
    uint64_t sent_size; /* of the first outgoing frame */
    bool refused;       /* the peer takes no more, though what it sent can still be read */
    bool lost;          /* some write's bytes were dropped */
    sw_parser parser;
    /* TCP is known to send so many more segments and bytes at once, if neither is negative. */
    int64_t segments_left, bytes_left;
    uint32_t segment_size;
    int low_water; /* the SO_RCVLOWAT that is set, or 0 */
    int passed_fd; /* came with the latest bytes, or -1 */
} sw_connection;

void sw_connection_init(sw_connection *conn, int peer);

/* Hang up, and drop what is queued. */
void sw_connection_end(sw_connection *conn);

/* Queue a frame. `fd` is -1, or a descriptor to pass with it, which the connection then owns. */
sw_status sw_connection_queue(sw_connection *conn, const sw_frame *frame, const void *data, int fd);

/* Send as much as the socket takes. */
sw_status sw_connection_send(sw_connection *conn, bool *moved);

/* Deliver what has arrived, up to a bound. Sets *ended when the peer has closed. */
sw_status sw_connection_receive(sw_connection *conn, const sw_frame_handler *handler, bool *moved,
                                bool *ended);

#endif
