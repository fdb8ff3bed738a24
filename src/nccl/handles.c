/* A communicator's list of handles. They are numbers and not addresses, so that a stale or foreign
 * one is refused even after its memory has been reused. */
#include "handles.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct shim_entry {
    struct shim_entry *next;
    uintptr_t id;
    shim_handle handle;
} shim_entry;

void shim_handles_init(shim_handles *handles)
{
    *handles = (shim_handles){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

void shim_handles_free(shim_handles *handles)
{
    for (shim_entry *entry = handles->first, *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
    pthread_mutex_destroy(&handles->lock);
}

uintptr_t shim_handles_add(shim_handles *handles, const shim_handle *handle)
{
    static atomic_ullong issued;
    uintptr_t id = ncclNumOps + issued++ % (ncclMaxRedOp - ncclNumOps);
    shim_entry *entry = malloc(sizeof *entry);

    if (!entry)
        return 0;
    pthread_mutex_lock(&handles->lock);
    *entry = (shim_entry){ .next = handles->first, .id = id, .handle = *handle };
    handles->first = entry;
    pthread_mutex_unlock(&handles->lock);
    return id;
}

/* The link to that entry, or the NULL at the end. The caller holds the lock. */
static shim_entry **link_to(shim_handles *handles, shim_handle_kind kind, uintptr_t id)
{
    shim_entry **link = &handles->first;

    while (*link && ((*link)->id != id || (*link)->handle.kind != kind))
        link = &(*link)->next;
    return link;
}

bool shim_handles_find(shim_handles *handles, shim_handle_kind kind, uintptr_t id,
                       shim_handle *found)
{
    pthread_mutex_lock(&handles->lock);
    const shim_entry *entry = *link_to(handles, kind, id);
    if (entry)
        *found = entry->handle;
    pthread_mutex_unlock(&handles->lock);
    return entry != NULL;
}

bool shim_handles_remove(shim_handles *handles, shim_handle_kind kind, uintptr_t id)
{
    pthread_mutex_lock(&handles->lock);
    shim_entry **link = link_to(handles, kind, id), *entry = *link;
    bool exists = entry != NULL;
    if (exists)
        *link = entry->next;
    pthread_mutex_unlock(&handles->lock);
    free(entry);
    return exists;
}
