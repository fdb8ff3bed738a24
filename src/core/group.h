/* The rank group: what the layers below src/comm get of a communicator. It has the ranks and their
 * links, the order of calls, and a few operations that the communicator supplies: all-gather, agree
 * and fail above all. Backends and features set themselves up collectively with those.
 *
 * Unless a function says otherwise, it is called without the progress lock.
 */
#ifndef SW_CORE_GROUP_H
#define SW_CORE_GROUP_H

#include "base/served.h"
#include "core/request.h"
#include "core/sequence.h"

#include <pthread.h>
#include <switchyard/device_layout.h>

typedef struct sw_condition sw_condition;

/* A part of the library that looks at every long wait of a communicator, since its own calls can
 * deadlock with them. The communicator frees it with free(). */
typedef struct sw_wait_observer sw_wait_observer;
struct sw_wait_observer {
    /* On the thread of a caller that finds nothing to do, and holds no lock. It waits for one of
     * the two, and unless it `blocks`, only tests it. An error has ended the communicator. */
    void (*on_caller)(sw_wait_observer *observer, const sw_request *request,
                      const sw_condition *condition, bool blocks);
    /* Under the progress lock, for a kernel's wait that is in vain. `what` names it. */
    sw_status (*on_kernel)(sw_wait_observer *observer, const sw_device_stall *stall,
                           const char *what);
};

/* What the host calls of this rank are doing. */
typedef struct {
    uint64_t progress;  /* grows whenever one of them moves */
    const int *awaited; /* the peers that block the running collective */
    int awaited_count;
} sw_activity;

/* The communicator's side. Those without a comment are as the sw_group_ function, or else the
 * public sw_comm_ function, of the same name. */
typedef struct {
    sw_status (*all_gather)(sw_comm *comm, sw_status status, const void *mine, void *all,
                            size_t size);
    sw_status (*fail)(sw_comm *comm, sw_status status);
    sw_status (*error)(sw_comm *comm);
    sw_status (*revoke)(sw_comm *comm);
    sw_status (*split)(sw_comm *comm, int color, int key, sw_comm **child,
                       const sw_comm_options *options);
    /* Make a collective call, as the public ones do once they have described it. */
    sw_status (*run)(sw_comm *comm, const sw_call *call, const sw_options *opts);
    /* With the lock held, as is the next. */
    sw_activity (*activity)(const sw_comm *comm);
    /* Call `callback`, until it fails, with the call log that each peer has last reported. */
    sw_status (*each_history)(sw_comm *comm, sw_history_callback callback, void *context);
    /* The last reference has gone. */
    void (*free)(sw_comm *comm);
} sw_group_ops;

struct sw_rank_group {
    sw_fabric fabric; /* first, so that the engine's pointer is the group's */
    sw_sequence sequence;
    const sw_group_ops *ops;
    sw_served *served; /* NULL unless the process reports its calls */
    sw_settings settings;
    sw_topology topology;
    /* The handle, each request and each waiting call. What a failed communicator still needs, its
     * lock and its error, lasts until the last has gone. */
    atomic_int references;
    atomic_bool ended; /* some thread has taken on freeing it */
    int (*interrupted)(void *context);
    void *interrupt_context;
    _Atomic(sw_wait_observer *) observer; /* or NULL; set once, in a collective call */
    /* For sw_group_exclude_others. The lock guards the first two. */
    bool is_exclusive;
    pthread_t owner;
    atomic_int changing_windows; /* calls that are making or destroying one */

    /* The GPU backend's. */
    struct sw_gpu *gpu;                          /* NULL until attached */
    _Atomic(void *) gpu_context;                 /* set once the GPU is there for good */
    atomic_int gpu_holders;                      /* calls that keep it from being freed */
    sw_requests grouped;                         /* stream calls that wait for sw_wait_all */
    _Atomic uint64_t stream_calls, stream_bytes; /* as in sw_comm_stats; they order nothing */
};

/* For public entry points. A communicator starts with its group, and NULL gives NULL. */
static inline sw_rank_group *sw_group_of(const sw_comm *comm)
{
    return (sw_rank_group *)comm;
}

static inline sw_comm *sw_comm_of(const sw_rank_group *group)
{
    return (sw_comm *)group;
}

static inline sw_rank_group *sw_fabric_group(sw_fabric *fabric)
{
    return (sw_rank_group *)fabric;
}

/* It stays true when the communicator has ended. */
static inline bool sw_group_has_gpu(sw_rank_group *group)
{
    return atomic_load(&group->gpu_context) != NULL;
}

static inline void sw_group_retain(sw_rank_group *group)
{
    atomic_fetch_add(&group->references, 1);
}

void sw_group_release(sw_rank_group *group);

/* For a caller that is about to sleep, and holds a reference but no lock: revoke the communicator
 * if the program says so. */
void sw_group_check_interrupt(sw_rank_group *group);

/* Show the observer a caller's wait, as its `on_caller` says. */
static inline void sw_group_observe(sw_rank_group *group, const sw_request *request,
                                    const sw_condition *condition, bool blocks)
{
    sw_wait_observer *observer = atomic_load_explicit(&group->observer, memory_order_acquire);

    if (observer)
        observer->on_caller(observer, request, condition, blocks);
}

/* A communicator's place in a hash table of `size` places, a power of two. */
static inline size_t sw_group_hash(const sw_rank_group *group, size_t size)
{
    return (size_t)((uintptr_t)group * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (size - 1);
}

/* Collective. Gather `size` bytes from each rank into `all`, for a step that this rank ended with
 * `status`. If any rank failed, all do, with the first one's message; the communicator lives on. */
static inline sw_status sw_group_all_gather(sw_rank_group *group, sw_status status,
                                            const void *mine, void *all, size_t size)
{
    return group->ops->all_gather(sw_comm_of(group), status, mine, all, size);
}

/* The same with nothing to gather. */
static inline sw_status sw_group_agree(sw_rank_group *group, sw_status status)
{
    return sw_group_all_gather(group, status, NULL, NULL, 0);
}

/* Collective. Replace each uint64_t in `values` by its minimum over all ranks. */
sw_status sw_group_minimum(sw_rank_group *group, void *values, size_t size);

/* Collective. */
sw_status sw_group_run_barrier(sw_rank_group *group);

/* Wait until all that this rank has put or sent has landed. */
sw_status sw_group_fence(sw_rank_group *group, const char *what);

/* With the lock held: end the communicator with `status`, unless it has ended already. That stops
 * its traffic and ends its requests. Returns the error that ended it. */
sw_status sw_group_fail(sw_rank_group *group, sw_status status) __attribute__((cold));

/* Take the lock, unless the communicator has ended. */
static inline sw_status sw_group_enter(sw_rank_group *group)
{
    sw_progress_lock(&group->fabric.progress);
    if (SW_LIKELY(!sw_fabric_failed(&group->fabric)))
        return SW_OK;
    sw_status status = sw_group_fail(group, SW_ERR_INTERNAL);
    sw_progress_unlock(&group->fabric.progress);
    return status;
}

/* Unlock. An error ends the communicator first. */
static inline sw_status sw_group_leave(sw_rank_group *group, sw_status status)
{
    if (SW_UNLIKELY(status))
        status = sw_group_fail(group, status);
    sw_progress_unlock(&group->fabric.progress);
    return status;
}

/* sw_group_fail, for a caller that does not hold the lock. */
static inline sw_status sw_group_give_up(sw_rank_group *group, sw_status status)
{
    sw_progress_lock(&group->fabric.progress);
    return sw_group_leave(group, status);
}

/* A send or receive has no place in the order of collectives, so other threads may make those
 * meanwhile. Before the library makes collectives of its own for one, it holds theirs back until
 * sw_group_admit_others. False, and nothing is held back, while one of theirs is under way. */
bool sw_group_exclude_others(sw_rank_group *group);
void sw_group_admit_others(sw_rank_group *group);

/* With the lock held, which it releases if it fails. */
sw_status sw_group_await_admission(sw_rank_group *group) __attribute__((cold));

/* sw_group_enter, for a host collective. */
static inline sw_status sw_group_enter_in_order(sw_rank_group *group)
{
    sw_status status = sw_group_enter(group);

    return SW_UNLIKELY(!status && group->is_exclusive) ? sw_group_await_admission(group) : status;
}

/* Ranks give windows their ids in one order. So for sw_group_exclude_others, all between these two
 * is one collective. They nest, and the caller has a reference. */
void sw_group_begin_window_change(sw_rank_group *group);

static inline void sw_group_end_window_change(sw_rank_group *group)
{
    atomic_fetch_sub(&group->changing_windows, 1);
}

/* Something other than a request to wait for. `check` returns SW_BLOCKED until it holds, having set
 * the peer that it needs, and a number that grows as that peer makes progress. */
struct sw_condition {
    sw_status (*check)(sw_condition *condition);
    const char *what;
    int peer; /* SW_NO_PEER where other work has the deadline */
    uint64_t progress;
};

enum { SW_NO_PEER = -2 };

/* With the lock held: wait for the condition, then leave as sw_group_leave does. */
sw_status sw_group_await_and_leave(sw_rank_group *group, sw_condition *condition);

#endif
