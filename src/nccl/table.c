/* Adding, finding and removing communicators. Finding takes no lock, so it works in a forked child,
 * and threads that drive different GPUs share nothing. */
#include "comm.h"

#include <sched.h>

shim_table_entry shim_table[SHIM_TABLE_SIZE];

/* Under shim_state_lock. The free entries below `used` form a list. */
static unsigned used, first_free = SHIM_TABLE_SIZE;

static shim_comm ended = { .state = SHIM_ENDED,
                           .references = 1,
                           .handles.lock = PTHREAD_MUTEX_INITIALIZER };

/* The threads that held the lock or were reading a free entry are gone. Taking the lock before the
 * fork instead could deadlock with the native library's handlers, whose locks are taken under it.
 */
static void after_fork_in_child(void)
{
    pthread_mutex_init(&shim_state_lock, NULL);
    first_free = SHIM_TABLE_SIZE;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static shim_table_entry *take_entry(void)
{
    if (first_free == SHIM_TABLE_SIZE)
        return used < SHIM_TABLE_SIZE ? &shim_table[used++] : NULL;
    shim_table_entry *entry = &shim_table[first_free];
    first_free = entry->next_free;
    return entry;
}

unsigned shim_table_extent(void)
{
    pthread_mutex_lock(&shim_state_lock);
    unsigned extent = used;
    pthread_mutex_unlock(&shim_state_lock);
    return extent;
}

bool shim_table_add(shim_comm *comm)
{
    pthread_mutex_lock(&shim_state_lock);
    shim_table_entry *entry = take_entry();
    if (entry) {
        uintptr_t number = ++entry->uses * SHIM_TABLE_SIZE + (uintptr_t)(entry - shim_table);

        comm->handle = (ncclComm_t)number; /* NOLINT(performance-no-int-to-ptr) */
        entry->comm = comm;
        entry->handle = comm->handle;
    }
    pthread_mutex_unlock(&shim_state_lock);
    return entry != NULL;
}

/* A removal clears the handle and then reads `readers`, and a lookup does the reverse, so one of
 * the two sees the other. */
void shim_table_remove(shim_comm *comm)
{
    size_t index = shim_table_index(comm->handle);
    shim_table_entry *entry = &shim_table[index];

    entry->handle = NULL;
    while (entry->readers)
        sched_yield();
    pthread_mutex_lock(&shim_state_lock);
    entry->comm = NULL;
    entry->next_free = first_free;
    first_free = (unsigned)index;
    pthread_mutex_unlock(&shim_state_lock);
    shim_comm_release(comm);
}

shim_comm *shim_table_find(ncclComm_t handle)
{
    shim_table_entry *entry = &shim_table[shim_table_index(handle)];
    shim_comm *comm = &ended;

    if (!handle)
        return NULL;
    /* Those who poll a stale handle do not count, or they could hold up a removal. */
    bool counted = entry->handle == handle;
    if (counted)
        entry->readers++;
    if (counted && entry->handle == handle)
        comm = entry->comm;
    shim_comm_retain(comm);
    if (counted)
        entry->readers--;
    return comm;
}
