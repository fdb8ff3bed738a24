/* The memory of a communicator's slots, for clusters that are larger than the simulator runs. */
#include "gpu/kernels/slot_sets.h"
#include "support/check.h"

#include <stdlib.h>

#define MIB (UINT64_C(1) << 20)

/* Beside its window, whose size is rounded up to 2 MiB, a set has control memory: for each rank a
 * signal and three counters for each of its signals. */
static uint64_t memory_of(uint64_t window_size, const sw_gpu_staging_shape *shape, int ranks)
{
    uint64_t control = (uint64_t)ranks * (shape->signal_count * 32 + 256);

    return (window_size + 2 * MIB - 1) / (2 * MIB) * 2 * MIB + (control / (2 * MIB) + 1) * 2 * MIB;
}

static bool is_listed(const int *peers, int count, int peer)
{
    while (count && peers[count - 1] != peer)
        count--;
    return count != 0;
}

/* Returns the memory of the large slots that calls of 4 GiB take on this rank. */
static uint64_t check_large_calls(const sw_slot_sets *sets, int rank, uint64_t in_flight)
{
    static const sw_collective collectives[] = { SW_ALL_REDUCE, SW_REDUCE_SCATTER, SW_ALL_GATHER };
    sw_gpu_selector each[SW_NUM_SLOT_SETS] = { 0 }, *selectors[SW_NUM_SLOT_SETS] = { NULL };
    int ranks = sets->machines->topology->size, count;
    int *peers = malloc((size_t)ranks * sizeof *peers);
    sw_gpu_staging_shape shape;

    for (int set = 0; set < SW_NUM_SLOT_SETS; set++)
        if (sets->sizes[set])
            CHECK_OK(sw_gpu_selector_init(selectors[set] = &each[set], &sets->machines[set], rank));
    CHECK(selectors[SW_SLOTS_FEW_PEERS]);
    CHECK_OK(sw_list_few_peers(selectors[SW_SLOTS_FEW_PEERS], rank, peers, &count, &shape));
    CHECK(shape.stripes * shape.depth * shape.slot_size >= in_flight);
    for (int i = 0; i < 3; i++) {
        uint64_t size = 4096 * MIB / (uint64_t)(i ? ranks : 1);
        sw_call call = { collectives[i], SW_BF16, SW_SUM, .count = size / 2, .size = size };
        sw_slot_choice choice;

        CHECK_OK(sw_select_slots(selectors, &call, &choice));
        CHECK_EQ(choice.set, SW_SLOTS_FEW_PEERS);
        CHECK(choice.small.plan.variant == choice.large.plan.variant);
        const sw_plan *plan = choice.large.plan.plan;
        for (const sw_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
            CHECK(step->kind > SW_STEP_RELEASE || is_listed(peers, count, step->peer));
    }
    for (int set = 0; set < SW_NUM_SLOT_SETS; set++)
        sw_gpu_selector_free(&each[set]);
    free(peers);
    return memory_of(shape.window_size, &shape, ranks);
}

/* H100s with GPUDirect, and the default settings. */
static void check_cluster(int nodes, int gpus_per_node, int domain_size)
{
    int ranks = nodes * gpus_per_node, *node = calloc((size_t)ranks, sizeof *node);
    sw_gpu_properties *gpus = calloc((size_t)ranks, sizeof *gpus);
    sw_topology topology = { .size = ranks,
                             .node_count = nodes,
                             .node = node,
                             .net = { 10000, UINT64_C(50000000000) * (uint64_t)gpus_per_node },
                             .max_peers = 64 };
    sw_settings settings = { 0 };

    for (int rank = 0; rank < ranks; rank++) {
        node[rank] = rank / gpus_per_node;
        gpus[rank] = (sw_gpu_properties){
            .sm_count = 132, .domain = rank - rank % domain_size, .sharers = 1, .gpudirect = true
        };
    }
    sw_gpu_limits limits = sw_gpu_limits_of(&settings, &topology, gpus, 13000);
    sw_gpu_machine machine = sw_gpu_machine_of(&settings, &topology, gpus, &limits);
    sw_slot_sets sets = sw_slot_sets_of(&machine);
    /* The communicator and the NCCL library's signals have 2 MiB each. */
    uint64_t idle = 4 * MIB + memory_of(sets.sizes[SW_SLOTS_SMALL], &sets.machines->staging, ranks);
    uint64_t busy =
        idle +
        (nodes > 1 ? check_large_calls(&sets, ranks - 1, domain_size > 8 ? MIB : 4 * MIB) : 0);

    printf("%d nodes of %d: %d MiB idle", nodes, gpus_per_node, (int)(idle / MIB));
    printf(nodes > 1 ? ", %d MiB busy\n" : "\n", (int)(busy / MIB));
    CHECK(idle <= 16 * MIB || ranks > 512);
    CHECK(busy <= 256 * MIB);
    free(node);
    free(gpus);
}

int main(void)
{
    static const int clusters[][2] = { { 1, 1 },  { 1, 2 },  { 1, 8 },   { 1, 72 }, { 2, 1 },
                                       { 12, 1 }, { 64, 1 }, { 2, 8 },   { 8, 8 },  { 9, 8 },
                                       { 16, 4 }, { 64, 8 }, { 128, 8 }, { 512, 8 } };

    for (size_t i = 0; i < sizeof clusters / sizeof *clusters; i++)
        check_cluster(clusters[i][0], clusters[i][1], clusters[i][1]);
    check_cluster(144, 4, 72);
    return 0;
}
