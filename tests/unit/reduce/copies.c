/* The copy kernels keep every bit and touch nothing else. */
#include "suite.h"

static uint64_t seed = 2;
static uint64_t noise[REGION_SIZE / 8];

static void check_copy(size_t size, size_t out_gap, size_t in_gap, bool at_end)
{
    sw_copiers copiers = sw_copy_kernels(level);
    const char *bytes = (const char *)noise + random_below(&seed, 4096);
    const void *in = memcpy(place(0, size, in_gap, at_end), bytes, size);

    for (int i = 0; i < 3; i++) {
        unsigned char *out = place(1, size, out_gap, at_end);

        (sw_copy_fn[]){ copiers.cached, copiers.nontemporal, copiers.string }[i](out, in, size);
        check_same((const char *[]){ "cached", "non-temporal", "string" }[i], SW_U8, out, bytes,
                   size);
        check_margins(1, out, size);
    }
    for (int nontemporal = 0; nontemporal < 2; nontemporal++) {
        const char *held = bytes + 1 + random_below(&seed, 64);
        unsigned char *out = place(1, size, out_gap, at_end);
        unsigned char *slot = memcpy(place(2, size, 0, at_end), held, size);

        copiers.refill(out, slot, in, size, nontemporal);
        check_same("refill's output", SW_U8, out, held, size);
        check_same("refill's slot", SW_U8, slot, bytes, size);
        check_margins(1, out, size);
        check_margins(2, slot, size);
    }
}

static void every_small_size_is_copied_at_any_alignment(void)
{
    for (size_t size = 0; size <= 1100; size++) {
        for (int at_end = 0; at_end < 2; at_end++) {
            check_copy(size, 0, random_below(&seed, 64), at_end);
            for (int i = 0; i < 4; i++)
                check_copy(size, random_below(&seed, 64), 0, at_end);
        }
    }
}

static void large_sizes_are_copied(void)
{
    for (size_t size = 2048; size <= 512 << 10; size *= 2) {
        check_copy(size, 0, 0, true);
        check_copy(size + random_below(&seed, 256), random_below(&seed, 64), 0, true);
    }
}

void test_copies(void)
{
    fill_random(SW_U64, noise, sizeof noise / 8, 0, &seed);
    RUN(every_small_size_is_copied_at_any_alignment);
    RUN(large_sizes_are_copied);
}
