/* Results as JSON. Keys may be added within a version; any other change raises it. */
#include "json.h"

#include "base/json.h"
#include "output_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1 };

static const char *const placement_keys[] = { "out_of_place", "in_place" };

static void put_text_member(FILE *out, const char *key, const char *text)
{
    fprintf(out, " \"%s\": ", key);
    sw_json_put_string(out, text, strlen(text));
    fputs(",\n", out);
}

static void put_settings(FILE *out)
{
    const char *separator = "";

    fputs(" \"settings\": {", out);
    for (char **entry = environ; *entry; entry++) {
        if (!is_reported_setting(*entry))
            continue;

        size_t name_length = strcspn(*entry, "=");
        const char *value = *entry + name_length + 1;
        fputs(separator, out);
        sw_json_put_string(out, *entry, name_length);
        fputs(": ", out);
        sw_json_put_string(out, value, strlen(value));
        separator = ", ";
    }
    fputs("},\n", out);
}

void json_put_gpu(FILE *out, const gpu_info *gpu)
{
    put_text_member(out, "gpu", gpu->name);
    fprintf(out, " \"simulated\": %s,\n", gpu->simulated ? "true" : "false");
}

static void put_gpus(FILE *out, const job *j)
{
    const nccl_api *other = &j->baseline.api;
    int gpus = 0, version;

    for (int rank = 0; rank < j->ranks; rank++)
        gpus += job_count_on_gpu(j, rank, rank) == 0;
    json_put_gpu(out, &j->places[0].gpu);
    fprintf(out, " \"gpus\": %d,\n \"graph_launches\": %d,\n", gpus, j->opts->graph_launches);
    if (j->opts->baseline != VS_NCCL)
        return;
    NCCL(other, GetVersion, &version);
    fprintf(out, " \"nccl\": {\"version\": %d, \"is_switchyard\": %s},\n", version,
            other->is_switchyard ? "true" : "false");
}

void json_put_run(FILE *out, const char *format, int version, const options *opts, int ranks,
                  int nodes)
{
    platform p = describe_platform();

    fprintf(out, " \"format\": \"%s\",\n \"version\": %d,\n", format, version);
    put_text_member(out, "switchyard", SW_PERF_VERSION);
    put_text_member(out, "mpi", p.mpi);
    put_text_member(out, "cpu", p.cpu);
    put_text_member(out, "memory", memory_names[opts->memory]);
    put_text_member(out, "vs", baseline_names[opts->baseline]);
    fprintf(out, " \"ranks\": %d,\n \"nodes\": %d,\n \"cores\": %ld,\n", ranks, nodes,
            sysconf(_SC_NPROCESSORS_ONLN));
    put_settings(out);
}

static void put_description(FILE *out, const job *j)
{
    const options *opts = j->opts;

    json_put_run(out, "sw-perf", FORMAT_VERSION, opts, j->ranks, j->nodes);
    put_text_member(out, "collective", options_command(opts));
    put_text_member(out, "average", average_names[opts->average]);
    fprintf(out, " \"group_size\": %d,\n \"blocking\": %d,\n", opts->group_size, opts->blocking);
    fprintf(out, " \"unalign\": %d,\n \"registration\": %d,\n", opts->unalign, opts->registration);
    fprintf(out, " \"threads\": %d,\n", opts->threads * opts->gpus);
    if (opts->gpu)
        put_gpus(out, j);
}

void json_put_quartiles(FILE *out, const char *key, quartiles q)
{
    fprintf(out, "\"%s\": %.5g, \"%s_quartiles\": [%.5g, %.5g]", key, q.median, key, q.lower,
            q.upper);
}

static void put_outcome(FILE *out, const workload *work, const outcome *o)
{
    json_put_quartiles(out, "time_us", o->time_us);
    fprintf(out, ", \"algbw\": %.5g, \"busbw\": %.5g, \"iterations\": %d, \"checked\": %s",
            algorithm_bandwidth(work, o), bus_bandwidth(work, o), o->iterations,
            o->checked ? "true" : "false");
}

static void put_row(FILE *out, const row *r)
{
    const workload *work = &r->work;

    fprintf(out, "  {\"size\": %" PRIu64 ", \"count\": %zu, \"type\": \"%s\", \"op\": \"%s\", ",
            message_size(work), work->count, types[work->type].name, op_label(work));
    fprintf(out, "\"root\": %d", root_label(work));
    for (int i = 0; i < 2; i++) {
        const measurement *m = &r->placement[i];

        fprintf(out, ",\n   \"%s\": {\"rounds\": %d, ", placement_keys[i], m->rounds);
        put_outcome(out, work, &m->ours);
        if (m->compared) {
            fputs(", ", out);
            json_put_quartiles(out, "ratio", m->ratio);
            fputs(", \"baseline\": {", out);
            put_outcome(out, work, &m->baseline);
            fputc('}', out);
        }
        costs_put_json(out, "counts", &m->counted);
        fputc('}', out);
    }
    fputc('}', out);
}

static void put_summary(FILE *out, const options *opts, const results *all)
{
    fprintf(out, " \"summary\": {\"mean_busbw\": %.5g", all->busbw_sum / (double)all->busbw_count);
    for (int i = 0; i < 2; i++) {
        const ratio_summary *ratios = &all->ratios[i];

        if (ratios->count)
            fprintf(out, ",\n  \"%s\": {\"geomean_ratio\": %.5g, \"min_ratio\": %.5g}",
                    placement_keys[i], geometric_mean(ratios), ratios->least);
    }
    if (opts->footprint)
        fprintf(out, ",\n  \"shared_size\": %.0f, \"idle_cpu\": %.5g", all->cost.shared_size,
                all->cost.idle_cpu);
    fputs("}\n", out);
}

typedef struct {
    const job *j;
    const results *all;
} job_results;

static void put_job(FILE *out, const void *context)
{
    const job *j = ((const job_results *)context)->j;
    const results *all = ((const job_results *)context)->all;

    put_description(out, j);
    fputs(" \"rows\": [", out);
    for (size_t i = 0; i < all->row_count; i++) {
        fputs(i ? ",\n" : "\n", out);
        put_row(out, &all->rows[i]);
    }
    fputs("\n ],\n", out);
    put_summary(out, j->opts, all);
}

/* False with errno set. */
static bool write_object(const char *path, void (*put)(FILE *, const void *), const void *context)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return false;
    fputs("{\n", out);
    put(out, context);
    fputs("}\n", out);

    bool complete = !ferror(out);
    bool written = fclose(out) == 0 && complete && output_file_write(path, text, size);
    free(text);
    return written;
}

int json_conclude(const options *opts, const char *culprit,
                  void (*put)(FILE *out, const void *context), const void *context)
{
    const char *path = opts->json_path;

    if (culprit) {
        fprintf(stderr, "sw-perf: %s gave wrong results%s\n", culprit,
                path ? "; no JSON was written" : "");
        return EXIT_FAILED;
    }
    if (path && !write_object(path, put, context)) {
        fprintf(stderr, "sw-perf: cannot write %s (%s)\n", path, strerror(errno));
        return EXIT_FAILED;
    }
    return EXIT_SUCCESS;
}

int json_conclude_job(const job *j, const results *all)
{
    const char *culprit = all->wrong ? "the library" : all->baseline_wrong ? "the baseline" : NULL;

    return json_conclude(j->opts, culprit, put_job, &(job_results){ j, all });
}
