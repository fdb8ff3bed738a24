/* Our declarations of the driver against NVIDIA's, and our loading of it. */
#include "fixture.h"

#include <cudaTypedefs.h>

#include "abi_facts.h"
#include "gpu/driver/module.h"

#include <dlfcn.h>
#include <switchyard.h>

#define SAME_TYPE(name, version, ...) \
    _Static_assert(                   \
        __builtin_types_compatible_p(CUresult(*)(__VA_ARGS__), PFN_cu##name##_v##version), #name);
SW_CUDA_FUNCTIONS(SAME_TYPE)

SW_DECLARE_IMAGE(gpusim_test);

static void constants_and_layouts_are_nvidias(void)
{
    const fact theirs[] = { FACTS };

    for (size_t i = 0; i < sizeof theirs / sizeof *theirs; i++)
        if (our_facts[i].value != theirs[i].value)
            FAIL("%s is %zu, not %zu", our_facts[i].name, our_facts[i].value, theirs[i].value);
}

static void no_device_is_a_clear_error(int rank, const void *unused)
{
    CHECK_FAILS(sw_cuda_load(), SW_ERR_UNSUPPORTED, "cannot use a GPU: cuInit failed");
}

static void a_symbol_is_found_without_initialising_the_driver(int rank, const void *unused)
{
    CUresult (*get_count)(int *);
    int count;

    *(void **)&get_count = sw_gpu_driver_symbol("cuDeviceGetCount");
    CHECK(get_count == cuDeviceGetCount);
    CHECK_EQ(get_count(&count), CUDA_ERROR_NOT_INITIALIZED);
    CHECK(!sw_gpu_driver_symbol("cuAbsent") && strstr(sw_last_error(), "has no cuAbsent"));
    CHECK(!sw_gpu_driver_symbol(NULL) && strstr(sw_last_error(), "name is NULL"));
}

static void check_is_simulated(void *function, const char *name)
{
    Dl_info where;

    if (!dladdr(function, &where) || !strstr(where.dli_fname, "libcuda.so"))
        FAIL("the simulator lacks cu%s", name);
}

static void every_function_is_found_in_the_form_declared(int rank)
{
    CHECK_OK(sw_cuda_load());
#define FOUND(name, ...) check_is_simulated((void *)sw_cu.name, #name);
    SW_CUDA_FUNCTIONS(FOUND)
    CHECK(sw_cu.MemAlloc == cuMemAlloc_v2);
    CHECK(sw_cu.CtxGetDevice == cuCtxGetDevice);
    CHECK((void *)sw_cu.StreamGetCaptureInfo == dlsym(RTLD_DEFAULT, "cuStreamGetCaptureInfo_v2"));
}

static void kernels_are_found_by_name_in_each_context(int rank)
{
    CUfunction first, again, other;
    arguments a = { new_zeros(4), new_zeros(4), .count = 1, .value = 6 };

    CHECK_OK(sw_cuda_load());
    CHECK_OK(sw_cuda_kernel(sw_image_gpusim_test, "add", &first));
    CHECK_OK(sw_cuda_kernel(sw_image_gpusim_test, "add", &again));
    CHECK_OK(sw_cuda_launch(first, 1, 32, 0, NULL, &a));
    CHECK_EQ(count_wrong(a.out, 1, 6, 0), 0);
    use_device(1);
    CHECK_OK(sw_cuda_kernel(sw_image_gpusim_test, "add", &other));
    CHECK(again == first && other != first);
    CHECK_FAILS(sw_cuda_kernel(sw_image_gpusim_test, "absent", &other), SW_ERR_SYSTEM,
                "kernel absent");
    CHECK_FAILS(sw_cuda_kernel((const unsigned char *)"not compiled: absent\n", "add", &other),
                SW_ERR_UNSUPPORTED, "SW_CUDA_ARCHS=all");
}

static CUresult find_no_code(CUmodule *module, const void *image)
{
    (void)module, (void)image;
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

static void a_gpu_without_kernels_is_named(int rank)
{
    CUfunction kernel;

    CHECK_OK(sw_cuda_load());
    sw_cu.ModuleLoadData = find_no_code;
    CHECK_FAILS(sw_cuda_kernel(sw_image_gpusim_test, "add", &kernel), SW_ERR_UNSUPPORTED,
                "this GPU is sm_90, and the build's GPU kernels are");
    CHECK(strstr(sw_last_error(), sw_kernel_summary));
}

static CUresult report_12_4(int *version)
{
    *version = 12040;
    return CUDA_SUCCESS;
}

static void a_driver_older_than_nvcc_is_named(int rank)
{
    CUfunction kernel;

    CHECK_OK(sw_cuda_load());
    sw_cu.DriverGetVersion = report_12_4;
    CHECK_FAILS(sw_cuda_kernel((const unsigned char *)"an image of a later format", "add", &kernel),
                SW_ERR_UNSUPPORTED, "but the driver is for CUDA 12.4");
}

int main(void)
{
    RUN(constants_and_layouts_are_nvidias);
    job_run(&(job_spec){ "no_device_is_a_clear_error", 1, .env = "GPUSIM_DEVICES=0",
                         .run = no_device_is_a_clear_error });
    job_run(&(job_spec){ "a_symbol_is_found_without_initialising_the_driver", 1,
                         .run = a_symbol_is_found_without_initialising_the_driver });
    RUN_ON_DEVICES(every_function_is_found_in_the_form_declared);
    RUN_ON_DEVICES(kernels_are_found_by_name_in_each_context);
    RUN_ON_DEVICES(a_gpu_without_kernels_is_named);
    RUN_ON_DEVICES(a_driver_older_than_nvcc_is_named);
    return job_result();
}
