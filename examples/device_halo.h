/* What device_halo.c gives its kernel. */
#ifndef DEVICE_HALO_H
#define DEVICE_HALO_H

#include <switchyard.h>

enum { CELLS = 4 /* on each rank */, STEPS = 10 };

typedef struct {
    sw_device_window *window; /* a number for each step */
    uint64_t *cells;
} halo_parameters;

#endif
