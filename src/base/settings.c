/* The table of settings, and loading it from the variables. */
#include "base/settings.h"

#include "base/aliases.h"
#include "base/ignored.h"
#include "base/parse.h"
#include "base/setting_kinds.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    const char *name;
    size_t offset, size;
    const sw_value_kind *kind;
    const char *initial, *help;
} setting;

#define FIELD(name) offsetof(sw_settings, name), sizeof((sw_settings *)0)->name

static const setting table[] = {
    { "SW_SOCKET_IFNAME", FIELD(socket_ifname), &sw_as_interfaces, "",
      "Interfaces for bootstrap and TCP: name prefixes, with ^ first to exclude and = for exact "
      "names." },
    { "SW_SOCKET_FAMILY", FIELD(socket_family), &sw_as_family, "auto",
      "Address family: auto, ipv4 or ipv6." },
    { "SW_COMM_ID", FIELD(comm_id), &sw_as_host_port, "",
      "The host:port at which rank 0 listens, for ranks that pass no id around." },
    { "SW_SECRET", FIELD(secret), &sw_as_secret, "",
      "What ranks prove to each other when they meet through SW_COMM_ID or a launcher, in place of "
      "the user's key file. none lets anybody join." },
    { "SW_HOST_ID", FIELD(host_id), &sw_as_text, "",
      "Ranks with different values count as different nodes." },
    { "SW_DOMAIN_ID", FIELD(domain_id), &sw_as_text, "",
      "Ranks of a node with different values count as on different sockets or NVLink domains." },
    { "SW_TOPO_FILE", FIELD(topo_file), &sw_as_text, "",
      "An hwloc XML file that describes the machine, in place of what hwloc finds." },
    { "SW_NEAR_GPU", FIELD(near_gpu), &sw_as_bus_id, "",
      "PCI bus id of the GPU that decides the rank's NICs and domain, if not the current one at "
      "init." },
    { "SW_TRANSPORTS", FIELD(transports), &sw_as_transports, "auto",
      "Allowed transports, of " SW_TRANSPORT_NAMES " and nvlink; ^ first excludes." },
    { "SW_IB_HCA", FIELD(ib_hca), &sw_as_devices, "",
      "RDMA devices for verbs and ofi, as in SW_SOCKET_IFNAME; :N after a name picks a port." },
    { "SW_IB_GID_INDEX", FIELD(ib_gid_index), &sw_as_gid_index, "auto",
      "The GID to use. auto prefers a routable RoCE v2 one, for each port." },
    { "SW_IB_TC", FIELD(ib_traffic_class), &sw_as_traffic_class, "0",
      "The traffic class of RDMA packets." },
    { "SW_IB_SL", FIELD(ib_service_level), &sw_as_service_level, "0", "Their service level." },
    { "SW_IB_TIMEOUT", FIELD(ib_timeout), &sw_as_ib_timeout, "20",
      "A NIC tries each packet 7 times, for 4.096 us times 2 to this power; 0 is for ever." },
    { "SW_OFI_PROVIDER", FIELD(ofi_provider), &sw_as_text, "",
      "The libfabric provider, such as tcp or verbs, where SW_TRANSPORTS names ofi." },
    { "SW_TIMEOUT", FIELD(timeout_ns), &sw_as_timeout, "30m",
      "Longest wait for a peer. A bare number is seconds." },
    { "SW_ALGO", FIELD(algo), &sw_as_algo, "auto",
      "Forces an algorithm. sw-info settings lists their names." },
    { "SW_REPRODUCIBLE", FIELD(reproducible), &sw_as_switch, "0",
      "1 makes every sum the canonical sum, whatever the size, algorithm or placement." },
    { "SW_WIRE", FIELD(fp8_wire), &sw_as_wire, "native",
      "fp8 lets sums of fp32, fp16 and bf16 cross the network in 8 bits, which loses precision." },
    { "SW_SIMD", FIELD(simd), &sw_as_simd, "auto",
      "Highest instruction set to use: portable, avx2 or avx512. auto takes the CPU's best." },
    { "SW_SLOT_SIZE", FIELD(slot_size), &sw_as_slot_size, "auto",
      "Size of a staging slot: a power of two from 4K to 16M. auto goes by the rank count." },
    { "SW_MAX_PEERS", FIELD(max_peers), &sw_as_peers, "64",
      "Selection avoids plans in which a rank has more peers than this, where it can." },
    { "SW_P2P_DISABLE", FIELD(p2p_disable), &sw_as_switch, "0",
      "This rank's GPU maps no peer's memory, as without nvlink in SW_TRANSPORTS." },
    { "SW_P2P_LEVEL", FIELD(p2p_level), &sw_as_p2p_level, "auto",
      "The farthest peer that a GPU maps: loc (none), nvl, pix, pxb, phb or sys. auto is pxb, or "
      "sys for two GPUs on AMD." },
    { "SW_MNNVL", FIELD(mnnvl), &sw_as_switch, "1",
      "Use NVLink between nodes, where the GPUs are in one clique and IMEX runs." },
    { "SW_GPU_VMM", FIELD(gpu_vmm), &sw_as_switch, "1",
      "Share GPU memory through VMM handles. With 0, or without them, legacy IPC is used." },
    { "SW_MULTICAST", FIELD(multicast), &sw_as_switch, "1",
      "Use NVSwitch's multicast where all GPUs of a domain have it." },
    { "SW_GPUDIRECT", FIELD(gpudirect), &sw_as_switch, "1",
      "Let NICs read and write GPU memory, where every rank's can." },
    { "SW_PROXY_SPIN", FIELD(proxy_spin_ns), &sw_as_spin, "1ms",
      "How long the progress thread spins after a kernel's traffic, before it starts to nap." },
    { "SW_MAX_SMS", FIELD(max_sms), &sw_as_sms, "auto",
      "The most SMs that a stream call takes. The least value of all ranks counts." },
    { "SW_GPU_STAGING", FIELD(gpu_staging_size), &sw_as_gpu_staging, "auto",
      "GPU memory for a communicator's large slots. auto is 128M, or 512M with GPUDirect." },
    { "SW_GPU_ON_DEMAND", FIELD(gpu_on_demand), &sw_as_switch, "1",
      "Map large slots at the first large stream call. With 0 on any rank, attaching maps them." },
    { "SW_GPU_GROW_WAIT", FIELD(gpu_grow_wait_ns), &sw_as_spin, "500ms",
      "How long that call waits for its GPU, and then for its peers, before it takes small "
      "slots." },
    { "SW_CPU_REDUCE", FIELD(cpu_reduce), &sw_as_switch, "0",
      "All-reduces on streams sum between nodes on the CPU, if every rank has this set." },
    { "SW_COPY_ENGINES", FIELD(copy_engines), &sw_as_switch, "0",
      "Give every stream call the flag SW_CALL_COPY_ENGINES, so that those it serves take no SM." },
    { "SW_GRAPH_MIXING", FIELD(graph_mixing), &sw_as_switch, "1",
      "Order a graph's stream calls with those outside it. With 0 the caller does that." },
    { "SW_SHM_COPY", FIELD(shm_copy), &sw_as_copy, "auto",
      "How payloads cross shared memory: cached, streamed, string or read. auto measures them." },
    { "SW_SHM_LATENCY", FIELD(shm_latency_ns), &sw_as_latency, "250ns",
      "The cost model's latency within a node." },
    { "SW_SHM_RATE", FIELD(shm_rate), &sw_as_rate, "10G",
      "The cost model's bytes a second within a node." },
    { "SW_DOMAIN_RATE", FIELD(domain_rate), &sw_as_rate, "20G",
      "The cost model's bytes a second out of a socket or NVLink domain, which its ranks share." },
    { "SW_NET_LATENCY", FIELD(net_latency_ns), &sw_as_latency, "10us",
      "The cost model's latency between nodes." },
    { "SW_NET_RATE", FIELD(net_rate), &sw_as_rate, "3G",
      "The cost model's bytes a second on a node's link, which its ranks share." },
    { "SW_NCCL_BLOCKING", FIELD(nccl_blocking), &sw_as_blocking, "auto",
      "0 or 1 replaces config.blocking for every communicator of the NCCL library." },
    { "SW_REPLACE_GLOO", FIELD(replace_gloo), &sw_as_switch, "0",
      "PyTorch's gloo groups use our backend. switchyard run sets it, in the environment." },
    { "SW_PLUGINS", FIELD(plugins), &sw_as_switch, "0",
      "Turns on the plugins for vLLM and SGLang. switchyard run sets it, in the environment." },
    { "SW_REPORT_CALLS", FIELD(report_calls), &sw_as_switch, "0",
      "Each rank ends with a line that counts the calls it has served. switchyard run sets it." },
    { "SW_DEBUG", FIELD(debug), &sw_as_level, "warn", "What to log: none, warn or info." },
    { "SW_DEBUG_FILE", FIELD(debug_file), &sw_as_text, "",
      "A file to append the log to, in place of standard error. %h is the host and %p the pid." },
    { "SW_TRACE_FILE", FIELD(trace_file), &sw_as_text, "",
      "A file to add a trace of calls and waits to, which Perfetto opens. It takes %h and %p "
      "too." },
    { "SW_CONF_FILE", FIELD(conf_file), &sw_as_text, "",
      "The only configuration file to read, in place of NCCL's. /dev/null is for none." },
};

static const setting *row_named(const char *name)
{
    for (const setting *row = table; row < table + COUNT(table); row++)
        if (strcmp(name, row->name) == 0)
            return row;
    return NULL;
}

static sw_status no_such_setting(const char *name)
{
    return sw_fail(SW_ERR_ARGUMENT, "there is no setting named %s", name);
}

static void format(const sw_settings *settings, const setting *row, char out[SW_LONGEST_SETTING])
{
    out[0] = '\0';
    row->kind->format(row->kind, (const char *)settings + row->offset, out);
}

/* False if it is too long for the row. */
static bool trim(char out[SW_LONGEST_SETTING], const setting *row, const char *text)
{
    size_t size = row->size > SW_SETTING_TEXT_SIZE ? row->size : SW_SETTING_TEXT_SIZE;

    return sw_copy_trimmed(out, size, text, strlen(text));
}

static sw_status too_long(const setting *row, const sw_variable *variable)
{
    return sw_fail(SW_ERR_ARGUMENT, "%s is too long; the limit is %zu characters",
                   sw_variable_place(variable).text,
                   (row->size > SW_SETTING_TEXT_SIZE ? row->size : SW_SETTING_TEXT_SIZE) - 1);
}

static sw_status assign(sw_settings *settings, const setting *row, const sw_variable *variable)
{
    char text[SW_LONGEST_SETTING];

    if (!trim(text, row, variable->value ? variable->value : ""))
        return too_long(row, variable);
    if (row->kind->parse(row->kind, text[0] ? text : row->initial, (char *)settings + row->offset))
        return SW_OK;
    return sw_value_refuse(row->kind, sw_variable_place(variable).text, text);
}

static sw_alias_effect read_alias(sw_settings *settings, const sw_alias *alias, const char *value)
{
    const setting *row = row_named(alias->setting);
    char text[SW_LONGEST_SETTING];

    if (alias->read)
        return sw_copy_trimmed(text, sizeof text, value, strlen(value))
                   ? alias->read(text, settings)
                   : SW_ALIAS_IGNORED;
    return trim(text, row, value) &&
                   row->kind->parse(row->kind, text, (char *)settings + row->offset)
               ? SW_ALIAS_READ
               : SW_ALIAS_IGNORED;
}

/* For an alias whose setting is set: it is worth a word only if it asks for something else. */
static sw_alias_effect try_alias(const sw_settings *settings, const sw_alias *alias,
                                 const char *value)
{
    char ours[SW_LONGEST_SETTING], theirs[SW_LONGEST_SETTING];
    sw_settings copy = *settings;
    sw_alias_effect effect = read_alias(&copy, alias, value);

    format(settings, row_named(alias->setting), ours);
    format(&copy, row_named(alias->setting), theirs);
    if (effect == SW_ALIAS_REFUSED || strcmp(ours, theirs) != 0)
        return SW_ALIAS_OVERRIDDEN;
    return effect == SW_ALIAS_IGNORED ? effect : SW_ALIAS_AGREES;
}

static sw_status load_aliases(sw_settings *settings)
{
    for (size_t i = 0; i < SW_NUM_ALIASES; i++) {
        const sw_alias *alias = &sw_aliases[i];
        sw_variable variable = sw_variable_find(alias->variable);

        if (!variable.value)
            continue;
        settings->alias_effects[i] = sw_variable_find(alias->setting).value
                                         ? try_alias(settings, alias, variable.value)
                                         : read_alias(settings, alias, variable.value);
        if (settings->alias_effects[i] == SW_ALIAS_REFUSED)
            return sw_value_refuse(row_named(alias->setting)->kind,
                                   sw_variable_place(&variable).text, variable.value);
    }
    return SW_OK;
}

static void log_sources(const sw_settings *settings)
{
    static atomic_flag logged = ATOMIC_FLAG_INIT;

    if (settings->debug < SW_LOG_INFO || atomic_flag_test_and_set(&logged))
        return;
    for (const setting *row = table; row < table + COUNT(table); row++) {
        sw_place_text source = sw_setting_source(settings, row->name);

        if (source.text[0] && strcmp(source.text, row->name) != 0)
            sw_log(SW_LOG_INFO, "%s comes from %s", row->name, source.text);
    }
}

sw_status sw_settings_load(sw_settings *settings)
{
    sw_status status = SW_OK;

    memset(settings, 0, sizeof *settings);
    for (const setting *row = table; row < table + COUNT(table) && !status; row++) {
        sw_variable variable = sw_variable_find(row->name);

        status = assign(settings, row, &variable);
    }
    if (status || (status = load_aliases(settings)))
        return status;
    if (!sw_variable_find("SW_TRANSPORTS").value && !sw_alias_sets(settings, "NCCL_NET", NULL))
        settings->transports_of_any_network = settings->transports;
    sw_list_ignored(settings);
    sw_log_configure(settings->debug, settings->debug_file);
    log_sources(settings);
    return SW_OK;
}

sw_status sw_settings_set(sw_settings *settings, const char *name, const char *text)
{
    const setting *row = row_named(name);
    sw_status status =
        row ? assign(settings, row, &(sw_variable){ name, text }) : no_such_setting(name);

    if (!status)
        sw_aliases_give_way(settings, name);
    return status;
}

sw_status sw_setting_get(const char *name, char value[SW_SETTING_SIZE])
{
    char text[SW_LONGEST_SETTING];
    sw_settings settings;

    if (!name || !value)
        return sw_fail(SW_ERR_ARGUMENT, "sw_setting_get: %s is NULL", name ? "value" : "name");
    value[0] = '\0';
    const setting *row = row_named(name);
    sw_status status = row ? sw_settings_load(&settings) : no_such_setting(name);
    if (status)
        return status;
    format(&settings, row, text);
    if (!sw_copy_trimmed(value, SW_SETTING_SIZE, text, strlen(text)))
        return sw_fail(SW_ERR_ARGUMENT, "sw_setting_get: the value of %s is longer than %d bytes",
                       name, SW_SETTING_SIZE - 1);
    return SW_OK;
}

size_t sw_setting_count(void)
{
    return COUNT(table);
}

const char *sw_setting_name(size_t index)
{
    return table[index].name;
}

void sw_setting_describe(const sw_settings *settings, size_t index, sw_setting_info *info)
{
    const setting *row = &table[index];

    *info = (sw_setting_info){ row->name, row->initial, row->help };
    for (const sw_alias *alias = sw_aliases; alias < sw_aliases + SW_NUM_ALIASES; alias++)
        if (strcmp(alias->setting, row->name) == 0)
            sw_append_item(info->aliases, sizeof info->aliases, alias->variable);
    if (!row->kind->expected)
        sw_value_words(row->kind, info->values);
    format(settings, row, info->value);
}

sw_place_text sw_setting_source(const sw_settings *settings, const char *name)
{
    sw_variable variable = sw_variable_find(name);
    sw_place_text source = { "" };

    if (variable.value)
        return sw_variable_place(&variable);
    for (const sw_alias *alias = sw_aliases; alias < sw_aliases + SW_NUM_ALIASES; alias++)
        if (strcmp(alias->setting, name) == 0 && sw_alias_sets(settings, alias->variable, name)) {
            variable = sw_variable_find(alias->variable);
            sw_append_item(source.text, sizeof source.text, sw_variable_place(&variable).text);
        }
    return source;
}

sw_place_text sw_setting_source_text(const sw_settings *settings, const char *name)
{
    sw_place_text source = sw_setting_source(settings, name), out = { "" };

    if (source.text[0] && strcmp(source.text, name) != 0)
        snprintf(out.text, sizeof out.text, " (from %.240s)", source.text);
    return out;
}
