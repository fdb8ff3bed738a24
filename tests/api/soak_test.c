/* A long run of mixed calls leaves memory, mappings, descriptors and threads where they were.
 *
 * usage: test_api_soak CALLS HOSTS...
 *
 * Each rank makes CALLS calls. HOSTS has a character for each rank, which names its node. */
#include "support/ranks.h"

#include <dirent.h>
#include <malloc.h>

enum { LARGEST = 64 << 10, MAX_RANKS = 8, CHECKPOINTS = 10, RARE = 500 };

static uint64_t call_target;

typedef struct {
    sw_comm *comm;
    int rank, size;
    uint64_t random; /* alike on all ranks */
    uint64_t calls, windows, splits, allocations;
    uint32_t base; /* element i of rank r's input is base + 1000 r + i */
    uint32_t in[LARGEST * MAX_RANKS], out[LARGEST * MAX_RANKS];
} soak;

static const uint32_t *input(const soak *s, uint32_t *buffer, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer[i] = s->base + 1000 * s->rank + i;
    return buffer;
}

static void check_copy(const soak *s, const uint32_t *got, size_t count, int source, size_t first)
{
    for (size_t i = 0; i < count; i++)
        CHECK_EQ(got[i], (uint32_t)(s->base + 1000 * source + first + i));
}

static void check_sum(const soak *s, const uint32_t *got, size_t count, size_t first)
{
    uint32_t n = s->size;

    for (size_t i = 0; i < count; i++)
        CHECK_EQ(got[i], (uint32_t)(n * (s->base + first + i) + 500 * n * (n - 1)));
}

static void collective(soak *s, size_t count)
{
    int root = (int)random_below(&s->random, s->size);
    sw_request *request = NULL;
    sw_call_options later = { sizeof later, &request };
    const sw_call_options *how = random_below(&s->random, 8) ? NULL : &later;
    const uint32_t *in = input(s, s->in, count * s->size);
    uint64_t kind = random_below(&s->random, 7);

    CHECK_OK(kind == 0   ? sw_all_reduce(s->comm, in, s->out, count, SW_U32, SW_SUM, how)
             : kind == 1 ? sw_reduce(s->comm, in, s->out, count, SW_U32, SW_SUM, root, how)
             : kind == 2 ? sw_reduce_scatter(s->comm, in, s->out, count, SW_U32, SW_SUM, how)
             : kind == 3 ? sw_broadcast(s->comm, in, s->out, count, SW_U32, root, how)
             : kind == 4 ? sw_all_gather(s->comm, in, s->out, count, SW_U32, how)
             : kind == 5 ? sw_all_to_all(s->comm, in, s->out, count, SW_U32, how)
                         : sw_barrier(s->comm, how));
    CHECK_OK(sw_wait(&request));
    if (kind == 0 || kind == 2 || (kind == 1 && s->rank == root))
        check_sum(s, s->out, count, kind == 2 ? s->rank * count : 0);
    if (kind == 3)
        check_copy(s, s->out, count, root, 0);
    for (int source = 0; (kind == 4 || kind == 5) && source < s->size; source++)
        check_copy(s, s->out + source * count, count, source, kind == 5 ? s->rank * count : 0);
    s->calls++;
}

static void exchange(soak *s, size_t count)
{
    int step = (int)random_below(&s->random, s->size), from = (s->rank + s->size - step) % s->size;
    int tag = (int)(s->calls % INT32_MAX), source = -1;
    sw_request *request;

    CHECK_OK(sw_send(s->comm, input(s, s->in, count), 4 * count, (s->rank + step) % s->size, tag,
                     &(sw_call_options){ sizeof(sw_call_options), &request }));
    CHECK_OK(sw_recv(s->comm, s->out, 4 * count, random_below(&s->random, 4) ? from : SW_ANY_SOURCE,
                     tag, &source, NULL));
    CHECK_OK(sw_wait(&request));
    CHECK_EQ(source, from);
    check_copy(s, s->out, count, from, 0);
    s->calls += 2;
}

static void use_a_window(soak *s, size_t count)
{
    int from = (s->rank + s->size - 1) % s->size;
    sw_window_options options = { sizeof options, random_below(&s->random, 2) ? s->out : NULL };
    sw_window *window;

    CHECK_OK(sw_window_create(s->comm, 4 * count, &window, &options));
    CHECK_OK(
        sw_put_signal(window, (s->rank + 1) % s->size, 0, input(s, s->in, count), 4 * count, 1));
    CHECK_OK(sw_signal_wait(window, from, 1, 1));
    check_copy(s, sw_window_pointer(window, s->rank), count, from, 0);
    CHECK_OK(sw_window_destroy(window));
    s->calls += 4;
    s->windows++;
}

static void use_a_child(soak *s, size_t count)
{
    sw_comm *child;

    CHECK_OK(sw_comm_split(s->comm, 0, -s->rank, &child, NULL));
    CHECK_OK(sw_all_reduce(child, input(s, s->in, count), s->out, count, SW_U32, SW_SUM, NULL));
    check_sum(s, s->out, count, 0);
    CHECK_OK(sw_comm_destroy(child));
    s->calls += 3;
    s->splits++;
}

/* It is large enough for peers on the node to map it. */
static void use_an_allocation(soak *s)
{
    size_t count = LARGEST / 4;
    void *memory;

    CHECK_OK(sw_mem_alloc(&memory, 4 * count));
    CHECK_OK(sw_all_gather(s->comm, input(s, memory, count), s->out, count, SW_U32, NULL));
    for (int source = 0; source < s->size; source++)
        check_copy(s, s->out + source * count, count, source, 0);
    CHECK_OK(sw_mem_free(memory));
    s->calls += 3;
    s->allocations++;
}

static void take_a_step(soak *s)
{
    size_t count = 1 + random_below(&s->random, random_below(&s->random, 128) ? 96 : LARGEST);
    uint64_t choice = random_below(&s->random, 10 * RARE);

    s->base = (uint32_t)random_next(&s->random);
    if (choice == 0)
        use_a_child(s, count);
    else if (choice <= 5)
        use_a_window(s, count);
    else if (choice <= 10)
        use_an_allocation(s);
    else if (choice % 4 == 0)
        exchange(s, count);
    else
        collective(s, count);
}

typedef struct {
    long heap_kib, private_kib, shared_kib, mappings, descriptors, threads;
} usage;

/* The number after `name` in a file, or with NULL the number of its lines. */
static long read_figure(const char *path, const char *name)
{
    FILE *file = fopen(path, "r");
    char line[1024];
    long figure = 0;

    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (!name)
            figure++;
        else if (strncmp(line, name, strlen(name)) == 0)
            figure = strtol(line + strlen(name), NULL, 10);
    fclose(file);
    return figure;
}

static usage measure(void)
{
    struct mallinfo2 heap = mallinfo2();
    usage now = { (long)(heap.uordblks + heap.hblkhd) >> 10,
                  read_figure("/proc/self/status", "RssAnon:"),
                  read_figure("/proc/self/status", "RssShmem:"),
                  read_figure("/proc/self/maps", NULL),
                  .threads = read_figure("/proc/self/status", "Threads:") };
    DIR *folder = opendir("/proc/self/fd");

    CHECK(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        now.descriptors += entry->d_name[0] != '.';
    closedir(folder);
    return now;
}

/* Staging gets its pages on first use, and is allowed up to its limit. A rank maps what it writes
 * as well as what it reads. The other margins cover what is made once, at a random moment: a new
 * plan, a thread's arena, a control connection. */
static void check_flat(sw_comm *comm, usage first, usage now)
{
    sw_comm_stats stats = { .size = sizeof stats };

    CHECK_OK(sw_comm_get_stats(comm, &stats));
    long staging_kib = (long)(stats.staging_limit >> 10);
    CHECK(now.heap_kib <= first.heap_kib + 256);
    CHECK(now.private_kib <= first.private_kib + 2048 + staging_kib / 2);
    CHECK(now.shared_kib <= 2 * staging_kib + 1024);
    CHECK(now.mappings <= first.mappings + 16);
    CHECK(now.descriptors <= first.descriptors + 4);
    CHECK(now.threads <= first.threads + 1);
}

static void mixed_calls_hold_resources_flat(sw_comm *comm, int rank)
{
    static soak s;
    usage first = { 0 };

    memset(&s, 0, sizeof s); /* so that its pages count from the start */
    s.comm = comm;
    s.rank = rank;
    s.size = job_size();
    if (rank == 0)
        printf("    calls  heap KiB  private KiB  shared KiB  mappings  descriptors  threads\n");
    for (uint64_t checkpoint = 1; checkpoint <= CHECKPOINTS; checkpoint++) {
        while (s.calls < call_target * checkpoint / CHECKPOINTS)
            take_a_step(&s);
        CHECK_OK(sw_barrier(comm, NULL));
        usage now = measure();
        if (rank == 0)
            printf("%9" PRIu64 " %9ld %12ld %11ld %9ld %12ld %8ld\n", s.calls, now.heap_kib,
                   now.private_kib, now.shared_kib, now.mappings, now.descriptors, now.threads);
        fflush(stdout);
        if (checkpoint <= 2)
            first = now;
        check_flat(comm, first, now);
        job_barrier();
    }
    CHECK(s.windows && s.splits && s.allocations);
    if (rank == 0)
        printf("%" PRIu64 " windows, %" PRIu64 " splits, %" PRIu64 " allocations\n", s.windows,
               s.splits, s.allocations);
}

int main(int argc, char **argv)
{
    call_target = argc > 2 ? strtoull(argv[1], NULL, 10) : 0;
    if (call_target < 100 * RARE)
        FAIL("usage: %s CALLS HOSTS..., with %d calls or more", argv[0], 100 * RARE);
    setenv("SW_TRANSPORTS", "shm,tcp", 0);
    for (int i = 2; i < argc; i++) {
        CHECK(strlen(argv[i]) <= MAX_RANKS);
        RUN_RANKS(mixed_calls_hold_resources_flat, .ranks = (int)strlen(argv[i]), .hosts = argv[i],
                  .deadline_s = (int)(120 + call_target / 2000));
    }
    return job_result();
}
