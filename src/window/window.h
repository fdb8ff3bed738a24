/* Windows: memory that peers write, with a block of signals for each source. Arguments have been
 * checked, and the caller holds the progress lock. */
#ifndef SW_WINDOW_WINDOW_H
#define SW_WINDOW_WINDOW_H

#include "window/fabric.h"

/* One rank's part of a window, as this rank sees it. */
typedef struct {
    char *data; /* NULL where it is empty or not mapped */
    uint64_t size;
    sw_counter *signals; /* this rank's signals there; NULL where puts use the transport */
} sw_part;

struct sw_window {
    sw_fabric *fabric;
    uint32_t id, signal_count;
    uint64_t signal_stride; /* counters from one source's block to the next */
    sw_segment segment;     /* the signals, then the data unless that is registered */
    char *data;
    uint64_t size;
    /* If `size` is not 0, the data from `start` on is split into pieces of that size. Each source
     * owns `per_source` consecutive pieces, and a write must lie within one of its own. */
    struct {
        uint64_t start, size, per_source;
    } pieces;
    bool unmapped;   /* peers on the node cannot map the data */
    int shared_with; /* ranks below this were given the segment, if they are on the node */
    bool on_gpu;     /* the data is GPU memory, so only a NIC may touch it */
    /* If set, called before a signal is raised, to make the writes that have arrived visible. */
    sw_status (*flush)(void *context);
    void *flush_context;
    struct sw_gpu_window *gpu; /* the GPU window that this one serves on the host, or NULL */
    const sw_part *gpu_parts;  /* that window's, by rank */
    sw_part parts[];
};

/* What each rank publishes about its part, in the all-gather that creates a window. */
typedef struct {
    uint64_t size, signal_count;
    uint64_t segment;
    uint64_t data_segment, data_offset; /* the segment is 0 where the data cannot be mapped */
    uint64_t flags;
} sw_window_part_info;

typedef struct {
    uint64_t size;
    void *memory; /* to register, or NULL */
    uint32_t signal_count;
    bool sparse; /* its users reserve the data's pages themselves */
    bool on_gpu;
    uint64_t flags; /* this and `leader` are sw_window_options', for the layer above */
    sw_window *leader;
    bool for_program; /* it may hold the buffers of calls */
} sw_window_shape;

/* Make this rank's part. Ranks open and close windows in one order, so they choose the same id. */
sw_status sw_window_open(sw_fabric *fabric, const sw_window_shape *shape, sw_window **window,
                         sw_window_part_info *info);

/* Map the peers' parts. SW_BLOCKED while the segment of *peer has not arrived. */
sw_status sw_window_attach(sw_window *window, const sw_window_part_info *infos, int *peer);

void sw_window_close(sw_window *window);

/* The signals that `source` raises here. */
static inline sw_counter *sw_window_signals(const sw_window *window, int source)
{
    return (sw_counter *)(void *)window->segment.base + (uint64_t)source * window->signal_stride;
}

/* Release pairs with the acquire in sw_signal_read: whoever sees the count sees the bytes. There
 * is one writer, so no atomic add is needed. */
static inline void sw_signal_raise(sw_counter *signal)
{
    atomic_store_explicit(signal, atomic_load_explicit(signal, memory_order_relaxed) + 1,
                          memory_order_release);
}

static inline uint64_t sw_signal_read(sw_counter *signal)
{
    return atomic_load_explicit(signal, memory_order_acquire);
}

/* Put `size` bytes, which may be 0, then raise the signal `index` unless it is SW_NO_SIGNAL. Each
 * link keeps its signals behind all earlier puts, so a put needs no tag. */
sw_status sw_window_put(sw_window *window, int peer, uint64_t offset, const void *source,
                        uint64_t size, uint32_t index);

/* A put that may stay queued until the next sw_window_put to that peer. */
sw_status sw_window_queue(sw_window *window, int peer, uint64_t offset, const void *source,
                          uint64_t size);

#endif
