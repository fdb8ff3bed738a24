/* The ranks of one run, with their communicator and buffers. MPI starts them and carries the
 * benchmark's own traffic, so a fault in the library cannot hide itself. */
#ifndef SW_PERF_JOB_H
#define SW_PERF_JOB_H

#include "options.h"

#include <mpi.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef struct {
    char host[64], cpus[64];
    int pid;
} rank_info;

typedef struct {
    operands base;
    bool from_library;
} buffer_pair;

typedef struct {
    const options *opts;
    int rank, ranks, nodes;
    MPI_Comm node;     /* the ranks that share this one's clock */
    rank_info *places; /* of every rank; on rank 0 only */
    ncclComm_t comm;
    struct sw_comm *native; /* for rmsnorm, which NCCL's API lacks */
    buffer_pair buffers;
    buffer_pair baseline_buffers; /* the same memory as `buffers`, unless the baseline needs more */
    void *handles[2];
    ncclWindow_t windows[2];
} job;

/* Print the message and end every rank. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

__attribute__((noreturn)) void die_of_nccl(const char *call, ncclResult_t result);

#define MUST(call)                       \
    do {                                 \
        ncclResult_t result_ = (call);   \
        if (result_ != ncclSuccess)      \
            die_of_nccl(#call, result_); \
    } while (0)

/* Zeroed memory, or the end of the run. */
void *allocate(size_t count, size_t size);

/* Both are collective. */
void job_start(job *self, const options *opts);
void job_end(job *self);

#endif
