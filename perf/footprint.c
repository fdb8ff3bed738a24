/* Shared memory and idle CPU time, read from the kernel. */
#include "footprint.h"

#include "measure.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double shared_memory_size(void)
{
    static const char key[] = "Pss_Shmem:", path[] = "/proc/self/smaps_rollup";
    double size = -1;
    char line[256];

    /* A page's shares add up to one only while nobody maps or touches anything new. */
    team_barrier();
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, sizeof key - 1) == 0)
            size = 1024 * strtod(line + sizeof key - 1, NULL);
    if (file)
        fclose(file);
    if (size < 0)
        die("-M needs the line %s in %s (Linux 5.3 or later)", key, path);
    team_reduce(&size, 1, TEAM_SUM);
    return size;
}

static double idle_cpu(void)
{
    struct timespec left = { .tv_sec = 1 };
    double wall_s = clock_seconds(CLOCK_MONOTONIC), cpu_s = clock_seconds(CLOCK_PROCESS_CPUTIME_ID);

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;

    double share = (clock_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_s) /
                   (clock_seconds(CLOCK_MONOTONIC) - wall_s);
    team_reduce(&share, 1, TEAM_MAX);
    return share;
}

footprint measure_footprint(const job *j, double shared_before)
{
    double shared_size = (shared_memory_size() - shared_before) / j->ranks;

    return (footprint){ shared_size, idle_cpu() };
}
