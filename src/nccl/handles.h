/* What a communicator hands out: registrations, windows and operators. Any thread may call. */
#ifndef SW_NCCL_HANDLES_H
#define SW_NCCL_HANDLES_H

#include "shim.h"

#include <pthread.h>

typedef enum { SHIM_REGISTRATION, SHIM_WINDOW, SHIM_OPERATOR } shim_handle_kind;

typedef struct {
    shim_handle_kind kind;
    void *memory;       /* the buffer; an operator's scalar, or NULL if that is in `immediate` */
    uint64_t immediate; /* operators only, as is `type` */
    ncclDataType_t type;
    sw_registration *registration; /* of GPU memory, or NULL */
} shim_handle;

typedef struct {
    pthread_mutex_t lock;
    struct shim_entry *first;
} shim_handles;

void shim_handles_init(shim_handles *handles);
void shim_handles_free(shim_handles *handles);

/* Store a copy, and give the number that names it: from ncclNumOps to ncclMaxRedOp, and different
 * from that of any other recent handle in the process. 0 if memory is short. */
uintptr_t shim_handles_add(shim_handles *handles, const shim_handle *handle);

/* Both return false if there is no such handle. */
bool shim_handles_find(shim_handles *handles, shim_handle_kind kind, uintptr_t id,
                       shim_handle *found);
bool shim_handles_remove(shim_handles *handles, shim_handle_kind kind, uintptr_t id);

#endif
