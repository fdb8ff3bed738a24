/* The executor's kernels. */
#include "gpu/kernels/run_messages.cuh"
#include "gpu/kernels/run_plan.cuh"

SW_KERNEL(SW_GPU_THREADS) sw_plan_kernel(const __grid_constant__ sw_gpu_plan_call call)
{
    sw_run_plan(call, sw_no_hooks());
}

SW_KERNEL(SW_GPU_THREADS) sw_message_kernel(const __grid_constant__ sw_gpu_message_call call)
{
    sw_run_messages(call);
}

SW_KERNEL(SW_GPU_THREADS) sw_fragment_kernel(const __grid_constant__ sw_gpu_fragment fragment)
{
    for (unsigned i = sw_thread_index(); i < fragment.count; i += sw_thread_count())
        fragment.to[i] = fragment.words[i];
}

/* Store in each end the addresses that it needs, so that a poll does not have to chase them. */
SW_KERNEL(SW_GPU_THREADS) sw_ends_kernel(const sw_gpu_channels channels)
{
    const sw_device_window *window = channels.window;
    unsigned count = SW_GPU_END(window->size, 0, 0) * channels.stripes;

    for (unsigned i = sw_thread_index(); i < count; i += sw_thread_count()) {
        unsigned number = i / channels.stripes, stripe = i % channels.stripes;
        int peer = SW_GPU_PEER_OF(number);
        const sw_device_peer &other = window->peers[peer];
        sw_gpu_end &end = channels.ends[i];

        if (peer == channels.rank)
            continue;
        end.watched = other.arrived + sw_signal_of(channels, number ^ 1, stripe);
        end.raised =
            other.signals ? other.signals + sw_signal_of(channels, number, stripe) : nullptr;
        char *own = other.signals && other.flags & SW_DEVICE_SHARES_HOST
                        ? window->host_stagings[channels.rank]
                        : window->data;
        end.slots = own + sw_slots_offset(channels, peer, channels.rank, number, stripe);
        if (number % 2 == SW_GPU_SENDING)
            end.slots = other.signals ? other.data + sw_slots_offset(channels, channels.rank, peer,
                                                                     number, stripe)
                                      : end.slots + channels.send_copy_shift;
    }
}
