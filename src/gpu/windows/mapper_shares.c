/* Memory that the mapper allocates for one peer, and that only this peer maps. */
#include "gpu/windows/mapper_state.h"

#include "base/log.h"

/* ---- Jobs ---- */

/* It leaves no memory if the peer could not map it. */
static void allocate_share(sw_mapper *mapper, job *j)
{
    const sw_gpu *gpu = mapper->gpu;
    sw_registration *share = j->registration;
    int rank = gpu->fabric->rank, peer = share->peer->rank;

    if (mapper->closing)
        return;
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

static sw_status ask_to_map(sw_mapper *mapper, job *j)
{
    sw_registration *share = j->registration;

    share->settled = !share->memory.kind;
    return share->settled ? SW_OK : sw_mapper_enqueue(mapper, share, MAP);
}

static void release_if_unmapped(sw_mapper *mapper, job *j)
{
    (void)mapper;
    if (!j->registration->mapped)
        sw_gpu_memory_release(&j->registration->memory);
}

static const job_steps allocating = { ALLOCATE, allocate_share, ask_to_map };
static const job_steps publishing = { PUBLISH, release_if_unmapped, sw_mapper_finish_publishing };

/* ---- Callers ---- */

sw_status sw_mapper_share(sw_gpu *gpu, int peer, uint64_t size, sw_registration **share)
{
    sw_mapper *mapper = gpu->mapper;
    sw_registration *made = *share = sw_mapper_new_registration(&allocating, &publishing);

    if (!made)
        return sw_fail_memory("slots for a peer");
    for (made->peer = mapper->peers; made->peer->rank != peer;)
        made->peer++;
    made->size = size;
    made->withdrawn = true; /* no caller may deregister it */
    sw_mapper_lock(mapper);
    made->key = ~mapper->shares++; /* ranges count up from 1 */
    sw_mapper_list_registration(mapper, made);
    sw_mapper_add_job(mapper, &made->awaiting);
    sw_mapper_start_workers(mapper);
    sw_mapper_unlock(mapper);
    return SW_OK;
}

static bool is_settled(const sw_mapper *mapper, const void *share)
{
    (void)mapper;
    return ((const sw_registration *)share)->settled;
}

bool sw_mapper_await_share(const sw_gpu_hold *hold, sw_registration *share, uint64_t limit_ns,
                           sw_shared_memory *memory)
{
    sw_mapper *mapper = hold->gpu->mapper;

    sw_mapper_lock(mapper);
    bool settled = sw_mapper_await(hold, is_settled, share, limit_ns);
    if (settled)
        *memory = (sw_shared_memory){ share->memory.base, share->mapped, share->memory.size };
    if (settled && !share->mapped)
        sw_mapper_free_registration(mapper, share);
    sw_mapper_unlock(mapper);
    return settled;
}

sw_status sw_mapper_take_back(const sw_gpu_hold *hold, sw_registration *share)
{
    sw_mapper *mapper = hold->gpu->mapper;

    sw_gpu_memory_destroy(&share->memory);
    sw_mapper_lock(mapper);
    sw_status status = sw_mapper_enqueue(mapper, share, UNMAP);
    if (!status)
        sw_mapper_await_release(hold);
    sw_mapper_unlock(mapper);
    return status;
}
