/* Inputs, and the results that they must give. Nothing here uses the library's arithmetic. */
#ifndef SW_PERF_DATA_H
#define SW_PERF_DATA_H

#include "workload.h"

/* Store `value` as one element: floating types round to nearest even, integers toward zero. */
void encode(ncclDataType_t type, double value, void *element);

/* Write this rank's input. Every partial result of such inputs is exact in the type, so any order
 * of reduction gives the same bits. */
void fill_input(const workload *work, uint64_t seed, char *send);

/* Write an input that never overflows or turns subnormal, however often the call is repeated. */
void fill_steady_input(const workload *work, char *send);

/* The elements of `recv` that differ from what fill_input with this seed must give. */
uint64_t count_wrong(const workload *work, uint64_t seed, const char *recv);

#endif
