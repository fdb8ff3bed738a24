/* Runs a test on every rank of a new communicator that has GPUs:
 *
 *     RUN_GPUS(puts_arrive, .ranks = 4, .hosts = "aabb", .seeds = 3);
 *     return job_result();
 *
 * The same program runs on whichever libcuda.so.1 it finds, the simulator's or NVIDIA's, and is
 * skipped without one. Rank r gets GPU r modulo their number. SW_TRANSPORTS is shm,nvlink,tcp
 * unless `env` says otherwise.
 *
 * TEST_RACES=marked or TEST_RACES=all runs the jobs under the simulator's race detector, with ranks
 * as threads. It needs the tests' own build of the library (tests/gpu/CMakeLists.txt).
 *
 * Ranks may share a context, where allocating, freeing or loading a kernel can wait for another
 * rank's kernel. So a test does those before it launches any that waits, with a job_barrier
 * between.
 */
#ifndef SW_TESTS_GPU_H
#define SW_TESTS_GPU_H

#include "gpu/driver/abi.h"
#include "support/ranks.h"

#define GPU_MEMBER(name, version, ...) CUresult (*name)(__VA_ARGS__);
extern struct gpu_driver {
    SW_CUDA_FUNCTIONS(GPU_MEMBER)
} cu;

#define CHECK_CU(call)                                 \
    do {                                               \
        CUresult result_ = (call);                     \
        if (result_)                                   \
            FAIL("%s: CUDA error %u", #call, result_); \
    } while (0)

typedef struct {
    sw_comm *comm; /* a test that ends it sets this to NULL */
    int rank, size;
    CUdevice device;
    CUcontext context; /* the primary one, and current */
    CUstream stream;   /* non-blocking */
    uint64_t seed;     /* from 1, and the same on all ranks; also the simulator's */
    const void *argument;
    struct gpu_buffer *buffers;
} gpu_rank;

typedef struct {
    /* These are as in rank_options. */
    int ranks, deadline_s;
    bool threads;
    uint32_t killed;
    const char *env, *hosts;
    const sw_comm_options *options;
    void (*prepare)(int rank);

    int gpus;        /* use no more than this; 1 puts all ranks on one GPU */
    int seeds;       /* run it this often; 0 means once. TEST_SEEDS multiplies it, down to once. */
    bool unattached; /* the test calls sw_comm_attach_gpu itself */
    bool simulated;  /* it needs the simulator's settings or numbers, and is left out elsewhere */
    bool races;      /* it is among those that TEST_RACES=marked runs */
    bool processes;  /* its ranks cannot be made threads */
    const void *argument;
} gpu_options;

/* Machines for `env`. Four GPUs on two sockets, with an NVLink bridge for each pair; GPUs that
 * reach only the host; and NVLink between all `hosts`. */
#define BRIDGED_PAIRS "GPUSIM_NVLINK=aabb GPUSIM_PCIE_SWITCHES=abcd GPUSIM_SOCKETS=aabb "
#define NO_PEERS "GPUSIM_PEER_ACCESS=0 "
#define ONE_CLIQUE "GPUSIM_CLIQUES=a "

/* Returns as job_run does. The parent process must not have used CUDA. */
#define RUN_GPUS(test, ...) run_gpus(#test, test, &(gpu_options){ __VA_ARGS__ })
int run_gpus(const char *name, void (*test)(gpu_rank *self), const gpu_options *options);

bool gpu_is_simulated(void);

/* Fill in `cu` and call cuInit; false if there is no GPU. Ranks have done this. */
bool gpu_load_driver(void);

/* cuMemAlloc, filled from `contents` or with zeros. It is freed after the test. */
void *gpu_alloc(gpu_rank *self, const void *contents, size_t size);

/* These follow the work on the rank's stream, and wait for it. */
void gpu_write(gpu_rank *self, void *to, const void *from, size_t size);
void gpu_read(gpu_rank *self, void *to, const void *from, size_t size);
void gpu_sync(gpu_rank *self);

/* A kernel of an image that sw_kernels has put in the test: extern const unsigned char
 * sw_image_NAME[]. */
CUfunction gpu_kernel(const unsigned char *image, const char *name);
void gpu_launch(gpu_rank *self, CUfunction kernel, unsigned blocks, unsigned threads,
                const void *parameter);

/* Capture the rank's stream. The mode is global, unless ranks share the process. */
void gpu_begin_capture(gpu_rank *self);
CUgraphExec gpu_end_capture(gpu_rank *self);

static inline CUdeviceptr gpu_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

#endif
