/* Seeded jobs of every shape, mode and layout on GPUs, compared with the model. Many calls are on
 * the stream before the host looks at any. */
#include "batch.h"
#include "moe/rng.h"

enum { WAVE = 20 };

/* A dispatch and its combine. */
typedef struct {
    batch b;
    bool places;   /* the placement changes first */
    bool overlaps; /* with the next one, on the other route */
    model placed;
} step;

static void draw_options(batch *b, moe_rng *d)
{
    const sw_moe_config *config = &b->m.config;

    b->sum_flags = chance(&d->all, 4) ? SW_MOE_UNWEIGHTED : 0;
    b->has_values = chance(&d->all, 2);
    b->transposed_scales = chance(&d->own, 2);
    b->has_ready = chance(&d->own, 4);
    b->bias_count = (int)random_below(&d->own, 3);
    b->has_own_weights = config->mode == SW_MOE_LOW_LATENCY && config->layout != SW_MOE_BY_TOKEN &&
                         !b->sum_flags && chance(&d->own, 2);
}

/* The backward pass follows the route of the step before, whatever the placement is by now. */
static void draw_step(step *s, const step *previous, bool follows_overlap, layer *l, moe_rng *d)
{
    *s = (step){ .places = chance(&d->all, 4) };
    if (s->places)
        model_place_randomly(&l->m, &d->all);
    s->b.m = s->placed = l->m;
    if (previous && !previous->overlaps && !follows_overlap && chance(&d->all, 4)) {
        s->b.m = previous->b.m;
        s->b.m.data_seed++;
        s->b.m.flags = SW_MOE_SAME_ROUTE;
        s->b.m.scale_count = 0;
    } else {
        model_draw_batch(&s->b.m, &d->all);
        draw_format(&s->b.m, d);
    }
    draw_options(&s->b, d);
}

static void check_info(sw_moe_route *route, const model *m)
{
    sw_moe_route_info info = { sizeof info };

    CHECK_OK(sw_moe_route_get_info(route, m->alignment, &info));
    CHECK_EQ(info.row_count, model_row_count(m));
    CHECK_EQ(info.token_count, m->token_counts[m->rank]);
    CHECK_EQ(info.expert_count, model_local_experts(m));
}

static void place(layer *l, const step *s)
{
    if (s->places)
        layer_place(l, &s->placed);
}

/* What a half has read is spoiled at once. */
static void send_dispatch(layer *l, sw_moe_route *route, const batch *b)
{
    CHECK_OK(sw_moe_dispatch_send(route, &b->gpu.tokens, &l->options));
    batch_spoil(l->self, b, b->gpu.tokens.tokens);
    batch_spoil(l->self, b, b->gpu.tokens.ids);
}

static void receive_dispatch(layer *l, sw_moe_route *route, const batch *b, moe_rng *d)
{
    if (chance(&d->own, 4))
        check_info(route, &b->m);
    CHECK_OK(sw_moe_dispatch_receive(route, &b->gpu.rows, &l->options));
}

static void send_combine(layer *l, sw_moe_route *route, const batch *b)
{
    CHECK_OK(sw_moe_combine_send(route, &b->gpu.sums, &l->options));
    if (b->m.config.mode == SW_MOE_LOW_LATENCY)
        batch_spoil(l->self, b, b->gpu.sums.rows);
}

static void use_moe_buffer(layer *l, batch *b)
{
    CHECK_CU(cu.MemcpyDtoDAsync(gpu_address(sw_moe_buffer(l->moe)), gpu_address(b->gpu.sums.rows),
                                b->outputs_size, l->self->stream));
    b->gpu.sums.rows = sw_moe_buffer(l->moe);
}

static void run_alone(layer *l, step *s, moe_rng *d)
{
    sw_moe_route *route = l->routes[0];
    batch *b = &s->b;

    place(l, s);
    if (splits(d)) {
        send_dispatch(l, route, b);
        receive_dispatch(l, route, b, d);
    } else {
        CHECK_OK(sw_moe_dispatch(route, &b->gpu.tokens, &b->gpu.rows, &l->options));
    }
    if (chance(&d->own, 8))
        check_info(route, &b->m);
    if (b->outputs_size && model_row_count(&b->m) <= b->m.config.buffer_rows && chance(&d->own, 2))
        use_moe_buffer(l, b);
    if (splits(d)) {
        send_combine(l, route, b);
        CHECK_OK(sw_moe_combine_receive(route, &l->options));
    } else {
        CHECK_OK(sw_moe_combine(route, &b->gpu.sums, &l->options));
    }
    if (b->outputs_size &&
        b->gpu.sums.rows == sw_moe_buffer(l->moe)) /* no peer may still read it */
        CHECK_CU(cu.MemsetD8Async(gpu_address(b->gpu.sums.rows), 0xff, b->outputs_size,
                                  l->self->stream));
}

/* Each batch communicates while the other would compute. */
static void run_together(layer *l, step *s, moe_rng *d)
{
    for (int i = 0; i < 2; i++) {
        place(l, &s[i]);
        send_dispatch(l, l->routes[i], &s[i].b);
    }
    for (int i = 0; i < 2; i++) {
        receive_dispatch(l, l->routes[i], &s[i].b, d);
        send_combine(l, l->routes[i], &s[i].b);
    }
    for (uint64_t i = 0, first = random_below(&d->all, 2); i < 2; i++)
        CHECK_OK(sw_moe_combine_receive(l->routes[i ^ first], &l->options));
}

static void run_wave(layer *l, step *steps, int count, moe_rng *d)
{
    for (int i = 0; i < count; i++) {
        draw_step(&steps[i], i ? &steps[i - 1] : NULL, i > 1 && steps[i - 2].overlaps, l, d);
        steps[i].overlaps = l->m.config.in_flight > 1 && i + 1 < count &&
                            !(i && steps[i - 1].overlaps) && chance(&d->all, 3);
        batch_load(l->self, &steps[i].b);
    }
    job_barrier();
    for (int i = 0; i < count; i += 1 + steps[i].overlaps)
        (steps[i].overlaps ? run_together : run_alone)(l, &steps[i], d);
    gpu_sync(l->self);
    job_barrier();
    for (int i = 0; i < count; i++) {
        batch_check(l->self, &steps[i].b);
        batch_free(&steps[i].b);
    }
}

static void run_job(gpu_rank *self, sw_moe_config config, int step_count, moe_rng *d)
{
    step *steps = model_alloc(WAVE * sizeof *steps);

    config.sm_count = config.sm_count ? config.sm_count : 1 + (uint32_t)random_below(&d->own, 3);
    layer l = layer_new(self, config);
    for (int done = 0; done < step_count; done += WAVE)
        run_wave(&l, steps, step_count - done < WAVE ? step_count - done : WAVE, d);
    CHECK_OK(sw_moe_route_destroy(l.routes[1]));
    CHECK_OK(sw_moe_destroy(l.moe));
    free(steps);
}

static void every_shape_matches_the_model(gpu_rank *self)
{
    static const size_t hiddens[] = { 1, 7, 64, 129, 200, 517 };
    moe_rng d = new_rng(self->comm, 16 * self->seed + 1);

    for (int variant = 0; variant < 6; variant++) {
        sw_moe_config config = draw_config(&d, variant);

        config.hidden = hiddens[random_below(&d.all, 6)];
        config.top_k = 1 + random_below(&d.all, 8);
        config.expert_count = 1 + random_below(&d.all, 12);
        config.max_tokens = 1 + random_below(&d.all, 8);
        run_job(self, config, 6, &d);
    }
}

/* Warps share rows, whole pieces take the plain path, and block 0 only makes the note. */
static void wide_rows_on_many_blocks_match_the_model(gpu_rank *self)
{
    moe_rng d = new_rng(self->comm, 16 * self->seed + 2);

    for (int variant = 0; variant < 6; variant++) {
        sw_moe_config config = draw_config(&d, variant);

        config.hidden = variant % 3 ? 2304 : 2051;
        config.top_k = config.max_tokens = 3;
        config.expert_count = 5;
        config.sm_count = 9;
        run_job(self, config, 3, &d);
    }
}

/* Between nodes a round has about 256 tokens. */
static void batches_of_several_rounds_match_the_model(gpu_rank *self)
{
    moe_rng d = new_rng(self->comm, 16 * self->seed + 3);

    for (int variant = 0; variant < 6; variant++) {
        sw_moe_config config = draw_config(&d, variant);

        config.hidden = 8;
        config.top_k = 2;
        config.expert_count = 6;
        config.max_tokens = 260;
        run_job(self, config, 2, &d);
    }
}

static void the_widest_choice_matches_the_model(gpu_rank *self)
{
    moe_rng d = new_rng(self->comm, 16 * self->seed + 4);

    for (int variant = 0; variant < 6; variant++) {
        sw_moe_config config = draw_config(&d, variant);

        config.hidden = 33;
        config.top_k = SW_MOE_MAX_TOP_K;
        config.expert_count = chance(&d.all, 2) ? 40 : 250;
        config.max_tokens = 3;
        run_job(self, config, 2, &d);
    }
}

static void thousands_of_steps_follow_each_other(gpu_rank *self)
{
    moe_rng d = new_rng(self->comm, 16 * self->seed + 5);

    for (int mode = 0; mode < 2; mode++)
        run_job(self,
                (sw_moe_config){ .hidden = 3,
                                 .top_k = 2,
                                 .expert_count = 5,
                                 .max_tokens = 3,
                                 .type = SW_BF16,
                                 .mode = (sw_moe_mode)mode,
                                 .in_flight = 1 + (size_t)mode,
                                 .buffer_rows = 100 },
                *(const int *)self->argument, &d);
}

/* With the argument `direct`, the library has a NIC that reaches GPU memory. */
int main(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "direct")) {
        RUN_GPUS(every_shape_matches_the_model, .ranks = 3, .threads = true, .simulated = true,
                 .env = "SW_TRANSPORTS=verbs", .seeds = 2);
        /* Neighbours read the tokens that a NIC has written to their relay. */
        job_setenv("TEST_HOSTS=aabb");
        for (int ordering = 0; ordering <= 200; ordering += 100) {
            char env[64];

            snprintf(env, sizeof env, "SW_TRANSPORTS=shm,nvlink,verbs DIRECT_ORDERING=%d",
                     ordering);
            RUN_GPUS(thousands_of_steps_follow_each_other, .ranks = 4, .threads = true,
                     .simulated = true, .env = env, .argument = &(int){ 10 }, .races = true);
        }
        return job_result();
    }
    RUN_GPUS(every_shape_matches_the_model, .ranks = 1);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 2, .seeds = 2, .races = true);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 4, .env = BRIDGED_PAIRS, .simulated = true);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 4, .hosts = "aabc",
             .env = "GPUSIM_CLIQUES=aaab", .simulated = true);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 8);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 4, .hosts = "abab", .seeds = 2);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 7, .hosts = "abcbcbb");
    RUN_GPUS(every_shape_matches_the_model, .ranks = 3, .env = "SW_TRANSPORTS=shm,tcp");
    RUN_GPUS(every_shape_matches_the_model, .ranks = 3, .threads = true, .gpus = 1);
    RUN_GPUS(every_shape_matches_the_model, .ranks = 4, .hosts = "aabb",
             .env = "SW_REPRODUCIBLE=1 GPUSIM_PEER_ATOMICS=0", .races = true);
    RUN_GPUS(wide_rows_on_many_blocks_match_the_model, .ranks = 4, .threads = true, .races = true);
    RUN_GPUS(wide_rows_on_many_blocks_match_the_model, .ranks = 3, .hosts = "aab");
    RUN_GPUS(batches_of_several_rounds_match_the_model, .ranks = 4, .hosts = "aabb");
    RUN_GPUS(the_widest_choice_matches_the_model, .ranks = 5, .hosts = "aaabb");
    RUN_GPUS(thousands_of_steps_follow_each_other, .ranks = 2, .argument = &(int){ 1000 });
    RUN_GPUS(thousands_of_steps_follow_each_other, .ranks = 3, .hosts = "aab",
             .argument = &(int){ 200 });
    return job_result();
}
