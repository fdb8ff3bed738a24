/* Two epilogues that the library does not have, on fp32. */
#include "epilogue_kernels.h"
#include "fusion/gpu/by_rows.cuh"
#include "gpu/device/by_bytes.cuh"

struct add_bias : sw_no_epilogue {
    const char *bias;

    __device__ sw_vec16 load(const sw_position &unit) const
    {
        return sw_load_any(bias + unit.at, unit.left);
    }
    __device__ sw_vec16 apply(const sw_position &, const sw_vec16 &sum,
                              const sw_vec16 &loaded) const
    {
        const sw_vec16 terms[2] = { sum, loaded };

        return sw_sum_terms<SW_F32>(terms, 0);
    }
};

/* It then subtracts each row's first element from the whole row. */
struct add_bias_and_rebase : add_bias {
    __device__ void complete(const sw_held_rows &rows) const
    {
        __shared__ float firsts[SW_ROWS_HELD];

        rows.each([&](const sw_row_unit &u) {
            if (!u.at)
                firsts[u.held_row] = sw_widen<SW_F32>(rows[u].word, 0);
        });
        sw_block_sync();
        rows.each([&](const sw_row_unit &u) {
            rows[u] = sw_narrow<SW_F32>(
                [&](unsigned i) { return sw_widen<SW_F32>(rows[u].word, i) - firsts[u.held_row]; });
        });
        sw_block_sync();
    }
};

SW_KERNEL(SW_TUNED_THREADS) one_shot_by_bytes(const __grid_constant__ biased_call call)
{
    sw_one_shot_by_bytes(call.one_shot, add_bias{ {}, call.bias });
}

SW_KERNEL(SW_TUNED_THREADS) two_shot_by_bytes(const __grid_constant__ biased_call call)
{
    sw_two_shot_by_bytes(call.two_shot, add_bias{ {}, call.bias });
}

SW_KERNEL(SW_ROW_THREADS) one_shot_by_rows(const __grid_constant__ biased_call call)
{
    sw_one_shot_by_rows(call.by_rows, add_bias_and_rebase{ { {}, call.bias } });
}

SW_KERNEL(SW_ROW_THREADS) two_shot_by_rows(const __grid_constant__ biased_call call)
{
    sw_two_shot_by_rows(call.by_rows, add_bias_and_rebase{ { {}, call.bias } });
}
