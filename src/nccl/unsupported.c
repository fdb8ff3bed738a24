/* The functions that do not work yet. They exist because one missing name stops a program that was
 * built for a newer NCCL from loading at all. */
#include "group.h"

/* In a group this fails the group, whose other calls may depend on the refused one. */
static ncclResult_t refuse(const char *caller, const char *what)
{
    return shim_group_note(shim_unsupported(caller, what));
}

/* Our nccl.h does not declare these. They read no argument, and in the C calling convention the
 * caller removes those that it passed, so one parameter list serves all. */
#define EXPORT __attribute__((visibility("default")))
#define UNDECLARED(type, name, what, value) \
    EXPORT type name(void);                 \
    type name(void)                         \
    {                                       \
        refuse(__func__, what);             \
        return value;                       \
    }                                       \
    TWIN(name)
#define REFUSED(name, what) UNDECLARED(ncclResult_t, name, what, ncclInvalidUsage)

#define PARAMETERS "NCCL's parameter interface"
#define DEVICE_API "NCCL's device API"

REFUSED(ncclSetEncryption, "encryption");

REFUSED(ncclParamBind, PARAMETERS);
REFUSED(ncclParamGet, PARAMETERS);
REFUSED(ncclParamGetAllParameterKeys, PARAMETERS);
REFUSED(ncclParamGetI16, PARAMETERS);
REFUSED(ncclParamGetI32, PARAMETERS);
REFUSED(ncclParamGetI64, PARAMETERS);
REFUSED(ncclParamGetI8, PARAMETERS);
REFUSED(ncclParamGetParameter, PARAMETERS);
REFUSED(ncclParamGetStr, PARAMETERS);
REFUSED(ncclParamGetU16, PARAMETERS);
REFUSED(ncclParamGetU32, PARAMETERS);
REFUSED(ncclParamGetU64, PARAMETERS);
REFUSED(ncclParamGetU8, PARAMETERS);

REFUSED(ncclDevCommCreate, DEVICE_API);
REFUSED(ncclDevCommDestroy, DEVICE_API);
REFUSED(ncclGetCftDeviceLeInfo, DEVICE_API);
REFUSED(ncclGetMultimemDeviceLeInfo, DEVICE_API);
REFUSED(ncclGetMultimemDevicePointer, DEVICE_API);
REFUSED(ncclGetPeerDeviceLeInfo, DEVICE_API);
REFUSED(ncclGinBarrierCreateRequirement, DEVICE_API);
REFUSED(ncclGinInboxA2ACreateRequirement, DEVICE_API);
REFUSED(ncclGinOutboxCreateRequirement, DEVICE_API);
REFUSED(ncclLLA2ACreateRequirement, DEVICE_API);
REFUSED(ncclLsaBarrierCreateRequirement, DEVICE_API);

/* These have no result code, so they give a value that no caller can take for an answer. */
static const ncclTeam_t no_team = { .rank = -1 };

UNDECLARED(ncclTeam_t, ncclTeamRail, DEVICE_API, no_team);
UNDECLARED(ncclTeam_t, ncclTeamCft, DEVICE_API, no_team);
UNDECLARED(ncclTeam_t, ncclTeamCftMultimem, DEVICE_API, no_team);
UNDECLARED(int, ncclTeamRankToLsa, DEVICE_API, -1);
UNDECLARED(int, ncclTeamRankToWorld, DEVICE_API, -1);
UNDECLARED(int, ncclLLA2ACalcSlots, DEVICE_API, -1);
UNDECLARED(void, ncclParamDumpAll, PARAMETERS, );
