// The c10d backend. Where PyTorch has renamed a method, it still calls the older name.
#pragma once

#include "pools.hpp"
#include "stream.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/version.h>

#define SW_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace switchyard
{

// A type of our own, since split_group copies a backend's options, which Python cannot do for the
// base class.
struct BackendOptions : c10d::Backend::Options {
    explicit BackendOptions(Duration limit) : Options("switchyard", limit)
    {
    }
};

class Backend : public c10d::Backend
{
  public:
    using Pointer = c10::intrusive_ptr<c10d::Backend>;
    using Lists = std::vector<Tensors>;
    using Splits = std::vector<int64_t>;

    // Tags from here up are the binding's own.
    static constexpr int ALL_TO_ALL_TAG = INT_MAX - 1, BARRIER_TAG = INT_MAX;

    Backend(std::shared_ptr<Communicator> comm, Duration timeout);

    // collectives.cpp
    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
    WorkPtr allgather(Lists &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &options) override;
    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &options) override;
    WorkPtr allgather_coalesced(Lists &outputs, Tensors &inputs,
                                const c10d::AllgatherOptions &options) override;
    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &options) override;
    WorkPtr gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override;
#if SW_TORCH_SINCE(14)
    WorkPtr gather_single(at::Tensor &output, at::Tensor &input,
                          const c10d::GatherOptions &options) override;
#endif
    WorkPtr scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override;
    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, Splits &output_splits,
                          Splits &input_splits, const c10d::AllToAllOptions &options) override;
    WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                     const c10d::AllToAllOptions &options) override;
    WorkPtr barrier(const c10d::BarrierOptions &options) override;

    // reductions.cpp
    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &options) override;
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
    WorkPtr reduce_scatter(Tensors &outputs, Lists &inputs,
                           const c10d::ReduceScatterOptions &options) override;
    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &options) override;
    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) override;

    // messages.cpp
    WorkPtr send(Tensors &tensors, int peer, int tag) override;
    WorkPtr recv(Tensors &tensors, int peer, int tag) override;
    WorkPtr recvAnysource(Tensors &tensors, int tag) override;
    void monitoredBarrier(const c10d::BarrierOptions &options, bool wait_for_all) override;

#if SW_TORCH_SINCE(12)
    // suspend.cpp
    void suspend() override;
    void resume() override;
    std::unordered_map<std::string, uint64_t> getMemoryStats() override;
#endif

#ifdef C10D_BACKEND_HAS_WINDOW
    // window.cpp
    bool supportsWindow() const override;
    c10::intrusive_ptr<c10d::Window> new_window(const std::optional<at::Tensor> &tensor) override;
#endif

    // backend.cpp
    const std::string getBackendName() const override;
    c10::intrusive_ptr<Options> getBackendOptions() override;
    void setTimeout(Duration timeout) override;
    c10d::ErrorType getError() override;
    void setSequenceNumberForGroup() override;
    uint64_t getSequenceNumberForGroup() override;
    bool supportsCoalescing() const override;
    void startCoalescing() override;
    WorkPtr endCoalescing() override;
    void eagerConnectSingleDevice(at::Device device) override;
    bool supportsSplitting() const override;
    Pointer split(const c10::intrusive_ptr<c10d::Store> &store, const std::vector<int> &ranks,
                  const c10::intrusive_ptr<Options> &options) override;
#if SW_TORCH_SINCE(10)
    bool supportsShrinking() const override;
    Pointer shrink(const std::vector<int64_t> &excluded, int flags,
                   const c10::intrusive_ptr<Options> &options) override;
#endif
    void waitForPendingWorks() override;
    void abort() override;
    void shutdown() override;

    // pools.cpp
    bool supportsTensorAlloc(c10::DeviceIndex device) override;
    at::Tensor allocateTensor(long size, at::TensorOptions options) override;
    Pools pools;

    // Throws once the group has been destroyed.
    std::shared_ptr<Communicator> communicator();
    // The stream for asynchronous calls. The first use is collective, and ties the group to a GPU.
    c10::Stream side_stream(c10::Device device);
    bool is_coalescing() const;
    void add_to_bundle(const c10::intrusive_ptr<Work> &work);
    void count_call();

  private:
    Pointer make_child(std::shared_ptr<Communicator> comm, Duration timeout);
    std::optional<c10::Stream> attached_stream();

    const c10::intrusive_ptr<Options> options_;
    std::atomic<Duration> timeout_; // what options_ must hold
    std::mutex mutex_;
    std::shared_ptr<Communicator> comm_;
    const std::weak_ptr<Communicator> revocable_{ comm_ }; // also while shutdown() waits
    std::optional<c10::Stream> side_stream_;
    std::optional<std::vector<WorkPtr>> bundle_; // like PyTorch's own state for it, not locked
    std::atomic<uint64_t> call_count_{ 0 };
};

} // namespace switchyard
