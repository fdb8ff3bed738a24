/* Settings: one table drives parsing, sw-info and the docs. */
#ifndef SW_BASE_SETTINGS_H
#define SW_BASE_SETTINGS_H

#include "base/log.h"
#include "base/transport_rows.h"
#include "base/variables.h"
#include "base/wire_type.h"

/* How a payload crosses shared memory. */
typedef enum {
    SW_COPY_CACHED,      /* ordinary stores into a slot */
    SW_COPY_NONTEMPORAL, /* non-temporal stores into a slot */
    SW_COPY_STRING,      /* the CPU's block copy into a slot */
    SW_COPY_READ,        /* the receiver reads the sender's buffer with process_vm_readv */
    SW_COPY_AUTO,        /* whichever is measured to be fastest, for each pair and size */
} sw_copy_method;

/* How far apart two GPUs of a node are, as NCCL names it. Each includes those before it. */
typedef enum {
    SW_P2P_AUTO, /* only as a setting */
    SW_P2P_LOC,  /* one GPU; as a setting, no mapping at all */
    SW_P2P_NVL,  /* NVLink */
    SW_P2P_PIX,  /* one PCIe switch */
    SW_P2P_PXB,  /* a tree of them */
    SW_P2P_PHB,  /* a CPU */
    SW_P2P_SYS,  /* the link between sockets */
} sw_p2p_level;

/* Lists, the log's path and the host id have room for what NCCL takes. */
enum {
    SW_SETTING_TEXT_SIZE = SW_SETTING_SIZE,
    SW_LONGEST_SETTING = PATH_MAX,
    SW_NUM_ALIASES = 28,
};

typedef struct {
    char socket_ifname[1024]; /* "" where unset, like the other texts */
    int socket_family;        /* AF_UNSPEC, AF_INET or AF_INET6 */
    /* No variable sets it: zero, or the sw_address that a communicator and its children keep. */
    uint8_t own_address[24];
    char comm_id[SW_SETTING_TEXT_SIZE];
    char secret[SW_SETTING_TEXT_SIZE];
    char host_id[1024];
    char domain_id[SW_SETTING_TEXT_SIZE];
    char topo_file[SW_SETTING_TEXT_SIZE];
    char
        near_gpu[SW_SETTING_TEXT_SIZE]; /* a PCI bus id; where unset, init puts the current GPU's */
    uint32_t transports;
    uint32_t transports_of_any_network; /* 0 if a variable has chosen the network */
    char ib_hca[2048];
    int ib_gid_index; /* -1 chooses */
    int ib_traffic_class, ib_service_level, ib_timeout;
    char ofi_provider[SW_SETTING_TEXT_SIZE];
    uint64_t timeout_ns;
    sw_algo algo;
    bool reproducible;
    int fp8_wire;       /* 0 or 1 */
    sw_simd simd;       /* the highest level to use */
    uint64_t slot_size; /* 0 chooses by rank count; otherwise a power of two, 4 KiB to 16 MiB */
    uint64_t max_peers;
    int p2p_level; /* an sw_p2p_level */
    bool p2p_disable, mnnvl, gpu_vmm, multicast, gpudirect;
    uint64_t proxy_spin_ns;
    int max_sms; /* -1 for no cap */
    bool gpu_on_demand;
    uint64_t gpu_grow_wait_ns;
    uint64_t gpu_staging_size; /* 0 chooses; otherwise a power of two */
    bool graph_mixing, cpu_reduce, copy_engines;
    sw_copy_method shm_copy;
    uint64_t shm_latency_ns, net_latency_ns;
    uint64_t shm_rate, domain_rate, net_rate; /* bytes a second */
    int nccl_blocking;                        /* the NCCL library reads it as text */
    bool replace_gloo, plugins;               /* the Python package reads these */
    bool report_calls;
    sw_log_level debug;
    char debug_file[SW_LONGEST_SETTING];
    char trace_file[SW_SETTING_TEXT_SIZE];
    char conf_file[SW_LONGEST_SETTING];

    uint8_t alias_effects[SW_NUM_ALIASES]; /* an sw_alias_effect for each of sw_aliases */
    char ignored[3072];                    /* a list of what is set and has no effect */
} sw_settings;

/* Each setting takes its own variable, or else its aliases, or else its default. A malformed value
 * is SW_ERR_ARGUMENT, naming the variable, the value and what is expected. An empty value counts as
 * unset. It also configures the log. */
sw_status sw_settings_load(sw_settings *settings);

/* Set one setting from text, as if the variable `name`, such as "SW_ALGO", held it. */
sw_status sw_settings_set(sw_settings *settings, const char *name, const char *text);

typedef struct {
    const char *name, *initial, *help; /* "" where there is none */
    char aliases[128];
    char values[SW_SETTING_TEXT_SIZE]; /* "" unless it takes one of a few words */
    char value[SW_LONGEST_SETTING];    /* "" where unset; the secret is hidden */
} sw_setting_info;

size_t sw_setting_count(void);
const char *sw_setting_name(size_t index);

/* The row `index`, below sw_setting_count(), with the value that it has in `settings`. */
void sw_setting_describe(const sw_settings *settings, size_t index, sw_setting_info *info);

/* The variables that gave a setting its value, with their files; "" for the default. */
sw_place_text sw_setting_source(const sw_settings *settings, const char *name);

/* For a message that names the setting: " (from SOURCE)", or "" if the name says it all. */
sw_place_text sw_setting_source_text(const sw_settings *settings, const char *name);

/* SW_SOCKET_IFNAME, taken apart. */
typedef struct {
    bool exclude, exact;
    const char *names; /* a list for sw_next_item */
} sw_name_filter;

sw_name_filter sw_name_filter_of(const char *text);

#endif
