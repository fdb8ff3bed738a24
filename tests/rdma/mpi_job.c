/* Runs the conformance suite on the ranks that mpirun has started, wherever they are. It stands in
 * for support/job.c and api/layouts.c. The environment chooses the transport, and a failed check
 * ends the process, upon which mpirun ends the rest. */
#include "api/layouts.h"

#include <mpi.h>
#include <time.h>

static MPI_Comm job;
static const char *network;

void layouts_select(int argc, char **argv)
{
    CHECK(argc == 2);
    network = argv[1];
    MPI_Init(&argc, &argv);
}

bool layouts_are_usual(void)
{
    return false;
}

void run_everywhere(const char *name, rank_test test, rank_options options)
{
    int rank, size;
    sw_unique_id id;
    sw_comm *comm;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    /* The ranks are spread over the job, so that they lie on different hosts where it has several.
     */
    int stride = size / options.ranks;
    bool takes_part = stride && rank % stride == 0 && rank / stride < options.ranks;
    MPI_Comm_split(MPI_COMM_WORLD, takes_part ? 0 : MPI_UNDEFINED, rank, &job);
    if (rank == 0 && !stride)
        printf("skipped %s, which needs %d ranks\n", name, options.ranks);
    if (!takes_part)
        return;
    if (rank == 0)
        CHECK_OK(sw_unique_id_create(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, job);
    CHECK_OK(sw_comm_init(&comm, &id, job_rank(), job_size(), NULL));
    CHECK_CONTAINS(sw_comm_transport(comm, (job_rank() + 1) % job_size()), network);
    test(comm, job_rank());
    CHECK_OK(sw_comm_destroy(comm));
    if (rank == 0)
        printf("ok %s (%d ranks, %s)\n", name, options.ranks, network);
    MPI_Comm_free(&job);
}

int job_result(void)
{
    return MPI_Finalize() != MPI_SUCCESS;
}

int job_rank(void)
{
    int rank;

    MPI_Comm_rank(job, &rank);
    return rank;
}

int job_size(void)
{
    int size;

    MPI_Comm_size(job, &size);
    return size;
}

void job_barrier(void)
{
    MPI_Barrier(job);
}

/* The suite asks only whether two ranks are one process, and pids repeat between hosts. */
pid_t job_pid(int rank)
{
    return rank + 1;
}

void job_sleep_ms(int ms)
{
    nanosleep(&(struct timespec){ ms / 1000, ms % 1000 * 1000000L }, NULL);
}
