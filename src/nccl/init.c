/* The entry points that start communicators without a parent. */
#include "init.h"

#include "config.h"
#include "end.h"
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

/* A watchdog may be reading the caller's variable. Release lets it use what it finds. */
static void hand_out(ncclComm_t *variable, ncclComm_t comm)
{
    __atomic_store_n(variable, comm, __ATOMIC_RELEASE);
}

ncclResult_t shim_submit_setups(shim_setup *setups, int count, ncclComm_t *comms)
{
    ncclResult_t result = ncclSuccess;

    for (int i = 0; i < count; i++) {
        if (!setups[i].comm && setups[i].color != NCCL_SPLIT_NOCOLOR)
            result = shim_no_memory(setups[i].caller);
        shim_comm_retain(setups[i].comm);
        shim_setup_hold(&setups[i]);
        hand_out(&comms[i], setups[i].comm);
    }
    if (result == ncclSuccess)
        result = shim_group_submit_setups(setups, (size_t)count);
    else
        shim_setups_fail(setups, (size_t)count, result);
    for (int i = 0; i < count; i++) {
        if (result == ncclSuccess || result == ncclInProgress) {
            shim_comm_release(setups[i].comm);
        } else {
            hand_out(&comms[i], NULL);
            shim_comm_withdraw(setups[i].comm);
        }
    }
    return result;
}

ncclResult_t shim_check_rank_count(const char *caller, const char *name, int count)
{
    if (count < 1 || count > SW_MAX_RANKS)
        return shim_invalid(caller, "%s is %d; it must be from 1 to %d", name, count, SW_MAX_RANKS);
    return ncclSuccess;
}

ncclResult_t shim_init_rank(const char *caller, ncclComm_t *comm, int size, int rank,
                            const ncclUniqueId *ids, int id_count, const ncclConfig_t *config)
{
    shim_setup setup = { .caller = caller, .rank = rank, .size = size, .blocking = true };
    ncclResult_t result;

    if (!comm)
        return shim_null(caller, "comm");
    hand_out(comm, NULL);
    if ((result = shim_check_rank_count(caller, "nranks", size)) != ncclSuccess ||
        (result = shim_read_comm_config(caller, config, &setup.blocking)) != ncclSuccess)
        return result;
    if (rank < 0 || rank >= size)
        return shim_invalid(caller, "rank %d is not from 0 to %d", rank, size - 1);
    if (!ids)
        return shim_null(caller, "commIds");
    if (id_count < 1 || id_count > size)
        return shim_invalid(caller, "nId is %d; it must be from 1 to nranks (%d)", id_count, size);
    memcpy(&setup.id, ids, sizeof setup.id);
    setup.comm = shim_comm_create(shim_gpu_current_device(), setup.blocking);
    return shim_submit_setups(&setup, 1, comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return shim_group_note(shim_init_rank(__func__, comm, nranks, rank, &commId, 1, NULL));
}
TWIN(ncclCommInitRank);

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    return shim_group_note(shim_init_rank(__func__, comm, nranks, rank, &commId, 1, config));
}
TWIN(ncclCommInitRankConfig);

ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config)
{
    return shim_group_note(shim_init_rank(__func__, newcomm, nranks, myrank, commIds, nId, config));
}
TWIN(ncclCommInitRankScalable);

static ncclResult_t init_all(const char *caller, ncclComm_t *comms, int size, const int *devices)
{
    ncclResult_t result =
        comms ? shim_check_rank_count(caller, "ndev", size) : shim_null(caller, "comm");
    sw_unique_id id;
    bool blocking = true;

    if (result != ncclSuccess ||
        (result = shim_read_comm_config(caller, NULL, &blocking)) != ncclSuccess)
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
        setups[i] = (shim_setup){
            .caller = caller, .rank = i, .size = size, .id = id, .blocking = blocking
        };
        setups[i].comm = shim_comm_create(devices ? devices[i] : i, blocking);
    }
    result = shim_submit_setups(setups, size, comms);
    free(setups);
    return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist)
{
    return shim_group_note(init_all(__func__, comm, ndev, devlist));
}
TWIN(ncclCommInitAll);
