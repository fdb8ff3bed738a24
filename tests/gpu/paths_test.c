/* Which GPUs map each other on PCIe machines and between nodes, and what the user is told. */
#include "gpu/streams/fixture.h"
#include "gpu/traffic.h"
#include "support/log.h"

typedef struct {
    const char *domains; /* a letter for each rank */
    const char *warning; /* about ranks that are not in one, or NULL */
} expectation;

static int count_in(const char *text, const char *part)
{
    int count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void check_paths(const gpu_rank *self, const sw_comm *comm, const char *domains)
{
    for (int peer = 0; peer < self->size; peer++)
        CHECK_CONTAINS(sw_comm_gpu_path(comm, peer), peer == self->rank ? "self"
                                                     : domains[peer] == domains[self->rank]
                                                         ? "nvlink"
                                                         : "staged");
}

/* A second communicator adds no warning. */
static void domains_are_as_expected(gpu_rank *self)
{
    const expectation *expected = self->argument;
    sw_comm *second = ranks_new_comm(NULL);

    check_paths(self, self->comm, expected->domains);
    CHECK_OK(sw_comm_attach_gpu(second, NULL));
    check_paths(self, second, expected->domains);
    exchange_once(self, second);
    CHECK_OK(sw_comm_destroy(second));
    if (expected->warning && self->rank == 0)
        CHECK_EQ(count_in(log_text(), expected->warning), 1);
    else
        CHECK_EQ(count_in(log_text(), "the GPUs of ranks"), 0);
    CHECK_EQ(count_in(log_text(), "transport tcp has no GPUDirect"),
             self->rank == 0 && getenv("SW_HOST_ID") && strchr(expected->domains, 'b'));
}

static void see_one_gpu(int rank)
{
    catch_log(rank);
    setenv("CUDA_VISIBLE_DEVICES", (char[]){ (char)('0' + rank), 0 }, 1);
}

static void second_node_has_no_channel(int rank)
{
    catch_log(rank);
    if (rank / 2 == 1)
        setenv("GPUSIM_IMEX", "0", 1);
}

static void expect(const char *hosts, const char *env, void (*prepare)(int rank),
                   expectation expected)
{
    RUN_GPUS(domains_are_as_expected, .ranks = (int)strlen(expected.domains), .hosts = hosts,
             .env = env, .prepare = prepare, .simulated = true, .argument = &expected);
}

#define EXPECT(hosts, env, ...) expect(hosts, SMALL env, catch_log, (expectation){ __VA_ARGS__ })
#define TWO_SWITCHES "GPUSIM_NVLINK=- GPUSIM_PCIE_SWITCHES=aabb "

static bool is_amd(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

static void check_pcie(void)
{
    EXPECT(NULL, TWO_SWITCHES, "aabb",
           "ranks 0 and 2 (one of 4 such pairs) are staged through host memory, since PCIe between "
           "them crosses a CPU");
    EXPECT(NULL, TWO_SWITCHES "GPUSIM_SOCKETS=aaab NCCL_P2P_LEVEL=PHB", "aaab");
    EXPECT(NULL, TWO_SWITCHES "GPUSIM_SOCKETS=aaab NCCL_P2P_LEVEL=SYS SW_GPU_VMM=0", "aaaa");
    EXPECT(NULL, TWO_SWITCHES "GPUSIM_DROP_STORES=1 SW_P2P_LEVEL=sys", "aabb", "did not arrive");
    EXPECT(NULL, BRIDGED_PAIRS, "aabb", "crosses a CPU");
    EXPECT(NULL, "GPUSIM_NVLINK=aab NCCL_P2P_LEVEL=NVL", "aab");
    EXPECT(NULL, "NCCL_P2P_LEVEL=LOC", "ab");
    EXPECT(NULL, NO_PEERS, "ab", "the driver reports no peer access");
    EXPECT(NULL, "GPUSIM_NVLINK=-a GPUSIM_PCIE_SWITCHES=aab", "aab",
           "ranks 1 and 2 are staged through host memory, since one of them cannot map all");
    expect(NULL, SMALL BRIDGED_PAIRS, see_one_gpu, (expectation){ "aabb", "crosses a CPU" });
    EXPECT(NULL, "GPUSIM_NVML=0 GPUSIM_NVLINK=aab", "aab", "NVML (libnvidia-ml.so.1) does not");
    if (is_amd())
        EXPECT(NULL, "GPUSIM_NVLINK=- GPUSIM_SOCKETS=ab", "aa");
    else
        EXPECT(NULL, "GPUSIM_NVLINK=- GPUSIM_SOCKETS=ab", "ab", "crosses a CPU");
}

static void check_cliques(void)
{
    static const char no_imex[] =
        "use the network and not NVLink, since fabric handles do not work";

    EXPECT("abab", ONE_CLIQUE, "aaaa");
    EXPECT("abccd", "GPUSIM_CLIQUES=abaab", "abaab");
    EXPECT("aabc", "GPUSIM_CLIQUES=xyx", "aabb");
    EXPECT("aabb", ONE_CLIQUE "GPUSIM_IMEX=0", "aabb", no_imex);
    EXPECT("aabb", ONE_CLIQUE "GPUSIM_IMEX=1", "aabb", no_imex);
    EXPECT("aab", ONE_CLIQUE "NCCL_MNNVL_ENABLE=0", "aab");
    EXPECT("ab", "GPUSIM_IMEX=2", "ab");
    expect("aabbc", SMALL ONE_CLIQUE, second_node_has_no_channel,
           (expectation){ "aabba", no_imex });
    expect("aabb", SMALL ONE_CLIQUE, see_one_gpu, (expectation){ "aaaa" });
}

/* Rank 0 registers memory from cuMemAlloc, which has no fabric handle. */
static void only_our_memory_is_mapped_from_another_node(gpu_rank *self)
{
    enum { SIZE = 5000 };
    size_t size = (size_t)self->size * SIZE;
    char *source = gpu_alloc(self, NULL, SIZE), *theirs = gpu_alloc(self, NULL, size);
    void *ours;

    CHECK_OK(sw_gpu_mem_alloc(&ours, size));
    sw_window *window =
        new_window(self->comm, size, self->rank ? ours : theirs, SW_WINDOW_MULTICAST);
    for (int peer = 0; peer < self->size; peer++)
        CHECK_EQ(sw_window_pointer(window, peer) != NULL, peer || self->rank < 2);
    CHECK(!sw_window_multicast_pointer(window));
    exchange(self, self->comm, window, source, SIZE, 1);
    CHECK_OK(sw_window_destroy(window));
    CHECK_OK(sw_gpu_mem_free(ours));
}

#define COLLECTIVES(count, ...)                                                    \
    RUN_GPUS(collectives_match_the_reference, .ranks = (count), .simulated = true, \
             .argument = LOAD(2, 12000), __VA_ARGS__)

int main(void)
{
    if (!getenv("TEST_RACES")) {
        check_pcie();
        check_cliques();
    }
    RUN_GPUS(only_our_memory_is_mapped_from_another_node, .ranks = 4, .hosts = "aabb",
             .env = SMALL ONE_CLIQUE, .simulated = true);
    COLLECTIVES(3, .env = SMALL NO_PEERS, .races = true);
    COLLECTIVES(4, .env = STRIPED BRIDGED_PAIRS "SW_ALGO=hierarchical");
    COLLECTIVES(3, .env = SMALL "GPUSIM_NVLINK=-", .races = true);
    COLLECTIVES(4, .env = SMALL NO_PEERS, .hosts = "aabb");
    COLLECTIVES(4, .env = STRIPED ONE_CLIQUE, .hosts = "aabb");
    /* Sums stay exact, since the FP8 wire is for the network alone. */
    COLLECTIVES(4, .env = STRIPED ONE_CLIQUE "SW_WIRE=fp8 SW_NET_RATE=100000 SW_ALGO=hierarchical",
                .hosts = "aabb");
    COLLECTIVES(6, .env = SMALL "GPUSIM_CLIQUES=aaab- SW_ALGO=hierarchical SW_REPRODUCIBLE=1",
                .hosts = "aabcdd");
    return job_result();
}
