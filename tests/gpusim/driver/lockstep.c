/* Finds the longest chain of trips between GPUs, by running the ranks in lock step.
 *
 * In a step, each rank in turn runs until all its threads wait. Its stores to other GPUs' flags are
 * then taken back, and all ranks' are delivered together when the step ends. So each step is one
 * trip, and what a rank sees in it does not depend on the schedule. Following each load to the
 * store that it read would not give that: a late rank reads flags that it has no need of yet. */
#include "count.h"

enum {
    /* The first may have begun before the turn. One more is for a thread that the simulator has
     * parked for its many polls, though it was not waiting. */
    IDLE_PASSES = 3,
    MIN_PAUSE_NS = 20000,
    MAX_PAUSE_NS = 1000000,
};

typedef struct {
    backing *memory;
    char *bytes;
    unsigned size;
    uint64_t value; /* the word before the store; once that is taken back, what it added */
} delayed_store;

static list taking_turns;

bool lockstep_holds(const operation *op)
{
    return is_counted(op) && !op->counter->has_turn;
}

static void end_turn(counter *c)
{
    c->has_turn = false;
    list_remove(&taking_turns, c);
    hosts_wake();
}

/* A turn ends here and not in the rank's thread, which may get the lock in the middle of a pass. */
bool lockstep_after_pass(bool moved, bool all_looked)
{
    for (size_t i = taking_turns.count; i-- > 0;) {
        counter *c = taking_turns.at[i];

        c->job->progress += moved;
        c->idle_passes = moved ? 0 : c->idle_passes + all_looked;
        if (!c->unfinished || c->idle_passes == IDLE_PASSES)
            end_turn(c);
    }
    return taking_turns.count;
}

uint64_t lockstep_time_ns(void)
{
    return is_counted(this_block->launch) ? this_block->launch->counter->clock_ns : now_ns();
}

uint64_t lockstep_await_load(counter *c)
{
    uint64_t answered_at = c->load_at = c->trips + 2;

    while (c->trips < answered_at && !c->job->abandoned)
        this_block->core.backoff();
    return answered_at;
}

void lockstep_delay_store(counter *c, backing *memory, char *bytes, unsigned size)
{
    delayed_store store = { memory, bytes, size };

    memory->references++;
    memcpy(&store.value, bytes, size);
    list_add(&c->stores, duplicate(&store, sizeof store));
}

static void take_back_stores(counter *c)
{
    for (size_t i = c->stores.count; i-- > 0;) {
        delayed_store *store = c->stores.at[i];
        uint64_t after = 0;

        memcpy(&after, store->bytes, store->size);
        memcpy(store->bytes, &store->value, store->size);
        store->value = after - store->value;
    }
}

/* Adding the difference redoes a store, and also lets several ranks' atomics meet on one word. */
static void deliver_stores(counter *c)
{
    for (size_t i = 0; i < c->stores.count; i++) {
        delayed_store *store = c->stores.at[i];

        if (store->size == 8)
            __atomic_fetch_add((uint64_t *)store->bytes, store->value, __ATOMIC_SEQ_CST);
        else
            __atomic_fetch_add((uint32_t *)store->bytes, (uint32_t)store->value, __ATOMIC_SEQ_CST);
        backing_release(store->memory);
        free(store);
    }
    list_clear(&c->stores);
}

/* Whether the count goes on. A rank may have died, or never get to gpusim_count_end. */
static bool is_alive(counter *c)
{
    uint64_t seen = c->job->progress;

    if (seen != c->progress) {
        c->progress = seen;
        c->progress_ns = now_ns();
    } else if (now_ns() - c->progress_ns > machine.stall_ms * 1000000) {
        c->job->abandoned = true;
    }
    return !c->job->abandoned;
}

/* Another process cannot wake this one, so it looks again after a share of the time waited. */
static bool await_moves(counter *c, uint64_t moves)
{
    for (uint64_t start = now_ns(); is_alive(c) && c->job->moves < moves;) {
        uint64_t pause = MIN_PAUSE_NS + (now_ns() - start) / 4;

        host_sleep(pause < MAX_PAUSE_NS ? pause : MAX_PAUSE_NS);
    }
    return !c->job->abandoned;
}

static void move(counter *c)
{
    c->job->moves++;
    hosts_wake();
}

static void take_turn(counter *c, uint64_t step)
{
    if (!c->unfinished)
        return;
    c->has_turn = true;
    c->idle_passes = 0;
    list_add(&taking_turns, c);
    gpu_wake();
    while (c->has_turn && c->unfinished)
        host_sleep(0);
    end_turn(c);
    take_back_stores(c);
    c->counts.trips = c->trips;
    if (c->unfinished)
        c->job->unfinished_in = step;
    if (c->stores.count || c->load_at > c->trips)
        c->job->in_flight_in = step;
}

bool lockstep_run(counter *c)
{
    const job_counts *job = c->job;

    c->progress_ns = now_ns();
    for (uint64_t step = 1, moves = 0;; step++, moves += 2 * job->ranks) {
        if (!await_moves(c, moves + c->rank))
            return false;
        take_turn(c, step);
        move(c);
        bool alive = await_moves(c, moves + job->ranks);

        deliver_stores(c);
        if (!alive)
            return false;
        /* With nothing in flight, the ranks wait for the host or for another on their GPU. */
        c->trips += job->in_flight_in == step;
        bool finished = job->unfinished_in != step;

        move(c);
        if (finished)
            return await_moves(c, moves + 2 * job->ranks);
    }
}
