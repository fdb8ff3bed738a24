/* The table of aliases, and a reader for each. NCCL starts with almost any value, so a value that
 * we cannot follow is ignored, and ignored.c names it. */
#include "base/aliases.h"

#include "base/numbers.h"
#include "base/parse.h"
#include "base/setting_kinds.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Numbers. */

/* NCCL takes what strtoll does in base 0, whatever follows it. It reads any word as 0; we read
 * those of a switch as they are meant, and no other. */
static bool read_number(const char *text, long long *number)
{
    char *end;
    bool on;

    errno = 0;
    *number = strtoll(text, &end, 0);
    if (end != text || !sw_parse_bool(text, &on))
        return end != text && !errno;
    *number = on;
    return true;
}

static bool read_between(const char *text, long long least, long long most, long long *number)
{
    return read_number(text, number) && *number >= least && *number <= most;
}

static sw_alias_effect read_0_or_1(const char *text, bool *field)
{
    long long number;

    if (!read_between(text, 0, 1, &number))
        return SW_ALIAS_IGNORED;
    *field = number;
    return SW_ALIAS_READ;
}

static sw_alias_effect store(int *field, long long number)
{
    *field = (int)number;
    return SW_ALIAS_READ;
}

static sw_alias_effect read_gid_index(const char *text, sw_settings *s)
{
    long long index;

    return read_between(text, LLONG_MIN, 255, &index)
               ? store(&s->ib_gid_index, index < 0 ? -1 : index)
               : SW_ALIAS_IGNORED;
}

/* -1 is NCCL's default, and of any other value the NIC gets the low byte. */
static sw_alias_effect read_traffic_class(const char *text, sw_settings *s)
{
    long long class;

    return read_number(text, &class) ? store(&s->ib_traffic_class, class == -1 ? 0 : class & 255)
                                     : SW_ALIAS_IGNORED;
}

static sw_alias_effect read_service_level(const char *text, sw_settings *s)
{
    long long level;

    return read_between(text, -1, 15, &level) ? store(&s->ib_service_level, level < 0 ? 0 : level)
                                              : SW_ALIAS_IGNORED;
}

/* From 32 on, NCCL's timeout is endless, as it is at 0. */
static sw_alias_effect read_ib_timeout(const char *text, sw_settings *s)
{
    long long power;

    return read_between(text, 0, LLONG_MAX, &power) ? store(&s->ib_timeout, power < 32 ? power : 0)
                                                    : SW_ALIAS_IGNORED;
}

static sw_alias_effect read_max_ctas(const char *text, sw_settings *s)
{
    long long count;

    return read_between(text, 1, LLONG_MAX, &count)
               ? store(&s->max_sms, count < 1024 ? count : 1024)
               : SW_ALIAS_IGNORED;
}

static sw_alias_effect read_blocking(const char *text, sw_settings *s)
{
    long long blocking;

    return read_between(text, 0, 1, &blocking) ? store(&s->nccl_blocking, 1 + blocking)
                                               : SW_ALIAS_IGNORED;
}

/* A number, or names with "|" between them. Only ZERO, which is 2, asks for the copy engines. */
static sw_alias_effect read_cta_policy(const char *text, sw_settings *s)
{
    long long policy;

    if (strcasestr(text, "ZERO"))
        policy = 2;
    else if (strcasestr(text, "DEFAULT") || strcasestr(text, "EFFICIENCY"))
        policy = 0;
    else if (!read_between(text, 0, 3, &policy))
        return SW_ALIAS_IGNORED;
    s->copy_engines = policy & 2;
    return SW_ALIAS_READ;
}

static sw_alias_effect read_graph_mixing(const char *text, sw_settings *s)
{
    return read_0_or_1(text, &s->graph_mixing);
}

static sw_alias_effect read_runtime_connect(const char *text, sw_settings *s)
{
    return read_0_or_1(text, &s->gpu_on_demand);
}

static sw_alias_effect read_p2p_disable(const char *text, sw_settings *s)
{
    return read_0_or_1(text, &s->p2p_disable);
}

/* -2, NCCL's default, is "where it is supported". */
static sw_alias_effect read_cumem(const char *text, sw_settings *s)
{
    long long number;

    if (!read_number(text, &number))
        return SW_ALIAS_IGNORED;
    s->gpu_vmm = number > 0 || number == -2;
    return SW_ALIAS_READ;
}

static sw_alias_effect read_nvls(const char *text, sw_settings *s)
{
    long long number;

    if (!read_number(text, &number))
        return SW_ALIAS_IGNORED;
    s->multicast = number != 0;
    return SW_ALIAS_READ;
}

static sw_alias_effect read_mnnvl(const char *text, sw_settings *s)
{
    long long number;

    if (!read_number(text, &number))
        return SW_ALIAS_IGNORED;
    s->mnnvl = number != 0;
    return SW_ALIAS_READ;
}

/* NCCL's level is the greatest distance at which a path is used. Its numbers leave out NVLink. */
static sw_alias_effect read_p2p_level(const char *text, sw_settings *s)
{
    long long level;

    if (read_between(text, 0, LLONG_MAX, &level))
        return store(&s->p2p_level, !level      ? SW_P2P_LOC
                                    : level < 4 ? SW_P2P_NVL + level
                                                : SW_P2P_SYS);
    return sw_as_p2p_level.parse(&sw_as_p2p_level, text, &s->p2p_level) ? SW_ALIAS_READ
                                                                        : SW_ALIAS_IGNORED;
}

/* For a NIC we honour only "never". */
static sw_alias_effect read_gdr_level(const char *text, sw_settings *s)
{
    long long level;

    if (strcasecmp(text, "LOC") != 0 && !read_between(text, 0, 0, &level))
        return SW_ALIAS_IGNORED;
    s->gpudirect = false;
    return SW_ALIAS_READ;
}

/* Transports. */

static sw_alias_effect read_shm_disable(const char *text, sw_settings *s)
{
    bool disable = false;
    sw_alias_effect effect = read_0_or_1(text, &disable);

    s->transports &= ~((uint32_t)disable << SW_TRANSPORT_SHM);
    return effect;
}

/* It leaves NCCL's plugins alone, so EFA stays. */
static sw_alias_effect read_ib_disable(const char *text, sw_settings *s)
{
    long long disable;

    if (!read_number(text, &disable))
        return SW_ALIAS_IGNORED;
    if (disable)
        s->transports &= ~(1U << SW_TRANSPORT_VERBS);
    return SW_ALIAS_READ;
}

/* As in NCCL, a network that is named and cannot start is an error, and no reason to use TCP. */
static bool take_network(const char *name, uint32_t *transports)
{
    /* Some plugins end their names with the version of NCCL's interface, as in IBext_v8. */
    char stem[32];

    if (!sw_copy_trimmed(stem, sizeof stem, name, strcspn(name, "_")))
        return false;
    for (int id = 0; id < SW_NUM_TRANSPORTS; id++)
        if (sw_transport_rows[id].nccl_net &&
            sw_parse_word(stem, &sw_transport_rows[id].nccl_net, 1) == 0 && *transports >> id & 1) {
            *transports &= ~(uint32_t)SW_TRANSPORTS_NETWORKS | 1U << id;
            if (id != SW_TRANSPORT_TCP)
                *transports &= ~(uint32_t)SW_TRANSPORTS_UNNAMED;
            return true;
        }
    return false;
}

static sw_alias_effect read_net(const char *text, sw_settings *s)
{
    return take_network(text, &s->transports) ? SW_ALIAS_READ : SW_ALIAS_IGNORED;
}

bool sw_choose_network(sw_settings *settings, const char *name)
{
    uint32_t transports = settings->transports_of_any_network;

    if (!transports)
        return true;
    if (!take_network(name, &transports))
        return false;
    settings->transports = transports;
    return true;
}

/* Lists of interfaces and devices, and addresses. */

enum { LONGEST_NAME = 63 };

/* An item is name[:port[:rail[:plane]]], and any of the numbers may be empty or -1. Only the list's
 * first characters may be ^ or =: a later item that has one matches nothing. */
static sw_alias_effect read_names(const char *text, bool with_ports, char *field, size_t size)
{
    sw_name_filter filter = sw_name_filter_of(text);
    char list[SW_LONGEST_SETTING];
    size_t start =
        (size_t)sprintf(list, "%s%s", filter.exclude ? "^" : "", filter.exact ? "=" : "");
    size_t used = start;
    bool whole = true;
    const char *item;

    for (size_t length; (length = sw_next_item(&filter.names, &item)) > 0;) {
        size_t name_length = sw_min(length, strcspn(item, ":"));
        const char *port = item + name_length + (name_length < length), *end = item + length;
        const char *rail = memchr(port, ':', (size_t)(end - port));
        int number = port < end && port != rail ? (int)strtol(port, NULL, 10) : -1;
        bool marked = *item == '^' || *item == '=';
        /* The comma also keeps an item's ^ or = from being read as applying to the whole list. */
        size_t added =
            (size_t)sprintf(list + used, with_ports && number != -1 ? "%s%.*s:%d" : "%s%.*s",
                            used > start || marked ? "," : "",
                            (int)sw_min(name_length, LONGEST_NAME), item, number);
        bool kept = name_length && used + added < size;

        used += kept ? added : 0;
        whole &= kept && !marked && !rail && (with_ports || number == -1);
    }
    if (used == start)
        return SW_ALIAS_IGNORED;
    *stpncpy(field, list, used) = '\0';
    return whole ? SW_ALIAS_READ : SW_ALIAS_READ_IN_PART;
}

/* NCCL takes a single character as unset. */
static sw_alias_effect read_interfaces(const char *text, sw_settings *s)
{
    return strlen(text) > 1 ? read_names(text, false, s->socket_ifname, sizeof s->socket_ifname)
                            : SW_ALIAS_IGNORED;
}

static sw_alias_effect read_devices(const char *text, sw_settings *s)
{
    return read_names(text, true, s->ib_hca, sizeof s->ib_hca);
}

/* NCCL takes the first of a list and ignores what follows the port's digits. The port is cut to 16
 * bits, and is -1 where there is none. */
static sw_alias_effect read_comm_id(const char *text, sw_settings *s)
{
    size_t length = *text == '[' ? strcspn(text, "]") : 0;
    char address[sizeof s->comm_id];
    sw_host_port host_port;

    length += strcspn(text + length, ":,");
    const char *port = text + length + (text[length] == ':');
    long number = *port && *port != ',' ? strtol(port, NULL, 10) : -1;

    if ((size_t)snprintf(address, sizeof address, "%.*s:%ld", (int)length, text, number & 0xffff) >=
            sizeof address ||
        !sw_parse_host_port(address, &host_port))
        return SW_ALIAS_REFUSED;
    memcpy(s->comm_id, address, strlen(address) + 1);
    return SW_ALIAS_READ;
}

static sw_alias_effect read_host_id(const char *text, sw_settings *s)
{
    snprintf(s->host_id, sizeof s->host_id, "%s", text);
    return SW_ALIAS_READ;
}

/* NCCL_ALGO is [list][;collective:list]..., where a list has commas, and ^ first to exclude. A
 * later entry replaces an earlier one. We follow what it leaves to all-reduce. */

enum { TREE = 1, RING = 2, NVLS = 4, NVLS_TREE = 8, PAT = 16, KNOWN_ALGORITHMS = 127 };

typedef struct {
    unsigned allowed;
    bool excludes; /* the list began with ^ */
    bool whole;    /* every entry and every name was understood */
} all_reduce_choice;

static int find_word(const char *text, size_t length, const char *const *words, int count)
{
    char word[32];

    return sw_copy_trimmed(word, sizeof word, text, length) ? sw_parse_word(word, words, count)
                                                            : -1;
}

/* A name that we do not know may be that of a later NCCL. It gets the bit after the known ones. */
static all_reduce_choice read_algorithms(const char *list)
{
    static const char *const names[] = { "tree", "ring",          "nvls",        "nvlstree",
                                         "pat",  "collnetdirect", "collnetchain" };
    const char *item;

    list += strspn(list, " \t");
    all_reduce_choice choice = { .excludes = *list == '^', .whole = true };
    list += choice.excludes;
    for (size_t length; (length = sw_next_item(&list, &item)) > 0;) {
        int index = find_word(item, length, names, COUNT(names));

        choice.whole &= index >= 0;
        choice.allowed |= 1U << (index < 0 ? COUNT(names) : index);
    }
    /* PAT has no all-reduce. */
    choice.allowed = (choice.excludes ? ~choice.allowed & KNOWN_ALGORITHMS : choice.allowed) & ~PAT;
    return choice;
}

static all_reduce_choice choice_for_all_reduce(const char *text)
{
    static const char *const collectives[] = { "allreduce",
                                               "broadcast|reduce|allgather|reducescatter" };
    all_reduce_choice choice = { KNOWN_ALGORITHMS };
    char copy[SW_LONGEST_SETTING], *rest;
    bool whole = true, first = true;

    snprintf(copy, sizeof copy, "%s", text);
    for (char *entry = strtok_r(copy, ";", &rest); entry; entry = strtok_r(NULL, ";", &rest)) {
        const char *colon = strchr(entry, ':');
        int collective = colon   ? find_word(entry, (size_t)(colon - entry), collectives, 2)
                         : first ? 0
                                 : -1;
        all_reduce_choice listed = read_algorithms(colon ? colon + 1 : entry);

        whole &= collective >= 0 && listed.whole;
        if (collective == 0)
            choice = listed;
        first = false;
    }
    choice.whole = whole;
    return choice;
}

static sw_alias_effect effect_of(all_reduce_choice choice)
{
    return choice.whole ? SW_ALIAS_READ : SW_ALIAS_READ_IN_PART;
}

/* Each of these is an error together with SW_REPRODUCIBLE=1. */
static bool rules_out_canonical_sums(const sw_settings *s)
{
    return !sw_algo_is_canonical[s->algo] || s->fp8_wire || s->cpu_reduce;
}

/* NCCL's tree adds every element in one order, so vLLM and SGLang pin it to get the same bits in
 * any batch. Our tree does not give that, and the canonical sum does. */
static sw_alias_effect read_algo_for_reproducible(const char *text, sw_settings *s)
{
    all_reduce_choice choice = choice_for_all_reduce(text);

    if (choice.allowed != TREE || rules_out_canonical_sums(s))
        return SW_ALIAS_IGNORED;
    s->reproducible = true;
    return effect_of(choice);
}

/* Megatron asks for Ring to get the same bits on a rerun, which the canonical sum gives too. */
static sw_alias_effect read_algo(const char *text, sw_settings *s)
{
    all_reduce_choice choice = choice_for_all_reduce(text);

    /* Only the hierarchical algorithm has the FP8 wire. */
    if ((choice.allowed != TREE && choice.allowed != RING) || s->reproducible || s->fp8_wire)
        return SW_ALIAS_IGNORED;
    s->algo = choice.allowed == TREE ? SW_ALGO_TREE : SW_ALGO_RING;
    return effect_of(choice);
}

/* PyTorch's deterministic mode sets ^NVLS, and means that no switch adds. In reproducible mode none
 * does anyway. */
static sw_alias_effect read_algo_for_multicast(const char *text, sw_settings *s)
{
    all_reduce_choice choice = choice_for_all_reduce(text);

    if (choice.allowed & (choice.excludes ? NVLS : NVLS | NVLS_TREE) ||
        (choice.allowed == TREE && s->reproducible))
        return SW_ALIAS_IGNORED;
    s->multicast = false;
    return effect_of(choice);
}

const sw_alias sw_aliases[] = {
    { "NCCL_SOCKET_IFNAME", "SW_SOCKET_IFNAME", read_interfaces },
    { "NCCL_SOCKET_FAMILY", "SW_SOCKET_FAMILY" },
    { "NCCL_COMM_ID", "SW_COMM_ID", read_comm_id },
    { "NCCL_HOSTID", "SW_HOST_ID", read_host_id },
    { "NCCL_SHM_DISABLE", "SW_TRANSPORTS", read_shm_disable },
    { "NCCL_IB_DISABLE", "SW_TRANSPORTS", read_ib_disable },
    { "NCCL_NET", "SW_TRANSPORTS", read_net },
    { "NCCL_IB_HCA", "SW_IB_HCA", read_devices },
    { "NCCL_IB_GID_INDEX", "SW_IB_GID_INDEX", read_gid_index },
    { "NCCL_IB_TC", "SW_IB_TC", read_traffic_class },
    { "NCCL_IB_SL", "SW_IB_SL", read_service_level },
    { "NCCL_IB_TIMEOUT", "SW_IB_TIMEOUT", read_ib_timeout },
    { "NCCL_P2P_DISABLE", "SW_P2P_DISABLE", read_p2p_disable },
    { "NCCL_P2P_LEVEL", "SW_P2P_LEVEL", read_p2p_level },
    { "NCCL_MNNVL_ENABLE", "SW_MNNVL", read_mnnvl },
    { "NCCL_CUMEM_ENABLE", "SW_GPU_VMM", read_cumem },
    { "NCCL_NVLS_ENABLE", "SW_MULTICAST", read_nvls },
    { "NCCL_ALGO", "SW_REPRODUCIBLE", read_algo_for_reproducible },
    { "NCCL_ALGO", "SW_ALGO", read_algo },
    { "NCCL_ALGO", "SW_MULTICAST", read_algo_for_multicast },
    { "NCCL_NET_GDR_LEVEL", "SW_GPUDIRECT", read_gdr_level },
    { "NCCL_MAX_CTAS", "SW_MAX_SMS", read_max_ctas },
    { "NCCL_RUNTIME_CONNECT", "SW_GPU_ON_DEMAND", read_runtime_connect },
    { "NCCL_CTA_POLICY", "SW_COPY_ENGINES", read_cta_policy },
    { "NCCL_GRAPH_MIXING_SUPPORT", "SW_GRAPH_MIXING", read_graph_mixing },
    { "NCCL_COMM_BLOCKING", "SW_NCCL_BLOCKING", read_blocking },
    { "NCCL_DEBUG", "SW_DEBUG" },
    { "NCCL_DEBUG_FILE", "SW_DEBUG_FILE" },
};

_Static_assert(COUNT(sw_aliases) == SW_NUM_ALIASES, "an effect for each");

/* The row, or -1. */
static int find_setter(const sw_settings *settings, const char *variable, const char *setting)
{
    for (int i = 0; i < SW_NUM_ALIASES; i++)
        if ((settings->alias_effects[i] == SW_ALIAS_READ ||
             settings->alias_effects[i] == SW_ALIAS_READ_IN_PART) &&
            strcmp(sw_aliases[i].variable, variable) == 0 &&
            (!setting || strcmp(sw_aliases[i].setting, setting) == 0))
            return i;
    return -1;
}

bool sw_alias_sets(const sw_settings *settings, const char *variable, const char *setting)
{
    return find_setter(settings, variable, setting) >= 0;
}

void sw_aliases_give_way(sw_settings *settings, const char *setting)
{
    int pinned = find_setter(settings, "NCCL_ALGO", "SW_REPRODUCIBLE");

    for (int i = 0; i < SW_NUM_ALIASES; i++)
        if (settings->alias_effects[i] && strcmp(sw_aliases[i].setting, setting) == 0)
            settings->alias_effects[i] = SW_ALIAS_OVERRIDDEN;
    if (pinned >= 0 && rules_out_canonical_sums(settings)) {
        settings->alias_effects[pinned] = SW_ALIAS_OVERRIDDEN;
        settings->reproducible = false;
    }
}
