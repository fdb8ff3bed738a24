/* One-shot and two-shot take an epilogue that the library does not know, in both partitions. The
 * test launches the kernels itself, on a window of its own. */
#include "epilogue_kernels.h"
#include "gpu/support/gpu.h"

extern const unsigned char sw_image_test_epilogue[];

/* A row is two parts of packets, and ends in a ragged unit. A two-shot takes several rounds. */
enum { ROWS = 7, COLUMNS = 75, COUNT = ROWS * COLUMNS, ROW_SIZE = 4 * COLUMNS, SIZE = 4 * COUNT };
enum { PACKET_ROOM = 256, PARTS = 2, SLOT_SIZE = 384, STRIPES = ROWS * PARTS, THREADS = 32 };

static const struct {
    const char *kernel;
    bool is_one_shot, by_rows, sharded;
} cases[] = {
    { "one_shot_by_bytes", true },       { "two_shot_by_bytes", false },
    { "one_shot_by_rows", true, true },  { "one_shot_by_rows", true, true, true },
    { "two_shot_by_rows", false, true }, { "two_shot_by_rows", false, true, true },
};
enum { CASES = sizeof cases / sizeof *cases };

static sw_tuned_area open_area(gpu_rank *self, sw_window **window)
{
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU | SW_WINDOW_MULTICAST };
    sw_tuned_area area = sw_tuned_lay_out(self->size, PACKET_ROOM, SLOT_SIZE);
    sw_device_window *handle, copy;

    CHECK_OK(sw_window_create(self->comm, (size_t)STRIPES * area.stride, window, &options));
    CHECK_OK(sw_window_device_handle(*window, &handle));
    gpu_read(self, &copy, handle, sizeof copy);
    area.comm = copy.comm;
    area.rank = self->rank;
    area.multicast = sw_window_multicast_pointer(*window);
    for (int rank = 0; rank < self->size; rank++)
        area.parts[rank] = sw_window_pointer(*window, rank);
    return area;
}

/* The first two ranks own a block each. */
static sw_blocks_call two_shot_of(sw_tuned_area area, char *from, char *to)
{
    enum { FIRST = 1152 };

    return (sw_blocks_call){ .data = { from, to },
                             .arithmetic.type = SW_F32,
                             .largest = FIRST,
                             .stripes = 2,
                             .least_share = 128,
                             .results_at = SLOT_SIZE / 2,
                             .area = area,
                             .blocks = { { { 0, FIRST }, { FIRST, SIZE - FIRST } },
                                         { { 0, FIRST }, { FIRST, SIZE - FIRST } } } };
}

/* Element i of rank r is (r + 1) * i, and that of the bias is i * i. */
static float biased_sum(int ranks, int i, bool by_rows)
{
    int column = by_rows ? i % COLUMNS : i, sum = ranks * (ranks + 1) / 2 * i;

    return (float)(sum + column * column);
}

static void every_kernel_applies_the_epilogue(gpu_rank *self)
{
    float input[COUNT], bias[COUNT], output[COUNT];
    CUfunction kernels[CASES];
    sw_window *window;

    for (int i = 0; i < COUNT; i++) {
        input[i] = (float)((self->rank + 1) * i);
        bias[i] = (float)(i * i);
    }
    for (int c = 0; c < CASES; c++)
        kernels[c] = gpu_kernel(sw_image_test_epilogue, cases[c].kernel);
    char *from = gpu_alloc(self, input, SIZE), *to = gpu_alloc(self, NULL, SIZE);
    biased_call call = { .bias = gpu_alloc(self, bias, SIZE) };
    sw_tuned_area area = open_area(self, &window);

    job_barrier();
    for (int c = 0; c < CASES; c++) {
        call.one_shot = (sw_tuned_call){ .input = from,
                                         .output = to,
                                         .size = SIZE,
                                         .share = PACKET_ROOM,
                                         .stripes = (SIZE + PACKET_ROOM - 1) / PACKET_ROOM,
                                         .type = SW_F32,
                                         .area = area };
        if (!cases[c].is_one_shot)
            call.two_shot = two_shot_of(area, from, to);
        if (cases[c].by_rows)
            call.by_rows = (sw_stripes_call){ .area = area,
                                              .stripes = 2,
                                              .parts = PARTS,
                                              .norm = { .type = SW_F32,
                                                        .tokens = ROWS,
                                                        .row_size = ROW_SIZE,
                                                        .sharded = cases[c].sharded,
                                                        .x = { from, ROW_SIZE },
                                                        .out = { to, ROW_SIZE } } };
        gpu_write(self, to, input, SIZE);
        gpu_launch(self, kernels[c], 2, THREADS, &call);
        gpu_read(self, output, to, SIZE);
        CHECK_OK(sw_comm_error(self->comm));
        for (int i = 0; i < COUNT; i++) {
            float expected = biased_sum(self->size, i, cases[c].by_rows);

            if (cases[c].by_rows)
                expected -= biased_sum(self->size, i - i % COLUMNS, true);
            if (output[i] != expected)
                FAIL("case %d, %s: element %d is %g, not %g", c, cases[c].kernel, i, output[i],
                     expected);
        }
    }
    job_barrier();
    CHECK_OK(sw_window_destroy(window));
}

int main(void)
{
    RUN_GPUS(every_kernel_applies_the_epilogue, .ranks = 2, .env = "SW_GPU_STAGING=1M");
    RUN_GPUS(every_kernel_applies_the_epilogue, .ranks = 3,
             .env = "SW_GPU_STAGING=1M SW_MULTICAST=0");
    return job_result();
}
