/* sw-perf moe: dispatch and combine through the native API, beside MPI_Alltoallv. */
#ifndef SW_PERF_MOE_H
#define SW_PERF_MOE_H

#include "options.h"

bool moe_fits(options *opts, int ranks);

/* Collective. Prints the table, and returns the exit status. */
int moe_run(const options *opts);

#endif
