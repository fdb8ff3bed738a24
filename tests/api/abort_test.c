/* Abort ends a rank's calls from any thread, with no help from a peer. */
#include "layouts.h"
#include "trial.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    sw_comm *comm;
    sw_window *window;
    sw_status (*block)(sw_comm *comm, sw_window *window);
    atomic_int thread_id; /* sequentially consistent */
    pthread_t thread;
} blocked_call;

static sw_status block_in_barrier(sw_comm *comm, sw_window *window)
{
    (void)window;
    return sw_barrier(comm, NULL);
}

static sw_status block_in_recv(sw_comm *comm, sw_window *window)
{
    (void)window;
    return sw_recv(comm, &(char){ 0 }, 1, 1, 0, NULL, NULL);
}

static sw_status block_in_signal_wait(sw_comm *comm, sw_window *window)
{
    (void)comm;
    return sw_signal_wait(window, 1, 0, 1);
}

static sw_status block_in_split(sw_comm *comm, sw_window *window)
{
    (void)window;
    return sw_comm_split(comm, 0, 0, &comm, NULL);
}

static sw_status block_in_window_destroy(sw_comm *comm, sw_window *window)
{
    (void)comm;
    return sw_window_destroy(window);
}

static void *run_blocked_call(void *argument)
{
    blocked_call *c = argument;

    c->thread_id = gettid();
    CHECK_FAILS(c->block(c->comm, c->window), SW_ERR_ABORTED, "abort");
    return NULL;
}

static bool is_asleep(int thread_id)
{
    char text[100];

    snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread_id);
    int fd = open(text, O_RDONLY);
    ssize_t length = read(fd, text, sizeof text - 1);
    CHECK(length > 0);
    close(fd);
    text[length] = '\0';
    return strstr(text, ") S ") != NULL;
}

/* Abort frees the communicator, so the call must be inside the library first. */
static void start_blocked_call(blocked_call *c)
{
    CHECK_EQ(pthread_create(&c->thread, NULL, run_blocked_call, c), 0);
    for (int naps = 0; naps < 5; job_sleep_ms(1))
        naps += c->thread_id && is_asleep(c->thread_id);
}

static void abort_calls(int rank, blocked_call *calls, int count)
{
    sw_comm *comm = ranks_new_comm(NULL);
    sw_window *window;

    CHECK_OK(sw_window_create(comm, 8, &window, NULL));
    job_barrier();
    if (rank == 0) {
        for (int i = 0; i < count; i++) {
            calls[i].comm = comm;
            calls[i].window = window;
            start_blocked_call(&calls[i]);
        }
        CHECK_OK(sw_comm_abort(comm));
        for (int i = 0; i < count; i++)
            CHECK_EQ(pthread_join(calls[i].thread, NULL), 0);
    }
    job_barrier();
    if (rank != 0)
        sw_comm_destroy(comm);
}

static void another_thread_aborts_blocked_calls(sw_comm *comm, int rank)
{
    blocked_call calls[] = { { .block = block_in_barrier },
                             { .block = block_in_recv },
                             { .block = block_in_signal_wait },
                             { .block = block_in_split },
                             { .block = block_in_window_destroy } };

    abort_calls(rank, calls, 3);
    abort_calls(rank, calls + 3, 1);
    abort_calls(rank, calls + 4, 1);
    check_usable(comm);
}

/* The buffers are freed at once, so a sanitizer sees any later use of them. */
static void abort_ends_requests_and_lets_go_of_their_buffers(sw_comm *comm, int rank)
{
    sw_comm *doomed = ranks_new_comm(NULL);
    unsigned char *buffer = memory_new(3 * MIB, false, 0);
    sw_request *requests[3] = { NULL };
    int done = 0;

    job_barrier();
    if (rank == 0) {
        CHECK_OK(
            sw_all_reduce(doomed, buffer, buffer, MIB, SW_U8, SW_SUM, REQUEST(&requests[0], 0)));
        CHECK_OK(sw_send(doomed, buffer + MIB, MIB, 1, 0, REQUEST(&requests[1], 0)));
        CHECK_OK(sw_recv(doomed, buffer + 2 * MIB, MIB, 1, 0, NULL, REQUEST(&requests[2], 0)));
        CHECK_OK(sw_comm_abort(doomed));
        CHECK_FAILS(sw_test(&requests[0], &done), SW_ERR_ABORTED, "abort");
        CHECK_FAILS(sw_wait_all(requests, 3), SW_ERR_ABORTED, "abort");
        CHECK(done && !requests[0] && !requests[1] && !requests[2]);
        free(buffer);
        job_barrier();
    } else {
        job_barrier();
        CHECK_FAILS(sw_all_reduce(doomed, buffer, buffer, MIB, SW_U8, SW_SUM, NULL), SW_ERR_REMOTE,
                    "rank 0");
        CHECK_OK(sw_comm_abort(doomed));
        free(buffer);
    }
    check_usable(comm);
}

/* Once its call has ended, the sender may change its buffer; the peer must not take that for the
 * message. */
static void a_peer_never_receives_what_was_written_after_an_abort(sw_comm *comm, int rank)
{
    (void)comm;
    for (int allocator = 0; allocator < 2; allocator++) {
        sw_comm *doomed = ranks_new_comm(NULL);
        unsigned char *buffer = memory_new(MIB, allocator, rank);
        sw_request *request = NULL;

        CHECK_OK(sw_broadcast(doomed, buffer, buffer, MIB, SW_U8, 0, NULL));
        bytes_fill(buffer, MIB, 10 + rank);
        job_barrier();
        if (rank == 0) {
            CHECK_OK(sw_broadcast(doomed, buffer, buffer, MIB, SW_U8, 0, REQUEST(&request, 0)));
            job_sleep_ms(5);
            CHECK_OK(sw_comm_abort(doomed));
            sw_wait(&request);
            memset(buffer, 0, MIB);
        }
        job_barrier();
        if (rank != 0) {
            CHECK(sw_broadcast(doomed, NULL, buffer, MIB, SW_U8, 0, NULL) == SW_ERR_REMOTE ||
                  bytes_match(buffer, MIB, 10));
            CHECK_OK(sw_comm_abort(doomed));
        }
        job_barrier();
        memory_free(buffer, allocator);
    }
}

static void abort_needs_no_peer(sw_comm *comm, int rank)
{
    CASE(another_thread_aborts_blocked_calls);
    CASE(abort_ends_requests_and_lets_go_of_their_buffers);
    CASE(a_peer_never_receives_what_was_written_after_an_abort);
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(abort_needs_no_peer, .ranks = 2);
    if (layouts_are_usual())
        RUN_RANKS(abort_needs_no_peer, .ranks = 2, .env = "SW_SHM_COPY=read");
    return job_result();
}
