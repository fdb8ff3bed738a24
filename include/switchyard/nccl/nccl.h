/* The NCCL interface of Switchyard's libnccl.so.2. Names, values and layouts are NCCL's, so a
 * program may be built with either project's header and run on either library.
 *
 *   - n is the number of ranks and r is this rank. A `count` is elements.
 *   - A call on memory that CUDA knows, pinned host memory too, runs in the order of its stream,
 *     and may be captured in a graph. On ordinary host memory the stream is ignored, and the result
 *     is ready when the call, or the outermost ncclGroupEnd, returns. All ranks use the same kind.
 *     An empty send or receive is a stream call if the communicator has a GPU.
 *   - After a failure, ncclGetLastError says why. After ncclInvalidArgument nothing was sent or
 *     written, and the communicator is as usable as before.
 *   - A handle that has been aborted or destroyed stays safe to pass. Abort, destroy and revoke
 *     then do nothing, and other calls are ncclInvalidUsage. In a forked child, those three and
 *     finalize leave the parent's communicators alone.
 *   - What is not supported yet returns ncclInvalidUsage.
 *
 * Every function that is declared here works, and so does ncclResetDebugInitInternal. The rest of
 * NCCL 2.32.3 is exported, but not supported. Without the prefix, that is:
 *
 *   SetEncryption ParamBind ParamDumpAll ParamGet ParamGetAllParameterKeys ParamGetParameter
 *   ParamGetStr ParamGetI8 ParamGetI16 ParamGetI32 ParamGetI64 ParamGetU8 ParamGetU16 ParamGetU32
 *   ParamGetU64
 *
 * and the device API:
 *
 *   DevCommCreate DevCommDestroy GetCftDeviceLeInfo GetMultimemDeviceLeInfo
 *   GetMultimemDevicePointer GetPeerDeviceLeInfo GinBarrierCreateRequirement
 *   GinInboxA2ACreateRequirement GinOutboxCreateRequirement LLA2ACreateRequirement
 *   LsaBarrierCreateRequirement
 *
 * of which these, having no result code, give -1 or a team of no ranks:
 *
 *   LLA2ACalcSlots TeamCft TeamCftMultimem TeamRail TeamRankToLsa TeamRankToWorld
 */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Programs count on nccl.h to bring in CUDA's headers, so it does where they are installed, unless
 * SW_NCCL_NO_CUDA is defined. */
#if !defined(SW_NCCL_NO_CUDA) && defined(__has_include)
#if __has_include(<cuda_runtime.h>) && __has_include(<crt/host_config.h>)
#define SW_NCCL_HAS_CUDA 1
#endif
#endif

#ifdef SW_NCCL_HAS_CUDA
#include <cuda_runtime.h>

#include <cuda_fp16.h>
#if CUDART_VERSION >= 11000
#include <cuda_bf16.h>
#endif
#if defined(__cplusplus) && CUDART_VERSION >= 11080
#include <cuda_fp8.h>
#endif
#else
/* The same types as CUDA's, so its headers may still come before or after this one. */
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The last version for which callers compile no code for NCCL's device API. A few later calls are
 * declared here all the same. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 27
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 22707
#define NCCL_VERSION(major, minor, patch) \
    ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor)*100 + (patch))

/* Tells this header from NCCL's own. */
#define NCCL_SWITCHYARD 1

#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2 /* as SW_CALL_COPY_ENGINES in <switchyard/collectives.h> */
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;

typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
    ncclSuccess = 0,
    ncclUnhandledCudaError = 1,
    ncclSystemError = 2,
    ncclInternalError = 3,
    ncclInvalidArgument = 4,
    ncclInvalidUsage = 5,
    ncclRemoteError = 6,
    ncclInProgress = 7,
    ncclTimeout = 8,
    ncclNumResults = 9
} ncclResult_t;

typedef enum {
    ncclInt8 = 0,
    ncclChar = 0,
    ncclUint8 = 1,
    ncclInt32 = 2,
    ncclInt = 2,
    ncclUint32 = 3,
    ncclInt64 = 4,
    ncclUint64 = 5,
    ncclFloat16 = 6,
    ncclHalf = 6,
    ncclFloat32 = 7,
    ncclFloat = 7,
    ncclFloat64 = 8,
    ncclDouble = 8,
    ncclBfloat16 = 9,
    ncclFloat8e4m3 = 10,
    ncclFloat8e5m2 = 11,
    ncclNumTypes = 12
} ncclDataType_t;

/* ncclRedOpCreatePreMulSum makes the values from ncclNumOps up. */
typedef enum {
    ncclSum = 0,
    ncclProd = 1,
    ncclMax = 2,
    ncclMin = 3,
    ncclAvg = 4,
    ncclNumOps = 5,
    ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum {
    ncclScalarDevice = 0,       /* read each time that a collective runs */
    ncclScalarHostImmediate = 1 /* read when the operator is created */
} ncclScalarResidence_t;

/* Start from NCCL_CONFIG_INITIALIZER. The struct of any NCCL version is accepted. blocking,
 * maxCTAs, CTAPolicy, netName and commName have an effect, as do numRmaCtx and numRmaSig of later
 * versions. Settings win over them. A child does not inherit commName. */
typedef struct ncclConfig_v22700 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    int blocking;
    int cgaClusterSize;
    int minCTAs;
    int maxCTAs;
    const char *netName;
    int splitShare;
    int trafficClass;
    const char *commName;
    int collnetEnable;
    int CTAPolicy;
    int shrinkShare;
    int nvlsCTAs;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                             \
    {                                                                                       \
        sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, \
            INT_MIN, NULL, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN       \
    }

/* ---- The library ---- */

/* Gives 2.32.3, the release whose functions are exported, so that callers use the newer ones. */
ncclResult_t ncclGetVersion(int *version);

/* A few words for a result. Never NULL. */
const char *ncclGetErrorString(ncclResult_t result);

/* The message of this thread's latest failure, if it has not been read yet; otherwise that of the
 * latest on any thread, or "". Valid until the thread's next call. `comm` is ignored. */
const char *ncclGetLastError(ncclComm_t comm);

/* Memory that ranks on this node can map: the current GPU's, or the host's if no GPU is usable. */
ncclResult_t ncclMemAlloc(void **ptr, size_t size);
ncclResult_t ncclMemFree(void *ptr);

/* Read the settings of the log again. */
void ncclResetDebugInit(void);

/* ---- Communicators ---- */

/* One process makes the id, hands it to all ranks, and lives until they have joined. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId);

/* Join as `rank` of `nranks`, with the current GPU, and wait for the others. If any rank can use
 * none, the communicator serves host memory only. A thread that starts several ranks does so
 * in a group. If such a group fails, its communicators must still be aborted or destroyed.
 *
 * *comm is set before the wait, so that another thread can abort it, and is NULL after an error.
 * With config.blocking = 0 or NCCL_COMM_BLOCKING=0, the call or its ncclGroupEnd returns
 * ncclInProgress instead of waiting: poll ncclCommGetAsyncError before any other use. A handle
 * whose start then fails must be aborted or destroyed. A group may not start both kinds. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config);

/* The same with a list of ids, equal on all ranks. The ranks meet at the first. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config);

/* Start all `ndev` ranks in this process. Rank i's device is devlist[i], or i for a NULL list. */
ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist);

/* Collective. Ranks of one color form a communicator, ordered by key and then by their old rank.
 * NCCL_SPLIT_NOCOLOR gives NULL. A NULL config inherits. If `comm` is non-blocking, so is the call,
 * and both communicators are in progress until it has ended. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config);

/* As ncclCommSplit, for all ranks but the excluded, in their old order. Only the ranks that remain
 * call it, with lists of the same ranks. `comm` may have failed. NCCL_SHRINK_ABORT first ends its
 * calls, as ncclCommRevoke does. */
ncclResult_t ncclCommShrink(ncclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                            ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags);

/* One rank makes the id for one ncclCommGrow, and hands it to the new ranks. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *uniqueId);

/* Collective. Make a communicator of `nRanks`. The ranks of `comm` keep their numbers and pass a
 * `rank` of -1; all but the id's maker may pass a NULL id. New ranks pass a NULL `comm`, the id and
 * their rank. The call is non-blocking if the new communicator is. */
ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank,
                          ncclComm_t *newcomm, ncclConfig_t *config);

/* End its calls, on any thread, and refuse later ones, but keep the handle for ncclCommSplit,
 * ncclCommShrink and ncclCommDestroy. It counts as ncclCommFinalize. NULL succeeds. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);

/* Declare that no more communication follows, and wait for the collectives and messages that are on
 * streams; a non-blocking communicator is in progress meanwhile. A second call is
 * ncclInvalidArgument. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);

/* Wait for its own kernels, deliver what this rank has sent, and free the communicator. It is
 * refused while the open group holds calls on it. NULL succeeds. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);

/* Free it without waiting for a peer. Its kernels end, and calls, groups, inits and a destroy that
 * other threads are in fail with ncclInvalidUsage; no new one may begin. It waits up to 2 s for its
 * kernels; communicators that are aborted in one group all stop at once. It cancels all the inits,
 * splits, shrinks and grows of a group, and aborting the child of a split or grow while ranks are
 * still gathering also ends the parent. NULL succeeds. */
ncclResult_t ncclCommAbort(ncclComm_t comm);

/* Gives ncclInProgress while it or a child is being made, and then ncclSuccess or the error that
 * has ended it, whose message goes to this thread's ncclGetLastError. A revoke clears the error. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError);

ncclResult_t ncclCommCount(ncclComm_t comm, int *count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);

/* Gives the CUDA device that was current at init, or 0 if none was. Without a GPU, it gives back
 * the number from ncclCommInitAll. */
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);

typedef enum {
    ncclStatGpuMemSuspend = 0,   /* bytes that a suspend would release */
    ncclStatGpuMemSuspended = 1, /* 1 while it is suspended */
    ncclStatGpuMemPersist = 2,
    ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value);

/* Collective, as sw_comm_suspend and sw_comm_resume, and they may be grouped. In between, the
 * communicator refuses communication. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);

/* ---- Registration and operators; the communicator frees those that are left ---- */

/* For GPU memory these are sw_comm_register and sw_comm_deregister, of <switchyard/gpu.h>. Host
 * memory only gets a handle. Here and for windows, size 0 gives NULL, and deregistering NULL
 * succeeds. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle);

/* Registering is collective, and blocks; sizes may differ. Deregistering waits for nothing, and the
 * memory may then be freed. No put to or from it may be under way. Peers' mappings keep it alive
 * until all ranks have deregistered. Registering may be done during a capture, unless it is the
 * first after that. The first 400 live windows take puts, if all ranks gave device memory that
 * peers can map, or all gave ordinary host memory. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void **outUserPtr);

/* A sum in which each rank first multiplies its input by its own scalar. The operator serves one
 * communicator and one type. It may be destroyed while a group still holds calls that use it. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Collectives. Buffers are disjoint or exactly in place; an unused one may be NULL ---- */

/* recvbuff = the reduction of every rank's sendbuff. In place: sendbuff == recvbuff. */
ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream);

/* The same, but only the root has a recvbuff. */
ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream);

/* Every recvbuff = the root's sendbuff. ncclBcast is the in-place form. */
ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBcast(void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream);

/* sendbuff holds n blocks; recvbuff = the reduction of every rank's block r.
 * In place: recvbuff == block r of sendbuff. */
ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream);

/* Block i of recvbuff = rank i's sendbuff. In place: sendbuff == block r of recvbuff. */
ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);

/* The same, but only the root has a recvbuff. */
ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream);

/* recvbuff = block r of the root's sendbuff. In place: recvbuff == block r of sendbuff. */
ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream);

/* Block i of recvbuff = block r of rank i's sendbuff. In place: sendbuff == recvbuff. */
ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);

/* ---- Send, receive and groups ---- */

/* Messages between two ranks match in order, and must agree in size. Two ranks that both send
 * first need a group, and so does a rank that sends to itself. */
ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream);

/* Between these, the thread's inits, splits, windows and communication are checked and recorded.
 * The outermost ncclGroupEnd runs them together. If one was refused, it runs none and returns that
 * error. Calls that make communicators run first, and a group that also communicates blocks. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);

typedef struct ncclSimInfo_v22200 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    float estimatedTime;
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER                                              \
    {                                                                          \
        sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT \
    }

/* Closes the group as ncclGroupEnd does, but runs nothing. The time is the cost model's for its
 * collectives, in microseconds. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo);

/* ---- One-sided communication ----
 *
 * A signal is named by its source, `ctx` and `sigIdx`. The last two, and `flags`, are 0 unless the
 * config has asked for more, up to 4,000 pairs. These are host calls if the communicator has no
 * GPU, or if its first window was ordinary host memory. In a group, waits come after all the rest.
 * Each replay of a captured wait takes new signals. */

/* Write to `peer`'s part of the window, at an offset in bytes, and then signal. */
ncclResult_t ncclPutSignal(const void *localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        cudaStream_t stream);

typedef struct {
    int opCnt; /* signals beyond those that earlier waits have taken */
    int peer;
    int sigIdx;
    int ctx;
} ncclWaitSignalDesc_t;

/* Wait for all these signals, and for the puts that came with them. */
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm,
                            cudaStream_t stream);

/* ---- Loads and stores to peers' windows ----
 *
 * An LSA team is a run of ranks whose GPUs map each other's memory; all teams have one size. The
 * handle of a window of device memory, as it is once its group has ended, also serves the forms of
 * ncclGetLocalPointer, ncclGetLsaPointer and ncclGetPeerPointer in NCCL's device headers. As in
 * NCCL, the memory must then come from ncclMemAlloc or cuMemCreate, at the same offset on all
 * ranks. */

typedef struct ncclTeam {
    int nRanks, rank, stride;
} ncclTeam_t;

/* After an error the team has no ranks. */
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);

/* The address of a peer's part, or of the team's multicast mapping; NULL if there is none. */
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **outPtr);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank,
                                     void **outPtr);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **outPtr);

/* Start from NCCL_COMM_PROPERTIES_INITIALIZER. What describes the device API is false or 0, as are
 * the fields that later releases append, and nvmlDev is -1. */
typedef struct ncclCommProperties {
    size_t size;
    unsigned int magic;
    unsigned int version;
    int rank, nRanks, cudaDev, nvmlDev;
    bool deviceApiSupport, multimemSupport;
    int ginType;
    int nLsaTeams;
    bool hostRmaSupport;
    int railedGinType;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER                                     \
    {                                                                        \
        sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION(2, 30, 0) \
    }

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *props);

/* ---- Collectives with a config; NULL means the plain call ---- */

typedef struct ncclConfigExt ncclConfigExt_t;

/* Start from NCCL_COLLCONFIG_INITIALIZER. The launchCompletionEvent is recorded on the stream just
 * before the call. CTAPolicy replaces the communicator's. A forced algSelection is not supported
 * yet, and the rest has no effect. */
typedef struct ncclCollConfig_v23200 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    ncclConfigExt_t *ext;
    int minCTAs;
    int maxCTAs;
    int nvlsCTAs;
    int cgaClusterSize;
    const char *algSelection;
    int forceAlgSelection;
    int CTAPolicy;
    uint64_t userProfilerTag;
    cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER                                                               \
    {                                                                                             \
        sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION(2, 32, 0), NULL, INT_MIN, INT_MIN, \
            INT_MIN, INT_MIN, NULL, 1, INT_MIN, 0, NULL                                           \
    }

ncclResult_t ncclAllReduceConfig(const void *sendbuff, void *recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceConfig(const void *sendbuff, void *recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclBroadcastConfig(const void *sendbuff, void *recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceScatterConfig(const void *sendbuff, void *recvbuff, size_t recvcount,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclAllGatherConfig(const void *sendbuff, void *recvbuff, size_t sendcount,
                                 ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config);
ncclResult_t ncclGatherConfig(const void *sendbuff, void *recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclScatterConfig(const void *sendbuff, void *recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclAlltoAllConfig(const void *sendbuff, void *recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config);

/* ---- For profilers: pncclX is another name for ncclX ---- */

/* clang-format off */
#define SW_NCCL_EACH(X) \
    X(GetVersion) X(GetErrorString) X(GetLastError) X(MemAlloc) X(MemFree) X(GetUniqueId) \
    X(CommInitRank) X(CommInitRankConfig) X(CommInitRankScalable) X(CommInitAll) X(CommSplit) \
    X(CommFinalize) X(CommDestroy) X(CommAbort) X(CommGetAsyncError) X(CommCount) \
    X(CommUserRank) X(CommCuDevice) X(CommRegister) X(CommDeregister) X(CommWindowRegister) \
    X(CommWindowDeregister) X(WinGetUserPtr) X(RedOpCreatePreMulSum) X(RedOpDestroy) \
    X(AllReduce) X(Reduce) X(Broadcast) X(Bcast) X(ReduceScatter) X(AllGather) X(Gather) \
    X(Scatter) X(AlltoAll) X(Send) X(Recv) X(GroupStart) X(GroupEnd) X(AllReduceConfig) \
    X(ReduceConfig) X(BroadcastConfig) X(ReduceScatterConfig) X(AllGatherConfig) X(GatherConfig) \
    X(ScatterConfig) X(AlltoAllConfig) X(GroupSimulateEnd) X(CommRevoke) X(CommShrink) \
    X(CommGetUniqueId) X(CommGrow) X(ResetDebugInit) X(CommMemStats) X(CommSuspend) \
    X(CommResume) X(PutSignal) X(Signal) X(WaitSignal) X(TeamWorld) X(TeamLsa) \
    X(GetPeerDevicePointer) X(GetLsaDevicePointer) X(GetLsaMultimemDevicePointer) \
    X(CommQueryProperties)
/* clang-format on */
#define SW_NCCL_TWIN(name) extern __typeof__(nccl##name) pnccl##name;
SW_NCCL_EACH(SW_NCCL_TWIN)
#undef SW_NCCL_TWIN
#undef SW_NCCL_EACH

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
