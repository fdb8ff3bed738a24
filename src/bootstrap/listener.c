/* The listener: the accepting end of the handshake. A peer is unauthenticated until its hello has
 * been verified. Only unauthenticated peers are evicted: once challenged, a connector assumes that
 * it will be accepted. */
#include "base/clock.h"
#include "bootstrap/descriptor.h"
#include "bootstrap/handshake_messages.h"
#include "bootstrap/socket.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A flood must not keep sw_listener_accept from returning. */
enum { STEPS_PER_CALL = 1024 };

typedef struct {
    int most;
    uint64_t timeout_ns;
} unauthenticated_limits;

/* How many unauthenticated peers are held, and for how long. A real rank that is slow may be
 * evicted too. Over TCP it reconnects. A Unix socket cannot, so its limits are far above what a
 * node's ranks need between connect and the hello. */
static const unauthenticated_limits tcp_limits = { 128, 2 * SW_SECOND };
static const unauthenticated_limits local_limits = { 1024, 60 * SW_SECOND };

typedef struct candidate {
    TAILQ_ENTRY(candidate) link;
    int fd;
    sw_handshake_step awaited;
    uint64_t arrived_ns;
    sw_transcript transcript;
    sw_handshake_message input;
    size_t received;
} candidate;

TAILQ_HEAD(candidate_list, candidate);

struct sw_listener {
    int epoll, listen_fd, timer;
    bool tcp, timer_armed;
    unauthenticated_limits limits;
    sw_secret secret;
    struct candidate_list unauthenticated, challenged; /* oldest first */
    int unauthenticated_count;
    bool has_refused;
};

static void unlist(sw_listener *listener, candidate *peer)
{
    bool unauthenticated = peer->awaited == SW_HELLO;

    TAILQ_REMOVE(unauthenticated ? &listener->unauthenticated : &listener->challenged, peer, link);
    listener->unauthenticated_count -= unauthenticated;
}

/* Stop tracking a peer, and return its socket. */
static int detach(sw_listener *listener, candidate *peer)
{
    int fd = peer->fd;

    sw_epoll_set(listener->epoll, EPOLL_CTL_DEL, fd, 0, NULL);
    unlist(listener, peer);
    free(peer);
    return fd;
}

static void drop(sw_listener *listener, candidate *peer)
{
    int fd = detach(listener, peer);

    sw_fd_close(&fd);
}

static void free_candidates(struct candidate_list *list)
{
    for (candidate *peer = TAILQ_FIRST(list), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, link);
        sw_fd_close(&peer->fd);
        free(peer);
    }
}

void sw_listener_close(sw_listener *listener)
{
    if (!listener)
        return;
    /* Closing is not enough: a child between fork and exec still holds a copy of the socket. */
    if (listener->listen_fd >= 0)
        shutdown(listener->listen_fd, SHUT_RDWR);
    sw_fd_close(&listener->listen_fd);
    sw_fd_close(&listener->timer);
    sw_fd_close(&listener->epoll);
    free_candidates(&listener->unauthenticated);
    free_candidates(&listener->challenged);
    free(listener);
}

static bool listen_at(sw_listener *listener, sw_address *address, uint64_t timeout_ns)
{
    sw_sockaddr at = sw_sockaddr_of(address);

    listener->listen_fd = sw_fd_open(SW_FD_SOCKET, at.any.sa_family);
    if (listener->listen_fd < 0)
        return false;
    if (listener->tcp) { /* accepted sockets inherit these */
        sw_socket_tune(listener->listen_fd, address);
        sw_socket_survive_outages(listener->listen_fd, timeout_ns);
    }
    if (listener->tcp && !address->port) /* the address may vanish while its link is down */
        sw_socket_enable(listener->listen_fd, IPPROTO_IP, IP_FREEBIND);
    if (listener->tcp && address->port) /* earlier connections may be in TIME_WAIT */
        sw_socket_enable(listener->listen_fd, SOL_SOCKET, SO_REUSEADDR);
    if (bind(listener->listen_fd, &at.any, at.size) != 0 ||
        listen(listener->listen_fd, INT_MAX) != 0)
        return false;
    if (listener->tcp)
        address->port = sw_socket_address(listener->listen_fd).port;
    return true;
}

static bool watch_own(sw_listener *listener)
{
    listener->epoll = sw_fd_open(SW_FD_EPOLL, 0);
    return listener->epoll >= 0 && sw_epoll_set(listener->epoll, EPOLL_CTL_ADD, listener->listen_fd,
                                                EPOLLIN, &listener->listen_fd);
}

sw_status sw_listener_open(sw_listener **listener, sw_address *address, const sw_secret *secret,
                           uint64_t timeout_ns)
{
    bool tcp = address->kind != SW_ADDRESS_LOCAL;
    sw_address_text where = sw_address_format(address);
    sw_listener *made = malloc(sizeof *made);

    *listener = NULL;
    if (!made)
        return sw_fail_memory("a listener");
    *made = (sw_listener){ -1, -1, -1, tcp, false, tcp ? tcp_limits : local_limits, *secret };
    TAILQ_INIT(&made->unauthenticated);
    TAILQ_INIT(&made->challenged);
    if (listen_at(made, address, timeout_ns) && watch_own(made)) {
        *listener = made;
        return SW_OK;
    }
    int error = errno;
    sw_set_error_errno(NULL, "cannot listen at %s", where.text);
    sw_listener_close(made);
    errno = error;
    return SW_ERR_SYSTEM;
}

int sw_listener_fd(const sw_listener *listener)
{
    return listener->epoll;
}

void sw_listener_extend_timeout(sw_listener *listener, uint64_t timeout_ns)
{
    sw_socket_survive_outages(listener->listen_fd, timeout_ns);
}

bool sw_listener_has_refused(const sw_listener *listener)
{
    return listener->has_refused;
}

/* Never blocks: a new socket's buffer has room for one message. */
static bool reply(const candidate *peer, sw_handshake_message message)
{
    size_t sent = 0;

    return sw_socket_write(peer->fd, &message, sizeof message, &sent) == SW_IO_DONE;
}

/* A replayed hello verifies too. Without this check, one captured hello could open any number of
 * connections that are never evicted. */
static bool is_replay(const sw_listener *listener, const candidate *peer)
{
    for (const candidate *at = TAILQ_FIRST(&listener->challenged); at; at = TAILQ_NEXT(at, link))
        if (sw_secret_equal(&at->transcript.connector_nonce, &peer->transcript.connector_nonce))
            return true;
    return false;
}

static bool challenge(sw_listener *listener, candidate *peer)
{
    if (is_replay(listener, peer) ||
        sw_random(&peer->transcript.listener_nonce, sizeof(sw_secret)) != SW_OK)
        return false;
    unlist(listener, peer);
    peer->awaited = SW_RESPONSE;
    peer->received = 0;
    TAILQ_INSERT_TAIL(&listener->challenged, peer, link);
    return reply(peer, sw_handshake_make(SW_CHALLENGE, &listener->secret, &peer->transcript));
}

typedef enum { WAITING, REJECTED, PROVEN } handshake_state;

static handshake_state receive_message(sw_listener *listener, candidate *peer)
{
    sw_io io = sw_socket_read(peer->fd, &peer->input, sizeof peer->input, &peer->received);

    switch (sw_handshake_verify(peer->awaited, &listener->secret, &peer->transcript, &peer->input,
                                peer->received)) {
    case SW_HANDSHAKE_PARTIAL:
        return io == SW_IO_AGAIN ? WAITING : REJECTED;
    case SW_HANDSHAKE_PROVEN:
        if (peer->awaited == SW_RESPONSE)
            return PROVEN;
        return challenge(listener, peer) ? WAITING : REJECTED;
    case SW_HANDSHAKE_UNPROVEN:
        listener->has_refused = true;
        reply(peer, sw_handshake_refusal());
        return REJECTED;
    default:
        return REJECTED;
    }
}

/* Read once more first: the peer stays if a valid hello has arrived meanwhile. */
static void evict(sw_listener *listener, candidate *unauthenticated)
{
    if (receive_message(listener, unauthenticated) == REJECTED ||
        unauthenticated->awaited == SW_HELLO)
        drop(listener, unauthenticated);
}

static void evict_overdue(sw_listener *listener)
{
    uint64_t expirations, now = sw_now_ns();

    listener->timer_armed = read(listener->timer, &expirations, sizeof expirations) < 0;
    for (candidate *peer = TAILQ_FIRST(&listener->unauthenticated), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, link);
        if (now - peer->arrived_ns >= listener->limits.timeout_ns)
            evict(listener, peer);
    }
}

/* A process may have hundreds of listeners, so each holds a timer only while it has unauthenticated
 * peers. If the timer cannot be made, their number is still bounded. */
static bool keep_timer(sw_listener *listener)
{
    if (listener->unauthenticated_count == 0 && listener->timer >= 0) {
        sw_epoll_set(listener->epoll, EPOLL_CTL_DEL, listener->timer, 0, NULL);
        sw_fd_close(&listener->timer);
        listener->timer_armed = false;
    } else if (listener->unauthenticated_count > 0 && listener->timer < 0) {
        listener->timer = sw_fd_open(SW_FD_TIMER, 0);
        if (!sw_epoll_set(listener->epoll, EPOLL_CTL_ADD, listener->timer, EPOLLIN,
                          &listener->timer))
            sw_fd_close(&listener->timer);
    }
    return listener->timer >= 0;
}

static void arm_timer(sw_listener *listener)
{
    if (!keep_timer(listener) || listener->timer_armed)
        return;
    uint64_t due =
        TAILQ_FIRST(&listener->unauthenticated)->arrived_ns + listener->limits.timeout_ns;
    struct itimerspec when = { .it_value = { (time_t)(due / SW_SECOND), (long)(due % SW_SECOND) } };
    listener->timer_armed = timerfd_settime(listener->timer, TFD_TIMER_ABSTIME, &when, NULL) == 0;
}

static sw_status add_candidate(sw_listener *listener, int fd)
{
    candidate *peer = calloc(1, sizeof *peer);

    if (!peer || !sw_epoll_set(listener->epoll, EPOLL_CTL_ADD, fd, EPOLLIN, peer)) {
        sw_set_error_errno(NULL, "cannot watch a new connection");
        sw_fd_close(&fd);
        free(peer);
        return SW_ERR_SYSTEM;
    }
    peer->fd = fd;
    peer->arrived_ns = sw_now_ns();
    TAILQ_INSERT_TAIL(&listener->unauthenticated, peer, link);
    listener->unauthenticated_count++;
    if (receive_message(listener, peer) == REJECTED)
        drop(listener, peer);
    return SW_OK;
}

/* Evict the oldest unauthenticated peer. The listening socket stays readable, so the next step
 * accepts the waiting connection. */
static sw_status make_room(sw_listener *listener)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head. */
    evict(listener, TAILQ_FIRST(&listener->unauthenticated));
    return SW_OK;
}

static sw_status accept_one(sw_listener *listener)
{
    if (listener->unauthenticated_count >= listener->limits.most)
        return make_room(listener);
    int fd = sw_fd_open(SW_FD_ACCEPTED, listener->listen_fd);
    if (fd >= 0)
        return add_candidate(listener, fd);
    if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM)
        return SW_OK; /* that connection's trouble, not ours */
    if (listener->unauthenticated_count == 0)
        return sw_fail_errno(NULL, "cannot accept a connection");
    return make_room(listener);
}

static void serve(sw_listener *listener, candidate *peer, int *fd, uint64_t *claimed_rank)
{
    handshake_state result = receive_message(listener, peer);

    if (result == REJECTED) {
        drop(listener, peer);
    } else if (result == PROVEN) {
        *claimed_rank = peer->transcript.claimed_rank;
        int kept = detach(listener, peer);
        *fd = sw_fd_release(&kept);
    }
}

sw_status sw_listener_accept(sw_listener *listener, int *fd, uint64_t *claimed_rank)
{
    sw_status status = SW_OK;
    struct epoll_event event;

    *fd = -1;
    /* One event at a time, because handling one may free the peer that the next refers to. */
    for (int step = 0; step < STEPS_PER_CALL && status == SW_OK && *fd < 0; step++) {
        if (TEMP_FAILURE_RETRY(epoll_wait(listener->epoll, &event, 1, 0)) != 1)
            break;
        if (event.data.ptr == &listener->listen_fd)
            status = accept_one(listener);
        else if (event.data.ptr == &listener->timer)
            evict_overdue(listener);
        else
            serve(listener, event.data.ptr, fd, claimed_rank);
    }
    arm_timer(listener);
    return status;
}
