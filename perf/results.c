/* Totals over rows, and the facts that every report of them states. */
#include "results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void add_ratio(ratio_summary *summary, double ratio, uint64_t size)
{
    if (summary->count++ == 0 || ratio < summary->least) {
        summary->least = ratio;
        summary->least_at_size = size;
    }
    summary->log_sum += log(ratio);
}

void results_add(results *all, const row *r, bool keep)
{
    for (int i = 0; i < 2; i++) {
        const measurement *m = &r->placement[i];

        all->wrong += m->ours.wrong;
        all->baseline_wrong += m->baseline.wrong;
        all->busbw_sum += bus_bandwidth(&r->work, &m->ours);
        all->busbw_count++;
        if (m->compared)
            add_ratio(&all->ratios[i], m->ratio.median, message_size(&r->work));
    }
    if (!keep)
        return;

    row *rows = reallocarray(all->rows, all->row_count + 1, sizeof *rows);
    if (!rows)
        die("out of memory");
    all->rows = rows;
    rows[all->row_count++] = *r;
}

double geometric_mean(const ratio_summary *summary)
{
    return exp(summary->log_sum / summary->count);
}

double algorithm_bandwidth(const workload *work, const outcome *o)
{
    return (double)message_size(work) / o->time_us.median / 1e3;
}

double bus_bandwidth(const workload *work, const outcome *o)
{
    return algorithm_bandwidth(work, o) * bus_factor(work);
}

const char *op_label(const workload *work)
{
    return collectives[work->collective].reduces ? op_names[work->op] : "none";
}

int root_label(const workload *work)
{
    return has_root(work->collective) ? work->root : -1;
}

platform describe_platform(void)
{
    platform p = { .cpu = "unknown" };
    char line[256];
    FILE *file = fopen("/proc/cpuinfo", "r");

    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "model name : %127[^\n]", p.cpu) == 1)
            break;
    if (file)
        fclose(file);
    describe_mpi(p.mpi, sizeof p.mpi);
    NCCL(&our_nccl, GetVersion, &p.nccl_version);
    return p;
}

bool is_reported_setting(const char *entry)
{
    static const char *const prefixes[] = {
        "SW_",
        "NCCL_",
        "UCX_",
        "FI_",
        "MPIR_CVAR_",
        "MALLOC_",
        "OMPI_MCA_btl=",
        "OMPI_MCA_pml=",
        "OMPI_MCA_coll",
        "OMPI_MCA_mpi_oversubscribe=1",
        "OMPI_MCA_mpi_yield_when_idle=",
    };

    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return strchr(entry, '=') && !strstr(entry, "SECRET");
    return false;
}
