/* sw-info job: asks the processes of running jobs about their ranks. */
#include "commands.h"

#include "base/identity.h"
#include "health/diagnostics_socket.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SHOWN = 4096 };

typedef struct {
    uint64_t keys[MAX_SHOWN];
    int count;
} shown_jobs;

/* The reply, or NULL. */
static FILE *ask(int pid, sw_diagnostics_request request)
{
    struct sockaddr_un address;
    socklen_t size = sw_diagnostics_address(&address, pid);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    FILE *reply = NULL;

    if (fd < 0)
        return NULL;
    sw_diagnostics_set_timeout(fd, request.rank < 0 ? 1 : 5);
    if (!connect(fd, (struct sockaddr *)&address, size) &&
        send(fd, &request, sizeof request, MSG_NOSIGNAL) == sizeof request)
        reply = fdopen(fd, "r");
    if (!reply)
        close(fd);
    return reply;
}

static bool is_new(shown_jobs *shown, uint64_t key)
{
    for (int i = 0; i < shown->count; i++)
        if (shown->keys[i] == key)
            return false;
    if (shown->count < MAX_SHOWN)
        shown->keys[shown->count++] = key;
    return true;
}

static void show_communicator(int pid, sw_diagnostics_request request, long size, const char *name)
{
    FILE *reply = ask(pid, request);
    bool any = false;

    printf("Communicator %08" PRIx64 "%s%s%s of %ld rank%s, seen from pid %d\n", request.key >> 32,
           *name ? " (group " : "", name, *name ? ")" : "", size, size == 1 ? "" : "s", pid);
    /* The text comes from other hosts too, and must not drive the terminal. */
    for (int c; reply && (c = getc(reply)) != EOF; any = true)
        putchar(c == '\n' || isprint(c) ? c : '?');
    puts(any ? "" : "It has ended, or the process has stopped answering.\n");
    if (reply)
        fclose(reply);
}

static sw_status show_process(int pid, shown_jobs *shown)
{
    FILE *list = ask(pid, (sw_diagnostics_request){ .rank = -1 });
    char line[128], name[SW_GROUP_NAME_SIZE], *rest;
    int count = 0;

    if (!list && errno == ECONNREFUSED)
        return sw_fail(SW_ERR_USAGE,
                       "process %d has no communicator, or is in another network namespace", pid);
    for (; list && fgets(line, sizeof line, list); count++) {
        sw_diagnostics_request request = { strtoull(line, &rest, 16) };

        request.rank = strtol(rest, &rest, 10);
        long size = strtol(rest, &rest, 10);
        rest[strcspn(rest, "\n")] = '\0';
        sw_group_name_copy(name, rest + (*rest == ' '));
        if (is_new(shown, request.key))
            show_communicator(pid, request, size, name);
    }
    if (list)
        fclose(list);
    return count ? SW_OK
                 : sw_fail(SW_ERR_REMOTE,
                           "process %d does not answer: it is stopped, or another user's", pid);
}

static sw_status show_all(shown_jobs *shown)
{
    FILE *sockets = fopen("/proc/net/unix", "r");
    char line[512];

    if (!sockets)
        return sw_fail_errno("give a pid", "cannot read /proc/net/unix");
    while (fgets(line, sizeof line, sockets)) {
        const char *name = strstr(line, " @" SW_DIAGNOSTICS_PREFIX);

        /* The flag marks a listener. */
        if (name && strstr(line, " 00010000 ") &&
            show_process((int)strtol(name + strlen(" @" SW_DIAGNOSTICS_PREFIX), NULL, 10), shown))
            printf("Note: %s\n\n", sw_last_error());
    }
    fclose(sockets);
    return shown->count ? SW_OK : sw_fail(SW_ERR_USAGE, "no job on this host answers");
}

sw_status show_job(const sw_settings *settings, bool json, int argc, char **argv)
{
    static shown_jobs shown;
    char *end;

    (void)settings;
    if (json)
        return sw_fail(SW_ERR_ARGUMENT, "job has no --json, since ranks answer in text");
    if (argc == 1)
        return show_all(&shown);
    if (argc > 2)
        return sw_fail(SW_ERR_ARGUMENT, "unexpected argument \"%s\"", argv[2]);
    long pid = strtol(argv[1], &end, 10);
    if (pid < 1 || pid > INT32_MAX || end[strspn(end, " ")])
        return sw_fail(SW_ERR_ARGUMENT, "\"%s\" is not a pid", argv[1]);
    return show_process((int)pid, &shown);
}
