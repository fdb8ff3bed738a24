/* A communicator's sets of slots, and the choice among them.
 *
 * The small set is mapped when the GPU is attached, and can run any call. The others are large, and
 * may be mapped later or never. A call gives the same bits on either, so ranks only have to agree
 * on which are mapped. As selection, this calls no driver and comes out alike on all ranks.
 */
#ifndef SW_GPU_KERNELS_SLOT_SETS_H
#define SW_GPU_KERNELS_SLOT_SETS_H

#include "gpu/kernels/select.h"

typedef enum {
    SW_SLOTS_SMALL,
    SW_SLOTS_TUNED,     /* for the hand-written kernels */
    SW_SLOTS_ALL_PEERS, /* for plans and messages */
    /* For all-reduce, reduce-scatter and all-gather between nodes. Only the peers of their plans
     * have slots, so those do not shrink as ranks are added. */
    SW_SLOTS_FEW_PEERS,
    SW_NUM_SLOT_SETS
} sw_slot_set;

typedef struct {
    /* The size of each set's window; 0 where another set does as well. That of SW_SLOTS_FEW_PEERS
     * is an estimate, until its peers are listed. */
    uint64_t sizes[SW_NUM_SLOT_SETS];
    sw_gpu_machine machines[SW_NUM_SLOT_SETS];
    /* The small window has its channels, its tuned area, a sw_gpu_pair for each rank of the largest
     * domain if messages have use for them, and then a sw_gpu_slot_state. */
    uint64_t tuned_at, pairs_at, state_at;
} sw_slot_sets;

/* `machine` has the shapes that SW_GPU_STAGING allows. */
sw_slot_sets sw_slot_sets_of(const sw_gpu_machine *machine);

typedef struct {
    sw_slot_set set;            /* the one that suits the call */
    sw_gpu_choice large, small; /* how it runs on that one, and on the small one */
} sw_slot_choice;

/* `selectors` has one for each set that has a size, and otherwise NULL. */
sw_status sw_select_slots(sw_gpu_selector *const selectors[SW_NUM_SLOT_SETS], const sw_call *call,
                          sw_slot_choice *choice);

/* List this rank's peers in SW_SLOTS_FEW_PEERS, given that set's selector, and find the shape that
 * holds them. Those beyond NVLink come first. `peers` has room for all ranks. */
sw_status sw_list_few_peers(const sw_gpu_selector *selector, int rank, int *peers, int *count,
                            sw_gpu_staging_shape *shape);

/* Whether a channel of this shape holds so many bytes, so that larger slots would gain nothing. */
static inline bool sw_channel_holds(const sw_gpu_staging_shape *shape, uint64_t size)
{
    return size <= (uint64_t)shape->stripes * shape->depth * shape->slot_size;
}

#endif
