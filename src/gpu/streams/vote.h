/* A vote by which ranks find out, in a bounded time, whether all of them are at the same place in
 * the order of calls. If they are, they may make host collectives that the program has not asked
 * for. A stream call cannot simply start those, since a peer may not come until it has returned.
 *
 * Rank 0's progress thread counts the ballots, so the answer depends on no caller and on no GPU.
 */
#ifndef SW_GPU_STREAMS_VOTE_H
#define SW_GPU_STREAMS_VOTE_H

#include "gpu/runtime/gpu.h"

typedef struct sw_vote sw_vote;

/* Collective, while the GPU is being attached. A ballot waits `wait_ns` for the others, which is
 * the same on all ranks. The vote ends with the GPU. */
sw_status sw_vote_open(sw_rank_group *group, uint64_t wait_ns, sw_vote **vote);

/* True on all ranks, or on none. `for_collective` says that every rank votes at this place, if at
 * all, so one that comes after the others have given up need not wait. The caller holds the stream
 * lock, and not the progress lock. */
bool sw_vote_cast(sw_vote *vote, bool for_collective);

#endif
