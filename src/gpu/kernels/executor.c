/* From a collective to a kernel's parameter: its plan, its chunks and its arithmetic. */
#include "gpu/kernels/executor.h"

#include "algorithms/query.h"
#include "base/numbers.h"
#include "core/tiles.h"
#include "gpu/driver/module.h"

#include <stdlib.h>
#include <string.h>

static sw_status load_functions(const sw_gpu_kernel *kernel, void **functions)
{
    sw_status status = SW_OK;

    for (int i = 0; i < SW_GPU_MAX_FUNCTIONS && kernel->functions[i].name && !status; i++) {
        CUfunction function = NULL;

        status = sw_cuda_kernel(kernel->functions[i].image, kernel->functions[i].name, &function);
        functions[i] = function;
    }
    return status;
}

sw_status sw_gpu_executor_init(sw_gpu_executor *executor, sw_gpu *gpu,
                               const sw_gpu_machine *machine)
{
    sw_status status = sw_gpu_selector_init(&executor->selector, machine, gpu->fabric->rank);

    executor->gpu = gpu;
    for (int i = 0; sw_gpu_kernel_at(i) && !status; i++)
        status = load_functions(sw_gpu_kernel_at(i), executor->functions[i]);
    return status ? status : sw_gpu_staging_init(&executor->staging, gpu, machine->staging);
}

void sw_gpu_executor_free(sw_gpu_executor *executor)
{
    for (int i = 0; i < SW_GPU_PROGRAM_BUCKETS; i++)
        for (sw_gpu_program *program = executor->programs[i], *next; program; program = next) {
            next = program->next;
            free(program);
        }
    sw_gpu_staging_free(&executor->staging);
    sw_gpu_workspace_free(&executor->workspace);
    sw_gpu_selector_free(&executor->selector);
}

static sw_status find_program(sw_gpu_executor *executor, const sw_plan *plan,
                              sw_gpu_program **program)
{
    unsigned hash = (unsigned)plan->root * SW_NUM_COLLECTIVES + plan->collective;
    sw_gpu_program **place = &executor->programs[hash % SW_GPU_PROGRAM_BUCKETS];

    while (*place && (*place)->plan != plan)
        place = &(*place)->next;
    sw_status status = *place ? SW_OK : sw_gpu_compile(plan, place);
    *program = *place;
    return status;
}

static bool cuts_chunks(const sw_call *call)
{
    return sw_collective_cuts_chunks(call->collective) && !sw_call_is_sharded(call);
}

sw_status sw_gpu_cut(const sw_gpu_staging *staging, const sw_call *call, const sw_choice *choice,
                     sw_chunks *chunks)
{
    /* Where sizes are private, so that a megabyte to each peer uses every stripe. */
    const uint64_t private_chunk_size = 32 << 10;
    uint64_t blocks =
        sw_collective_cuts_chunks(call->collective) ? (uint64_t)choice->plan->block_count : 1;
    uint64_t limit = sw_size_is_private(call)
                         ? private_chunk_size
                         : sw_gpu_chunk_size(&staging->shape, sw_divide_up(call->size, blocks),
                                             choice->chunk_size);
    uint64_t tile_size = sw_call_tile_size(call) / (cuts_chunks(call) ? blocks : 1);
    uint64_t size =
        sw_call_is_sharded(call) ? call->extents[SW_INPUT][0].size * blocks : call->size;

    /* A chunk waits for all its tiles, and the stripes should share each tile. */
    if (sw_call_tile_size(call))
        limit = sw_min(
            limit, sw_gpu_chunk_size(&staging->shape, tile_size, sw_max(tile_size, SW_WIRE_UNIT)));
    if (call->granule)
        limit = sw_round_up(limit, call->granule);
    return sw_plan_chunks(choice->plan, size, sw_min(limit, choice->chunk_size), call->granule,
                          chunks);
}

/* Only halving has slices of several blocks, and it adds every block in the same order. */
static bool has_wide_slices(const sw_plan *plan)
{
    return plan->algo == SW_ALGO_HALVING;
}

sw_status sw_gpu_keep_cuts(const sw_gpu_staging *large, const sw_choice *choice, sw_gpu_job *job)
{
    sw_call call = *job->call;

    if (!cuts_chunks(&call) || !sw_collective_reduces(call.collective) ||
        has_wide_slices(choice->plan))
        return SW_OK;
    /* A fused call cuts through rows that are too long, or too few to go round. */
    if (call.granule > choice->chunk_size ||
        call.size < call.granule * (uint64_t)choice->plan->block_count)
        call.granule = 0;
    return sw_gpu_cut(large, &call, choice, &job->cuts);
}

/* `chunks` has the largest that the slots take. Replace it by the job's own cuts, in pieces. */
static uint32_t cut_into_pieces(const sw_chunks *cuts, sw_chunks *chunks)
{
    uint64_t piece_size = chunks->chunk_size;
    uint32_t shift = 0;

    while (piece_size << shift < cuts->chunk_size)
        shift++;
    *chunks = *cuts;
    chunks->chunk_count = ((cuts->chunk_count - 1) << shift) +
                          sw_max(1, sw_divide_up(cuts->last_block_size, piece_size));
    return shift;
}

static sw_gpu_arithmetic arithmetic_of(const sw_call *call, const sw_choice *choice)
{
    sw_gpu_arithmetic how = { .type = (uint8_t)call->type,
                              .op = (uint8_t)call->op,
                              .width = sw_type_sizes[call->type] };

    if (call->op == SW_PREMUL_SUM) {
        how.scalar = call->device_scalar;
        how.factor.integer = how.scalar ? 0 : call->factor.integer;
        how.scales = true;
        how.op = SW_SUM;
    } else if (call->op == SW_AVG) {
        how.factor.real = sw_average_scale(call->type, choice->plan->size, choice->single_step);
        how.divisor = (float)(choice->plan->size * how.factor.real);
        how.scales = how.factor.real != 1;
        how.op = SW_SUM;
    }
    return how;
}

static sw_status write_lists(sw_gpu_staging *staging, sw_gpu_program *program,
                             const sw_gpu_job *job, sw_gpu_plan_call *parameter)
{
    size_t size = program->extents_at, list_size = (size_t)program->plan->size * sizeof(sw_extent);

    _Static_assert(sizeof(sw_extent) == sizeof(sw_gpu_extent), "they are copied as bytes");
    memcpy(parameter->lane_starts, program->lane_starts, sizeof program->lane_starts);
    parameter->sources_at = program->sources_at;
    parameter->extents_at = job->call->extents[SW_INPUT] ? program->extents_at : 0;
    for (int side = 0; side < 2 && job->call->extents[side]; side++, size += list_size)
        memcpy((char *)program->args + size, job->call->extents[side], list_size);
    return sw_gpu_write_args(staging, SW_ARGS_OF_PLANS, job->stream, program->args, size,
                             &parameter->args);
}

sw_status sw_gpu_prepare(sw_gpu_executor *executor, const sw_gpu_job *job,
                         sw_gpu_plan_call *parameter, sw_launch *launch)
{
    sw_gpu_staging *staging = &executor->staging;
    const sw_call *call = job->call;
    const sw_choice *choice = job->choice;
    const sw_plan *plan = choice->plan;
    sw_gpu_program *program;
    sw_chunks chunks;
    sw_status status = find_program(executor, plan, &program);

    if (status || (status = sw_gpu_cut(staging, call, choice, &chunks)))
        return status;
    uint64_t piece_size = chunks.chunk_size;
    uint32_t piece_shift = job->cuts.chunk_size ? cut_into_pieces(&job->cuts, &chunks) : 0;

    *parameter = (sw_gpu_plan_call){
        .channels = staging->device,
        .arithmetic = arithmetic_of(call, choice),
        .signature = { job->signature.words[0], job->signature.words[1],
                       call->attributes ? call->parameters.word : 0 },
        .buffers = { call->buffers[SW_INPUT], call->buffers[SW_OUTPUT] },
        .strides = { call->strides[SW_INPUT], call->strides[SW_OUTPUT] },
        .size = call->size,
        .chunk_size = chunks.chunk_size,
        .chunk_count = chunks.chunk_count,
        .last_block_size = chunks.last_block_size,
        .block_count = cuts_chunks(call) ? (uint32_t)plan->block_count : 0,
        .piece_shift = piece_shift,
        .piece_size = (uint32_t)piece_size,
        .stripes = staging->shape.stripes,
        .ranks = (uint32_t)plan->size,
        .lane_count = (uint32_t)plan->lane_count,
        .counts_blocks = sw_size_is_private(call),
    };
    launch->blocks =
        (unsigned)sw_min(sw_min(chunks.chunk_count, staging->shape.stripes), job->max_blocks);
    launch->threads = sw_gpu_threads_for(
        (uint64_t)plan->size, chunks.chunk_count > 1 ? piece_size : chunks.last_block_size);
    launch->shared_size = 0;
    return write_lists(staging, program, job, parameter);
}

static bool is_plain(const sw_gpu_machine *machine, const sw_call *call)
{
    (void)machine;
    return !call->attributes;
}

static sw_status launch_plan(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    sw_gpu_plan_call parameter;
    sw_launch launch = { executor->staging.plan_kernel, .parameters = &parameter };
    sw_status status = sw_gpu_prepare(executor, job, &parameter, &launch);

    return status ? status : sw_launch_kernel(job->stream, &launch);
}

const sw_gpu_kernel sw_plan_runner = { .applies = is_plain, .launch = launch_plan };

sw_status sw_gpu_run_collective(sw_gpu_executor *executor, const sw_gpu_job *job,
                                const sw_gpu_choice *choice)
{
    sw_gpu_job selected = *job;

    selected.functions = executor->functions[choice->kernel];
    selected.choice = &choice->plan;
    return sw_gpu_kernel_at(choice->kernel)->launch(executor, &selected);
}
