/* The fused all-reduce and RMSNorm on host memory, as an epilogue.
 *
 * Whoever completes a piece of the sum adds the residual. What then travels is r, which every rank
 * normalises as it arrives, or in the sharded form the normalised rows. If the plan cuts rows, or r
 * has nowhere to wait but in `out`, then r travels in both forms, and a row is normalised when the
 * plan has done with it. */
#include "base/numbers.h"
#include "core/arguments.h"

#include "core/tiles.h"
#include "fusion/arguments.h"
#include "fusion/gpu.h"
#include "fusion/rmsnorm_math.h"
#include "fusion/rows.h"
#include "gpu/backend.h"
#include "gpu/driver/driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    sw_epilogue base;
    sw_norm norm;
    const sw_row_kernels *kernels;
    sw_epilogue_setting setting;
    sw_matrix out;  /* the caller's, or else the workspace */
    sw_matrix sent; /* where what travels is kept */
    bool sends_r;
    bool nontemporal_r, nontemporal_out; /* whether they may go past the cache, in a large call */
    /* With experts: the input that `find` last left in its room, which several peers may get. */
    sw_extent in_room;
} fused;

/* The part of an extent that lies in one row. */
typedef struct {
    uint64_t row, column, size; /* the last two in bytes */
    uint64_t done, total;       /* of the extent */
} piece;

static piece first_piece(const fused *f, sw_extent extent)
{
    uint64_t row_size = f->norm.row_size, column = extent.offset % row_size;

    return (piece){ extent.offset / row_size, column, sw_min(row_size - column, extent.size), 0,
                    extent.size };
}

static piece next_piece(const fused *f, piece p)
{
    uint64_t done = p.done + p.size;

    return (piece){ p.row + 1, 0, sw_min(f->norm.row_size, p.total - done), done, p.total };
}

static char *row_of(sw_matrix m, uint64_t row)
{
    return m.data ? m.data + row * m.stride : NULL;
}

static char *piece_of(sw_matrix m, uint64_t first_row, piece p)
{
    return m.data ? m.data + (p.row - first_row) * m.stride + p.column : NULL;
}

/* MoE finalize. The call has checked the indices, but a request reads them again later. */
static void mix_experts(const fused *f, piece p, char *to)
{
    const sw_experts *e = &f->norm.experts;
    const sw_row_kernels *of_weights = sw_row_kernels_of(f->setting.simd, e->weight_type);
    sw_row_mixture mixture = {
        .scale = e->scale, .shared = piece_of(f->norm.x, 0, p), .out = to, .size = p.size
    };

    for (uint64_t i = p.row * e->top_k; i < (p.row + 1) * e->top_k; i++) {
        int32_t index = e->indices[i];

        if (index >= (int32_t)e->row_count) {
            mixture.scale = NAN;
        } else if (index >= 0) {
            mixture.rows[mixture.count] = row_of(e->rows, (uint64_t)index) + p.column;
            mixture.weights[mixture.count++] =
                e->weights ? of_weights->widen(e->weights + i * sw_type_sizes[e->weight_type]) : 1;
        }
    }
    f->kernels->mix(&mixture);
}

static void quantize(const fused *f, uint64_t row, const char *out)
{
    const sw_norm *norm = &f->norm;
    float factor;

    if (norm->scales.data) {
        f->kernels->quantize_groups(norm, (uint32_t)row, out);
        return;
    }
    if (norm->given_scale) {
        memcpy(&factor, norm->given_scale, sizeof factor);
        factor = 1.0f / factor;
    } else {
        factor = sw_norm_row_scale(f->kernels->largest(out, norm->row_size));
        memcpy((char *)norm->row_scales + row * sizeof factor, &factor, sizeof factor);
    }
    f->kernels->quantize(row_of(norm->codes, row), out, norm->row_size, factor, !norm->given_scale);
}

static void deliver(const fused *f, uint64_t row)
{
    if (f->norm.codes.data)
        quantize(f, row, row_of(f->out, row));
    if (f->setting.arrivals)
        sw_tiles_arrive(f->setting.arrivals,
                        (sw_extent){ row * f->norm.row_size, f->norm.row_size });
}

/* In place, what is overwritten has just been read, and is in the cache anyway. */
static void choose_stores(fused *f)
{
    const sw_norm *norm = &f->norm;
    const char *r = norm->residual_out.data;

    f->nontemporal_r = r && r != norm->residual.data && r != norm->x.data;
    f->nontemporal_out = f->out.data != norm->x.data && !norm->codes.data && !f->setting.arrivals;
}

/* Both passes over a row. If r is stored past the cache, the second reads its extra copy, or else
 * `first`, which must then be r already. */
static void normalize(const fused *f, uint64_t row, sw_row_sum sum, char *extra_out,
                      bool nontemporal)
{
    const sw_norm *norm = &f->norm;
    float squares = f->kernels->add(&sum);
    const char *r = sum.nontemporal ? sum.extra_out : sum.r;
    sw_row_scaling scaling = { r ? r : sum.first,
                               norm->weight,
                               row_of(f->out, row),
                               sum.size,
                               sw_norm_factor(squares, (uint32_t)norm->hidden, norm->eps),
                               norm->bias,
                               extra_out,
                               nontemporal && f->nontemporal_out && sum.r != row_of(f->out, row) };

    f->kernels->scale(&scaling);
    deliver(f, row);
}

static void finish(sw_epilogue *epilogue, const sw_epilogue_step *step)
{
    const fused *f = (fused *)epilogue;
    const sw_norm *norm = &f->norm;

    for (piece p = first_piece(f, step->extent); p.size; p = next_piece(f, p)) {
        char *kept = piece_of(norm->residual_out, norm->first_kept, p);
        char *extra_out = step->reply ? step->reply + p.done : NULL;
        bool nontemporal =
            step->nontemporal && extra_out && f->nontemporal_r && !f->base.needs_closing;
        sw_row_sum sum = { step->first + p.done,
                           step->second ? step->second + p.done : NULL,
                           piece_of(norm->residual, norm->first_kept, p),
                           kept ? kept : piece_of(f->out, 0, p),
                           p.size,
                           f->sends_r || nontemporal ? extra_out : NULL,
                           nontemporal };

        if (!f->base.needs_closing) {
            normalize(f, p.row, sum, f->sends_r ? NULL : extra_out, step->nontemporal);
            continue;
        }
        f->kernels->add(&sum);
        if (sum.r != piece_of(f->sent, 0, p))
            f->setting.copy.cached(piece_of(f->sent, 0, p), sum.r, p.size);
    }
}

static void receive(sw_epilogue *epilogue, const sw_epilogue_step *step)
{
    const fused *f = (fused *)epilogue;
    bool nontemporal_copy = step->nontemporal && !f->sends_r && f->nontemporal_out;

    for (piece p = first_piece(f, step->extent); p.size; p = next_piece(f, p)) {
        const char *from = step->first + p.done;
        char *to = piece_of(f->sent, 0, p);

        if (f->sends_r && !f->base.needs_closing) {
            /* This rank has not read these rows of the residual, so they are cold even in place. */
            bool nontemporal = step->nontemporal && f->sent.data != f->norm.x.data;

            normalize(f, p.row,
                      (sw_row_sum){ from, .r = to, .size = p.size, .nontemporal = nontemporal },
                      NULL, step->nontemporal);
            continue;
        }
        (nontemporal_copy ? f->setting.copy.nontemporal : f->setting.copy.cached)(to, from, p.size);
        if (!f->sends_r)
            deliver(f, p.row);
    }
}

static void close_rows(sw_epilogue *epilogue, sw_extent extent)
{
    const fused *f = (fused *)epilogue;
    uint64_t row_size = f->norm.row_size, end = (extent.offset + extent.size) / row_size;

    for (uint64_t row = extent.offset / row_size; row < end; row++)
        normalize(f, row, (sw_row_sum){ row_of(f->sent, row), .size = row_size }, NULL, false);
}

static const char *find_mixed(fused *f, sw_extent extent, char *room)
{
    if (extent.offset != f->in_room.offset || extent.size != f->in_room.size)
        for (piece p = first_piece(f, extent); p.size; p = next_piece(f, p))
            mix_experts(f, p, room + p.done);
    f->in_room = extent;
    return room;
}

static const char *find(sw_epilogue *epilogue, sw_buffer buffer, sw_extent extent, char *room,
                        bool *stays)
{
    fused *f = (fused *)epilogue;
    sw_matrix m = buffer == SW_INPUT ? f->norm.x : f->sent;

    if (buffer == SW_INPUT && f->norm.experts.top_k) {
        *stays = false;
        return find_mixed(f, extent, room);
    }
    if (buffer == SW_OUTPUT && f->sends_r && m.data == f->out.data)
        *stays = false;
    if (m.stride == f->norm.row_size)
        return m.data + extent.offset;
    piece p = first_piece(f, extent);
    if (p.size == extent.size)
        return piece_of(m, 0, p);
    for (; p.size; p = next_piece(f, p))
        f->setting.copy.cached(room + p.done, piece_of(m, 0, p), p.size);
    f->in_room.size = 0;
    *stays = false;
    return room;
}

static sw_status reserve(sw_workspace *workspace, uint64_t size)
{
    if (size <= workspace->size)
        return SW_OK;
    free(workspace->data);
    workspace->data = aligned_alloc(64, sw_round_up(size, 64));
    workspace->size = workspace->data ? size : 0;
    return workspace->data ? SW_OK : sw_fail_memory("the rows of a fused call");
}

static sw_status start(sw_epilogue *epilogue, const sw_epilogue_setting *setting, char **partials)
{
    fused *f = (fused *)epilogue;
    const sw_norm *norm = &f->norm;
    bool keeps_r = !norm->sharded && norm->residual_out.data;
    bool own_partials = setting->has_partials && norm->out.stride != norm->row_size;
    /* Nothing but codes come of `out` then, so one row of it will do. */
    bool one_row = keeps_r && !own_partials;
    sw_status status = SW_OK;

    f->setting = *setting;
    f->in_room = (sw_extent){ 0 };
    f->kernels = sw_row_kernels_of(setting->simd, norm->type);
    f->sends_r = !norm->sharded || !setting->whole_rows;
    f->base.needs_closing = !setting->whole_rows || (f->sends_r && !keeps_r);
    if (!norm->out.data || own_partials)
        status = reserve(setting->workspace,
                         norm->row_size * sw_min(norm->tokens, one_row ? 1 : UINT64_MAX));
    f->out = norm->out.data ? norm->out
                            : (sw_matrix){ setting->workspace->data, one_row ? 0 : norm->row_size };
    f->sent = keeps_r ? norm->residual_out : f->out;
    choose_stores(f);
    *partials = own_partials ? setting->workspace->data : f->out.data;
    return status;
}

static const sw_epilogue_ops ops = { start, find, finish, receive, close_rows };

/* Ranks compare the scale in the place of the tiles' size. */
static sw_status check_experts(const char *name, const sw_norm *norm, const sw_options *opts)
{
    if (norm->experts.scale != 1 && sw_options_have_tiles(opts))
        return sw_fail(
            SW_ERR_UNSUPPORTED,
            "%s: with tiles the experts' scale must be 1, not %g; multiply their weights by it",
            name, (double)norm->experts.scale);
    return opts->flags & SW_CALL_STREAM ? SW_OK : sw_norm_check_indices(name, norm);
}

sw_status sw_all_reduce_rmsnorm(sw_comm *comm, const sw_rmsnorm_args *args,
                                const sw_call_options *options)
{
    sw_rank_group *group = sw_group_of(comm);
    enum { FEW_RANKS = 64 };
    sw_extent few[FEW_RANKS], *blocks = few;
    sw_options opts;
    fused f;
    sw_status status = sw_check_start(__func__, group, options, &opts);

    if (status)
        return status;
    bool on_stream = opts.flags & SW_CALL_STREAM;
    sw_memory_check check = !sw_group_has_gpu(group) ? NULL
                            : on_stream              ? sw_check_gpu_memory
                                                     : sw_check_host_memory;
    if ((status = sw_norm_read(__func__, args, group->fabric.rank, group->fabric.size, check,
                               &f.norm)) ||
        (f.norm.experts.top_k && (status = check_experts(__func__, &f.norm, &opts))))
        return status;
    int n = group->fabric.size;
    if (f.norm.sharded && n > FEW_RANKS && !(blocks = malloc((size_t)n * sizeof *blocks)))
        return sw_fail_memory("a list of blocks");
    sw_call call = sw_norm_call(&f.norm, n, blocks);
    f.base = (sw_epilogue){ &ops, sizeof f };
    call.epilogue = &f.base;
    sw_served *served = opts.flags & SW_CALL_CHECK_ONLY ? NULL : group->served;
    status = group->ops->run(comm, &call, &opts);
    sw_served_add(served, on_stream, SW_SERVED_RMSNORM, !status);
    if (blocks != few)
        free(blocks);
    return status;
}

_Static_assert(offsetof(fused, norm) == offsetof(sw_norm_epilogue, norm), "a GPU reads it so");

static sw_status load_and_check(const char *role, const void *buffer, uint64_t size)
{
    sw_status status = sw_cuda_load();

    return status ? status : sw_check_gpu_memory(role, buffer, size);
}

sw_status sw_rmsnorm_on_stream(const sw_rmsnorm_args *args, void *stream)
{
    sw_norm norm;
    sw_status status = sw_norm_read(__func__, args, 0, 1, load_and_check, &norm);

    return status || !norm.tokens ? status : sw_gpu_normalize(&norm, stream);
}

static sw_simd best_simd;
static uint64_t nontemporal_size;

static void ask_the_cpu(void)
{
    best_simd = sw_simd_best();
    nontemporal_size = sw_nontemporal_size();
}

sw_status sw_rmsnorm(const sw_rmsnorm_args *args)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    sw_workspace workspace = { 0 };
    fused f;
    sw_status status = sw_norm_read(__func__, args, 0, 1, NULL, &f.norm);
    const sw_norm *norm = &f.norm;

    if (status || !norm->tokens || (status = sw_norm_check_indices(__func__, norm)) ||
        (!norm->out.data && (status = reserve(&workspace, norm->row_size))))
        return status;
    pthread_once(&once, ask_the_cpu);
    f.kernels = sw_row_kernels_of(best_simd, norm->type);
    f.setting = (sw_epilogue_setting){ .simd = best_simd };
    f.out = norm->out.data ? norm->out : (sw_matrix){ workspace.data };
    choose_stores(&f);
    bool nontemporal = f.nontemporal_r && norm->tokens * norm->row_size >= nontemporal_size;

    sw_fp_mode mode = sw_fp_enter();
    for (uint64_t row = 0; row < norm->tokens; row++) {
        sw_row_sum sum = { row_of(norm->x, row),
                           NULL,
                           row_of(norm->residual, row),
                           row_of(norm->residual_out.data ? norm->residual_out : f.out, row),
                           norm->row_size,
                           nontemporal ? row_of(f.out, row) : NULL,
                           nontemporal };

        if (norm->experts.top_k) {
            mix_experts(&f, (piece){ row, 0, norm->row_size }, row_of(f.out, row));
            sum.first = row_of(f.out, row);
        }
        normalize(&f, row, sum, NULL, false);
    }
    sw_fp_leave(mode);
    free(workspace.data);
    return SW_OK;
}
