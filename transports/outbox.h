/* Small messages over a port, each one write to offset 0 of window 0. An outbox is a queue that
 * keeps their copies for as long as the port needs them. */
#ifndef SW_TRANSPORTS_OUTBOX_H
#define SW_TRANSPORTS_OUTBOX_H

#include "base/queue.h"
#include "transports/transport.h"

/* Connects if need be. */
sw_status sw_outbox_send(sw_queue *outbox, sw_port *port, int peer, uint32_t immediate,
                         const void *message, uint64_t size);

/* Only after the port has been halted. */
void sw_outbox_free(sw_queue *outbox);

#endif
