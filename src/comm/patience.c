/* How long a communicator's calls go on waiting: the timeout, and the program's interruptions. */
#include "comm/comm.h"

#include "base/numbers.h"

sw_status sw_comm_set_timeout(sw_comm *comm, uint64_t timeout_ms)
{
    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_set_timeout: comm is NULL");
    comm->fabric.timeout_ns =
        timeout_ms ? sw_min(timeout_ms, SW_LONGEST_TIMEOUT_MS) * SW_MS : comm->settings.timeout_ns;
    return SW_OK;
}

sw_status sw_comm_set_interrupt(sw_comm *comm, int (*interrupted)(void *context), void *context)
{
    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_set_interrupt: comm is NULL");
    comm->interrupted = interrupted;
    comm->interrupt_context = context;
    return SW_OK;
}

void sw_comm_offer_interrupt(sw_comm *comm)
{
    if (comm->interrupted && !sw_fabric_failed(&comm->fabric) &&
        comm->interrupted(comm->interrupt_context))
        sw_comm_revoke(comm);
}
