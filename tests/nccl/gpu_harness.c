/* Fills and checks device buffers. */
#include "gpu_harness.h"

void use_small_kernels(void)
{
    job_setenv("SW_GPU_STAGING=64K SW_MAX_SMS=2");
}

void write_ramp(gpu_rank *self, int *to, int count, int first, int step)
{
    int *values = self ? malloc((size_t)count * sizeof *values) : to;

    CHECK(values);
    for (int i = 0; i < count; i++)
        values[i] = first + step * i;
    if (self) {
        gpu_write(self, to, values, (size_t)count * sizeof *values);
        free(values);
    }
}

int *new_ramp(gpu_rank *self, int count, int first, int step)
{
    int *ramp = gpu_alloc(self, NULL, (size_t)count * sizeof *ramp);

    write_ramp(self, ramp, count, first, step);
    return ramp;
}

void check_ramp(const char *file, int line, gpu_rank *self, const int *from, int count, int first,
                int step)
{
    size_t size = (size_t)count * sizeof *from;
    int *values = malloc(size);

    CHECK(values);
    if (self)
        gpu_read(self, values, from, size);
    else
        memcpy(values, from, size);
    for (int i = 0; i < count; i++)
        if (values[i] != first + step * i)
            FAIL("at %s:%d, element %d is %d, not %d", file, line, i, values[i], first + step * i);
    free(values);
}

void check_sums(gpu_rank *self, ncclComm_t comm, int *buffer)
{
    int rank, n;

    CHECK_NCCL(ncclCommUserRank(comm, &rank));
    CHECK_NCCL(ncclCommCount(comm, &n));
    write_ramp(self, buffer, 1, 1 << rank, 0);
    CHECK_NCCL(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, comm, self->stream));
    CHECK_RAMP(self, buffer, 1, (1 << n) - 1, 0);
    CHECK_NCCL(async_error(comm));
}

uint64_t memory_stat(ncclComm_t comm, ncclCommMemStat_t stat)
{
    uint64_t value;

    CHECK_NCCL(ncclCommMemStats(comm, stat, &value));
    return value;
}
