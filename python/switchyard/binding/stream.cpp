// Work in stream order.
#include "stream.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <pybind11/pybind11.h>

namespace switchyard
{
namespace
{

template <class Stream> void *native_handle(const Stream &stream)
{
    if constexpr (requires { stream.native_handle(); }) {
        return stream.native_handle();
    } else { // older releases tell only Python
        using namespace pybind11::literals;
        pybind11::gil_scoped_acquire gil;
        pybind11::object same = pybind11::module_::import("torch.cuda")
                                    .attr("Stream")("stream_id"_a = stream.id(),
                                                    "device_index"_a = int(stream.device_index()),
                                                    "device_type"_a = int(stream.device_type()));

        return PyLong_AsVoidPtr(same.attr("cuda_stream").ptr());
    }
}

// c10 has no device-generic form of the next two. They exist, since a GPU is attached.
bool is_capturing(const c10::Stream &stream)
{
    static const auto ask =
        reinterpret_cast<int (*)(void *, int *)>(sw_gpu_driver_symbol("cuStreamIsCapturing"));
    int status = 0;

    return ask(native_handle(stream), &status) || status;
}

// By default, querying an event invalidates a capture on any other thread.
void allow_queries_beside_captures()
{
    static const auto exchange =
        reinterpret_cast<int (*)(int *)>(sw_gpu_driver_symbol("cuThreadExchangeStreamCaptureMode"));
    int relaxed = 2; // CU_STREAM_CAPTURE_MODE_RELAXED

    exchange(&relaxed);
}

} // namespace

c10::Stream current_stream(c10::Device device)
{
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

void *native_stream(const c10::Stream &stream)
{
    return native_handle(stream);
}

StreamWork::StreamWork(const std::shared_ptr<Communicator> &comm, c10d::OpType type,
                       const char *title, at::TensorList inputs, c10::Stream stream)
    : Work(comm, type, title, inputs), stream_(stream), done_(stream.device_type())
{
}

void *StreamWork::prepare_stream()
{
    c10::Stream current = current_stream(stream_.device());

    if (current != stream_) {
        c10::Event ready(stream_.device_type());

        ready.record(current);
        ready.block(stream_);
    }
    return native_handle(stream_);
}

void StreamWork::launch(c10::ArrayRef<StreamWork *> works)
{
    std::vector<sw_request *> group;

    for (StreamWork *work : works)
        for (sw_request *request : std::exchange(work->requests, {}))
            group.push_back(request);
    if (!group.empty())
        check(sw_wait_all(group.data(), group.size()), works[0]->name);
    for (StreamWork *work : works)
        work->seal();
}

void StreamWork::seal()
{
    c10::impl::VirtualGuardImpl device(stream_.device_type());

    // The caching allocator must not hand these out again before our stream is past the work.
    if (stream_ != current_stream(stream_.device()))
        for (auto &storage : kept)
            if (storage.device() == stream_.device())
                device.recordDataPtrOnStream(storage.data_ptr(), stream_);
    c10::StreamGuard guard(stream_);
    take_finishing_steps();
    kept.clear();
    // A graph's replays have only the group's timeout.
    bool is_timed = timeout.load() > 0ms && !is_capturing(stream_);
    if (is_returned || is_timed)
        done_.record(stream_);
    finish();
    if (auto comm = is_timed ? comm_.lock() : nullptr)
        comm->timeouts.watch(c10::intrusive_ptr<Work>::reclaim_copy(this));
}

void StreamWork::check_communicator()
{
    TORCH_CHECK(c10d::Work::isCompleted(), name, " starts only when its coalescing block ends");
    if (auto comm = comm_.lock())
        check(sw_comm_error(comm->handle), name);
}

// Only the thread of Timeouts calls it.
bool StreamWork::poll()
{
    allow_queries_beside_captures();
    try {
        ended_ = isCompleted();
    } catch (const c10::Error &) { // The program hears of a failed GPU in its own next call.
        ended_ = true;
    }
    return ended_;
}

bool StreamWork::isCompleted()
{
    return c10d::Work::isCompleted() && done_.query();
}

void StreamWork::synchronize()
{
    done_.block(current_stream(stream_.device()));
}

void StreamWork::blockCurrentStream()
{
    synchronize();
}

bool StreamWork::wait(Duration limit)
{
    check_communicator();
    synchronize();
    if (is_limit(limit)) {
        poll_for(*this, name, limit);
        check_communicator();
    }
    return true;
}

// The future is complete at once, and orders the streams of those who use it after ours.
c10::intrusive_ptr<Future> StreamWork::getFuture()
{
    check_communicator();
    auto future = make_future({ stream_.device() });
    c10::StreamGuard guard(stream_);

    future->markCompleted(outputs);
    return future;
}

} // namespace switchyard
