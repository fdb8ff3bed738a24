/* Laying out and starting the staging of stream calls. */
#include "gpu/runtime/staging.h"

#include "base/numbers.h"
#include "gpu/driver/module.h"

#include <stdlib.h>
#include <string.h>

SW_DECLARE_IMAGE(executor);

/* These come from what is published of NVLink and SMs, and have not been tuned on a GPU. */
enum {
    FEW_STRIPES = 4, /* enough to fill a NIC */
    LARGEST_SLOT = 256 << 10,
    GOOD_SLOT = 32 << 10, /* below this, a slot's fence takes longer than its bytes */
    SMALLEST_SLOT = 4 << 10,
    NETWORK_BYTES = 4 << 20,  /* in flight, for 400 Gbit/s and a round trip of 80 us */
    LEAST_SLOT = 1 << 10,     /* that holds any plan's slices */
    SMALLEST_CHUNK = 8 << 10, /* worth a block of its own */
    WARP_SHARE = 1 << 10,     /* worth a warp of its own */
};

static uint64_t slots_in(const sw_gpu_staging_shape *shape)
{
    return shape->stripes * ((shape->incoming + shape->copied) * shape->depth + SW_GPU_PLAN_LANES);
}

/* Give up, in this order: depth, size above GOOD_SLOT, stripes above a few, size, stripes. */
static bool shrink(sw_gpu_staging_shape *shape)
{
    bool few = shape->stripes <= FEW_STRIPES;

    if (shape->depth > 2)
        shape->depth /= 2;
    else if (shape->slot_size > (few ? SMALLEST_SLOT : GOOD_SLOT))
        shape->slot_size /= 2;
    else if (shape->stripes > 1)
        shape->stripes /= 2;
    else
        return false;
    return true;
}

static void lay_out(sw_gpu_staging_shape *shape, int size)
{
    uint64_t stride = shape->slot_size + SW_GPU_HEADER_SIZE;
    uint64_t channel_size = stride * shape->depth * shape->stripes;
    uint64_t ends = SW_GPU_END((uint64_t)size, 0, 0) * shape->stripes;

    shape->send_copy_shift = shape->copied ? shape->incoming * channel_size : 0;
    shape->scratch_at = (shape->incoming + shape->copied) * channel_size;
    shape->ends_at = slots_in(shape) * stride;
    shape->overflow_at = sw_round_up(shape->ends_at + ends * sizeof(sw_gpu_end), 256);
    shape->overflow_size = (256 << 10) + (uint64_t)size * 512;
    shape->window_size = shape->overflow_at + 2 * shape->overflow_size;
    shape->signal_count = (uint64_t)2 * SW_GPU_CHANNELS * shape->stripes;
}

sw_gpu_staging_shape sw_gpu_staging_shape_for(int size, bool without_proxy, unsigned max_blocks,
                                              uint64_t budget)
{
    uint64_t incoming = (uint64_t)(size - 1) * SW_GPU_CHANNELS;
    sw_gpu_staging_shape shape = { .stripes = (unsigned)sw_min(max_blocks, SW_GPU_MAX_STRIPES),
                                   .depth = SW_GPU_MAX_DEPTH,
                                   .incoming = incoming,
                                   .copied = without_proxy ? 0 : incoming,
                                   .slot_size = LARGEST_SLOT };

    while (slots_in(&shape) * shape.slot_size > budget && shrink(&shape))
        continue;
    lay_out(&shape, size);
    return shape;
}

sw_gpu_staging_shape sw_gpu_staging_shape_within(sw_gpu_staging_shape shape, int size,
                                                 uint64_t room)
{
    while (shape.window_size > room && shape.slot_size > LEAST_SLOT) {
        if (!shrink(&shape))
            shape.slot_size /= 2;
        lay_out(&shape, size);
    }
    return shape;
}

sw_gpu_staging_shape sw_gpu_network_shape(unsigned max_blocks)
{
    unsigned stripes = (unsigned)sw_min(max_blocks, SW_GPU_MAX_STRIPES);
    sw_gpu_staging_shape shape = { .stripes = stripes, .depth = 2, .slot_size = GOOD_SLOT };

    while (shape.slot_size < LARGEST_SLOT &&
           shape.slot_size * shape.depth * stripes < NETWORK_BYTES)
        shape.slot_size *= 2;
    return shape;
}

sw_gpu_staging_shape sw_gpu_staging_shape_with(sw_gpu_staging_shape shape, int size, int peers,
                                               int copied)
{
    shape.incoming = (uint64_t)peers * SW_GPU_PLAN_CHANNELS;
    shape.copied = (uint64_t)copied * SW_GPU_PLAN_CHANNELS;
    lay_out(&shape, size);
    return shape;
}

static sw_status find_kernel(const char *name, void **kernel)
{
    CUfunction function = NULL;
    sw_status status = sw_cuda_kernel(sw_image_executor, name, &function);

    *kernel = function;
    return status;
}

sw_status sw_gpu_staging_init(sw_gpu_staging *staging, const sw_gpu *gpu,
                              sw_gpu_staging_shape shape)
{
    sw_status status;

    staging->shape = shape;
    staging->ranks = gpu->fabric->size;
    staging->job_rank = sw_job_rank(gpu->fabric, gpu->fabric->rank);
    if ((status = find_kernel("sw_plan_kernel", &staging->plan_kernel)) ||
        (status = find_kernel("sw_message_kernel", &staging->message_kernel)) ||
        (status = find_kernel("sw_fragment_kernel", &staging->fragment_kernel)))
        return status;
    return find_kernel("sw_ends_kernel", &staging->ends_kernel);
}

sw_status sw_gpu_staging_start(sw_gpu_staging *staging, const sw_gpu *gpu, sw_device_window *window,
                               char *base)
{
    const sw_gpu_staging_shape *shape = &staging->shape;
    CUstream stream;
    sw_status status = SW_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);

    if (status)
        return status;
    staging->overflows = base + shape->overflow_at;
    staging->device =
        (sw_gpu_channels){ .window = window,
                           .comm = gpu->handle,
                           .ends = (sw_gpu_end *)(void *)(base + shape->ends_at),
                           .scratch = base + shape->scratch_at,
                           .send_copy_shift = shape->send_copy_shift,
                           .stripes = shape->stripes,
                           .depth = shape->depth,
                           .slot_stride = (uint32_t)shape->slot_size + SW_GPU_HEADER_SIZE,
                           .rank = gpu->fabric->rank };
    /* Large slots leave their overflow buffers unused. */
    if (staging->places) {
        staging->device.places = (const uint32_t *)(void *)staging->overflows;
        status = sw_gpu_memory_fill(staging->overflows, staging->places,
                                    2 * (size_t)staging->ranks * sizeof *staging->places);
    }
    if (!status &&
        !(status = sw_cuda_launch(staging->ends_kernel, 1, 128, 0, stream, &staging->device)))
        status = SW_CU(StreamSynchronize, stream);
    sw_cu.StreamDestroy(stream);
    return status;
}

sw_status sw_gpu_message_balance(const sw_gpu_staging *staging, uint64_t *balance)
{
    size_t stripes = staging->shape.stripes;
    size_t count = SW_GPU_END((size_t)staging->ranks, 0, 0) * stripes;
    sw_gpu_end *ends = malloc(count * sizeof *ends);

    if (!ends)
        return sw_fail_memory("a count of messages");
    sw_status status = sw_gpu_memory_read(ends, staging->device.ends, count * sizeof *ends);
    *balance = 0;
    for (size_t i = 0; i < count && !status; i++)
        if (i / stripes / 2 % SW_GPU_CHANNELS == SW_GPU_MESSAGE_CHANNEL)
            *balance += i / stripes % 2 == SW_GPU_SENDING ? ends[i].count : -ends[i].count;
    free(ends);
    return status;
}

sw_status sw_gpu_reserve_args(sw_gpu_staging *staging, sw_gpu_args_kind kind, uint64_t size,
                              char **overflow)
{
    *overflow = staging->overflows + kind * staging->shape.overflow_size;
    return size <= staging->shape.overflow_size
               ? SW_OK
               : sw_gpu_workspace_find(&staging->large_overflows[kind], size, overflow);
}

void sw_gpu_staging_free(sw_gpu_staging *staging)
{
    free(staging->places);
    free(staging->pair_numbers);
    sw_gpu_workspace_free(&staging->large_overflows[SW_ARGS_OF_PLANS]);
    sw_gpu_workspace_free(&staging->large_overflows[SW_ARGS_OF_MESSAGES]);
}

sw_status sw_gpu_write_args(sw_gpu_staging *staging, sw_gpu_args_kind kind, void *stream,
                            const void *bytes, uint64_t size, sw_gpu_args *args)
{
    char *overflow;

    if (size <= sizeof args->words) {
        args->overflow = NULL;
        memcpy(args->words, bytes, size);
        return SW_OK;
    }
    sw_status status = sw_gpu_reserve_args(staging, kind, size, &overflow);
    args->overflow = overflow;
    for (uint64_t at = 0; at < size && !status; at += SW_GPU_ARGS_SIZE) {
        sw_gpu_fragment fragment = { (uint64_t *)(void *)(overflow + at),
                                     sw_min(size - at, SW_GPU_ARGS_SIZE) / 8 };

        memcpy(fragment.words, (const char *)bytes + at, fragment.count * 8);
        status = sw_cuda_launch(staging->fragment_kernel, 1, 128, 0, stream, &fragment);
    }
    return status;
}

uint64_t sw_gpu_chunk_size(const sw_gpu_staging_shape *shape, uint64_t size, uint64_t limit)
{
    uint64_t stripes = shape->stripes;
    /* Every stripe gets as many chunks, so none is left to finish alone. */
    uint64_t rounds = sw_max(1, sw_divide_up(sw_divide_up(size, stripes), limit));
    uint64_t even = sw_round_up(sw_divide_up(size, stripes * rounds), SW_GPU_CHUNK_UNIT);

    return sw_min(sw_max(even, SMALLEST_CHUNK), limit);
}

unsigned sw_gpu_threads_for(uint64_t moves, uint64_t size)
{
    uint64_t warps = moves * sw_divide_up(size, WARP_SHARE);
    unsigned threads = 64; /* one warp looks ahead while another signals */

    while (threads < SW_GPU_THREADS && threads < warps * 32)
        threads *= 2;
    return threads;
}
