/* GPUs: a communicator's GPU, its memory and its windows. Include <switchyard.h>, not this file.
 *
 * It needs no CUDA header. A `stream` is a CUstream or cudaStream_t, and a `context` a CUcontext.
 * Kernels use windows through <switchyard/device.cuh>.
 */
#ifndef SWITCHYARD_GPU_H
#define SWITCHYARD_GPU_H

#include "window.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t size;
    void *context; /* the default is the calling thread's current one */
} sw_gpu_options;

/* Collective. Give each rank its GPU, which stream calls and GPU windows need. Ranks may share one.
 * If any rank cannot, all get an error, and the communicator stays usable for host calls. If the
 * rank is attached to this context already, it does nothing.
 *
 * A child of the communicator keeps each rank's GPU. Ranks without one that join through
 * sw_comm_grow or sw_comm_merge use their current context.
 *
 * Attaching and making windows may wait for all work in the context, as cudaMalloc may. Destroying
 * a window or the communicator waits for the communicator's own kernels, and may leave the freeing
 * to a background thread. An abort stops those kernels, and gives them 2 s to return. Do none of
 * these while a stream is captured.
 *
 * Destroying waits for all work in the context only if:
 * - sw_window_device_handle has been called;
 * - a window that is not retired maps another process's cudaMalloc memory;
 * - calls were captured with SW_GRAPH_MIXING=0; or
 * - puts and waits were captured in more than about 250 graphs. */
SW_API sw_status sw_comm_attach_gpu(sw_comm *comm, const sw_gpu_options *options);

/* Stream calls pass their data through slots. Attaching maps small ones, on which any call can run:
 * 14 MiB of GPU memory, with up to 512 ranks. Large calls are faster on large slots, and give the
 * same bits there.
 *
 * The first large call maps those, if every rank makes one in time. It waits up to SW_GPU_GROW_WAIT
 * for earlier work on its stream and for the library's kernels in its context, and as long again
 * for its peers. If that fails, or a rank is short of memory, it runs on the small slots, and the
 * ranks try again at the 2nd, 4th, 16th, 64th such call, and so on. Ranks that share a context do
 * not try. A captured collective keeps the slots that it was captured on. While the ranks meet,
 * other threads' calls on the communicator wait. Once the process has made GPU tiles, taken a
 * window's device handle or passed sw_moe_rows.ready, the call waits for all work in the context,
 * which would spoil another thread's capture, and a captured call maps nothing.
 *
 * A large send to a peer that the GPU reaches by "nvlink" needs no call of any other rank. It
 * allocates slots for just that peer, and waits up to SW_GPU_GROW_WAIT for a thread of the peer's
 * to map them. Until they are there, messages use the small slots. Graphs use them whenever they
 * were captured, but with SW_GRAPH_MIXING=0 it takes a send outside a capture to bring them into
 * use.
 *
 * This call maps all large slots now, as SW_GPU_ON_DEMAND=0 does when attaching. Use it where ranks
 * share a context, or for a pipeline whose stages are not connected by "nvlink". Messages move to
 * those slots only if all that were sent have been received.
 *
 * This and the next two are collective, and must not be called during a capture. They wait for the
 * communicator's kernels, and may wait for all work in the context. Without a GPU they do nothing.
 * If a rank is short of memory, all get an error, and the communicator stays usable. */
SW_API sw_status sw_comm_reserve_slots(sw_comm *comm);

/* Free the large slots and their mappings in peers, but keep their addresses, so that graphs are
 * valid again after sw_comm_resume. The small slots stay, as do windows and MoE buffers. Memory is
 * freed as when a window is destroyed.
 *
 * Until the resume, calls run on the small slots. Replaying a collective that was captured on large
 * ones ends the communicator with SW_ERR_USAGE. Suspending again does nothing.
 *
 * Errors: SW_ERR_UNSUPPORTED if some rank has no VMM. SW_ERR_USAGE if a message that was sent on a
 *         stream lies unreceived in a large slot. Nothing has changed after either. */
SW_API sw_status sw_comm_suspend(sw_comm *comm);

/* Map again what sw_comm_suspend has freed, if anything. After an error it is still suspended.
 * Slots for one peer that cannot be had again are no error: its messages use the small ones. */
SW_API sw_status sw_comm_resume(sw_comm *comm);

/* The CUDA ordinal of this rank's GPU, or -1. */
SW_API int sw_comm_gpu(const sw_comm *comm);

/* The lowest rank of `rank`'s domain, whose GPUs all map each other's memory. -1 for a bad rank, or
 * without a GPU. */
SW_API int sw_comm_gpu_domain(const sw_comm *comm, int rank);

/* How this rank's kernels reach `peer`: "self", "nvlink" (loads and stores, which PCIe may also
 * carry), "gpudirect" (a NIC reads and writes GPU memory) or "staged" (through pinned host memory).
 * NULL for a bad rank, or without a GPU. */
SW_API const char *sw_comm_gpu_path(const sw_comm *comm, int peer);

/* Allocate zeroed memory on the current context's GPU, of the kind that peers, NICs and NVSwitch
 * can all use once it is registered as a window. Size 0 gives NULL. */
SW_API sw_status sw_gpu_mem_alloc(void **pointer, size_t size);

/* Free it, once no kernel or window uses it. It needs no current context. NULL succeeds. */
SW_API sw_status sw_gpu_mem_free(void *pointer);

typedef struct sw_registration sw_registration;

/* Register GPU memory, so that stream calls on buffers within it need no staging copy: peers that
 * the GPU reaches by "nvlink" then access it directly. It is not collective. Each rank registers
 * what it likes, at any time, and ranges may overlap. Size 0 gives NULL.
 *
 * Peers can map a range that lies within one allocation of sw_gpu_mem_alloc, of cudaMalloc, or of
 * cuMemCreate with a shareable handle. Any other memory that a stream call accepts may be
 * registered too, and is staged as before; SW_DEBUG=info says so. Captured calls stage memory from
 * cuMemCreate, since a graph would not notice other memory being mapped in its place. They do not
 * if it is a window's, unless SW_GRAPH_MIXING is 0.
 *
 * Threads of the library map it for the peers, whatever those are doing. This waits for them for up
 * to 10 s, and calls are staged until they have. Deregister the memory before you free it. */
SW_API sw_status sw_comm_register(sw_comm *comm, void *buffer, size_t size,
                                  sw_registration **registration);

/* End a registration. Calls that are on their streams already still use it, and graphs that are
 * replayed later stage the buffer. Once those calls have ended the memory may be freed.
 *
 * Peers unmap it then. This waits for that for up to 2 s, and leaves the rest to the background. A
 * peer can unmap memory from cudaMalloc only when its context is idle. After calls were captured
 * with SW_GRAPH_MIXING=0, this first waits for all work in the context.
 *
 * It succeeds on a communicator that has failed, whose peers unmap when they end it. A peer's
 * kernel that was running at the failure may write to that call's recv buffer until it ends.
 * Ending a communicator ends its registrations. NULL succeeds. */
SW_API sw_status sw_comm_deregister(sw_comm *comm, sw_registration *registration);

/* The address through which `multimem` instructions reach the parts of all ranks that share an
 * NVSwitch with this one, over the size of the smallest. NULL unless SW_WINDOW_MULTICAST was given
 * and all of them can: that takes sm_90 or later, a GPU for each rank, and parts at equal offsets
 * in allocations of the library's or of cuMemCreate. */
SW_API void *sw_window_multicast_pointer(const sw_window *window);

typedef struct {
    size_t size;
    int first, count;    /* a range of ranks in this one's domain */
    size_t scratch_size; /* of device memory in which the caller can describe it to kernels */
    /* The results, valid as long as the window. Rank first + i's part is at base + i * stride. */
    char *base;
    size_t stride; /* a multiple of 4 GiB */
    void *scratch;
} sw_flat_window;

/* Map parts of a GPU window a second time, at equal distances, as kernels written for NCCL's
 * windows expect. `base` is NULL unless they lie at equal offsets in allocations of the library's
 * or of cuMemCreate. It needs no peer, may wait for all work in the context, and works once a
 * window. */
SW_API sw_status sw_window_map_flat(sw_window *window, sw_flat_window *flat);

/* Deregister a GPU window's memory on this rank, so that it may be freed before sw_window_destroy.
 * No rank may use the window afterwards, and puts that no wait has covered may be dropped. It waits
 * for no peer and no kernel, and works on a communicator that has failed. Each peer unmaps the
 * memory in the background once it has retired the window too, unless either rank has called
 * sw_window_device_handle or captured with SW_GRAPH_MIXING=0. */
SW_API sw_status sw_window_retire(sw_window *window);

typedef struct sw_device_window sw_device_window;

/* The layout that device.cuh is compiled for. */
#define SW_DEVICE_VERSION 1

SW_API sw_status sw_window_device_handle_for(sw_window *window, int version,
                                             sw_device_window **handle);

/* What a kernel needs to use a GPU window: a pointer to device memory, valid as long as the window.
 * Destroying the window then waits for all work in the context, since any kernel might use it. If
 * the library does not support the program's version of device.cuh, this gives
 * SW_ERR_UNSUPPORTED. */
static inline sw_status sw_window_device_handle(sw_window *window, sw_device_window **handle)
{
    return sw_window_device_handle_for(window, SW_DEVICE_VERSION, handle);
}

/* sw_put, sw_signal, sw_put_signal and sw_signal_wait for a GPU window, in stream order. They
 * return at once, and may be captured in a graph. `source` is memory that the GPU can read; later
 * work on the stream may reuse it. If the communicator fails, the work ends early, and
 * sw_comm_error says why. */
SW_API sw_status sw_put_on_stream(sw_window *window, int peer, size_t offset, const void *source,
                                  size_t size, uint32_t index, void *stream);
SW_API sw_status sw_signal_on_stream(sw_window *window, int peer, uint32_t index, void *stream);
SW_API sw_status sw_put_signal_on_stream(sw_window *window, int peer, size_t offset,
                                         const void *source, size_t size, uint32_t index,
                                         void *stream);
SW_API sw_status sw_signal_wait_on_stream(sw_window *window, int source, uint32_t index,
                                          uint64_t value, void *stream);

/* Wait for `count` signals beyond those that earlier calls of this function have waited for. The
 * total is kept on the GPU, so each replay of a graph waits for new ones. */
SW_API sw_status sw_signal_take_on_stream(sw_window *window, int source, uint32_t index,
                                          uint64_t count, void *stream);

/* The address of a symbol of the CUDA driver, such as "cuCtxGetCurrent", for a program that is not
 * linked with it. The first call loads the driver, but does not initialise it. NULL if there is no
 * driver or no such symbol; sw_last_error says which. Any thread may call it. */
SW_API void *sw_gpu_driver_symbol(const char *name);

#ifdef __cplusplus
}
#endif

#endif
