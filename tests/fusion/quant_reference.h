/* Quantisation by groups as switchyard/fusion.h words it, one element at a time. */
#ifndef SW_TESTS_QUANT_REFERENCE_H
#define SW_TESTS_QUANT_REFERENCE_H

#include <switchyard.h>

/* The scale stride with no gap, and the bytes that the scales then take with q->scale_stride. */
size_t quant_packed_stride(const sw_quant_args *q, size_t tokens, size_t hidden);
size_t quant_scales_size(const sw_quant_args *q, size_t tokens, size_t hidden);

/* Write a row's codes and scales. Neither the group count nor a stride that applies may be 0. */
void quant_reference(const sw_quant_args *q, size_t row, const float *out, size_t hidden);

#endif
