/* Pinned host memory. */
#include "gpu/memory/pinned.h"

#include "base/numbers.h"
#include "gpu/memory/memory.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

sw_status sw_pinned_adopt(sw_pinned *pinned, void *host, uint64_t size)
{
    CUdeviceptr address;

    size = sw_round_up(size, (uint64_t)sysconf(_SC_PAGESIZE));
    sw_status status = SW_CU(MemHostRegister, host, size,
                             CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!status && (status = SW_CU(MemHostGetDevicePointer, &address, host, 0)))
        sw_cu.MemHostUnregister(host);
    if (status)
        return sw_fail(status, "cannot pin %" PRIu64 " bytes of host memory for the GPU: %.600s",
                       size, sw_last_error());
    *pinned = (sw_pinned){ host, sw_gpu_pointer(address), size };
    return SW_OK;
}

sw_status sw_pinned_create(sw_pinned *pinned, uint64_t size)
{
    /* Shared, or a fork could leave us writing to a copy of what the GPU sees. */
    void *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (host == MAP_FAILED)
        return sw_fail_memory("a GPU's queues");
    *pinned = (sw_pinned){ host, NULL, size, true };
    sw_status status = sw_pinned_pin(pinned);
    if (status)
        sw_pinned_release(pinned);
    return status;
}

sw_status sw_pinned_remap(sw_pinned *pinned, void *host, uint64_t size)
{
    void *again = mremap(host, 0, size, MREMAP_MAYMOVE);

    if (again == MAP_FAILED)
        return sw_fail_errno("check ulimit -v", "cannot map a peer's host staging");
    *pinned = (sw_pinned){ again, NULL, size, true };
    return SW_OK;
}

sw_status sw_pinned_pin(sw_pinned *pinned)
{
    if (!pinned->host)
        return SW_OK;
    sw_status status = sw_pinned_adopt(pinned, pinned->host, pinned->size);
    pinned->owned = true;
    return status;
}

void sw_pinned_release(sw_pinned *pinned)
{
    if (pinned->device)
        sw_cu.MemHostUnregister(pinned->host);
    if (pinned->owned)
        munmap(pinned->host, pinned->size);
    *pinned = (sw_pinned){ 0 };
}
