// All that is particular to CUDA tensors. It uses c10's device-generic streams and events, so it
// compiles against a build of PyTorch that has no CUDA.
#pragma once

#include "work.hpp"

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

namespace switchyard
{

c10::Stream current_stream(c10::Device device);
// Its CUstream.
void *native_stream(const c10::Stream &stream);

class StreamWork : public Work
{
  public:
    StreamWork(const std::shared_ptr<Communicator> &comm, c10d::OpType type, const char *title,
               at::TensorList inputs, c10::Stream stream);

    // The CUstream for the next call, which now follows what is on the current stream.
    void *prepare_stream();
    // Put these works' grouped calls on their streams, as one group, and then their last steps.
    static void launch(c10::ArrayRef<StreamWork *> works);

    bool poll() override;
    bool isCompleted() override;
    // With a limit, it also holds the calling thread until the GPU has done the work.
    bool wait(Duration limit) override;
    void synchronize() override;
    void blockCurrentStream() override;
    c10::intrusive_ptr<Future> getFuture() override;

    bool is_returned = true; // if not, it needs no event

  private:
    void seal();
    void check_communicator();

    const c10::Stream stream_;
    c10::Event done_;
};

} // namespace switchyard
