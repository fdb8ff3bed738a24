/* The baseline of sw-perf moe: permute, MPI_Alltoallv and permute, and the same way back. */
#ifndef SW_PERF_MOE_MPI_H
#define SW_PERF_MOE_MPI_H

#include "moe_batch.h"

typedef struct moe_mpi moe_mpi;

/* All its memory is allocated and touched here. */
moe_mpi *moe_mpi_new(const moe_batch *batch);
void moe_mpi_free(moe_mpi *self);

/* Collective. The rows have the layout of SW_MOE_PACKED. */
void moe_mpi_dispatch(moe_mpi *self, const moe_results *results);
void moe_mpi_combine(moe_mpi *self, const moe_results *results);

#endif
