/* Asking about a communicator, and ending it. */
#include "comm/comm.h"

#include "gpu/backend.h"
#include "window/link.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void dismantle(sw_rank_group *group)
{
    sw_comm *comm = sw_comm_of(group);

    sw_gpu_detach(&comm->group);
    sw_engine_remove(&comm->group.fabric.progress);
    sw_health_close(comm->health);
    sw_progress_lock(&comm->group.fabric.progress);
    sw_executor_free(&comm->executor);
    sw_staging_free(&comm->staging);
    sw_fabric_close(&comm->group.fabric);
    free(comm->nodes);
    sw_locality_free(&comm->locality);
    sw_progress_unlock(&comm->group.fabric.progress);
}

static void stop(sw_comm *comm, sw_close_reason close_reason)
{
    const char *how = close_reason == SW_DESTROYED ? "destroyed"
                      : close_reason == SW_ABORTED ? "aborted"
                                                   : "revoked";

    /* Peers hear why before any thread of ours can hang up on them. */
    sw_health_report_failure(comm->health);
    sw_health_announce_close(comm->health, close_reason);
    /* Before the lock, so that a thread that holds it for a long call lets go. */
    sw_fabric_fail(&comm->group.fabric,
                   sw_fail(SW_ERR_ABORTED, "rank %d has %s the communicator",
                           sw_job_rank(&comm->group.fabric, comm->group.fabric.rank), how));
    sw_progress_lock(&comm->group.fabric.progress);
    sw_group_leave(&comm->group, SW_ERR_ABORTED);
}

/* The caller has a reference of its own, since another thread may be ending it too: an abort can
 * come while a destroy waits. */
static void end_retained(sw_comm *comm, sw_close_reason close_reason)
{
    bool orderly = close_reason == SW_DESTROYED && !sw_fabric_failed(&comm->group.fabric);
    char message[SW_MESSAGE_SIZE];

    snprintf(message, sizeof message, "%s", sw_last_error());
    stop(comm, close_reason);
    if (!atomic_exchange(&comm->group.ended, true) &&
        !sw_gpu_reap(&comm->group, orderly, dismantle)) {
        dismantle(&comm->group);
        atomic_fetch_sub(&comm->group.references, 1); /* the handle's; ours remains */
    }
    sw_group_release(&comm->group);
    sw_set_error("%s", message);
}

void sw_comm_end(sw_comm *comm, sw_close_reason close_reason)
{
    sw_group_retain(&comm->group);
    end_retained(comm, close_reason);
}

/* A forked child's exit handlers may try to end its parent's communicator, whose memory it shares.
 */
static bool is_inherited(const sw_comm *comm)
{
    return comm->owner_pid != getpid();
}

sw_status sw_comm_revoke(sw_comm *comm)
{
    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_revoke: comm is NULL");
    if (is_inherited(comm))
        return SW_OK;
    sw_group_retain(&comm->group);
    atomic_store(&comm->revoked, true);
    stop(comm, SW_REVOKED);
    sw_group_release(&comm->group);
    return SW_OK;
}

typedef struct {
    sw_condition condition;
    sw_comm *comm;
    bool has_looked; /* for messages that have come */
} idle_wait;

/* Receives are cancelled last, since a peer's destroy may be waiting to send to them. */
static sw_status check_idle(sw_condition *condition)
{
    idle_wait *wait = (idle_wait *)condition;
    sw_comm *comm = wait->comm;
    bool has_looked = wait->has_looked;

    wait->has_looked = true;
    if (comm->collectives.first || (comm->transfers.first && !has_looked) ||
        sw_p2p_is_busy(&comm->p2p))
        return SW_BLOCKED;
    for (sw_request *request = comm->transfers.first, *next; request; request = next) {
        next = request->next;
        if (request->transfer.interest != SW_AWAITED)
            sw_comm_cancel(request);
    }
    return comm->transfers.first ? SW_BLOCKED : SW_OK;
}

typedef struct {
    sw_condition condition;
    sw_comm *comm;
} close_wait;

static sw_status check_told(sw_condition *condition)
{
    condition->peer = sw_health_find_unnotified(((close_wait *)condition)->comm->health);
    return condition->peer < 0 ? SW_OK : SW_BLOCKED;
}

/* If a link is down, hanging up would look like a death when it returns. This rank's work is done,
 * so what peers make of its leaving is no error of its own. */
static sw_status announce_close(sw_comm *comm)
{
    close_wait wait = { { check_told, "sw_comm_destroy" }, comm };
    sw_status status = sw_group_enter(&comm->group);

    if (status)
        return status;
    sw_health_announce_close(comm->health, SW_DESTROYED);
    status = sw_group_await_and_leave(&comm->group, &wait.condition);
    return status == SW_ERR_REMOTE || status == SW_ERR_USAGE ? SW_OK : status;
}

/* It is enough that the peer's kernel has acknowledged the data, so a stopped peer keeps nobody
 * from exiting. */
static bool has_unlanded_puts(sw_link *link)
{
    return sw_link_fence(link) == SW_BLOCKED &&
           (sw_link_busy(link) || !link->port->transport->has_unacked ||
            link->port->transport->has_unacked(link->port, link->peer));
}

bool sw_comm_lingers(sw_progress *progress, sw_timer *timer)
{
    sw_comm *comm = (sw_comm *)progress;
    sw_fabric *fabric = &comm->group.fabric;

    if (sw_fabric_failed(fabric) || sw_timer_read(timer) >= fabric->timeout_ns)
        return false;
    int awaited = sw_health_find_unnotified(comm->health);
    for (int peer = 0; peer < fabric->size; peer++)
        if (has_unlanded_puts(&fabric->links[peer]))
            awaited = peer;
    if (awaited >= 0 && sw_timer_is_long(timer))
        sw_warn_wait(sw_fabric_name(fabric, fabric->rank).text,
                     sw_fabric_name(fabric, awaited).text, "exit",
                     "the link is cut, or that rank is stopped", fabric->timeout_ns);
    /* A GPU kernel can end while the proxy still holds its puts. */
    return awaited >= 0 || !sw_gpu_has_sent_all(comm->group.gpu);
}

sw_status sw_comm_destroy(sw_comm *comm)
{
    idle_wait wait = { { check_idle, __func__, SW_NO_PEER }, comm };

    if (!comm || is_inherited(comm))
        return SW_OK;
    sw_group_retain(&comm->group);
    sw_status status =
        sw_group_has_gpu(&comm->group) ? sw_streams_finish(&comm->group, __func__) : SW_OK;
    if (!status && !(status = sw_group_enter(&comm->group)) &&
        !(status = sw_group_await_and_leave(&comm->group, &wait.condition)) &&
        !(status = sw_group_fence(&comm->group, __func__)))
        status = announce_close(comm);
    if (!status && atomic_load(&comm->has_told_of_death))
        status = sw_comm_error(comm);
    if (atomic_load(&comm->revoked))
        status = SW_OK;
    end_retained(comm, SW_DESTROYED);
    return status;
}

sw_status sw_comm_abort(sw_comm *comm)
{
    if (comm && !is_inherited(comm))
        sw_comm_end(comm, SW_ABORTED);
    return SW_OK;
}

int sw_comm_rank(const sw_comm *comm)
{
    return comm ? comm->group.fabric.rank : -1;
}

int sw_comm_size(const sw_comm *comm)
{
    return comm ? comm->group.fabric.size : -1;
}

sw_status sw_comm_error(sw_comm *comm)
{
    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_error: comm is NULL");
    /* Ask for a delayed death first: if the delay ends in between, the fabric has the error. */
    sw_status death = atomic_load(&comm->group.fabric.has_deaths)
                          ? sw_health_find_delayed_death(comm->health)
                          : SW_OK;
    if (death)
        atomic_store(&comm->has_told_of_death, true);
    sw_status status = atomic_load(&comm->group.gpu_context) ? sw_gpu_poll_error(&comm->group)
                                                             : sw_fabric_error(&comm->group.fabric);
    return status ? status : death;
}

const char *sw_comm_transport(const sw_comm *comm, int peer)
{
    if (!comm || peer < 0 || peer >= comm->group.fabric.size)
        return NULL;
    const sw_port *port = comm->group.fabric.links[peer].port;
    return port ? port->name : "self";
}

sw_status sw_comm_get_stats(sw_comm *comm, sw_comm_stats *stats)
{
    if (!comm || !stats)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_get_stats: %s is NULL", comm ? "stats" : "comm");
    sw_progress_lock(&comm->group.fabric.progress);
    sw_comm_stats ours = {
        .staging_size = comm->staging.touched_size,
        .staging_limit = sw_staging_limit(&comm->staging),
        .staged_bytes = comm->staging.staged_bytes,
        .direct_bytes = comm->staging.direct_bytes,
        .network_bytes = comm->group.fabric.network_bytes,
        .stream_calls = comm->group.stream_calls,
        .stream_bytes = comm->group.stream_bytes,
    };
    if (comm->group.gpu)
        sw_gpu_get_stats(comm->group.gpu, &ours);
    sw_progress_unlock(&comm->group.fabric.progress);
    return sw_write_results(stats, &ours, sizeof ours, "sw_comm_stats");
}
