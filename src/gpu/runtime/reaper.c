/* Freeing GPU memory without waiting for other kernels of the context.
 *
 * CUDA may free memory only once the whole context is idle. Another communicator's kernel may stay
 * there until the caller has done something else, so a thread of ours does the waiting. The caller
 * stays with it while that should be short, so that as a rule the memory is free when it returns.
 */
#include "gpu/runtime/hold.h"

#include "base/thread.h"
#include "gpu/runtime/watch.h"

#include <stdlib.h>
#include <unistd.h>

/* Far longer than the kernels of a failed communicator take to end. */
#define LONGEST_WAIT_NS (2 * SW_SECOND)

enum { NAP_US = 100 };

typedef struct reaper reaper;
struct reaper {
    reaper *next; /* an earlier one */
    uint64_t number;
    sw_rank_group *group;
    void *context;
    /* At most one of the two is set. */
    void (*dismantle)(sw_rank_group *group);
    void (*release)(sw_gpu *gpu, void *object);
    void *object;
    _Atomic enum { STARTING, WAITING, FREEING } phase;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static reaper *reapers;
static uint64_t reaper_count;
static sw_gpu *gpus;

void sw_reaper_add(sw_gpu *gpu)
{
    pthread_mutex_lock(&lock);
    gpu->next = gpus;
    gpus = gpu;
    pthread_mutex_unlock(&lock);
}

void sw_reaper_remove(sw_gpu *gpu)
{
    sw_gpu **place = &gpus;

    pthread_mutex_lock(&lock);
    while (*place && *place != gpu)
        place = &(*place)->next;
    if (*place)
        *place = gpu->next;
    pthread_mutex_unlock(&lock);
}

static void delist(reaper *self)
{
    reaper **place = &reapers;

    pthread_mutex_lock(&lock);
    while (*place != self)
        place = &(*place)->next;
    *place = self->next;
    pthread_mutex_unlock(&lock);
    free(self);
}

/* A communicator's releases run in order, and its dismantling after all of them. */
static bool has_turn(const reaper *self)
{
    bool first = true;

    pthread_mutex_lock(&lock);
    for (const reaper *each = reapers; each && first; each = each->next)
        first = each->group != self->group || each->dismantle ||
                (!self->dismantle && each->number >= self->number);
    pthread_mutex_unlock(&lock);
    return first;
}

/* Waiting for a context spoils a capture that is under way in it. So that starts while the caller
 * is still here, and is not repeated. */
static void work(reaper *self)
{
    sw_cuda_scope scope;

    if (self->dismantle)
        sw_gpu_await_holders(self->group);
    bool entered = !sw_cuda_enter(self->context, &scope);
    self->phase = WAITING;
    if (entered)
        sw_cu.CtxSynchronize();
    while (!has_turn(self))
        usleep(10 * NAP_US);
    self->phase = FREEING;
    if (self->release)
        self->release(self->group->gpu, self->object);
    if (entered)
        sw_cuda_leave(&scope);
}

static void *reap(void *argument)
{
    reaper *self = argument;

    work(self);
    if (self->dismantle) {
        self->dismantle(self->group);
        sw_group_release(self->group);
    }
    delist(self);
    return NULL;
}

/* Returns its number, or 0 if there is no thread for it. */
static uint64_t start(const reaper *task)
{
    reaper *made = malloc(sizeof *made);
    pthread_t thread;

    if (!made)
        return 0;
    *made = *task;
    pthread_mutex_lock(&lock);
    uint64_t number = made->number = ++reaper_count;
    made->next = reapers;
    reapers = made;
    pthread_mutex_unlock(&lock);
    if (sw_thread_start(&thread, "sw-reaper", reap, made)) {
        delist(made);
        return 0;
    }
    pthread_detach(thread);
    return number;
}

/* With the lock, as are the next two. */
static const reaper *find(uint64_t number)
{
    const reaper *each = reapers;

    while (each && each->number != number)
        each = each->next;
    return each;
}

static bool is_busy(sw_gpu *gpu)
{
    return sw_watch_has_stall(gpu) || sw_gpu_query(gpu) == CUDA_ERROR_NOT_READY;
}

bool sw_reaper_context_is_busy(CUcontext context)
{
    bool busy = false;

    pthread_mutex_lock(&lock);
    for (sw_gpu *gpu = gpus; gpu && !busy; gpu = gpu->next)
        busy = gpu->context == context && is_busy(gpu);
    pthread_mutex_unlock(&lock);
    return busy;
}

/* Other reapers of the context count too, so that the last of several leaves none to race with the
 * program's exit. The kernels of a failed communicator end by themselves. */
static bool is_worth_waiting(const reaper *task, uint64_t number, bool has_time)
{
    const reaper *own = find(number);
    bool reaping = false, blocked = false, ending = false;

    for (const reaper *each = reapers; each; each = each->next)
        reaping |= each->context == task->context;
    for (sw_gpu *gpu = gpus; gpu && reaping; gpu = gpu->next) {
        if (gpu->context != task->context)
            continue;
        if (!sw_fabric_failed(gpu->fabric))
            blocked = blocked || is_busy(gpu);
        else if (gpu->fabric == &task->group->fabric)
            ending = is_busy(gpu);
    }
    if (!has_time)
        return own && own->phase == FREEING && !blocked;
    return reaping && (!blocked || ending || (own && own->phase == STARTING));
}

/* False if there is no thread. The task has then been done, all but `dismantle`. */
static bool run(reaper task)
{
    uint64_t start_ns = sw_now_ns(), number = start(&task);

    if (!number) {
        task.number = UINT64_MAX;
        work(&task);
        return false;
    }
    for (bool worth = true; worth; usleep(NAP_US)) {
        pthread_mutex_lock(&lock);
        worth = is_worth_waiting(&task, number, sw_now_ns() - start_ns < LONGEST_WAIT_NS);
        pthread_mutex_unlock(&lock);
    }
    return true;
}

void sw_gpu_release_later(const sw_gpu_hold *hold, void (*release)(sw_gpu *gpu, void *object),
                          void *object)
{
    /* Attaching may yet fail and free the GPU, which waits for no reaper. */
    if (!atomic_load(&hold->group->gpu_context))
        release(hold->gpu, object);
    else
        run((reaper){ .group = hold->group,
                      .context = hold->gpu->context,
                      .release = release,
                      .object = object });
}

static void close_client(sw_gpu *gpu, void *client)
{
    (void)gpu;
    ((sw_gpu_client *)client)->close(client);
}

void sw_gpu_close_client(sw_rank_group *group, sw_gpu_client *client)
{
    sw_gpu_hold hold;

    if (sw_hold_gpu(group, "a destroy", &hold))
        return;
    sw_progress_lock(&group->fabric.progress);
    sw_gpu_client **link = &hold.gpu->clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    sw_progress_unlock(&group->fabric.progress);
    sw_gpu_release_later(&hold, close_client, client);
    sw_release_gpu(&hold);
}

bool sw_gpu_reap(sw_rank_group *group, bool orderly, void (*dismantle)(sw_rank_group *group))
{
    reaper task = { .group = group,
                    .context = atomic_load(&group->gpu_context),
                    .dismantle = dismantle };

    if (!task.context)
        return false;
    if (!orderly || !sw_gpu_needs_idle_context(group->gpu))
        return run(task);
    work(&task);
    return false;
}

uint64_t sw_reaper_synchronize(const sw_gpu_hold *hold)
{
    uint64_t number = atomic_load(&hold->group->gpu_context)
                          ? start(&(reaper){ .group = hold->group, .context = hold->gpu->context })
                          : 0;

    if (!number)
        sw_cu.CtxSynchronize();
    return number;
}

bool sw_reaper_is_done(uint64_t number)
{
    pthread_mutex_lock(&lock);
    bool done = !find(number);
    pthread_mutex_unlock(&lock);
    return done;
}
