/* The transports of this build. Tests link another list in its place. */
#include "transports/transport.h"

const sw_transport *const sw_transports[SW_NUM_TRANSPORTS] = {
    [SW_TRANSPORT_SHM] = &sw_shm_transport,     [SW_TRANSPORT_TCP] = &sw_tcp_transport,
    [SW_TRANSPORT_VERBS] = &sw_verbs_transport, [SW_TRANSPORT_OFI] = &sw_ofi_transport,
    [SW_TRANSPORT_UCX] = &sw_ucx_transport,
};
