/* How the simulated GPUs are wired. Devices here are physical. */
#ifndef GPUSIM_TOPOLOGY_H
#define GPUSIM_TOPOLOGY_H

#include "memory.h"

enum { FIRST_BUS = 0xb0 };

/* The values of GPUSIM_IMEX. */
enum { NO_IMEX, IMEX_CHANNEL_ONLY, IMEX_WORKS };

void topology_start(void);

/* A number for this process's SW_HOST_ID. */
uint32_t this_node(void);

bool nvlink_joins(int a, int b);

/* Whether a GPU of this process can be given access to that memory. */
bool can_reach(int device, const backing_name *memory);

/* Whether the stores that it then makes there never arrive. */
bool drops_stores(int device, const backing_name *memory);

#endif
