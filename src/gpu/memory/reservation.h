/* Device addresses that outlast the memory behind them, so that a graph which holds them is valid
 * again once new memory has been mapped there. The caller is as in memory.h. */
#ifndef SW_GPU_MEMORY_RESERVATION_H
#define SW_GPU_MEMORY_RESERVATION_H

#include "gpu/memory/memory.h"

/* Zeroed, it has no addresses yet. */
typedef struct {
    char *base;
    uint64_t size;
    bool mapped;
} sw_gpu_reservation;

/* Map VMM memory a second time, at these addresses. It is as large as any that was there before. */
sw_status sw_gpu_reservation_map(sw_gpu_reservation *reservation, CUdevice device,
                                 const sw_gpu_memory *memory);

/* No kernel uses them. The first keeps the addresses. */
void sw_gpu_reservation_unmap(sw_gpu_reservation *reservation);
void sw_gpu_reservation_free(sw_gpu_reservation *reservation);

#endif
