/* The entry points that start communicators without a parent. */
#include "init.h"

#include "end.h"
#include "group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(sw_unique_id), "an id passes through unchanged");

ncclResult_t ncclGetVersion(int *version)
{
    if (!version)
        return shim_null(__func__, "version");
    *version = NCCL_VERSION(2, 32, 3);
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

/* A watchdog thread may be polling the caller's variable. The release store publishes the
 * communicator to it. */
static void hand_out(ncclComm_t *variable, shim_comm *comm)
{
    __atomic_store_n(variable, comm ? comm->handle : NULL, __ATOMIC_RELEASE);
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

/* A communicator on `device`, or on the current one if that is negative. A program that has only
 * host buffers must not fail for want of a GPU, so `why` there is none is kept for later. */
static shim_comm *create_on(int device, bool usable, const char *why, const shim_config *config)
{
    shim_gpu gpu = { device < 0 ? 0 : device };

    if (usable && (device < 0 ? shim_gpu_current("init", &gpu)
                              : shim_gpu_primary("init", device, &gpu)) != ncclSuccess)
        why = ncclGetLastError(NULL);
    shim_comm *comm = shim_comm_create(&gpu, config);
    if (comm)
        snprintf(comm->message, sizeof comm->message, "%s", why);
    return comm;
}

ncclResult_t shim_init_rank(const char *caller, ncclComm_t *comm, int size, int rank,
                            const ncclUniqueId *ids, int id_count, const ncclConfig_t *config)
{
    shim_setup setup = { .caller = caller, .rank = rank, .size = size };
    shim_config ours = SHIM_DEFAULT_CONFIG;
    char why[SHIM_MESSAGE_SIZE] = "";
    ncclResult_t result;

    if (!comm)
        return shim_null(caller, "comm");
    hand_out(comm, NULL);
    if ((result = shim_check_rank_count(caller, "nranks", size)) != ncclSuccess ||
        (result = shim_read_comm_config(caller, config, &ours)) != ncclSuccess)
        return result;
    if (rank < 0 || rank >= size)
        return shim_invalid(caller, "rank %d is not from 0 to %d", rank, size - 1);
    if (!ids)
        return shim_null(caller, "commIds");
    if (id_count < 1 || id_count > size)
        return shim_invalid(caller, "nId is %d; it must be from 1 to nranks (%d)", id_count, size);
    memcpy(&setup.id, ids, sizeof setup.id);
    setup.blocking = ours.blocking;
    setup.comm = create_on(-1, shim_gpu_count(why) > 0, why, &ours);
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

/* Without a GPU, device numbers name nothing, so any that is not negative passes. */
static ncclResult_t check_devices(const char *caller, const int *devices, int size, int gpu_count)
{
    for (int i = 0; devices && i < size; i++)
        if (devices[i] < 0 || (gpu_count > 0 && devices[i] >= gpu_count))
            return shim_invalid(caller, "devlist[%d] is %d, which is not a device", i, devices[i]);
    return ncclSuccess;
}

static ncclResult_t init_all(const char *caller, ncclComm_t *comms, int size, const int *devices)
{
    ncclResult_t result =
        comms ? shim_check_rank_count(caller, "ndev", size) : shim_null(caller, "comm");
    sw_unique_id id;
    shim_config config = SHIM_DEFAULT_CONFIG;
    char why[SHIM_MESSAGE_SIZE] = "";

    if (result != ncclSuccess ||
        (result = shim_read_comm_config(caller, NULL, &config)) != ncclSuccess)
        return result;
    int gpu_count = shim_gpu_count(why);
    bool usable = gpu_count >= (devices ? 1 : size);
    if (gpu_count > 0 && !usable)
        snprintf(why, sizeof why, "%s asked for %d, and there are %d", caller, size, gpu_count);
    if ((result = check_devices(caller, devices, size, gpu_count)) != ncclSuccess ||
        (result = shim_result(caller, sw_unique_id_create(&id))) != ncclSuccess)
        return result;
    shim_setup *setups = calloc((size_t)size, sizeof *setups);
    if (!setups)
        return shim_no_memory(caller);
    for (int i = 0; i < size; i++) {
        setups[i] = (shim_setup){
            .caller = caller, .rank = i, .size = size, .id = id, .blocking = config.blocking
        };
        setups[i].comm = create_on(devices ? devices[i] : i, usable, why, &config);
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
