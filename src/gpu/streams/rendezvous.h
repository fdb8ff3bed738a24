/* A rendezvous in shared memory, by which some ranks decide alike whether all of them take a call
 * on the copy engines. Any of them may decline, stay away or give up waiting, and then none does.
 *
 * Calls have numbers, which grow and may wrap. A rank settles one call before it comes for the
 * next.
 */
#ifndef SW_GPU_STREAMS_RENDEZVOUS_H
#define SW_GPU_STREAMS_RENDEZVOUS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it is new. Accesses are sequentially consistent, so what a rank wrote before it arrived
 * is visible to all that find the call agreed. */
typedef struct {
    _Atomic uint64_t state;  /* the latest call that any rank has come for, and how that stands */
    _Atomic uint64_t agreed; /* the latest call that was agreed, for ranks that look late */
    atomic_bool closed;
} sw_rendezvous;

typedef enum { SW_UNDECIDED, SW_AGREED, SW_DECLINED } sw_decision;

void sw_rendezvous_arrive(sw_rendezvous *at, uint32_t number);

/* For a rank that has not arrived, or that gives up. The call is declined unless all have arrived.
 */
void sw_rendezvous_decline(sw_rendezvous *at, uint32_t number, unsigned ranks);

/* For a rank that has arrived. */
sw_decision sw_rendezvous_poll(sw_rendezvous *at, uint32_t number, unsigned ranks);

/* For a rank that has no call undecided, and will never arrive again. */
void sw_rendezvous_close(sw_rendezvous *at);

#endif
