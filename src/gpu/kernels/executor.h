/* The CUDA executor: puts a collective's plan, or a group of messages, on a stream. Its functions
 * are called as those of launch.h are, between sw_launch_begin and sw_launch_end. */
#ifndef SW_GPU_KERNELS_EXECUTOR_H
#define SW_GPU_KERNELS_EXECUTOR_H

#include "core/transfer.h"
#include "gpu/kernels/compile.h"
#include "gpu/kernels/select.h"

/* A collective that is about to be launched. */
struct sw_gpu_job {
    const sw_call *call;
    sw_header signature; /* kernels wait as SW_GPU_WAIT_CALL, and fail as SW_GPU_CALLS_DIFFER */
    void *stream;
    unsigned max_blocks; /* the launcher's, or fewer in a group; it may differ by rank */
    sw_chunks cuts;      /* zeroed, or from sw_gpu_keep_cuts */
    /* sw_gpu_run_collective fills these in. */
    void *const *functions;  /* of the selected kernel */
    const sw_choice *choice; /* its plan, if it runs one */
};

enum { SW_GPU_PROGRAM_BUCKETS = 64 };

struct sw_gpu_executor {
    sw_gpu *gpu;
    sw_gpu_selector selector;
    sw_gpu_staging staging;
    sw_tuned_area tuned;
    void *functions[SW_GPU_MAX_KERNELS][SW_GPU_MAX_FUNCTIONS];
    sw_gpu_program *programs[SW_GPU_PROGRAM_BUCKETS];
    sw_gpu_workspace workspace; /* for any kernel's launch */
    /* Set by the CPU reducer, if the machine has one. */
    sw_choice offload;
    unsigned offload_stripes;
};

/* `executor` is zeroed, and the caller gives it its slots. The context is current, and no lock is
 * held. Free it whatever the result. */
sw_status sw_gpu_executor_init(sw_gpu_executor *executor, sw_gpu *gpu,
                               const sw_gpu_machine *machine);
void sw_gpu_executor_free(sw_gpu_executor *executor);

/* Launch the kernel that the executor's selector has chosen. */
sw_status sw_gpu_run_collective(sw_gpu_executor *executor, const sw_gpu_job *job,
                                const sw_gpu_choice *choice);

/* The order of a sum may depend on the block that an element falls in. So have the job cut its
 * blocks as `choice` would on the `large` slots, though it runs that plan on smaller ones. */
sw_status sw_gpu_keep_cuts(const sw_gpu_staging *large, const sw_choice *choice, sw_gpu_job *job);

/* For a kernel that runs job->choice: fill in its parameter, and all of `launch` but the function
 * and the parameter. */
sw_status sw_gpu_prepare(sw_gpu_executor *executor, const sw_gpu_job *job,
                         sw_gpu_plan_call *parameter, sw_launch *launch);

/* The chunks that sw_gpu_prepare cuts. Any thread may ask. */
sw_status sw_gpu_cut(const sw_gpu_staging *staging, const sw_call *call, const sw_choice *choice,
                     sw_chunks *chunks);

/* Allocate what a group of so many messages needs, so that launching it does not. */
sw_status sw_gpu_reserve_messages(sw_gpu_staging *staging, size_t count);

/* Where its receiver may read it in place. Zeroed if it is staged. */
sw_gpu_view sw_gpu_view_of_send(sw_gpu *gpu, const sw_transfer *send);

/* All of them advance together. Those with one peer and direction keep their order. */
sw_status sw_gpu_run_messages(sw_gpu *gpu, sw_gpu_staging *staging,
                              const sw_transfer *const *transfers, size_t count, void *stream,
                              unsigned max_blocks);

#endif
