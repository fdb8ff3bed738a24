/* The kinds of value that settings hold. */
#ifndef SW_BASE_SETTING_KINDS_H
#define SW_BASE_SETTING_KINDS_H

#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct sw_value_kind sw_value_kind;
struct sw_value_kind {
    /* Leaves the field alone on failure. The caller sees that a text fits its field. */
    bool (*parse)(const sw_value_kind *kind, const char *text, void *field);
    /* Writes up to SW_LONGEST_SETTING bytes to `out`, which starts empty. */
    void (*format)(const sw_value_kind *kind, const void *field, char *out);
    const char *expected;     /* NULL: one of `words` */
    const char *const *words; /* of an enumeration, whose field is an int */
    int word_count;
    uint64_t least, most, bare_ns; /* of a number, whose field is a uint64_t */
};

extern const sw_value_kind sw_as_text, sw_as_secret, sw_as_interfaces, sw_as_host_port,
    sw_as_bus_id, sw_as_family, sw_as_algo, sw_as_wire, sw_as_blocking, sw_as_copy, sw_as_level,
    sw_as_simd, sw_as_p2p_level, sw_as_switch, sw_as_transports, sw_as_devices, sw_as_gid_index,
    sw_as_traffic_class, sw_as_service_level, sw_as_ib_timeout, sw_as_timeout, sw_as_latency,
    sw_as_spin, sw_as_rate, sw_as_peers, sw_as_sms, sw_as_gpu_staging, sw_as_slot_size;

/* Append the kind's words, as in "a, b or c". */
void sw_value_words(const sw_value_kind *kind, char words[SW_SETTING_SIZE]);

/* SW_ERR_ARGUMENT, with a message that says what the kind expects. */
sw_status sw_value_refuse(const sw_value_kind *kind, const char *variable, const char *text);

#endif
