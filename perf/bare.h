/* The bare loop: a two-rank fp32 sum that moves its bytes and does nothing else. It has no plan,
 * signature, lock, timeout or NaN rule, so it shows how near the library is to the machine's
 * limit. */
#ifndef SW_PERF_BARE_H
#define SW_PERF_BARE_H

#include "contender.h"

typedef struct bare_link bare_link;

/* Collective, for two ranks on one machine: through shared memory, or else over loopback TCP. */
bare_link *bare_open(bool over_tcp);
void bare_close(bare_link *link);

contender bare_contender(bare_link *link, const workload *work, operands at);

#endif
