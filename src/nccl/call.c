/* Checks and starts the calls that cannot go straight through. */
#include "call.h"

atomic_uint shim_slow_path;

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

/* The native calls take a peer of -1 to mean any. */
static ncclResult_t check_message(const shim_call *call)
{
    if (!shim_is_message(call))
        return ncclSuccess;
    ncclResult_t result = shim_check_peer(call->caller, call->comm, call->peer);
    return result == ncclSuccess ? shim_check_size(call->caller, call->count, call->type) : result;
}

/* The name of a buffer that this rank uses and CUDA knows, or NULL. Unused pointers may be garbage.
 */
static const char *find_cuda_buffer(const shim_call *call)
{
    shim_call_kind kind = call->kind;
    bool is_root = call->peer == sw_comm_rank(call->comm->native);

    if ((is_root || (kind != SHIM_BROADCAST && kind != SHIM_SCATTER)) &&
        shim_memory_kind_of(call->send) != SHIM_PAGEABLE)
        return "sendbuff";
    if ((is_root || (kind != SHIM_REDUCE && kind != SHIM_GATHER)) &&
        shim_memory_kind_of(call->recv) != SHIM_PAGEABLE)
        return "recvbuff";
    return NULL;
}

static ncclResult_t choose_side(shim_checked_call *checked)
{
    const shim_call *call = &checked->call;

    /* Both ends of an empty message must choose the same of host and stream, and either may have
     * passed NULL. */
    if (call->count == 0) {
        checked->on_stream = shim_is_message(call) && shim_has_gpu(call->comm);
        return ncclSuccess;
    }
    const char *name = find_cuda_buffer(call);
    checked->on_stream = name != NULL;
    if (name)
        return shim_require_gpu(call->caller, call->comm, name);
    if (shim_memory_kind_of(checked->premul.memory) == SHIM_DEVICE)
        return shim_invalid(call->caller,
                            "the scalar of op is device memory, but the buffers are not");
    return ncclSuccess;
}

ncclResult_t shim_call_check(const shim_call *call, const ncclCollConfig_t *config,
                             shim_checked_call *checked)
{
    const char *caller = call->caller;
    ncclResult_t result;

    *checked = (shim_checked_call){ .call = *call };
    checked->copy_engines = call->comm && call->comm->config.copy_engines;
    if ((config && (result = shim_read_call_config(caller, config, &checked->launched,
                                                   &checked->copy_engines))) ||
        (result = shim_require_ready(caller, call->comm)) != ncclSuccess ||
        (result = shim_check_type(caller, call->type)) != ncclSuccess ||
        (result = check_operator(call, &checked->premul)) != ncclSuccess ||
        (result = check_message(call)) != ncclSuccess ||
        (result = choose_side(checked)) != ncclSuccess)
        return result;
    if (checked->launched && !(checked->on_stream || (!call->count && shim_has_gpu(call->comm))))
        return shim_unsupported(caller, "config.launchCompletionEvent for host buffers");
    return ncclSuccess;
}

ncclResult_t shim_call_start(const shim_checked_call *checked, sw_call_options options)
{
    const shim_call *call = &checked->call;
    const shim_handle *premul = &checked->premul;
    sw_op op = (sw_op)call->op;
    ncclResult_t result;

    if (checked->launched && !(options.flags & SW_CALL_CHECK_ONLY) &&
        (result = shim_gpu_record(call->caller, &call->comm->gpu, checked->launched, call->stream)))
        return result;
    options.size = sizeof options;
    if (call->op >= ncclNumOps) {
        op = SW_PREMUL_SUM;
        options.scalar = premul->memory && call->count ? premul->memory : &premul->immediate;
    }
    if (checked->on_stream) {
        options.flags |= SW_CALL_STREAM | (premul->memory ? SW_CALL_DEVICE_SCALAR : 0) |
                         (checked->copy_engines ? SW_CALL_COPY_ENGINES : 0);
        options.stream = call->stream;
        /* Relaxed: the program orders its calls before a finalize. */
        atomic_store_explicit(&call->comm->has_streamed, true, memory_order_relaxed);
    }
    /* NCCL lets a rank make or skip an empty collective alone. */
    if (call->count == 0 && !shim_is_message(call))
        options = (sw_call_options){ sizeof options, NULL, options.scalar, SW_CALL_CHECK_ONLY };
    return shim_result(call->caller, shim_call_native(call, op, &options));
}
