/* sw-perf put: the primitive itself, from rank 0 to rank 1, through the native API. */
#ifndef SW_PERF_PUT_H
#define SW_PERF_PUT_H

#include "options.h"

/* Collective over two ranks. Prints the table, and returns the exit status. */
int put_run(const options *opts);

#endif
