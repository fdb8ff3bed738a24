/* Setting a run up and taking it down. */
#include "job.h"

#include "native.h"

#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void die(const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "sw-perf: %s\n", message);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILED);
    _exit(EXIT_FAILED);
}

void die_of_nccl(const char *call, ncclResult_t result)
{
    die("%.*s: %s: %s", (int)strcspn(call, "("), call, ncclGetErrorString(result),
        ncclGetLastError(NULL));
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        die("out of memory");
    return memory;
}

/* The CPUs that this rank may run on, such as "0-3,8". */
static void describe_cpus(char *text, size_t size)
{
    cpu_set_t set;
    size_t used = 0;

    if (sched_getaffinity(0, sizeof set, &set) != 0)
        CPU_ZERO(&set);
    for (int cpu = 0; cpu < CPU_SETSIZE && used < size; cpu++) {
        if (!CPU_ISSET(cpu, &set))
            continue;
        if (cpu == 0 || !CPU_ISSET(cpu - 1, &set))
            used += (size_t)snprintf(text + used, size - used, "%s%d", used ? "," : "", cpu);
        else if (!CPU_ISSET(cpu + 1, &set))
            used += (size_t)snprintf(text + used, size - used, "-%d", cpu);
    }
}

static void locate_ranks(job *self)
{
    rank_info mine = { .pid = getpid() };
    int node_rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &self->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self->ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &self->node);
    MPI_Comm_rank(self->node, &node_rank);
    self->nodes = node_rank == 0;
    MPI_Allreduce(MPI_IN_PLACE, &self->nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    gethostname(mine.host, sizeof mine.host - 1);
    describe_cpus(mine.cpus, sizeof mine.cpus);
    if (self->rank == 0)
        self->places = allocate((size_t)self->ranks, sizeof mine);
    MPI_Gather(&mine, sizeof mine, MPI_BYTE, self->places, sizeof mine, MPI_BYTE, 0,
               MPI_COMM_WORLD);
}

static size_t buffer_size(const options *opts)
{
    /* Room for the offset in elements of any type, and never 0. */
    return opts->max_size + ((size_t)opts->unalign + 1) * sizeof(double);
}

static bool baseline_has_buffers(const options *opts)
{
    return opts->baseline == VS_MALLOC || opts->baseline == VS_FLOAT;
}

/* malloc promises more than the machine has, and touching it would wake the OOM killer. */
static void refuse_too_much_memory(const job *self)
{
    double have = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double need = (double)buffer_size(self->opts) * (self->opts->rmsnorm                ? 6
                                                     : baseline_has_buffers(self->opts) ? 4
                                                                                        : 2);

    MPI_Allreduce(MPI_IN_PLACE, &need, 1, MPI_DOUBLE, MPI_SUM, self->node);
    if (need > have)
        die("the buffers need %.1f GiB on this machine, which has %.1f GiB; lower -e",
            need / (1 << 30), have / (1 << 30));
}

static char *new_buffer(size_t size, bool from_library)
{
    void *memory = NULL;

    if (from_library)
        MUST(ncclMemAlloc(&memory, size));
    else
        memory = malloc(size);
    if (!memory)
        die("cannot allocate a buffer of %zu bytes; lower -e", size);
    return memset(memory, 1, size); /* no page fault falls into a round */
}

static buffer_pair new_buffers(size_t size, bool from_library)
{
    char *send = new_buffer(size, from_library), *recv = new_buffer(size, from_library);

    return (buffer_pair){ { send, recv }, from_library };
}

static void free_buffers(const buffer_pair *pair)
{
    if (pair->from_library) {
        MUST(ncclMemFree(pair->base.send));
        MUST(ncclMemFree(pair->base.recv));
    } else {
        free(pair->base.send);
        free(pair->base.recv);
    }
}

static void set_up_buffers(job *self)
{
    const options *opts = self->opts;
    size_t size = buffer_size(opts);
    bool library =
        opts->memory == MEMORY_LIBRARY || (opts->memory == MEMORY_MIXED && self->rank != 0);

    self->buffers = self->baseline_buffers = new_buffers(size, library);
    if (baseline_has_buffers(opts))
        self->baseline_buffers = new_buffers(size, library && opts->baseline != VS_MALLOC);
    for (int i = 0; i < 2; i++) {
        char *buffer = i ? self->buffers.base.recv : self->buffers.base.send;

        if (opts->registration == REGISTER_LOCAL)
            MUST(ncclCommRegister(self->comm, buffer, size, &self->handles[i]));
        if (opts->registration == REGISTER_WINDOW)
            MUST(ncclCommWindowRegister(self->comm, buffer, size, &self->windows[i],
                                        NCCL_WIN_COLL_SYMMETRIC));
    }
}

void job_start(job *self, const options *opts)
{
    ncclUniqueId id;

    *self = (job){ .opts = opts };
    locate_ranks(self);
    refuse_too_much_memory(self);
    if (self->rank == 0)
        MUST(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    MUST(ncclCommInitRank(&self->comm, self->ranks, id, self->rank));
    if (opts->rmsnorm)
        self->native = connect_natively();
    set_up_buffers(self);
}

void job_end(job *self)
{
    for (int i = 0; i < 2; i++) {
        if (self->opts->registration == REGISTER_LOCAL)
            MUST(ncclCommDeregister(self->comm, self->handles[i]));
        if (self->opts->registration == REGISTER_WINDOW)
            MUST(ncclCommWindowDeregister(self->comm, self->windows[i]));
    }
    MUST(ncclCommDestroy(self->comm));
    must(sw_comm_destroy(self->native));
    if (baseline_has_buffers(self->opts))
        free_buffers(&self->baseline_buffers);
    free_buffers(&self->buffers);
    MPI_Comm_free(&self->node);
    free(self->places);
}
