/* Two tensor-parallel GEMMs on cuBLAS, whose communication runs beside them on a second stream in
 * four ways. Each is checked against the same work with no overlap.
 *
 *   nvcc gemm_overlap_cublas.c $(pkg-config --cflags --libs switchyard) -lcublas -o gemm_overlap
 *   mpirun -n 2 ./gemm_overlap
 */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <switchyard.h>

enum { HIDDEN = 256, TILE_ROWS = 32, TILES_A_RANK = 4, COMMUNICATING_SMS = 8 };

typedef float row[HIDDEN];

static sw_comm *comm;
static cublasHandle_t blas;
static cudaStream_t compute, network;
static cudaEvent_t link_event;
static sw_tiles *tiles;
static size_t rank, tokens, own_tokens;
static row *weight, *x, *y; /* on the GPU */

static void stop_unless(bool good, const char *why)
{
    if (!good) {
        fprintf(stderr, "rank %zu: %s\n", rank, why);
        exit(1);
    }
}

static void must(sw_status status)
{
    stop_unless(status == SW_OK, sw_last_error());
}

static void must_cuda(cudaError_t error)
{
    stop_unless(error == cudaSuccess, cudaGetErrorString(error));
}

static void must_blas(cublasStatus_t status)
{
    stop_unless(status == CUBLAS_STATUS_SUCCESS, cublasGetStatusString(status));
}

static void follow(cudaStream_t stream, cudaStream_t other)
{
    must_cuda(cudaEventRecord(link_event, other));
    must_cuda(cudaStreamWaitEvent(stream, link_event, 0));
}

/* y = x * weight, for one tile of rows. cuBLAS counts by columns, so the factors swap. */
static void multiply(size_t tile)
{
    const float one = 1, zero = 0;

    must_blas(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, HIDDEN, TILE_ROWS, HIDDEN, &one, *weight,
                          HIDDEN, x[tile * TILE_ROWS], HIDDEN, &zero, y[tile * TILE_ROWS], HIDDEN));
}

static void multiply_rows(size_t first, size_t end)
{
    for (size_t tile = first / TILE_ROWS; tile < end / TILE_ROWS; tile++)
        multiply(tile);
}

static size_t next_tile(void)
{
    size_t tile;

    must(sw_tiles_next(tiles, &tile));
    return tile;
}

/* Options for a call that starts after what has been computed so far. */
static sw_call_options after_compute(void)
{
    follow(network, compute);
    return (sw_call_options){ .size = sizeof(sw_call_options),
                              .flags = SW_CALL_STREAM,
                              .stream = network };
}

/* Each tile is multiplied once it has arrived. */
static void all_gather_gemm(bool overlaps)
{
    sw_call_options options = after_compute();

    options.recv_tiles = overlaps ? tiles : NULL;
    must(sw_all_gather(comm, x + rank * own_tokens, x, own_tokens * HIDDEN, SW_F32, &options));
    if (!overlaps) {
        follow(compute, network);
        multiply_rows(0, tokens);
    }
    for (size_t tile; overlaps && (tile = next_tile()) != SW_NO_TILE;) {
        must(sw_tiles_wait_on_stream(tiles, tile, compute));
        multiply(tile);
    }
}

/* The call starts first, and each tile leaves as soon as it is made. */
static void gemm_reduce(bool overlaps, bool scatters)
{
    if (!overlaps)
        multiply_rows(0, tokens);
    sw_call_options options = after_compute();

    options.send_tiles = overlaps ? tiles : NULL;
    if (scatters)
        must(sw_reduce_scatter(comm, y, y + rank * own_tokens, own_tokens * HIDDEN, SW_F32, SW_SUM,
                               &options));
    else
        must(sw_all_reduce(comm, y, y, tokens * HIDDEN, SW_F32, SW_SUM, &options));
    for (size_t tile; overlaps && (tile = next_tile()) != SW_NO_TILE;) {
        multiply(tile);
        must(sw_tiles_mark_on_stream(tiles, tile, compute));
    }
}

static void gemm_reduce_scatter(bool overlaps)
{
    gemm_reduce(overlaps, true);
}

static void gemm_all_reduce(bool overlaps)
{
    gemm_reduce(overlaps, false);
}

/* The first batch is summed and normalised while the second is multiplied. */
static void two_batches(bool overlaps)
{
    sw_split_options split = { sizeof split, TILE_ROWS };
    size_t cuts[3] = { 0, tokens, tokens };

    if (overlaps)
        must(sw_split_tokens(tokens, &split, &cuts[1]));
    for (int half = 0; half < 2; half++) {
        sw_rmsnorm_args args = { .size = sizeof args,
                                 .tokens = cuts[half + 1] - cuts[half],
                                 .hidden = HIDDEN,
                                 .type = SW_F32,
                                 .eps = 1e-6f,
                                 .x = y + cuts[half],
                                 .weight = weight,
                                 .out = y + cuts[half] };

        multiply_rows(cuts[half], cuts[half + 1]);
        sw_call_options options = after_compute();
        must(sw_all_reduce_rmsnorm(comm, &args, &options));
    }
}

/* Small integers, so that sums are exact in any order. */
static void fill(row *to, size_t rows, unsigned seed, float *room)
{
    for (size_t i = 0; i < rows * HIDDEN; i++) {
        seed = seed * 1664525 + 1013904223;
        room[i] = (float)(seed >> 29) - 4;
    }
    must_cuda(cudaMemcpyAsync(to, room, rows * sizeof(row), cudaMemcpyHostToDevice, compute));
    must_cuda(cudaStreamSynchronize(compute));
}

/* The run with no overlap goes first, which also has cuBLAS load its kernels. Loading one waits
 * for the GPU, so it must not happen while a call waits for a tile. */
static void compare(const char *what, void (*layer)(bool overlaps), size_t first, size_t rows)
{
    size_t room = tokens + HIDDEN;
    row *results[2] = { calloc(room, sizeof(row)), calloc(room, sizeof(row)) };

    stop_unless(results[0] && results[1], "out of memory");
    for (int overlaps = 0; overlaps < 2; overlaps++) {
        fill(weight, HIDDEN, 1, *results[overlaps]);
        fill(x, tokens, 100 + (unsigned)rank, *results[overlaps]);
        fill(y, tokens, 2, *results[overlaps]);
        must(sw_tiles_clear_on_stream(tiles, compute));
        layer(overlaps);
        follow(compute, network);
        must_cuda(cudaMemcpyAsync(results[overlaps], y + first, rows * sizeof(row),
                                  cudaMemcpyDeviceToHost, compute));
        must_cuda(cudaStreamSynchronize(compute));
        must(sw_comm_error(comm));
    }
    stop_unless(!memcmp((char *)results[0], (char *)results[1], rows * sizeof(row)), what);
    printf("rank %zu: %s is right\n", rank, what);
    free(results[0]);
    free(results[1]);
}

static void start_gpu(void)
{
    int count, least, greatest;

    must_cuda(cudaGetDeviceCount(&count));
    must_cuda(cudaSetDevice((int)rank % count));
    must(sw_comm_attach_gpu(comm, NULL));
    /* With the higher priority, a call gets the next SMs that a GEMM gives up. */
    must_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    must_cuda(cudaStreamCreateWithPriority(&compute, cudaStreamNonBlocking, least));
    must_cuda(cudaStreamCreateWithPriority(&network, cudaStreamNonBlocking, greatest));
    must_cuda(cudaEventCreateWithFlags(&link_event, cudaEventDisableTiming));
    must_blas(cublasCreate(&blas));
    must_blas(cublasSetStream(blas, compute));
    must_cuda(cudaMalloc((void **)&weight, (HIDDEN + 2 * tokens) * sizeof(row)));
    x = weight + HIDDEN;
    y = x + tokens;
}

int main(void)
{
    sw_comm_options capped = { .size = sizeof capped, .max_sms = COMMUNICATING_SMS };
    sw_tiles_options on_gpu = { .size = sizeof on_gpu, .flags = SW_TILES_GPU };

    must(sw_comm_init_from_env(&comm, &capped));
    rank = (size_t)sw_comm_rank(comm);
    own_tokens = (size_t)TILES_A_RANK * TILE_ROWS;
    tokens = (size_t)sw_comm_size(comm) * own_tokens;
    start_gpu();
    must(sw_tiles_create(comm, tokens / TILE_ROWS, TILE_ROWS * sizeof(row), &tiles, &on_gpu));

    compare("all-gather + GEMM", all_gather_gemm, 0, tokens);
    compare("GEMM + reduce-scatter", gemm_reduce_scatter, rank * own_tokens, own_tokens);
    compare("GEMM + all-reduce", gemm_all_reduce, 0, tokens);
    compare("two batches + RMSNorm", two_batches, 0, tokens);

    must(sw_tiles_destroy(tiles));
    must(sw_comm_destroy(comm));
    must_blas(cublasDestroy(blas));
    must_cuda(cudaFree(weight));
    return 0;
}
