/* The copies of traffic that passes through host memory. */
#include "budget.h"
#include "perf/gpusim_counts.h"

enum { B = 128 << 10, LABEL = 16, CHANNEL_STEP = 8 * 48, WORK_REQUEST = 64 };

typedef struct {
    uint64_t local_read, local_written, host_read, host_written;
} traffic;

static traffic count_end(gpu_rank *self)
{
    gpusim_counts got;
    traffic sum = { 0 };

    CHECK_CU(gpusim_count_end(&got));
    CHECK_OK(sw_comm_error(self->comm));
    for (int width = 0; width < GPUSIM_WIDTHS; width++) {
        sum.local_read += got.read[GPUSIM_LOCAL][width];
        sum.local_written += got.written[GPUSIM_LOCAL][width];
        sum.host_read += got.read[GPUSIM_HOST][width];
        sum.host_written += got.written[GPUSIM_HOST][width];
    }
    return sum;
}

static void check_near(uint64_t count, uint64_t payload, uint64_t protocol)
{
    if (count < payload || count > payload + protocol)
        FAIL("%" PRIu64 " bytes; the budget is %" PRIu64 " to %" PRIu64, count, payload,
             payload + protocol);
}

/* One copy out of the sender's buffer, and one into the receiver's. Each stripe fills one slot, and
 * writes to the host only its label and a flag. So there is no work request for the CPU. */
static void a_message_takes_two_copies_and_no_cpu(gpu_rank *self)
{
    uint64_t sent = self->rank == 0 ? B : 0, received = B - sent,
             labels = (uint64_t)STRIPES * LABEL;
    char *buffer = gpu_alloc(self, NULL, B);

    budget_begin(self);
    if (sent)
        CHECK_OK(sw_send(self->comm, buffer, B, 1, 0, ON_STREAM(self)));
    else
        CHECK_OK(sw_recv(self->comm, buffer, B, 0, 0, NULL, ON_STREAM(self)));
    traffic got = count_end(self);
    check_near(got.local_read, sent, (uint64_t)STRIPES * CHANNEL_STEP);
    CHECK_EQ(got.host_written, sent + (sent ? labels : 0) + (uint64_t)STRIPES * FLAG);
    check_near(got.host_read, received, labels);
    check_near(got.local_written, received, (uint64_t)STRIPES * CHANNEL_STEP);
}

/* The CPU passes on one work request, and bounce buffers would take four. */
static void a_put_takes_two_copies(gpu_rank *self)
{
    char *source = gpu_alloc(self, NULL, B);
    sw_window *window = budget_window(self, B);

    budget_begin(self);
    if (self->rank == 0)
        CHECK_OK(sw_put_signal_on_stream(window, 1, 0, source, B, 0, self->stream));
    else
        CHECK_OK(sw_signal_wait_on_stream(window, 0, 0, 1, self->stream));
    traffic got = count_end(self);
    check_near(got.host_written, self->rank ? 0 : B, WORK_REQUEST);
    check_near(got.local_written, self->rank ? B : 0, WORK_REQUEST);
}

/* Two domains of two nodes of two GPUs. Each rank has a quarter of its domain's sum, and swaps half
 * of that twice with the other domain. A hierarchy of nodes would send twice as much. */
static void a_domain_sums_before_the_network(gpu_rank *self)
{
    char *buffer = gpu_alloc(self, NULL, B);

    budget_begin(self);
    CHECK_OK(sw_all_reduce(self->comm, buffer, buffer, B / 4, SW_F32, SW_SUM, ON_STREAM(self)));
    check_near(count_end(self).host_written, B / 4, B / 32);
}

int main(void)
{
    RUN_GPUS(a_message_takes_two_copies_and_no_cpu, .ranks = 2, .env = TWO_STRIPES NO_PEERS);
    RUN_GPUS(a_put_takes_two_copies, .ranks = 2, .env = TWO_STRIPES NO_PEERS);
    RUN_GPUS(a_domain_sums_before_the_network, .ranks = 8, .hosts = "aabbccdd",
             .env = TWO_STRIPES "GPUSIM_CLIQUES=aaaab");
    return job_result();
}
