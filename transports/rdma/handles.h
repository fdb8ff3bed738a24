/* A NIC's regions and keys, listed so that it can free those that are left when it closes. */
#ifndef SW_TRANSPORTS_RDMA_HANDLES_H
#define SW_TRANSPORTS_RDMA_HANDLES_H

#include <stdlib.h>

/* Each library's own struct starts so. */
typedef struct sw_handle sw_handle;
struct sw_handle {
    sw_handle *next, **place;
};

/* `size` zeroed bytes, or NULL. */
static inline void *sw_handle_add(sw_handle **list, size_t size)
{
    sw_handle *made = calloc(1, size);

    if (!made)
        return NULL;
    *made = (sw_handle){ *list, list };
    if (made->next)
        made->next->place = &made->next;
    return *list = made;
}

static inline void sw_handle_free(sw_handle *gone)
{
    *gone->place = gone->next;
    if (gone->next)
        gone->next->place = gone->place;
    free(gone);
}

#endif
