/* Windows at their stated limits, and with bad arguments, on every transport. */
#include "layouts.h"
#include "trial.h"

#include <sys/resource.h>

enum { SIZE = 100 };

static sw_status create_with_signals(sw_comm *comm, uint64_t count, sw_window **window)
{
    sw_window_options options = { .size = sizeof options, .signal_count = count };

    return sw_window_create(comm, SIZE, window, &options);
}

/* Pass one byte to the next rank through a window on which `index` has not been used. */
static void check_window_works(sw_comm *comm, sw_window *window, uint32_t index, unsigned char byte)
{
    int rank = sw_comm_rank(comm), n = sw_comm_size(comm);
    uint64_t value;

    CHECK_OK(sw_put_signal(window, (rank + 1) % n, 0, &byte, 1, index));
    CHECK_OK(sw_signal_wait(window, (rank + n - 1) % n, index, 1));
    CHECK_OK(sw_signal_test(window, (rank + n - 1) % n, index, &value));
    CHECK_EQ(value, 1);
    CHECK_EQ(*(unsigned char *)sw_window_pointer(window, rank), byte);
    CHECK_OK(sw_flush(window));
}

static void bad_puts_send_nothing(sw_window *window, int peer, int n)
{
    const char source[SIZE + 1] = "not zero";

    CHECK_FAILS(sw_put(window, n, 0, source, 1, 0), SW_ERR_ARGUMENT, "peer");
    CHECK_FAILS(sw_put_signal(window, -1, 0, source, 1, 0), SW_ERR_ARGUMENT, "peer");
    CHECK_FAILS(sw_put_signal(window, peer, 0, source, SIZE + 1, 0), SW_ERR_ARGUMENT, "101");
    CHECK_FAILS(sw_put_signal(window, peer, SIZE, source, 1, 0), SW_ERR_ARGUMENT, "100");
    CHECK_FAILS(sw_put(window, peer, SIZE_MAX, source, 2, 0), SW_ERR_ARGUMENT, "100");
    CHECK_FAILS(sw_put(window, peer, 2, source, SIZE_MAX, 0), SW_ERR_ARGUMENT, "100");
    CHECK_FAILS(sw_put_signal(window, peer, 0, NULL, 1, 0), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_put(window, peer, 0, source, 1, 16), SW_ERR_ARGUMENT, "16");
    CHECK_FAILS(sw_put_signal(window, peer, 0, source, 1, SW_NO_SIGNAL), SW_ERR_ARGUMENT, "index");
    CHECK_FAILS(sw_put(NULL, peer, 0, source, 1, 0), SW_ERR_ARGUMENT, "window");
}

static void bad_signals_do_nothing(sw_window *window, int peer, int n)
{
    uint64_t value = 7;

    CHECK_FAILS(sw_signal(window, peer, SW_NO_SIGNAL), SW_ERR_ARGUMENT, "index");
    CHECK_FAILS(sw_signal(window, n, 0), SW_ERR_ARGUMENT, "peer");
    CHECK_FAILS(sw_signal_wait(window, -1, 0, 1), SW_ERR_ARGUMENT, "-1");
    CHECK_FAILS(sw_signal_wait(window, peer, 16, 1), SW_ERR_ARGUMENT, "index");
    CHECK_FAILS(sw_signal_test(window, peer, 16, &value), SW_ERR_ARGUMENT, "index");
    CHECK_FAILS(sw_signal_test(window, peer, 0, NULL), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_signal_wait(NULL, peer, 0, 1), SW_ERR_ARGUMENT, "window");
    CHECK_FAILS(sw_flush(NULL), SW_ERR_ARGUMENT, "window");
    CHECK_EQ(value, 7);
}

static void bad_arguments_leave_the_window_as_it_was(sw_comm *comm, int rank)
{
    int n = sw_comm_size(comm);
    sw_window *window;

    CHECK_FAILS(sw_window_create(NULL, SIZE, &window, NULL), SW_ERR_ARGUMENT, "comm");
    CHECK_FAILS(sw_window_create(comm, SIZE, NULL, NULL), SW_ERR_ARGUMENT, "NULL");
    CHECK_OK(sw_window_create(comm, SIZE, &window, NULL));
    bad_puts_send_nothing(window, (rank + 1) % n, n);
    bad_signals_do_nothing(window, (rank + 1) % n, n);
    CHECK(!sw_window_pointer(window, -1) && !sw_window_pointer(window, n));
    CHECK(!sw_window_size(window, -1) && !sw_window_size(window, n));
    CHECK(!sw_window_pointer(NULL, 0) && !sw_window_size(NULL, 0));
    check_window_works(comm, window, 0, 0);
    CHECK(bytes_all(sw_window_pointer(window, rank), SIZE, 0));
    CHECK_OK(sw_window_destroy(window));
    CHECK_OK(sw_window_destroy(NULL));
}

static void the_last_signal_index_works_and_one_more_is_refused(sw_comm *comm, int rank)
{
    sw_window *window;

    CHECK_FAILS(create_with_signals(comm, SW_MAX_SIGNALS + 1, &window), SW_ERR_ARGUMENT, "4000");
    CHECK_OK(create_with_signals(comm, SW_MAX_SIGNALS, &window));
    CHECK_FAILS(sw_signal(window, rank, SW_MAX_SIGNALS), SW_ERR_ARGUMENT, "index");
    check_window_works(comm, window, SW_MAX_SIGNALS - 1, 9);
    CHECK_OK(sw_window_destroy(window));
}

static void all_ranks_fail_if_one_cannot_create(sw_comm *comm, int rank)
{
    sw_window *window;

    CHECK(sw_window_create(comm, rank == 1 ? (size_t)1 << 60 : SIZE, &window, NULL) != SW_OK);
    CHECK(sw_window_create(comm, rank == 0 ? SIZE_MAX : SIZE, &window, NULL) != SW_OK);
    CHECK(create_with_signals(comm, rank == 1 ? SW_MAX_SIGNALS + 1 : 8, &window) != SW_OK);
    CHECK(create_with_signals(comm, rank == 1 ? 9 : 8, &window) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "signal_count");
    CHECK_OK(sw_comm_error(comm));
    check_usable(comm);
    CHECK_OK(sw_window_create(comm, SIZE, &window, NULL));
    check_window_works(comm, window, 0, 9);
    CHECK_OK(sw_window_destroy(window));
}

/* Those that are left are freed with the communicator. */
static void the_most_windows_can_be_alive_and_one_more_is_refused(sw_comm *comm, int rank)
{
    sw_window *windows[SW_MAX_WINDOWS], *extra;

    (void)rank;
    for (int i = 0; i < SW_MAX_WINDOWS; i++)
        CHECK_OK(sw_window_create(comm, SIZE, &windows[i], NULL));
    CHECK(sw_window_create(comm, SIZE, &extra, NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "1000");
    for (int i = 0; i < SW_MAX_WINDOWS; i += 111) {
        check_window_works(comm, windows[i], 0, 1 + i / 111);
        CHECK_OK(sw_window_destroy(windows[i]));
        CHECK_OK(sw_window_create(comm, SIZE, &windows[i], NULL));
        check_window_works(comm, windows[i], 0, 100 + i / 111);
    }
}

static void windows_keep_their_limits(sw_comm *comm, int rank)
{
    CASE(bad_arguments_leave_the_window_as_it_was);
    CASE(the_last_signal_index_works_and_one_more_is_refused);
    CASE(all_ranks_fail_if_one_cannot_create);
    CASE(the_most_windows_can_be_alive_and_one_more_is_refused);
}

/* The limits must hold under the soft limit that most systems set. */
static void allow_1024_descriptors(int rank)
{
    (void)rank;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }), 0);
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(windows_keep_their_limits, .ranks = 3, .hosts = "aab",
                   .prepare = allow_1024_descriptors);
    return job_result();
}
