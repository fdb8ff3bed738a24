/* The pages that have been found to be device memory, so that a call need not ask the driver about
 * each buffer. The driver tells nobody of a free, so a page is forgotten only when the library
 * unmaps it. It therefore only spares a check for a mistake, and never decides what a call does. */
#ifndef SW_GPU_MEMORY_PAGES_H
#define SW_GPU_MEMORY_PAGES_H

#include <stdbool.h>
#include <stdint.h>

/* `address` is in device memory whose last byte is at `last`. */
void sw_gpu_page_remember(uintptr_t address, uintptr_t last);
bool sw_gpu_page_is_known(uintptr_t address);

/* NULL is ignored. */
void sw_gpu_pages_forget(const void *base, uint64_t size);

#endif
