/* Collectives on streams give the reference's bits, and the host's. */
#include "fixture.h"
#include "support/reference.h"

#include <math.h>

/* Inexact sums, so the order and every rounding count. */
static void every_type_and_operator_is_exact(gpu_rank *self)
{
    fixture r = fixture_open(self, 256 * KIB);

    for (int type = 0; type < NUM_TYPES; type++) {
        trial_spec specs[NUM_OPS];
        int count = 0;

        for (int op = 0; op < NUM_OPS && type_takes((sw_type)type, (sw_op)op); op++)
            specs[count++] = (trial_spec){ (call_kind)((type + op) % 3),
                                           (sw_type)type,
                                           (sw_op)op,
                                           PERIOD + 10 * op,
                                           op % self->size,
                                           seed_of(self->seed, type, op),
                                           .inexact = true };
        fixture_run(&r, specs, count);
    }
    fixture_close(&r);
}

/* Partial sums of 60000 would overflow fp16. */
static void an_average_in_steps_stays_finite(gpu_rank *self)
{
    enum { COUNT = 500, F16_60000 = 0x7b53 };
    uint16_t values[COUNT];

    for (int i = 0; i < COUNT; i++)
        values[i] = F16_60000;
    void *buffer = gpu_alloc(self, values, sizeof values);
    job_barrier();
    CHECK_OK(
        sw_all_reduce(self->comm, buffer, buffer, COUNT, SW_F16, SW_AVG, ON_STREAM(self->stream)));
    gpu_read(self, values, buffer, sizeof values);
    for (int i = 0; i < COUNT; i++)
        CHECK(abs(values[i] - F16_60000) <= 1);
}

enum { FP8_COUNT = 2003 };

static void check_fp8_wire(gpu_rank *self, void *buffer, call c)
{
    static unsigned char input[4 * FP8_COUNT * 4], on_host[sizeof input], on_gpu[sizeof input];
    size_t width = sw_type_size(c.type), size = FP8_COUNT * width, far = 0;
    uint64_t state = seed_of(c.type, self->rank, 0);

    for (size_t i = 0; i < sizeof input / width; i++)
        reference_encode(c.type,
                         i % 301 == 0
                             ? INFINITY
                             : ldexp(1 + (double)random_below(&state, 128), (int)(i / 32 % 7) - 8),
                         input + i * width);
    c.send = input;
    c.recv = on_host;
    CHECK_OK(call_start(self->comm, &c, NULL));
    gpu_write(self, buffer, input, sizeof input);
    c.send = buffer;
    c.recv = (char *)buffer + sizeof input;
    CHECK_OK(call_start(self->comm, &c, ON_STREAM(self->stream)));
    gpu_read(self, on_gpu, c.recv, size);
    CHECK(!memcmp(on_gpu, on_host, size));
    /* Only the FP8 wire turns an infinity into NaN. */
    for (size_t i = 0; i < FP8_COUNT; i++)
        far += isnan(reference_decode(c.type, on_gpu + i * width)) != 0;
    CHECK(far > 0);
}

/* The calls are of one chunk on both sides, so their blocks have the same owners. */
static void the_fp8_wire_gives_the_hosts_bits(gpu_rank *self)
{
    static const sw_type types[] = { SW_F32, SW_BF16, SW_F16 };
    void *buffer = gpu_alloc(self, NULL, 32 * FP8_COUNT);

    for (int i = 0; i < 6; i++)
        check_fp8_wire(self, buffer,
                       (call){ i % 2 ? REDUCE_SCATTER : ALL_REDUCE, .count = FP8_COUNT,
                               types[i % 3], i / 3 ? SW_AVG : SW_SUM });
}

int main(void)
{
    RUN_GPUS(collectives_match_the_reference, .ranks = 1, .env = SMALL, .argument = LOAD(2, 20000));
    RUN_GPUS(collectives_match_the_reference, .ranks = 2, .env = STRIPED,
             .argument = LOAD(2, 100000));
    RUN_GPUS(collectives_match_the_reference, .ranks = 3, .env = SMALL, .argument = LOAD(2, 20000),
             .races = true);
    /* Plans, for the calls that have hand-written kernels too. */
    RUN_GPUS(collectives_match_the_reference, .ranks = 3, .env = SMALL "SW_ALGO=star",
             .argument = LOAD(2, 20000), .races = true);
    RUN_GPUS(collectives_match_the_reference, .ranks = 3, .threads = true, .gpus = 1,
             .env = STRIPED, .argument = LOAD(2, 20000));
    RUN_GPUS(collectives_match_the_reference, .ranks = 4, .hosts = "aabb",
             .env = SMALL "SW_ALGO=hierarchical SW_REPRODUCIBLE=1", .argument = LOAD(2, 12000));
    /* One stripe's share is large enough to be halved, so a step puts part of the last one's sum.
     */
    RUN_GPUS(collectives_match_the_reference, .ranks = 4,
             .env = "SW_GPU_STAGING=2M SW_MAX_SMS=1 SW_ALGO=halving", .argument = LOAD(2, 400000));
    RUN_GPUS(every_type_and_operator_is_exact, .ranks = 3, .env = SMALL "SW_REPRODUCIBLE=1");
    RUN_GPUS(an_average_in_steps_stays_finite, .ranks = 3, .env = SMALL "SW_ALGO=ring");
    RUN_GPUS(the_fp8_wire_gives_the_hosts_bits, .ranks = 4, .processes = true, .hosts = "aabb",
             .env = "SW_GPU_STAGING=4M SW_MAX_SMS=1 SW_WIRE=fp8 SW_NET_RATE=100000 "
                    "SW_ALGO=hierarchical");
    return job_result();
}
