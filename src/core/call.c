/* A call's options, the scale of an average, and signatures in words and in traces. */
#include "core/call.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

sw_status sw_options_parse(const sw_call_options *options, sw_options *opts)
{
    sw_call_options ours;
    sw_status status = sw_read_options(&ours, sizeof ours, options, "sw_call_options");

    if (status)
        return status;
    *opts = (sw_options){ ours.request, ours.scalar, ours.flags, ours.stream };
    opts->tiles[SW_INPUT] = ours.send_tiles;
    opts->tiles[SW_OUTPUT] = ours.recv_tiles;
    opts->predicted_ns = ours.predicted_ns;
    if (ours.request)
        *ours.request = NULL;
    if (sw_options_have_tiles(opts) && !ours.request && !(ours.flags & SW_CALL_STREAM))
        return sw_fail(SW_ERR_ARGUMENT, "a call with tiles needs sw_call_options.request");
    if (!(ours.flags & SW_CALL_STREAM) &&
        (ours.stream || ours.flags & (SW_CALL_DEVICE_SCALAR | SW_CALL_COPY_ENGINES)))
        return sw_fail(SW_ERR_ARGUMENT, "%s needs SW_CALL_STREAM",
                       ours.stream                          ? "sw_call_options.stream"
                       : ours.flags & SW_CALL_DEVICE_SCALAR ? "SW_CALL_DEVICE_SCALAR"
                                                            : "SW_CALL_COPY_ENGINES");
    if (ours.flags & ~(uint64_t)(SW_CALL_GROUPED | SW_CALL_CHECK_ONLY | SW_CALL_STREAM |
                                 SW_CALL_DEVICE_SCALAR | SW_CALL_COPY_ENGINES))
        return sw_fail(SW_ERR_ARGUMENT, "sw_call_options.flags has unknown bits: %#" PRIx64,
                       ours.flags);
    return SW_OK;
}

/* Partial sums that travel in a type of little range could overflow though the average cannot.
 * Scaling by a power of two first is exact for all but the smallest values. */
double sw_average_scale(sw_type type, int n, bool single_step)
{
    if (single_step || !(type == SW_F16 || type == SW_F8E4M3 || type == SW_F8E5M2))
        return 1;
    return 1.0 / (double)(UINT64_C(2) << sw_log2((uint64_t)n - 1));
}

static const sw_call_kind *kinds[SW_MAX_KINDS];

void sw_register_call_kind(const sw_call_kind *kind)
{
    kinds[kind->id] = kind;
}

/* NULL for a plain collective, and for an id that nobody has registered. */
static const sw_call_kind *kind_of(const sw_signature_fields *call)
{
    return kinds[call->attributes / SW_ATTRIBUTE_KIND % SW_MAX_KINDS];
}

/* A peer may have sent it, so every value is brought into range. */
sw_signature_fields sw_signature_decode(sw_header signature)
{
    uint64_t word = signature.words[1];
    bool has_root = sw_collective_has_root(sw_signature_collective(signature));
    unsigned shared = (unsigned)(word >> 16 & 0xffff);

    return (sw_signature_fields){ .count = signature.words[0],
                                  .number = sw_signature_number(signature),
                                  .root = has_root ? shared : 0,
                                  .attributes = has_root ? 0 : shared,
                                  .collective = sw_signature_collective(signature),
                                  .type = sw_signature_type(signature),
                                  .op = sw_signature_op(signature),
                                  .uneven = word & 1,
                                  .on_stream = word >> 1 & 1,
                                  .folded = word & SW_SIGNATURE_FOLDED };
}

sw_call_text sw_signature_text(sw_header signature)
{
    sw_signature_fields call = sw_signature_decode(signature);
    const char *name = sw_collective_names[call.collective],
               *where = call.on_stream ? " on a stream" : "";
    char count[48] = "", op[24] = "", root[24] = "";
    sw_call_text result;

    if (kind_of(&call))
        return kind_of(&call)->format(&call);
    if (call.collective == SW_BARRIER || call.folded) {
        snprintf(result.text, sizeof result.text, "call %u, %.14s%s", call.number, name, where);
        return result;
    }
    if (call.uneven && call.collective != SW_ALL_TO_ALL)
        snprintf(count, sizeof count, "counts that hash to %08x", (unsigned)(call.count >> 32));
    else
        snprintf(count, sizeof count, "count %" PRIu64, call.count);
    if (sw_collective_reduces(call.collective))
        snprintf(op, sizeof op, ", %s", sw_op_names[call.op]);
    if (sw_collective_has_root(call.collective))
        snprintf(root, sizeof root, ", root %u", call.root);
    snprintf(result.text, sizeof result.text, "call %u, %.14s%s(%.32s, %.12s%.16s%.12s)%s",
             call.number, name, call.uneven ? "_v" : "", count, sw_type_names[call.type], op, root,
             where);
    return result;
}

void sw_call_trace(const sw_fabric *fabric, sw_header signature, uint64_t start_ns)
{
    sw_trace_add(fabric->trace, SW_TRACK_CALLS, sw_fabric_time(fabric, start_ns),
                 sw_fabric_time(fabric, sw_now_ns()),
                 sw_collective_names[sw_signature_collective(signature)],
                 sw_signature_text(signature).text);
}

static const char *first_difference(sw_signature_fields a, sw_signature_fields b)
{
    const sw_call_kind *kind = kind_of(&a);

    if (a.number != b.number)
        return "the order of calls";
    if (a.on_stream != b.on_stream)
        return "whether the call is on a stream";
    if (a.collective != b.collective || kind != kind_of(&b))
        return "the collective";
    const char *own = kind && kind->difference ? kind->difference(&a, &b) : NULL;
    if (own)
        return own;
    if (a.attributes != b.attributes)
        return "whether there are tiles";
    if (a.uneven != b.uneven)
        return "the collective";
    if (a.type != b.type)
        return "the type";
    if (a.op != b.op)
        return "the operator";
    if (a.root != b.root)
        return "the root";
    return a.uneven && a.collective != SW_ALL_TO_ALL ? "the counts" : "the count";
}

sw_status sw_signature_mismatch(const sw_fabric *fabric, int rank, sw_header signature, int peer,
                                sw_header peers_signature)
{
    return sw_fail(
        SW_ERR_USAGE, "ranks disagree on %s: %s made %s, but %s made %s",
        first_difference(sw_signature_decode(signature), sw_signature_decode(peers_signature)),
        sw_fabric_name(fabric, rank).text, sw_signature_text(signature).text,
        sw_fabric_name(fabric, peer).text, sw_signature_text(peers_signature).text);
}

/* With as few digits as tell it from any other float. */
static sw_call_text float_text(float value)
{
    sw_call_text result;
    int digits = 1;

    do
        snprintf(result.text, sizeof result.text, "%.*g", digits, (double)value);
    while (digits++ < 9 && strtof(result.text, NULL) != value);
    return result;
}

sw_status sw_parameters_mismatch(const sw_fabric *fabric, sw_header signature, sw_parameters ours,
                                 int peer, sw_parameters theirs)
{
    sw_signature_fields call = sw_signature_decode(signature);
    const sw_call_kind *kind = kind_of(&call);
    sw_rank_name own = sw_fabric_name(fabric, fabric->rank), other = sw_fabric_name(fabric, peer);
    bool second = ours.tile_size != theirs.tile_size;
    const char *name = kind ? kind->scalar_names[second] : NULL;

    if (second && call.attributes & SW_ATTRIBUTE_TILES)
        return sw_fail(SW_ERR_USAGE,
                       "ranks disagree on the size of tiles: %s has %" PRIu32
                       " bytes, but %s has %" PRIu32 ", in %s",
                       own.text, ours.tile_size, other.text, theirs.tile_size,
                       sw_signature_text(signature).text);
    return sw_fail(SW_ERR_USAGE, "ranks disagree on %s: %s has %s, but %s has %s, in %s",
                   name ? name : "a parameter", own.text,
                   float_text(second ? ours.second_scalar : ours.scalar).text, other.text,
                   float_text(second ? theirs.second_scalar : theirs.scalar).text,
                   sw_signature_text(signature).text);
}
