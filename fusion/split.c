/* Cutting a batch in two without adding a wave to any of its GEMMs. */
#include "base/numbers.h"
#include "base/status.h"

#include <switchyard.h>

/* Products of two such numbers fit in 64 bits. */
#define LARGEST UINT32_MAX

static uint64_t waves(const sw_split_options *o, size_t gemm, uint64_t tokens)
{
    return sw_divide_up(sw_divide_up(tokens, o->tile_tokens) * o->column_tiles[gemm],
                        o->wave_tiles);
}

static bool adds_a_wave(const sw_split_options *o, uint64_t tokens, uint64_t cut)
{
    for (size_t i = 0; i < o->gemm_count; i++)
        if (waves(o, i, cut) + waves(o, i, tokens - cut) > waves(o, i, tokens))
            return true;
    return false;
}

static uint64_t imbalance(uint64_t tokens, uint64_t cut)
{
    return 2 * cut > tokens ? 2 * cut - tokens : tokens - 2 * cut;
}

/* Of two that are as even, the later has the longer first batch, whose communication has more to
 * hide behind. */
static uint64_t better(const sw_split_options *o, uint64_t tokens, uint64_t best, uint64_t cut)
{
    if (!cut || cut >= tokens || imbalance(tokens, cut) > imbalance(tokens, best))
        return best;
    return adds_a_wave(o, tokens, cut) ? best : cut;
}

/* Outward from the middle, so that the usual search is short. */
static uint64_t cut_at_a_tile(const sw_split_options *o, uint64_t tokens)
{
    uint64_t tile = o->tile_tokens, below = tokens / 2 / tile * tile, best = tokens;

    for (uint64_t away = 0; away <= below && best == tokens; away += tile)
        best = better(o, tokens, better(o, tokens, best, below - away), below + tile + away);
    return best;
}

static sw_status cut_at_a_request(const sw_split_options *o, uint64_t tokens, size_t *first)
{
    uint64_t cut = 0, best = tokens;

    for (size_t i = 0; i < o->request_count; i++) {
        if (o->request_tokens[i] > tokens - cut)
            return sw_fail(SW_ERR_ARGUMENT,
                           "sw_split_tokens: the requests hold more than the %zu tokens",
                           (size_t)tokens);
        cut += o->request_tokens[i];
        best = better(o, tokens, best, cut);
    }
    if (cut != tokens)
        return sw_fail(SW_ERR_ARGUMENT, "sw_split_tokens: the requests hold %zu tokens, not %zu",
                       (size_t)cut, (size_t)tokens);
    *first = best;
    return SW_OK;
}

static sw_status check(const sw_split_options *o, size_t tokens)
{
    if (tokens > LARGEST || o->tile_tokens > LARGEST)
        return sw_fail(SW_ERR_ARGUMENT, "sw_split_tokens: %s is 2^32 or more",
                       tokens > LARGEST ? "tokens" : "tile_tokens");
    if (o->gemm_count && !o->column_tiles)
        return sw_fail(SW_ERR_ARGUMENT, "sw_split_tokens: column_tiles is NULL");
    if (o->request_count && !o->request_tokens)
        return sw_fail(SW_ERR_ARGUMENT, "sw_split_tokens: request_tokens is NULL");
    for (size_t i = 0; i < o->gemm_count; i++)
        if (!o->column_tiles[i] || o->column_tiles[i] > LARGEST / 2)
            return sw_fail(SW_ERR_ARGUMENT,
                           "sw_split_tokens: column_tiles[%zu] is %zu, not from 1 to 2^31 - 1", i,
                           o->column_tiles[i]);
    return SW_OK;
}

sw_status sw_split_tokens(size_t tokens, const sw_split_options *options, size_t *first)
{
    sw_split_options o;
    sw_status status = sw_read_options(&o, sizeof o, options, "sw_split_options");

    if (status || (status = check(&o, tokens)))
        return status;
    if (!first)
        return sw_fail(SW_ERR_ARGUMENT, "sw_split_tokens: first is NULL");
    o.tile_tokens = sw_max(o.tile_tokens, 1);
    o.wave_tiles = sw_max(o.wave_tiles, 1);
    if (o.request_tokens)
        return cut_at_a_request(&o, tokens, first);
    *first = cut_at_a_tile(&o, tokens);
    return SW_OK;
}
