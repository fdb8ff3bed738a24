/* One rank's part in a run: its communicators and buffers. */
#ifndef SW_PERF_JOB_H
#define SW_PERF_JOB_H

#include "bare.h"
#include "gpu.h"
#include "nccl_api.h"
#include "team.h"

typedef struct {
    char host[64], cpus[64];
    int pid;
    gpu_info gpu;
} rank_info;

/* A communicator of one library, with two buffers. */
typedef struct {
    nccl_api api;
    ncclComm_t comm;
    operands base;
    bool from_library;
    int registration;
    void *handles[2];
    ncclWindow_t windows[2];
} station;

typedef struct {
    const options *opts;
    int rank, ranks, nodes;
    rank_info *places; /* of every rank */
    station ours;
    station baseline; /* shares with `ours` whatever it does not need for itself */
    bare_link *bare;
    struct sw_comm *native; /* for rmsnorm, which NCCL's API lacks */
} job;

/* Both are collective. */
void job_start(job *self, const options *opts);
void job_end(job *self);

/* The number of ranks below `end` that are on `rank`'s GPU. */
int job_count_on_gpu(const job *self, int rank, int end);

/* Wait for the stream, and end the run if a call on it has failed. */
void job_wait(const job *self);

#endif
