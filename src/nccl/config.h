/* Checks of the config structs, whose size depends on the caller's NCCL version. NULL passes. */
#ifndef SW_NCCL_CONFIG_H
#define SW_NCCL_CONFIG_H

#include "shim.h"

/* *blocking comes in as the value for a NULL config. NCCL_COMM_BLOCKING overrides both. */
ncclResult_t shim_read_comm_config(const char *caller, const ncclConfig_t *config, bool *blocking);

ncclResult_t shim_check_call_config(const char *caller, const ncclCollConfig_t *config);

#endif
