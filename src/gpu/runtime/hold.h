/* Keeping a communicator's GPU while a call uses it, and waiting for its kernels before it is
 * freed. None of these is called with the progress lock. */
#ifndef SW_GPU_RUNTIME_HOLD_H
#define SW_GPU_RUNTIME_HOLD_H

#include "gpu/runtime/gpu.h"

/* ---- Holding ---- */

/* While a call holds the GPU, its context is current, and an abort on another thread frees neither
 * it nor the communicator's windows. The communicator may have failed. */
typedef struct {
    sw_rank_group *group;
    sw_gpu *gpu;
    sw_cuda_scope scope;
} sw_gpu_hold;

/* `name` is the call's, for the message if there is no GPU. Release only what was held. */
sw_status sw_hold_gpu(sw_rank_group *group, const char *name, sw_gpu_hold *hold);
void sw_release_gpu(sw_gpu_hold *hold);

/* The same with sw_cuda_enter_to_launch. */
sw_status sw_hold_gpu_to_launch(sw_rank_group *group, const char *name, sw_gpu_hold *hold);

/* Keep whatever GPU the group has or gets, or fail if it has ended. Unpin it whatever the result.
 */
sw_status sw_gpu_count_holder(sw_rank_group *group);

/* Holding and releasing without the context, for a caller that holds many GPUs at once. */
sw_status sw_pin_gpu(sw_rank_group *group, const char *name, sw_gpu **gpu);
void sw_unpin_gpu(sw_rank_group *group);

/* Wait until no call holds the GPU of a communicator that has ended. */
void sw_gpu_await_holders(sw_rank_group *group);

/* ---- Draining: the GPU is held, or is known to stay ---- */

/* CUDA_ERROR_NOT_READY while a kernel that the library has launched for it has not ended. */
CUresult sw_gpu_query(sw_gpu *gpu);

/* Whether that covers every graph. */
bool sw_gpu_sees_all_kernels(const sw_gpu *gpu);

/* As sw_gpu_window_needs_idle_context, for the whole communicator. */
bool sw_gpu_needs_idle_context(sw_gpu *gpu);

/* Wait for the communicator's kernels, and until the proxy has made their puts. It waits for other
 * work only with `whole_context`, or where it cannot tell which is which. */
sw_status sw_gpu_drain(const sw_gpu_hold *hold, const char *name, bool whole_context);

/* ---- Freeing later ---- */

/* From when a communicator has its GPU for good, to when that is closed. */
void sw_reaper_add(sw_gpu *gpu);
void sw_reaper_remove(sw_gpu *gpu);

/* Call `release`, which may free GPU memory, once the work that is now in the context has ended and
 * earlier ones of the communicator have run. The context is then current, and `gpu` still there. If
 * that would mean waiting for a communicator's kernels, or for long, this returns first. */
void sw_gpu_release_later(const sw_gpu_hold *hold, void (*release)(sw_gpu *gpu, void *object),
                          void *object);

/* Remove a client, and close it in that way. A communicator that has ended closes its clients
 * itself, but may still be waiting for kernels. So the client can outlive this call either way. */
void sw_gpu_close_client(sw_rank_group *group, sw_gpu_client *client);

/* Whether a kernel of any communicator runs in the context, or waits to. It waits for nothing, and
 * spoils no capture. */
bool sw_reaper_context_is_busy(CUcontext context);

/* Start to wait for the work that is now in the context. The result is for the second function. */
uint64_t sw_reaper_synchronize(const sw_gpu_hold *hold);
bool sw_reaper_is_done(uint64_t number);

#endif
