/* The process beside a scenario's ranks that signals them and cuts their network. */
#include "network.h"
#include "record.h"

#include <signal.h>

enum { BRIEF_CUT_MS = 500 };

static void send_signal(int rank, int number)
{
    CHECK_EQ(kill(job_pid(rank), number), 0);
}

static void pause_job(const scenario *s)
{
    for (int i = 0; i < s->ranks; i++)
        send_signal((s->victim + i) % s->ranks, SIGSTOP);
    job_sleep_ms(s->timeout_ms + s->delay_us / 2);
    for (int i = 0; i < s->ranks; i++) {
        send_signal((s->other + i) % s->ranks, SIGCONT);
        job_sleep_ms(s->delay_us % 20);
    }
}

static void stop_victim(const scenario *s)
{
    send_signal(s->victim, SIGSTOP);
    for (int rank = 0; rank < s->ranks; rank++)
        if (rank != s->victim)
            job_await(rank);
    send_signal(s->victim, SIGCONT);
}

static void cut_data(const record *r, int from, int to)
{
    const int *hosts = r->scenario.hosts;
    char match[32];

    snprintf(match, sizeof match, "tcp sport %d", r->ranks[from].data_port);
    network_drop(hosts[from], hosts[to], match);
    snprintf(match, sizeof match, "tcp dport %d", r->ranks[to].data_port);
    network_drop(hosts[from], hosts[to], match);
}

static void inject(const record *r)
{
    const scenario *s = &r->scenario;
    int here = s->hosts[s->victim], there = s->hosts[s->other];

    if (s->fault == KILL) {
        send_signal(s->victim, SIGKILL);
    } else if (s->fault == STOP) {
        stop_victim(s);
    } else if (s->fault == PAUSE_JOB) {
        pause_job(s);
    } else if (fault_unplugs(s->fault)) {
        network_unplug(here);
    } else if (s->fault == CUT_DATA || s->fault == LONG_CUT_DATA) {
        cut_data(r, s->victim, s->other);
        cut_data(r, s->other, s->victim);
    } else {
        network_drop(here, there, "");
        if (s->fault != CUT_ONE_WAY && s->fault != LONG_CUT_ONE_WAY)
            network_drop(there, here, "");
    }
    if (s->fault == BRIEF_CUT) {
        job_sleep_ms(BRIEF_CUT_MS);
        network_heal(here);
        network_heal(there);
    }
}

void injector_run(record *r)
{
    const scenario *s = &r->scenario;

    job_barrier();
    if (s->fault == KILL_IN_INIT || s->fault == LATE || fault_is_mismatch(s->fault))
        return;
    for (int rank = 0; rank < s->ranks; rank++)
        while (!r->ranks[rank].data_port)
            job_sleep_ms(1);
    job_await(VICTIM_IS_AT_CALL);
    usleep((useconds_t)s->delay_us);
    r->fault_ms = job_now_ms();
    inject(r);
    job_post(FAULT_IS_OVER);
}
