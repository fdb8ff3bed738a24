/* The mapper's threads, its turn in the progress thread, and its opening and closing. */
#include "gpu/windows/mapper_state.h"

#include "base/log.h"
#include "base/thread.h"

sw_status sw_mapper_tell(const sw_mapper *mapper, const domain_peer *peer, size_t offset,
                         const void *source, size_t size, uint32_t signal)
{
    if (sw_mapper_is_gone(mapper, peer))
        return SW_OK;
    return sw_window_put(mapper->window, peer->rank,
                         (uint64_t)mapper->gpu->fabric->rank * sizeof(peer_area) + offset, source,
                         size, signal);
}

void sw_mapper_log_staging(const sw_gpu *gpu, int owner)
{
    sw_log(SW_LOG_INFO,
           "calls on a buffer that rank %d has registered will be staged, since rank %d cannot map "
           "it: %s",
           sw_job_rank(gpu->fabric, owner), sw_job_rank(gpu->fabric, gpu->fabric->rank),
           sw_last_error());
}

/* ---- The threads ---- */

void sw_mapper_add_job(sw_mapper *mapper, job *added)
{
    worker *w = &mapper->workers[added->steps->kind];

    added->next = NULL;
    *(w->first ? &w->last->next : &w->first) = added;
    w->last = added;
}

/* It drops the lock around each job. */
static void drain_jobs(worker *w)
{
    sw_mapper *mapper = w->mapper;

    for (job *j; (j = w->first);) {
        sw_cuda_scope scope;

        w->first = j->next;
        sw_mapper_unlock(mapper);
        bool entered = !sw_cuda_enter(mapper->gpu->context, &scope);
        j->steps->run(mapper, j);
        if (entered)
            sw_cuda_leave(&scope);
        sw_mapper_lock(mapper);
        sw_status status = j->steps->finish(mapper, j);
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

    sw_mapper_lock(mapper);
    drain_jobs(w);
    w->running = false;
    sw_mapper_unlock(mapper);
    mapper->threads--;
    return NULL;
}

/* A thread that cannot be started is tried again at the next poll. */
void sw_mapper_start_workers(sw_mapper *mapper)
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

/* ---- Progress ---- */

static sw_status advance(sw_gpu_client *client, uint64_t now_ns)
{
    sw_mapper *mapper = (sw_mapper *)client;
    sw_status status = sw_mapper_advance_requests(mapper);

    (void)now_ns;
    if (!status)
        status = sw_mapper_serve_peers(mapper);
    sw_mapper_start_workers(mapper);
    return status;
}

bool sw_mapper_await(const sw_gpu_hold *hold,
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
        sw_mapper_unlock(mapper);
        sw_group_check_interrupt(hold->group);
        usleep(NAP_US);
        sw_mapper_lock(mapper);
    }
    return false;
}

/* ---- Opening and closing ---- */

/* The progress thread has let go, so no worker starts any more. */
static void close_mapper(sw_gpu_client *client)
{
    sw_mapper *mapper = (sw_mapper *)client;

    sw_mapper_lock(mapper);
    mapper->closing = true;
    sw_mapper_unlock(mapper);
    while (mapper->threads)
        usleep(NAP_US);
    sw_mapper_lock(mapper);
    for (job_kind kind = IMPORT; kind < RELEASE; kind++)
        drain_jobs(&mapper->workers[kind]);
    sw_mapper_release_imports(mapper);
    drain_jobs(&mapper->workers[RELEASE]);
    sw_mapper_unlock(mapper);
    for (sw_registration *each = mapper->registrations; each; each = each->next)
        if (each->memory.kind)
            sw_gpu_memory_destroy(&each->memory);
    sw_mapper_lock(mapper);
    while (mapper->registrations)
        sw_mapper_free_registration(mapper, mapper->registrations);
    sw_mapper_unlock(mapper);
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
