/* The tuner on a simulated machine, whose costs are noisy and can change. */
#include "support/check.h"
#include "window/tuner.h"

enum { MESSAGES = 50000 };

static uint64_t seed = 1;

/* The mean cost, in percent of the cheapest allowed method's. One message in 50 is interrupted. */
static uint64_t run(sw_tuner *tuner, const uint32_t costs[SW_COPY_AUTO], int method_count)
{
    uint64_t total = 0, least = UINT32_MAX;

    for (int method = 0; method < method_count; method++)
        least = costs[method] < least ? costs[method] : least;
    for (int i = 0; i < MESSAGES; i++) {
        uint32_t cost = costs[tuner->current];

        CHECK(tuner->current < method_count);
        total += cost;
        cost += (uint32_t)random_below(&seed, cost / 10);
        sw_tuner_learn(tuner, tuner->current, random_below(&seed, 50) ? cost : 30 * cost,
                       method_count);
    }
    return 100 * total / MESSAGES / least;
}

static void it_follows_the_cheapest_method(void)
{
    static const uint32_t machines[][SW_COPY_AUTO] = {
        { 1000, 3000, 1300, 2000 },
        { 6000, 3000, 5000, 4500 },
        { 2000, 3000, 1000, 2000 },
        { 3000, 3000, 3000, 1500 },
    };
    sw_tuner tuner = { 0 };

    for (int i = 0; i < 8; i++)
        CHECK(run(&tuner, machines[i % 4], SW_COPY_AUTO) <= 110);
}

static void it_never_tries_a_method_that_is_not_allowed(void)
{
    sw_tuner tuner = { 0 };

    CHECK(run(&tuner, (uint32_t[]){ 2000, 3000, 1000, 10 }, SW_COPY_READ) <= 110);
}

int main(void)
{
    RUN(it_follows_the_cheapest_method);
    RUN(it_never_tries_a_method_that_is_not_allowed);
    return 0;
}
