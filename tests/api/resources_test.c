/* What a communicator costs in memory, descriptors, threads and CPU time. */
#include "layouts.h"
#include "trial.h"

#include <sys/resource.h>
#include <time.h>

/* A number from /proc/self/status, such as "Threads:". */
static long status_field(const char *name)
{
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];
    long value = -1;

    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            value = strtol(line + strlen(name), NULL, 10);
    fclose(file);
    CHECK(value >= 0);
    return value;
}

static int64_t cpu_time_us(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

/* A rank maps what it writes as well as what it reads, so the kernel counts each page twice. */
static void staging_is_at_most_16_mib_with_8_ranks(sw_comm *comm, int rank)
{
    size_t block = 4 * MIB;
    unsigned char *buffer = memory_new(8 * block, false, 0);
    sw_comm_stats stats = { .size = sizeof stats };
    sw_request *requests[2];

    CHECK_OK(sw_all_reduce(comm, buffer, buffer, 8 * block, SW_U8, SW_SUM, NULL));
    CHECK_OK(sw_all_to_all(comm, buffer, buffer, block, SW_U8, NULL));
    for (int step = 1; step < 8; step++) {
        CHECK_OK(sw_send(comm, buffer, block, (rank + step) % 8, 0, REQUEST(&requests[0], 0)));
        CHECK_OK(sw_recv(comm, buffer + block, block, (rank + 8 - step) % 8, 0, NULL,
                         REQUEST(&requests[1], 0)));
        CHECK_OK(sw_wait_all(requests, 2));
    }
    CHECK_OK(sw_comm_get_stats(comm, &stats));
    CHECK(stats.staged_bytes >= 14 * block);
    CHECK(stats.staging_size > 0 && stats.staging_size <= stats.staging_limit);
    CHECK(stats.staging_limit <= 16 * MIB);
    CHECK(status_field("RssShmem:") * KIB <= 2 * (16 * MIB));
    free(buffer);
}

static void network_bytes_count_only_the_network(sw_comm *comm, int rank)
{
    sw_comm_stats before = { .size = sizeof before }, after = before;
    unsigned char *buffer = memory_new(MIB, false, 0);

    CHECK_OK(sw_comm_get_stats(comm, &before));
    if (rank != 1)
        CHECK_OK(sw_send(comm, buffer, MIB, 1, 0, NULL));
    for (int i = 0; rank == 1 && i < 2; i++)
        CHECK_OK(sw_recv(comm, buffer, MIB, SW_ANY_SOURCE, 0, NULL, NULL));
    CHECK_OK(sw_comm_get_stats(comm, &after));
    CHECK_EQ((after.network_bytes - before.network_bytes) / MIB, rank == 2);
    free(buffer);
}

/* These are shares of CPU time, which a busy machine does not inflate. */
static void idle_and_waiting_ranks_sleep(sw_comm *comm, int rank)
{
    enum { PAUSE_MS = 600, ONE_PERCENT_US = PAUSE_MS * 10 };

    check_usable(comm);
    job_barrier();
    job_sleep_ms(50);

    int64_t start = cpu_time_us();
    if (rank < 3)
        job_sleep_ms(PAUSE_MS);
    else
        CHECK_OK(sw_barrier(comm, NULL));
    int64_t used = cpu_time_us() - start;
    if (used >= (rank < 3 ? 1 : 10) * ONE_PERCENT_US)
        FAIL("rank %d used %" PRId64 " us of CPU time in %d ms", rank, used, PAUSE_MS);
    if (rank < 3)
        CHECK_OK(sw_barrier(comm, NULL));
}

static void a_hundred_communicators_are_cheap(sw_comm *comm, int rank)
{
    enum { COMMS = 100, EACH_KIB = 256, SPARE = 4 };
    sw_comm *comms[COMMS];

    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }), 0);
    check_usable(comm);
    long threads = status_field("Threads:"), shared_kib = status_field("RssShmem:");
    int descriptors = count_entries("/proc/self/fd");

    for (int i = 0; i < COMMS; i++)
        CHECK_OK(sw_comm_split(comm, i % 4 ? 0 : rank, 0, &comms[i], NULL));
    for (int i = 0; i < COMMS; i++)
        trial_check(trial_start_any_way(comms[i],
                                        (trial_spec){ ALL_REDUCE, SW_I32, .count = 9, .seed = i }));
    CHECK(status_field("Threads:") <= threads + SPARE);
    CHECK(status_field("RssShmem:") <= shared_kib + COMMS * EACH_KIB);
    for (int i = 0; i < COMMS; i++)
        CHECK_OK(sw_comm_destroy(comms[i]));
    CHECK(status_field("RssShmem:") <= shared_kib + EACH_KIB);
    CHECK(count_entries("/proc/self/fd") <= descriptors + SPARE);
}

static void unused_peers_cost_no_staging(sw_comm *comm, int rank)
{
    unsigned char *buffer = memory_new(4 * MIB, false, 0);
    sw_comm_stats stats = { .size = sizeof stats };

    if (rank == 0)
        CHECK_OK(sw_send(comm, buffer, 4 * MIB, 1, 0, NULL));
    if (rank == 1)
        CHECK_OK(sw_recv(comm, buffer, 4 * MIB, 0, 0, NULL, NULL));
    job_barrier();
    CHECK_OK(sw_comm_get_stats(comm, &stats));
    CHECK(stats.staging_size <= (rank < 2 ? stats.staging_limit / 4 : 256 * KIB));
    CHECK(rank < 2 || status_field("RssShmem:") <= 512);
    free(buffer);
}

enum { ENOUGH_DESCRIPTORS = 20 };
static int spare_descriptors; /* set by the parent for each run */

/* The hard limit is lowered, since the library raises a soft one. Each value stops init at another
 * step. Whatever the step, it is an error on every rank. */
static void a_lack_of_descriptors_is_an_error(sw_comm *comm, int rank)
{
    sw_comm_options options = { .size = sizeof options, .timeout_ms = 1000 };
    sw_unique_id id = ranks_new_id();
    rlim_t limit = (rlim_t)count_entries("/proc/self/fd") - 2 + spare_descriptors;
    sw_status statuses[2];

    if (rank == 1)
        CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }), 0);
    sw_status status = sw_comm_init(&comm, &id, rank, 2, &options);
    if (rank == 1 && (status != SW_OK || spare_descriptors == 0))
        CHECK_FAILS(status, SW_ERR_SYSTEM, "ulimit -n");
    job_all_gather(&status, statuses, sizeof status);
    CHECK_EQ(statuses[0] == SW_OK, statuses[1] == SW_OK);
    CHECK(status == SW_OK || spare_descriptors < ENOUGH_DESCRIPTORS);
    if (status == SW_OK)
        CHECK_OK(sw_barrier(comm, NULL));
    CHECK_OK(sw_comm_destroy(comm));
}

static void a_low_soft_limit_is_raised(sw_comm *comm, int rank)
{
    sw_unique_id id = ranks_new_id();
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = (rlim_t)count_entries("/proc/self/fd") - 2;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_OK(sw_comm_init(&comm, &id, rank, 2, NULL));
    check_usable(comm);
    CHECK_OK(sw_comm_destroy(comm));
}

int main(void)
{
    RUN_RANKS(staging_is_at_most_16_mib_with_8_ranks, .ranks = 8, .env = "SW_SHM_COPY=cached");
    RUN_RANKS(unused_peers_cost_no_staging, .ranks = 8, .env = "SW_SHM_COPY=cached");
    RUN_RANKS(network_bytes_count_only_the_network, .ranks = 3, .hosts = "aab");
    RUN_RANKS(idle_and_waiting_ranks_sleep, .ranks = 5, .hosts = "aabab");
    RUN_RANKS(idle_and_waiting_ranks_sleep, .ranks = 5);
    RUN_RANKS(a_hundred_communicators_are_cheap, .ranks = 3, .hosts = "aab");
    RUN_RANKS(a_low_soft_limit_is_raised, .ranks = 2, .no_comm = true);
    for (; spare_descriptors <= ENOUGH_DESCRIPTORS; spare_descriptors++)
        RUN_RANKS(a_lack_of_descriptors_is_an_error, .ranks = 2, .no_comm = true);
    return job_result();
}
