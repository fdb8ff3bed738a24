/* Release and acquire patterns, and the check of each access against those before it. */
#include "model.h"

#include "gpusim/driver/sim.h"

/* Of the reads of a byte, and of its strong writes, only the latest few are kept. */
enum { KEPT = 4 };

agent host = { (thread_id)HOST_CHAIN << CHAIN_SHIFT, NO_DEVICE, BY_HOST };
bool other_processes;
atomic_uint pinned_changes;
struct race race;

static uint64_t now;
static const agent *accessing;

uint64_t model_time(void)
{
    return ++now;
}

void agent_publish(const agent *self, vector_clock **place)
{
    clock_join(place, self->before);
    clock_add(place, self->id, model_time(), self->alias_time);
}

void agent_clear(agent *self)
{
    clock_set(&self->before, NULL);
    for (int scope = 0; scope < SCOPES; scope++) {
        clock_set(&self->unacquired[scope], NULL);
        clock_set(&self->fenced[scope], NULL);
    }
}

/* Kernels in different memory sync domains are as far apart as those of different GPUs. */
int scope_between(thread_id a, int a_device, thread_id b, int b_device)
{
    bool same_domain = (a >> CHAIN_SHIFT) % SYNC_DOMAINS == (b >> CHAIN_SHIFT) % SYNC_DOMAINS;

    return a >> BLOCK_SHIFT == b >> BLOCK_SHIFT  ? SCOPE_BLOCK
           : a_device == b_device && same_domain ? SCOPE_GPU
                                                 : SCOPE_SYSTEM;
}

static bool are_morally_strong(const record *a, const record *b)
{
    int needed = scope_between(a->id, a->device, b->id, b->device);

    return a->bytes == b->bytes && a->multicast == b->multicast &&
           (a->id == b->id || (a->scope >= needed && b->scope >= needed));
}

static bool is_nic_write(const record *a)
{
    return a->by == BY_NIC && a->writes;
}

static bool is_covered(const vector_clock *clock, const record *old, const record *a)
{
    thread_id id = is_nic_write(old) ? nic_id(old->device, a->device != old->device) : old->id;

    return clock_covers(clock, id, old->time, old->multicast != a->multicast);
}

static bool happens_before(const record *old, const record *a)
{
    if (!old->time || (old->id == a->id &&
                       (old->multicast == a->multicast || old->time <= accessing->alias_time)))
        return true;
    /* PCIe keeps a NIC's accesses behind its own writes. */
    return (old->by == BY_NIC && accessing->by == BY_NIC) || is_covered(accessing->before, old, a);
}

/* A write is also before whatever follows a morally strong read of it. */
static bool was_observed(const record *newest, const record *write, const record *a)
{
    for (const record *r = newest; write->writes && r != write; r = r->next)
        if (r->reads && are_morally_strong(r, write) && happens_before(r, a))
            return true;
    return false;
}

static const char *missing_order(const record *old, const record *a)
{
    static const char *const acquires[] = {
        "the later thread has read a flag that was released after the earlier access, but has not "
        "acquired it",
        "the later thread has read a flag that was released after the earlier access, but has not "
        "acquired it at GPU scope",
        "the later thread has read a flag that was released after the earlier access, but has not "
        "acquired it at system scope",
    };
    static const char *const patterns[] = {
        "there is no barrier between them, and no release and acquire",
        "there is no release and acquire at GPU scope between them, nor stream or event order",
        "there is no release and acquire at system scope between them, nor stream or event order",
    };

    for (int scope = 0; scope < SCOPES; scope++)
        if (is_covered(accessing->unacquired[scope], old, a))
            return acquires[scope];
    if (is_nic_write(old))
        return a->device == old->device
                   ? "the NIC's write was not flushed before a release that the later one follows"
                   : "the NIC's write was not flushed to all devices before a release that the "
                     "later one follows";
    if (old->id == a->id || clock_covers(accessing->before, old->id, old->time, false))
        return "there is no alias fence between the multicast address and the ordinary one";
    if (old->scope != SCOPE_NONE && a->scope != SCOPE_NONE)
        return old->bytes == a->bytes ? "the scope of each must include the other's thread"
                                      : "unordered strong accesses must be of the same bytes";
    return patterns[scope_between(old->id, old->device, a->id, a->device)];
}

/* Whether whatever races with `old` would race with `a` too, given that `old` is before it. */
static bool supersedes(const record *a, const record *old)
{
    /* was_observed needs strong reads. */
    if (old->reads && old->scope != SCOPE_NONE && !(a->reads && a->scope != SCOPE_NONE))
        return false;
    return (a->writes || !old->writes) && a->multicast == old->multicast &&
           (a->scope == SCOPE_NONE || (old->bytes == a->bytes && old->scope >= a->scope));
}

/* Check the access, and put it first in the cell. */
static bool check_cell(record **cell, const record *a)
{
    unsigned alike = 0;

    for (const record *old = *cell; old; old = old->next)
        if (old->bytes & a->bytes && (old->writes || a->writes) && !happens_before(old, a) &&
            !are_morally_strong(old, a) && !was_observed(*cell, old, a)) {
            race = (struct race){ *old, *a, missing_order(old, a) };
            return false;
        }
    for (record **link = cell, *old; (old = *link);) {
        bool plain_write = a->writes && a->scope == SCOPE_NONE;

        if (!(old->bytes & a->bytes)) {
            link = &old->next;
            continue;
        }
        bool is_alike = old->writes == a->writes && (!old->writes || old->scope != SCOPE_NONE);

        if (plain_write || (old->id == a->id && supersedes(a, old)) ||
            (is_alike && ++alike >= KEPT))
            old->bytes &= ~a->bytes;
        if (old->bytes)
            link = &old->next;
        else
            record_drop(link);
    }
    record *added = duplicate(a, sizeof *a);

    added->next = *cell;
    *cell = added;
    return true;
}

static void stamp(agent *self, const shadow *s, record *a)
{
    accessing = self;
    a->id = self->id;
    a->device = (int8_t)self->device;
    a->by = (uint8_t)self->by;
    a->time = model_time();
    if (s->on_host && a->writes)
        pinned_changes++;
    if (s->exported)
        self->access_time = a->time;
}

bool model_plain(agent *self, shadow *s, size_t offset, size_t size, record a)
{
    stamp(self, s, &a);
    a.scope = SCOPE_NONE;
    /* The host learns that a NIC's read is over, with no flush. */
    if (self->by == BY_NIC && !a.writes)
        a.id = host.id;
    return shadow_visit(s, offset, size, &a, check_cell);
}

/* A thread has one entry for each scope, so that a counter's list stays short. */
static void add_release(release **releases, const agent *self, vector_clock *clock, int scope)
{
    release *own = *releases;

    while (own && (own->id != self->id || own->scope != scope || own->device != self->device))
        own = own->next;
    if (!own)
        *releases = own =
            duplicate(&(release){ *releases, NULL, self->id, self->device, scope }, sizeof *own);
    clock_join(&own->clock, clock);
}

static void add_own_release(release **releases, const agent *self, int scope)
{
    vector_clock *clock = NULL;

    agent_publish(self, &clock);
    add_release(releases, self, clock, scope);
    clock_set(&clock, NULL);
}

static record *latest_write(record *cell, uint16_t bytes)
{
    while (cell && !(cell->writes && cell->bytes & bytes))
        cell = cell->next;
    return cell;
}

/* Whether accesses may be made that the simulator does not see. Then the most is assumed of them:
 * that they acquire every release at once, and release whatever they write. */
static bool has_unseen_users(const shadow *s)
{
    return s->on_host ? !s->host_reports : other_processes && s->exported;
}

static record *assume_host_write(record **cell, uint16_t bytes, uint64_t value)
{
    record write = { *cell,        host.id, .value = value, .bytes = bytes, .device = NO_DEVICE,
                     SCOPE_SYSTEM, BY_HOST, .writes = true };

    for (record **link = &write.next; *link;)
        if (!(*link)->time && (*link)->bytes == bytes)
            record_drop(link);
        else
            link = &(*link)->next;
    add_own_release(&write.releases, &host, SCOPE_SYSTEM);
    return *cell = duplicate(&write, sizeof write);
}

static void observe(agent *self, const release *releases, int acquire_scope)
{
    for (const release *r = releases; r; r = r->next) {
        int needed = scope_between(r->id, r->device, self->id, self->device);

        if (r->scope >= needed && r->id != self->id)
            clock_join(acquire_scope >= needed ? &self->before : &self->unacquired[needed],
                       r->clock);
    }
}

/* An atomic passes on all the releases that it observes, and a store only its own thread's. */
static void take_releases(record *a, record *previous)
{
    for (release **link = &previous->releases, *r; (r = *link);)
        if (a->reads || r->id == a->id) {
            *link = r->next;
            r->next = a->releases;
            a->releases = r;
        } else {
            release_drop(link);
        }
}

static void add_releases(agent *self, record *a, unsigned order)
{
    for (int scope = 0; scope < SCOPES; scope++)
        if (self->fenced[scope] &&
            (scope == SCOPE_SYSTEM || self->fenced[scope] != self->fenced[scope + 1]))
            add_release(&a->releases, self, self->fenced[scope], scope);
    if (order & GPUSIM_RELEASE)
        add_own_release(&a->releases, self, a->scope);
}

bool model_strong(agent *self, shadow *s, size_t offset, size_t size, record a, unsigned order,
                  uint64_t old_value)
{
    record **cell = shadow_cell(s, offset);

    a.bytes = (uint16_t)(((1u << size) - 1) << offset % CELL);
    stamp(self, s, &a);
    record *previous = latest_write(*cell, a.bytes);

    if (has_unseen_users(s) &&
        (!previous || previous->scope == SCOPE_NONE || previous->value != old_value))
        previous = assume_host_write(cell, a.bytes, old_value);
    if (previous && are_morally_strong(previous, &a)) {
        if (a.reads && !a.is_reduction)
            observe(self, previous->releases, order & GPUSIM_ACQUIRE ? a.scope : SCOPE_NONE);
        if (a.writes)
            take_releases(&a, previous);
    }
    if (a.writes)
        add_releases(self, &a, order);
    if (a.writes && a.scope == SCOPE_SYSTEM && has_unseen_users(s))
        observe(&host, a.releases, SCOPE_SYSTEM);
    if (check_cell(cell, &a))
        return true;
    while (a.releases)
        release_drop(&a.releases);
    return false;
}

void model_fence(agent *self, unsigned order, int scope)
{
    vector_clock *before = NULL;

    for (int needed = 0; order & GPUSIM_ACQUIRE && needed <= scope; needed++) {
        clock_join(&self->before, self->unacquired[needed]);
        clock_set(&self->unacquired[needed], NULL);
    }
    if (!(order & GPUSIM_RELEASE))
        return;
    agent_publish(self, &before);
    for (int included = 0; included <= scope; included++)
        clock_set(&self->fenced[included], before);
    clock_set(&before, NULL);
}

void model_fence_alias(agent *self)
{
    if (!clock_covers(self->before, self->id, self->access_time, false))
        self->alias_time = self->access_time;
    clock_fence_alias(&self->before);
}
