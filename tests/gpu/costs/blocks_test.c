/* The budgets of the hand-tuned collectives that are no all-reduce, for n ranks and blocks of B
 * bytes. */
#include "budget.h"

enum { THREADS = 512, SMALL = 2 << 10, B = 32 << 10 };

static void all_gather(gpu_rank *self, const char *name, char *in, uint64_t size, budget allowed)
{
    allowed.queries = 2;
    budget_begin(self);
    CHECK_OK(sw_all_gather(self->comm, in, in + size, size, SW_U8, ON_STREAM(self)));
    budget_check(self, name, allowed);
}

static void reduce_scatter(gpu_rank *self, const char *name, char *in, uint64_t size,
                           budget allowed)
{
    allowed.queries = 2;
    budget_begin(self);
    CHECK_OK(sw_reduce_scatter(self->comm, in, in + (uint64_t)self->size * size, size / 2, SW_BF16,
                               SW_SUM, ON_STREAM(self)));
    budget_check(self, name, allowed);
}

static void all_to_all(gpu_rank *self, const char *name, char *in, uint64_t size, budget allowed)
{
    allowed.queries = 2;
    budget_begin(self);
    CHECK_OK(sw_all_to_all(self->comm, in, in + (uint64_t)self->size * size, size, SW_U8,
                           ON_STREAM(self)));
    budget_check(self, name, allowed);
}

/* Packets double a block, and their receiver reads and clears them. */
static void in_packets(gpu_rank *self, char *buffers)
{
    uint64_t n = (uint64_t)self->size, packets = 2 * (n - 1) * SMALL;
    budget one_to_all = { SMALL + packets, n * SMALL + packets, .peer_written = packets,
                          .trips = 1 };
    budget all_to_one = { n * SMALL + packets, SMALL + packets, .peer_written = packets,
                          .trips = 1 };
    budget each = { n * SMALL + packets, n * SMALL + packets, .peer_written = packets, .trips = 1 };

    all_gather(self, "all-gather in packets", buffers, SMALL,
               with_stripes(one_to_all, self, 1, 0, THREADS));
    reduce_scatter(self, "reduce-scatter in packets", buffers, SMALL,
                   with_stripes(all_to_one, self, 1, 0, THREADS));
    all_to_all(self, "all-to-all in packets", buffers, SMALL,
               with_stripes(each, self, 1, 0, THREADS));
}

/* A rank reads its input once. It waits for the headers, which say where to store, and then for a
 * barrier. Terms go to their owner's staging at once, and that barrier is the only trip. */
static void staged(gpu_rank *self, char *buffers)
{
    uint64_t n = (uint64_t)self->size, others = (n - 1) * B;

    all_gather(self, "staged all-gather", buffers, B,
               with_two_shot((budget){ B + others, n * B, .peer_written = others, .trips = 2 },
                             self, 2, 1, 0));
    reduce_scatter(self, "staged reduce-scatter", buffers, B,
                   with_two_shot((budget){ n * B + others, B, .peer_written = others, .trips = 1 },
                                 self, 2, 1, 0));
    all_to_all(self, "staged all-to-all", buffers, B,
               with_two_shot((budget){ n * B + others, n * B, .peer_written = others, .trips = 2 },
                             self, 2, 1, 0));
}

/* Nothing is copied. The trips are the headers, two for any loads, and the closing barrier. */
static void direct(gpu_rank *self, char *window)
{
    uint64_t n = (uint64_t)self->size, others = (n - 1) * B;

    all_gather(self, "direct all-gather", window, B,
               with_two_shot((budget){ B, B, .peer_written = others, .trips = 2 }, self, 2, 1, 1));
    reduce_scatter(self, "direct reduce-scatter", window, B,
                   with_two_shot((budget){ B, B, .peer_read = others, .trips = 4 }, self, 2, 1, 1));
    all_to_all(
        self, "direct all-to-all", window, B,
        with_two_shot((budget){ n * B, B, .peer_written = others, .trips = 2 }, self, 2, 1, 1));
}

static void by_loads_and_stores(gpu_rank *self)
{
    size_t size = 2 * (size_t)self->size * B;
    char *buffers = gpu_alloc(self, NULL, size);
    sw_window *window = budget_window(self, size);

    in_packets(self, buffers);
    staged(self, buffers);
    direct(self, sw_window_pointer(window, self->rank));
    CHECK_OK(sw_window_destroy(window));
}

/* Two SMs cannot fill a link, so the switch is chosen. A rank then stores or loads one block.
 * Without a window, all blocks are copied out or in, its own too. */
static void by_multimem(gpu_rank *self)
{
    uint64_t n = (uint64_t)self->size;
    char *buffers = gpu_alloc(self, NULL, (n + 1) * B);
    sw_window *window = budget_window(self, (n + 1) * B);
    char *inside = sw_window_pointer(window, self->rank);

    all_gather(self, "direct multimem all-gather", inside, B,
               with_two_shot((budget){ B, .peer_written = B, .trips = 2 }, self, 3, 1, 1));
    reduce_scatter(self, "direct multimem reduce-scatter", inside, B,
                   with_two_shot((budget){ 0, B, .peer_read = B, .trips = 4 }, self, 3, 1, 1));
    all_gather(
        self, "staged multimem all-gather", buffers, B,
        with_two_shot((budget){ B + n * B, n * B, .peer_written = B, .trips = 2 }, self, 3, 1, 0));
    reduce_scatter(
        self, "staged multimem reduce-scatter", buffers, B,
        with_two_shot((budget){ n * B, n * B + B, .peer_read = B, .trips = 4 }, self, 3, 2, 0));
    CHECK_OK(sw_window_destroy(window));
}

int main(void)
{
    RUN_GPUS(by_loads_and_stores, .ranks = 4, .threads = true, .env = TWO_STRIPES NO_SWITCH);
    RUN_GPUS(by_multimem, .ranks = 4, .threads = true, .env = TWO_STRIPES);
    return job_result();
}
