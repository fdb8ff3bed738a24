/* What all parts of the simulated driver share: the machine, contexts, handles, and the one lock,
 * which the GPU's thread holds while it runs anything. */
#ifndef GPUSIM_SIM_H
#define GPUSIM_SIM_H

#include "gpusim/kernel/core.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Declares every version of each function, under its own name. */
#define __CUDA_API_VERSION_INTERNAL
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

enum { PAGE = 4096, GRANULE = 2 << 20, POISON = 0xa5, MAX_SHARED = 227 << 10 };

typedef struct {
    int devices, physical[GPUSIM_MAX_DEVICES]; /* those that CUDA_VISIBLE_DEVICES leaves */
    uint64_t seed, sms, arch, memory_mib, stall_ms;
    uint64_t peer_access, peer_atomics, ipc, vmm, multicast;
    uint64_t imex, drop_stores, nvml;
    uint64_t races, sites, counts;
} machine_shape;

typedef unsigned __int128 device_set; /* a bit for each */

extern machine_shape machine;

/* Each object behind a handle starts with one of these. */
typedef enum {
    CONTEXT = 1,
    STREAM,
    EVENT,
    GRAPH,
    GRAPH_EXEC,
    USER_OBJECT,
    MODULE,
    FUNCTION,
    BACKING
} handle_kind;

struct CUctx_st {
    handle_kind kind;
    int device;
    unsigned flags, retained;
    uint64_t id;
    device_set peers; /* devices whose memory it may use */
    CUresult failure; /* a fault in a kernel spoils the context for good */
    unsigned unfinished, running_kernels;
    CUstream streams, legacy;
    struct vector_clock *finished; /* what happens before the end of its work so far */
};

/* Allocate a zeroed object that is_handle knows until handle_free. */
void *handle_new(handle_kind kind, size_t size);
bool is_handle(const void *object, handle_kind kind);
void handle_free(void *object);

#define TRY(call)                   \
    do {                            \
        CUresult tried_ = (call);   \
        if (tried_ != CUDA_SUCCESS) \
            return tried_;          \
    } while (0)
#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)

/* Hold the lock until the function returns. Fails before cuInit, and in a callback. */
#define ENTER()                                                          \
    __attribute__((cleanup(api_leave))) CUresult entered_ = api_enter(); \
    TRY(entered_)

/* The same, and declare `context` as the thread's, which must be usable. */
#define ENTER_CONTEXT(context) \
    ENTER();                   \
    CUcontext context;         \
    TRY(context_current(&context))

void take_lock(void);
void drop_lock(void);
CUresult api_enter(void);
void api_leave(const CUresult *entered);
CUresult context_current(CUcontext *context);
CUresult device_check(CUdevice device);

extern pthread_mutex_t big_lock;
extern _Thread_local bool in_callback;

/* These release the lock while they wait. The first is for the GPU's thread, and ends when gpu_wake
 * is called; 0 is no limit. The second ends when hosts_wake is. */
void gpu_sleep(uint64_t limit_ns);
void host_sleep(uint64_t limit_ns);
void gpu_wake(void);
void hosts_wake(void);

/* For the GPU's thread: let in any thread that wants the lock. */
void gpu_give_way(void);

void start_thread(void *(*body)(void *), const char *name);
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
uint64_t now_ns(void);
uint64_t next_id(void);

/* The seeded sequence behind every choice. */
uint32_t choose(uint32_t limit);

/* These end the process when the host has no memory left. */
void *allocate(size_t size);
void *duplicate(const void *bytes, size_t size);

/* A growing array of pointers. */
typedef struct {
    void **at;
    size_t count;
} list;

void list_add(list *items, void *item);
bool list_has(const list *items, const void *item);
void list_remove(list *items, const void *item); /* keeps the order */
void list_clear(list *items);

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

#endif
