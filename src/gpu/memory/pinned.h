/* Host memory that kernels share with the progress thread. It is our own mapping, registered with
 * CUDA, so it is still there if the driver shuts down first at exit. The GPU's context is current.
 */
#ifndef SW_GPU_MEMORY_PINNED_H
#define SW_GPU_MEMORY_PINNED_H

#include "base/status.h"

#include <stdbool.h>

/* Zeroed, it holds nothing. */
typedef struct {
    void *host, *device;
    uint64_t size;
    bool owned;
} sw_pinned;

/* Zeroed memory. */
sw_status sw_pinned_create(sw_pinned *pinned, uint64_t size);

/* Pin part of a mapping, which starts on a page and shares its last with nothing else pinned. */
sw_status sw_pinned_adopt(sw_pinned *pinned, void *host, uint64_t size);

/* The same in two steps, for part of a shared mapping that may go before kernels are done with it.
 * The first maps it once more, and makes no CUDA call. The second pins that, if there is one. */
sw_status sw_pinned_remap(sw_pinned *pinned, void *host, uint64_t size);
sw_status sw_pinned_pin(sw_pinned *pinned);

void sw_pinned_release(sw_pinned *pinned);

/* Words that a kernel reads or writes meanwhile. They pair with its accesses at system scope. */
#define SW_PINNED_LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define SW_PINNED_STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

#endif
