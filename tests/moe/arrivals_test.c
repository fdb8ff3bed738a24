/* Experts start on their rows while a dispatch is still bringing others. */
#include "api/layouts.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RANKS = 3, HIDDEN = 96, TOKENS = 700, TOP_K = 2, LOCAL = 4, WORKERS = 2 };
enum { ROWS = RANKS * TOKENS * TOP_K };

typedef struct {
    int rank;
    sw_moe *moe;
    sw_moe_route *route;
    float x[TOKENS][HIDDEN], received[ROWS][HIDDEN], outputs[ROWS][HIDDEN], y[TOKENS][HIDDEN];
    int64_t ids[TOKENS][TOP_K];
    int32_t counts[LOCAL], offsets[LOCAL + 1], reported[LOCAL];
    sw_tiles *tiles; /* one for each local expert */
} layer;

/* Nobody chooses a rank's last expert. */
static int64_t choice(int rank, int token, int k)
{
    return (token + k) % RANKS * LOCAL + (token / RANKS + rank) % (LOCAL - 1);
}

static layer *open_layer(sw_comm *comm, sw_moe_mode mode)
{
    sw_moe_config config = { sizeof config, HIDDEN, TOP_K, (size_t)RANKS * LOCAL,
                             TOKENS,        SW_F32, mode };
    layer *l = calloc(1, sizeof *l);

    l->rank = sw_comm_rank(comm);
    for (int token = 0; token < TOKENS; token++) {
        for (int k = 0; k < TOP_K; k++)
            l->ids[token][k] = choice(l->rank, token, k);
        for (int i = 0; i < HIDDEN; i++)
            l->x[token][i] = (float)((l->rank * TOKENS + token) * HIDDEN + i);
    }
    CHECK_OK(sw_moe_create(comm, &config, &l->moe));
    CHECK_OK(sw_moe_route_create(l->moe, &l->route));
    CHECK_OK(sw_tiles_create(comm, LOCAL, 1, &l->tiles, NULL));
    return l;
}

static void close_layer(layer *l)
{
    CHECK_OK(sw_tiles_destroy(l->tiles));
    CHECK_OK(sw_moe_destroy(l->moe));
    free(l);
}

static void mark_complete_expert(void *context, int expert, size_t first_row, size_t row_count)
{
    layer *l = context;

    CHECK(first_row >= (size_t)l->offsets[expert]);
    CHECK(first_row + row_count <= (size_t)l->offsets[expert + 1]);
    l->reported[expert] += (int32_t)row_count;
    if (l->reported[expert] == l->counts[expert])
        CHECK_OK(sw_tiles_mark(l->tiles, (size_t)expert));
}

static sw_moe_rows rows_of(layer *l)
{
    return (sw_moe_rows){ sizeof(sw_moe_rows),   ROWS,
                          .rows = l->received,   .counts = l->counts,
                          .offsets = l->offsets, .arrived = mark_complete_expert,
                          .context = l };
}

/* Expert e multiplies by e + 1. */
static void *run_experts(void *context)
{
    layer *l = context;

    for (size_t expert;;) {
        CHECK_OK(sw_tiles_next(l->tiles, &expert));
        if (expert == SW_NO_TILE)
            return NULL;
        for (int row = l->offsets[expert]; row < l->offsets[expert + 1]; row++)
            for (int i = 0; i < HIDDEN; i++)
                l->outputs[row][i] =
                    l->received[row][i] * (float)(l->rank * LOCAL + (int)expert + 1);
    }
}

/* The rows are zeroed first, so an expert that starts too early gives a wrong sum. */
static void run_step(layer *l, bool whole)
{
    sw_moe_tokens tokens = { sizeof tokens, TOKENS, l->x, .ids = l->ids };
    sw_moe_rows rows = rows_of(l);
    pthread_t workers[WORKERS];

    memset(l->received, 0, sizeof l->received);
    memset(l->outputs, 0, sizeof l->outputs);
    memset(l->reported, 0, sizeof l->reported);
    CHECK_OK(sw_tiles_clear(l->tiles));
    for (int i = 0; i < WORKERS; i++)
        CHECK_EQ(pthread_create(&workers[i], NULL, run_experts, l), 0);
    if (!whole)
        CHECK_OK(sw_moe_dispatch_send(l->route, &tokens, NULL));
    CHECK_OK(whole ? sw_moe_dispatch(l->route, &tokens, &rows, NULL)
                   : sw_moe_dispatch_receive(l->route, &rows, NULL));
    CHECK(!memcmp(l->reported, l->counts, sizeof l->counts) && !l->counts[LOCAL - 1]);
    CHECK_OK(sw_tiles_mark(l->tiles, LOCAL - 1));
    for (int i = 0; i < WORKERS; i++)
        CHECK_EQ(pthread_join(workers[i], NULL), 0);
    CHECK_OK(
        sw_moe_combine(l->route, &(sw_moe_sums){ sizeof(sw_moe_sums), l->outputs, l->y }, NULL));
    for (int token = 0; token < TOKENS; token++)
        for (int i = 0; i < HIDDEN; i++)
            CHECK(l->y[token][i] ==
                  l->x[token][i] * (float)(l->ids[token][0] + l->ids[token][1] + 2));
}

static void workers_take_experts_as_they_are_complete(sw_comm *comm, int rank)
{
    for (int mode = 0; mode < 2; mode++) {
        layer *l = open_layer(comm, (sw_moe_mode)mode);

        for (int step = 0; step < 4; step++)
            run_step(l, (step + rank) % 3);
        close_layer(l);
    }
}

enum { EXPERT_STARTED = 0 };

static void *held_page;

/* The fault comes from a plain load of a token, so the handler interrupts no lock. */
static void hold_until_an_expert_starts(int signal_number)
{
    (void)signal_number;
    job_await(EXPERT_STARTED);
    mprotect(held_page, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
}

static void *await_first_expert(void *context)
{
    layer *l = context;

    CHECK_OK(sw_tiles_wait(l->tiles, 0));
    CHECK(!memcmp((const char *)l->received, (const char *)l->x, sizeof l->x));
    job_post(EXPERT_STARTED);
    return NULL;
}

/* Rank r's tokens go to expert r, on rank 0. Reading rank 2's last ones faults, and the handler
 * holds that rank until expert 0 has its rows. */
static void an_expert_starts_before_the_last_token_is_sent(sw_comm *comm, int rank)
{
    layer *l = open_layer(comm, SW_MOE_THROUGHPUT);
    sw_moe_rows rows = rows_of(l);
    uintptr_t page_size = (uintptr_t)getpagesize();
    pthread_t expert;

    for (int token = 0; token < TOKENS; token++) {
        l->ids[token][0] = rank;
        l->ids[token][1] = -1;
    }
    if (rank == 0)
        CHECK_EQ(pthread_create(&expert, NULL, await_first_expert, l), 0);
    if (rank == 2) {
        char *end = (char *)l->x + sizeof l->x;

        held_page = end - (uintptr_t)end % page_size - page_size;
        struct sigaction action = { .sa_handler = hold_until_an_expert_starts };
        CHECK_EQ(sigaction(SIGSEGV, &action, NULL), 0);
        CHECK_EQ(mprotect(held_page, page_size, PROT_NONE), 0);
    }
    CHECK_OK(sw_moe_dispatch(l->route,
                             &(sw_moe_tokens){ sizeof(sw_moe_tokens), TOKENS, l->x, .ids = l->ids },
                             &rows, NULL));
    if (rank == 0) {
        CHECK_EQ(pthread_join(expert, NULL), 0);
        CHECK_EQ(l->reported[2], TOKENS);
    }
    close_layer(l);
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(workers_take_experts_as_they_are_complete, .ranks = RANKS);
    if (layouts_are_usual())
        RUN_RANKS(an_expert_starts_before_the_last_token_is_sent, .ranks = RANKS);
    return job_result();
}
