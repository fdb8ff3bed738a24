/* Checking the arguments of a fused call, for host and GPU memory alike. */
#ifndef SW_FUSION_ARGUMENTS_H
#define SW_FUSION_ARGUMENTS_H

#include "core/call.h"
#include "fusion/norm.h"

enum { SW_NORM_KIND = 1 }; /* the id of its sw_call_kind */

/* Whether a buffer is in the right kind of memory. */
typedef sw_status (*sw_memory_check)(const char *role, const void *buffer, uint64_t size);

/* No buffer is read. `name` is the call's, for the message of SW_ERR_ARGUMENT. `check` may be NULL.
 */
sw_status sw_norm_read(const char *name, const sw_rmsnorm_args *args, int rank, int ranks,
                       sw_memory_check check, sw_norm *norm);

/* For host memory: refuse an index past the experts' rows. */
sw_status sw_norm_check_indices(const char *name, const sw_norm *norm);

/* The all-reduce that carries it, with its signature but with no epilogue. A sharded one needs
 * `blocks`, with room for one for each rank. */
sw_call sw_norm_call(const sw_norm *norm, int ranks, sw_extent *blocks);

#endif
