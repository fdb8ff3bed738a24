/* Giving a GPU window a multicast address in each domain that can have one. */
#include "gpu/windows/windows.h"

#include "base/numbers.h"
#include "gpu/runtime/window.h"

/* What is bound: `size` bytes, from `lead` bytes before each part. */
typedef struct {
    int members; /* 0 if this domain gets none */
    uint64_t lead, size;
} binding;

/* Every member of the domain finds the same. */
static binding plan_binding(const sw_gpu *gpu, const sw_gpu_window *window,
                            const sw_gpu_memory_handle *handles)
{
    const sw_gpu_properties *own = &gpu->properties[gpu->fabric->rank];
    uint64_t smallest = UINT64_MAX, room = UINT64_MAX;
    int members = 0;

    for (int rank = 0; rank < gpu->fabric->size; rank++)
        members += gpu->properties[rank].domain == own->domain;
    uint64_t granule = own->multicast ? sw_multicast_granule(gpu->device, members) : 0;
    if (!granule)
        return (binding){ 0 };
    uint64_t lead = handles[own->domain].offset % granule;
    for (int rank = 0; rank < gpu->fabric->size; rank++) {
        if (gpu->properties[rank].domain != own->domain)
            continue;
        if (handles[rank].kind != SW_MEMORY_VMM || handles[rank].offset % granule != lead ||
            !sw_gpu_domain_can_map(gpu, &handles[rank], rank))
            return (binding){ 0 };
        smallest = sw_min(smallest, window->parts[rank].size);
        room = sw_min(room, handles[rank].whole_size - (handles[rank].offset - lead));
    }
    uint64_t size = sw_round_up(lead + smallest, granule);
    return size <= room ? (binding){ members, lead, size } : (binding){ 0 };
}

static sw_status add_devices(const sw_gpu_hold *hold, sw_multicast *multicast, binding plan)
{
    const sw_gpu *gpu = hold->gpu;
    int leader = gpu->properties[gpu->fabric->rank].domain, fd = -1;
    bool leads = plan.members && leader == gpu->fabric->rank;
    sw_gpu_memory_handle exported = { 0 };
    sw_status status = leads ? sw_multicast_create(multicast, gpu->device, plan.members, plan.size,
                                                   gpu->spans_nodes, &exported, &fd)
                             : SW_OK;
    sw_handle_exchange exchange;

    status = sw_exchange_handles(hold, status, &exported, fd, &exchange);
    if (!status && plan.members && !leads)
        status = sw_multicast_import(multicast, gpu->device, &exchange.handles[leader],
                                     exchange.fds[leader]);
    sw_handle_exchange_free(&exchange);
    return sw_group_agree(hold->group, status);
}

sw_status sw_gpu_window_multicast(const sw_gpu_hold *hold, sw_gpu_window *window,
                                  const sw_gpu_memory_handle *handles)
{
    sw_gpu *gpu = hold->gpu;
    sw_multicast *multicast = &window->state->multicast;
    binding plan = plan_binding(gpu, window, handles);
    sw_status status = add_devices(hold, multicast, plan);

    if (!status) {
        if (plan.members)
            status = sw_multicast_bind(multicast, gpu->device,
                                       window->parts[gpu->fabric->rank].data - plan.lead);
        status = sw_group_agree(hold->group, status);
    }
    if (!status && plan.members)
        window->multicast = multicast->object.base + plan.lead;
    if (!status)
        return SW_OK;
    if (!sw_fabric_failed(gpu->fabric) && gpu->fabric->rank == 0)
        sw_log(SW_LOG_WARN, "a window goes without multicast: %s; SW_MULTICAST=0 does not try",
               sw_last_error());
    sw_multicast_destroy(multicast, gpu->device);
    return sw_fabric_error(gpu->fabric);
}
