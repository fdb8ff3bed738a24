/* The table that turns an ncclComm_t into what stands behind it.
 *
 * An ncclComm_t is no address. It holds an entry's index, and above that the number of times that
 * the entry has been used. So one that has ended is known as such for good, at no cost in memory.
 */
#ifndef SW_NCCL_TABLE_H
#define SW_NCCL_TABLE_H

#include "shim.h"

#include <stdatomic.h>

typedef struct shim_comm shim_comm;

enum { SHIM_TABLE_SIZE = 1 << 16 };

typedef struct {
    _Atomic(ncclComm_t) handle; /* NULL in a free entry; it publishes `comm` */
    _Atomic(shim_comm *) comm;
    atomic_uint readers; /* that may have seen `handle`, and have no reference yet */
    unsigned next_free;
    uintptr_t uses;
} shim_table_entry;

extern __attribute__((visibility("hidden"))) shim_table_entry shim_table[SHIM_TABLE_SIZE];

static inline size_t shim_table_index(ncclComm_t handle)
{
    return (uintptr_t)handle % SHIM_TABLE_SIZE;
}

/* The communicator with no reference, or NULL if the handle has none. */
static inline shim_comm *shim_table_peek(ncclComm_t handle)
{
    shim_table_entry *entry = &shim_table[shim_table_index(handle)];

    return handle && entry->handle == handle ? entry->comm : NULL;
}

/* No entry from this one on has ever been used. */
unsigned shim_table_extent(void);

/* Set comm->handle. The table takes over one reference. False if it is full. */
bool shim_table_add(shim_comm *comm);

/* End the handle, and give up that reference. */
void shim_table_remove(shim_comm *comm);

/* The communicator with a new reference, or NULL for NULL. Any other handle that has none gets one
 * that is in SHIM_ENDED and belongs to no process. */
shim_comm *shim_table_find(ncclComm_t handle);

#endif
