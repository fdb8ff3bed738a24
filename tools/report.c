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
    if (TEMP_FAILURE_RETRY(fcntl(SW_SERVED_FD, F_SETLKW, &(struct flock){ .l_type = F_WRLCK })))
        return fail("sw-report: cannot wait for the rank");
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
