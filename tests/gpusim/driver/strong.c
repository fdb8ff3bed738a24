/* A kernel's strong operations: ordered loads and stores, atomics and fences. */
#include "gpusim/races/races.h"
#include "topology.h"

/* What the operation leaves in a word that held `old`. */
static uint64_t result_of(const gpusim_strong *op, uint64_t old)
{
    switch (op->opcode) {
    case GPUSIM_ADD:
    case GPUSIM_MULTIMEM_ADD:
        return old + op->value;
    case GPUSIM_MAX:
        return old > op->value ? old : op->value;
    case GPUSIM_OR:
        return old | op->value;
    case GPUSIM_CAS:
        return old == op->expected ? op->value : old;
    default:
        return op->value;
    }
}

/* The host and other processes may be at the word too. Returns what it held. */
#define PERFORM(type)                                                                             \
    static uint64_t perform_##type(const gpusim_strong *op, void *bytes)                          \
    {                                                                                             \
        type old = __atomic_load_n((type *)bytes, __ATOMIC_ACQUIRE);                              \
                                                                                                  \
        while (op->opcode != GPUSIM_LOAD &&                                                       \
               !__atomic_compare_exchange_n((type *)bytes, &old, (type)result_of(op, old), false, \
                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))                  \
            continue;                                                                             \
        return old;                                                                               \
    }
PERFORM(uint32_t)
PERFORM(uint64_t)

static uint64_t perform(const gpusim_strong *op, const access_info *a, bool observed)
{
    if (observed && machine.counts)
        counts_access(a);
    uint64_t old = op->size == 4 ? perform_uint32_t(op, a->bytes) : perform_uint64_t(op, a->bytes);

    if (observed && machine.races)
        races_strong(op, a, old, result_of(op, old) & UINT64_MAX >> (64 - 8 * op->size));
    return old;
}

static void check_atomic(const access_info *a)
{
    const region *place = region_at(a->address);
    int own = machine.physical[this_block->launch->context->device];
    int owner = place && region_is_on_device(place) ? place->memory->name.physical_device : -1;

    if (owner >= 0 && owner != own && !(machine.peer_atomics && nvlink_joins(own, owner)))
        fiber_fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, a->code,
                    "an atomic on %#lx, of a peer that has no native atomics", a->address);
}

static void add_everywhere(const gpusim_strong *op, access_info shape)
{
    access_info members[GPUSIM_MAX_DEVICES];

    for (unsigned i = 0, count = mmu_locate_members(shape, members); i < count; i++)
        perform(op, &members[i], true);
}

uint64_t run_strong(const gpusim_strong *op)
{
    access_info a = { __builtin_return_address(0),
                      .address = (uintptr_t)op->address,
                      .size = op->size,
                      .width = op->width,
                      .reads = op->opcode != GPUSIM_STORE,
                      .writes = op->opcode != GPUSIM_LOAD,
                      .strong = true };

    if (op->opcode >= GPUSIM_FENCE) {
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        if (machine.races)
            races_fence(op);
        return 0;
    }
    if (a.writes)
        fiber_publish();
    else
        fiber_poll();
    if (op->opcode == GPUSIM_MULTIMEM_ADD) {
        add_everywhere(op, a);
        return 0;
    }
    if (a.address % a.size)
        fiber_fault(CUDA_ERROR_MISALIGNED_ADDRESS, a.code, "a misaligned access");
    if (a.reads && a.writes)
        check_atomic(&a);
    bool observed = mmu_locate(&a);

    return perform(op, &a, observed);
}
