/* The calls that make communicators and windows, suspend and resume. They block until their peers
 * arrive, and so run side by side on threads. */
#ifndef SW_NCCL_SETUP_H
#define SW_NCCL_SETUP_H

#include "comm.h"

typedef enum {
    SHIM_INIT,
    SHIM_SPLIT,
    SHIM_SHRINK,
    SHIM_GROW,
    SHIM_REGISTER,
    SHIM_SUSPEND,
    SHIM_RESUME
} shim_setup_kind;

typedef struct {
    const char *caller;
    shim_setup_kind kind;
    bool blocking;
    shim_comm *comm;   /* in SHIM_STARTING; NULL for a split with no color, or a call on `parent` */
    shim_comm *parent; /* NULL for an init */
    unsigned parent_interruptions;
    int color, key; /* a split; NCCL_SPLIT_NOCOLOR is SW_NO_COLOR */
    int *excluded;  /* a shrink; the setup owns it */
    int excluded_count;
    int rank, size; /* an init or grow, as is `id` */
    bool has_id;    /* a grow */
    sw_unique_id id;
    shim_window_request window; /* to register with `parent` */
} shim_setup;

/* Take references to its communicators. Running or failing the setup gives them up. */
void shim_setup_hold(shim_setup *setup);

/* Run them all, and return the first error, or ncclInProgress if they run in the background. They
 * leave SHIM_STARTING together. An abort or revoke of any `comm` or `parent` cancels all. */
ncclResult_t shim_setups_run(const shim_setup *setups, size_t count, bool in_background);

/* Run none: each `comm` fails with `result`. */
void shim_setups_fail(const shim_setup *setups, size_t count, ncclResult_t result);

/* Join the thread of background setups that have ended. */
void shim_setups_reap(void);

#endif
