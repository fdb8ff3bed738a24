/* What the processes of one scenario tell each other, in shared memory, and the part of each. */
#ifndef SW_TESTS_RECORD_H
#define SW_TESTS_RECORD_H

#include "scenario.h"

#include <stdatomic.h>

/* For job_post. Events below these say that the rank of that number has its outcome. */
enum { VICTIM_IS_AT_CALL = MAX_RANKS, FAULT_IS_OVER };

typedef struct {
    pid_t pid;
    atomic_int data_port; /* set after init; -1 on one host */
    sw_status status;     /* the first that was not SW_OK */
    int64_t ended_ms;
    int culprit; /* the first, or -1 */
    bool has_comm;
    char message[1024];
} outcome;

typedef struct {
    scenario scenario;
    sw_unique_id id;
    int64_t fault_ms; /* just before the fault */
    outcome ranks[MAX_RANKS];
    int took_ms; /* from verdict_check */
} record;

/* Make checked calls until one fails, note how, and exit. */
_Noreturn void rank_run(record *r, int rank);

/* Cause the faults that come from outside a rank. */
void injector_run(record *r);

/* After the job: check what each rank was told. Returns the time from the fault to the last
 * survivor's error. */
int verdict_check(const record *r);

#endif
