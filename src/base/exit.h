/* What the library does as the process exits. */
#ifndef SW_BASE_EXIT_H
#define SW_BASE_EXIT_H

#include <pthread.h>
#include <stdbool.h>

/* In the order in which they run. */
typedef enum {
    SW_EXIT_REPORT_CALLS,
    SW_EXIT_TELL_PEERS,
    SW_EXIT_STOP_PROGRESS,
    SW_EXIT_STEPS
} sw_exit_step;

/* Have `hook` run once, at exit or in sw_prepare_exit. */
void sw_exit_hook(sw_exit_step step, void (*hook)(void));

/* In a hook: whether the exit status is 0. */
bool sw_exit_is_clean(void);

/* Gives up after a second, since a signal handler that calls exit may have interrupted the holder.
 */
bool sw_exit_lock(pthread_mutex_t *lock);

#endif
