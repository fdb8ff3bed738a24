/* Memory for the tests of registered buffers, and calls on it whose results are checked. */
#ifndef SW_TESTS_STREAM_POOL_H
#define SW_TESTS_STREAM_POOL_H

#include "fixture.h"

typedef enum { POOL_VMM, POOL_LEGACY, POOL_WINDOW } pool_kind;

typedef struct {
    gpu_rank *self;
    pool_kind kind;
    unsigned char *memory;
    sw_registration *registration;
    sw_window *window;
} pool;

/* Only a window is collective. */
pool pool_open(gpu_rank *self, pool_kind kind, size_t size);
void pool_close(pool *p);

/* The bytes of bytes_fill. Both follow the work on the rank's stream, and wait for it. */
void write_pattern(gpu_rank *self, void *to, size_t size, uint64_t seed);
void check_pattern(gpu_rank *self, const void *from, size_t size, uint64_t seed);

/* One group, which sends to the next rank and receives from the one before. */
void pass_round(gpu_rank *self, const void *send, void *recv, size_t size, uint64_t flags);

/* Hold the rank's stream until the gate is opened. */
volatile uint32_t *close_gate(gpu_rank *self);
void open_gate(volatile uint32_t *gate);

#endif
