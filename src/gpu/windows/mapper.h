/* The mapper: has peers map and unmap this rank's memory when it asks, without a call of theirs.
 *
 * A rank sends its domain one request at a time, through a host window. The progress thread reads
 * requests and replies. It must not wait for the driver, so short-lived threads do the mapping.
 * None of these functions is called with the progress lock, and the GPU is held.
 */
#ifndef SW_GPU_WINDOWS_MAPPER_H
#define SW_GPU_WINDOWS_MAPPER_H

#include "gpu/runtime/views.h"
#include "gpu/windows/windows.h"

/* Collective, while the GPU is being attached. */
sw_status sw_mapper_open(const sw_gpu_hold *hold);

/* Have the domain map a range, and publish it once all have. Memory that they cannot map gets a
 * registration all the same. It waits for the peers for a limited time, and goes on without them.
 */
sw_status sw_mapper_register(const sw_gpu_hold *hold, char *base, uint64_t size,
                             sw_registration **registration);

/* Withdraw a registration's range, and give that. One that has none is freed, and gives NULL.
 * False, with nothing done, if this is not a registration of the communicator or is withdrawn
 * already. */
bool sw_mapper_withdraw(sw_gpu *gpu, sw_registration *registration, sw_mapped_range **range);

/* Have peers unmap what has been withdrawn, once `unused` has happened. This takes over the event,
 * and frees the registration. It too waits for a limited time. */
void sw_mapper_release(const sw_gpu_hold *hold, sw_registration *registration, CUevent unused);

/* The same for a retired window, without waiting. A peer unmaps this rank's part once it has got
 * this far too. */
sw_status sw_mapper_release_window(sw_gpu *gpu, sw_gpu_window *window, CUevent unused);

/* ---- Memory that the mapper allocates for one peer, and that only this peer maps ---- */

/* It returns at once. The memory lasts until it is taken back, or the communicator ends. */
sw_status sw_mapper_share(sw_gpu *gpu, int peer, uint64_t size, sw_registration **share);

typedef struct {
    char *own, *mapped; /* here and at the peer; NULL if it could not be allocated or mapped */
    uint64_t size;
} sw_shared_memory;

/* False if the outcome is not known within `limit_ns`. A share that has failed is freed. */
bool sw_mapper_await_share(const sw_gpu_hold *hold, sw_registration *share, uint64_t limit_ns,
                           sw_shared_memory *memory);

/* Free a share that has succeeded. It is VMM memory, which no kernel of either rank uses any more.
 * It waits a limited time for the peer to unmap it. */
sw_status sw_mapper_take_back(const sw_gpu_hold *hold, sw_registration *share);

#endif
