/* Rank 1 of 3, whose network is the fuzzer. This file's transport takes the place of the real ones:
 * it makes no system call, and only reads what is written to it. */
#ifndef SW_TESTS_FUZZ_STAGE_H
#define SW_TESTS_FUZZ_STAGE_H

#include "input.h"

#include "window/channel.h"

enum { OWN_RANK = 1, RANKS = 3, SLOT_SIZE = 4096 };

typedef struct {
    sw_settings settings;
    sw_fabric fabric;
    sw_staging staging;
} stage;

stage *stage_open(void);
void stage_close(stage *s);

/* Where to deliver what a peer sends to this port. */
const sw_sink *sink_of(const sw_port *port);

static inline int take_peer(input *in)
{
    return take_byte(in) % 4 == 3 ? 2 : 0;
}

/* The immediate of a peer's `number`th write, as src/window/wire.c describes it. */
static inline uint32_t immediate_for(uint64_t window, uint64_t index, uint64_t number)
{
    return (uint32_t)(window << 22 | index % 4096 << 10 | number % 1024);
}

#endif
