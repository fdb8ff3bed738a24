/* The process's exit. */
#include "base/exit.h"

#include <stdlib.h>
#include <time.h>

static int exit_status;

static void note_status(int status, void *unused)
{
    (void)unused;
    exit_status = status;
}

static void watch(void)
{
    on_exit(note_status, NULL);
}

void sw_exit_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch);
}

bool sw_exit_is_clean(void)
{
    return exit_status == 0;
}

bool sw_exit_lock(pthread_mutex_t *lock)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    return pthread_mutex_timedlock(lock, &deadline) == 0;
}
