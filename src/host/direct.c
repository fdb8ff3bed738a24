/* The hottest case, written out: a one-shot all-reduce of one chunk within a node. It takes the
 * plan's own steps in the plan's order, so at anything unusual it leaves the rest to the executor.
 */
#include "host/executor.h"

static __attribute__((noinline)) sw_status resume(sw_executor *executor, const sw_call *call,
                                                  int step, bool spin)
{
    executor->signature = sw_sequence_latest(executor->sequence);
    sw_status status = sw_executor_prepare(executor, call);

    executor->positions[0].step = step;
    return status ? status : sw_executor_advance(executor, spin);
}

/* The plan is `peers` puts, as many waits, one reduction, and as many releases. */
static inline __attribute__((always_inline)) sw_status
all_reduce(sw_executor *executor, const sw_call *call, const sw_plan *plan, int peers, bool spin)
{
    /* The signature's other fields are zero in such a call, and need not be loaded. */
    const sw_call plain = { SW_ALL_REDUCE, call->type, call->op, .count = call->count };
    /* Without `spin` the ranks share cores, and would wait long for a zero-copy send to end. */
    sw_message message = { sw_sequence_sign(executor->sequence, &plain), call->buffers[SW_INPUT],
                           call->size, .zcopy = !call->in_place && spin };
    const sw_step *steps = plan->steps;
    bool sampled = false;
    sw_status status = SW_OK;
    int sent = 0;

    while (sent < peers && !(status = sw_channel_send(
                                 sw_executor_channel(executor, steps[sent].peer, 0), &message)))
        sent++;
    sw_sequence_log(executor->sequence, message.header);
    if (SW_UNLIKELY(status))
        return status == SW_BLOCKED ? resume(executor, call, sent, spin) : status;

    /* What is done here is hidden behind the messages' flight. */
    sw_reduction reduction = { call->buffers[SW_OUTPUT], executor->sources, peers + 1,
                               call->count };
    sw_reduce_fn kernel = executor->kernels[call->type][call->op];
    bool usual_mode = sw_fp_is_standard(sw_fp_read());

    executor->sources[plan->rank] = message.data;
    for (int i = peers; i < 2 * peers; i++) {
        sw_channel *channel = sw_executor_channel(executor, steps[i].peer, 0);
        const sw_descriptor *desc =
            sw_channel_await(channel, message.size, spin ? SW_SPINS : 0, i == peers);

        if (SW_UNLIKELY(!desc || !sw_header_equal(desc->header, message.header) ||
                        sw_channel_hold(channel, desc) || channel->held.size != message.size ||
                        !channel->held.data))
            return resume(executor, call, i, false);
        executor->sources[steps[i].peer] = channel->held.data;
        sampled |= channel->held.sender_ticks != 0;
    }
    if (SW_UNLIKELY(sampled || !usual_mode))
        return resume(executor, call, 2 * peers, spin);
    kernel(&reduction);
    for (int i = peers; i < 2 * peers; i++)
        if (SW_UNLIKELY(status =
                            sw_channel_release(sw_executor_channel(executor, steps[i].peer, 0))))
            return status;
    if (SW_UNLIKELY(executor->staging->unsettled))
        return resume(executor, call, plan->step_count, spin);
    sw_sequence_finish(executor->sequence);
    return SW_OK;
}

sw_status sw_executor_run(sw_executor *executor, const sw_call *call, bool spin)
{
    const sw_schedule *entry = sw_schedule_entry(executor, call, call->size);

    if (call->collective != SW_ALL_REDUCE || !entry->direct || entry->size != call->size ||
        call->attributes || call->op == SW_AVG || call->op == SW_PREMUL_SUM) {
        sw_status status = sw_executor_start(executor, call);

        return status ? status : sw_executor_advance(executor, spin);
    }
    if (entry->plan->size == 2)
        return all_reduce(executor, call, entry->plan, 1, spin);
    return all_reduce(executor, call, entry->plan, entry->plan->size - 1, spin);
}
