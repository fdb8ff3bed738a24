/* The checks that a call may run: that two ranks are in the same one, and that it has slots. */
#ifndef SW_GPU_DEVICE_AGREEMENT_CUH
#define SW_GPU_DEVICE_AGREEMENT_CUH

#include "gpu/device/program.h"

#include <switchyard/device.cuh>

/* What ranks compare: a collective's signature and parameters, a message's size and tag, or the
 * start of a MoE call's metadata. A word that is not in use is 0. */
struct sw_gpu_header {
    uint64_t word[3];
};

SW_DEVICE bool operator==(const sw_gpu_header &a, const sw_gpu_header &b)
{
    return a.word[0] == b.word[0] && a.word[1] == b.word[1] && a.word[2] == b.word[2];
}

/* If the headers differ, end the communicator with a fault of this kind. Its details are our three
 * words and then the peer's, from which the host names the difference. */
SW_DEVICE bool sw_ranks_agree(sw_device_comm *comm, uint32_t kind, int peer,
                              const sw_gpu_header &ours, const sw_gpu_header &theirs)
{
    if (ours == theirs)
        return true;
    sw_device_fail(comm, kind, peer, ours.word[0], ours.word[1], ours.word[2], theirs.word[0],
                   theirs.word[1], theirs.word[2]);
    return false;
}

/* A kernel that may run on large slots starts with this, since a graph can be replayed while they
 * are suspended. If so, it ends the communicator. */
SW_DEVICE bool sw_slots_are_mapped(sw_device_comm *comm, const uint32_t *suspended)
{
    /* One thread of each warp reads it. */
    if (!suspended || !sw_warp_any(sw_lane_index() == 0 && *suspended))
        return true;
    sw_device_fail(comm, SW_GPU_SLOTS_UNMAPPED, comm->rank);
    return false;
}

#endif
