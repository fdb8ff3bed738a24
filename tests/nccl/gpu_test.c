/* Device pointers are refused and never touched. The argument is the path of a stand-in driver. */
#include "harness.h"

#include <dlfcn.h>

static const char *driver_path;

static void *load_driver_and_allocate(void)
{
    void *driver = dlopen(driver_path, RTLD_NOW | RTLD_LOCAL), *memory;
    int (*allocate)(void **, size_t);

    CHECK(driver);
    *(void **)&allocate = dlsym(driver, "cuMemAlloc_v2");
    CHECK(allocate && allocate(&memory, 4096) == 0);
    return memory;
}

static void check_refusals(ncclComm_t comm, void *device, int expected_device)
{
    const char *message = "GPU buffers are not supported yet";
    int host = 0;
    ncclRedOp_t op;
    void *handle;

    CHECK_MISUSE(ncclAllReduce(&host, device, 1, ncclInt, ncclSum, comm, NULL), message);
    CHECK_MISUSE(ncclAllReduce(device, &host, 1, ncclInt, ncclSum, comm, NULL), message);
    CHECK_MISUSE(ncclCommRegister(comm, device, 4, &handle), message);
    CHECK_MISUSE(ncclRedOpCreatePreMulSum(&op, device, ncclInt, ncclScalarDevice, comm), message);
    CHECK_NCCL(ncclGroupStart());
    CHECK_MISUSE(ncclSend(device, 1, ncclInt, 0, comm, NULL), message);
    CHECK_MISUSE(ncclGroupEnd(), message);
    CHECK_NCCL(ncclCommCuDevice(comm, &host));
    CHECK_EQ(host, expected_device);
}

static void the_driver_is_loaded_before_init(void)
{
    void *device = load_driver_and_allocate();
    ncclComm_t comm = join_job();

    check_refusals(comm, device, 3);
    check_works(comm, job_rank(), job_size());
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void the_driver_is_loaded_between_calls(ncclComm_t comm, int rank, int n)
{
    check_works(comm, rank, n);
    CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    check_refusals(comm, load_driver_and_allocate(), 0);
}

int main(int argc, char **argv)
{
    CHECK_EQ(argc, 2);
    driver_path = argv[1];
    RUN_JOB(the_driver_is_loaded_before_init, .ranks = 2);
    RUN_NCCL(the_driver_is_loaded_between_calls, .ranks = 2);
    return job_result();
}
