/* Allocating and registering buffers. */
#include "comm.h"
#include "gpu.h"

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    return ptr ? shim_result(__func__, sw_mem_alloc(ptr, size)) : shim_null(__func__, "ptr");
}
TWIN(ncclMemAlloc);

ncclResult_t ncclMemFree(void *ptr)
{
    return shim_result(__func__, sw_mem_free(ptr));
}
TWIN(ncclMemFree);

static ncclResult_t add_buffer(const char *caller, ncclComm_t comm, shim_handle_kind kind,
                               void *buffer, size_t size, void **handle)
{
    ncclResult_t result = shim_require_started(caller, comm);
    uintptr_t id = 0;

    if (result != ncclSuccess)
        return result;
    if (size > 0) {
        if (!buffer)
            return shim_null(caller, "buff");
        if (size > UINTPTR_MAX - (uintptr_t)buffer)
            return shim_invalid(caller, "size %zu overflows the address space", size);
        if ((result = shim_require_host(caller, "buff", buffer)) != ncclSuccess)
            return result;
        id = shim_handles_add(&comm->handles, &(shim_handle){ .kind = kind, .memory = buffer });
        if (!id)
            return shim_no_memory(caller);
    }
    *handle = (void *)id; /* NOLINT(performance-no-int-to-ptr): it is never dereferenced */
    return ncclSuccess;
}

static ncclResult_t refuse_handle(const char *caller, const void *handle)
{
    return shim_invalid(caller, "%p is not registered with this communicator", handle);
}

static ncclResult_t remove_buffer(const char *caller, ncclComm_t comm, shim_handle_kind kind,
                                  const void *handle)
{
    if (!comm)
        return shim_null(caller, "comm");
    if (handle && !shim_handles_remove(&comm->handles, kind, (uintptr_t)handle))
        return refuse_handle(caller, handle);
    return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
    if (!handle)
        return shim_null(__func__, "handle");
    return add_buffer(__func__, comm, SHIM_REGISTRATION, buff, size, handle);
}
TWIN(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return remove_buffer(__func__, comm, SHIM_REGISTRATION, handle);
}
TWIN(ncclCommDeregister);

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags)
{
    void *handle;

    (void)winFlags; /* they are hints for GPU kernels */
    if (!win)
        return shim_null(__func__, "win");
    ncclResult_t result = add_buffer(__func__, comm, SHIM_WINDOW, buff, size, &handle);
    if (result == ncclSuccess)
        *win = handle;
    return result;
}
TWIN(ncclCommWindowRegister);

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win)
{
    return remove_buffer(__func__, comm, SHIM_WINDOW, win);
}
TWIN(ncclCommWindowDeregister);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void **outUserPtr)
{
    shim_handle window;

    if (!comm || !outUserPtr)
        return shim_null(__func__, comm ? "outUserPtr" : "comm");
    if (!shim_handles_find(&comm->handles, SHIM_WINDOW, (uintptr_t)win, &window))
        return refuse_handle(__func__, win);
    *outUserPtr = window.memory;
    return ncclSuccess;
}
TWIN(ncclWinGetUserPtr);
