/* The start of a call: its plan, its chunks and its arithmetic. */
#include "host/executor.h"

#include "algorithms/query.h"
#include "base/numbers.h"
#include "core/tiles.h"

#include <stdlib.h>

sw_status sw_executor_init(sw_executor *executor, sw_sequence *sequence, sw_staging *staging,
                           const sw_topology *topology, const sw_settings *settings)
{
    executor->staging = staging;
    executor->topology = topology;
    executor->simd = settings->simd;
    executor->sequence = sequence;
    executor->nontemporal_output_size = sw_nontemporal_size();
    for (int type = 0; type < SW_NUM_TYPES; type++)
        for (int op = 0; op < SW_NUM_OPS; op++) {
            executor->kernels[type][op] =
                sw_reduce_kernel(settings->simd, (sw_type)type, (sw_op)op);
            executor->payloads[type][op] =
                (uint8_t)sw_payload_of(settings, topology->node_count, (sw_type)type, (sw_op)op);
        }
    return sw_selector_create(&executor->selector, topology, staging->fabric->rank, settings->algo,
                              settings->reproducible);
}

void sw_executor_free(sw_executor *executor)
{
    sw_selector_free(executor->selector);
    free(executor->sources);
    free(executor->operands);
    free(executor->scaled);
    free(executor->summed);
    free(executor->workspace.data);
    for (int lane = 0; lane < SW_PLAN_MAX_LANES; lane++)
        free(executor->scratch[lane]);
}

static sw_status provide_buffer(const sw_executor *executor, char **buffer)
{
    if (!*buffer && !(*buffer = aligned_alloc(64, executor->staging->slot_size)))
        return sw_fail_memory("a scratch buffer");
    return SW_OK;
}

/* Make all that the plan's steps take for granted. */
static sw_status provide(sw_executor *executor, const sw_plan *plan)
{
    sw_status status = SW_OK;
    sw_channel *channel;

    if (plan->max_sources > executor->source_capacity) {
        size_t count = (size_t)plan->max_sources;
        const void **sources = realloc(executor->sources, count * sizeof *sources);
        sw_operand *operands = realloc(executor->operands, count * sizeof *operands);

        executor->sources = sources ? sources : executor->sources;
        executor->operands = operands ? operands : executor->operands;
        if (!sources || !operands)
            return sw_fail_memory("a plan");
        executor->source_capacity = plan->max_sources;
    }
    for (int lane = 0; plan->uses_scratch && lane < plan->lane_count && !status; lane++)
        status = provide_buffer(executor, &executor->scratch[lane]);
    for (int i = 0; i < plan->step_count && !status; i++)
        if (plan->steps[i].kind == SW_STEP_PUT || plan->steps[i].kind == SW_STEP_WAIT)
            status = sw_channel_get(executor->staging, plan->steps[i].peer, plan->steps[i].channel,
                                    &channel);
    return status;
}

/* An epilogue sends its own results, which an FP8 wire would round again. */
static inline uint8_t payload_of(const sw_executor *executor, const sw_call *call)
{
    return (uint8_t)sw_payload_for(call, executor->payloads[call->type][call->op]);
}

static sw_status cut(const sw_call *call, const sw_choice *choice, sw_schedule *schedule)
{
    const sw_plan *plan = choice->plan;
    uint64_t blocks = (uint64_t)plan->block_count, limit = choice->chunk_size;
    uint64_t size = schedule->size, granule = call->granule;
    sw_chunks chunks;

    /* With fewer rows than blocks, whole rows would leave ranks idle. */
    if (schedule->fused && (granule > limit || (!schedule->sharded && size / granule < blocks)))
        granule = 0;
    /* A chunk waits for all its tiles, so it is no larger than one of them. */
    if (schedule->tile_size) {
        uint64_t share = schedule->tile_size / (schedule->cuts_chunks ? blocks : 1);

        limit = sw_min(limit, sw_max(share, sw_max(granule, SW_WIRE_UNIT)));
    }
    if (schedule->sharded)
        size = call->extents[SW_INPUT][0].size * blocks;
    sw_status status = sw_plan_chunks(plan, size, limit, granule, &chunks);
    if (status)
        return status;
    schedule->keeps_granule = granule == call->granule;
    schedule->chunk_size = chunks.chunk_size;
    schedule->chunk_count = chunks.chunk_count;
    schedule->last_block_size = chunks.last_block_size;
    return SW_OK;
}

static sw_status make_schedule(sw_executor *executor, const sw_call *call, uint64_t size,
                               sw_schedule *entry)
{
    bool sharded = sw_call_is_sharded(call);
    sw_schedule made = {
        .size = size,
        .granule = call->granule,
        .tile_size = sw_call_tile_size(call),
        .payload = payload_of(executor, call),
        .fused = call->epilogue != NULL,
        .sharded = sharded,
        .cuts_chunks = sw_collective_cuts_chunks(call->collective) && !sharded,
    };
    sw_choice choice;
    sw_query query = { .collective = call->collective,
                       .root = call->root,
                       .size = size,
                       .payload = made.payload,
                       .sharded = sharded };
    sw_status status = sw_select(executor->selector, query, &choice);

    if (status || (status = cut(call, &choice, &made)) || (status = provide(executor, choice.plan)))
        return status;
    made.plan = choice.plan;
    made.single_step = choice.single_step;
    made.direct = call->collective == SW_ALL_REDUCE && choice.plan->algo == SW_ALGO_ONESHOT &&
                  made.chunk_count == 1 && size && executor->topology->node_count == 1 &&
                  !executor->staging->fabric->trace && !call->attributes;
    made.refills = call->collective == SW_ALL_REDUCE && choice.plan->algo == SW_ALGO_TWOSHOT &&
                   made.chunk_count > 1 && !call->attributes;
    *entry = made;
    return SW_OK;
}

static sw_status find_schedule(sw_executor *executor, const sw_call *call)
{
    bool size_is_private = sw_size_is_private(call);
    uint64_t size = size_is_private ? SW_SIZE_UNKNOWN : call->size;
    sw_schedule *entry = sw_schedule_entry(executor, call, size);

    if (SW_UNLIKELY(!entry->plan || entry->size != size || entry->plan->root != call->root ||
                    entry->plan->collective != call->collective ||
                    entry->granule != call->granule ||
                    entry->payload != payload_of(executor, call) ||
                    entry->tile_size != sw_call_tile_size(call) ||
                    entry->fused != (call->epilogue != NULL) ||
                    entry->sharded != sw_call_is_sharded(call))) {
        sw_status status = make_schedule(executor, call, size, entry);

        if (status)
            return status;
    }
    executor->schedule = *entry;
    if (size_is_private)
        executor->schedule.chunk_count = sw_max(1, sw_divide_up(call->size, entry->chunk_size));
    return SW_OK;
}

static sw_status prepare_scaling(sw_executor *executor, const sw_call *call)
{
    int n = executor->staging->fabric->size;

    if (call->op == SW_PREMUL_SUM) {
        executor->scales = true;
        executor->factor = call->factor;
        return provide_buffer(executor, &executor->scaled);
    }
    double scale = sw_average_scale(call->type, n, executor->schedule.single_step);
    executor->scales = scale != 1;
    executor->factor.real = scale;
    executor->divisor = (float)(n * scale);
    return executor->scales ? provide_buffer(executor, &executor->scaled) : SW_OK;
}

static sw_status prepare_epilogue(sw_executor *executor, const sw_call *call)
{
    sw_epilogue_setting setting = {
        .simd = executor->simd,
        .copy = executor->staging->copy,
        .whole_rows = executor->schedule.keeps_granule,
        .has_partials = executor->schedule.plan->has_partials,
        .workspace = &executor->workspace,
        .arrivals = call->tiles[SW_OUTPUT],
    };
    sw_status status = provide_buffer(executor, &executor->scaled);

    executor->closed_chunks = 0;
    if (status || (status = provide_buffer(executor, &executor->summed)))
        return status;
    return call->epilogue->ops->start(call->epilogue, &setting, &executor->buffers[SW_OUTPUT]);
}

sw_status sw_executor_prepare(sw_executor *executor, const sw_call *call)
{
    sw_status status = find_schedule(executor, call);

    if (status)
        return status;
    executor->call = call;
    executor->buffers[SW_INPUT] = call->buffers[SW_INPUT];
    executor->buffers[SW_OUTPUT] = call->buffers[SW_OUTPUT];
    executor->epilogue = call->epilogue;
    if (SW_UNLIKELY(executor->staging->fabric->trace))
        executor->start_ns = sw_now_ns();
    executor->progress++;
    executor->positions[0] = (sw_position){ 0 };
    for (int lane = 1; lane < executor->schedule.plan->lane_count; lane++)
        executor->positions[lane] = (sw_position){ 0 };
    /* In place, what is overwritten has just been read, and is in the cache anyway. */
    executor->nontemporal =
        (!call->in_place || call->collective == SW_ALL_GATHER || call->collective == SW_GATHER) &&
        call->output_size >= executor->nontemporal_output_size;
    executor->scales = false;
    executor->divisor = 0;
    if (call->epilogue)
        return prepare_epilogue(executor, call);
    return call->op == SW_AVG || call->op == SW_PREMUL_SUM ? prepare_scaling(executor, call)
                                                           : SW_OK;
}

sw_status sw_executor_start(sw_executor *executor, const sw_call *call)
{
    executor->signature = sw_sequence_begin(executor->sequence, call);
    return sw_executor_prepare(executor, call);
}
