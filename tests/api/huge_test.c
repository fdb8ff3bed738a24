/* Messages whose sizes and offsets do not fit in 31 or 32 bits.
 *
 * A source is mostly untouched memory, which reads as zeros and costs nothing, with a numbered
 * mark every so often. Only one rank has a full-sized destination. */
#include "layouts.h"
#include "trial.h"

#include <sys/mman.h>

#define GIB ((size_t)1 << 30)
#define SIZE (4 * GIB + 4101)

enum { MARK_STRIDE = 40 * 1024 * 1024 + 13 };

static unsigned char *map(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    CHECK(memory != MAP_FAILED);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

/* Marks count back from the last byte, which is thus one of them. */
static void mark(unsigned char *bytes, size_t size, int first)
{
    for (size_t i = 0; i * MARK_STRIDE < size; i++)
        bytes[size - 1 - i * MARK_STRIDE] = first ? first + i : 0;
}

/* The marks are `factor` times a source's, and all else is zero. Clears them for the next test. */
static void check_marks(unsigned char *bytes, size_t size, int factor)
{
    for (size_t i = 0; i * MARK_STRIDE < size; i++)
        CHECK_EQ(bytes[size - 1 - i * MARK_STRIDE], factor * (1 + i));
    mark(bytes, size, 0);
    CHECK(bytes_all(bytes, size + 1, 0));
}

static void sizes_above_4_gib_are_right_to_the_last_byte(sw_comm *comm, int rank)
{
    size_t half = 2 * GIB + 5;
    unsigned char *send = map(SIZE), *recv = map(SIZE + 1);

    mark(send, SIZE, 1);
    CHECK_OK(sw_reduce(comm, send, rank ? recv : NULL, SIZE, SW_U8, SW_SUM, 1, NULL));
    if (rank == 1)
        check_marks(recv, SIZE, 2);

    CHECK_OK(rank ? sw_recv(comm, recv, SIZE, 0, 0, NULL, NULL)
                  : sw_send(comm, send, SIZE, 1, 0, NULL));
    if (rank == 1)
        check_marks(recv, SIZE, 1);

    /* Only the total passes 4 GiB. */
    CHECK_OK(sw_gather(comm, send + SIZE - half, rank ? recv : NULL, half, SW_U8, 1, NULL));
    for (int block = 1; rank == 1 && block >= 0; block--)
        check_marks(recv + block * half, half, 1);
}

static void a_put_above_4_gib_is_right_to_the_last_byte(sw_comm *comm, int rank)
{
    unsigned char *memory = map(SIZE + 1);
    sw_window_options options = { .size = sizeof options, .memory = memory };
    sw_window *window;

    CHECK_OK(sw_window_create(comm, rank ? SIZE : 0, &window, &options));
    if (rank == 0) {
        mark(memory, SIZE, 1);
        CHECK_OK(sw_put_signal(window, 1, 0, memory, SIZE, 0));
    } else {
        CHECK_OK(sw_signal_wait(window, 0, 0, 1));
        check_marks(memory, SIZE, 1);
    }
    CHECK_OK(sw_window_destroy(window));
}

/* The number after `name` in a file, or UINT64_MAX. */
static uint64_t number_in(const char *path, const char *name)
{
    FILE *file = fopen(path, "r");
    uint64_t value = UINT64_MAX;
    char line[256], *end;

    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0) {
            uint64_t number = strtoull(line + strlen(name), &end, 10);
            value = end == line + strlen(name) ? value : number;
        }
    if (file)
        fclose(file);
    return value;
}

int main(void)
{
    if (number_in("/proc/meminfo", "MemAvailable:") < 6 * GIB / KIB ||
        number_in("/sys/fs/cgroup/memory.max", "") < 6 * GIB) {
        printf("skipped: this test needs 6 GiB of memory\n");
        return EXIT_SKIPPED;
    }
    RUN_RANKS(sizes_above_4_gib_are_right_to_the_last_byte, .ranks = 2, .deadline_s = 120);
    RUN_RANKS(a_put_above_4_gib_is_right_to_the_last_byte, .ranks = 2, .hosts = "ab",
              .deadline_s = 120);
    return job_result();
}
