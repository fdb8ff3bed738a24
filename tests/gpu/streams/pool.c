/* See pool.h. */
#include "pool.h"

pool pool_open(gpu_rank *self, pool_kind kind, size_t size)
{
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU };
    pool p = { self, kind };
    void *memory = NULL;

    if (kind == POOL_LEGACY)
        memory = gpu_alloc(self, NULL, size);
    else
        CHECK_OK(sw_gpu_mem_alloc(&memory, size));
    options.memory = p.memory = memory;
    if (kind == POOL_WINDOW)
        CHECK_OK(sw_window_create(self->comm, size, &p.window, &options));
    else
        CHECK_OK(sw_comm_register(self->comm, memory, size, &p.registration));
    return p;
}

void pool_close(pool *p)
{
    gpu_sync(p->self);
    if (p->self->comm) {
        CHECK_OK(sw_window_destroy(p->window));
        CHECK_OK(sw_comm_deregister(p->self->comm, p->registration));
    }
    if (p->kind != POOL_LEGACY)
        CHECK_OK(sw_gpu_mem_free(p->memory));
}

void write_pattern(gpu_rank *self, void *to, size_t size, uint64_t seed)
{
    unsigned char *bytes = memory_new(size, false, seed);

    gpu_write(self, to, bytes, size);
    free(bytes);
}

void check_pattern(gpu_rank *self, const void *from, size_t size, uint64_t seed)
{
    unsigned char *got = memory_new(size, false, ~seed);

    gpu_read(self, got, from, size);
    if (self->comm)
        CHECK_OK(sw_comm_error(self->comm));
    CHECK(bytes_match(got, size, seed));
    free(got);
}

void pass_round(gpu_rank *self, const void *send, void *recv, size_t size, uint64_t flags)
{
    sw_request *requests[2];
    sw_call_options options = *IN_GROUP(self->stream, requests);

    options.flags |= flags;
    CHECK_OK(sw_send(self->comm, send, size, (self->rank + 1) % self->size, 3, &options));
    options.request++;
    CHECK_OK(sw_recv(self->comm, recv, size, (self->rank + self->size - 1) % self->size, 3, NULL,
                     &options));
    CHECK_OK(sw_wait_all(requests, 2));
}

volatile uint32_t *close_gate(gpu_rank *self)
{
    void *gate;

    CHECK_CU(cu.MemHostAlloc(&gate, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
    *(uint32_t *)gate = 0;
    CHECK_CU(cu.StreamWaitValue32(self->stream, gpu_address(gate), 1, CU_STREAM_WAIT_VALUE_EQ));
    return gate;
}

void open_gate(volatile uint32_t *gate)
{
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
}
