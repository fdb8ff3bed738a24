/* SW_CPU_REDUCE: all-reduces on streams leave their sum between nodes to the CPUs.
 *
 * Each rail has a host communicator, on which a thread of each rank adds up what the kernels send
 * it. The thread learns of a call from its first message, so replayed graphs need nothing more.
 */
#include "gpu/streams/streams.h"

#include "algorithms/offload.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "gpu/kernels/cpu_link.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_STRIPES = 8 }; /* enough blocks to fill PCIe */

struct sw_cpu_reducer {
    sw_gpu_client client; /* first, so that the hook's pointer is this one */
    sw_streams *streams;
    sw_layout layout;
    sw_plan plan;
    sw_choice choice;
    unsigned stripes;

    /* On a rank that has a rail. */
    int rail;
    sw_comm *peers;
    sw_cpu_link link;
    char *round; /* a chunk from each stripe, which one host call sums */
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

/* NULL once the communicator has ended. No kernel can wake a thread, so it naps. */
static char *await_slot(sw_cpu_reducer *reducer, int channel, unsigned stripe)
{
    uint64_t start_ns = sw_now_ns();
    char *slot;

    while (!(slot = sw_cpu_link_slot(&reducer->link, channel, stripe)) &&
           !atomic_load(&reducer->stopping)) {
        uint64_t waited_ns = sw_now_ns() - start_ns;

        if (waited_ns < 2 * SW_MS)
            sched_yield();
        else
            usleep(waited_ns < SW_SECOND ? 100 : 1000);
    }
    return slot;
}

/* The call that the kernel is in. */
typedef struct {
    sw_header signature;
    sw_call call;
    sw_chunks chunks;
} served;

static uint64_t block_size(const sw_cpu_reducer *reducer, const served *s, uint64_t chunk)
{
    uint64_t each =
        chunk + 1 == s->chunks.chunk_count ? s->chunks.last_block_size : s->chunks.chunk_size;
    uint64_t start = chunk * s->chunks.chunk_size * (uint64_t)reducer->plan.block_count +
                     (uint64_t)reducer->rail * each;

    return sw_min(s->call.size - sw_min(start, s->call.size), each);
}

/* Copy a round's blocks from the kernel, or back to it. Returns their size. */
static uint64_t carry(sw_cpu_reducer *reducer, const served *s, uint64_t first, int channel)
{
    uint64_t used = 0;

    for (unsigned i = 0; i < reducer->stripes && first + i < s->chunks.chunk_count; i++) {
        uint64_t size = block_size(reducer, s, first + i);
        char *slot = size || first + i == 0 ? await_slot(reducer, channel, i) : NULL;

        if (!slot)
            break;
        if (channel == SW_TO_CPU) {
            memcpy(reducer->round + used, slot + SW_GPU_HEADER_SIZE, size);
        } else {
            memcpy(slot, &s->signature, sizeof s->signature);
            memcpy(slot + SW_GPU_HEADER_SIZE, reducer->round + used, size);
        }
        sw_cpu_link_pass(&reducer->link, channel, i);
        used += size;
    }
    return used;
}

static sw_status serve_call(sw_cpu_reducer *reducer, const char *first_slot)
{
    served s = { .call.collective = SW_ALL_REDUCE };

    memcpy(&s.signature, first_slot, sizeof s.signature);
    sw_type type = sw_signature_type(s.signature);
    sw_op op = sw_signature_op(s.signature);
    s.call.size = s.signature.words[0] * sw_type_sizes[type];
    sw_status status =
        sw_gpu_cut(&reducer->streams->executor.staging, &s.call, &reducer->choice, &s.chunks);
    if (!status)
        status = sw_comm_set_timeout(
            reducer->peers, sw_divide_up(reducer->streams->group->fabric.timeout_ns, SW_MS));
    for (uint64_t first = 0; !status && first < s.chunks.chunk_count; first += reducer->stripes) {
        uint64_t count = carry(reducer, &s, first, SW_TO_CPU) / sw_type_sizes[type];

        /* The kernel scales and divides. */
        status = sw_all_reduce(reducer->peers, reducer->round, reducer->round, count, type,
                               op == SW_AVG || op == SW_PREMUL_SUM ? SW_SUM : op, NULL);
        if (!status)
            carry(reducer, &s, first, SW_FROM_CPU);
    }
    return status;
}

/* A rail knows only its own ranks, so the communicator gets a moment to find the cause by itself.
 */
static void pass_error_on(sw_cpu_reducer *reducer, sw_status status)
{
    sw_rank_group *group = reducer->streams->group;
    int node, found = 0;

    for (int i = 0; i < 40 && !sw_fabric_failed(&group->fabric); i++)
        usleep(10000);
    sw_comm_culprits(reducer->peers, &node, 1, &found);
    sw_comm_error(reducer->peers);
    int rank = found ? sw_node_member(&reducer->layout, node, reducer->rail) : group->fabric.rank;
    sw_group_give_up(
        group, sw_fail(status, "the sum between nodes has failed at %s; the CPUs report: %.500s",
                       sw_fabric_name(&group->fabric, rank).text, sw_last_error()));
}

static void *serve(void *argument)
{
    sw_cpu_reducer *reducer = argument;
    sw_status status = SW_OK;

    for (const char *slot; !status && (slot = await_slot(reducer, SW_TO_CPU, 0));)
        status = serve_call(reducer, slot);
    if (status && !atomic_load(&reducer->stopping))
        pass_error_on(reducer, status);
    return NULL;
}

static void close_reducer(sw_gpu_client *client)
{
    sw_cpu_reducer *reducer = (sw_cpu_reducer *)client;

    /* Revoking comes first, or the thread would send a round that it has given up gathering. */
    if (reducer->running) {
        sw_comm_revoke(reducer->peers);
        atomic_store(&reducer->stopping, true);
        pthread_join(reducer->thread, NULL);
    }
    sw_comm_abort(reducer->peers);
    sw_cpu_link_close(&reducer->link);
    if (reducer->choice.plan)
        sw_plan_free(&reducer->plan);
    sw_layout_free(&reducer->layout);
    free(reducer->round);
    free(reducer);
}

static sw_status make_plan(sw_cpu_reducer *reducer, const sw_rank_group *group)
{
    const sw_topology *topology = &group->topology;
    sw_gpu_executor *executor = &reducer->streams->executor;
    const sw_gpu_staging_shape *shape = &executor->staging.shape;
    sw_layout layout;
    sw_status status =
        sw_layout_init(&layout, topology->size, topology->node_count, topology->node);

    if (status)
        return status;
    sw_layout_sort(&layout, topology->rail);
    reducer->layout = layout;
    reducer->rail = sw_index_in_node(&layout, group->fabric.rank);
    /* Half the cap is what a collective has when messages run beside it. */
    reducer->stripes =
        (unsigned)sw_min(sw_min(shape->stripes, MOST_STRIPES),
                         sw_max(1, sw_launcher_max_blocks(reducer->streams->gpu->launcher) / 2));
    if ((status = sw_offload_build(&layout, group->fabric.rank, &reducer->plan)))
        return status;
    executor->offload = reducer->choice = (sw_choice){ &reducer->plan, shape->slot_size };
    executor->offload_stripes = reducer->stripes;
    return SW_OK;
}

static sw_status start_serving(sw_cpu_reducer *reducer)
{
    const sw_gpu_staging *staging = &reducer->streams->executor.staging;
    sw_status status = sw_cpu_link_open(&reducer->link, staging, reducer->stripes);

    if (!status &&
        !(reducer->round = aligned_alloc(64, reducer->stripes * staging->shape.slot_size)))
        status = sw_fail_memory("sums on the CPU");
    if (!status)
        reducer->running =
            !(status = sw_thread_start(&reducer->thread, "sw-reduce", serve, reducer));
    return status;
}

/* The communicator counts as having no GPU until attaching has ended, so the rails get none. */
sw_status sw_cpu_reducer_open(sw_streams *streams)
{
    sw_rank_group *group = streams->group;
    sw_cpu_reducer *reducer = streams->reducer = calloc(1, sizeof *reducer);

    if (!reducer)
        return sw_group_agree(group, sw_fail_memory("sums on the CPU"));
    reducer->client.close = close_reducer;
    reducer->streams = streams;
    sw_gpu_add_client(group->gpu, &reducer->client);
    sw_status status = sw_group_agree(group, make_plan(reducer, group));
    if (status)
        return status;
    status = group->ops->split(
        sw_comm_of(group), reducer->rail < reducer->layout.smallest ? reducer->rail : SW_NO_COLOR,
        group->topology.node[group->fabric.rank], &reducer->peers, NULL);
    if (status || !reducer->peers)
        return status;
    /* Its sums are parts of calls that have been counted already. */
    sw_served_release(sw_group_of(reducer->peers)->served);
    sw_group_of(reducer->peers)->served = NULL;
    return start_serving(reducer);
}

sw_status sw_cpu_reducer_flush(sw_cpu_reducer *reducer, const char *name)
{
    return reducer && reducer->peers ? sw_group_fence(sw_group_of(reducer->peers), name) : SW_OK;
}
