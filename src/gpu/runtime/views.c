/* The table of mapped ranges, on the host and in device memory. */
#include "gpu/runtime/views.h"

#include "base/numbers.h"

#include <pthread.h>
#include <stdlib.h>

_Static_assert(sizeof(sw_device_comm) <= SW_VIEW_TABLE_AT, "the table follows the handle");
_Static_assert(offsetof(sw_mapped_range, addresses) ==
                   offsetof(sw_mapped_range, mapped) + sizeof(sw_gpu_mapped),
               "an entry is copied in one piece");

struct sw_views {
    pthread_mutex_t lock;
    sw_mapped_range *ranges;
    uint64_t latest_key;
    int first, count; /* the ranks that span the domain */
    size_t entry_size, entry_count, next_entry;
    bool capturing; /* under the stream lock */
    bool taken[];
};

sw_status sw_views_open(sw_gpu *gpu)
{
    int first = gpu->properties[gpu->fabric->rank].domain, end = gpu->fabric->size;

    while (gpu->properties[end - 1].domain != first)
        end--;
    size_t entry_size =
        sw_round_up(sizeof(sw_gpu_mapped) + (size_t)(end - first) * sizeof(char *), 128);
    size_t entry_count = SW_VIEW_TABLE_SIZE / entry_size;
    sw_views *views = calloc(1, sizeof *views + entry_count * sizeof(bool));

    if (!views)
        return sw_fail_memory("a GPU");
    pthread_mutex_init(&views->lock, NULL);
    views->first = first;
    views->count = end - first;
    views->entry_size = entry_size;
    views->entry_count = entry_count;
    gpu->views = views;
    return SW_OK;
}

void sw_views_free(sw_views *views)
{
    if (views)
        pthread_mutex_destroy(&views->lock);
    free(views);
}

static char *table_of(const sw_gpu *gpu)
{
    return gpu->control.base + SW_VIEW_TABLE_AT;
}

/* Entries are taken in turn, so that one which an old graph still reads is rewritten last. */
static sw_gpu_mapped *take_entry(const sw_gpu *gpu)
{
    sw_views *views = gpu->views;

    for (size_t tries = 0; tries < views->entry_count; tries++) {
        size_t at = views->next_entry++ % views->entry_count;

        if (!views->taken[at]) {
            views->taken[at] = true;
            return (void *)(table_of(gpu) + at * views->entry_size);
        }
    }
    return NULL;
}

/* It differs for each allocation at one address, and is 0 where there is none. */
static uint64_t buffer_id_of(const void *address)
{
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;

    sw_cu.PointerGetAttributes(1, &asked, (void *[]){ &id }, sw_gpu_address(address));
    return id;
}

static bool is_vmm(void *address)
{
    CUmemGenericAllocationHandle handle;

    if (sw_cu.MemRetainAllocationHandle(&handle, address))
        return false;
    sw_cu.MemRelease(handle);
    return true;
}

sw_mapped_range *sw_range_create(sw_gpu *gpu, char *base, uint64_t size, bool unannounced)
{
    sw_views *views = gpu->views;
    sw_mapped_range *range = calloc(1, sizeof *range + (size_t)views->count * sizeof(char *));

    if (!range)
        return NULL;
    range->base = base;
    range->size = size;
    range->free_count = sw_gpu_free_count();
    range->buffer_id = buffer_id_of(base);
    range->foreign = !sw_gpu_has_allocated(base);
    range->remappable = unannounced && range->foreign && is_vmm(base);
    pthread_mutex_lock(&views->lock);
    range->mapped = (sw_gpu_mapped){ ++views->latest_key, views->first, views->count };
    range->entry = take_entry(gpu);
    pthread_mutex_unlock(&views->lock);
    *sw_range_address(range, gpu->fabric->rank) = base;
    return range;
}

void sw_range_free(sw_gpu *gpu, sw_mapped_range *range)
{
    sw_views *views = gpu->views;

    sw_range_withdraw(gpu, range);
    pthread_mutex_lock(&views->lock);
    if (range->entry)
        views->taken[(size_t)((char *)range->entry - table_of(gpu)) / views->entry_size] = false;
    pthread_mutex_unlock(&views->lock);
    free(range);
}

static bool is_mapped_by_all(const sw_gpu *gpu, sw_mapped_range *range)
{
    const sw_views *views = gpu->views;

    for (int rank = views->first; rank < views->first + views->count; rank++)
        if (gpu->properties[rank].domain == views->first && !*sw_range_address(range, rank))
            return false;
    return true;
}

sw_status sw_range_publish(sw_gpu *gpu, sw_mapped_range *range)
{
    sw_views *views = gpu->views;

    if (!range->entry || !is_mapped_by_all(gpu, range))
        return SW_OK;
    sw_status status =
        sw_gpu_memory_fill(range->entry, (char *)range + offsetof(sw_mapped_range, mapped),
                           sizeof range->mapped + (size_t)views->count * sizeof(char *));
    pthread_mutex_lock(&views->lock);
    if (!status && !range->withdrawn) {
        sw_mapped_range **place = &views->ranges;

        while (!range->place && *place && (*place)->place)
            place = &(*place)->next;
        range->next = *place;
        *place = range;
    }
    pthread_mutex_unlock(&views->lock);
    return status;
}

void sw_range_withdraw(sw_gpu *gpu, sw_mapped_range *range)
{
    sw_views *views = gpu->views;
    sw_mapped_range **place = &views->ranges;

    pthread_mutex_lock(&views->lock);
    range->withdrawn = true;
    while (*place && *place != range)
        place = &(*place)->next;
    if (*place)
        *place = range->next;
    pthread_mutex_unlock(&views->lock);
}

/* An allocator may free memory that it has not deregistered, and then get its address again. Peers
 * would go on using the old memory. Only the driver knows of a cudaFree, so it is asked each time,
 * but not about a window's memory, which must outlive the window. */
static bool is_still_allocated(sw_mapped_range *range)
{
    uint64_t free_count = sw_gpu_free_count();

    if ((range->free_count != free_count || (range->foreign && !range->place)) &&
        range->buffer_id != buffer_id_of(range->base))
        return false;
    range->free_count = free_count;
    return true;
}

void sw_views_set_capturing(sw_views *views, bool capturing)
{
    views->capturing = capturing;
}

/* With the lock held. */
static sw_mapped_range *find(const sw_views *views, const void *buffer, uint64_t size)
{
    sw_mapped_range *range = size ? views->ranges : NULL;

    while (range && !(sw_fits((uintptr_t)buffer - (uintptr_t)range->base, size, range->size) &&
                      !(views->capturing && range->remappable) && is_still_allocated(range)))
        range = range->next;
    return range;
}

sw_gpu_view sw_gpu_find_view(sw_gpu *gpu, const void *buffer, uint64_t size)
{
    sw_gpu_view view = { 0 };

    pthread_mutex_lock(&gpu->views->lock);
    const sw_mapped_range *range = find(gpu->views, buffer, size);
    if (range) {
        uint64_t offset = (uintptr_t)buffer - (uintptr_t)range->base;

        view = (sw_gpu_view){ range->entry, range->mapped.key, offset,
                              range->place ? range->place | offset : 0,
                              range->multicast ? range->multicast + offset : NULL };
    }
    pthread_mutex_unlock(&gpu->views->lock);
    return view;
}

bool sw_gpu_find_addresses(sw_gpu *gpu, const void *buffer, uint64_t size, int first, int count,
                           char **addresses)
{
    pthread_mutex_lock(&gpu->views->lock);
    sw_mapped_range *range = find(gpu->views, buffer, size);
    for (int i = 0; range && i < count; i++)
        addresses[i] = *sw_range_address(range, first + i) + ((const char *)buffer - range->base);
    pthread_mutex_unlock(&gpu->views->lock);
    return range != NULL;
}
