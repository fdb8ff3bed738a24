/* Runs a test over every transport: on one node, over the network alone, and on two nodes. */
#ifndef SW_TESTS_LAYOUTS_H
#define SW_TESTS_LAYOUTS_H

#include "support/ranks.h"

/* Read the program's argument. With a transport's name, it runs only what uses the network, over
 * that; for "reorder" it is linked against the one that delays and reorders. With "threads" its
 * ranks are threads. */
void layouts_select(int argc, char **argv);
bool layouts_are_usual(void);

/* Each run first checks that every peer is reached by the transport that the layout should give.
 * If `hosts` is set, that is the only layout. */
#define RUN_EVERYWHERE(test, ...) run_everywhere(#test, test, (rank_options){ __VA_ARGS__ })
void run_everywhere(const char *name, rank_test test, rank_options options);

/* For `prepare`: neighbouring ranks use different kernels. */
void take_a_simd_level_by_rank(int rank);

/* Run one of several tests that share a communicator. */
#define CASE(test)                      \
    do {                                \
        test(comm, rank);               \
        job_barrier();                  \
        if (rank == 0)                  \
            printf("  ok %s\n", #test); \
        fflush(stdout);                 \
    } while (0)

#endif
