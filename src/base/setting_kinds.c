/* How each kind of value is parsed and printed. */
#include "base/setting_kinds.h"

#include "base/clock.h"
#include "base/parse.h"
#include "base/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define KIB UINT64_C(1024)

static void put_text(char *out, const char *text)
{
    snprintf(out, SW_LONGEST_SETTING, "%s", text);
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

static bool parse_text(const sw_value_kind *kind, const char *text, void *field)
{
    (void)kind;
    memcpy(field, text, strlen(text) + 1);
    return true;
}

static void format_text(const sw_value_kind *kind, const void *field, char *out)
{
    (void)kind;
    put_text(out, field);
}

static void format_hidden(const sw_value_kind *kind, const void *field, char *out)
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

static bool parse_interfaces(const sw_value_kind *kind, const char *text, void *field)
{
    const char *names = sw_name_filter_of(text).names, *first;
    bool valid = !strpbrk(names, "^=") && sw_next_item(&names, &first) > 0;

    return (valid || !*text) && parse_text(kind, text, field);
}

static bool parse_host_port(const sw_value_kind *kind, const char *text, void *field)
{
    sw_host_port host_port;

    return (!*text || sw_parse_host_port(text, &host_port)) && parse_text(kind, text, field);
}

static bool parse_bus_id(const sw_value_kind *kind, const char *text, void *field)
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

static bool parse_word(const sw_value_kind *kind, const char *text, void *field)
{
    return store_int(field, sw_parse_word(text, kind->words, kind->word_count));
}

static void format_word(const sw_value_kind *kind, const void *field, char *out)
{
    int index;

    memcpy(&index, field, sizeof index);
    append_word(out, "", kind->words[index]);
}

static const int families[] = { AF_UNSPEC, AF_INET, AF_INET6 };

static bool parse_family(const sw_value_kind *kind, const char *text, void *field)
{
    int index;

    return parse_word(kind, text, &index) && store_int(field, families[index]);
}

static void format_family(const sw_value_kind *kind, const void *field, char *out)
{
    for (int i = 0; i < COUNT(families); i++)
        if (families[i] == *(const int *)field)
            format_word(kind, &i, out);
}

/* The setting is a ceiling, so the highest level and "auto" are one value. */
static bool parse_simd(const sw_value_kind *kind, const char *text, void *field)
{
    return is_word(text, "auto|best") ? store_int(field, SW_NUM_SIMD - 1)
                                      : parse_word(kind, text, field);
}

static void format_simd(const sw_value_kind *kind, const void *field, char *out)
{
    if (*(const sw_simd *)field == SW_NUM_SIMD - 1)
        put_text(out, "auto");
    else
        format_word(kind, field, out);
}

static bool parse_switch(const sw_value_kind *kind, const char *text, void *field)
{
    (void)kind;
    return sw_parse_bool(text, field);
}

static void format_switch(const sw_value_kind *kind, const void *field, char *out)
{
    format_text(kind, *(const bool *)field ? "1" : "0", out);
}

/* Sets of transports. */

#define ROW(id, name, aliases, ...) { #name, __VA_ARGS__ },
const sw_transport_row sw_transport_rows[SW_NUM_TRANSPORTS] = { SW_EACH_TRANSPORT(ROW) };

enum { PORTS = (1 << SW_NUM_TRANSPORTS) - 1, ALL_TRANSPORTS = PORTS | SW_TRANSPORTS_NVLINK };

static bool parse_transports(const sw_value_kind *kind, const char *text, void *field)
{
    const char *cursor = text + (*text == '^'), *item;
    char name[32];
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

static void format_transports(const sw_value_kind *kind, const void *field, char *out)
{
    uint32_t set = *(const uint32_t *)field;
    bool unnamed = set & SW_TRANSPORTS_UNNAMED;
    char names[SW_SETTING_TEXT_SIZE] = "";

    for (int i = 0; i < kind->word_count; i++)
        if ((set >> i & 1) != unnamed)
            append_word(names, ",", kind->words[i]);
    snprintf(out, SW_SETTING_TEXT_SIZE, "%s%.200s", !unnamed ? "" : names[0] ? "^" : "auto", names);
}

/* Numbers. */

static bool store_in_range(const sw_value_kind *kind, uint64_t value, void *field)
{
    if (value < kind->least || value > kind->most)
        return false;
    *(uint64_t *)field = value;
    return true;
}

static bool parse_duration(const sw_value_kind *kind, const char *text, void *field)
{
    uint64_t ns;

    return sw_parse_duration(text, kind->bare_ns, &ns) && store_in_range(kind, ns, field);
}

static void format_duration(const sw_value_kind *kind, const void *field, char *out)
{
    format_text(kind, sw_format_duration(*(const uint64_t *)field).text, out);
}

static bool parse_rate(const sw_value_kind *kind, const char *text, void *field)
{
    uint64_t rate;

    return sw_parse_rate(text, &rate) && store_in_range(kind, rate, field);
}

static bool parse_count(const sw_value_kind *kind, const char *text, void *field)
{
    uint64_t count;

    return sw_parse_count(text, &count) && store_in_range(kind, count, field);
}

static void format_count(const sw_value_kind *kind, const void *field, char *out)
{
    (void)kind;
    snprintf(out, SW_SETTING_TEXT_SIZE, "%" PRIu64, *(const uint64_t *)field);
}

static bool parse_slot_size(const sw_value_kind *kind, const char *text, void *field)
{
    uint64_t size;

    if (is_word(text, "auto|0")) {
        *(uint64_t *)field = 0;
        return true;
    }
    return sw_parse_size(text, &size) && !(size & (size - 1)) && store_in_range(kind, size, field);
}

static void format_size(const sw_value_kind *kind, const void *field, char *out)
{
    uint64_t size = *(const uint64_t *)field;

    format_text(kind, size ? sw_format_size(size).text : "auto", out);
}

/* The field is an int. */
static bool parse_index(const sw_value_kind *kind, const char *text, void *field)
{
    char *end;
    long value = strtol(text, &end, 10);

    return end != text && !*end && value >= (long)kind->least && value <= (long)kind->most &&
           store_int(field, (int)value);
}

static bool parse_index_or_auto(const sw_value_kind *kind, const char *text, void *field)
{
    if (!is_word(text, "auto") && strcmp(text, "-1") != 0)
        return parse_index(kind, text, field);
    *(int *)field = -1;
    return true;
}

static void format_index(const sw_value_kind *kind, const void *field, char *out)
{
    if (*(const int *)field < 0)
        format_text(kind, "auto", out);
    else
        snprintf(out, SW_SETTING_TEXT_SIZE, "%d", *(const int *)field);
}

#define WORDS(list) .words = list, .word_count = COUNT(list)

static const char *const family_words[] = { "auto|any|afunspec", "ipv4|afinet|inet|v4|4",
                                            "ipv6|afinet6|inet6|v6|6" };
#define SPELLINGS(id, name, aliases, ...) #name aliases,
static const char *const transport_words[] = { SW_EACH_TRANSPORT(SPELLINGS) "nvlink|p2p" };
static const char *const wire_words[] = { "native|none|off|0", "fp8|f8|e4m3|fp8e4m3|f8e4m3" };
static const char *const blocking_words[] = { "auto", "0|false|no|off", "1|true|yes|on" };
static const char *const p2p_words[] = { "auto",        "loc", "nvl|nvb|c2c", "pix",
                                         "pxb|p2c|pxn", "phb", "sys" };
static const char *const copy_words[] = { "cached", "streamed", "string", "read", "auto" };
/* With NCCL's levels, each at the nearest of ours. */
static const char *const level_words[] = { "none|off|0", "warn|warning|error|version",
                                           "info|debug|abort|trace|on|1" };

const sw_value_kind sw_as_text = { parse_text, format_text };
const sw_value_kind sw_as_secret = { parse_text, format_hidden };
const sw_value_kind sw_as_interfaces = {
    parse_interfaces, format_text, "a list of interfaces, such as eth, =eth0,eth1 or ^docker"
};
const sw_value_kind sw_as_host_port = { parse_host_port, format_text,
                                        "host:port or [IPv6 address]:port" };
const sw_value_kind sw_as_bus_id = { parse_bus_id, format_text,
                                     "a PCI bus id, such as 0000:3b:00.0" };
const sw_value_kind sw_as_family = { parse_family, format_family, WORDS(family_words) };
const sw_value_kind sw_as_algo = { parse_word, format_word, WORDS(sw_algo_names) };
const sw_value_kind sw_as_wire = { parse_word, format_word, WORDS(wire_words) };
const sw_value_kind sw_as_blocking = { parse_word, format_word, WORDS(blocking_words) };
const sw_value_kind sw_as_p2p_level = { parse_word, format_word, WORDS(p2p_words) };
const sw_value_kind sw_as_copy = { parse_word, format_word, WORDS(copy_words) };
const sw_value_kind sw_as_level = { parse_word, format_word, WORDS(level_words) };
const sw_value_kind sw_as_simd = { parse_simd, format_simd, "auto, portable, avx2 or avx512",
                                   WORDS(sw_simd_names) };
const sw_value_kind sw_as_switch = { parse_switch, format_switch, "1 or 0" };
const sw_value_kind sw_as_transports = { parse_transports, format_transports,
                                         "auto, or one or more of " SW_TRANSPORT_NAMES
                                         ", with or without nvlink",
                                         WORDS(transport_words) };
const sw_value_kind sw_as_devices = {
    parse_interfaces, format_text, "a list of devices, such as mlx5, =mlx5_0:1,mlx5_2:1 or ^mlx5_3"
};
const sw_value_kind sw_as_gid_index = { parse_index_or_auto, format_index, "auto, or 0 to 255",
                                        .most = 255 };
const sw_value_kind sw_as_traffic_class = { parse_index, format_index, "0 to 255", .most = 255 };
const sw_value_kind sw_as_service_level = { parse_index, format_index, "0 to 15", .most = 15 };
const sw_value_kind sw_as_ib_timeout = { parse_index, format_index, "0 to 31", .most = 31 };
/* The upper limits keep deadlines and the cost model's sums far from overflow. */
const sw_value_kind sw_as_timeout = { parse_duration,
                                      format_duration,
                                      "a time from 1ms to 3650d, such as 2s or 30m",
                                      .least = SW_MS,
                                      .most = SW_SECOND * 86400 * 3650,
                                      .bare_ns = SW_SECOND };
const sw_value_kind sw_as_latency = { parse_duration, format_duration,
                                      "a time with its unit, from 1ns to 1s, such as 10us",
                                      .least = 1, .most = SW_SECOND };
const sw_value_kind sw_as_spin = { parse_duration, format_duration,
                                   "a time with its unit, from 1us to 24h, such as 10ms",
                                   .least = SW_US, .most = 86400 * SW_SECOND };
const sw_value_kind sw_as_rate = {
    parse_rate, format_size,
    "bytes a second from 1K to 16T, such as 12.5G or 12.5GB/s, or bits, such as 100Gb/s",
    .least = KIB, .most = UINT64_C(16) << 40
};
const sw_value_kind sw_as_peers = { parse_count, format_count, "a whole number from 1 to 65536",
                                    .least = 1, .most = 65536 };
const sw_value_kind sw_as_sms = { parse_index_or_auto, format_index, "auto, or 1 to 1024",
                                  .least = 1, .most = 1024 };
const sw_value_kind sw_as_gpu_staging = { parse_slot_size, format_size,
                                          "auto, or a power of two from 64K to 16G",
                                          .least = 64 * KIB, .most = UINT64_C(16) << 30 };
const sw_value_kind sw_as_slot_size = { parse_slot_size, format_size,
                                        "auto, or a power of two from 4K to 16M", .least = 4 * KIB,
                                        .most = 16 * KIB * KIB };

void sw_value_words(const sw_value_kind *kind, char words[SW_SETTING_SIZE])
{
    for (int i = 0; i < kind->word_count; i++)
        append_word(words, i + 1 < kind->word_count ? ", " : " or ", kind->words[i]);
}

sw_status sw_value_refuse(const sw_value_kind *kind, const char *variable, const char *text)
{
    char words[SW_SETTING_TEXT_SIZE] = "";

    sw_value_words(kind, words);
    return sw_fail(SW_ERR_ARGUMENT, "%s is \"%.300s\"; expected %s", variable, text,
                   kind->expected ? kind->expected : words);
}
