/* Telling CUDA's memory from the host's, without ever loading CUDA. */
#ifndef SW_NCCL_GPU_H
#define SW_NCCL_GPU_H

#include "shim.h"

/* Whether the process has loaded the CUDA driver. Takes the dynamic loader's lock. */
bool shim_gpu_driver_loaded(void);

/* Refuse the argument `name` if CUDA knows it: device, managed or pinned memory. Pinned memory too,
 * because work on the stream may still be writing it. */
ncclResult_t shim_require_host(const char *caller, const char *name, const void *pointer);

/* This thread's CUDA device, or 0 if it has none. */
int shim_gpu_current_device(void);

#endif
