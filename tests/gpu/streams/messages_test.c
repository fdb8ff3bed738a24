/* Sends and receives on streams, alone and in groups. */
#include "fixture.h"

enum { MOST = 400, LARGE = 50000 /* more than a channel's slots hold, with SMALL */ };

typedef struct {
    int from, to;
    size_t size, offset; /* in both ranks' memory; the receiver's is shifted by `from` */
} message_spec;

/* The same on all ranks. */
static size_t draw_messages(uint64_t *state, int n, int count, size_t max_size, message_spec *specs)
{
    size_t used = 0;

    for (int i = 0; i < count; i++) {
        specs[i] =
            (message_spec){ (int)random_below(state, n), (int)random_below(state, n),
                            random_below(state, 8) ? max_size >> random_below(state, 8) : 0, used };
        used += (specs[i].size + n + 15) / 16 * 16;
    }
    return used;
}

/* Half the ranks start all their receives first, and the others their sends. */
static void start_messages(const fixture *r, const message_spec *specs, int count, size_t half,
                           int streams)
{
    static _Thread_local sw_request *requests[2 * MOST];
    int rank = r->self->rank, made = 0;

    for (int pass = 0; pass < 2; pass++)
        for (const message_spec *l = specs; l < specs + count; l++) {
            const sw_call_options *options = IN_GROUP(r->streams[made % streams], &requests[made]);
            int tag = (int)(l - specs), source = -1;

            if (pass == rank % 2 && l->from == rank) {
                CHECK_OK(
                    sw_send(r->self->comm, r->memory + l->offset, l->size, l->to, tag, options));
                made++;
            } else if (pass != rank % 2 && l->to == rank) {
                CHECK_OK(sw_recv(r->self->comm, r->memory + half + l->offset + l->from, l->size,
                                 l->from, tag, &source, options));
                CHECK_EQ(source, l->from);
                made++;
            }
        }
    CHECK_OK(sw_wait_all(requests, made));
}

static void check_messages(const fixture *r, uint64_t *state, int count, size_t max_size,
                           int replays)
{
    message_spec specs[MOST];
    size_t half = draw_messages(state, r->self->size, count, max_size, specs);
    unsigned char *expected = malloc(2 * half), *got = malloc(2 * half);
    CUgraphExec graph = NULL;

    CHECK(expected && got && 2 * half <= r->size);
    if (replays) {
        gpu_begin_capture(r->self);
        start_messages(r, specs, count, half, 1);
        graph = gpu_end_capture(r->self);
    }
    for (int turn = 0; turn < (replays ? replays : 1); turn++) {
        uint64_t seed = random_next(state);

        memset(expected, 0x5a, 2 * half);
        for (int i = 0; i < count; i++)
            if (specs[i].from == r->self->rank)
                bytes_fill(expected + specs[i].offset, specs[i].size, seed + i);
        gpu_write(r->self, r->memory, expected, 2 * half);
        for (int i = 0; i < count; i++)
            if (specs[i].to == r->self->rank)
                bytes_fill(expected + half + specs[i].offset + specs[i].from, specs[i].size,
                           seed + i);
        if (graph)
            CHECK_CU(cu.GraphLaunch(graph, r->self->stream));
        else
            start_messages(r, specs, count, half, FIXTURE_STREAMS);
        /* Each stream of a group waits for all of it. */
        gpu_read(r->self, got, r->memory, 2 * half);
        CHECK_OK(sw_comm_error(r->self->comm));
        CHECK(!memcmp(got, expected, 2 * half));
    }
    if (graph)
        CHECK_CU(cu.GraphExecDestroy(graph));
    free(expected);
    free(got);
}

static void groups_deliver_in_any_order(gpu_rank *self)
{
    fixture r = fixture_open(self, 2 * MIB);
    uint64_t state = seed_of(self->seed, self->size, 0);

    check_messages(&r, &state, 4 * self->size, 20000, 2);
    check_messages(&r, &state, 16, LARGE, 0);
    fixture_close(&r);
}

static void a_group_may_outgrow_a_kernels_parameter(gpu_rank *self)
{
    fixture r = fixture_open(self, MIB);
    uint64_t state = self->seed;

    check_messages(&r, &state, MOST, 200, 2);
    fixture_close(&r);
}

static void check_bytes(gpu_rank *self, const void *buffer, size_t size, uint64_t seed)
{
    unsigned char *got = memory_new(size, false, 0);

    gpu_read(self, got, buffer, size);
    CHECK_OK(sw_comm_error(self->comm));
    CHECK(bytes_match(got, size, seed));
    free(got);
}

static unsigned char *filled(gpu_rank *self, size_t size, uint64_t seed)
{
    unsigned char *bytes = memory_new(size, false, seed), *buffer = gpu_alloc(self, bytes, size);

    free(bytes);
    return buffer;
}

/* Rank 0's group needs what rank 2 sends only after rank 0's whole message has come round. */
static void a_message_can_come_round_to_its_own_group(gpu_rank *self)
{
    unsigned char *out = filled(self, LARGE, self->rank), *in = filled(self, LARGE, 9);
    int next = (self->rank + 1) % 3, previous = (self->rank + 2) % 3;
    sw_request *requests[2] = { NULL };

    job_barrier();
    if (self->rank == 0) {
        CHECK_OK(sw_recv(self->comm, in, LARGE, 2, 0, NULL, IN_GROUP(self->stream, requests)));
        CHECK_OK(sw_send(self->comm, out, LARGE, 1, 0, IN_GROUP(self->stream, requests + 1)));
        CHECK_OK(sw_wait_all(requests, 2));
    } else {
        CHECK_OK(sw_recv(self->comm, in, LARGE, previous, 0, NULL, ON_STREAM(self->stream)));
        CHECK_OK(sw_send(self->comm, in, LARGE, next, 0, ON_STREAM(self->stream)));
    }
    check_bytes(self, in, LARGE, 0);
}

/* Rank 0 groups them; rank 1 makes them one by one, in both orders. */
static void a_groups_messages_and_collectives_pass_each_other(gpu_rank *self)
{
    unsigned char *message = filled(self, LARGE, self->rank), *all = filled(self, LARGE, 5);
    sw_request *requests[2] = { NULL };

    job_barrier();
    for (int order = 0; order < 2; order++) {
        const sw_call_options *options =
            self->rank ? ON_STREAM(self->stream) : IN_GROUP(self->stream, requests);

        if (self->rank == 0)
            CHECK_OK(
                sw_send(self->comm, message, LARGE, 1, 0, IN_GROUP(self->stream, requests + 1)));
        if (self->rank == 1 && order == 0)
            CHECK_OK(sw_recv(self->comm, message, LARGE, 0, 0, NULL, options));
        CHECK_OK(sw_all_reduce(self->comm, all, all, LARGE, SW_U8, SW_MAX, options));
        if (self->rank == 1 && order == 1)
            CHECK_OK(sw_recv(self->comm, message, LARGE, 0, 0, NULL, options));
        CHECK_OK(sw_wait_all(requests, 2));
        check_bytes(self, message, LARGE, 0);
        check_bytes(self, all, LARGE, 5);
    }
}

int main(void)
{
    RUN_GPUS(groups_deliver_in_any_order, .ranks = 2, .env = STRIPED, .seeds = 2, .races = true);
    RUN_GPUS(groups_deliver_in_any_order, .ranks = 5, .env = SMALL, .seeds = 2);
    RUN_GPUS(groups_deliver_in_any_order, .ranks = 4, .hosts = "aabb", .env = STRIPED,
             .races = true);
    RUN_GPUS(groups_deliver_in_any_order, .ranks = 4, .env = STRIPED BRIDGED_PAIRS,
             .simulated = true, .races = true);
    RUN_GPUS(groups_deliver_in_any_order, .ranks = 3, .hosts = "aab", .env = SMALL ONE_CLIQUE,
             .simulated = true);
    /* More items than one block's first warp has threads. */
    RUN_GPUS(a_group_may_outgrow_a_kernels_parameter, .ranks = 18, .threads = true, .env = SMALL);
    RUN_GPUS(a_group_may_outgrow_a_kernels_parameter, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_message_can_come_round_to_its_own_group, .ranks = 3, .env = SMALL);
    RUN_GPUS(a_groups_messages_and_collectives_pass_each_other, .ranks = 2,
             .env = "SW_GPU_STAGING=512K SW_MAX_SMS=4");
    return job_result();
}
