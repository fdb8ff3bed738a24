/* The ranks of one run, and the benchmark's own traffic between them. A rank is a thread, and each
 * process has as many. None of it goes through the library, so a fault there cannot hide itself. */
#ifndef SW_PERF_TEAM_H
#define SW_PERF_TEAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2, MAX_THREADS = 64 };

typedef enum { TEAM_SUM, TEAM_MIN, TEAM_MAX } team_op;

/* Whether a launcher such as mpirun started this process. */
bool team_was_launched(void);

/* Run `body` as each of this process's ranks, and return the highest result. */
int team_run(int threads, int (*body)(const void *argument), const void *argument);

int team_rank(void);
int team_size(void);
int team_local_rank(void); /* on its machine */
int team_nodes(void);

/* These are collective. */
void team_barrier(void);
void team_broadcast(void *data, size_t size); /* from rank 0 */
void team_all_gather(const void *mine, void *all, size_t size);
void team_reduce(double *values, int count, team_op op);
void team_reduce_on_node(double *values, int count, team_op op);
uint64_t team_total(uint64_t value); /* exact up to 2^53 */

/* MPI's name and version. False in a build without it. */
bool describe_mpi(char *text, size_t size);

/* Print the message and end every rank. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* Zeroed memory, or the end of the run. */
void *allocate(size_t count, size_t size);

#endif
