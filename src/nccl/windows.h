/* A communicator's windows.
 *
 * NCCL deregisters a window on one rank alone, but destroying one takes them all. So it is only
 * retired, and a later registration destroys those that every rank has retired. */
#ifndef SW_NCCL_WINDOWS_H
#define SW_NCCL_WINDOWS_H

#include "gpu.h"

#include <stdatomic.h>

/* A GPU window may take two of SW_MAX_WINDOWS. */
enum { SHIM_MAX_WINDOWS = 400 };

typedef struct {
    sw_window *native;       /* NULL in a free slot */
    atomic_uintptr_t handle; /* 0 once it is retired; it publishes the rest */
    uint64_t serial;         /* the same on all ranks, as is the slot */
    bool on_gpu;
    _Atomic(void *) described; /* on the GPU: see lsa.h. Programs name the window by this too. */
    uint64_t *puts;            /* on the host: how many to each peer; made by the first */
} shim_window;

typedef struct {
    _Atomic(shim_window *) slots; /* made by the first registration */
    uint64_t made;
    sw_window *signals; /* the `leader` of all GPU windows; NULL without a GPU */
    bool on_host;       /* the first window was host memory, so signals are host calls */
} shim_windows;

typedef struct {
    void *memory;
    size_t size;
    int flags;
    uintptr_t handle;
    ncclWindow_t *variable; /* the caller's */
} shim_window_request;

/* Collective, as is the next. For a new communicator that has a GPU. */
sw_status shim_windows_open(shim_windows *windows, sw_comm *native, int signal_count);

/* It succeeds without making a window where the memory is pinned, ranks differ in its kind, or all
 * slots are taken. */
sw_status shim_windows_add(shim_windows *windows, sw_comm *native, const shim_gpu *gpu,
                           const shim_window_request *request);

/* The number in shim_handles for what a program passes as a window. */
uintptr_t shim_windows_number(const shim_windows *windows, ncclWindow_t win);

/* NULL if the handle has no window. */
shim_window *shim_windows_find(const shim_windows *windows, uintptr_t handle);

void shim_windows_retire(shim_windows *windows, uintptr_t handle);

/* The native communicator frees the windows themselves. */
void shim_windows_free(shim_windows *windows);

#endif
