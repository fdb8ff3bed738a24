/* A first-in, first-out queue of equal-sized items that grows as needed. Zeroed, it is empty. */
#ifndef SW_BASE_QUEUE_H
#define SW_BASE_QUEUE_H

#include <stdlib.h>
#include <string.h>

typedef struct {
    char *items;
    size_t first, count;
    size_t capacity; /* a power of two */
} sw_queue;

static inline void *sw_queue_at(const sw_queue *queue, size_t index, size_t item_size)
{
    return queue->items + ((queue->first + index) & (queue->capacity - 1)) * item_size;
}

/* Room for a new last item, or NULL if memory is short. */
static inline void *sw_queue_push(sw_queue *queue, size_t item_size)
{
    if (queue->count == queue->capacity) {
        size_t capacity = queue->capacity ? 2 * queue->capacity : 8;
        char *items = realloc(queue->items, capacity * item_size);

        if (!items)
            return NULL;
        /* The items that had wrapped around now follow the others. */
        memcpy(items + queue->capacity * item_size, items, queue->first * item_size);
        queue->items = items;
        queue->capacity = capacity;
    }
    return sw_queue_at(queue, queue->count++, item_size);
}

static inline void sw_queue_pop(sw_queue *queue)
{
    queue->first = (queue->first + 1) & (queue->capacity - 1);
    queue->count--;
}

static inline void sw_queue_free(sw_queue *queue)
{
    free(queue->items);
    *queue = (sw_queue){ 0 };
}

#endif
