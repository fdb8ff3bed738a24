/* Small operations on non-blocking sockets. */
#include "bootstrap/socket.h"

#include <errno.h>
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

/* SW_IO_DONE: go on. */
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
