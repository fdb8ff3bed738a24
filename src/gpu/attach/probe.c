/* Finding which peers' memory a GPU may map.
 *
 * The driver grants PCIe mappings that are slower than host memory, and some whose stores an IOMMU
 * or ACS then drops. So one that is not NVLink must be near enough, by NCCL's rule, and a kernel's
 * store must have come through it.
 */
#include "gpu/attach/paths.h"

#include "base/timer.h"
#include "gpu/driver/module.h"
#include "gpu/driver/nvml.h"
#include "gpu/runtime/window_kernels.h"

#include <string.h>
#include <unistd.h>

SW_DECLARE_IMAGE(window);

/* Peers store to the words at this offset in the control memory, each at its place in the batch.
 * That memory has a granule of 2 MiB to itself. */
enum { PROBED_AT = 64 << 10, NAP_US = 100 };
_Static_assert(sizeof(sw_device_comm) <= PROBED_AT, "the words follow the handle");
_Static_assert((int)SW_GPU_MAX_DOMAIN <= (int)SW_PROBE_THREADS, "a thread for each peer");

/* From the end of the kernel that stores. A store takes microseconds. */
#define ARRIVAL_NS (100 * SW_MS)

static bool is_amd(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

static bool has_two_gpus_at_most(const sw_gpu *gpu)
{
    const char *own = gpu->properties[gpu->fabric->rank].bus_id, *second = NULL;

    for (int rank = 0; rank < gpu->fabric->size; rank++) {
        const char *other = gpu->properties[rank].bus_id;

        if (!sw_gpu_same_node(gpu, rank) || !strcmp(other, own))
            continue;
        if (second && strcmp(other, second) != 0)
            return false;
        second = other;
    }
    return true;
}

/* -1 if this process cannot see it. */
static CUdevice find_device(const sw_gpu_properties *properties)
{
    int count = 0;
    CUuuid uuid;

    sw_cu.DeviceGetCount(&count);
    while (count-- && (sw_cu.DeviceGetUuid(&uuid, count) ||
                       memcmp(uuid.bytes, properties->uuid, sizeof uuid) != 0))
        continue;
    return count;
}

/* For a GPU of this node other than ours. The driver has no query for one that is hidden. */
static sw_refusal check_neighbour(sw_gpu *gpu, int level, int peer, CUdevice other)
{
    int reachable = 1, atomics = 0;
    sw_p2p_level distance;

    if (other >= 0) {
        sw_cu.DeviceCanAccessPeer(&reachable, gpu->device, other);
        sw_cu.DeviceGetP2PAttribute(&atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                    gpu->device, other);
    }
    gpu->atomics[peer] = atomics;
    if (!reachable)
        return SW_REFUSED_BY_DRIVER;
    bool known = sw_nvml_distance(gpu->properties[gpu->fabric->rank].bus_id,
                                  gpu->properties[peer].bus_id, &distance);
    if (known && distance == SW_P2P_NVL)
        return SW_NOT_REFUSED;
    /* Without NVML, native atomics are the one sign of NVLink. */
    if (!known)
        distance = atomics ? SW_P2P_NVL : SW_P2P_SYS;
    if (level ? (int)distance <= level
              : distance <= SW_P2P_PXB || (is_amd() && has_two_gpus_at_most(gpu)))
        return SW_STORE_UNCHECKED;
    return !known  ? SW_REFUSED_UNKNOWN_DISTANCE
           : level ? SW_REFUSED_BY_LEVEL
                   : SW_REFUSED_BY_DISTANCE;
}

static sw_refusal check_peer(const sw_gpu_hold *hold, int peer)
{
    const sw_settings *settings = &hold->group->settings;
    sw_gpu *gpu = hold->gpu;

    if (settings->p2p_disable || settings->p2p_level == SW_P2P_LOC ||
        !(settings->transports & SW_TRANSPORTS_NVLINK))
        return SW_REFUSED_BY_SETTING;
    CUdevice other = find_device(&gpu->properties[peer]);
    if (other != gpu->device && (other >= 0 || sw_gpu_same_node(gpu, peer)))
        return check_neighbour(gpu, settings->p2p_level, peer, other);
    /* It is this GPU, or one that NVLink joins to it from another node. */
    gpu->atomics[peer] = true;
    return SW_NOT_REFUSED;
}

static sw_refusal map_peer(const sw_gpu_hold *hold, const sw_handle_exchange *exchange, int peer,
                           sw_gpu_memory *mapping)
{
    const sw_gpu *gpu = hold->gpu;
    int rank = gpu->fabric->rank;
    sw_refusal verdict = check_peer(hold, peer);
    sw_refusal failed = sw_gpu_same_node(gpu, peer) ? SW_REFUSED_MAPPING : SW_REFUSED_BY_IMEX;

    if (verdict && verdict != SW_STORE_UNCHECKED)
        return verdict;
    if (!sw_gpu_can_map(gpu, &exchange->handles[peer], peer, rank))
        return failed;
    if (!sw_gpu_memory_import(mapping, gpu->device, &exchange->handles[peer], exchange->fds[peer]))
        return verdict;
    sw_log(SW_LOG_INFO, "rank %d cannot map the GPU memory of rank %d: %s",
           sw_job_rank(gpu->fabric, rank), sw_job_rank(gpu->fabric, peer), sw_last_error());
    return failed;
}

/* A store that is never acknowledged can keep its kernel from ending. */
static sw_status await_stores(sw_fabric *fabric, CUstream stream)
{
    static const char advice[] = "if PCIe between the GPUs is broken, set SW_P2P_LEVEL=nvl";
    sw_timer timer = sw_timer_start();
    CUresult result;

    for (; (result = sw_cu.StreamQuery(stream)) == CUDA_ERROR_NOT_READY; usleep(NAP_US)) {
        if (sw_fabric_failed(fabric))
            return sw_fabric_error(fabric);
        if (sw_timer_read(&timer) > fabric->timeout_ns)
            return sw_fail(SW_ERR_TIMEOUT,
                           "a trial store from the GPU of rank %d to its peers did not end within "
                           "SW_TIMEOUT; %s",
                           sw_job_rank(fabric, fabric->rank), advice);
        if (sw_timer_is_long(&timer))
            sw_log(SW_LOG_WARN,
                   "a trial store from the GPU of rank %d to its peers has not ended yet; %s",
                   sw_job_rank(fabric, fabric->rank), advice);
    }
    return sw_cuda_status(result, "StreamQuery");
}

static sw_status make_stores(sw_fabric *fabric, const sw_probe_parameters *stores, bool *running)
{
    CUfunction kernel;
    CUstream stream;
    sw_status status = sw_cuda_kernel(sw_image_window, "sw_probe_kernel", &kernel);

    if (status || (status = SW_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING)))
        return status;
    if (!(status = sw_cuda_launch(kernel, 1, SW_PROBE_THREADS, 0, stream, stores)))
        *running = (status = await_stores(fabric, stream)) != SW_OK;
    sw_cu.StreamDestroy(stream);
    return status;
}

static sw_status try_peers(const sw_gpu_hold *hold, const sw_handle_exchange *exchange,
                           const sw_domain_candidate *candidates, sw_domain_candidate *own)
{
    sw_gpu_memory mappings[SW_GPU_MAX_DOMAIN] = { 0 };
    sw_probe_parameters stores = { 0 };
    bool any = false, running = false;

    for (int peer = 0; peer < exchange->count; peer++) {
        int place = candidates[peer].place;

        if (!sw_is_domain_peer(hold->gpu, peer))
            continue;
        own->refusals[place] = map_peer(hold, exchange, peer, &mappings[place]);
        if (own->refusals[place] == SW_STORE_UNCHECKED) {
            stores.words[place] = (uint64_t *)(void *)(mappings[place].base +
                                                       exchange->handles[peer].offset + PROBED_AT) +
                                  own->place;
            any = true;
        }
    }
    sw_status status = any ? make_stores(hold->gpu->fabric, &stores, &running) : SW_OK;
    /* Unmapping what a kernel may yet store to would spoil the context. */
    for (int place = 0; place < SW_GPU_MAX_DOMAIN && !running; place++)
        sw_gpu_memory_unmap(&mappings[place]);
    return status;
}

/* Refuse the peers whose stores are not in `words`, and return whether there are any. */
static bool refuse_missing(const sw_gpu *gpu, const sw_domain_candidate *candidates,
                           const uint64_t *words, sw_domain_candidate *own)
{
    bool any = false;

    for (int peer = 0; peer < gpu->fabric->size; peer++) {
        const sw_domain_candidate *other = &candidates[peer];

        if (other->batch != own->batch)
            continue;
        if (other->refusals[own->place] == SW_STORE_UNCHECKED &&
            words[other->place] != SW_PROBE_WORD) {
            own->refusals[other->place] = SW_REFUSED_LOST_STORE;
            any = true;
        } else if (own->refusals[other->place] == SW_STORE_UNCHECKED) {
            own->refusals[other->place] = SW_NOT_REFUSED;
        }
    }
    return any;
}

static sw_status check_arrivals(const sw_gpu *gpu, const sw_domain_candidate *candidates,
                                sw_domain_candidate *own)
{
    uint64_t words[SW_GPU_MAX_DOMAIN];
    sw_timer timer = sw_timer_start();
    CUstream stream;
    sw_status status = SW_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);

    if (status)
        return status;
    for (bool last = false; !last; usleep(NAP_US)) {
        last = sw_timer_read(&timer) > ARRIVAL_NS;
        *own = candidates[gpu->fabric->rank];
        if ((status = SW_CU(MemcpyDtoHAsync, words, sw_gpu_address(gpu->control.base + PROBED_AT),
                            sizeof words, stream)) ||
            (status = SW_CU(StreamSynchronize, stream)) ||
            !refuse_missing(gpu, candidates, words, own))
            break;
    }
    sw_cu.StreamDestroy(stream);
    return status;
}

static bool has_unchecked_stores(const sw_domain_candidate *candidates, int n)
{
    for (int rank = 0; rank < n; rank++)
        if (memchr(candidates[rank].refusals, SW_STORE_UNCHECKED, SW_GPU_MAX_DOMAIN))
            return true;
    return false;
}

sw_status sw_gpu_probe_peers(const sw_gpu_hold *hold, sw_domain_candidate *candidates)
{
    sw_gpu *gpu = hold->gpu;
    sw_domain_candidate own = candidates[gpu->fabric->rank];
    sw_handle_exchange exchange;
    sw_status status =
        sw_exchange_memory(hold, SW_OK, gpu->control.base, 1, &gpu->control, &exchange);

    if (!status)
        status = try_peers(hold, &exchange, candidates, &own);
    sw_handle_exchange_free(&exchange);
    status = sw_group_all_gather(hold->group, status, &own, candidates, sizeof own);
    if (status || !has_unchecked_stores(candidates, gpu->fabric->size))
        return status;
    status = check_arrivals(gpu, candidates, &own);
    return sw_group_all_gather(hold->group, status, &own, candidates, sizeof own);
}
