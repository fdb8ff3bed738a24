/* A tensor-parallel MLP on OpenBLAS, whose communication runs beside its GEMMs in four ways. Each
 * is checked against the whole layer computed on one rank.
 *
 *   cc gemm_overlap.c $(pkg-config --cflags --libs switchyard openblas) -lm -o gemm_overlap
 *   OPENBLAS_NUM_THREADS=1 mpirun -n 2 ./gemm_overlap
 */
#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <switchyard.h>

enum { HIDDEN = 256, INNER_SHARE = 128, TILE_ROWS = 16, TILES_A_RANK = 4 };

typedef float row[HIDDEN];
typedef float inner_row[INNER_SHARE];

static sw_comm *comm;
static size_t rank, ranks, tokens, own_tokens;
static inner_row up[HIDDEN];               /* this rank's columns of the first weight */
static row down[INNER_SHARE], norm_weight; /* and its rows of the second */

static void must(sw_status status)
{
    if (status != SW_OK) {
        fprintf(stderr, "rank %zu: %s\n", rank, sw_last_error());
        exit(1);
    }
}

static void fill(float *values, size_t count, unsigned seed)
{
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)(seed >> 16) / 327680 - 0.1f;
    }
}

static void load_weights(size_t of_rank)
{
    fill((float *)up, HIDDEN * INNER_SHARE, 2 * (unsigned)of_rank + 10);
    fill((float *)down, INNER_SHARE * HIDDEN, 2 * (unsigned)of_rank + 11);
    fill(norm_weight, HIDDEN, 1);
}

static void project_up(row *x, inner_row *inner, size_t rows)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, INNER_SHARE, HIDDEN, 1, *x,
                HIDDEN, *up, INNER_SHARE, 0, *inner, INNER_SHARE);
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < INNER_SHARE; j++)
            inner[i][j] = fmaxf(inner[i][j], 0);
}

/* y = inner * down + keep * y */
static void project_down(inner_row *inner, row *y, size_t rows, float keep)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, HIDDEN, INNER_SHARE, 1,
                *inner, INNER_SHARE, *down, HIDDEN, keep, *y, HIDDEN);
}

/* Each rank has only its own tokens, and multiplies the others' as they arrive. */
static void all_gather_gemm(sw_tiles *tiles, row *x, inner_row *inner)
{
    sw_request *request;
    sw_call_options options = { .size = sizeof options, .request = &request, .recv_tiles = tiles };
    size_t tile;

    must(sw_all_gather(comm, x + rank * own_tokens, x, own_tokens * HIDDEN, SW_F32, &options));
    for (must(sw_tiles_next(tiles, &tile)); tile != SW_NO_TILE; must(sw_tiles_next(tiles, &tile)))
        project_up(x + tile * TILE_ROWS, inner + tile * TILE_ROWS, TILE_ROWS);
    must(sw_wait(&request));
}

/* The call starts first, and each tile leaves as soon as it is made. */
static void gemm_reduce(sw_tiles *tiles, inner_row *inner, row *y, int scatter)
{
    sw_request *request;
    sw_call_options options = { .size = sizeof options, .request = &request, .send_tiles = tiles };
    size_t tile;

    if (scatter)
        must(sw_reduce_scatter(comm, y, y + rank * own_tokens, own_tokens * HIDDEN, SW_F32, SW_SUM,
                               &options));
    else
        must(sw_all_reduce(comm, y, y, tokens * HIDDEN, SW_F32, SW_SUM, &options));
    for (must(sw_tiles_next(tiles, &tile)); tile != SW_NO_TILE; must(sw_tiles_next(tiles, &tile))) {
        project_down(inner + tile * TILE_ROWS, y + tile * TILE_ROWS, TILE_ROWS, 0);
        must(sw_tiles_mark(tiles, tile));
    }
    must(sw_wait(&request));
}

static sw_rmsnorm_args norm_in_place(row *y, row *residual, size_t rows)
{
    return (sw_rmsnorm_args){ .size = sizeof(sw_rmsnorm_args),
                              .tokens = rows,
                              .hidden = HIDDEN,
                              .type = SW_F32,
                              .eps = 1e-6f,
                              .x = y,
                              .residual = residual,
                              .weight = norm_weight,
                              .out = y };
}

/* The first batch is summed and normalised while the second is multiplied. */
static void two_batches(row *x, inner_row *inner, row *y)
{
    sw_request *requests[2];
    size_t cuts[3] = { 0, 0, tokens };

    must(sw_split_tokens(tokens, &(sw_split_options){ sizeof(sw_split_options), TILE_ROWS },
                         &cuts[1]));
    for (int half = 0; half < 2; half++) {
        size_t first = cuts[half], rows = cuts[half + 1] - first;
        sw_call_options options = { .size = sizeof options, .request = &requests[half] };
        sw_rmsnorm_args args = norm_in_place(y + first, x + first, rows);

        project_up(x + first, inner + first, rows);
        project_down(inner + first, y + first, rows, 0);
        must(sw_all_reduce_rmsnorm(comm, &args, &options));
    }
    must(sw_wait_all(requests, 2));
}

static void compare(const char *what, row *got, row *expected, size_t rows)
{
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < HIDDEN; j++)
            if (!(fabsf(got[i][j] - expected[i][j]) < 1e-5f)) {
                fprintf(stderr, "rank %zu: %s is wrong in row %zu\n", rank, what, i);
                exit(1);
            }
    printf("rank %zu: %s is right\n", rank, what);
}

int main(void)
{
    sw_tiles *tiles;

    must(sw_comm_init_from_env(&comm, NULL));
    rank = (size_t)sw_comm_rank(comm);
    ranks = (size_t)sw_comm_size(comm);
    own_tokens = TILES_A_RANK * TILE_ROWS;
    tokens = ranks * own_tokens;
    row *x = calloc(4 * tokens, sizeof *x), *y = x + tokens, *whole_x = y + tokens;
    row *whole_y = whole_x + tokens;
    inner_row *inner = calloc(tokens, sizeof *inner);
    if (!x || !inner)
        exit(1);

    for (size_t r = 0; r < ranks; r++)
        fill(whole_x[r * own_tokens], own_tokens * HIDDEN, 1000 + (unsigned)r);
    for (size_t r = 0; r < ranks; r++) {
        load_weights(r);
        project_up(whole_x, inner, tokens);
        project_down(inner, whole_y, tokens, 1);
    }

    load_weights(rank);
    fill(x[rank * own_tokens], own_tokens * HIDDEN, 1000 + (unsigned)rank);
    must(sw_tiles_create(comm, tokens / TILE_ROWS, TILE_ROWS * sizeof(row), &tiles, NULL));
    all_gather_gemm(tiles, x, inner);
    gemm_reduce(tiles, inner, y, 1);
    compare("all-gather + GEMM + reduce-scatter", y + rank * own_tokens,
            whole_y + rank * own_tokens, own_tokens);
    gemm_reduce(tiles, inner, y, 0);
    compare("GEMM + all-reduce", y, whole_y, tokens);

    sw_rmsnorm_args args = norm_in_place(whole_y, whole_x, tokens);
    must(sw_rmsnorm(&args));
    two_batches(x, inner, y);
    compare("two batches + RMSNorm", y, whole_y, tokens);

    must(sw_tiles_destroy(tiles));
    must(sw_comm_destroy(comm));
    free(x);
    free(inner);
    return 0;
}
