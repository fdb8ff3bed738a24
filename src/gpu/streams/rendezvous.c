/* See rendezvous.h. */
#include "gpu/streams/rendezvous.h"

/* The state's low half counts the ranks that have arrived, and the high half is the number. */
#define DECLINED (UINT64_C(1) << 31)

static uint64_t state_of(uint32_t number, uint64_t arrivals)
{
    return (uint64_t)number << 32 | arrivals;
}

/* Negative if the state is that of an earlier call. */
static int32_t lead_of(uint64_t state, uint32_t number)
{
    return state ? (int32_t)((uint32_t)(state >> 32) - number) : -1;
}

void sw_rendezvous_arrive(sw_rendezvous *at, uint32_t number)
{
    uint64_t state = at->state;

    while (lead_of(state, number) <= 0 &&
           !atomic_compare_exchange_weak(&at->state, &state,
                                         lead_of(state, number) ? state_of(number, 1) : state + 1))
        continue;
}

void sw_rendezvous_decline(sw_rendezvous *at, uint32_t number, unsigned ranks)
{
    uint64_t state = at->state;

    while (lead_of(state, number) <= 0 && state != state_of(number, ranks) &&
           !atomic_compare_exchange_weak(&at->state, &state, state_of(number, DECLINED)))
        continue;
}

/* A rank that finds the call agreed notes that before it goes on to replace the state. */
sw_decision sw_rendezvous_poll(sw_rendezvous *at, uint32_t number, unsigned ranks)
{
    uint64_t all = state_of(number, ranks);

    if (at->closed)
        sw_rendezvous_decline(at, number, ranks);
    uint64_t state = at->state;
    if (state == all)
        at->agreed = all;
    if (at->agreed == all)
        return SW_AGREED;
    return lead_of(state, number) || state & DECLINED ? SW_DECLINED : SW_UNDECIDED;
}

void sw_rendezvous_close(sw_rendezvous *at)
{
    at->closed = true;
}
