/* sw-report: prints the line of served calls for a process that cannot do so itself. People do not
 * start it; see src/base/served.h.
 *
 *   sw-report         waits for the rank whose record it is given
 *   sw-report NAME    waits for its parent, which `switchyard run` is about to turn into a command
 */
#include "base/log.h"
#include "base/served.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

static int fail(const char *what)
{
    perror(what);
    return EXIT_FAILURE;
}

/* Whoever waits for the end of one of the program's pipes or sockets must not wait for us. */
static void close_inherited(int kept)
{
    DIR *folder = opendir("/proc/self/fd");

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_name[0] != '.' && fd != STDERR_FILENO && fd != kept && fd != dirfd(folder))
            close(fd);
    }
    if (folder)
        closedir(folder);
}

/* Returns in a process that is nobody's child, and that outlasts what a launcher sends to the
 * program's process group, or short of SIGKILL to all of its processes. */
static void detach(void)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    pid_t child = fork();
    if (child)
        _exit(child < 0 ? fail("sw-report: cannot fork") : EXIT_SUCCESS);
}

static bool is_open_as(const char *path, int fd)
{
    struct stat named, ours;

    return !stat(path, &named) && !fstat(fd, &ours) && named.st_dev == ours.st_dev &&
           named.st_ino == ours.st_ino;
}

/* A rank may send its standard error to a pipe for a while, and then wait for that pipe's end. So
 * ours follows the rank's. A rank that no longer shows its record is ending, or hidden from us. */
static void follow_stderr(const sw_served_record *record)
{
    char errors[48], counts[48];

    snprintf(errors, sizeof errors, "/proc/%d/fd/%d", record->pid, STDERR_FILENO);
    snprintf(counts, sizeof counts, "/proc/%d/fd/%d", record->pid, record->fd);
    if (is_open_as(errors, STDERR_FILENO) || !is_open_as(counts, SW_SERVED_FD))
        return;
    int fd = open(errors, O_WRONLY | O_NOCTTY | O_NONBLOCK);
    if (fd >= 0) {
        fcntl(fd, F_SETFL, O_APPEND);
        dup2(fd, STDERR_FILENO);
        close(fd);
    } else if (is_open_as(counts, SW_SERVED_FD)) {
        close(STDERR_FILENO);
    }
}

static void do_nothing(int signal)
{
    (void)signal;
}

static void interrupt_waits_regularly(void)
{
    const struct timeval period = { .tv_usec = 250000 };
    sigset_t alarm;

    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = do_nothing }, NULL);
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarm, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
}

static int await_rank(void)
{
    struct stat file;

    if (fstat(SW_SERVED_FD, &file) || file.st_size != sizeof(sw_served_record)) {
        fputs("sw-report: only a Switchyard library of the same build can start this\n", stderr);
        return EXIT_FAILURE;
    }
    sw_served_record *record =
        mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED, SW_SERVED_FD, 0);
    if (record == MAP_FAILED)
        return fail("sw-report: cannot map the counts");
    close_inherited(SW_SERVED_FD);
    detach();
    interrupt_waits_regularly();
    while (fcntl(SW_SERVED_FD, F_SETLKW, &(struct flock){ .l_type = F_WRLCK })) {
        if (errno != EINTR)
            return fail("sw-report: cannot wait for the rank");
        follow_stderr(record);
    }
    sw_served_print(record);
    return EXIT_SUCCESS;
}

/* A command may close any descriptor, so it is not given one to hold a lock with. */
static int await_command(const char *name)
{
    struct sockaddr_un address;
    socklen_t size = sw_served_address(&address, name);
    pid_t pid = getppid();
    char news;

    sw_served_announce(); /* to a `switchyard run` around this one */
    close_inherited(-1);
    struct pollfd command = { (int)syscall(SYS_pidfd_open, pid, 0), POLLIN };
    if (command.fd < 0) /* before Linux 5.3, only ranks have a line */
        return EXIT_SUCCESS;
    int listener = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size))
        return fail("sw-report: cannot listen for ranks");
    detach();
    struct pollfd events[] = { command, { listener, POLLIN } };
    (void)TEMP_FAILURE_RETRY(poll(events, 2, -1));
    if (recv(listener, &news, 1, MSG_DONTWAIT) < 0)
        fprintf(stderr,
                "switchyard %s:%d: served 0 calls; no process of the command on this host has "
                "used Switchyard\n",
                sw_host_name().text, (int)pid);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    return argc > 1 ? await_command(argv[1]) : await_rank();
}
