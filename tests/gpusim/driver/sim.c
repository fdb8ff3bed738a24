/* Start-up, the lock, handles, and small tools. */
#include "sim.h"

#include "count.h"
#include "gpusim/races/races.h"
#include "topology.h"

#include <errno.h>
#include <search.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

machine_shape machine;
pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local bool in_callback;

static pthread_cond_t gpu_bell = PTHREAD_COND_INITIALIZER, host_bell = PTHREAD_COND_INITIALIZER;
static atomic_int at_the_door;
static bool giving_way, hosts_woken;
static _Atomic CUresult started = CUDA_ERROR_NOT_INITIALIZED;
static uint64_t random_state;
static void *handles;

void say(const char *format, ...)
{
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "gpusim (process %d, seed %lu): %s\n", getpid(), machine.seed, text);
}

static bool read_number(const char *name, uint64_t *value, uint64_t usual, uint64_t least,
                        uint64_t most)
{
    const char *text = getenv(name);
    char *end;

    *value = usual;
    if (!text || !*text)
        return true;
    errno = 0;
    *value = strtoull(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
    if (!errno && !*end && *text != '-' && *value >= least && *value <= most)
        return true;
    say("%s is \"%s\", not a number from %lu to %lu", name, text, least, most);
    return false;
}

/* As in CUDA, the list ends at its first entry that names no device. */
static void choose_visible(int present)
{
    const char *text = getenv("CUDA_VISIBLE_DEVICES");

    while (machine.devices < present) {
        char *end = NULL;
        long index = text ? strtol(text, &end, 10) : machine.devices;

        if ((text && end == text) || index < 0 || index >= present)
            return;
        machine.physical[machine.devices++] = (int)index;
        if (text)
            text = end + (*end == ',');
    }
}

static void forget_in_child(void)
{
    started = CUDA_ERROR_NOT_INITIALIZED;
    races_forget_pins();
}

static void start(void)
{
    uint64_t present;

    if (!read_number("GPUSIM_SEED", &machine.seed, 1, 0, UINT64_MAX) ||
        !read_number("GPUSIM_DEVICES", &present, 8, 0, GPUSIM_MAX_DEVICES) ||
        !read_number("GPUSIM_SMS", &machine.sms, 16, 1, 256) ||
        !read_number("GPUSIM_ARCH", &machine.arch, 90, 50, 129) ||
        !read_number("GPUSIM_MEMORY_MIB", &machine.memory_mib, 16384, 1, 1 << 20) ||
        !read_number("GPUSIM_STALL_MS", &machine.stall_ms, 20000, 1, UINT32_MAX) ||
        !read_number("GPUSIM_PEER_ACCESS", &machine.peer_access, 1, 0, 1) ||
        !read_number("GPUSIM_PEER_ATOMICS", &machine.peer_atomics, 1, 0, 1) ||
        !read_number("GPUSIM_IMEX", &machine.imex, getenv("GPUSIM_CLIQUES") ? IMEX_WORKS : NO_IMEX,
                     0, IMEX_WORKS) ||
        !read_number("GPUSIM_DROP_STORES", &machine.drop_stores, 0, 0, 1) ||
        !read_number("GPUSIM_NVML", &machine.nvml, 1, 0, 1) ||
        !read_number("GPUSIM_IPC", &machine.ipc, 1, 0, 1) ||
        !read_number("GPUSIM_RACES", &machine.races, 0, 0, 1) ||
        !read_number("GPUSIM_SITES", &machine.sites, 0, 0, 1) || !weaken_start() ||
        !read_number("GPUSIM_VMM", &machine.vmm, 1, 0, 1) ||
        !read_number("GPUSIM_MULTICAST", &machine.multicast, 1, 0, 1)) {
        started = CUDA_ERROR_INVALID_VALUE;
        return;
    }
    machine.peer_atomics &= machine.peer_access;
    machine.multicast &=
        machine.peer_access && machine.vmm && machine.arch >= 90 && !getenv("GPUSIM_NVLINK");
    topology_start();
    choose_visible((int)present);
    random_state = machine.seed;
    pthread_atfork(NULL, NULL, forget_in_child);
    started = machine.devices ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    REQUIRE(flags == 0, INVALID_VALUE);
    pthread_once(&once, start);
    return started;
}

void take_lock(void)
{
    at_the_door++;
    pthread_mutex_lock(&big_lock);
    at_the_door--;
    races_check_host();
}

void drop_lock(void)
{
    if (giving_way)
        gpu_wake();
    pthread_mutex_unlock(&big_lock);
}

CUresult api_enter(void)
{
    REQUIRE(started == CUDA_SUCCESS, NOT_INITIALIZED);
    REQUIRE(!in_callback, NOT_PERMITTED);
    take_lock();
    counts_driver_call();
    return CUDA_SUCCESS;
}

void api_leave(const CUresult *entered)
{
    if (*entered == CUDA_SUCCESS)
        drop_lock();
}

static void sleep_on(pthread_cond_t *bell, uint64_t limit_ns)
{
    uint64_t end = now_ns() + limit_ns;
    struct timespec deadline = { (time_t)(end / 1000000000), (long)(end % 1000000000) };

    if (limit_ns)
        pthread_cond_clockwait(bell, &big_lock, CLOCK_MONOTONIC, &deadline);
    else
        pthread_cond_wait(bell, &big_lock);
}

void gpu_sleep(uint64_t limit_ns)
{
    hosts_woken = false;
    sleep_on(&gpu_bell, limit_ns);
}

void host_sleep(uint64_t limit_ns)
{
    sleep_on(&host_bell, limit_ns);
}

void gpu_wake(void)
{
    pthread_cond_signal(&gpu_bell);
}

void hosts_wake(void)
{
    hosts_woken = true;
    pthread_cond_broadcast(&host_bell);
}

/* A mutex is not fair: its holder would take it again before a sleeper woke. */
void gpu_give_way(void)
{
    if (!at_the_door && !hosts_woken)
        return;
    giving_way = true;
    gpu_sleep(100000);
    giving_way = false;
}

void start_thread(void *(*body)(void *), const char *name)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, body, NULL)) {
        say("cannot start the thread %s", name);
        abort();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(thread, name);
    pthread_detach(thread);
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t next_id(void)
{
    static uint64_t last;

    return ++last;
}

uint32_t choose(uint32_t limit)
{
    random_state = random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((random_state >> 32) * limit >> 32);
}

static void *present(void *memory)
{
    if (!memory) {
        say("the host is out of memory");
        abort();
    }
    return memory;
}

void *allocate(size_t size)
{
    return present(calloc(1, size ? size : 1));
}

void *duplicate(const void *bytes, size_t size)
{
    return size ? memcpy(allocate(size), bytes, size) : NULL;
}

void list_add(list *items, void *item)
{
    if (!(items->count & (items->count - 1)))
        items->at = present(realloc(items->at, (items->count * 2 + 1) * sizeof item));
    items->at[items->count++] = item;
}

bool list_has(const list *items, const void *item)
{
    for (size_t i = 0; i < items->count; i++)
        if (items->at[i] == item)
            return true;
    return false;
}

void list_remove(list *items, const void *item)
{
    size_t kept = 0;

    for (size_t i = 0; i < items->count; i++)
        if (items->at[i] != item)
            items->at[kept++] = items->at[i];
    items->count = kept;
}

void list_clear(list *items)
{
    free(items->at);
    *items = (list){ 0 };
}

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void *handle_new(handle_kind kind, size_t size)
{
    handle_kind *object = allocate(size);

    *object = kind;
    present(tsearch(object, &handles, by_address));
    return object;
}

bool is_handle(const void *object, handle_kind kind)
{
    return object && tfind(object, &handles, by_address) && *(const handle_kind *)object == kind;
}

void handle_free(void *object)
{
    tdelete(object, &handles, by_address);
    free(object);
}
