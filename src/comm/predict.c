/* What the cost model says of a collective that is not run. */
#include "algorithms/payload.h"
#include "comm/streams.h"

static sw_status choose_for_stream(sw_comm *comm, const sw_call *call, sw_payload payload,
                                   sw_choice *choice)
{
    sw_gpu_hold hold;
    sw_status status = sw_comm_hold_gpu(comm, "a stream call", &hold);

    if (status)
        return status;
    pthread_mutex_lock(&comm->streams->lock);
    status = sw_gpu_choose(&comm->streams->executor, call, payload, choice);
    pthread_mutex_unlock(&comm->streams->lock);
    sw_comm_release_gpu(&hold);
    return status;
}

static sw_status choose_for_host(sw_comm *comm, const sw_call *call, sw_payload payload,
                                 sw_choice *choice)
{
    sw_status status = sw_comm_enter(comm);

    if (status)
        return status;
    status = sw_select_for(comm->executor.selector, payload, call->collective, call->root,
                           call->size, choice);
    sw_comm_leave(comm, SW_OK);
    return status;
}

sw_status sw_comm_predict(sw_comm *comm, const sw_call *call, const sw_manner *manner)
{
    sw_choice choice;

    if (!manner->predicted_ns)
        return SW_OK;
    sw_payload payload =
        sw_payload_of(&comm->settings, comm->topology.node_count, call->type, call->op);
    sw_status status = manner->flags & SW_CALL_STREAM
                           ? choose_for_stream(comm, call, payload, &choice)
                           : choose_for_host(comm, call, payload, &choice);
    if (!status)
        *manner->predicted_ns = choice.predicted_ns;
    return status;
}
