/* The staging of stream calls: its shape, and the handing of lists to its kernels. */
#ifndef SW_GPU_RUNTIME_STAGING_H
#define SW_GPU_RUNTIME_STAGING_H

#include "gpu/device/program.h"
#include "gpu/runtime/gpu.h"
#include "gpu/runtime/launch.h"
#include "gpu/runtime/workspace.h"

/* It follows from what all ranks know, so it is the same on all. */
typedef struct {
    unsigned stripes, depth;
    uint64_t incoming, copied; /* channels with slots here, and those with a sender's copy */
    uint64_t slot_size;
    uint64_t send_copy_shift, scratch_at, ends_at, overflow_at, overflow_size;
    uint64_t window_size, signal_count;
} sw_gpu_staging_shape;

/* Fit the slots into `budget` bytes, unless that would make them smaller than 4 KiB. */
sw_gpu_staging_shape sw_gpu_staging_shape_for(int size, bool without_proxy, unsigned max_blocks,
                                              uint64_t budget);

/* The same channels with fewer and smaller slots, in a window of at most `room` bytes, unless that
 * would make them smaller than 1 KiB. */
sw_gpu_staging_shape sw_gpu_staging_shape_within(sw_gpu_staging_shape shape, int size,
                                                 uint64_t room);

/* The shape for plans between nodes, with at least 4 MiB in a channel if there are enough blocks.
 * It is for no peers yet. */
sw_gpu_staging_shape sw_gpu_network_shape(unsigned max_blocks);

/* The same slots, for the plans' channels with so many peers, `copied` of them beyond NVLink. */
sw_gpu_staging_shape sw_gpu_staging_shape_with(sw_gpu_staging_shape shape, int size, int peers,
                                               int copied);

/* A plan and a group of messages may run side by side, so each kind has its own overflow buffer. */
typedef enum { SW_ARGS_OF_PLANS, SW_ARGS_OF_MESSAGES } sw_gpu_args_kind;

typedef struct {
    sw_gpu_staging_shape shape;
    sw_gpu_channels device;
    int ranks;
    int job_rank; /* this rank's, for errors */
    char *overflows;
    uint32_t *places; /* NULL, or the host's copy of sw_gpu_channels.places, which this frees */
    sw_gpu_workspace large_overflows[2]; /* by kind, for what does not fit its overflow buffer */
    void *plan_kernel, *message_kernel, *fragment_kernel, *ends_kernel;
    /* Of the large slots, where messages may go instead; NULL if there are none. */
    const sw_gpu_staging_shape *large_shape;
    const sw_gpu_channels *large_channels;
    sw_gpu_pair *pairs;     /* in device memory */
    uint16_t *pair_numbers; /* NULL, or sw_gpu_message.pair by rank; this frees it */
} sw_gpu_staging;

/* The context is current, and the progress lock is not held, as for the next two. */
sw_status sw_gpu_staging_init(sw_gpu_staging *staging, const sw_gpu *gpu,
                              sw_gpu_staging_shape shape);

/* Start the channels in a new GPU window of that shape, whose part on this rank is at `base`. */
sw_status sw_gpu_staging_start(sw_gpu_staging *staging, const sw_gpu *gpu, sw_device_window *window,
                               char *base);

/* The slots that this rank's messages have filled, less those that it has released, modulo 2^64.
 * None of its kernels runs. */
sw_status sw_gpu_message_balance(const sw_gpu_staging *staging, uint64_t *balance);

/* Find room for lists of `size` bytes, which may allocate. */
sw_status sw_gpu_reserve_args(sw_gpu_staging *staging, sw_gpu_args_kind kind, uint64_t size,
                              char **overflow);
void sw_gpu_staging_free(sw_gpu_staging *staging);

/* Have the next kernel on `stream` find `size` bytes, a multiple of 8, in `args`. Everything
 * travels in kernels' parameters, so a graph keeps it and nothing has to outlive the call. */
sw_status sw_gpu_write_args(sw_gpu_staging *staging, sw_gpu_args_kind kind, void *stream,
                            const void *bytes, uint64_t size, sw_gpu_args *args);

/* The chunk size that spreads `size` bytes over the stripes, given the largest that fits a slot. */
uint64_t sw_gpu_chunk_size(const sw_gpu_staging_shape *shape, uint64_t size, uint64_t limit);

/* Enough threads for a batch of `moves` moves of `size` bytes each. */
unsigned sw_gpu_threads_for(uint64_t moves, uint64_t size);

#endif
