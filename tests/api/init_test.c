/* Starting, splitting and ending communicators. */
#include "layouts.h"
#include "trial.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/socket.h>

static void use_and_destroy(sw_comm *comm, int rank, int size)
{
    CHECK_EQ(sw_comm_rank(comm), rank);
    CHECK_EQ(sw_comm_size(comm), size);
    CHECK_OK(sw_comm_error(comm));
    check_usable(comm);
    CHECK_OK(sw_comm_destroy(comm));
}

static void the_maker_of_an_id_need_not_be_a_rank(sw_comm *comm, int rank)
{
    sw_unique_id id = ranks_new_id();

    if (rank != 0) {
        CHECK_OK(sw_comm_init(&comm, &id, job_size() - 1 - rank, job_size() - 1, NULL));
        use_and_destroy(comm, job_size() - 1 - rank, job_size() - 1);
    }
    job_barrier();
}

static void an_id_used_again_never_joins_the_old_job(sw_comm *comm, int rank)
{
    sw_comm_options options = { .size = sizeof options, .timeout_ms = 1000 };
    sw_unique_id id = ranks_new_id();
    sw_comm *second = (sw_comm *)&id;

    CHECK_OK(sw_comm_init(&comm, &id, rank, job_size(), NULL));
    job_barrier();
    if (rank == 1) {
        CHECK(sw_comm_init(&second, &id, rank, job_size(), &options) != SW_OK);
        CHECK(!second);
    }
    use_and_destroy(comm, rank, job_size());
}

static int gather_for_init(void *context, const void *mine, void *all, size_t size)
{
    CHECK(pthread_equal(*(pthread_t *)context, pthread_self()));
    job_all_gather(mine, all, size);
    return 0;
}

static int refuse_to_gather(void *context, const void *mine, void *all, size_t size)
{
    (void)context, (void)mine, (void)all, (void)size;
    return 42;
}

static void a_callback_can_start_a_communicator(sw_comm *comm, int rank)
{
    pthread_t self = pthread_self();
    int n = job_size();

    CHECK(sw_comm_init_from_callback(&comm, rank, n, refuse_to_gather, NULL, NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "callback");
    CHECK(!comm);
    CHECK_OK(sw_comm_init_from_callback(&comm, rank, n, gather_for_init, &self, NULL));
    use_and_destroy(comm, rank, n);
}

/* Every old rank must be where the colours and keys put it. */
static void check_members(sw_comm *child, int rank, const int32_t *expected, int size)
{
    int32_t members[JOB_MAX_RANKS], mine = rank;

    CHECK_EQ(sw_comm_size(child), size);
    CHECK_OK(sw_all_gather(child, &mine, members, 1, SW_I32, NULL));
    CHECK(memcmp(members, expected, size * sizeof mine) == 0);
    CHECK_EQ(members[sw_comm_rank(child)], rank);
    check_usable(child);
}

static void split_orders_by_key_and_then_by_rank(sw_comm *comm, int rank)
{
    const int colors[] = { 7, INT32_MAX, 7, SW_NO_COLOR, 7 };
    const int keys[] = { INT32_MAX, 0, INT32_MIN, 0, INT32_MAX };
    sw_comm *child = comm;

    CHECK_OK(sw_comm_split(comm, colors[rank], keys[rank], &child, NULL));
    if (rank == 3)
        CHECK(!child);
    else if (rank == 1)
        check_members(child, rank, (int32_t[]){ 1 }, 1);
    else
        check_members(child, rank, (int32_t[]){ 2, 0, 4 }, 3);
    if (rank == 0)
        CHECK_CONTAINS(sw_comm_transport(child, 0), sw_comm_transport(comm, 2));
    check_usable(comm);
    CHECK_OK(sw_comm_destroy(child));
    CHECK_OK(sw_comm_split(comm, SW_NO_COLOR, 0, &child, NULL));
    CHECK(!child);
}

static void a_child_may_be_split_and_outlive_its_parent(sw_comm *comm, int rank)
{
    sw_comm *child, *grandchild;

    CHECK_OK(sw_comm_split(comm, 0, -rank, &child, NULL));
    CHECK_OK(sw_comm_split(child, rank % 2, 0, &grandchild, NULL));
    CHECK_OK(sw_comm_destroy(child));
    check_members(grandchild, rank, rank % 2 ? (int32_t[]){ 3, 1 } : (int32_t[]){ 4, 2, 0 },
                  3 - rank % 2);
    CHECK_OK(sw_comm_destroy(grandchild));
}

static void ranks_may_destroy_in_opposite_orders(sw_comm *comm, int rank)
{
    sw_comm *comms[2] = { ranks_new_comm(NULL), ranks_new_comm(NULL) };

    (void)comm;
    check_usable(comms[0]);
    CHECK_OK(sw_comm_destroy(comms[rank % 2]));
    job_barrier();
    CHECK_OK(sw_comm_destroy(comms[1 - rank % 2]));
}

static void destroy_delivers_what_was_sent(sw_comm *comm, int rank)
{
    unsigned char bytes[1000];

    comm = ranks_new_comm(NULL);
    bytes_fill(bytes, sizeof bytes, rank);
    if (rank == 0) {
        CHECK_OK(sw_send(comm, bytes, sizeof bytes, 1, 0, NULL));
        CHECK_OK(sw_send(comm, bytes, sizeof bytes, 2, 0, NULL));
        CHECK_OK(sw_comm_destroy(comm));
    }
    job_barrier();
    if (rank == 1 || rank == 2) {
        job_sleep_ms(20);
        CHECK_OK(sw_recv(comm, bytes, sizeof bytes, 0, 0, NULL, NULL));
        CHECK(bytes_match(bytes, sizeof bytes, 0));
    }
    if (rank != 0)
        CHECK_OK(sw_comm_destroy(comm));
}

static void communicators_start_and_end(sw_comm *comm, int rank)
{
    CASE(the_maker_of_an_id_need_not_be_a_rank);
    CASE(an_id_used_again_never_joins_the_old_job);
    CASE(a_callback_can_start_a_communicator);
    CASE(split_orders_by_key_and_then_by_rank);
    CASE(a_child_may_be_split_and_outlive_its_parent);
    CASE(ranks_may_destroy_in_opposite_orders);
    CASE(destroy_delivers_what_was_sent);
}

static void a_child_inherits_settings_and_ignores_the_environment(sw_comm *comm, int rank)
{
    sw_comm_options options = { .size = sizeof options, .algorithm = "ring" };
    sw_comm *child;

    job_setenv("SW_TRANSPORTS=shm SW_REPRODUCIBLE=0");
    CHECK_FAILS(sw_comm_split(comm, 0, 0, &child, &options), SW_ERR_ARGUMENT, "SW_REPRODUCIBLE");
    CHECK_OK(sw_comm_split(comm, 0, 0, &child, NULL));
    CHECK_CONTAINS(sw_comm_transport(child, 1 - rank), "tcp");
    use_and_destroy(child, rank, 2);
}

static void options_replace_the_environment(sw_comm *comm, int rank)
{
    sw_comm_options options = { .size = sizeof options, .algorithm = "star", .timeout_ms = 30000 };

    job_setenv(rank ? "SW_ALGO=ring SW_TIMEOUT=1ms" : "SW_ALGO=tree SW_TIMEOUT=1ms");
    if (rank == 0)
        unsetenv("SW_TIMEOUT"); /* it makes the id, which has no options */
    comm = ranks_new_comm(&options);
    job_sleep_ms(rank ? 0 : 50);
    use_and_destroy(comm, rank, 2);
}

/* Rank r starts with the variables in settings[r]. */
static void check_init_fails(const char *const *settings, const char *part, const char *other_part)
{
    job_setenv(settings[job_rank()]);

    sw_unique_id id = ranks_new_id();
    sw_comm *comm = (sw_comm *)&id;
    CHECK(sw_comm_init(&comm, &id, job_rank(), job_size(), NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), part);
    CHECK_CONTAINS(sw_last_error(), other_part);
    CHECK(!comm);
    job_barrier();
}

static void ranks_that_cannot_work_together_fail_at_init(sw_comm *comm, int rank)
{
    (void)comm, (void)rank;
    check_init_fails((const char *[]){ "SW_ALGO=ring", "SW_ALGO=tree" }, "ring", "tree");
    check_init_fails((const char *[]){ "SW_ALGO=", "SW_ALGO= SW_REPRODUCIBLE=1" },
                     "SW_REPRODUCIBLE", "rank 1");
    check_init_fails((const char *[]){ "SW_SLOT_SIZE=8K", "SW_REPRODUCIBLE=" }, "SW_SLOT_SIZE",
                     "rank 1");
    check_init_fails((const char *[]){ "SW_SLOT_SIZE= SW_TRANSPORTS=shm SW_HOST_ID=node.a",
                                       "SW_TRANSPORTS=shm SW_HOST_ID=node.b" },
                     "SW_TRANSPORTS", "rank");
}

static void a_missing_rank_is_named_at_the_timeout(sw_comm *comm, int rank)
{
    sw_unique_id id = ranks_new_id();

    if (rank != 1)
        CHECK_FAILS(sw_comm_init(&comm, &id, rank, job_size(), NULL), SW_ERR_TIMEOUT, "rank 1");
    job_barrier();
}

static void ranks_meet_at_a_given_address(sw_comm *comm, int rank)
{
    for (int time = 0; time < 2; time++) {
        sw_unique_id id, all[JOB_MAX_RANKS];

        CHECK_OK(sw_unique_id_create(&id));
        job_all_gather(&id, all, sizeof id);
        CHECK(memcmp(&id, &all[0], sizeof id) == 0);
        job_sleep_ms(rank == 0 ? 20 : 0);
        CHECK_OK(sw_comm_init(&comm, &id, rank, job_size(), NULL));
        use_and_destroy(comm, rank, job_size());
    }
}

static void ranks_start_from_a_launchers_variables(sw_comm *comm, int rank)
{
    static const char *const names[][2] = { { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
                                            { "SLURM_PROCID", "SLURM_NTASKS" },
                                            { "RANK", "WORLD_SIZE" } };
    char text[100];

    for (int i = 0; i < 6; i++)
        unsetenv(names[i / 2][i % 2]);
    CHECK(sw_comm_init_from_env(&comm, NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "mpirun");
    for (int i = 0; i < 3; i++) {
        snprintf(text, sizeof text, "%s=%d %s=%d", names[i][0], rank, names[i][1], job_size());
        job_setenv(text);
        CHECK_OK(sw_comm_init_from_env(&comm, NULL));
        use_and_destroy(comm, rank, job_size());
        unsetenv(names[i][0]);
        unsetenv(names[i][1]);
    }
}

/* A bound socket that never listens keeps the port for this test, yet lets rank 0 listen there. */
static void run_at_a_reserved_port(void)
{
    struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    char env[100];

    CHECK_EQ(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)), 0);
    CHECK_EQ(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address }), 0);
    snprintf(env, sizeof env, "SW_COMM_ID=127.0.0.1:%d SW_SECRET=test", ntohs(address.sin_port));
    RUN_RANKS(ranks_meet_at_a_given_address, .ranks = 3, .no_comm = true, .env = env);
    RUN_RANKS(ranks_start_from_a_launchers_variables, .ranks = 3, .no_comm = true, .env = env);
    close(fd);
}

static sw_comm *kept;
static bool destroy_at_exit;

__attribute__((destructor)) static void destroy_kept(void)
{
    if (destroy_at_exit)
        CHECK_OK(sw_comm_destroy(kept));
}

static void a_program_may_exit_without_destroy(sw_comm *comm, int rank)
{
    (void)rank;
    check_usable(comm);
    kept = comm;
    job_barrier();
}

static void a_static_destructor_may_destroy(sw_comm *comm, int rank)
{
    a_program_may_exit_without_destroy(comm, rank);
    destroy_at_exit = true;
}

int main(int argc, char **argv)
{
    layouts_select(argc, argv);
    RUN_EVERYWHERE(communicators_start_and_end, .ranks = 5);
    if (!layouts_are_usual())
        return job_result();
    RUN_RANKS(a_child_inherits_settings_and_ignores_the_environment, .ranks = 2,
              .env = "SW_TRANSPORTS=tcp SW_REPRODUCIBLE=1");
    RUN_RANKS(options_replace_the_environment, .ranks = 2, .no_comm = true);
    RUN_RANKS(ranks_that_cannot_work_together_fail_at_init, .ranks = 2, .no_comm = true);
    RUN_RANKS(a_missing_rank_is_named_at_the_timeout, .ranks = 3, .no_comm = true,
              .env = "SW_TIMEOUT=400ms");
    run_at_a_reserved_port();
    for (int n = 1; n <= 2; n++) {
        RUN_RANKS(a_program_may_exit_without_destroy, .ranks = n, .owns_comm = true);
        RUN_RANKS(a_static_destructor_may_destroy, .ranks = n, .owns_comm = true);
    }
    return job_result();
}
