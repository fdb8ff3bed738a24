/* sw-perf overlap: how much communication hides behind compute, with two batches and with tiles. */
#ifndef SW_PERF_OVERLAP_H
#define SW_PERF_OVERLAP_H

#include "options.h"

/* Collective. Prints the table, and returns the exit status. */
int overlap_run(const options *opts);

#endif
