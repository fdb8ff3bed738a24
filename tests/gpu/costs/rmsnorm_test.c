/* The budgets of the fused all-reduce and RMSNorm on stripes. Below, x has S bytes, and a rank owns
 * `own` of them. Whoever normalises a row reads the weight for it. */
#include "budget.h"

enum { ROW = 8 << 10, S = 8 * ROW };

typedef struct {
    char *x, *rest; /* `out` follows x, and the rest is the residual, its output and the weight */
    uint64_t size;
} layer;

static void fused(gpu_rank *self, const char *name, layer l, bool sharded, budget allowed)
{
    sw_rmsnorm_args args = { sizeof args,
                             l.size / ROW,
                             ROW / 2,
                             SW_BF16,
                             .flags = sharded ? SW_RMSNORM_SHARDED : 0,
                             .x = l.x,
                             .out = l.x + S,
                             .residual = l.rest,
                             .residual_out = l.rest + S,
                             .weight = l.rest + 2 * S };

    /* A rank that owns no row has no residual. */
    allowed.queries = sharded && (size_t)self->rank >= args.tokens ? 3 : 5;
    budget_begin(self);
    CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &args, ON_STREAM(self)));
    budget_check(self, name, allowed);
}

/* A row for each stripe. Packets double a row, and their receiver reads and clears them. */
static void packets(gpu_rank *self, layer l)
{
    uint64_t peers = (uint64_t)self->size - 1, size = l.size = STRIPES * ROW;
    uint64_t own = self->rank < STRIPES ? ROW : 0, sent = 2 * peers * size;
    budget cost = { .local_read = 3 * size + sent,
                    .local_written = 2 * size + sent,
                    .peer_written = sent,
                    .trips = 1 };

    fused(self, "packets", l, false, with_stripes(cost, self, 2, 0, 1));
    /* A row goes to its owner alone, and comes back from there to all. */
    sent = 2 * (size - own) + 2 * peers * own;
    cost = (budget){ .local_read = size + 2 * own + sent,
                     .local_written = size + own + sent,
                     .peer_written = sent,
                     .trips = 2 };
    fused(self, "sharded packets", l, true, with_stripes(cost, self, 2, 0, 1));
}

/* `moves` has the all-reduce's own traffic, up to where each rank can read the whole sum. The owner
 * also reads the residual. If that is sharded, it writes it too, and normalises. Otherwise every
 * rank does both for all rows, in a pass that reads the sum and writes `out`. */
static void two_shot(gpu_rank *self, const char *name, layer l, bool staged, budget moves)
{
    uint64_t own = S / (uint64_t)self->size;
    budget whole = with_two_shot(moves, self, 4, staged ? 2 : 1, staged ? 0 : 2), sharded = whole;
    char sharded_name[64];

    whole.local_read += own + 2 * S;
    whole.local_written += 2 * S;
    fused(self, name, l, false, whole);
    /* What is staged still has to be copied out. */
    sharded.local_read += 2 * own + (staged ? S : 0);
    sharded.local_written += own + (staged ? S : 0);
    snprintf(sharded_name, sizeof sharded_name, "sharded %s", name);
    fused(self, sharded_name, l, true, sharded);
}

static void every_form(gpu_rank *self)
{
    layer outside = { gpu_alloc(self, NULL, 2 * S), gpu_alloc(self, NULL, 2 * S + ROW), S };
    sw_window *window = budget_window(self, 2 * S);
    layer inside = { sw_window_pointer(window, self->rank), outside.rest, S };
    uint64_t own = S / (uint64_t)self->size, others = S - own;

    if (sw_window_multicast_pointer(window) && self->size > 2) {
        two_shot(self, "direct multimem", inside, false,
                 (budget){ .peer_read = own, .peer_written = own, .trips = 4 });
        two_shot(self, "staged multimem", outside, true,
                 (budget){ .local_read = S,
                           .local_written = S,
                           .peer_read = own,
                           .peer_written = own,
                           .trips = 4 });
    } else {
        packets(self, outside);
        two_shot(self, "direct two-shot", inside, false,
                 (budget){ .local_read = own,
                           .local_written = own,
                           .peer_read = others,
                           .peer_written = others,
                           .trips = 4 });
        /* A rank's own rows pass through its staging too. */
        two_shot(self, "staged two-shot", outside, true,
                 (budget){ .local_read = 2 * S,
                           .local_written = 2 * own,
                           .peer_written = 2 * others,
                           .trips = 2 });
    }
    CHECK_OK(sw_window_destroy(window));
}

int main(void)
{
    RUN_GPUS(every_form, .ranks = 2, .env = TWO_STRIPES);
    RUN_GPUS(every_form, .ranks = 4, .env = TWO_STRIPES NO_SWITCH);
    RUN_GPUS(every_form, .ranks = 4, .env = TWO_STRIPES);
    return job_result();
}
