/* A stencil whose kernel exchanges its edges itself. At each step every cell adds the one to its
 * left, so the ranks build a row of Pascal's triangle. The calls are the same whether the neighbour
 * is across NVLink or the network. */
#include "device_halo.h"

#include <switchyard/device.cuh>

enum { EDGE = 0 /* the index of our signal */ };

/* SW_KERNEL and the thread's index come from hardware.cuh so that the simulator can run this too.
 * __global__ and threadIdx.x do as well. */
SW_KERNEL(CELLS) halo_kernel(const halo_parameters p)
{
    __shared__ uint64_t cells[CELLS];
    int rank = sw_device_rank(p.window), last = sw_device_size(p.window) - 1;
    const uint64_t *edges = (const uint64_t *)sw_device_pointer(p.window, rank);
    unsigned i = sw_thread_index();

    cells[i] = rank == 0 && i == 0;
    for (unsigned step = 0; step < STEPS; step++) {
        /* The whole block makes these calls. False means that a rank has failed. */
        if (rank < last && !sw_device_put_signal(p.window, rank + 1, step * sizeof *edges,
                                                 &cells[CELLS - 1], sizeof *edges, EDGE))
            return;
        if (rank > 0 && !sw_device_wait(p.window, rank - 1, EDGE, step + 1))
            return;
        sw_block_sync();
        uint64_t left = i ? cells[i - 1] : edges[step];
        sw_block_sync();
        cells[i] += left;
    }
    p.cells[i] = cells[i];
}
