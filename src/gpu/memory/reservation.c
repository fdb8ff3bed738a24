/* Reserved addresses. */
#include "gpu/memory/reservation.h"

#include "base/numbers.h"

sw_status sw_gpu_reservation_map(sw_gpu_reservation *reservation, CUdevice device,
                                 const sw_gpu_memory *memory)
{
    CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, device },
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    CUdeviceptr address = sw_gpu_address(reservation->base);
    uint64_t size = memory->size;
    sw_status status;

    if (!address) {
        /* The size is a multiple of the granularity, so its lowest bit is alignment enough. */
        if ((status =
                 SW_CU(MemAddressReserve, &address, size, sw_min(size & -size, 512 << 20), 0, 0)))
            return status;
        *reservation = (sw_gpu_reservation){ sw_gpu_pointer(address), size };
    }
    if (size != reservation->size)
        return sw_fail(SW_ERR_INTERNAL, "GPU memory does not fit the addresses kept for it");
    if ((status = SW_CU(MemMap, address, size, 0, memory->handle, 0)))
        return status;
    reservation->mapped = true;
    return SW_CU(MemSetAccess, address, size, &access, 1);
}

void sw_gpu_reservation_unmap(sw_gpu_reservation *reservation)
{
    if (reservation->mapped)
        sw_cu.MemUnmap(sw_gpu_address(reservation->base), reservation->size);
    reservation->mapped = false;
}

void sw_gpu_reservation_free(sw_gpu_reservation *reservation)
{
    sw_gpu_reservation_unmap(reservation);
    if (reservation->base)
        sw_cu.MemAddressFree(sw_gpu_address(reservation->base), reservation->size);
    *reservation = (sw_gpu_reservation){ 0 };
}
