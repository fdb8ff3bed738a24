/* The parameter of every kernel in kernels.cu. */
#ifndef GPUSIM_KERNELS_H
#define GPUSIM_KERNELS_H

#include <stdint.h>

typedef struct {
    uint64_t in, out, flag; /* addresses */
    uint32_t count, value;
    uint32_t faulty; /* leave out the wait or barrier that the kernel needs */
} arguments;

/* What `collaborate` writes for each thread. */
typedef struct {
    uint32_t ballot, some_lanes, warp_sum, prefix, votes, opposite, group_mate, ticket;
} findings;

#endif
