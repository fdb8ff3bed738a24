/* What the kernels of epilogue_test.c are given. */
#ifndef SW_TESTS_EPILOGUE_KERNELS_H
#define SW_TESTS_EPILOGUE_KERNELS_H

#include "fusion/gpu/layout.h"

typedef struct {
    union {
        sw_tuned_call one_shot;
        sw_blocks_call two_shot;
        sw_stripes_call by_rows;
    };
    const char *bias; /* as long as a row, which by bytes is the whole message */
} biased_call;

#endif
