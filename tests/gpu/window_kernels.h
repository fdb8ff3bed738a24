/* The parameters of window_kernels.cu. */
#ifndef SW_TESTS_GPU_WINDOW_KERNELS_H
#define SW_TESTS_GPU_WINDOW_KERNELS_H

#include <switchyard/gpu.h>

enum { RING_THREADS = 64, RING_WORDS = 96 };

/* Each group passes RING_WORDS words round the ranks, `steps` times, adding one at each. */
typedef struct {
    sw_device_window *window;
    uint32_t *out;
    uint32_t steps, group; /* the latter is a sw_group */
} ring_parameters;

typedef struct {
    sw_device_window *window;
    uint32_t *out;
    uint64_t offset, size;
    int32_t peer;
    uint32_t index;
} call_parameters;

#endif
