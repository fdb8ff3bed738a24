/* Bad input gets an error that names the cause. Nothing is written or sent, so the communicator
 * goes on working, also when only one rank made the mistake. */
#include "layouts.h"
#include "trial.h"

enum { RANKS = 3, COUNT = 8, ROOT = 1, FILL = 0x5a };

static const size_t counts[RANKS] = { COUNT, COUNT, COUNT };
static float memory[3][RANKS * COUNT];

static call good_call(call_kind kind)
{
    return (call){ kind,  memory[0], memory[2],
                   COUNT, SW_F32,    SW_SUM,
                   ROOT,  counts,    .recv_counts = counts };
}

static void check_refused(sw_comm *comm, call c, const char *cause)
{
    sw_request *request = (sw_request *)&c;
    const sw_call_options *ways[] = { NULL, REQUEST(NULL, SW_CALL_CHECK_ONLY),
                                      REQUEST(&request, 0) };

    memset(memory, FILL, sizeof memory);
    for (int i = 0; i < 3; i++) {
        sw_status status = call_start(comm, &c, ways[i]);

        if (status != SW_ERR_ARGUMENT || !strstr(sw_last_error(), cause))
            FAIL("%s with bad \"%s\": %s: %s", call_name(c.kind), cause, sw_status_name(status),
                 sw_last_error());
    }
    CHECK(!request);
    CHECK(bytes_all(memory, sizeof memory, FILL));
}

/* The good call of this kind, changed by the statements that follow, is refused. */
#define REFUSED(cause, ...)            \
    do {                               \
        call c = good_call(kind);      \
        __VA_ARGS__;                   \
        check_refused(comm, c, cause); \
    } while (0)

static void refuse_bad_buffers(sw_comm *comm, call_kind kind)
{
    REFUSED("send", c.send = NULL);
    REFUSED("recv", c.recv = NULL);
    REFUSED("overlap", c.recv = &memory[0][1]);
    REFUSED("overlap", c.send = (char *)memory[2] - 1);
    /* In place, the root's block is block 1. */
    if (kind == REDUCE_SCATTER || kind == ALL_GATHER || kind == GATHER || kind == SCATTER)
        REFUSED("overlap", c.recv = memory[0]);
}

static void refuse_bad_counts(sw_comm *comm, call_kind kind)
{
    const size_t huge[RANKS] = { COUNT, SIZE_MAX / 4 + 2, COUNT };
    const size_t wrapping[RANKS] = { SIZE_MAX - 1, COUNT, 2 };

    REFUSED("overflow", c.count = SIZE_MAX / 4 + 2, c.counts = c.recv_counts = huge);
    REFUSED("overflow", c.count = SIZE_MAX, c.counts = c.recv_counts = wrapping, c.type = SW_U8);
    if (call_is_uneven(kind))
        REFUSED("counts", c.counts = NULL);
    else if (kind != ALL_REDUCE && kind != REDUCE && kind != BROADCAST)
        REFUSED("overflow", c.count = SIZE_MAX / RANKS + 1, c.type = SW_U8);
}

static void refuse_bad_operators(sw_comm *comm, call_kind kind)
{
    REFUSED("operator", c.op = (sw_op)NUM_OPS);
    REFUSED("operator", c.op = (sw_op)-1);
    REFUSED("integer", c.op = SW_BXOR);
    REFUSED("scalar", c.op = SW_PREMUL_SUM);
}

static void refuse_bad_blocks(sw_comm *comm, call_kind kind)
{
    const size_t overlapping[RANKS] = { 2 * COUNT, 0, COUNT - 1 }, far[RANKS] = { 0, SIZE_MAX, 99 };
    const size_t reversed[RANKS] = { 2 * COUNT, COUNT, 0 }, fewer[RANKS] = { COUNT, 1, COUNT };

    REFUSED("counts", c.recv_counts = NULL);
    REFUSED("overlap", c.recv_offsets = overlapping);
    REFUSED("overflow", c.send_offsets = far);
    REFUSED("overflow", c.recv_offsets = far);
    REFUSED("place", c.recv = memory[0], c.recv_offsets = reversed);
    REFUSED("counts", c.recv_counts = fewer);
}

static void bad_collectives_are_refused(sw_comm *comm, int rank)
{
    for (call_kind kind = 0; kind < BARRIER && rank == ROOT; kind++) {
        check_refused(NULL, good_call(kind), "comm");
        REFUSED("type", c.type = (sw_type)NUM_TYPES);
        REFUSED("type", c.type = (sw_type)-1);
        refuse_bad_buffers(comm, kind);
        refuse_bad_counts(comm, kind);
        if (call_reduces(kind))
            refuse_bad_operators(comm, kind);
        if (kind == ALL_TO_ALL_V)
            refuse_bad_blocks(comm, kind);
        if (call_has_root(kind)) {
            REFUSED("root", c.root = RANKS);
            REFUSED("root", c.root = -1);
        }
    }
    check_refused(NULL, good_call(BARRIER), "comm");
    check_usable(comm);
}

static void check_only_starts_nothing(sw_comm *comm, int rank)
{
    sw_request *request = NULL;
    const sw_call_options *check_only = REQUEST(&request, SW_CALL_CHECK_ONLY);

    memset(memory, FILL, sizeof memory);
    for (call_kind kind = 0; kind < NUM_KINDS && rank == ROOT; kind++) {
        call c = good_call(kind);
        CHECK_OK(call_start(comm, &c, check_only));
    }
    CHECK_OK(sw_send(comm, memory, 4, rank, 0, check_only));
    CHECK_OK(sw_recv(comm, memory, 4, rank, 0, NULL, check_only));
    CHECK(!request && bytes_all(memory, sizeof memory, FILL));
    check_usable(comm);
}

static void bad_messages_are_refused(sw_comm *comm, int rank)
{
    int value = rank, source = 77, done;

    CHECK_FAILS(sw_send(NULL, &value, 4, 0, 0, NULL), SW_ERR_ARGUMENT, "comm");
    CHECK_FAILS(sw_send(comm, NULL, 4, 0, 0, NULL), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_send(comm, &value, 4, RANKS, 0, NULL), SW_ERR_ARGUMENT, "peer");
    CHECK_FAILS(sw_send(comm, &value, 4, SW_ANY_SOURCE, 0, NULL), SW_ERR_ARGUMENT, "peer");
    CHECK_FAILS(sw_send(comm, &value, 4, 0, -1, NULL), SW_ERR_ARGUMENT, "tag");
    CHECK_FAILS(sw_send(comm, &value, SIZE_MAX, 0, 0, NULL), SW_ERR_ARGUMENT, "overflow");
    CHECK_FAILS(sw_recv(comm, NULL, 4, 0, 0, &source, NULL), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_recv(comm, &value, 4, -2, 0, &source, NULL), SW_ERR_ARGUMENT, "peer");
    CHECK_FAILS(sw_recv(comm, &value, 4, 0, -1, &source, NULL), SW_ERR_ARGUMENT, "tag");
    CHECK_FAILS(sw_wait(NULL), SW_ERR_ARGUMENT, "request");
    CHECK_FAILS(sw_wait_all(NULL, 1), SW_ERR_ARGUMENT, "request");
    CHECK_FAILS(sw_test(NULL, &done), SW_ERR_ARGUMENT, "request");
    CHECK_FAILS(sw_test(&(sw_request *){ NULL }, NULL), SW_ERR_ARGUMENT, "done");
    CHECK(value == rank && source == 77);

    CHECK_OK(sw_send(comm, &value, 4, (rank + 1) % RANKS, 0, NULL));
    CHECK_OK(sw_recv(comm, &value, 4, SW_ANY_SOURCE, 0, &source, NULL));
    CHECK(value == source && source == (rank + RANKS - 1) % RANKS);
}

static void structs_may_be_older_or_newer(sw_comm *comm, int rank)
{
    struct {
        sw_call_options known;
        uint64_t newer;
    } options = { { .size = sizeof options } };
    sw_comm_stats stats = { .size = offsetof(sw_comm_stats, staged_bytes), .staged_bytes = 77 };

    (void)rank;
    CHECK_OK(sw_barrier(comm, &options.known));
    options.newer = 1;
    CHECK_FAILS(sw_barrier(comm, &options.known), SW_ERR_UNSUPPORTED, "newer");
    CHECK_OK(sw_barrier(comm, &(sw_call_options){ .size = sizeof(size_t), .flags = 64 }));
    CHECK_FAILS(sw_barrier(comm, &(sw_call_options){ 0 }), SW_ERR_ARGUMENT, "size");
    CHECK(sw_barrier(comm, REQUEST(NULL, 64)) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "flags");

    CHECK_OK(sw_comm_get_stats(comm, &stats));
    CHECK(stats.staging_limit > 0 && stats.staged_bytes == 77);
    CHECK_FAILS(sw_comm_get_stats(comm, &(sw_comm_stats){ 0 }), SW_ERR_ARGUMENT, "size");
    CHECK_FAILS(sw_comm_get_stats(comm, NULL), SW_ERR_ARGUMENT, "stats");
}

static void bad_handles_are_refused(sw_comm *comm, int rank)
{
    sw_comm *child = comm;

    (void)rank;
    CHECK(sw_comm_rank(NULL) == -1 && sw_comm_size(NULL) == -1 && !sw_comm_transport(NULL, 0));
    CHECK(!sw_comm_transport(comm, -1) && !sw_comm_transport(comm, RANKS));
    CHECK_FAILS(sw_comm_error(NULL), SW_ERR_ARGUMENT, "comm");
    CHECK_OK(sw_comm_destroy(NULL));
    CHECK_OK(sw_comm_abort(NULL));
    CHECK_FAILS(sw_comm_split(NULL, 0, 0, &child, NULL), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_comm_split(comm, 0, 0, NULL, NULL), SW_ERR_ARGUMENT, "child");
    CHECK_FAILS(sw_comm_split(comm, -2, 0, &child, NULL), SW_ERR_ARGUMENT, "color");
    CHECK(!child);
    check_usable(comm);
}

static void bad_allocations_are_refused(sw_comm *comm, int rank)
{
    void *pointer = NULL;

    (void)comm, (void)rank;
    CHECK_FAILS(sw_mem_alloc(NULL, 1), SW_ERR_ARGUMENT, "pointer");
    CHECK(sw_mem_alloc(&pointer, SIZE_MAX) != SW_OK && !pointer);
    CHECK(sw_mem_alloc(&pointer, (size_t)1 << 60) != SW_OK && !pointer);
    CHECK_FAILS(sw_mem_free(memory), SW_ERR_ARGUMENT, "sw_mem_alloc");
    CHECK_OK(sw_mem_alloc(&pointer, 10000));
    CHECK_FAILS(sw_mem_free((char *)pointer + 4096), SW_ERR_ARGUMENT, "sw_mem_alloc");
    CHECK_OK(sw_mem_free(pointer));
    CHECK_FAILS(sw_mem_free(pointer), SW_ERR_ARGUMENT, "sw_mem_alloc");
}

static void bad_calls_leave_the_communicator_usable(sw_comm *comm, int rank)
{
    CASE(bad_collectives_are_refused);
    CASE(check_only_starts_nothing);
    CASE(bad_messages_are_refused);
    CASE(structs_may_be_older_or_newer);
    CASE(bad_handles_are_refused);
    CASE(bad_allocations_are_refused);
}

static void refuse_malformed_settings(const sw_unique_id *id)
{
    static const char *const settings[][2] = {
        { "SW_ALGO", "fastest" },   { "SW_TIMEOUT", "soon" },   { "SW_TRANSPORTS", "shm,pigeon" },
        { "SW_SLOT_SIZE", "5K" },   { "SW_REPRODUCIBLE", "2" }, { "SW_SHM_COPY", "teleport" },
        { "NCCL_COMM_ID", "::::" },
    };
    sw_comm *comm;

    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        setenv(settings[i][0], settings[i][1], 1);
        CHECK_FAILS(sw_comm_init(&comm, id, 0, 1, NULL), SW_ERR_ARGUMENT, settings[i][0]);
        CHECK_CONTAINS(sw_last_error(), settings[i][1]);
        unsetenv(settings[i][0]);
    }
    job_setenv("SW_REPRODUCIBLE=1 SW_ALGO=ring");
    CHECK_FAILS(sw_comm_init(&comm, id, 0, 1, NULL), SW_ERR_ARGUMENT, "ring");
}

static void a_bad_init_leaves_the_id_usable(sw_comm *comm, int rank)
{
    sw_comm_options options = { .size = sizeof options, .algorithm = "fastest" };
    sw_unique_id id = ranks_new_id(), blank = { { 0 } };

    CHECK_FAILS(sw_unique_id_create(NULL), SW_ERR_ARGUMENT, "id");
    CHECK_FAILS(sw_comm_init(NULL, &id, 0, 1, NULL), SW_ERR_ARGUMENT, "comm");
    CHECK_FAILS(sw_comm_init(&comm, NULL, 0, 1, NULL), SW_ERR_ARGUMENT, "id");
    CHECK_FAILS(sw_comm_init(&comm, &blank, 0, 2, NULL), SW_ERR_ARGUMENT, "id");
    CHECK_FAILS(sw_comm_init(&comm, &id, 1, 1, NULL), SW_ERR_ARGUMENT, "rank");
    CHECK_FAILS(sw_comm_init(&comm, &id, -1, 1, NULL), SW_ERR_ARGUMENT, "rank");
    CHECK_FAILS(sw_comm_init(&comm, &id, 0, 0, NULL), SW_ERR_ARGUMENT, "size");
    CHECK_FAILS(sw_comm_init(&comm, &id, 0, SW_MAX_RANKS + 1, NULL), SW_ERR_ARGUMENT, "65536");
    CHECK_FAILS(sw_comm_init(&comm, &id, 0, 1, &options), SW_ERR_ARGUMENT, "fastest");
    CHECK_FAILS(sw_comm_init_from_env(NULL, NULL), SW_ERR_ARGUMENT, "comm");
    CHECK_FAILS(sw_comm_init_from_callback(&comm, 0, 1, NULL, NULL, NULL), SW_ERR_ARGUMENT, "NULL");
    refuse_malformed_settings(&id);

    setenv("SW_ALGO", " TwoShot ", 1);
    setenv("SW_SLOT_SIZE", "64 KiB", 1);
    CHECK_OK(sw_comm_init(&comm, &id, rank, 1, NULL));
    check_usable(comm);
    CHECK_OK(sw_comm_destroy(comm));
}

static void the_library_describes_itself(void)
{
    static const size_t widths[NUM_TYPES + 1] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1, 2, 0 };

    CHECK_EQ(sw_version(), SW_VERSION);
    CHECK(!*sw_last_error());
    CHECK_CONTAINS(sw_status_name(SW_ERR_ARGUMENT), "argument");
    CHECK_CONTAINS(sw_status_name((sw_status)-1), "unknown");
    for (int type = 0; type <= NUM_TYPES; type++)
        CHECK_EQ(sw_type_size((sw_type)type), widths[type]);
}

int main(void)
{
    RUN(the_library_describes_itself);
    RUN_RANKS(bad_calls_leave_the_communicator_usable, .ranks = RANKS, .hosts = "aab");
    RUN_RANKS(a_bad_init_leaves_the_id_usable, .ranks = 1, .no_comm = true);
    return job_result();
}
