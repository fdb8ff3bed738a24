/* The kernels that the build has embedded, by name. */
#ifndef SW_GPU_DRIVER_MODULE_H
#define SW_GPU_DRIVER_MODULE_H

#include "gpu/driver/driver.h"

/* Declares the image that sw_kernels(TARGET NAME SOURCE) has put in TARGET, as sw_image_NAME. */
#define SW_DECLARE_IMAGE(name) extern const unsigned char sw_image_##name[]

/* The architectures that the images have code for, such as 90, up to a 0; the same in words; and
 * the command that builds more. */
extern const int sw_kernel_archs[];
extern const char sw_kernel_summary[], sw_kernel_remedy[];

/* Find a kernel of `image` for this thread's context. The image is loaded on first use, and stays
 * for as long as the context does. Any thread may call this.
 *
 * Loading may wait for every kernel in the context. So look kernels up at init, before any that
 * waits for a peer is launched, and keep the results.
 * SW_ERR_UNSUPPORTED if the build has no code for this GPU, or was made without nvcc. */
sw_status sw_cuda_kernel(const unsigned char *image, const char *name, CUfunction *kernel);

/* Launch a kernel, in the current context, with a copy of its one parameter. */
sw_status sw_cuda_launch(CUfunction kernel, unsigned blocks, unsigned threads, unsigned shared_size,
                         CUstream stream, const void *parameter);

/* Call the first before the program's own kernels may synchronise with ours while both run. It
 * holds for the process from then on.
 *
 * Until then our kernels run in the remote memory sync domain, so that their fences do not wait for
 * a GEMM's writes, nor its fences for their stores to peers. But GPU scope does not reach from one
 * domain to another, so afterwards they run in the default one, where the program's are. */
void sw_cuda_expect_program_kernels(void);
bool sw_cuda_expects_program_kernels(void);

#endif
