/* Launching a communicator's kernels: one call after another whatever their streams, also in and
 * between graphs, and on no more SMs than the cap allows.
 *
 * So a kernel may keep its sequence numbers in device memory and reuse its staging. Nothing here
 * waits for the GPU or allocates, and all of it may be called during a capture. The caller holds
 * the site's lock; sw_comm_launch in comm/streams.h takes it and does the rest for one kernel.
 */
#ifndef SW_CUDA_LAUNCH_H
#define SW_CUDA_LAUNCH_H

#include "base/status.h"

#include <stdint.h>

typedef struct sw_launcher sw_launcher;

typedef struct {
    void *function; /* a CUfunction, looked up before any kernel could be waiting */
    unsigned blocks, threads;
    unsigned shared_size;   /* dynamic shared memory */
    const void *parameters; /* the kernel's one struct; it is copied */
} sw_launch;

/* The most blocks of a kernel that waits for peers: SW_MAX_SMS, or fewer where ranks share a GPU,
 * so that one block on each SM keeps all their kernels resident. It is the same on all ranks. */
unsigned sw_launcher_max_blocks(const sw_launcher *launcher);

/* Make the GPU's context current, and have `stream` wait for the communicator's previous call.
 * Unless it fails, sw_launch_end must follow. */
sw_status sw_launch_begin(sw_launcher *launcher, void *stream);

/* Any number of times in between. */
sw_status sw_launch_kernel(sw_launcher *launcher, void *stream, const sw_launch *launch);

/* Make all that is on `stream` the previous call, and restore the thread's context. Returns
 * `status` if that is an error. */
sw_status sw_launch_end(sw_launcher *launcher, void *stream, sw_status status);

#endif
