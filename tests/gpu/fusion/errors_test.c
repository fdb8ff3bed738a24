/* Bad input to fused stream calls gets an error that names the cause, and nothing is written. */
#include "upload.h"

enum { ROOM = 1 << 20 };

static const norm_spec usual = { .tokens = 40, .hidden = 64, .type = SW_BF16, .eps = 1e-5f };

static void check_unchanged(gpu_rank *self, uploaded *m)
{
    memcpy(m->trial->expected, m->trial->arena, m->trial->arena_size);
    gpu_read(self, m->trial->arena, m->place, m->trial->arena_size);
    norm_check(m->trial);
}

static void bad_arguments_leave_the_communicator_usable(gpu_rank *self)
{
    uploaded m = upload(self, usual, self->size, gpu_alloc(self, NULL, ROOM), ROOM);
    const sw_call_options *options = ON_STREAM(self->stream);
    sw_rmsnorm_args a = m.args;

    job_barrier();
    a.eps = -1;
    CHECK_FAILS(sw_all_reduce_rmsnorm(self->comm, &a, options), SW_ERR_ARGUMENT, "eps is -1");
    CHECK_FAILS(sw_rmsnorm_on_stream(&a, self->stream), SW_ERR_ARGUMENT, "eps is -1");
    a = m.args;
    a.x_stride = 63;
    CHECK_FAILS(sw_all_reduce_rmsnorm(self->comm, &a, options), SW_ERR_ARGUMENT, "stride of x");
    a = m.args;
    a.weight = m.trial->args.weight;
    CHECK_FAILS(sw_all_reduce_rmsnorm(self->comm, &a, options), SW_ERR_ARGUMENT,
                "the weight of a stream call");
    CHECK_FAILS(sw_rmsnorm_on_stream(&a, self->stream), SW_ERR_ARGUMENT,
                "the weight of a stream call");
    a = m.trial->args;
    a.residual = m.args.residual;
    CHECK_FAILS(sw_all_reduce_rmsnorm(self->comm, &a, NULL), SW_ERR_ARGUMENT,
                "needs SW_CALL_STREAM");
    int32_t indices[40] = { 0 };
    a = m.args;
    a.experts = &(sw_expert_rows){ sizeof(sw_expert_rows), a.x, 1, .top_k = 1, indices };
    CHECK_FAILS(sw_all_reduce_rmsnorm(self->comm, &a, options), SW_ERR_ARGUMENT,
                "the indices of a stream call");
    CHECK_FAILS(sw_rmsnorm_on_stream(NULL, self->stream), SW_ERR_ARGUMENT, "args is NULL");
    CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &m.args, options));
    check_uploaded(self, &m);
}

typedef struct {
    norm_spec other; /* rank 1's */
    const char *named;
} mismatch;

static void ranks_that_disagree_are_told_on_what(gpu_rank *self)
{
    const mismatch *how = self->argument;
    uploaded m = upload(self, self->rank ? how->other : usual, self->size,
                        gpu_alloc(self, NULL, ROOM), ROOM);

    job_barrier();
    sw_status status = sw_all_reduce_rmsnorm(self->comm, &m.args, ON_STREAM(self->stream));
    CHECK(status == SW_OK || status == SW_ERR_USAGE);
    fixture_check_ending(self, SW_ERR_USAGE, "disagree", how->named);
    check_unchanged(self, &m);
}

/* The argument is the number of tokens, which chooses the kernel. The values are neighbours. */
static void any_difference_in_eps_is_named(gpu_rank *self)
{
    norm_spec spec = { *(const size_t *)self->argument, 64, SW_BF16,
                       .eps = self->rank == 1 ? 1 + 0x1p-23f : 1 };
    uploaded m = upload(self, spec, self->size, gpu_alloc(self, NULL, ROOM), ROOM);

    job_barrier();
    sw_status status = sw_all_reduce_rmsnorm(self->comm, &m.args, ON_STREAM(self->stream));
    CHECK(status == SW_OK || status == SW_ERR_USAGE);
    gpu_sync(self);
    CHECK_FAILS(sw_comm_error(self->comm), SW_ERR_USAGE, "has 1,");
    fixture_check_ending(self, SW_ERR_USAGE, "ranks disagree on eps:", "has 1.0000001,");
    check_unchanged(self, &m);
}

static void a_difference_in_the_experts_scale_is_named(gpu_rank *self)
{
    norm_spec spec = { 2, 64, SW_BF16, .top_k = 2, .expert_scale = self->rank ? 2.5f : 0 };
    uploaded m = upload(self, spec, self->size, gpu_alloc(self, NULL, ROOM), ROOM);

    job_barrier();
    sw_status status = sw_all_reduce_rmsnorm(self->comm, &m.args, ON_STREAM(self->stream));
    CHECK(status == SW_OK || status == SW_ERR_USAGE);
    fixture_check_ending(self, SW_ERR_USAGE, "ranks disagree on the experts' scale:", "has 2.5,");
    check_unchanged(self, &m);
}

static void a_missing_rank_is_named(gpu_rank *self)
{
    uploaded m = upload(self, usual, self->size, gpu_alloc(self, NULL, ROOM), ROOM);

    job_barrier();
    if (self->rank == 0) {
        CHECK_OK(sw_comm_set_timeout(self->comm, 300));
        CHECK_OK(sw_all_reduce_rmsnorm(self->comm, &m.args, ON_STREAM(self->stream)));
    }
    fixture_check_ending(self, SW_ERR_TIMEOUT, "rank 1", "rmsnorm");
    check_unchanged(self, &m);
}

int main(void)
{
    const mismatch mismatches[] = {
        { { 1, 64, SW_BF16, .eps = 1e-5f }, "tokens" },
        { { 20, 128, SW_BF16, .eps = 1e-5f }, "hidden" },
        { { 40, 64, SW_F16, .eps = 1e-5f }, "type" },
        { { 40, 64, SW_BF16, .eps = 1e-6f }, "eps" },
        { { 40, 64, SW_BF16, SW_RMSNORM_SHARDED, .eps = 1e-5f }, "sharded" },
        { { 0, 64, SW_BF16, .eps = 1e-5f }, "tokens" },
        { { 40, 64, SW_BF16, .eps = 1e-5f, .top_k = 2 }, "whether there are experts" },
    };

    RUN_GPUS(bad_arguments_leave_the_communicator_usable, .ranks = 2, .env = SMALL);
    for (size_t i = 0; i < sizeof mismatches / sizeof *mismatches; i++)
        RUN_GPUS(ranks_that_disagree_are_told_on_what, .ranks = 2, .env = SMALL,
                 .argument = &mismatches[i], .hosts = i % 3 == 1 ? "ab" : NULL);
    RUN_GPUS(any_difference_in_eps_is_named, .ranks = 3, .env = SMALL, .argument = &(size_t){ 1 });
    RUN_GPUS(any_difference_in_eps_is_named, .ranks = 3, .env = SMALL, .argument = &(size_t){ 90 });
    RUN_GPUS(any_difference_in_eps_is_named, .ranks = 2, .env = SMALL, .argument = &(size_t){ 9 },
             .hosts = "ab");
    RUN_GPUS(a_difference_in_the_experts_scale_is_named, .ranks = 2, .env = SMALL);
    RUN_GPUS(a_missing_rank_is_named, .ranks = 2, .env = SMALL);
    return job_result();
}
