/* See blocks.h. */
#include "gpu/kernels/blocks.h"

#include "algorithms/query.h"
#include "base/numbers.h"
#include "gpu/runtime/views.h"

static const struct {
    uint8_t sources, targets;
} roles[SW_NUM_COLLECTIVES] = {
    [SW_ALL_REDUCE] = { SW_RANKS_ALL, SW_RANKS_ALL },
    [SW_REDUCE_SCATTER] = { SW_RANKS_ALL, SW_RANKS_SELF },
    [SW_REDUCE] = { SW_RANKS_ALL, SW_RANKS_ROOT },
    [SW_BROADCAST] = { SW_RANKS_ROOT, SW_RANKS_NOT_ROOT },
    [SW_ALL_GATHER] = { SW_RANKS_SELF, SW_RANKS_ALL },
    [SW_GATHER] = { SW_RANKS_SELF, SW_RANKS_ROOT },
    [SW_ALL_TO_ALL] = { SW_RANKS_SELF, SW_RANKS_EACH },
    [SW_SCATTER] = { SW_RANKS_SELF, SW_RANKS_EACH },
};

/* The slice that `rank` owns of a message that all ranks have whole. A root owns none, since each
 * byte then crosses its link once. But of two ranks, the root of a reduce does the work itself. */
static sw_gpu_extent slice_of(const sw_call *call, int rank, int n)
{
    uint64_t owners = (uint64_t)n, index = (uint64_t)rank;

    if (call->collective == SW_REDUCE && n == 2)
        return (sw_gpu_extent){ 0, rank == call->root ? call->size : 0 };
    if (call->collective != SW_ALL_REDUCE) {
        if (rank == call->root)
            return (sw_gpu_extent){ 0 };
        owners--;
        index -= rank > call->root;
    }
    uint64_t size = sw_round_up(sw_divide_up(call->size, owners), 128);
    uint64_t offset = index * size;

    return offset < call->size ? (sw_gpu_extent){ offset, sw_min(size, call->size - offset) }
                               : (sw_gpu_extent){ 0 };
}

/* Whether this rank's input has a block for `rank`, or its output one from it. */
static bool has_block(const sw_call *call, int side, int self, int rank)
{
    bool is_root = self == call->root;

    switch (call->collective) {
    case SW_REDUCE_SCATTER:
        return side == SW_INPUT || rank == self;
    case SW_REDUCE:
        return side == SW_INPUT || is_root;
    case SW_BROADCAST:
        return (side == SW_INPUT) == is_root;
    case SW_ALL_GATHER:
        return side == SW_OUTPUT || rank == self;
    case SW_GATHER:
        return side == SW_INPUT ? rank == self : is_root;
    case SW_SCATTER:
        return side == SW_INPUT ? is_root : rank == call->root;
    default:
        return true;
    }
}

static sw_gpu_extent block_of(const sw_call *call, int side, int rank, int n)
{
    if (sw_collective_cuts_chunks(call->collective))
        return slice_of(call, rank, n);
    if (call->extents[side])
        return (sw_gpu_extent){ call->extents[side][rank].offset, call->extents[side][rank].size };
    return (sw_gpu_extent){ (uint64_t)rank * call->strides[side], call->size };
}

static void describe_buffer(sw_gpu *gpu, const sw_call *call, int side, bool needs_units,
                            sw_blocks_call *parameter)
{
    const sw_tuned_area *area = &parameter->area;
    sw_tuned_buffer *buffer = &parameter->buffers[side];
    uint64_t size = side == SW_INPUT ? call->input_size : call->output_size, skew = 0;
    bool is_shared = false;

    parameter->data[side] = call->buffers[side];
    for (int rank = 0; rank < area->size; rank++) {
        sw_gpu_extent block = block_of(call, side, rank, area->size);

        parameter->largest = sw_max(parameter->largest, block.size);
        if (!has_block(call, side, area->rank, rank))
            continue;
        parameter->blocks[side][rank] = block;
        skew |= block.size ? (uintptr_t)call->buffers[side] + block.offset : 0;
        is_shared |= rank != area->rank && size;
    }
    buffer->is_aligned = !needs_units || skew % SW_TUNED_UNIT == 0;
    if (!buffer->is_aligned)
        return;
    buffer->is_private = !is_shared || (side == SW_INPUT && parameter->sources == SW_RANKS_SELF);
    /* In place, a peer's store could land on a block that this rank has yet to send. */
    if (!buffer->is_private && !(call->collective == SW_ALL_TO_ALL && call->in_place))
        buffer->view = sw_gpu_find_view(gpu, call->buffers[side], size);
    if (skew % SW_TUNED_UNIT)
        buffer->view.multicast = NULL;
}

void sw_describe_blocks(sw_gpu *gpu, const sw_call *call, bool needs_units,
                        sw_blocks_call *parameter)
{
    sw_tuned_buffer *buffers = parameter->buffers;

    parameter->root = call->root;
    parameter->sources = roles[call->collective].sources;
    parameter->targets = roles[call->collective].targets;
    parameter->has_private_sizes = sw_size_is_private(call);
    describe_buffer(gpu, call, SW_INPUT, needs_units, parameter);
    describe_buffer(gpu, call, SW_OUTPUT, needs_units, parameter);
    /* With one of the two staged anyway, the switch saves more than the other's copy costs. */
    if (parameter->area.multicast && call->collective == SW_ALL_REDUCE &&
        !(buffers[SW_INPUT].view.entry && buffers[SW_OUTPUT].view.entry))
        buffers[SW_INPUT].view = buffers[SW_OUTPUT].view = (sw_gpu_view){ 0 };
    if (parameter->has_private_sizes)
        return;
    parameter->stripes = (uint32_t)sw_max(
        1, sw_min(parameter->stripes, sw_divide_up(parameter->largest, parameter->least_share)));
    if (parameter->sources != SW_RANKS_SELF &&
        sw_max(sw_divide_up(parameter->largest, parameter->stripes), parameter->least_share) >
            parameter->area.slot_size)
        parameter->results_at = parameter->area.slot_size / 2;
}
