/* Copies, memsets, and a stream's writes of words and waits for them. */
#include "count.h"
#include "gpusim/races/races.h"
#include "stream.h"

/* The bytes at `address`, and in `size` how many of those asked for lie together there. Memory that
 * the driver does not know is the host's. NULL where no copy may go. */
static char *locate(CUdeviceptr address, size_t *size)
{
    const region *place = region_at(address);

    if (!place || !region_is_on_device(place))
        return (char *)address;
    if (region_is_multicast(place) || (place->kind == MAPPED && !place->allowed))
        return NULL;
    if (*size > place->base + place->size - address)
        *size = place->base + place->size - address;
    return place->bytes + (address - place->base);
}

/* Only mappings may be crossed from one to the next. */
static bool is_known(CUdeviceptr address, size_t size)
{
    for (CUdeviceptr at = address; at - address < size;) {
        const region *place = region_at(at);
        size_t one = 1;

        if (!place || !locate(at, &one) || (at != address && place->kind != MAPPED))
            return false;
        at = place->base + place->size;
    }
    return true;
}

/* Memory may have been freed since the call. */
static bool still_there(operation *op, CUdeviceptr address, size_t size)
{
    if (is_known(address, size))
        return true;
    say("a copy, memset or stream operation found its memory at %#llx gone", address);
    context_fail(op->context, CUDA_ERROR_ILLEGAL_ADDRESS);
    return false;
}

/* Words move whole, since a kernel or a peer may be polling one. */
static void move(char *to, const char *from, size_t size)
{
    if (size == 8 && ((uintptr_t)to | (uintptr_t)from) % 8 == 0)
        __atomic_store_n((uint64_t *)to, __atomic_load_n((const uint64_t *)from, __ATOMIC_ACQUIRE),
                         __ATOMIC_RELEASE);
    else
        memmove(to, from, size);
}

static progress run_copy(operation *op)
{
    CUdeviceptr to = op->work.copy.to,
                from = op->work.data ? (uintptr_t)op->work.data : op->work.copy.from;
    size_t size = op->work.copy.size, piece;

    if ((op->work.copy.to_known && !still_there(op, to, size)) ||
        (op->work.copy.from_known && !still_there(op, from, size)))
        return FINISHED;
    for (size_t at = 0; at < size; at += piece) {
        piece = size - at;
        char *target = locate(to + at, &piece), *source = locate(from + at, &piece);

        counts_copy(op, from + at, piece, false);
        counts_copy(op, to + at, piece, true);
        if (op->work.copy.from_known)
            races_copy(op, from + at, piece, false);
        if (op->work.copy.to_known)
            races_copy(op, to + at, piece, true);
        move(target, source, piece);
    }
    return FINISHED;
}

enum { TO_DEVICE = 1, FROM_DEVICE = 2, BLOCKING = 4 };

static bool is_on_device(CUdeviceptr address)
{
    const region *place = region_at(address);

    return place && region_is_on_device(place);
}

/* As in CUDA: pageable memory is read or written before the call returns, and a copy between
 * devices never blocks. */
static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream, unsigned how)
{
    ENTER_STREAM(stream);
    work what = { run_copy, CU_GRAPH_NODE_TYPE_MEMCPY,
                  .copy = { to, from, size, region_at(to), region_at(from) } };

    if (!size)
        return CUDA_SUCCESS;
    REQUIRE(to && (what.copy.to_known ? is_known(to, size) : !(how & TO_DEVICE)), INVALID_VALUE);
    REQUIRE(from && (what.copy.from_known ? is_known(from, size) : !(how & FROM_DEVICE)),
            INVALID_VALUE);
    bool blocks =
        !stream->capture &&
        (!what.copy.to_known || (how & BLOCKING && !(is_on_device(to) && is_on_device(from))));

    if (!what.copy.from_known && !blocks && !stream->capture)
        what.data = duplicate((const void *)from, size);
    TRY(stream_add(stream, what));
    return blocks ? stream_wait(stream) : CUDA_SUCCESS;
}

#define COPIES(name, async_name, To, From, how)                                        \
    CUresult name(To to, From from, size_t size)                                       \
    {                                                                                  \
        return copy((CUdeviceptr)to, (CUdeviceptr)from, size, NULL, (how) | BLOCKING); \
    }                                                                                  \
    CUresult async_name(To to, From from, size_t size, CUstream stream)                \
    {                                                                                  \
        return copy((CUdeviceptr)to, (CUdeviceptr)from, size, stream, how);            \
    }
COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, 0)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, TO_DEVICE)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, FROM_DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, TO_DEVICE | FROM_DEVICE)

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream)
{
    return cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t size)
{
    return cuMemcpyDtoD_v2(to, from, size);
}

static uint64_t read_word(const char *bytes, size_t width)
{
    return width == 8 ? __atomic_load_n((const uint64_t *)bytes, __ATOMIC_ACQUIRE)
                      : __atomic_load_n((const uint32_t *)bytes, __ATOMIC_ACQUIRE);
}

static progress run_fill(operation *op)
{
    size_t width = op->work.word.width, size = width * op->work.word.count, piece;

    if (!still_there(op, op->work.word.address, size))
        return FINISHED;
    for (size_t at = 0; at < size; at += piece) {
        piece = size - at;
        char *bytes = locate(op->work.word.address + at, &piece);

        counts_copy(op, op->work.word.address + at, piece, true);
        if (op->work.type == CU_GRAPH_NODE_TYPE_MEMSET)
            races_copy(op, op->work.word.address + at, piece, true);
        else
            races_stream_word(op, true, read_word(bytes, width));
        move(bytes, (const char *)&op->work.word.value, width);
        for (size_t done = width; done < piece; done *= 2)
            memcpy(bytes + done, bytes, done < piece - done ? done : piece - done);
    }
    return FINISHED;
}

static progress run_wait(operation *op)
{
    size_t width = op->work.word.width;

    if (!still_there(op, op->work.word.address, width))
        return FINISHED;
    const char *bytes = locate(op->work.word.address, &width);
    unsigned unused_bits = 64 - 8 * (unsigned)width;
    uint64_t seen = read_word(bytes, width);
    uint64_t value = op->work.word.value;
    const bool holds[] = {
        [CU_STREAM_WAIT_VALUE_GEQ] = (int64_t)((seen - value) << unused_bits) >= 0,
        [CU_STREAM_WAIT_VALUE_EQ] = seen == value,
        [CU_STREAM_WAIT_VALUE_AND] = seen & value,
        [CU_STREAM_WAIT_VALUE_NOR] = ~(seen | value) << unused_bits != 0,
    };

    if (!holds[op->work.word.flags % 4])
        return IDLE;
    races_stream_word(op, false, seen);
    return FINISHED;
}

static CUresult add_known_words(CUstream stream, work what)
{
    CUdeviceptr address = what.word.address;

    REQUIRE(address % what.word.width == 0 && is_known(address, what.word.width * what.word.count),
            INVALID_VALUE);
    return stream_add(stream, what);
}

static CUresult add_words(CUstream stream, work what, bool blocking)
{
    ENTER_STREAM(stream);
    TRY(add_known_words(stream, what));
    /* Even cuMemset returns early, unless the memory is the host's. */
    return blocking && !is_on_device(what.word.address) ? stream_wait(stream) : CUDA_SUCCESS;
}

#define FILL \
    ((work){ run_fill, CU_GRAPH_NODE_TYPE_MEMSET, .word = { address, value, sizeof value, count } })
#define MEMSETS(bits, type)                                                        \
    CUresult cuMemsetD##bits##_v2(CUdeviceptr address, type value, size_t count)   \
    {                                                                              \
        return add_words(NULL, FILL, true);                                        \
    }                                                                              \
    CUresult cuMemsetD##bits##Async(CUdeviceptr address, type value, size_t count, \
                                    CUstream stream)                               \
    {                                                                              \
        return add_words(stream, FILL, false);                                     \
    }
MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned)

static work word_work(progress (*step)(operation *op), CUdeviceptr address, uint64_t value,
                      size_t width, unsigned flags)
{
    return (work){ step, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
                   .word = { address, value, width, 1, flags } };
}

#define WORD_OPERATION(name, type, step)                                                       \
    CUresult name(CUstream stream, CUdeviceptr address, type value, unsigned flags)            \
    {                                                                                          \
        return add_words(stream, word_work(step, address, value, sizeof value, flags), false); \
    }
WORD_OPERATION(cuStreamWriteValue32_v2, cuuint32_t, run_fill)
WORD_OPERATION(cuStreamWriteValue64_v2, cuuint64_t, run_fill)
WORD_OPERATION(cuStreamWaitValue32_v2, cuuint32_t, run_wait)
WORD_OPERATION(cuStreamWaitValue64_v2, cuuint64_t, run_wait)

static CUresult add_one_of_batch(CUstream stream, const CUstreamBatchMemOpParams *one)
{
    const struct CUstreamMemOpWaitValueParams_st *wait = &one->waitValue;
    const struct CUstreamMemOpWriteValueParams_st *write = &one->writeValue;

    switch (one->operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
        return add_known_words(stream,
                               word_work(run_wait, wait->address, wait->value, 4, wait->flags));
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
        return add_known_words(stream,
                               word_work(run_wait, wait->address, wait->value64, 8, wait->flags));
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
        return add_known_words(stream,
                               word_work(run_fill, write->address, write->value, 4, write->flags));
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
        return add_known_words(
            stream, word_work(run_fill, write->address, write->value64, 8, write->flags));
    case CU_STREAM_MEM_OP_BARRIER:
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned count, CUstreamBatchMemOpParams *batch,
                               unsigned flags)
{
    ENTER_STREAM(stream);
    REQUIRE(batch && count <= 256 && flags == 0, INVALID_VALUE);
    for (unsigned i = 0; i < count; i++)
        TRY(add_one_of_batch(stream, &batch[i]));
    return CUDA_SUCCESS;
}
