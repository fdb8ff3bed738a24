/* The memory that the library and device.cuh share. Programs do not use it by name. A change here
 * needs a new SW_DEVICE_VERSION, unless it adds what kernels may ignore, behind a new flag.
 *
 * Atomics across PCIe are not promised, so each word in host memory has one writer at a time.
 */
#ifndef SWITCHYARD_DEVICE_LAYOUT_H
#define SWITCHYARD_DEVICE_LAYOUT_H

#include "gpu.h"

enum {
    SW_DEVICE_QUEUE_DEPTH = 256,
    SW_DEVICE_BOUNCE_SIZE = 32 << 10,
    SW_DEVICE_COMPLETIONS = 64,
    SW_DEVICE_STALLS = 32,
};

/* What a kernel waits for, or how it has failed. The values from SW_DEVICE_OTHER are described by
 * the part of the library that uses them. */
enum {
    SW_DEVICE_SIGNAL = 1, /* waits; the detail is the window << 32 | the index */
    SW_DEVICE_PROXY,
    SW_DEVICE_BAD_RANK, /* faults */
    SW_DEVICE_BAD_INDEX,
    SW_DEVICE_BAD_RANGE,
    SW_DEVICE_TILE_MARK,    /* waits; the detail is the call's number << 32 | the tile */
    SW_DEVICE_TILE_ARRIVAL, /* the detail is the tile */
    SW_DEVICE_BAD_TILE,     /* faults; the details are the tile and the count */
    SW_DEVICE_OLD_TILE,
    SW_DEVICE_OTHER = 16,
};

/* A kernel's wait that has lasted long enough for the host to watch it. */
typedef struct {
    uint64_t turn;  /* odd while the wait lasts; written last */
    uint64_t polls; /* grows while the kernel polls without success */
    uint64_t detail;
    uint32_t kind;
    int32_t peer;
} sw_device_stall;

typedef struct {
    uint32_t kind; /* 0 for none; written last */
    int32_t peer;
    uint64_t details[6];
} sw_device_fault;

/* In host memory. The host writes the first cache line, and kernels the rest. */
typedef struct {
    uint64_t failed;
    uint64_t unused[7];
    sw_device_fault fault;
    sw_device_stall stalls[SW_DEVICE_STALLS];
} sw_device_status;

/* A put, then a signal, for the progress thread to make. */
typedef struct {
    uint64_t ready; /* its sequence number plus one; written last */
    uint64_t
        source; /* in the window's own part or the peer's host staging; 0 for the bounce buffer */
    uint64_t offset, size;
    uint32_t window, index;
    int32_t peer;
    uint32_t unused[5];
} sw_device_work_request;

/* In host memory. Sequence number t has work request and bounce buffer t % SW_DEVICE_QUEUE_DEPTH.
 */
typedef struct {
    uint64_t finished; /* the work requests below this are free, and so are their sources */
    uint64_t unused[15];
    sw_device_work_request requests[SW_DEVICE_QUEUE_DEPTH];
    char bounces[SW_DEVICE_QUEUE_DEPTH][SW_DEVICE_BOUNCE_SIZE];
} sw_device_queue;

/* A range that has landed in a window's host staging, and the signal that follows it, if any. */
typedef struct {
    char *to;
    const char *from;
    uint64_t size;
    uint32_t index, window;
} sw_device_completion;

/* In host memory, for one source. Windows that have a leader use the leader's. */
typedef struct {
    uint64_t given; /* by the host */
    uint64_t unused[7];
    uint64_t taken; /* by kernels */
    uint64_t unused_too[7];
    sw_device_completion completions[SW_DEVICE_COMPLETIONS];
} sw_device_completion_queue;

/* The rest is in device memory. */

typedef struct {
    sw_device_status *status_block;
    sw_device_queue *queue; /* NULL until some window needs it */
    int32_t rank, size;
    uint64_t next_sequence, finished; /* `finished` caches the queue's */
    uint32_t failed, faulting;        /* `failed` caches the status block's */
    uint32_t stall_locks[SW_DEVICE_STALLS];
} sw_device_comm;

enum {
    SW_DEVICE_ATOMICS = 1,     /* the peer's memory takes this GPU's atomics */
    SW_DEVICE_NIC_READS = 2,   /* a source in the window needs no bounce buffer */
    SW_DEVICE_SHARES_HOST = 4, /* it is not mapped, but its host staging is */
};

typedef struct {
    char *data; /* NULL where it is empty or not mapped */
    uint64_t size;
    uint64_t *signals; /* this rank's block there; NULL where puts go by the proxy */
    uint64_t *arrived; /* the peer's block here */
    sw_device_completion_queue
        *completion_queue; /* NULL unless the peer's puts land in the host staging */
    uint64_t completions_taken;
    uint32_t completion_lock, flags;
} sw_device_peer;

/* This rank's own counts for one peer and index. */
typedef struct {
    uint64_t begun, raised; /* signals to the peer, where there are no atomics */
    uint64_t taken;         /* signals from it, by sw_signal_take_on_stream */
} sw_device_counters;

struct sw_device_window {
    sw_device_comm *comm;
    sw_device_peer *peers;
    sw_device_counters *counters; /* [peer][index] */
    char *data, *multicast;
    uint64_t data_size;
    int32_t rank, size;
    uint32_t id, signal_count;
    uint32_t flags;       /* SW_DEVICE_NIC_READS, if any peer has it */
    char **host_stagings; /* by rank: this one's, and those of peers with SW_DEVICE_SHARES_HOST */
};

struct sw_device_tiles {
    sw_device_comm *comm;
    uint64_t *counters; /* each tile's marks, and then the bytes of each that have arrived */
    uint64_t count, tile_size, marks;
};

#endif
