/* Modules, their kernels, and launches. An image stands for the host's build of the same source,
 * which lies in the folder "modules" beside this library. */
#include "block.h"
#include "stream.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>

enum { PLAIN_SHARED = 48 << 10 };

/* An image does not say how long it is, so it is read only as far as it matches. */
static bool file_matches(const char *path, const unsigned char *image)
{
    FILE *file = fopen(path, "rbe");
    size_t at = 0;
    int byte;

    if (!file)
        return false;
    while ((byte = getc_unlocked(file)) == image[at])
        at++;
    fclose(file);
    return byte == EOF && at > 0;
}

static const gpusim_module *find_contents(const void *image)
{
    char path[PATH_MAX];
    void *library = NULL;
    Dl_info self;
    glob_t found;

    dladdr((void *)find_contents, &self);
    if (!realpath(self.dli_fname, path))
        return NULL;
    char *name = strrchr(path, '/');

    snprintf(name, sizeof path - (size_t)(name - path), "/modules/*.image");
    if (glob(path, 0, NULL, &found) != 0)
        return NULL;
    for (size_t i = 0; i < found.gl_pathc && !library; i++) {
        const char *file = found.gl_pathv[i];

        if (!file_matches(file, image))
            continue;
        snprintf(path, sizeof path, "%.*s.so", (int)(strrchr(file, '.') - file), file);
        if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
            say("%s", dlerror());
    }
    globfree(&found);
    return library ? dlsym(library, "gpusim_contents") : NULL;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER_CONTEXT(context);
    REQUIRE(module && image, INVALID_VALUE);
    REQUIRE(machine.arch >= 80, NO_BINARY_FOR_GPU);
    const gpusim_module *contents = find_contents(image);

    if (!contents)
        say("only an image that sw_kernels made in this build tree can be loaded");
    REQUIRE(contents, INVALID_IMAGE);
    context_wait_for_kernels(context, "cuModuleLoadData");
    *module = handle_new(MODULE, sizeof **module);
    **module = (struct CUmod_st){ MODULE, context, context->id, contents };
    for (const gpusim_kernel *kernel = contents->kernels; kernel->name; kernel++) {
        CUfunction function = handle_new(FUNCTION, sizeof *function);

        *function = (struct CUfunc_st){ FUNCTION, *module, kernel, PLAIN_SHARED };
        list_add(&(*module)->functions, function);
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values)
{
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    return cuModuleLoadData(module, image);
}

static CUresult module_check(CUmodule module)
{
    REQUIRE(is_handle(module, MODULE) && module->context_id == module->context->id, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

/* The structs stay, because graphs may still point to them. */
CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode)
{
    ENTER();
    const char *set = getenv("CUDA_MODULE_LOADING");

    REQUIRE(mode, INVALID_VALUE);
    *mode = set && !strcmp(set, "EAGER") ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER();
    TRY(module_check(module));
    context_wait_for_kernels(module->context, "cuModuleUnload");
    module->context_id = 0;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER();
    TRY(module_check(module));
    REQUIRE(function && name, INVALID_VALUE);
    for (size_t i = 0; i < module->functions.count; i++) {
        CUfunction candidate = module->functions.at[i];

        if (!strcmp(candidate->kernel->name, name)) {
            *function = candidate;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult function_check(CUfunction function)
{
    return is_handle(function, FUNCTION) ? module_check(function->module)
                                         : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    ENTER();
    TRY(function_check(function));
    REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX, INVALID_VALUE);
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = (int)function->kernel->max_threads,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 64,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = (int)machine.arch,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = (int)machine.arch,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = function->max_shared_size,
    };

    *value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER();
    TRY(function_check(function));
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return CUDA_SUCCESS;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 &&
                value <= MAX_SHARED,
            INVALID_VALUE);
    function->max_shared_size = value;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction function, int threads,
                                                     size_t shared_size)
{
    ENTER();
    TRY(function_check(function));
    REQUIRE(count && threads > 0, INVALID_VALUE);
    *count = (unsigned)threads > function->kernel->max_threads
                 ? 0
                 : (int)blocks_per_sm((unsigned)threads, shared_size);
    return CUDA_SUCCESS;
}

static CUresult copy_parameters(work *launch, void **parameters)
{
    const unsigned *sizes = launch->kernel.function->kernel->sizes;

    for (unsigned i = 0; sizes[i]; i++) {
        REQUIRE(parameters && parameters[i], INVALID_VALUE);
        launch->data_size += round_up(sizes[i], 16);
    }
    char *at = launch->data = allocate(launch->data_size);

    for (unsigned i = 0; sizes[i]; at += round_up(sizes[i++], 16))
        memcpy(at, parameters[i], sizes[i]);
    return CUDA_SUCCESS;
}

CUresult kernel_work(work *launch, CUcontext context, const CUlaunchConfig *shape,
                     CUfunction function, void **parameters)
{
    unsigned blocks = shape->gridDimX, threads = shape->blockDimX,
             shared_size = shape->sharedMemBytes;

    *launch = (work){ run_grid, CU_GRAPH_NODE_TYPE_KERNEL,
                      .kernel = { function, blocks, threads, shared_size } };
    TRY(function_check(function));
    REQUIRE(function->module->context == context, INVALID_HANDLE);
    REQUIRE(shape->gridDimY == 1 && shape->gridDimZ == 1 && shape->blockDimY == 1 &&
                shape->blockDimZ == 1,
            NOT_SUPPORTED);
    REQUIRE(blocks && blocks <= INT32_MAX && threads && threads <= MAX_THREADS &&
                threads <= function->kernel->max_threads &&
                shared_size <= (unsigned)function->max_shared_size,
            INVALID_VALUE);
    return copy_parameters(launch, parameters);
}

static CUresult launch_kernel(const CUlaunchConfig *shape, CUfunction function, void **parameters,
                              bool cooperative, unsigned domain)
{
    CUstream stream = shape->hStream;
    work launch;

    ENTER_STREAM(stream);
    TRY(kernel_work(&launch, stream->context, shape, function, parameters));
    if (cooperative &&
        shape->gridDimX > machine.sms * blocks_per_sm(shape->blockDimX, shape->sharedMemBytes)) {
        free(launch.data);
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    }
    launch.kernel.domain = domain;
    return stream_add(stream, launch);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **parameters,
                          void **extra)
{
    bool cooperative = false;
    unsigned domain = CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT;

    REQUIRE(shape, INVALID_VALUE);
    REQUIRE(!extra, NOT_SUPPORTED);
    for (unsigned i = 0; i < shape->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &shape->attrs[i];

        cooperative |=
            attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute->value.cooperative;
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN)
            domain = attribute->value.memSyncDomain;
    }
    REQUIRE(domain <= CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE, INVALID_VALUE);
    /* Earlier GPUs have one domain. */
    return launch_kernel(shape, function, parameters, cooperative, machine.arch >= 90 ? domain : 0);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_size, CUstream stream,
                        void **parameters, void **extra)
{
    CUlaunchConfig shape = { x, y, z, block_x, block_y, block_z, shared_size, stream };

    return cuLaunchKernelEx(&shape, function, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                   unsigned block_x, unsigned block_y, unsigned block_z,
                                   unsigned shared_size, CUstream stream, void **parameters)
{
    CUlaunchConfig shape = { x, y, z, block_x, block_y, block_z, shared_size, stream };

    return launch_kernel(&shape, function, parameters, true, 0);
}
