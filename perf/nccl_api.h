/* NCCL's functions as a table, so that the same code calls our library and one that is loaded
 * beside it. */
#ifndef SW_PERF_NCCL_API_H
#define SW_PERF_NCCL_API_H

#include <stdbool.h>
#include <switchyard/nccl/nccl.h>

/* clang-format off */
#define EACH_NCCL_FUNCTION(X)                                                               \
    X(GetVersion) X(GetErrorString) X(GetLastError) X(GetUniqueId) X(CommInitRank)          \
    X(CommDestroy) X(CommGetAsyncError) X(MemAlloc) X(MemFree) X(CommRegister)              \
    X(CommDeregister) X(CommWindowRegister) X(CommWindowDeregister) X(RedOpCreatePreMulSum) \
    X(RedOpDestroy) X(GroupStart) X(GroupEnd) X(Send) X(Recv) X(AllReduce) X(ReduceScatter) \
    X(AllGather) X(Broadcast) X(Reduce) X(AlltoAll) X(Gather) X(Scatter)
/* clang-format on */

#define NCCL_MEMBER(name) __typeof__(nccl##name) *name;
typedef struct {
    EACH_NCCL_FUNCTION(NCCL_MEMBER)
    const char *path;   /* NULL for ours */
    bool is_switchyard; /* so a comparison with it says nothing about NVIDIA's */
} nccl_api;

extern const nccl_api our_nccl;

/* What the library lacks is NULL. It stays loaded. */
nccl_api nccl_load(const char *path);

__attribute__((noreturn)) void die_of_nccl(const nccl_api *api, const char *name,
                                           ncclResult_t result);
__attribute__((noreturn)) void die_for_lack(const nccl_api *api, const char *name);

/* NCCL(api, CommDestroy, comm) makes the call, and ends the run if it fails. */
#define NCCL(api, name, ...)                             \
    do {                                                 \
        if (!(api)->name)                                \
            die_for_lack(api, #name);                    \
        ncclResult_t result_ = (api)->name(__VA_ARGS__); \
        if (result_ != ncclSuccess)                      \
            die_of_nccl(api, #name, result_);            \
    } while (0)

#endif
