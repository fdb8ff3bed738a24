/* The ways to make a communicator. */
#include "comm/comm.h"

#include "algorithms/query.h"
#include "base/aliases.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "bootstrap/rendezvous.h"
#include "gpu/backend.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

sw_status sw_init_apply_options(sw_init_context *init, const sw_comm_options *options)
{
    sw_settings *settings = &init->settings;
    sw_comm_options *ours = &init->options;
    sw_status status = sw_read_options(ours, sizeof *ours, options, "sw_comm_options");

    if (!status && ours->flags & ~(uint64_t)SW_COMM_TRY_GPU)
        status = sw_fail(SW_ERR_ARGUMENT, "sw_comm_options.flags has unknown bits: %#" PRIx64,
                         ours->flags);
    if (!status && ours->timeout_ms)
        settings->timeout_ns = sw_min(ours->timeout_ms, SW_LONGEST_TIMEOUT_MS) * SW_MS;
    if (!status && ours->max_sms)
        settings->max_sms = (int)sw_min(ours->max_sms, INT16_MAX);
    if (!status && ours->algorithm)
        status = sw_settings_set(settings, "SW_ALGO", ours->algorithm);
    if (!status && ours->network && ours->network[0] &&
        !sw_choose_network(settings, ours->network)) {
        char item[80];

        snprintf(item, sizeof item, "the network name \"%.40s\"", ours->network);
        sw_append_item(settings->ignored, sizeof settings->ignored, item);
    }
    if (!status)
        status = sw_payload_check(settings);
    return status ? status : sw_select_check(settings->algo, settings->reproducible);
}

static sw_status begin(const char *name, sw_comm **comm, sw_init_context *init,
                       const sw_comm_options *options)
{
    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "%s: comm is NULL", name);
    *comm = NULL;
    init->job_rank = sw_launcher_rank();
    sw_status status = sw_settings_load(&init->settings);
    if (!status && !init->settings.near_gpu[0])
        sw_gpu_set_near(&init->settings);
    if (!status && !(status = sw_init_apply_options(init, options)))
        init->tries_gpu = init->options.flags & SW_COMM_TRY_GPU;
    return status;
}

static sw_status check_place(const char *name, int rank, int size)
{
    if (size < 1 || size > SW_MAX_RANKS)
        return sw_fail(SW_ERR_ARGUMENT, "%s: size %d is not from 1 to %d", name, size,
                       SW_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return sw_fail(SW_ERR_ARGUMENT, "%s: rank %d is not from 0 to %d", name, rank, size - 1);
    return SW_OK;
}

/* On failure it ends the communicator, once peers have been sent the same error. */
static sw_status attach_gpu(sw_comm *comm, const sw_init_context *init)
{
    char message[SW_MESSAGE_SIZE];

    if (!init->with_gpu && init->without_gpu >= 0) {
        sw_set_error("rank %d has no GPU", sw_job_rank(&comm->group.fabric, init->without_gpu));
        return SW_OK;
    }
    sw_comm_set_interrupt(comm, init->options.cancelled, init->options.context);
    sw_status status =
        sw_comm_attach_gpu(comm, &(sw_gpu_options){ sizeof(sw_gpu_options), init->gpu_context });
    sw_comm_set_interrupt(comm, NULL, NULL);
    if (!status || (!init->with_gpu && !sw_fabric_failed(&comm->group.fabric)))
        return SW_OK;
    snprintf(message, sizeof message, "%s", sw_last_error());
    sw_comm_destroy(comm);
    return sw_fail(status, "%s%.700s",
                   init->with_gpu ? "the new communicator inherits GPUs, but " : "", message);
}

static sw_status name_group(const sw_init_context *init, sw_status status)
{
    char group[SW_GROUP_NAME_SIZE];

    sw_group_name_copy(group, init->options.name);
    return group[0] ? sw_fail(status, "in the init of group %s: %s", group, sw_last_error())
                    : status;
}

static sw_status check_job_ranks(const int *job_ranks, int size)
{
    for (int rank = 0; job_ranks && rank < size; rank++)
        if (job_ranks[rank] < 0)
            return sw_fail(SW_ERR_ARGUMENT, "sw_comm_options.job_ranks[%d] is %d, not a rank", rank,
                           job_ranks[rank]);
    return SW_OK;
}

sw_status sw_comm_join(sw_comm **joined, const sw_unique_id *id, int rank, int size,
                       sw_init_context *init)
{
    const sw_settings *settings = &init->settings;
    sw_simd best = sw_simd_best();
    sw_status status = check_job_ranks(init->options.job_ranks, size);

    if (!status && settings->report_calls)
        status = sw_report_calls(init->options.job_ranks ? init->options.job_ranks[rank]
                                 : init->job_rank >= 0   ? init->job_rank
                                                         : rank);
    if (status)
        return status;
    sw_comm *comm = calloc(1, sizeof *comm);
    if (!comm)
        return sw_fail_memory("a communicator");
    atomic_init(&comm->group.references, 1);
    comm->group.ops = &sw_comm_group_ops;
    comm->group.served = sw_served_take();
    comm->group.settings = *settings;
    sw_address_pin(&comm->group.settings);
    comm->group.settings.simd = settings->simd < best ? settings->simd : best;
    comm->group.fabric.progress.poll = sw_comm_progress;
    comm->group.fabric.progress.lingers = sw_comm_lingers;
    status = sw_fabric_init(&comm->group.fabric, rank, size, settings->timeout_ns);
    if (status) {
        sw_fabric_close(&comm->group.fabric);
        sw_group_release(&comm->group);
        return status;
    }
    if ((status = sw_comm_connect(comm, id, init)) ||
        (status = sw_engine_add(&comm->group.fabric.progress))) {
        sw_comm_end(comm, SW_ABORTED);
        return name_group(init, status);
    }
    sw_log(SW_LOG_INFO, "rank %d of %d has started; %d node(s), %s kernels, slots of %zu KiB", rank,
           size, comm->group.topology.node_count, sw_simd_names[comm->group.settings.simd],
           (size_t)comm->group.topology.slot_size >> 10);
    if ((init->with_gpu || init->tries_gpu) && (status = attach_gpu(comm, init)))
        return status;
    *joined = comm;
    return SW_OK;
}

sw_status sw_unique_id_create(sw_unique_id *id)
{
    sw_settings settings;

    if (!id)
        return sw_fail(SW_ERR_ARGUMENT, "sw_unique_id_create: id is NULL");
    sw_status status = sw_settings_load(&settings);
    return status ? status : sw_rendezvous_create_id(&settings, id);
}

sw_status sw_comm_init(sw_comm **comm, const sw_unique_id *id, int rank, int size,
                       const sw_comm_options *options)
{
    sw_init_context init = { 0 };
    sw_status status = begin(__func__, comm, &init, options);

    if (status || (status = check_place(__func__, rank, size)))
        return status;
    if (!id)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_init: id is NULL");
    return sw_comm_join(comm, id, rank, size, &init);
}

sw_status sw_comm_init_from_env(sw_comm **comm, const sw_comm_options *options)
{
    sw_init_context init = { 0 };
    sw_unique_id id;
    int rank, size;
    sw_status status = begin(__func__, comm, &init, options);

    if (status || (status = sw_rendezvous_from_launcher(&init.settings, &id, &rank, &size)) ||
        (status = check_place(__func__, rank, size)))
        return status;
    return sw_comm_join(comm, &id, rank, size, &init);
}

sw_status sw_create_private_id(const sw_settings *settings, sw_unique_id *id)
{
    sw_settings ours = *settings;

    ours.comm_id[0] = '\0';
    return sw_rendezvous_create_id(&ours, id);
}

/* What each rank gives the caller's all-gather. */
typedef struct {
    int32_t status;
    union {
        sw_unique_id id; /* from rank 0 */
        char message[252];
    };
} contribution;

static sw_status share_id(sw_all_gather_fn all_gather, void *context, int size, contribution *mine)
{
    contribution *all = calloc((size_t)size, sizeof *all);
    sw_status status = SW_OK;

    if (!all)
        return sw_fail_memory("the ranks' ids");
    int result = all_gather(context, mine, all, sizeof *mine);
    if (result)
        status = sw_fail(SW_ERR_SYSTEM, "the all_gather callback failed with %d", result);
    for (int rank = 0; rank < size && !status; rank++)
        if (all[rank].status)
            status = sw_fail(all[rank].status, "on rank %d: %.251s", rank, all[rank].message);
    *mine = all[0];
    free(all);
    return status;
}

sw_status sw_comm_init_from_callback(sw_comm **comm, int rank, int size,
                                     sw_all_gather_fn all_gather, void *context,
                                     const sw_comm_options *options)
{
    contribution mine = { 0 };
    sw_init_context init = { 0 };
    sw_status status = check_place(__func__, rank, size);

    if (comm)
        *comm = NULL;
    if (status)
        return status;
    if (!comm || !all_gather)
        return sw_fail(SW_ERR_ARGUMENT, "%s: %s is NULL", __func__,
                       comm ? "the all_gather callback" : "comm");
    /* A rank with a bad setting still takes part, or the others would hang in the callback. */
    status = begin(__func__, comm, &init, options);
    if (!status && rank == 0)
        status = sw_create_private_id(&init.settings, &mine.id);
    if (status)
        snprintf(mine.message, sizeof mine.message, "%.251s", sw_last_error());
    mine.status = (int32_t)status;
    status = share_id(all_gather, context, size, &mine);
    return status ? status : sw_comm_join(comm, &mine.id, rank, size, &init);
}
