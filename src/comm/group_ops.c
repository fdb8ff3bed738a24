/* The communicator's side of its rank group. */
#include "comm/comm.h"

static sw_status all_gather(sw_comm *comm, sw_status status, const void *mine, void *all,
                            size_t size)
{
    return sw_comm_agree(comm, status, mine, all, size, NULL);
}

static sw_activity activity(const sw_comm *comm)
{
    return (sw_activity){ comm->executor.progress + comm->p2p.progress, comm->executor.awaited,
                          comm->executor.awaited_count };
}

static sw_status each_history(sw_comm *comm, sw_history_callback callback, void *context)
{
    return sw_health_each_history(comm->health, callback, context);
}

static void free_comm(sw_comm *comm)
{
    sw_served_release(comm->group.served);
    sw_health_free(comm->health);
    sw_fabric_free(&comm->group.fabric);
    free(comm);
}

const sw_group_ops sw_comm_group_ops = {
    .all_gather = all_gather,
    .fail = sw_comm_fail,
    .error = sw_comm_error,
    .revoke = sw_comm_revoke,
    .split = sw_comm_split,
    .run = sw_comm_run,
    .activity = activity,
    .each_history = each_history,
    .free = free_comm,
};
