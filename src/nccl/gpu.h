/* What the library itself asks of CUDA: whether there is a GPU, which one, and whose a pointer is.
 */
#ifndef SW_NCCL_GPU_H
#define SW_NCCL_GPU_H

#include "shim.h"

/* A rank's GPU. */
typedef struct {
    int device;
    void *context; /* NULL where the process has no GPU */
} shim_gpu;

/* Load and start the driver, and give the number of GPUs. With none, `why` gets the reason. */
int shim_gpu_count(char why[SHIM_MESSAGE_SIZE]);

/* These two need a GPU. The current one is what CUDA's runtime would use on this thread. They leave
 * the context NULL if they fail. */
ncclResult_t shim_gpu_current(const char *caller, shim_gpu *gpu);
ncclResult_t shim_gpu_primary(const char *caller, int device, shim_gpu *gpu);

/* In between, the context is this thread's, and no graph capture forbids a call. Without a context
 * they do nothing. */
typedef struct {
    bool entered;
    unsigned capture_mode;
} shim_gpu_scope;

shim_gpu_scope shim_gpu_enter(const shim_gpu *gpu);
void shim_gpu_leave(shim_gpu_scope *scope);

/* Managed memory counts as the device's. */
typedef enum { SHIM_PAGEABLE, SHIM_PINNED, SHIM_DEVICE } shim_memory_kind;

/* All memory is pageable until shim_gpu_count has found a GPU. */
shim_memory_kind shim_memory_kind_of(const void *pointer);

/* The rest needs a context. */
ncclResult_t shim_gpu_record(const char *caller, const shim_gpu *gpu, cudaEvent_t event,
                             cudaStream_t stream);
ncclResult_t shim_gpu_new_stream(const char *caller, const shim_gpu *gpu, cudaStream_t *stream);
void shim_gpu_free_stream(const shim_gpu *gpu, cudaStream_t stream);

/* ncclInProgress while the stream has work. */
ncclResult_t shim_gpu_query(const char *caller, const shim_gpu *gpu, cudaStream_t stream);

/* Copy to device memory, and wait for that but for no other stream. */
ncclResult_t shim_gpu_write(const char *caller, const shim_gpu *gpu, void *to, const void *from,
                            size_t size);

#endif
