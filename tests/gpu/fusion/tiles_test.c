/* Tiles move while a producer on another stream is still at work, and a consumer sees only final
 * ones. */
#include "tile_kernels.h"
#include "upload.h"

extern const unsigned char sw_image_test_fusion_tiles[];

enum { TILE = 1536, TILES = 64, ROOM = TILE * TILES, BLOCK_COUNT = 2100, PRODUCERS = 2 };

typedef struct {
    gpu_rank *self; /* its stream computes */
    CUstream aside; /* and this one communicates */
    CUevent link;
    CUfunction produce, consume;
    sw_tiles *send, *recv;
    sw_call_options options;
    bool in_kernels; /* or else on the stream */
    /* The producer copies `source` to the call's input, and the consumer its output to `seen`. */
    char *source, *input, *output, *seen;
    size_t input_size, output_size;
} bench;

static sw_tiles *make_tiles(gpu_rank *self, uint64_t marks)
{
    sw_tiles *tiles;

    CHECK_OK(sw_tiles_create(self->comm, TILES, TILE, &tiles,
                             &(sw_tiles_options){ sizeof(sw_tiles_options), marks, SW_TILES_GPU }));
    return tiles;
}

static bench open_bench(gpu_rank *self, bool in_kernels)
{
    bench b = { self, .in_kernels = in_kernels };

    b.produce = gpu_kernel(sw_image_test_fusion_tiles, "produce");
    b.consume = gpu_kernel(sw_image_test_fusion_tiles, "consume");
    b.send = make_tiles(self, in_kernels ? PRODUCERS : 1);
    b.recv = make_tiles(self, 1);
    b.source = gpu_alloc(self, NULL, ROOM);
    b.input = gpu_alloc(self, NULL, ROOM);
    b.output = gpu_alloc(self, NULL, ROOM);
    b.seen = gpu_alloc(self, NULL, ROOM);
    CHECK_CU(cu.StreamCreate(&b.aside, CU_STREAM_NON_BLOCKING));
    CHECK_CU(cu.EventCreate(&b.link, CU_EVENT_DISABLE_TIMING));
    b.options = *ON_STREAM(b.aside);
    b.options.send_tiles = b.send;
    b.options.recv_tiles = b.recv;
    job_barrier();
    return b;
}

static void close_bench(const bench *b)
{
    CHECK_OK(sw_tiles_destroy(b->send));
    CHECK_OK(sw_tiles_destroy(b->recv));
    CHECK_CU(cu.StreamDestroy(b->aside));
    CHECK_CU(cu.EventDestroy(b->link));
}

static void follow(const bench *b, CUstream stream, CUstream other)
{
    CHECK_CU(cu.EventRecord(b->link, other));
    CHECK_CU(cu.StreamWaitEvent(stream, b->link, 0));
}

static tile_copy copy_of(const bench *b, sw_tiles *tiles, size_t tile, char *to, const char *from,
                         size_t size)
{
    size_t at = tile * TILE;
    tile_copy c = { NULL, tile, size - at < TILE ? size - at : TILE, to + at, from + at };

    if (b->in_kernels)
        CHECK_OK(sw_tiles_device_handle(tiles, &c.tiles));
    return c;
}

static void produce(const bench *b, size_t tile)
{
    tile_copy c = copy_of(b, b->send, tile, b->input, b->source, b->input_size);

    gpu_launch(b->self, b->produce, PRODUCERS, 32, &c);
    if (!b->in_kernels)
        CHECK_OK(sw_tiles_mark_on_stream(b->send, tile, b->self->stream));
}

static void consume(const bench *b, size_t tile)
{
    tile_copy c = copy_of(b, b->recv, tile, b->seen, b->output, b->output_size);

    if (!b->in_kernels)
        CHECK_OK(sw_tiles_wait_on_stream(b->recv, tile, b->self->stream));
    gpu_launch(b->self, b->consume, 1, 32, &c);
}

static size_t next_of(sw_tiles *tiles)
{
    size_t tile;

    CHECK_OK(sw_tiles_next(tiles, &tile));
    return tile;
}

static void before_the_call(const bench *b)
{
    CHECK_OK(sw_tiles_clear_on_stream(b->recv, b->self->stream));
    follow(b, b->aside, b->self->stream);
}

/* If it `withholds`, the last tile is made only after the first has arrived. So a call that waited
 * for all of its input would never end. Each rank's block must then have three tiles or more. */
static void after_the_call(const bench *b, bool withholds)
{
    size_t count = 0;

    for (size_t tile = next_of(b->send), next; tile != SW_NO_TILE; tile = next) {
        next = next_of(b->send);
        if (next == SW_NO_TILE && withholds)
            consume(b, 0);
        produce(b, tile);
    }
    for (size_t tile; (tile = next_of(b->recv)) != SW_NO_TILE; count++)
        consume(b, tile);
    CHECK_EQ(count, (b->output_size + TILE - 1) / TILE);
    follow(b, b->self->stream, b->aside);
}

static int32_t value_of(int rank, size_t index, int turn)
{
    return (int32_t)(index * 7 + (size_t)turn * 1000003) * (rank + 1);
}

static void enqueue(bench *b, int kind)
{
    sw_comm *comm = b->self->comm;

    before_the_call(b);
    if (kind == ALL_GATHER)
        CHECK_OK(sw_all_gather(comm, b->input, b->output, BLOCK_COUNT, SW_I32, &b->options));
    else
        CHECK_OK((kind == ALL_REDUCE ? sw_all_reduce : sw_reduce_scatter)(
            comm, b->input, b->output, BLOCK_COUNT, SW_I32, SW_SUM, &b->options));
    after_the_call(b, true);
}

static void check_seen(const bench *b, int kind, int turn, int32_t *values)
{
    int n = b->self->size;
    size_t first = kind == REDUCE_SCATTER ? (size_t)b->self->rank * BLOCK_COUNT : 0;

    gpu_read(b->self, values, b->seen, b->output_size);
    CHECK_OK(sw_comm_error(b->self->comm));
    for (size_t i = 0; i < b->output_size / 4; i++)
        CHECK_EQ(values[i], kind == ALL_GATHER
                                ? value_of((int)(i / BLOCK_COUNT), i % BLOCK_COUNT, turn)
                                : value_of(0, first + i, turn) * (n * (n + 1) / 2));
}

/* No other tile's mark can vouch for any block's part of it. */
static void one_tile_comes_from_several_blocks(gpu_rank *self)
{
    enum { COUNT = ROOM / 4 };
    bench b = open_bench(self, true);
    int32_t *values = malloc(ROOM);
    tile_copy c = { .size = ROOM, .to = b.seen, .from = b.output };
    sw_tiles *whole;

    CHECK_OK(sw_tiles_create(self->comm, 1, ROOM, &whole,
                             &(sw_tiles_options){ sizeof(sw_tiles_options), 1, SW_TILES_GPU }));
    CHECK_OK(sw_tiles_device_handle(whole, &c.tiles));
    for (size_t i = 0; i < COUNT; i++)
        values[i] = value_of(self->rank, i, 0);
    gpu_write(self, b.input, values, ROOM);
    job_barrier();
    b.options.send_tiles = NULL;
    b.options.recv_tiles = whole;
    CHECK_OK(sw_all_reduce(self->comm, b.input, b.output, COUNT, SW_I32, SW_SUM, &b.options));
    gpu_launch(self, b.consume, 1, 32, &c);
    b.output_size = ROOM;
    check_seen(&b, ALL_REDUCE, 0, values);
    CHECK_CU(cu.StreamSynchronize(b.aside));
    job_barrier();
    CHECK_OK(sw_tiles_destroy(whole));
    close_bench(&b);
    free(values);
}

/* Each runs once as it is called, and twice from a graph, on new values. */
static void collectives_overlap_with_their_neighbours(gpu_rank *self)
{
    static const int kinds[] = { REDUCE_SCATTER, ALL_REDUCE, ALL_GATHER };
    bench b = open_bench(self, (self->rank + self->seed) % 2);
    int32_t *values = malloc(ROOM);
    CUgraphExec graph = NULL;

    for (int turn = 0; turn < 9; turn++) {
        int kind = kinds[turn / 3];

        b.input_size = (size_t)BLOCK_COUNT * 4 * (kind == REDUCE_SCATTER ? self->size : 1);
        b.output_size = (size_t)BLOCK_COUNT * 4 * (kind == ALL_GATHER ? self->size : 1);
        for (size_t i = 0; i < b.input_size / 4; i++)
            values[i] = value_of(self->rank, i, turn);
        gpu_write(self, b.source, values, b.input_size);
        if (turn % 3 == 1)
            gpu_begin_capture(self);
        if (turn % 3 < 2)
            enqueue(&b, kind);
        if (turn % 3 == 1)
            graph = gpu_end_capture(self);
        if (turn % 3)
            CHECK_CU(cu.GraphLaunch(graph, self->stream));
        check_seen(&b, kind, turn, values);
        if (turn % 3 == 2)
            CHECK_CU(cu.GraphExecDestroy(graph));
    }
    free(values);
    job_barrier();
    close_bench(&b);
}

/* Both forms, with rows that plans keep whole and rows that they cut. Then groups and experts. */
static void the_fused_call_takes_tiles(gpu_rank *self)
{
    char *place = gpu_alloc(self, NULL, 1 << 20), *seen = malloc(ROOM);
    bench b = open_bench(self, (self->rank + self->seed) % 2);

    for (int turn = 0; turn < 6; turn++) {
        norm_spec spec = { turn / 2 != 1 ? 203 : 2,
                           turn / 2 != 1 ? 96 : 2500,
                           SW_BF16,
                           turn % 2 ? SW_RMSNORM_SHARDED : 0,
                           self->seed + turn,
                           1e-5f,
                           .top_k = turn == 5 ? 2 : 0,
                           .fp8 = turn < 4 ? (fp8_kind)(self->rank % 3) : NO_FP8,
                           .group_count = turn < 4 ? 0 : 16,
                           SW_QUANT_NVFP4,
                           SW_SCALES_SWIZZLED };
        uploaded m = upload(self, spec, self->size, place, 1 << 20);

        b.input = (char *)m.args.x;
        b.output = m.args.out;
        b.input_size = b.output_size = spec.tokens * spec.hidden * 2;
        gpu_write(self, b.source, m.trial->args.x, b.input_size);
        gpu_write(self, b.input, memset(seen, 0x11, ROOM), b.input_size);
        before_the_call(&b);
        CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &m.args, &b.options));
        after_the_call(&b, turn / 2 != 1 && !spec.top_k);
        gpu_read(self, seen, b.seen, b.output_size);
        CHECK(!memcmp(seen, m.trial->expected + (b.output - place), b.output_size));
        check_uploaded(self, &m);
    }
    free(seen);
    close_bench(&b);
}

/* The second communicator's kernel keeps the first from being freed until it too is aborted. */
static void tiles_may_go_before_an_abort_has_finished(gpu_rank *self)
{
    gpu_rank children[2] = { *self, *self };
    sw_tiles *tiles[2];

    for (int i = 0; i < 2; i++) {
        CHECK_OK(sw_comm_split(self->comm, 0, 0, &children[i].comm, NULL));
        tiles[i] = make_tiles(&children[i], 1);
    }
    CHECK_OK(sw_tiles_wait_on_stream(tiles[1], 0, self->stream));
    for (int i = 0; i < 2; i++) {
        CHECK_OK(sw_comm_abort(children[i].comm));
        CHECK_OK(sw_tiles_destroy(tiles[i]));
    }
    gpu_sync(self);
    CHECK_OK(sw_comm_error(self->comm));
}

static void tiles_of_the_wrong_kind_are_refused(gpu_rank *self)
{
    bench b = open_bench(self, false);
    sw_request *request;
    sw_tiles *on_host;
    int32_t value = 0;

    CHECK_OK(sw_tiles_create(self->comm, 1, 4, &on_host, NULL));
    CHECK_FAILS(sw_tiles_mark(b.send, 0), SW_ERR_ARGUMENT, "sw_tiles_mark_on_stream");
    CHECK_FAILS(sw_tiles_wait(b.recv, 0), SW_ERR_ARGUMENT, "sw_tiles_wait_on_stream");
    CHECK_FAILS(sw_tiles_clear(b.recv), SW_ERR_ARGUMENT, "sw_tiles_clear_on_stream");
    CHECK_FAILS(sw_tiles_mark_on_stream(b.send, TILES, b.aside), SW_ERR_ARGUMENT, "no tile 64");
    CHECK_FAILS(sw_tiles_wait_on_stream(on_host, 0, b.aside), SW_ERR_ARGUMENT,
                "without SW_TILES_GPU");
    CHECK_FAILS(sw_all_reduce(
                    self->comm, &value, &value, 1, SW_I32, SW_SUM,
                    &(sw_call_options){ sizeof(sw_call_options), &request, .send_tiles = b.send }),
                SW_ERR_ARGUMENT, "without SW_TILES_GPU");
    b.options.send_tiles = on_host;
    CHECK_FAILS(sw_all_reduce(self->comm, b.input, b.output, 1, SW_I32, SW_SUM, &b.options),
                SW_ERR_ARGUMENT, "with SW_TILES_GPU");
    CHECK_OK(sw_tiles_destroy(on_host));
    CHECK_OK(sw_comm_error(self->comm));
    close_bench(&b);
}

static void start_two_tiles(const bench *b)
{
    sw_status status =
        sw_all_reduce(b->self->comm, b->input, b->output, TILE / 2, SW_I32, SW_SUM, &b->options);

    CHECK(!status || status == sw_comm_error(b->self->comm)); /* the peer's may have come first */
}

/* In these the tiles outlive the communicator. */
static void an_unmarked_tile_is_named(gpu_rank *self)
{
    bench b = open_bench(self, false);

    CHECK_OK(sw_comm_set_timeout(self->comm, self->rank ? 300 : 60000));
    CHECK_OK(sw_tiles_mark_on_stream(b.send, 0, self->stream));
    if (self->rank == 0)
        CHECK_OK(sw_tiles_mark_on_stream(b.send, 1, self->stream));
    start_two_tiles(&b);
    if (self->rank == 0)
        CHECK_OK(sw_tiles_wait_on_stream(b.recv, 1, self->stream));
    fixture_check_ending(self, SW_ERR_TIMEOUT, "rank 1", "send tile 1");
    close_bench(&b);
}

/* The argument is the cause to expect. The fused call waits in the kernel that packs its rows. */
static void a_missing_mark_gets_its_likely_cause(gpu_rank *self)
{
    norm_spec spec = { 4, TILE / 2, SW_BF16, .eps = 1e-5f, .gaps = { 8 } };
    uploaded m = upload(self, spec, self->size, gpu_alloc(self, NULL, 1 << 20), 1 << 20);
    sw_call_options options = *ON_STREAM(self->stream);

    options.send_tiles = make_tiles(self, 1);
    CHECK_OK(sw_comm_set_timeout(self->comm, 300));
    CHECK_OK(sw_tiles_mark_on_stream(options.send_tiles, 0, self->stream));
    CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &m.args, &options));
    gpu_sync(self);
    CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_TIMEOUT, self->argument);
    fixture_check_ending(self, SW_ERR_TIMEOUT, "send tile 1 ready", "all_reduce_rmsnorm(4 tokens");
    CHECK_OK(sw_tiles_destroy(options.send_tiles));
    /* The outputs are undefined, so this only frees the trial. */
    memcpy(m.trial->expected, m.trial->arena, m.trial->arena_size);
    norm_check(m.trial);
}

static void a_tile_that_no_call_brings_times_out(gpu_rank *self)
{
    sw_tiles *tiles = make_tiles(self, 1);

    CHECK_OK(sw_comm_set_timeout(self->comm, 100));
    CHECK_OK(sw_tiles_wait_on_stream(tiles, 5, self->stream));
    fixture_check_ending(self, SW_ERR_TIMEOUT, "100 ms", "wait for tile 5");
    CHECK_OK(sw_tiles_destroy(tiles));
}

static void old_marks_are_named(gpu_rank *self)
{
    bench b = open_bench(self, false);

    b.options.send_tiles = NULL;
    start_two_tiles(&b);
    start_two_tiles(&b);
    fixture_check_ending(self, SW_ERR_USAGE, "an earlier call's marks", "sw_tiles_clear_on_stream");
    close_bench(&b);
}

static void a_kernel_that_marks_no_tile_is_named(gpu_rank *self)
{
    bench b = open_bench(self, true);
    tile_copy c = { .tile = TILES };

    CHECK_OK(sw_tiles_device_handle(b.send, &c.tiles));
    gpu_launch(self, b.produce, 1, 32, &c);
    fixture_check_ending(self, SW_ERR_USAGE, "named tile 64", "there are 64");
    close_bench(&b);
}

static void tiles_that_differ_are_named(gpu_rank *self)
{
    float *data = gpu_alloc(self, NULL, 4096);
    sw_call_options options = *ON_STREAM(self->stream);

    CHECK_OK(sw_tiles_create(self->comm, 4, self->rank ? 1744 : 1024, &options.recv_tiles,
                             &(sw_tiles_options){ sizeof(sw_tiles_options), 1, SW_TILES_GPU }));
    job_barrier();
    sw_status status = sw_all_reduce(self->comm, data, data, 1024, SW_F32, SW_SUM, &options);
    CHECK(status == SW_OK || status == SW_ERR_USAGE);
    fixture_check_ending(self, SW_ERR_USAGE, "ranks disagree on the size of tiles", "has 1744");
    CHECK_OK(sw_tiles_destroy(options.recv_tiles));
}

int main(void)
{
    RUN_GPUS(collectives_overlap_with_their_neighbours, .ranks = 2, .env = STRIPED, .seeds = 2,
             .races = true);
    RUN_GPUS(collectives_overlap_with_their_neighbours, .ranks = 3, .env = SMALL "SW_ALGO=ring",
             .threads = true);
    RUN_GPUS(collectives_overlap_with_their_neighbours, .ranks = 4, .env = SMALL, .hosts = "aabb");
    RUN_GPUS(one_tile_comes_from_several_blocks, .ranks = 2, .env = STRIPED, .races = true);
    RUN_GPUS(the_fused_call_takes_tiles, .ranks = 2, .env = SMALL, .seeds = 2, .races = true);
    RUN_GPUS(the_fused_call_takes_tiles, .ranks = 4, .env = SMALL, .hosts = "aabb");
    RUN_GPUS(the_fused_call_takes_tiles, .ranks = 8, .env = SMALL);
    RUN_GPUS(tiles_may_go_before_an_abort_has_finished, .ranks = 1, .env = SMALL);
    RUN_GPUS(tiles_of_the_wrong_kind_are_refused, .ranks = 1, .env = SMALL);
    RUN_GPUS(an_unmarked_tile_is_named, .ranks = 2, .env = SMALL);
    RUN_GPUS(tiles_that_differ_are_named, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_missing_mark_gets_its_likely_cause, .ranks = 1, .argument = "lazy loading",
             .env = SMALL "CUDA_MODULE_LOADING=LAZY");
    RUN_GPUS(a_missing_mark_gets_its_likely_cause, .ranks = 1, .argument = "has not marked it",
             .env = SMALL "CUDA_MODULE_LOADING=EAGER");
    RUN_GPUS(a_tile_that_no_call_brings_times_out, .ranks = 1, .env = SMALL);
    RUN_GPUS(old_marks_are_named, .ranks = 2, .env = SMALL, .races = true);
    RUN_GPUS(a_kernel_that_marks_no_tile_is_named, .ranks = 1, .env = SMALL);
    return job_result();
}
