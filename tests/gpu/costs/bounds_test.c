/* With default settings on 8 GPUs, every collective stays near the least that any algorithm needs.
 * A call has S bytes as sw-perf counts them: the larger of a rank's two buffers. */
#include "budget.h"

#include "perf/gpusim_counts.h"

enum { RANKS = 8, ROOT = 3, SMALL = 32 << 10, LARGE = 1 << 20, ROOM = 2 * LARGE + RANKS * 256 };

typedef enum {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    REDUCE,
    GATHER,
    SCATTER,
    /* These have no kernel in packets, and are staged as the others are. */
    REDUCE_SCATTER_V,
    ALL_GATHER_V,
    ALL_TO_ALL_V,
    ALL_REDUCE_MAX,
    KINDS
} call_kind;

/* In eighths of S: the buffers of the root and of other ranks, and the least on the busiest link.
 */
static const struct {
    const char *name;
    uint64_t input[2], output[2], link;
} kinds[KINDS] = {
    [ALL_REDUCE] = { "all-reduce", { 8, 8 }, { 8, 8 }, 14 },
    [REDUCE_SCATTER] = { "reduce-scatter", { 8, 8 }, { 1, 1 }, 7 },
    [ALL_GATHER] = { "all-gather", { 1, 1 }, { 8, 8 }, 7 },
    [ALL_TO_ALL] = { "all-to-all", { 8, 8 }, { 8, 8 }, 7 },
    [BROADCAST] = { "broadcast", { 8, 0 }, { 0, 8 }, 8 }, /* in place */
    [REDUCE] = { "reduce", { 8, 8 }, { 8, 0 }, 8 },
    [GATHER] = { "gather", { 1, 1 }, { 8, 0 }, 7 },
    [SCATTER] = { "scatter", { 8, 0 }, { 1, 1 }, 7 },
    [REDUCE_SCATTER_V] = { "reduce-scatter-v", { 8, 8 }, { 1, 1 }, 7 },
    [ALL_GATHER_V] = { "all-gather-v", { 1, 1 }, { 8, 8 }, 7 },
    [ALL_TO_ALL_V] = { "all-to-all-v", { 8, 8 }, { 8, 8 }, 7 },
    [ALL_REDUCE_MAX] = { "all-reduce of maxima", { 8, 8 }, { 8, 8 }, 14 },
};

static sw_status call(gpu_rank *self, call_kind kind, char *in, size_t size)
{
    const sw_call_options *options = ON_STREAM(self);
    sw_comm *comm = self->comm;
    size_t all = size / 4, each = all / RANKS, counts[RANKS];
    char *out = in + size;

    for (int i = 0; i < RANKS; i++)
        counts[i] = each;
    switch (kind) {
    case ALL_REDUCE:
        return sw_all_reduce(comm, in, out, all, SW_F32, SW_SUM, options);
    case REDUCE_SCATTER:
        return sw_reduce_scatter(comm, in, out, each, SW_F32, SW_SUM, options);
    case ALL_GATHER:
        return sw_all_gather(comm, in, out, each, SW_F32, options);
    case ALL_TO_ALL:
        return sw_all_to_all(comm, in, out, each, SW_F32, options);
    case BROADCAST:
        return sw_broadcast(comm, in, in, all, SW_F32, ROOT, options);
    case REDUCE:
        return sw_reduce(comm, in, out, all, SW_F32, SW_SUM, ROOT, options);
    case GATHER:
        return sw_gather(comm, in, out, each, SW_F32, ROOT, options);
    case SCATTER:
        return sw_scatter(comm, in, out, each, SW_F32, ROOT, options);
    case REDUCE_SCATTER_V:
        return sw_reduce_scatter_v(comm, in, out, counts, SW_F32, SW_SUM, options);
    case ALL_GATHER_V:
        return sw_all_gather_v(comm, in, out, counts, SW_F32, options);
    case ALL_TO_ALL_V:
        return sw_all_to_all_v(comm, in, counts, NULL, out, counts, NULL, SW_F32, options);
    default:
        return sw_all_reduce(comm, in, out, all, SW_F32, SW_MAX, options);
    }
}

static gpusim_counts count(gpu_rank *self, call_kind kind, char *buffers, size_t size)
{
    gpusim_counts got;

    budget_begin(self);
    CHECK_OK(call(self, kind, buffers, size));
    CHECK_CU(gpusim_count_end(&got));
    CHECK_OK(sw_comm_error(self->comm));
    CHECK(got.links_only);
    return got;
}

static void check_at_most(const gpu_rank *self, call_kind kind, const char *what, uint64_t got,
                          uint64_t most)
{
    if (got > most)
        FAIL("rank %d, %s: %" PRIu64 " %s; the limit is %" PRIu64, self->rank, kinds[kind].name,
             got, what, most);
}

/* The least reads each byte of the input once, and writes each of the output once. A copy adds a
 * write and a read. Headers and flags get a ceiling, which is half of the smallest copy,
 * that of one block. */
static void check_large(gpu_rank *self, call_kind kind, char *buffers, uint64_t copies)
{
    enum { PROTOCOL = LARGE / RANKS };
    gpusim_counts got = count(self, kind, buffers, LARGE);
    int role = self->rank != ROOT;
    uint64_t link = kinds[kind].link * LARGE / 8, narrow = 0;
    uint64_t memory = (kinds[kind].input[role] + kinds[kind].output[role]) * LARGE / 8;

    for (int place = 0; place < GPUSIM_PLACES; place++)
        for (int width = 0; width < GPUSIM_WIDTHS; width++)
            narrow +=
                width == GPUSIM_BY_16 ? 0 : got.read[place][width] + got.written[place][width];
    check_at_most(self, kind, "bytes sent", got.sent, link + link / 50);
    check_at_most(self, kind, "bytes received", got.received, link + link / 50);
    check_at_most(self, kind, "bytes in memory", got.memory, (1 + 2 * copies) * memory + PROTOCOL);
    check_at_most(self, kind, "bytes in narrow accesses", narrow, LARGE / 50);
    CHECK_EQ(got.launches, 1);
}

static void calls_stay_near_the_least(gpu_rank *self)
{
    char *outside = gpu_alloc(self, NULL, ROOM);
    sw_window *window = budget_window(self, ROOM);
    char *inside = sw_window_pointer(window, self->rank);
    char *registered = gpu_alloc(self, NULL, ROOM),
         *shifted = registered + (size_t)self->rank * 256;
    sw_registration *registration;
    bool is_registered = self->rank % 2;

    CHECK_OK(sw_comm_register(self->comm, registered, ROOM, &registration));
    /* The first large call maps the large slots. */
    CHECK_OK(call(self, GATHER, outside, LARGE));
    for (call_kind kind = 0; kind < KINDS; kind++) {
        check_large(self, kind, shifted, 0);
        if (kind >= REDUCE_SCATTER_V)
            continue;
        check_large(self, kind, outside, 1);
        gpusim_counts small = count(self, kind, outside, SMALL);
        CHECK_EQ(small.launches, 1);
        CHECK_EQ(small.trips, 1);
    }
    check_large(self, ALL_REDUCE, inside, 0);
    check_large(self, ALL_GATHER, inside, 0);
    check_large(self, REDUCE_SCATTER, inside, 0);
    /* A rank that receives in registered memory copies nothing, whatever its peers do. */
    check_large(self, ALL_GATHER, is_registered ? shifted : outside, !is_registered);
    check_large(self, ALL_TO_ALL, is_registered ? shifted : outside, !is_registered);
    CHECK_OK(sw_comm_deregister(self->comm, registration));
    CHECK_OK(sw_window_destroy(window));
}

int main(void)
{
    RUN_GPUS(calls_stay_near_the_least, .ranks = RANKS, .threads = true, .deadline_s = 850,
             .env = "GPUSIM_SMS=32 GPUSIM_RACES=1 SW_GPU_GROW_WAIT=50s");
    return job_result();
}
