/* The entry points that start communicators. */
#include "config.h"
#include "gpu.h"
#include "group.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(sw_unique_id), "an id passes through unchanged");

ncclResult_t ncclGetVersion(int *version)
{
    if (!version)
        return shim_null(__func__, "version");
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}
TWIN(ncclGetVersion);

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    sw_unique_id id;

    if (!uniqueId)
        return shim_null(__func__, "uniqueId");
    ncclResult_t result = shim_result(__func__, sw_unique_id_create(&id));
    if (result == ncclSuccess)
        memcpy(uniqueId, &id, sizeof id);
    return result;
}
TWIN(ncclGetUniqueId);

/* Submit the setups and hand out their communicators, or free them all. As in NCCL, a caller in a
 * group has its handles at once. */
static ncclResult_t submit(shim_setup *setups, int count, ncclComm_t *comms)
{
    ncclResult_t result = ncclSuccess;

    for (int i = 0; i < count && result == ncclSuccess; i++)
        if (!setups[i].comm && setups[i].color != NCCL_SPLIT_NOCOLOR)
            result = shim_no_memory(setups[i].caller);
    if (result == ncclSuccess)
        result = shim_group_submit_setups(setups, (size_t)count);
    for (int i = 0; i < count; i++) {
        if (result != ncclSuccess)
            shim_comm_discard(setups[i].comm);
        comms[i] = result == ncclSuccess ? setups[i].comm : NULL;
    }
    return result;
}

static ncclResult_t check_rank_count(const char *caller, const char *name, int count)
{
    if (count < 1 || count > SW_MAX_RANKS)
        return shim_invalid(caller, "%s is %d; it must be from 1 to %d", name, count, SW_MAX_RANKS);
    return ncclSuccess;
}

static ncclResult_t init_rank(const char *caller, ncclComm_t *comm, int size, int rank,
                              const ncclUniqueId *ids, int id_count, const ncclConfig_t *config)
{
    shim_setup setup = { .caller = caller, .rank = rank, .size = size };
    ncclResult_t result;

    if (!comm)
        return shim_null(caller, "comm");
    *comm = NULL;
    if ((result = check_rank_count(caller, "nranks", size)) != ncclSuccess ||
        (result = shim_check_comm_config(caller, config)) != ncclSuccess)
        return result;
    if (rank < 0 || rank >= size)
        return shim_invalid(caller, "rank %d is not from 0 to %d", rank, size - 1);
    if (!ids)
        return shim_null(caller, "commIds");
    if (id_count < 1 || id_count > size)
        return shim_invalid(caller, "nId is %d; it must be from 1 to nranks (%d)", id_count, size);
    memcpy(&setup.id, ids, sizeof setup.id);
    setup.comm = shim_comm_create(shim_gpu_current_device());
    return submit(&setup, 1, comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return shim_group_note(init_rank(__func__, comm, nranks, rank, &commId, 1, NULL));
}
TWIN(ncclCommInitRank);

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    return shim_group_note(init_rank(__func__, comm, nranks, rank, &commId, 1, config));
}
TWIN(ncclCommInitRankConfig);

ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config)
{
    return shim_group_note(init_rank(__func__, newcomm, nranks, myrank, commIds, nId, config));
}
TWIN(ncclCommInitRankScalable);

static ncclResult_t init_all(const char *caller, ncclComm_t *comms, int size, const int *devices)
{
    ncclResult_t result =
        comms ? check_rank_count(caller, "ndev", size) : shim_null(caller, "comm");
    sw_unique_id id;

    if (result != ncclSuccess)
        return result;
    for (int i = 0; devices && i < size; i++)
        if (devices[i] < 0)
            return shim_invalid(caller, "devlist[%d] is %d, which is not a device", i, devices[i]);
    if ((result = shim_result(caller, sw_unique_id_create(&id))) != ncclSuccess)
        return result;
    shim_setup *setups = calloc((size_t)size, sizeof *setups);
    if (!setups)
        return shim_no_memory(caller);
    for (int i = 0; i < size; i++) {
        setups[i] = (shim_setup){ .caller = caller, .rank = i, .size = size, .id = id };
        setups[i].comm = shim_comm_create(devices ? devices[i] : i);
    }
    result = submit(setups, size, comms);
    free(setups);
    return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist)
{
    return shim_group_note(init_all(__func__, comm, ndev, devlist));
}
TWIN(ncclCommInitAll);

static ncclResult_t split(shim_setup *setup, ncclComm_t *child, const ncclConfig_t *config)
{
    const char *caller = setup->caller;
    ncclResult_t result;

    if (!child)
        return shim_null(caller, "newcomm");
    *child = NULL;
    if ((result = shim_require_ready(caller, setup->parent)) != ncclSuccess ||
        (result = shim_check_comm_config(caller, config)) != ncclSuccess)
        return result;
    if (setup->color < NCCL_SPLIT_NOCOLOR)
        return shim_invalid(caller, "color is %d; it must be 0 or more, or NCCL_SPLIT_NOCOLOR",
                            setup->color);
    if (setup->color != NCCL_SPLIT_NOCOLOR)
        setup->comm = shim_comm_create(setup->parent->device);
    return submit(setup, 1, child);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    shim_setup setup = { .caller = __func__, .parent = comm, .color = color, .key = key };

    return shim_group_note(split(&setup, newcomm, config));
}
TWIN(ncclCommSplit);
