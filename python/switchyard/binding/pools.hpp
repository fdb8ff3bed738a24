// PyTorch's memory pools. switchyard/pools.py has their logic; this is the allocator, which runs
// without the GIL, and the backend's hold on its pools.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>
#include <memory>

namespace switchyard
{

class Backend;

// For torch._C._cuda_customAllocator. The first gives nullptr if memory is short.
void *allocate_segment(size_t size, int device, void *stream);
void free_segment(void *address, size_t size, int device, void *stream);

class Pools
{
  public:
    // With the GIL: its switchyard.pools.Pools.
    pybind11::object in_python();
    // Register the segments that pools have gained. It takes the GIL only if there may be some.
    void catch_up(Backend &backend);

  private:
    std::shared_ptr<pybind11::object> state_; // under the GIL
    std::atomic<uint64_t> seen_{
        0
    }; // the count of allocations at the latest look; 0 with no state
};

} // namespace switchyard
