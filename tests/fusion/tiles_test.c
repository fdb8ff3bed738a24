/* Tiles move once they are marked and not before, and can be used as they arrive. */
#include "api/layouts.h"
#include "norm_trial.h"

#include <pthread.h>

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER } kind;

enum { POISON = -1000000 };

/* A collective of integers, whose send buffer is poisoned until its tiles are made. */
typedef struct {
    sw_comm *comm;
    kind kind;
    size_t count, tile; /* elements of the call, and of a tile */
    size_t send_count, recv_count;
    int32_t *memory, *send, *recv;
    sw_tiles *ready, *arrived;
    sw_request *request;
} exchange;

static size_t tile_count(const exchange *e, size_t count)
{
    return (count + e->tile - 1) / e->tile;
}

static exchange open_exchange(sw_comm *comm, kind k, size_t count, size_t tile, uint64_t marks)
{
    size_t n = (size_t)sw_comm_size(comm);
    exchange e = { comm,
                   k,
                   count,
                   tile,
                   count * (k == REDUCE_SCATTER ? n : 1),
                   count * (k == ALL_GATHER ? n : 1) };

    e.send = e.memory = malloc((e.send_count + e.recv_count + 1) * sizeof *e.send);
    e.recv = e.send + e.send_count;
    CHECK_OK(sw_tiles_create(comm, tile_count(&e, e.send_count), tile * 4, &e.ready,
                             &(sw_tiles_options){ sizeof(sw_tiles_options), marks }));
    CHECK_OK(sw_tiles_create(comm, tile_count(&e, e.recv_count) + 1, tile * 4, &e.arrived, NULL));
    return e;
}

static void put_in_place(exchange *e)
{
    int32_t *own_block = e->memory + e->count * (size_t)sw_comm_rank(e->comm);

    e->send = e->kind == ALL_GATHER ? own_block : e->memory;
    e->recv = e->kind == REDUCE_SCATTER ? own_block : e->memory;
}

static void poison(exchange *e)
{
    for (size_t i = 0; i < e->send_count + e->recv_count; i++)
        e->memory[i] = POISON;
}

static sw_status start(exchange *e)
{
    sw_call_options o = { sizeof o, &e->request, .send_tiles = e->ready, .recv_tiles = e->arrived };

    if (e->kind == ALL_GATHER)
        return sw_all_gather(e->comm, e->send, e->recv, e->count, SW_I32, &o);
    return (e->kind == ALL_REDUCE ? sw_all_reduce : sw_reduce_scatter)(
        e->comm, e->send, e->recv, e->count, SW_I32, SW_SUM, &o);
}

static void make_tile(exchange *e, size_t tile)
{
    for (size_t i = tile * e->tile; i < (tile + 1) * e->tile && i < e->send_count; i++)
        e->send[i] = (int32_t)i * 8 + sw_comm_rank(e->comm);
}

static void check_tile(const exchange *e, size_t tile)
{
    size_t n = (size_t)sw_comm_size(e->comm);
    size_t first = e->kind == REDUCE_SCATTER ? e->count * (size_t)sw_comm_rank(e->comm) : 0;

    for (size_t i = tile * e->tile; i < (tile + 1) * e->tile && i < e->recv_count; i++)
        CHECK_EQ(e->recv[i], e->kind == ALL_GATHER ? i % e->count * 8 + i / e->count
                                                   : (first + i) * 8 * n + n * (n - 1) / 2);
}

/* Each tile comes once, and is right when it does. */
static void consume(exchange *e)
{
    size_t count = tile_count(e, e->recv_count), tile;
    bool *seen = calloc(count + 1, sizeof *seen);

    for (size_t i = 0; i < count; i++) {
        CHECK_OK(sw_tiles_next(e->arrived, &tile));
        CHECK(tile < count && !seen[tile]);
        seen[tile] = true;
        check_tile(e, tile);
    }
    CHECK_OK(sw_tiles_next(e->arrived, &tile));
    CHECK(tile == SW_NO_TILE);
    CHECK_OK(sw_wait(&e->request));
    free(seen);
}

static void close_exchange(exchange *e)
{
    CHECK_OK(sw_tiles_destroy(e->ready));
    CHECK_OK(sw_tiles_destroy(e->arrived));
    free(e->memory);
}

static void *produce(void *context)
{
    exchange *e = context;

    for (size_t tile;;) {
        CHECK_OK(sw_tiles_next(e->ready, &tile));
        if (tile == SW_NO_TILE)
            return NULL;
        make_tile(e, tile);
        CHECK_OK(sw_tiles_mark(e->ready, tile));
    }
}

/* The last tile is marked before the call starts, and the rest from the back. */
static void produce_backwards(exchange *e)
{
    size_t tile = tile_count(e, e->send_count);

    if (tile) {
        make_tile(e, --tile);
        CHECK_OK(sw_tiles_mark(e->ready, tile));
    }
    CHECK_OK(start(e));
    while (tile) {
        make_tile(e, --tile);
        CHECK_OK(sw_tiles_mark(e->ready, tile));
    }
}

static void tiles_of_any_size_give_the_result(sw_comm *comm, int rank)
{
    uint64_t state = 1;

    for (int i = 0; i < 18; i++) {
        size_t count = i < 3 ? 0 : random_below(&state, 9000);
        exchange e = open_exchange(comm, (kind)(i % 3), count, 9 + random_below(&state, 2500), 1);

        if (i / 3 % 2)
            put_in_place(&e);
        for (int again = 0; again < 2; again++) {
            pthread_t helper;

            poison(&e);
            if ((rank + again) % 2) {
                produce_backwards(&e);
            } else {
                CHECK_OK(start(&e));
                CHECK_EQ(pthread_create(&helper, NULL, produce, &e), 0);
                produce(&e);
                pthread_join(helper, NULL);
            }
            consume(&e);
        }
        close_exchange(&e);
    }
}

/* No rank makes a tile before it has the result of all earlier ones. */
static void a_tile_moves_before_the_next_is_made(sw_comm *comm, int rank)
{
    enum { TILES = 5, TILE = 16 * 60 };
    size_t n = (size_t)sw_comm_size(comm), tile;

    for (kind k = ALL_REDUCE; k <= ALL_GATHER; k++) {
        exchange e = open_exchange(comm, k, TILES * TILE, TILE, 1);

        poison(&e);
        CHECK_OK(start(&e));
        for (size_t step = 0; step < TILES; step++) {
            for (size_t i = 0; i < e.send_count / e.count; i++) {
                CHECK_OK(sw_tiles_next(e.ready, &tile));
                CHECK_EQ(tile, step + (k == REDUCE_SCATTER ? (rank + 1 + i) % n * TILES : 0));
                make_tile(&e, tile);
                CHECK_OK(sw_tiles_mark(e.ready, tile));
            }
            for (size_t i = 0; i < e.recv_count / e.count; i++) {
                CHECK_OK(sw_tiles_wait(e.arrived, i * TILES + step));
                check_tile(&e, i * TILES + step);
            }
        }
        consume(&e);
        close_exchange(&e);
    }
}

static void a_producer_may_count_without_the_library(sw_comm *comm, int rank)
{
    exchange e = open_exchange(comm, ALL_REDUCE, 3000, 1000, 3);
    uint64_t *counters = sw_tiles_counters(e.ready);
    int done;

    (void)rank;
    poison(&e);
    CHECK_OK(start(&e));
    for (size_t tile = 0; tile < 3; tile++) {
        CHECK_OK(sw_tiles_mark(e.ready, tile));
        __atomic_fetch_add(&counters[tile], 1, __ATOMIC_RELEASE);
    }
    job_barrier();
    CHECK_OK(sw_test(&e.request, &done));
    CHECK(!done);
    for (size_t tile = 0; tile < 3; tile++) {
        make_tile(&e, tile);
        __atomic_fetch_add(&counters[tile], 1, __ATOMIC_RELEASE);
    }
    consume(&e);
    CHECK_EQ(counters[0] + counters[1] + counters[2], 0);
    close_exchange(&e);
}

/* The trial's arena is poisoned, and gets each tile of x back just before its mark. */
static void run_fused(sw_comm *comm, norm_spec spec, size_t tile_rows)
{
    norm_trial *t = norm_prepare(spec, sw_comm_rank(comm), sw_comm_size(comm));
    size_t row_size = spec.hidden * sw_type_size(spec.type), size = tile_rows * row_size, tile;
    size_t count = spec.tokens / tile_rows;
    char *x = (char *)t->args.x, *saved = memcpy(malloc(count * size), x, count * size);
    const char *out = t->args.out, *expected = t->expected + (out - t->arena);
    sw_request *request;
    sw_call_options o = { sizeof o, &request };

    memset(x, 0x7f, count * size);
    CHECK_OK(sw_tiles_create(comm, count, size, &o.send_tiles, NULL));
    CHECK_OK(sw_tiles_create(comm, count, size, &o.recv_tiles, NULL));
    CHECK_OK(sw_all_reduce_rmsnorm(comm, &t->args, &o));
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(sw_tiles_next(o.send_tiles, &tile));
        memcpy(x + tile * size, saved + tile * size, size);
        CHECK_OK(sw_tiles_mark(o.send_tiles, tile));
    }
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(sw_tiles_next(o.recv_tiles, &tile));
        CHECK(!memcmp(out + tile * size, expected + tile * size, size));
    }
    CHECK_OK(sw_wait(&request));
    CHECK_OK(sw_tiles_destroy(o.send_tiles));
    CHECK_OK(sw_tiles_destroy(o.recv_tiles));
    norm_check(t);
    free(saved);
}

static void the_fused_call_takes_tiles(sw_comm *comm, int rank)
{
    for (uint64_t flags = 0; flags < 2; flags++) {
        out_place out = rank % 2 ? OUT_OVER_X : OUT_APART;

        run_fused(comm, (norm_spec){ 35, 200, SW_BF16, flags, 1, 1e-6f, .out = out }, 5);
        run_fused(comm, (norm_spec){ 4, 3000, SW_F32, flags, 2, 1e-6f, .out = out }, 1);
        run_fused(comm,
                  (norm_spec){ 35, 200, SW_BF16, flags, 3, 1e-6f, .top_k = 2, .out = out,
                               .group_count = 32, SW_QUANT_MXFP8, SW_SCALES_SWIZZLED },
                  5);
    }
}

static void *mark_two(void *tiles)
{
    CHECK_OK(sw_tiles_mark(tiles, 1));
    CHECK_OK(sw_tiles_wait(tiles, 1));
    CHECK_OK(sw_tiles_mark(tiles, 0));
    return NULL;
}

static void tiles_pass_work_between_threads(sw_comm *comm, int rank)
{
    const size_t order[] = { 1, 0, SW_NO_TILE };
    sw_tiles *tiles;

    (void)rank;
    CHECK_OK(sw_tiles_create(comm, 2, 1, &tiles, NULL));
    for (int again = 0; again < 2; again++) {
        pthread_t marker;
        size_t tile;

        CHECK_EQ(pthread_create(&marker, NULL, mark_two, tiles), 0);
        for (int i = 0; i < 3; i++) {
            CHECK_OK(sw_tiles_next(tiles, &tile));
            CHECK(tile == order[i]);
        }
        pthread_join(marker, NULL);
        CHECK_OK(sw_tiles_clear(tiles));
    }
    CHECK_OK(sw_tiles_destroy(tiles));
}

static void misuse_is_named(sw_comm *comm, int rank)
{
    exchange e = open_exchange(comm, ALL_REDUCE, 64, 16, 1);
    sw_request *request;
    sw_call_options o = { sizeof o, .send_tiles = e.ready };
    sw_tiles *none;

    CHECK_FAILS(sw_tiles_create(comm, 4, 0, &none, NULL), SW_ERR_ARGUMENT, "tile_size is 0");
    CHECK_FAILS(sw_tiles_create(comm, (size_t)-1, 8, &none, NULL), SW_ERR_ARGUMENT, "overflow");
    CHECK_FAILS(sw_tiles_mark(e.ready, 4), SW_ERR_ARGUMENT, "no tile 4 among 4");
    CHECK_FAILS(sw_all_reduce(comm, e.send, e.recv, 64, SW_I32, SW_SUM, &o), SW_ERR_ARGUMENT,
                "request");
    o.request = &request;
    CHECK_FAILS(sw_all_reduce(comm, e.send, e.send, 65, SW_I32, SW_SUM, &o), SW_ERR_ARGUMENT,
                "too few");
    CHECK_FAILS(sw_broadcast(comm, e.send, e.recv, 64, SW_I32, 0, &o), SW_ERR_ARGUMENT, "no tiles");
    CHECK_FAILS(sw_send(comm, e.send, 4, rank, 0, &o), SW_ERR_ARGUMENT, "no tiles");
    poison(&e);
    CHECK_OK(start(&e));
    CHECK_FAILS(sw_all_reduce(comm, e.send, e.recv, 64, SW_I32, SW_SUM, &o), SW_ERR_ARGUMENT,
                "in use");
    CHECK_FAILS(sw_tiles_destroy(e.ready), SW_ERR_ARGUMENT, "in use");
    CHECK_FAILS(sw_tiles_mark(e.arrived, 0), SW_ERR_ARGUMENT, "marks itself");
    CHECK_FAILS(sw_tiles_wait(e.ready, 0), SW_ERR_ARGUMENT, "do not arrive");
    CHECK_FAILS(sw_tiles_wait(e.arrived, 4), SW_ERR_ARGUMENT, "no tile 4");
    for (size_t tile = 0; tile < 4; tile++) {
        make_tile(&e, tile);
        CHECK_OK(sw_tiles_mark(e.ready, tile));
        if (tile == 0)
            CHECK_FAILS(sw_tiles_mark(e.ready, 0), SW_ERR_ARGUMENT, "already has");
    }
    consume(&e);
    close_exchange(&e);
}

static void everything(sw_comm *comm, int rank)
{
    CASE(tiles_of_any_size_give_the_result);
    CASE(a_tile_moves_before_the_next_is_made);
    CASE(a_producer_may_count_without_the_library);
    CASE(the_fused_call_takes_tiles);
    CASE(tiles_pass_work_between_threads);
    CASE(misuse_is_named);
}

static void end_with_error(exchange *e, sw_status status, const char *text)
{
    CHECK_FAILS(sw_tiles_wait(e->arrived, 3), status, text);
    CHECK_FAILS(sw_wait(&e->request), status, text);
    job_barrier();
    sw_comm_abort(e->comm);
    close_exchange(e);
}

static void a_forgotten_tile_is_named_on_every_rank(sw_comm *comm, int rank)
{
    exchange e = open_exchange(comm, ALL_REDUCE, 4096, 1024, 1);

    poison(&e);
    for (size_t tile = 0; tile < 4; tile++)
        if (rank != 1 || tile != 2)
            CHECK_OK(sw_tiles_mark(e.ready, tile));
    job_barrier();
    CHECK_OK(start(&e));
    end_with_error(&e, SW_ERR_TIMEOUT, "has not made tile 2 of its send buffer ready");
}

static void a_wait_for_a_tile_of_no_call_times_out(sw_comm *comm, int rank)
{
    sw_tiles *tiles;

    (void)rank;
    CHECK_OK(sw_tiles_create(comm, 4, 64, &tiles, NULL));
    CHECK_OK(sw_comm_set_timeout(comm, 50));
    CHECK_FAILS(sw_tiles_wait(tiles, 3), SW_ERR_TIMEOUT, "for tile 3 in sw_tiles_wait");
    CHECK_OK(sw_tiles_destroy(tiles));
    CHECK_OK(sw_comm_abort(comm));
}

static size_t other_tile_size;

static void tiles_that_differ_are_named(sw_comm *comm, int rank)
{
    exchange e = open_exchange(comm, ALL_REDUCE, 4096, rank ? 1024 : other_tile_size, 1);

    poison(&e);
    for (size_t tile = 0; tile < tile_count(&e, 4096); tile++)
        CHECK_OK(sw_tiles_mark(e.ready, tile));
    CHECK_OK(start(&e));
    end_with_error(&e, SW_ERR_USAGE, "ranks disagree on the size of tiles");
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(everything, .ranks = 3, .env = "SW_SLOT_SIZE=8K");
    if (!layouts_are_usual())
        return job_result();
    RUN_RANKS(everything, .ranks = 1);
    RUN_RANKS(everything, .ranks = 2);
    RUN_RANKS(everything, .ranks = 4, .hosts = "aabb", .env = "SW_ALGO=hierarchical");
    RUN_RANKS(everything, .ranks = 4, .env = "SW_ALGO=halving");
    RUN_RANKS(a_wait_for_a_tile_of_no_call_times_out, .ranks = 1, .owns_comm = true);
    RUN_RANKS(a_forgotten_tile_is_named_on_every_rank, .ranks = 2, .owns_comm = true,
              .options = &(sw_comm_options){ sizeof(sw_comm_options), .timeout_ms = 2000 });
    for (int i = 0; i < 2; i++) {
        other_tile_size = i ? 844 : 512;
        RUN_RANKS(tiles_that_differ_are_named, .ranks = 2, .owns_comm = true);
    }
    return job_result();
}
