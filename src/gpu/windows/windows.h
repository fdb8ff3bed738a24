/* The steps in which ranks make GPU windows together. None is called with the progress lock. */
#ifndef SW_GPU_WINDOWS_WINDOWS_H
#define SW_GPU_WINDOWS_WINDOWS_H

#include "core/windows.h"
#include "gpu/runtime/hold.h"

/* handles.c */

/* Every rank's memory handle, and the file descriptors that came with them; -1 where none did. */
typedef struct {
    sw_gpu_memory_handle *handles;
    int *fds, count;
} sw_handle_exchange;

/* Collective, as sw_group_all_gather. Give `fd`, which this closes, to the other ranks of this
 * rank's domain that are on its node. Free the exchange whatever the result. */
sw_status sw_exchange_handles(const sw_gpu_hold *hold, sw_status status,
                              const sw_gpu_memory_handle *exported, int fd,
                              sw_handle_exchange *exchange);

/* The same for a range of memory. The arguments are as for sw_gpu_memory_export. */
sw_status sw_exchange_memory(const sw_gpu_hold *hold, sw_status status, const void *start,
                             uint64_t size, sw_gpu_memory *owner, sw_handle_exchange *exchange);
void sw_handle_exchange_free(sw_handle_exchange *exchange);

static inline bool sw_is_domain_peer(const sw_gpu *gpu, int rank)
{
    return rank != gpu->fabric->rank &&
           gpu->properties[rank].domain == gpu->properties[gpu->fabric->rank].domain;
}

/* create.c */

/* Free a window that no kernel here uses, without its peers. */
void sw_gpu_window_discard(const sw_gpu_hold *hold, sw_gpu_window *window);

/* multicast.c */

/* Collective. Try to give the window, whose data `handles` describe, a multicast address. It fails
 * only with the communicator. */
sw_status sw_gpu_window_multicast(const sw_gpu_hold *hold, sw_gpu_window *window,
                                  const sw_gpu_memory_handle *handles);

/* gpudirect.c */

/* Collective. Try to make the host window through which NICs reach a GPU window's memory. It
 * leaves *direct NULL if some rank's cannot, and fails only with the communicator. */
sw_status sw_gpu_register(const sw_gpu_hold *hold, const sw_part *own, uint32_t signal_count,
                          sw_gpu_readers readers, sw_window **direct);

#endif
