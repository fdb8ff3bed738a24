/* The table of settings, and the kinds of value that its rows hold. */
#include "base/settings.h"

#include "base/clock.h"
#include "base/parse.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define KIB UINT64_C(1024)

typedef struct value_kind value_kind;
struct value_kind {
    /* Leaves the field alone on failure. */
    bool (*parse)(const value_kind *kind, const char *text, void *field);
    /* Writes up to SW_SETTING_TEXT_SIZE bytes. */
    void (*format)(const value_kind *kind, const void *field, char *out);
    const char *expected;     /* NULL: one of `words` */
    const char *const *words; /* of an enumeration, whose field is an int */
    int word_count;
    uint64_t least, most, bare_ns; /* of a number, whose field is a uint64_t */
};

static void put_text(char *out, const char *text)
{
    snprintf(out, SW_SETTING_TEXT_SIZE, "%s", text);
}

static void append_word(char *out, const char *separator, const char *spellings)
{
    size_t used = strlen(out);

    snprintf(out + used, SW_SETTING_TEXT_SIZE - used, "%s%.*s", used ? separator : "",
             (int)strcspn(spellings, "|"), spellings);
}

static bool is_word(const char *text, const char *spellings)
{
    return sw_parse_word(text, &spellings, 1) == 0;
}

/* Texts. */

static bool parse_text(const value_kind *kind, const char *text, void *field)
{
    (void)kind;
    put_text(field, text);
    return true;
}

static void format_text(const value_kind *kind, const void *field, char *out)
{
    (void)kind;
    put_text(out, field);
}

static void format_hidden(const value_kind *kind, const void *field, char *out)
{
    format_text(kind, *(const char *)field ? "(hidden)" : "", out);
}

sw_name_filter sw_name_filter_of(const char *text)
{
    bool exclude = *text == '^';

    text += exclude;
    text += strspn(text, " ");
    return (sw_name_filter){ exclude, *text == '=', text + (*text == '=') };
}

static bool parse_interfaces(const value_kind *kind, const char *text, void *field)
{
    const char *names = sw_name_filter_of(text).names, *first;
    bool valid = !strpbrk(names, "^=") && sw_next_item(&names, &first) > 0;

    return (valid || !*text) && parse_text(kind, text, field);
}

static bool parse_endpoint(const value_kind *kind, const char *text, void *field)
{
    sw_endpoint endpoint;

    return (!*text || sw_parse_endpoint(text, &endpoint)) && parse_text(kind, text, field);
}

static bool parse_bus_id(const value_kind *kind, const char *text, void *field)
{
    uint64_t address;

    return (!*text || sw_parse_bus_id(text, &address)) && parse_text(kind, text, field);
}

/* Enumerations. */

static bool store_int(void *field, int value)
{
    if (value >= 0)
        memcpy(field, &value, sizeof value);
    return value >= 0;
}

static bool parse_word(const value_kind *kind, const char *text, void *field)
{
    return store_int(field, sw_parse_word(text, kind->words, kind->word_count));
}

static void format_word(const value_kind *kind, const void *field, char *out)
{
    int index;

    memcpy(&index, field, sizeof index);
    append_word(out, "", kind->words[index]);
}

static const int families[] = { AF_UNSPEC, AF_INET, AF_INET6 };

static bool parse_family(const value_kind *kind, const char *text, void *field)
{
    int index;

    return parse_word(kind, text, &index) && store_int(field, families[index]);
}

static void format_family(const value_kind *kind, const void *field, char *out)
{
    for (int i = 0; i < COUNT(families); i++)
        if (families[i] == *(const int *)field)
            format_word(kind, &i, out);
}

/* The setting is a ceiling, so the highest level and "auto" are one value. */
static bool parse_simd(const value_kind *kind, const char *text, void *field)
{
    return is_word(text, "auto|best") ? store_int(field, SW_NUM_SIMD - 1)
                                      : parse_word(kind, text, field);
}

static void format_simd(const value_kind *kind, const void *field, char *out)
{
    if (*(const sw_simd *)field == SW_NUM_SIMD - 1)
        put_text(out, "auto");
    else
        format_word(kind, field, out);
}

static bool parse_switch(const value_kind *kind, const char *text, void *field)
{
    (void)kind;
    return sw_parse_bool(text, field);
}

static void format_switch(const value_kind *kind, const void *field, char *out)
{
    format_text(kind, *(const bool *)field ? "1" : "0", out);
}

/* Sets of transports. */

enum { PORTS = (1 << SW_NUM_TRANSPORTS) - 1, ALL_TRANSPORTS = PORTS | SW_TRANSPORTS_NVLINK };

static bool parse_transports(const value_kind *kind, const char *text, void *field)
{
    const char *cursor = text + (*text == '^'), *item;
    char name[SW_SETTING_TEXT_SIZE];
    int set = 0, index;

    if (is_word(text, "all|auto"))
        return store_int(field, ALL_TRANSPORTS | SW_TRANSPORTS_UNNAMED);
    for (size_t length; (length = sw_next_item(&cursor, &item)) > 0; set |= 1 << index)
        if (!sw_copy_trimmed(name, sizeof name, item, length) || !parse_word(kind, name, &index))
            return false;
    if (set && *text == '^')
        set ^= ALL_TRANSPORTS | SW_TRANSPORTS_UNNAMED;
    return set & PORTS && store_int(field, set);
}

static void format_transports(const value_kind *kind, const void *field, char *out)
{
    uint32_t set = *(const uint32_t *)field;
    bool unnamed = set & SW_TRANSPORTS_UNNAMED;
    char names[SW_SETTING_TEXT_SIZE] = "";

    for (int i = 0; i < kind->word_count; i++)
        if ((set >> i & 1) != unnamed)
            append_word(names, ",", kind->words[i]);
    snprintf(out, SW_SETTING_TEXT_SIZE, "%s%.200s", !unnamed ? "" : names[0] ? "^" : "auto", names);
}

static bool parse_shm_disable(const value_kind *kind, const char *text, void *field)
{
    bool disable;

    return parse_switch(kind, text, &disable) &&
           store_int(field,
                     (ALL_TRANSPORTS & ~(disable << SW_TRANSPORT_SHM)) | SW_TRANSPORTS_UNNAMED);
}

/* Numbers. */

static bool store_in_range(const value_kind *kind, uint64_t value, void *field)
{
    if (value < kind->least || value > kind->most)
        return false;
    *(uint64_t *)field = value;
    return true;
}

static bool parse_duration(const value_kind *kind, const char *text, void *field)
{
    uint64_t ns;

    return sw_parse_duration(text, kind->bare_ns, &ns) && store_in_range(kind, ns, field);
}

static void format_duration(const value_kind *kind, const void *field, char *out)
{
    format_text(kind, sw_format_duration(*(const uint64_t *)field).text, out);
}

static bool parse_rate(const value_kind *kind, const char *text, void *field)
{
    uint64_t rate;

    return sw_parse_rate(text, &rate) && store_in_range(kind, rate, field);
}

static bool parse_count(const value_kind *kind, const char *text, void *field)
{
    uint64_t count;

    return sw_parse_count(text, &count) && store_in_range(kind, count, field);
}

static void format_count(const value_kind *kind, const void *field, char *out)
{
    (void)kind;
    snprintf(out, SW_SETTING_TEXT_SIZE, "%" PRIu64, *(const uint64_t *)field);
}

static bool parse_slot_size(const value_kind *kind, const char *text, void *field)
{
    uint64_t size;

    if (is_word(text, "auto|0")) {
        *(uint64_t *)field = 0;
        return true;
    }
    return sw_parse_size(text, &size) && !(size & (size - 1)) && store_in_range(kind, size, field);
}

static void format_size(const value_kind *kind, const void *field, char *out)
{
    uint64_t size = *(const uint64_t *)field;

    format_text(kind, size ? sw_format_size(size).text : "auto", out);
}

/* The field is an int. */
static bool parse_index(const value_kind *kind, const char *text, void *field)
{
    char *end;
    long value = strtol(text, &end, 10);

    return end != text && !*end && value >= (long)kind->least && value <= (long)kind->most &&
           store_int(field, (int)value);
}

static bool parse_index_or_auto(const value_kind *kind, const char *text, void *field)
{
    if (!is_word(text, "auto") && strcmp(text, "-1") != 0)
        return parse_index(kind, text, field);
    *(int *)field = -1;
    return true;
}

static void format_index(const value_kind *kind, const void *field, char *out)
{
    if (*(const int *)field < 0)
        format_text(kind, "auto", out);
    else
        snprintf(out, SW_SETTING_TEXT_SIZE, "%d", *(const int *)field);
}

#define WORDS(list) .words = list, .word_count = COUNT(list)

static const char *const family_words[] = { "auto|any|afunspec", "ipv4|afinet|inet|v4|4",
                                            "ipv6|afinet6|inet6|v6|6" };
static const char *const transport_words[SW_NUM_TRANSPORTS + 1] = {
    "shm", "tcp", "verbs|ib|ibverbs|roce", "ofi|libfabric|efa", "ucx", "nvlink|p2p"
};
static const char *const wire_words[] = { "native|none|off|0", "fp8|f8|e4m3|fp8e4m3|f8e4m3" };
static const char *const blocking_words[] = { "auto", "0|false|no|off", "1|true|yes|on" };
static const char *const copy_words[] = { "cached", "streamed", "string", "read", "auto" };
/* With NCCL's levels, each at the nearest of ours. */
static const char *const level_words[] = { "none|off|0", "warn|warning|error|version",
                                           "info|debug|abort|trace|on|1" };

static const value_kind as_text = { parse_text, format_text };
static const value_kind as_secret = { parse_text, format_hidden };
static const value_kind as_interfaces = {
    parse_interfaces, format_text, "a list of interfaces, such as eth, =eth0,eth1 or ^docker"
};
static const value_kind as_endpoint = { parse_endpoint, format_text,
                                        "host:port or [IPv6 address]:port" };
static const value_kind as_bus_id = { parse_bus_id, format_text,
                                      "a PCI bus id, such as 0000:3b:00.0" };
static const value_kind as_family = { parse_family, format_family, WORDS(family_words) };
static const value_kind as_algo = { parse_word, format_word, WORDS(sw_algo_names) };
static const value_kind as_wire = { parse_word, format_word, WORDS(wire_words) };
static const value_kind as_blocking = { parse_word, format_word, WORDS(blocking_words) };
static const value_kind as_copy = { parse_word, format_word, WORDS(copy_words) };
static const value_kind as_level = { parse_word, format_word, WORDS(level_words) };
static const value_kind as_simd = { parse_simd, format_simd, "auto, portable, avx2 or avx512",
                                    WORDS(sw_simd_names) };
static const value_kind as_switch = { parse_switch, format_switch, "1 or 0" };
static const value_kind as_shm_disable = { parse_shm_disable, NULL, "1 or 0" };
static const value_kind as_transports = {
    parse_transports, format_transports,
    "auto, or one or more of shm, tcp, verbs, ofi and ucx, with or without nvlink",
    WORDS(transport_words)
};
static const value_kind as_devices = {
    parse_interfaces, format_text, "a list of devices, such as mlx5, =mlx5_0:1,mlx5_2:1 or ^mlx5_3"
};
static const value_kind as_gid_index = { parse_index_or_auto, format_index, "auto, or 0 to 255",
                                         .most = 255 };
static const value_kind as_traffic_class = { parse_index, format_index, "0 to 255", .most = 255 };
static const value_kind as_service_level = { parse_index, format_index, "0 to 15", .most = 15 };
static const value_kind as_ib_timeout = { parse_index, format_index, "0 to 31", .most = 31 };
/* The upper limits keep deadlines and the cost model's sums far from overflow. */
static const value_kind as_timeout = { parse_duration,
                                       format_duration,
                                       "a time from 1ms to 3650d, such as 2s or 30m",
                                       .least = SW_MS,
                                       .most = SW_SECOND * 86400 * 3650,
                                       .bare_ns = SW_SECOND };
static const value_kind as_latency = { parse_duration, format_duration,
                                       "a time with its unit, from 1ns to 1s, such as 10us",
                                       .least = 1, .most = SW_SECOND };
static const value_kind as_spin = { parse_duration, format_duration,
                                    "a time with its unit, from 1us to 24h, such as 10ms",
                                    .least = SW_US, .most = 86400 * SW_SECOND };
static const value_kind as_rate = { parse_rate, format_size,
                                    "bytes a second from 1K to 16T, such as 12.5G", .least = KIB,
                                    .most = UINT64_C(16) << 40 };
static const value_kind as_peers = { parse_count, format_count, "a whole number from 1 to 65536",
                                     .least = 1, .most = 65536 };
static const value_kind as_sms = { parse_index_or_auto, format_index, "auto, or 1 to 1024",
                                   .least = 1, .most = 1024 };
static const value_kind as_gpu_staging = { parse_slot_size, format_size,
                                           "auto, or a power of two from 64K to 16G",
                                           .least = 64 * KIB, .most = UINT64_C(16) << 30 };
static const value_kind as_slot_size = { parse_slot_size, format_size,
                                         "auto, or a power of two from 4K to 16M", .least = 4 * KIB,
                                         .most = 16 * KIB * KIB };

typedef struct {
    const char *name;
    size_t offset;
    const value_kind *kind;
    const char *initial, *help;
    const char *alias;
    const value_kind *alias_kind; /* where the alias is not read as the setting is */
    bool alias_is_wider;          /* NCCL has values that we lack, which must not break a job */
} setting;

#define FIELD(name) offsetof(sw_settings, name)

static const setting table[] = {
    { "SW_SOCKET_IFNAME", FIELD(socket_ifname), &as_interfaces, "",
      "Interfaces for bootstrap and TCP: name prefixes, with ^ first to exclude and = for exact "
      "names.",
      .alias = "NCCL_SOCKET_IFNAME" },
    { "SW_SOCKET_FAMILY", FIELD(socket_family), &as_family, "auto",
      "Address family: auto, ipv4 or ipv6.", .alias = "NCCL_SOCKET_FAMILY" },
    { "SW_COMM_ID", FIELD(comm_id), &as_endpoint, "",
      "The host:port at which rank 0 listens, for ranks that pass no id around.",
      .alias = "NCCL_COMM_ID" },
    { "SW_SECRET", FIELD(secret), &as_secret, "",
      "What ranks prove to each other when they meet through SW_COMM_ID or a launcher." },
    { "SW_HOST_ID", FIELD(host_id), &as_text, "",
      "Ranks with different values count as different nodes.", .alias = "NCCL_HOSTID" },
    { "SW_DOMAIN_ID", FIELD(domain_id), &as_text, "",
      "Ranks of a node with different values count as on different sockets or NVLink domains." },
    { "SW_TOPO_FILE", FIELD(topo_file), &as_text, "",
      "An hwloc XML file that describes the machine, in place of what hwloc finds." },
    { "SW_NEAR_GPU", FIELD(near_gpu), &as_bus_id, "",
      "PCI bus id of the GPU that decides the rank's NICs and domain, if not the current one at "
      "init." },
    { "SW_TRANSPORTS", FIELD(transports), &as_transports, "auto",
      "Allowed transports, of shm, tcp, verbs, ofi, ucx and nvlink; ^ first excludes. "
      "NCCL_SHM_DISABLE=1 "
      "removes shm.",
      .alias = "NCCL_SHM_DISABLE", .alias_kind = &as_shm_disable },
    { "SW_IB_HCA", FIELD(ib_hca), &as_devices, "",
      "RDMA devices for verbs and ofi, as in SW_SOCKET_IFNAME; :N after a name picks a port.",
      .alias = "NCCL_IB_HCA" },
    { "SW_IB_GID_INDEX", FIELD(ib_gid_index), &as_gid_index, "auto",
      "The GID to use. auto prefers a routable RoCE v2 one, for each port.",
      .alias = "NCCL_IB_GID_INDEX" },
    { "SW_IB_TC", FIELD(ib_traffic_class), &as_traffic_class, "0",
      "The traffic class of RDMA packets.", .alias = "NCCL_IB_TC" },
    { "SW_IB_SL", FIELD(ib_service_level), &as_service_level, "0", "Their service level.",
      .alias = "NCCL_IB_SL" },
    { "SW_IB_TIMEOUT", FIELD(ib_timeout), &as_ib_timeout, "20",
      "A NIC tries each packet 7 times, for 4.096 us times 2 to this power; 0 is for ever.",
      .alias = "NCCL_IB_TIMEOUT" },
    { "SW_OFI_PROVIDER", FIELD(ofi_provider), &as_text, "",
      "The libfabric provider, such as tcp or verbs, where SW_TRANSPORTS names ofi." },
    { "SW_TIMEOUT", FIELD(timeout_ns), &as_timeout, "30m",
      "Longest wait for a peer. A bare number is seconds." },
    { "SW_ALGO", FIELD(algo), &as_algo, "auto",
      "Forces an algorithm: oneshot, twoshot, ring, halving, tree, star or hierarchical.",
      .alias = "NCCL_ALGO", .alias_is_wider = true },
    { "SW_REPRODUCIBLE", FIELD(reproducible), &as_switch, "0",
      "1 makes every sum the canonical sum, whatever the size, algorithm or placement." },
    { "SW_WIRE", FIELD(fp8_wire), &as_wire, "native",
      "fp8 lets sums of fp32, fp16 and bf16 cross the network in 8 bits, which loses precision." },
    { "SW_SIMD", FIELD(simd), &as_simd, "auto",
      "Highest instruction set to use: portable, avx2 or avx512. auto takes the CPU's best." },
    { "SW_SLOT_SIZE", FIELD(slot_size), &as_slot_size, "auto",
      "Size of a staging slot: a power of two from 4K to 16M. auto goes by the rank count." },
    { "SW_MAX_PEERS", FIELD(max_peers), &as_peers, "64",
      "Selection avoids plans in which a rank has more peers than this, where it can." },
    { "SW_P2P_DISABLE", FIELD(p2p_disable), &as_switch, "0",
      "This rank's GPU maps no peer's memory, as without nvlink in SW_TRANSPORTS.",
      .alias = "NCCL_P2P_DISABLE" },
    { "SW_GPU_VMM", FIELD(gpu_vmm), &as_switch, "1",
      "Share GPU memory through VMM handles. With 0, or without them, legacy IPC is used.",
      .alias = "NCCL_CUMEM_ENABLE", .alias_is_wider = true },
    { "SW_MULTICAST", FIELD(multicast), &as_switch, "1",
      "Use NVSwitch's multicast where all GPUs of a domain have it.", .alias = "NCCL_NVLS_ENABLE",
      .alias_is_wider = true },
    { "SW_GPUDIRECT", FIELD(gpudirect), &as_switch, "1",
      "Let NICs read and write GPU memory, where every rank's can." },
    { "SW_PROXY_SPIN", FIELD(proxy_spin_ns), &as_spin, "1ms",
      "How long the progress thread spins after a kernel's traffic, before it starts to nap." },
    { "SW_MAX_SMS", FIELD(max_sms), &as_sms, "auto",
      "The most SMs that a stream call takes. The least value of all ranks counts.",
      .alias = "NCCL_MAX_CTAS", .alias_is_wider = true },
    { "SW_GPU_STAGING", FIELD(gpu_staging_size), &as_gpu_staging, "auto",
      "GPU memory for a communicator's staging. auto is 128M, or 512M with GPUDirect." },
    { "SW_CPU_REDUCE", FIELD(cpu_reduce), &as_switch, "0",
      "All-reduces on streams sum between nodes on the CPU, if every rank has this set." },
    { "SW_GRAPH_MIXING", FIELD(graph_mixing), &as_switch, "1",
      "Order a graph's stream calls with those outside it. With 0 the caller does that.",
      .alias = "NCCL_GRAPH_MIXING_SUPPORT" },
    { "SW_SHM_COPY", FIELD(shm_copy), &as_copy, "auto",
      "How payloads cross shared memory: cached, streamed, string or read. auto measures them." },
    { "SW_SHM_LATENCY", FIELD(shm_latency_ns), &as_latency, "250ns",
      "The cost model's latency within a node." },
    { "SW_SHM_RATE", FIELD(shm_rate), &as_rate, "10G",
      "The cost model's bytes a second within a node." },
    { "SW_DOMAIN_RATE", FIELD(domain_rate), &as_rate, "20G",
      "The cost model's bytes a second out of a socket or NVLink domain, which its ranks share." },
    { "SW_NET_LATENCY", FIELD(net_latency_ns), &as_latency, "10us",
      "The cost model's latency between nodes." },
    { "SW_NET_RATE", FIELD(net_rate), &as_rate, "3G",
      "The cost model's bytes a second on a node's link, which its ranks share." },
    { "SW_NCCL_BLOCKING", FIELD(nccl_blocking), &as_blocking, "auto",
      "0 or 1 replaces config.blocking for every communicator of the NCCL library.",
      .alias = "NCCL_COMM_BLOCKING", .alias_is_wider = true },
    { "SW_DEBUG", FIELD(debug), &as_level, "warn", "What to log: none, warn or info.",
      .alias = "NCCL_DEBUG", .alias_is_wider = true },
    { "SW_DEBUG_FILE", FIELD(debug_file), &as_text, "",
      "A file to append the log to, in place of standard error. %h is the host and %p the pid.",
      .alias = "NCCL_DEBUG_FILE" },
    { "SW_TRACE_FILE", FIELD(trace_file), &as_text, "",
      "A file to add a trace of calls and waits to, which Perfetto opens. It takes %h and %p "
      "too." },
};

static bool is_blank(const char *text)
{
    return !text || !text[strspn(text, " \t\r\n")];
}

static sw_status refuse(const value_kind *kind, const char *variable, const char *text)
{
    char words[SW_SETTING_TEXT_SIZE] = "";

    for (int i = 0; i < kind->word_count; i++)
        append_word(words, i + 1 < kind->word_count ? ", " : " or ", kind->words[i]);
    return sw_fail(SW_ERR_ARGUMENT, "%s is \"%s\"; expected %s", variable, text,
                   kind->expected ? kind->expected : words);
}

static bool try_assign(sw_settings *settings, const setting *row, const value_kind *kind,
                       const char *text, char trimmed[SW_SETTING_TEXT_SIZE])
{
    trimmed[0] = '\0';
    return sw_copy_trimmed(trimmed, SW_SETTING_TEXT_SIZE, text, strlen(text)) &&
           kind->parse(kind, trimmed, (char *)settings + row->offset);
}

static sw_status assign(sw_settings *settings, const setting *row, const char *variable,
                        const char *text)
{
    bool own_kind = variable != row->alias || !row->alias_kind;
    const value_kind *kind = own_kind ? row->kind : row->alias_kind;
    char trimmed[SW_SETTING_TEXT_SIZE];

    if (try_assign(settings, row, kind, is_blank(text) ? row->initial : text, trimmed))
        return SW_OK;
    if (trimmed[0])
        return refuse(kind, variable, trimmed);
    return sw_fail(SW_ERR_ARGUMENT, "%s is too long; the limit is %d characters", variable,
                   SW_SETTING_TEXT_SIZE - 1);
}

static sw_status load_row(sw_settings *settings, const setting *row, bool *ignored)
{
    const char *own = getenv(row->name), *aliased = row->alias ? getenv(row->alias) : NULL;
    char trimmed[SW_SETTING_TEXT_SIZE];

    if (!is_blank(own) || is_blank(aliased))
        return assign(settings, row, row->name, own);
    if (!row->alias_is_wider)
        return assign(settings, row, row->alias, aliased);
    *ignored = !try_assign(settings, row, row->kind, aliased, trimmed);
    return *ignored ? assign(settings, row, row->name, NULL) : SW_OK;
}

sw_status sw_settings_load(sw_settings *settings)
{
    static atomic_bool warned[COUNT(table)];
    bool ignored[COUNT(table)] = { false };

    memset(settings, 0, sizeof *settings);
    for (int i = 0; i < COUNT(table); i++) {
        sw_status status = load_row(settings, &table[i], &ignored[i]);
        if (status != SW_OK)
            return status;
    }
    sw_log_configure(settings->debug, settings->debug_file);
    for (int i = 0; i < COUNT(table); i++)
        if (ignored[i] && !atomic_exchange(&warned[i], true))
            sw_log(SW_LOG_WARN, "ignoring %s=%s, which has no counterpart in %s", table[i].alias,
                   getenv(table[i].alias), table[i].name);
    return SW_OK;
}

static sw_status find_row(const char *name, const setting **row)
{
    for (*row = table; *row < table + COUNT(table); ++*row)
        if (strcmp(name, (*row)->name) == 0)
            return SW_OK;
    return sw_fail(SW_ERR_ARGUMENT, "there is no setting named %s", name);
}

sw_status sw_settings_set(sw_settings *settings, const char *name, const char *text)
{
    const setting *row;
    sw_status status = find_row(name, &row);

    return status ? status : assign(settings, row, row->name, text);
}

sw_status sw_setting_get(const char *name, char value[SW_SETTING_SIZE])
{
    sw_settings settings;
    const setting *row;
    sw_status status;

    if (!name || !value)
        return sw_fail(SW_ERR_ARGUMENT, "sw_setting_get: %s is NULL", name ? "value" : "name");
    value[0] = '\0';
    if (!(status = find_row(name, &row)) && !(status = sw_settings_load(&settings)))
        row->kind->format(row->kind, (const char *)&settings + row->offset, value);
    return status;
}

size_t sw_setting_count(void)
{
    return COUNT(table);
}

void sw_setting_describe(const sw_settings *settings, size_t index, sw_setting_info *info)
{
    const setting *row = &table[index];

    *info = (sw_setting_info){ row->name, row->alias ? row->alias : "", row->initial, row->help };
    row->kind->format(row->kind, (const char *)settings + row->offset, info->value);
}
