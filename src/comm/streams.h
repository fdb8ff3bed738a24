/* Stream calls: their place among a communicator's calls, and groups of them. These functions take
 * the lock themselves. */
#ifndef SW_COMM_STREAMS_H
#define SW_COMM_STREAMS_H

#include "comm/comm.h"
#include "cuda/launch.h"

/* The communicator's launcher, or an error that names the call if it has no GPU. */
sw_status sw_comm_launcher(sw_comm *comm, const char *name, sw_launcher **launcher);

/* Put kernels that are not a plan's on `stream`, as the communicator's next stream call. If `call`
 * is set, it goes into the journal, where ranks that disagree on it are found. */
sw_status sw_comm_launch(sw_comm *comm, const sw_call *call, void *stream,
                         const sw_launch *launches, int count);

#endif
