/* What the tests of GPU windows share: known bytes, and a round of puts between all ranks. */
#ifndef SW_TESTS_GPU_TRAFFIC_H
#define SW_TESTS_GPU_TRAFFIC_H

#include "gpu/support/gpu.h"

/* `memory` may be NULL, and SW_WINDOW_GPU is added to `flags`. */
sw_window *new_window(sw_comm *comm, size_t size, void *memory, uint64_t flags);

/* Write to the GPU, or compare what is there with, the bytes that `seed` stands for. */
void write_pattern(gpu_rank *self, void *to, size_t size, uint64_t seed);
void check_pattern(gpu_rank *self, const void *at, size_t size, uint64_t seed);

/* Each rank puts `size` bytes from `source` at its own place in every part, and checks all that it
 * gets. Rounds count from 1 for a window, and use its signals 0 and 1. */
void exchange(gpu_rank *self, sw_comm *comm, sw_window *window, void *source, size_t size,
              uint64_t round);

/* A round on a window of its own. */
void exchange_once(gpu_rank *self, sw_comm *comm);

#endif
