/* The GPU backend as the rest of the library calls it. It has no CUDA type. Unless a function says
 * otherwise, it is called without the progress lock. */
#ifndef SW_GPU_BACKEND_H
#define SW_GPU_BACKEND_H

#include "core/group.h"

typedef struct sw_gpu sw_gpu;

/* Make the calling thread's current GPU, if it has one, the one whose nearest NICs are used. */
void sw_gpu_set_near(sw_settings *settings);

/* ---- Calls ---- */

/* Make a call that has SW_CALL_STREAM. */
sw_status sw_streams_run(sw_rank_group *group, const sw_call *call, const sw_options *opts);
sw_status sw_streams_transfer(sw_rank_group *group, const sw_transfer *transfer,
                              const sw_options *opts);

/* Launch the grouped calls of these requests' communicators, which ends them. */
void sw_streams_launch_groups(sw_request *const *requests, size_t count);

/* Launch the grouped calls, and wait until all stream calls have ended and sent their data. */
sw_status sw_streams_finish(sw_rank_group *group, const char *name);

/* Refuse device memory in a host call, and memory that a kernel cannot reach in a stream call. The
 * driver has been loaded. */
sw_status sw_check_host_memory(const char *role, const void *buffer, uint64_t size);
sw_status sw_check_gpu_memory(const char *role, const void *buffer, uint64_t size);

/* ---- Windows ---- */

/* Whose kernels may read what a NIC has written to a rank's part. The last is as the first, for
 * channels: their kernels read what an unmapped peer on the node has sent where it lies, in the
 * host staging, so that path needs no proxy. */
typedef enum { SW_READ_BY_OWNER, SW_READ_BY_DOMAIN, SW_READ_IN_PLACE } sw_gpu_readers;

/* Both are collective. */
sw_status sw_gpu_window_create(sw_rank_group *group, const sw_window_shape *shape,
                               sw_gpu_readers readers, sw_window **window);
sw_status sw_gpu_window_destroy(sw_window *window);

/* Whether it is a GPU window that has no leader itself. */
bool sw_gpu_window_can_lead(const sw_window *window);

/* ---- Progress: these are called with the lock held ---- */

/* Serve kernels, and set how soon the progress thread comes back. */
sw_status sw_gpu_advance(sw_gpu *gpu, bool *moved);

/* End every wait of its kernels, now and later. */
void sw_gpu_halt(sw_gpu *gpu);

/* Whether the proxy has made all kernels' puts, and their sources are free. True for NULL. */
bool sw_gpu_has_sent_all(const sw_gpu *gpu);

/* Fill in the fields on GPU memory and pinned memory. */
void sw_gpu_get_stats(sw_gpu *gpu, sw_comm_stats *stats);

/* ---- Ending ---- */

/* The fabric's error, or a kernel's fault that the progress thread has yet to see. */
sw_status sw_gpu_poll_error(sw_rank_group *group);

/* For a communicator that has ended: once its kernels have, call `dismantle` and drop the handle's
 * reference, perhaps on another thread. False if both are left to the caller, and no kernel runs.
 */
bool sw_gpu_reap(sw_rank_group *group, bool orderly, void (*dismantle)(sw_rank_group *group));

/* Free the GPU's state, once none of its kernels runs. */
void sw_gpu_detach(sw_rank_group *group);

#endif
