/* What the entry points that make communicators share. */
#ifndef SW_NCCL_INIT_H
#define SW_NCCL_INIT_H

#include "setup.h"

/* Hand out the setups' communicators and submit them. After an error `comms` holds NULLs. */
ncclResult_t shim_submit_setups(shim_setup *setups, int count, ncclComm_t *comms);

ncclResult_t shim_check_rank_count(const char *caller, const char *name, int count);

ncclResult_t shim_init_rank(const char *caller, ncclComm_t *comm, int size, int rank,
                            const ncclUniqueId *ids, int id_count, const ncclConfig_t *config);

#endif
