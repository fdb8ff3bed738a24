/* Running a plan in a kernel. */
#ifndef SW_GPU_KERNELS_RUN_PLAN_CUH
#define SW_GPU_KERNELS_RUN_PLAN_CUH

#include "gpu/device/batch.cuh"
#include "gpu/device/reduce.cuh"

constexpr uint64_t SW_NO_MISSING_TILE = UINT64_MAX;

/* What a fused call or one with tiles adds to a plan. */
struct sw_no_hooks {
    static constexpr bool has_parameters = false;

    /* For one thread: the first tile of this extent of the input that may not be read yet. */
    __device__ uint64_t missing_tile(const sw_gpu_extent &) const
    {
        return SW_NO_MISSING_TILE;
    }
    __device__ bool admits_all() const
    {
        return true;
    }

    /* If it `finishes` a task, only the first move is made, and `finish` sees to the others. */
    __device__ bool finishes(const sw_task &) const
    {
        return false;
    }
    __device__ void finish(const sw_task &, sw_work_split &) const
    {
    }

    /* If it `closes`, the block calls `close` once no step will touch a chunk again. */
    __device__ bool closes() const
    {
        return false;
    }
    template <typename Work> __device__ void close(const Work &, uint64_t) const
    {
    }
};

/* How far each of the plan's lanes has got in one stripe. Only the first warp uses it. */
struct sw_plan_progress {
    uint64_t chunks[SW_GPU_PLAN_LANES];
    uint32_t steps[SW_GPU_PLAN_LANES];
    uint64_t open;         /* the first chunk that has not been closed */
    uint32_t latest;       /* the lane of the last batch */
    uint64_t missing_tile; /* one that holds a lane up */
    uint64_t awaited_tile; /* the missing tile when the warp last waited */
    uint64_t
        mismatch_at; /* the complement of when a message of another call was first seen, or 0 */
};

template <typename Hooks> struct sw_plan_work {
    const sw_gpu_plan_call &call;
    const Hooks &hooks;
    sw_plan_progress &progress;
    sw_gpu_operand *operands;
    unsigned stripe;

    /* One thread's step of a batch. */
    struct step_state {
        sw_gpu_step step;
        sw_gpu_end end;
        sw_gpu_extent extent;
        sw_pair64 signature;
        bool skipped, ready, failed, lacks_tile;
    };

    __device__ __forceinline__ const sw_gpu_extent &block_of(unsigned buffer, unsigned block) const
    {
        return ((const sw_gpu_extent *)(sw_args_of(call.args) +
                                        call.extents_at))[(buffer == SW_GPU_OUTPUT) * call.ranks +
                                                          block];
    }

    __device__ __forceinline__ const sw_gpu_source *sources() const
    {
        return (const sw_gpu_source *)(sw_args_of(call.args) + call.sources_at);
    }

    /* As plan/plan.h cuts the message. */
    __device__ __forceinline__ sw_gpu_extent extent_of(uint64_t chunk, unsigned buffer,
                                                       unsigned block, unsigned span) const
    {
        uint64_t cut = chunk >> call.piece_shift, start = cut * call.chunk_size;

        if (call.block_count) {
            bool last = cut == (call.chunk_count - 1) >> call.piece_shift;
            uint64_t each = last ? call.last_block_size : call.chunk_size;
            uint64_t rest = call.size - start * call.block_count;
            uint64_t begin = sw_min(block * each, rest), end = sw_min((block + span) * each, rest);

            if (call.piece_shift) {
                begin = sw_min(begin + (chunk - (cut << call.piece_shift)) * call.piece_size, end);
                end = sw_min(begin + call.piece_size, end);
            }
            return { start * call.block_count + begin, end - begin };
        }
        sw_gpu_extent whole =
            call.extents_at
                ? block_of(buffer, block)
                : sw_gpu_extent{ block * call.strides[buffer == SW_GPU_OUTPUT], call.size };
        return { whole.offset + start,
                 sw_min(whole.size - sw_min(start, whole.size), call.chunk_size) };
    }

    __device__ __forceinline__ char *address_of(unsigned plan_lane, unsigned buffer,
                                                uint64_t offset) const
    {
        if (buffer == SW_GPU_SCRATCH)
            return call.channels.scratch +
                   (uint64_t)(stripe * SW_GPU_PLAN_LANES + plan_lane) * call.channels.slot_stride;
        return (char *)((uintptr_t)call.buffers[buffer] + offset);
    }

    __device__ __forceinline__ uint64_t *parameters_in(const sw_gpu_end &end) const
    {
        return (uint64_t *)(sw_slot_of(call.channels, end) + sizeof(sw_pair64));
    }

    /* If the call numbers differ, the ranks diverged at an earlier call, which the host can name
     * from their call logs. So it gets some time to do that before the kernel reports what it sees.
     */
    __device__ __forceinline__ void check_header(step_state &at) const
    {
        const uint64_t timeout_ns = 2000000000;
        sw_gpu_header ours = { { at.signature.word[0], at.signature.word[1],
                                 Hooks::has_parameters ? call.signature[2] : 0 } };
        sw_gpu_header theirs = sw_header_in(sw_slot_of(call.channels, at.end),
                                            Hooks::has_parameters ? *parameters_in(at.end) : 0);

        if ((ours.word[1] ^ theirs.word[1]) >> 32) {
            uint64_t now_ns = sw_time_ns();
            uint64_t since_ns = ~sw_atomic_max<SW_SCOPE_BLOCK>(&progress.mismatch_at, ~now_ns);

            at.ready = false;
            if (now_ns < since_ns || now_ns - since_ns < timeout_ns)
                return;
        }
        at.ready = sw_ranks_agree(call.channels.comm, SW_GPU_CALLS_DIFFER,
                                  SW_GPU_PEER_OF(at.step.end), ours, theirs);
        at.failed = !at.ready;
    }

    __device__ __forceinline__ bool lacks_tile(const sw_gpu_step &step, uint64_t chunk) const
    {
        const sw_gpu_source *source = sources() + step.first_source;

        for (unsigned i = 0; i < step.source_count; i++, source++) {
            if (source->buffer != SW_GPU_INPUT)
                continue;
            uint64_t tile =
                hooks.missing_tile(extent_of(chunk, SW_GPU_INPUT, source->place, step.span));
            if (tile != SW_NO_MISSING_TILE) {
                if (sw_lane_index() == 0)
                    progress.missing_tile = tile;
                return true;
            }
        }
        return false;
    }

    __device__ __forceinline__ void examine(step_state &at, uint64_t chunk) const
    {
        const sw_gpu_step &step = at.step;

        if (step.kind == SW_GPU_AFTER) {
            at.ready = progress.chunks[step.end] > chunk || (progress.chunks[step.end] == chunk &&
                                                             progress.steps[step.end] > step.block);
            return;
        }
        at.extent = extent_of(chunk, step.buffer, step.block, step.span);
        at.skipped = !at.extent.size && chunk;
        at.lacks_tile = !hooks.admits_all() && !at.skipped && lacks_tile(step, chunk);
        at.ready = !at.lacks_tile;
        if (at.skipped || at.lacks_tile || step.kind > SW_GPU_RELEASE)
            return;
        at.end = *sw_end_at(call.channels, step.end, stripe);
        if (step.kind == SW_GPU_RELEASE)
            return;
        at.signature = { { call.counts_blocks ? block_of(step.buffer, step.block).size >>
                                                    sw_lowest_bit(call.arithmetic.width)
                                              : call.signature[0],
                           call.signature[1] } };
        at.ready = sw_end_is_ready(call.channels, at.end, step.kind == SW_GPU_PUT);
        if (at.ready && step.kind == SW_GPU_WAIT)
            check_header(at);
    }

    __device__ __forceinline__ void find_operands(unsigned plan_lane, uint64_t chunk,
                                                  unsigned first, unsigned count) const
    {
        for (unsigned i = sw_lane_index(); i < count; i += SW_WARP_SIZE) {
            sw_gpu_source source = sources()[first + i];
            const char *data =
                source.buffer == SW_GPU_SLOT
                    ? sw_slot_of(call.channels, *sw_end_at(call.channels, source.place, stripe)) +
                          SW_GPU_HEADER_SIZE
                    : address_of(plan_lane, source.buffer,
                                 extent_of(chunk, source.buffer, source.place, 1).offset);

            operands[i] = { data, source.wire, source.height, source.buffer == SW_GPU_INPUT };
        }
    }

    /* The bytes that so many bytes of elements take. */
    __device__ __forceinline__ uint32_t wire_size(unsigned wire, uint64_t size) const
    {
        unsigned type = call.arithmetic.type, width = call.arithmetic.width;
        bool grows = wire == SW_WIRE_WIDE && type >= SW_F16 && type <= SW_F8E5M2 && width < 4;

        if (wire == SW_WIRE_FP8)
            return (uint32_t)sw_fp8_size((uint32_t)size / width);
        return (uint32_t)(grows ? size * (4 / width) : size);
    }

    __device__ __forceinline__ sw_move move_of(const step_state &at, unsigned plan_lane,
                                               unsigned first_source) const
    {
        const sw_gpu_step &step = at.step;
        unsigned first = step.first_source - first_source;
        bool computes = step.kind == SW_GPU_REDUCE || operands[first].wire != step.wire ||
                        (call.arithmetic.scales && operands[first].is_input);

        return { step.kind == SW_GPU_PUT ? sw_slot_of(call.channels, at.end) + SW_GPU_HEADER_SIZE
                                         : address_of(plan_lane, step.buffer, at.extent.offset),
                 at.extent.offset,
                 computes ? (uint32_t)at.extent.size : wire_size(step.wire, at.extent.size),
                 (uint16_t)first,
                 step.source_count,
                 step.plan_flags,
                 (uint8_t)(step.flags | (computes ? SW_GPU_COMPUTES : 0)),
                 step.wire };
    }

    /* Make a batch of the first `count` threads' steps. Returns whether the block is needed. */
    __device__ __forceinline__ bool take(sw_batch &batch, const step_state &at, unsigned plan_lane,
                                         uint64_t chunk, unsigned count) const
    {
        const sw_gpu_step &step = at.step;
        unsigned me = sw_lane_index(), first_source = sw_shuffle(step.first_source, 0);
        bool taken = me < count && !at.skipped;
        bool moves = taken && step.source_count && at.extent.size;
        bool passes = taken && (step.kind == SW_GPU_PUT || step.kind == SW_GPU_RELEASE);
        sw_move move = {};

        if (!sw_warp_any(moves || passes))
            return false;
        find_operands(plan_lane, chunk, first_source,
                      sw_shuffle(step.first_source + step.source_count, count - 1) - first_source);
        sw_warp_sync();
        if (moves) {
            move = move_of(at, plan_lane, first_source);
            moves = move.flags & SW_GPU_COMPUTES || move.to != operands[move.first_operand].data;
        }
        uint32_t mask = sw_warp_ballot(moves);
        if (moves) {
            if (step.joins && step.joins <= me && mask >> (me - step.joins) & 1)
                move.flags |= SW_GPU_JOINED;
            batch.moves[sw_rank_in(mask)] = move;
        }
        if (me == 0)
            batch.move_count = sw_popcount(mask);
        if (Hooks::has_parameters && passes && step.kind == SW_GPU_PUT)
            *parameters_in(at.end) = call.signature[2];
        sw_pass_slots(call.channels, batch, passes, step.end, stripe, at.end, at.signature,
                      wire_size(step.wire, at.extent.size));
        return true;
    }

    __device__ __forceinline__ void advance(unsigned plan_lane, unsigned count) const
    {
        sw_warp_sync();
        if (sw_lane_index() == 0) {
            progress.latest = plan_lane;
            if ((progress.steps[plan_lane] += count) == call.lane_starts[plan_lane + 1]) {
                progress.steps[plan_lane] = call.lane_starts[plan_lane];
                progress.chunks[plan_lane] += call.stripes;
            }
        }
        sw_warp_sync();
    }

    /* Make a batch that closes the oldest chunk, if every lane has left it. */
    __device__ __forceinline__ bool take_closing(sw_batch &batch) const
    {
        unsigned me = sw_lane_index();
        uint64_t chunk = progress.open;

        if (sw_warp_any(chunk >= call.chunk_count ||
                        (me < call.lane_count && progress.chunks[me] <= chunk)))
            return false;
        sw_warp_sync();
        if (me == 0) {
            progress.open += call.stripes;
            batch.moves[0] = sw_move{ nullptr, chunk, 0, 0, 0, 0, SW_GPU_CLOSES };
            batch.move_count = 1;
            batch.signal_count = batch.bounced = 0;
        }
        return true;
    }

    /* `awaited` is this rank itself for a plan lane that waits for a tile. */
    __device__ __forceinline__ sw_verdict wait_once(sw_batch &batch, sw_device_spin &spin,
                                                    int awaited) const
    {
        if (hooks.admits_all())
            return sw_wait_once(call.channels, batch, spin, awaited, SW_GPU_WAIT_CALL,
                                call.signature[1]);
        sw_warp_sync();
        bool for_tile = awaited == call.channels.rank;
        uint64_t tile = progress.missing_tile;
        if (for_tile && tile != progress.awaited_tile)
            spin.moved();
        sw_warp_sync();
        if (sw_lane_index() == 0)
            progress.awaited_tile = tile;
        return sw_wait_once(call.channels, batch, spin, awaited,
                            for_tile ? (uint32_t)SW_DEVICE_TILE_MARK : (uint32_t)SW_GPU_WAIT_CALL,
                            for_tile ? SW_TILE_MARK_DETAIL(call.signature[1], tile)
                                     : call.signature[1]);
    }

    /* Lanes take turns, so that every phase of a pipeline stays fed. Thread i remembers which peer
     * holds lane i up. */
    __device__ __forceinline__ sw_verdict gather(sw_batch &batch) const
    {
        const sw_gpu_step *steps = (const sw_gpu_step *)sw_args_of(call.args);
        unsigned me = sw_lane_index(), plan_lane = progress.latest, idle = 0, ended = 0;
        sw_device_spin spin(call.channels.comm);
        int awaited = -1;

        for (;; idle++) {
            if (hooks.closes() && take_closing(batch))
                return SW_WORK;
            if (idle == call.lane_count) {
                sw_verdict verdict = ended == idle ? SW_DONE : wait_once(batch, spin, awaited);
                if (verdict != SW_WORK)
                    return verdict;
                idle = ended = 0;
            }
            plan_lane = plan_lane + 1 == call.lane_count ? 0 : plan_lane + 1;
            uint64_t chunk = progress.chunks[plan_lane];
            if (chunk >= call.chunk_count) {
                ended++;
                continue;
            }
            const sw_gpu_step *first = steps + progress.steps[plan_lane];
            step_state at = {};
            if (me < first->batch) {
                at.step = first[me];
                examine(at, chunk);
            }
            uint32_t unready = sw_warp_ballot(!at.ready);
            unsigned count = unready ? sw_lowest_bit(unready) : (unsigned)SW_WARP_SIZE;
            if (sw_warp_any(at.failed))
                return SW_FAILED;
            if (!count) {
                bool for_tile = !hooks.admits_all() && sw_warp_ballot(at.lacks_tile) & 1;

                if (me == plan_lane)
                    awaited = for_tile                      ? call.channels.rank
                              : first->kind == SW_GPU_AFTER ? -1
                                                            : SW_GPU_PEER_OF(first->end);
                continue;
            }
            bool has_work = take(batch, at, plan_lane, chunk, count);
            advance(plan_lane, count);
            if (has_work)
                return SW_WORK;
            spin.moved();
            awaited = -1;
            idle = ~0u;
            ended = 0;
        }
    }

    __device__ __forceinline__ void run(const sw_task &task, sw_work_split &split) const
    {
        if (hooks.closes() && task.moves->flags & SW_GPU_CLOSES)
            return hooks.close(*this, task.moves->offset);
        bool finishes = hooks.finishes(task);
        sw_task made = { task.moves, task.operands, finishes ? 1 : task.move_count };

        if (task.moves->flags & SW_GPU_COMPUTES)
            sw_reduce_task(made, call.arithmetic, split);
        else
            sw_copy_task(made, split);
        if (finishes)
            hooks.finish(task, split);
    }
};

/* Blocks take stripes in rising order, so the lowest that is unfinished is running on every rank,
 * however many blocks each has. */
template <typename Hooks>
SW_DEVICE void sw_run_plan(const sw_gpu_plan_call &call, const Hooks &hooks)
{
    __shared__ sw_gpu_operand operands[SW_GPU_OPERANDS];
    __shared__ sw_plan_progress progress;
    unsigned me = sw_thread_index();

    if (!sw_slots_are_mapped(call.channels.comm, call.channels.suspended))
        return;
    for (unsigned stripe = sw_block_index(); stripe < call.stripes && stripe < call.chunk_count;
         stripe += sw_block_count()) {
        sw_plan_work<Hooks> work = { call, hooks, progress, operands, stripe };

        if (me < call.lane_count) {
            bool empty = call.lane_starts[me] == call.lane_starts[me + 1];

            progress.chunks[me] = empty ? UINT64_MAX : stripe;
            progress.steps[me] = call.lane_starts[me];
        }
        if (me == 0) {
            progress.latest = call.lane_count - 1;
            progress.mismatch_at = 0;
            progress.open = stripe;
        }
        sw_warp_sync();
        if (!sw_run_batches(call.channels, operands, work))
            return;
    }
}

#endif
