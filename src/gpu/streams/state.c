/* What a communicator keeps for stream calls, and the words for what its kernels report. */
#include "gpu/streams/streams.h"

#include "gpu/driver/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The call's number is the high half of `detail`. */
static void name_call(const sw_streams *streams, uint64_t detail, char *text, size_t size)
{
    uint32_t number = (uint32_t)(detail >> 32);
    sw_header known = streams->signatures[number % SW_STREAM_SIGNATURES];

    if (sw_signature_number(known) == number)
        snprintf(text, size, "%s", sw_signature_text(known).text);
    else
        snprintf(text, size, "call %" PRIu32 ", replayed from a graph", number);
}

static bool name_wait(sw_gpu_client *client, uint32_t kind, uint64_t detail, char *text,
                      size_t size)
{
    if (kind == SW_GPU_WAIT_CALL || kind == SW_DEVICE_TILE_MARK)
        name_call((sw_streams *)client, detail, text, size);
    else if (kind == SW_GPU_WAIT_SEND || kind == SW_GPU_WAIT_RECV)
        snprintf(text, size, "a %s of %" PRIu64 " bytes on a stream",
                 kind == SW_GPU_WAIT_SEND ? "send" : "receive", detail);
    else
        return false;
    return true;
}

static sw_status explain(sw_gpu_client *client, const sw_device_fault *fault)
{
    const sw_fabric *fabric = &((sw_streams *)client)->group->fabric;
    const uint64_t *words = fault->details;
    sw_header ours = { { words[0], words[1] } }, theirs = { { words[3], words[4] } };

    if (fault->kind == SW_GPU_CALLS_DIFFER && sw_header_equal(ours, theirs))
        return sw_parameters_mismatch(fabric, ours, (sw_parameters){ .word = words[2] },
                                      fault->peer, (sw_parameters){ .word = words[5] });
    if (fault->kind == SW_GPU_CALLS_DIFFER)
        return sw_signature_mismatch(fabric, fabric->rank, ours, fault->peer, theirs);
    if (fault->kind == SW_GPU_SLOTS_UNMAPPED)
        return sw_fail(SW_ERR_USAGE,
                       "%s replayed a graph with a large collective while the communicator was "
                       "suspended; resume it first",
                       sw_fabric_name(fabric, fabric->rank).text);
    if (fault->kind != SW_GPU_MESSAGES_DIFFER)
        return SW_OK;
    return sw_fail(SW_ERR_USAGE,
                   "ranks disagree on a message's %s: %s sent %" PRIu64 " bytes with tag %" PRIu64
                   " on a stream, but %s expected %" PRIu64 " bytes with tag %" PRIu64,
                   words[0] != words[3] ? "size" : "tag", sw_fabric_name(fabric, fault->peer).text,
                   words[3], words[4], sw_fabric_name(fabric, fabric->rank).text, words[0],
                   words[1]);
}

static void close_streams(sw_gpu_client *client)
{
    sw_streams *streams = (sw_streams *)client;

    streams->gpu->streams = NULL;
    sw_gpu_slots_free(&streams->slots);
    sw_gpu_executor_free(&streams->executor);
    sw_launcher_free(streams->gpu->launcher);
    streams->gpu->launcher = NULL;
    pthread_mutex_destroy(&streams->lock);
    free(streams);
}

static sw_status make_streams(sw_rank_group *group, unsigned max_blocks)
{
    sw_streams *streams = calloc(1, sizeof *streams);

    if (!streams)
        return sw_fail_memory("stream calls");
    streams->client = (sw_gpu_client){ close_streams, name_wait, explain };
    streams->group = group;
    streams->gpu = group->gpu;
    pthread_mutex_init(&streams->lock, NULL);
    group->gpu->streams = streams;
    sw_gpu_add_client(group->gpu, &streams->client);
    return sw_launcher_create(&streams->gpu->launcher, &streams->gpu->replays, max_blocks,
                              group->settings.graph_mixing);
}

sw_status sw_streams_open(sw_rank_group *group)
{
    const sw_gpu_properties *gpus = group->gpu->properties;
    int driver_version = 0;

    sw_cu.DriverGetVersion(&driver_version);
    sw_gpu_limits least = sw_gpu_limits_of(&group->settings, &group->topology,
                                           &gpus[group->fabric.rank], driver_version);
    sw_status status = sw_group_minimum(group, &least, sizeof least);
    if (status)
        return status;
    sw_gpu_machine machine = sw_gpu_machine_of(&group->settings, &group->topology, gpus, &least);
    if ((status = sw_group_agree(group, make_streams(group, (unsigned)least.blocks))))
        return status;
    sw_streams *streams = group->gpu->streams;
    if ((status =
             sw_gpu_slots_open(&streams->slots, group, &machine, &least, &streams->executor)) ||
        !least.cpu_reduce)
        return status;
    return sw_group_agree(group, sw_cpu_reducer_open(streams));
}

sw_status sw_streams_finish(sw_rank_group *group, const char *name)
{
    sw_gpu_hold hold;
    sw_status status = sw_streams_launch_group(group, NULL);

    if (status || (status = sw_hold_gpu(group, name, &hold)))
        return status;
    if (!(status = sw_gpu_drain(&hold, name, sw_gpu_needs_idle_context(group->gpu))))
        status = sw_cpu_reducer_flush(group->gpu->streams->reducer, name);
    sw_release_gpu(&hold);
    return status;
}
