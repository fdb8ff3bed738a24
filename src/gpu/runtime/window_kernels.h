/* The parameters of the kernels behind a window's stream calls, and of the trial of a mapping. */
#ifndef SW_GPU_RUNTIME_WINDOW_KERNELS_H
#define SW_GPU_RUNTIME_WINDOW_KERNELS_H

#include <switchyard/gpu.h>

enum { SW_WINDOW_THREADS = 512 };

/* Block b puts the bytes from b * `share`. Only a launch of one block may signal. */
typedef struct {
    sw_device_window *window;
    const char *source;
    uint64_t offset, size, share;
    int32_t peer;
    uint32_t index;
} sw_put_parameters;

typedef struct {
    sw_device_window *window;
    uint64_t value;
    int32_t source;
    uint32_t index;
    uint32_t relative; /* to what earlier such waits have taken */
} sw_wait_parameters;

/* Each thread stores SW_PROBE_WORD at its address, unless that is NULL. */
enum { SW_PROBE_THREADS = 96 };
#define SW_PROBE_WORD UINT64_C(0x0123456789abcdef)

typedef struct {
    uint64_t *words[SW_PROBE_THREADS];
} sw_probe_parameters;

#endif
