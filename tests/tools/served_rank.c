/* A rank for test_run.py: it makes known calls, and ends in the way that its argument names. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <switchyard.h>
#include <sys/wait.h>
#include <unistd.h>

static void must(sw_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", sw_last_error());
        exit(1);
    }
}

static void make_calls(sw_comm *comm)
{
    const sw_call_options only_check = { sizeof only_check, .flags = SW_CALL_CHECK_ONLY };
    int rank = sw_comm_rank(comm), peer = sw_comm_size(comm) - 1 - rank, x = 0, all[2];
    sw_window *window;

    /* Communicators that have gone still count. What a split sends for itself does not. */
    for (int half = 0; half < 2; half++) {
        sw_comm *child;

        must(sw_comm_split(comm, 0, rank, &child, NULL));
        for (int i = 0; i < 617; i++)
            must(sw_all_reduce(child, &x, &x, 1, SW_I32, SW_SUM, NULL));
        must(sw_comm_destroy(child));
    }
    must(sw_all_reduce(comm, &x, &x, 1, SW_I32, SW_SUM, &only_check));
    must(sw_all_reduce(comm, NULL, &x, 1, SW_I32, SW_SUM, NULL) != SW_ERR_ARGUMENT);
    must(sw_all_gather_v(comm, &x, all, (size_t[]){ 1, 1 }, SW_I32, NULL));
    must(sw_send(comm, &x, sizeof x, peer, 0, NULL));
    must(sw_recv(comm, &x, sizeof x, peer, 0, NULL, NULL));
    must(sw_window_create(comm, sizeof x, &window, NULL));
    must(sw_put(window, peer, 0, &x, sizeof x, 0));
    must(sw_put_many(window, &(sw_piece){ peer, 0, &x, sizeof x }, 1, 0));
    must(sw_window_destroy(window));
    must(sw_barrier(comm, NULL));
}

/* One child is a worker that only exits, and the other becomes a rank. */
static void fork_children(void)
{
    for (int is_rank = 0; is_rank < 2; is_rank++) {
        sw_comm *comm;

        if (fork()) {
            wait(NULL);
            continue;
        }
        if (!is_rank)
            exit(0);
        must(sw_comm_init_from_env(&comm, NULL));
        must(sw_barrier(comm, NULL));
        _exit(0);
    }
}

/* As a program does that captures what a library prints while it starts. */
static void report_beside_a_pipe(void)
{
    int usual = dup(STDERR_FILENO), ends[2];
    char byte;

    if (usual < 0 || pipe(ends) || dup2(ends[1], STDERR_FILENO) < 0)
        exit(1);
    must(sw_report_calls(0));
    dup2(usual, STDERR_FILENO);
    close(usual);
    close(ends[1]);
    alarm(30);
    if (read(ends[0], &byte, 1))
        exit(1);
    alarm(0);
}

int main(int argc, char **argv)
{
    const char *end = argv[argc - 1];
    sw_comm *comm;

    if (argc > 2 && !strcmp(argv[1], "capture"))
        report_beside_a_pipe();
    must(sw_comm_init_from_env(&comm, NULL));
    make_calls(comm);
    must(sw_comm_destroy(comm));
    if (!strcmp(end, "fork"))
        fork_children();
    if (!strcmp(end, "_exit"))
        _exit(3);
    /* A launcher signals a whole process group. The test has made this process lead its own. */
    if (!strcmp(end, "term") || !strcmp(end, "kill"))
        kill(-getpid(), *end == 't' ? SIGTERM : SIGKILL);
    return 0;
}
