/* Loading each embedded image once in each context. */
#include "gpu/driver/module.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What cmake/Cuda.cmake embeds in the place of code that it did not compile. */
#define PLACEHOLDER "not compiled:"

typedef struct loaded {
    struct loaded *next;
    const unsigned char *image;
    unsigned long long context_id; /* unlike a context's address, never used again */
    CUmodule module;
} loaded;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static loaded *modules;
static atomic_bool has_program_kernels; /* relaxed: the program orders its own calls */

static sw_status fail_without_kernels(void)
{
    CUdevice device = 0;

    sw_cu.CtxGetDevice(&device);
    int major = sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    int minor = sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (major < 8)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "%s; this GPU is sm_%d%d, and the kernels need sm_80 or later",
                       sw_last_error(), major, minor);
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "%s; this GPU is sm_%d%d, and the build's GPU kernels are: %s. For more, run %s",
                   sw_last_error(), major, minor, sw_kernel_summary, sw_kernel_remedy);
}

static sw_status load(const unsigned char *image, CUmodule *module)
{
    sw_status status = SW_CU(ModuleLoadData, module, image);
    int driver = 0;

    if (status == SW_OK)
        return SW_OK;
    if (!strncmp((const char *)image, PLACEHOLDER, strlen(PLACEHOLDER)))
        return fail_without_kernels();
    /* The driver itself says only that the image is invalid. */
    if (!sw_cu.DriverGetVersion(&driver) && driver / 1000 < SW_CUDA_MAJOR)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "%s; the kernels were compiled with CUDA %d, but the driver is for CUDA "
                       "%d.%d: update it, or build with that nvcc",
                       sw_last_error(), SW_CUDA_MAJOR, driver / 1000, driver % 1000 / 10);
    return status == SW_ERR_UNSUPPORTED ? fail_without_kernels() : status;
}

static sw_status find_or_load(const unsigned char *image, unsigned long long context_id,
                              CUmodule *module)
{
    for (const loaded *entry = modules; entry; entry = entry->next)
        if (entry->image == image && entry->context_id == context_id) {
            *module = entry->module;
            return SW_OK;
        }
    loaded *entry = malloc(sizeof *entry);
    sw_status status = entry ? load(image, module) : sw_fail_memory("a CUDA module");

    if (status != SW_OK) {
        free(entry);
        return status;
    }
    *entry = (loaded){ modules, image, context_id, *module };
    modules = entry;
    return SW_OK;
}

sw_status sw_cuda_kernel(const unsigned char *image, const char *name, CUfunction *kernel)
{
    unsigned long long context_id;
    CUmodule module;
    sw_status status = SW_CU(CtxGetId, NULL, &context_id);

    if (status != SW_OK)
        return status;
    pthread_mutex_lock(&lock);
    status = find_or_load(image, context_id, &module);
    pthread_mutex_unlock(&lock);
    if (status != SW_OK)
        return status;
    status = SW_CU(ModuleGetFunction, kernel, module, name);
    return status == SW_OK ? SW_OK : sw_fail(status, "kernel %s: %s", name, sw_last_error());
}

bool sw_cuda_expects_program_kernels(void)
{
    return atomic_load_explicit(&has_program_kernels, memory_order_relaxed);
}

void sw_cuda_expect_program_kernels(void)
{
    atomic_store_explicit(&has_program_kernels, true, memory_order_relaxed);
}

/* A GPU before sm_90 has one domain, to which the driver maps both. */
sw_status sw_cuda_launch(CUfunction kernel, unsigned blocks, unsigned threads, unsigned shared_size,
                         CUstream stream, const void *parameter)
{
    void *parameters[] = { (void *)parameter };
    CUlaunchAttribute remote = { .id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                 .value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE };
    CUlaunchConfig config = {
        blocks, 1,           1,      threads, 1,
        1,      shared_size, stream, &remote, !sw_cuda_expects_program_kernels()
    };

    return SW_CU(LaunchKernelEx, &config, kernel, parameters, NULL);
}
