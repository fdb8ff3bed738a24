/* Tests of the NCCL library on a GPU, the simulator's or a real one. */
#ifndef SW_TESTS_NCCL_GPU_HARNESS_H
#define SW_TESTS_NCCL_GPU_HARNESS_H

#include "gpu/support/gpu.h"
#include "harness.h"

/* Run `test`, which takes a gpu_rank and makes its own communicators. */
#define RUN_ON_GPUS(test, ...) RUN_GPUS(test, .unattached = true, __VA_ARGS__)

/* Keep the simulator's work small. A program calls it first. */
void use_small_kernels(void);

/* Element i is first + step * i. With a NULL `self`, the memory is the host's. */
void write_ramp(gpu_rank *self, int *to, int count, int first, int step);
int *new_ramp(gpu_rank *self, int count, int first, int step);
#define CHECK_RAMP(...) check_ramp(__FILE__, __LINE__, __VA_ARGS__)
void check_ramp(const char *file, int line, gpu_rank *self, const int *from, int count, int first,
                int step);

/* Collective: the ranks of `comm` can sum a device buffer of this rank's, which has one element. */
void check_sums(gpu_rank *self, ncclComm_t comm, int *buffer);

uint64_t memory_stat(ncclComm_t comm, ncclCommMemStat_t stat);

#endif
