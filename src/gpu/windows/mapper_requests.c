/* This rank's registrations, and the queue of its requests to map and unmap them. */
#include "gpu/windows/mapper_state.h"

/* A peer may be stopped, or in a call of the driver that waits for this rank. So callers wait no
 * longer than this, and the work ends in the background. */
#define LONGEST_UNMAP_NS (2 * SW_SECOND)

sw_registration *sw_mapper_new_registration(const job_steps *awaiting, const job_steps *publishing)
{
    sw_registration *made = malloc(sizeof *made);

    if (made)
        *made = (sw_registration){ .fd = -1,
                                   .publishing = { .steps = publishing, .registration = made },
                                   .awaiting = { .steps = awaiting, .registration = made } };
    return made;
}

void sw_mapper_list_registration(sw_mapper *mapper, sw_registration *registration)
{
    registration->next = mapper->registrations;
    mapper->registrations = registration;
}

void sw_mapper_free_registration(sw_mapper *mapper, sw_registration *registration)
{
    sw_registration **place = &mapper->registrations;

    while (*place != registration)
        place = &(*place)->next;
    *place = registration->next;
    if (registration->range)
        sw_range_free(mapper->gpu, registration->range);
    sw_close_descriptor(&registration->fd);
    free(registration);
}

sw_status sw_mapper_enqueue(sw_mapper *mapper, sw_registration *registration, request_kind kind)
{
    queued_request *added = sw_queue_push(&mapper->requests, sizeof *added);

    if (!added)
        return sw_fail_memory("a registration");
    *added = (queued_request){ registration, kind };
    mapper->queued++;
    return SW_OK;
}

static sw_status ask(sw_mapper *mapper, const queued_request *next)
{
    sw_registration *registration = next->registration;
    sw_status status = SW_OK;

    mapper->outgoing = (request){ next->kind, registration->key, registration->handle };
    mapper->phase = ASKING;
    for (int i = 0; i < mapper->peer_count && !status; i++) {
        domain_peer *peer = &mapper->peers[i];
        sw_port *port = mapper->gpu->fabric->links[peer->rank].port;

        if (registration->peer && registration->peer != peer)
            continue;
        peer->sent++;
        peer->unmaps_sent += next->kind == UNMAP;
        if (registration->fd >= 0 && sw_gpu_same_node(mapper->gpu, peer->rank) &&
            !sw_mapper_is_gone(mapper, peer))
            status =
                port->transport->send_fd(port, peer->rank, SW_FD_REGISTRATION, registration->fd);
        if (!status)
            status = sw_mapper_tell(mapper, peer, 0, &mapper->outgoing, sizeof mapper->outgoing,
                                    REQUESTED);
    }
    sw_close_descriptor(&registration->fd);
    return status;
}

static bool all_have_raised(const sw_mapper *mapper, int signal)
{
    for (const domain_peer *peer = mapper->peers; peer < mapper->peers + mapper->peer_count; peer++)
        if (!sw_mapper_is_gone(mapper, peer) &&
            sw_mapper_count_from(mapper, peer, signal) <
                (signal == REPLIED ? peer->sent : peer->unmaps_sent))
            return false;
    return true;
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
        sw_mapper_free_registration(mapper, done.registration);
        complete_request(mapper);
        return;
    }
    const domain_peer *only = done.registration->peer;
    if (only && !sw_mapper_is_gone(mapper, only))
        done.registration->mapped = sw_mapper_area_of(mapper, only)->address;
    for (int i = 0; i < mapper->peer_count && !only; i++)
        if (!sw_mapper_is_gone(mapper, &mapper->peers[i]))
            *sw_range_address(done.registration->range, mapper->peers[i].rank) =
                sw_mapper_area_of(mapper, &mapper->peers[i])->address;
    mapper->phase = PUBLISHING;
    sw_mapper_add_job(mapper, &done.registration->publishing);
}

sw_status sw_mapper_finish_publishing(sw_mapper *mapper, job *j)
{
    j->registration->settled = true;
    complete_request(mapper);
    return SW_OK;
}

sw_status sw_mapper_advance_requests(sw_mapper *mapper)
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

bool sw_mapper_all_are_released(const sw_mapper *mapper, const void *unused)
{
    (void)unused;
    return !mapper->releasing && all_have_raised(mapper, UNMAPPED);
}

void sw_mapper_await_release(const sw_gpu_hold *hold)
{
    sw_mapper *mapper = hold->gpu->mapper;

    mapper->releasing++;
    mapper->overdue = !sw_mapper_await(hold, sw_mapper_all_are_released, NULL,
                                       mapper->overdue ? 0 : LONGEST_UNMAP_NS);
}
