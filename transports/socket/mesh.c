/* A mesh of socket connections. */
#include "transports/socket/mesh.h"

#include "bootstrap/descriptor.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

typedef enum { LISTENER, CONNECTION, CONNECTOR, REQUEST, ROLE_COUNT } role;

static sw_status watch(sw_mesh *mesh, int operation, int fd, uint32_t events, int peer, role what)
{
    struct epoll_event event = { .events = events, .data.u64 = (uint64_t)peer * ROLE_COUNT + what };

    if (epoll_ctl(mesh->port.fd, operation, fd, &event))
        return sw_fail_errno("check fs.epoll.max_user_watches", "cannot watch a socket");
    return SW_OK;
}

/* Closing alone would leave it in the set while a child, between fork and exec, holds a copy. */
static void unwatch(sw_mesh *mesh, int fd)
{
    epoll_ctl(mesh->port.fd, EPOLL_CTL_DEL, fd, NULL);
}

static void end_connector(sw_mesh *mesh, sw_mesh_peer *state)
{
    if (state->connector) {
        unwatch(mesh, sw_connector_fd(state->connector));
        sw_connector_free(state->connector);
        state->connector = NULL;
    }
}

static void end_request(sw_mesh *mesh, sw_mesh_peer *state)
{
    if (state->request_fd >= 0) {
        unwatch(mesh, state->request_fd);
        sw_fd_close(&state->request_fd);
    }
}

static void end_peer(sw_mesh *mesh, sw_mesh_peer *state)
{
    end_connector(mesh, state);
    end_request(mesh, state);
    if (state->conn.fd >= 0)
        unwatch(mesh, state->conn.fd);
    sw_connection_end(&state->conn);
    state->closed = true;
}

static void lose_peer(sw_mesh *mesh, int peer, const char *why)
{
    end_peer(mesh, mesh->peers[peer]);
    mesh->handler.sink.closed(mesh->handler.sink.context, peer, why);
}

static sw_status add_peer(sw_mesh *mesh, int peer)
{
    sw_mesh_peer *state = calloc(1, sizeof *state);

    if (!state)
        return sw_fail_memory("a connection");
    sw_connection_init(&state->conn, peer);
    state->request_fd = -1;
    mesh->peers[peer] = state;
    mesh->peer_count++;
    mesh->latest_peer = peer;
    return SW_OK;
}

static sw_status send_queued(sw_mesh *mesh, int peer, bool *moved)
{
    sw_mesh_peer *state = mesh->peers[peer];
    sw_status status = sw_connection_send(&state->conn, moved);
    bool awaits_room = state->conn.outgoing.count != 0;

    if (status || state->conn.fd < 0 || awaits_room == state->awaits_room)
        return status;
    state->awaits_room = awaits_room;
    return watch(mesh, EPOLL_CTL_MOD, state->conn.fd, EPOLLIN | (awaits_room ? EPOLLOUT : 0), peer,
                 CONNECTION);
}

/* Take an authenticated connection: the pair's own, which the lower rank made, or a request. */
static sw_status add_connection(sw_mesh *mesh, int peer, int fd, bool is_request)
{
    sw_mesh_peer *state = mesh->peers[peer];

    /* A request is kept even when the connection is up. The requester may not know that yet, and
     * would take the request's end to mean that we have gone. */
    if (state->closed || (is_request ? state->request_fd : state->conn.fd) >= 0) {
        close(fd);
        return SW_OK;
    }
    if (sw_fd_keep(fd) < 0)
        return sw_fail_memory("a connection");
    if (is_request) {
        state->request_fd = fd;
        return watch(mesh, EPOLL_CTL_ADD, fd, EPOLLIN, peer, REQUEST);
    }
    end_connector(mesh, state);
    if (peer < mesh->rank)
        end_request(mesh, state);
    state->conn.fd = fd;
    sw_status status = watch(mesh, EPOLL_CTL_ADD, fd, EPOLLIN, peer, CONNECTION);
    return status ? status : sw_mesh_push(&mesh->port, peer);
}

static sw_status accept_all(sw_mesh *mesh);

/* A lower rank may have connected, written and exited, with its connection still waiting at our
 * listener. So accept before declaring it lost. */
static sw_status connect_failed(sw_mesh *mesh, int peer, sw_status status)
{
    char why[SW_MESSAGE_SIZE];

    if (status == SW_ERR_SYSTEM)
        return status;
    snprintf(why, sizeof why, "%s", sw_last_error());
    if (peer < mesh->rank && (status = accept_all(mesh)))
        return status;
    if (mesh->peers[peer]->conn.fd < 0)
        lose_peer(mesh, peer, why);
    return SW_OK;
}

static sw_status watch_connector(sw_mesh *mesh, int peer)
{
    const sw_connector *connector = mesh->peers[peer]->connector;

    return watch(mesh, EPOLL_CTL_ADD, sw_connector_fd(connector),
                 sw_connector_events(connector) & POLLOUT ? EPOLLOUT : EPOLLIN, peer, CONNECTOR);
}

static sw_status advance_connector(sw_mesh *mesh, int peer)
{
    sw_mesh_peer *state = mesh->peers[peer];
    int fd;

    unwatch(mesh, sw_connector_fd(state->connector));
    sw_status status = sw_connector_advance(state->connector, &fd);
    if (!status && fd < 0)
        return watch_connector(mesh, peer);
    sw_connector_free(state->connector);
    state->connector = NULL;
    return status ? connect_failed(mesh, peer, status)
                  : add_connection(mesh, peer, fd, peer < mesh->rank);
}

sw_status sw_mesh_connect(sw_port *port, int peer)
{
    sw_mesh *mesh = (sw_mesh *)port;

    if (mesh->peers[peer])
        return SW_OK;
    sw_status status = add_peer(mesh, peer);
    if (status)
        return status;
    status = sw_connector_start(&mesh->peers[peer]->connector, &mesh->endpoints[peer].address,
                                &mesh->secret, (uint64_t)mesh->rank, mesh->timeout_ns);
    return status ? connect_failed(mesh, peer, status) : watch_connector(mesh, peer);
}

static sw_status accept_all(sw_mesh *mesh)
{
    while (mesh->listener) {
        uint64_t claimed_rank;
        int fd;
        sw_status status = sw_listener_accept(mesh->listener, &fd, &claimed_rank);

        if (status || fd < 0)
            return status;
        if (claimed_rank >= (uint64_t)mesh->size || claimed_rank == (uint64_t)mesh->rank) {
            close(fd);
            continue;
        }
        int peer = (int)claimed_rank;
        bool is_request = peer > mesh->rank;
        if (!mesh->peers[peer])
            status = is_request ? sw_mesh_connect(&mesh->port, peer) : add_peer(mesh, peer);
        if (status)
            close(fd);
        else
            status = add_connection(mesh, peer, fd, is_request);
        if (status)
            return status;
    }
    return SW_OK;
}

/* Nothing is sent on a request, so it is readable only when it has been closed. */
static void request_ended(sw_mesh *mesh, int peer)
{
    end_request(mesh, mesh->peers[peer]);
    if (peer < mesh->rank && mesh->peers[peer]->conn.fd < 0)
        lose_peer(mesh, peer, NULL);
}

static sw_status receive(sw_mesh *mesh, int peer, bool *moved)
{
    bool ended = false;
    sw_status status =
        sw_connection_receive(&mesh->peers[peer]->conn, &mesh->handler, moved, &ended);

    if (ended)
        lose_peer(mesh, peer, NULL);
    return status;
}

/* An earlier event of the same batch may have ended what this one is about. */
static sw_status handle(sw_mesh *mesh, const struct epoll_event *event, bool *moved)
{
    int peer = (int)(event->data.u64 / ROLE_COUNT);
    role what = (role)(event->data.u64 % ROLE_COUNT);
    sw_status status = SW_OK;

    if (what == LISTENER)
        return accept_all(mesh);
    sw_mesh_peer *state = mesh->peers[peer];
    if (what == CONNECTION && state->conn.fd >= 0) {
        if (event->events & EPOLLOUT)
            status = send_queued(mesh, peer, moved);
        if (!status && event->events != EPOLLOUT)
            status = receive(mesh, peer, moved);
    } else if (what == CONNECTOR && state->connector) {
        *moved = true;
        status = advance_connector(mesh, peer);
    } else if (what == REQUEST && state->request_fd >= 0) {
        *moved = true;
        status = accept_all(mesh);
        if (state->request_fd >= 0)
            request_ended(mesh, peer);
    }
    return status;
}

sw_status sw_mesh_progress(sw_port *port, bool *moved)
{
    enum { BATCH = 32, POLLS_PER_EPOLL = 64 };
    sw_mesh *mesh = (sw_mesh *)port;
    struct epoll_event events[BATCH];
    sw_status status = SW_OK;

    /* With one peer, reading its socket directly saves an epoll_wait on each message. */
    if (mesh->peer_count == 1 && ++mesh->polls % POLLS_PER_EPOLL) {
        const sw_mesh_peer *only = mesh->peers[mesh->latest_peer];

        if (only->conn.fd >= 0 && !only->awaits_room)
            return receive(mesh, mesh->latest_peer, moved);
    }
    int count = epoll_wait(port->fd, events, BATCH, 0);
    for (int i = 0; i < count && !status; i++)
        status = handle(mesh, &events[i], moved);
    return status;
}

bool sw_mesh_connected(const sw_port *port, int peer)
{
    const sw_mesh_peer *state = ((const sw_mesh *)port)->peers[peer];

    return state && state->conn.fd >= 0;
}

sw_status sw_mesh_write(sw_port *port, int peer, const sw_write *write)
{
    sw_frame frame = { SW_FRAME_WRITE, (uint16_t)write->window, write->immediate, write->offset,
                       write->size };

    return sw_connection_queue(&((sw_mesh *)port)->peers[peer]->conn, &frame, write->data, -1);
}

sw_status sw_mesh_push(sw_port *port, int peer)
{
    sw_mesh *mesh = (sw_mesh *)port;
    bool moved;

    /* A socket that was full is tried again when epoll says so. */
    return mesh->peers[peer]->awaits_room ? SW_OK : send_queued(mesh, peer, &moved);
}

sw_status sw_mesh_send(sw_mesh *mesh, int peer, const sw_frame *frame, int fd)
{
    sw_status status = sw_connection_queue(&mesh->peers[peer]->conn, frame, NULL, fd);

    return status ? status : sw_mesh_push(&mesh->port, peer);
}

bool sw_mesh_busy(const sw_port *port, int peer)
{
    const sw_mesh_peer *state = ((const sw_mesh *)port)->peers[peer];

    return state && (state->conn.outgoing.count || state->conn.lost);
}

sw_status sw_mesh_open(const sw_transport *transport, const sw_port_config *config,
                       size_t struct_size, sw_port **port, sw_endpoint_address *endpoint)
{
    sw_mesh *mesh = calloc(1, struct_size);
    sw_status status;

    if (!mesh)
        return sw_fail_memory("a transport");
    mesh->port = (sw_port){ transport, sw_fd_open(SW_FD_EPOLL, 0) };
    mesh->rank = config->rank;
    mesh->size = config->size;
    mesh->secret = *config->secret;
    mesh->timeout_ns = config->settings->timeout_ns;
    mesh->handler.sink = config->sink;
    if (mesh->port.fd < 0)
        status = sw_fail_errno(NULL, "cannot create an epoll set");
    else if (!(mesh->peers = calloc((size_t)mesh->size, sizeof(sw_mesh_peer *))))
        status = sw_fail_memory("a transport");
    else if (!(status = sw_listener_open(&mesh->listener, &endpoint->address, &mesh->secret,
                                         mesh->timeout_ns)))
        status = watch(mesh, EPOLL_CTL_ADD, sw_listener_fd(mesh->listener), EPOLLIN, 0, LISTENER);
    if (status) {
        sw_mesh_close(&mesh->port);
        return status;
    }
    mesh->own_endpoint = *endpoint;
    *port = &mesh->port;
    return SW_OK;
}

sw_status sw_mesh_set_peers(sw_port *port, const sw_endpoint_address *endpoints)
{
    sw_mesh *mesh = (sw_mesh *)port;

    mesh->endpoints = malloc((size_t)mesh->size * sizeof *endpoints);
    if (!mesh->endpoints)
        return sw_fail_memory("the peers' addresses");
    for (int peer = 0; peer < mesh->size; peer++) {
        mesh->endpoints[peer] = endpoints[peer];
        sw_address_set_scope(&mesh->endpoints[peer].address, &mesh->own_endpoint.address);
    }
    return SW_OK;
}

void sw_mesh_stop_listening(sw_port *port)
{
    sw_mesh *mesh = (sw_mesh *)port;

    if (mesh->listener) {
        unwatch(mesh, sw_listener_fd(mesh->listener));
        sw_listener_close(mesh->listener);
        mesh->listener = NULL;
    }
}

void sw_mesh_halt(sw_port *port)
{
    sw_mesh *mesh = (sw_mesh *)port;

    sw_mesh_stop_listening(port);
    for (int peer = 0; mesh->peers && peer < mesh->size; peer++)
        if (mesh->peers[peer])
            end_peer(mesh, mesh->peers[peer]);
}

void sw_mesh_close(sw_port *port)
{
    sw_mesh *mesh = (sw_mesh *)port;

    sw_mesh_halt(port);
    for (int peer = 0; mesh->peers && peer < mesh->size; peer++)
        free(mesh->peers[peer]);
    sw_fd_close(&port->fd);
    free(mesh->peers);
    free(mesh->endpoints);
    free(mesh);
}
