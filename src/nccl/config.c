/* Reads a caller's config without passing its end, and the settings that bear on it. */
#include "config.h"

#include <stdio.h>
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

/* ncclConfig_t, as far as it goes in NCCL 2.31. */
typedef struct {
    ncclConfig_t base;
    int unused[3], numRmaCtx, unused_too[3], numRmaSig;
} later_config;

static bool wants_no_sms(int policy)
{
    return policy > 0 && policy & NCCL_CTA_POLICY_ZERO;
}

static ncclResult_t read_given(const char *caller, const ncclConfig_t *config, shim_config *ours)
{
    later_config given = { NCCL_CONFIG_INITIALIZER };
    ncclResult_t result =
        read_config(caller, &given, sizeof given, config, "NCCL_CONFIG_INITIALIZER");
    int blocking = given.base.blocking;

    if (blocking != NCCL_CONFIG_UNDEF_INT && blocking != 0 && blocking != 1)
        return shim_invalid(caller, "config.blocking is %d; it must be 0, 1 or unset", blocking);
    *ours = (shim_config){
        .blocking = blocking != 0,
        .max_sms = given.base.maxCTAs > 0 ? given.base.maxCTAs : 0,
        .context_count = given.numRmaCtx > 0 ? given.numRmaCtx : 1,
        .signal_count = given.numRmaSig > 0 ? given.numRmaSig : 1,
        .copy_engines = wants_no_sms(given.base.CTAPolicy),
    };
    if (given.base.commName)
        snprintf(ours->name, sizeof ours->name, "%s", given.base.commName);
    if (given.base.netName)
        snprintf(ours->network, sizeof ours->network, "%s", given.base.netName);
    if (ours->context_count > SW_MAX_SIGNALS / ours->signal_count)
        return shim_invalid(caller, "config.numRmaCtx (%d) times config.numRmaSig (%d) is above %d",
                            ours->context_count, ours->signal_count, SW_MAX_SIGNALS);
    return result;
}

ncclResult_t shim_read_comm_config(const char *caller, const ncclConfig_t *config,
                                   shim_config *ours)
{
    ncclResult_t result = config ? read_given(caller, config, ours) : ncclSuccess;
    char forced[SW_SETTING_SIZE];

    /* A malformed setting is for the init to report. */
    if (sw_setting_get("SW_NCCL_BLOCKING", forced) == SW_OK && strcmp(forced, "auto") != 0)
        ours->blocking = *forced == '1';
    if (sw_setting_get("SW_MAX_SMS", forced) == SW_OK && strcmp(forced, "auto") != 0)
        ours->max_sms = (int)strtol(forced, NULL, 10);
    return result;
}

ncclResult_t shim_read_call_config(const char *caller, const ncclCollConfig_t *config,
                                   cudaEvent_t *launched, bool *copy_engines)
{
    ncclCollConfig_t ours = NCCL_COLLCONFIG_INITIALIZER;
    ncclResult_t result =
        read_config(caller, &ours, sizeof ours, config, "NCCL_COLLCONFIG_INITIALIZER");

    if (ours.algSelection && *ours.algSelection && ours.forceAlgSelection)
        return shim_unsupported(caller, "a forced config.algSelection");
    *launched = ours.launchCompletionEvent;
    if (ours.CTAPolicy != NCCL_CONFIG_UNDEF_INT)
        *copy_engines = wants_no_sms(ours.CTAPolicy);
    return result;
}

/* sw_setting_get also applies the log's settings, whichever setting is asked for. */
void ncclResetDebugInit(void)
{
    char level[SW_SETTING_SIZE];

    shim_result(__func__, sw_setting_get("SW_DEBUG", level));
}
TWIN(ncclResetDebugInit);
__attribute__((visibility("default"), alias("ncclResetDebugInit"))) extern void
ncclResetDebugInitInternal(void);
