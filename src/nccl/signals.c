/* One-sided communication.
 *
 * NCCL's signals belong to the communicator, and a wait names no window. On the GPU, one window
 * holds the signals, and is the `leader` of the others. On the host, a signal is a small message
 * that says which put to wait for. */
#include "signals.h"

#include "call.h"
#include "group.h"

#include <stdlib.h>

/* ncclSend has tag 0. */
enum { FIRST_TAG = 1 };

typedef struct {
    uint64_t slot, serial; /* of a window */
    uint64_t puts;         /* to it so far; 0 for a bare signal */
} host_signal;

static bool is_on_gpu(shim_comm *comm)
{
    return shim_has_gpu(comm) && !comm->windows.on_host;
}

static ncclResult_t check_put(const shim_signal_call *call)
{
    const char *caller = call->caller;
    shim_comm *comm = call->comm;
    const shim_window *window = shim_windows_find(&comm->windows, call->window);
    shim_handle handle;

    if (!shim_handles_find(&comm->handles, SHIM_WINDOW, call->window, &handle))
        return shim_invalid(caller, "peerWin is not registered with this communicator");
    if (!window || window->on_gpu != is_on_gpu(comm))
        return shim_fail(ncclInvalidUsage, caller,
                         "peerWin takes no puts: on every rank it must be %s memory, and one of "
                         "the communicator's first %d windows",
                         is_on_gpu(comm) ? "device" : "ordinary host", SHIM_MAX_WINDOWS);
    size_t room = sw_window_size(window->native, call->peer);
    if (call->offset > room || call->size > room - call->offset)
        return shim_invalid(caller, "%zu bytes at offset %zu overrun the %zu bytes of rank %d",
                            call->size, call->offset, room, call->peer);
    if (!call->size)
        return ncclSuccess;
    if (!call->source)
        return shim_null(caller, "localbuff");
    if (shim_memory_kind_of(call->source) == (window->on_gpu ? SHIM_PAGEABLE : SHIM_DEVICE))
        return shim_invalid(caller, "localbuff (%p) is %s memory, but peerWin is not", call->source,
                            window->on_gpu ? "ordinary host" : "device");
    return ncclSuccess;
}

ncclResult_t shim_signal_check(const shim_signal_call *call)
{
    const char *caller = call->caller;
    ncclResult_t result;

    if ((result = shim_require_ready(caller, call->comm)) != ncclSuccess ||
        (result = shim_check_peer(caller, call->comm, call->peer)) != ncclSuccess)
        return result;
    const shim_config *config = &call->comm->config;
    if (call->context < 0 || call->context >= config->context_count)
        return shim_invalid(caller, "ctx %d is not from 0 to %d; see config.numRmaCtx",
                            call->context, config->context_count - 1);
    if (call->index < 0 || call->index >= config->signal_count)
        return shim_invalid(caller, "sigIdx %d is not from 0 to %d; see config.numRmaSig",
                            call->index, config->signal_count - 1);
    if (call->kind == SHIM_WAIT_SIGNAL && call->count < 1)
        return shim_invalid(caller, "opCnt is %d; it must be 1 or more", call->count);
    return call->kind == SHIM_PUT_SIGNAL ? check_put(call) : ncclSuccess;
}

static sw_status run_on_gpu(const shim_signal_call *call, const shim_window *window, int index)
{
    sw_window *signals = call->comm->windows.signals;
    sw_status status = SW_OK;

    if (call->kind == SHIM_WAIT_SIGNAL)
        return sw_signal_take_on_stream(signals, call->peer, (uint32_t)index, (uint64_t)call->count,
                                        call->stream);
    if (window)
        status = sw_put_on_stream(window->native, call->peer, call->offset, call->source,
                                  call->size, SW_NO_SIGNAL, call->stream);
    return status ? status
                  : sw_signal_on_stream(signals, call->peer, (uint32_t)index, call->stream);
}

static sw_status signal_on_host(const shim_signal_call *call, shim_window *window, int tag)
{
    host_signal message = { 0 };
    sw_status status;

    if (window) {
        if ((status = sw_put_signal(window->native, call->peer, call->offset, call->source,
                                    call->size, 0)) ||
            (status = sw_flush(window->native)))
            return status;
        message = (host_signal){ (uint64_t)(window - call->comm->windows.slots), window->serial,
                                 ++window->puts[call->peer] };
    }
    return sw_send(call->comm->native, &message, sizeof message, call->peer, tag, NULL);
}

static sw_status wait_on_host(const shim_signal_call *call, int tag)
{
    const shim_window *slots = call->comm->windows.slots;
    sw_status status = SW_OK;
    host_signal message;

    for (int i = 0; i < call->count && !status; i++) {
        status = sw_recv(call->comm->native, &message, sizeof message, call->peer, tag, NULL, NULL);
        if (!status && message.puts && slots && message.slot < SHIM_MAX_WINDOWS &&
            slots[message.slot].handle && slots[message.slot].serial == message.serial)
            status = sw_signal_wait(slots[message.slot].native, call->peer, 0, message.puts);
    }
    return status;
}

static ncclResult_t run_pinned(const shim_signal_call *call)
{
    shim_comm *comm = call->comm;
    int index = call->context * comm->config.signal_count + call->index;
    shim_window *window = shim_windows_find(&comm->windows, call->window);

    if (call->kind == SHIM_PUT_SIGNAL && !window)
        return shim_invalid(call->caller, "peerWin was deregistered before its group ended");
    if (is_on_gpu(comm))
        return shim_result(call->caller, run_on_gpu(call, window, index));
    if (window && !window->puts &&
        !(window->puts = calloc((size_t)sw_comm_size(comm->native), sizeof *window->puts)))
        return shim_no_memory(call->caller);
    return shim_result(call->caller, call->kind == SHIM_WAIT_SIGNAL
                                         ? wait_on_host(call, FIRST_TAG + index)
                                         : signal_on_host(call, window, FIRST_TAG + index));
}

ncclResult_t shim_signal_run(const shim_signal_call *call)
{
    if (!shim_comm_begin_blocking(call->comm))
        return shim_was_aborted(call->caller);
    ncclResult_t result = run_pinned(call);
    shim_comm_end_blocking(call->comm);
    return result;
}

static ncclResult_t submit_signal(const shim_signal_call *call, unsigned flags)
{
    return flags ? shim_invalid(call->caller, "flags is %u; it must be 0", flags)
                 : shim_group_submit_signals(call, 1);
}

ncclResult_t ncclPutSignal(const void *localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm_handle, cudaStream_t stream)
{
    SHIM_FIND(comm, comm_handle);
    shim_signal_call call = { __func__, comm, stream, SHIM_PUT_SIGNAL, peer, ctx, sigIdx };
    ncclResult_t result = shim_check_size(__func__, count, datatype);

    call.window = comm ? shim_windows_number(&comm->windows, peerWin) : 0;
    call.source = localbuff;
    call.offset = peerWinOffset;
    call.size = count * sw_type_size((sw_type)datatype);
    return shim_group_note(result == ncclSuccess ? submit_signal(&call, flags) : result);
}
TWIN(ncclPutSignal);

ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm_handle,
                        cudaStream_t stream)
{
    SHIM_FIND(comm, comm_handle);
    shim_signal_call call = { __func__, comm, stream, SHIM_SIGNAL, peer, ctx, sigIdx };

    return shim_group_note(submit_signal(&call, flags));
}
TWIN(ncclSignal);

static ncclResult_t submit_waits(shim_signal_call call, const ncclWaitSignalDesc_t *waits,
                                 int count)
{
    if (count < 1)
        return shim_invalid(call.caller, "nDesc is %d; it must be 1 or more", count);
    if (!waits)
        return shim_null(call.caller, "signalDescs");
    shim_signal_call *calls = malloc((size_t)count * sizeof *calls);
    if (!calls)
        return shim_no_memory(call.caller);
    for (int i = 0; i < count; i++) {
        calls[i] = call;
        calls[i].peer = waits[i].peer;
        calls[i].context = waits[i].ctx;
        calls[i].index = waits[i].sigIdx;
        calls[i].count = waits[i].opCnt;
    }
    ncclResult_t result = shim_group_submit_signals(calls, (size_t)count);
    free(calls);
    return result;
}

ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm_handle,
                            cudaStream_t stream)
{
    SHIM_FIND(comm, comm_handle);
    shim_signal_call call = { __func__, comm, stream, SHIM_WAIT_SIGNAL };

    return shim_group_note(submit_waits(call, signalDescs, nDesc));
}
TWIN(ncclWaitSignal);
