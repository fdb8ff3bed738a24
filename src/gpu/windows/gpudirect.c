/* GPUDirect RDMA: registering a GPU window's memory with the NICs. */
#include "gpu/windows/windows.h"

#include "base/numbers.h"

#include <unistd.h>

/* A completion can reach the host before the bytes have reached the GPU, or before other GPUs can
 * read them there. This call uses no stream and waits for no kernel. */
static sw_status flush_writes(void *context, CUflushGPUDirectRDMAWritesScope scope)
{
    sw_cuda_scope entered;
    sw_status status = sw_cuda_enter(context, &entered);

    if (status)
        return status;
    status =
        SW_CU(FlushGPUDirectRDMAWrites, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, scope);
    sw_cuda_leave(&entered);
    return status;
}

static sw_status flush_to_owner(void *context)
{
    return flush_writes(context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
}

static sw_status flush_to_all_devices(void *context)
{
    return flush_writes(context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
}

/* The owner's scope is one context, so a peer on the same GPU counts too. */
static bool has_domain_peer(const sw_gpu *gpu)
{
    for (int rank = 0; rank < gpu->fabric->size; rank++)
        if (sw_is_domain_peer(gpu, rank))
            return true;
    return false;
}

/* Also for an empty part, whose signals may follow puts to the windows that it leads. */
static sw_status choose_flush(const sw_gpu *gpu, sw_gpu_readers readers, sw_window *direct)
{
    bool by_peers = readers == SW_READ_BY_DOMAIN && has_domain_peer(gpu);

    if (gpu->ordered_scope >= (by_peers ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES
                                        : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER))
        return SW_OK;
    if (!gpu->can_flush)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "the driver cannot make a NIC's writes to GPU %d visible to other GPUs",
                       gpu->device);
    direct->flush = by_peers ? flush_to_all_devices : flush_to_owner;
    direct->flush_context = gpu->context;
    return SW_OK;
}

/* A dma-buf covers whole pages of the host. Without one, the NIC needs nvidia_peermem.
 *
 * On Grace the default mapping leads through the CPU's link to the GPU, as our signals do, and the
 * driver's ordering and flush cover it. They do not cover
 * CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which ConnectX's Data Direct uses: that would need
 * an RDMA read after each write. */
static sw_gpu_range describe(const sw_gpu *gpu, const sw_part *own)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    sw_gpu_range range = { gpu->device, -1, sw_gpu_address(own->data) % page };

    /* Or the driver's own copies may return before a NIC can see them. VMM memory refuses this. */
    sw_cu.PointerSetAttribute(&(unsigned){ 1 }, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                              sw_gpu_address(own->data));
    if (!sw_cuda_attribute(gpu->device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) ||
        sw_cu.MemGetHandleForAddressRange(&range.dmabuf, sw_gpu_address(own->data) - range.offset,
                                          sw_round_up(range.offset + own->size, page),
                                          CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0))
        range.dmabuf = -1;
    return range;
}

static sw_status adopt(const sw_gpu_hold *hold, sw_port *port, sw_window *direct,
                       const sw_part *own, sw_gpu_readers readers)
{
    sw_gpu_range where = own->size ? describe(hold->gpu, own) : (sw_gpu_range){ .dmabuf = -1 };
    sw_status status = sw_group_enter(hold->group);

    if (!status) {
        status = choose_flush(hold->gpu, readers, direct);
        if (!status && own->size)
            status = port->transport->register_gpu(
                port, &(sw_range){ direct->id, 0, own->size, own->data }, &where);
        sw_group_leave(hold->group, SW_OK);
    }
    if (where.dmabuf >= 0)
        close(where.dmabuf);
    return status;
}

sw_status sw_gpu_register(const sw_gpu_hold *hold, const sw_part *own, uint32_t signal_count,
                          sw_gpu_readers readers, sw_window **direct)
{
    static atomic_bool warned;
    sw_fabric *fabric = &hold->group->fabric;
    sw_port *port = sw_gpu_network(fabric);
    sw_window_shape shape = { own->size, own->data, signal_count, .on_gpu = true };

    *direct = NULL;
    sw_status status = sw_host_window_create(hold->group, SW_OK, &shape, direct);
    if (!status)
        status = sw_group_agree(hold->group, adopt(hold, port, *direct, own, readers));
    if (!status)
        return SW_OK;
    if (!sw_fabric_failed(fabric) && fabric->rank == 0)
        sw_log(atomic_exchange(&warned, true) ? SW_LOG_INFO : SW_LOG_WARN,
               "GPU memory crosses the network through the host, since %s; SW_GPUDIRECT=0 asks for "
               "that",
               sw_last_error());
    sw_host_window_close(hold->group, *direct);
    *direct = NULL;
    return sw_fabric_error(fabric);
}
