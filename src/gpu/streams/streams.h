/* Stream calls: their place among a communicator's calls, and groups of them. These functions take
 * the locks themselves. */
#ifndef SW_GPU_STREAMS_STREAMS_H
#define SW_GPU_STREAMS_STREAMS_H

#include "gpu/streams/slots.h"

#include <pthread.h>

enum { SW_STREAM_SIGNATURES = 2048 };

typedef struct sw_cpu_reducer sw_cpu_reducer;

/* sw_gpu.streams. It lasts as long as the GPU, so a hold on that keeps it. */
typedef struct sw_streams {
    sw_gpu_client client; /* first, so that the hooks' pointer is this one */
    sw_rank_group *group;
    sw_gpu *gpu;
    /* Held while calls are numbered and launched, which may wait for the GPU. It is taken before
     * the progress lock, and those of several communicators in order of address. */
    pthread_mutex_t lock;

    sw_gpu_executor executor; /* of the small slots */
    sw_gpu_slots slots;
    sw_cpu_reducer *reducer;                    /* NULL without SW_CPU_REDUCE */
    sw_header signatures[SW_STREAM_SIGNATURES]; /* by number, under the progress lock */
} sw_streams;

/* Collective, while the GPU is being attached. */
sw_status sw_streams_open(sw_rank_group *group);

/* SW_CPU_REDUCE's parts of sw_streams_open and sw_streams_finish. The caller of the first agrees on
 * its result. */
sw_status sw_cpu_reducer_open(sw_streams *streams);
sw_status sw_cpu_reducer_flush(sw_cpu_reducer *reducer, const char *name);

/* A call whose order its owner keeps, such as a MoE dispatch. */
typedef struct {
    const char *name; /* of the public function */
    sw_header signature;
    bool begins;    /* it is not the second half of a call that is in the log already */
    bool *captured; /* unless NULL, it is set to whether the kernels went into a graph */
} sw_unordered_call;

/* Put kernels that are not a collective's on `stream`, in turn with the communicator's stream
 * calls. `call` is logged, traced and counted; it is NULL for the library's own housekeeping. */
sw_status sw_streams_launch(sw_rank_group *group, const sw_unordered_call *call, void *stream,
                            const sw_launch *launches, int count);

/* Launch one communicator's grouped calls. `last`, which may be NULL, is a call to launch with
 * them. */
sw_status sw_streams_launch_group(sw_rank_group *group, sw_request *last);

#endif
