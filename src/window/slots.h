/* Which slots each end of a channel in shared memory may write.
 *
 * The two directions share 16 slots, of which each end owns 8: those that are free, and those that
 * hold its messages. An end that has read a message owes the peer a slot, but not that slot. It
 * keeps the one that its cache now holds for its own next message, and gives its coldest in return.
 * Writing a line that the peer holds costs a round trip between the cores, so where they share no
 * cache this makes an exchange up to 2.7 times as fast (in a bare loop on Zen 5).
 */
#ifndef SW_WINDOW_SLOTS_H
#define SW_WINDOW_SLOTS_H

#include <stdbool.h>
#include <stdint.h>

enum { SW_SLOTS = 8 };

/* Lists of slots are packed, four bits for each. */
typedef struct {
    uint64_t free; /* the next to use is lowest */
    unsigned free_count;
    uint32_t regained; /* the count in the peer's latest credits */
    /* How many slots the peer was ever given, above a list of the last 8; the latest is lowest. */
    uint64_t credits;
    bool wants_warm; /* it has sent since it last kept a slot */
} sw_slots;

/* `first` is 0 at one end and SW_SLOTS at the other. Both count credits from `origin`. */
static inline sw_slots sw_slots_start(unsigned first, uint32_t origin)
{
    return (sw_slots){ 0x76543210 + first * UINT64_C(0x11111111), SW_SLOTS, origin,
                       (uint64_t)origin << 32 };
}

/* There must be a free one. */
static inline unsigned sw_slots_take(sw_slots *slots)
{
    unsigned slot = slots->free & 15;

    slots->free >>= 4;
    slots->free_count--;
    slots->wants_warm = true;
    return slot;
}

/* Whether the slot that is released next will also be the next that is taken. */
static inline bool sw_slots_keeps_next(const sw_slots *slots)
{
    return slots->wants_warm && slots->free_count;
}

/* This end has finished reading `slot`. Afterwards `credits` has one more for the peer. */
static inline void sw_slots_release(sw_slots *slots, unsigned slot)
{
    if (sw_slots_keeps_next(slots)) {
        unsigned shift = 4 * (slots->free_count - 1), coldest = (unsigned)(slots->free >> shift);

        slots->free = (slots->free ^ (uint64_t)coldest << shift) << 4 | slot;
        slots->wants_warm = false;
        slot = coldest;
    }
    slots->credits = ((slots->credits >> 32) + 1) << 32 | (uint32_t)(slots->credits << 4) | slot;
}

/* Take in the peer's credits. Ones that are older than the latest seen are ignored. */
static inline void sw_slots_regain(sw_slots *slots, uint64_t credits)
{
    uint32_t gain = (uint32_t)(credits >> 32) - slots->regained;

    if (gain > SW_SLOTS - slots->free_count)
        return;
    slots->regained += gain;
    while (gain--)
        slots->free |= (credits >> 4 * gain & 15) << 4 * slots->free_count++;
}

#endif
