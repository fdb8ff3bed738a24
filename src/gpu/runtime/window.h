/* What one rank holds for a GPU window. gpu/windows/create.c takes the steps together with its
 * peers. The GPU's context is current, and no lock is held, unless a function says otherwise. */
#ifndef SW_GPU_RUNTIME_WINDOW_H
#define SW_GPU_RUNTIME_WINDOW_H

#include "base/queue.h"
#include "gpu/memory/flat.h"
#include "gpu/memory/multicast.h"
#include "gpu/memory/pinned.h"
#include "gpu/runtime/views.h"

typedef struct {
    sw_gpu_path out, in; /* they differ where only one of the two parts can be mapped */
    sw_gpu_memory control, data;
    sw_pinned host_data, host_signals; /* of its host staging, where kernels write to that */
    bool retired;                      /* its calls have finished with its part */
    sw_queue kept; /* of sw_device_completion, for which its completion queue has no room */
} sw_gpu_window_peer;

typedef struct sw_gpu_window_state {
    uint64_t serial; /* from 1, the same on all ranks, and unlike its id never used again */
    bool unused;     /* it is retired, and this rank's kernels have finished with it */
    uint32_t signal_count;
    /* The signals, then the counters, the peers and the handle. */
    sw_gpu_memory control;
    sw_gpu_memory data; /* empty if it is registered */
    bool registered;
    atomic_bool handed_out; /* the program has its device handle */
    sw_multicast multicast;
    sw_mapped_range *range; /* this rank's part, for calls on buffers in it; or NULL */
    sw_flat flat;           /* these two are sw_window_map_flat's */
    CUdeviceptr scratch;
    /* Host windows. The first is the caller's handle, and is empty unless some peer's way in is
     * staged. The second is the GPU's memory as the NIC sees it, or NULL. */
    sw_window *host_staging, *direct;
    sw_segment segments[2]; /* theirs once they are closed, until those are no longer pinned */
    sw_pinned host_staging_data, host_staging_signals, completion_queues, direct_signals;
    sw_gpu_window_peer peers[];
} sw_gpu_window_state;

/* Make or check this rank's part. On failure too, the caller frees *window unless it is NULL. */
sw_status sw_gpu_window_open(sw_gpu *gpu, const sw_window_shape *shape, sw_gpu_window **window);

bool sw_gpu_window_has_source_by(const sw_gpu *gpu, const sw_gpu_window *window, sw_gpu_path path);

/* With the lock held: map for kernels the host staging of the unmapped peers on the node. */
sw_status sw_gpu_window_share_host(const sw_gpu *gpu, sw_gpu_window *window);

/* With the paths, mappings and host windows in place: pin what kernels read, and fill in the
 * handle. */
sw_status sw_gpu_window_describe(sw_gpu *gpu, sw_gpu_window *window);

/* With the lock held: let the proxy serve it, or no longer. The latter may be repeated. */
void sw_gpu_window_list(sw_gpu *gpu, sw_gpu_window *window);
void sw_gpu_window_unlist(sw_gpu *gpu, sw_gpu_window *window);

/* With the lock held: empty the completions that would write to its memory, and all later ones. */
void sw_gpu_window_retire(sw_gpu *gpu, sw_gpu_window *window);

/* The window whose completion queue and queue hold the completions of this one's puts from `peer`.
 */
static inline sw_gpu_window_state *sw_gpu_window_keeper(const sw_gpu_window *window, int peer)
{
    const sw_gpu_window *leader = window->leader;

    return leader && leader->state->peers[peer].in == SW_PATH_STAGED ? leader->state
                                                                     : window->state;
}

/* Once it is unlisted: copy in the puts that no kernel has waited for. */
sw_status sw_gpu_window_settle(sw_gpu *gpu, sw_gpu_window *window);

/* Whether its end has to wait for all work in the context. The program's own kernels cannot be told
 * from others. And a peer may free its memory from cudaMalloc only after ours has been unmapped,
 * which the driver does not do before then. */
bool sw_gpu_window_needs_idle_context(const sw_gpu *gpu, const sw_gpu_window *window);

/* Once the host windows are closed: let go of their memory, and of peers'. */
void sw_gpu_window_unmap(sw_gpu *gpu, sw_gpu_window *window);
void sw_gpu_window_free(sw_gpu *gpu, sw_gpu_window *window);

#endif
