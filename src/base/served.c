/* Making the record of served calls, starting its reporter, and printing it. */
#include "base/served.h"

#include "base/exit.h"
#include "base/log.h"
#include "base/status.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <switchyard.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const other_names[SW_NUM_SERVED] = {
    [SW_SERVED_RMSNORM] = "all_reduce_rmsnorm",
    [SW_SERVED_SEND] = "send",
    [SW_SERVED_RECV] = "recv",
    [SW_SERVED_PUT] = "put",
    [SW_SERVED_DISPATCH] = "dispatch",
    [SW_SERVED_COMBINE] = "combine",
    [SW_SERVED_REPLAY] = "replayed",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for making the record and its slots */
static sw_served_record *_Atomic own;

void sw_served_print(sw_served_record *record)
{
    char kinds[PIPE_BUF / 2] = "", line[PIPE_BUF];
    uint64_t total = 0;
    size_t used = 0;

    if (atomic_exchange(&record->printed, true))
        return;
    for (int on_stream = 0; on_stream < 2; on_stream++) {
        const char *before = on_stream ? "; GPU:" : "; host:";

        for (int kind = 0; kind < SW_NUM_SERVED; kind++) {
            uint64_t calls = 0;

            for (unsigned i = 0; i < record->slot_count; i++)
                calls += record->slots[i].calls[on_stream][kind];
            if (!calls)
                continue;
            total += calls;
            used += (size_t)snprintf(
                kinds + used, sizeof kinds - used, "%s %s %" PRIu64, before,
                kind < SW_NUM_COLLECTIVES ? sw_collective_names[kind] : other_names[kind], calls);
            before = ",";
        }
    }
    int length =
        snprintf(line, sizeof line, "switchyard %s:%d: rank %d served %" PRIu64 " calls%s\n",
                 sw_host_name().text, record->pid, record->rank, total, kinds);
    (void)TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, (size_t)length));
}

socklen_t sw_served_address(struct sockaddr_un *address, const char *name)
{
    *address = (struct sockaddr_un){ AF_UNIX };
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "switchyard-run-%.64s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

void sw_served_announce(void)
{
    const char *name = getenv("SWITCHYARD_RUN");
    int fd = name ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    struct sockaddr_un address;

    if (fd < 0)
        return;
    socklen_t size = sw_served_address(&address, name);
    /* It fails on another host, or if the queue is full of the same news. */
    sendto(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&address, size);
    close(fd);
}

/* If standard error has no reader, the SIGPIPE is dropped, or it would change the exit status. */
static void print_own(void)
{
    sw_served_record *record = own;
    sigset_t broken, before;

    if (!record)
        return;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    sw_served_print(record);
    sigtimedwait(&broken, NULL, &(struct timespec){ 0 });
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child is no rank until it makes a communicator of its own. It inherits no POSIX lock, so it
 * does not hold up its parent's line. */
static void forget_in_child(void)
{
    own = NULL;
    drop_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, forget_in_child);
}

/* It lies in the folder "switchyard" beside this library. */
static bool find_reporter(char path[PATH_MAX])
{
    static const char relative[] = "/switchyard/sw-report";
    Dl_info library;

    if (!dladdr(&lock, &library) || !realpath(library.dli_fname, path))
        return false;
    size_t used = (size_t)(strrchr(path, '/') - path);
    return (size_t)snprintf(path + used, PATH_MAX - used, "%s", relative) < PATH_MAX - used;
}

/* The process that is started forks the reporter and ends, so the program keeps no child of ours.
 * No copy of this process is made, which with a GPU's mappings would be slow. */
static sw_status start_reporter(int fd)
{
    char path[PATH_MAX];
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    pid_t child;

    if (!find_reporter(path))
        return sw_fail_errno(NULL, "cannot find the library's folder");
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, fd, SW_SERVED_FD);
    if (!error)
        error = posix_spawn(&child, path, &actions, &attributes, (char *[]){ path, NULL },
                            (char *[]){ NULL });
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if ((errno = error))
        return sw_fail_errno(NULL, "cannot start %s", path);
    (void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return SW_OK;
}

/* The descriptor stays open for good, since closing it would release the lock. It is above those
 * that the reporter is given, also in a program that has closed its standard ones. */
static sw_status start(int rank)
{
    int first = memfd_create("switchyard-calls", MFD_CLOEXEC);
    int fd = first < 0 ? -1 : fcntl(first, F_DUPFD_CLOEXEC, SW_SERVED_FD + 1);
    sw_served_record *record = MAP_FAILED;

    if (first >= 0)
        close(first);
    if (fd >= 0 && !ftruncate(fd, sizeof *record) &&
        !fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }))
        record = mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (record == MAP_FAILED) {
        sw_status status = sw_fail_errno("check ulimit -n and -f", "cannot count served calls");

        if (fd >= 0)
            close(fd);
        return status;
    }
    record->pid = getpid();
    record->rank = rank;
    record->fd = fd;
    own = record;
    sw_exit_hook(SW_EXIT_REPORT_CALLS, print_own);
    sw_served_announce();
    if (start_reporter(fd))
        sw_log(SW_LOG_WARN, "served calls will be reported only after a normal exit: %s",
               sw_last_error());
    return SW_OK;
}

sw_status sw_report_calls(int rank)
{
    if (rank < 0)
        return sw_fail(SW_ERR_ARGUMENT, "sw_report_calls: rank %d is negative", rank);
    take_lock();
    sw_status status = own ? SW_OK : start(rank);
    drop_lock();
    return status;
}

sw_served *sw_served_take(void)
{
    sw_served_record *record = own;
    unsigned i = 0;

    if (!record)
        return NULL;
    take_lock();
    /* Any communicators beyond the last slot share it. */
    while (atomic_exchange(&record->slots[i].taken, true) && i < SW_SERVED_SLOTS - 1)
        i++;
    if (i == record->slot_count)
        record->slot_count++;
    drop_lock();
    return &record->slots[i];
}
