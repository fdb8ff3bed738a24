/* See mapper.h. All of a mapper's state is under the progress lock. */
#include "gpu/windows/mapper.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "gpu/runtime/window.h"

#include <inttypes.h>
#include <unistd.h>

/* A peer may be stopped, or in a call of the driver that waits for this rank. So callers wait no
 * longer than this, and the work ends in the background. */
#define LONGEST_MAP_NS (10 * SW_SECOND)
#define LONGEST_UNMAP_NS (2 * SW_SECOND)

enum { NAP_US = 100, LONGEST_NAP_US = 2000 };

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
struct job {
    job *next;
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
    uint64_t window;        /* the serial number, if it stands for a retired window */
    sw_gpu_memory_handle handle;
    int fd;
    bool withdrawn;
    CUevent unused;
    job publishing, awaiting;
    /* A share has these in the place of a range. */
    struct domain_peer *peer;
    uint64_t key, size;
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

static void lock(const sw_mapper *mapper)
{
    sw_progress_lock(&mapper->gpu->fabric->progress);
}

static void unlock(const sw_mapper *mapper)
{
    sw_progress_unlock(&mapper->gpu->fabric->progress);
}

static void add_job(sw_mapper *mapper, job_kind kind, job *added)
{
    worker *w = &mapper->workers[kind];

    added->next = NULL;
    *(w->first ? &w->last->next : &w->first) = added;
    w->last = added;
}

/* A peer that has left maps nothing, and needs no answer. */
static bool is_gone(const sw_mapper *mapper, const domain_peer *peer)
{
    sw_fabric *fabric = mapper->gpu->fabric;

    return sw_fabric_failed(fabric) || fabric->links[peer->rank].closed;
}

static uint64_t count_from(const sw_mapper *mapper, const domain_peer *peer, int signal)
{
    return sw_signal_read(&sw_window_signals(mapper->window, peer->rank)[signal]);
}

static const peer_area *peer_area_of(const sw_mapper *mapper, const domain_peer *peer)
{
    return (const peer_area *)(void *)mapper->window->data + peer->rank;
}

static sw_status tell(const sw_mapper *mapper, const domain_peer *peer, size_t offset,
                      const void *source, size_t size, uint32_t signal)
{
    if (is_gone(mapper, peer))
        return SW_OK;
    return sw_window_put(mapper->window, peer->rank,
                         (uint64_t)mapper->gpu->fabric->rank * sizeof(peer_area) + offset, source,
                         size, signal);
}

static sw_status reply(const sw_mapper *mapper, domain_peer *peer, char *address)
{
    peer->reply = address;
    return tell(mapper, peer, offsetof(peer_area, address), &peer->reply, sizeof peer->reply,
                REPLIED);
}

/* ---- Peers' memory ---- */

static sw_gpu_window *find_window(const sw_gpu *gpu, uint64_t serial)
{
    sw_gpu_window *window = gpu->windows;

    while (window && window->state->serial != serial)
        window = window->next;
    return window;
}

/* Take from the window what neither end uses any more. Without memory for a job, it stays there. */
static void release_parts(sw_mapper *mapper, sw_gpu_window_state *state)
{
    job *made;

    if (!state->unused)
        return;
    if ((state->multicast.object.kind || state->flat.base) && (made = malloc(sizeof *made))) {
        *made = (job){ .multicast = state->multicast, .flat = state->flat };
        state->flat = (sw_flat){ 0 };
        state->multicast = (sw_multicast){ 0 };
        add_job(mapper, RELEASE, made);
    }
    for (int i = 0; i < mapper->peer_count; i++) {
        sw_gpu_window_peer *part = &state->peers[mapper->peers[i].rank];

        if (part->retired && part->data.kind && (made = malloc(sizeof *made))) {
            *made = (job){ .mapping = part->data };
            part->data = (sw_gpu_memory){ 0 };
            add_job(mapper, RELEASE, made);
        }
    }
}

/* SW_BLOCKED while its descriptor is on its way. */
static sw_status start_import(sw_mapper *mapper, domain_peer *peer, const request *asked)
{
    sw_fabric *fabric = mapper->gpu->fabric;
    sw_port *port = fabric->links[peer->rank].port;
    job *made = malloc(sizeof *made);

    if (!made)
        return sw_fail_memory("a peer's registration");
    *made = (job){ .owner = peer, .request = *asked, .fd = -1 };
    if (asked->handle.has_descriptor && sw_gpu_same_node(mapper->gpu, peer->rank) &&
        !port->transport->receive_fd(port, peer->rank, SW_FD_REGISTRATION, &made->fd)) {
        atomic_store_explicit(&fabric->progress.neglected, true, memory_order_relaxed);
        free(made);
        return SW_BLOCKED;
    }
    add_job(mapper, IMPORT, made);
    return SW_OK;
}

static sw_status start_release(sw_mapper *mapper, domain_peer *peer, uint64_t key)
{
    job **place = &peer->imports, *found;

    while ((found = *place) && found->request.key != key)
        place = &found->next;
    if (!found)
        return tell(mapper, peer, 0, NULL, 0, UNMAPPED);
    *place = found->next;
    add_job(mapper, RELEASE, found);
    return SW_OK;
}

static sw_status serve(sw_mapper *mapper, domain_peer *peer)
{
    const request *asked = &peer_area_of(mapper, peer)->request;
    sw_status status = SW_OK;
    sw_gpu_window *window;

    if (asked->kind == MAP)
        return start_import(mapper, peer, asked);
    if (asked->kind == UNMAP) {
        status = start_release(mapper, peer, asked->key);
    } else if ((window = find_window(mapper->gpu, asked->key))) {
        window->state->peers[peer->rank].retired = true;
        release_parts(mapper, window->state);
    }
    return status ? status : reply(mapper, peer, NULL);
}

/* ---- This rank's memory ---- */

static sw_status enqueue(sw_mapper *mapper, sw_registration *registration, request_kind kind)
{
    queued_request *added = sw_queue_push(&mapper->requests, sizeof *added);

    if (!added)
        return sw_fail_memory("a registration");
    *added = (queued_request){ registration, kind };
    mapper->queued++;
    return SW_OK;
}

static void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static sw_status ask(sw_mapper *mapper, const queued_request *next)
{
    sw_registration *registration = next->registration;
    sw_status status = SW_OK;
    uint64_t key = next->kind == WINDOW_RETIRED ? registration->window
                   : registration->peer         ? registration->key
                                                : registration->range->mapped.key;

    mapper->outgoing = (request){ next->kind, key, registration->handle };
    mapper->phase = ASKING;
    for (int i = 0; i < mapper->peer_count && !status; i++) {
        domain_peer *peer = &mapper->peers[i];
        sw_port *port = mapper->gpu->fabric->links[peer->rank].port;

        if (registration->peer && registration->peer != peer)
            continue;
        peer->sent++;
        peer->unmaps_sent += next->kind == UNMAP;
        if (registration->fd >= 0 && sw_gpu_same_node(mapper->gpu, peer->rank) &&
            !is_gone(mapper, peer))
            status =
                port->transport->send_fd(port, peer->rank, SW_FD_REGISTRATION, registration->fd);
        if (!status)
            status = tell(mapper, peer, 0, &mapper->outgoing, sizeof mapper->outgoing, REQUESTED);
    }
    close_descriptor(&registration->fd);
    return status;
}

static bool all_have_raised(const sw_mapper *mapper, int signal)
{
    for (const domain_peer *peer = mapper->peers; peer < mapper->peers + mapper->peer_count; peer++)
        if (!is_gone(mapper, peer) &&
            count_from(mapper, peer, signal) < (signal == REPLIED ? peer->sent : peer->unmaps_sent))
            return false;
    return true;
}

static void free_registration(sw_mapper *mapper, sw_registration *registration)
{
    sw_registration **place = &mapper->registrations;

    while (*place != registration)
        place = &(*place)->next;
    *place = registration->next;
    if (registration->range)
        sw_range_free(mapper->gpu, registration->range);
    close_descriptor(&registration->fd);
    free(registration);
}

static void complete_request(sw_mapper *mapper)
{
    sw_queue_pop(&mapper->requests);
    mapper->completed++;
    mapper->phase = IDLE;
}

static void take_replies(sw_mapper *mapper, queued_request done)
{
    if (done.kind != MAP) {
        mapper->releasing -= done.kind == UNMAP;
        free_registration(mapper, done.registration);
        complete_request(mapper);
        return;
    }
    const domain_peer *only = done.registration->peer;
    if (only && !is_gone(mapper, only))
        done.registration->mapped = peer_area_of(mapper, only)->address;
    for (int i = 0; i < mapper->peer_count && !only; i++)
        if (!is_gone(mapper, &mapper->peers[i]))
            *sw_range_address(done.registration->range, mapper->peers[i].rank) =
                peer_area_of(mapper, &mapper->peers[i])->address;
    mapper->phase = PUBLISHING;
    add_job(mapper, PUBLISH, &done.registration->publishing);
}

static sw_status advance_requests(sw_mapper *mapper)
{
    sw_status status = SW_OK;

    while (!status && mapper->requests.count && mapper->phase != PUBLISHING) {
        const queued_request *first = sw_queue_at(&mapper->requests, 0, sizeof *first);

        if (mapper->phase == IDLE)
            status = ask(mapper, first);
        else if (all_have_raised(mapper, REPLIED))
            take_replies(mapper, *first);
        else
            break;
    }
    return status;
}

/* ---- The threads ---- */

static void log_staging(const sw_gpu *gpu, int owner)
{
    sw_log(SW_LOG_INFO,
           "calls on a buffer that rank %d has registered will be staged, since rank %d cannot map "
           "it: %s",
           sw_job_rank(gpu->fabric, owner), sw_job_rank(gpu->fabric, gpu->fabric->rank),
           sw_last_error());
}

static void await_unused(sw_mapper *mapper, sw_registration *registration)
{
    sw_gpu *gpu = mapper->gpu;

    for (unsigned nap_us = NAP_US; !mapper->closing;
         nap_us = (unsigned)sw_min(2 * nap_us, LONGEST_NAP_US)) {
        if (sw_cu.EventQuery(registration->unused) != CUDA_ERROR_NOT_READY &&
            !(registration->window && sw_pending_query(&gpu->pending) == CUDA_ERROR_NOT_READY))
            break;
        usleep(nap_us);
    }
    sw_cu.EventDestroy(registration->unused);
}

/* It leaves no memory if the peer could not map it. */
static void allocate_share(const sw_gpu *gpu, sw_registration *share)
{
    int rank = gpu->fabric->rank, peer = share->peer->rank;
    sw_status status =
        sw_gpu_memory_allocate(&share->memory, gpu->device, share->size, gpu->properties[rank].vmm);

    if (!status)
        status = sw_gpu_memory_export(share->memory.base, share->size, &share->memory,
                                      !sw_gpu_same_node(gpu, peer), &share->handle, &share->fd);
    if (status)
        sw_log(SW_LOG_INFO, "%s", sw_last_error());
    if (status || !sw_gpu_can_map(gpu, &share->handle, rank, peer))
        sw_gpu_memory_release(&share->memory);
}

/* The part of a job that calls the driver, without the lock. */
static void run_job(sw_mapper *mapper, job_kind kind, job *j)
{
    sw_gpu *gpu = mapper->gpu;

    if (kind == IMPORT) {
        if (sw_gpu_memory_import(&j->mapping, gpu->device, &j->request.handle, j->fd))
            log_staging(gpu, j->owner->rank);
        close_descriptor(&j->fd);
    } else if (kind == ALLOCATE) {
        if (!mapper->closing)
            allocate_share(gpu, j->registration);
    } else if (kind == PUBLISH && j->registration->peer) {
        if (!j->registration->mapped)
            sw_gpu_memory_release(&j->registration->memory);
    } else if (kind == PUBLISH) {
        if (sw_range_publish(gpu, j->registration->range))
            log_staging(gpu, gpu->fabric->rank);
    } else if (kind == AWAIT_UNUSED) {
        await_unused(mapper, j->registration);
    } else {
        sw_flat_unmap(&j->flat);
        sw_multicast_destroy(&j->multicast, gpu->device);
        sw_gpu_memory_unmap(&j->mapping);
    }
}

static sw_status note_unused(sw_mapper *mapper, sw_registration *registration)
{
    sw_gpu_window *window =
        registration->window ? find_window(mapper->gpu, registration->window) : NULL;

    if (window) {
        window->state->unused = true;
        release_parts(mapper, window->state);
    }
    return enqueue(mapper, registration, registration->window ? WINDOW_RETIRED : UNMAP);
}

/* The rest of it, with the lock. */
static sw_status finish_job(sw_mapper *mapper, job_kind kind, job *j)
{
    domain_peer *owner = j->owner;

    if (kind == IMPORT) {
        j->next = owner->imports;
        owner->imports = j;
        return reply(mapper, owner,
                     j->mapping.base ? j->mapping.base + j->request.handle.offset : NULL);
    }
    if (kind == AWAIT_UNUSED)
        return note_unused(mapper, j->registration);
    if (kind == ALLOCATE) {
        j->registration->settled = !j->registration->memory.kind;
        return j->registration->settled ? SW_OK : enqueue(mapper, j->registration, MAP);
    }
    if (kind == PUBLISH) {
        j->registration->settled = true;
        complete_request(mapper);
        return SW_OK;
    }
    free(j);
    return owner ? tell(mapper, owner, 0, NULL, 0, UNMAPPED) : SW_OK;
}

/* It drops the lock around each job. */
static void drain_jobs(worker *w)
{
    sw_mapper *mapper = w->mapper;
    job_kind kind = (job_kind)(w - mapper->workers);

    for (job *j; (j = w->first);) {
        sw_cuda_scope scope;

        w->first = j->next;
        unlock(mapper);
        bool entered = !sw_cuda_enter(mapper->gpu->context, &scope);
        run_job(mapper, kind, j);
        if (entered)
            sw_cuda_leave(&scope);
        lock(mapper);
        sw_status status = finish_job(mapper, kind, j);
        if (status)
            sw_fabric_fail(mapper->gpu->fabric, status);
        if (!mapper->closing)
            sw_engine_hand_over(&mapper->gpu->fabric->progress);
    }
}

static void *work(void *argument)
{
    worker *w = argument;
    sw_mapper *mapper = w->mapper;

    lock(mapper);
    drain_jobs(w);
    w->running = false;
    unlock(mapper);
    mapper->threads--;
    return NULL;
}

/* A thread that cannot be started is tried again at the next poll. */
static void start_workers(sw_mapper *mapper)
{
    for (worker *w = mapper->workers; w < mapper->workers + JOB_KINDS; w++) {
        pthread_t thread;

        if (!w->first || w->running || sw_thread_start(&thread, "sw-mapper", work, w))
            continue;
        w->running = true;
        mapper->threads++;
        pthread_detach(thread);
    }
}

static sw_status advance(sw_gpu_client *client, uint64_t now_ns)
{
    sw_mapper *mapper = (sw_mapper *)client;
    sw_status status = advance_requests(mapper);

    (void)now_ns;
    for (int i = 0; i < mapper->peer_count && !status; i++) {
        domain_peer *peer = &mapper->peers[i];

        if (count_from(mapper, peer, REQUESTED) == peer->served || is_gone(mapper, peer))
            continue;
        status = serve(mapper, peer);
        peer->served += !status;
        status = status == SW_BLOCKED ? SW_OK : status;
    }
    start_workers(mapper);
    return status;
}

/* ---- Callers ---- */

static bool is_registered(const sw_mapper *mapper, const void *number)
{
    return mapper->completed >= *(const uint64_t *)number;
}

static bool is_settled(const sw_mapper *mapper, const void *share)
{
    (void)mapper;
    return ((const sw_registration *)share)->settled;
}

static bool all_are_released(const sw_mapper *mapper, const void *unused)
{
    (void)unused;
    return !mapper->releasing && all_have_raised(mapper, UNMAPPED);
}

/* With the lock, which it drops meanwhile. Returns whether `holds` came true in time. */
static bool await(const sw_gpu_hold *hold,
                  bool (*holds)(const sw_mapper *mapper, const void *argument),
                  const void *argument, uint64_t limit_ns)
{
    sw_mapper *mapper = hold->gpu->mapper;
    sw_fabric *fabric = hold->gpu->fabric;
    sw_timer timer = sw_timer_start();

    while (!sw_fabric_failed(fabric)) {
        fabric->progress.poll(&fabric->progress, SW_POLL_FULL);
        if (holds(mapper, argument))
            return true;
        if (sw_timer_read(&timer) >= limit_ns)
            break;
        unlock(mapper);
        sw_group_check_interrupt(hold->group);
        usleep(NAP_US);
        lock(mapper);
    }
    return false;
}

static sw_registration *new_registration(void)
{
    sw_registration *made = malloc(sizeof *made);

    if (made)
        *made = (sw_registration){ .fd = -1,
                                   .publishing.registration = made,
                                   .awaiting.registration = made };
    return made;
}

static void list_registration(sw_mapper *mapper, sw_registration *registration)
{
    registration->next = mapper->registrations;
    mapper->registrations = registration;
}

/* It leaves the registration without a range if the domain cannot map the memory. */
static sw_status export_range(sw_gpu *gpu, char *base, uint64_t size, sw_registration *made)
{
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    int device = -1, rank = gpu->fabric->rank;
    sw_status status =
        SW_CU(PointerGetAttributes, 1, &asked, (void *[]){ &device }, sw_gpu_address(base));
    const char *why =
        "it is not within one allocation of the communicator's GPU that all its peers can map";

    if (!status && device == gpu->device)
        status = sw_gpu_memory_export(base, size, NULL, gpu->spans_nodes, &made->handle, &made->fd);
    if (status)
        return status;
    if (made->handle.kind && sw_gpu_domain_can_map(gpu, &made->handle, rank)) {
        if (!(made->range = sw_range_create(gpu, base, size, true)))
            return sw_fail_memory("a registration");
        if (made->range->entry)
            return SW_OK;
        sw_range_free(gpu, made->range);
        made->range = NULL;
        why = "the communicator has too many registrations";
    }
    close_descriptor(&made->fd);
    sw_log(SW_LOG_INFO,
           "rank %d will stage calls on the %" PRIu64 " bytes that it has registered at %p: %s",
           sw_job_rank(gpu->fabric, rank), size, (void *)base, why);
    return SW_OK;
}

sw_status sw_mapper_register(const sw_gpu_hold *hold, char *base, uint64_t size,
                             sw_registration **registration)
{
    sw_mapper *mapper = hold->gpu->mapper;
    sw_registration *made = new_registration();

    if (!made)
        return sw_fail_memory("a registration");
    sw_status status = mapper->peer_count ? export_range(hold->gpu, base, size, made) : SW_OK;
    lock(mapper);
    list_registration(mapper, made);
    if (status || (made->range && (status = enqueue(mapper, made, MAP)))) {
        free_registration(mapper, made);
    } else {
        *registration = made;
        /* Behind a request that has run out of time already, there is no use in waiting. */
        if (made->range && mapper->completed >= mapper->stalled_at &&
            !await(hold, is_registered, &(uint64_t){ mapper->queued }, LONGEST_MAP_NS))
            mapper->stalled_at = mapper->completed + 1;
    }
    unlock(mapper);
    return status;
}

bool sw_mapper_withdraw(sw_gpu *gpu, sw_registration *registration, sw_mapped_range **range)
{
    sw_mapper *mapper = gpu->mapper;

    lock(mapper);
    const sw_registration *each = mapper->registrations;
    while (each && each != registration)
        each = each->next;
    bool found = each && !each->withdrawn;
    if (found) {
        registration->withdrawn = true;
        if ((*range = registration->range))
            sw_range_withdraw(gpu, *range);
        else
            free_registration(mapper, registration);
    }
    unlock(mapper);
    return found;
}

void sw_mapper_release(const sw_gpu_hold *hold, sw_registration *registration, CUevent unused)
{
    sw_mapper *mapper = hold->gpu->mapper;

    lock(mapper);
    mapper->overdue = mapper->overdue && !all_are_released(mapper, NULL);
    registration->unused = unused;
    mapper->releasing++;
    add_job(mapper, AWAIT_UNUSED, &registration->awaiting);
    mapper->overdue = !await(hold, all_are_released, NULL, mapper->overdue ? 0 : LONGEST_UNMAP_NS);
    unlock(mapper);
}

sw_status sw_mapper_release_window(sw_gpu *gpu, sw_gpu_window *window, CUevent unused)
{
    sw_registration *made = new_registration();

    if (!made) {
        sw_cu.EventDestroy(unused);
        return sw_fail_memory("a window");
    }
    made->withdrawn = true;
    made->unused = unused;
    made->window = window->state->serial;
    made->range = window->state->range;
    window->state->range = NULL;
    lock(gpu->mapper);
    list_registration(gpu->mapper, made);
    add_job(gpu->mapper, AWAIT_UNUSED, &made->awaiting);
    start_workers(gpu->mapper);
    unlock(gpu->mapper);
    return SW_OK;
}

sw_status sw_mapper_share(sw_gpu *gpu, int peer, uint64_t size, sw_registration **share)
{
    sw_mapper *mapper = gpu->mapper;
    sw_registration *made = *share = new_registration();

    if (!made)
        return sw_fail_memory("slots for a peer");
    for (made->peer = mapper->peers; made->peer->rank != peer;)
        made->peer++;
    made->size = size;
    made->withdrawn = true; /* no caller may deregister it */
    lock(mapper);
    made->key = ~mapper->shares++; /* ranges count up from 1 */
    list_registration(mapper, made);
    add_job(mapper, ALLOCATE, &made->awaiting);
    start_workers(mapper);
    unlock(mapper);
    return SW_OK;
}

bool sw_mapper_await_share(const sw_gpu_hold *hold, sw_registration *share, uint64_t limit_ns,
                           sw_shared_memory *memory)
{
    sw_mapper *mapper = hold->gpu->mapper;

    lock(mapper);
    bool settled = await(hold, is_settled, share, limit_ns);
    if (settled)
        *memory = (sw_shared_memory){ share->memory.base, share->mapped, share->memory.size };
    if (settled && !share->mapped)
        free_registration(mapper, share);
    unlock(mapper);
    return settled;
}

sw_status sw_mapper_take_back(const sw_gpu_hold *hold, sw_registration *share)
{
    sw_mapper *mapper = hold->gpu->mapper;

    sw_gpu_memory_destroy(&share->memory);
    lock(mapper);
    sw_status status = enqueue(mapper, share, UNMAP);
    if (!status) {
        mapper->releasing++;
        mapper->overdue =
            !await(hold, all_are_released, NULL, mapper->overdue ? 0 : LONGEST_UNMAP_NS);
    }
    unlock(mapper);
    return status;
}

/* The progress thread has let go, so no worker starts any more. */
static void close_mapper(sw_gpu_client *client)
{
    sw_mapper *mapper = (sw_mapper *)client;

    lock(mapper);
    mapper->closing = true;
    unlock(mapper);
    while (mapper->threads)
        usleep(NAP_US);
    lock(mapper);
    for (job_kind kind = IMPORT; kind < RELEASE; kind++)
        drain_jobs(&mapper->workers[kind]);
    for (domain_peer *peer = mapper->peers; peer < mapper->peers + mapper->peer_count; peer++)
        while (peer->imports)
            start_release(mapper, peer, peer->imports->request.key);
    drain_jobs(&mapper->workers[RELEASE]);
    unlock(mapper);
    for (sw_registration *each = mapper->registrations; each; each = each->next)
        if (each->memory.kind)
            sw_gpu_memory_destroy(&each->memory);
    lock(mapper);
    while (mapper->registrations)
        free_registration(mapper, mapper->registrations);
    unlock(mapper);
    sw_host_window_close(sw_fabric_group(mapper->gpu->fabric), mapper->window);
    mapper->gpu->mapper = NULL;
    sw_queue_free(&mapper->requests);
    free(mapper);
}

static sw_mapper *make_mapper(sw_gpu *gpu, sw_window *window)
{
    size_t count = 0;

    for (int rank = 0; rank < gpu->fabric->size; rank++)
        count += sw_is_domain_peer(gpu, rank);
    sw_mapper *mapper = calloc(1, sizeof *mapper + count * sizeof(domain_peer));
    if (!mapper)
        return NULL;
    mapper->client = (sw_gpu_client){ .close = close_mapper, .advance = advance };
    mapper->gpu = gpu;
    mapper->window = window;
    for (int kind = 0; kind < JOB_KINDS; kind++)
        mapper->workers[kind].mapper = mapper;
    for (int rank = 0; rank < gpu->fabric->size; rank++)
        if (sw_is_domain_peer(gpu, rank))
            mapper->peers[mapper->peer_count++].rank = rank;
    return mapper;
}

sw_status sw_mapper_open(const sw_gpu_hold *hold)
{
    sw_gpu *gpu = hold->gpu;
    sw_window_shape shape = { (uint64_t)gpu->fabric->size * sizeof(peer_area), NULL, SIGNAL_COUNT };
    sw_window *window = NULL;
    sw_status status = SW_OK;

    if (sw_gpu_some_domain_has_peers(gpu) &&
        (status = sw_host_window_create(hold->group, SW_OK, &shape, &window)))
        return status;
    if ((gpu->mapper = make_mapper(gpu, window)))
        sw_gpu_add_client(gpu, &gpu->mapper->client);
    else
        sw_host_window_close(hold->group, window);
    return sw_group_agree(hold->group, gpu->mapper ? SW_OK : sw_fail_memory("a GPU"));
}
