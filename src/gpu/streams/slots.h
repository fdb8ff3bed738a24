/* A communicator's sets of slots (kernels/slot_sets.h) as they are mapped and freed. The stream
 * lock guards them. Every change of a set is collective, so a call finds the same sets on all
 * ranks. */
#ifndef SW_GPU_STREAMS_SLOTS_H
#define SW_GPU_STREAMS_SLOTS_H

#include "gpu/kernels/executor.h"
#include "gpu/kernels/slot_sets.h"
#include "gpu/memory/reservation.h"
#include "gpu/streams/vote.h"
#include "gpu/windows/windows.h"

/* What large slots serve: each set's own calls, by its number, and then messages. A mask of them
 * has a bit for each. */
enum { SW_SLOTS_FOR_MESSAGES = SW_NUM_SLOT_SETS, SW_NUM_SLOT_USES };

typedef struct {
    sw_gpu_executor *executor; /* NULL if the communicator has no such set */
    sw_window *window;         /* NULL while it is not mapped */
    /* Kernels reach the window here, where a graph finds it again after a resume: each rank's part,
     * and then this rank's control memory. */
    sw_gpu_reservation *addresses;
} sw_large_slots;

/* The host's record of a sw_gpu_send_slots. */
typedef struct {
    int peer;
    enum { SW_SEND_SLOTS_NONE, SW_SEND_SLOTS_ASKED, SW_SEND_SLOTS_IN_USE } state;
    bool owed; /* a resume asks for them again */
    sw_registration *share;
    uint64_t large_sends; /* that have found none */
} sw_send_slots;

typedef struct {
    sw_rank_group *group;
    sw_slot_sets layout;
    sw_gpu_executor *small;
    sw_large_slots large[SW_NUM_SLOT_SETS];
    sw_gpu_selector *selectors[SW_NUM_SLOT_SETS];
    sw_gpu_slot_state *state; /* in device memory */

    unsigned possible, mapped; /* masks of uses */
    unsigned owed;             /* those that a resume maps */
    bool keeps_addresses;      /* every rank has VMM */

    sw_vote *vote;                          /* NULL where calls do not map slots by themselves */
    uint64_t wait_ns;                       /* SW_GPU_GROW_WAIT */
    uint64_t large_calls[SW_NUM_SLOT_USES]; /* that have found no large slots */

    sw_send_slots *send_slots; /* for each sw_gpu_pair; NULL on all ranks, or on none */
    int pair_count;
} sw_gpu_slots;

/* ---- slots.c ---- */

/* Collective, while the GPU is being attached. `slots` and `small` are zeroed, and the caller frees
 * both whatever the result. */
sw_status sw_gpu_slots_open(sw_gpu_slots *slots, sw_rank_group *group,
                            const sw_gpu_machine *machine, const sw_gpu_limits *least,
                            sw_gpu_executor *small);
void sw_gpu_slots_free(sw_gpu_slots *slots);

/* Launch a collective on the slots that suit it, or else on the small ones. */
sw_status sw_gpu_slots_run_collective(sw_gpu_slots *slots, const sw_gpu_job *job);

/* Collective, as are the next two. None of the communicator's kernels runs. Map slots for these
 * uses, as far as memory allows. Messages stay where they are while one is on its way. */
sw_status sw_gpu_slots_map(sw_gpu_slots *slots, const sw_gpu_hold *hold, unsigned uses);

/* The error for freeing slots in which a message lies. */
sw_status sw_fail_unreceived(void);

/* Free all large sets. It refuses, and frees nothing, while a message lies in them. */
sw_status sw_gpu_slots_unmap(sw_gpu_slots *slots, const sw_gpu_hold *hold);

/* ---- send_slots.c ---- */

/* Collective, at the end of sw_gpu_slots_open. `window` is the small one. */
sw_status sw_send_slots_open(sw_gpu_slots *slots, const sw_window *window);

/* Get send slots for the large sends among these calls, which have their routes. It waits a
 * bounded time for the peers' threads, and the calls run either way. */
sw_status sw_send_slots_provide(sw_gpu_slots *slots, const sw_request *calls);

/* The first is collective, and fails if a message lies in some rank's send slots. The second
 * follows it, and for both none of the communicator's kernels runs. The third undoes the second as
 * far as memory allows. */
sw_status sw_send_slots_check_empty(const sw_gpu_slots *slots);
sw_status sw_send_slots_free(sw_gpu_slots *slots, const sw_gpu_hold *hold);
sw_status sw_send_slots_restore(sw_gpu_slots *slots, const sw_gpu_hold *hold);

/* ---- growth.c ---- */

/* Whether to try for large slots at this call, counted from 1, of those that have found none. */
bool sw_is_time_to_grow(uint64_t count);

/* The wish of some calls, which have no numbers yet, for large slots. */
typedef struct {
    sw_gpu_slots *slots;
    const sw_request *calls;
    unsigned uses, due;       /* the latter are those whose time it is */
    uint64_t end_ns;          /* of the wait for earlier work */
    uint64_t synchronization; /* from sw_reaper_synchronize */
    pthread_t thread;
    bool captured, has_thread;
} sw_slot_growth;

/* Whether to try for large slots before these calls. The caller also holds the progress lock. */
bool sw_gpu_slots_want(sw_gpu_slots *slots, const sw_request *calls, sw_slot_growth *growth);

/* Map them, if all ranks come to it in time and can. The calls run either way, unless the
 * communicator has failed. With `beside_others` the work is left to a thread, since the caller may
 * drive other ranks that it has to meet. Every start needs its finish. */
void sw_gpu_slots_start_growth(sw_slot_growth *growth, bool captured, bool beside_others);
void sw_gpu_slots_finish_growth(sw_slot_growth *growth);

/* Once the calls have their routes: while all large ones take the copy engines, none counts. */
void sw_gpu_slots_discount_copies(sw_gpu_slots *slots, const sw_request *calls);

#endif
