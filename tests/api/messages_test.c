/* Send and receive: matching, order, and freedom from deadlock, on every transport. */
#include "layouts.h"
#include "trial.h"

enum { GUARD = 16, GUARD_BYTE = 0x5a };

/* On both sides of the eager limit, and of a slot. */
static const size_t sizes[] = { 0, 1, 100, 4097, 16384, 16385, 70001, 600001 };
enum { NUM_SIZES = sizeof sizes / sizeof *sizes };

/* Messages in flight, each with a buffer of its own whose contents its seed gives. */
typedef struct {
    unsigned char *bytes;
    size_t size;
    uint64_t seed;
    bool allocator;
} message;

typedef struct {
    sw_comm *comm;
    uint64_t flags;
    size_t count;
    message messages[2000];
    sw_request *requests[2000];
} batch;

static batch *batch_new(sw_comm *comm, uint64_t flags)
{
    batch *b = calloc(1, sizeof *b);

    CHECK(b);
    b->comm = comm;
    b->flags = flags;
    return b;
}

static unsigned char *batch_add(batch *b, size_t size, uint64_t seed, uint64_t first_seed)
{
    message *m = &b->messages[b->count];

    CHECK(b->count++ < sizeof b->messages / sizeof *m);
    *m = (message){ .size = size, .seed = seed, .allocator = size > 64 * KIB && first_seed % 2 };
    m->bytes = memory_new(size + GUARD, m->allocator, first_seed);
    memset(m->bytes + size, GUARD_BYTE, GUARD);
    return size ? m->bytes : NULL;
}

static void batch_send(batch *b, size_t size, int peer, int tag, uint64_t seed)
{
    sw_request **request = &b->requests[b->count];

    CHECK_OK(sw_send(b->comm, batch_add(b, size, seed, seed), size, peer, tag,
                     REQUEST(request, b->flags)));
}

static void batch_recv(batch *b, size_t size, int peer, int tag, uint64_t seed)
{
    sw_request **request = &b->requests[b->count];

    CHECK_OK(sw_recv(b->comm, batch_add(b, size, seed, seed / 2 + 12345), size, peer, tag, NULL,
                     REQUEST(request, b->flags)));
}

static void batch_check(batch *b)
{
    CHECK_OK(sw_wait_all(b->requests, b->count));
    for (size_t i = 0; i < b->count; i++) {
        const message *m = &b->messages[i];

        CHECK(!b->requests[i]);
        if (!bytes_match(m->bytes, m->size, m->seed))
            FAIL("message %zu, of %zu bytes, is wrong", i, m->size);
        CHECK(bytes_all(m->bytes + m->size, GUARD, GUARD_BYTE));
        memory_free(m->bytes, m->allocator);
    }
    free(b);
}

static int next_of(int rank)
{
    return (rank + 1) % job_size();
}

static int previous_of(int rank)
{
    return (rank + job_size() - 1) % job_size();
}

static void blocking_calls_carry_every_size_there_and_back(sw_comm *comm, int rank)
{
    for (size_t i = 0; i < NUM_SIZES && rank < 2; i++) {
        unsigned char *bytes = memory_new(sizes[i], false, rank ? 0 : i + 1);
        int source = -7;

        if (rank == 0) {
            CHECK_OK(sw_send(comm, bytes, sizes[i], 1, 3, NULL));
            memset(bytes, 0, sizes[i]);
        }
        CHECK_OK(sw_recv(comm, bytes, sizes[i], 1 - rank, 3, &source, NULL));
        CHECK(bytes_match(bytes, sizes[i], i + 1));
        CHECK_EQ(source, 1 - rank);
        if (rank == 1)
            CHECK_OK(sw_send(comm, bytes, sizes[i], 0, 3, NULL));
        free(bytes);
    }
}

static void ranks_may_all_send_a_small_message_before_receiving(sw_comm *comm, int rank)
{
    unsigned char bytes[16 * 1024];

    for (int self = 0; self < 2; self++) {
        int from = self ? rank : previous_of(rank);

        bytes_fill(bytes, sizeof bytes, rank);
        CHECK_OK(sw_send(comm, bytes, sizeof bytes, self ? rank : next_of(rank), 0, NULL));
        memset(bytes, 0, sizeof bytes);
        CHECK_OK(sw_recv(comm, bytes, sizeof bytes, from, 0, NULL, NULL));
        CHECK(bytes_match(bytes, sizeof bytes, from));
    }
}

/* Small messages follow large ones, which they must not overtake. */
static void one_peer_and_tag_keep_their_order(sw_comm *comm, int rank)
{
    for (int receives_first = 0; receives_first < 2; receives_first++) {
        batch *b = batch_new(comm, 0);

        for (int half = 0; half < 2; half++) {
            for (int i = 0; i < 2 * NUM_SIZES; i++)
                if (half == receives_first)
                    batch_send(b, sizes[i * 5 % NUM_SIZES], next_of(rank), 9, i);
                else
                    batch_recv(b, sizes[i * 5 % NUM_SIZES], previous_of(rank), 9, i);
            CHECK_OK(sw_barrier(comm, NULL));
        }
        batch_check(b);
    }
}

static void other_tags_and_collectives_pass_a_waiting_message(sw_comm *comm, int rank)
{
    batch *sends = batch_new(comm, 0);

    for (int i = 0; i < NUM_SIZES; i++)
        batch_send(sends, sizes[NUM_SIZES - 1 - i], next_of(rank), INT32_MAX - i, i);
    check_usable(comm);
    for (int i = NUM_SIZES - 1; i >= 0; i--) {
        batch *one = batch_new(comm, 0);

        batch_recv(one, sizes[NUM_SIZES - 1 - i], previous_of(rank), INT32_MAX - i, i);
        batch_check(one);
    }
    batch_check(sends);
}

static void any_source_names_the_sender_and_keeps_its_order(sw_comm *comm, int rank)
{
    enum { EACH = 5, TAG = 4 };

    for (size_t size = 24; size < MIB; size *= 64) {
        unsigned char *bytes = memory_new(size, false, 0);
        int received[JOB_MAX_RANKS] = { 0 }, source = -7;
        batch *sends = batch_new(comm, 0);
        sw_request *request = NULL;

        for (int i = 0; i < EACH; i++)
            batch_send(sends, size, 0, TAG, seed_of(size, rank, i));
        for (int i = 0; rank == 0 && i < EACH * job_size(); i++) {
            CHECK_OK(sw_recv(comm, bytes, size, SW_ANY_SOURCE, TAG, &source,
                             REQUEST(i % 2 ? &request : NULL, 0)));
            CHECK_OK(sw_wait(&request));
            CHECK(source >= 0 && source < job_size() && received[source] < EACH);
            CHECK(bytes_match(bytes, size, seed_of(size, source, received[source]++)));
        }
        batch_check(sends);
        free(bytes);
        job_barrier();
    }
}

static void the_earlier_of_two_matching_receives_wins(sw_comm *comm, int rank)
{
    batch *b = batch_new(comm, 0);

    for (int i = 0; i < 6; i++)
        batch_recv(b, 10, i % 2 ? previous_of(rank) : SW_ANY_SOURCE, 5, i);
    job_barrier();
    for (int i = 0; i < 6; i++)
        batch_send(b, 10, next_of(rank), 5, i);
    batch_check(b);
}

/* The one message that the receiver wants is behind far more than its slots can hold. */
static void a_flood_of_unexpected_messages_blocks_nothing(sw_comm *comm, int rank)
{
    enum { FLOOD = 900, TAGS = 3 };
    batch *b = batch_new(comm, 0), *last = batch_new(comm, 0);

    for (int i = 0; rank == 0 && i <= FLOOD; i++)
        batch_send(b, sizes[i % 6], 1, i == FLOOD ? TAGS : i % TAGS, i);
    if (rank == 1)
        batch_recv(last, sizes[FLOOD % 6], 0, TAGS, FLOOD);
    batch_check(last);
    for (int tag = TAGS - 1; rank == 1 && tag >= 0; tag--)
        for (int i = tag; i < FLOOD; i += TAGS)
            batch_recv(b, sizes[i % 6], 0, tag, i);
    batch_check(b);
}

/* The first message ends the receiver's only request just as the sender asks for room. */
static void small_sends_go_on_when_the_last_receive_has_ended(sw_comm *comm, int rank)
{
    enum { FLOOD = 200, SENT = 0 };
    sw_request *request = NULL;
    int value = -1;

    if (rank == 1)
        CHECK_OK(
            sw_recv(comm, &value, sizeof value, 0, 0, NULL, REQUEST(&request, SW_CALL_GROUPED)));
    job_barrier();
    if (rank == 0) {
        for (int i = 0; i < FLOOD; i++)
            CHECK_OK(sw_send(comm, &i, sizeof i, 1, 0, NULL));
        job_post(SENT);
        return;
    }
    job_await(SENT);
    CHECK_OK(sw_wait(&request));
    CHECK_EQ(value, 0);
    for (int i = 1; i < FLOOD; i++) {
        CHECK_OK(sw_recv(comm, &value, sizeof value, 0, 0, NULL, NULL));
        CHECK_EQ(value, i);
    }
}

/* The later rank's message is taken at once, long before it would itself suspect a deadlock. */
static void both_of_two_blocked_senders_go_on(sw_comm *comm, int rank)
{
    enum { SIZE = 5 << 20 };
    unsigned char *buffer = memory_new(SIZE, false, rank);

    job_sleep_ms(150 * rank);
    CHECK_OK(sw_send(comm, buffer, SIZE, !rank, 0, NULL));
    CHECK_OK(sw_barrier(comm, NULL));
    CHECK_OK(sw_recv(comm, buffer, SIZE, !rank, 0, NULL, NULL));
    CHECK(bytes_match(buffer, SIZE, !rank));
    memory_free(buffer, false);
}

static size_t size_in_group(int from, int to, int i)
{
    uint64_t state = seed_of(from, to, i);

    return random_below(&state, 40) ? random_below(&state, 500) : random_below(&state, 100 * KIB);
}

/* Each rank starts its calls in an order of its own. Only the order for each peer is shared. */
static void a_group_of_2000_calls_cannot_deadlock(sw_comm *comm, int rank)
{
    int n = job_size(), each = 1000 / n, started[2][JOB_MAX_RANKS] = { { 0 } };
    batch *b = batch_new(comm, SW_CALL_GROUPED);
    uint64_t state = rank;

    while (b->count < 2 * (size_t)each * n) {
        int sending = random_below(&state, 4) > 0, peer = (int)random_below(&state, n);
        int i = started[sending][peer]++;

        if (i < each && sending)
            batch_send(b, size_in_group(rank, peer, i), peer, 0, seed_of(rank, peer, i));
        else if (i < each)
            batch_recv(b, size_in_group(peer, rank, i), peer, 0, seed_of(peer, rank, i));
    }
    batch_check(b);
}

static void messages_to_self_have_any_size(sw_comm *comm, int rank)
{
    batch *b = batch_new(comm, 0);

    for (int i = 0; i < NUM_SIZES; i++) {
        batch_recv(b, sizes[i], rank, 1, i);
        batch_send(b, sizes[i], rank, 2, i + NUM_SIZES);
        batch_send(b, sizes[i], rank, 1, i);
        batch_recv(b, sizes[i], rank, 2, i + NUM_SIZES);
    }
    batch_check(b);
}

static void messages_arrive(sw_comm *comm, int rank)
{
    CASE(blocking_calls_carry_every_size_there_and_back);
    CASE(ranks_may_all_send_a_small_message_before_receiving);
    CASE(one_peer_and_tag_keep_their_order);
    CASE(other_tags_and_collectives_pass_a_waiting_message);
    CASE(any_source_names_the_sender_and_keeps_its_order);
    CASE(the_earlier_of_two_matching_receives_wins);
    CASE(a_flood_of_unexpected_messages_blocks_nothing);
    CASE(a_group_of_2000_calls_cannot_deadlock);
    CASE(messages_to_self_have_any_size);
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(messages_arrive, .ranks = 2);
    RUN_EVERYWHERE(messages_arrive, .ranks = 5, .hosts = "aabbb", .env = "SW_SLOT_SIZE=4K");
    RUN_EVERYWHERE(small_sends_go_on_when_the_last_receive_has_ended, .ranks = 2);
    RUN_EVERYWHERE(both_of_two_blocked_senders_go_on, .ranks = 2);
    RUN_EVERYWHERE(messages_to_self_have_any_size, .ranks = 1);
    if (layouts_are_usual())
        RUN_RANKS(messages_arrive, .ranks = 3, .env = "SW_SHM_COPY=read");
    return job_result();
}
