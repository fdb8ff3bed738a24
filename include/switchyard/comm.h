/* Communicators: starting, splitting and ending them. Include <switchyard.h>, not this file. */
#ifndef SWITCHYARD_COMM_H
#define SWITCHYARD_COMM_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SW_MAX_RANKS 65536
#define SW_UNIQUE_ID_SIZE 128
#define SW_NO_COLOR (-1)

typedef struct sw_comm sw_comm;

/* A job's rendezvous address, and the secret that authenticates its ranks. Copy it as bytes. */
typedef struct {
    char bytes[SW_UNIQUE_ID_SIZE];
} sw_unique_id;

enum {
    /* For the sw_comm_init* calls. If every rank sets it, init also attaches the current CUDA
     * context, as sw_comm_attach_gpu does. If some rank does not, or attaching fails, init still
     * succeeds: sw_comm_gpu then gives -1, and sw_last_error says why. */
    SW_COMM_TRY_GPU = 1,
};

typedef struct {
    size_t size;
    uint64_t timeout_ms;   /* replaces SW_TIMEOUT */
    const char *algorithm; /* replaces SW_ALGO */
    /* If set, the call that makes the communicator calls this at least every 50 ms, on the calling
     * thread, and ends with SW_ERR_ABORTED once it returns non-zero. */
    int (*cancelled)(void *context);
    void *context;
    uint64_t max_sms; /* replaces SW_MAX_SMS */
    uint64_t flags;   /* SW_COMM_* */
    /* The group's name in errors, traces and sw-info job. Its first 47 characters are copied. */
    const char *name;
    /* For each rank of the new communicator, its rank in the whole job, which errors and traces
     * then show. All ranks must give the same list, or they fail. By default a child's ranks keep
     * the job ranks that they had, and other communicators use the launcher's ranks, if those are
     * distinct. */
    const int *job_ranks;
    /* The network between nodes, by a name that NCCL_NET takes, such as "IB" or "Socket".
     * SW_TRANSPORTS and NCCL_NET take precedence. */
    const char *network;
} sw_comm_options;

/* Make an id for one sw_comm_init. One process calls this and hands the id to all ranks. It need
 * not be a rank, but must live until their init has returned. With SW_COMM_ID set, every process
 * gets the same id, and rank 0 listens at that address. Such an id serves any number of inits, but
 * no rank may start the next before all ranks of the last have arrived. */
SW_API sw_status sw_unique_id_create(sw_unique_id *id);

/* Join a communicator of `size` ranks. Blocks until all have joined; ranks of one process call it
 * from different threads. Settings are read now. On failure *comm is NULL. A forked child may make
 * communicators, but not use its parent's. */
SW_API sw_status sw_comm_init(sw_comm **comm, const sw_unique_id *id, int rank, int size,
                              const sw_comm_options *options);

/* As sw_comm_init, with rank, size and rendezvous address taken from the variables that mpirun,
 * srun or torchrun set. */
SW_API sw_status sw_comm_init_from_env(sw_comm **comm, const sw_comm_options *options);

/* Gathers `size` bytes from every rank into `all`, in rank order. Returns 0 on success. */
typedef int (*sw_all_gather_fn)(void *context, const void *mine, void *all, size_t size);

/* As sw_comm_init, for a caller that has an all-gather already, such as MPI's. The callback runs
 * on the calling thread, and only during this call. */
SW_API sw_status sw_comm_init_from_callback(sw_comm **comm, int rank, int size,
                                            sw_all_gather_fn all_gather, void *context,
                                            const sw_comm_options *options);

/* Collective. Ranks with equal `color` (0 or more) form a new communicator, ordered by `key` and
 * then by their old rank. SW_NO_COLOR gives NULL. The child inherits the parent's settings,
 * except those in `options`, and may outlive it. */
SW_API sw_status sw_comm_split(sw_comm *parent, int color, int key, sw_comm **child,
                               const sw_comm_options *options);

/* Collective over two communicators, which may belong to separately launched jobs. One side makes
 * an id with sw_comm_unique_id, and passes it to the other by any means. Each side's rank 0 gives
 * the id, and the other ranks may pass NULL. The ranks of `side` 0 come first in the child, and
 * those of side 1 follow. The child inherits as in sw_comm_split, so both jobs need the same
 * settings. */
SW_API sw_status sw_comm_merge(sw_comm *parent, const sw_unique_id *id, int side, sw_comm **child,
                               const sw_comm_options *options);

/* Finish this rank's requests, deliver what it has sent, and free the communicator with its
 * windows. Unmatched host receives are cancelled, as by sw_cancel, unless a thread is waiting for
 * them. Peers need not call it at the same time. It frees even when it returns an error. Finished
 * requests stay valid until they are waited for. NULL succeeds. */
SW_API sw_status sw_comm_destroy(sw_comm *comm);

/* Free the communicator without waiting for any peer. Its unfinished calls and requests, on any
 * thread, end with SW_ERR_ABORTED. NULL succeeds. */
SW_API sw_status sw_comm_abort(sw_comm *comm);

/* Do what the library does in exit(0), for a process that is about to call _exit: tell the peers of
 * every communicator that this is no crash, and wait until what was sent has landed. Other threads
 * may still be in calls. Make no call afterwards. */
SW_API void sw_prepare_exit(void);

/* Have this process end, in whatever way, with a line on standard error that gives `rank` and the
 * successful calls of all communicators made from now on. SW_REPORT_CALLS=1 does this in the first
 * init; call it earlier to get a line also if no communicator is ever made. Further calls do
 * nothing. It starts a helper process, which is no child of the caller's. */
SW_API sw_status sw_report_calls(int rank);

/* This rank, and the number of ranks; -1 for NULL. */
SW_API int sw_comm_rank(const sw_comm *comm);
SW_API int sw_comm_size(const sw_comm *comm);

/* SW_OK, or the error that ended the communicator, with its text in sw_last_error. Every later call
 * on it returns the same error. There is one exception. After a peer's death, calls go on while
 * some rank has messages or collectives that can finish without that peer. If this function has
 * reported the death meanwhile, sw_comm_destroy returns it too. */
SW_API sw_status sw_comm_error(sw_comm *comm);

/* The transport that carries traffic to `peer`: its name in SW_TRANSPORTS, or "self"; NULL for a
 * bad rank. */
SW_API const char *sw_comm_transport(const sw_comm *comm, int peer);

/* Totals for this rank since init. */
typedef struct {
    size_t size;
    uint64_t staging_size;  /* staging memory touched so far, by peers or this rank */
    uint64_t staging_limit; /* the most that staging_size can become */
    uint64_t staged_bytes;  /* payload sent through a staging copy */
    uint64_t direct_bytes;  /* payload sent zero-copy from the caller's buffer */
    uint64_t network_bytes; /* bytes handed to network transports, puts included */
    uint64_t gpu_size;      /* GPU memory that the library holds, windows included */
    /* Collectives, sends, receives and MoE calls (each half of a split one) that were put on a
     * stream. A captured call counts once here. */
    uint64_t stream_calls;
    uint64_t stream_bytes;     /* in the send buffers of those; MoE's rows are not counted */
    uint64_t suspendable_size; /* the part of gpu_size that sw_comm_suspend would free */
    uint64_t suspended;        /* 1 between sw_comm_suspend and sw_comm_resume */
    uint64_t pinned_size;      /* this rank's host memory that is pinned for its GPU */
    /* Launches of graphs that hold stream calls, and those calls, once they have ended. They stay 0
     * with SW_GRAPH_MIXING=0. */
    uint64_t replays, replayed_calls;
} sw_comm_stats;

/* Fill in `stats`, whose `size` the caller has set. */
SW_API sw_status sw_comm_get_stats(sw_comm *comm, sw_comm_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
