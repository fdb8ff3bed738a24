/* Inits and splits, which block until their peers arrive, and so run side by side on threads. */
#ifndef SW_NCCL_SETUP_H
#define SW_NCCL_SETUP_H

#include "comm.h"

typedef struct {
    const char *caller;
    ncclComm_t comm;   /* in SHIM_STARTING; NULL for a split with no color */
    ncclComm_t parent; /* NULL for an init */
    int color, key;    /* a split; NCCL_SPLIT_NOCOLOR is SW_NO_COLOR */
    int rank, size;    /* an init, as is `id` */
    sw_unique_id id;
} shim_setup;

/* Run them all, and return the first error. Each `comm` ends in SHIM_READY or SHIM_FAILED. */
ncclResult_t shim_setups_run(const shim_setup *setups, size_t count);

/* Run none: each `comm` fails with `result`. */
void shim_setups_fail(const shim_setup *setups, size_t count, ncclResult_t result);

#endif
