/* PTX's memory consistency model (PTX ISA, chapter 8), as happens-before among agents: the threads
 * of kernels, a stream's other operations, the host, and NICs. */
#ifndef GPUSIM_RACES_MODEL_H
#define GPUSIM_RACES_MODEL_H

#include "gpusim/kernel/core.h"
#include "shadow.h"

#include <stdatomic.h>

enum { HOST_CHAIN = 1, NIC_CHAIN, FIRST_STREAM_CHAIN, NO_DEVICE = -1 };

/* The streams' chains belong to the memory sync domains in turn. */
enum { SYNC_DOMAINS = 2 };

typedef struct {
    thread_id id;
    int device;
    accessor by;
    vector_clock *before; /* what happens before it, apart from its own accesses */
    /* By the scope that an acquire fence needs to add it: what its relaxed reads have seen. */
    vector_clock *unacquired[SCOPES];
    /* By scope: what was before its latest release fence. */
    vector_clock *fenced[SCOPES];
    /* Of its latest access to memory that may have an alias, and of the latest such before an alias
     * fence of its own. */
    uint64_t access_time, alias_time;
} agent;

/* All the host's threads, and everything in other processes. The order among those is not known, so
 * all of it is assumed. */
extern agent host;

/* Set once this process maps another's memory. */
extern bool other_processes;

/* Rises with each write to pinned memory, and when any is pinned or freed. */
extern atomic_uint pinned_changes;

/* Later than every access so far, and earlier than every one to come. */
uint64_t model_time(void);

/* Join what happens before the agent's next step, its own accesses too, into `*place`. */
void agent_publish(const agent *self, vector_clock **place);
void agent_clear(agent *self);

/* A flush makes a NIC's writes to `device` visible to that GPU, or also to the others. It puts this
 * id in the host's clock. */
static inline thread_id nic_id(int device, bool to_all_devices)
{
    return id_of(NIC_CHAIN, (uint64_t)device, to_all_devices);
}

/* Accesses. `a` has the code, the direction and, if it is strong, the scope. They return false on a
 * race, which report_race then describes. */
bool model_plain(agent *self, shadow *s, size_t offset, size_t size, record a);
bool model_strong(agent *self, shadow *s, size_t offset, size_t size, record a, unsigned order,
                  uint64_t old_value);

void model_fence(agent *self, unsigned order, int scope);
void model_fence_alias(agent *self);

/* The narrowest scope that includes both. */
int scope_between(thread_id a, int a_device, thread_id b, int b_device);

/* The latest race. */
extern struct race {
    record earlier, later;
    const char *missing;
} race;

void report_race(void);

#endif
