/* Where peers find a caller's buffer that lies in a window or in registered memory. C and CUDA both
 * read this.
 *
 * The owner knows the address at which each peer of its domain has mapped the memory. So a kernel
 * sends a peer a pointer that is ready for use, and the peer looks nothing up.
 */
#ifndef SW_GPU_DEVICE_VIEW_H
#define SW_GPU_DEVICE_VIEW_H

#include <stdint.h>

/* An entry of the owner's table, in its device memory. `count` addresses follow it, those of the
 * ranks from `first` on; a rank outside the domain has 0. */
typedef struct {
    uint64_t key; /* never used twice; 0 once the memory has been deregistered */
    int32_t first, count;
} sw_gpu_mapped;

enum { SW_VIEW_OFFSET_BITS = 48 };

/* Zeroed, peers cannot reach the buffer. */
typedef struct {
    const sw_gpu_mapped *entry;
    uint64_t key, offset;
    /* For multimem, which needs every rank's buffer in the same place: 0 outside a window, or else
     * (the window's id + 1) << SW_VIEW_OFFSET_BITS | the offset. */
    uint64_t place;
    char *multicast; /* the buffer's multicast address, or NULL */
} sw_gpu_view;

#endif
