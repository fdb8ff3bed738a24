/* The ways to make a communicator. */
#include "comm/comm.h"

#include "base/clock.h"
#include "bootstrap/meeting.h"

#include <stdio.h>
#include <stdlib.h>

static sw_status apply_options(sw_settings *settings, const sw_comm_options *options)
{
    sw_comm_options ours;
    sw_status status = sw_read_options(&ours, sizeof ours, options, "sw_comm_options");

    if (!status && ours.timeout_ms)
        settings->timeout_ns =
            ours.timeout_ms < INT64_MAX / SW_MS ? ours.timeout_ms * SW_MS : INT64_MAX;
    if (!status && ours.algorithm)
        status = sw_settings_set(settings, "SW_ALGO", ours.algorithm);
    return status ? status : sw_select_check(settings->algo, settings->reproducible);
}

static sw_status begin(const char *name, sw_comm **comm, sw_settings *settings,
                       const sw_comm_options *options)
{
    if (!comm)
        return sw_fail(SW_ERR_ARGUMENT, "%s: comm is NULL", name);
    *comm = NULL;
    sw_status status = sw_settings_load(settings);
    return status ? status : apply_options(settings, options);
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

static sw_status join(sw_comm **joined, const sw_unique_id *id, int rank, int size,
                      const sw_settings *settings)
{
    sw_comm *comm = calloc(1, sizeof *comm);
    sw_simd best = sw_simd_best();

    if (!comm)
        return sw_fail_memory("a communicator");
    atomic_init(&comm->references, 1);
    comm->settings = *settings;
    comm->settings.simd = settings->simd < best ? settings->simd : best;
    comm->fabric.site.drive = sw_comm_drive;
    sw_status status = sw_fabric_init(&comm->fabric, rank, size, settings->timeout_ns);
    if (status || (status = sw_comm_connect(comm, id)) ||
        (status = sw_engine_add(&comm->fabric.site))) {
        sw_comm_dismantle(comm);
        sw_comm_release(comm);
        return status;
    }
    sw_log(SW_LOG_INFO, "rank %d of %d has started; %d node(s), %s kernels, slots of %zu KiB", rank,
           size, comm->topology.node_count, sw_simd_names[comm->settings.simd],
           (size_t)comm->topology.slot_size >> 10);
    *joined = comm;
    return SW_OK;
}

sw_status sw_unique_id_create(sw_unique_id *id)
{
    sw_settings settings;

    if (!id)
        return sw_fail(SW_ERR_ARGUMENT, "sw_unique_id_create: id is NULL");
    sw_status status = sw_settings_load(&settings);
    return status ? status : sw_meeting_create_id(&settings, id);
}

sw_status sw_comm_init(sw_comm **comm, const sw_unique_id *id, int rank, int size,
                       const sw_comm_options *options)
{
    sw_settings settings;
    sw_status status = begin(__func__, comm, &settings, options);

    if (status || (status = check_place(__func__, rank, size)))
        return status;
    if (!id)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_init: id is NULL");
    return join(comm, id, rank, size, &settings);
}

sw_status sw_comm_init_from_env(sw_comm **comm, const sw_comm_options *options)
{
    sw_settings settings;
    sw_unique_id id;
    int rank, size;
    sw_status status = begin(__func__, comm, &settings, options);

    if (status || (status = sw_meeting_from_launcher(&settings, &id, &rank, &size)) ||
        (status = check_place(__func__, rank, size)))
        return status;
    return join(comm, &id, rank, size, &settings);
}

/* An id that only ranks who are handed it can know, whatever SW_COMM_ID says. */
static sw_status create_private_id(sw_settings *settings, sw_unique_id *id)
{
    settings->comm_id[0] = '\0';
    return sw_meeting_create_id(settings, id);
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
    sw_settings settings;
    sw_status status = check_place(__func__, rank, size);

    if (comm)
        *comm = NULL;
    if (status)
        return status;
    if (!comm || !all_gather)
        return sw_fail(SW_ERR_ARGUMENT, "%s: %s is NULL", __func__,
                       comm ? "the all_gather callback" : "comm");
    /* A rank with a bad setting still takes part, or the others would hang in the callback. */
    status = begin(__func__, comm, &settings, options);
    if (!status && rank == 0)
        status = create_private_id(&settings, &mine.id);
    if (status)
        snprintf(mine.message, sizeof mine.message, "%.251s", sw_last_error());
    mine.status = (int32_t)status;
    status = share_id(all_gather, context, size, &mine);
    return status ? status : join(comm, &mine.id, rank, size, &settings);
}

typedef struct {
    int32_t color, key;
} membership;

/* This rank's place among those of its color, and the old rank that comes first among them. */
static void find_place(const membership *members, int count, int own, int *rank, int *size,
                       int *leader)
{
    *rank = *size = 0;
    *leader = own;
    for (int other = count; other--;) {
        if (members[other].color != members[own].color)
            continue;
        ++*size;
        *rank += members[other].key < members[own].key ||
                 (members[other].key == members[own].key && other < own);
        *leader = other;
    }
}

static sw_status split(sw_comm *parent, membership own, sw_settings *settings, sw_comm **child)
{
    int n = parent->fabric.size, rank, size, leader;
    membership *members = malloc((size_t)n * sizeof *members);
    sw_unique_id id = { 0 }, *ids = malloc((size_t)n * sizeof *ids);
    sw_status status = members && ids ? SW_OK : sw_fail_memory("a split");

    status = sw_comm_agree(parent, status, &own, members, sizeof own);
    if (!status && members && ids) {
        find_place(members, n, parent->fabric.rank, &rank, &size, &leader);
        if (own.color != SW_NO_COLOR && leader == parent->fabric.rank)
            status = create_private_id(settings, &id);
        status = sw_comm_agree(parent, status, &id, ids, sizeof id);
        if (!status && own.color != SW_NO_COLOR)
            status = join(child, &ids[leader], rank, size, settings);
    }
    free(members);
    free(ids);
    return status;
}

sw_status sw_comm_split(sw_comm *parent, int color, int key, sw_comm **child,
                        const sw_comm_options *options)
{
    if (child)
        *child = NULL;
    if (!parent || !child)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_split: %s is NULL", parent ? "child" : "parent");
    if (color < 0 && color != SW_NO_COLOR)
        return sw_fail(SW_ERR_ARGUMENT, "sw_comm_split: color %d is negative but not SW_NO_COLOR",
                       color);
    sw_settings settings = parent->settings;
    sw_status status = apply_options(&settings, options);
    if (status)
        return status;
    sw_comm_retain(parent);
    status = split(parent, (membership){ color, key }, &settings, child);
    sw_comm_release(parent);
    return status;
}
