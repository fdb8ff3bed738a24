// What a call returns: work on host tensors, or a bundle of other work.
#pragma once

#include "communicator.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

namespace switchyard
{

using Tensors = std::vector<at::Tensor>;
using Future = c10::ivalue::Future;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// The library's calls that make up one of PyTorch's. A Call fills it in.
class Work : public c10d::Work
{
  public:
    Work(const std::shared_ptr<Communicator> &comm, c10d::OpType type, const char *title,
         at::TensorList inputs);
    Tensors result() override;
    void abort() override;

    const char *const name;
    std::vector<sw_request *> requests;
    std::vector<c10::Storage> kept; // not tensors, which may be given other data meanwhile
    Tensors outputs;
    std::vector<std::function<void()>> finishing_steps; // such as copies out of packed buffers

  protected:
    void take_finishing_steps();
    // When the limit passes it throws, but the work goes on, and may be waited for again.
    void poll_for(Duration limit);

    const std::weak_ptr<Communicator> comm_;
};

class HostWork : public Work
{
  public:
    using Work::Work;

    // The requests have all been started, and are left to the background.
    void leave_running();
    // End it if it has finished, and say so. Neither throws the work's error.
    bool poll();
    void block();

    bool is_message() const;
    bool is_receive() const;

    bool isCompleted() override;
    bool wait(Duration limit) override;
    int sourceRank() const override;
    c10::intrusive_ptr<Future> getFuture() override;

    int source = -1;
    Duration timeout{ 0 };

  private:
    void end(sw_status status, std::unique_lock<std::timed_mutex> &driving);
    void complete(Future &future);

    std::timed_mutex driver_; // held by the one thread that may touch the requests
    std::atomic<bool> ended_{ false };
    std::optional<Communicator::Works::iterator> place_;
    c10::intrusive_ptr<Future> future_; // under mutex_
    bool future_is_late_ = false;       // likewise: end() has looked for a future already
};

// The calls between startCoalescing and endCoalescing.
class Bundle : public c10d::Work
{
  public:
    Bundle(int rank, std::vector<WorkPtr> parts);
    bool isCompleted() override;
    bool wait(Duration limit) override;
    Tensors result() override;
    c10::intrusive_ptr<Future> getFuture() override;

  private:
    const std::vector<WorkPtr> parts_;
};

c10::intrusive_ptr<Future> make_future(std::vector<c10::Device> devices = {});

} // namespace switchyard
