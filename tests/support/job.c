/* Starts and watches a job's ranks. */
#include "job.h"

#include "check.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

/* After one rank fails, the others get this long to say what they saw. */
enum { DEFAULT_DEADLINE_S = 60, GRACE_MS = 200 };

/* Shared by the parent and all ranks. Its atomics are sequentially consistent. */
typedef struct {
    pthread_barrier_t barrier;
    atomic_uint_least64_t events;
    atomic_int pids[JOB_MAX_RANKS];
    atomic_bool finished[JOB_MAX_RANKS];
    char gathered[JOB_MAX_RANKS][JOB_GATHER_SIZE];
} job_state;

static job_state *state;
static job_spec job;
static int worst;
static _Thread_local int this_rank;

int job_rank(void)
{
    return this_rank;
}

int job_size(void)
{
    return job.ranks;
}

pid_t job_pid(int rank)
{
    while (!state->pids[rank])
        job_sleep_ms(1);
    return state->pids[rank];
}

int64_t job_now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct timespec timespec_of(int64_t ms)
{
    return (struct timespec){ .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000 };
}

void job_sleep_ms(int ms)
{
    struct timespec left = timespec_of(ms);

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void job_setenv(const char *assignments)
{
    char text[1024], *rest = NULL;

    CHECK(snprintf(text, sizeof text, "%s", assignments ? assignments : "") < (int)sizeof text);
    for (char *name = strtok_r(text, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(name, '=');

        CHECK(equals);
        *equals = '\0';
        CHECK_EQ(setenv(name, equals + 1, 1), 0);
    }
}

void job_barrier(void)
{
    pthread_barrier_wait(&state->barrier);
}

void job_all_gather(const void *mine, void *all, size_t size)
{
    CHECK(size <= JOB_GATHER_SIZE);
    memcpy(state->gathered[this_rank], mine, size);
    job_barrier();
    for (int rank = 0; rank < job.ranks; rank++)
        memcpy((char *)all + rank * size, state->gathered[rank], size);
    job_barrier();
}

void job_post(int event)
{
    atomic_fetch_or(&state->events, UINT64_C(1) << event);
}

bool job_posted(int event)
{
    return state->events >> event & 1;
}

void job_await(int event)
{
    while (!job_posted(event))
        job_sleep_ms(1);
}

_Noreturn void job_skip(const char *reason)
{
    printf("rank %d skipped: %s\n", this_rank, reason);
    fflush(NULL);
    _exit(EXIT_SKIPPED);
}

static void *run_rank(void *rank)
{
    this_rank = *(int *)rank;
    state->pids[this_rank] = getpid();
    job.run(this_rank, job.context);
    state->finished[this_rank] = true;
    return NULL;
}

static void run_threads(void)
{
    pthread_t threads[JOB_MAX_RANKS];
    int ranks[JOB_MAX_RANKS], count = job.ranks;

    for (int rank = 0; rank < count; rank++) {
        ranks[rank] = rank;
        CHECK_EQ(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]), 0);
    }
    for (int rank = 0; rank < count; rank++)
        CHECK_EQ(pthread_join(threads[rank], NULL), 0);
}

static pid_t start_child(int rank, const sigset_t *mask)
{
    pid_t parent = getpid(), child = fork();

    CHECK(child >= 0);
    if (child)
        return child;
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    sigprocmask(SIG_SETMASK, mask, NULL);
    job_setenv("SW_SOCKET_IFNAME==lo");
    job_setenv(job.env);
    if (job.threads)
        run_threads();
    else
        run_rank(&rank);
    exit(0); /* not _exit, which would skip the leak check */
}

static int worse(int a, int b)
{
    return a == 1 || !b ? a : b;
}

static int outcome_of(int rank, int status)
{
    bool doomed = rank < 32 && job.killed >> rank & 1;

    if (WIFSIGNALED(status)) {
        if (doomed && WTERMSIG(status) == SIGKILL)
            return 0;
        printf("rank %d ended by signal: %s\n", rank, strsignal(WTERMSIG(status)));
        return 1;
    }
    if (WEXITSTATUS(status) == EXIT_SKIPPED)
        return EXIT_SKIPPED;
    if (WEXITSTATUS(status) == 0 && !doomed)
        return 0;
    printf("rank %d exited with status %d\n", rank, WEXITSTATUS(status));
    return 1;
}

static void name_unfinished_ranks(void)
{
    printf("the deadline has passed; unfinished ranks:");
    for (int rank = 0; rank < job.ranks; rank++)
        if (!state->finished[rank])
            printf(" %d", rank);
    printf("\n");
}

static int64_t deadline_s(void)
{
    const char *text = getenv("TEST_DEADLINE_S");

    return job.deadline_s ? job.deadline_s : text ? strtol(text, NULL, 10) : DEFAULT_DEADLINE_S;
}

/* Reap children, setting their entries to 0, until all have ended or time is up. */
static int watch(pid_t *children, int count, const sigset_t *child_signal)
{
    int64_t end = job_now_ms() + 1000 * deadline_s();
    int outcome = 0, running = count, status;

    for (int64_t left; running && (left = end - job_now_ms()) > 0;) {
        struct timespec wait = timespec_of(left);

        sigtimedwait(child_signal, NULL, &wait);
        for (int i = 0; i < count; i++) {
            if (!children[i] || waitpid(children[i], &status, WNOHANG) != children[i])
                continue;
            children[i] = 0;
            running--;
            if (outcome != EXIT_SKIPPED)
                outcome = worse(outcome, outcome_of(i, status));
            if (outcome)
                end = job_now_ms() + GRACE_MS;
        }
    }
    if (!running || outcome)
        return outcome;
    name_unfinished_ranks();
    return 1;
}

static int run_children(void)
{
    pid_t children[JOB_MAX_RANKS];
    int count = job.threads ? 1 : job.ranks;
    sigset_t child_signal, mask;

    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, &mask);
    fflush(NULL);
    for (int i = 0; i < count; i++)
        children[i] = start_child(i, &mask);

    int outcome = watch(children, count, &child_signal);
    for (int i = 0; i < count; i++)
        if (children[i])
            kill(children[i], SIGKILL);
    for (int i = 0; i < count; i++)
        if (children[i])
            waitpid(children[i], NULL, 0);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return outcome;
}

static void open_state(void)
{
    pthread_barrierattr_t shared;

    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(state != MAP_FAILED);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK_EQ(pthread_barrier_init(&state->barrier, &shared, job.ranks), 0);
}

static bool any_chosen;

static bool is_chosen(const job_spec *spec)
{
    const char *only = getenv("TEST_ONLY"), *ranks = getenv("TEST_RANKS");
    bool one_process = spec->threads || spec->ranks == 1;

    if (only && !strstr(spec->name, only))
        return false;
    if (!ranks)
        return true;
    if (strcmp(ranks, "pairs") == 0)
        return !spec->threads && spec->ranks <= 2;
    if (strcmp(ranks, "one_process") != 0 && strcmp(ranks, "processes") != 0)
        FAIL("TEST_RANKS is \"%s\"; expected one_process, processes or pairs", ranks);
    return one_process == (strcmp(ranks, "one_process") == 0);
}

int job_run(const job_spec *spec)
{
    int64_t start = job_now_ms();
    static long number;
    const char *wanted = getenv("TEST_JOB");

    if (!is_chosen(spec) || (wanted && ++number != strtol(wanted, NULL, 10)))
        return 0;
    any_chosen = true;
    CHECK(spec->ranks >= 1 && spec->ranks <= JOB_MAX_RANKS);
    job = *spec;
    open_state();
    int outcome = run_children();
    munmap(state, sizeof *state);

    const char *word = outcome == EXIT_SKIPPED ? "skipped" : "FAILED";
    printf("%s %s (%d %s%s%s; %d ms)\n", outcome ? word : "ok", job.name, job.ranks,
           job.threads ? "threads" : "ranks", job.env ? ", " : "", job.env ? job.env : "",
           (int)(job_now_ms() - start));
    fflush(stdout);
    worst = worse(worst, outcome);
    return outcome;
}

int job_result(void)
{
    if (any_chosen || !getenv("TEST_ONLY"))
        return worst;
    puts("skipped: TEST_ONLY matches no job");
    return EXIT_SKIPPED;
}

int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
