/* The TCP transport: a mesh on the interface that SW_SOCKET_IFNAME chooses. */
#include "transports/stream/mesh.h"

static sw_status tcp_open(const sw_port_config *config, sw_port **port, sw_card *card)
{
    sw_status status = sw_address_choose(config->settings, &card->address);

    return status ? status : sw_mesh_open(&sw_tcp_transport, config, sizeof(sw_mesh), port, card);
}

const sw_transport sw_tcp_transport = {
    .name = "tcp",
    .open = tcp_open,
    .close = sw_mesh_close,
    SW_MESH_OPERATIONS,
};
