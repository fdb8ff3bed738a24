/* What calls on registered buffers cost: messages with no staging, and calls with no kernel. */
#include "budget.h"

#include "perf/gpusim_counts.h"

#include <switchyard/nccl/nccl.h>

enum { B = 1 << 20, MOST_RANKS = 8 };

typedef struct {
    gpu_rank *self;
    char *in, *out;
    ncclComm_t nccl; /* or NULL for the native calls */
    uint64_t flags;
} world;

#define CHECK_NCCL(call) CHECK_EQ(call, ncclSuccess)

static void pass_round(const world *w)
{
    const gpu_rank *self = w->self;
    int next = (self->rank + 1) % self->size, previous = (self->rank + self->size - 1) % self->size;
    sw_request *requests[2];
    sw_call_options options = { sizeof options, requests,
                                .flags = SW_CALL_STREAM | SW_CALL_GROUPED | w->flags,
                                .stream = self->stream };

    if (w->nccl) {
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclSend(w->in, B, ncclChar, next, w->nccl, self->stream));
        CHECK_NCCL(ncclRecv(w->out, B, ncclChar, previous, w->nccl, self->stream));
        CHECK_NCCL(ncclGroupEnd());
        return;
    }
    CHECK_OK(sw_send(self->comm, w->in, B, next, 0, &options));
    options.request++;
    CHECK_OK(sw_recv(self->comm, w->out, B, previous, 0, NULL, &options));
    CHECK_OK(sw_wait_all(requests, 2));
}

static void all_gather(const world *w)
{
    sw_call_options options = { sizeof options, .flags = SW_CALL_STREAM | w->flags,
                                .stream = w->self->stream };

    if (w->nccl)
        CHECK_NCCL(ncclAllGather(w->in, w->out, B, ncclChar, w->nccl, w->self->stream));
    else
        CHECK_OK(sw_all_gather(w->self->comm, w->in, w->out, B, SW_U8, &options));
}

static void all_to_all(const world *w)
{
    sw_call_options options = { sizeof options, .flags = SW_CALL_STREAM | w->flags,
                                .stream = w->self->stream };

    if (w->nccl)
        CHECK_NCCL(ncclAlltoAll(w->in, w->out, B, ncclChar, w->nccl, w->self->stream));
    else
        CHECK_OK(sw_all_to_all(w->self->comm, w->in, w->out, B, SW_U8, &options));
}

/* The first time may set up what later calls use. */
static gpusim_counts count(const world *w, void (*call)(const world *w))
{
    gpusim_counts got;

    job_barrier();
    call(w);
    budget_begin(w->self);
    call(w);
    CHECK_CU(gpusim_count_end(&got));
    CHECK_OK(sw_comm_error(w->self->comm));
    return got;
}

static uint64_t total(const uint64_t by_width[GPUSIM_WIDTHS])
{
    uint64_t sum = 0;

    for (int width = 0; width < GPUSIM_WIDTHS; width++)
        sum += by_width[width];
    return sum;
}

static world open_world(gpu_rank *self, size_t size, int policy)
{
    world w = { self, gpu_alloc(self, NULL, size), gpu_alloc(self, NULL, size) };
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id = { 0 }, ids[MOST_RANKS];
    sw_registration *registration;
    void *handle;

    if (!self->argument) {
        CHECK_OK(sw_comm_register(self->comm, w.in, size, &registration));
        return w;
    }
    if (self->rank == 0)
        CHECK_NCCL(ncclGetUniqueId(&id));
    job_all_gather(&id, ids, sizeof id);
    config.CTAPolicy = policy;
    CHECK_NCCL(ncclCommInitRankConfig(&w.nccl, self->size, ids[0], self->rank, &config));
    CHECK_NCCL(ncclCommRegister(w.nccl, w.in, size, &handle));
    return w;
}

/* The receiver reads the sender's buffer and writes its own. What else moves is under 2% of that.
 */
static void a_message_is_copied_once(gpu_rank *self)
{
    world w = open_world(self, B, NCCL_CTA_POLICY_DEFAULT);
    gpusim_counts got = count(&w, pass_round);

    CHECK_EQ(got.launches, 1);
    CHECK_EQ(got.read[GPUSIM_PEER][GPUSIM_BY_16], B);
    CHECK(got.written[GPUSIM_LOCAL][GPUSIM_BY_16] >= B);
    CHECK(got.memory < 2 * B + B / 50);
    CHECK(got.sent < B + B / 50 && got.received < B + B / 50);
    if (w.nccl)
        CHECK_NCCL(ncclCommDestroy(w.nccl));
}

/* So many blocks come from peers, and so many are the rank's own. */
static void check_copies(gpusim_counts got, uint64_t remote, uint64_t own)
{
    CHECK_EQ(got.launches, 0);
    CHECK_EQ(total(got.read[GPUSIM_PEER]), remote * B);
    CHECK_EQ(total(got.written[GPUSIM_PEER]), 0);
    CHECK_EQ(total(got.read[GPUSIM_LOCAL]), own * B);
    CHECK_EQ(total(got.written[GPUSIM_LOCAL]), (remote + own) * B);
    CHECK_EQ(got.received, remote * B);
    CHECK_EQ(got.sent, remote * B);
}

static void copy_engines_launch_nothing(gpu_rank *self)
{
    uint64_t n = (uint64_t)self->size;
    bool by_variable = getenv("NCCL_CTA_POLICY") != NULL;
    world w = open_world(self, n * B, by_variable ? NCCL_CTA_POLICY_DEFAULT : NCCL_CTA_POLICY_ZERO);

    w.flags = SW_CALL_COPY_ENGINES;
    gpusim_counts gathered = count(&w, all_gather);
    check_copies(gathered, n - 1, 1);
    /* Four as for any call, one to see that the memory has not been freed, and in the NCCL library
     * one for the buffer's kind. Then a batch of flags before each of the n copies, one after them,
     * and one that ends the group. */
    CHECK(gathered.driver_calls <= 5 + (w.nccl != NULL) + 2 * n + 2);
    check_copies(count(&w, all_to_all), n - 1, 1);
    check_copies(count(&w, pass_round), 1, 0);
    if (w.nccl)
        CHECK_NCCL(ncclCommDestroy(w.nccl));
}

int main(void)
{
    RUN_GPUS(a_message_is_copied_once, .ranks = 8, .env = TWO_STRIPES);
    RUN_GPUS(a_message_is_copied_once, .ranks = 2, .env = TWO_STRIPES, .argument = "nccl");
    RUN_GPUS(copy_engines_launch_nothing, .ranks = 8, .env = TWO_STRIPES);
    RUN_GPUS(copy_engines_launch_nothing, .ranks = 2, .env = TWO_STRIPES, .argument = "nccl");
    RUN_GPUS(copy_engines_launch_nothing, .ranks = 2, .env = TWO_STRIPES "NCCL_CTA_POLICY=ZERO",
             .argument = "nccl");
    return job_result();
}
