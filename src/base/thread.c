/* Background threads. */
#include "base/thread.h"

#include <errno.h>
#include <signal.h>

sw_status sw_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return sw_fail_errno("check ulimit -u", "cannot start the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return SW_OK;
}
