/* See pages.h. */
#include "gpu/memory/pages.h"

#include "base/numbers.h"

#include <stdatomic.h>

/* The driver maps device memory in pages of this size. */
enum { PAGE_SHIFT = 21, KNOWN_PAGES = 4096 };

/* By a hash of a page's number, the last address in it that is known to be device memory. Accesses
 * are relaxed, since each entry stands alone. */
static _Atomic uintptr_t known_pages[KNOWN_PAGES];

static _Atomic uintptr_t *entry_for(uintptr_t address)
{
    return &known_pages[(address >> PAGE_SHIFT) % KNOWN_PAGES];
}

void sw_gpu_page_remember(uintptr_t address, uintptr_t last)
{
    atomic_store_explicit(entry_for(address), sw_min(last, address | ((1 << PAGE_SHIFT) - 1)),
                          memory_order_relaxed);
}

bool sw_gpu_page_is_known(uintptr_t address)
{
    uintptr_t last = atomic_load_explicit(entry_for(address), memory_order_relaxed);

    return last && last >> PAGE_SHIFT == address >> PAGE_SHIFT && address <= last;
}

void sw_gpu_pages_forget(const void *base, uint64_t size)
{
    for (uintptr_t page = (uintptr_t)base >> PAGE_SHIFT << PAGE_SHIFT;
         base && page < (uintptr_t)base + size; page += 1 << PAGE_SHIFT)
        if (sw_gpu_page_is_known(page))
            atomic_store_explicit(entry_for(page), 0, memory_order_relaxed);
}
