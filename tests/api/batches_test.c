/* Paged, strided and scattered puts, against a copy that plain loops make; and merging two jobs. */
#include "layouts.h"
#include "trial.h"

enum { SIZE = 256 << 10, PAGES = 100 };

static unsigned char *sources[JOB_MAX_RANKS];

static void check_arrival(sw_window *window, int from, uint64_t signals,
                          const unsigned char *expected)
{
    uint64_t value;

    CHECK_OK(sw_signal_wait(window, from, 1, signals));
    CHECK(!expected || memcmp(sw_window_pointer(window, job_rank()), expected, SIZE) == 0);
    CHECK_OK(sw_flush(window));
    job_barrier();
    CHECK_OK(sw_signal_test(window, from, 1, &value));
    CHECK_EQ(value, signals);
    job_barrier();
}

static void shuffle(uint32_t *pages, uint64_t *seed)
{
    for (uint32_t i = 0; i < PAGES; i++) {
        uint32_t other = random_below(seed, 3) ? i : (uint32_t)random_below(seed, i + 1);

        pages[i] = pages[other];
        pages[other] = i;
    }
}

static void pages_and_strides_land_where_they_should(sw_comm *comm, int rank)
{
    static unsigned char expected[SIZE];
    int n = job_size(), to = (rank + 1) % n, from = (rank + n - 1) % n;
    uint64_t seed = 1, signals = 0;
    sw_window *window;

    memset(expected, 0, SIZE);
    CHECK_OK(sw_window_create(comm, SIZE, &window, NULL));
    for (int round = 0; round < 12; round++) {
        uint32_t here[PAGES] = { 0 }, there[PAGES] = { 0 };
        size_t size = 1 + random_below(&seed, 2000), offset = random_below(&seed, 999);
        sw_pages pages = { sizeof pages,
                           round ? PAGES - round : 0,
                           size,
                           round % 4 ? here : NULL,
                           round % 3 ? there : NULL,
                           round % 2 ? size + 7 : 0,
                           round % 5 ? 0 : size + 100 };

        shuffle(here, &seed);
        shuffle(there, &seed);
        for (size_t i = 0; i < pages.count; i++)
            memcpy(expected + offset + (round % 3 ? there[i] : i) * (round % 5 ? size : size + 100),
                   sources[from] + (round % 4 ? here[i] : i) * (round % 2 ? size + 7 : size), size);
        CHECK_OK(sw_put_pages(window, to, offset, sources[rank], &pages, 1));
        check_arrival(window, from, ++signals, expected);

        size = 1 + size % 90;
        size_t row = size + round % 2 * 3;
        sw_strides strides = { sizeof strides,    size,
                               round % 4,         { 9, 5, 3 },
                               { size, 1000, 0 }, { row, 10 * row, 7000 } };
        for (size_t k = 0; k < (round % 4 > 2 ? 3 : 1); k++)
            for (size_t j = 0; j < (round % 4 > 1 ? 5 : 1); j++)
                for (size_t i = 0; i < (round % 4 > 0 ? 9 : 1); i++)
                    memcpy(expected + offset + i * row + j * 10 * row + k * 7000,
                           sources[from] + i * size + j * 1000, size);
        CHECK_OK(sw_put_strided(window, to, offset, sources[rank], &strides, 1));
        check_arrival(window, from, ++signals, expected);
    }
    CHECK_OK(sw_window_destroy(window));
}

static void each_peer_gets_its_pieces_and_one_signal(sw_comm *comm, int rank)
{
    enum { EACH = 5000, PIECE = 8 };
    static sw_piece pieces[3 * EACH];
    static unsigned char expected[SIZE];
    int n = job_size();
    sw_window *window;

    CHECK_OK(sw_window_create(comm, SIZE, &window, NULL));
    for (int i = 0; i < n * EACH; i++) {
        size_t k = (size_t)(i / (100 * n)) * 100 + i % 100;
        int peer = i / 100 % n;

        pieces[i] =
            (sw_piece){ peer, (k * n + rank) * PIECE, sources[rank] + k * 11 + peer, PIECE };
        memcpy(expected + (k * n + peer) * PIECE, sources[peer] + k * 11 + rank, PIECE);
    }
    CHECK_OK(sw_put_many(window, pieces, (size_t)n * EACH, 1));
    for (int from = 0; from < n; from++)
        check_arrival(window, from, 1, from == n - 1 ? expected : NULL);
    CHECK_OK(sw_window_destroy(window));
}

static void a_bad_piece_stops_all(sw_comm *comm, int rank)
{
    const uint32_t far[] = { 0, 1, SIZE / 64 };
    const sw_piece pieces[] = { { 0, 0, sources[0], 9 }, { job_size(), 0, sources[0], 9 } };
    const void *source = sources[rank];
    sw_window *window;

    CHECK_OK(sw_window_create(comm, SIZE, &window, NULL));
#define PAGES_OF(...) (&(sw_pages){ sizeof(sw_pages), __VA_ARGS__ })
#define STRIDES_OF(...) (&(sw_strides){ sizeof(sw_strides), __VA_ARGS__ })
    CHECK_FAILS(sw_put_pages(window, 0, 0, source, PAGES_OF(3, 64, NULL, far), 1), SW_ERR_ARGUMENT,
                "piece 2");
    CHECK_FAILS(sw_put_pages(window, 0, 0, source, PAGES_OF(SIZE_MAX, 64), 1), SW_ERR_ARGUMENT,
                "overflows");
    CHECK_FAILS(sw_put_pages(window, 0, 0, NULL, PAGES_OF(2, 64), 1), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_put_pages(window, 0, 0, source, NULL, 1), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_put_pages(window, 0, 0, source, PAGES_OF(2, 64), 16), SW_ERR_ARGUMENT, "index");
    CHECK_FAILS(sw_put_pages(NULL, 0, 0, source, PAGES_OF(2, 64), 1), SW_ERR_ARGUMENT, "window");
    CHECK_FAILS(sw_put_strided(window, 0, 0, source, STRIDES_OF(8, 4), 1), SW_ERR_ARGUMENT,
                "limit is 3");
    CHECK_FAILS(
        sw_put_strided(window, 0, 0, source, STRIDES_OF(8, 1, { 2 }, { 0 }, { SIZE - 7 }), 1),
        SW_ERR_ARGUMENT, "range");
    CHECK_FAILS(sw_put_strided(window, 0, 0, source, STRIDES_OF(8, 2, { 1 << 30, 1 << 30 }), 1),
                SW_ERR_ARGUMENT, "range");
    CHECK_FAILS(sw_put_strided(window, 0, 0, source, STRIDES_OF(8, 2, { SIZE_MAX, 2 }), 1),
                SW_ERR_ARGUMENT, "overflows");
    CHECK_FAILS(sw_put_many(window, pieces, 2, 1), SW_ERR_ARGUMENT, "piece 1");
    CHECK_FAILS(sw_put_many(window, NULL, 2, 1), SW_ERR_ARGUMENT, "NULL");
    CHECK_OK(sw_put_many(window, NULL, 0, 1));
    CHECK_OK(sw_signal(window, 0, 0));
    for (int from = 0; rank == 0 && from < job_size(); from++)
        CHECK_OK(sw_signal_wait(window, from, 0, 1));
    CHECK(bytes_all(sw_window_pointer(window, rank), SIZE, 0));
    check_arrival(window, 1, 0, NULL);
    CHECK_OK(sw_window_destroy(window));
}

static void batches_of_puts(sw_comm *comm, int rank)
{
    for (int i = 0; i < job_size(); i++)
        sources[i] = memory_new(SIZE, false, i);
    CASE(pages_and_strides_land_where_they_should);
    CASE(each_peer_gets_its_pieces_and_one_signal);
    CASE(a_bad_piece_stops_all);
}

/* The even ranks are one job, and the odd ones another that comes first. */
static void two_jobs_merge_through_one_id(sw_comm *world, int rank)
{
    sw_unique_id id, ids[5];
    sw_comm *own, *both;
    int32_t order[5], mine = rank;

    CHECK_OK(sw_comm_split(world, rank % 2, 0, &own, NULL));
    CHECK_FAILS(sw_comm_merge(own, &id, 2, &both, NULL), SW_ERR_ARGUMENT, "side is 2");
    CHECK_FAILS(sw_comm_merge(own, NULL, 0, &both, NULL), SW_ERR_ARGUMENT, "id is NULL");
    for (int attempt = 0; attempt < 2; attempt++) {
        if (rank == 4)
            CHECK_OK(sw_comm_unique_id(own, &id));
        job_all_gather(&id, ids, sizeof id);
        if (attempt == 0)
            CHECK_FAILS(sw_comm_merge(own, &ids[4], 1, &both, NULL), SW_ERR_USAGE, "twice");
        else
            CHECK_OK(sw_comm_merge(own, rank < 2 ? &ids[4] : NULL, rank % 2 == 0, &both, NULL));
    }
    CHECK_OK(sw_comm_destroy(own));
    CHECK_OK(sw_all_gather(both, &mine, order, 1, SW_I32, NULL));
    CHECK(memcmp(order, (int32_t[]){ 1, 3, 0, 2, 4 }, sizeof order) == 0);
    CHECK_OK(sw_comm_destroy(both));
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(batches_of_puts, .ranks = 3);
    RUN_EVERYWHERE(two_jobs_merge_through_one_id, .ranks = 5);
    return job_result();
}
