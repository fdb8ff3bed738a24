/* Runs a group's inits and splits. */
#include "setup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    pthread_mutex_t lock; /* held while the threads are started */
    bool cancelled;       /* one could not be, so the others would wait for it in vain */
} start_gate;

typedef struct job {
    const shim_setup *setup;
    struct job *next; /* the next split of the same parent, which must follow this one */
    bool follows;     /* it is some job's `next` */
    bool has_thread;
    pthread_t thread;
    start_gate *gate;
    sw_comm *native;
    sw_status status;
    char message[SHIM_MESSAGE_SIZE];
} job;

static void *run_chain(void *first)
{
    start_gate *gate = ((job *)first)->gate;

    pthread_mutex_lock(&gate->lock);
    bool cancelled = gate->cancelled;
    pthread_mutex_unlock(&gate->lock);

    for (job *j = first; j && !cancelled; j = j->next) {
        const shim_setup *s = j->setup;
        j->status = s->parent ? sw_comm_split(s->parent->native, s->color, s->key, &j->native, NULL)
                              : sw_comm_init(&j->native, &s->id, s->rank, s->size, NULL);
        if (j->status != SW_OK)
            snprintf(j->message, sizeof j->message, "%s", sw_last_error());
    }
    return NULL;
}

static void chain_to_earlier_split(job *jobs, size_t index)
{
    ncclComm_t parent = jobs[index].setup->parent;

    for (size_t i = index; parent && i-- > 0;) {
        if (jobs[i].setup->parent == parent) {
            jobs[i].next = &jobs[index];
            jobs[index].follows = true;
            return;
        }
    }
}

/* One for each chain but the first, which is the caller's. Returns an errno value. */
static int start_threads(job *jobs, size_t count)
{
    sigset_t all, before;
    int error = 0;

    /* The caller's signal handlers must not run on our threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (size_t i = 1; i < count && !error; i++) {
        if (!jobs[i].follows) {
            error = pthread_create(&jobs[i].thread, NULL, run_chain, &jobs[i]);
            jobs[i].has_thread = !error;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static ncclResult_t run_jobs(job *jobs, const shim_setup *setups, size_t count)
{
    start_gate gate = { .lock = PTHREAD_MUTEX_INITIALIZER };
    char text[128];

    for (size_t i = 0; i < count; i++) {
        jobs[i].setup = &setups[i];
        jobs[i].gate = &gate;
        chain_to_earlier_split(jobs, i);
    }
    pthread_mutex_lock(&gate.lock);
    int error = start_threads(jobs, count);
    gate.cancelled = error != 0;
    pthread_mutex_unlock(&gate.lock);

    run_chain(&jobs[0]);
    for (size_t i = 1; i < count; i++)
        if (jobs[i].has_thread)
            pthread_join(jobs[i].thread, NULL);
    if (error)
        return shim_fail(ncclSystemError, setups->caller,
                         "cannot start a thread for each of %zu ranks (%s); check ulimit -u", count,
                         strerror_r(error, text, sizeof text));
    return ncclSuccess;
}

static void settle(ncclComm_t comm, sw_comm *native, ncclResult_t result)
{
    if (!comm)
        return;
    comm->native = native;
    comm->failure = result;
    comm->state = result == ncclSuccess ? SHIM_READY : SHIM_FAILED;
}

/* Backwards, so that the first failure leaves its message. */
static ncclResult_t settle_jobs(const job *jobs, const shim_setup *setups, size_t count)
{
    ncclResult_t first = ncclSuccess;

    for (size_t i = count; i-- > 0;) {
        ncclResult_t result = ncclSuccess;
        if (jobs[i].status != SW_OK)
            first = result = shim_translate(setups[i].caller, jobs[i].status, jobs[i].message);
        settle(setups[i].comm, jobs[i].native, result);
    }
    return first;
}

void shim_setups_fail(const shim_setup *setups, size_t count, ncclResult_t result)
{
    for (size_t i = 0; i < count; i++)
        settle(setups[i].comm, NULL, result);
}

ncclResult_t shim_setups_run(const shim_setup *setups, size_t count)
{
    if (count == 0)
        return ncclSuccess;
    job *jobs = calloc(count, sizeof *jobs);
    ncclResult_t result = jobs ? run_jobs(jobs, setups, count) : shim_no_memory(setups->caller);

    if (result == ncclSuccess)
        result = settle_jobs(jobs, setups, count);
    else
        shim_setups_fail(setups, count, result);
    free(jobs);
    return result;
}
