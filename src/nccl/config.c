/* Reads a caller's config without passing its end, and refuses what cannot be honoured. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

/* How every config starts. */
typedef struct {
    size_t size;
    unsigned magic;
    unsigned version;
} config_header;

/* Copy what the caller's struct has over the defaults in `ours`. */
static ncclResult_t read_config(const char *caller, void *ours, size_t our_size, const void *theirs,
                                const char *initializer)
{
    config_header header;

    if (!theirs)
        return ncclSuccess;
    memcpy(&header, theirs, sizeof header);
    if (header.magic != NCCL_API_MAGIC || header.size <= sizeof header)
        return shim_invalid(caller, "config has magic %#x and size %zu; start from %s",
                            header.magic, header.size, initializer);
    memcpy(ours, theirs, header.size < our_size ? header.size : our_size);
    return ncclSuccess;
}

ncclResult_t shim_read_comm_config(const char *caller, const ncclConfig_t *config, bool *blocking)
{
    ncclConfig_t ours = NCCL_CONFIG_INITIALIZER;
    ncclResult_t result =
        read_config(caller, &ours, sizeof ours, config, "NCCL_CONFIG_INITIALIZER");

    if (ours.blocking != NCCL_CONFIG_UNDEF_INT && ours.blocking != 0 && ours.blocking != 1)
        return shim_invalid(caller, "config.blocking is %d; it must be 0, 1 or unset",
                            ours.blocking);
    const char *forced = getenv("NCCL_COMM_BLOCKING");
    if (forced && (strcmp(forced, "0") == 0 || strcmp(forced, "1") == 0))
        *blocking = *forced == '1';
    else if (config)
        *blocking = ours.blocking != 0;
    return result;
}

ncclResult_t shim_check_call_config(const char *caller, const ncclCollConfig_t *config)
{
    ncclCollConfig_t ours = NCCL_COLLCONFIG_INITIALIZER;
    ncclResult_t result =
        read_config(caller, &ours, sizeof ours, config, "NCCL_COLLCONFIG_INITIALIZER");

    if (ours.algSelection && *ours.algSelection && ours.forceAlgSelection)
        return shim_unsupported(caller, "a forced config.algSelection");
    if (ours.launchCompletionEvent)
        return shim_unsupported(caller, "config.launchCompletionEvent");
    return result;
}
