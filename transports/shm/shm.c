/* The shared-memory transport. Segments are anonymous files, passed over abstract Unix sockets, so
 * nothing has a name in /dev/shm, outlives its users or needs the right to trace. The same sockets
 * carry writes to memory that cannot be mapped. */
#include "transports/socket/mesh.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* No segment has this id, so it marks a descriptor that is not to be mapped. The frame's size is
 * then the descriptor's use. */
enum { PLAIN_FD = 0 };

typedef struct {
    sw_mapping *mappings; /* sorted by id */
    size_t count;
    pid_t pid; /* in our namespace; 0 until known */
    bool has_fd[SW_FD_USES];
    int received_fds[SW_FD_USES];
} shm_peer;

typedef struct {
    sw_mesh mesh;
    shm_peer *peers;
} shm_port;

/* The index of the first mapping whose id is `id` or more. */
static size_t position_of(const shm_peer *peer, uint64_t id)
{
    size_t low = 0, high = peer->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (peer->mappings[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const sw_mapping *shm_find(const sw_port *port, int peer, uint64_t id)
{
    const shm_peer *state = &((const shm_port *)port)->peers[peer];
    size_t at = position_of(state, id);

    return at < state->count && state->mappings[at].id == id ? &state->mappings[at] : NULL;
}

static sw_mapping map_file(uint64_t id, int fd, uint64_t size)
{
    struct stat file;

    /* The kernel drops a descriptor that it has no room to deliver. */
    if (fd < 0)
        return (sw_mapping){ id, .error = EMFILE };
    if (fstat(fd, &file) || (uint64_t)file.st_size < size)
        return (sw_mapping){ id, .error = EINVAL };
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return base == MAP_FAILED ? (sw_mapping){ id, .error = errno } : (sw_mapping){ id, base, size };
}

static void unmap(const sw_mapping *mapping)
{
    if (mapping->base)
        munmap(mapping->base, mapping->size);
}

static sw_status take_frame(void *context, int peer, const sw_frame *frame)
{
    shm_port *shm = context;
    shm_peer *state = &shm->peers[peer];
    sw_connection *conn = &shm->mesh.peers[peer]->conn;
    size_t at = position_of(state, frame->offset);
    bool known = shm_find(&shm->mesh.port, peer, frame->offset) != NULL;

    if (known != (frame->kind == SW_FRAME_UNSHARE) ||
        (frame->offset == PLAIN_FD && (frame->size >= SW_FD_USES || state->has_fd[frame->size])))
        return sw_fail(SW_ERR_REMOTE, "rank %d named a segment out of turn",
                       sw_job_rank_in(shm->mesh.handler.sink.identities, peer));
    if (frame->offset == PLAIN_FD) {
        state->has_fd[frame->size] = true;
        state->received_fds[frame->size] = conn->passed_fd;
        conn->passed_fd = -1;
        return SW_OK;
    }
    if (known) {
        unmap(&state->mappings[at]);
        memmove(&state->mappings[at], &state->mappings[at + 1],
                (--state->count - at) * sizeof(sw_mapping));
        return SW_OK;
    }
    sw_mapping *mappings = realloc(state->mappings, (state->count + 1) * sizeof *mappings);
    if (!mappings)
        return sw_fail_memory("a peer's segments");
    state->mappings = mappings;
    memmove(&mappings[at + 1], &mappings[at], (state->count++ - at) * sizeof *mappings);
    mappings[at] = map_file(frame->offset, conn->passed_fd, frame->size);
    if (conn->passed_fd >= 0)
        close(conn->passed_fd);
    conn->passed_fd = -1;
    return SW_OK;
}

static sw_status shm_share(sw_port *port, int peer, uint64_t id, int fd, uint64_t size)
{
    sw_frame frame = { SW_FRAME_SHARE, .offset = id, .size = size };
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return sw_fail_errno(NULL, "cannot share memory with rank %d",
                             sw_job_rank_in(((sw_mesh *)port)->handler.sink.identities, peer));
    return sw_mesh_send((sw_mesh *)port, peer, &frame, copy);
}

static sw_status shm_unshare(sw_port *port, int peer, uint64_t id)
{
    return sw_mesh_send((sw_mesh *)port, peer, &(sw_frame){ SW_FRAME_UNSHARE, .offset = id }, -1);
}

static sw_status shm_send_fd(sw_port *port, int peer, sw_fd_use use, int fd)
{
    return shm_share(port, peer, PLAIN_FD, fd, use);
}

static bool shm_receive_fd(sw_port *port, int peer, sw_fd_use use, int *fd)
{
    shm_peer *state = &((shm_port *)port)->peers[peer];

    if (!state->has_fd[use])
        return false;
    state->has_fd[use] = false;
    *fd = state->received_fds[use];
    return true;
}

static bool shm_read(sw_port *port, int peer, void *out, uint64_t address, uint64_t size)
{
    shm_port *shm = (shm_port *)port;
    shm_peer *state = &shm->peers[peer];
    struct iovec here = { out, size }, there = { NULL, size };

    if (!state->pid) {
        struct ucred who;
        socklen_t length = sizeof who;

        if (getsockopt(shm->mesh.peers[peer]->conn.fd, SOL_SOCKET, SO_PEERCRED, &who, &length))
            return false;
        state->pid = who.pid;
    }
    memcpy(&there.iov_base, &address, sizeof address);
    ssize_t got = process_vm_readv(state->pid, &here, 1, &there, 1, 0);
    if (got >= 0 && (uint64_t)got != size)
        errno = EFAULT;
    return got >= 0 && (uint64_t)got == size;
}

static void shm_close(sw_port *port)
{
    shm_port *shm = (shm_port *)port;

    for (int peer = 0; shm->peers && peer < shm->mesh.size; peer++) {
        int fd;

        for (sw_fd_use use = 0; use < SW_FD_USES; use++)
            if (shm_receive_fd(port, peer, use, &fd) && fd >= 0)
                close(fd);
        for (size_t i = 0; i < shm->peers[peer].count; i++)
            unmap(&shm->peers[peer].mappings[i]);
        free(shm->peers[peer].mappings);
    }
    free(shm->peers);
    sw_mesh_close(port);
}

static sw_status shm_open_port(const sw_port_config *config, sw_port **port,
                               sw_endpoint_address *endpoint)
{
    sw_port *opened;
    sw_status status = sw_address_local(&endpoint->address);

    if (!status)
        status = sw_mesh_open(&sw_shm_transport, config, sizeof(shm_port), &opened, endpoint);
    if (status)
        return status;
    shm_port *shm = (shm_port *)opened;
    shm->mesh.handler.other = take_frame;
    shm->mesh.handler.context = shm;
    shm->peers = calloc((size_t)config->size, sizeof *shm->peers);
    if (!shm->peers) {
        shm_close(opened);
        return sw_fail_memory("a transport");
    }
    *port = opened;
    return SW_OK;
}

const sw_transport sw_shm_transport = {
    .open = shm_open_port,
    .close = shm_close,
    .stop_listening = sw_mesh_stop_listening,
    .share = shm_share,
    .unshare = shm_unshare,
    .send_fd = shm_send_fd,
    .receive_fd = shm_receive_fd,
    .find = shm_find,
    .read = shm_read,
    SW_MESH_OPERATIONS,
};
