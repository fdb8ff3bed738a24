/* Addresses as the system takes them, and small operations on non-blocking sockets. */
#ifndef SW_BOOTSTRAP_SOCKET_H
#define SW_BOOTSTRAP_SOCKET_H

#include "bootstrap/address.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size;
} sw_sockaddr;

/* The family is AF_UNSPEC if `address` has no valid kind. */
sw_sockaddr sw_sockaddr_of(const sw_address *address);

/* The kind is SW_ADDRESS_NONE unless `from` is IPv4 or IPv6. */
sw_address sw_address_of(const struct sockaddr *from);

/* The IP address to which `fd` is bound. */
sw_address sw_socket_address(int fd);

/* The interface through which traffic to an IP address leaves, in words for a message. */
sw_address_text sw_route_format(const sw_address *to);

/* Turn on an option whose absence costs only speed or convenience. */
void sw_socket_enable(int fd, int level, int option);

/* Set up a TCP socket that is about to listen at, or connect to, this address. */
void sw_socket_tune(int fd, const sw_address *address);

/* Have a TCP connection, or those that a listener accepts, outlast an outage of `timeout_ns`. */
void sw_socket_survive_outages(int fd, uint64_t timeout_ns);

/* Undo sw_socket_survive_outages before closing, so that the kernel does not retry for ever. */
void sw_socket_reset_timeout(int fd);

/* Who is at the other end of a Unix socket. */
bool sw_socket_peer(int fd, struct ucred *peer);

bool sw_socket_is_own_user(int fd);

typedef enum { SW_IO_DONE, SW_IO_AGAIN, SW_IO_CLOSED } sw_io;

/* Move bytes until *done reaches `size`. On SW_IO_CLOSED errno says why; the end of the stream
 * counts as ECONNRESET. */
sw_io sw_socket_read(int fd, void *bytes, size_t size, size_t *done);
sw_io sw_socket_write(int fd, const void *bytes, size_t size, size_t *done);

/* For epoll_ctl. */
bool sw_epoll_set(int epoll, int operation, int fd, uint32_t events, void *owner);

#endif
