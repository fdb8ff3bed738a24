/* Runs the kernel of device_halo.cu, which puts and waits by itself, on a GPU for each rank.
 *
 *   nvcc -arch=native --fatbin device_halo.cu $(pkg-config --cflags switchyard)
 *   nvcc device_halo.c $(pkg-config --cflags --libs switchyard) -lcuda -o device_halo
 *   mpirun -n 3 ./device_halo device_halo.fatbin
 *
 * It uses the driver's interface. With the runtime's, cudaSetDevice and <<<1, CELLS>>> do the same.
 */
#include "device_halo.h"

#include <cuda.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void stop_unless(int good, const char *what, const char *why)
{
    if (!good) {
        fprintf(stderr, "%s: %s\n", what, why);
        exit(1);
    }
}

static void must(sw_status status)
{
    stop_unless(status == SW_OK, sw_status_name(status), sw_last_error());
}

static void must_cuda(CUresult result)
{
    const char *why = "unknown error";

    cuGetErrorString(result, &why);
    stop_unless(result == CUDA_SUCCESS, "CUDA", why);
}

static void choose_gpu(int rank)
{
    CUcontext context;
    int count;

    must_cuda(cuInit(0));
    must_cuda(cuDeviceGetCount(&count));
    must_cuda(cuDevicePrimaryCtxRetain(&context, rank % count));
    must_cuda(cuCtxSetCurrent(context));
}

static CUfunction load_kernel(const char *path)
{
    static _Alignas(16) char image[1 << 20];
    FILE *file = fopen(path, "rb");
    CUmodule module;
    CUfunction kernel;

    stop_unless(file && fread(image, 1, sizeof image, file) && feof(file), path, "cannot read it");
    fclose(file);
    must_cuda(cuModuleLoadData(&module, image));
    must_cuda(cuModuleGetFunction(&kernel, module, "halo_kernel"));
    return kernel;
}

int main(int argc, char **argv)
{
    sw_window_options on_gpu = { .size = sizeof on_gpu, .flags = SW_WINDOW_GPU };
    sw_comm *comm;
    sw_window *window;
    halo_parameters parameters;
    uint64_t cells[CELLS];

    stop_unless(argc == 2, "usage", "device_halo FATBIN");
    must(sw_comm_init_from_env(&comm, NULL));
    choose_gpu(sw_comm_rank(comm));
    must(sw_comm_attach_gpu(comm, NULL));

    CUfunction kernel = load_kernel(argv[1]);
    must(sw_gpu_mem_alloc((void **)&parameters.cells, sizeof cells));
    must(sw_window_create(comm, STEPS * sizeof(uint64_t), &window, &on_gpu));
    must(sw_window_device_handle(window, &parameters.window));

    must_cuda(
        cuLaunchKernel(kernel, 1, 1, 1, CELLS, 1, 1, 0, NULL, (void *[]){ &parameters }, NULL));
    must_cuda(cuMemcpyDtoH(cells, (CUdeviceptr)parameters.cells, sizeof cells));
    must(sw_comm_error(comm)); /* why the kernel returned early, if it did */
    printf("rank %d has %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", sw_comm_rank(comm),
           cells[0], cells[1], cells[2], cells[3]);

    must(sw_window_destroy(window));
    must(sw_gpu_mem_free(parameters.cells));
    must(sw_comm_destroy(comm));
    return 0;
}
