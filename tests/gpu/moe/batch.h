/* A batch of the MoE model with its arrays on the GPU. Each has exactly its size there, so the
 * simulator catches an access past its end. */
#ifndef SW_TESTS_GPU_MOE_BATCH_H
#define SW_TESTS_GPU_MOE_BATCH_H

#include "gpu/support/gpu.h"
#include "moe/model.h"

enum { BATCH_ARRAYS = 32 };

typedef struct {
    gpu_rank *self;
    model m;
    sw_moe *moe;
    sw_moe_route *routes[2];
    sw_call_options options;
} layer;

/* Collective. It adds SW_MOE_GPU to the flags. */
layer layer_new(gpu_rank *self, sw_moe_config config);
void layer_place(layer *l, const model *m);

typedef struct {
    sw_moe_tokens tokens;
    sw_moe_rows rows;
    sw_moe_sums sums;
} batch_calls;

typedef struct {
    void *host, *device;
    size_t size;
} batch_array;

/* Zeroed, and with `m` and the choices set, it is ready for batch_load. */
typedef struct {
    model m;
    bool transposed_scales, has_values, has_own_weights, has_ready;
    int bias_count;
    uint64_t sum_flags;

    batch_calls host, gpu;
    size_t outputs_size;
    batch_array arrays[BATCH_ARRAYS];
    size_t array_count;
} batch;

/* Make the inputs of a dispatch and a combine. With SW_MOE_SAME_ROUTE it is a backward pass. After
 * batch_check it may be called again for a model of the same sizes, and keeps the GPU's addresses.
 */
void batch_load(gpu_rank *self, batch *b);

/* Overwrite one of its arrays, in stream order. */
void batch_spoil(gpu_rank *self, const batch *b, const void *device);

/* Wait for the stream, and compare all outputs with the model. */
void batch_check(gpu_rank *self, batch *b);

/* Freeing waits for the whole context. */
void batch_free(batch *b);

#endif
