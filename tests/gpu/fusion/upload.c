/* Moving fused trials to the GPU and back. */
#include "upload.h"

static void *moved(const uploaded *m, const void *buffer)
{
    return buffer ? m->place + ((const char *)buffer - m->trial->arena) : NULL;
}

uploaded upload(gpu_rank *self, norm_spec spec, int ranks, char *place, size_t room)
{
    spec.library_memory = false;
    norm_trial *t = norm_prepare(spec, self->rank % ranks, ranks);
    uploaded m = { t, place, t->args };
    sw_rmsnorm_args *a = &m.args;

    CHECK(t->arena_size <= room);
    gpu_write(self, place, t->arena, t->arena_size);
    a->x = moved(&m, a->x);
    a->residual = moved(&m, a->residual);
    a->weight = moved(&m, a->weight);
    a->out = moved(&m, a->out);
    a->residual_out = moved(&m, a->residual_out);
    a->fp8_out = moved(&m, a->fp8_out);
    a->fp8_scale = moved(&m, a->fp8_scale);
    a->fp8_row_scales = moved(&m, a->fp8_row_scales);
    t->quant.codes = moved(&m, t->quant.codes);
    t->quant.scales = moved(&m, t->quant.scales);
    t->quant.global_scale = moved(&m, t->quant.global_scale);
    t->experts.rows = moved(&m, t->experts.rows);
    t->experts.indices = moved(&m, t->experts.indices);
    t->experts.weights = moved(&m, t->experts.weights);
    return m;
}

void check_uploaded(gpu_rank *self, const uploaded *m)
{
    gpu_read(self, m->trial->arena, m->place, m->trial->arena_size);
    CHECK_OK(sw_comm_error(self->comm));
    norm_check(m->trial);
}
