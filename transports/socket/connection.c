/* Frames over one socket. */
#include "transports/socket/connection.h"

#include "base/numbers.h"
#include "bootstrap/descriptor.h"
#include "bootstrap/socket.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FRAMES_PER_SEND = 32,
    /* Small frames come through this buffer, many to a system call. The rest of a large one is
     * read straight into its window. */
    BUFFER_SIZE = 16 << 10,
    READS_PER_CALL = 4,
    PACKED_SIZE = 4 << 10,     /* up to which a copy costs less than the kernel's walk over parts */
    LOW_WATER_FROM = 64 << 10, /* the largest segment */
    HIGHEST_LOW_WATER = 512 << 10,
};

typedef struct {
    sw_frame frame;
    const void *data;
    int fd;
} outgoing;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} fd_message;

static outgoing *outgoing_at(const sw_connection *conn, size_t index)
{
    return sw_queue_at(&conn->outgoing, index, sizeof(outgoing));
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void sw_connection_init(sw_connection *conn, int peer)
{
    *conn = (sw_connection){ .fd = -1, .passed_fd = -1, .parser.peer = peer };
}

static void refuse(sw_connection *conn)
{
    for (size_t i = 0; i < conn->outgoing.count; i++) {
        conn->lost |= sw_frame_payload(&outgoing_at(conn, i)->frame) != 0;
        close_fd(&outgoing_at(conn, i)->fd);
    }
    sw_queue_free(&conn->outgoing);
    conn->refused = true;
}

void sw_connection_end(sw_connection *conn)
{
    refuse(conn);
    if (conn->fd >= 0)
        sw_socket_reset_timeout(conn->fd);
    sw_fd_close(&conn->fd);
    close_fd(&conn->passed_fd);
}

sw_status sw_connection_queue(sw_connection *conn, const sw_frame *frame, const void *data, int fd)
{
    outgoing *entry = conn->refused ? NULL : sw_queue_push(&conn->outgoing, sizeof *entry);

    if (!entry) {
        conn->lost |= sw_frame_payload(frame) != 0;
        close_fd(&fd);
        return conn->refused ? SW_OK : sw_fail_memory("a queue of writes");
    }
    *entry = (outgoing){ *frame, data, fd };
    return SW_OK;
}

static void add_part(struct msghdr *message, const void *data, uint64_t size, uint64_t *skip)
{
    uint64_t skipped = sw_min(*skip, size);

    *skip -= skipped;
    if (size > skipped)
        message->msg_iov[message->msg_iovlen++] =
            (struct iovec){ (char *)data + skipped, size - skipped };
}

/* Describe the first queued frames, and return their size. A descriptor travels with the first
 * byte of a message, so a frame that has one starts a new message. */
static uint64_t gather(const sw_connection *conn, struct msghdr *message)
{
    uint64_t skip = conn->sent_size, size = 0;

    for (size_t i = 0; i < sw_min(conn->outgoing.count, FRAMES_PER_SEND); i++) {
        const outgoing *entry = outgoing_at(conn, i);

        if (i && entry->fd >= 0)
            break;
        add_part(message, &entry->frame, sizeof entry->frame, &skip);
        add_part(message, entry->data, sw_frame_payload(&entry->frame), &skip);
        size += sizeof entry->frame + sw_frame_payload(&entry->frame);
    }
    return size - conn->sent_size;
}

static void attach_fd(struct msghdr *message, fd_message *control, int fd)
{
    memset(control, 0, sizeof *control);
    control->header.cmsg_len = CMSG_LEN(sizeof fd);
    control->header.cmsg_level = SOL_SOCKET;
    control->header.cmsg_type = SCM_RIGHTS;
    memcpy(control->space + CMSG_LEN(0), &fd, sizeof fd);
    message->msg_control = control;
    message->msg_controllen = sizeof *control;
}

static ssize_t send_parts(int fd, const struct msghdr *message, uint64_t size)
{
    char packed[PACKED_SIZE], *end = packed;

    if (size > sizeof packed || message->msg_control)
        return sendmsg(fd, message, MSG_NOSIGNAL | MSG_DONTWAIT);
    for (size_t i = 0; i < message->msg_iovlen; i++)
        end = mempcpy(end, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
    return send(fd, packed, size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void retire(sw_connection *conn, uint64_t size)
{
    close_fd(&outgoing_at(conn, 0)->fd);
    conn->sent_size += size;
    while (conn->outgoing.count) {
        uint64_t whole = sizeof(sw_frame) + sw_frame_payload(&outgoing_at(conn, 0)->frame);

        if (conn->sent_size < whole)
            break;
        conn->sent_size -= whole;
        sw_queue_pop(&conn->outgoing);
    }
}

/* Errors that say nothing about the peer. */
static bool is_local_error(int error)
{
    return error == EFAULT || error == ENOMEM || error == EINVAL;
}

sw_status sw_connection_send(sw_connection *conn, bool *moved)
{
    while (conn->fd >= 0 && conn->outgoing.count) {
        struct iovec parts[2 * FRAMES_PER_SEND];
        struct msghdr message = { .msg_iov = parts };
        fd_message control;
        uint64_t size = gather(conn, &message);

        if (outgoing_at(conn, 0)->fd >= 0)
            attach_fd(&message, &control, outgoing_at(conn, 0)->fd);
        ssize_t sent = send_parts(conn->fd, &message, size);
        if (sent < 0) {
            /* ETOOMANYREFS: this user's descriptors in flight will be fewer once peers read. */
            if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS || errno == ETOOMANYREFS)
                return SW_OK;
            if (is_local_error(errno))
                return sw_fail_errno(NULL, "cannot write to a socket");
            refuse(conn);
            return SW_OK;
        }
        *moved = true;
        /* Even with open windows, TCP may hold back several segments to send more at a time. */
        conn->segments_left = (uint64_t)sent > conn->segment_size ? -1 : conn->segments_left - 1;
        conn->bytes_left -= sent;
        retire(conn, (uint64_t)sent);
        if ((uint64_t)sent < size)
            break;
    }
    return SW_OK;
}

static ssize_t read_parts(sw_connection *conn, char *buffer, bool takes_fds)
{
    sw_parser *parser = &conn->parser;
    struct iovec parts[] = { { parser->target, parser->missing }, { buffer, BUFFER_SIZE } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
    fd_message control;

    if (!takes_fds && !parser->missing)
        return recv(conn->fd, buffer, BUFFER_SIZE, MSG_DONTWAIT);
    /* Stop at the end of the frame whose descriptor we hold. Reading further could bring the next
     * descriptor before this one is used. */
    if (conn->passed_fd >= 0 && parser->header_size)
        parts[1].iov_len = sizeof parser->frame - parser->header_size;
    if (takes_fds) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_LEN(sizeof(int));
    }
    ssize_t size = recvmsg(conn->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size > 0 && message.msg_controllen >= CMSG_LEN(sizeof(int))) {
        close_fd(&conn->passed_fd);
        memcpy(&conn->passed_fd, control.space + CMSG_LEN(0), sizeof(int));
    }
    return size;
}

static sw_status land(sw_connection *conn, const sw_frame_handler *handler, bool *moved,
                      bool *ended)
{
    sw_parser *parser = &conn->parser;
    char buffer[BUFFER_SIZE];
    sw_status status = sw_parser_resume(parser, handler);

    if (status)
        return status;
    for (int i = 0; i < READS_PER_CALL; i++) {
        ssize_t size = read_parts(conn, buffer, handler->other != NULL);

        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (size < 0 && is_local_error(errno))
            return sw_fail_errno(NULL, "cannot receive from rank %d",
                                 sw_job_rank_in(handler->sink.identities, parser->peer));
        *moved = true;
        if (size <= 0) {
            *ended = true;
            break;
        }
        size_t direct = sw_min((size_t)size, parser->missing), buffered = (size_t)size - direct;
        status = direct ? sw_parser_skip(parser, handler, direct) : SW_OK;
        if (!status)
            status = sw_parser_feed(parser, handler, buffer, buffered);
        if (status || buffered < BUFFER_SIZE)
            return status;
    }
    return SW_OK;
}

/* Use SO_RCVLOWAT to sleep until much of a large frame has arrived. Waking for each TCP segment
 * would take the core from the program's compute. The mark never exceeds what is missing from the
 * frame, so the last bytes always wake us. */
static void wake_for_whole_frames(sw_connection *conn)
{
    uint64_t missing = conn->parser.missing;
    int wanted = missing <= LOW_WATER_FROM ? 0 : (int)sw_min(missing, HIGHEST_LOW_WATER);

    if (wanted != conn->low_water &&
        !setsockopt(conn->fd, SOL_SOCKET, SO_RCVLOWAT, &wanted, sizeof wanted))
        conn->low_water = wanted;
}

sw_status sw_connection_receive(sw_connection *conn, const sw_frame_handler *handler, bool *moved,
                                bool *ended)
{
    sw_status status = land(conn, handler, moved, ended);

    if (!handler->other)
        wake_for_whole_frames(conn);
    return status;
}
