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
    int rank, ranks;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (rank == 0)
        must(sw_unique_id_create(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    must(sw_comm_init(&comm, &id, rank, ranks, NULL));
    return comm;
}

#endif
