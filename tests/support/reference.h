/* The expected results of reductions, worked out one element at a time. It shares no code with
 * the library. */
#ifndef SW_TESTS_REFERENCE_H
#define SW_TESTS_REFERENCE_H

#include <switchyard/core.h>

/* The value of one element of a floating type. */
double reference_decode(sw_type type, const void *element);

/* Store `value` as one element: floating types round to nearest even, fp8 saturates, and NaN takes
 * the library's documented pattern; integer types take a whole number and wrap. */
void reference_encode(sw_type type, double value, void *element);

/* The canonical reduction of `n` arrays. SW_AVG divides by n; SW_PREMUL_SUM is a plain sum. */
void reference_reduce(sw_type type, sw_op op, const void *const *inputs, int n, size_t count,
                      void *out);

/* out[i] = in[i] * *scalar, rounded to the type. */
void reference_scale(sw_type type, const void *in, const void *scalar, size_t count, void *out);

#endif
