/* Ranks in namespaces like those of containers. The program first moves into a network, a set of
 * mounts and a host name of its own, and is skipped where that is not allowed. */
#include "trial.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

static void require(bool allowed, const char *what)
{
    if (!allowed)
        job_skip(what);
}

static void ip(const char *arguments)
{
    char command[200];

    snprintf(command, sizeof command, "PATH=$PATH:/usr/sbin:/sbin ip %s", arguments);
    require(system(command) == 0, command);
}

static void write_text(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);

    require(fd >= 0 && write(fd, text, strlen(text)) > 0, path);
    close(fd);
}

static void become_root_of_a_user_namespace(void)
{
    char user[32], group[32];

    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    require(unshare(CLONE_NEWUSER) == 0, "user namespaces are not allowed here");
    write_text("/proc/self/setgroups", "deny");
    write_text("/proc/self/uid_map", user);
    write_text("/proc/self/gid_map", group);
}

static void enter_container(void)
{
    static const char name[] = "nowhere.invalid";

    require(unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS) == 0 &&
                mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") == 0 &&
                sethostname(name, sizeof name - 1) == 0,
            "namespaces are not allowed here");
    ip("link set lo up");
}

static void check_works_over(sw_comm *comm, const char *transport)
{
    CHECK_CONTAINS(sw_comm_transport(comm, (job_rank() + 1) % job_size()), transport);
    trial_rounds(comm, 0, 1, 512 * KIB);
}

static void join_containers_by_veth(int rank)
{
    char arguments[100];

    enter_container();
    job_barrier();
    snprintf(arguments, sizeof arguments, "link add sw0 type veth peer name sw0 netns %d",
             job_pid(1));
    if (rank == 0)
        ip(arguments);
    job_barrier();
    ip(rank ? "address add 192.0.2.2/24 dev sw0" : "address add 192.0.2.1/24 dev sw0");
    ip("link set sw0 up");
    job_setenv("SW_SOCKET_IFNAME==sw0");
    job_barrier();
}

static void containers_that_share_only_a_host_name_use_tcp(sw_comm *comm, int rank)
{
    (void)rank;
    check_works_over(comm, "tcp");
}

/* Every rank becomes process 1, so a peer's number names the wrong process: itself. */
static void enter_pid_namespace(int rank)
{
    int status;

    (void)rank;
    require(unshare(CLONE_NEWPID | CLONE_NEWNS) == 0, "pid namespaces are not allowed here");
    pid_t child = fork();
    CHECK(child >= 0);
    if (child) {
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
        _exit(WEXITSTATUS(status));
    }
    CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    require(mount("proc", "/proc", "proc", 0, NULL) == 0, "/proc cannot be mounted here");
}

static void ranks_with_equal_process_ids_read_the_right_memory(sw_comm *comm, int rank)
{
    (void)rank;
    trial_check(
        trial_start(comm, (trial_spec){ ALL_GATHER, SW_U8, .count = MIB }, (trial_choices){ 0 }));
    check_works_over(comm, "shm");
}

static void choose_any_interface(int rank)
{
    (void)rank;
    unsetenv("SW_SOCKET_IFNAME");
}

static void loopback_and_an_unknown_host_name_are_enough(sw_comm *comm, int rank)
{
    (void)rank;
    check_works_over(comm, "tcp");
}

static void require_ipv6(int rank)
{
    (void)rank;
    require(access("/proc/net/if_inet6", R_OK) == 0, "this kernel has no IPv6");
}

static void torchruns_variables_are_enough(sw_comm *comm, int rank)
{
    job_setenv(rank ? "RANK=1 LOCAL_RANK=1" : "RANK=0 LOCAL_RANK=0");
    CHECK_OK(sw_comm_init_from_env(&comm, NULL));
    CHECK_EQ(sw_comm_rank(comm), rank);
    check_works_over(comm, "shm");
    CHECK_OK(sw_comm_destroy(comm));
}

static void eight_ranks_fit_a_small_dev_shm_and_are_killed(sw_comm *comm, int rank)
{
    sw_window *window;

    CHECK_OK(sw_window_create(comm, 9 * MIB, &window, NULL));
    memset(sw_window_pointer(window, rank), 1, 9 * MIB);
    trial_check(trial_start_any_way(comm, (trial_spec){ ALL_TO_ALL, SW_U8, .count = 512 * KIB }));
    CHECK_CONTAINS(sw_comm_transport(comm, (rank + 1) % 8), "shm");
    job_barrier();
    raise(SIGKILL);
}

static void a_killed_job_leaves_no_file(void)
{
    DIR *folder = opendir("/dev/shm");
    struct statvfs space;

    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            FAIL("/dev/shm/%s is left", entry->d_name);
    closedir(folder);
    CHECK(statvfs("/dev/shm", &space) == 0 && space.f_bfree == space.f_blocks);
}

int main(void)
{
    if (geteuid() != 0)
        become_root_of_a_user_namespace();
    enter_container();
    RUN_RANKS(containers_that_share_only_a_host_name_use_tcp, .ranks = 2,
              .prepare = join_containers_by_veth);
    RUN_RANKS(ranks_with_equal_process_ids_read_the_right_memory, .ranks = 2,
              .prepare = enter_pid_namespace, .env = "SW_SHM_COPY=read");
    RUN_RANKS(loopback_and_an_unknown_host_name_are_enough, .ranks = 2, .hosts = "ab",
              .prepare = choose_any_interface);
    RUN_RANKS(loopback_and_an_unknown_host_name_are_enough, .ranks = 2, .hosts = "ab",
              .prepare = require_ipv6, .env = "SW_SOCKET_FAMILY=ipv6");
    RUN_RANKS(torchruns_variables_are_enough, .ranks = 2, .no_comm = true,
              .env = "WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500");
    /* Temporary files would land there too. */
    RUN_RANKS(eight_ranks_fit_a_small_dev_shm_and_are_killed, .ranks = 8, .killed = 0xff,
              .env = "TMPDIR=/dev/shm");
    RUN(a_killed_job_leaves_no_file);
    return job_result();
}
