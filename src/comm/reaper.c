/* Freeing a failed communicator without waiting for other kernels of its GPU.
 *
 * CUDA frees memory only once the whole context is idle. Another communicator's kernel may be stuck
 * there until the same thread has aborted that too, so a thread of ours does the waiting.
 */
#include "comm/gpu.h"

#include "base/thread.h"

#include <stdlib.h>
#include <unistd.h>

/* Far longer than the communicator's own kernels take to end. */
#define PATIENCE_NS (2 * SW_SECOND)

typedef struct reaper reaper;
struct reaper {
    reaper *next;
    sw_comm *comm;
    void *context;
    void (*dismantle)(sw_comm *comm);
    atomic_bool freeing;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static reaper *reapers;

static void enlist(reaper *self)
{
    pthread_mutex_lock(&lock);
    self->next = reapers;
    reapers = self;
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

static void *reap(void *argument)
{
    reaper *self = argument;
    sw_comm *comm = self->comm;

    sw_comm_await_gpu(comm);
    atomic_store(&self->freeing, true);
    self->dismantle(comm);
    sw_comm_release(comm);
    delist(self);
    return NULL;
}

/* Earlier reapers of the context count too, so that the last of several aborts leaves none to race
 * with the program's exit. */
static bool is_worth_waiting(const sw_comm *comm, const void *context, bool patient)
{
    bool worth = false;

    pthread_mutex_lock(&lock);
    for (reaper *each = reapers; each && !worth; each = each->next)
        worth =
            patient ? each->context == context : each->comm == comm && atomic_load(&each->freeing);
    pthread_mutex_unlock(&lock);
    return worth;
}

bool sw_comm_reap(sw_comm *comm, void (*dismantle)(sw_comm *comm))
{
    void *context = atomic_load(&comm->gpu_context);
    reaper *made = context ? malloc(sizeof *made) : NULL;
    uint64_t start_ns = sw_now_ns();
    pthread_t thread;

    if (!made)
        return false;
    *made = (reaper){ NULL, comm, context, dismantle };
    enlist(made);
    if (sw_thread_start(&thread, "sw-reaper", reap, made)) {
        delist(made);
        return false;
    }
    pthread_detach(thread);
    while (is_worth_waiting(comm, context, sw_now_ns() - start_ns < PATIENCE_NS))
        usleep(500);
    return true;
}
