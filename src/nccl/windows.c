/* Makes and ends the native windows behind NCCL's. */
#include "windows.h"

#include "lsa.h"

#include <stdlib.h>

sw_status shim_windows_open(shim_windows *windows, sw_comm *native, int signal_count)
{
    sw_window_options options = { sizeof options, .signal_count = (uint64_t)signal_count,
                                  .flags = SW_WINDOW_GPU };

    return sw_window_create(native, 0, &windows->signals, &options);
}

/* Each byte is 1 for yes. Ranks reduce it with SW_MIN, so a 1 is left only where all said yes. */
typedef struct {
    uint8_t on_host, on_gpu;
    uint8_t retired[SHIM_MAX_WINDOWS];
} vote;

static sw_status destroy_retired(shim_window *slots, const vote *all)
{
    sw_status status = SW_OK;

    for (int i = 0; i < SHIM_MAX_WINDOWS && !status; i++) {
        if (all->retired[i]) {
            status = sw_window_destroy(slots[i].native);
            free(slots[i].puts);
            slots[i].native = NULL;
            slots[i].puts = NULL;
        }
    }
    return status;
}

static sw_status fill_slot(shim_windows *windows, shim_window *slot, sw_comm *native,
                           const shim_window_request *request, bool on_gpu)
{
    sw_window_options options = { sizeof options, request->memory, .signal_count = 1 };

    if (on_gpu) {
        options.leader = windows->signals;
        options.flags = SW_WINDOW_GPU;
        if (request->flags & NCCL_WIN_COLL_SYMMETRIC)
            options.flags |= SW_WINDOW_MULTICAST;
    }
    sw_status status = sw_window_create(native, request->size, &slot->native, &options);
    if (status)
        return status;
    if (windows->made == 0)
        windows->on_host = !on_gpu;
    slot->serial = ++windows->made;
    slot->on_gpu = on_gpu;
    slot->handle = request->handle;
    return SW_OK;
}

sw_status shim_windows_add(shim_windows *windows, sw_comm *native, const shim_gpu *gpu,
                           const shim_window_request *request)
{
    shim_memory_kind kind = shim_memory_kind_of(request->memory);
    shim_window *slots = windows->slots, *slot = slots;
    vote votes = { .on_host = kind == SHIM_PAGEABLE, .on_gpu = kind == SHIM_DEVICE };
    sw_status status;

    for (int i = 0; i < SHIM_MAX_WINDOWS; i++)
        votes.retired[i] = slots[i].native && !slots[i].handle;
    if ((status = sw_all_reduce(native, &votes, &votes, sizeof votes, SW_U8, SW_MIN, NULL)) ||
        (status = destroy_retired(slots, &votes)))
        return status;
    while (slot < slots + SHIM_MAX_WINDOWS && slot->native)
        slot++;
    if (slot == slots + SHIM_MAX_WINDOWS || !(votes.on_host || votes.on_gpu))
        return SW_OK;
    if ((status = fill_slot(windows, slot, native, request, votes.on_gpu)) || !votes.on_gpu)
        return status;
    void *described;
    if ((status = shim_lsa_describe(native, gpu, slot->native, request->flags, &described)))
        return status;
    slot->described = described;
    *request->variable = described;
    return SW_OK;
}

uintptr_t shim_windows_number(const shim_windows *windows, ncclWindow_t win)
{
    for (int i = 0; win && windows->slots && i < SHIM_MAX_WINDOWS; i++)
        if (windows->slots[i].described == win)
            return windows->slots[i].handle;
    return (uintptr_t)win;
}

shim_window *shim_windows_find(const shim_windows *windows, uintptr_t handle)
{
    for (int i = 0; handle && windows->slots && i < SHIM_MAX_WINDOWS; i++)
        if (windows->slots[i].handle == handle)
            return &windows->slots[i];
    return NULL;
}

void shim_windows_retire(shim_windows *windows, uintptr_t handle)
{
    shim_window *slot = shim_windows_find(windows, handle);

    if (!slot)
        return;
    if (slot->on_gpu)
        sw_window_retire(slot->native);
    slot->described = NULL;
    slot->handle = 0;
}

void shim_windows_free(shim_windows *windows)
{
    for (int i = 0; windows->slots && i < SHIM_MAX_WINDOWS; i++)
        free(windows->slots[i].puts);
    free(windows->slots);
}
