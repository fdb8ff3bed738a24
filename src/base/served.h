/* The calls that a process has served, for the line with which it ends under SW_REPORT_CALLS.
 *
 * The counts lie in shared memory. A process that exits prints them itself. For any other end it
 * has started sw-report (tools/report.c), which outlives it and maps the same memory. So the
 * program gets no signal handler, and no function of libc is replaced.
 */
#ifndef SW_BASE_SERVED_H
#define SW_BASE_SERVED_H

#include "base/types.h"

#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The kinds of call: each sw_collective, and then these. */
enum {
    SW_SERVED_RMSNORM = SW_NUM_COLLECTIVES,
    SW_SERVED_SEND,
    SW_SERVED_RECV,
    SW_SERVED_PUT, /* or a signal, or a batch of puts */
    SW_SERVED_DISPATCH,
    SW_SERVED_COMBINE,
    SW_SERVED_REPLAY, /* a call of any kind that a graph has replayed */
    SW_NUM_SERVED,
    SW_SERVED_SLOTS = 1 << 14,
    SW_SERVED_FD = 3, /* the record, in sw-report */
};

/* One communicator's counts, which the next one carries on when it has gone. They order nothing. */
typedef struct {
    _Alignas(64) _Atomic uint64_t calls[2][SW_NUM_SERVED]; /* on the host, and on streams */
    atomic_bool taken;
} sw_served;

/* The process holds a POSIX lock on this file for as long as it lives. */
typedef struct {
    int32_t pid, rank;
    int32_t fd; /* this file, in the process */
    atomic_bool printed;
    atomic_uint slot_count;
    sw_served slots[SW_SERVED_SLOTS];
} sw_served_record;

/* A slot for a new communicator, or NULL if the process does not report. */
sw_served *sw_served_take(void);

/* `served` may be NULL in these three. Its memory is never unmapped, so a caller may read the
 * pointer before a call that lets another thread free the communicator. */
static inline void sw_served_release(sw_served *served)
{
    if (served)
        atomic_store(&served->taken, false);
}

static inline void sw_served_add(sw_served *served, bool on_stream, int kind, uint64_t calls)
{
    if (served)
        atomic_fetch_add_explicit(&served->calls[on_stream][kind], calls, memory_order_relaxed);
}

/* A communicator's collectives are made one after another, which spares them the locked add. */
static inline void sw_served_add_collective(sw_served *served, bool on_stream, sw_collective kind)
{
    if (served) {
        _Atomic uint64_t *calls = &served->calls[on_stream][kind];

        atomic_store_explicit(calls, atomic_load_explicit(calls, memory_order_relaxed) + 1,
                              memory_order_relaxed);
    }
}

/* Write the line to standard error, unless that has been done. */
void sw_served_print(sw_served_record *record);

/* `switchyard run` has one more sw-report, which speaks up if no process of its command reports.
 * It listens at a name that the command inherits in SWITCHYARD_RUN. Give that name's address; or
 * tell the listener, if there is one, that this process reports. */
socklen_t sw_served_address(struct sockaddr_un *address, const char *name);
void sw_served_announce(void);

#endif
