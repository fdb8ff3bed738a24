/* Trainers, which each hold some rows of a matrix, write new weights straight into servers, which
 * each hold some columns.
 *
 *   mpirun -n 2 ./weight_update train id.bin &
 *   mpirun -n 3 ./weight_update serve id.bin
 */
#include "two_jobs.h"

enum { ROWS = 240, COLUMNS = 600, VERSIONS = 3, UPDATED = 0, READY };

static float weight_of(int version, size_t row, size_t column)
{
    return (float)(version + 10 * (row * COLUMNS + column));
}

/* Where part `i` of `parts` starts. */
static size_t start_of(size_t total, int i, int parts)
{
    return total * (size_t)i / (size_t)parts;
}

static void train(const two_jobs *jobs, sw_window *window, int version)
{
    static float weights[ROWS][COLUMNS];
    size_t top = start_of(ROWS, jobs->rank, jobs->sizes[0]);
    size_t bottom = start_of(ROWS, jobs->rank + 1, jobs->sizes[0]);

    for (size_t row = top; row < bottom; row++)
        for (size_t column = 0; column < COLUMNS; column++)
            weights[row][column] = weight_of(version, row, column);
    for (int server = 0; server < jobs->sizes[1]; server++) {
        size_t left = start_of(COLUMNS, server, jobs->sizes[1]);
        size_t width = (start_of(COLUMNS, server + 1, jobs->sizes[1]) - left) * sizeof(float);
        sw_strides block = { .size = sizeof block,
                             .run_size = width,
                             .dimensions = 1,
                             .counts = { bottom - top },
                             .source_strides = { sizeof weights[0] },
                             .target_strides = { width } };
        int peer = jobs->sizes[0] + server;

        must(sw_signal_wait(window, peer, READY, (uint64_t)version));
        must(sw_put_strided(window, peer, top * width, &weights[top][left], &block, UPDATED));
    }
    must(sw_flush(window));
}

static void serve(const two_jobs *jobs, sw_window *window, int version, size_t left, size_t columns)
{
    const float *weights = sw_window_pointer(window, sw_comm_rank(jobs->all));

    for (int trainer = 0; trainer < jobs->sizes[0]; trainer++)
        must(sw_signal(window, trainer, READY));
    for (int trainer = 0; trainer < jobs->sizes[0]; trainer++)
        must(sw_signal_wait(window, trainer, UPDATED, (uint64_t)version));
    for (size_t i = 0; i < ROWS * columns; i++)
        require(weights[i] == weight_of(version, i / columns, left + i % columns),
                "a weight is wrong");
    printf("server %d has version %d\n", jobs->rank, version);
}

int main(int argc, char **argv)
{
    two_jobs jobs = join_two_jobs(argc, argv, "train", "serve");
    size_t left = start_of(COLUMNS, jobs.rank, jobs.sizes[1]);
    size_t columns = jobs.side == 1 ? start_of(COLUMNS, jobs.rank + 1, jobs.sizes[1]) - left : 0;
    sw_window *window;

    must(sw_window_create(jobs.all, ROWS * columns * sizeof(float), &window, NULL));
    for (int version = 1; version <= VERSIONS; version++)
        if (jobs.side == 0)
            train(&jobs, window, version);
        else
            serve(&jobs, window, version, left, columns);
    must(sw_window_destroy(window));
    must(sw_comm_destroy(jobs.all));
    return 0;
}
