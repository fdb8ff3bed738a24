/* For destructors that act as the process exits. */
#ifndef SW_BASE_EXIT_H
#define SW_BASE_EXIT_H

#include <pthread.h>
#include <stdbool.h>

/* Have the exit status noted, before any destructor runs. It may be called many times. */
void sw_exit_watch(void);

/* In a destructor: whether that status is 0. */
bool sw_exit_is_clean(void);

/* Gives up after a second, since a signal handler that calls exit may have interrupted the holder.
 */
bool sw_exit_lock(pthread_mutex_t *lock);

#endif
