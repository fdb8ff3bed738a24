/* The GPUs' address space. A device address is reserved in the process with no access, so the host
 * faults on it; its bytes are elsewhere, in a backing. */
#ifndef GPUSIM_MEMORY_H
#define GPUSIM_MEMORY_H

#include "sim.h"

/* Enough for another process to attach a backing. It is a System V segment, because that needs no
 * right over its maker, and goes with its last user. */
typedef struct {
    uint32_t magic;
    int segment, maker, physical_device;
    uint64_t size;
    uint32_t node; /* its maker's */
    bool multicast;
} backing_name;

typedef struct {
    handle_kind kind;
    unsigned references;
    char *bytes;
    backing_name name; /* its magic is 0 until it is shared */
    int charged;       /* the device whose memory it counts against, or -1 */
    CUmemAllocationProp properties;
    list members; /* of a multicast object: the backings that this process has attached for it */
    struct shadow *shadow; /* the race detector's, and the same for each attachment */
} backing;

/* `device` is -1 for what takes no device memory. Fresh memory is not zero. */
CUresult backing_new(int device, size_t size, backing **made);
CUresult backing_share(backing *memory);
CUresult backing_attach(const backing_name *name, backing **attached);
void backing_release(backing *memory);
size_t device_memory_used(int device);

/* The visible device that holds it, or -1. */
int backing_device(const backing *memory);

typedef enum { ALLOCATED, OPENED, MAPPED, PINNED, REGISTERED, MANAGED } region_kind;

typedef struct {
    CUdeviceptr base;
    size_t size;
    char *bytes;
    region_kind kind;
    backing *memory;    /* NULL if REGISTERED */
    CUcontext owner;    /* NULL if MAPPED */
    device_set allowed; /* if MAPPED: the devices that may use it */
    unsigned opened;    /* if OPENED: how many times */
    uint64_t id;
    bool sync_memops;
    char *lost; /* where stores go that a mapping drops, or NULL */
    struct file_place {
        uint64_t device, inode, offset;
    } file; /* if REGISTERED, for the race detector; zero unless it is a shared mapping */
    struct shadow *shadow; /* if REGISTERED */
} region;

/* Rises whenever an address stops being valid. */
extern uint64_t map_version;

/* The region takes over the caller's reference to its backing. */
region *region_add(region shape);
region *region_at(CUdeviceptr address);
region *region_opened(CUcontext owner, int segment);
bool regions_overlap(CUdeviceptr base, size_t size);
void region_free(region *place);
void regions_free_owned(CUcontext owner);
bool region_allows(const region *place, CUcontext context);

static inline bool region_is_on_device(const region *place)
{
    return place->kind <= MAPPED;
}

static inline bool region_is_multicast(const region *place)
{
    return place->memory && place->memory->name.multicast;
}

/* Addresses that nothing may touch. Returns 0 if there are none. */
CUdeviceptr addresses_reserve(size_t size, size_t alignment);
void addresses_free(CUdeviceptr base, size_t size);

/* Whether memory or a multicast object can be made with these ways to share it. */
CUresult check_handle_types(unsigned long long types);

/* The multicast object's side of cuMemMap: wait until all devices have joined. */
void multicast_wait(const backing *object);
size_t multicast_size(const backing *object);

/* Where `address` is on each device that is bound there. Returns their number. */
typedef struct {
    backing *memory;
    char *bytes;
} multicast_member;
unsigned multicast_members(const region *place, CUdeviceptr address,
                           multicast_member members[GPUSIM_MAX_DEVICES]);

#endif
