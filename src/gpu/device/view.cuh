/* Reading a view in a kernel. */
#ifndef SW_GPU_DEVICE_VIEW_CUH
#define SW_GPU_DEVICE_VIEW_CUH

#include "gpu/device/view.h"

#include <switchyard/hardware.cuh>

/* The address at which `peer`, which may be this rank, reaches the buffer. It is NULL outside the
 * domain, and within it for all ranks or for none. It stays the same while a kernel runs. In a
 * graph that outlives the registration it turns NULL, and the call is staged. */
SW_DEVICE char *sw_view_for(const sw_gpu_view &view, int peer)
{
    if (!view.entry)
        return nullptr;
    sw_gpu_mapped mapped = sw_bit_cast<sw_gpu_mapped>(sw_load16(view.entry));
    unsigned index = (unsigned)(peer - mapped.first);

    if (mapped.key != view.key || index >= (unsigned)mapped.count)
        return nullptr;
    char *base = ((char *const *)(view.entry + 1))[index];
    return base ? base + view.offset : nullptr;
}

#endif
