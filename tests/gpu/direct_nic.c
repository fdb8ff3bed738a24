/* A NIC that reaches GPU memory, in the place of verbs, for ranks that are threads of one process.
 *
 * It is as unhelpful as real ones may be: it reads a source late, delivers in any order, and holds
 * what it writes to a GPU back until the driver's flush. It also has the driver report GPUDirect.
 *
 *   DIRECT_NIC=refuse       rank 1 cannot register
 *   DIRECT_NIC=unflushable  the driver has no flush
 *   DIRECT_NIC=grace        the GPUs use the host's page tables
 *   DIRECT_ORDERING         the GPUs' ordering of remote writes: 0 (the default), 100 or 200
 */
#include "bootstrap/descriptor.h"
#include "gpu/memory/memory.h"
#include "gpusim/races/host.h"
#include "support/check.h"
#include "transports/rdma/handles.h"
#include "transports/rdma/nic.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>

enum { MOST_RANKS = 8, MOST_GPUS = 8 };

/* A region, or the key to one. */
typedef struct {
    sw_handle listed;
    struct extent {
        char *base;
        uint64_t size;
        CUcontext context; /* NULL for host memory */
        int device;
    } extent;
} region;

typedef struct packet packet;
struct packet {
    packet *next;
    sw_nic_write write;
    struct extent target;
    int source;
    char bytes[];
};

typedef struct {
    sw_nic nic;
    sw_nic_config config;
    sw_handle *handles;
    packet *posted, *arrived;
    uint64_t random;
} direct_nic;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static direct_nic *nics[MOST_RANKS];
static packet *unflushed[MOST_GPUS];
static sw_cuda_driver driver;
static __typeof__(gpusim_nic_write) *nic_write;
static __typeof__(gpusim_nic_read) *nic_read;

static bool is_mode(const char *mode)
{
    const char *set = getenv("DIRECT_NIC");

    return set && !strcmp(set, mode);
}

static unsigned ordering(void)
{
    const char *set = getenv("DIRECT_ORDERING");

    return set ? (unsigned)strtoul(set, NULL, 10) : 0;
}

static void append(packet **list, packet *last)
{
    while (*list)
        list = &(*list)->next;
    last->next = NULL;
    *list = last;
}

static void land(packet *landing)
{
    char *to = landing->target.base + landing->write.offset;

    if (landing->target.context)
        CHECK_EQ(nic_write(sw_gpu_address(to), landing->bytes, landing->write.size, ordering()),
                 CUDA_SUCCESS);
    else if (landing->write.size)
        memcpy(to, landing->bytes, landing->write.size);
    free(landing);
}

static CUresult flush(CUflushGPUDirectRDMAWritesTarget target,
                      CUflushGPUDirectRDMAWritesScope scope)
{
    CUdevice device;

    /* A flush that the GPU does not need, or that reaches beyond any reader, only costs time. */
    CHECK(!is_mode("unflushable") && scope > ordering() && !driver.CtxGetDevice(&device));
    CHECK(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER || getenv("TEST_HOSTS"));
    pthread_mutex_lock(&lock);
    for (packet *first; (first = unflushed[device]); land(first))
        unflushed[device] = first->next;
    pthread_mutex_unlock(&lock);
    return driver.FlushGPUDirectRDMAWrites(target, scope);
}

static CUresult get_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
        *value = (int)ordering();
    else if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
        *value = !is_mode("unflushable");
    else if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)
        *value = is_mode("grace");
    else if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED ||
             attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
        *value = 1;
    else
        return driver.DeviceGetAttribute(value, attribute, device);
    return CUDA_SUCCESS;
}

static CUresult get_dmabuf(void *fd, CUdeviceptr start, size_t size, CUmemRangeHandleType type,
                           unsigned long long flags)
{
    (void)type;
    CHECK_EQ(flags, 0); /* the driver's flush covers no other mapping */
    CHECK_EQ((start | size) % (size_t)sysconf(_SC_PAGESIZE), 0);
    *(int *)fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return CUDA_SUCCESS;
}

static void wrap_driver(void)
{
    CHECK_OK(sw_cuda_load());
    driver = sw_cu;
    void *simulator = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

    *(void **)&nic_write = dlsym(simulator, "gpusim_nic_write");
    *(void **)&nic_read = dlsym(simulator, "gpusim_nic_read");
    CHECK(nic_write && nic_read);
    sw_cu.DeviceGetAttribute = get_attribute;
    sw_cu.FlushGPUDirectRDMAWrites = flush;
    sw_cu.MemGetHandleForAddressRange = get_dmabuf;
}

static sw_status direct_open(const sw_nic_config *config, sw_nic **nic)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    direct_nic *self = malloc(sizeof *self);

    CHECK(self && config->size <= MOST_RANKS);
    pthread_once(&once, wrap_driver);
    *self = (direct_nic){ { sw_fd_open(SW_FD_EVENT, 0), 20000, 0, true },
                          *config,
                          .random = (uint64_t)config->rank };
    pthread_mutex_lock(&lock);
    nics[config->rank] = self;
    pthread_mutex_unlock(&lock);
    *nic = &self->nic;
    return SW_OK;
}

static void free_packets(packet *first)
{
    for (packet *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

static void direct_close(sw_nic *nic)
{
    direct_nic *self = (direct_nic *)nic;

    pthread_mutex_lock(&lock);
    nics[self->config.rank] = NULL;
    pthread_mutex_unlock(&lock);
    free_packets(self->posted);
    free_packets(self->arrived);
    for (sw_handle *at = self->handles, *next; at; at = next) {
        next = at->next;
        sw_handle_free(at);
    }
    sw_fd_close(&nic->fd);
    free(self);
}

static sw_status direct_describe(sw_nic *nic, int peer, sw_blob *address)
{
    (void)nic, (void)peer;
    address->size = 0;
    return SW_OK;
}

static sw_status direct_join(sw_nic *nic, int peer, const sw_blob *address, int *rail_count)
{
    (void)nic, (void)peer, (void)address;
    *rail_count = 1;
    return SW_OK;
}

static void direct_leave(sw_nic *nic, int peer)
{
    (void)nic, (void)peer;
}

static void *add_handle(sw_nic *nic, const void *extent, sw_blob *key)
{
    region *made = sw_handle_add(&((direct_nic *)nic)->handles, sizeof *made);

    CHECK(made);
    memcpy(&made->extent, extent, sizeof made->extent);
    if (key)
        memcpy(key->bytes, extent, key->size = sizeof made->extent);
    return made;
}

static sw_status direct_add_region(sw_nic *nic, void *base, uint64_t size, void **out, sw_blob *key)
{
    *out = add_handle(nic, &(struct extent){ base, size }, key);
    return SW_OK;
}

static sw_status direct_add_gpu_region(sw_nic *nic, void *base, uint64_t size,
                                       const sw_gpu_range *where, void **out, sw_blob *key)
{
    struct extent extent = { base, size, .device = where->device };

    CHECK(fcntl(where->dmabuf, F_GETFD) >= 0 && !driver.CtxGetCurrent(&extent.context));
    CHECK_EQ(where->offset, (uintptr_t)base % (size_t)sysconf(_SC_PAGESIZE));
    if (is_mode("refuse") && ((direct_nic *)nic)->config.rank == 1)
        return sw_fail(SW_ERR_SYSTEM, "the test's NIC refuses");
    *out = add_handle(nic, &extent, key);
    return SW_OK;
}

static sw_status direct_add_key(sw_nic *nic, int peer, const sw_blob *blob, void **key)
{
    (void)peer;
    *key = add_handle(nic, blob->bytes, NULL);
    return SW_OK;
}

static void direct_drop(sw_nic *nic, void *handle)
{
    (void)nic;
    sw_handle_free(handle);
}

static sw_status direct_post(sw_nic *nic, const sw_nic_write *write, bool *taken)
{
    direct_nic *self = (direct_nic *)nic;
    packet *made = malloc(sizeof *made + write->size);

    CHECK(made);
    *made = (packet){ NULL, *write, .source = self->config.rank };
    if (write->size) {
        const struct extent *from = &((region *)write->region)->extent;

        made->target = ((region *)write->key)->extent;
        CHECK_EQ(write->from_gpu, from->context != NULL);
        CHECK((const char *)write->data >= from->base &&
              (const char *)write->data + write->size <= from->base + from->size);
        CHECK(write->offset + write->size <= made->target.size);
    }
    append(&self->posted, made);
    *taken = true;
    return SW_OK;
}

static sw_status direct_doorbell(sw_nic *nic, int peer)
{
    (void)nic, (void)peer;
    return SW_OK;
}

static void transmit(direct_nic *self, packet *leaving)
{
    sw_nic_write write = leaving->write;

    if (write.from_gpu)
        CHECK_EQ(nic_read(leaving->bytes, sw_gpu_address(write.data), write.size), CUDA_SUCCESS);
    else if (write.size)
        memcpy(leaving->bytes, write.data, write.size);
    pthread_mutex_lock(&lock);
    if (nics[write.peer]) {
        append(&nics[write.peer]->arrived, leaving);
        eventfd_write(nics[write.peer]->nic.fd, 1);
    } else {
        free(leaving);
    }
    pthread_mutex_unlock(&lock);
    self->config.sink.finished(self->config.sink.context, write.cookie);
}

static sw_status direct_poll(sw_nic *nic)
{
    direct_nic *self = (direct_nic *)nic;

    for (packet **place = &self->posted, *found; (found = *place);)
        if (random_below(&self->random, 8)) {
            place = &found->next;
        } else {
            *place = found->next;
            transmit(self, found);
        }
    pthread_mutex_lock(&lock);
    for (packet *first; (first = self->arrived);) {
        self->arrived = first->next;
        self->config.sink.arrived(self->config.sink.context, first->source, first->write.immediate);
        if (first->target.context && !ordering())
            append(&unflushed[first->target.device], first);
        else
            land(first);
    }
    pthread_mutex_unlock(&lock);
    return SW_OK;
}

static sw_status direct_arm(sw_nic *nic, bool *idle)
{
    pthread_mutex_lock(&lock);
    eventfd_read(nic->fd, &(eventfd_t){ 0 });
    *idle = !((direct_nic *)nic)->arrived;
    pthread_mutex_unlock(&lock);
    return SW_OK;
}

static sw_status open_port(const sw_port_config *config, sw_port **port,
                           sw_endpoint_address *endpoint)
{
    static const sw_nic_ops operations = {
        .open = direct_open,
        .close = direct_close,
        .describe = direct_describe,
        .join = direct_join,
        .leave = direct_leave,
        .add_region = direct_add_region,
        .add_gpu_region = direct_add_gpu_region,
        .drop_region = direct_drop,
        .add_key = direct_add_key,
        .drop_key = direct_drop,
        .post = direct_post,
        .doorbell = direct_doorbell,
        .poll = direct_poll,
        .arm = direct_arm,
    };

    return sw_rdma_open(&operations, config, port, endpoint);
}

__attribute__((constructor)) static void replace_verbs(void)
{
    static const sw_transport direct = { .open = open_port };

    sw_transports[SW_TRANSPORT_VERBS] = &direct;
}
