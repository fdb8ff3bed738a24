/* Launching a communicator's kernels: one call after another whatever their streams, also in and
 * between graphs, and on no more SMs than the cap allows.
 *
 * So a kernel may keep its sequence numbers in device memory and reuse its staging. Nothing here
 * waits for the GPU, and all of it may be called during a capture. The GPU's context is current,
 * and the caller holds the communicator's stream lock but not the progress lock. sw_streams_launch
 * in gpu/streams/streams.h sees to all that, with sw_cuda_enter_to_launch.
 */
#ifndef SW_GPU_RUNTIME_LAUNCH_H
#define SW_GPU_RUNTIME_LAUNCH_H

#include "gpu/runtime/replays.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct sw_launcher sw_launcher;

typedef struct {
    void *function; /* a CUfunction, looked up before any kernel could be waiting */
    unsigned blocks, threads;
    unsigned shared_size;   /* dynamic shared memory */
    const void *parameters; /* the kernel's one struct; it is copied */
} sw_launch;

/* `mixing` is SW_GRAPH_MIXING. */
sw_status sw_launcher_create(sw_launcher **launcher, const sw_replays *replays, unsigned max_blocks,
                             bool mixing);

/* NULL is ignored. */
void sw_launcher_free(sw_launcher *launcher);

/* The most blocks of a kernel that waits for peers: SW_MAX_SMS, or fewer where ranks share a GPU,
 * so that one block on each SM keeps all their kernels resident. It is the same on all ranks, and
 * may be read at any time. */
unsigned sw_launcher_max_blocks(const sw_launcher *launcher);

/* CUDA_ERROR_NOT_READY until all calls have ended, also in the graphs that have been launched. That
 * holds only if it sees all, which with SW_GRAPH_MIXING=0 ends at the first capture. These two need
 * no lock. */
CUresult sw_launcher_query(const sw_launcher *launcher);
bool sw_launcher_sees_all(const sw_launcher *launcher);

/* Have `stream` wait for the communicator's previous call. Here and at the end, `capture` is what
 * sw_launch_capture_of gives for it, or for a stream that it follows. */
sw_status sw_launch_begin(sw_launcher *launcher, void *stream, uint64_t capture);

sw_status sw_launch_kernel(void *stream, const sw_launch *launch);

/* Make all that is on `stream` the previous call. */
sw_status sw_launch_end(sw_launcher *launcher, void *stream, uint64_t capture);

/* After that: a capture's replays are to report `calls` more. The next collective before them was
 * call `number`. */
sw_status sw_launch_count(sw_launcher *launcher, uint64_t capture, uint64_t calls, uint64_t number);

/* Have `stream` wait for all that is on `other`. */
sw_status sw_launch_follow(sw_launcher *launcher, void *stream, void *other);

/* The capture that `stream` is in, or 0. */
sw_status sw_launch_capture_of(void *stream, uint64_t *capture);

/* Stream `index`, 0 or 1, of the launcher's own. It is for work that must run beside other work,
 * and must be joined again. Those that get captured are kept apart. */
sw_status sw_launch_side_stream(sw_launcher *launcher, bool captured, int index, void **stream);

#endif
