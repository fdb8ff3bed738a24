/* The connector: the connecting end of the handshake. */
#include "base/clock.h"
#include "bootstrap/descriptor.h"
#include "bootstrap/handshake_messages.h"
#include "bootstrap/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A listener evicts peers that are slow to send their hello, so a closed connection is retried. */
enum { MAX_RECONNECTS = 16 };

/* The pause between attempts to reach a host, and how long they may fail before a warning. */
#define BACKOFF_NS (100 * SW_MS)
#define QUIET_NS (10 * SW_SECOND)

typedef enum {
    BACKING_OFF,
    CONNECTING,
    SENDING_HELLO,
    AWAITING_CHALLENGE,
    SENDING_RESPONSE,
    FINISHED
} phase;

struct sw_connector {
    int fd, timer, reconnects; /* the timer is -1 until the first pause */
    uint64_t start_ns;
    phase phase;
    sw_address address;
    sw_secret secret;
    sw_transcript transcript;
    sw_handshake_message message; /* the one on its way in or out */
    size_t moved;
};

static bool is_tcp(const sw_connector *connector)
{
    return connector->address.kind != SW_ADDRESS_LOCAL;
}

static sw_status unreachable(const sw_connector *connector)
{
    int error = errno;
    sw_address_text to = sw_address_format(&connector->address), route = { "this host" };

    if (is_tcp(connector))
        route = sw_route_format(&connector->address);
    errno = error;
    sw_set_error_errno(is_tcp(connector) ? "check SW_SOCKET_IFNAME and any firewall" : NULL,
                       "cannot connect to %s from %s", to.text, route.text);
    return SW_ERR_REMOTE;
}

static void enter(sw_connector *connector, phase next)
{
    connector->phase = next;
    connector->moved = 0;
    if (next == SENDING_HELLO || next == SENDING_RESPONSE)
        connector->message = sw_handshake_make(next == SENDING_HELLO ? SW_HELLO : SW_RESPONSE,
                                               &connector->secret, &connector->transcript);
}

/* Connecting to AF_UNSPEC resets a TCP socket, which keeps its options and its number. */
static bool reset(const sw_connector *connector)
{
    const struct sockaddr nowhere = { AF_UNSPEC };
    int error = errno, pending;
    socklen_t size = sizeof pending;
    bool done = connect(connector->fd, &nowhere, sizeof nowhere) == 0;

    getsockopt(connector->fd, SOL_SOCKET, SO_ERROR, &pending,
               &size); /* clears the reset's own error */
    errno = error;
    return done;
}

/* Errors that a network outage causes. Only ECONNREFUSED says that the peer has gone. */
static bool is_transient(int error)
{
    return error == EHOSTUNREACH || error == ENETUNREACH || error == EHOSTDOWN ||
           error == ENETDOWN || error == ETIMEDOUT || error == EADDRNOTAVAIL;
}

/* Retry after a pause. A wrong SW_SOCKET_IFNAME looks just like an outage, so warn early and not
 * only at the timeout. */
static sw_status back_off(sw_connector *connector)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const struct itimerspec pause = { .it_value.tv_nsec = BACKOFF_NS };

    if (sw_now_ns() - connector->start_ns >= QUIET_NS && !atomic_flag_test_and_set(&warned)) {
        unreachable(connector);
        sw_log(SW_LOG_WARN, "%s; trying again until SW_TIMEOUT", sw_last_error());
    }
    if (!reset(connector))
        return unreachable(connector);
    if (connector->timer < 0)
        connector->timer = sw_fd_open(SW_FD_TIMER, 0);
    if (connector->timer < 0 || timerfd_settime(connector->timer, 0, &pause, NULL))
        return sw_fail_errno(NULL, "cannot set a timer");
    enter(connector, BACKING_OFF);
    return SW_OK;
}

static sw_status end_backoff(sw_connector *connector)
{
    uint64_t expirations;

    if (read(connector->timer, &expirations, sizeof expirations) > 0)
        enter(connector, CONNECTING);
    return SW_OK;
}

/* Calling connect again reports how the attempt in progress stands. */
static sw_status try_connect(sw_connector *connector)
{
    sw_sockaddr to = sw_sockaddr_of(&connector->address);

    if (connect(connector->fd, &to.any, to.size) == 0 || errno == EISCONN) {
        sw_status status = sw_random(&connector->transcript.connector_nonce, sizeof(sw_secret));
        enter(connector, SENDING_HELLO);
        return status;
    }
    if (errno == EAGAIN && !is_tcp(connector))
        /* The Unix socket's backlog is full. No event announces room and the socket polls as ready,
         * so the caller will retry at once. Yield, to let the listener run. */
        sched_yield();
    else if (is_tcp(connector) && is_transient(errno))
        return back_off(connector);
    else if (errno != EINPROGRESS && errno != EALREADY && errno != EINTR)
        return unreachable(connector);
    return SW_OK;
}

static sw_status reconnect(sw_connector *connector)
{
    if (!is_tcp(connector) || connector->reconnects++ == MAX_RECONNECTS || !reset(connector))
        return unreachable(connector);
    enter(connector, CONNECTING);
    return SW_OK;
}

static sw_status send_message(sw_connector *connector)
{
    sw_io io = sw_socket_write(connector->fd, &connector->message, sizeof connector->message,
                               &connector->moved);

    if (io == SW_IO_DONE)
        enter(connector, connector->phase == SENDING_HELLO ? AWAITING_CHALLENGE : FINISHED);
    return io == SW_IO_CLOSED ? reconnect(connector) : SW_OK;
}

static sw_status receive_message(sw_connector *connector)
{
    sw_io io = sw_socket_read(connector->fd, &connector->message, sizeof connector->message,
                              &connector->moved);

    switch (sw_handshake_verify(SW_CHALLENGE, &connector->secret, &connector->transcript,
                                &connector->message, connector->moved)) {
    case SW_HANDSHAKE_PARTIAL:
        return io == SW_IO_CLOSED ? reconnect(connector) : SW_OK;
    case SW_HANDSHAKE_PROVEN:
        enter(connector, SENDING_RESPONSE);
        return SW_OK;
    case SW_HANDSHAKE_UNPROVEN:
        return sw_fail(
            SW_ERR_USAGE,
            "whoever listens at %s has another secret. If it is another job, give this one its own "
            "port. "
            "If not, set SW_SECRET to the same random text on all ranks: without it they need one "
            "launcher's job id, and one key file (~/.config/switchyard/key) on every host",
            sw_address_format(&connector->address).text);
    default:
        return sw_fail(SW_ERR_REMOTE, "whoever listens at %s is not Switchyard",
                       sw_address_format(&connector->address).text);
    }
}

static sw_status run_until(sw_connector *connector, phase last)
{
    while (connector->phase != last) {
        phase before = connector->phase;
        sw_status status = before == BACKING_OFF          ? end_backoff(connector)
                           : before == CONNECTING         ? try_connect(connector)
                           : before == AWAITING_CHALLENGE ? receive_message(connector)
                                                          : send_message(connector);
        if (status != SW_OK || connector->phase == before)
            return status;
    }
    return SW_OK;
}

static sw_status open_socket(sw_connector *connector, uint64_t timeout_ns)
{
    connector->fd = sw_fd_open(SW_FD_SOCKET, sw_sockaddr_of(&connector->address).any.sa_family);
    if (connector->fd < 0)
        return errno == EAFNOSUPPORT ? unreachable(connector)
                                     : sw_fail_errno(NULL, "cannot open a socket");
    if (is_tcp(connector)) {
        sw_socket_tune(connector->fd, &connector->address);
        sw_socket_survive_outages(connector->fd, timeout_ns);
        /* Fail after one SYN retry and reconnect, which avoids the kernel's long backoff. */
        setsockopt(connector->fd, IPPROTO_TCP, TCP_SYNCNT, &(int){ 1 }, sizeof(int));
        /* Our ephemeral port may be the one at which rank 0 is about to listen. */
        sw_socket_enable(connector->fd, SOL_SOCKET, SO_REUSEADDR);
    }
    return SW_OK;
}

sw_status sw_connector_start(sw_connector **connector, const sw_address *address,
                             const sw_secret *secret, uint64_t claimed_rank, uint64_t timeout_ns)
{
    sw_connector *made = malloc(sizeof *made);

    *connector = NULL;
    if (!made)
        return sw_fail_memory("a connection");
    *made = (sw_connector){ .timer = -1,
                            .start_ns = sw_now_ns(),
                            .phase = CONNECTING,
                            .address = *address,
                            .secret = *secret,
                            .transcript.claimed_rank = claimed_rank };
    sw_status status = open_socket(made, timeout_ns);
    if (status == SW_OK)
        status = run_until(made, AWAITING_CHALLENGE);
    if (status == SW_OK)
        *connector = made;
    else
        sw_connector_free(made);
    return status;
}

void sw_connector_free(sw_connector *connector)
{
    if (connector) {
        sw_fd_close(&connector->fd);
        sw_fd_close(&connector->timer);
    }
    free(connector);
}

int sw_connector_fd(const sw_connector *connector)
{
    return connector->phase == BACKING_OFF ? connector->timer : connector->fd;
}

short sw_connector_events(const sw_connector *connector)
{
    return connector->phase == AWAITING_CHALLENGE || connector->phase == BACKING_OFF ? POLLIN
                                                                                     : POLLOUT;
}

bool sw_connector_is_connecting(const sw_connector *connector)
{
    return connector->phase <= CONNECTING;
}

sw_status sw_connector_advance(sw_connector *connector, int *fd)
{
    sw_status status = run_until(connector, FINISHED);

    *fd = status == SW_OK && connector->phase == FINISHED ? sw_fd_release(&connector->fd) : -1;
    return status;
}
