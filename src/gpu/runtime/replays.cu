/* The kernel that ends a communicator's part of a graph. */
#include "gpu/runtime/replay_log.h"

#include <switchyard/hardware.cuh>

SW_KERNEL(1) sw_replay_kernel(const sw_replay_parameters p)
{
    /* Only earlier launches of this kernel have written these. */
    uint64_t replay = p.log->replays, calls = p.log->calls;
    uint64_t lap = (replay / SW_REPLAY_ENTRIES + 1) % (1 << SW_REPLAY_LAP_BITS);

    sw_store_relaxed(&p.log->entries[replay % SW_REPLAY_ENTRIES], p.entry | lap);
    sw_store_relaxed(&p.log->calls, calls + p.calls);
    sw_store_relaxed(&p.log->replays, replay + 1);
}
