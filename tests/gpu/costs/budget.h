/* Holds a call to what it may cost on one rank, as the simulator counts it.
 * A budget is worked out from the algorithm. When a change breaks one, do that again, and do not
 * copy the new count. */
#ifndef SW_TESTS_BUDGET_H
#define SW_TESTS_BUDGET_H

#include "gpu/support/gpu.h"

/* Two stripes, with slots and boxes that take a test's share in one piece. */
#define TWO_STRIPES "SW_GPU_STAGING=8M SW_MAX_SMS=2 "
/* The same with boxes of 16 KiB. */
#define SMALL_BOXES "SW_GPU_STAGING=512K SW_MAX_SMS=2 "
#define NO_SWITCH "GPUSIM_MULTICAST=0 "

#define ON_STREAM(self)                                                    \
    (&(sw_call_options){ sizeof(sw_call_options), .flags = SW_CALL_STREAM, \
                         .stream = (self)->stream })

enum { STRIPES = 2, FLAG = 8, WARPS = 16 };

/* In bytes, but for the last three. */
typedef struct {
    /* The payload. All of it must move, and 16 bytes at a time. */
    uint64_t local_read, local_written, peer_read, peer_written;
    /* The most that may move beside it, at any width. */
    uint64_t peer_protocol, local_protocol, host_protocol;
    /* The most reads and writes of descriptors in the GPU's own memory that are narrower than 16
     * bytes. Their number is the host compiler's, so this is a ceiling and not a formula. */
    uint64_t descriptors;
    uint64_t trips, launches;
    uint64_t queries; /* to the driver: at most one for each buffer, if it is new to the library */
} budget;

/* Collective. Count the calls between these two, which must not wait for the GPU. */
void budget_begin(gpu_rank *self);
void budget_check(gpu_rank *self, const char *name, budget allowed);

/* A window of this size on every rank, with a multicast address where there is a switch. */
sw_window *budget_window(gpu_rank *self, size_t size);

/* What the hand-tuned kernels' stripes add to `payload`. A stripe sends each peer a header of
 * `packets` packets and a flag for each barrier, and reads and clears the peers' headers. Each of
 * `readers` threads reads the stripe's counts, and one writes them. */
budget with_stripes(budget payload, const gpu_rank *self, uint64_t packets, uint64_t barriers,
                    uint64_t readers);

/* The same for the two-shot skeleton, where one thread of each warp reads the counts. For each of
 * `views` buffers that peers reach, each warp looks up this rank's address, and the block all
 * ranks'.
 */
budget with_two_shot(budget payload, const gpu_rank *self, uint64_t packets, uint64_t barriers,
                     uint64_t views);

#endif
