/* What the files of the kernels' test share. */
#ifndef SW_TESTS_REDUCE_SUITE_H
#define SW_TESTS_REDUCE_SUITE_H

#include "reduce/reduce.h"
#include "support/check.h"
#include "support/reference.h"

/* The level under test. */
extern sw_simd level;

enum { NUM_REGIONS = 36, REGION_SIZE = 576 << 10, UNTOUCHED = 0xa5 };

/* `size` bytes in one of the regions, each of which lies between two inaccessible pages. They start
 * `gap` bytes after the first page, or end `gap` bytes before the second. The bytes around them are
 * set to UNTOUCHED, which check_margins expects to find. */
unsigned char *place(int region, size_t size, size_t gap, bool at_end);
void check_margins(int region, const unsigned char *buffer, size_t size);

/* Random elements of one of several kinds: any bits, special values, or values close enough in size
 * that every one affects a sum. */
void fill_random(sw_type type, void *buffer, size_t count, unsigned kind, uint64_t *seed);

/* Run the level's kernel. SW_AVG divides by the number of sources. */
void run_kernel(sw_type type, sw_op op, sw_reduction reduction);

void check_same(const char *what, sw_type type, const void *actual, const void *expected,
                size_t count);

/* Run the kernel and compare it with the reference. */
void check_kernel(sw_type type, sw_op op, sw_reduction reduction);

void test_worked_values(void);
void test_random_inputs(void);
void test_conversions(void);
void test_copies(void);
void test_mixed(void);

#endif
