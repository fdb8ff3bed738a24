/* What the hand-tuned kernels are given. C and CUDA both read this.
 *
 * They serve up to eight ranks that all map each other's memory. A call is cut into stripes, the
 * same on all ranks, and each stripe has a region of its own in one window. A block takes a stripe
 * to its end before it starts a later one. So no block waits for another of its GPU, and ranks may
 * launch different numbers of them.
 */
#ifndef SW_GPU_DEVICE_LAYOUT_H
#define SW_GPU_DEVICE_LAYOUT_H

#include <switchyard/device_layout.h>

enum { SW_TUNED_RANKS = 8, SW_TUNED_THREADS = 512, SW_TUNED_UNIT = 16 };

/* The start of a region. Packets follow it, then the staged input, then the staged output. */
typedef struct {
    uint64_t calls, barriers; /* that the stripe has passed here; a graph's replay reads them */
    uint64_t unused[14];
    uint64_t arrivals[SW_TUNED_RANKS][16]; /* the first word is that rank's count of barriers */
    char headers[2][SW_TUNED_RANKS][128];  /* by the call's parity; each is up to three packets */
} sw_tuned_head;

typedef struct {
    char *parts[SW_TUNED_RANKS];
    char *multicast; /* NULL unless the call is to use it */
    sw_device_comm *comm;
    const uint32_t *suspended; /* NULL for the small slots */
    uint32_t stride, staged_input_at, staged_output_at;
    uint32_t packet_room; /* the payload that a stripe can take from each rank as packets */
    uint32_t slot_size;   /* the staged input and output each have one slot for each rank */
    int32_t rank, size;
} sw_tuned_area;

/* Where a caller's buffer lies, if peers can reach it. */
enum { SW_TUNED_OFFSET_BITS = 48 };
typedef struct {
    uint64_t place; /* 0, or (the window's id + 1) << SW_TUNED_OFFSET_BITS | the offset */
    char *parts[SW_TUNED_RANKS];
    char *multicast;
} sw_tuned_view;

typedef struct {
    sw_tuned_area area;
    uint64_t signature[3]; /* as in sw_gpu_plan_call */
    const char *input;
    char *output;
    uint64_t size, share; /* the latter is one stripe's */
    uint32_t stripes, type;
    float divisor;          /* or 0 */
    sw_tuned_view views[2]; /* of the input and the output */
} sw_tuned_call;

#endif
