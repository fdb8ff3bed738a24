/* SW_WIRE=fp8 keeps its error bound, gives all ranks the same bits, and halves the bytes. */
#include "call.h"
#include "layouts.h"
#include "support/reference.h"

#include <math.h>

/* On so slow a link the model takes FP8 for all but the smallest calls. */
#define FP8 "SW_WIRE=fp8 SW_NET_RATE=100000"

enum { GROUP = 32, MOST_RANKS = 8, LONGEST = 6007, WIDEST = 4 };

static const sw_type types[] = { SW_F32, SW_BF16, SW_F16 };

static unsigned char inputs[MOST_RANKS][MOST_RANKS * LONGEST * WIDEST];
static unsigned char output[MOST_RANKS * LONGEST * WIDEST];

static double element(sw_type type, const unsigned char *buffer, size_t i)
{
    return reference_decode(type, buffer + i * sw_type_size(type));
}

static void set_element(sw_type type, unsigned char *buffer, size_t i, double value)
{
    reference_encode(type, value, buffer + i * sw_type_size(type));
}

/* Neighbouring groups differ so much in size that one scale could not serve two. Some elements are
 * far smaller than their group's largest, and half of the groups have one sign, so do not cancel.
 */
static void fill_inputs(sw_type type, int n, size_t blocks, size_t count, uint64_t seed)
{
    for (int rank = 0; rank < n; rank++)
        for (size_t i = 0; i < blocks * count; i++) {
            int group = (int)(i % count / GROUP);
            int exponent = type == SW_F16 ? group % 3 * 11 - 13 : group % 7 * 38 - 124;
            double value = (double)random_below(&seed, 1 << 24) * 0x1p-23 - group / 2 % 2;

            exponent -= i % 5 ? 0 : (int)(i % 23);
            set_element(type, inputs[rank], i, ldexp(value, exponent));
        }
}

static double sum_at(sw_type type, int n, size_t i, bool of_magnitudes)
{
    double sum = 0;

    for (int rank = 0; rank < n; rank++)
        sum +=
            of_magnitudes ? fabs(element(type, inputs[rank], i)) : element(type, inputs[rank], i);
    return sum;
}

static double sum_of_largest(sw_type type, int n, size_t first, size_t left)
{
    double sum = 0;

    for (int rank = 0; rank < n; rank++) {
        double largest = 0;

        for (size_t i = 0; i < GROUP && i < left; i++)
            largest = fmax(largest, fabs(element(type, inputs[rank], first + i)));
        sum += largest;
    }
    return sum;
}

/* Holds the output to the bound of docs/numerics.md. Returns the largest share of it used. */
static double check_bound(const call *c, const unsigned char *result, int n, size_t first)
{
    double divisor = c->op == SW_AVG ? n : 1, worst = 0, largest = 0;

    for (size_t i = 0; i < c->count; i++) {
        if (i % GROUP == 0)
            largest = sum_of_largest(c->type, n, first + i, c->count - i);
        double exact = sum_at(c->type, n, first + i, false) / divisor;
        double bound = (sum_at(c->type, n, first + i, true) / 8 + largest / 65536) / divisor +
                       (c->type == SW_F16 ? 0x1p-24 : 0x1p-126);
        double error = fabs(element(c->type, result, i) - exact);

        if (!(error <= bound))
            FAIL("%s of type %d: element %zu is %a, not within %a of %a", call_name(c->kind),
                 c->type, i, element(c->type, result, i), bound, exact);
        worst = fmax(worst, error / bound);
    }
    return worst;
}

static void check_same_bits(const unsigned char *result, size_t size)
{
    uint64_t hash = 0, hashes[MOST_RANKS];

    for (size_t i = 0; i < size; i++)
        hash = hash * 1000003 + result[i];
    job_all_gather(&hash, hashes, sizeof hash);
    CHECK_EQ(hash, hashes[0]);
}

static void check_call(sw_comm *comm, int rank, call c, bool in_place)
{
    int n = sw_comm_size(comm);
    size_t blocks = c.kind == REDUCE_SCATTER ? n : 1, width = sw_type_size(c.type);
    size_t first = c.kind == REDUCE_SCATTER ? rank * c.count : 0;

    fill_inputs(c.type, n, blocks, c.count, c.count + c.op);
    c.send = in_place ? memcpy(output, inputs[rank], blocks * c.count * width) : inputs[rank];
    c.recv = output + first * width;
    CHECK_OK(call_start(comm, &c, NULL));
    if (c.kind == ALL_REDUCE)
        check_same_bits(c.recv, c.count * width);
    if (c.kind == REDUCE && rank != c.root)
        return;
    /* No rounding to the element type comes near this, so the call did use FP8. */
    double worst = check_bound(&c, c.recv, n, first);
    CHECK(c.count < LONGEST / 2 || worst > 0.1);
}

static void sums_keep_the_error_bound(sw_comm *comm, int rank)
{
    static const size_t counts[] = { 0, 1, 33, 777, LONGEST };
    int turn = 0;

    for (int type = 0; type < 3; type++)
        for (call_kind kind = ALL_REDUCE; kind <= REDUCE_SCATTER; kind++)
            for (int i = 0; i < 5; i++, turn++) {
                size_t count = kind == REDUCE_SCATTER && i == 4 ? LONGEST / 2 : counts[i];
                call c = { kind, .count = count, types[type], turn % 2 ? SW_AVG : SW_SUM,
                           turn % sw_comm_size(comm) };

                check_call(comm, rank, c, (turn / 2 + rank) % 2);
            }
}

/* Rank `odd` has `value` in every 37th element, and all others are 0. */
static void check_special(sw_comm *comm, int rank, sw_type type, int odd, double value,
                          double expected)
{
    for (size_t i = 0; i < LONGEST; i++) {
        set_element(type, output, i, rank == odd && i % 37 == 0 ? value : 0);
        set_element(type, inputs[0], i, i % 37 == 0 ? expected : 0);
    }
    CHECK_OK(sw_all_reduce(comm, output, output, LONGEST, type, SW_SUM, NULL));
    CHECK(memcmp(output, inputs[0], LONGEST * sw_type_size(type)) == 0);
}

static void special_values_behave_as_documented(sw_comm *comm, int rank)
{
    for (int type = 0; type < 3; type++) {
        double huge = types[type] == SW_F16 ? 0x1p15 : 0x1p127;

        check_special(comm, rank, types[type], 0, NAN, NAN);
        check_special(comm, rank, types[type], 1, -INFINITY, NAN);
        check_special(comm, rank, types[type], 0, 0, 0);
        check_special(comm, rank, types[type], 1, -1.875 * huge, -1.875 * huge);
        check_special(comm, rank, types[type], 0, 0x1.8p-20, 0x1.8p-20);
    }
    check_special(comm, rank, SW_F32, 0, 0x1.8p-130, 0x1.8p-130);
    check_special(comm, rank, SW_F16, 1, 65504, INFINITY);
}

static void a_nan_spares_its_group(sw_comm *comm, int rank)
{
    for (size_t i = 0; i < LONGEST; i++)
        set_element(SW_BF16, output, i, rank != 1 ? 0 : i % 37 ? 0x1.2p-9 : INFINITY);
    CHECK_OK(sw_all_reduce(comm, output, output, LONGEST, SW_BF16, SW_SUM, NULL));
    for (size_t i = 0; i < LONGEST; i++)
        CHECK(i % 37 ? element(SW_BF16, output, i) == 0x1.2p-9
                     : isnan(element(SW_BF16, output, i)));
}

/* Each rank's scalar is applied before the first sum: 3 * 2 + 3 * 1, and 3 * 0 for the rest. */
static void a_scaled_sum_is_scaled_first(sw_comm *comm, int rank)
{
    static float values[LONGEST];
    float scalar = rank < 2 ? (float)(2 - rank) : 0;
    sw_call_options options = { .size = sizeof options, .scalar = &scalar };

    for (size_t i = 0; i < LONGEST; i++)
        values[i] = 3;
    CHECK_OK(sw_all_reduce(comm, values, values, LONGEST, SW_F32, SW_PREMUL_SUM, &options));
    for (size_t i = 0; i < LONGEST; i++)
        CHECK(values[i] == 9);
}

/* Partial sums are beyond fp16's range here. */
static void an_fp16_average_does_not_overflow(sw_comm *comm, int rank)
{
    (void)rank;
    for (size_t i = 0; i < LONGEST; i++)
        set_element(SW_F16, output, i, 32768);
    CHECK_OK(sw_all_reduce(comm, output, output, LONGEST, SW_F16, SW_AVG, NULL));
    for (size_t i = 0; i < LONGEST; i++)
        CHECK(element(SW_F16, output, i) == 32768);
}

/* 1 + 2^-7 needs all of bf16's bits. */
static void only_sums_of_the_three_types_lose_bits(sw_comm *comm, int rank)
{
    static const struct {
        call_kind kind;
        sw_type type;
        sw_op op;
    } calls[] = {
        { ALL_REDUCE, SW_BF16, SW_MAX },
        { ALL_REDUCE, SW_F64, SW_SUM },
        { BROADCAST, SW_BF16 },
        { ALL_REDUCE, SW_F32, SW_MAX },
    };

    for (size_t k = 0; k < sizeof calls / sizeof *calls; k++) {
        call c = { calls[k].kind, output, output, LONGEST, calls[k].type, calls[k].op };

        for (size_t i = 0; i < LONGEST; i++)
            set_element(c.type, output, i, rank ? 0 : 0x1.02p0);
        CHECK_OK(call_start(comm, &c, NULL));
        for (size_t i = 0; i < LONGEST; i++)
            CHECK(element(c.type, output, i) == 0x1.02p0);
    }
}

static void results_are_right(sw_comm *comm, int rank)
{
    CASE(sums_keep_the_error_bound);
    CASE(special_values_behave_as_documented);
    CASE(a_nan_spares_its_group);
    CASE(a_scaled_sum_is_scaled_first);
    CASE(an_fp16_average_does_not_overflow);
    CASE(only_sums_of_the_three_types_lose_bits);
}

/* On two nodes of two, a rank sends a quarter of the elements twice, at 33 bytes for 32. */
static void an_element_crosses_in_little_more_than_a_byte(sw_comm *comm, int rank)
{
    enum { COUNT = 1 << 20, EXPECTED = COUNT / 2 / 32 * 33 };
    static float zeros[COUNT];

    (void)rank;
    for (int type = 0; type < 3; type++) {
        sw_comm_stats before = { .size = sizeof before }, after = before;

        CHECK_OK(sw_comm_get_stats(comm, &before));
        CHECK_OK(sw_all_reduce(comm, zeros, zeros, COUNT, types[type], SW_SUM, NULL));
        CHECK_OK(sw_comm_get_stats(comm, &after));
        uint64_t sent = after.network_bytes - before.network_bytes;
        CHECK(sent >= EXPECTED && sent < EXPECTED + EXPECTED / 500);
    }
}

static void settings_that_conflict_are_refused(sw_comm *comm, int rank)
{
    sw_unique_id id = ranks_new_id();

    job_setenv("SW_WIRE=FP8 SW_REPRODUCIBLE=1");
    CHECK_FAILS(sw_comm_init(&comm, &id, rank, 2, NULL), SW_ERR_ARGUMENT,
                "SW_WIRE=fp8 does not give the canonical sum");
    job_setenv(rank ? "SW_REPRODUCIBLE=0" : "SW_REPRODUCIBLE=0 SW_WIRE=native");
    CHECK(sw_comm_init(&comm, &id, rank, 2, NULL) != SW_OK);
    CHECK_CONTAINS(sw_last_error(), "SW_WIRE");
    CHECK_CONTAINS(sw_last_error(), "rank 1");
}

int main(int argc, char **argv)
{
    static const char *const layouts[] = { "ab", "aabb", "abcab", "aaabbb" };

    layouts_select(argc, argv);
    for (int i = 0; i < 4; i++)
        RUN_EVERYWHERE(results_are_right, .ranks = (int)strlen(layouts[i]), .hosts = layouts[i],
                       .env = i == 1 ? FP8 : FP8 " SW_SLOT_SIZE=4K",
                       .prepare = take_a_simd_level_by_rank);
    if (!layouts_are_usual())
        return job_result();
    RUN_RANKS(an_element_crosses_in_little_more_than_a_byte, .ranks = 4, .hosts = "abab",
              .env = "SW_WIRE=fp8");
    RUN_RANKS(settings_that_conflict_are_refused, .ranks = 2, .no_comm = true);
    return job_result();
}
