/* The conformance suite of the primitive: what window.h promises, on every transport and for every
 * kind of memory. */
#include "data.h"
#include "layouts.h"

#include <sched.h>

typedef enum { ALLOCATED, REGISTERED_MALLOC, REGISTERED_ALLOCATOR, NUM_BACKINGS } backing;

enum { DATA, ACK, OTHER, MARGIN = 4099, MARGIN_BYTE = 0xa5 };

/* Ranks take different backings, and each has had all three by the end. */
static _Thread_local int turn;

typedef struct {
    sw_window *window;
    unsigned char *mine, *registered;
    size_t size;
    int next, previous;
    backing kind;
} fixture;

static backing backing_of(int rank)
{
    return (backing)((turn + rank) % NUM_BACKINGS);
}

/* A zeroed window. Registered memory lies unaligned in the middle of its allocation. */
static fixture open_window(sw_comm *comm, size_t size)
{
    int rank = sw_comm_rank(comm), n = sw_comm_size(comm);
    fixture f = { .size = size, .next = (rank + 1) % n, .previous = (rank + n - 1) % n };
    sw_window_options options = { .size = sizeof options };

    f.kind = backing_of(rank);
    if (f.kind != ALLOCATED) {
        f.registered = memory_new(size + 2 * MARGIN, f.kind == REGISTERED_ALLOCATOR, 0);
        memset(f.registered, MARGIN_BYTE, size + 2 * MARGIN);
        options.memory = memset(f.registered + MARGIN, 0, size);
    }
    CHECK_OK(sw_window_create(comm, size, &f.window, &options));
    f.mine = sw_window_pointer(f.window, rank);
    CHECK_EQ(f.mine != NULL, size != 0);
    CHECK(!size || !options.memory || f.mine == options.memory);
    return f;
}

static void free_backing(const fixture *f)
{
    if (!f->registered)
        return;
    CHECK(bytes_all(f->registered, MARGIN, MARGIN_BYTE));
    CHECK(bytes_all(f->registered + MARGIN + f->size, MARGIN, MARGIN_BYTE));
    memory_free(f->registered, f->kind == REGISTERED_ALLOCATOR);
}

static void close_window(const fixture *f)
{
    CHECK_OK(sw_window_destroy(f->window));
    free_backing(f);
}

static uint64_t signal_value(const fixture *f, int source, uint32_t index)
{
    uint64_t value = UINT64_MAX;

    CHECK_OK(sw_signal_test(f->window, source, index, &value));
    return value;
}

static void a_new_window_is_zero_and_its_parts_may_differ(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, (size_t)rank * 5001);

    CHECK(bytes_all(f.mine, f.size, 0));
    for (int peer = 0; peer < sw_comm_size(comm); peer++) {
        CHECK_EQ(sw_window_size(f.window, peer), peer * 5001);
        for (uint32_t index = 0; index < 16; index++)
            CHECK_EQ(signal_value(&f, peer, index), 0);
        CHECK_OK(sw_signal_wait(f.window, peer, DATA, 0));
    }
    job_barrier();
    /* The last byte of each part, or no bytes at all for the empty part of rank 0. */
    size_t size = f.next ? 1 : 0;
    CHECK_OK(sw_put_signal(f.window, f.next, f.next * 5001 - size, size ? "x" : NULL, size, DATA));
    CHECK_OK(sw_signal_wait(f.window, f.previous, DATA, 1));
    CHECK(rank == 0 || f.mine[f.size - 1] == 'x');
    close_window(&f);
}

static void a_put_of_any_size_reaches_any_rank_and_itself(sw_comm *comm, int rank)
{
    const size_t sizes[] = { 1, 7, 64, 4095, 65537, 300001 }, stride = 300100;
    int n = sw_comm_size(comm);
    fixture f = open_window(comm, n * stride);
    unsigned char *source = memory_new(stride, false, 0);

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        bytes_fill(source + 1, sizes[i], seed_of(0, rank, i));
        for (int peer = 0; peer < n; peer++)
            CHECK_OK(sw_put_signal(f.window, peer, rank * stride + 3, source + 1, sizes[i], DATA));
        for (int peer = 0; peer < n; peer++) {
            const unsigned char *part = f.mine + peer * stride;

            CHECK_OK(sw_signal_wait(f.window, peer, DATA, i + 1));
            CHECK(bytes_all(part, 3, 0) && bytes_all(part + 3 + sizes[i], 64, 0));
            CHECK(bytes_match(part + 3, sizes[i], seed_of(0, peer, i)));
            CHECK_OK(sw_signal(f.window, peer, ACK));
        }
        for (int peer = 0; peer < n; peer++)
            CHECK_OK(sw_signal_wait(f.window, peer, ACK, i + 1));
        CHECK_OK(sw_flush(f.window));
    }
    free(source);
    close_window(&f);
}

/* More than a socket or a ring can hold, in both directions at once. */
static void a_source_is_free_after_flush(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, (turn == 0 ? 9 * MIB : MIB) + 1);
    unsigned char *source = memory_new(f.size, false, rank);

    CHECK_OK(sw_flush(f.window));
    CHECK_OK(sw_put(f.window, f.next, 0, source, f.size, DATA));
    CHECK_OK(sw_flush(f.window));
    memset(source, 0, f.size);
    CHECK_OK(sw_signal(f.window, f.next, DATA));
    CHECK_OK(sw_signal_wait(f.window, f.previous, DATA, 1));
    CHECK(bytes_match(f.mine, f.size, f.previous));
    free(source);
    close_window(&f);
}

enum { ROUNDS = 150, STREAMS = 3, PIECES = 4, RECORD_SIZE = 1000 };

static size_t record_at(uint64_t round, uint32_t index)
{
    return (round * STREAMS + index) * RECORD_SIZE;
}

static void put_record(const fixture *f, const unsigned char *source, int round, uint32_t index)
{
    size_t piece = RECORD_SIZE / PIECES, at = record_at(round, index);

    for (int i = 1; i < PIECES; i++, at += piece)
        CHECK_OK(sw_put(f->window, f->next, at, source + at, piece, index));
    if (round % 2) {
        CHECK_OK(sw_put_signal(f->window, f->next, at, source + at, piece, index));
    } else {
        CHECK_OK(sw_put(f->window, f->next, at, source + at, piece, index));
        CHECK_OK(sw_signal(f->window, f->next, index));
    }
}

/* Check every record that the counters now vouch for, and return how many there are. */
static uint64_t check_records(const fixture *f, const unsigned char *expected, uint64_t *seen)
{
    uint64_t total = 0;

    for (uint32_t index = 0; index < STREAMS; index++) {
        uint64_t value = signal_value(f, f->previous, index);

        CHECK(value >= seen[index] && value <= ROUNDS);
        for (; seen[index] < value; seen[index]++) {
            size_t at = record_at(seen[index], index);
            CHECK(memcmp(f->mine + at, expected + at, RECORD_SIZE) == 0);
        }
        total += value;
    }
    return total;
}

static void a_signal_vouches_for_every_put_tagged_before_it(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, record_at(ROUNDS, 0));
    unsigned char *source = memory_new(f.size, false, rank);
    unsigned char *expected = memory_new(f.size, false, f.previous);
    uint64_t seen[STREAMS] = { 0 };

    for (int round = 0; round < ROUNDS; round++) {
        for (uint32_t index = 0; index < STREAMS; index++)
            put_record(&f, source, round, index);
        check_records(&f, expected, seen);
    }
    while (check_records(&f, expected, seen) < (uint64_t)ROUNDS * STREAMS)
        sched_yield();
    close_window(&f);
    free(source);
    free(expected);
}

static void signals_count_apart_by_window_source_and_index(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, 0), other = open_window(comm, 0);
    int n = sw_comm_size(comm), burst = turn == 0 ? 5000 : 50;

    for (int peer = 0; peer < n; peer++) {
        for (int i = 0; i < (peer == f.next ? burst : 1) + rank; i++)
            CHECK_OK(sw_signal(f.window, peer, 15));
        CHECK_OK(sw_signal(other.window, peer, DATA));
    }
    for (int peer = 0; peer < n; peer++) {
        uint64_t expected = (peer == f.previous ? burst : 1) + peer;

        CHECK_OK(sw_signal_wait(f.window, peer, 15, expected));
        CHECK_OK(sw_signal_wait(f.window, peer, 15, 1));
        CHECK_OK(sw_signal_wait(other.window, peer, DATA, 1));
        CHECK_EQ(signal_value(&f, peer, 15), expected);
        CHECK_EQ(signal_value(&f, peer, DATA) + signal_value(&other, peer, 15), 0);
    }
    close_window(&f);
    close_window(&other);
}

static void peer_pointers_exist_where_memory_is_mapped(sw_comm *comm, int rank)
{
    int n = sw_comm_size(comm);
    fixture f = open_window(comm, n);

    for (int peer = 0; peer < n; peer++) {
        unsigned char *theirs = sw_window_pointer(f.window, peer), value = 1 + rank;
        bool shared = strcmp(sw_comm_transport(comm, peer), "shm") == 0;

        if (peer != rank)
            CHECK_EQ(theirs != NULL, shared && backing_of(peer) != REGISTERED_MALLOC);
        if (theirs)
            theirs[rank] = value;
        else
            CHECK_OK(sw_put(f.window, peer, rank, &value, 1, OTHER));
        CHECK_OK(sw_signal(f.window, peer, OTHER));
        CHECK_OK(sw_flush(f.window));
    }
    for (int peer = 0; peer < n; peer++) {
        const unsigned char *theirs = sw_window_pointer(f.window, peer);

        CHECK_OK(sw_signal_wait(f.window, peer, OTHER, 1));
        CHECK_EQ(f.mine[peer], 1 + peer);
        CHECK(!theirs || peer > rank || theirs[peer] == 1 + peer); /* it wrote its own first */
    }
    close_window(&f);
}

/* Rank 1 makes no call until the bytes are in its memory; nor does rank 0, once it has put them. */
static void a_put_reaches_a_rank_that_is_not_in_the_library(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, 2 * MIB);
    unsigned char *source = memory_new(f.size, false, 5);

    job_barrier();
    if (rank == 0) {
        job_sleep_ms(10);
        CHECK_OK(sw_put(f.window, 1, 0, source, f.size, SW_NO_SIGNAL));
    }
    while (rank == 1 && !bytes_match(f.mine, f.size, 5))
        job_sleep_ms(1);
    job_barrier();
    close_window(&f);
    free(source);
}

static void flush_needs_no_call_from_the_target(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, 3 * MIB);

    if (rank == 0) {
        unsigned char *source = memory_new(f.size, false, 6);

        CHECK_OK(sw_put_signal(f.window, f.next, 0, source, f.size, DATA));
        CHECK_OK(sw_flush(f.window));
        free(source);
    }
    job_barrier();
    if (f.previous == 0) {
        CHECK_OK(sw_signal_wait(f.window, 0, DATA, 1));
        CHECK(bytes_match(f.mine, f.size, 6));
    }
    close_window(&f);
}

static void every_put_has_landed_when_destroy_returns(sw_comm *comm, int rank)
{
    fixture f = open_window(comm, 200 * KIB);
    unsigned char *source = memory_new(f.size, false, rank);

    if (rank == 0)
        job_sleep_ms(5);
    for (size_t at = 0; at < f.size; at += 2 * KIB)
        CHECK_OK(sw_put(f.window, f.next, at, source + at, 2 * KIB, at % 3 ? SW_NO_SIGNAL : DATA));
    CHECK_OK(sw_window_destroy(f.window));
    CHECK(f.kind == ALLOCATED || bytes_match(f.mine, f.size, f.previous));
    free_backing(&f);
    free(source);
}

static void the_primitive_conforms(sw_comm *comm, int rank)
{
    for (turn = 0; turn < NUM_BACKINGS; turn++) {
        CASE(a_new_window_is_zero_and_its_parts_may_differ);
        CASE(a_put_of_any_size_reaches_any_rank_and_itself);
        CASE(a_source_is_free_after_flush);
        CASE(a_signal_vouches_for_every_put_tagged_before_it);
        CASE(signals_count_apart_by_window_source_and_index);
        CASE(peer_pointers_exist_where_memory_is_mapped);
        CASE(flush_needs_no_call_from_the_target);
        CASE(every_put_has_landed_when_destroy_returns);
        /* Between threads, polling plain memory would be a data race. */
        if (sw_comm_size(comm) > 1 && job_pid(0) != job_pid(1))
            CASE(a_put_reaches_a_rank_that_is_not_in_the_library);
    }
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(the_primitive_conforms, .ranks = 2);
    if (layouts_are_usual())
        RUN_EVERYWHERE(the_primitive_conforms, .ranks = 1);
    RUN_EVERYWHERE(the_primitive_conforms, .ranks = 4, .hosts = "aaba");
    return job_result();
}
