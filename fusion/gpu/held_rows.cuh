/* A few rows that a block holds in shared memory. Each is then read once and written once, and all
 * the block's threads load at the same time however few the rows are.
 *
 * A thread has the same units in every step, so steps that work unit by unit need no barrier. The
 * whole block makes every call, and has whole warps.
 */
#ifndef SW_FUSION_GPU_HELD_ROWS_CUH
#define SW_FUSION_GPU_HELD_ROWS_CUH

#include "fusion/gpu/layout.h"
#include "gpu/device/sums.cuh"

struct sw_row_unit : sw_position {
    unsigned index, held_row; /* among the units and the rows that are held */
};

SW_DEVICE char *sw_place_in(const sw_matrix &m, uint64_t row, uint64_t at)
{
    return (char *)((uintptr_t)m.data + row * m.stride + at);
}

/* The matrix whose row `row` lies at `data`. */
SW_DEVICE sw_matrix sw_matrix_at(const char *data, uint64_t row, uint64_t stride)
{
    return { (char *)((uintptr_t)data - row * stride), stride };
}

/* A matrix as the source of sw_sum. */
struct sw_matrix_source {
    static constexpr unsigned most = 1, count = 1;
    const sw_matrix &matrix;

    __device__ sw_vec16 load(unsigned, const sw_position &u) const
    {
        return sw_load_any(sw_place_in(matrix, u.row, u.at), u.left);
    }
};

/* It is both the units and the one target of sw_sum. */
struct sw_held_rows {
    static constexpr unsigned depth = 4, count = 1;
    const sw_norm &shape; /* only its type and row_size are read */
    sw_vec16 *room;
    unsigned room_size;
    unsigned first_row = 0, row_count = 0;
    uint64_t start = 0; /* the bytes of each row that are held */
    unsigned size = 0;

    /* How many whole rows fit; 0 if not one. */
    __device__ __forceinline__ unsigned capacity() const
    {
        return shape.row_size > room_size
                   ? 0
                   : sw_min<unsigned>(SW_ROWS_HELD,
                                      room_size / SW_UNIT / units_in((unsigned)shape.row_size));
    }

    /* Turn to `rows` rows from `row` on, and to as much of them from byte `from` on as fits. */
    __device__ __forceinline__ void select(unsigned row, unsigned rows, uint64_t from = 0)
    {
        first_row = row;
        row_count = rows;
        start = from;
        size = (unsigned)sw_min<uint64_t>(shape.row_size - from, room_size);
    }

    /* Call work() with as many of these rows as fit selected, until all are done. One must fit. */
    template <typename Work>
    __device__ __forceinline__ void each_batch(unsigned row, unsigned end, Work work)
    {
        for (; row < end; row += row_count) {
            select(row, sw_min(capacity(), end - row));
            work();
        }
    }

    SW_DEVICE unsigned units_in(unsigned bytes)
    {
        return (bytes + SW_UNIT - 1) / SW_UNIT;
    }

    __device__ __forceinline__ sw_loop_share<unsigned> share(unsigned batch) const
    {
        return { sw_thread_index(), row_count * units_in(size), sw_thread_count(),
                 batch * sw_thread_count() };
    }

    __device__ __forceinline__ sw_row_unit unit(unsigned index) const
    {
        unsigned row = index / units_in(size), at = (index - row * units_in(size)) * SW_UNIT;

        return { { first_row + row, start + at, size - at }, index, row };
    }

    __device__ __forceinline__ sw_vec16 &operator[](const sw_row_unit &u) const
    {
        return ((sw_unit<sw_vec16> *)room)[u.index].bits;
    }

    __device__ __forceinline__ void store(unsigned, const sw_row_unit &u,
                                          const sw_vec16 &value) const
    {
        (*this)[u] = value;
    }

    template <typename Visit> __device__ __forceinline__ void each(Visit visit) const
    {
        SW_NO_UNROLL
        for (unsigned i = sw_thread_index(); i < row_count * units_in(size); i += sw_thread_count())
            visit(unit(i));
    }

    template <typename Epilogue = sw_no_epilogue>
    __device__ __forceinline__ void read(const sw_matrix &from, const Epilogue &epilogue = {}) const
    {
        sw_sum(shape.type, 0, *this, sw_matrix_source{ from }, *this, epilogue);
    }

    /* `to` may be empty. */
    __device__ __forceinline__ void write(const sw_matrix &to) const
    {
        if (to.data)
            each([&](const sw_row_unit &u) {
                sw_store_any(sw_place_in(to, u.row, u.at), u.left, (*this)[u]);
            });
    }
};

#endif
