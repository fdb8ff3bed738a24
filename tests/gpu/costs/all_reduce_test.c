/* The budgets of the hand-tuned all-reduces, for n ranks and a message of S bytes. */
#include "budget.h"

enum { THREADS = 512, SMALL = 16 << 10, LARGE = 64 << 10 };

static void all_reduce(gpu_rank *self, const char *name, char *buffers, uint64_t size,
                       budget allowed)
{
    allowed.queries = 2;
    for (int in_place = 0; in_place < 2; in_place++) {
        sw_type type = in_place ? SW_F32 : SW_BF16;

        budget_begin(self);
        CHECK_OK(sw_all_reduce(self->comm, buffers, in_place ? buffers : buffers + size,
                               size / sw_type_size(type), type, SW_SUM, ON_STREAM(self)));
        budget_check(self, name, allowed);
    }
}

/* Packets double the message. They go to each peer, which reads and clears them. */
static void one_shot(gpu_rank *self, char *buffers)
{
    uint64_t packets = 2 * (uint64_t)(self->size - 1) * SMALL;

    all_reduce(self, "one-shot", buffers, SMALL,
               with_stripes((budget){ .local_read = SMALL + packets,
                                      .local_written = SMALL + packets,
                                      .peer_written = packets,
                                      .trips = 1 },
                            self, 1, 0, THREADS));
}

/* The other ranks' slices go to their staged inputs, and this rank's sum to their staged outputs.
 * Each is read once. Each barrier takes a trip, and the headers share the first. Rounds overlap, so
 * each but the first adds one barrier.
 */
static void staged(gpu_rank *self, char *buffers, uint64_t rounds)
{
    uint64_t others = LARGE - LARGE / (uint64_t)self->size;

    all_reduce(self, "staged two-shot", buffers, LARGE,
               with_two_shot((budget){ .local_read = LARGE + 2 * others,
                                       .local_written = LARGE,
                                       .peer_written = 2 * others,
                                       .trips = rounds + 1 },
                             self, 2, rounds + 1, 0));
}

/* Nothing is copied. The trips are the headers, the loads' two, and the closing barrier. */
static void direct(gpu_rank *self, char *window)
{
    uint64_t slice = LARGE / (uint64_t)self->size;

    all_reduce(self, "direct two-shot", window, LARGE,
               with_two_shot((budget){ .local_read = slice,
                                       .local_written = slice,
                                       .peer_read = LARGE - slice,
                                       .peer_written = LARGE - slice,
                                       .trips = 4 },
                             self, 2, 1, 2));
}

static void by_loads_and_stores(gpu_rank *self)
{
    char *buffers = gpu_alloc(self, NULL, 2 * LARGE);
    sw_window *window = budget_window(self, 2 * LARGE);

    one_shot(self, buffers);
    staged(self, buffers, 1);
    direct(self, sw_window_pointer(window, self->rank));
    CHECK_OK(sw_window_destroy(window));
}

static void in_rounds(gpu_rank *self)
{
    enum { BOX = 16 << 10 }; /* half for terms, and half for results */

    staged(self, gpu_alloc(self, NULL, 2 * LARGE), LARGE / STRIPES / (BOX / 2));
}

/* A rank loads its slice's sum from the switch, and stores it there once. Without a window, the
 * message is first copied in, which needs another barrier, and at last copied out. */
static void by_multimem(gpu_rank *self)
{
    char *buffers = gpu_alloc(self, NULL, 2 * LARGE);
    sw_window *window = budget_window(self, 2 * LARGE);
    uint64_t slice = LARGE / (uint64_t)self->size;

    all_reduce(self, "direct multimem", sw_window_pointer(window, self->rank), LARGE,
               with_two_shot((budget){ .peer_read = slice, .peer_written = slice, .trips = 4 },
                             self, 3, 1, 2));
    all_reduce(self, "staged multimem", buffers, LARGE,
               with_two_shot((budget){ .local_read = 2 * LARGE,
                                       .local_written = 2 * LARGE,
                                       .peer_read = slice,
                                       .peer_written = slice,
                                       .trips = 4 },
                             self, 3, 2, 0));
    CHECK_OK(sw_window_destroy(window));
}

int main(void)
{
    RUN_GPUS(by_loads_and_stores, .ranks = 2, .env = TWO_STRIPES);
    RUN_GPUS(by_loads_and_stores, .ranks = 4, .threads = true, .env = TWO_STRIPES NO_SWITCH);
    RUN_GPUS(by_loads_and_stores, .ranks = 8, .env = TWO_STRIPES NO_SWITCH);
    RUN_GPUS(in_rounds, .ranks = 4, .env = SMALL_BOXES NO_SWITCH, .seeds = 2);
    RUN_GPUS(by_multimem, .ranks = 4, .env = TWO_STRIPES);
    return job_result();
}
