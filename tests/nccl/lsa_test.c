/* Properties, and loads and stores to peers' windows. The byte offsets and the address arithmetic
 * are those of NCCL 2.32's headers. The argument is the size of the LSA team. */
#include "gpu_harness.h"

enum { COUNT = 1024, SIZE = COUNT * sizeof(int), OFFSET = 4096 };

typedef struct {
    unsigned char bytes[152];
} raw;

#define AT(type, from, offset) \
    (*(type *)memcpy(&(type){ 0 }, (from).bytes + (offset), sizeof(type)))

static raw query(ncclComm_t comm, size_t size)
{
    ncclCommProperties_t start = { size, NCCL_API_MAGIC, 23207 };
    union {
        raw as_bytes;
        ncclCommProperties_t properties;
    } both;

    memset(&both, 0xff, sizeof both);
    memcpy(&both, &start, 16);
    CHECK_NCCL(ncclCommQueryProperties(comm, &both.properties));
    return both.as_bytes;
}

static void check_properties(ncclComm_t comm, int device, int team_size)
{
    raw got = query(comm, sizeof got), old = query(comm, 40);
    ncclTeam_t world = ncclTeamWorld(comm), team = ncclTeamLsa(comm);

    CHECK(AT(int, got, 16) == job_rank() && AT(int, got, 20) == job_size());
    CHECK_EQ(AT(int, got, 24), device);
    CHECK_EQ(AT(int, got, 40), job_size() / team_size);
    for (size_t i = 32; i < sizeof got; i++) /* only the host's puts are offered */
        CHECK(i == 40 || got.bytes[i] == (i == 44));
    CHECK(!memcmp(old.bytes + 16, got.bytes + 16, 24) && old.bytes[40] == 0xff);
    CHECK(world.nRanks == job_size() && world.rank == job_rank() && world.stride == 1);
    CHECK(team.nRanks == team_size && team.rank == job_rank() % team_size && team.stride == 1);
    CHECK_MISUSE(ncclCommQueryProperties(comm, &(ncclCommProperties_t){ 0 }), "INITIALIZER");
}

/* What ncclGetLsaPointer and ncclGetPeerPointer compute in a kernel. */
static int *follow_handle(gpu_rank *self, ncclWindow_t window, int peer, int team_size)
{
    int steps;
    raw seen;

    gpu_read(self, &seen, window, 104);
    gpu_read(self, &steps, AT(int *, seen, 96) + peer, sizeof steps);
    CHECK(AT(int, seen, 16) == self->rank % team_size && AT(int, seen, 20) == self->rank);
    if (peer / team_size != self->rank / team_size) {
        CHECK_EQ(steps, INT_MIN);
        return NULL;
    }
    CHECK_EQ(steps, peer % team_size * AT(int, seen, 24));
    return (int *)(void *)(AT(char *, seen, 8) + ((uint64_t)steps << 32));
}

static void peers_windows_are_reached(gpu_rank *self)
{
    int team_size = *(const int *)self->argument;
    ncclComm_t comm = join_job();
    ncclWindow_t window;
    char *memory;
    void *pointer;

    check_properties(comm, self->device, team_size);
    CHECK_NCCL(ncclMemAlloc((void **)&memory, OFFSET + SIZE));
    int *own = (int *)(void *)(memory + OFFSET);
    write_ramp(self, own, COUNT, 1000 * self->rank, 1);
    CHECK_NCCL(ncclCommWindowRegister(comm, own, SIZE, &window, NCCL_WIN_COLL_SYMMETRIC));
    for (int peer = 0; peer < self->size; peer++) {
        int *part = follow_handle(self, window, peer, team_size);

        if (!part)
            continue;
        CHECK_RAMP(self, part, COUNT, 1000 * peer, 1);
        CHECK_NCCL(ncclGetPeerDevicePointer(window, 8, peer, &pointer));
        CHECK_RAMP(self, pointer, COUNT - 2, 1000 * peer + 2, 1);
        CHECK_NCCL(ncclGetLsaDevicePointer(window, 4, peer % team_size, &pointer));
        CHECK_RAMP(self, pointer, COUNT - 1, 1000 * peer + 1, 1);
    }
    CHECK_NCCL(ncclGetPeerDevicePointer(window, 0, self->size - 1 - self->rank, &pointer));
    CHECK(team_size != 2 || !pointer);
    CHECK_NCCL(ncclGetLsaMultimemDevicePointer(window, 0, &pointer));
    CHECK(!gpu_is_simulated() || (pointer != NULL) == (team_size > 1));
    CHECK_INVALID(ncclGetPeerDevicePointer(window, SIZE, 0, &pointer), "offset 4096 is beyond");
    CHECK_INVALID(ncclGetPeerDevicePointer(window, 0, self->size, &pointer), "is not from 0 to");
    CHECK_INVALID(ncclGetLsaDevicePointer(window, 0, team_size, &pointer), "is not from 0 to");
    job_barrier();

    int first = self->rank - self->rank % team_size, place = self->rank % team_size;
    write_ramp(self, follow_handle(self, window, first + (place + 1) % team_size, team_size), COUNT,
               -self->rank, 2);
    job_barrier();
    CHECK_RAMP(self, own, COUNT, -(first + (place + team_size - 1) % team_size), 2);

    CHECK_NCCL(ncclWinGetUserPtr(comm, window, &pointer));
    CHECK(pointer == own);
    CHECK_NCCL(ncclCommWindowDeregister(comm, window));
    CHECK_INVALID(ncclGetPeerDevicePointer(window, 0, 0, &pointer), "is not a window");
    CHECK_INVALID(ncclCommWindowDeregister(comm, window), "is not registered");
    CHECK_NCCL(ncclCommDestroy(comm));
    CHECK_NCCL(ncclMemFree(memory));
}

static void host_windows_have_pointers_too(ncclComm_t comm, int rank, int n)
{
    ncclWindow_t window;
    int *own, *next;

    check_properties(comm, 0, 1);
    CHECK_NCCL(ncclMemAlloc((void **)&own, SIZE));
    write_ramp(NULL, own, COUNT, rank, 1);
    CHECK_NCCL(ncclCommWindowRegister(comm, own, SIZE, &window, 0));
    CHECK_NCCL(ncclGetPeerDevicePointer(window, 0, (rank + 1) % n, (void **)&next));
    CHECK_RAMP(NULL, next, COUNT, (rank + 1) % n, 1);
    job_barrier();
    CHECK_NCCL(ncclCommWindowDeregister(comm, window));
    CHECK_NCCL(ncclMemFree(own));
}

int main(void)
{
    use_small_kernels();
    RUN_ON_GPUS(peers_windows_are_reached, .ranks = 3, .argument = &(int){ 3 });
    RUN_ON_GPUS(peers_windows_are_reached, .ranks = 3, .threads = true, .argument = &(int){ 3 });
    RUN_ON_GPUS(peers_windows_are_reached, .ranks = 4, .hosts = "aabb", .argument = &(int){ 2 });
    RUN_ON_GPUS(peers_windows_are_reached, .ranks = 3, .hosts = "aab", .argument = &(int){ 1 });
    RUN_NCCL(host_windows_have_pointers_too, .ranks = 2, .env = "CUDA_VISIBLE_DEVICES=-1");
    return job_result();
}
