/* Counts the bytes, launches and driver calls of a rank's work. A wait may look any number of
 * times, so its reads are counted once or not at all. */
#include "count.h"

enum { FLAG_WIDTH = 8, REMEMBERED_READS = 126 };

_Static_assert(sizeof(backing_name) <= sizeof(gpusim_count_id), "the id holds the segment's name");

struct thread_counts {
    uint64_t loaded_at; /* the trips after which its last load from a peer was answered */
    uint64_t read_count,
        reads[REMEMBERED_READS]; /* the addresses since its last write or barrier */
};

_Thread_local counter *this_counter;

static unsigned counters;
static unsigned (*wait_at_barrier)(unsigned id, unsigned threads, bool vote);

/* The physical device, or -1 for the host. */
static int owner_of(const backing *memory)
{
    return memory ? memory->name.physical_device : -1;
}

static void add_at_owner(counter *c, int owner, bool remote, bool writes, uint64_t size)
{
    gpu_traffic *traffic = &c->job->traffic[owner];

    traffic->memory += size;
    if (remote)
        *(writes ? &traffic->received : &traffic->sent) += size;
}

static void add_here(counter *c, int place, int width, bool writes, uint64_t size)
{
    gpu_traffic *traffic = &c->job->traffic[c->device];

    (writes ? c->counts.written : c->counts.read)[place][width] += size;
    if (place == GPUSIM_PEER)
        *(writes ? &traffic->sent : &traffic->received) += size;
}

static int place_of(const counter *c, int owner)
{
    return owner < 0 ? GPUSIM_HOST : owner == c->device ? GPUSIM_LOCAL : GPUSIM_PEER;
}

/* A loop that waits reads the same descriptors on each look, and writes nothing. */
static bool is_repeated(struct thread_counts *thread, const char *bytes)
{
    for (uint64_t i = 0; i < thread->read_count; i++)
        if (thread->reads[i] == (uintptr_t)bytes)
            return true;
    if (thread->read_count < REMEMBERED_READS)
        thread->reads[thread->read_count++] = (uintptr_t)bytes;
    return false;
}

void counts_access(const access_info *a)
{
    if (!is_counted(this_block->launch))
        return;
    counter *c = this_block->launch->counter;
    struct thread_counts *thread = &this_block->thread_counts[this_block->running->index];

    if (a->writes)
        thread->read_count = 0;
    if (!a->place)
        return;
    /* Through the switch, even this GPU's own copy is a link away. */
    int owner = owner_of(a->memory), place = a->multicast ? GPUSIM_PEER : place_of(c, owner);
    bool is_flag = a->strong && a->width <= FLAG_WIDTH;

    if (place == GPUSIM_PEER && a->writes && a->strong && a->size <= FLAG_WIDTH)
        lockstep_delay_store(c, a->memory, a->bytes, a->size);
    /* A thread's loads overlap, so those that it makes in one step take one round trip. */
    if (place == GPUSIM_PEER && !a->writes && thread->loaded_at != c->trips)
        thread->loaded_at = lockstep_await_load(c);
    /* An atomic on the GPU's own flags may be retried, like a poll. */
    if ((is_flag && a->reads && (!a->writes || place == GPUSIM_LOCAL)) ||
        (!a->writes && is_repeated(thread, a->bytes)))
        return;
    c->job->through_host |= place == GPUSIM_HOST && a->writes && !is_flag;
    c->job->multicast |= a->multicast;
    if (a->writes) /* one pass over a large call's blocks may outlast the others' timeout */
        c->job->progress++;
    if (owner >= 0)
        add_at_owner(c, owner, place == GPUSIM_PEER, a->writes, a->size);
    if (!a->multicast || a->member == 0)
        add_here(c, place, a->width >= 16 ? GPUSIM_BY_16 : __builtin_ctz(a->width), a->writes,
                 a->size);
}

void counts_copy(const operation *op, CUdeviceptr address, size_t size, bool writes)
{
    if (!is_counted(op))
        return;
    counter *c = op->counter;
    const region *place = region_at(address);
    int owner = owner_of(place ? place->memory : NULL);
    bool remote = place && place_of(c, owner) == GPUSIM_PEER;

    /* A single word may be a flag. */
    if (remote && writes && (size == 4 || size == 8) && address % size == 0)
        lockstep_delay_store(c, place->memory, place->bytes + (address - place->base),
                             (unsigned)size);
    if (owner >= 0)
        add_at_owner(c, owner, remote, writes, size);
    add_here(c, place_of(c, owner), GPUSIM_BY_DRIVER, writes, size);
}

void counts_driver_call(void)
{
    if (this_counter)
        this_counter->counts.driver_calls++;
}

void counts_launch(const operation *launch)
{
    if (is_counted(launch))
        launch->counter->counts.launches++;
}

/* Which block is first or last to a counter is chance, and a barrier tells its threads. What they
 * read in that role must not depend on what they have read before. */
static unsigned forget_reads_at_barrier(unsigned id, unsigned threads, bool vote)
{
    this_block->thread_counts[this_block->running->index].read_count = 0;
    return wait_at_barrier(id, threads, vote);
}

void counts_start_block(block *b)
{
    if (!is_counted(b->launch))
        return;
    if (!b->thread_counts)
        b->thread_counts = allocate(MAX_THREADS * sizeof *b->thread_counts);
    for (unsigned i = 0; i < b->core.threads; i++) {
        b->thread_counts[i].loaded_at = UINT64_MAX;
        b->thread_counts[i].read_count = 0;
    }
    wait_at_barrier = b->core.barrier;
    b->core.barrier = forget_reads_at_barrier;
    /* A wait that the clock shows to be long tells the host, and those accesses would count. */
    b->core.time_ns = lockstep_time_ns;
}

static CUresult make_job_counts(gpusim_count_id *id, unsigned ranks, backing **segment)
{
    TRY(backing_new(-1, sizeof(job_counts), segment));
    *(job_counts *)(*segment)->bytes = (job_counts){ .ranks = ranks };
    CUresult result = backing_share(*segment);

    *id = (gpusim_count_id){ 0 };
    memcpy(id, &(*segment)->name, sizeof(backing_name));
    if (result != CUDA_SUCCESS)
        backing_release(*segment);
    return result;
}

static CUresult find_job_counts(const gpusim_count_id *id, unsigned ranks, backing **segment)
{
    backing_name name;

    memcpy(&name, id, sizeof name);
    REQUIRE(name.size == sizeof(job_counts), INVALID_VALUE);
    TRY(backing_attach(&name, segment));
    if (((const job_counts *)(*segment)->bytes)->ranks == ranks)
        return CUDA_SUCCESS;
    backing_release(*segment);
    return CUDA_ERROR_INVALID_VALUE;
}

/* While there is a count, every access of a kernel takes the slow path. */
static void change_counters(int by)
{
    counters += (unsigned)by;
    machine.counts = counters > 0;
    map_version++;
}

unsigned gpusim_count_begin(gpusim_count_id *id, unsigned rank, unsigned ranks)
{
    ENTER_CONTEXT(context);
    backing *segment;

    REQUIRE(!this_counter, ILLEGAL_STATE);
    REQUIRE(id && rank < ranks, INVALID_VALUE);
    TRY(rank ? find_job_counts(id, ranks, &segment) : make_job_counts(id, ranks, &segment));
    counter c = { segment, (job_counts *)segment->bytes, rank, machine.physical[context->device],
                  .clock_ns = now_ns() };

    if (atomic_exchange(&c.job->has_rank[c.device], true))
        c.job->shares_a_gpu = true;
    this_counter = duplicate(&c, sizeof c);
    change_counters(1);
    return CUDA_SUCCESS;
}

void counter_release(counter *c)
{
    if (!c->ended || c->unfinished)
        return;
    backing_release(c->segment);
    free(c);
    change_counters(-1);
}

unsigned gpusim_count_end(gpusim_counts *counts)
{
    counter *c = this_counter;

    REQUIRE(c, ILLEGAL_STATE);
    REQUIRE(counts, INVALID_VALUE);
    this_counter = NULL;
    ENTER();
    bool complete = lockstep_run(c);

    if (complete) {
        const job_counts *job = c->job;

        *counts = c->counts;
        counts->memory = job->traffic[c->device].memory;
        counts->sent = job->traffic[c->device].sent;
        counts->received = job->traffic[c->device].received;
        counts->links_only = !job->shares_a_gpu && !job->through_host;
        counts->multicast = job->multicast;
    } else {
        say("rank %u gives up its count: no rank's work has got further for %lu ms", c->rank,
            machine.stall_ms);
    }
    c->ended = true;
    counter_release(c);
    return complete ? CUDA_SUCCESS : CUDA_ERROR_TIMEOUT;
}
