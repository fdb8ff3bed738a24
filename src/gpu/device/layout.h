/* What the hand-tuned kernels are given. C and CUDA both read this.
 *
 * They serve up to 72 ranks that all map each other's memory. A call is cut into stripes, the
 * same on all ranks, and each stripe has a region of its own in one window. A block takes a stripe
 * to its end before it starts a later one. So no block waits for another of its GPU, and ranks may
 * launch different numbers of them.
 */
#ifndef SW_GPU_DEVICE_LAYOUT_H
#define SW_GPU_DEVICE_LAYOUT_H

#include "gpu/device/program.h"
#include "gpu/device/view.h"

enum {
    SW_TUNED_RANKS = 72,
    SW_TUNED_THREADS = 512,
    SW_TUNED_UNIT = 16,
    SW_HEADER_THREADS = 4, /* a block has at least so many for each rank */
};

/* The start of a region. An sw_tuned_inbox for each rank follows it, then the packets, and then two
 * boxes of staging. */
typedef struct {
    uint64_t calls, barriers; /* that the stripe has passed here; a graph's replay reads them */
    uint64_t unused[14];
} sw_tuned_head;

typedef struct {
    uint64_t arrivals, unused[15]; /* that rank's count of barriers */
    char headers[2][128];          /* by the call's parity; each is up to four packets */
} sw_tuned_inbox;

typedef struct {
    char *multicast; /* NULL unless the call is to use it */
    sw_device_comm *comm;
    const uint32_t *suspended; /* NULL for the small slots */
    uint32_t stride, packets_at, boxes_at;
    uint32_t packet_room; /* the payload that a stripe can take from each rank as packets */
    uint32_t slot_size;   /* a box has one slot for each rank */
    int32_t rank, size;
    char *parts[SW_TUNED_RANKS];
} sw_tuned_area;

/* The sizes and offsets of an area for `size` ranks. The other two are multiples of 128. */
static inline sw_tuned_area sw_tuned_lay_out(int size, uint32_t packet_room, uint32_t slot_size)
{
    uint32_t n = (uint32_t)size;
    uint32_t packets_at = (uint32_t)(sizeof(sw_tuned_head) + n * sizeof(sw_tuned_inbox));
    uint32_t boxes_at = packets_at + n * 4 * packet_room;
    sw_tuned_area area;

    __builtin_memset(&area, 0, sizeof area);
    area.stride = boxes_at + 2 * n * slot_size;
    area.packets_at = packets_at;
    area.boxes_at = boxes_at;
    area.packet_room = packet_room;
    area.slot_size = slot_size;
    area.size = size;
    return area;
}

/* A call in LL packets. */
typedef struct {
    uint64_t signature[3]; /* as in sw_gpu_plan_call */
    const char *input;
    char *output;
    uint64_t size, share; /* of a block, and one stripe's part of that */
    uint32_t stripes, type;
    float divisor; /* or 0 */
    uint32_t collective;
    int32_t root;
    sw_tuned_area area;
} sw_tuned_call;

/* How peers get at one of this rank's buffers. A zeroed one is staged. */
typedef struct {
    sw_gpu_view view;
    bool is_private; /* they have no need to, and this rank uses it where it lies */
    bool is_aligned; /* enough for the kernel, so this rank's own block need not be staged */
} sw_tuned_buffer;

/* Whose terms a rank combines, or who gets its result. */
enum {
    SW_RANKS_ALL,
    SW_RANKS_SELF,
    SW_RANKS_ROOT,
    SW_RANKS_NOT_ROOT,
    SW_RANKS_EACH, /* of targets: each gets another block of the input */
};

/* A call by loads and stores, in which each rank owns one block of the message. Arrays of two are
 * indexed by SW_GPU_INPUT and SW_GPU_OUTPUT. */
typedef struct {
    uint64_t signature[3];
    char *data[2];
    sw_tuned_buffer buffers[2];
    sw_gpu_arithmetic arithmetic;
    uint64_t largest;              /* block of any rank; of this one if sizes are private */
    uint32_t stripes, least_share; /* of a block, that is worth a stripe */
    /* Where results lie in a slot. It is half the size if a slot holds terms at the same time, and
     * otherwise 0. */
    uint32_t results_at;
    int32_t root;
    uint8_t sources, targets;
    bool has_private_sizes; /* only the two ranks that exchange a block know its size */
    sw_tuned_area area;
    /* By rank: the part of the input that goes to it, and that of the output that comes from it. */
    sw_gpu_extent blocks[2][SW_TUNED_RANKS];
} sw_blocks_call;

#endif
