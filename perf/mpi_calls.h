/* Workloads as the MPI calls that leave the same results. */
#ifndef SW_PERF_MPI_CALLS_H
#define SW_PERF_MPI_CALLS_H

#include "contender.h"

bool mpi_reduces_type(ncclDataType_t type);
bool mpi_has_op(op_id op);
bool mpi_can_run(const workload *work);

contender mpi_contender(const workload *work, operands at);

#endif
