/* What a module of kernels and the simulated driver know of each other. */
#ifndef GPUSIM_KERNEL_CORE_H
#define GPUSIM_KERNEL_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GPUSIM_MAX_DEVICES = 72, GPUSIM_MAX_PARAMETERS = 16 };

/* Where a kernel's source makes a call. */
typedef struct {
    const char *file;
    unsigned line;
} gpusim_site;

typedef enum {
    GPUSIM_LOAD,
    GPUSIM_STORE,
    GPUSIM_ADD,
    GPUSIM_MAX,
    GPUSIM_OR,
    GPUSIM_EXCHANGE,
    GPUSIM_CAS,
    GPUSIM_MULTIMEM_ADD,
    GPUSIM_FENCE,
    GPUSIM_ALIAS_FENCE
} gpusim_opcode;

enum { GPUSIM_RELAXED, GPUSIM_ACQUIRE, GPUSIM_RELEASE, GPUSIM_ACQ_REL };

/* What PTX calls a strong operation: a fence, or an access that is at least relaxed. */
typedef struct {
    gpusim_opcode opcode;
    unsigned order;
    int scope; /* an sw_scope */
    gpusim_site site;
    const void *address;
    unsigned size, width; /* of this word, and of the instruction's whole access */
    uint64_t value, expected;
} gpusim_strong;

/* A block's view of the machine. %r15 points to it while the block runs. */
typedef struct {
    void (*translate)(void); /* %rbx, from a kernel's address to where the bytes are */
    void (*misaligned)(void);
    unsigned (*barrier)(unsigned id, unsigned threads, bool vote);
    /* Returns from_lane's word, and above it a bit for each lane whose word is not 0. */
    uint64_t (*exchange)(uint32_t lanes, uint32_t word, unsigned from_lane, bool orders_memory);
    uint64_t (*strong)(const gpusim_strong *op); /* returns what it read */
    void (*backoff)(void);
    uint64_t (*time_ns)(void);
    /* Reads 16 bytes from each GPU behind a multicast address, and returns their number. */
    unsigned (*gather)(const void *address, void *values);
    void (*scatter)(void *address, const void *value); /* 16 bytes */
    void *dynamic_shared;
    unsigned thread, threads, block, blocks;
} gpusim_core;

typedef struct {
    const char *name;
    void (*run)(void **parameters);
    unsigned max_threads;
    unsigned sizes[GPUSIM_MAX_PARAMETERS + 1]; /* ended by 0 */
} gpusim_kernel;

/* A module exports this as gpusim_contents. Its zero-initialised data is its shared memory. */
typedef struct {
    const char *start, *shared_start, *shared_end;
    const gpusim_kernel *kernels; /* ended by one with no name */
} gpusim_module;

#endif
