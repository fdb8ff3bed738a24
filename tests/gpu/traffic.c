/* Traffic on GPU windows. */
#include "gpu/traffic.h"

sw_window *new_window(sw_comm *comm, size_t size, void *memory, uint64_t flags)
{
    sw_window_options options = { sizeof options, memory, .flags = SW_WINDOW_GPU | flags };
    sw_window *window;

    CHECK_OK(sw_window_create(comm, size, &window, &options));
    return window;
}

static unsigned char *make_pattern(size_t size, uint64_t seed)
{
    unsigned char *bytes = malloc(size + 1);

    CHECK(bytes);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)random_next(&seed);
    return bytes;
}

void write_pattern(gpu_rank *self, void *to, size_t size, uint64_t seed)
{
    unsigned char *bytes = make_pattern(size, seed);

    gpu_write(self, to, bytes, size);
    free(bytes);
}

void check_pattern(gpu_rank *self, const void *at, size_t size, uint64_t seed)
{
    unsigned char *expected = make_pattern(size, seed), *found = malloc(size + 1);

    CHECK(found);
    gpu_read(self, found, at, size);
    for (size_t i = 0; i < size; i++)
        if (found[i] != expected[i])
            FAIL("rank %d: byte %zu of %zu is %u, not %u", self->rank, i, size, found[i],
                 expected[i]);
    free(expected);
    free(found);
}

void exchange(gpu_rank *self, sw_comm *comm, sw_window *window, void *source, size_t size,
              uint64_t round)
{
    enum { DATA, CHECKED };
    int rank = sw_comm_rank(comm), n = sw_comm_size(comm);
    const char *own = sw_window_pointer(window, rank);

    write_pattern(self, source, size, round << 8 | (unsigned)rank);
    for (int peer = 0; peer < n; peer++)
        CHECK_OK(sw_put_signal_on_stream(window, peer, (size_t)rank * size, source, size, DATA,
                                         self->stream));
    for (int peer = 0; peer < n; peer++)
        CHECK_OK(sw_signal_wait_on_stream(window, peer, DATA, round, self->stream));
    gpu_sync(self);
    CHECK_OK(sw_comm_error(comm));
    for (int peer = 0; peer < n; peer++)
        check_pattern(self, own + (size_t)peer * size, size, round << 8 | (unsigned)peer);
    for (int peer = 0; peer < n; peer++)
        CHECK_OK(sw_signal_on_stream(window, peer, CHECKED, self->stream));
    for (int peer = 0; peer < n; peer++)
        CHECK_OK(sw_signal_take_on_stream(window, peer, CHECKED, 1, self->stream));
    gpu_sync(self);
    CHECK_OK(sw_comm_error(comm));
}

void exchange_once(gpu_rank *self, sw_comm *comm)
{
    enum { SIZE = 1000 };
    size_t n = (size_t)sw_comm_size(comm);
    sw_window *window = new_window(comm, (n + 1) * SIZE, NULL, 0);

    exchange(self, comm, window, (char *)sw_window_pointer(window, sw_comm_rank(comm)) + n * SIZE,
             SIZE, 1);
    CHECK_OK(sw_window_destroy(window));
}
