/* Workloads as the MPI calls that leave the same results. */
#ifndef SW_PERF_MPI_CALLS_H
#define SW_PERF_MPI_CALLS_H

#include "contender.h"

static inline bool mpi_reduces_type(ncclDataType_t type)
{
    return types[type].exponent_bits == 0 || types[type].size >= sizeof(float);
}

static inline bool mpi_has_op(op_id op)
{
    return op <= OP_MIN;
}

static inline bool mpi_can_run(const workload *work)
{
    return !collectives[work->collective].reduces ||
           (mpi_reduces_type(work->type) && mpi_has_op(work->op));
}

contender mpi_contender(const workload *work, operands at);

#endif
