/* Kinds of memory, and the three ways in which processes share device memory. */
#include "fixture.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { COUNT = 1000, MAX_RANKS = 8 };

static int mailboxes[MAX_RANKS][2];

static void pointers_are_told_apart(int rank)
{
    CUdeviceptr device = new_zeros(100), base;
    unsigned type = 9;
    size_t size;
    CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                    CU_POINTER_ATTRIBUTE_RANGE_SIZE };
    void *answers[] = { &type, &base, &size };

    CU(cuPointerGetAttributes(3, asked, answers, (uintptr_t)&size));
    CHECK_EQ(type, 0);
    REFUSED(cuPointerGetAttribute(&type, asked[0], (uintptr_t)&size), INVALID_VALUE);
    CU(cuPointerGetAttributes(3, asked, answers, device + 99));
    CHECK(type == CU_MEMORYTYPE_DEVICE && base == device && size == 100);
    CU(cuPointerGetAttribute(&type, asked[0], (uintptr_t)new_pinned_zeros(8)));
    CHECK_EQ(type, CU_MEMORYTYPE_HOST);
    REFUSED(cuMemcpyHtoD(device + 96, &base, 8), INVALID_VALUE);
    REFUSED(cuMemFree(device + 4), INVALID_VALUE);
    CU(cuMemFree(device));
    REFUSED(cuMemFree(device), INVALID_VALUE);
}

static void memory_runs_out_and_starts_dirty(int rank)
{
    CUdeviceptr address;

    CU(cuMemAlloc(&address, 3 << 20));
    CHECK_EQ(count_wrong(address, COUNT, 0, 0), COUNT);
    REFUSED(cuMemAlloc(&(CUdeviceptr){ 0 }, 2 << 20), OUT_OF_MEMORY);
    CU(cuMemFree(address));
    CU(cuMemAlloc(&address, 4 << 20));
}

static void a_forked_child_has_no_cuda(int rank)
{
    int status;
    pid_t child = fork();

    if (child == 0)
        _exit(cuInit(0));
    CHECK_EQ(waitpid(child, &status, 0), child);
    REFUSED(WEXITSTATUS(status), NOT_INITIALIZED);
}

/* Each rank's kernel writes into the next rank's memory, where a kernel waits for it. */
static void pass_round_the_ring(int rank, CUdeviceptr mine, CUdeviceptr next)
{
    CUdeviceptr out = new_zeros(4 * COUNT);
    CUstream waiting = new_stream();

    for (uint32_t round = 1; round <= 20; round++) {
        CU(launch("consume", 2, 128, waiting, (arguments){ mine + 8, out, mine, COUNT, round }));
        CU(launch("produce", 1, 128, NULL, (arguments){ 0, next + 8, next, COUNT, round }));
        CU(cuCtxSynchronize());
        CHECK_EQ(count_wrong(out, COUNT, round, 1), 0);
        job_barrier();
    }
}

static void legacy_ipc_joins_processes(int rank)
{
    CUdeviceptr mine = new_zeros(8 + 4 * COUNT), next;
    CUipcMemHandle handle, all[MAX_RANKS];

    CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    CU(cuIpcGetMemHandle(&handle, mine));
    CHECK(cuIpcOpenMemHandle(&next, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) != CUDA_SUCCESS);
    job_all_gather(&handle, all, sizeof handle);
    CU(cuIpcOpenMemHandle(&next, all[(rank + 1) % job_size()], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    pass_round_the_ring(rank, mine, next);
    CU(cuIpcCloseMemHandle(next));
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
}

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} control;

static struct msghdr message_with(control *c)
{
    static char byte;
    static struct iovec data = { &byte, 1 };

    c->header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
    return (struct msghdr){
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = c, .msg_controllen = sizeof *c
    };
}

static void send_handle(int to, CUmemGenericAllocationHandle handle)
{
    control c = { 0 };
    struct msghdr message = message_with(&c);

    CU(cuMemExportToShareableHandle(CMSG_DATA(&c.header), handle,
                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    CHECK_EQ(sendmsg(mailboxes[to][0], &message, 0), 1);
}

static CUmemGenericAllocationHandle receive_handle(int rank)
{
    CUmemGenericAllocationHandle handle;
    control c = { 0 };
    struct msghdr message = message_with(&c);
    int fd;

    CHECK_EQ(recvmsg(mailboxes[rank][1], &message, 0), 1);
    memcpy(&fd, CMSG_DATA(&c.header), sizeof fd);
    CU(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    close(fd);
    return handle;
}

static CUdeviceptr new_shareable(int device, CUmemGenericAllocationHandle *handle)
{
    CUmemAllocationProp properties = { CU_MEM_ALLOCATION_TYPE_PINNED,
                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                       { CU_MEM_LOCATION_TYPE_DEVICE, device } };

    REFUSED(cuMemCreate(handle, GRANULE / 2, &properties, 0), INVALID_VALUE);
    CU(cuMemCreate(handle, GRANULE, &properties, 0));
    CUdeviceptr address = map_granule(device, *handle);

    CU(cuMemsetD8(address, 0, 16));
    CU(cuCtxSynchronize());
    return address;
}

static void vmm_descriptors_join_processes(int rank)
{
    CUmemGenericAllocationHandle handle;
    CUdevice device;

    CU(cuCtxGetDevice(&device));
    CUdeviceptr mine = new_shareable(device, &handle);

    send_handle((rank + job_size() - 1) % job_size(), handle);
    CU(cuMemRelease(handle));
    pass_round_the_ring(rank, mine, map_granule(device, receive_handle(rank)));
    REFUSED(cuMemAddressFree(mine, GRANULE), INVALID_VALUE);
    CU(cuMemUnmap(mine, GRANULE));
    CU(cuMemAddressFree(mine, GRANULE));
}

static void multicast_sums_over_processes(int rank)
{
    enum { RANKS = 4, PART = 64 };

    need_devices(RANKS);
    CUmulticastObjectProp properties = { RANKS, GRANULE, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR };
    CUmemGenericAllocationHandle memory, team;
    CUdeviceptr mine = new_shareable(rank, &memory);
    float values[RANKS * PART];

    for (int i = 0; i < RANKS * PART; i++)
        values[i] = (float)(i << rank);
    CU(cuMemcpyHtoD(mine + 16, values, sizeof values));
    if (rank == 0)
        CU(cuMulticastCreate(&team, &properties));
    else
        team = receive_handle(rank);
    if (rank + 1 < RANKS)
        send_handle(rank + 1, team);
    CU(cuMulticastAddDevice(team, rank));
    CU(cuMulticastBindMem(team, 0, memory, 0, GRANULE, 0));
    CUdeviceptr all = map_granule(rank, team);

    job_barrier();
    CU(launch("multimem_sum", 1, 64, NULL,
              (arguments){ all + 16 + 4 * PART * rank, mine, all, PART / 4, RANKS }));
    CU(cuMemcpyDtoH(values, mine + 16, sizeof values));
    for (int i = 0; i < RANKS * PART; i++)
        CHECK(values[i] == (float)(15 * i));
    job_barrier();
    CU(launch("add", 1, 32, NULL, (arguments){ all, mine, .count = 1 }));
    REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

static CUmemAllocationProp with_fabric(int device)
{
    return (CUmemAllocationProp){ CU_MEM_ALLOCATION_TYPE_PINNED,
                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR |
                                      CU_MEM_HANDLE_TYPE_FABRIC,
                                  { CU_MEM_LOCATION_TYPE_DEVICE, device } };
}

static void fabric_handles_need_an_imex_channel(int rank)
{
    CUmemAllocationProp properties = with_fabric(0);
    CUmemGenericAllocationHandle handle;
    CUmemFabricHandle fabric = { 0 };

    REFUSED(cuMemCreate(&handle, GRANULE, &properties, 0), NOT_PERMITTED);
    REFUSED(cuMemImportFromShareableHandle(&handle, &fabric, CU_MEM_HANDLE_TYPE_FABRIC),
            NOT_PERMITTED);
    new_shareable(0, &handle);
    REFUSED(cuMemExportToShareableHandle(&fabric, handle, CU_MEM_HANDLE_TYPE_FABRIC, 0),
            INVALID_VALUE);
}

/* Each rank is a node. Rank 1 is in the clique of rank 0, and rank 2 is not. */
static void only_fabric_handles_cross_nodes_and_only_in_a_clique(int rank)
{
    CUmemAllocationProp properties = with_fabric(rank);
    CUmemGenericAllocationHandle own, theirs;
    struct {
        CUmemFabricHandle fabric;
        CUipcMemHandle ipc;
    } mine, all[3];
    CUdeviceptr address;
    int fd;

    setenv("SW_HOST_ID", (char[]){ (char)('a' + rank), 0 }, 1);
    CU(cuMemCreate(&own, GRANULE, &properties, 0));
    CU(cuMemcpyHtoD(map_granule(rank, own), &(uint32_t){ 7 + (uint32_t)rank }, 4));
    CU(cuMemExportToShareableHandle(&mine.fabric, own, CU_MEM_HANDLE_TYPE_FABRIC, 0));
    CU(cuMemExportToShareableHandle(&fd, own, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    CU(cuIpcGetMemHandle(&mine.ipc, new_zeros(8)));
    job_all_gather(&mine, all, sizeof mine);
    if (rank) {
        REFUSED(cuIpcOpenMemHandle(&address, all[0].ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                INVALID_HANDLE);
        CU(cuMemImportFromShareableHandle(&theirs, &all[0].fabric, CU_MEM_HANDLE_TYPE_FABRIC));
    }
    if (rank == 1)
        CHECK_EQ(count_wrong(map_granule(rank, theirs), 1, 7, 0), 0);
    if (rank == 2) {
        CUmemAccessDesc access = { properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

        CU(cuMemAddressReserve(&address, GRANULE, 0, 0, 0));
        CU(cuMemMap(address, GRANULE, 0, theirs, 0));
        REFUSED(cuMemSetAccess(address, GRANULE, &access, 1), INVALID_DEVICE);
    }
    setenv("SW_HOST_ID", "elsewhere", 1);
    REFUSED(cuMemImportFromShareableHandle(&theirs, (void *)(intptr_t)fd,
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
            INVALID_VALUE);
    job_barrier();
}

static void features_can_be_turned_off(int rank)
{
    int value;

    CU(cuDeviceGetCount(&value));
    CHECK_EQ(value, 2);
    CU(cuDeviceCanAccessPeer(&value, 0, 1));
    CHECK_EQ(value, 0);
    CU(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 0));
    CHECK_EQ(value, 0);
    REFUSED(cuMemAddressReserve(&(CUdeviceptr){ 0 }, GRANULE, 0, 0, 0), NOT_SUPPORTED);
    REFUSED(cuIpcGetMemHandle(&(CUipcMemHandle){ 0 }, new_zeros(8)), NOT_SUPPORTED);
}

int main(void)
{
    for (int rank = 0; rank < MAX_RANKS; rank++)
        CHECK_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, mailboxes[rank]), 0);
    RUN_ON_DEVICES(pointers_are_told_apart);
    RUN_ON_SIMULATOR(memory_runs_out_and_starts_dirty, .env = "GPUSIM_MEMORY_MIB=4");
    RUN_ON_DEVICES(a_forked_child_has_no_cuda);
    RUN_ON_DEVICES(legacy_ipc_joins_processes, .ranks = MAX_RANKS);
    RUN_ON_DEVICES(vmm_descriptors_join_processes, .ranks = 3);
    RUN_ON_DEVICES(multicast_sums_over_processes, .ranks = 4);
    RUN_ON_SIMULATOR(fabric_handles_need_an_imex_channel, .ranks = 1);
    RUN_ON_SIMULATOR(only_fabric_handles_cross_nodes_and_only_in_a_clique, .ranks = 3,
                     .env = "GPUSIM_IPC=1 GPUSIM_CLIQUES=aab");
    RUN_ON_SIMULATOR(features_can_be_turned_off,
                     .env = "GPUSIM_DEVICES=3 CUDA_VISIBLE_DEVICES=2,0,3,1 GPUSIM_PEER_ACCESS=0 "
                            "GPUSIM_VMM=0 GPUSIM_IPC=0");
    return job_result();
}
