/* The allocator, and the ways in which a payload can cross shared memory. */
#include "layouts.h"
#include "trial.h"

static const call_kind unrooted[] = { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL };

static sw_comm_stats stats_of(sw_comm *comm)
{
    sw_comm_stats stats = { .size = sizeof stats };

    CHECK_OK(sw_comm_get_stats(comm, &stats));
    return stats;
}

static void allocations_are_zeroed_and_page_aligned(sw_comm *comm, int rank)
{
    void *memory = &memory;

    (void)comm, (void)rank;
    CHECK_OK(sw_mem_alloc(&memory, 0));
    CHECK(!memory);
    CHECK_OK(sw_mem_free(NULL));
    for (size_t size = 1; size < 4 * MIB; size = 31 * size + 1) {
        CHECK_OK(sw_mem_alloc(&memory, size));
        CHECK_EQ((uintptr_t)memory % sysconf(_SC_PAGESIZE), 0);
        CHECK(bytes_all(memory, size, 0));
        memset(memory, 0xff, size);
        CHECK_OK(sw_mem_free(memory));
    }
}

static void allocator_buffers_skip_the_staging_copy(sw_comm *comm, int rank)
{
    (void)rank;
    for (size_t i = 0; i < sizeof unrooted / sizeof *unrooted; i++)
        for (size_t step = 256 * KIB; step <= MIB; step *= 4) {
            /* Ranks that share cores copy an all-reduce that the cache can hold. */
            size_t size = step + (unrooted[i] == ALL_REDUCE ? 8 * MIB : 0);
            trial_spec spec = { unrooted[i], SW_F32, SW_SUM, size / 4, .seed = size + i };
            sw_comm_stats before = stats_of(comm);

            trial_check(trial_start(comm, spec, (trial_choices){ .allocator = true }));
            sw_comm_stats after = stats_of(comm);
            /* Two ranks send their inputs zero-copy, but their halves of the sum go in warm slots.
             */
            size_t staged = spec.kind == ALL_REDUCE && sw_comm_size(comm) == 2 ? size / 2 : 0;
            if (after.staged_bytes != before.staged_bytes + staged)
                FAIL("%s of %zu bytes staged %" PRIu64, call_name(spec.kind), size,
                     after.staged_bytes - before.staged_bytes);
            CHECK(after.direct_bytes >= before.direct_bytes + size - staged);
            CHECK_EQ(after.network_bytes, 0);
        }
}

/* Each trial frees its memory and allocates anew, often at the address that it had before. */
static void one_rank_may_use_malloc_while_the_rest_use_the_allocator(sw_comm *comm, int rank)
{
    for (call_kind kind = 0; kind < BARRIER; kind++) {
        trial_spec spec = { kind, SW_I32, SW_SUM, 80 * KIB + 1, .root = 1, .seed = kind };
        trial_choices choices = { .allocator = rank != (int)kind % sw_comm_size(comm) };

        trial_check(trial_start(comm, spec, choices));
        spec.seed += NUM_KINDS;
        choices.in_place = true;
        trial_check(trial_start(comm, spec, choices));
    }
}

static void one_allocation_serves_two_communicators_and_outlives_them(sw_comm *comm, int rank)
{
    enum { SIZE = 512 * 1024 };
    unsigned char *memory = memory_new(SIZE, true, 0);

    for (int i = 0; i < 4; i++) {
        sw_comm *other = ranks_new_comm(NULL);

        bytes_fill(memory, SIZE, rank == 0 ? i : -1);
        CHECK_OK(sw_broadcast(i % 2 ? comm : other, memory, memory, SIZE, SW_U8, 0, NULL));
        CHECK_OK(sw_comm_destroy(other));
        CHECK(bytes_match(memory, SIZE, i));
    }
    memory_free(memory, true);
}

/* More allocations than a peer is likely to keep mapped, each used twice. */
static void many_live_allocations_are_told_apart(sw_comm *comm, int rank)
{
    enum { ALLOCATIONS = 70, SIZE = 256 * 1024 };
    unsigned char *memory[ALLOCATIONS], *out = memory_new(SIZE, false, 0);

    for (int i = 0; i < ALLOCATIONS; i++)
        memory[i] = rank == 0 ? memory_new(SIZE, true, i) : NULL;
    for (int i = 0; i < 2 * ALLOCATIONS; i++) {
        CHECK_OK(sw_broadcast(comm, memory[i % ALLOCATIONS], out, SIZE, SW_U8, 0, NULL));
        CHECK(bytes_match(out, SIZE, i % ALLOCATIONS));
    }
    for (int i = 0; i < ALLOCATIONS; i++)
        memory_free(memory[i], true);
    free(out);
}

static void the_allocator(sw_comm *comm, int rank)
{
    CASE(allocations_are_zeroed_and_page_aligned);
    CASE(allocator_buffers_skip_the_staging_copy);
    CASE(one_rank_may_use_malloc_while_the_rest_use_the_allocator);
    CASE(one_allocation_serves_two_communicators_and_outlives_them);
    CASE(many_live_allocations_are_told_apart);
}

static void the_copy_method_gives_right_results(sw_comm *comm, int rank)
{
    for (call_kind kind = 0; kind < BARRIER; kind++) {
        trial_spec spec = { kind, SW_I16, SW_SUM, 200 * KIB + 3, .seed = kind };

        trial_check(
            trial_start(comm, spec, (trial_choices){ .send_shift = rank, .recv_shift = 6 }));
    }
    trial_rounds(comm, 2, 3, 512 * KIB);
}

/* The choice may change as calls of one size are repeated and measured. */
static void repeated_calls_stay_right(sw_comm *comm, int rank)
{
    for (int i = 0; i < 120; i++) {
        trial_spec spec = { unrooted[i / 30], SW_I32, SW_SUM, 32 * KIB, .seed = i };

        trial_check(trial_start(comm, spec, (trial_choices){ .in_place = (i + rank) % 3 == 0 }));
    }
}

static void take_a_copy_method_by_rank(int rank)
{
    static const char *const methods[] = { "cached", "streamed", "read" };

    setenv("SW_SHM_COPY", methods[rank], 1);
}

int main(void)
{
    RUN_RANKS(the_allocator, .ranks = 2);
    RUN_RANKS(the_allocator, .ranks = 3);
    RUN_RANKS(one_rank_may_use_malloc_while_the_rest_use_the_allocator, .ranks = 4,
              .hosts = "aaab");
    RUN_RANKS(the_copy_method_gives_right_results, .ranks = 2, .env = "SW_SHM_COPY=cached");
    RUN_RANKS(the_copy_method_gives_right_results, .ranks = 2, .env = "SW_SHM_COPY=streamed");
    RUN_RANKS(the_copy_method_gives_right_results, .ranks = 2, .env = "SW_SHM_COPY=string");
    RUN_RANKS(the_copy_method_gives_right_results, .ranks = 2, .env = "SW_SHM_COPY=read");
    RUN_RANKS(the_copy_method_gives_right_results, .ranks = 3,
              .prepare = take_a_copy_method_by_rank);
    RUN_RANKS(repeated_calls_stay_right, .ranks = 2, .env = "SW_SHM_COPY=auto");
    return job_result();
}
