/* Passing what it takes to map GPU memory among the ranks of a domain. */
#include "gpu/windows/windows.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    sw_condition condition;
    const sw_gpu *gpu;
    sw_handle_exchange *exchange;
} exchange_wait;

static bool takes_descriptors(const sw_gpu *gpu, int peer)
{
    return sw_is_domain_peer(gpu, peer) && sw_gpu_same_node(gpu, peer);
}

static sw_status take_descriptors(sw_condition *condition)
{
    const exchange_wait *wait = (exchange_wait *)condition;
    sw_fabric *fabric = wait->gpu->fabric;

    for (; condition->peer < fabric->size; condition->progress = (uint64_t)++condition->peer) {
        int peer = condition->peer;
        sw_port *port = fabric->links[peer].port;

        if (!takes_descriptors(wait->gpu, peer) || !wait->exchange->handles[peer].has_descriptor)
            continue;
        if (!port->transport->receive_fd(port, peer, SW_FD_COLLECTIVE,
                                         &wait->exchange->fds[peer])) {
            atomic_store_explicit(&fabric->progress.neglected, true, memory_order_relaxed);
            return SW_BLOCKED;
        }
        if (wait->exchange->fds[peer] < 0) {
            errno = EMFILE;
            return sw_fail_errno("raise ulimit -n", "cannot receive GPU memory from rank %d",
                                 sw_job_rank(fabric, peer));
        }
    }
    return SW_OK;
}

/* No rank hands over its next descriptor before all have agreed again, and so have taken these. */
static sw_status pass_descriptors(const sw_gpu_hold *hold, int fd, sw_handle_exchange *exchange)
{
    sw_fabric *fabric = &hold->group->fabric;
    exchange_wait wait = { { take_descriptors, "the sharing of GPU memory" }, hold->gpu, exchange };
    sw_status status = sw_group_enter(hold->group);

    if (status)
        return status;
    for (int peer = 0; peer < fabric->size && fd >= 0 && !status; peer++)
        if (takes_descriptors(hold->gpu, peer))
            status = fabric->links[peer].port->transport->send_fd(fabric->links[peer].port, peer,
                                                                  SW_FD_COLLECTIVE, fd);
    return status ? sw_group_leave(hold->group, status)
                  : sw_group_await_and_leave(hold->group, &wait.condition);
}

sw_status sw_exchange_handles(const sw_gpu_hold *hold, sw_status status,
                              const sw_gpu_memory_handle *exported, int fd,
                              sw_handle_exchange *exchange)
{
    size_t n = (size_t)hold->group->fabric.size;

    *exchange = (sw_handle_exchange){ calloc(n, sizeof *exchange->handles),
                                      malloc(n * sizeof *exchange->fds) };
    if (exchange->handles && exchange->fds)
        for (; (size_t)exchange->count < n; exchange->count++)
            exchange->fds[exchange->count] = -1;
    else
        status = sw_fail_memory("the sharing of GPU memory");
    if (!(status = sw_group_all_gather(hold->group, status, exported, exchange->handles,
                                       sizeof *exported)))
        status = pass_descriptors(hold, fd, exchange);
    if (fd >= 0)
        close(fd);
    return status;
}

sw_status sw_exchange_memory(const sw_gpu_hold *hold, sw_status status, const void *start,
                             uint64_t size, sw_gpu_memory *owner, sw_handle_exchange *exchange)
{
    sw_gpu_memory_handle exported = { 0 };
    int fd = -1;

    if (!status)
        status = sw_gpu_memory_export(start, size, owner, hold->gpu->spans_nodes, &exported, &fd);
    return sw_exchange_handles(hold, status, &exported, fd, exchange);
}

void sw_handle_exchange_free(sw_handle_exchange *exchange)
{
    for (int peer = 0; peer < exchange->count; peer++)
        if (exchange->fds[peer] >= 0)
            close(exchange->fds[peer]);
    free(exchange->handles);
    free(exchange->fds);
    *exchange = (sw_handle_exchange){ 0 };
}
