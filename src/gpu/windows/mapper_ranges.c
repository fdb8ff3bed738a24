/* Having the domain map a range of the program's memory, and unmap it or a retired window. */
#include "gpu/windows/mapper_state.h"

#include "base/log.h"
#include "base/numbers.h"

#include <inttypes.h>

/* A peer may be stopped, so the caller waits no longer. The work then ends in the background. */
#define LONGEST_MAP_NS (10 * SW_SECOND)

enum { LONGEST_NAP_US = 2000 };

/* ---- Jobs ---- */

static void publish(sw_mapper *mapper, job *j)
{
    if (sw_range_publish(mapper->gpu, j->registration->range))
        sw_mapper_log_staging(mapper->gpu, mapper->gpu->fabric->rank);
}

static void await_unused(sw_mapper *mapper, job *j)
{
    const sw_registration *registration = j->registration;
    sw_gpu *gpu = mapper->gpu;

    for (unsigned nap_us = NAP_US; !mapper->closing;
         nap_us = (unsigned)sw_min(2 * nap_us, LONGEST_NAP_US)) {
        if (sw_cu.EventQuery(registration->unused) != CUDA_ERROR_NOT_READY &&
            !(registration->is_window && sw_pending_query(&gpu->pending) == CUDA_ERROR_NOT_READY))
            break;
        usleep(nap_us);
    }
    sw_cu.EventDestroy(registration->unused);
}

static sw_status note_unused(sw_mapper *mapper, job *j)
{
    sw_registration *registration = j->registration;
    sw_gpu_window *window =
        registration->is_window ? sw_mapper_find_window(mapper->gpu, registration->key) : NULL;

    if (window) {
        window->state->unused = true;
        sw_mapper_release_parts(mapper, window->state);
    }
    return sw_mapper_enqueue(mapper, registration,
                             registration->is_window ? WINDOW_RETIRED : UNMAP);
}

static const job_steps publishing = { PUBLISH, publish, sw_mapper_finish_publishing };
static const job_steps awaiting = { AWAIT_UNUSED, await_unused, note_unused };

/* ---- Callers ---- */

static bool is_registered(const sw_mapper *mapper, const void *number)
{
    return mapper->completed >= *(const uint64_t *)number;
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
        made->key = made->range->mapped.key;
        if (made->range->entry)
            return SW_OK;
        sw_range_free(gpu, made->range);
        made->range = NULL;
        why = "the communicator has too many registrations";
    }
    sw_close_descriptor(&made->fd);
    sw_log(SW_LOG_INFO,
           "rank %d will stage calls on the %" PRIu64 " bytes that it has registered at %p: %s",
           sw_job_rank(gpu->fabric, rank), size, (void *)base, why);
    return SW_OK;
}

sw_status sw_mapper_register(const sw_gpu_hold *hold, char *base, uint64_t size,
                             sw_registration **registration)
{
    sw_mapper *mapper = hold->gpu->mapper;
    sw_registration *made = sw_mapper_new_registration(&awaiting, &publishing);

    if (!made)
        return sw_fail_memory("a registration");
    sw_status status = mapper->peer_count ? export_range(hold->gpu, base, size, made) : SW_OK;
    sw_mapper_lock(mapper);
    sw_mapper_list_registration(mapper, made);
    if (status || (made->range && (status = sw_mapper_enqueue(mapper, made, MAP)))) {
        sw_mapper_free_registration(mapper, made);
    } else {
        *registration = made;
        /* Behind a request that has run out of time already, there is no use in waiting. */
        if (made->range && mapper->completed >= mapper->stalled_at &&
            !sw_mapper_await(hold, is_registered, &(uint64_t){ mapper->queued }, LONGEST_MAP_NS))
            mapper->stalled_at = mapper->completed + 1;
    }
    sw_mapper_unlock(mapper);
    return status;
}

bool sw_mapper_withdraw(sw_gpu *gpu, sw_registration *registration, sw_mapped_range **range)
{
    sw_mapper *mapper = gpu->mapper;

    sw_mapper_lock(mapper);
    const sw_registration *each = mapper->registrations;
    while (each && each != registration)
        each = each->next;
    bool found = each && !each->withdrawn;
    if (found) {
        registration->withdrawn = true;
        if ((*range = registration->range))
            sw_range_withdraw(gpu, *range);
        else
            sw_mapper_free_registration(mapper, registration);
    }
    sw_mapper_unlock(mapper);
    return found;
}

void sw_mapper_release(const sw_gpu_hold *hold, sw_registration *registration, CUevent unused)
{
    sw_mapper *mapper = hold->gpu->mapper;

    sw_mapper_lock(mapper);
    mapper->overdue = mapper->overdue && !sw_mapper_all_are_released(mapper, NULL);
    registration->unused = unused;
    sw_mapper_add_job(mapper, &registration->awaiting);
    sw_mapper_await_release(hold);
    sw_mapper_unlock(mapper);
}

sw_status sw_mapper_release_window(sw_gpu *gpu, sw_gpu_window *window, CUevent unused)
{
    sw_registration *made = sw_mapper_new_registration(&awaiting, NULL);

    if (!made) {
        sw_cu.EventDestroy(unused);
        return sw_fail_memory("a window");
    }
    made->withdrawn = true;
    made->unused = unused;
    made->is_window = true;
    made->key = window->state->serial;
    made->range = window->state->range;
    window->state->range = NULL;
    sw_mapper_lock(gpu->mapper);
    sw_mapper_list_registration(gpu->mapper, made);
    sw_mapper_add_job(gpu->mapper, &made->awaiting);
    sw_mapper_start_workers(gpu->mapper);
    sw_mapper_unlock(gpu->mapper);
    return SW_OK;
}
