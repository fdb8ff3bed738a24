/* Making and ending the GPU's side of a sw_moe. */
#include "gpu/driver/module.h"
#include "gpu/runtime/window.h"
#include "moe/gpu/state.h"

#include <stdlib.h>

SW_DECLARE_IMAGE(moe_dispatch);
SW_DECLARE_IMAGE(moe_combine);

/* Throughput mode runs beside the experts' kernels, so by default it leaves them most SMs. */
enum { THROUGHPUT_BLOCKS = 24 };

static const struct {
    const unsigned char *image;
    const char *name;
} kernel_names[SW_MOE_KERNELS] = {
    [SW_MOE_SEND_TOKENS] = { sw_image_moe_dispatch, "sw_moe_send_tokens" },
    [SW_MOE_RECEIVE_TOKENS] = { sw_image_moe_dispatch, "sw_moe_receive_tokens" },
    [SW_MOE_RECEIVE_BY_EXPERT] = { sw_image_moe_dispatch, "sw_moe_receive_by_expert" },
    [SW_MOE_REPORT_COUNTS] = { sw_image_moe_dispatch, "sw_moe_report_counts" },
    [SW_MOE_STORE_PLACEMENT] = { sw_image_moe_dispatch, "sw_moe_store_placement" },
    [SW_MOE_SEND_ROWS] = { sw_image_moe_combine, "sw_moe_send_rows" },
    [SW_MOE_RELAY_SUMS] = { sw_image_moe_combine, "sw_moe_relay_sums" },
    [SW_MOE_RECEIVE_SUMS] = { sw_image_moe_combine, "sw_moe_receive_sums" },
};

sw_status sw_moe_gpu_measure(sw_moe *moe, bool reproducible)
{
    int *nodes = calloc((size_t)moe->size, sizeof *nodes), count = 0;
    sw_gpu_hold hold;

    if (!nodes)
        return sw_fail_memory("a list of nodes");
    sw_status status = sw_hold_gpu(moe->group, "sw_moe_create", &hold);
    if (!status) {
        for (int rank = 0; rank < moe->size; rank++) {
            int first = hold.gpu->properties[rank].domain;

            nodes[rank] = first == rank ? count++ : nodes[first];
        }
        sw_release_gpu(&hold);
        status = sw_moe_geometry_init(&moe->geometry, &moe->config, reproducible, moe->size, count,
                                      nodes);
    }
    free(nodes);
    return status;
}

static void disown(sw_moe_gpu *gpu)
{
    if (atomic_fetch_sub(&gpu->owners, 1) > 1)
        return;
    for (sw_moe_gpu_route *route = gpu->routes, *next; route; route = next) {
        next = route->next;
        free(route);
    }
    free(gpu);
}

static void close_client(sw_gpu_client *client)
{
    sw_moe_gpu *gpu = (sw_moe_gpu *)client;

    sw_moe_gpu_free_memory(gpu);
    if (gpu->stream)
        sw_cu.StreamDestroy(gpu->stream);
    disown(gpu);
}

/* A block has a thread for each choice, and the grid a warp for each piece of a batch's rows. */
static void size_grid(sw_moe_gpu *gpu, const sw_moe *moe)
{
    const sw_moe_config *c = &moe->config;
    uint64_t choices = c->max_tokens * c->top_k;
    uint64_t pieces = choices * sw_divide_up(moe->geometry.row_size, SW_MOE_GPU_PIECE);
    uint64_t cap = sw_launcher_max_blocks(moe->group->gpu->launcher);

    if (c->sm_count || c->mode == SW_MOE_THROUGHPUT)
        cap = sw_min(cap, c->sm_count ? c->sm_count : THROUGHPUT_BLOCKS);
    uint64_t warps = sw_min(sw_divide_up(sw_max(choices, pieces / 4), 32), SW_MOE_GPU_WARPS);
    gpu->threads = 32 * (unsigned)warps;
    gpu->blocks = (unsigned)sw_min(cap, sw_divide_up(pieces, warps));
}

static sw_status prepare(sw_moe *moe, const sw_gpu_hold *hold)
{
    sw_moe_gpu *gpu = moe->gpu = calloc(1, sizeof *gpu);
    sw_status status = SW_OK;

    if (!gpu)
        return sw_fail_memory("a sw_moe");
    gpu->client = (sw_gpu_client){ close_client, sw_moe_gpu_name_wait, sw_moe_gpu_explain };
    gpu->group = moe->group;
    atomic_init(&gpu->owners, 2);
    sw_gpu_add_client(hold->gpu, &gpu->client);
    size_grid(gpu, moe);
    for (int i = 0; i < SW_MOE_KERNELS && !status; i++)
        status = sw_cuda_kernel(kernel_names[i].image, kernel_names[i].name, &gpu->kernels[i]);
    if (status || (status = SW_CU(StreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING)))
        return status;
    return sw_moe_gpu_make_shape(gpu, moe);
}

static sw_status make_window(sw_moe *moe)
{
    sw_moe_gpu_shape *s = &moe->gpu->shape;
    sw_window_shape shape = { .size = s->in_flight * s->slot_size +
                                      moe->config.buffer_rows * s->row_size,
                              .signal_count = s->in_flight * SW_MOE_GPU_SIGNALS,
                              .flags = SW_WINDOW_GPU };
    sw_status status = sw_gpu_window_create(moe->group, &shape, SW_READ_BY_DOMAIN, &moe->window);

    if (status)
        return status;
    s->window = moe->window->gpu->handle;
    s->staged = sw_gpu_window_has_source_by(moe->group->gpu, moe->window->gpu, SW_PATH_STAGED);
    return SW_OK;
}

sw_status sw_moe_gpu_open(sw_moe *moe)
{
    sw_gpu_hold hold;
    sw_status status = sw_hold_gpu(moe->group, "sw_moe_create", &hold);

    if (status)
        return sw_group_agree(moe->group, status);
    /* The wait is for graphs, which need not follow the communicator's other calls. */
    if (!(status = sw_group_agree(moe->group, prepare(moe, &hold))) &&
        !(status = make_window(moe)) && !(status = sw_moe_gpu_place(moe)))
        status = SW_CU(StreamSynchronize, moe->gpu->stream);
    sw_release_gpu(&hold);
    return status;
}

void sw_moe_gpu_free(sw_moe_gpu *gpu)
{
    if (!gpu)
        return;
    sw_gpu_close_client(gpu->group, &gpu->client);
    disown(gpu);
}
