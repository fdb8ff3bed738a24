/* A rank that dies, leaves or stalls gives those who wait for it an error, never a hang. Unless a
 * test sets it, the timeout is far beyond the deadline, so no test passes by waiting it out. */
#include "layouts.h"
#include "trial.h"

#include <signal.h>
#include <sys/time.h>

enum { CULPRIT = 1, TIMEOUT_MS = 300, READY = 0, SURVIVED };

static void check_error_is_final(sw_comm *comm, sw_status status)
{
    sw_request *request;
    sw_window *window;

    CHECK_STATUS(sw_comm_error(comm), status);
    CHECK_STATUS(sw_barrier(comm, NULL), status);
    CHECK_STATUS(sw_send(comm, "", 1, sw_comm_rank(comm), 0, REQUEST(&request, 0)), status);
    CHECK_STATUS(sw_window_create(comm, 1, &window, NULL), status);
    CHECK(!request);
}

/* The ways to wait for the culprit. */
typedef enum {
    IN_ALL_REDUCE,
    IN_RECV,
    IN_ANY_RECV,
    IN_SEND,
    IN_SIGNAL,
    IN_CREATE,
    NUM_WAITS
} wait_kind;

static wait_kind waiting; /* set by the parent for each run */

static sw_status wait_for_culprit(sw_comm *comm, sw_window *window, void *buffer)
{
    switch (waiting) {
    case IN_ALL_REDUCE:
        return sw_all_reduce(comm, buffer, buffer, 100, SW_U8, SW_SUM, NULL);
    case IN_RECV:
    case IN_ANY_RECV:
        return sw_recv(comm, buffer, 8, waiting == IN_RECV ? CULPRIT : SW_ANY_SOURCE, 0, NULL,
                       NULL);
    case IN_SEND:
        return sw_send(comm, buffer, MIB, CULPRIT, 0, NULL);
    case IN_SIGNAL:
        return sw_signal_wait(window, CULPRIT, 0, 1);
    default:
        return sw_window_create(comm, 8, &window, NULL);
    }
}

/* The culprit does `misdeed`, and the other rank waits for it. */
static void check_wait_fails(sw_comm *comm, void (*misdeed)(sw_comm *), sw_status expected)
{
    sw_window *window;

    CHECK_OK(sw_window_create(comm, 8, &window, NULL));
    job_barrier();
    if (job_rank() == CULPRIT) {
        job_sleep_ms(waiting % 2 ? 10 : 0);
        misdeed(comm);
        return;
    }
    void *buffer = memory_new(MIB, false, 0);
    int64_t start = job_now_ms();
    CHECK_STATUS(wait_for_culprit(comm, window, buffer), expected);
    CHECK_CONTAINS(sw_last_error(), waiting == IN_ANY_RECV ? "rank" : "rank 1");
    CHECK(expected != SW_ERR_TIMEOUT || job_now_ms() - start >= TIMEOUT_MS - 1);
    free(buffer);
    check_error_is_final(comm, expected);
    CHECK_STATUS(sw_signal(window, CULPRIT, 0), expected);
    sw_comm_destroy(comm);
    job_post(SURVIVED);
}

static void die(sw_comm *comm)
{
    (void)comm;
    raise(SIGKILL);
}

static void leave(sw_comm *comm)
{
    CHECK_OK(waiting % 2 ? sw_comm_destroy(comm) : sw_comm_abort(comm));
    job_await(SURVIVED);
}

static void stay_away(sw_comm *comm)
{
    job_await(SURVIVED);
    CHECK_OK(sw_comm_abort(comm));
}

static void a_killed_rank_is_named(sw_comm *comm, int rank)
{
    (void)rank;
    check_wait_fails(comm, die, SW_ERR_REMOTE);
}

static void a_rank_that_has_left_is_named(sw_comm *comm, int rank)
{
    (void)rank;
    check_wait_fails(comm, leave, SW_ERR_REMOTE);
}

/* The short timeout comes with a split, which the ranks start together. */
static sw_comm *impatient_child_of(sw_comm *comm)
{
    sw_comm_options options = { .size = sizeof options, .timeout_ms = TIMEOUT_MS };
    sw_comm *child;

    job_barrier();
    CHECK_OK(sw_comm_split(comm, 0, 0, &child, &options));
    return child;
}

static void an_absent_rank_is_named_at_the_timeout(sw_comm *comm, int rank)
{
    (void)rank;
    check_wait_fails(impatient_child_of(comm), stay_away, SW_ERR_TIMEOUT);
}

/* Survivors keep the communicator until all have failed, so none learns of it from another's end.
 */
static void a_rank_killed_in_mid_call_fails_the_others(sw_comm *comm, int rank)
{
    bool allocator = rank % 2 == (int)waiting % 2;
    unsigned char *in = memset(memory_new(2 * MIB, allocator, 0), 1, 2 * MIB), *out = in + MIB;
    sw_status status;

    if (rank == CULPRIT) {
        sw_request *request;

        CHECK_OK(sw_all_reduce(comm, in, out, MIB, SW_U8, SW_SUM, NULL));
        CHECK_OK(sw_all_reduce(comm, in, out, MIB, SW_U8, SW_SUM, REQUEST(&request, 0)));
        raise(SIGKILL);
    }
    while ((status = sw_all_reduce(comm, in, out, MIB, SW_U8, SW_SUM, NULL)) == SW_OK) {
        CHECK(bytes_all(out, MIB, job_size()));
        memset(out, 0, MIB);
    }
    CHECK_FAILS(status, SW_ERR_REMOTE, "rank 1");
    memory_free(in, allocator);
    job_post(rank);
    for (int peer = 0; peer < job_size(); peer++)
        if (peer != CULPRIT)
            job_await(peer);
    sw_comm_destroy(comm);
}

static void a_stopped_rank_is_named_but_a_pause_is_harmless(sw_comm *comm, int rank)
{
    sw_comm *impatient = impatient_child_of(comm);
    int32_t value = 1;

    job_barrier();
    if (rank == CULPRIT) {
        raise(SIGSTOP);
    } else {
        CHECK_FAILS(sw_all_reduce(impatient, &value, &value, 1, SW_I32, SW_SUM, NULL),
                    SW_ERR_TIMEOUT, "rank 1");
        CHECK_CONTAINS(sw_last_error(), "all_reduce");
    }
    CHECK_OK(sw_comm_abort(impatient));
    /* Again and again, in case the culprit was slow to stop. */
    for (; rank != CULPRIT && !job_posted(READY); job_sleep_ms(1))
        kill(job_pid(CULPRIT), SIGCONT);
    job_post(READY);
    check_usable(comm);
}

static void two_sends_before_their_receives_finish(sw_comm *comm, int rank)
{
    unsigned char *out = memset(memory_new(2 * MIB, false, 0), 1 + rank, 2 * MIB), *in = out + MIB;

    CHECK_OK(sw_send(comm, out, MIB, 1 - rank, 0, NULL));
    memset(out, 0, MIB);
    CHECK_OK(sw_recv(comm, in, MIB, 1 - rank, 0, NULL, NULL));
    CHECK(bytes_all(in, MIB, 2 - rank));
    free(out);
}

static void two_sends_too_large_to_keep_report_who_waits_for_whom(sw_comm *comm, int rank)
{
    sw_comm *impatient = impatient_child_of(comm);
    void *buffer = calloc(257, MIB);

    CHECK(sw_send(impatient, buffer, 257 * MIB, 1 - rank, 0, NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), rank ? "rank 0" : "rank 1");
    CHECK_CONTAINS(sw_last_error(), "send");
    job_barrier();
    CHECK_OK(sw_comm_abort(impatient));
    free(buffer);
}

static void on_tick(int number)
{
    (void)number;
}

/* Without SA_RESTART, so that every blocking system call is interrupted. */
static void start_ticking(int rank)
{
    struct sigaction action = { .sa_handler = on_tick };

    (void)rank;
    CHECK_EQ(sigaction(SIGALRM, &action, NULL), 0);
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL), 0);
}

static void a_timer_signal_disturbs_nothing(sw_comm *comm, int rank)
{
    sw_unique_id id = ranks_new_id();

    job_sleep_ms(20 * rank);
    CHECK_OK(sw_comm_init(&comm, &id, rank, job_size(), NULL));
    job_sleep_ms(20 * rank);
    trial_rounds(comm, 0, 3, MIB);
    an_absent_rank_is_named_at_the_timeout(comm, rank);
    CHECK_OK(sw_comm_destroy(comm));
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL), 0);
}

int main(void)
{
    for (waiting = 0; waiting < NUM_WAITS; waiting++) {
        printf("wait %d:\n", waiting);
        RUN_EVERYWHERE(a_killed_rank_is_named, .ranks = 2, .killed = 1 << CULPRIT,
                       .owns_comm = true);
        RUN_EVERYWHERE(a_rank_that_has_left_is_named, .ranks = 2, .owns_comm = true);
        RUN_EVERYWHERE(a_rank_killed_in_mid_call_fails_the_others, .ranks = 3,
                       .hosts = (const char *[]){ "aaa", "aba", "aab" }[waiting / 2],
                       .killed = 1 << CULPRIT, .owns_comm = true);
        if (waiting != IN_ALL_REDUCE && waiting != IN_SEND)
            RUN_RANKS(an_absent_rank_is_named_at_the_timeout, .ranks = 2,
                      .hosts = waiting % 2 ? "aa" : "ab");
    }
    waiting = IN_ALL_REDUCE;
    RUN_EVERYWHERE(a_stopped_rank_is_named_but_a_pause_is_harmless, .ranks = 2);
    RUN_EVERYWHERE(two_sends_before_their_receives_finish, .ranks = 2);
    RUN_RANKS(two_sends_too_large_to_keep_report_who_waits_for_whom, .ranks = 2);
    RUN_EVERYWHERE(a_timer_signal_disturbs_nothing, .ranks = 2, .no_comm = true,
                   .prepare = start_ticking);
    return job_result();
}
