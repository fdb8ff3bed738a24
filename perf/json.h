/* Results as JSON, in the format that docs/benchmark.md describes. */
#ifndef SW_PERF_JSON_H
#define SW_PERF_JSON_H

#include "results.h"

/* False with errno set. */
bool json_write(const char *path, const job *j, const results *all);

#endif
