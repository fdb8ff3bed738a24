/* Backings, and the sorted map of regions. */
#include "memory.h"

#include "gpusim/races/races.h"
#include "topology.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

/* Poisoning all of a large allocation would make the host find pages for it. */
enum { MAGIC = 0x67707531, POISONED = 256 << 10 };

uint64_t map_version;

static size_t used[GPUSIM_MAX_DEVICES];
static list regions, shared_backings;

static backing *wrap(char *bytes, backing_name name, int charged)
{
    backing *memory = handle_new(BACKING, sizeof *memory);

    *memory = (backing){ BACKING, 1, bytes, name, charged };
    return memory;
}

static void *map_anonymous(size_t size, int protection)
{
    return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

CUresult backing_new(int device, size_t size, backing **made)
{
    REQUIRE(size <= (machine.memory_mib << 20) - (device < 0 ? 0 : used[device]), OUT_OF_MEMORY);
    char *bytes = map_anonymous(size, PROT_READ | PROT_WRITE);
    backing_name name = { .maker = getpid(),
                          .physical_device = device < 0 ? -1 : machine.physical[device],
                          .size = size,
                          .node = this_node() };

    REQUIRE(bytes != MAP_FAILED, OUT_OF_MEMORY);
    memset(bytes, POISON, size < POISONED ? size : POISONED);
    if (device >= 0)
        used[device] += size;
    *made = wrap(bytes, name, device);
    (*made)->shadow = machine.races ? shadow_new(size, device < 0) : NULL;
    return CUDA_SUCCESS;
}

static void copy_pages_in_use(char *to, char *from, size_t size)
{
    static const char zeros[PAGE];

    for (size_t at = 0; at < size; at += PAGE)
        if (memcmp(from + at, zeros, PAGE) != 0)
            memcpy(to + at, from + at, PAGE);
}

/* Segments are few, so memory moves into one only when it is exported. */
CUresult backing_share(backing *memory)
{
    size_t size = round_up(memory->name.size, PAGE);

    if (memory->name.magic)
        return CUDA_SUCCESS;
    int segment = shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600);
    char *bytes = segment < 0 ? MAP_FAILED : shmat(segment, NULL, 0);

    if (bytes == MAP_FAILED)
        say("cannot make a System V segment (%s); see ipcs -l", strerror(errno));
    /* Linux lets others attach it for as long as anyone has it attached. */
    shmctl(segment, IPC_RMID, NULL);
    REQUIRE(bytes != MAP_FAILED, OUT_OF_MEMORY);
    copy_pages_in_use(bytes, memory->bytes, size);
    bool moved = shmat(segment, memory->bytes, SHM_REMAP) == memory->bytes;

    shmdt(bytes);
    REQUIRE(moved, OPERATING_SYSTEM);
    memory->name.magic = MAGIC;
    memory->name.segment = segment;
    list_add(&shared_backings, memory);
    if (memory->shadow)
        memory->shadow->exported = true;
    return CUDA_SUCCESS;
}

static shadow *shadow_of_segment(const backing_name *name)
{
    for (size_t i = 0; i < shared_backings.count; i++) {
        const backing *other = shared_backings.at[i];

        if (other->name.segment == name->segment) {
            other->shadow->references++;
            return other->shadow;
        }
    }
    shadow *made = shadow_new(name->size, false);

    other_processes = made->exported = true;
    return made;
}

CUresult backing_attach(const backing_name *name, backing **attached)
{
    REQUIRE(name->magic == MAGIC, INVALID_VALUE);
    char *bytes = shmat(name->segment, NULL, 0);

    REQUIRE(bytes != MAP_FAILED, INVALID_HANDLE);
    *attached = wrap(bytes, *name, -1);
    (*attached)->shadow = machine.races ? shadow_of_segment(name) : NULL;
    list_add(&shared_backings, *attached);
    return CUDA_SUCCESS;
}

void backing_release(backing *memory)
{
    if (!memory || --memory->references)
        return;
    for (size_t i = 0; i < memory->members.count; i++)
        backing_release(memory->members.at[i]);
    list_clear(&memory->members);
    if (memory->charged >= 0)
        used[memory->charged] -= memory->name.size;
    munmap(memory->bytes, memory->name.size);
    list_remove(&shared_backings, memory);
    shadow_release(memory->shadow);
    handle_free(memory);
}

size_t device_memory_used(int device)
{
    return used[device];
}

int backing_device(const backing *memory)
{
    for (int device = 0; device < machine.devices; device++)
        if (machine.physical[device] == memory->name.physical_device)
            return device;
    return -1;
}

/* The index of the first region that ends after `address`. */
static size_t search(CUdeviceptr address)
{
    size_t low = 0, high = regions.count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        const region *place = regions.at[middle];

        if (place->base + place->size > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static struct file_place file_at(uint64_t address)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    struct file_place found = { 0 };
    char *line = NULL;
    size_t room = 0;

    while (maps && getline(&line, &room, maps) > 0) {
        char *at;
        uint64_t start = strtoull(line, &at, 16), end = strtoull(at + 1, &at, 16);

        if (address < start || address >= end || at[4] != 's')
            continue;
        found.offset = strtoull(at + 5, &at, 16) + (address - start);
        found.device = strtoull(at, &at, 16) << 32;
        found.device |= strtoull(at + 1, &at, 16);
        found.inode = strtoull(at, NULL, 10);
        break;
    }
    free(line);
    if (maps)
        fclose(maps);
    return found;
}

/* Ranks that are threads may each map and pin the same part of a file, which is then one memory. */
static shadow *shadow_of_registered(region *place)
{
    place->file = file_at(place->base);
    for (size_t i = 0; i < regions.count && place->file.inode; i++) {
        const region *other = regions.at[i];

        if (other->size == place->size && !memcmp(&other->file, &place->file, sizeof place->file)) {
            other->shadow->references++;
            return other->shadow;
        }
    }
    return shadow_new(place->size, true);
}

region *region_add(region shape)
{
    region *place = duplicate(&shape, sizeof shape);
    size_t at = search(shape.base);

    place->id = next_id();
    if (machine.races && !place->memory)
        place->shadow = shadow_of_registered(place);
    races_pin(place, 1);
    list_add(&regions, place);
    memmove(regions.at + at + 1, regions.at + at, (regions.count - 1 - at) * sizeof(void *));
    regions.at[at] = place;
    return place;
}

static region *first_overlap(CUdeviceptr base, size_t size)
{
    size_t at = search(base);
    region *place = at < regions.count ? regions.at[at] : NULL;

    return place && place->base < base + size ? place : NULL;
}

region *region_at(CUdeviceptr address)
{
    return first_overlap(address, 1);
}

bool regions_overlap(CUdeviceptr base, size_t size)
{
    return first_overlap(base, size);
}

void region_free(region *place)
{
    list_remove(&regions, place);
    if (place->kind == ALLOCATED || place->kind == OPENED)
        addresses_free(place->base, place->size);
    races_pin(place, -1);
    shadow_release(place->shadow);
    free(place->lost);
    backing_release(place->memory);
    free(place);
    map_version++;
}

void regions_free_owned(CUcontext owner)
{
    for (size_t i = regions.count; i-- > 0;)
        if (((region *)regions.at[i])->owner == owner)
            region_free(regions.at[i]);
}

bool region_allows(const region *place, CUcontext context)
{
    if (place->kind == MAPPED)
        return place->allowed >> context->device & 1;
    if (place->kind == OPENED)
        return place->owner == context;
    return place->kind != ALLOCATED || place->owner == context ||
           context->peers >> place->owner->device & 1;
}

/* A page more than was asked for, so that an overrun never lands in the next allocation. */
static size_t with_guard(size_t size)
{
    return round_up(size, PAGE) + PAGE;
}

CUdeviceptr addresses_reserve(size_t size, size_t alignment)
{
    char *start = size >> 46 ? MAP_FAILED : map_anonymous(with_guard(size) + alignment, PROT_NONE);

    if (start == MAP_FAILED)
        return 0;
    size_t skipped = round_up((uintptr_t)start, alignment) - (uintptr_t)start;

    if (skipped)
        munmap(start, skipped);
    munmap(start + skipped + with_guard(size), alignment - skipped);
    return (uintptr_t)start + skipped;
}

void addresses_free(CUdeviceptr base, size_t size)
{
    munmap((void *)base, with_guard(size));
}

region *region_opened(CUcontext owner, int segment)
{
    for (size_t i = 0; i < regions.count; i++) {
        region *place = regions.at[i];

        if (place->kind == OPENED && place->owner == owner &&
            place->memory->name.segment == segment)
            return place;
    }
    return NULL;
}
