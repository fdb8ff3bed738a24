/* The proxy: the host's side of device_proxy.cuh. It makes no CUDA call.
 *
 * It turns kernels' work requests into puts on host windows. With GPUDirect, that window is the
 * GPU's memory, and kernels read its signals where the wire raises them. Otherwise it is the host
 * staging, and a completion follows each put to say what has landed. On the node, kernels write to
 * the host staging themselves, and only the completion passes here. The receiver keeps completions
 * for as long as its kernels do not take them, so a put needs nothing of its target's GPU. The
 * caller holds the progress lock.
 */
#ifndef SW_GPU_RUNTIME_PROXY_H
#define SW_GPU_RUNTIME_PROXY_H

#include "gpu/memory/pinned.h"
#include "gpu/runtime/gpu.h"
#include "window/stall.h"

enum { SW_PROXY_SIGNALS = 2 };

typedef struct {
    uint64_t sent, received; /* completions on the wire */
    uint64_t given;          /* completions from it that have gone into completion queues */
} sw_proxy_peer;

struct sw_proxy {
    sw_window *area; /* the queue, then the completions from and to each peer */
    sw_pinned queue;
    uint64_t started, finished;
    int readers[SW_DEVICE_QUEUE_DEPTH]; /* the peer whose link still reads a work request's source,
                                           or -1 */
    uint64_t kept;                      /* completions that wait for room in a completion queue */
    int blocker;                        /* the peer that holds up the oldest work request, or -1 */
    uint64_t blocker_progress;
    sw_stall stall;
    sw_proxy_peer peers[];
};

uint64_t sw_proxy_area_size(int ranks);

sw_status sw_proxy_advance(sw_gpu *gpu, bool *moved);

#endif
