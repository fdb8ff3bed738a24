/* Background threads. */
#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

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

/* From Linux 6.12, a waking thread preempts one whose slice is longer, and otherwise waits some
 * milliseconds for that slice to end. Earlier kernels ignore the request, and a refusal is
 * harmless.
 */
void sw_thread_ask_short_slices(void)
{
    enum { SHORTEST_SLICE_NS = 100000 };
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = { 0 }; /* struct sched_attr, which older C libraries lack */

    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime_ns = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}
