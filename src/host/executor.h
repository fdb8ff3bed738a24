/* The host executor: runs one rank's plans on channels, one call at a time and without blocking.
 * The caller holds the progress lock. */
#ifndef SW_HOST_EXECUTOR_H
#define SW_HOST_EXECUTOR_H

#include "algorithms/select.h"
#include "core/epilogue.h"
#include "core/sequence.h"

/* What selection chose for one shape of call, and the sizes that follow. */
typedef struct {
    const sw_plan *plan; /* NULL in an unused entry */
    uint64_t size;       /* as given to selection */
    uint64_t granule;    /* the call's */
    uint64_t tile_size;  /* likewise, or 0 */
    uint64_t chunk_size, chunk_count;
    uint64_t last_block_size; /* where chunks are cut into blocks, in the last chunk */
    uint8_t payload;
    bool single_step;
    bool direct;         /* a one-shot all-reduce of one chunk within a node */
    bool refills;        /* a two-shot all-reduce of several chunks, with no attributes */
    bool fused, sharded; /* as the call is */
    bool cuts_chunks;    /* into blocks, rather than blocks into chunks */
    bool keeps_granule;  /* only an epilogue can do without */
} sw_schedule;

typedef struct {
    uint64_t chunk;
    int step;
} sw_position;

enum {
    SW_SCHEDULES = 64,
    SW_SPINS = 200, /* polls of a peer on the node, where a call may spin */
};

typedef struct {
    sw_staging *staging;
    const sw_topology *topology;
    sw_selector *selector;
    sw_simd simd;
    sw_reduce_fn kernels[SW_NUM_TYPES][SW_NUM_OPS];
    uint8_t payloads[SW_NUM_TYPES][SW_NUM_OPS];
    uint64_t nontemporal_output_size; /* from which outputs are written past the cache */
    sw_schedule schedules[SW_SCHEDULES];
    const void **sources;
    sw_operand *operands; /* the same, with their wire types */
    int source_capacity;
    char *scratch[SW_PLAN_MAX_LANES], *scaled; /* each a slot's size, made on first use */
    char *summed;                              /* likewise: the sum that an epilogue is to finish */
    sw_workspace workspace;
    sw_sequence *sequence;
    uint64_t progress; /* grows whenever a call moves */

    /* The call that is running. */
    const sw_call *call;
    char *buffers[2]; /* the call's, unless its epilogue keeps partial sums elsewhere */
    sw_epilogue *epilogue;
    uint64_t closed_chunks; /* that the epilogue has been told of */
    sw_schedule schedule;
    sw_header signature;
    sw_position positions[SW_PLAN_MAX_LANES];
    int awaited[SW_PLAN_MAX_LANES], awaited_count; /* the peers that block it */
    uint64_t start_ns;                             /* if there is a trace */
    bool scales, nontemporal;
    sw_factor factor;
    float divisor;
} sw_executor;

/* `executor` is zeroed, and `sequence` and `topology` outlive it. */
sw_status sw_executor_init(sw_executor *executor, sw_sequence *sequence, sw_staging *staging,
                           const sw_topology *topology, const sw_settings *settings);
void sw_executor_free(sw_executor *executor);

/* Make `call`, which stays valid until it ends, the running one. */
sw_status sw_executor_start(sw_executor *executor, const sw_call *call);

/* The same for a call that is in the log, and whose signature the executor has. */
sw_status sw_executor_prepare(sw_executor *executor, const sw_call *call);

/* Take the steps that can be taken, up to a bound. SW_OK means that the call has ended and its
 * buffers are free; SW_BLOCKED, that there is more to do. With `spin`, the caller has nothing else
 * to do, so a wait for a peer on the node lasts a few microseconds before it gives up. */
sw_status sw_executor_advance(sw_executor *executor, bool spin);

/* sw_executor_start, then sw_executor_advance. */
sw_status sw_executor_run(sw_executor *executor, const sw_call *call, bool spin);

/* The one entry of the cache that can hold this shape. */
static inline sw_schedule *sw_schedule_entry(sw_executor *executor, const sw_call *call,
                                             uint64_t size)
{
    uint64_t hash = (size + ((uint64_t)call->root << 20) + ((uint64_t)call->collective << 40) +
                     ((uint64_t)call->attributes << 44)) *
                    UINT64_C(0x9e3779b97f4a7c15);

    return &executor->schedules[hash / (UINT64_MAX / SW_SCHEDULES + 1)];
}

/* For a channel of a plan that has been scheduled. */
static inline sw_channel *sw_executor_channel(const sw_executor *executor, int peer, int index)
{
    return executor->staging->channels[peer * SW_CHANNELS + index];
}

#endif
