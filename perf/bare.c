/* The bare loop. Of the forms that were tried on a Zen 3, these were the fastest. */
#include "bare.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "team.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

enum { FLAGS = 64, CHUNK = 16 << 10, TCP_CHUNK = 256 << 10, LANES = 8 }; /* the last 3 in floats */
enum { SPINS = 1000, PAST_CACHE_SIZE = 8 << 20 };

typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef float half_floats __attribute__((vector_size(16)));

/* The clones' resolver would run before ThreadSanitizer has started. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WIDE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE
#endif

typedef struct {
    _Alignas(256) _Atomic uint64_t number;
} flag;

typedef struct {
    flag flags[2][FLAGS];
    _Alignas(1024) float slots[2][CHUNK + 256]; /* apart by more than whole pages */
} shared;

struct bare_link {
    int rank, fd;
    uint64_t exchanges;
    shared *memory; /* NULL over TCP */
    float received[TCP_CHUNK];
};

static int checked(int result, const char *what)
{
    if (result < 0)
        die("the bare loop cannot %s (%s)", what, strerror(errno));
    return result;
}

static void share_memory(bare_link *link)
{
    char path[64];

    if (link->rank == 0) {
        link->fd = checked(memfd_create("bare", MFD_CLOEXEC), "make shared memory");
        checked(ftruncate(link->fd, sizeof(shared)), "size its memory");
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), link->fd);
    }
    team_broadcast(path, sizeof path);
    if (link->rank == 1)
        link->fd = checked(open(path, O_RDWR | O_CLOEXEC), "open rank 0's memory");
    link->memory = mmap(NULL, sizeof(shared), PROT_READ | PROT_WRITE, MAP_SHARED, link->fd, 0);
    checked(link->memory == MAP_FAILED ? -1 : 0, "map its memory");
}

/* With the same options as the library's sockets. */
static void connect_on_loopback(bare_link *link)
{
    struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    struct sockaddr *any = (struct sockaddr *)&address;
    int fd = link->fd = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket");

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
    if (link->rank == 0) {
        checked(bind(fd, any, sizeof address), "bind to loopback");
        checked(listen(fd, 1), "listen");
        checked(getsockname(fd, any, &(socklen_t){ sizeof address }), "find its port");
    }
    team_broadcast(&address, sizeof address);
    if (link->rank == 1) {
        checked(connect(fd, any, sizeof address), "connect");
    } else {
        link->fd = checked(accept4(fd, NULL, NULL, SOCK_CLOEXEC), "accept");
        close(fd);
    }
}

bare_link *bare_open(bool over_tcp)
{
    bare_link *link = allocate(1, sizeof *link);

    if (team_size() != 2 || team_nodes() != 1)
        die("the bare loop needs two ranks on one machine");
    link->rank = team_rank();
    (over_tcp ? connect_on_loopback : share_memory)(link);
    return link;
}

void bare_close(bare_link *link)
{
    if (link->memory)
        munmap(link->memory, sizeof(shared));
    close(link->fd);
    free(link);
}

#define INLINE static inline __attribute__((always_inline))

/* Past the cache, where the CPU can. */
INLINE void stream_out(float *out, const floats *sum)
{
#if defined(__x86_64__)
    _mm_stream_ps(out, (half_floats){ (*sum)[0], (*sum)[1], (*sum)[2], (*sum)[3] });
    _mm_stream_ps(out + 4, (half_floats){ (*sum)[4], (*sum)[5], (*sum)[6], (*sum)[7] });
#else
    *(floats *)out = *sum;
#endif
}

/* out = a + b; and b = next, if there is one. */
INLINE void add(float *out, const float *a, float *b, const float *next, size_t count, bool stream)
{
    size_t whole = count - count % LANES;

#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += LANES) {
        floats sum = *(const floats *)(a + i) + *(floats *)(b + i);

        if (stream)
            stream_out(out + i, &sum);
        else
            *(floats *)(out + i) = sum;
        if (next)
            *(floats *)(b + i) = *(const floats *)(next + i);
    }
    for (size_t i = whole; i < count; i++)
        out[i] = a[i] + b[i];
}

/* Volatile, or the compiler would call memcpy, whose string instructions are slower here. */
INLINE void fill(float *slot, const float *in, size_t count)
{
    size_t whole = count - count % LANES;

    for (size_t i = 0; i < whole; i += LANES)
        *(volatile floats *)(slot + i) = *(const floats *)(in + i);
    for (size_t i = whole; i < count; i++)
        *(volatile float *)(slot + i) = in[i];
}

/* Hand this rank's slot to the peer, and take the peer's, which is the next to be sent in. Release
 * pairs with the peer's acquire here. */
INLINE float *swap_slots(bare_link *link)
{
    uint64_t number = ++link->exchanges;
    const flag *awaited = &link->memory->flags[!link->rank][number % FLAGS];

    atomic_store_explicit(&link->memory->flags[link->rank][number % FLAGS].number, number,
                          memory_order_release);
    for (int i = 0; atomic_load_explicit(&awaited->number, memory_order_acquire) != number; i++)
        if (i < SPINS)
            sw_pause();
        else
            sched_yield();
    return link->memory->slots[(number ^ (uint64_t)link->rank) & 1];
}

WIDE static void sum_in_memory(bare_link *link, float *out, const float *in, size_t count)
{
    bool stream = out != in && count * sizeof *in >= PAST_CACHE_SIZE && (uintptr_t)out % 16 == 0;
    float *slot = link->memory->slots[(link->exchanges ^ (uint64_t)link->rank) & 1];
    size_t done = 0;

    fill(slot, in, sw_min(count, CHUNK));
    for (; done + 2 * (size_t)CHUNK <= count; done += CHUNK)
        if (stream)
            add(out + done, in + done, swap_slots(link), in + done + CHUNK, CHUNK, true);
        else
            add(out + done, in + done, swap_slots(link), in + done + CHUNK, CHUNK, false);
    if (count - done > CHUNK) {
        add(out + done, in + done, slot = swap_slots(link), NULL, CHUNK, false);
        done += CHUNK;
        fill(slot, in + done, count - done);
    }
    add(out + done, in + done, swap_slots(link), NULL, count - done, false);
    if (stream)
        sw_drain_stores();
}

static size_t moved(ssize_t size)
{
    if (size == 0)
        die("the bare loop's peer has hung up");
    return size < 0 && errno == EAGAIN ? 0 : (size_t)checked((int)size, "use its socket");
}

static void exchange(const bare_link *link, const float *mine, float *theirs, size_t count)
{
    size_t size = count * sizeof *mine;

    for (size_t sent = 0, got = 0, tries = 0; sent < size || got < size; tries++) {
        if (sent < size)
            sent += moved(send(link->fd, (const char *)mine + sent, size - sent, MSG_DONTWAIT));
        if (got < size)
            got += moved(recv(link->fd, (char *)theirs + got, size - got, MSG_DONTWAIT));
        if (tries > SPINS)
            sched_yield();
    }
}

/* In a large message each rank sums half, and receives the other's sums where they belong. */
WIDE static void sum_over_tcp(bare_link *link, float *out, const float *in, size_t count)
{
    size_t done = 0;

    for (size_t half; (half = sw_min((count - done) / 2, TCP_CHUNK)) >= CHUNK; done += 2 * half) {
        size_t own = done + (link->rank ? half : 0), other = done + (link->rank ? 0 : half);

        exchange(link, in + other, link->received, half);
        add(out + own, in + own, link->received, NULL, half, false);
        exchange(link, out + own, out + other, half);
    }
    exchange(link, in + done, link->received, count - done);
    add(out + done, in + done, link->received, NULL, count - done, false);
}

static void run(const contender *self, int calls)
{
    bare_link *link = self->context;

    for (int i = 0; i < calls; i++)
        (link->memory ? sum_in_memory : sum_over_tcp)(link, (float *)self->at.recv,
                                                      (float *)self->at.send, self->work.count);
}

contender bare_contender(bare_link *link, const workload *work, operands at)
{
    return (contender){ *work, at, at.recv, run, .context = link };
}
