/* A block's pass over rows in its own GPU's memory, with any of RMSNorm's steps. */
#ifndef SW_FUSION_GPU_ROW_PASS_CUH
#define SW_FUSION_GPU_ROW_PASS_CUH

#include "fusion/gpu/rmsnorm.cuh"

/* In shared memory. */
template <unsigned size> struct sw_pass_room {
    sw_vec16 units[size / SW_UNIT];
    sw_norm_statistics statistics;
};

/* A row that does not fit is read once for each statistic, and once more to be stored. */
template <typename Epilogue>
SW_DEVICE void sw_pass_long_row(sw_held_rows rows, Epilogue epilogue, sw_matrix from,
                                const sw_matrix &to, unsigned row)
{
    enum { FACTOR, SCALE, STORE };
    const sw_norm &norm = epilogue.norm;
    bool quantizes = epilogue.steps & SW_ROW_QUANTIZE && epilogue.delivers();

    SW_NO_UNROLL
    for (int turn = epilogue.steps & SW_ROW_SCALE ? FACTOR : SCALE; turn <= STORE; turn++) {
        if (turn == SCALE && !(quantizes && norm.row_scales))
            continue;
        for (uint64_t start = 0; start < norm.row_size; start += rows.room_size) {
            rows.select(row, 1, start);
            epilogue.read(rows, from);
            if (turn == FACTOR)
                epilogue.find_factors(rows);
            else if (epilogue.steps & SW_ROW_SCALE)
                epilogue.scale(rows);
            if (turn == SCALE)
                epilogue.find_scales(rows);
            if (turn == STORE)
                rows.write(to);
            if (turn == STORE && quantizes)
                epilogue.quantize(rows);
        }
        /* residual_out may have overwritten the inputs, so later turns read the sum from there. */
        if (epilogue.steps & SW_ROW_KEEP && norm.residual_out.data) {
            from = epilogue.kept_rows();
            epilogue.steps &= ~(unsigned)(SW_ROW_FINALIZE | SW_ROW_ADD | SW_ROW_KEEP);
        }
    }
}

template <typename Epilogue, unsigned size>
SW_DEVICE void sw_pass_rows(const sw_norm &norm, sw_pass_room<size> &room, const sw_row_pass &pass,
                            unsigned row, unsigned end)
{
    const Epilogue epilogue = { norm, room.statistics, pass.steps };
    sw_held_rows rows = { norm, room.units, size };

    if (!rows.capacity()) {
        for (; row < end; row++)
            sw_pass_long_row(rows, epilogue, pass.from, pass.to, row);
        return;
    }
    rows.each_batch(row, end, [&] {
        epilogue.read(rows, pass.from);
        if (pass.steps & SW_ROW_SCALE) {
            epilogue.find_factors(rows);
            epilogue.scale(rows);
        }
        rows.write(pass.to);
        if (pass.steps & SW_ROW_QUANTIZE && epilogue.delivers())
            epilogue.deliver(rows);
    });
}

#endif
