/* See copy_engines.h. The ranks that share a node and a domain are its members, and are named here
 * by their index among those. They meet in the first one's part of a host window. */
#include "gpu/streams/copy_engines.h"

#include "base/numbers.h"
#include "core/windows.h"
#include "gpu/memory/pinned.h"
#include "gpu/runtime/views.h"
#include "gpu/streams/copy_flags.h"
#include "gpu/streams/rendezvous.h"

#include <stdlib.h>

/* How long a rank waits for the others. They may be waiting for it, or have no use for the copy
 * engines, so each wait in vain shortens the next. */
#define MOST_PATIENCE_NS SW_SECOND
#define LEAST_PATIENCE_NS (100 * SW_US)

typedef struct {
    sw_header signature;
    char *source; /* in the receiver's address space */
} offer;

/* What one member tells another. A rank may come for its next call before the other has read its
 * offer, so offers alternate with each call that is agreed. */
typedef struct {
    _Alignas(64)
        sw_rendezvous rendezvous; /* of its sends; between the first and itself, of collectives */
    offer collectives[2], sends[2], receives[2];
} pair_state;

/* This rank's side of a rendezvous: for all collectives, or for one direction of a peer's messages.
 */
typedef struct {
    sw_rendezvous *rendezvous;
    const sw_request *waiting; /* the call that it has arrived for, or NULL */
    uint64_t since_ns, patience_ns;
    uint32_t numbered; /* messages */
    unsigned parity;
    uint64_t agreed, launched; /* calls on the copy engines */
} lane;

typedef struct {
    char *to;
    const char *from;
    uint64_t size;
} copy;

typedef struct {
    lane sends, receives;
    sw_queue collective_copies, message_copies; /* from it: agreed, and not on a stream yet */
    CUstream stream;                            /* for its messages; NULL until there is one */
} member;

struct sw_copy_engines {
    sw_gpu_client client; /* first, so that the hooks' pointer is this one */
    sw_gpu *gpu;
    sw_window *window;
    sw_copy_flags *flags;
    sw_pinned remapped; /* the first member's part of the window, which may go at any time */
    pair_state *pairs;
    lane collectives;
    bool has_work;
    int count, own;
    int ranks[SW_GPU_MAX_DOMAIN];
    member members[];
};

/* Stream memory operations, which go to the driver together. */
typedef struct {
    unsigned count;
    CUstreamBatchMemOpParams at[3 * SW_GPU_MAX_DOMAIN];
} operations;

static sw_status submit(operations *list, void *stream)
{
    unsigned count = list->count;

    list->count = 0;
    return count ? SW_CU(StreamBatchMemOp, stream, count, list->at, 0) : SW_OK;
}

static pair_state *pair_state_of(const sw_copy_engines *engines, int from, int to)
{
    return &engines->pairs[from * engines->count + to];
}

/* -1 unless it is another member. */
static int peer_of(const sw_copy_engines *engines, const sw_request *message)
{
    for (int i = 0; i < engines->count; i++)
        if (engines->ranks[i] == message->transfer.peer && i != engines->own)
            return i;
    return -1;
}

/* ---- Meeting ---- */

bool sw_copy_engines_suit(const sw_copy_engines *engines, const sw_call *call)
{
    return engines && engines->count == engines->gpu->fabric->size && call->size &&
           !call->attributes && !call->extents[SW_INPUT] && !call->extents[SW_OUTPUT] &&
           (call->collective == SW_ALL_GATHER || call->collective == SW_ALL_TO_ALL);
}

static lane *lane_of(sw_copy_engines *engines, const sw_request *call)
{
    if (call->is_collective)
        return sw_copy_engines_suit(engines, &call->call) ? &engines->collectives : NULL;
    int peer = peer_of(engines, call);
    if (peer < 0)
        return NULL;
    return call->transfer.is_send ? &engines->members[peer].sends
                                  : &engines->members[peer].receives;
}

/* A replay does not pass through the host, so once either end has captured a message, the two can
 * no longer tell which of their messages match. */
bool sw_copy_engines_enlist(sw_copy_engines *engines, sw_request *calls, bool captured)
{
    bool wanted = false;

    for (sw_request *call = calls; call; call = call->next) {
        lane *l = lane_of(engines, call);

        if (l && !call->is_collective) {
            call->signature =
                (sw_header){ { call->transfer.size,
                               (uint64_t)++l->numbered << 32 | (uint32_t)call->transfer.tag } };
            if (captured)
                sw_rendezvous_close(l->rendezvous);
        }
        if (!l || captured || !call->signature.words[0])
            call->route = SW_ROUTE_KERNEL;
        wanted |= call->route == SW_ROUTE_WANTED;
    }
    return wanted;
}

/* These two return false if this rank cannot take part. */
static bool offer_collective(sw_copy_engines *engines, const sw_request *request)
{
    const sw_call *call = &request->call;
    char *inputs[SW_GPU_MAX_DOMAIN];

    /* In place, an all-to-all would write blocks that peers have yet to read. */
    if ((call->collective == SW_ALL_TO_ALL && call->in_place) ||
        !sw_gpu_find_addresses(engines->gpu, call->buffers[SW_INPUT], call->input_size, 0,
                               engines->count, inputs))
        return false;
    for (int peer = 0; peer < engines->count; peer++)
        pair_state_of(engines, engines->own, peer)->collectives[engines->collectives.parity] =
            (offer){ request->signature, inputs[peer] + (uint64_t)peer * call->strides[SW_INPUT] };
    return true;
}

static bool offer_message(sw_copy_engines *engines, const lane *l, const sw_request *request)
{
    const sw_transfer *transfer = &request->transfer;
    pair_state *pair = pair_state_of(engines, engines->own, peer_of(engines, request));
    offer made = { request->signature };

    if (l->rendezvous->closed ||
        (transfer->is_send && !sw_gpu_find_addresses(engines->gpu, transfer->buffer, transfer->size,
                                                     transfer->peer, 1, &made.source)))
        return false;
    (transfer->is_send ? pair->sends : pair->receives)[l->parity] = made;
    return true;
}

static sw_status add_copy(sw_queue *copies, copy made)
{
    copy *added = sw_queue_push(copies, sizeof *added);

    if (!added)
        return sw_fail_memory("a call on the copy engines");
    *added = made;
    return SW_OK;
}

/* These two follow an agreement. If any two ranks' signatures differ, every rank sees one that
 * differs from its own. */
static sw_status accept_collective(sw_copy_engines *engines, sw_request *request)
{
    const sw_call *call = &request->call;
    unsigned parity = engines->collectives.parity;
    sw_status status = SW_OK;

    for (int peer = 0; peer < engines->count; peer++)
        if (!sw_header_equal(
                pair_state_of(engines, peer, engines->own)->collectives[parity].signature,
                request->signature))
            return SW_OK;
    request->route = SW_ROUTE_COPIES;
    for (int peer = 0; peer < engines->count && !status; peer++)
        status =
            add_copy(&engines->members[peer].collective_copies,
                     (copy){ call->buffers[SW_OUTPUT] + (uint64_t)peer * call->strides[SW_OUTPUT],
                             pair_state_of(engines, peer, engines->own)->collectives[parity].source,
                             call->size });
    return status;
}

static sw_status accept_message(sw_copy_engines *engines, const lane *l, sw_request *request)
{
    const sw_transfer *transfer = &request->transfer;
    int peer = peer_of(engines, request);
    const pair_state *pair = pair_state_of(engines, peer, engines->own);
    const offer *theirs = &(transfer->is_send ? pair->receives : pair->sends)[l->parity];

    if (!sw_header_equal(theirs->signature, request->signature))
        return SW_OK;
    request->route = SW_ROUTE_COPIES;
    return transfer->is_send ? SW_OK
                             : add_copy(&engines->members[peer].message_copies,
                                        (copy){ transfer->buffer, theirs->source, transfer->size });
}

static sw_status meet_for(sw_copy_engines *engines, lane *l, sw_request *call)
{
    unsigned ranks = call->is_collective ? (unsigned)engines->count : 2;
    uint32_t number = sw_signature_number(call->signature);

    if (!l->waiting) {
        if (!(call->is_collective ? offer_collective(engines, call)
                                  : offer_message(engines, l, call))) {
            sw_rendezvous_decline(l->rendezvous, number, ranks);
            call->route = SW_ROUTE_KERNEL;
            return SW_OK;
        }
        sw_rendezvous_arrive(l->rendezvous, number);
        l->waiting = call;
        l->since_ns = sw_now_ns();
    } else if (sw_now_ns() - l->since_ns >= l->patience_ns) {
        sw_rendezvous_decline(l->rendezvous, number, ranks);
        l->patience_ns = sw_max(l->patience_ns / 4, LEAST_PATIENCE_NS);
    }
    sw_decision decision = sw_rendezvous_poll(l->rendezvous, number, ranks);
    if (decision == SW_UNDECIDED)
        return SW_OK;
    l->waiting = NULL;
    call->route = SW_ROUTE_KERNEL;
    if (decision == SW_DECLINED)
        return SW_OK;
    sw_status status =
        call->is_collective ? accept_collective(engines, call) : accept_message(engines, l, call);
    l->parity ^= 1;
    l->patience_ns = sw_min(2 * l->patience_ns, MOST_PATIENCE_NS);
    l->agreed += call->route == SW_ROUTE_COPIES;
    engines->has_work |= call->route == SW_ROUTE_COPIES;
    return status;
}

sw_status sw_copy_engines_meet(sw_copy_engines *engines, sw_request *calls)
{
    sw_status status = sw_fabric_error(engines->gpu->fabric);
    bool blocked = false;

    for (sw_request *call = calls; call && !status; call = call->next) {
        lane *l = call->route == SW_ROUTE_WANTED ? lane_of(engines, call) : NULL;

        if (l && (!l->waiting || l->waiting == call))
            status = meet_for(engines, l, call);
        blocked |= call->route == SW_ROUTE_WANTED;
    }
    return status || !blocked ? status : SW_BLOCKED;
}

/* ---- Launching ---- */

bool sw_copy_engines_have_work(const sw_copy_engines *engines)
{
    return engines->has_work;
}

static void add_write(operations *list, const sw_copy_engines *engines, sw_copy_kind kind, int from,
                      int to, sw_copy_flag flag, uint64_t count)
{
    list->at[list->count++] = sw_copy_flag_write(engines->flags, kind, from, to, flag, count);
}

static void add_wait(operations *list, const sw_copy_engines *engines, sw_copy_kind kind, int from,
                     int to, sw_copy_flag flag, uint64_t count)
{
    list->at[list->count++] = sw_copy_flag_wait(engines->flags, kind, from, to, flag, count);
}

/* After the operations in `list`. */
static sw_status launch_copy(operations *list, sw_queue *copies, void *stream)
{
    copy next = *(copy *)sw_queue_at(copies, 0, sizeof next);
    sw_status status = submit(list, stream);

    sw_queue_pop(copies);
    return status || next.to == next.from ? status
                                          : SW_CU(MemcpyAsync, sw_gpu_address(next.to),
                                                  sw_gpu_address(next.from), next.size, stream);
}

/* Each peer's messages have a stream, since one peer may send only after another has been served.
 */
static sw_status fork_for(const sw_copy_engines *engines, member *peer, void *stream)
{
    sw_status status =
        peer->stream ? SW_OK : SW_CU(StreamCreate, &peer->stream, CU_STREAM_NON_BLOCKING);

    return status ? status : sw_launch_follow(engines->gpu->launcher, peer->stream, stream);
}

sw_status sw_copy_engines_start(sw_copy_engines *engines, void *stream)
{
    sw_rank_group *group = sw_fabric_group(engines->gpu->fabric);
    sw_status status = sw_group_enter(group);
    operations list;

    if (status)
        return status;
    sw_copy_flags_begin(engines->flags);
    sw_group_leave(group, SW_OK);
    list.count = 0;
    for (int i = 0; i < engines->count; i++) {
        const lane *sends = &engines->members[i].sends;

        if (sends->agreed != sends->launched)
            add_write(&list, engines, SW_COPY_MESSAGES, engines->own, i, SW_COPY_READY,
                      sends->agreed);
    }
    status = submit(&list, stream);
    for (member *peer = engines->members; peer < engines->members + engines->count && !status;
         peer++)
        if (peer->message_copies.count)
            status = fork_for(engines, peer, stream);
    return status;
}

/* Each rank starts with the one after it, so that all links are busy at once. */
sw_status sw_copy_engines_run_collective(sw_copy_engines *engines, void *stream)
{
    uint64_t count = ++engines->collectives.launched;
    int own = engines->own, n = engines->count;
    operations list;

    list.count = 0;
    for (int step = 1; step < n; step++) {
        add_write(&list, engines, SW_COPY_COLLECTIVES, own, (own + step) % n, SW_COPY_READY, count);
        add_write(&list, engines, SW_COPY_COLLECTIVES, (own + step) % n, own, SW_COPY_WANTED,
                  count);
    }
    sw_status status = launch_copy(&list, &engines->members[own].collective_copies, stream);
    for (int step = 1; step < n && !status; step++) {
        int peer = (own + step) % n;

        add_wait(&list, engines, SW_COPY_COLLECTIVES, peer, own, SW_COPY_READY, count);
        status = launch_copy(&list, &engines->members[peer].collective_copies, stream);
        add_write(&list, engines, SW_COPY_COLLECTIVES, peer, own, SW_COPY_DONE, count);
    }
    for (int step = 1; step < n; step++)
        add_wait(&list, engines, SW_COPY_COLLECTIVES, own, (own + step) % n, SW_COPY_DONE, count);
    return status ? status : submit(&list, stream);
}

static sw_status receive_from(sw_copy_engines *engines, int from)
{
    member *peer = &engines->members[from];
    sw_status status = SW_OK;
    operations list;

    list.count = 0;
    for (uint64_t count = peer->receives.launched + 1; count <= peer->receives.agreed && !status;
         count++) {
        add_write(&list, engines, SW_COPY_MESSAGES, from, engines->own, SW_COPY_WANTED, count);
        add_wait(&list, engines, SW_COPY_MESSAGES, from, engines->own, SW_COPY_READY, count);
        status = launch_copy(&list, &peer->message_copies, peer->stream);
        add_write(&list, engines, SW_COPY_MESSAGES, from, engines->own, SW_COPY_DONE, count);
    }
    return status ? status : submit(&list, peer->stream);
}

sw_status sw_copy_engines_receive(sw_copy_engines *engines)
{
    sw_status status = SW_OK;

    for (int step = 1; step < engines->count && !status; step++)
        status = receive_from(engines, (engines->own + step) % engines->count);
    return status;
}

sw_status sw_copy_engines_join(sw_copy_engines *engines, void *stream)
{
    sw_status status = SW_OK;
    operations list;

    list.count = 0;
    for (int i = 0; i < engines->count && !status; i++) {
        member *peer = &engines->members[i];

        if (peer->receives.launched != peer->receives.agreed)
            status = sw_launch_follow(engines->gpu->launcher, stream, peer->stream);
        if (peer->sends.launched != peer->sends.agreed)
            add_wait(&list, engines, SW_COPY_MESSAGES, engines->own, i, SW_COPY_DONE,
                     peer->sends.agreed);
        peer->receives.launched = peer->receives.agreed;
        peer->sends.launched = peer->sends.agreed;
    }
    list.at[list.count++] = sw_copy_flags_end(engines->flags);
    engines->has_work = false;
    return status ? status : submit(&list, stream);
}

/* ---- Opening and closing ---- */

static sw_status advance(sw_gpu_client *client, uint64_t now_ns)
{
    sw_copy_flags *flags = ((sw_copy_engines *)client)->flags;

    (void)now_ns;
    return flags ? sw_copy_flags_watch(flags) : SW_OK;
}

static void halt(sw_gpu_client *client)
{
    sw_copy_flags *flags = ((sw_copy_engines *)client)->flags;

    if (flags)
        sw_copy_flags_halt(flags);
}

static void close_engines(sw_gpu_client *client)
{
    sw_copy_engines *engines = (sw_copy_engines *)client;

    engines->gpu->copy_engines = NULL;
    sw_copy_flags_free(engines->flags);
    sw_pinned_release(&engines->remapped);
    for (member *each = engines->members; each < engines->members + engines->count; each++) {
        sw_queue_free(&each->collective_copies);
        sw_queue_free(&each->message_copies);
        if (each->stream)
            sw_cu.StreamDestroy(each->stream);
    }
    sw_host_window_close(sw_fabric_group(engines->gpu->fabric), engines->window);
    free(engines);
}

static sw_copy_engines *make_engines(sw_gpu *gpu)
{
    const sw_gpu_properties *own = &gpu->properties[gpu->fabric->rank];
    sw_copy_engines head = { { .close = close_engines, .advance = advance, .halt = halt }, gpu };

    for (int rank = own->domain; rank < gpu->fabric->size && head.count < SW_GPU_MAX_DOMAIN;
         rank++) {
        if (gpu->properties[rank].domain != own->domain || !sw_gpu_same_node(gpu, rank))
            continue;
        head.own = rank == gpu->fabric->rank ? head.count : head.own;
        head.ranks[head.count++] = rank;
    }
    sw_copy_engines *engines = calloc(1, sizeof head + (size_t)head.count * sizeof(member));
    if (engines)
        *engines = head;
    return engines;
}

static lane lane_at(pair_state *pair)
{
    return (lane){ &pair->rendezvous, .patience_ns = MOST_PATIENCE_NS };
}

/* A rank that cannot take part never arrives, which its peers take as declining. */
static sw_status connect_members(sw_copy_engines *engines)
{
    sw_gpu *gpu = engines->gpu;
    const sw_part *part = &engines->window->parts[engines->ranks[0]];
    char *shared = part->data;

    if (!shared ||
        !sw_cuda_attribute(gpu->device, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS))
        return SW_OK;
    if (engines->own) {
        sw_status status = sw_pinned_remap(&engines->remapped, shared, part->size);

        if (status)
            return status;
        shared = engines->remapped.host;
    }
    engines->pairs = (void *)(shared + sw_copy_flags_size(engines->count));
    engines->collectives = lane_at(pair_state_of(engines, 0, 0));
    for (int i = 0; i < engines->count; i++) {
        engines->members[i].sends = lane_at(pair_state_of(engines, engines->own, i));
        engines->members[i].receives = lane_at(pair_state_of(engines, i, engines->own));
    }
    return sw_copy_flags_open(gpu, shared, engines->ranks, engines->count, engines->own,
                              &engines->flags);
}

sw_status sw_copy_engines_open(const sw_gpu_hold *hold)
{
    sw_gpu *gpu = hold->gpu;
    sw_window_shape shape = { .signal_count = 1 };
    sw_window *window = NULL;

    if (!sw_gpu_some_domain_has_peers(gpu))
        return SW_OK;
    sw_copy_engines *engines = make_engines(gpu);
    if (engines && engines->own == 0 && engines->count > 1)
        shape.size = sw_copy_flags_size(engines->count) +
                     (uint64_t)engines->count * (uint64_t)engines->count * sizeof(pair_state);
    sw_status status = sw_host_window_create(hold->group, engines ? SW_OK : sw_fail_memory("a GPU"),
                                             &shape, &window);
    if (status || !engines) {
        free(engines);
        return status;
    }
    engines->window = window;
    status = connect_members(engines);
    gpu->copy_engines = engines->flags ? engines : NULL;
    sw_gpu_add_client(gpu, &engines->client);
    return sw_group_agree(hold->group, status);
}
