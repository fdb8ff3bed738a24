/* The kernels of fused calls and of calls with tiles, as selection sees them. What decides between
 * kernels that communicate is the same on all ranks. Strides and outputs are each rank's own, and
 * only add passes around a plan. */
#include "fusion/gpu/launch.h"

#include "base/numbers.h"

#include "gpu/driver/module.h"
#include "gpu/kernels/collectives.h"
#include "gpu/kernels/executor.h"
#include "gpu/runtime/views.h"

SW_DECLARE_IMAGE(fusion_extended_stripes);
SW_DECLARE_IMAGE(fusion_plan);
SW_DECLARE_IMAGE(fusion_rows);
SW_DECLARE_IMAGE(fusion_stripes);

/* These have not been tuned on a GPU. */
enum {
    STRIPE_SHARE = 8 << 10, /* worth a block of its own */
    UNITS_PER_THREAD = 4,   /* which it loads at once */
};

static const sw_norm *norm_of(const sw_call *call)
{
    return &((const sw_norm_epilogue *)call->epilogue)->norm;
}

static unsigned threads_for(uint64_t size)
{
    uint64_t threads = sw_divide_up(size, (uint64_t)SW_TUNED_UNIT * UNITS_PER_THREAD);

    return (unsigned)sw_min(sw_round_up(threads, 32), SW_ROW_THREADS);
}

/* Whether this rank needs a kernel's extended form, which follows the plain one in `kernels`. */
static bool is_extended(const sw_norm *norm)
{
    return norm->scales.data || norm->experts.top_k;
}

/* The step of a call's first pass, if it has experts. */
static uint32_t input_step(const sw_norm *norm)
{
    return norm->experts.top_k ? SW_ROW_FINALIZE : 0;
}

static sw_status launch_rows(void *kernel, sw_rows_call *call, unsigned max_blocks, void *stream)
{
    const sw_norm *norm = &call->norm;
    uint64_t share = sw_min(sw_divide_up(STRIPE_SHARE, norm->row_size), SW_ROWS_HELD);

    call->rows_per_block = (uint32_t)share;
    return sw_cuda_launch(kernel, (unsigned)sw_min(sw_divide_up(norm->tokens, share), max_blocks),
                          threads_for(share * norm->row_size), 0, stream, call);
}

sw_status sw_gpu_normalize(const sw_norm *norm, void *stream)
{
    CUfunction kernel;
    sw_status status =
        sw_cuda_kernel(sw_image_fusion_rows,
                       is_extended(norm) ? "sw_extended_rows_kernel" : "sw_rows_kernel", &kernel);

    return status ? status
                  : launch_rows(kernel,
                                &(sw_rows_call){
                                    *norm, { norm->x, norm->out, input_step(norm) | SW_ROW_ALL } },
                                1 << 20, stream);
}

sw_status sw_gpu_tiles_find_kernel(sw_gpu_tiles *tiles)
{
    return sw_cuda_kernel(sw_image_fusion_rows, "sw_tile_kernel", &tiles->kernel);
}

sw_status sw_gpu_tiles_clear(const sw_gpu_tiles *tiles, void *stream)
{
    uint64_t size = 2 * tiles->layout.count * sizeof(uint64_t);

    return size ? SW_CU(MemsetD8Async, (uintptr_t)tiles->layout.counters, 0, size, stream) : SW_OK;
}

/* ---- On stripes ---- */

static bool is_packed(const sw_norm *norm, sw_matrix m)
{
    return m.data && (m.stride == norm->row_size || norm->tokens == 1);
}

static bool has_packed_input(const sw_norm *norm)
{
    return is_packed(norm, norm->x) && !norm->experts.top_k;
}

static bool fits_stripes(const sw_gpu_machine *machine, const sw_call *call)
{
    return machine->tuned.stripes && call->epilogue && !sw_call_tile_size(call) &&
           norm_of(call)->tokens && norm_of(call)->row_size <= SW_ROW_ROOM;
}

static bool fits_boxes(const sw_gpu_machine *machine, const sw_call *call)
{
    return fits_stripes(machine, call) &&
           norm_of(call)->row_size <= (uint64_t)machine->topology->size * machine->tuned.slot_size;
}

static bool fits_packets(const sw_gpu_machine *machine, const sw_call *call)
{
    if (!fits_stripes(machine, call))
        return false;
    uint64_t parts = sw_divide_up(norm_of(call)->row_size, machine->tuned.packet_room);
    if (parts > SW_ROW_PARTS || norm_of(call)->tokens * parts > machine->tuned.stripes)
        return false;
    /* Where rows are too long for the two-shot, a plan takes the calls that it would have won. */
    return fits_boxes(machine, call) || machine->settings->algo == SW_ALGO_ONESHOT ||
           sw_oneshot_cost_ps(machine, call) <= sw_twoshot_cost_ps(machine, call);
}

static bool gpus_add(const sw_gpu_machine *machine, const sw_call *call)
{
    return fits_boxes(machine, call) && !machine->tuned.multicast;
}

static bool switch_adds(const sw_gpu_machine *machine, const sw_call *call)
{
    return fits_boxes(machine, call) && machine->tuned.multicast;
}

static sw_stripes_call parameter_of(const sw_gpu_executor *executor, const sw_gpu_job *job)
{
    const sw_norm *norm = norm_of(job->call);

    return (sw_stripes_call){
        .area = executor->tuned,
        .signature = { job->signature.words[0], job->signature.words[1],
                       job->call->parameters.word },
        .norm = *norm,
        .parts = (uint32_t)sw_divide_up(norm->row_size, executor->tuned.packet_room),
    };
}

static sw_status launch_one_shot(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    sw_stripes_call call = parameter_of(executor, job);
    sw_launch kernel = {
        .function = job->functions[is_extended(&call.norm)],
        .blocks = (unsigned)sw_min(call.norm.tokens, job->max_blocks),
        .threads = sw_tuned_threads(
            &call.area,
            threads_for(sw_min(call.norm.row_size, call.area.packet_room) * UNITS_PER_THREAD)),
        .parameters = &call,
    };

    return sw_launch_kernel(job->stream, &kernel);
}

/* Peers reach both x and out, or neither. The rows must be packed, and whole aligned units. */
static void find_views(sw_gpu *gpu, uint64_t size, sw_stripes_call *call)
{
    const sw_norm *norm = &call->norm;

    if (!has_packed_input(norm) || !is_packed(norm, norm->out) ||
        (norm->row_size | (uintptr_t)norm->x.data | (uintptr_t)norm->out.data) % SW_TUNED_UNIT)
        return;
    sw_gpu_view x = sw_gpu_find_view(gpu, norm->x.data, size);
    sw_gpu_view out = sw_gpu_find_view(gpu, norm->out.data, size);
    if (x.entry && out.entry) {
        call->buffers[SW_INPUT].view = x;
        call->buffers[SW_OUTPUT].view = out;
    }
}

static sw_status launch_two_shot(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    sw_stripes_call call = parameter_of(executor, job);
    const sw_norm *norm = &call.norm;
    uint64_t size = job->call->size, stripes = executor->selector.machine.tuned.stripes;
    uint64_t rows = sw_divide_up(norm->tokens, norm->sharded ? (uint64_t)call.area.size : 1);
    uint64_t share = sw_divide_up(rows, sw_min(stripes, sw_divide_up(size, STRIPE_SHARE)));
    sw_launch kernel = { .function = job->functions[is_extended(norm)], .parameters = &call };

    call.stripes = (uint32_t)sw_divide_up(rows, share);
    find_views(executor->gpu, size, &call);
    kernel.blocks = (unsigned)sw_min(call.stripes, job->max_blocks);
    kernel.threads =
        sw_tuned_threads(&call.area, threads_for(sw_min(share, SW_ROWS_HELD) * norm->row_size * 2));
    /* If all ranks' buffers turn out to be symmetric, the call runs on multimem and uses only the
     * first SW_SWITCH_STRIPES stripes. So launch no more blocks than that. */
    if (norm->sharded && call.area.multicast && call.buffers[SW_INPUT].view.multicast &&
        call.buffers[SW_OUTPUT].view.multicast)
        kernel.blocks = (unsigned)sw_min(kernel.blocks, SW_SWITCH_STRIPES);
    return sw_launch_kernel(job->stream, &kernel);
}

/* ---- On a plan ---- */

enum { PLAN_FUNCTION, ROWS_FUNCTION, EXTENDED_ROWS_FUNCTION, TILE_FUNCTION };

static sw_call_tiles tiles_of(const sw_call *call)
{
    const sw_tiles *send = call->tiles[SW_INPUT], *recv = call->tiles[SW_OUTPUT];

    return (sw_call_tiles){ send ? send->gpu->handle : NULL, recv ? recv->gpu->handle : NULL,
                            call->output_size };
}

static sw_status launch_plan(sw_gpu_executor *executor, const sw_gpu_job *job, sw_hooked_call *call)
{
    sw_launch kernel = { job->functions[PLAN_FUNCTION], .parameters = call };
    sw_status status = sw_gpu_prepare(executor, job, &call->plan, &kernel);

    call->has_one_block = job->call->collective != SW_ALL_GATHER && !sw_call_is_sharded(job->call);
    return status ? status : sw_launch_kernel(job->stream, &kernel);
}

/* With fewer rows than blocks, whole rows would leave ranks idle. */
static bool keeps_rows_whole(const sw_norm *norm, const sw_choice *choice)
{
    return norm->row_size <= choice->chunk_size &&
           (norm->sharded || norm->tokens >= (uint64_t)choice->plan->block_count);
}

/* Share the steps between a row's owner and every rank. */
static void share_steps(sw_hooked_call *call, bool whole_rows)
{
    const sw_norm *norm = &call->norm;

    if (norm->sharded)
        call->owner_steps = SW_ROW_ADD | SW_ROW_KEEP | (whole_rows ? SW_ROW_SCALE : 0);
    call->closing_steps = SW_ROW_ALL & ~call->owner_steps;
    call->closes_rows =
        whole_rows && (!norm->sharded || norm->codes.data || !is_packed(norm, norm->out));
}

/* The plan runs on packed rows, in `out` if that will do. An x with a stride is copied there first,
 * and experts' rows are finalized there. Rows that the plan cuts are normalised after it. */
static sw_status launch_fused_plan(sw_gpu_executor *executor, sw_gpu_job job)
{
    const sw_norm *norm = norm_of(job.call);
    sw_call all_reduce = *job.call;
    sw_hooked_call call = { .norm = *norm, .tiles = tiles_of(job.call) };
    sw_matrix packed = { norm->out.data, norm->row_size };
    void *rows_kernel = job.functions[ROWS_FUNCTION + is_extended(norm)];
    bool whole_rows = keeps_rows_whole(norm, job.choice);
    sw_status status = SW_OK;

    if (norm->tokens && !is_packed(norm, norm->out) &&
        (status = sw_gpu_workspace_find(&executor->workspace, all_reduce.size, &packed.data)))
        return status;
    share_steps(&call, whole_rows);
    sw_rows_call before = {
        *norm, { norm->x, packed, input_step(norm) }, { call.tiles.send }, job.signature.words[1]
    };
    sw_rows_call after = { *norm,
                           { packed, norm->out, call.closing_steps },
                           { NULL, call.tiles.recv, all_reduce.size } };

    job.call = &all_reduce;
    all_reduce.buffers[SW_OUTPUT] = packed.data;
    if (!whole_rows) {
        all_reduce.granule = 0;
        call.tiles.recv = NULL;
    }
    if (norm->tokens && !has_packed_input(norm)) {
        /* Blocks that wait for tiles on every SM could keep their producer from starting. */
        unsigned most = before.tiles.send ? executor->staging.shape.stripes : job.max_blocks;

        all_reduce.buffers[SW_INPUT] = packed.data;
        status =
            launch_rows(rows_kernel, &before, (unsigned)sw_min(most, job.max_blocks), job.stream);
    }
    if (status || (status = launch_plan(executor, &job, &call)) || whole_rows || !norm->tokens)
        return status;
    return launch_rows(rows_kernel, &after, job.max_blocks, job.stream);
}

static bool is_fused_or_tiled(const sw_gpu_machine *machine, const sw_call *call)
{
    (void)machine;
    return call->attributes;
}

static sw_status launch_hooked_plan(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    const sw_call *call = job->call;
    sw_status status =
        call->epilogue ? launch_fused_plan(executor, *job)
                       : launch_plan(executor, job, &(sw_hooked_call){ .tiles = tiles_of(call) });

    return status || !call->tiles[SW_INPUT]
               ? status
               : sw_gpu_tiles_clear(call->tiles[SW_INPUT]->gpu, job->stream);
}

static const sw_gpu_kernel kernels[] = {
    { .algo = SW_ALGO_ONESHOT,
      .variant = "rmsnorm kernel",
      .applies = fits_packets,
      .cost_ps = sw_oneshot_cost_ps,
      .launch = launch_one_shot,
      .functions = { { sw_image_fusion_stripes, "sw_packet_rows_kernel" },
                     { sw_image_fusion_extended_stripes, "sw_packet_rows_kernel" } } },
    { .algo = SW_ALGO_TWOSHOT,
      .variant = "rmsnorm kernel",
      .applies = gpus_add,
      .cost_ps = sw_twoshot_cost_ps,
      .launch = launch_two_shot,
      .functions = { { sw_image_fusion_stripes, "sw_two_shot_rows_kernel" },
                     { sw_image_fusion_extended_stripes, "sw_two_shot_rows_kernel" } } },
    { .algo = SW_ALGO_MULTIMEM,
      .variant = "rmsnorm kernel",
      .applies = switch_adds,
      .cost_ps = sw_twoshot_cost_ps,
      .launch = launch_two_shot,
      .functions = { { sw_image_fusion_stripes, "sw_two_shot_rows_kernel" },
                     { sw_image_fusion_extended_stripes, "sw_two_shot_rows_kernel" } } },
    /* The tile kernel is listed so that it is loaded before any kernel waits for a peer. */
    { .applies = is_fused_or_tiled,
      .launch = launch_hooked_plan,
      .functions = { [PLAN_FUNCTION] = { sw_image_fusion_plan, "sw_hooked_plan_kernel" },
                     [ROWS_FUNCTION] = { sw_image_fusion_rows, "sw_rows_kernel" },
                     [EXTENDED_ROWS_FUNCTION] = { sw_image_fusion_rows, "sw_extended_rows_kernel" },
                     [TILE_FUNCTION] = { sw_image_fusion_rows, "sw_tile_kernel" } } },
};

__attribute__((constructor)) static void register_kernels(void)
{
    sw_gpu_add_kernels(kernels, sizeof kernels / sizeof *kernels);
}
