/* A communicator's properties, and the addresses of peers' windows for the host and for kernels. */
#include "lsa.h"

#include "group.h"

#include <stdlib.h>
#include <string.h>

/* NCCL 2.32's layout. Releases from 2.28 on have the same fields up to `stride_4g`. */
typedef struct {
    void *host;
    char *flat_base; /* of the team's first rank */
    int lsa_rank, world_rank;
    uint32_t stride_4g, multicast_offset_4k, gin_offset_4k, flags;
    void *gin_windows[5];
    int segment_count, cft_rank;
    uint32_t endpoint;
    const int *peer_offsets_4g; /* by rank, from `flat_base`; INT_MIN outside the team */
    int offsets[];              /* ours, for that to point to */
} device_window;

static int gcd(int a, int b)
{
    while (b) {
        int rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* Teams are runs of consecutive ranks, all of one size, and each within a domain. */
static ncclTeam_t lsa_team(const sw_comm *native)
{
    int size = sw_comm_size(native);

    for (int rank = 1, ranks = size; rank < ranks; rank++)
        if (sw_comm_gpu(native) < 0 ||
            sw_comm_gpu_domain(native, rank) != sw_comm_gpu_domain(native, rank - 1))
            size = gcd(size, rank);
    return (ncclTeam_t){ size, sw_comm_rank(native) % size, 1 };
}

static sw_status describe(sw_comm *native, const shim_gpu *gpu, sw_window *window, int flags,
                          void **described)
{
    int rank = sw_comm_rank(native), ranks = sw_comm_size(native);
    size_t size = sizeof(device_window) + (size_t)ranks * sizeof(int);
    ncclTeam_t team = lsa_team(native);
    sw_flat_window flat = { sizeof flat, rank - team.rank, team.nRanks, size };
    sw_status status = sw_window_map_flat(window, &flat);
    device_window *made = status ? NULL : malloc(size);

    if (!made)
        return status ? status : SW_ERR_SYSTEM;
    *made = (device_window){ .flat_base = flat.base,
                             .lsa_rank = team.rank,
                             .world_rank = rank,
                             .stride_4g = (uint32_t)(flat.stride >> 32),
                             .flags = (uint32_t)flags,
                             .segment_count = 1,
                             .endpoint = UINT32_MAX };
    made->peer_offsets_4g = (const int *)((char *)flat.scratch + offsetof(device_window, offsets));
    for (int peer = 0, place = -flat.first; peer < ranks; peer++, place++)
        made->offsets[peer] =
            place >= 0 && place < flat.count ? place * (int)made->stride_4g : INT_MIN;
    if (shim_gpu_write("ncclCommWindowRegister", gpu, flat.scratch, made, size) != ncclSuccess)
        status = SW_ERR_SYSTEM;
    free(made);
    *described = flat.scratch;
    return status;
}

/* No rank goes on to launch a kernel that waits while another, perhaps on its GPU, still maps. */
sw_status shim_lsa_describe(sw_comm *native, const shim_gpu *gpu, sw_window *window, int flags,
                            void **described)
{
    sw_status status = describe(native, gpu, window, flags, described);

    if (status) {
        sw_comm_revoke(native);
        return status;
    }
    return sw_barrier(native, NULL);
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm_handle, ncclCommProperties_t *props)
{
    SHIM_FIND(comm, comm_handle);

    if (!props)
        return shim_null(__func__, "props");
    if (props->magic != NCCL_API_MAGIC || props->size < offsetof(ncclCommProperties_t, ginType))
        return shim_fail(ncclInvalidUsage, __func__,
                         "props must start as NCCL_COMM_PROPERTIES_INITIALIZER");
    ncclResult_t result = shim_pin_started(__func__, comm);
    if (result != ncclSuccess)
        return result;
    int ranks = sw_comm_size(comm->native);
    ncclCommProperties_t known = { .size = props->size,
                                   .magic = props->magic,
                                   .version = props->version,
                                   .rank = sw_comm_rank(comm->native),
                                   .nRanks = ranks,
                                   .cudaDev = comm->gpu.device,
                                   .nvmlDev = -1,
                                   .nLsaTeams = ranks / lsa_team(comm->native).nRanks,
                                   .hostRmaSupport = true };
    shim_comm_unpin(comm);
    /* All later fields are about the device API, and zero says that there is none. */
    memset(props, 0, known.size);
    memcpy(props, &known, known.size < sizeof known ? known.size : sizeof known);
    return ncclSuccess;
}
TWIN(ncclCommQueryProperties);

static ncclTeam_t team_of(const char *caller, ncclComm_t comm_handle, bool world)
{
    SHIM_FIND(comm, comm_handle);

    if (shim_pin_started(caller, comm) != ncclSuccess)
        return (ncclTeam_t){ .rank = -1 };
    ncclTeam_t team =
        world ? (ncclTeam_t){ sw_comm_size(comm->native), sw_comm_rank(comm->native), 1 }
              : lsa_team(comm->native);
    shim_comm_unpin(comm);
    return team;
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
    return team_of(__func__, comm, true);
}
TWIN(ncclTeamWorld);

ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
    return team_of(__func__, comm, false);
}
TWIN(ncclTeamLsa);

typedef enum { BY_RANK, BY_LSA_RANK, MULTIMEM } pointer_kind;

typedef struct {
    const char *caller;
    pointer_kind kind;
    size_t offset;
    int rank;
    void **pointer;
} pointer_query;

static ncclResult_t find_pointer(const sw_comm *native, const shim_window *window,
                                 const pointer_query *query)
{
    ncclTeam_t team = lsa_team(native);
    int own = sw_comm_rank(native), peer = query->kind == MULTIMEM ? own : query->rank;
    int limit = query->kind == BY_LSA_RANK ? team.nRanks : sw_comm_size(native);

    if (peer < 0 || peer >= limit)
        return shim_invalid(query->caller, "rank %d is not from 0 to %d", peer, limit - 1);
    if (query->kind == BY_LSA_RANK)
        peer += own - team.rank;
    size_t size = sw_window_size(window->native, peer);
    if (query->offset >= size)
        return shim_invalid(query->caller, "offset %zu is beyond the %zu bytes of rank %d",
                            query->offset, size, peer);
    char *base = query->kind == MULTIMEM ? sw_window_multicast_pointer(window->native)
                                         : sw_window_pointer(window->native, peer);
    /* A multicast address spans the domain, which may hold several teams. */
    for (int rank = 0; query->kind == MULTIMEM && rank < limit; rank++)
        if (rank / team.nRanks != own / team.nRanks &&
            sw_comm_gpu_domain(native, rank) == sw_comm_gpu_domain(native, own))
            base = NULL;
    *query->pointer = base ? base + query->offset : NULL;
    return ncclSuccess;
}

/* These calls name no communicator, so every one is searched. */
static ncclResult_t get_pointer(ncclWindow_t win, const pointer_query *query)
{
    if (!query->pointer)
        return shim_null(query->caller, "outPtr");
    for (unsigned i = 0, count = shim_table_extent(); i < count; i++) {
        SHIM_FIND(comm, shim_table[i].handle);

        if (!comm || comm->state & (SHIM_STARTING | SHIM_FAILED) || !shim_comm_pin(comm))
            continue;
        const shim_window *window =
            shim_windows_find(&comm->windows, shim_windows_number(&comm->windows, win));
        ncclResult_t result = window ? find_pointer(comm->native, window, query) : ncclSuccess;
        shim_comm_unpin(comm);
        if (window)
            return result;
    }
    return shim_invalid(query->caller,
                        "%p is not a window that peers can reach: it must be registered, as device "
                        "memory on every rank or as ordinary host memory on every rank",
                        (void *)win);
}

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **outPtr)
{
    return get_pointer(window, &(pointer_query){ __func__, BY_RANK, offset, peer, outPtr });
}
TWIN(ncclGetPeerDevicePointer);

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank, void **outPtr)
{
    return get_pointer(window, &(pointer_query){ __func__, BY_LSA_RANK, offset, lsaRank, outPtr });
}
TWIN(ncclGetLsaDevicePointer);

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **outPtr)
{
    return get_pointer(window, &(pointer_query){ __func__, MULTIMEM, offset, 0, outPtr });
}
TWIN(ncclGetLsaMultimemDevicePointer);
