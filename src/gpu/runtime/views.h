/* The ranges of this rank's memory that the peers of its domain have mapped, and finding a caller's
 * buffer among them. These functions take a lock of their own, under which nothing waits. */
#ifndef SW_GPU_RUNTIME_VIEWS_H
#define SW_GPU_RUNTIME_VIEWS_H

#include "gpu/device/view.h"
#include "gpu/runtime/gpu.h"

/* The table's place in the communicator's control memory, which is rounded up to 2 MiB anyway. */
enum { SW_VIEW_TABLE_AT = 512 << 10, SW_VIEW_TABLE_SIZE = 1536 << 10 };

/* A window's part, or registered memory. */
typedef struct sw_mapped_range sw_mapped_range;
struct sw_mapped_range {
    char *base;
    uint64_t size;
    uint64_t place; /* these two are as in sw_gpu_view, for the first byte */
    char *multicast;
    sw_gpu_mapped *entry; /* in device memory; NULL if the table is full */

    /* Private to views.c. */
    sw_mapped_range *next;
    bool withdrawn, foreign; /* the latter: it is not from sw_gpu_mem_alloc */
    bool remappable;         /* the program can put other memory there, unseen by a graph */
    uint64_t buffer_id, free_count;

    /* What goes into the entry. The maker fills in the peers' addresses. */
    sw_gpu_mapped mapped;
    char *addresses[];
};

/* Once the domains are known. NULL is ignored by the second. */
sw_status sw_views_open(sw_gpu *gpu);
void sw_views_free(sw_views *views);

/* NULL if memory is short. Free it once it is withdrawn, and its entry's key has been zeroed or no
 * kernel will run again. `unannounced` says that the program may free the memory while the key is
 * still there. If it could then map other memory at the address, captured calls do not find the
 * range, since their graphs would stay valid. */
sw_mapped_range *sw_range_create(sw_gpu *gpu, char *base, uint64_t size, bool unannounced);
void sw_range_free(sw_gpu *gpu, sw_mapped_range *range);

static inline char **sw_range_address(sw_mapped_range *range, int rank)
{
    return &range->addresses[rank - range->mapped.first];
}

/* Let later calls find it, unless it has been withdrawn or some rank of the domain has no address
 * for it. It waits for a copy, so the context is current and no lock is held. */
sw_status sw_range_publish(sw_gpu *gpu, sw_mapped_range *range);

/* No later call finds it. Kernels that have been launched or captured still do, by its entry. */
void sw_range_withdraw(sw_gpu *gpu, sw_mapped_range *range);

/* Say whether the calls that are launched from now on are captured. The caller holds the stream
 * lock, as do those of the next two. */
void sw_views_set_capturing(sw_views *views, bool capturing);

/* The buffer may have any alignment. Windows come before registered memory, and the latest of each
 * first, so where several windows hold a buffer all ranks take the same. */
sw_gpu_view sw_gpu_find_view(sw_gpu *gpu, const void *buffer, uint64_t size);

/* The same for the host: fill in the addresses of the `count` ranks from `first` on, which are of
 * this rank's domain. False if they cannot reach the buffer. */
bool sw_gpu_find_addresses(sw_gpu *gpu, const void *buffer, uint64_t size, int first, int count,
                           char **addresses);

#endif
