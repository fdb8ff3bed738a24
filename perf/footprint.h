/* What a communicator costs beside time, by the kernel's accounts. */
#ifndef SW_PERF_FOOTPRINT_H
#define SW_PERF_FOOTPRINT_H

#include "job.h"

typedef struct {
    double shared_size; /* resident shared memory for each rank: the job's total over its ranks */
    double idle_cpu;    /* the share of a core that the busiest rank uses between calls */
} footprint;

/* Collective. The job's resident shared memory in bytes, with each page counted once. */
double shared_memory_size(void);

/* Collective; sleeps for a second. `shared_before` is shared_memory_size before job_start. */
footprint measure_footprint(const job *j, double shared_before);

#endif
