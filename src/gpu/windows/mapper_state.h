/* What the mapper's own files share. All of its state is under the progress lock, which the callers
 * of these functions hold. */
#ifndef SW_GPU_WINDOWS_MAPPER_STATE_H
#define SW_GPU_WINDOWS_MAPPER_STATE_H

#include "gpu/runtime/window.h"
#include "gpu/windows/mapper.h"

#include <unistd.h>

enum { NAP_US = 100 };

/* The signals. A request to unmap gets its reply at once, and UNMAPPED when it has been done. */
enum { REQUESTED, REPLIED, UNMAPPED, SIGNAL_COUNT };

typedef enum { MAP, UNMAP, WINDOW_RETIRED } request_kind;

typedef struct {
    uint64_t kind;
    uint64_t key; /* the range's, or the window's serial number */
    sw_gpu_memory_handle handle;
} request;

/* The window has one for each rank, which that rank writes. */
typedef struct {
    request request;
    char *address; /* the reply: where it has mapped this rank's range, or NULL */
} peer_area;

/* Each kind has a thread of its own, since any but the first may wait for the GPU. */
typedef enum { IMPORT, ALLOCATE, PUBLISH, AWAIT_UNUSED, RELEASE, JOB_KINDS } job_kind;

typedef struct job job;

typedef struct {
    job_kind kind;
    void (*run)(sw_mapper *mapper, job *j);         /* calls the driver, without the lock */
    sw_status (*finish)(sw_mapper *mapper, job *j); /* the rest, with it */
} job_steps;

struct job {
    job *next;
    const job_steps *steps;
    sw_registration *registration; /* for ALLOCATE, PUBLISH and AWAIT_UNUSED */
    /* For a peer's memory. Between IMPORT and RELEASE, the job is the record of the mapping. */
    struct domain_peer *owner; /* NULL in a window, where nobody waits for the release */
    request request;
    int fd;
    sw_gpu_memory mapping;
    sw_multicast multicast;
    sw_flat flat;
};

struct sw_registration {
    sw_registration *next;
    sw_mapped_range *range; /* or NULL */
    uint64_t key;           /* as in its requests */
    bool is_window;         /* it stands for a retired one */
    sw_gpu_memory_handle handle;
    int fd;
    bool withdrawn;
    CUevent unused;
    job publishing, awaiting; /* the former follows the replies to MAP */
    /* A share has these in the place of a range. */
    struct domain_peer *peer;
    uint64_t size;
    sw_gpu_memory memory;
    char *mapped;
    bool settled;
};

typedef struct domain_peer {
    int rank;
    uint64_t served;            /* of its requests */
    uint64_t sent, unmaps_sent; /* of this rank's, to it */
    char *reply;                /* the source of a put, so it stays until the next request */
    job *imports;
} domain_peer;

typedef struct {
    sw_mapper *mapper;
    job *first, *last;
    bool running;
} worker;

typedef struct {
    sw_registration *registration;
    request_kind kind;
} queued_request;

struct sw_mapper {
    sw_gpu_client client; /* first, so that the hooks' pointer is this one */
    sw_gpu *gpu;
    sw_window *window; /* NULL if no rank has a peer in its domain */
    sw_registration *registrations;

    sw_queue requests; /* of queued_request; the first is the one under way */
    request outgoing;
    enum { IDLE, ASKING, PUBLISHING } phase;
    uint64_t queued, completed, shares;
    uint64_t stalled_at; /* the request, counted from 1, on which a caller has last given up */
    unsigned releasing;  /* registrations whose peers have yet to hear of their release */
    bool overdue;        /* a caller has given up on a release that is still under way */

    worker workers[JOB_KINDS];
    atomic_int threads;
    atomic_bool closing;
    int peer_count;
    domain_peer peers[];
};

static inline void sw_mapper_lock(const sw_mapper *mapper)
{
    sw_progress_lock(&mapper->gpu->fabric->progress);
}

static inline void sw_mapper_unlock(const sw_mapper *mapper)
{
    sw_progress_unlock(&mapper->gpu->fabric->progress);
}

/* A peer that has left maps nothing, and needs no answer. */
static inline bool sw_mapper_is_gone(const sw_mapper *mapper, const domain_peer *peer)
{
    sw_fabric *fabric = mapper->gpu->fabric;

    return sw_fabric_failed(fabric) || fabric->links[peer->rank].closed;
}

static inline uint64_t sw_mapper_count_from(const sw_mapper *mapper, const domain_peer *peer,
                                            int signal)
{
    return sw_signal_read(&sw_window_signals(mapper->window, peer->rank)[signal]);
}

static inline const peer_area *sw_mapper_area_of(const sw_mapper *mapper, const domain_peer *peer)
{
    return (const peer_area *)(void *)mapper->window->data + peer->rank;
}

static inline void sw_close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* ---- mapper.c ---- */

/* A thread takes the job up after the next poll, or at once with the second function. */
void sw_mapper_add_job(sw_mapper *mapper, job *added);
void sw_mapper_start_workers(sw_mapper *mapper);

/* Write to this rank's area at the peer, and raise a signal. */
sw_status sw_mapper_tell(const sw_mapper *mapper, const domain_peer *peer, size_t offset,
                         const void *source, size_t size, uint32_t signal);

/* It drops the lock meanwhile. Returns whether `holds` came true in time. */
bool sw_mapper_await(const sw_gpu_hold *hold,
                     bool (*holds)(const sw_mapper *mapper, const void *argument),
                     const void *argument, uint64_t limit_ns);

/* This needs no lock. */
void sw_mapper_log_staging(const sw_gpu *gpu, int owner);

/* ---- mapper_imports.c ---- */

sw_status sw_mapper_serve_peers(sw_mapper *mapper);

/* Add jobs that unmap all of the peers' memory. */
void sw_mapper_release_imports(sw_mapper *mapper);

/* NULL if it has been destroyed. */
sw_gpu_window *sw_mapper_find_window(const sw_gpu *gpu, uint64_t serial);

/* Take from the window what neither end uses any more. Without memory for a job, it stays there. */
void sw_mapper_release_parts(sw_mapper *mapper, sw_gpu_window_state *state);

/* ---- mapper_requests.c ---- */

/* The first needs no lock, and gives NULL if memory is short. The third takes a listed one. */
sw_registration *sw_mapper_new_registration(const job_steps *awaiting, const job_steps *publishing);
void sw_mapper_list_registration(sw_mapper *mapper, sw_registration *registration);
void sw_mapper_free_registration(sw_mapper *mapper, sw_registration *registration);

/* A request other than MAP frees its registration once the peers have replied. */
sw_status sw_mapper_enqueue(sw_mapper *mapper, sw_registration *registration, request_kind kind);
sw_status sw_mapper_advance_requests(sw_mapper *mapper);

/* The `finish` of every PUBLISH job, which ends the request to map. */
sw_status sw_mapper_finish_publishing(sw_mapper *mapper, job *j);

/* Count one more registration that is to be unmapped, and wait a limited time until all are. */
void sw_mapper_await_release(const sw_gpu_hold *hold);
bool sw_mapper_all_are_released(const sw_mapper *mapper, const void *unused);

#endif
