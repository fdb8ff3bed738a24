/* What a kernel's addresses lead to, and which of them it may not use. */
#include "gpusim/races/races.h"
#include "topology.h"

_Static_assert(offsetof(block, accesses_left) == 96 && offsetof(block, coarse) == 112 &&
                   offsetof(block, fine) == 112 + TLB_SIZE * sizeof(translation),
               "see switch.S");

static const gpusim_module *module_of(const block *b)
{
    return b->launch->work.kernel.function->module->contents;
}

/* The pages that hold the module's __shared__ variables. */
static uint64_t shared_base(const block *b)
{
    return (uintptr_t)module_of(b)->shared_start / PAGE * PAGE;
}

static size_t shared_size(const block *b)
{
    return round_up((uintptr_t)module_of(b)->shared_end - shared_base(b), PAGE);
}

static translation identity(const void *start, size_t size)
{
    return (translation){ (uintptr_t)start, size };
}

/* Shared memory is poisoned a page at a time, since a module's kernels together may have a lot. An
 * access may reach into the next page. */
static translation shared_page(block *b, uint64_t address)
{
    uint64_t base = shared_base(b), start = (uintptr_t)module_of(b)->shared_start;
    size_t page = (address - base) / PAGE;

    for (size_t i = page; i <= page + 1 && i < shared_size(b) / PAGE; i++) {
        if (!b->shared_touched[i])
            memset(b->shared + i * PAGE, POISON, PAGE);
        b->shared_touched[i] = true;
    }
    if (page)
        start = base + page * PAGE;
    return (translation){ start, base + (page + 1) * PAGE - start, (uintptr_t)b->shared - base };
}

static const region *usable_region(uint64_t address, const void *code)
{
    const region *place = region_at(address);

    if (!place)
        fiber_fault(CUDA_ERROR_ILLEGAL_ADDRESS, code,
                    "%#lx is pageable host memory, freed, or out of bounds", address);
    if (!region_allows(place, this_block->launch->context))
        fiber_fault(CUDA_ERROR_ILLEGAL_ADDRESS, code,
                    "%#lx is memory to which this context has not been given access", address);
    return place;
}

static bool covers(translation t, uint64_t address)
{
    return address - t.base < t.size;
}

/* What no other thread writes. Its size is 0 if the address is elsewhere. */
static translation look_up_private(block *b, uint64_t address)
{
    const gpusim_module *module = module_of(b);
    const work *launch = &b->launch->work;
    const translation own[] = {
        identity(b->stacks, (size_t)b->core.threads * STACK_SIZE),
        identity(launch->data, launch->data_size),
        identity(module->start, (size_t)(module->shared_start - module->start)),
        identity(&b->core, sizeof b->core),
        identity(b->parameters, sizeof b->parameters),
    };

    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        if (covers(own[i], address))
            return own[i];
    return (translation){ 0 };
}

/* Its size is 0 unless the address is of a mapping that drops this GPU's stores. */
static translation look_up_lost(const block *b, const access_info *a)
{
    region *place = machine.drop_stores ? region_at(a->address) : NULL;

    if (!place || !place->memory || !region_allows(place, b->launch->context) ||
        !drops_stores(machine.physical[b->launch->context->device], &place->memory->name))
        return (translation){ 0 };
    if (!place->lost)
        place->lost = allocate(place->size);
    return (translation){ place->base, place->size, (uintptr_t)place->lost - place->base };
}

static translation look_up(block *b, access_info *a)
{
    const gpusim_module *module = module_of(b);
    translation dynamic = identity(b->core.dynamic_shared, b->launch->work.kernel.shared_size);
    uint64_t address = a->address;

    if (covers(dynamic, address))
        return dynamic;
    if (address >= (uintptr_t)module->shared_start && address < (uintptr_t)module->shared_end)
        return shared_page(b, address);
    const region *place = a->place = usable_region(address, a->code);

    a->memory = place->memory;
    if (region_is_multicast(place))
        fiber_fault(CUDA_ERROR_ILLEGAL_ADDRESS, a->code,
                    "%#lx is a multicast address, for multimem only", address);
    return (translation){ place->base, place->size, (uintptr_t)place->bytes - place->base };
}

/* What is being observed stays out of the tables, so that every access to it misses. */
bool mmu_locate(access_info *a)
{
    block *b = this_block;
    translation *fine = &b->fine[a->address / PAGE % TLB_SIZE], found = *fine;
    bool observed = false;

    if (!covers(found, a->address) && !(found = look_up_private(b, a->address)).size &&
        !(found = look_up_lost(b, a)).size) {
        found = look_up(b, a);
        observed = machine.races || machine.counts;
    }
    a->bytes = (char *)(a->address + found.shift);
    if (observed)
        return true;
    *fine = found;
    /* Small things on the host share their 2 MiB, and would only push each other out. */
    if (found.size >= GRANULE / 8 || found.base % GRANULE == 0)
        b->coarse[a->address / GRANULE % TLB_SIZE] = found;
    return false;
}

static void observe(const access_info *a)
{
    if (machine.counts)
        counts_access(a);
    if (machine.races)
        races_plain(a);
}

/* compile.py puts a nop after the call, whose last byte describes the access. */
uint64_t mmu_miss(uint64_t address, const void *code)
{
    enum { SIZE = 31, READS = 32, WRITES = 64 };
    unsigned how = ((const unsigned char *)code)[3];
    access_info a = { code,
                      .address = address,
                      .size = how & SIZE,
                      .width = how & SIZE,
                      .reads = how & READS,
                      .writes = how & WRITES };

    if (this_block->accesses_left < 0)
        fiber_preempt();
    if (mmu_locate(&a))
        observe(&a);
    return (uintptr_t)a.bytes;
}

unsigned mmu_locate_members(access_info shape, access_info members[GPUSIM_MAX_DEVICES])
{
    multicast_member found[GPUSIM_MAX_DEVICES];

    fiber_maybe_preempt();
    shape.place = usable_region(shape.address, shape.code);
    shape.multicast = true;
    unsigned count =
        region_is_multicast(shape.place) ? multicast_members(shape.place, shape.address, found) : 0;

    if (shape.address % shape.size)
        fiber_fault(CUDA_ERROR_MISALIGNED_ADDRESS, shape.code, "multimem on the misaligned %#lx",
                    shape.address);
    if (!count)
        fiber_fault(CUDA_ERROR_ILLEGAL_ADDRESS, shape.code,
                    "multimem on %#lx, which is no bound multicast address", shape.address);
    for (; shape.member < count; shape.member++) {
        shape.memory = found[shape.member].memory;
        shape.bytes = found[shape.member].bytes;
        members[shape.member] = shape;
    }
    return count;
}

/* The switch's order depends on the place, and on who asks. */
static unsigned gather(const void *address, void *values)
{
    access_info members[GPUSIM_MAX_DEVICES];
    unsigned count = mmu_locate_members((access_info){ __builtin_return_address(0),
                                                       .address = (uintptr_t)address, .size = 16,
                                                       .width = 16, .reads = true },
                                        members);
    unsigned first =
        (unsigned)((uintptr_t)address % 4096 / 16) + (unsigned)this_block->launch->context->device;

    for (unsigned i = 0; i < count; i++) {
        observe(&members[i]);
        memcpy((char *)values + 16 * i, members[(first + i) % count].bytes, 16);
    }
    return count;
}

static void scatter(void *address, const void *value)
{
    access_info members[GPUSIM_MAX_DEVICES];
    unsigned count = mmu_locate_members((access_info){ __builtin_return_address(0),
                                                       .address = (uintptr_t)address, .size = 16,
                                                       .width = 16, .writes = true },
                                        members);

    for (unsigned i = 0; i < count; i++) {
        observe(&members[i]);
        memcpy(members[i].bytes, value, 16);
    }
    this_block->moved = true;
}

void mmu_refresh(block *b)
{
    if (b->map_version == map_version)
        return;
    memset(b->coarse, 0, sizeof b->coarse);
    memset(b->fine, 0, sizeof b->fine);
    b->map_version = map_version;
}

void mmu_prepare(block *b)
{
    size_t fixed = shared_size(b), dynamic = b->launch->work.kernel.shared_size;

    if (!b->shared || b->shared_capacity < fixed + dynamic) {
        free(b->shared);
        free(b->shared_touched);
        b->shared_capacity = fixed + dynamic;
        b->shared = allocate(b->shared_capacity);
        b->shared_touched = allocate(b->shared_capacity / PAGE);
    }
    memset(b->shared_touched, 0, fixed / PAGE);
    b->core.dynamic_shared = memset(b->shared + fixed, POISON, dynamic);
    b->core.translate = mmu_translate;
    b->core.gather = gather;
    b->core.scatter = scatter;
    b->map_version = map_version - 1;
}
