/* Serving peers' requests to map and unmap their memory. */
#include "gpu/windows/mapper_state.h"

static sw_status reply(const sw_mapper *mapper, domain_peer *peer, char *address)
{
    peer->reply = address;
    return sw_mapper_tell(mapper, peer, offsetof(peer_area, address), &peer->reply,
                          sizeof peer->reply, REPLIED);
}

/* ---- Mapping ---- */

static void run_import(sw_mapper *mapper, job *j)
{
    if (sw_gpu_memory_import(&j->mapping, mapper->gpu->device, &j->request.handle, j->fd))
        sw_mapper_log_staging(mapper->gpu, j->owner->rank);
    sw_close_descriptor(&j->fd);
}

static sw_status finish_import(sw_mapper *mapper, job *j)
{
    j->next = j->owner->imports;
    j->owner->imports = j;
    return reply(mapper, j->owner,
                 j->mapping.base ? j->mapping.base + j->request.handle.offset : NULL);
}

static const job_steps importing = { IMPORT, run_import, finish_import };

/* SW_BLOCKED while its descriptor is on its way. */
static sw_status start_import(sw_mapper *mapper, domain_peer *peer, const request *asked)
{
    sw_fabric *fabric = mapper->gpu->fabric;
    sw_port *port = fabric->links[peer->rank].port;
    job *made = malloc(sizeof *made);

    if (!made)
        return sw_fail_memory("a peer's registration");
    *made = (job){ .steps = &importing, .owner = peer, .request = *asked, .fd = -1 };
    if (asked->handle.has_descriptor && sw_gpu_same_node(mapper->gpu, peer->rank) &&
        !port->transport->receive_fd(port, peer->rank, SW_FD_REGISTRATION, &made->fd)) {
        atomic_store_explicit(&fabric->progress.neglected, true, memory_order_relaxed);
        free(made);
        return SW_BLOCKED;
    }
    sw_mapper_add_job(mapper, made);
    return SW_OK;
}

/* ---- Unmapping ---- */

static void run_release(sw_mapper *mapper, job *j)
{
    sw_flat_unmap(&j->flat);
    sw_multicast_destroy(&j->multicast, mapper->gpu->device);
    sw_gpu_memory_unmap(&j->mapping);
}

static sw_status finish_release(sw_mapper *mapper, job *j)
{
    const domain_peer *owner = j->owner;

    free(j);
    return owner ? sw_mapper_tell(mapper, owner, 0, NULL, 0, UNMAPPED) : SW_OK;
}

static const job_steps releasing = { RELEASE, run_release, finish_release };

static sw_status start_release(sw_mapper *mapper, domain_peer *peer, uint64_t key)
{
    job **place = &peer->imports, *found;

    while ((found = *place) && found->request.key != key)
        place = &found->next;
    if (!found)
        return sw_mapper_tell(mapper, peer, 0, NULL, 0, UNMAPPED);
    *place = found->next;
    found->steps = &releasing;
    sw_mapper_add_job(mapper, found);
    return SW_OK;
}

void sw_mapper_release_imports(sw_mapper *mapper)
{
    for (domain_peer *peer = mapper->peers; peer < mapper->peers + mapper->peer_count; peer++)
        while (peer->imports)
            start_release(mapper, peer, peer->imports->request.key);
}

sw_gpu_window *sw_mapper_find_window(const sw_gpu *gpu, uint64_t serial)
{
    sw_gpu_window *window = gpu->windows;

    while (window && window->state->serial != serial)
        window = window->next;
    return window;
}

void sw_mapper_release_parts(sw_mapper *mapper, sw_gpu_window_state *state)
{
    job *made;

    if (!state->unused)
        return;
    if ((state->multicast.object.kind || state->flat.base) && (made = malloc(sizeof *made))) {
        *made = (job){ .steps = &releasing, .multicast = state->multicast, .flat = state->flat };
        state->flat = (sw_flat){ 0 };
        state->multicast = (sw_multicast){ 0 };
        sw_mapper_add_job(mapper, made);
    }
    for (int i = 0; i < mapper->peer_count; i++) {
        sw_gpu_window_peer *part = &state->peers[mapper->peers[i].rank];

        if (part->retired && part->data.kind && (made = malloc(sizeof *made))) {
            *made = (job){ .steps = &releasing, .mapping = part->data };
            part->data = (sw_gpu_memory){ 0 };
            sw_mapper_add_job(mapper, made);
        }
    }
}

/* ---- Requests ---- */

static sw_status serve(sw_mapper *mapper, domain_peer *peer)
{
    const request *asked = &sw_mapper_area_of(mapper, peer)->request;
    sw_status status = SW_OK;
    sw_gpu_window *window;

    if (asked->kind == MAP)
        return start_import(mapper, peer, asked);
    if (asked->kind == UNMAP) {
        status = start_release(mapper, peer, asked->key);
    } else if ((window = sw_mapper_find_window(mapper->gpu, asked->key))) {
        window->state->peers[peer->rank].retired = true;
        sw_mapper_release_parts(mapper, window->state);
    }
    return status ? status : reply(mapper, peer, NULL);
}

sw_status sw_mapper_serve_peers(sw_mapper *mapper)
{
    sw_status status = SW_OK;

    for (int i = 0; i < mapper->peer_count && !status; i++) {
        domain_peer *peer = &mapper->peers[i];

        if (sw_mapper_count_from(mapper, peer, REQUESTED) == peer->served ||
            sw_mapper_is_gone(mapper, peer))
            continue;
        status = serve(mapper, peer);
        peer->served += !status;
        status = status == SW_BLOCKED ? SW_OK : status;
    }
    return status;
}
