/* The words by which the streams of one node's ranks order their copies, and the watch on the
 * streams that wait for them.
 *
 * They lie in shared, pinned host memory. A stream's wait can neither time out nor see an abort, so
 * the host times it, and ends it with a store that needs no call of the driver.
 */
#ifndef SW_GPU_STREAMS_COPY_FLAGS_H
#define SW_GPU_STREAMS_COPY_FLAGS_H

#include "gpu/runtime/gpu.h"

/* The two may run side by side, so each has its own counts. */
typedef enum { SW_COPY_COLLECTIVES, SW_COPY_MESSAGES, SW_COPY_KINDS } sw_copy_kind;

/* Counts of the copies from one rank to another. The receiver makes them. */
typedef enum {
    SW_COPY_READY,  /* the sender's stream has reached them */
    SW_COPY_WANTED, /* the receiver's has; only the watch reads this */
    SW_COPY_DONE,   /* the receiver has made them */
    /* 0, or the first that was not done when the sender's host ended its waits. From then on the
     * sender may reuse its buffers. */
    SW_COPY_SPOILT,
    SW_COPY_FLAGS
} sw_copy_flag;

typedef struct sw_copy_flags sw_copy_flags;

/* The bytes that so many ranks share, a multiple of the page size. */
uint64_t sw_copy_flags_size(int count);

/* `memory` is so large, zeroed, and starts on a page. `ranks` stay valid, and this rank is the one
 * at index `own`. Below, ranks are given as such indices. The context is current for these two, and
 * no lock is held. NULL is not freed. */
sw_status sw_copy_flags_open(sw_gpu *gpu, void *memory, const int *ranks, int count, int own,
                             sw_copy_flags **flags);
void sw_copy_flags_free(sw_copy_flags *flags);

/* A stream's write of `count` to a flag, or its wait for that or more. */
CUstreamBatchMemOpParams sw_copy_flag_write(const sw_copy_flags *flags, sw_copy_kind kind, int from,
                                            int to, sw_copy_flag flag, uint64_t count);
CUstreamBatchMemOpParams sw_copy_flag_wait(const sw_copy_flags *flags, sw_copy_kind kind, int from,
                                           int to, sw_copy_flag flag, uint64_t count);

/* Call the first, with the progress lock, before a group's waits go onto streams. The write that
 * the second gives follows all of the group's work. */
void sw_copy_flags_begin(sw_copy_flags *flags);
CUstreamBatchMemOpParams sw_copy_flags_end(const sw_copy_flags *flags);

/* With the progress lock: fail if a stream has waited too long or for a rank that has gone, or has
 * reached a copy that is spoilt. */
sw_status sw_copy_flags_watch(sw_copy_flags *flags);

/* With the progress lock: end this rank's waits, now and later. A copy cannot be taken off its
 * stream, so this then gives those that are there 2 s to pass. */
void sw_copy_flags_halt(sw_copy_flags *flags);

#endif
