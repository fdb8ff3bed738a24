/* Setting a run up and taking it down. */
#include "job.h"

#include "native.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

    gethostname(mine.host, sizeof mine.host - 1);
    describe_cpus(mine.cpus, sizeof mine.cpus);
    if (self->opts->gpu)
        mine.gpu = gpu_open(self->opts);
    self->places = allocate((size_t)self->ranks, sizeof mine);
    team_all_gather(&mine, self->places, sizeof mine);
}

int job_count_on_gpu(const job *self, int rank, int end)
{
    const rank_info *own = &self->places[rank];
    int count = 0;

    for (const rank_info *other = self->places; other < self->places + end; other++)
        count += !strcmp(other->host, own->host) && !strcmp(other->gpu.bus_id, own->gpu.bus_id);
    return count;
}

static size_t buffer_size(const options *opts)
{
    /* Room for the offset in elements of any type, and never 0. */
    return opts->max_size + ((size_t)opts->unalign + 1) * sizeof(double);
}

static bool baseline_has_buffers(const options *opts)
{
    return opts->baseline != VS_NONE && opts->baseline != VS_MPI && opts->baseline != VS_UNFUSED &&
           !is_bare(opts->baseline);
}

/* malloc promises more than the machine has, and touching it would wake the OOM killer. */
static void refuse_too_much_memory(const options *opts)
{
    int buffers = opts->rmsnorm ? 6 : opts->gpu ? 1 : baseline_has_buffers(opts) ? 4 : 2;
    double have = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double need = (double)buffer_size(opts) * buffers;

    team_reduce_on_node(&need, 1, TEAM_SUM);
    if (need > have)
        die("the buffers need %.1f GiB on this machine, which has %.1f GiB; lower -e",
            need / (1 << 30), have / (1 << 30));
}

static void refuse_shared_gpus(const job *self)
{
    for (int rank = 0; rank < self->ranks; rank++)
        if (job_count_on_gpu(self, rank, rank))
            die("--nccl needs a GPU for each rank, and rank %d shares one", rank);
}

static void connect_station(const job *j, station *s)
{
    ncclUniqueId id;

    if (j->rank == 0)
        NCCL(&s->api, GetUniqueId, &id);
    team_broadcast(&id, sizeof id);
    NCCL(&s->api, CommInitRank, &s->comm, j->ranks, id, j->rank);
}

static char *new_buffer(const options *opts, const station *s)
{
    size_t size = buffer_size(opts);
    void *memory = NULL;

    if (s->from_library)
        NCCL(&s->api, MemAlloc, &memory, size);
    else
        memory = opts->gpu ? gpu_allocate(size) : malloc(size);
    if (!memory)
        die("cannot allocate a buffer of %zu bytes; lower -e", size);
    if (opts->gpu)
        gpu_fill(memory, 1, size);
    else
        memset(memory, 1, size); /* no page fault falls into a round */
    return memory;
}

static void add_buffers(const options *opts, station *s)
{
    size_t size = buffer_size(opts);
    char *buffers[2];

    s->base.send = buffers[0] = new_buffer(opts, s);
    s->base.recv = buffers[1] = new_buffer(opts, s);
    team_barrier();
    for (int i = 0; i < 2; i++) {
        if (s->registration == REGISTER_LOCAL)
            NCCL(&s->api, CommRegister, s->comm, buffers[i], size, &s->handles[i]);
        if (s->registration == REGISTER_WINDOW)
            NCCL(&s->api, CommWindowRegister, s->comm, buffers[i], size, &s->windows[i],
                 NCCL_WIN_COLL_SYMMETRIC);
    }
}

static void deregister(const station *s)
{
    for (int i = 0; i < 2; i++) {
        if (s->registration == REGISTER_LOCAL)
            NCCL(&s->api, CommDeregister, s->comm, s->handles[i]);
        if (s->registration == REGISTER_WINDOW)
            NCCL(&s->api, CommWindowDeregister, s->comm, s->windows[i]);
    }
}

static void free_buffer(const options *opts, const station *s, char *buffer)
{
    if (s->from_library)
        NCCL(&s->api, MemFree, buffer);
    else if (opts->gpu)
        gpu_free(buffer);
    else
        free(buffer);
}

static void free_buffers(const options *opts, const station *s)
{
    free_buffer(opts, s, s->base.send);
    free_buffer(opts, s, s->base.recv);
}

static void set_up_baseline(job *self)
{
    const options *opts = self->opts;
    station *s = &self->baseline;

    *s = self->ours;
    if (opts->baseline == VS_NCCL) {
        refuse_shared_gpus(self);
        s->api = nccl_load(opts->nccl_path);
        connect_station(self, s);
    } else {
        s->registration = REGISTER_NONE;
    }
    if (opts->baseline == VS_MALLOC || opts->baseline == VS_COPY)
        s->from_library = false;
    if (baseline_has_buffers(opts))
        add_buffers(opts, s);
    if (is_bare(opts->baseline))
        self->bare = bare_open(opts->baseline == VS_SOCKET);
}

void job_start(job *self, const options *opts)
{
    *self = (job){ opts, team_rank(), team_size(), team_nodes() };
    self->ours = (station){
        our_nccl,
        .from_library =
            opts->memory == MEMORY_LIBRARY || (opts->memory == MEMORY_MIXED && self->rank != 0),
        .registration = opts->registration,
    };
    locate_ranks(self);
    refuse_too_much_memory(opts);
    connect_station(self, &self->ours);
    if (opts->rmsnorm)
        self->native = connect_natively();
    if (opts->rmsnorm && opts->gpu)
        must(sw_comm_attach_gpu(self->native, NULL));
    add_buffers(opts, &self->ours);
    set_up_baseline(self);
}

static void check_station(const station *s)
{
    ncclResult_t state;

    NCCL(&s->api, CommGetAsyncError, s->comm, &state);
    if (state != ncclSuccess)
        die_of_nccl(&s->api, "CommGetAsyncError", state);
}

void job_wait(const job *self)
{
    gpu_wait();
    check_station(&self->ours);
    check_station(&self->baseline);
    if (self->native)
        must(sw_comm_error(self->native));
}

void job_end(job *self)
{
    const options *opts = self->opts;

    team_barrier();
    deregister(&self->ours);
    deregister(&self->baseline);
    NCCL(&our_nccl, CommDestroy, self->ours.comm);
    if (opts->baseline == VS_NCCL)
        NCCL(&self->baseline.api, CommDestroy, self->baseline.comm);
    must(sw_comm_destroy(self->native));
    /* Peers may have the buffers mapped until here. */
    team_barrier();
    if (self->bare)
        bare_close(self->bare);
    if (baseline_has_buffers(opts))
        free_buffers(opts, &self->baseline);
    free_buffers(opts, &self->ours);
    if (opts->gpu)
        gpu_close();
    free(self->places);
}
