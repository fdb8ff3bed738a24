/* A communicator's GPU. */
#include "gpu/runtime/gpu.h"

#include "base/numbers.h"
#include "gpu/driver/module.h"
#include "gpu/memory/multicast.h"
#include "gpu/runtime/proxy.h"
#include "gpu/runtime/views.h"
#include "gpu/runtime/watch.h"

#include <stdlib.h>
#include <string.h>

SW_DECLARE_IMAGE(window);

/* Kernels cannot wake a thread, so the proxy polls. Its naps stay a small part of the time that it
 * has been idle. */
#define SHORTEST_NAP_NS (20 * SW_US)
#define LONGEST_NAP_NS SW_MS
enum { IDLE_PER_NAP = 1024 };

/* Whether a signal can be made to follow what a NIC has written to this GPU. The driver's answer
 * holds on Grace too, as long as writes take only its default path; see gpudirect.c. */
static bool can_order_writes(sw_gpu *gpu)
{
    int device = gpu->device;

    gpu->ordered_scope =
        (unsigned)sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
    gpu->can_flush =
        sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
        CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    return gpu->can_flush || gpu->ordered_scope >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
}

sw_port *sw_gpu_network(const sw_fabric *fabric)
{
    for (int peer = 0; peer < fabric->size; peer++) {
        sw_port *port = fabric->links[peer].port;

        if (port && port->transport->register_gpu)
            return port;
    }
    return NULL;
}

static sw_status read_properties(sw_gpu *gpu, const sw_settings *settings,
                                 sw_gpu_properties *properties)
{
    int device = gpu->device;
    CUuuid uuid;
    sw_status status = SW_CU(DeviceGetUuid, &uuid, device);

    if (status ||
        (status = SW_CU(DeviceGetPCIBusId, properties->bus_id, sizeof properties->bus_id, device)))
        return status;
    memcpy(properties->uuid, uuid.bytes, sizeof properties->uuid);
    properties->process = sw_process_token();
    properties->sm_count = sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    properties->architecture =
        10 * sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
        sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    properties->vmm = settings->gpu_vmm && sw_gpu_has_vmm(device);
    properties->multicast = settings->multicast && properties->vmm &&
                            properties->architecture >= 90 && sw_multicast_granule(device, 2);
    properties->gpudirect =
        settings->gpudirect && sw_gpu_network(gpu->fabric) &&
        sw_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) &&
        can_order_writes(gpu);
    return SW_OK;
}

/* So that it outlives the program's own last reference. */
static void retain_if_primary(sw_gpu *gpu)
{
    CUcontext primary;

    if (sw_cu.DevicePrimaryCtxRetain(&primary, gpu->device))
        return;
    gpu->retained = primary == gpu->context;
    if (!gpu->retained)
        sw_cu.DevicePrimaryCtxRelease(gpu->device);
}

static sw_status make_handle(sw_gpu *gpu)
{
    const sw_fabric *fabric = gpu->fabric;
    sw_status status = sw_pinned_create(&gpu->watch->status_block, sizeof(sw_device_status));

    if (status || (status = sw_gpu_memory_create(&gpu->control, gpu->device,
                                                 SW_VIEW_TABLE_AT + SW_VIEW_TABLE_SIZE,
                                                 gpu->properties[fabric->rank].vmm)))
        return status;
    gpu->handle = (void *)gpu->control.base;
    return sw_gpu_memory_fill(
        gpu->handle,
        &(sw_device_comm){ gpu->watch->status_block.device, NULL, fabric->rank, fabric->size },
        sizeof *gpu->handle);
}

static bool loads_lazily(void)
{
    CUmoduleLoadingMode mode;

    return !sw_cu.ModuleGetLoadingMode(&mode) && mode == CU_MODULE_LAZY_LOADING;
}

sw_status sw_gpu_open(sw_fabric *fabric, const sw_settings *settings, CUcontext context,
                      sw_gpu **opened)
{
    sw_gpu *gpu = *opened = calloc(1, sizeof *gpu);
    sw_status status;

    if (!gpu)
        return sw_fail_memory("a GPU");
    gpu->fabric = fabric;
    gpu->context = context;
    gpu->spin_ns = settings->proxy_spin_ns;
    sw_pending_init(&gpu->pending, settings->graph_mixing);
    gpu->properties = calloc((size_t)fabric->size, sizeof *gpu->properties);
    gpu->atomics = calloc((size_t)fabric->size, sizeof *gpu->atomics);
    gpu->watch = calloc(1, sizeof *gpu->watch);
    if (!gpu->properties || !gpu->atomics || !gpu->watch)
        return sw_fail_memory("a GPU");
    gpu->atomics[fabric->rank] = true;
    gpu->watch->loads_lazily = loads_lazily();
    if ((status = SW_CU(CtxGetDevice, &gpu->device)) ||
        (status = sw_cuda_kernel(sw_image_window, "sw_window_put_kernel", &gpu->put_kernel)) ||
        (status = sw_cuda_kernel(sw_image_window, "sw_window_wait_kernel", &gpu->wait_kernel)) ||
        (status = sw_replays_open(&gpu->replays)) ||
        (status = read_properties(gpu, settings, &gpu->properties[fabric->rank])))
        return status;
    retain_if_primary(gpu);
    return make_handle(gpu);
}

sw_status sw_gpu_open_proxy(sw_gpu *gpu, sw_window *area, sw_proxy **opened)
{
    sw_proxy *proxy = *opened =
        calloc(1, sizeof *proxy + (size_t)gpu->fabric->size * sizeof(sw_proxy_peer));

    if (!proxy)
        return sw_fail_memory("a GPU's proxy");
    proxy->area = area;
    sw_status status = sw_pinned_adopt(&proxy->queue, area->data, sizeof(sw_device_queue));
    return status ? status
                  : sw_gpu_memory_fill(&gpu->handle->queue, &proxy->queue.device, sizeof(void *));
}

void sw_gpu_free_proxy(sw_proxy *proxy)
{
    if (proxy)
        sw_pinned_release(&proxy->queue);
    free(proxy);
}

void sw_gpu_free_memory(sw_gpu *gpu)
{
    sw_pending_free(&gpu->pending);
    sw_replays_close(&gpu->replays);
    sw_gpu_memory_destroy(&gpu->control);
    if (gpu->watch)
        sw_pinned_release(&gpu->watch->status_block);
}

void sw_gpu_free(sw_gpu *gpu)
{
    if (gpu->retained)
        sw_cu.DevicePrimaryCtxRelease(gpu->device);
    sw_views_free(gpu->views);
    free(gpu->watch);
    free(gpu->atomics);
    free(gpu->properties);
    free(gpu);
}

sw_gpu_path sw_gpu_path_to(const sw_gpu *gpu, int peer)
{
    const sw_gpu_properties *own = &gpu->properties[gpu->fabric->rank];

    if (peer == gpu->fabric->rank)
        return SW_PATH_SELF;
    if (gpu->properties[peer].domain == own->domain)
        return SW_PATH_NVLINK;
    return own->gpudirect && !gpu->fabric->links[peer].status_page ? SW_PATH_GPUDIRECT
                                                                   : SW_PATH_STAGED;
}

bool sw_gpu_can_map(const sw_gpu *gpu, const sw_gpu_memory_handle *exported, int owner, int mapper)
{
    return exported->kind &&
           (exported->has_fabric || gpu->properties[owner].node == gpu->properties[mapper].node);
}

bool sw_gpu_domain_can_map(const sw_gpu *gpu, const sw_gpu_memory_handle *exported, int owner)
{
    for (int rank = 0; rank < gpu->fabric->size && !exported->has_fabric; rank++)
        if (gpu->properties[rank].domain == gpu->properties[owner].domain &&
            !sw_gpu_can_map(gpu, exported, owner, rank))
            return false;
    return true;
}

void sw_gpu_add_client(sw_gpu *gpu, sw_gpu_client *client)
{
    sw_progress_lock(&gpu->fabric->progress);
    client->next = gpu->clients;
    gpu->clients = client;
    sw_progress_unlock(&gpu->fabric->progress);
}

/* Relaxed order is enough for these hints. */
void sw_gpu_expect_work(sw_gpu *gpu)
{
    sw_progress *progress = &gpu->fabric->progress;
    uint64_t period_ns = atomic_load_explicit(&progress->period_ns, memory_order_relaxed);

    if (period_ns > LONGEST_NAP_NS)
        return;
    atomic_store_explicit(&gpu->expecting, true, memory_order_relaxed);
    if (period_ns > SHORTEST_NAP_NS)
        sw_engine_hand_over(progress);
}

static uint64_t choose_period(sw_gpu *gpu, uint64_t now_ns, bool moved)
{
    if (!gpu->proxy)
        return SW_WATCH_PERIOD_NS;
    if (moved || atomic_load_explicit(&gpu->expecting, memory_order_relaxed)) {
        atomic_store_explicit(&gpu->expecting, false, memory_order_relaxed);
        gpu->active_ns = now_ns;
    }
    uint64_t idle_ns = now_ns - gpu->active_ns;
    if (moved || (idle_ns < gpu->spin_ns && !atomic_load(&sw_engine_crowded)))
        return SW_AT_ONCE;
    return sw_min(sw_max(idle_ns / IDLE_PER_NAP, SHORTEST_NAP_NS), LONGEST_NAP_NS);
}

sw_status sw_gpu_advance(sw_gpu *gpu, bool *moved)
{
    uint64_t now_ns = sw_now_ns();
    bool served = false;
    sw_status status = sw_watch_faults(gpu);

    sw_replays_collect(&gpu->replays, sw_fabric_group(gpu->fabric));
    if (!status && gpu->proxy)
        status = sw_proxy_advance(gpu, &served);
    for (sw_gpu_client *client = gpu->clients; client && !status; client = client->next)
        if (client->advance)
            status = client->advance(client, now_ns);
    if (served) {
        *moved = true;
        sw_engine_notify();
    }
    atomic_store_explicit(&gpu->fabric->progress.period_ns, choose_period(gpu, now_ns, served),
                          memory_order_relaxed);
    return status ? status : sw_watch_waits(gpu, now_ns);
}

void sw_gpu_halt(sw_gpu *gpu)
{
    sw_replays_collect(&gpu->replays, sw_fabric_group(gpu->fabric));
    sw_watch_halt(gpu);
    for (sw_gpu_client *client = gpu->clients; client; client = client->next)
        if (client->halt)
            client->halt(client);
    if (gpu->proxy)
        sw_stall_end(gpu->fabric, &gpu->proxy->stall, 0);
    atomic_store_explicit(&gpu->fabric->progress.period_ns, 0, memory_order_relaxed);
}
