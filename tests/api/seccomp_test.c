/* Where a container forbids one process to reach into another, ranks fall back quietly. */
#include "trial.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define FORBID(number)                                 \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)

static int log_fd;

static void keep_log(void)
{
    char setting[64];

    log_fd = memfd_create("log", 0);
    CHECK(log_fd >= 0);
    snprintf(setting, sizeof setting, "SW_DEBUG=warn SW_DEBUG_FILE=/proc/self/fd/%d", log_fd);
    job_setenv(setting);
}

static void forbid(int rank)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        FORBID(SYS_process_vm_readv),
        FORBID(SYS_process_vm_writev),
        FORBID(SYS_pidfd_getfd),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { sizeof rules / sizeof *rules, rules };
    struct iovec word = { &rank, sizeof rank };

    keep_log();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        job_skip("seccomp filters are not allowed here");
    CHECK(process_vm_readv(getpid(), &word, 1, &word, 1, 0) < 0 && errno == EPERM);
}

static void forbid_rank_1(int rank)
{
    if (rank == 1)
        forbid(rank);
    else
        keep_log();
}

static void shared_memory_needs_no_right_to_trace(sw_comm *comm, int rank)
{
    sw_comm_stats stats = { .size = sizeof stats };
    trial_spec spec = { ALL_REDUCE, SW_F32, SW_SUM, 512 * KIB };

    CHECK_CONTAINS(sw_comm_transport(comm, (rank + 1) % job_size()), "shm");
    /* Where ranks share cores, only what the cache cannot hold is sent zero-copy. */
    trial_check(trial_start(comm, (trial_spec){ ALL_REDUCE, SW_F32, SW_SUM, 2304 * KIB },
                            (trial_choices){ .allocator = true }));
    CHECK_OK(sw_comm_get_stats(comm, &stats));
    CHECK(stats.direct_bytes >= MIB);
    for (spec.seed = 0; spec.seed < 12; spec.seed++)
        trial_check(trial_start(comm, spec, (trial_choices){ .allocator = false }));
    trial_rounds(comm, 0, 1, MIB);
    CHECK_EQ(lseek(log_fd, 0, SEEK_END), 0);
}

int main(void)
{
    RUN_RANKS(shared_memory_needs_no_right_to_trace, .ranks = 2, .prepare = forbid);
    RUN_RANKS(shared_memory_needs_no_right_to_trace, .ranks = 3, .prepare = forbid_rank_1,
              .env = "SW_SHM_COPY=read");
    return job_result();
}
