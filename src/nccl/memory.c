/* Allocating and registering buffers, and what a communicator holds of the GPU's memory. */
#include "group.h"

#include <stdlib.h>

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    char why[SHIM_MESSAGE_SIZE];
    shim_gpu gpu;

    if (!ptr)
        return shim_null(__func__, "ptr");
    if (shim_gpu_count(why) == 0)
        return shim_result(__func__, sw_mem_alloc(ptr, size));
    *ptr = NULL;
    ncclResult_t result = shim_gpu_current(__func__, &gpu);
    if (result != ncclSuccess)
        return result;
    shim_gpu_scope scope = shim_gpu_enter(&gpu);
    result = shim_result(__func__, sw_gpu_mem_alloc(ptr, size));
    shim_gpu_leave(&scope);
    return result;
}
TWIN(ncclMemAlloc);

ncclResult_t ncclMemFree(void *ptr)
{
    return shim_result(__func__, shim_memory_kind_of(ptr) == SHIM_DEVICE ? sw_gpu_mem_free(ptr)
                                                                         : sw_mem_free(ptr));
}
TWIN(ncclMemFree);

/* The library's wait for peers is short, but an abort on another thread ends it sooner. */
static ncclResult_t register_memory(const char *caller, shim_comm *comm, shim_handle *entry,
                                    size_t size)
{
    if (!shim_comm_begin_blocking(comm))
        return shim_was_aborted(caller);
    sw_status status = sw_comm_register(comm->native, entry->memory, size, &entry->registration);
    shim_comm_end_blocking(comm);
    return shim_result(caller, status);
}

static ncclResult_t deregister_memory(const char *caller, shim_comm *comm, const shim_handle *entry)
{
    if (!entry->registration || !shim_comm_begin_blocking(comm))
        return ncclSuccess;
    sw_status status = sw_comm_deregister(comm->native, entry->registration);
    shim_comm_end_blocking(comm);
    return shim_result(caller, status);
}

static ncclResult_t add_buffer(const char *caller, shim_comm *comm, shim_handle_kind kind,
                               void *buffer, size_t size, void **handle)
{
    shim_handle entry = { .kind = kind, .memory = buffer };
    ncclResult_t result = shim_require_started(caller, comm);
    uintptr_t id = 0;

    if (result != ncclSuccess)
        return result;
    if (size > 0) {
        if (!buffer)
            return shim_null(caller, "buff");
        if (size > UINTPTR_MAX - (uintptr_t)buffer)
            return shim_invalid(caller, "size %zu overflows the address space", size);
        if (shim_memory_kind_of(buffer) == SHIM_DEVICE &&
            ((result = shim_require_gpu(caller, comm, "buff")) != ncclSuccess ||
             (kind == SHIM_REGISTRATION &&
              (result = register_memory(caller, comm, &entry, size)) != ncclSuccess)))
            return result;
        if (!(id = shim_handles_add(&comm->handles, &entry))) {
            deregister_memory(caller, comm, &entry);
            return shim_no_memory(caller);
        }
    }
    *handle = (void *)id; /* NOLINT(performance-no-int-to-ptr): it is never dereferenced */
    return ncclSuccess;
}

static ncclResult_t refuse_handle(const char *caller, const void *handle)
{
    return shim_invalid(caller, "%p is not registered with this communicator", handle);
}

ncclResult_t ncclCommRegister(ncclComm_t comm_handle, void *buff, size_t size, void **handle)
{
    SHIM_FIND(comm, comm_handle);

    if (!handle)
        return shim_null(__func__, "handle");
    return add_buffer(__func__, comm, SHIM_REGISTRATION, buff, size, handle);
}
TWIN(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm_handle, void *handle)
{
    SHIM_FIND(comm, comm_handle);
    ncclResult_t result = shim_require_alive(__func__, comm);
    shim_handle entry;

    if (result != ncclSuccess || !handle)
        return result;
    if (!shim_handles_find(&comm->handles, SHIM_REGISTRATION, (uintptr_t)handle, &entry) ||
        !shim_handles_remove(&comm->handles, SHIM_REGISTRATION, (uintptr_t)handle))
        return refuse_handle(__func__, handle);
    return deregister_memory(__func__, comm, &entry);
}
TWIN(ncclCommDeregister);

/* It blocks on any communicator, since one that is in progress has no way to report this alone. */
static ncclResult_t register_window(shim_setup *setup, ncclWindow_t *win)
{
    const char *caller = setup->caller;
    shim_comm *comm = setup->parent;
    shim_window_request *request = &setup->window;
    void *handle;
    ncclResult_t result;

    if (!win)
        return shim_null(caller, "win");
    *win = NULL;
    if ((result = shim_require_ready(caller, comm)) != ncclSuccess)
        return result;
    shim_windows *windows = &comm->windows;
    if (!atomic_load(&windows->slots))
        windows->slots = calloc(SHIM_MAX_WINDOWS, sizeof(shim_window));
    if (!atomic_load(&windows->slots))
        return shim_no_memory(caller);
    result = add_buffer(caller, comm, SHIM_WINDOW, request->memory, request->size, &handle);
    if (result != ncclSuccess || !handle)
        return result;
    request->handle = (uintptr_t)handle;
    request->variable = win;
    *win = handle;
    shim_setup_hold(setup);
    if ((result = shim_group_submit_setups(setup, 1)) != ncclSuccess) {
        shim_handles_remove(&comm->handles, SHIM_WINDOW, request->handle);
        *win = NULL;
    }
    return result;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm_handle, void *buff, size_t size,
                                    ncclWindow_t *win, int winFlags)
{
    SHIM_FIND(comm, comm_handle);
    shim_setup setup = { __func__, SHIM_REGISTER, .blocking = true, .parent = comm,
                         .window = { buff, size, winFlags } };

    return shim_group_note(register_window(&setup, win));
}
TWIN(ncclCommWindowRegister);

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm_handle, ncclWindow_t win)
{
    SHIM_FIND(comm, comm_handle);
    uintptr_t number = comm ? shim_windows_number(&comm->windows, win) : 0;
    ncclResult_t result = shim_require_alive(__func__, comm);

    if (result == ncclSuccess && win && !shim_handles_remove(&comm->handles, SHIM_WINDOW, number))
        return refuse_handle(__func__, win);
    if (result == ncclSuccess && shim_comm_pin(comm)) {
        shim_windows_retire(&comm->windows, number);
        shim_comm_unpin(comm);
    }
    return result;
}
TWIN(ncclCommWindowDeregister);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm_handle, ncclWindow_t win, void **outUserPtr)
{
    SHIM_FIND(comm, comm_handle);
    ncclResult_t result =
        outUserPtr ? shim_require_alive(__func__, comm) : shim_null(__func__, "outUserPtr");
    shim_handle window;

    if (result != ncclSuccess)
        return result;
    if (!shim_handles_find(&comm->handles, SHIM_WINDOW, shim_windows_number(&comm->windows, win),
                           &window))
        return refuse_handle(__func__, win);
    *outUserPtr = window.memory;
    return ncclSuccess;
}
TWIN(ncclWinGetUserPtr);

/* Both are collective, so one thread that drives several ranks puts them in a group. */
static ncclResult_t set_suspended(const char *caller, shim_comm *comm, bool suspended)
{
    shim_setup setup = { caller, suspended ? SHIM_SUSPEND : SHIM_RESUME, .blocking = true,
                         .parent = comm };

    if (!comm)
        return shim_null(caller, "comm");
    ncclResult_t result =
        shim_refuse_state(caller, comm, suspended ? ~0U : ~(unsigned)SHIM_SUSPENDED);
    if (result != ncclSuccess)
        return result;
    if (!suspended && !(comm->state & SHIM_SUSPENDED))
        return shim_fail(ncclInvalidUsage, caller, "comm is not suspended");
    shim_setup_hold(&setup);
    return shim_group_submit_setups(&setup, 1);
}

ncclResult_t ncclCommSuspend(ncclComm_t comm_handle, int flags)
{
    SHIM_FIND(comm, comm_handle);

    if (flags != NCCL_SUSPEND_MEM)
        return shim_invalid(__func__, "flags is %d; it must be NCCL_SUSPEND_MEM", flags);
    return shim_group_note(set_suspended(__func__, comm, true));
}
TWIN(ncclCommSuspend);

ncclResult_t ncclCommResume(ncclComm_t comm_handle)
{
    SHIM_FIND(comm, comm_handle);

    return shim_group_note(set_suspended(__func__, comm, false));
}
TWIN(ncclCommResume);

ncclResult_t ncclCommMemStats(ncclComm_t comm_handle, ncclCommMemStat_t stat, uint64_t *value)
{
    SHIM_FIND(comm, comm_handle);
    sw_comm_stats stats = { .size = sizeof stats };
    ncclResult_t result = value ? shim_pin_started(__func__, comm) : shim_null(__func__, "value");

    if (result != ncclSuccess)
        return result;
    result = shim_result(__func__, sw_comm_get_stats(comm->native, &stats));
    shim_comm_unpin(comm);
    if (result != ncclSuccess)
        return result;
    const uint64_t values[] = {
        [ncclStatGpuMemSuspend] = stats.suspendable_size,
        [ncclStatGpuMemSuspended] = (comm->state & SHIM_SUSPENDED) != 0,
        [ncclStatGpuMemPersist] = stats.gpu_size - stats.suspendable_size,
        [ncclStatGpuMemTotal] = stats.gpu_size,
    };
    if ((unsigned)stat > ncclStatGpuMemTotal)
        return shim_invalid(__func__, "stat %d is not an ncclCommMemStat_t", (int)stat);
    *value = values[stat];
    return ncclSuccess;
}
TWIN(ncclCommMemStats);
