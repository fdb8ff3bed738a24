/* Small operations on non-blocking sockets. */
#include "bootstrap/socket.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

sw_address sw_socket_address(int fd)
{
    sw_sockaddr bound = { .size = sizeof bound.local };

    if (getsockname(fd, &bound.any, &bound.size) != 0)
        return (sw_address){ SW_ADDRESS_NONE };
    return sw_address_of(&bound.any);
}

void sw_socket_enable(int fd, int level, int option)
{
    const int on = 1;

    setsockopt(fd, level, option, &on, sizeof on);
}

/* Loopback has no congestion to control. BBR, where it is the default, would still pace what is
 * sent and take time over each acknowledgement. Reno does neither, and every user may choose it. */
void sw_socket_tune(int fd, const sw_address *address)
{
    sw_socket_enable(fd, IPPROTO_TCP, TCP_NODELAY);
    if (sw_address_is_private(address))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
}

/* By default Linux drops a silent connection after about 15 minutes, and doubles the retransmission
 * timeout until then, so recovery can take as long as the outage did. So lift the limit and cap
 * that timeout (kernels before 6.15 ignore the cap). The cap cannot be lower, since 15 unanswered
 * probes, with a full window or no route, still end the connection. */
void sw_socket_survive_outages(int fd, uint64_t timeout_ns)
{
    enum { RTO_MAX_MS = 44, SHORTEST_MS = 1000, LONGEST_MS = 120000 }; /* TCP_RTO_MAX_MS */
    const int for_ever = INT_MAX;
    const int pause_ms = (int)sw_max(SHORTEST_MS, sw_min(timeout_ns / 8 / SW_MS, LONGEST_MS));

    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &for_ever, sizeof for_ever);
    setsockopt(fd, IPPROTO_TCP, RTO_MAX_MS, &pause_ms, sizeof pause_ms);
}

void sw_socket_reset_timeout(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ 0 }, sizeof(int));
}

bool sw_socket_peer(int fd, struct ucred *peer)
{
    socklen_t size = sizeof *peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size) == 0;
}

bool sw_socket_is_own_user(int fd)
{
    struct ucred peer;

    return sw_socket_peer(fd, &peer) && peer.uid == geteuid();
}

/* Count the result of one send or recv. SW_IO_DONE means that the caller may continue. */
static sw_io account(ssize_t moved, size_t *done)
{
    if (moved > 0)
        *done += (size_t)moved;
    else if (moved == 0)
        errno = ECONNRESET;
    if (moved > 0 || errno == EINTR)
        return SW_IO_DONE;
    return errno == EAGAIN ? SW_IO_AGAIN : SW_IO_CLOSED;
}

sw_io sw_socket_read(int fd, void *bytes, size_t size, size_t *done)
{
    sw_io io = SW_IO_DONE;

    while (io == SW_IO_DONE && *done < size)
        io = account(recv(fd, (char *)bytes + *done, size - *done, 0), done);
    return io;
}

sw_io sw_socket_write(int fd, const void *bytes, size_t size, size_t *done)
{
    sw_io io = SW_IO_DONE;

    while (io == SW_IO_DONE && *done < size)
        io = account(send(fd, (const char *)bytes + *done, size - *done, MSG_NOSIGNAL), done);
    return io;
}

bool sw_epoll_set(int epoll, int operation, int fd, uint32_t events, void *owner)
{
    struct epoll_event event = { .events = events, .data.ptr = owner };

    return epoll_ctl(epoll, operation, fd, &event) == 0;
}
