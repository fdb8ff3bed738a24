/* Checks of the config structs, whose size depends on the caller's NCCL version. NULL passes. */
#ifndef SW_NCCL_CONFIG_H
#define SW_NCCL_CONFIG_H

#include "shim.h"

ncclResult_t shim_check_comm_config(const char *caller, const ncclConfig_t *config);
ncclResult_t shim_check_call_config(const char *caller, const ncclCollConfig_t *config);

#endif
