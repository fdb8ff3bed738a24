/* Agreeing on the outcome of a step that all ranks take. */
#include "comm/comm.h"

#include <stdio.h>
#include <unistd.h>

/* A collective cannot be taken back, so cancelling one ends its communicator. */
static sw_status finish(sw_comm *comm, sw_status status, sw_request **request,
                        sw_init_context *init)
{
    int done = 0;

    while (!status && init && init->options.cancelled && !(status = sw_test(request, &done)) &&
           !done) {
        if (init->options.cancelled(init->options.context))
            sw_comm_revoke(comm);
        usleep(200);
    }
    return status ? status : sw_wait(request);
}

sw_status sw_comm_agree(sw_comm *comm, sw_status status, const void *mine, void *all, size_t size,
                        sw_init_context *init)
{
    struct {
        int32_t status;
        char message[SW_MESSAGE_SIZE];
    } failure = { (int32_t)status };
    int32_t culprit = status ? comm->group.fabric.rank : INT32_MAX;
    sw_request *request = NULL;
    const sw_call_options later = { sizeof later, &request, .flags = SW_CALL_GROUPED };

    snprintf(failure.message, sizeof failure.message, "%s", status ? sw_last_error() : "");
    status = sw_comm_run_own(comm, SW_ALL_REDUCE, &culprit, &culprit, 1, SW_I32, SW_MIN, 0, &later);
    if ((status = finish(comm, status, &request, init)) || (culprit == INT32_MAX && !size))
        return status;
    status = culprit == INT32_MAX
                 ? sw_comm_run_own(comm, SW_ALL_GATHER, mine, all, size, SW_U8, SW_SUM, 0, &later)
                 : sw_comm_run_own(comm, SW_BROADCAST, &failure, &failure, sizeof failure, SW_U8,
                                   SW_SUM, culprit, &later);
    if ((status = finish(comm, status, &request, init)) || culprit == INT32_MAX)
        return status;
    return sw_fail(failure.status, "on rank %d: %.700s", sw_job_rank(&comm->group.fabric, culprit),
                   failure.message);
}
