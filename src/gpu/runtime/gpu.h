/* A communicator's GPU, and its windows, as the rest of the library sees them.
 *
 * sw_rank_group.gpu is NULL until sw_comm_attach_gpu. A part that needs staging makes it then or in
 * a collective call of its own, with sw_gpu_window_create, and finds what it needs in
 * sw_window.gpu. The communicator frees the windows that are left.
 *
 * The progress thread needs the progress lock to serve kernels. So make no CUDA call that can wait
 * for a kernel under that lock: no launch, copy, allocation, free or synchronisation.
 */
#ifndef SW_GPU_RUNTIME_GPU_H
#define SW_GPU_RUNTIME_GPU_H

#include "gpu/backend.h"
#include "gpu/memory/export.h"
#include "gpu/runtime/launch.h"
#include "gpu/runtime/pending.h"
#include "window/window.h"

#include <switchyard/device_layout.h>

typedef enum {
    SW_PATH_SELF,
    SW_PATH_NVLINK,
    SW_PATH_GPUDIRECT,
    SW_PATH_STAGED,
    SW_PATH_HOST, /* what SW_READ_IN_PLACE makes of a staged peer on the node */
} sw_gpu_path;

/* The most ranks in one domain: a GB200 NVL72 rack. */
enum { SW_GPU_MAX_DOMAIN = 72 };

/* What every rank knows of each rank's GPU. */
typedef struct {
    char uuid[16], bus_id[16];
    uint64_t process;               /* equal for ranks in one process */
    int32_t sm_count, architecture; /* the latter is 90 for sm_90 */
    int32_t domain;                 /* the lowest rank of those that all map each other's memory */
    int32_t node;                   /* as in sw_topology; a domain may span several */
    int32_t sharers;                /* ranks of the communicator on this GPU; at least 1 */
    bool vmm, multicast;            /* the latter holds for the whole domain or for none of it */
    bool gpudirect;
} sw_gpu_properties;

/* A part of the library that keeps state on the GPU. It owns this struct. Each hook may be NULL. */
typedef struct sw_gpu_client sw_gpu_client;
struct sw_gpu_client {
    /* The communicator is ending, or sw_gpu_close_client was called. None of the client's kernels
     * runs, the context is current, no lock is held, and the communicator's windows are still
     * there. The latest client comes first. */
    void (*close)(sw_gpu_client *client);
    /* These run under the progress lock, and return false or SW_OK for a `kind` that is not theirs.
     * The first names a wait, as in "all_reduce of 8 f32". The second turns a kernel's
     * sw_device_fail into the error that ends the communicator. */
    bool (*name_wait)(sw_gpu_client *client, uint32_t kind, uint64_t detail, char *text,
                      size_t size);
    sw_status (*explain)(sw_gpu_client *client, const sw_device_fault *fault);
    /* Under the progress lock, each time that the progress thread looks at the GPU. */
    sw_status (*advance)(sw_gpu_client *client, uint64_t now_ns);
    /* Under the progress lock, within sw_gpu_halt. */
    void (*halt)(sw_gpu_client *client);
    sw_gpu_client *next;
};

typedef struct sw_copy_engines sw_copy_engines;
typedef struct sw_gpu_watch sw_gpu_watch;
typedef struct sw_mapper sw_mapper;
typedef struct sw_proxy sw_proxy;
typedef struct sw_views sw_views;

struct sw_gpu {
    sw_fabric *fabric;
    CUcontext context;             /* for sw_cuda_enter */
    sw_device_comm *handle;        /* in device memory: for sw_device_spin and sw_device_fail */
    sw_gpu_properties *properties; /* by rank */
    int device;
    bool one_domain;  /* every rank maps every other's memory */
    bool spans_nodes; /* this rank's domain does */

    sw_launcher *launcher; /* NULL early in attaching */

    /* The rest is private to src/gpu. */
    bool *atomics; /* by rank */
    bool retained; /* the context is the primary one, and we hold a reference */
    /* The scope within which a NIC's writes need no flush, and whether the driver has one. */
    unsigned ordered_scope;
    bool can_flush;
    atomic_bool expecting;
    /* NULL until some call has used the copy engines. Then a pinned word, which a peer sets when it
     * gives up such calls. */
    const uint64_t *_Atomic copy_alarm;
    sw_gpu_memory control;
    CUfunction put_kernel, wait_kernel;
    uint64_t spin_ns, active_ns;
    sw_pending pending; /* puts, signals and waits on streams */
    sw_replays replays;
    sw_gpu_client *clients;
    struct sw_gpu_window *windows;
    sw_views *views;               /* NULL early in attaching */
    sw_mapper *mapper;             /* likewise */
    uint64_t window_count;         /* made so far */
    sw_copy_engines *copy_engines; /* or NULL */
    sw_gpu_watch *watch;
    sw_proxy *proxy; /* NULL until some window needs it */
    struct sw_streams *streams;
    /* As in sw_comm_stats. They are written under the stream lock. */
    atomic_bool suspended;
    _Atomic uint64_t suspendable_size, send_slots_size;
    sw_gpu *next; /* in the process; see reaper.c */
};

/* sw_window_pointer and sw_window_size give each rank's part. Parts that the library allocates are
 * zeroed, aligned to 256 bytes at least, and mapped throughout a domain. */
typedef struct sw_gpu_window {
    sw_device_window *handle;     /* in device memory */
    char *multicast;              /* or NULL, which the ranks of a domain agree on */
    bool all_mapped;              /* every rank maps every part; the same on all ranks */
    atomic_bool retired;          /* its memory may have been freed, and the address reused */
    struct sw_gpu_window *leader; /* or NULL */
    sw_part *parts;               /* by rank; the addresses are the GPU's */
    struct sw_gpu_window_state *state;
    struct sw_gpu_window *next;
} sw_gpu_window;

/* With the progress lock: the GPU memory of the communicator and its windows, but for the caller's.
 */
uint64_t sw_gpu_allocated_size(const sw_gpu *gpu);

/* For memory that the library allocates. */
sw_gpu_path sw_gpu_path_to(const sw_gpu *gpu, int peer);

static inline bool sw_gpu_same_node(const sw_gpu *gpu, int peer)
{
    return gpu->properties[peer].node == gpu->properties[gpu->fabric->rank].node;
}

/* Whether `mapper`, a rank of `owner`'s domain, can import what that has exported; and whether all
 * of the domain can. Every rank gets the same answers. */
bool sw_gpu_can_map(const sw_gpu *gpu, const sw_gpu_memory_handle *exported, int owner, int mapper);
bool sw_gpu_domain_can_map(const sw_gpu *gpu, const sw_gpu_memory_handle *exported, int owner);

static inline bool sw_gpu_some_domain_has_peers(const sw_gpu *gpu)
{
    for (int rank = 0; rank < gpu->fabric->size; rank++)
        if (gpu->properties[rank].domain != rank)
            return true;
    return false;
}

/* It takes the progress lock. */
void sw_gpu_add_client(sw_gpu *gpu, sw_gpu_client *client);

/* Call it after a launch, without the lock, so that the proxy does not nap through the kernel's
 * first work request. It is only a hint, and costs a load where there is no proxy. */
void sw_gpu_expect_work(sw_gpu *gpu);

/* ---- Making and ending it: the steps that need no peer ---- */

/* The context is current. On failure too, the caller frees *gpu unless it is NULL. */
sw_status sw_gpu_open(sw_fabric *fabric, const sw_settings *settings, CUcontext context,
                      sw_gpu **gpu);

/* The port between nodes, if its NICs can be given GPU memory; otherwise NULL. */
sw_port *sw_gpu_network(const sw_fabric *fabric);

/* Give kernels a proxy, whose queue is at the start of the host window `area`. The caller sets
 * gpu->proxy under the progress lock. */
sw_status sw_gpu_open_proxy(sw_gpu *gpu, sw_window *area, sw_proxy **proxy);
void sw_gpu_free_proxy(sw_proxy *proxy);

/* Its clients, windows and proxy have gone. The context is current; release it last. */
void sw_gpu_free_memory(sw_gpu *gpu);
void sw_gpu_free(sw_gpu *gpu);

#endif
