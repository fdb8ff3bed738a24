/* What every RDMA transport must do besides conform: carry every collective and message, and fail
 * as TCP does. The argument is its name. */
#include "api/layouts.h"
#include "api/trial.h"

#include <signal.h>

static void collectives_and_messages_are_right(sw_comm *comm, int rank)
{
    int n = job_size(), from = (rank + n - 1) % n;

    trial_rounds(comm, 1, 2, 4 * KIB);
    trial_rounds(comm, 2, 1, 300 * KIB);
    for (size_t size = 1; size < 4 * MIB; size = size * 19 + 1) {
        unsigned char *out = memory_new(size, false, rank), *in = memory_new(size, false, 99);
        sw_request *request;

        CHECK_OK(sw_send(comm, out, size, (rank + 1) % n, 0, REQUEST(&request, 0)));
        CHECK_OK(sw_recv(comm, in, size, SW_ANY_SOURCE, 0, NULL, NULL));
        CHECK_OK(sw_wait(&request));
        CHECK(bytes_match(in, size, from));
        free(out);
        free(in);
    }
}

static void a_killed_rank_is_named(sw_comm *comm, int rank)
{
    unsigned char *in = memset(memory_new(2 * MIB, false, 0), 1, MIB), *out = in + MIB;
    sw_status status;

    for (int i = 0; (status = sw_all_reduce(comm, in, out, MIB, SW_U8, SW_SUM, NULL)) == SW_OK;
         i++) {
        CHECK(bytes_all(out, MIB, job_size()));
        if (rank == 1 && i == 1)
            raise(SIGKILL);
    }
    CHECK_FAILS(status, SW_ERR_REMOTE, "rank 1 (");
    sw_comm_abort(comm);
    free(in);
}

static void what_a_rank_sent_outlasts_it(sw_comm *comm, int rank)
{
    unsigned char *data = memory_new(100 * KIB, false, rank);

    for (; rank == 1 && !job_posted(0); job_sleep_ms(1))
        continue;
    CHECK_OK(sw_broadcast(comm, data, data, 100 * KIB, SW_U8, 0, NULL));
    CHECK_OK(sw_comm_destroy(comm));
    job_post(0);
    CHECK(bytes_match(data, 100 * KIB, 0));
    free(data);
}

/* Enough to use up the receives that rank 1's NIC has posted, and then every bounce buffer. */
static void a_stopped_rank_holds_up_no_put_to_another(sw_comm *comm, int rank)
{
    enum { SIZE = 512, PUTS = 1500 };
    unsigned char *source = memory_new(SIZE, false, 3);
    sw_window *window;

    CHECK_OK(sw_window_create(comm, SIZE, &window, NULL));
    for (int peer = 1; peer < 3 && rank == 0; peer++)
        CHECK_OK(sw_put_signal(window, peer, 0, source, SIZE, 0));
    CHECK_OK(rank ? sw_signal_wait(window, 0, 0, 1) : SW_OK);
    job_barrier();
    if (rank == 0) {
        kill(job_pid(1), SIGSTOP);
        for (int i = 0; i < PUTS; i++)
            CHECK_OK(sw_put(window, 1, 0, source, SIZE, 0));
        job_sleep_ms(100);
        CHECK_OK(sw_put_signal(window, 2, 0, source, SIZE, 0));
    } else if (rank == 2) {
        CHECK_OK(sw_signal_wait(window, 0, 0, 2));
        CHECK(bytes_match(sw_window_pointer(window, rank), SIZE, 3));
        kill(job_pid(1), SIGCONT);
    }
    CHECK_OK(sw_window_destroy(window));
    free(source);
}

static void on_signal(int number)
{
    (void)number;
}

static const int signals[] = { SIGHUP, SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT };

static void take_signals(int rank)
{
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        signal(signals[i], rank ? on_signal : SIG_DFL);
}

static void signal_handlers_are_left_alone(sw_comm *comm, int rank)
{
    check_usable(comm);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        CHECK(signal(signals[i], SIG_DFL) == (rank ? on_signal : SIG_DFL));
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(collectives_and_messages_are_right, .ranks = 3, .deadline_s = 300);
    RUN_EVERYWHERE(a_killed_rank_is_named, .ranks = 3, .hosts = "abc", .killed = 2,
                   .owns_comm = true);
    RUN_EVERYWHERE(what_a_rank_sent_outlasts_it, .ranks = 2, .owns_comm = true);
    RUN_EVERYWHERE(a_stopped_rank_holds_up_no_put_to_another, .ranks = 3, .hosts = "abc");
    RUN_EVERYWHERE(signal_handlers_are_left_alone, .ranks = 2, .prepare = take_signals);
    return job_result();
}
