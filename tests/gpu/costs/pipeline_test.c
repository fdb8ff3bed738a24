/* A pipeline, whose ranks never make a call together, moves a message in as few chunks as on the
 * large slots. */
#include "budget.h"

#include "perf/gpusim_counts.h"

/* With 5 ranks, a stripe has 3 channels of 2 slots from each peer, and 8 slots of scratch. So 16
 * stripes fit in 32 MiB with slots of 64 KiB. */
#define SHAPE "SW_GPU_STAGING=32M SW_MAX_SMS=16 SW_GPU_GROW_WAIT=50s"
enum { SIZE = 4 << 20, CHUNKS = SIZE / (64 << 10), STAGES = 4, HEADER = 16 };

static void pass_on(gpu_rank *self, char *buffer)
{
    if (self->rank > 0 && self->rank < STAGES)
        CHECK_OK(sw_recv(self->comm, buffer, SIZE, self->rank - 1, 0, NULL, ON_STREAM(self)));
    if (self->rank + 1 < STAGES)
        CHECK_OK(sw_send(self->comm, buffer, SIZE, self->rank + 1, 0, ON_STREAM(self)));
}

static gpusim_counts count(gpu_rank *self, char *buffer)
{
    gpusim_counts got;

    pass_on(self, buffer);
    budget_begin(self);
    pass_on(self, buffer);
    CHECK_CU(gpusim_count_end(&got));
    CHECK_OK(sw_comm_error(self->comm));
    return got;
}

/* All that the last stage writes to a peer is a flag for each chunk. */
static uint64_t chunks_in(gpusim_counts got)
{
    return got.written[GPUSIM_PEER][GPUSIM_BY_8] / FLAG;
}

static void a_pipeline_needs_no_reserving(gpu_rank *self)
{
    char *buffer = gpu_alloc(self, NULL, SIZE);
    bool sends = self->rank + 1 < STAGES, receives = self->rank > 0 && self->rank < STAGES;
    size_t before, after, total;

    CHECK_CU(cu.MemGetInfo(&before, &total));
    gpusim_counts on_demand = count(self, buffer);
    CHECK_CU(cu.MemGetInfo(&after, &total));
    CHECK_EQ(before - after, sends ? 16 * 2 * (64 << 10) : 0);
    CHECK_EQ(on_demand.launches, sends + receives);
    CHECK_EQ(on_demand.written[GPUSIM_PEER][GPUSIM_BY_16], sends ? CHUNKS * HEADER : 0);
    CHECK_EQ(on_demand.read[GPUSIM_PEER][GPUSIM_BY_16], receives ? SIZE : 0);

    CHECK_OK(sw_comm_suspend(self->comm));
    gpusim_counts small = count(self, buffer);
    CHECK_OK(sw_comm_resume(self->comm));
    CHECK_OK(sw_comm_reserve_slots(self->comm));
    gpusim_counts reserved = count(self, buffer);
    if (self->rank == STAGES - 1) {
        CHECK_EQ(chunks_in(on_demand), CHUNKS);
        CHECK_EQ(chunks_in(reserved), CHUNKS);
        CHECK(chunks_in(small) > CHUNKS);
        /* At each hop a stripe's 4 chunks go round its 2 slots twice. A round is a flag, the
         * receiver's load, which counts twice, and a release. Nobody waits for the last release. */
        CHECK(on_demand.trips <= (STAGES - 1) * (2 * 4 - 1));
    }
}

int main(void)
{
    RUN_GPUS(a_pipeline_needs_no_reserving, .ranks = STAGES + 1, .env = SHAPE);
    return job_result();
}
