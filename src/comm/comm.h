/* The communicator: it owns one of each layer, and advances them. Those layers see only its
 * group. */
#ifndef SW_COMM_COMM_H
#define SW_COMM_COMM_H

#include "core/group.h"
#include "health/health.h"
#include "host/executor.h"
#include "host/p2p.h"

#define SW_LONGEST_TIMEOUT_MS (UINT64_C(3650) * 86400 * 1000)

struct sw_comm {
    sw_rank_group group; /* first, as sw_group_of expects */
    sw_staging staging;
    sw_executor executor;
    sw_p2p p2p;
    sw_health *health; /* NULL early in init; freed with the last reference */
    atomic_bool revoked;
    atomic_bool has_told_of_death; /* sw_comm_error has, before it ended the communicator */
    int owner_pid;
    sw_requests collectives; /* on the host, in order; only the first runs */
    sw_requests transfers;
    bool started; /* the first of the collectives has been given to the executor */
    sw_stall stall;
    int *nodes; /* and after them the topology's domains and rails */
    sw_locality locality;
};

extern const sw_group_ops sw_comm_group_ops;

/* What a communicator is being made from. */
typedef struct sw_init_context sw_init_context;
struct sw_init_context {
    sw_settings settings;
    sw_comm_options options;
    sw_status (*check)(sw_init_context *init); /* a further reason to give up; may be NULL */
    char fingerprint[128];                     /* further lines for the rendezvous */
    int job_rank;      /* this rank's, or -1; options.job_ranks comes first */
    void *gpu_context; /* the parent's, or NULL */
    bool with_gpu;     /* some rank has one */
    bool tries_gpu;    /* this rank would like one */
    int without_gpu;   /* the first rank that would not, or -1 */
};

/* Read the caller's options, over the settings that `init` has. */
sw_status sw_init_apply_options(sw_init_context *init, const sw_comm_options *options);

/* SW_OK, or why to give up. It is called with no lock, since it runs the caller's code. */
sw_status sw_init_check(sw_init_context *init);

/* An id that only ranks who are handed it can know, whatever SW_COMM_ID says. */
sw_status sw_create_private_id(const sw_settings *settings, sw_unique_id *id);

sw_status sw_comm_join(sw_comm **comm, const sw_unique_id *id, int rank, int size,
                       sw_init_context *init);

/* Join the rendezvous and connect. On failure the caller releases what has been made. */
sw_status sw_comm_connect(sw_comm *comm, const sw_unique_id *id, sw_init_context *init);

/* End whatever is still running with SW_ERR_ABORTED, and give up the handle. This thread's last
 * error is left as it was. Call it without the lock. */
void sw_comm_end(sw_comm *comm, sw_close_reason close_reason);

/* The next five are called with the progress lock held. */

/* The progress context's `lingers` and `poll`. */
bool sw_comm_lingers(sw_progress *progress, sw_timer *timer);
bool sw_comm_progress(sw_progress *progress, sw_poll_mode mode);
void sw_comm_finish_transfer(sw_transfer *transfer);

/* End the request if it is a host receive that has no message. Returns whether it was. */
bool sw_comm_cancel(sw_request *request);

/* As sw_group_fail. */
sw_status sw_comm_fail(sw_comm *comm, sw_status status) __attribute__((cold));

/* These take the lock themselves. */

sw_status sw_comm_run(sw_comm *comm, const sw_call *call, const sw_options *opts);
/* A public collective with even blocks, which is not counted among the calls served. */
sw_status sw_comm_run_own(sw_comm *comm, sw_collective collective, const void *send, void *recv,
                          size_t count, sw_type type, sw_op op, int root,
                          const sw_call_options *options);
sw_status sw_comm_transfer(sw_comm *comm, const sw_transfer *transfer, const sw_options *opts);

/* With the lock held, and unless `status` is an error: put, signal, and send all that is queued for
 * the peer, waiting if that is too much. Then leave as sw_group_leave does. */
sw_status sw_put_and_leave(const char *name, sw_window *window, const sw_piece *piece,
                           uint32_t index, sw_status status);

/* sw_group_all_gather. If `init` is set and its caller cancels, the communicator is revoked. */
sw_status sw_comm_agree(sw_comm *comm, sw_status status, const void *mine, void *all, size_t size,
                        sw_init_context *init);

#endif
