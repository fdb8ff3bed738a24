/* One-shot and two-shot on a message that is partitioned by rows, for epilogues that need whole
 * ones. A kernel is a call of sw_one_shot_by_rows or sw_two_shot_by_rows. Of the call's `norm`,
 * these read only the shape, `sharded`, x and out, and `experts` if they are compiled
 * `with_experts`. A row fits in SW_ROW_ROOM, and in a box. */
#ifndef SW_FUSION_GPU_BY_ROWS_CUH
#define SW_FUSION_GPU_BY_ROWS_CUH

#include "fusion/gpu/experts.cuh"
#include "fusion/rmsnorm_math.h"
#include "gpu/device/one_shot.cuh"
#include "gpu/device/two_shot.cuh"

SW_DEVICE unsigned sw_first_row_of(const sw_stripes_call &call, int rank)
{
    return (unsigned)sw_norm_first_row(call.norm.tokens, rank, call.area.size);
}

/* Hold this rank's term of the sum. */
template <bool with_experts>
SW_DEVICE void sw_read_input(const sw_held_rows &rows, const sw_norm &norm)
{
    if (with_experts && norm.experts.top_k)
        sw_read_experts(rows, norm, sw_no_epilogue());
    else
        rows.read(norm.x);
}

/* A block holds one row at a time, which may take the packets of several stripes. */
template <bool with_experts, typename Epilogue> class sw_one_shot_row
{
  public:
    __device__ __forceinline__ sw_one_shot_row(const sw_stripes_call &of, const Epilogue &with,
                                               sw_vec16 *room, sw_pair64 *shared_counts,
                                               unsigned row)
        : call(of), epilogue(with), rows{ of.norm, room, SW_ROW_ROOM }, counts(shared_counts),
          row_owner(of.norm.sharded ? 0 : of.area.rank)
    {
        while (call.norm.sharded && sw_first_row_of(call, row_owner + 1) <= row)
            row_owner++;
        rows.select(row, 1);
        if (sw_thread_index() < call.parts)
            counts[sw_thread_index()] =
                sw_stripe::counts_of(call.area, row * call.parts + sw_thread_index());
        sw_read_input<with_experts>(rows, call.norm);
        sw_block_sync();
    }

    __device__ sw_type type() const
    {
        return call.norm.type;
    }
    __device__ float divisor() const
    {
        return 0;
    }
    __device__ unsigned parts() const
    {
        return call.parts;
    }
    __device__ sw_stripe stripe(unsigned part) const
    {
        return sw_stripe(call.area, call.signature, rows.first_row * call.parts + part,
                         counts[part]);
    }
    __device__ int owner() const
    {
        return row_owner;
    }
    __device__ bool is_sharded() const
    {
        return call.norm.sharded;
    }
    __device__ sw_vec16 get(const sw_row_unit &u) const
    {
        return rows[u];
    }
    __device__ void put(const sw_row_unit &u, const sw_vec16 &value) const
    {
        rows[u] = value;
    }

    template <typename Visit> __device__ __forceinline__ void each(unsigned part, Visit visit) const
    {
        unsigned start = part * call.area.packet_room;
        unsigned size = sw_min(call.area.packet_room, (unsigned)call.norm.row_size - start);

        SW_NO_UNROLL
        for (unsigned at = sw_thread_index() * SW_UNIT; at < size;
             at += sw_thread_count() * SW_UNIT)
            visit(
                sw_row_unit{ { rows.first_row, start + at, size - at }, (start + at) / SW_UNIT, 0 },
                at);
    }

    /* A thread's units in a part are not those that it has in the row, hence the barriers. */
    template <typename Reply> __device__ __forceinline__ bool finish(bool alive, Reply reply) const
    {
        if (!sw_block_sync_and(alive))
            return false;
        if (row_owner == call.area.rank)
            epilogue.complete(rows);
        if (row_owner == call.area.rank && call.norm.sharded) {
            sw_block_sync();
            reply();
            sw_block_sync();
        }
        rows.write(call.norm.out);
        if (epilogue.delivers())
            epilogue.deliver(rows);
        return true;
    }

  private:
    const sw_stripes_call &call;
    const Epilogue &epilogue;
    sw_held_rows rows;
    sw_pair64 *counts;
    int row_owner;
};

template <bool with_experts = false, typename Epilogue>
SW_DEVICE void sw_one_shot_by_rows(const sw_stripes_call &call, const Epilogue &epilogue)
{
    __shared__ sw_vec16 room[SW_ROW_ROOM / SW_UNIT];
    __shared__ sw_pair64 counts[SW_ROW_PARTS];

    for (unsigned row = sw_block_index(); row < call.norm.tokens; row += sw_block_count())
        if (!sw_one_shot(call.area,
                         sw_one_shot_row<with_experts, Epilogue>(call, epilogue, room, counts, row),
                         epilogue))
            return;
}

/* A slice is adjacent rows. In a sharded call they are among those that their rank owns, and it
 * completes them. Otherwise any rank may sum a row, and all complete it.
 *
 * Where a row is longer than a slot, a box has rows for only some owners, which take turns. */
template <bool with_experts> class sw_two_shot_rows : public sw_partition
{
  public:
    /* It may lower `call_stripes`, once the headers have shown where the buffers lie. */
    __device__ __forceinline__ sw_two_shot_rows(const sw_stripes_call &of, sw_vec16 *room,
                                                unsigned stripe, unsigned &call_stripes)
        : call(of), area(of.area), norm(of.norm), rows{ of.norm, room, SW_ROW_ROOM },
          stripes(call_stripes), index(stripe)
    {
        cut(false);
    }

    __device__ bool keeps_terms() const
    {
        return pitch() > area.slot_size;
    }

    __device__ __forceinline__ unsigned begin(const sw_round &round)
    {
        if (round.is_direct() && round.in_switch() && norm.sharded)
            stripes = sw_min<unsigned>(call.stripes, SW_SWITCH_STRIPES);
        cut(round.is_direct());
        return (share + per_round - 1) / per_round * turns;
    }

    __device__ __forceinline__ void locate(const sw_round &round, unsigned k) const
    {
        int rank = (int)sw_thread_index();

        if (rank >= area.size)
            return;
        slice own = slice_of(area.rank, k);
        sw_slice_place place = { (uint64_t)own.first * pitch(), own.staged_at };
        round.tables.from[rank].data = round.source(rank, place);
        round.tables.to[rank].to = round.target(rank, place);
        if (rank == 0)
            round.tables.target_count = area.size;
        if (rank < 2 && round.in_switch())
            round.locate_in_switch(rank, place.offset, place.staged_at);
    }

    __device__ __forceinline__ void scatter(const sw_round &round, unsigned k)
    {
        SW_NO_UNROLL
        for (int turn = 1; turn <= area.size; turn++) {
            int owner = (area.rank + turn) % area.size;
            slice run = slice_of(owner, k);
            char *to = round.input_for(owner, run.staged_at);

            rows.each_batch(run.first, run.end, [&] {
                sw_read_input<with_experts>(rows, norm);
                rows.each([&](const sw_row_unit &u) {
                    sw_store16(to + (u.row - run.first) * pitch() + u.at, rows[u]);
                });
            });
        }
    }

    template <typename Epilogue>
    __device__ __forceinline__ void reduce(const sw_round &round, unsigned k,
                                           const Epilogue &epilogue)
    {
        slice own = slice_of(area.rank, k);
        auto offset_of = [&](const sw_position &u) {
            return (uint64_t)(u.row - own.first) * pitch() + u.at;
        };

        rows.each_batch(own.first, own.end, [&] {
            round.with_buffers(norm.type, true, offset_of, [&](const auto &sources, const auto &) {
                sw_sum(norm.type, 0, rows, sources, rows, epilogue);
            });
            if (norm.sharded)
                epilogue.complete(rows);
            round.with_buffers(norm.type, true, offset_of, [&](const auto &, const auto &targets) {
                rows.each([&](const sw_row_unit &u) {
                    SW_NO_UNROLL
                    for (unsigned rank = 0; rank < targets.count; rank++)
                        targets.store(rank, u, rows[u]);
                });
            });
        });
    }

    template <typename Epilogue>
    __device__ __forceinline__ void gather(const sw_round &round, unsigned k,
                                           const Epilogue &epilogue)
    {
        bool staged = round.stages(SW_GPU_OUTPUT);
        bool in_output = norm.sharded && !staged; /* the results are there already */
        int runs = !norm.sharded ? 1 : in_output && !epilogue.delivers() ? 0 : area.size;

        SW_NO_UNROLL
        for (int owner = 0; owner < runs; owner++) {
            slice run = norm.sharded ? slice_of(owner, k) : round_of(0, (unsigned)norm.tokens, k);
            sw_matrix from = staged
                                 ? sw_matrix_at(round.output_at(run.staged_at), run.first, pitch())
                                 : norm.out;

            rows.each_batch(run.first, run.end, [&] {
                rows.read(from);
                if (!norm.sharded)
                    epilogue.complete(rows);
                rows.write(in_output ? sw_matrix{} : norm.out);
                if (epilogue.delivers())
                    epilogue.deliver(rows);
            });
        }
    }

  private:
    struct slice {
        unsigned first, end;
        unsigned staged_at; /* as in sw_slice_place */
    };

    /* Peers reach a buffer only if its rows are packed and whole units, so this holds there too. */
    __device__ __forceinline__ unsigned pitch() const
    {
        return rows.units_in((unsigned)norm.row_size) * SW_UNIT;
    }

    __device__ __forceinline__ unsigned rows_in_box() const
    {
        return area.size * area.slot_size / pitch();
    }

    __device__ __forceinline__ void cut(bool is_direct)
    {
        unsigned longest = norm.sharded ? sw_first_row_of(call, 1) : (unsigned)norm.tokens;

        share = (longest + stripes - 1) / stripes;
        turns = 1;
        if (is_direct)
            per_round = share;
        else if (!keeps_terms())
            per_round = area.slot_size / pitch() * (norm.sharded ? 1 : area.size);
        else
            per_round = norm.sharded ? 1 : rows_in_box();
        if (!is_direct && keeps_terms() && norm.sharded)
            turns = (area.size + rows_in_box() - 1) / rows_in_box();
    }

    /* The stripe's part `k` of the rows from `first` to `end`. */
    __device__ __forceinline__ slice round_of(unsigned first, unsigned end, unsigned k) const
    {
        unsigned done = k * per_round, start = sw_min(end, first + index * share + done);

        return { start, sw_min(end, start + sw_min(per_round, share - done)), 0 };
    }

    /* Where a round has fewer rows than ranks, each stripe starts with another rank. */
    __device__ __forceinline__ slice slice_of(int owner, unsigned k) const
    {
        if (norm.sharded) {
            slice own =
                round_of(sw_first_row_of(call, owner), sw_first_row_of(call, owner + 1), k / turns);

            if (turns == 1)
                return { own.first, own.end, owner * area.slot_size };
            return { own.first, (owner + index + k) % turns ? own.first : own.end,
                     owner / turns * pitch() };
        }
        slice all = round_of(0, (unsigned)norm.tokens, k);
        unsigned n = area.size, each = (all.end - all.first + n - 1) / n;
        unsigned turn = (owner + n - (index * sw_min(share, n) + k * per_round) % n) % n;
        unsigned first = sw_min(all.end, all.first + turn * each);

        return { first, sw_min(all.end, first + each), (first - all.first) * pitch() };
    }

    const sw_stripes_call &call;
    const sw_tuned_area &area;
    const sw_norm &norm;
    sw_held_rows rows;
    unsigned &stripes;
    unsigned index;
    /* The stripe's rows: of each owner if the call is sharded, and otherwise of all. */
    unsigned share, per_round;
    unsigned turns; /* the rounds that it takes for every owner to have had one */
};

template <bool with_experts = false, typename Epilogue>
SW_DEVICE void sw_two_shot_by_rows(const sw_stripes_call &call, const Epilogue &epilogue)
{
    __shared__ sw_vec16 room[SW_ROW_ROOM / SW_UNIT];

    for (unsigned i = sw_block_index(), stripes = call.stripes; i < stripes; i += sw_block_count())
        if (!sw_two_shot(call, i, sw_two_shot_rows<with_experts>(call, room, i, stripes), epilogue))
            return;
}

#endif
