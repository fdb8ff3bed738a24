/* The operations through which the library reaches every transport.
 *
 * A transport writes bytes into a peer's window and delivers a 32-bit immediate with each write, in
 * any order. One that shares memory can also map segments. A port is one rank's instance of a
 * transport, like a UCX interface. No function blocks, and a port is used by one thread at a time.
 * Any error that a function returns ends the communicator. */
#ifndef SW_TRANSPORTS_TRANSPORT_H
#define SW_TRANSPORTS_TRANSPORT_H

#include "base/identity.h"
#include "bootstrap/handshake.h"
#include "topology/locality.h"

typedef struct {
    uint32_t window;
    uint32_t immediate;
    uint64_t offset;
    const void *data; /* valid until `busy` is false */
    uint64_t size;    /* may be 0, and then window and offset mean nothing */
} sw_write;

/* A part of a window, which is registered as one. */
typedef struct {
    uint32_t window;
    uint64_t start, size;
    char *base; /* the address of `start` */
} sw_range;

/* Where a range lies that is GPU memory, which the CPU cannot touch. */
typedef struct {
    int device;
    int dmabuf;      /* a descriptor, which the caller keeps; or -1 */
    uint64_t offset; /* of the range in the dma-buf */
} sw_gpu_range;

/* The callbacks of a port, made while it makes progress. `arrived` may post writes. */
typedef struct {
    void *context;
    /* Where a write lands, or NULL if it is out of bounds. */
    void *(*locate)(void *context, int peer, uint32_t window, uint64_t offset, uint64_t size);
    /* All of a write's bytes have landed. */
    sw_status (*arrived)(void *context, int peer, uint32_t immediate);
    /* Nothing more will come. `why` is NULL if the peer hung up, or says why it is out of reach. */
    void (*closed)(void *context, int peer, const char *why);
    /* For memory registration: the range around an offset that a peer may write, and the range that
     * holds a source buffer. Each returns false if there is none. */
    bool (*range)(void *context, int peer, uint32_t window, uint64_t offset, sw_range *range);
    bool (*find_source)(void *context, const void *data, uint64_t size, sw_range *range);
    const sw_identity *identities; /* by rank, for messages; may be NULL */
} sw_sink;

typedef struct {
    int rank, size;
    const sw_settings *settings;
    const sw_secret *secret;
    sw_sink sink;
    const sw_locality *locality; /* for a transport that chooses among NICs */
} sw_port_config;

/* How to reach a port. */
typedef struct {
    sw_address address;
} sw_endpoint_address;

typedef struct sw_transport sw_transport;

/* One rank's end of a transport, in one communicator. Each transport's own struct starts so. */
typedef struct {
    const sw_transport *transport;
    int fd;           /* readable when `progress` has work to do; the same until `close` */
    const char *name; /* for sw_comm_transport; sw_transport_open fills it in if NULL */
} sw_port;

/* A peer's segment as this process sees it. `base` is NULL if it could not be mapped. */
typedef struct {
    uint64_t id;
    char *base;
    uint64_t size;
    int error; /* errno, where `base` is NULL */
} sw_mapping;

/* What a descriptor is passed for: a collective step, or a rank's own registration of memory. */
typedef enum { SW_FD_COLLECTIVE, SW_FD_REGISTRATION, SW_FD_USES } sw_fd_use;

struct sw_transport {
    uint64_t largest_write;
    bool needs_polling; /* `progress` may have work that `fd` does not announce */

    sw_status (*open)(const sw_port_config *config, sw_port **port, sw_endpoint_address *endpoint);
    /* Take a copy of every rank's endpoint address. This comes before all that follows. */
    sw_status (*set_peers)(sw_port *port, const sw_endpoint_address *endpoints);
    /* Hang up on everyone, and drop what is queued. Only `close` may follow. */
    void (*halt)(sw_port *port);
    void (*close)(sw_port *port);

    /* Start to connect, unless that has begun. Either end may, or both. */
    sw_status (*connect)(sw_port *port, int peer);
    bool (*connected)(const sw_port *port, int peer);

    /* Queue a write, after `connect`. It need not leave before `push`. */
    sw_status (*write)(sw_port *port, int peer, const sw_write *write);
    sw_status (*push)(sw_port *port, int peer);
    /* Whether some write's data is still needed. Data that never reached a socket or a NIC, and
     * now cannot, counts. Once the sink has heard `closed`, a call that finds the port busy fails.
     */
    bool (*busy)(const sw_port *port, int peer);
    /* Sets *moved if anything happened. */
    sw_status (*progress)(sw_port *port, bool *moved);

    /* A window is closing, and no write to or from it is left. May be NULL. */
    void (*deregister)(sw_port *port, uint32_t window);
    /* Register GPU memory, so that writes may go to it and come from it. Failure leaves the port as
     * it was. NULL where the CPU moves the bytes. */
    sw_status (*register_gpu)(sw_port *port, const sw_range *range, const sw_gpu_range *where);
    /* Whether the peer's kernel has yet to acknowledge some data, which it does even for a process
     * that is stopped. May be NULL. */
    bool (*has_unacked)(const sw_port *port, int peer);
    /* From now on, survive network outages of this length, if that is longer than before. May be
     * NULL. */
    void (*extend_timeout)(sw_port *port, uint64_t timeout_ns);
    /* Bytes that are no longer `busy`, but have not left this host and could be lost with this
     * process. May be NULL; otherwise `has_unacked` is not. */
    uint64_t (*unsent)(const sw_port *port, int peer);

    /* Whether a write gets from one NIC of this host to another, each named as in SW_IB_HCA. It
     * needs no port, and blocks for a second or so if not. May be NULL. */
    bool (*reaches)(const sw_settings *settings, const char *from, const char *to);

    /* Only where memory is shared; NULL elsewhere. */

    /* Stop listening, now that every peer on the node is connected. */
    void (*stop_listening)(sw_port *port);
    /* Have `peer` map the file `fd` under the name `id`. The caller keeps `fd`. */
    sw_status (*share)(sw_port *port, int peer, uint64_t id, int fd, uint64_t size);
    sw_status (*unshare)(sw_port *port, int peer, uint64_t id);
    /* Give `peer` a copy of a descriptor, once it has taken the one before for that use.
     * `receive_fd` is false until it has come, and gives -1 if there was no room for it. */
    sw_status (*send_fd)(sw_port *port, int peer, sw_fd_use use, int fd);
    bool (*receive_fd)(sw_port *port, int peer, sw_fd_use use, int *fd);
    /* NULL until it has come. Valid until the next `progress`. */
    const sw_mapping *(*find)(const sw_port *port, int peer, uint64_t id);
    /* Copy from any address of the peer's. Sets errno and fails where that is not allowed. */
    bool (*read)(sw_port *port, int peer, void *out, uint64_t address, uint64_t size);
};

/* A transport built on rdma/nic.h has only `open` and perhaps `reaches` here. Its ports point to a
 * full table of their own. */
#define SW_DECLARE_TRANSPORT(id, name, ...) extern const sw_transport sw_##name##_transport;
SW_EACH_TRANSPORT(SW_DECLARE_TRANSPORT)

/* By id; NULL for one that this build lacks. Tests replace entries before main. */
extern const sw_transport *sw_transports[SW_NUM_TRANSPORTS];

/* SW_ERR_UNSUPPORTED if this build or this machine lacks the transport. */
sw_status sw_transport_open(sw_transport_id id, const sw_port_config *config, sw_port **port,
                            sw_endpoint_address *endpoint);

#endif
