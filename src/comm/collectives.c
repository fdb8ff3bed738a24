/* The public collectives: each checks its arguments and describes its buffers. */
#include "comm/comm.h"
#include "core/arguments.h"

#include "base/numbers.h"

#include <stdlib.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef struct {
    const char *name;
    sw_collective collective;
    sw_comm *comm;
    const void *send;
    void *recv;
    sw_type type;
    const sw_call_options *options;
    sw_op op;
    int root;
    bool is_own; /* the library makes it for itself, so it is not counted as served */
} arguments;

ALWAYS_INLINE sw_status check_operator(const arguments *args, const sw_options *opts, sw_call *call)
{
    if (SW_UNLIKELY((unsigned)args->op >= SW_NUM_OPS))
        return sw_fail(SW_ERR_ARGUMENT, "%s: %d is not an operator", args->name, (int)args->op);
    if (SW_LIKELY(args->op < SW_PREMUL_SUM))
        return SW_OK;
    if (args->op != SW_PREMUL_SUM && sw_type_is_float(args->type))
        return sw_fail(SW_ERR_ARGUMENT, "%s: the operator %s takes integer types, not %s",
                       args->name, sw_op_names[args->op], sw_type_names[args->type]);
    if (args->op == SW_PREMUL_SUM && !opts->scalar)
        return sw_fail(SW_ERR_ARGUMENT, "%s: SW_PREMUL_SUM needs sw_call_options.scalar",
                       args->name);
    if (args->op == SW_PREMUL_SUM && opts->flags & SW_CALL_DEVICE_SCALAR)
        call->device_scalar = opts->scalar;
    else if (args->op == SW_PREMUL_SUM)
        call->factor = sw_factor_of(args->type, opts->scalar);
    return SW_OK;
}

/* All that does not depend on counts. */
ALWAYS_INLINE sw_status begin(const arguments *args, sw_options *opts, sw_call *call)
{
    sw_status status = sw_check_start(args->name, sw_group_of(args->comm), args->options, opts);

    if (status)
        return status;
    if (SW_UNLIKELY((unsigned)args->type >= SW_NUM_TYPES))
        return sw_fail(SW_ERR_ARGUMENT, "%s: %d is not a type", args->name, (int)args->type);
    call->collective = args->collective;
    call->type = args->type;
    call->op = args->op;
    call->root = args->root;
    call->buffers[SW_INPUT] = (char *)args->send;
    call->buffers[SW_OUTPUT] = args->recv;
    call->extents[SW_INPUT] = call->extents[SW_OUTPUT] = NULL;
    call->granule = 0;
    call->on_stream = false;
    call->device_scalar = NULL;
    call->attributes = 0;
    call->epilogue = NULL;
    call->tiles[SW_INPUT] = call->tiles[SW_OUTPUT] = NULL;
    if (sw_collective_has_root(args->collective))
        status = sw_check_rank(args->name, &args->comm->group.fabric, "root", args->root);
    return status ? status : check_operator(args, opts, call);
}

ALWAYS_INLINE bool overlap(uintptr_t a, uint64_t a_size, uintptr_t b, uint64_t b_size)
{
    return a_size && b_size && a < b + b_size && b < a + a_size;
}

static sw_status partial_overlap(const arguments *args)
{
    return sw_fail(
        SW_ERR_ARGUMENT,
        "%s: the send buffer (%p) and the recv buffer (%p) overlap, but are not in place",
        args->name, args->send, args->recv);
}

/* In place, `send` is `shift` bytes after `recv`, modulo 2^64. */
ALWAYS_INLINE sw_status check_buffers(const arguments *args, sw_call *call, uint64_t send_size,
                                      uint64_t recv_size, uint64_t shift)
{
    uintptr_t send = (uintptr_t)args->send, recv = (uintptr_t)args->recv;
    sw_status status = sw_check_buffer(args->name, "send", args->send, send_size);

    if (status || (status = sw_check_buffer(args->name, "recv", args->recv, recv_size)))
        return status;
    call->input_size = send_size;
    call->output_size = recv_size;
    call->in_place = overlap(send, send_size, recv, recv_size);
    return SW_UNLIKELY(call->in_place && send != recv + shift) ? partial_overlap(args) : SW_OK;
}

static sw_status count_overflows(const arguments *args, size_t count)
{
    return sw_fail(SW_ERR_ARGUMENT, "%s: count %zu of %s overflows the address space", args->name,
                   count, sw_type_names[args->type]);
}

ALWAYS_INLINE bool gathers(sw_collective collective)
{
    return collective == SW_ALL_GATHER || collective == SW_GATHER;
}

ALWAYS_INLINE bool scatters(sw_collective collective)
{
    return collective == SW_REDUCE_SCATTER || collective == SW_SCATTER;
}

ALWAYS_INLINE sw_status run(const arguments *args, const sw_call *call, const sw_options *opts)
{
    sw_served *served = args->is_own ? NULL : args->comm->group.served;
    sw_status status = sw_comm_run(args->comm, call, opts);

    if (served && !status && !(opts->flags & SW_CALL_CHECK_ONLY))
        sw_served_add_collective(served, opts->flags & SW_CALL_STREAM, args->collective);
    return status;
}

ALWAYS_INLINE sw_status run_even(arguments args, size_t count)
{
    sw_collective collective = args.collective;
    uint64_t size, all_size;
    sw_options opts;
    sw_call call;
    sw_status status = begin(&args, &opts, &call);

    if (status)
        return status;
    uint64_t rank = (uint64_t)args.comm->group.fabric.rank;
    bool is_root = rank == (uint64_t)args.root;
    bool sends = is_root || !(collective == SW_BROADCAST || collective == SW_SCATTER);
    bool receives = is_root || !(collective == SW_REDUCE || collective == SW_GATHER);
    bool sends_blocks = scatters(collective) || collective == SW_ALL_TO_ALL;
    bool receives_blocks = gathers(collective) || collective == SW_ALL_TO_ALL;
    if (SW_UNLIKELY(__builtin_mul_overflow(count, sw_type_sizes[args.type], &size) ||
                    __builtin_mul_overflow(
                        size, sends_blocks || receives_blocks ? args.comm->group.fabric.size : 1,
                        &all_size) ||
                    all_size > SW_LARGEST_SIZE))
        return count_overflows(&args, count);
    call.count = count;
    call.size = size;
    call.strides[SW_INPUT] = sends_blocks ? size : 0;
    call.strides[SW_OUTPUT] = receives_blocks ? size : 0;
    status = check_buffers(&args, &call, sends * (sends_blocks ? all_size : size),
                           receives * (receives_blocks ? all_size : size),
                           rank * (call.strides[SW_OUTPUT] - call.strides[SW_INPUT]));
    return status ? status : run(&args, &call, &opts);
}

sw_status sw_all_reduce(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                        sw_op op, const sw_call_options *options)
{
    return run_even((arguments){ __func__, SW_ALL_REDUCE, comm, send, recv, type, options, op },
                    count);
}

sw_status sw_reduce(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                    sw_op op, int root, const sw_call_options *options)
{
    return run_even((arguments){ __func__, SW_REDUCE, comm, send, recv, type, options, op, root },
                    count);
}

sw_status sw_broadcast(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                       int root, const sw_call_options *options)
{
    return run_even(
        (arguments){ __func__, SW_BROADCAST, comm, send, recv, type, options, SW_SUM, root },
        count);
}

sw_status sw_reduce_scatter(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                            sw_op op, const sw_call_options *options)
{
    return run_even((arguments){ __func__, SW_REDUCE_SCATTER, comm, send, recv, type, options, op },
                    count);
}

sw_status sw_all_gather(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                        const sw_call_options *options)
{
    return run_even((arguments){ __func__, SW_ALL_GATHER, comm, send, recv, type, options }, count);
}

sw_status sw_all_to_all(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                        const sw_call_options *options)
{
    return run_even((arguments){ __func__, SW_ALL_TO_ALL, comm, send, recv, type, options }, count);
}

sw_status sw_gather(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                    int root, const sw_call_options *options)
{
    return run_even(
        (arguments){ __func__, SW_GATHER, comm, send, recv, type, options, SW_SUM, root }, count);
}

sw_status sw_scatter(sw_comm *comm, const void *send, void *recv, size_t count, sw_type type,
                     int root, const sw_call_options *options)
{
    return run_even(
        (arguments){ __func__, SW_SCATTER, comm, send, recv, type, options, SW_SUM, root }, count);
}

sw_status sw_barrier(sw_comm *comm, const sw_call_options *options)
{
    return run_even((arguments){ __func__, SW_BARRIER, comm, NULL, NULL, SW_U8, options }, 0);
}

sw_status sw_comm_run_own(sw_comm *comm, sw_collective collective, const void *send, void *recv,
                          size_t count, sw_type type, sw_op op, int root,
                          const sw_call_options *options)
{
    return run_even((arguments){ sw_collective_names[collective], collective, comm, send, recv,
                                 type, options, op, root, .is_own = true },
                    count);
}

/* One buffer's uneven blocks, as the caller gave them. */
typedef struct {
    const char *name;
    const size_t *counts, *offsets;
} block_list;

/* Turn a list into extents, and find the end of the last. */
static sw_status measure(const arguments *args, block_list list, sw_call *call, sw_extent *extents,
                         uint64_t *end)
{
    uint64_t type_size = sw_type_sizes[args->type], packed = 0;

    if (!list.counts)
        return sw_fail(SW_ERR_ARGUMENT, "%s: %s is NULL", args->name, list.name);
    *end = 0;
    for (int i = 0; i < args->comm->group.fabric.size; i++) {
        uint64_t count = list.counts[i], offset = list.offsets && count ? list.offsets[i] : packed;

        if (!sw_fits(offset, count, SW_LARGEST_SIZE / type_size))
            return sw_fail(SW_ERR_ARGUMENT,
                           "%s: %s[%d], %zu elements at offset %zu, overflows the address space",
                           args->name, list.name, i, (size_t)count, (size_t)offset);
        extents[i] = (sw_extent){ offset * type_size, count * type_size };
        packed = list.offsets ? 0 : offset + count;
        call->size = sw_max(call->size, extents[i].size);
        *end = sw_max(*end, extents[i].offset + extents[i].size);
    }
    return SW_OK;
}

/* All-gather and reduce-scatter: one buffer has every block, and the other this rank's. */
static sw_status describe_packed(const arguments *args, const size_t *counts, sw_call *call,
                                 sw_extent *extents)
{
    int n = args->comm->group.fabric.size, rank = args->comm->group.fabric.rank;
    bool gathering = gathers(args->collective);
    sw_extent *all = extents + (gathering ? n : 0), *own = extents + (gathering ? 0 : n);
    uint64_t total;
    sw_status status = measure(args, (block_list){ "counts", counts }, call, all, &total);

    if (status)
        return status;
    for (int i = 0; i < n; i++) {
        own[i] = (sw_extent){ 0, all[i].size };
        call->count =
            (call->count ^ call->count >> 29 ^ counts[i]) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    }
    return gathering ? check_buffers(args, call, own[rank].size, total, all[rank].offset)
                     : check_buffers(args, call, total, own[rank].size, -all[rank].offset);
}

static int by_offset(const void *a, const void *b)
{
    const sw_extent *first = a, *second = b;

    return (first->offset > second->offset) - (first->offset < second->offset);
}

/* Whether a receive block overlaps another, or, out of place, a send block. `sorted` has room for
 * the blocks of both buffers. Send blocks may overlap each other. */
static sw_status check_blocks(const arguments *args, const sw_call *call, sw_extent *sorted)
{
    const uint64_t is_recv = UINT64_C(1) << 63;
    uint64_t ends[2] = { 0 };
    size_t count = 0;

    for (int side = call->in_place; side < 2; side++)
        for (int i = 0; i < args->comm->group.fabric.size; i++)
            if (call->extents[side][i].size)
                sorted[count++] =
                    (sw_extent){ (uintptr_t)call->buffers[side] + call->extents[side][i].offset,
                                 call->extents[side][i].size | (side ? is_recv : 0) };
    qsort(sorted, count, sizeof *sorted, by_offset);
    for (size_t i = 0; i < count; i++) {
        int side = sorted[i].size >= is_recv;

        if (side && sorted[i].offset < ends[SW_OUTPUT])
            return sw_fail(SW_ERR_ARGUMENT, "%s: two recv blocks overlap", args->name);
        if (sorted[i].offset < ends[!side])
            return partial_overlap(args);
        ends[side] = sw_max(ends[side], sorted[i].offset + sorted[i].size % is_recv);
    }
    return SW_OK;
}

static sw_status describe_all_to_all(const arguments *args, const block_list lists[2],
                                     sw_call *call, sw_extent *extents)
{
    int n = args->comm->group.fabric.size, rank = args->comm->group.fabric.rank;
    sw_status status;

    if ((status = measure(args, lists[SW_INPUT], call, extents, &call->input_size)) ||
        (status = measure(args, lists[SW_OUTPUT], call, extents + n, &call->output_size)) ||
        (status = sw_check_buffer(args->name, "send", args->send, call->input_size)) ||
        (status = sw_check_buffer(args->name, "recv", args->recv, call->output_size)))
        return status;
    if (extents[rank].size != extents[n + rank].size)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: the counts of rank %d to itself differ: it sends %zu but receives %zu",
                       args->name, rank, lists[SW_INPUT].counts[rank],
                       lists[SW_OUTPUT].counts[rank]);
    call->in_place = args->send == args->recv;
    for (int i = 0; i < n; i++)
        call->in_place &= extents[i].size == extents[n + i].size &&
                          (!extents[i].size || extents[i].offset == extents[n + i].offset);
    return check_blocks(args, call, extents + 2 * n);
}

static sw_status run_uneven(arguments args, block_list sent, block_list received)
{
    enum { FEW_RANKS = 16 };
    sw_extent few[4 * FEW_RANKS], *extents = few;
    sw_options opts;
    sw_call call = { 0 };
    sw_status status = begin(&args, &opts, &call);

    if (status)
        return status;
    size_t n = (size_t)args.comm->group.fabric.size;
    if (n > FEW_RANKS && !(extents = malloc(4 * n * sizeof *extents)))
        return sw_fail_memory("a list of blocks");
    call.extents[SW_INPUT] = extents;
    call.extents[SW_OUTPUT] = extents + n;
    status = args.collective == SW_ALL_TO_ALL
                 ? describe_all_to_all(&args, (block_list[]){ sent, received }, &call, extents)
                 : describe_packed(&args, sent.counts, &call, extents);
    if (!status)
        status = run(&args, &call, &opts);
    if (extents != few)
        free(extents);
    return status;
}

sw_status sw_reduce_scatter_v(sw_comm *comm, const void *send, void *recv, const size_t *counts,
                              sw_type type, sw_op op, const sw_call_options *options)
{
    return run_uneven(
        (arguments){ __func__, SW_REDUCE_SCATTER, comm, send, recv, type, options, op },
        (block_list){ .counts = counts }, (block_list){ 0 });
}

sw_status sw_all_gather_v(sw_comm *comm, const void *send, void *recv, const size_t *counts,
                          sw_type type, const sw_call_options *options)
{
    return run_uneven((arguments){ __func__, SW_ALL_GATHER, comm, send, recv, type, options },
                      (block_list){ .counts = counts }, (block_list){ 0 });
}

sw_status sw_all_to_all_v(sw_comm *comm, const void *send, const size_t *send_counts,
                          const size_t *send_offsets, void *recv, const size_t *recv_counts,
                          const size_t *recv_offsets, sw_type type, const sw_call_options *options)
{
    return run_uneven((arguments){ __func__, SW_ALL_TO_ALL, comm, send, recv, type, options },
                      (block_list){ "send_counts", send_counts, send_offsets },
                      (block_list){ "recv_counts", recv_counts, recv_offsets });
}
