/* The CUDA driver, loaded when first needed. */
#ifndef SW_GPU_DRIVER_DRIVER_H
#define SW_GPU_DRIVER_DRIVER_H

#include "base/status.h"
#include "gpu/driver/abi.h"

#include <stdbool.h>

#define SW_CUDA_MEMBER(name, version, ...) CUresult (*name)(__VA_ARGS__);
typedef struct {
    SW_CUDA_FUNCTIONS(SW_CUDA_MEMBER)
} sw_cuda_driver;

/* Valid once sw_cuda_load has succeeded. What an old driver lacks returns
 * CUDA_ERROR_NOT_SUPPORTED. Stream NULL is the legacy default stream. */
extern sw_cuda_driver sw_cu;

/* Load libcuda.so.1 and call cuInit. Any thread may call it, any number of times.
 * SW_ERR_UNSUPPORTED if there is no driver or no GPU. */
sw_status sw_cuda_load(void);

/* Write the PCI bus id of the calling thread's current GPU, if it has one. It neither loads nor
 * initialises the driver. */
void sw_cuda_current_bus_id(char *bus_id, int size);

/* SW_OK for CUDA_SUCCESS. Anything else sets the message "cu<call> failed: <the driver's text>". */
sw_status sw_cuda_status(CUresult result, const char *call);

/* status = SW_CU(MemAlloc, &pointer, size); */
#define SW_CU(name, ...) sw_cuda_status(sw_cu.name(__VA_ARGS__), #name)

/* 0 if the driver does not know the attribute. */
int sw_cuda_attribute(CUdevice device, CUdevice_attribute attribute);

/* Between these two, `context` is this thread's, and a graph capture elsewhere in the process does
 * not forbid it to allocate or synchronise. They nest. Leave only what was entered. */
typedef struct {
    CUstreamCaptureMode mode;
    bool pushed, relaxed;
} sw_cuda_scope;

sw_status sw_cuda_enter(CUcontext context, sw_cuda_scope *scope);
void sw_cuda_leave(sw_cuda_scope *scope);

/* The two halves of sw_cuda_enter; leave after either. The first only makes the context current,
 * which is enough to put work on streams, and takes one driver call if it already is. Code under it
 * that allocates, frees, queries or synchronises does so under the second. */
sw_status sw_cuda_enter_to_launch(CUcontext context, sw_cuda_scope *scope);
sw_cuda_scope sw_cuda_relax_capture(void);

#endif
