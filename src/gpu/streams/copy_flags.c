/* See copy_flags.h. */
#include "gpu/streams/copy_flags.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "gpu/memory/pinned.h"
#include "window/stall.h"

#include <stdlib.h>
#include <unistd.h>

/* Beyond every count, and near enough to them for the driver's cyclic comparison. */
#define RELEASED (UINT64_C(1) << 62)
#define LONGEST_HALT_NS (2 * SW_SECOND)
#define LONGEST_NOTICE_NS (100 * SW_MS)

enum { NAP_US = 200 };

/* There is one for each sender and receiver. */
typedef union {
    uint64_t counts[SW_COPY_KINDS][SW_COPY_FLAGS];
    struct {                   /* where the two are one rank */
        uint64_t groups_ended; /* by its streams */
        uint64_t alarm;        /* set once a peer has written SW_COPY_SPOILT for it */
    };
} pair;

typedef struct {
    sw_stall stall;
    uint64_t progress;
} watched_peer;

struct sw_copy_flags {
    sw_gpu *gpu;
    sw_pinned pairs;
    const int *ranks;
    int count, own;
    /* It changes under both the stream lock and the progress lock, and no more after a halt. */
    uint64_t groups_begun;
    bool watching, halted, has_thread;
    atomic_bool closing;
    pthread_t thread;
    watched_peer peers[];
};

uint64_t sw_copy_flags_size(int count)
{
    return sw_round_up((uint64_t)count * (uint64_t)count * sizeof(pair),
                       (uint64_t)sysconf(_SC_PAGESIZE));
}

sw_status sw_copy_flags_open(sw_gpu *gpu, void *memory, const int *ranks, int count, int own,
                             sw_copy_flags **opened)
{
    sw_copy_flags *flags = calloc(1, sizeof *flags + (size_t)count * sizeof(watched_peer));
    sw_status status = flags ? sw_pinned_adopt(&flags->pairs, memory, sw_copy_flags_size(count))
                             : sw_fail_memory("a GPU");

    if (status) {
        free(flags);
        return status;
    }
    flags->gpu = gpu;
    flags->ranks = ranks;
    flags->count = count;
    flags->own = own;
    *opened = flags;
    return SW_OK;
}

void sw_copy_flags_free(sw_copy_flags *flags)
{
    if (!flags)
        return;
    flags->closing = true;
    if (flags->has_thread)
        pthread_join(flags->thread, NULL);
    sw_pinned_release(&flags->pairs);
    free(flags);
}

static pair *pair_of(const sw_copy_flags *flags, int from, int to)
{
    return (pair *)flags->pairs.host + (size_t)from * (size_t)flags->count + to;
}

static CUdeviceptr on_device(const sw_copy_flags *flags, const uint64_t *word)
{
    return sw_gpu_address(flags->pairs.device) +
           (size_t)((const char *)word - (char *)flags->pairs.host);
}

/* By default it follows a fence over all that its stream has done. */
static CUstreamBatchMemOpParams write_of(const sw_copy_flags *flags, const uint64_t *word,
                                         uint64_t count)
{
    return (CUstreamBatchMemOpParams){ .writeValue = { .operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                                       .address = on_device(flags, word),
                                                       .value64 = count } };
}

CUstreamBatchMemOpParams sw_copy_flag_write(const sw_copy_flags *flags, sw_copy_kind kind, int from,
                                            int to, sw_copy_flag flag, uint64_t count)
{
    return write_of(flags, &pair_of(flags, from, to)->counts[kind][flag], count);
}

CUstreamBatchMemOpParams sw_copy_flag_wait(const sw_copy_flags *flags, sw_copy_kind kind, int from,
                                           int to, sw_copy_flag flag, uint64_t count)
{
    return (CUstreamBatchMemOpParams){
        .waitValue = { .operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                       .address = on_device(flags, &pair_of(flags, from, to)->counts[kind][flag]),
                       .value64 = count,
                       .flags = CU_STREAM_WAIT_VALUE_GEQ }
    };
}

void sw_copy_flags_begin(sw_copy_flags *flags)
{
    flags->groups_begun++;
    flags->watching = true;
    flags->gpu->copy_alarm = &pair_of(flags, flags->own, flags->own)->alarm;
}

CUstreamBatchMemOpParams sw_copy_flags_end(const sw_copy_flags *flags)
{
    return write_of(flags, &pair_of(flags, flags->own, flags->own)->groups_ended,
                    flags->groups_begun);
}

static bool all_have_ended(const sw_copy_flags *flags)
{
    return SW_PINNED_LOAD(pair_of(flags, flags->own, flags->own)->groups_ended) ==
           flags->groups_begun;
}

/* What a stream of this rank waits for `peer` in, or NULL. *progress grows as the peer gets on. */
static const char *find_wait(const sw_copy_flags *flags, int peer, uint64_t *progress)
{
    static const char *const names[SW_COPY_KINDS][2] = {
        { "a collective on the copy engines", "a collective on the copy engines" },
        { "a receive on the copy engines", "a send on the copy engines" },
    };
    const char *found = NULL;

    for (int kind = 0; kind < SW_COPY_KINDS; kind++) {
        uint64_t *in = pair_of(flags, peer, flags->own)->counts[kind];
        uint64_t *out = pair_of(flags, flags->own, peer)->counts[kind];
        uint64_t wanted = SW_PINNED_LOAD(in[SW_COPY_WANTED]),
                 offered = SW_PINNED_LOAD(out[SW_COPY_READY]);
        uint64_t ready = SW_PINNED_LOAD(in[SW_COPY_READY]),
                 done = SW_PINNED_LOAD(out[SW_COPY_DONE]);

        *progress += ready + done;
        if (ready < wanted || done < offered)
            found = names[kind][ready >= wanted];
    }
    return found;
}

static bool has_reached_spoilt_copy(const sw_copy_flags *flags, int peer)
{
    for (int kind = 0; kind < SW_COPY_KINDS; kind++) {
        uint64_t *in = pair_of(flags, peer, flags->own)->counts[kind];
        uint64_t spoilt = SW_PINNED_LOAD(in[SW_COPY_SPOILT]);

        if (spoilt && SW_PINNED_LOAD(in[SW_COPY_WANTED]) >= spoilt)
            return true;
    }
    return false;
}

/* Unless it was aborted or revoked, that rank has sent a notice, which names the first cause. */
static sw_status fail_for_spoilt_copy(sw_fabric *fabric, int rank)
{
    for (uint64_t start_ns = sw_now_ns(); sw_now_ns() - start_ns < LONGEST_NOTICE_NS;
         usleep(NAP_US))
        if (sw_fabric_failed(fabric))
            return sw_fabric_error(fabric);
    return sw_fail(SW_ERR_REMOTE,
                   "%s has aborted, revoked or failed in a call on the copy engines, before %s had "
                   "read its data",
                   sw_fabric_name(fabric, rank).text, sw_fabric_name(fabric, fabric->rank).text);
}

static sw_status watch_peer(sw_copy_flags *flags, int peer)
{
    sw_fabric *fabric = flags->gpu->fabric;
    watched_peer *watched = &flags->peers[peer];
    int rank = flags->ranks[peer];
    uint64_t progress = 0;
    const char *what = find_wait(flags, peer, &progress);

    if (has_reached_spoilt_copy(flags, peer))
        return fail_for_spoilt_copy(fabric, rank);
    if (!what || progress != watched->progress)
        sw_stall_end(fabric, &watched->stall, sw_stall_clock(&watched->stall));
    watched->progress = progress;
    if (!what)
        return SW_OK;
    sw_stall_note(fabric, &watched->stall, rank, true);
    return sw_stall_is_suspect(fabric, &watched->stall, rank)
               ? sw_stall_check(fabric, &watched->stall, rank, true, what)
               : SW_OK;
}

sw_status sw_copy_flags_watch(sw_copy_flags *flags)
{
    sw_status status = SW_OK;

    if (!flags->watching)
        return SW_OK;
    /* Once they have ended, this last look ends the stalls. */
    flags->watching = !all_have_ended(flags);
    for (int peer = 0; peer < flags->count && !status; peer++)
        if (peer != flags->own)
            status = watch_peer(flags, peer);
    return status;
}

/* It comes before the waits end, so a peer that has read a reused buffer finds it. */
static void spoil_copies(const sw_copy_flags *flags)
{
    for (int peer = 0; peer < flags->count; peer++)
        for (int kind = 0; kind < SW_COPY_KINDS && peer != flags->own; kind++) {
            uint64_t *out = pair_of(flags, flags->own, peer)->counts[kind];

            SW_PINNED_STORE(out[SW_COPY_SPOILT], SW_PINNED_LOAD(out[SW_COPY_DONE]) + 1);
            SW_PINNED_STORE(pair_of(flags, peer, peer)->alarm, 1);
        }
}

/* Returns whether that has been the last time. A peer's stream may write a lower count again. */
static bool release_waits(const sw_copy_flags *flags)
{
    if (all_have_ended(flags))
        return true;
    for (int peer = 0; peer < flags->count; peer++)
        for (int kind = 0; kind < SW_COPY_KINDS && peer != flags->own; kind++) {
            SW_PINNED_STORE(pair_of(flags, peer, flags->own)->counts[kind][SW_COPY_READY],
                            RELEASED);
            SW_PINNED_STORE(pair_of(flags, flags->own, peer)->counts[kind][SW_COPY_DONE], RELEASED);
        }
    return false;
}

static void *keep_releasing(void *argument)
{
    const sw_copy_flags *flags = argument;

    while (!flags->closing && !release_waits(flags))
        usleep(10 * NAP_US);
    return NULL;
}

void sw_copy_flags_halt(sw_copy_flags *flags)
{
    if (flags->halted)
        return;
    flags->halted = true;
    for (int peer = 0; peer < flags->count; peer++)
        sw_stall_end(flags->gpu->fabric, &flags->peers[peer].stall, 0);
    if (all_have_ended(flags))
        return;
    spoil_copies(flags);
    for (uint64_t start_ns = sw_now_ns(); !release_waits(flags); usleep(NAP_US))
        if (sw_now_ns() - start_ns >= LONGEST_HALT_NS) {
            flags->has_thread =
                !sw_thread_start(&flags->thread, "sw-release", keep_releasing, flags);
            return;
        }
}
