/* Processes that MPI has started. */
#include "processes.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static MPI_Comm node;

process_place processes_start(bool threaded)
{
    process_place place;
    int level;

    if (!team_was_launched()) /* a lone process needs no daemon */
        setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    MPI_Init_thread(NULL, NULL, threaded ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &place.index);
    MPI_Comm_size(MPI_COMM_WORLD, &place.count);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &place.index_on_node);
    place.nodes = place.index_on_node == 0;
    MPI_Allreduce(MPI_IN_PLACE, &place.nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return place;
}

void processes_end(void)
{
    MPI_Comm_free(&node);
    MPI_Finalize();
}

void processes_abort(int status)
{
    MPI_Abort(MPI_COMM_WORLD, status);
}

void processes_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

void processes_broadcast(void *data, size_t size)
{
    MPI_Bcast(data, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD);
}

void processes_all_gather(void *all, size_t size)
{
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD);
}

void processes_reduce(double *values, int count, team_op op, bool on_node)
{
    MPI_Op mpi_op = op == TEAM_SUM ? MPI_SUM : op == TEAM_MIN ? MPI_MIN : MPI_MAX;

    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, mpi_op, on_node ? node : MPI_COMM_WORLD);
}

void processes_transfer(bool sends, void *data, size_t size, int peer)
{
    if (sends)
        MPI_Send(data, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(data, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

bool describe_mpi(char *text, size_t size)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING], number[32];
    int length;

    MPI_Get_library_version(version, &length);
    if (sscanf(version, "MPICH Version: %31s", number) == 1)
        snprintf(text, size, "MPICH %s", number);
    else
        snprintf(text, size, "%.*s", (int)strcspn(version, ",\n"), version);
    return true;
}
