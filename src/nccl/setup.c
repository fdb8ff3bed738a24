/* Runs a group's inits, splits, shrinks, grows, registrations of windows, suspends and resumes. */
#include "setup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct batch batch;

typedef struct job {
    shim_setup setup;
    batch *batch;
    struct job *next; /* the next child of the same parent, which must follow this one */
    bool follows;     /* it is some job's `next` */
    bool has_thread;
    pthread_t thread;
    sw_comm *native;
    sw_status status;
    char message[SHIM_MESSAGE_SIZE];
} job;

struct batch {
    pthread_mutex_t start_lock; /* held while the threads are started */
    int thread_error;           /* a thread did not start, so the others must not wait for it */
    bool in_background;
    size_t count;
    job jobs[];
};

/* The last background thread to have ended its batch, under shim_state_lock. It takes that lock no
 * more, so it can be joined under it. The pid is 0 for none, and tells a forked child that the
 * thread is not its own. */
static pthread_t finished_thread;
static pid_t finished_pid;

static void join_finished_thread(void)
{
    if (finished_pid == getpid())
        pthread_join(finished_thread, NULL);
    finished_pid = 0;
}

void shim_setups_reap(void)
{
    pthread_mutex_lock(&shim_state_lock);
    join_finished_thread();
    pthread_mutex_unlock(&shim_state_lock);
}

void shim_setup_hold(shim_setup *setup)
{
    shim_comm_retain(setup->comm);
    shim_comm_retain(setup->parent);
    if (setup->parent)
        setup->parent_interruptions = setup->parent->interruptions;
}

static void let_go(const shim_setup *setup)
{
    shim_comm_release(setup->comm);
    shim_comm_release(setup->parent);
    free(setup->excluded);
}

static bool pin(const shim_setup *setup)
{
    if (!shim_comm_pin(setup->comm))
        return false;
    if (shim_comm_pin(setup->parent))
        return true;
    shim_comm_unpin(setup->comm);
    return false;
}

static void unpin(const shim_setup *setup)
{
    shim_comm_unpin(setup->comm);
    shim_comm_unpin(setup->parent);
}

static int is_cancelled(void *context)
{
    const batch *b = context;

    for (size_t i = 0; i < b->count; i++) {
        const shim_setup *s = &b->jobs[i].setup;
        if ((s->comm && s->comm->interruptions > 0) ||
            (s->parent && s->parent->interruptions != s->parent_interruptions))
            return 1;
    }
    return 0;
}

static sw_status make_native(job *j)
{
    const shim_setup *s = &j->setup;
    sw_comm *parent = s->parent ? s->parent->native : NULL;
    sw_comm_options options = { sizeof options,
                                .cancelled = is_cancelled,
                                .context = j->batch,
                                .max_sms = s->comm ? (uint64_t)s->comm->config.max_sms : 0,
                                .name = s->comm ? s->comm->config.name : NULL,
                                .network = s->comm ? s->comm->config.network : NULL };

    switch (s->kind) {
    case SHIM_SPLIT:
        return sw_comm_split(parent, s->color, s->key, &j->native, &options);
    case SHIM_SHRINK:
        return sw_comm_shrink(parent, s->excluded, s->excluded_count, &j->native, &options);
    case SHIM_GROW:
        return sw_comm_grow(parent, s->has_id ? &s->id : NULL, s->size, &j->native, &options);
    default:
        options.flags = s->comm && s->comm->gpu.context ? SW_COMM_TRY_GPU : 0;
        return sw_comm_init(&j->native, &s->id, s->rank, s->size, &options);
    }
}

static sw_status make_comm(job *j, shim_comm *comm)
{
    const shim_setup *s = &j->setup;
    shim_gpu_scope scope = shim_gpu_enter(&comm->gpu);
    sw_status status = make_native(j);

    shim_gpu_leave(&scope);
    if (status)
        return status;
    if (sw_comm_gpu(j->native) < 0) {
        if (s->parent || comm->gpu.context)
            snprintf(comm->message, sizeof comm->message, "%s",
                     s->parent ? s->parent->message : sw_last_error());
        return SW_OK;
    }
    sw_comm_set_interrupt(j->native, is_cancelled, j->batch);
    status = shim_windows_open(&comm->windows, j->native,
                               comm->config.context_count * comm->config.signal_count);
    sw_comm_set_interrupt(j->native, NULL, NULL);
    return status;
}

static sw_status make_window(job *j, shim_comm *comm)
{
    sw_comm_set_interrupt(comm->native, is_cancelled, j->batch);
    sw_status status = shim_windows_add(&comm->windows, comm->native, &comm->gpu, &j->setup.window);
    sw_comm_set_interrupt(comm->native, NULL, NULL);
    return status;
}

static sw_status set_suspended(job *j, shim_comm *comm, bool suspended)
{
    sw_comm_set_interrupt(comm->native, is_cancelled, j->batch);
    sw_status status = suspended ? sw_comm_suspend(comm->native) : sw_comm_resume(comm->native);
    sw_comm_set_interrupt(comm->native, NULL, NULL);
    if (status)
        return status;
    pthread_mutex_lock(&shim_state_lock);
    comm->state =
        suspended ? comm->state | SHIM_SUSPENDED : comm->state & ~(unsigned)SHIM_SUSPENDED;
    pthread_mutex_unlock(&shim_state_lock);
    return SW_OK;
}

static sw_status run_job(job *j)
{
    if (j->setup.kind == SHIM_SUSPEND || j->setup.kind == SHIM_RESUME)
        return set_suspended(j, j->setup.parent, j->setup.kind == SHIM_SUSPEND);
    if (j->setup.kind == SHIM_REGISTER)
        return make_window(j, j->setup.parent);
    return j->setup.comm ? make_comm(j, j->setup.comm) : make_native(j);
}

static void *run_chain(void *first)
{
    batch *b = ((job *)first)->batch;
    char text[128];

    pthread_mutex_lock(&b->start_lock);
    int error = b->thread_error;
    pthread_mutex_unlock(&b->start_lock);

    for (job *j = first; j; j = j->next) {
        j->status = error ? SW_ERR_SYSTEM : run_job(j);
        if (error)
            snprintf(j->message, sizeof j->message,
                     "cannot start a thread for each of %zu ranks (%s); check ulimit -u", b->count,
                     strerror_r(error, text, sizeof text));
        else if (j->status != SW_OK)
            snprintf(j->message, sizeof j->message, "%s", sw_last_error());
    }
    return NULL;
}

static void chain_to_earlier_child(job *jobs, size_t index)
{
    shim_comm *parent = jobs[index].setup.parent;

    for (size_t i = index; parent && i-- > 0;) {
        if (jobs[i].setup.parent == parent) {
            jobs[i].next = &jobs[index];
            jobs[index].follows = true;
            return;
        }
    }
}

/* Returns an errno value. The caller's signal handlers must not run on our threads. */
static int start_thread(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* Each chain gets a thread, but for the first, which runs on this one. */
static void run_chains(batch *b)
{
    pthread_mutex_lock(&b->start_lock);
    for (job *j = b->jobs + 1; j < b->jobs + b->count && !b->thread_error; j++) {
        if (!j->follows) {
            b->thread_error = start_thread(&j->thread, run_chain, j);
            j->has_thread = !b->thread_error;
        }
    }
    pthread_mutex_unlock(&b->start_lock);
    for (job *j = b->jobs; j < b->jobs + b->count; j++) {
        if (j->has_thread)
            pthread_join(j->thread, NULL);
        else if (!j->follows)
            run_chain(j);
    }
}

/* The caller holds shim_state_lock, as for the next two. */
static void settle(const shim_setup *setup, sw_comm *native, ncclResult_t result,
                   const char *message)
{
    shim_comm *comm = setup->comm;

    if (!comm)
        return;
    /* A setup that made no native communicator may have no pin, and then an abort may be reading
     * the field. */
    if (native) {
        comm->native = native;
        if (comm->state & SHIM_REVOKED)
            sw_comm_revoke(native);
    }
    if (result != ncclSuccess) {
        comm->failure = result;
        snprintf(comm->message, sizeof comm->message, "%s: %.960s", setup->caller, message);
        comm->state |= SHIM_FAILED;
    }
    comm->state &= ~(unsigned)SHIM_STARTING;
}

/* Backwards, so that the first failure leaves its message. */
static ncclResult_t settle_jobs(const batch *b)
{
    ncclResult_t first = ncclSuccess;

    for (size_t i = b->count; i-- > 0;) {
        const job *j = &b->jobs[i];
        ncclResult_t result = ncclSuccess;
        if (j->status != SW_OK)
            first = result = shim_translate(j->setup.caller, j->status, j->message);
        else if (j->setup.comm && j->setup.comm->state & SHIM_ENDED)
            first = shim_was_aborted(j->setup.caller);
        settle(&j->setup, j->native, result, j->message);
    }
    return first;
}

static void mark_parents(const batch *b, bool busy)
{
    for (size_t i = 0; i < b->count; i++) {
        shim_comm *parent = b->jobs[i].setup.parent;
        if (parent)
            parent->state = busy ? parent->state | SHIM_BUSY : parent->state & ~(unsigned)SHIM_BUSY;
    }
}

static ncclResult_t run_and_free(batch *b)
{
    run_chains(b);
    pthread_mutex_lock(&shim_state_lock);
    ncclResult_t result = settle_jobs(b);
    if (b->in_background) {
        mark_parents(b, false);
        join_finished_thread();
        finished_thread = pthread_self();
        finished_pid = getpid();
    }
    pthread_mutex_unlock(&shim_state_lock);
    for (size_t i = 0; i < b->count; i++) {
        unpin(&b->jobs[i].setup);
        let_go(&b->jobs[i].setup);
    }
    pthread_mutex_destroy(&b->start_lock);
    free(b);
    return result;
}

static void *run_in_background(void *b)
{
    run_and_free(b);
    return NULL;
}

static ncclResult_t launch(batch *b)
{
    pthread_t thread;

    /* The thread cannot end the batch before this lock is free. */
    pthread_mutex_lock(&shim_state_lock);
    int error = start_thread(&thread, run_in_background, b);
    if (!error)
        mark_parents(b, true);
    pthread_mutex_unlock(&shim_state_lock);
    if (!error)
        return ncclInProgress;
    b->in_background = false;
    b->thread_error = error;
    return run_and_free(b);
}

void shim_setups_fail(const shim_setup *setups, size_t count, ncclResult_t result)
{
    for (size_t i = 0; i < count; i++) {
        pthread_mutex_lock(&shim_state_lock);
        settle(&setups[i], NULL, result, "it did not run, because its group failed");
        pthread_mutex_unlock(&shim_state_lock);
        let_go(&setups[i]);
    }
}

ncclResult_t shim_setups_run(const shim_setup *setups, size_t count, bool in_background)
{
    batch *b = calloc(1, sizeof *b + count * sizeof(job));
    size_t pinned = 0;

    while (b && pinned < count && pin(&setups[pinned]))
        pinned++;
    if (!b || pinned < count) {
        ncclResult_t result =
            b ? shim_was_aborted(setups[pinned].caller) : shim_no_memory(setups->caller);
        while (pinned > 0)
            unpin(&setups[--pinned]);
        free(b);
        shim_setups_fail(setups, count, result);
        return result;
    }
    pthread_mutex_init(&b->start_lock, NULL);
    b->in_background = in_background;
    b->count = count;
    for (size_t i = 0; i < count; i++) {
        b->jobs[i].setup = setups[i];
        b->jobs[i].batch = b;
        chain_to_earlier_child(b->jobs, i);
    }
    return in_background ? launch(b) : run_and_free(b);
}
