/* NCCL's variables. The expected values are those that NCCL 2.30's own parsers give. */
#include "rendezvous_fixture.h"

#include "base/aliases.h"

/* `ignored` is the whole list of what has no effect. */
typedef struct {
    const char *variables, *setting, *value, *ignored;
} example;

#define CHECK_EXAMPLES(...) check_examples((const example[]){ __VA_ARGS__, { NULL } })

static sw_settings settings_with(const char *variables)
{
    reset_environment("SW_SOCKET_IFNAME= %s", variables);
    return settings_now();
}

static void check_examples(const example *at)
{
    for (; at->variables; at++) {
        sw_settings settings = settings_with(at->variables);
        const char *value = setting_value(&settings, at->setting);

        if (strcmp(value, at->value) != 0 ||
            strcmp(settings.ignored, at->ignored ? at->ignored : "") != 0)
            FAIL("%s gave %s=%s, and ignored [%s]", at->variables, at->setting, value,
                 settings.ignored);
    }
}

static void numbers_are_read_as_strtoll_reads_them(int rank)
{
    (void)rank;
    CHECK_EXAMPLES(
        { "NCCL_IB_TC=0x6a", "SW_IB_TC", "106" }, { "NCCL_IB_TC=0152", "SW_IB_TC", "106" },
        { "NCCL_IB_TC=+106,", "SW_IB_TC", "106" }, { "NCCL_IB_TC=362", "SW_IB_TC", "106" },
        { "NCCL_IB_TC=-1", "SW_IB_TC", "0" }, { "NCCL_IB_SL=-1", "SW_IB_SL", "0" },
        { "NCCL_IB_SL=15", "SW_IB_SL", "15" }, { "NCCL_IB_TIMEOUT=31", "SW_IB_TIMEOUT", "31" },
        { "NCCL_IB_TIMEOUT=32", "SW_IB_TIMEOUT", "0" },
        { "NCCL_IB_TIMEOUT=1800", "SW_IB_TIMEOUT", "0" },
        { "NCCL_IB_GID_INDEX=3.0", "SW_IB_GID_INDEX", "3" },
        { "NCCL_IB_GID_INDEX=-2", "SW_IB_GID_INDEX", "auto" },
        { "NCCL_MAX_CTAS=0x10", "SW_MAX_SMS", "16" },
        { "NCCL_MAX_CTAS=5000", "SW_MAX_SMS", "1024" },
        { "NCCL_CUMEM_ENABLE=-2", "SW_GPU_VMM", "1" },
        { "NCCL_CUMEM_ENABLE=-1", "SW_GPU_VMM", "0" }, { "NCCL_CUMEM_ENABLE=2", "SW_GPU_VMM", "1" },
        { "NCCL_NVLS_ENABLE=2", "SW_MULTICAST", "1" },
        { "NCCL_NVLS_ENABLE=00", "SW_MULTICAST", "0" },
        { "NCCL_COMM_BLOCKING=0x0", "SW_NCCL_BLOCKING", "0" },
        { "NCCL_COMM_BLOCKING=1", "SW_NCCL_BLOCKING", "1" },
        { "NCCL_CTA_POLICY=2", "SW_COPY_ENGINES", "1" },
        { "NCCL_CTA_POLICY=efficiency|zero", "SW_COPY_ENGINES", "1" },
        { "NCCL_CTA_POLICY=1", "SW_COPY_ENGINES", "0" },
        { "NCCL_GRAPH_MIXING_SUPPORT=0", "SW_GRAPH_MIXING", "0" },
        { "NCCL_P2P_DISABLE=01", "SW_P2P_DISABLE", "1" },
        { "NCCL_P2P_DISABLE=True", "SW_P2P_DISABLE", "1" },
        { "NCCL_P2P_DISABLE=0 NCCL_P2P_LEVEL=LOC", "SW_P2P_LEVEL", "loc" },
        { "NCCL_P2P_LEVEL=NVB", "SW_P2P_LEVEL", "nvl" },
        { "NCCL_P2P_LEVEL=0", "SW_P2P_LEVEL", "loc" },
        { "NCCL_P2P_LEVEL=1", "SW_P2P_LEVEL", "pix" },
        { "NCCL_P2P_LEVEL=3", "SW_P2P_LEVEL", "phb" },
        { "NCCL_P2P_LEVEL=9", "SW_P2P_LEVEL", "sys" }, { "NCCL_MNNVL_ENABLE=0", "SW_MNNVL", "0" },
        { "NCCL_MNNVL_ENABLE=2", "SW_MNNVL", "1" },
        { "NCCL_NET_GDR_LEVEL=0", "SW_GPUDIRECT", "0" });
}

static void a_value_that_cannot_be_followed_is_named_and_no_error(int rank)
{
    static const char *const cases[][4] = {
        { "NCCL_IB_TIMEOUT", "long", "SW_IB_TIMEOUT", "20" },
        { "NCCL_IB_TIMEOUT", "99999999999999999999", "SW_IB_TIMEOUT", "20" },
        { "NCCL_IB_SL", "16", "SW_IB_SL", "0" },
        { "NCCL_IB_GID_INDEX", "256", "SW_IB_GID_INDEX", "auto" },
        { "NCCL_MAX_CTAS", "0", "SW_MAX_SMS", "auto" },
        { "NCCL_COMM_BLOCKING", "2", "SW_NCCL_BLOCKING", "auto" },
        { "NCCL_GRAPH_MIXING_SUPPORT", "2", "SW_GRAPH_MIXING", "1" },
        { "NCCL_P2P_DISABLE", "2", "SW_P2P_DISABLE", "0" },
        { "NCCL_P2P_LEVEL", "FAR", "SW_P2P_LEVEL", "auto" },
        { "NCCL_NET_GDR_LEVEL", "PHB", "SW_GPUDIRECT", "1" },
        { "NCCL_SHM_DISABLE", "maybe", "SW_TRANSPORTS", "auto" },
        { "NCCL_NET", "FasTrak", "SW_TRANSPORTS", "auto" },
        { "NCCL_SOCKET_FAMILY", "AF_UNIX", "SW_SOCKET_FAMILY", "auto" },
        { "NCCL_SOCKET_IFNAME", "e", "SW_SOCKET_IFNAME", "" },
        { "NCCL_IB_HCA", "=,", "SW_IB_HCA", "" },
        { "NCCL_DEBUG", "LOUD", "SW_DEBUG", "warn" },
        { "NCCL_ALGO", "NVLS,CollnetDirect", "SW_ALGO", "auto" },
        { "NCCL_ALGO", "reducescatter:ring", "SW_ALGO", "auto" },
        { "NCCL_ALGO", "^NVSL", "SW_MULTICAST", "1" },
    };
    char variable[100], ignored[100];

    (void)rank;
    for (size_t i = 0; i < COUNT(cases); i++) {
        snprintf(variable, sizeof variable, "%s=%s", cases[i][0], cases[i][1]);
        snprintf(ignored, sizeof ignored, "%s (as \"%s\")", cases[i][0], cases[i][1]);
        CHECK_EXAMPLES({ variable, cases[i][2], cases[i][3], ignored });
    }
}

static void names_and_addresses_have_nccls_syntax(int rank)
{
    sw_settings settings;

    (void)rank;
    CHECK_EXAMPLES(
        { "NCCL_SOCKET_IFNAME=^=docker0,,lo\r", "SW_SOCKET_IFNAME", "^=docker0,lo" },
        { "NCCL_SOCKET_IFNAME=^docker0,^lo", "SW_SOCKET_IFNAME", "^docker0,^lo",
          "NCCL_SOCKET_IFNAME (a part of \"^docker0,^lo\")" },
        { "NCCL_SOCKET_IFNAME=eth0:1", "SW_SOCKET_IFNAME", "eth0",
          "NCCL_SOCKET_IFNAME (a part of \"eth0:1\")" },
        { "NCCL_IB_HCA==mlx5_0:1,mlx5_1:,mlx5_2:-1", "SW_IB_HCA", "=mlx5_0:1,mlx5_1,mlx5_2" },
        { "NCCL_IB_HCA=mlx5_0:2:0:1,mlx5_1::3,:1", "SW_IB_HCA", "mlx5_0:2,mlx5_1",
          "NCCL_IB_HCA (a part of \"mlx5_0:2:0:1,mlx5_1::3,:1\")" },
        { "NCCL_IB_HCA==^mlx5_0", "SW_IB_HCA", "=,^mlx5_0",
          "NCCL_IB_HCA (a part of \"=^mlx5_0\")" },
        { "NCCL_SOCKET_FAMILY=AF_INET6", "SW_SOCKET_FAMILY", "ipv6" },
        { "NCCL_COMM_ID=[fe80::1%ib0]:9", "SW_COMM_ID", "[fe80::1%ib0]:9" },
        { "NCCL_COMM_ID=node1:29500,node2:1", "SW_COMM_ID", "node1:29500" },
        { "NCCL_COMM_ID=node1:29500/", "SW_COMM_ID", "node1:29500" },
        { "NCCL_COMM_ID=node1", "SW_COMM_ID", "node1:65535" },
        { "NCCL_DEBUG=VERSION", "SW_DEBUG", "warn" },
        { "NCCL_DEBUG=TRACE SW_DEBUG_FILE=/dev/null", "SW_DEBUG", "info" },
        { "NCCL_DEBUG=abort SW_DEBUG_FILE=/dev/null", "SW_DEBUG", "info" });
    reset_environment("NCCL_COMM_ID=tcp://node1:80");
    CHECK_FAILS(sw_settings_load(&settings), SW_ERR_ARGUMENT,
                "NCCL_COMM_ID is \"tcp://node1:80\"; expected host:port");
}

static void long_values_are_kept_whole(int rank)
{
    char devices[700] = "=", text[1000] = "", value[SW_SETTING_SIZE];

    (void)rank;
    for (int i = 0; i < 32; i++)
        sprintf(strchr(devices, '\0'), "%srdmap%ds0:1", i ? "," : "", 100 + i);
    memset(text, 'x', sizeof text - 1);
    reset_environment("SW_SOCKET_IFNAME=");
    CHECK(!setenv("NCCL_IB_HCA", devices, 1) && !setenv("NCCL_HOSTID", text, 1) &&
          !setenv("NCCL_DEBUG_FILE", text, 1));
    sw_settings settings = settings_now();
    CHECK_TEXT(settings.ib_hca, devices);
    CHECK_TEXT(settings.host_id, text);
    CHECK_TEXT(settings.debug_file, text);
    CHECK_FAILS(sw_setting_get("SW_IB_HCA", value), SW_ERR_ARGUMENT, "longer than 255");
}

static void networks_are_turned_off_or_chosen(int rank)
{
    char only_tcp[200] = "^verbs";

    (void)rank;
    for (int id = SW_TRANSPORT_VERBS + 1; id < SW_NUM_TRANSPORTS; id++)
        snprintf(strchr(only_tcp, 0), 20, ",%s", sw_transport_rows[id].name);
    CHECK_EXAMPLES(
        { "NCCL_SHM_DISABLE=1", "SW_TRANSPORTS", "^shm" },
        { "NCCL_SHM_DISABLE=0 NCCL_IB_DISABLE=0", "SW_TRANSPORTS", "auto" },
        { "NCCL_IB_DISABLE=2 NCCL_SHM_DISABLE=1", "SW_TRANSPORTS", "^shm,verbs" },
        { "NCCL_NET=Socket", "SW_TRANSPORTS", only_tcp },
        { "NCCL_NET=ib", "SW_TRANSPORTS", "shm,verbs,nvlink" },
        { "NCCL_NET=IBext_v8 NCCL_SHM_DISABLE=1", "SW_TRANSPORTS", "verbs,nvlink" },
        { "NCCL_NET=AWS\tLibfabric NCCL_IB_DISABLE=1", "SW_TRANSPORTS", "shm,ofi,nvlink" },
        { "NCCL_NET=UCX", "SW_TRANSPORTS", "shm,ucx,nvlink" },
        { "NCCL_NET=IB NCCL_IB_DISABLE=1", "SW_TRANSPORTS", "^verbs", "NCCL_NET (as \"IB\")" });

    /* A child's name replaces its parent's. */
    sw_settings settings = settings_with("NCCL_SHM_DISABLE=1");
    CHECK(sw_choose_network(&settings, "socket") && sw_choose_network(&settings, "IB"));
    CHECK(!sw_choose_network(&settings, "pigeon"));
    CHECK_TEXT(setting_value(&settings, "SW_TRANSPORTS"), "verbs,nvlink");
    settings = settings_with("NCCL_NET=Socket");
    CHECK(sw_choose_network(&settings, "IB"));
    CHECK_TEXT(setting_value(&settings, "SW_TRANSPORTS"), only_tcp);
    settings = settings_with("SW_TRANSPORTS=auto");
    CHECK(sw_choose_network(&settings, "Socket"));
    CHECK_TEXT(setting_value(&settings, "SW_TRANSPORTS"), "auto");
}

static void the_entry_for_all_reduce_decides(int rank)
{
    static const struct {
        const char *text, *others;
        sw_algo algo;
        bool reproducible, multicast;
    } cases[] = {
        { "ring,tree;allreduce:tree", "", SW_ALGO_AUTO, true, true },
        { "allreduce:tree", "", SW_ALGO_AUTO, true, true },
        { "Tree", "", SW_ALGO_AUTO, true, true },
        { "Tree,PAT;", "", SW_ALGO_AUTO, true, true },
        { "AllReduce:TREE;broadcast:ring", "", SW_ALGO_AUTO, true, true },
        { " ring; allreduce : tree ", "", SW_ALGO_AUTO, true, true },
        { "^Ring,NVLS,NVLSTree,CollNetDirect,CollNetChain", "", SW_ALGO_AUTO, true, true },
        { "allreduce:ring;allreduce:tree", "", SW_ALGO_AUTO, true, true },
        { "alltoall:bruck;allreduce:tree", "", SW_ALGO_AUTO, true, true },
        { "tree;allreduce:ring", "", SW_ALGO_RING, false, false },
        { "Ring", "NCCL_NVLS_ENABLE=1", SW_ALGO_RING, false, false },
        { "Ring,Tree", "", SW_ALGO_AUTO, false, false },
        { "allreduce:tree,collnetdirect", "", SW_ALGO_AUTO, false, false },
        { "broadcast:tree", "", SW_ALGO_AUTO, false, true },
        { "allreduce:^tree", "", SW_ALGO_AUTO, false, true },
        { "^NVLS", "", SW_ALGO_AUTO, false, false },
        { "^NVLS;allreduce:NVLS", "", SW_ALGO_AUTO, false, true },
        { "Ring,NVLSTree", "", SW_ALGO_AUTO, false, true },
        { "Ring", "SW_REPRODUCIBLE=1", SW_ALGO_AUTO, true, false },
        { "Ring", "SW_ALGO=star", SW_ALGO_STAR, false, false },
        { "^NVLS", "SW_MULTICAST=1", SW_ALGO_AUTO, false, true },
        { "Tree", "SW_REPRODUCIBLE=0", SW_ALGO_TREE, false, false },
        { "Tree", "SW_ALGO=twoshot", SW_ALGO_TWOSHOT, true, true },
        { "Tree", "SW_ALGO=halving", SW_ALGO_HALVING, false, false },
        { "Tree", "SW_WIRE=fp8", SW_ALGO_AUTO, false, false },
        { "Tree", "SW_CPU_REDUCE=1", SW_ALGO_TREE, false, false },
    };

    (void)rank;
    for (size_t i = 0; i < COUNT(cases); i++) {
        reset_environment("%s", cases[i].others);
        CHECK_EQ(setenv("NCCL_ALGO", cases[i].text, 1), 0);
        sw_settings s = settings_now();
        if (s.algo != cases[i].algo || s.reproducible != cases[i].reproducible ||
            s.multicast != cases[i].multicast)
            FAIL("%s %s gave %s, reproducible %d, multicast %d", cases[i].text, cases[i].others,
                 sw_algo_names[s.algo], s.reproducible, s.multicast);
    }
}

static void what_has_no_effect_is_listed(int rank)
{
    (void)rank;
    CHECK_EXAMPLES(
        { "NCCL_PROTO=Simple NCCL_HOME=/opt NCCL_VERSION=2 NCCL_BUFFSIZE= NCCL_IB_PKEY=1",
          "SW_ALGO", "auto", "NCCL_PROTO, NCCL_IB_PKEY" },
        { "SW_REPRODUCABLE=1", "SW_REPRODUCIBLE", "0",
          "SW_REPRODUCABLE (unknown; the nearest is SW_REPRODUCIBLE)" },
        { "SW_SECERT=hush", "SW_SECRET", "", "SW_SECERT (unknown; the nearest is SW_SECRET)" },
        { "sw_timeout=2", "SW_TIMEOUT", "30m", "sw_timeout (unknown; the nearest is SW_TIMEOUT)" },
        { "SW_IB_DISABLE=1", "SW_TRANSPORTS", "auto",
          "SW_IB_DISABLE (unknown; the nearest is SW_TRANSPORTS)" },
        { "SW_TRANSPORTS=shm NCCL_SHM_DISABLE=1", "SW_TRANSPORTS", "shm",
          "NCCL_SHM_DISABLE (SW_TRANSPORTS wins)" },
        { "SW_TRANSPORTS=shm,tcp NCCL_IB_DISABLE=1 NCCL_NET=Socket", "SW_TRANSPORTS", "shm,tcp" },
        { "SW_COMM_ID=a:1 NCCL_COMM_ID=::", "SW_COMM_ID", "a:1", "NCCL_COMM_ID (SW_COMM_ID wins)" },
        { "SW_ALGO=star NCCL_ALGO=Ring", "SW_ALGO", "star",
          "NCCL_ALGO (in part, as SW_ALGO wins)" },
        { "SW_MULTICAST=1 NCCL_ALGO=allreduce:tree", "SW_REPRODUCIBLE", "1" },
        { "NCCL_ALGO=allreduce:tree;ring", "SW_REPRODUCIBLE", "1",
          "NCCL_ALGO (a part of \"allreduce:tree;ring\")" });
}

int main(void)
{
    RUN_JOB(numbers_are_read_as_strtoll_reads_them);
    RUN_JOB(a_value_that_cannot_be_followed_is_named_and_no_error);
    RUN_JOB(names_and_addresses_have_nccls_syntax);
    RUN_JOB(long_values_are_kept_whole);
    RUN_JOB(networks_are_turned_off_or_chosen);
    RUN_JOB(the_entry_for_all_reduce_decides);
    RUN_JOB(what_has_no_effect_is_listed);
    return job_result();
}
