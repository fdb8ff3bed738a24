/* The TCP transport: a mesh on the interface that SW_SOCKET_IFNAME chooses. */
#include "transports/socket/mesh.h"

#include "base/numbers.h"
#include "bootstrap/socket.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

static sw_status tcp_open(const sw_port_config *config, sw_port **port,
                          sw_endpoint_address *endpoint)
{
    sw_status status = sw_address_choose(config->settings, &endpoint->address);

    return status ? status
                  : sw_mesh_open(&sw_tcp_transport, config, sizeof(sw_mesh), port, endpoint);
}

static bool tcp_has_unacked(const sw_port *port, int peer)
{
    const sw_mesh_peer *state = ((const sw_mesh *)port)->peers[peer];
    int size = 0;

    if (!state || (!state->connector && state->conn.fd < 0))
        return false;
    if (state->connector && sw_connector_is_connecting(state->connector))
        return true;
    return !ioctl(state->connector ? sw_connector_fd(state->connector) : state->conn.fd, SIOCOUTQ,
                  &size) &&
           size;
}

/* Asking costs a tenth of a small all-reduce over loopback. There nothing is lost, paced or held
 * for a busy NIC, so each answer also says how much more the windows will pass at once. At most ten
 * segments count, since an idle connection falls back to that. */
static uint64_t tcp_unsent(const sw_port *port, int peer)
{
    enum { INITIAL_WINDOW = 10 };
    const sw_mesh *mesh = (const sw_mesh *)port;
    sw_mesh_peer *state = mesh->peers[peer];
    struct tcp_info info = { 0 };

    if (!state || state->conn.fd < 0 || state->conn.refused ||
        (state->conn.segments_left >= 0 && state->conn.bytes_left >= 0))
        return 0;
    getsockopt(state->conn.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info });
    int64_t in_flight =
        (int64_t)(info.tcpi_bytes_sent - info.tcpi_bytes_retrans - info.tcpi_bytes_acked);

    /* Before Linux 5.4 the window reads as 0. */
    if (!info.tcpi_notsent_bytes && info.tcpi_snd_wnd && info.tcpi_snd_mss &&
        sw_address_is_private(&mesh->own_endpoint.address)) {
        state->conn.segment_size = info.tcpi_snd_mss;
        state->conn.segments_left =
            (int64_t)sw_min(info.tcpi_snd_cwnd, INITIAL_WINDOW) - info.tcpi_unacked;
        /* Half, since the peer's window may shrink by the overhead of what it holds. */
        state->conn.bytes_left = (info.tcpi_snd_wnd - in_flight) / 2;
    }
    return info.tcpi_notsent_bytes;
}

static void tcp_extend_timeout(sw_port *port, uint64_t timeout_ns)
{
    sw_mesh *mesh = (sw_mesh *)port;

    if (timeout_ns <= mesh->timeout_ns || !mesh->listener)
        return;
    mesh->timeout_ns = timeout_ns;
    sw_listener_extend_timeout(mesh->listener, timeout_ns);
    for (int peer = 0; peer < mesh->size; peer++)
        if (sw_mesh_connected(port, peer))
            sw_socket_survive_outages(mesh->peers[peer]->conn.fd, timeout_ns);
}

const sw_transport sw_tcp_transport = {
    .open = tcp_open,
    .close = sw_mesh_close,
    .has_unacked = tcp_has_unacked,
    .extend_timeout = tcp_extend_timeout,
    .unsent = tcp_unsent,
    SW_MESH_OPERATIONS,
};
