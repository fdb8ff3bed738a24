/* Gives each rank of a job its communicator. */
#include "ranks.h"

typedef struct {
    rank_test test;
    const rank_options *options;
} rank_task;

sw_unique_id ranks_new_id(void)
{
    sw_unique_id mine = { { 0 } }, all[JOB_MAX_RANKS];

    if (job_rank() == 0)
        CHECK_OK(sw_unique_id_create(&mine));
    job_all_gather(&mine, all, sizeof mine);
    return all[0];
}

sw_comm *ranks_new_comm(const sw_comm_options *options)
{
    sw_unique_id id = ranks_new_id();
    sw_comm *comm = NULL;

    CHECK_OK(sw_comm_init(&comm, &id, job_rank(), job_size(), options));
    return comm;
}

static void run_rank(int rank, const void *context)
{
    const rank_task *task = context;
    const rank_options *options = task->options;

    if (options->hosts)
        setenv("SW_HOST_ID", (char[]){ options->hosts[rank], '\0' }, 1);
    if (options->prepare)
        options->prepare(rank);

    sw_comm *comm = options->no_comm ? NULL : ranks_new_comm(options->options);
    task->test(comm, rank);
    if (!options->owns_comm)
        CHECK_OK(sw_comm_destroy(comm));
}

int run_ranks(const char *name, rank_test test, const rank_options *options)
{
    char title[200];

    CHECK(!options->hosts || (!options->threads && (int)strlen(options->hosts) == options->ranks));
    snprintf(title, sizeof title, "%s%s%s", name, options->hosts ? " on hosts " : "",
             options->hosts ? options->hosts : "");
    return job_run(&(job_spec){ .name = title,
                                .ranks = options->ranks,
                                .deadline_s = options->deadline_s,
                                .threads = options->threads,
                                .killed = options->killed,
                                .env = options->env,
                                .run = run_rank,
                                .context = &(rank_task){ test, options } });
}
