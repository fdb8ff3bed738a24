/* Selection on a GPU: from a call to the kernel that runs it. It reads only the call's signature
 * and what all ranks agreed when they attached their GPUs, so every rank chooses alike. It calls no
 * driver, so sw-info can describe GPUs that are not there. */
#ifndef SW_GPU_KERNELS_SELECT_H
#define SW_GPU_KERNELS_SELECT_H

#include "algorithms/select.h"
#include "base/settings.h"
#include "core/call.h"
#include "gpu/kernels/tuned.h"
#include "gpu/runtime/staging.h"

/* What a rank can afford. Ranks agree on the least of each field. */
typedef struct {
    uint64_t blocks, staging_size, cpu_reduce, multicast, on_demand, grow_wait_ns;
} sw_gpu_limits;

sw_gpu_limits sw_gpu_limits_of(const sw_settings *settings, const sw_topology *topology,
                               const sw_gpu_properties *own, int driver_version);

/* The GPUs of a communicator, the same on all ranks. */
typedef struct {
    const sw_settings *settings;
    const sw_topology *topology;
    const sw_gpu_properties *gpus; /* by rank */
    sw_gpu_staging_shape staging;
    sw_tuned_shape tuned;
    bool cpu_reduce;
    uint64_t staging_size; /* these two are the limits that the shapes were made for */
    unsigned blocks;
    /* Where only some peers have slots: the nodes of its plans, how many peers on this rank's and
     * on others may have them, and which plans keep to those. The test's context is the machine. */
    int nodes, node_peers, rail_peers;
    sw_slots_test has_slots_for;
} sw_gpu_machine;

/* The first three must outlive it. */
sw_gpu_machine sw_gpu_machine_of(const sw_settings *settings, const sw_topology *topology,
                                 const sw_gpu_properties *gpus, const sw_gpu_limits *least);

/* What costs assume of a GPU. These come from what is published, and are not measurements. */
enum {
    SW_GPU_HOP_NS = 2500,     /* a store over NVLink, its fence, and the poll */
    SW_GPU_SM_BYTE_PS = 40,   /* one block's stores: 25 GB/s */
    SW_GPU_LINK_BYTE_PS = 4,  /* NVLink: 250 GB/s */
    SW_GPU_PCIE_BYTE_PS = 50, /* through the host: 20 GB/s */
};

typedef struct sw_gpu_executor sw_gpu_executor;
typedef struct sw_gpu_job sw_gpu_job;

enum { SW_GPU_MAX_KERNELS = 32, SW_GPU_MAX_FUNCTIONS = 4 };

/* One way to run calls on a GPU. `applies` and `cost_ps` must not read the call's buffers, strides
 * or anything else that differs between ranks; `launch` may. */
typedef struct {
    sw_algo algo;        /* its name; SW_ALGO_AUTO if it runs whichever plan is selected */
    bool asked_for;      /* by a setting of its own, which wins over SW_ALGO and over costs */
    const char *variant; /* what sw-info prints after the name */
    bool (*applies)(const sw_gpu_machine *machine, const sw_call *call);
    /* The predicted time in picoseconds. NULL if it runs a plan, which has its own. */
    uint64_t (*cost_ps)(const sw_gpu_machine *machine, const sw_call *call);
    sw_status (*launch)(sw_gpu_executor *executor, const sw_gpu_job *job);
    /* They are loaded when the GPU is attached, and `launch` finds them in job->functions. */
    struct {
        const unsigned char *image;
        const char *name;
    } functions[SW_GPU_MAX_FUNCTIONS];
} sw_gpu_kernel;

#define SW_ROW_DECLARE_KERNEL(id, name, canonical, plans, kernel) extern const sw_gpu_kernel kernel;
SW_IMPLEMENTATIONS(SW_ROW_DECLARE_KERNEL)
extern const sw_gpu_kernel sw_plan_runner;

/* Add a feature's kernels to those of the table. Call it from a constructor, so that all
 * communicators have them. */
void sw_gpu_add_kernels(const sw_gpu_kernel *kernels, int count);

/* NULL past the last. */
const sw_gpu_kernel *sw_gpu_kernel_at(int index);

/* Not thread-safe. */
typedef struct {
    sw_gpu_machine machine;
    sw_topology stripe; /* the machine as one stripe of a plan sees it */
    int *nodes, *domains;
    sw_selector *plans;
} sw_gpu_selector;

/* Free it whatever the result. */
sw_status sw_gpu_selector_init(sw_gpu_selector *selector, const sw_gpu_machine *machine, int rank);
void sw_gpu_selector_free(sw_gpu_selector *selector);

typedef struct {
    int kernel;     /* for sw_gpu_kernel_at */
    sw_choice plan; /* only predicted_ns is set, unless the kernel runs a plan */
} sw_gpu_choice;

/* What selection among plans is asked. */
sw_query sw_gpu_query_of(const sw_gpu_selector *selector, const sw_call *call);

/* The cheapest hand-written kernel that applies and that the settings admit, or else the cheapest
 * plan. Costs decide only within each kind, since neither model has been measured on a GPU. */
sw_status sw_gpu_select(sw_gpu_selector *selector, const sw_call *call, sw_gpu_choice *choice);

/* Whether that would be a hand-written kernel. */
bool sw_gpu_has_kernel_for(const sw_gpu_machine *machine, const sw_call *call);

enum { SW_GPU_MAX_CANDIDATES = SW_GPU_MAX_KERNELS + SW_MAX_VARIANTS };

/* List all that sw_gpu_select weighs for a call. */
sw_status sw_gpu_select_explain(sw_gpu_selector *selector, const sw_call *call,
                                sw_candidate candidates[SW_GPU_MAX_CANDIDATES], int *count);

#endif
