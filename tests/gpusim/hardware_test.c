/* hardware.cuh, on the simulator or a GPU, against values worked out on the host. */
#include "fixture.h"
#include "support/reference.h"

#include <math.h>

static const sw_type narrow_types[] = { SW_F16, SW_BF16, SW_F8E4M3, SW_F8E5M2 };

static void threads_vote_shuffle_and_meet(int rank)
{
    findings *found = new_pinned_zeros(128 * sizeof *found);
    uint32_t *words = new_pinned_zeros(12);
    bool taken[128] = { false };

    CU(launch("collaborate", 1, 128, NULL, (arguments){ 0, (uintptr_t)found, (uintptr_t)words }));
    CU(cuCtxSynchronize());
    for (unsigned t = 0; t < 128; t++) {
        const uint32_t every_third[] = { 0x49249249, 0x92492492, 0x24924924, 0x49249249 };

        CHECK_EQ(found[t].ballot, every_third[t / 32]);
        CHECK_EQ(found[t].some_lanes, t % 32 < 8 ? 0xaa : 0);
        CHECK_EQ(found[t].warp_sum, 496 + 1024 * (t / 32));
        CHECK_EQ(found[t].prefix, t % 32 < 2 ? t : t - 2);
        CHECK_EQ(found[t].votes, 26);
        CHECK_EQ(found[t].opposite, 127 - t);
        CHECK_EQ(found[t].group_mate, t ^ 32);
        CHECK(found[t].ticket < 128 && !taken[found[t].ticket]);
        taken[found[t].ticket] = true;
    }
    CHECK_EQ(words[0], 128);
    CHECK_EQ(words[1], 127);
    CHECK_EQ(words[2], 0xfffff);
}

/* The top 20 bits hold every tie of each format. These are tried with their neighbours. */
static void narrowing_matches_the_reference(int rank)
{
    enum { COUNT = 3 << 20 };
    uint32_t *in = new_pinned_zeros(4 * COUNT), *out = new_pinned_zeros(16 * (size_t)COUNT);

    for (uint32_t i = 0; i < COUNT; i++)
        in[i] = (i / 3 << 12) + i % 3 - 1;
    CU(launch("narrow", 2, 256, NULL,
              (arguments){ (uintptr_t)in, (uintptr_t)out, .count = COUNT }));
    CU(cuCtxSynchronize());
    for (uint32_t i = 0; i < 4 * COUNT; i++) {
        uint32_t expected = 0;
        float x;

        memcpy(&x, &in[i / 4], sizeof x);
        reference_encode(narrow_types[i % 4], x, &expected);
        if (out[i] != expected)
            FAIL("format %u makes %#x of %#x, not %#x", i % 4, out[i], in[i / 4], expected);
    }
}

static void widening_matches_the_reference(int rank)
{
    enum { COUNT = 1 << 16 };
    float *out = new_pinned_zeros(16 * COUNT);

    CU(launch("widen", 3, 256, NULL, (arguments){ .out = (uintptr_t)out, .count = COUNT }));
    CU(cuCtxSynchronize());
    for (uint32_t i = 0; i < 4 * COUNT; i++) {
        double expected = reference_decode(narrow_types[i % 4], &(uint32_t){ i / 4 });

        if (isnan(expected) ? !isnan(out[i])
                            : out[i] != expected || !signbit(out[i]) != !signbit(expected))
            FAIL("format %u makes %g of %#x, not %g", i % 4, out[i], i / 4, expected);
    }
}

static void memcpy_in_a_kernel_reaches_device_memory(int rank)
{
    enum { COUNT = 32 * 9 };
    CUdeviceptr in = new_zeros(4 * COUNT), out = new_zeros(4 * COUNT);

    CU(launch("produce", 1, 128, NULL, (arguments){ 0, in, new_zeros(8), COUNT, 3 }));
    CU(launch("copy_bytes", 1, 32, NULL, (arguments){ in, out, .count = 4 * COUNT }));
    CHECK_EQ(count_wrong(out, COUNT, 3, 1), 0);
}

static void a_loop_with_no_backoff_is_preempted(int rank)
{
    CUdeviceptr flag = new_zeros(8);

    CU(launch("spin_on_volatile", 1, 32, NULL, (arguments){ .flag = flag }));
    CHECK_EQ(count_wrong(flag, 1, 1, 0), 0);
}

static void more_blocks_than_fit_run_in_turn(int rank)
{
    enum { COUNT = 100 * 512 };
    arguments a = { new_zeros(4 * COUNT), new_zeros(4 * COUNT), .count = COUNT, .value = 2 };

    CU(launch("add", 100, 512, NULL, a));
    CHECK_EQ(count_wrong(a.out, COUNT, 2, 0), 0);
    REFUSED(launch("add", 1, 513, NULL, a), INVALID_VALUE);
}

int main(void)
{
    for (int seed = 1; seed <= 10; seed++) {
        char env[32];

        snprintf(env, sizeof env, "GPUSIM_SEED=%d", seed);
        RUN_ON_DEVICES(threads_vote_shuffle_and_meet, .env = env);
    }
    RUN_ON_DEVICES(narrowing_matches_the_reference);
    RUN_ON_DEVICES(widening_matches_the_reference);
    RUN_ON_DEVICES(memcpy_in_a_kernel_reaches_device_memory);
    RUN_ON_DEVICES(a_loop_with_no_backoff_is_preempted);
    RUN_ON_DEVICES(more_blocks_than_fit_run_in_turn, .env = "GPUSIM_SMS=2");
    return job_result();
}
