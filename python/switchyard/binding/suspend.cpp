// Freeing a group's large GPU slots while it is idle, and counting its GPU memory.
#include "backend.hpp"

#if SW_TORCH_SINCE(12)
namespace switchyard
{

void Backend::suspend()
{
    check(sw_comm_suspend(communicator()->handle), "suspend");
}

void Backend::resume()
{
    check(sw_comm_resume(communicator()->handle), "resume");
}

// The keys are those of PyTorch's NCCL backend.
std::unordered_map<std::string, uint64_t> Backend::getMemoryStats()
{
    sw_comm_stats stats{};

    stats.size = sizeof stats;
    check(sw_comm_get_stats(communicator()->handle, &stats), "memory_stats");
    return { { "suspend", stats.suspendable_size },
             { "suspended", stats.suspended },
             { "persist", stats.gpu_size - stats.suspendable_size },
             { "total", stats.gpu_size } };
}

} // namespace switchyard
#endif
