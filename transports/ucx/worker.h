/* The UCX library, and a worker on the devices that the settings allow. */
#ifndef SW_TRANSPORTS_UCX_WORKER_H
#define SW_TRANSPORTS_UCX_WORKER_H

#include "transports/rdma/nic.h"

#include <ucp/api/ucp.h>

/* All are in UCX 1.13. */
#define SW_EACH_UCP_FUNCTION(X)   \
    X(config_read)                \
    X(config_modify)              \
    X(config_release)             \
    X(init_version)               \
    X(cleanup)                    \
    X(mem_map)                    \
    X(mem_unmap)                  \
    X(rkey_pack)                  \
    X(rkey_buffer_release)        \
    X(rkey_destroy)               \
    X(worker_create)              \
    X(worker_query)               \
    X(worker_release_address)     \
    X(worker_set_am_recv_handler) \
    X(worker_get_efd)             \
    X(worker_progress)            \
    X(worker_arm)                 \
    X(worker_destroy)             \
    X(ep_print_info)              \
    X(ep_create)                  \
    X(ep_rkey_unpack)             \
    X(ep_flush_nbx)               \
    X(ep_close_nbx)               \
    X(put_nbx)                    \
    X(am_send_nbx)                \
    X(request_free)

typedef struct {
#define SW_DECLARE(name) __typeof__(ucp_##name) *(name);
    SW_EACH_UCP_FUNCTION(SW_DECLARE)
#undef SW_DECLARE
    __typeof__(ucs_status_string) *status_string;
} sw_ucp_functions;

/* Filled in by the first sw_ucx_worker_open. */
extern sw_ucp_functions sw_ucp;

typedef struct {
    ucp_context_h context;
    ucp_worker_h handle;
    int fd;        /* the worker's own; see ucp_worker_arm */
    bool has_rdma; /* this host has an active RDMA port, so UCX may have to register sources */
    sw_blob address;
} sw_ucx_worker;

enum { SW_UCX_MESSAGE_ID = 0 };

/* `receive` gets every active message. A zeroed worker is to be closed even if this fails. */
sw_status sw_ucx_worker_open(sw_ucx_worker *worker, const sw_nic_config *config,
                             ucp_am_recv_callback_t receive, void *argument);

/* Whether a NIC carries this endpoint's puts. Elsewhere UCX emulates them, and 1.13 then aborts the
 * target's process if the writer has gone when it answers. */
bool sw_ucx_has_real_puts(ucp_ep_h endpoint);

/* Call both: the first when its endpoints are closed, and the second when its regions are gone. */
void sw_ucx_worker_stop(sw_ucx_worker *worker);
void sw_ucx_worker_close(sw_ucx_worker *worker);

#endif
