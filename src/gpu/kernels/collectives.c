/* The hand-written collectives of collectives.cu: when each applies, its cost and its launch. */
#include "gpu/kernels/collectives.h"

#include "algorithms/query.h"
#include "base/numbers.h"
#include "gpu/driver/module.h"
#include "gpu/kernels/blocks.h"
#include "gpu/kernels/executor.h"

SW_DECLARE_IMAGE(collectives);

/* These have not been tuned on a GPU. */
enum {
    PACKET_SHARE = 1 << 10,   /* the bytes that are worth a block of their own */
    TWO_SHOT_SHARE = 8 << 10, /* likewise */
    SMALL_CALL = 32 << 10,    /* up to which a plan's one trip beats a saved copy */
};

enum { ALL_REDUCE_FUNCTION, PACKET_FUNCTION };
enum { SUM_FUNCTION, COPY_FUNCTION, REDUCE_FUNCTION };

/* ---- When they apply ---- */

static bool is_common_sum(const sw_call *call)
{
    return sw_collective_reduces(call->collective) && (call->op == SW_SUM || call->op == SW_AVG) &&
           (call->type == SW_F32 || call->type == SW_F16 || call->type == SW_BF16);
}

static bool is_copy(const sw_call *call)
{
    return !sw_collective_reduces(call->collective);
}

/* The size of one rank's block, as far as all ranks know it. */
static uint64_t block_size(const sw_gpu_machine *machine, const sw_call *call)
{
    if (sw_size_is_private(call))
        return 0;
    return sw_collective_cuts_chunks(call->collective)
               ? sw_divide_up(call->size, (uint64_t)machine->topology->size)
               : call->size;
}

static bool is_plain(const sw_gpu_machine *machine, const sw_call *call)
{
    return machine->tuned.stripes && !call->attributes && (sw_size_is_private(call) || call->size);
}

bool sw_fits_packets(const sw_gpu_machine *machine, const sw_call *call)
{
    return call->size &&
           call->size <= (uint64_t)machine->tuned.stripes * machine->tuned.packet_room;
}

static bool packets_carry(const sw_gpu_machine *machine, const sw_call *call)
{
    return is_plain(machine, call) && !call->extents[SW_INPUT] &&
           (is_copy(call) || is_common_sum(call)) && sw_fits_packets(machine, call);
}

/* Not a premultiplied sum, whose factor only a term's own rank knows. */
static bool gpus_move(const sw_gpu_machine *machine, const sw_call *call)
{
    return is_plain(machine, call) &&
           (is_copy(call) || is_common_sum(call) ||
            (call->op != SW_PREMUL_SUM &&
             block_size(machine, call) * (uint64_t)machine->topology->size > SMALL_CALL));
}

/* Not an average, since the switch would round the sum before it could be divided. */
static bool switch_moves(const sw_gpu_machine *machine, const sw_call *call)
{
    if (!is_plain(machine, call) || !machine->tuned.multicast || call->extents[SW_INPUT])
        return false;
    if (call->collective == SW_ALL_GATHER)
        return call->size % SW_TUNED_UNIT == 0;
    return call->collective != SW_REDUCE && is_common_sum(call) && call->op == SW_SUM;
}

static bool is_two_shot(const sw_gpu_machine *machine, const sw_call *call)
{
    return call->collective == SW_ALL_REDUCE && gpus_move(machine, call) &&
           !switch_moves(machine, call);
}

static bool is_direct(const sw_gpu_machine *machine, const sw_call *call)
{
    return call->collective != SW_ALL_REDUCE && gpus_move(machine, call);
}

/* ---- What they cost ---- */

/* The busiest rank sends or receives a whole block for each peer, in packets that are half flags.
 */
uint64_t sw_oneshot_cost_ps(const sw_gpu_machine *machine, const sw_call *call)
{
    uint64_t size = 2 * (uint64_t)(machine->topology->size - 1) * call->size;

    return sw_tuned_cost_ps(&machine->tuned, size, size, 0);
}

/* Each peer gets an n-th of the input and an n-th of the result, with a barrier after each. */
uint64_t sw_twoshot_cost_ps(const sw_gpu_machine *machine, const sw_call *call)
{
    uint64_t n = (uint64_t)machine->topology->size, size = 2 * (n - 1) * call->size / n;

    return sw_tuned_cost_ps(&machine->tuned, size, size, 2);
}

/* Broadcast and reduce pass through the blocks' owners, and the others go straight. */
static uint64_t direct_cost_ps(const sw_gpu_machine *machine, const sw_call *call)
{
    bool relayed = sw_collective_cuts_chunks(call->collective);
    uint64_t peers = (uint64_t)machine->topology->size - 1;
    uint64_t size = relayed ? call->size : peers * block_size(machine, call);

    return sw_tuned_cost_ps(&machine->tuned, size, size, relayed ? 2 : 1);
}

/* In an all-gather or a reduce-scatter the SMs move one block, but a rank's own crosses its link
 * too. So the switch wins only where SMs are too few to fill the link. What it saves of an
 * all-reduce has not been measured, so that has the two-shot's cost. */
static uint64_t multimem_cost_ps(const sw_gpu_machine *machine, const sw_call *call)
{
    if (call->collective == SW_ALL_REDUCE)
        return sw_twoshot_cost_ps(machine, call);
    return sw_tuned_cost_ps(&machine->tuned, (uint64_t)machine->topology->size * call->size,
                            call->size, 1);
}

/* ---- Their launches ---- */

static sw_status launch(const sw_gpu_job *job, int function, const void *parameter,
                        unsigned stripes, unsigned threads)
{
    sw_launch kernel = { .function = job->functions[function],
                         .blocks = (unsigned)sw_min(stripes, job->max_blocks),
                         .threads = threads,
                         .parameters = parameter };

    return sw_launch_kernel(job->stream, &kernel);
}

/* With up to `blocks` threads for each unit of a stripe's share. */
static sw_status launch_in_packets(sw_gpu_executor *executor, const sw_gpu_job *job, int function,
                                   uint64_t blocks)
{
    const sw_call *call = job->call;
    uint64_t even = sw_divide_up(call->size, executor->selector.machine.tuned.stripes);
    uint64_t share =
        sw_max(sw_round_up(even, 128), sw_min(PACKET_SHARE, executor->tuned.packet_room));
    uint64_t units = blocks * sw_divide_up(sw_min(share, call->size), SW_TUNED_UNIT);
    sw_tuned_call parameter = {
        .signature = { job->signature.words[0], job->signature.words[1] },
        .input = call->buffers[SW_INPUT],
        .output = call->buffers[SW_OUTPUT],
        .size = call->size,
        .share = share,
        .stripes = (uint32_t)sw_divide_up(call->size, share),
        .type = call->type,
        .divisor = call->op == SW_AVG ? (float)executor->tuned.size : 0,
        .collective = call->collective,
        .root = call->root,
        .area = executor->tuned,
    };

    return launch(job, function, &parameter, parameter.stripes,
                  sw_tuned_threads(&parameter.area, units));
}

sw_status sw_launch_one_shot(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    return launch_in_packets(executor, job, 0, 1);
}

static sw_status launch_packets(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    if (job->call->collective == SW_ALL_REDUCE)
        return launch_in_packets(executor, job, ALL_REDUCE_FUNCTION, 1);
    return launch_in_packets(executor, job, PACKET_FUNCTION, (uint64_t)executor->tuned.size - 1);
}

static sw_status launch_by_blocks(sw_gpu_executor *executor, const sw_gpu_job *job, bool in_switch)
{
    const sw_call *call = job->call;
    const uint64_t n = (uint64_t)executor->tuned.size;
    sw_blocks_call parameter = {
        .signature = { job->signature.words[0], job->signature.words[1] },
        .arithmetic = { .divisor = call->op == SW_AVG ? (float)n : 0,
                        .type = (uint8_t)call->type,
                        .op = (uint8_t)(call->op == SW_AVG ? SW_SUM : call->op),
                        .width = sw_type_sizes[call->type] },
        .stripes = executor->selector.machine.tuned.stripes,
        .least_share = (uint32_t)sw_round_up(TWO_SHOT_SHARE / n, 128),
        .area = executor->tuned,
    };
    int function = is_copy(call)         ? COPY_FUNCTION
                   : is_common_sum(call) ? SUM_FUNCTION
                                         : REDUCE_FUNCTION;

    if (!in_switch)
        parameter.area.multicast = NULL;
    sw_describe_blocks(executor->gpu, call, function == SUM_FUNCTION, &parameter);
    uint64_t share = sw_divide_up(parameter.largest, parameter.stripes);
    unsigned threads = sw_gpu_threads_for(n, sw_max(share, parameter.least_share));
    while (threads < n * SW_HEADER_THREADS)
        threads *= 2;
    return launch(job, function, &parameter, parameter.stripes, threads);
}

static sw_status launch_on_gpus(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    return launch_by_blocks(executor, job, false);
}

static sw_status launch_in_switch(sw_gpu_executor *executor, const sw_gpu_job *job)
{
    return launch_by_blocks(executor, job, true);
}

#define BY_BLOCKS_FUNCTIONS                                               \
    {                                                                     \
        [SUM_FUNCTION] = { sw_image_collectives, "sw_two_shot_kernel" },  \
        [COPY_FUNCTION] = { sw_image_collectives, "sw_copy_kernel" },     \
        [REDUCE_FUNCTION] = { sw_image_collectives, "sw_reduce_kernel" }, \
    }

const sw_gpu_kernel sw_oneshot_kernel = {
    .algo = SW_ALGO_ONESHOT,
    .variant = "kernel",
    .applies = packets_carry,
    .cost_ps = sw_oneshot_cost_ps,
    .launch = launch_packets,
    .functions = { [ALL_REDUCE_FUNCTION] = { sw_image_collectives, "sw_one_shot_kernel" },
                   [PACKET_FUNCTION] = { sw_image_collectives, "sw_packet_kernel" } },
};

const sw_gpu_kernel sw_twoshot_kernel = {
    .algo = SW_ALGO_TWOSHOT,
    .variant = "kernel",
    .applies = is_two_shot,
    .cost_ps = sw_twoshot_cost_ps,
    .launch = launch_on_gpus,
    .functions = BY_BLOCKS_FUNCTIONS,
};

const sw_gpu_kernel sw_direct_kernel = {
    .algo = SW_ALGO_DIRECT,
    .variant = "kernel",
    .applies = is_direct,
    .cost_ps = direct_cost_ps,
    .launch = launch_on_gpus,
    .functions = BY_BLOCKS_FUNCTIONS,
};

const sw_gpu_kernel sw_multimem_kernel = {
    .algo = SW_ALGO_MULTIMEM,
    .variant = "kernel",
    .applies = switch_moves,
    .cost_ps = multimem_cost_ps,
    .launch = launch_in_switch,
    .functions = BY_BLOCKS_FUNCTIONS,
};
