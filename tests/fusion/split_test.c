/* sw_split_tokens, against worked examples and a search of every cut. */
#include "support/check.h"

#include <switchyard.h>

static size_t split(size_t tokens, sw_split_options options)
{
    size_t first;

    options.size = sizeof options;
    CHECK_OK(sw_split_tokens(tokens, &options, &first));
    return first;
}

/* 300 tiles on 132 SMs take 3 waves. Halves would take 2 each; 168 and 132 take 2 and 1. */
static void the_cut_adds_no_wave(void)
{
    CHECK_EQ(split(300 * 128, (sw_split_options){ 0, 128, (size_t[]){ 1 }, 1, 132 }), 168 * 128);
    CHECK_EQ(split(100 * 128, (sw_split_options){ 0, 128, (size_t[]){ 1 }, 1, 132 }), 100 * 128);
}

static void with_no_gemm_it_halves(void)
{
    size_t first;

    CHECK_OK(sw_split_tokens(7, NULL, &first));
    CHECK_EQ(first, 4);
    CHECK_EQ(split(0, (sw_split_options){ 0 }), 0);
    CHECK_EQ(split(1, (sw_split_options){ 0 }), 1);
    CHECK_EQ(split(1000, (sw_split_options){ .tile_tokens = 256 }), 512);
}

static void requests_stay_whole(void)
{
    CHECK_EQ(split(100, (sw_split_options){ .request_tokens = (size_t[]){ 10, 25, 0, 45, 20 }, 5 }),
             35);
    CHECK_EQ(split(100, (sw_split_options){ .request_tokens = (size_t[]){ 100 }, 1 }), 100);
}

/* Deals the tiles out one at a time. */
static size_t count_waves(const sw_split_options *o, size_t gemm, size_t tokens)
{
    size_t waves = 0, free_places = 0;

    for (size_t row = 0; row < tokens; row += o->tile_tokens)
        for (size_t column = 0; column < o->column_tiles[gemm]; column++, free_places--)
            if (!free_places) {
                waves++;
                free_places = o->wave_tiles;
            }
    return waves;
}

static void no_admissible_cut_is_more_even(void)
{
    uint64_t state = 1;

    for (int trial = 0; trial < 2000; trial++) {
        size_t columns[] = { 1 + random_below(&state, 9), 1 + random_below(&state, 9) };
        sw_split_options o = { 0, 1 + random_below(&state, 16), columns,
                               1 + random_below(&state, 2), 1 + random_below(&state, 20) };
        long tokens = (long)random_below(&state, 200), best = tokens;

        for (long cut = (long)o.tile_tokens; cut < tokens; cut += (long)o.tile_tokens) {
            int admissible = 1;

            for (size_t i = 0; i < o.gemm_count; i++)
                admissible &= count_waves(&o, i, cut) + count_waves(&o, i, tokens - cut) ==
                              count_waves(&o, i, tokens);
            if (admissible && labs(2 * cut - tokens) <= labs(2 * best - tokens))
                best = cut;
        }
        CHECK_EQ(split(tokens, o), best);
    }
}

static void bad_input_is_named(void)
{
    sw_split_options o = { sizeof o, .gemm_count = 1 };
    size_t first = 77;

    CHECK_FAILS(sw_split_tokens(8, &o, &first), SW_ERR_ARGUMENT, "column_tiles is NULL");
    o.column_tiles = (size_t[]){ 0 };
    CHECK_FAILS(sw_split_tokens(8, &o, &first), SW_ERR_ARGUMENT, "column_tiles[0] is 0");
    o = (sw_split_options){ sizeof o, .request_tokens = (size_t[]){ 3, 4 }, 2 };
    CHECK_FAILS(sw_split_tokens(8, &o, &first), SW_ERR_ARGUMENT, "7 tokens, not 8");
    CHECK_FAILS(sw_split_tokens(6, &o, &first), SW_ERR_ARGUMENT, "more than the 6");
    CHECK_FAILS(sw_split_tokens((size_t)-1, NULL, &first), SW_ERR_ARGUMENT, "tokens");
    CHECK_FAILS(sw_split_tokens(8, NULL, NULL), SW_ERR_ARGUMENT, "first is NULL");
    CHECK_EQ(first, 77);
}

int main(void)
{
    RUN(the_cut_adds_no_wave);
    RUN(with_no_gemm_it_halves);
    RUN(requests_stay_whole);
    RUN(no_admissible_cut_is_more_even);
    RUN(bad_input_is_named);
    return 0;
}
