/* Checks and starts the calls that cannot go straight through. */
#include "call.h"

#include "gpu.h"

atomic_uint shim_detours;

static ncclResult_t check_operator(const shim_call *call, shim_handle *premul)
{
    if ((unsigned)call->op < ncclNumOps)
        return ncclSuccess;
    if (!shim_handles_find(&call->comm->handles, SHIM_OPERATOR, call->op, premul))
        return shim_invalid(call->caller,
                            "op %d is neither built in nor a live operator of this communicator",
                            (int)call->op);
    if (premul->type != call->type)
        return shim_invalid(call->caller, "op was created for datatype %d, not %d",
                            (int)premul->type, (int)call->type);
    return ncclSuccess;
}

/* The native calls count bytes, and take a peer of -1 to mean any. */
static ncclResult_t check_message(const shim_call *call)
{
    if (!shim_is_message(call))
        return ncclSuccess;
    int size = sw_comm_size(call->comm->native);
    if (call->peer < 0 || call->peer >= size)
        return shim_invalid(call->caller, "peer %d is not a rank from 0 to %d", call->peer,
                            size - 1);
    if (call->count > SIZE_MAX / sw_type_size((sw_type)call->type))
        return shim_invalid(call->caller, "count %zu overflows the size in bytes", call->count);
    return ncclSuccess;
}

static void remember_region(atomic_uintptr_t *slots, const void *buffer)
{
    uintptr_t region = shim_region(buffer);

    /* Relaxed, as in shim_is_host_region. */
    atomic_store_explicit(&slots[region % SHIM_REGION_SLOTS], region, memory_order_relaxed);
}

static ncclResult_t check_buffers(const shim_call *call)
{
    static atomic_bool cuda_seen;
    ncclComm_t comm = call->comm;

    if (!cuda_seen) {
        if (shim_is_host_region(comm->send_regions, call->send) &&
            shim_is_host_region(comm->recv_regions, call->recv))
            return ncclSuccess;
        if (!shim_gpu_driver_loaded()) {
            remember_region(comm->send_regions, call->send);
            remember_region(comm->recv_regions, call->recv);
            return ncclSuccess;
        }
        if (!atomic_exchange(&cuda_seen, true))
            atomic_fetch_add_explicit(&shim_detours, 1, memory_order_relaxed);
    }
    ncclResult_t result = shim_require_host(call->caller, "sendbuff", call->send);
    return result == ncclSuccess ? shim_require_host(call->caller, "recvbuff", call->recv) : result;
}

ncclResult_t shim_call_check(const shim_call *call, shim_checked_call *checked)
{
    ncclResult_t result;

    *checked = (shim_checked_call){ .call = *call };
    if ((result = shim_require_ready(call->caller, call->comm)) != ncclSuccess ||
        (result = shim_check_type(call->caller, call->type)) != ncclSuccess ||
        (result = check_operator(call, &checked->premul)) != ncclSuccess ||
        (result = check_message(call)) != ncclSuccess)
        return result;
    return call->count > 0 ? check_buffers(call) : ncclSuccess;
}

ncclResult_t shim_call_start(const shim_checked_call *checked, uint64_t flags, sw_request **request)
{
    const shim_call *call = &checked->call;
    sw_call_options options = { .size = sizeof options, .request = request, .flags = flags };
    sw_op op = (sw_op)call->op;

    if (call->op >= ncclNumOps) {
        op = SW_PREMUL_SUM;
        options.scalar =
            checked->premul.memory ? checked->premul.memory : &checked->premul.immediate;
    }
    /* NCCL lets a rank make or skip an empty collective alone. */
    if (call->count == 0 && !shim_is_message(call)) {
        options.flags = SW_CALL_CHECK_ONLY;
        options.request = NULL;
    }
    return shim_result(call->caller, shim_call_native(call, op, &options));
}
