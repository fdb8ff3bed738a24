/* Describing a communicator's GPUs, and choosing among the kernels that run on them. */
#include "gpu/kernels/select.h"

#include "algorithms/query.h"
#include "base/numbers.h"

#include <stdlib.h>

enum {
    FEWEST_FOR_MULTIMEM = 4, /* with fewer ranks, it saves little or no traffic */
    /* Before this driver, the switch's sums could differ from run to run. */
    STEADY_MULTIMEM_DRIVER = 12080,
};

const sw_gpu_kernel sw_no_kernel = { 0 };

#define KERNEL_OF(id, name, canonical, plans, kernel) &kernel,
static const sw_gpu_kernel *kernels[SW_GPU_MAX_KERNELS + 1] = { &sw_plan_runner,
                                                                SW_IMPLEMENTATIONS(KERNEL_OF) };
static int kernel_count = SW_NUM_ALGOS;

void sw_gpu_add_kernels(const sw_gpu_kernel *more, int count)
{
    for (int i = 0; i < count; i++, kernel_count++)
        if (kernel_count < SW_GPU_MAX_KERNELS)
            kernels[kernel_count] = &more[i];
}

const sw_gpu_kernel *sw_gpu_kernel_at(int index)
{
    return kernels[index];
}

static const char *excluded_by(const sw_settings *settings, sw_algo algo)
{
    if (settings->reproducible && !sw_algo_is_canonical[algo])
        return "not the canonical sum";
    if (settings->algo != SW_ALGO_AUTO && settings->algo != algo)
        return "another algorithm is forced";
    return NULL;
}

sw_gpu_limits sw_gpu_limits_of(const sw_settings *settings, const sw_topology *topology,
                               const sw_gpu_properties *own, int driver_version)
{
    sw_gpu_limits limits = {
        .blocks = sw_max(1, (uint64_t)(own->sm_count / own->sharers)),
        .staging_size = settings->gpu_staging_size,
        .on_demand = settings->gpu_on_demand,
        .grow_wait_ns = settings->gpu_grow_wait_ns,
        .cpu_reduce = settings->cpu_reduce && topology->node_count > 1,
        .multicast = topology->size >= FEWEST_FOR_MULTIMEM &&
                     driver_version >= STEADY_MULTIMEM_DRIVER &&
                     !excluded_by(settings, SW_ALGO_MULTIMEM),
    };

    if (settings->max_sms > 0)
        limits.blocks = sw_min(limits.blocks, (uint64_t)settings->max_sms);
    /* A network needs more in flight, but without GPUDirect all of it is pinned on the host too. */
    if (!limits.staging_size)
        limits.staging_size = (uint64_t)(own->gpudirect ? 512 : 128) << 20;
    return limits;
}

static int count_domains(const sw_gpu_properties *gpus, int size)
{
    int domains = 0;

    for (int rank = 0; rank < size; rank++)
        domains += gpus[rank].domain == rank;
    return domains;
}

sw_gpu_machine sw_gpu_machine_of(const sw_settings *settings, const sw_topology *topology,
                                 const sw_gpu_properties *gpus, const sw_gpu_limits *least)
{
    bool one_domain = count_domains(gpus, topology->size) == 1;
    unsigned blocks = (unsigned)least->blocks;
    sw_gpu_machine machine = {
        .settings = settings,
        .topology = topology,
        .gpus = gpus,
        .staging = sw_gpu_staging_shape_for(topology->size, one_domain || topology->node_count == 1,
                                            blocks, least->staging_size),
        .cpu_reduce = least->cpu_reduce,
        .staging_size = least->staging_size,
        .blocks = blocks,
    };

    if (one_domain)
        machine.tuned = sw_tuned_shape_for(gpus, topology->size, blocks, least->staging_size);
    machine.tuned.multicast = machine.tuned.stripes && least->multicast;
    return machine;
}

/* For plans, a domain that spans nodes is one node, with the NICs of all of them. */
static sw_status merge_nodes(sw_gpu_selector *selector)
{
    const sw_gpu_properties *gpus = selector->machine.gpus;
    const int *hosts = selector->machine.topology->node;
    sw_topology *stripe = &selector->stripe;
    int n = stripe->size, host_count = stripe->node_count, count = 0;
    /* After the nodes come their numbers plus one, by a domain's first rank and then by host. */
    int *nodes = selector->nodes = calloc(2 * (size_t)n + (size_t)host_count, sizeof(int));

    if (!nodes)
        return sw_fail_memory("a topology");
    int *of_domain = nodes + n, *of_host = of_domain + n;
    for (int rank = 0; rank < n; rank++)
        if (hosts[rank] != hosts[gpus[rank].domain] && !of_domain[gpus[rank].domain])
            of_domain[gpus[rank].domain] = ++count;
    if (!count)
        return SW_OK;
    for (int rank = 0; rank < n; rank++) {
        int *number =
            of_domain[gpus[rank].domain] ? &of_domain[gpus[rank].domain] : &of_host[hosts[rank]];

        if (!*number)
            *number = ++count;
        nodes[rank] = *number - 1;
    }
    stripe->node = nodes;
    stripe->node_count = count;
    stripe->net.rate = sw_max(stripe->net.rate * (uint64_t)host_count / (uint64_t)count, 1);
    return SW_OK;
}

sw_status sw_gpu_selector_init(sw_gpu_selector *selector, const sw_gpu_machine *machine, int rank)
{
    const uint64_t second_ps = UINT64_C(1000000000000);
    const sw_topology *topology = machine->topology;
    sw_topology *stripe = &selector->stripe;
    int domains = count_domains(machine->gpus, topology->size);

    *selector = (sw_gpu_selector){ .machine = *machine, .stripe = *topology };
    if (kernel_count > SW_GPU_MAX_KERNELS)
        return sw_fail(SW_ERR_INTERNAL, "there are %d GPU kernels; raise SW_GPU_MAX_KERNELS",
                       kernel_count);
    if (machine->cpu_reduce && machine->settings->reproducible)
        return sw_fail(SW_ERR_ARGUMENT, "SW_CPU_REDUCE does not give the canonical sum that "
                                        "SW_REPRODUCIBLE asks for; unset one of them");
    stripe->crowding = 1;
    stripe->slot_size = machine->staging.slot_size;
    stripe->shm = (sw_link_model){ SW_GPU_HOP_NS, second_ps / SW_GPU_SM_BYTE_PS };
    stripe->net = (sw_link_model){ topology->net.latency_ns + SW_GPU_HOP_NS,
                                   sw_max(topology->net.rate / machine->staging.stripes, 1) };
    stripe->domain_rate = second_ps / SW_GPU_PCIE_BYTE_PS / machine->staging.stripes;
    sw_status status = merge_nodes(selector);
    if (status)
        return status;
    /* Plans have a third level where NVLink joins some GPUs, but not all of each node. */
    if (domains > stripe->node_count && domains < topology->size) {
        if (!(selector->domains = malloc((size_t)topology->size * sizeof(int))))
            return sw_fail_memory("a topology");
        for (int i = 0; i < topology->size; i++)
            selector->domains[i] = machine->gpus[i].domain;
    }
    stripe->domain = selector->domains;
    status = sw_selector_create(&selector->plans, stripe, rank, machine->settings->algo,
                                machine->settings->reproducible);
    if (!status)
        sw_selector_restrict(selector->plans, machine->has_slots_for, &selector->machine);
    return status;
}

void sw_gpu_selector_free(sw_gpu_selector *selector)
{
    sw_selector_free(selector->plans);
    free(selector->nodes);
    free(selector->domains);
}

static bool applies(const sw_gpu_kernel *kernel, const sw_gpu_machine *machine, const sw_call *call)
{
    return kernel->applies && kernel->applies(machine, call);
}

static const char *exclusion(const sw_gpu_kernel *kernel, const sw_gpu_machine *machine)
{
    return kernel->asked_for ? NULL : excluded_by(machine->settings, kernel->algo);
}

/* Stripes run side by side, so a plan takes as long as one stripe's share. */
sw_query sw_gpu_query_of(const sw_gpu_selector *selector, const sw_call *call)
{
    const sw_gpu_machine *machine = &selector->machine;
    sw_query query = sw_query_of(machine->settings, selector->stripe.node_count, call);

    if (query.size != SW_SIZE_UNKNOWN)
        query.size = sw_gpu_chunk_size(&machine->staging, query.size, sw_max(query.size, 1));
    return query;
}

sw_status sw_gpu_select(sw_gpu_selector *selector, const sw_call *call, sw_gpu_choice *choice)
{
    const sw_gpu_machine *machine = &selector->machine;
    int best = -1, runner = -1;
    uint64_t best_ps = 0;

    for (int i = 0; kernels[i]; i++) {
        if (!applies(kernels[i], machine, call))
            continue;
        if (!kernels[i]->cost_ps) {
            runner = i;
        } else if (!exclusion(kernels[i], machine)) {
            uint64_t ps = kernels[i]->cost_ps(machine, call);

            if (best < 0 || kernels[i]->asked_for || (ps < best_ps && !kernels[best]->asked_for)) {
                best = i;
                best_ps = ps;
            }
        }
    }
    *choice = (sw_gpu_choice){ best < 0 ? runner : best, { .predicted_ns = best_ps / 1000 } };
    if (choice->kernel < 0)
        return sw_fail(SW_ERR_INTERNAL, "no GPU kernel runs this %s",
                       sw_collective_names[call->collective]);
    return best < 0 ? sw_select(selector->plans, sw_gpu_query_of(selector, call), &choice->plan)
                    : SW_OK;
}

bool sw_gpu_has_kernel_for(const sw_gpu_machine *machine, const sw_call *call)
{
    for (int i = 0; kernels[i]; i++)
        if (kernels[i]->cost_ps && applies(kernels[i], machine, call) &&
            !exclusion(kernels[i], machine))
            return true;
    return false;
}

sw_status sw_gpu_select_explain(sw_gpu_selector *selector, const sw_call *call,
                                sw_candidate candidates[SW_GPU_MAX_CANDIDATES], int *count)
{
    const sw_gpu_machine *machine = &selector->machine;
    sw_gpu_choice choice;
    sw_status status = sw_gpu_select(selector, call, &choice);

    if (status || (status = sw_select_explain(selector->plans, sw_gpu_query_of(selector, call),
                                              candidates, count)))
        return status;
    for (int i = 0; i < *count && !choice.plan.plan; i++) {
        candidates[i].chosen = false;
        if (!candidates[i].excluded)
            candidates[i].excluded = "a hand-written kernel applies";
    }
    for (int i = 0; kernels[i]; i++)
        if (kernels[i]->cost_ps && applies(kernels[i], machine, call))
            candidates[(*count)++] = (sw_candidate){
                .algo = kernels[i]->algo,
                .variant = kernels[i]->variant,
                .predicted_ns = kernels[i]->cost_ps(machine, call) / 1000,
                .excluded = exclusion(kernels[i], machine),
                .chosen = i == choice.kernel,
            };
    return SW_OK;
}
