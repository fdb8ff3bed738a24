/* Ranks whose calls do not fit together get an error that shows the difference, and no rank takes
 * wrong data for a result or writes past a buffer. */
#include "layouts.h"
#include "trial.h"

enum { ARENA = 4 << 20, FILL = 0x5a };

typedef struct {
    call calls[2];        /* by rank, without buffers */
    const char *parts[2]; /* of the message */
} mismatch;

static const size_t even[] = { 50, 50 }, uneven[] = { 50, 47 }, swapped[] = { 47, 50 };

#define SUM(elements, element_type)                         \
    {                                                       \
        ALL_REDUCE, .count = elements, .type = element_type \
    }

static const mismatch mismatches[] = {
    { { SUM(100, SW_F32), SUM(98, SW_F32) }, { "100", "98" } },
    { { SUM(300000, SW_F32), SUM(299999, SW_F32) }, { "300000", "299999" } },
    { { SUM(0, SW_F32), SUM(77, SW_F32) }, { "count", "77" } },
    { { SUM(100, SW_F32), SUM(100, SW_I32) }, { "type", "all_reduce" } },
    { { SUM(100, SW_I8), { ALL_REDUCE, .count = 100, .op = SW_MAX } }, { "sum", "max" } },
    { { SUM(100, SW_I8), { ALL_GATHER, .count = 100 } }, { "all_reduce", "all_gather" } },
    { { SUM(100, SW_I8), { BARRIER } }, { "all_reduce", "barrier" } },
    { { { BROADCAST, .count = 9, .root = 0 }, { BROADCAST, .count = 9, .root = 1 } },
      { "root", "broadcast" } },
    { { { ALL_GATHER_V, .counts = uneven }, { ALL_GATHER_V, .counts = swapped } },
      { "all_gather", "" } },
    { { { ALL_TO_ALL_V, .counts = even, .recv_counts = uneven },
        { ALL_TO_ALL_V, .counts = even, .recv_counts = even } },
      { "all_to_all", "47" } },
};

/* An upper bound on the bytes that the call may write. */
static size_t recv_size_of(const call *c)
{
    const size_t *counts = c->recv_counts ? c->recv_counts : c->counts;
    size_t count = c->kind == ALL_GATHER ? 2 * c->count : c->count;

    return (counts ? counts[0] + counts[1] : count) * sw_type_size(c->type);
}

/* A rank that only sends cannot know, so its next call is given the chance to find out. */
static void check_mismatch(const mismatch *m, unsigned char *send, unsigned char *recv)
{
    sw_comm *comm = ranks_new_comm(NULL);
    call c = m->calls[job_rank()];
    char mine[512] = "", all[2][sizeof mine];

    c.send = send;
    c.recv = memset(recv, FILL, ARENA);
    job_barrier();
    sw_status status = call_start(comm, &c, NULL);
    if (status == SW_OK && (c.kind == BROADCAST || c.recv_counts == even))
        status = sw_barrier(comm, NULL);
    if (status != SW_ERR_USAGE && status != SW_ERR_REMOTE)
        FAIL("%s, expecting \"%s\": %s", call_name(c.kind), m->parts[0], sw_status_name(status));
    if (status == SW_ERR_USAGE)
        snprintf(mine, sizeof mine, "%s", sw_last_error());
    CHECK_STATUS(sw_comm_error(comm), status);
    sw_comm_destroy(comm);
    CHECK(bytes_all(recv + recv_size_of(&c), ARENA - recv_size_of(&c), FILL));

    job_all_gather(mine, all, sizeof mine);
    for (int i = 0; i < 2; i++)
        CHECK_CONTAINS(all[0][0] ? all[0] : all[1], m->parts[i]);
}

static void collectives_that_differ_are_reported(sw_comm *comm, int rank)
{
    unsigned char *send = memory_new(ARENA, rank, 0), *recv = memory_new(ARENA, false, 0);

    (void)comm;
    for (size_t i = 0; i < sizeof mismatches / sizeof *mismatches; i++)
        check_mismatch(&mismatches[i], send, recv);
    memory_free(send, rank);
    free(recv);
}

static void check_wrong_size(int from, size_t sent, size_t wanted)
{
    sw_comm *comm = ranks_new_comm(NULL);
    unsigned char *send = memory_new(MIB, false, 0), *recv = memory_new(MIB, false, 1);
    sw_request *request = NULL;
    char number[24];

    job_barrier();
    if (job_rank() == from)
        CHECK_OK(sw_send(comm, send, sent, 1, 0, REQUEST(&request, 0)));
    if (job_rank() == 1) {
        snprintf(number, sizeof number, "%zu", sent);
        CHECK_FAILS(sw_recv(comm, recv, wanted, from, 0, NULL, NULL), SW_ERR_USAGE, number);
        snprintf(number, sizeof number, "%zu", wanted);
        CHECK_FAILS(sw_comm_error(comm), SW_ERR_USAGE, number);
    }
    sw_comm_destroy(comm);
    sw_wait(&request);
    CHECK(bytes_match(recv, MIB, 1));
    free(send);
    free(recv);
}

static void a_message_of_another_size_writes_nothing(sw_comm *comm, int rank)
{
    (void)comm, (void)rank;
    for (int from = 0; from < 2; from++) {
        check_wrong_size(from, 100, 98);
        check_wrong_size(from, 98, 500000);
        check_wrong_size(from, 500000, 499999);
    }
}

static void ranks_that_each_await_the_other_as_root_time_out(sw_comm *comm, int rank)
{
    sw_comm_options options = { .size = sizeof options, .timeout_ms = 300 };
    char byte = FILL;

    comm = ranks_new_comm(&options);
    CHECK(sw_broadcast(comm, NULL, &byte, 1, SW_U8, 1 - rank, NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "broadcast");
    CHECK_EQ(byte, FILL);
    job_barrier();
    CHECK_OK(sw_comm_abort(comm));
}

int main(void)
{
    RUN_EVERYWHERE(collectives_that_differ_are_reported, .ranks = 2, .no_comm = true);
    RUN_EVERYWHERE(a_message_of_another_size_writes_nothing, .ranks = 2, .no_comm = true);
    RUN_RANKS(ranks_that_each_await_the_other_as_root_time_out, .ranks = 2, .no_comm = true);
    return job_result();
}
