/* The order that streams, events and the driver's waits give, and the accesses of copies. */
#include "races.h"

/* When each chain's latest operation ended, or 0 if it has had none. */
static uint64_t *chain_ends;
static size_t chain_count;

#define STILL_RUNNING UINT64_MAX

void races_enqueue(operation *op)
{
    if (machine.races)
        agent_publish(&host, &op->order.before);
}

void races_after(operation *op, const operation *done)
{
    clock_join(&op->order.before, done->order.before);
}

void races_host_after(vector_clock *clock)
{
    clock_join(&host.before, clock);
}

static thread_id chain_id(size_t index)
{
    return (thread_id)(FIRST_STREAM_CHAIN + index) << CHAIN_SHIFT;
}

/* CUDA's own synchronisation also stands for an alias fence. */
void races_begin(operation *op)
{
    agent *self = &op->order;
    size_t index = op->work.type == CU_GRAPH_NODE_TYPE_KERNEL ? op->work.kernel.domain : 0;

    if (!machine.races || self->id)
        return;
    while (index < chain_count && chain_ends[index] &&
           !clock_covers(self->before, chain_id(index), chain_ends[index], false))
        index += SYNC_DOMAINS;
    if (index >= chain_count) {
        uint64_t *more = allocate((chain_count + SYNC_DOMAINS) * sizeof *more);

        for (size_t i = 0; i < chain_count + SYNC_DOMAINS; i++)
            more[i] = i < chain_count ? chain_ends[i] : 0;
        free(chain_ends);
        chain_ends = more;
        chain_count += SYNC_DOMAINS;
    }
    chain_ends[index] = STILL_RUNNING;
    self->id = chain_id(index);
    self->device = op->context->device;
    self->by = BY_STREAM;
    clock_fence_alias(&self->before);
}

void races_finish(operation *op)
{
    agent *self = &op->order;

    if (self->id) {
        uint64_t end = chain_ends[(self->id >> CHAIN_SHIFT) - FIRST_STREAM_CHAIN] = model_time();

        clock_join(&self->before, op->ended_threads);
        clock_set(&op->ended_threads, NULL);
        clock_add(&self->before, self->id, end, end);
        clock_fence_alias(&self->before);
    }
    clock_join(&op->context->finished, self->before);
}

shadow *races_shadow(const region *place, const backing *memory, const char *bytes, size_t *offset)
{
    *offset =
        memory ? (size_t)(bytes - memory->bytes) : (uintptr_t)bytes - place->base / PAGE * PAGE;
    return memory ? memory->shadow : place->shadow;
}

static shadow *shadow_at(CUdeviceptr address, size_t *offset)
{
    const region *place = machine.races ? region_at(address) : NULL;

    return place
               ? races_shadow(place, place->memory, place->bytes + (address - place->base), offset)
               : NULL;
}

void races_fail(CUcontext context)
{
    if (!context->failure)
        report_race();
    context_fail(context, CUDA_ERROR_LAUNCH_FAILED);
}

void races_copy(operation *op, CUdeviceptr address, size_t size, bool writes)
{
    size_t offset;
    shadow *s = shadow_at(address, &offset);

    races_begin(op);
    if (s &&
        !model_plain(&op->order, s, offset, size, (record){ .reads = !writes, .writes = writes }))
        races_fail(op->context);
}

void races_stream_word(operation *op, bool writes, uint64_t old_value)
{
    size_t offset;
    shadow *s = shadow_at(op->work.word.address, &offset);
    bool relaxed = writes && op->work.word.flags & CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER;
    record a = {
        .value = op->work.word.value, .scope = SCOPE_SYSTEM, .reads = !writes, .writes = writes
    };

    races_begin(op);
    /* A stream is no thread of its GPU, so only system scope includes it. */
    op->order.device = NO_DEVICE;
    if (s && !model_strong(&op->order, s, offset, op->work.word.width, a,
                           relaxed  ? GPUSIM_RELAXED
                           : writes ? GPUSIM_RELEASE
                                    : GPUSIM_ACQUIRE,
                           old_value))
        races_fail(op->context);
}
