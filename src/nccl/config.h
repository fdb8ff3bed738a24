/* Reading the config structs, whose size depends on the caller's NCCL version. NULL passes. */
#ifndef SW_NCCL_CONFIG_H
#define SW_NCCL_CONFIG_H

#include "shim.h"

/* What a communicator takes from its config. */
typedef struct {
    bool blocking;
    int max_sms;                     /* 0 leaves it to the settings, or the parent */
    int context_count, signal_count; /* the bounds of a signal's `ctx` and `sigIdx` */
    char network[48];                /* "" leaves it to the settings, or the parent */
    char name[48];
    bool copy_engines; /* its CTAPolicy has NCCL_CTA_POLICY_ZERO */
} shim_config;

#define SHIM_DEFAULT_CONFIG ((shim_config){ true, 0, 1, 1 })

/* *ours comes in as the value for a NULL config. As in NCCL, the settings override both. */
ncclResult_t shim_read_comm_config(const char *caller, const ncclConfig_t *config,
                                   shim_config *ours);

/* Gives the config's launchCompletionEvent, or NULL. It changes *copy_engines if it has a
 * CTAPolicy. */
ncclResult_t shim_read_call_config(const char *caller, const ncclCollConfig_t *config,
                                   cudaEvent_t *launched, bool *copy_engines);

#endif
