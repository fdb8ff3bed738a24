/* The budgets of the executor's kernels, for n ranks and blocks of B bytes. Data passes through
 * slots: the sender writes it there, and the receiver reads it. */
#include "budget.h"

/* On 3 ranks, a channel then has two slots of 4 KiB. */
#define FOUR_CHUNKS "SW_GPU_STAGING=256K SW_MAX_SMS=2"

enum { B = 32 << 10, LABEL = 16 };
/* For each step on a channel, one thread reads where the channel stands, and notes that it has
 * moved on. It does so again when a batch has come in between. */
enum { CHANNEL_END = 48, END_VISITS = 8 };

/* Add the protocol for so many slots filled, and as many emptied. A slot has a label, a flag when
 * it is full, and another when it is free again. */
static budget with_slots(budget payload, uint64_t slots)
{
    payload.peer_protocol = slots * (LABEL + 2 * FLAG);
    payload.local_protocol = payload.descriptors = slots * END_VISITS * CHANNEL_END;
    payload.launches = 1;
    payload.queries += 2;
    return payload;
}

/* All that is sent goes straight to its rank, in one trip. */
static void one_hop(gpu_rank *self)
{
    uint64_t n = (uint64_t)self->size, others = (n - 1) * B, slots = STRIPES * (n - 1);
    char *in = gpu_alloc(self, NULL, n * B), *out = gpu_alloc(self, NULL, n * B);

    /* The input is read once for all peers, and once for the rank's own output. */
    budget_begin(self);
    CHECK_OK(sw_all_gather(self->comm, in, out, B, SW_U8, ON_STREAM(self)));
    budget_check(
        self, "all-gather",
        with_slots((budget){ 2 * B + others, n * B, .peer_written = others, .trips = 1 }, slots));

    budget_begin(self);
    CHECK_OK(sw_reduce_scatter(self->comm, in, out, B / 2, SW_BF16, SW_SUM, ON_STREAM(self)));
    budget_check(
        self, "reduce-scatter",
        with_slots((budget){ n * B + others, B, .peer_written = others, .trips = 1 }, slots));

    budget_begin(self);
    CHECK_OK(sw_all_to_all(self->comm, in, out, B, SW_U8, ON_STREAM(self)));
    budget_check(
        self, "all-to-all",
        with_slots((budget){ n * B + others, n * B, .peer_written = others, .trips = 1 }, slots));
}

/* One read of a slot serves both the output and the next rank. */
static void ring_all_gather(gpu_rank *self)
{
    uint64_t n = (uint64_t)self->size, others = (n - 1) * B;
    char *in = gpu_alloc(self, NULL, B), *out = gpu_alloc(self, NULL, n * B);

    budget_begin(self);
    CHECK_OK(sw_all_gather(self->comm, in, out, B, SW_U8, ON_STREAM(self)));
    budget_check(
        self, "ring all-gather",
        with_slots((budget){ 2 * B + others, n * B, .peer_written = others, .trips = n - 1 },
                   STRIPES * (n - 1)));
}

/* A channel's two slots are filled at once. Each later pair waits for the trip that frees them. */
static void send_and_receive(gpu_rank *self)
{
    uint64_t chunks = *(const uint64_t *)self->argument; /* of each stripe */
    char *in = gpu_alloc(self, NULL, B), *out = gpu_alloc(self, NULL, B);
    sw_call_options options = *ON_STREAM(self);
    sw_request *requests[2];

    options.flags |= SW_CALL_GROUPED;
    budget_begin(self);
    options.request = &requests[0];
    CHECK_OK(sw_send(self->comm, in, B, (self->rank + 1) % self->size, 0, &options));
    options.request = &requests[1];
    CHECK_OK(
        sw_recv(self->comm, out, B, (self->rank + self->size - 1) % self->size, 0, NULL, &options));
    CHECK_OK(sw_wait_all(requests, 2));
    budget_check(
        self, "send and receive",
        with_slots((budget){ 2 * B, B, .peer_written = B, .trips = (chunks + 1) / 2 * 2 - 1 },
                   STRIPES * chunks));
}

int main(void)
{
    RUN_GPUS(one_hop, .ranks = 4, .env = TWO_STRIPES "SW_ALGO=oneshot", .seeds = 2);
    RUN_GPUS(ring_all_gather, .ranks = 4, .env = TWO_STRIPES "SW_ALGO=ring");
    RUN_GPUS(send_and_receive, .ranks = 3, .env = TWO_STRIPES, .argument = &(uint64_t){ 1 });
    RUN_GPUS(send_and_receive, .ranks = 3, .env = FOUR_CHUNKS, .argument = &(uint64_t){ 4 },
             .seeds = 2);
    return job_result();
}
