/* What NCCL calls load/store accessible (LSA): the peers' memory that a rank's kernels can reach.
 *
 * Kernels of XLA and of PyTorch follow an ncclWindow_t to a struct in device memory, and compute
 * peers' addresses from that, whatever version the library reports. So the handle of a GPU window
 * is the address of such a struct. */
#ifndef SW_NCCL_LSA_H
#define SW_NCCL_LSA_H

#include "gpu.h"

/* Collective. Make that struct for a GPU window; it lasts as long as the window. */
sw_status shim_lsa_describe(sw_comm *native, const shim_gpu *gpu, sw_window *window, int flags,
                            void **described);

#endif
