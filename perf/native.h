/* For the parts of sw-perf that use the native API. */
#ifndef SW_PERF_NATIVE_H
#define SW_PERF_NATIVE_H

#include "job.h"

#include <switchyard.h>

static inline void must(sw_status status)
{
    if (status)
        die("%s", sw_last_error());
}

/* Collective: a communicator of all ranks. */
static inline sw_comm *connect_natively(void)
{
    sw_unique_id id;
    sw_comm *comm;

    if (team_rank() == 0)
        must(sw_unique_id_create(&id));
    team_broadcast(&id, sizeof id);
    must(sw_comm_init(&comm, &id, team_rank(), team_size(), NULL));
    return comm;
}

#endif
