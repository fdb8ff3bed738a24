/* Kernels at run time. A block's threads are fibers, which the GPUs' thread runs in turn. */
#ifndef GPUSIM_BLOCK_H
#define GPUSIM_BLOCK_H

#include "access.h"
#include "engine.h"

struct CUmod_st {
    handle_kind kind;
    CUcontext context;
    uint64_t context_id;
    const gpusim_module *contents;
    list functions;
};

struct CUfunc_st {
    handle_kind kind;
    CUmodule module;
    const gpusim_kernel *kernel;
    int max_shared_size;
};

enum { MAX_THREADS = 1024, WARP = 32, BARRIERS = 16, STACK_SIZE = 32 << 10, TLB_SIZE = 128 };

/* Addresses from `base` for `size` bytes are `shift` away from their bytes. */
typedef struct {
    uint64_t base, size, shift, unused;
} translation;

typedef struct fiber {
    void *stack_pointer;
    struct fiber *next; /* at the same barrier */
    uint64_t result;    /* of the barrier or exchange that it waits in */
    uint32_t lanes, word, from_lane;
    bool orders_memory; /* a shuffle or a vote does not */
    unsigned index, polls;
    agent order;
} fiber;

typedef struct {
    fiber *waiting;
    unsigned arrived, votes;
} barrier;

typedef struct {
    gpusim_core core;
    /* switch.S knows where these three are. */
    int64_t accesses_left; /* until the running fiber is preempted */
    _Alignas(16) translation coarse[TLB_SIZE], fine[TLB_SIZE]; /* by 2 MiB, and by 4 KiB */

    operation *launch;
    void *parameters[GPUSIM_MAX_PARAMETERS];
    uint64_t map_version;
    char *stacks, *shared; /* the latter is its copy of the module's, then the dynamic part */
    size_t shared_capacity;
    bool *shared_touched; /* by page */
    shadow *shared_shadow;
    vector_clock *ended_threads;

    struct thread_counts *thread_counts; /* for counts.c */
    unsigned laziness, live, runnable_count, parked_count;
    bool moved;
    fiber *running;
    barrier barriers[BARRIERS];
    uint32_t live_lanes[MAX_THREADS / WARP], waiting_lanes[MAX_THREADS / WARP];
    fiber *runnable[MAX_THREADS], *parked[MAX_THREADS];
    fiber fibers[MAX_THREADS];
} block;

/* The one that is running. */
extern block *this_block;

/* The step of a kernel's launch, whose `data` is its parameters, each at a multiple of 16. */
progress run_grid(operation *launch);
unsigned blocks_per_sm(unsigned threads, size_t shared_size);

block *block_start(operation *launch, unsigned index);
progress block_run(block *b);
void block_free(block *b);

/* These are for the running fiber. A fault spoils the context and does not return. One with no
 * `code` is the latest race. */
void fiber_preempt(void);
void fiber_maybe_preempt(void);
void fiber_poll(void);    /* before a strong load */
void fiber_publish(void); /* before a strong store, or an atomic */
uint64_t run_strong(const gpusim_strong *op);
_Noreturn void fiber_fault(CUresult error, const void *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Give the block its shared memory and its ways to reach memory; forget stale translations. */
void mmu_prepare(block *b);
void mmu_refresh(block *b);

/* Fill in where an access of the running fiber leads, from its `address`. Returns false if that is
 * the thread's own memory or a constant, or if no access is being observed. */
bool mmu_locate(access_info *a);

/* The same for a multicast address, with one access for each GPU. Returns their number. */
unsigned mmu_locate_members(access_info shape, access_info members[GPUSIM_MAX_DEVICES]);

/* In switch.S, and what that calls. */
void fiber_switch(void **save, void *load);
void fiber_entry(void);
void kernel_call(void **parameters, void (*run)(void **), gpusim_core *core);
void mmu_translate(void);
void fiber_main(void);
uint64_t mmu_miss(uint64_t address, const void *code);

#endif
