/* The fabric: one communicator's ports, its link to each peer, and the error that ends it.
 * Unless a function says otherwise, the caller holds the site's lock. */
#ifndef SW_WINDOW_FABRIC_H
#define SW_WINDOW_FABRIC_H

#include "transports/transport.h"
#include "window/engine.h"
#include "window/memory.h"

#include <switchyard/window.h>

/* Not an error, and never seen by users: the step cannot be taken yet. */
#define SW_BLOCKED ((sw_status)15)

typedef struct sw_fabric sw_fabric;
typedef struct sw_wire sw_wire;

typedef struct {
    char host[64];
    int32_t pid;
} sw_identity;

/* What a rank shows to the peers that share its memory. They read it often; it is seldom written.
 */
typedef struct {
    atomic_uint wants_ring; /* its threads may be asleep */
    atomic_uint failed;     /* it may have taken back buffers that it lent */
    uint64_t address;       /* its own, so that a peer can test reading the owner's memory */
} sw_beacon;

typedef struct {
    const void *base;
    uint64_t id;
} sw_shared_segment;

typedef struct {
    sw_fabric *fabric;
    sw_port *port;     /* NULL for this rank itself */
    sw_beacon *beacon; /* the peer's; NULL on a network */
    sw_wire *wire;     /* NULL until the port has been used */
    int peer;
    bool closed;
    bool nudged; /* the peer is waiting for us to read its sends */
    char *why;   /* it is closed, if the peer could not be reached */
    sw_shared_segment *shared;
    size_t shared_count;
} sw_link;

struct sw_fabric {
    sw_site site;
    atomic_int status;
    int rank, size;
    sw_link *links;
    sw_port *ports[SW_NUM_TRANSPORTS];
    sw_beacon *beacon;
    int unmapped_windows; /* for which peers on the node write through their sockets */
    bool nudged;          /* by any link */
    bool halted;
    uint64_t timeout_ns;
    uint64_t network_bytes;
    sw_identity *identities;
    sw_window *windows[SW_MAX_WINDOWS + 1]; /* the first is the staging */
    atomic_bool failing;
    char message[SW_MESSAGE_SIZE];
};

/* `fabric` is zeroed. No lock is needed. */
sw_status sw_fabric_init(sw_fabric *fabric, int rank, int size, uint64_t timeout_ns);

sw_status sw_fabric_open_port(sw_fabric *fabric, sw_transport_id id, const sw_settings *settings,
                              const sw_secret *secret, sw_card *card);

/* Stop all traffic. After it, nothing reads or writes a buffer of the caller's. */
void sw_fabric_halt(sw_fabric *fabric);

/* Close the ports and windows. The error stays readable. */
void sw_fabric_free(sw_fabric *fabric);

sw_status sw_fabric_poll(sw_fabric *fabric, sw_pace pace, bool *moved);

/* End the communicator with `status` and this thread's message, unless it has ended already.
 * Returns as sw_fabric_error. No lock is needed. */
sw_status sw_fabric_fail(sw_fabric *fabric, sw_status status) __attribute__((cold));

/* No lock is needed. Acquire pairs with the release in sw_fabric_fail, which covers the message. */
static inline bool sw_fabric_failed(sw_fabric *fabric)
{
    return atomic_load_explicit(&fabric->status, memory_order_acquire) != SW_OK;
}

/* SW_OK, or the error that ended it, copied to this thread's message. No lock is needed. */
sw_status sw_fabric_error(sw_fabric *fabric);

typedef struct {
    char text[128];
} sw_rank_name;

/* Such as "rank 3 (host a, pid 77)". */
sw_rank_name sw_fabric_name(const sw_fabric *fabric, int rank);

/* How long one activity has gone without progress. */
typedef struct {
    uint64_t progress, since_ns;
} sw_stall;

/* For an activity that is blocked on `peer`, which may be SW_ANY_SOURCE: fail if that peer has
 * gone, or if `progress` has not changed for the timeout. The format says what is awaited. */
sw_status sw_stall_check(sw_fabric *fabric, sw_stall *stall, uint64_t progress, int peer,
                         const char *format, ...) SW_PRINTF(5);

/* Have a peer on this node map an allocation, unless it has already. */
sw_status sw_link_share(sw_link *link, const sw_segment *allocation);

/* A peer's segment, or SW_BLOCKED while it is on its way. */
sw_status sw_link_map(sw_link *link, uint64_t id, uint64_t offset, uint64_t size, char **pointer);

#endif
