/* See budget.h. */
#include "budget.h"

#include "perf/gpusim_counts.h"

/* Around its launches, a call asks for the current context and whether its stream is captured. It
 * waits for the communicator's event, and records it. */
enum { CALLS_AROUND_LAUNCHES = 4 };
enum { PACKET = 32, STRIPE_COUNTS = 16, VIEW_ENTRY = 16, POINTER = 8, FAILED_FLAG = 4 };

void budget_begin(gpu_rank *self)
{
    gpusim_count_id ids[JOB_MAX_RANKS], id = { 0 };

    gpu_sync(self);
    if (self->rank == 0)
        CHECK_CU(gpusim_count_begin(&id, 0, (unsigned)self->size));
    job_all_gather(&id, ids, sizeof id);
    if (self->rank != 0)
        CHECK_CU(gpusim_count_begin(&ids[0], (unsigned)self->rank, (unsigned)self->size));
}

static uint64_t bytes_in(const gpusim_counts *got, int place, int first_width, int end_width)
{
    uint64_t total = 0;

    for (int width = first_width; width < end_width; width++)
        total += got->read[place][width] + got->written[place][width];
    return total;
}

void budget_check(gpu_rank *self, const char *name, budget allowed)
{
    gpusim_counts got;
    bool kept = true;

    CHECK_CU(gpusim_count_end(&got));
    CHECK_OK(sw_comm_error(self->comm));
    CHECK(got.links_only);
    uint64_t local = allowed.local_read + allowed.local_written;
    uint64_t peer = allowed.peer_read + allowed.peer_written;
    const struct {
        const char *what;
        uint64_t count, least, more;
    } lines[] = {
        { "local bytes read by 16", got.read[GPUSIM_LOCAL][GPUSIM_BY_16], allowed.local_read,
          allowed.local_protocol },
        { "local bytes written by 16", got.written[GPUSIM_LOCAL][GPUSIM_BY_16],
          allowed.local_written, allowed.local_protocol },
        { "peer bytes read by 16", got.read[GPUSIM_PEER][GPUSIM_BY_16], allowed.peer_read },
        { "peer bytes written by 16", got.written[GPUSIM_PEER][GPUSIM_BY_16], allowed.peer_written,
          allowed.peer_protocol },
        { "local bytes by 16 or by the driver",
          bytes_in(&got, GPUSIM_LOCAL, GPUSIM_BY_16, GPUSIM_WIDTHS), local,
          allowed.local_protocol },
        { "narrower local bytes", bytes_in(&got, GPUSIM_LOCAL, 0, GPUSIM_BY_16), 0,
          allowed.descriptors },
        { "peer bytes", bytes_in(&got, GPUSIM_PEER, 0, GPUSIM_WIDTHS), peer,
          allowed.peer_protocol },
        { "host bytes", bytes_in(&got, GPUSIM_HOST, 0, GPUSIM_WIDTHS), 0, allowed.host_protocol },
        { "trips", got.trips, allowed.trips },
        { "launches", got.launches, allowed.launches },
        { "driver calls", got.driver_calls, allowed.launches + CALLS_AROUND_LAUNCHES,
          allowed.queries },
    };

    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        if (lines[i].count >= lines[i].least && lines[i].count <= lines[i].least + lines[i].more)
            continue;
        fprintf(stderr, "rank %d, %s: %" PRIu64 " %s; the budget is %" PRIu64 " to %" PRIu64 "\n",
                self->rank, name, lines[i].count, lines[i].what, lines[i].least,
                lines[i].least + lines[i].more);
        kept = false;
    }
    if (!kept)
        FAIL("%s is off its budget", name);
}

sw_window *budget_window(gpu_rank *self, size_t size)
{
    sw_window_options options = { sizeof options, .flags = SW_WINDOW_GPU | SW_WINDOW_MULTICAST };
    sw_window *window;

    CHECK_OK(sw_window_create(self->comm, size, &window, &options));
    return window;
}

budget with_stripes(budget payload, const gpu_rank *self, uint64_t packets, uint64_t barriers,
                    uint64_t readers)
{
    uint64_t peers = (uint64_t)self->size - 1;

    payload.peer_protocol = STRIPES * peers * (packets * PACKET + barriers * FLAG);
    payload.local_protocol =
        STRIPES * (2 * peers * packets * PACKET + (readers + 1) * STRIPE_COUNTS);
    payload.descriptors += (uint64_t)STRIPES * FAILED_FLAG;
    payload.launches = 1;
    return payload;
}

budget with_two_shot(budget payload, const gpu_rank *self, uint64_t packets, uint64_t barriers,
                     uint64_t views)
{
    uint64_t lookups = STRIPES * views * (WARPS + (uint64_t)self->size);

    payload = with_stripes(payload, self, packets, barriers, WARPS);
    payload.local_protocol += lookups * VIEW_ENTRY;
    payload.descriptors += lookups * POINTER;
    return payload;
}
