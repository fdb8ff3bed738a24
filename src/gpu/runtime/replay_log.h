/* What a graph's replays leave in host memory. C and CUDA both read this.
 *
 * A communicator's graphs run one after another, so there is one writer at a time. Each word stands
 * alone, and no access needs an order. */
#ifndef SW_GPU_RUNTIME_REPLAY_LOG_H
#define SW_GPU_RUNTIME_REPLAY_LOG_H

#include <stdint.h>

enum { SW_REPLAY_ENTRIES = 256, SW_REPLAY_LAP_BITS = 8 };

typedef struct {
    uint64_t replays, calls; /* so far */
    /* Replay r, from 0, is at r % SW_REPLAY_ENTRIES. Its low bits are r / SW_REPLAY_ENTRIES + 1. */
    uint64_t entries[SW_REPLAY_ENTRIES];
} sw_replay_log;

typedef struct {
    sw_replay_log *log;
    uint64_t calls; /* of the communicator, in this graph */
    uint64_t entry; /* without its low bits */
} sw_replay_parameters;

#endif
