/* A scenario: a job, its calls and its fault, all made from one seed. */
#ifndef SW_TESTS_SCENARIO_H
#define SW_TESTS_SCENARIO_H

#include "api/trial.h"

enum { MAX_RANKS = 8, CALLS_PER_ROUND = 4 };

typedef enum {
    KILL,
    KILL_IN_INIT,
    OTHER_COLLECTIVE,
    OTHER_COUNT,
    OTHER_TYPE,
    OTHER_OPERATOR,
    OTHER_ROOT,
    SWAPPED_CALLS,
    SKIPPED_CALL,
    OTHER_SIZE,
    STOP,
    LATE,
    CUT,
    CUT_DATA,
    CUT_ONE_WAY,
    HOST_VANISHES,
    /* The kernel gives up on the connections before the timeout, as with the default of each. */
    LONG_CUT,
    LONG_CUT_DATA,
    LONG_CUT_ONE_WAY,
    LONG_VANISH,
    /* No rank may get an error from these. */
    BRIEF_CUT,
    PAUSE_JOB,
    NUM_FAULTS
} fault_kind;

typedef struct {
    uint64_t seed;
    fault_kind fault;
    int ranks, host_count, hosts[MAX_RANKS];
    const char *algorithm;
    int timeout_ms;
    size_t max_size;
    int victim;
    int other;    /* on another host, if there is one */
    int call;     /* the victim's collective, from 0, at or soon after which the fault comes */
    int delay_us; /* how soon */
    bool idle;    /* after that call, ranks only watch their asynchronous error */
} scenario;

/* Consecutive seeds take the faults in turn. */
scenario scenario_of(uint64_t seed);

/* The collective that a rank makes as its call number `index` + 1. */
trial_spec scenario_call(const scenario *s, int rank, int index);

/* After each round of collectives, every rank sends to the one `distance` further on. With 0, it
 * sends to all. */
int scenario_distance(const scenario *s, int round);

/* A message's size in the eyes of `rank`, which is one of its ends. */
size_t scenario_message_size(const scenario *s, int round, int from, int to, int rank);

/* The message whose size is in dispute under OTHER_SIZE. */
void scenario_disputed_message(const scenario *s, int *from, int *to);

const char *fault_name(fault_kind fault);

static inline bool fault_is_mismatch(fault_kind fault)
{
    return fault >= OTHER_COLLECTIVE && fault <= OTHER_SIZE;
}

static inline bool fault_cuts(fault_kind fault)
{
    return fault >= CUT && fault <= BRIEF_CUT;
}

static inline bool fault_outlasts_tcp(fault_kind fault)
{
    return fault >= LONG_CUT && fault <= LONG_VANISH;
}

static inline bool fault_unplugs(fault_kind fault)
{
    return fault == HOST_VANISHES || fault == LONG_VANISH;
}

static inline bool fault_is_harmless(fault_kind fault)
{
    return fault >= BRIEF_CUT;
}

static inline bool fault_kills(fault_kind fault)
{
    return fault <= KILL_IN_INIT;
}

#endif
