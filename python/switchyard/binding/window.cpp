// PyTorch's one-sided windows. As on its NCCL backend, each put also signals, and each wait takes
// one signal.
#include "call.hpp"

#ifdef C10D_BACKEND_HAS_WINDOW

#include <torch/csrc/utils/pybind.h>

namespace switchyard
{
namespace
{

// Shared with the work that still waits on it.
struct Registration {
    std::weak_ptr<Communicator> comm;
    std::atomic<sw_window *> handle{ nullptr };

    // The result keeps `handle` valid, short of a deregistration.
    std::shared_ptr<Communicator> lock() const
    {
        auto locked = comm.lock();

        TORCH_CHECK_VALUE(handle, "this switchyard window has no registered tensor");
        TORCH_CHECK_WITH(DistBackendError, locked,
                         "this window's process group has been destroyed");
        return locked;
    }
};

// On the host: the arrival of a peer's signal `count`. With a count of 0 it has ended.
class SignalWork : public c10d::Work
{
  public:
    SignalWork(std::shared_ptr<Registration> window, int peer, uint64_t count, Duration limit)
        : window_(std::move(window)), peer_(peer), count_(count), limit_(limit), ended_(!count)
    {
    }

    bool isCompleted() override
    {
        if (ended_)
            return true;
        auto comm = window_->lock();
        uint64_t count;

        check(sw_signal_test(window_->handle, peer_, 0, &count), NAME);
        return ended_ = count >= count_;
    }

    bool wait(Duration limit) override
    {
        WithoutGil unlocked;

        if (is_limit(limit) || is_limit(limit_))
            poll_for(*this, NAME, is_limit(limit) ? limit : limit_);
        else if (auto comm = ended_ ? nullptr : window_->lock())
            check(sw_signal_wait(window_->handle, peer_, 0, count_), NAME);
        return ended_ = true;
    }

    // Ctrl-C leads here.
    void abort() override
    {
        sw_comm_revoke(window_->lock()->handle);
        raise_interruption();
    }

  private:
    static constexpr char NAME[] = "switchyard:wait_signal";
    const std::shared_ptr<Registration> window_;
    const int peer_;
    const uint64_t count_;
    const Duration limit_;
    std::atomic<bool> ended_;
};

class Window : public c10d::Window
{
  public:
    explicit Window(c10::intrusive_ptr<Backend> backend) : backend_(std::move(backend))
    {
    }

    void tensor_register(const at::Tensor &tensor, bool owning) override
    {
        static constexpr char name[] = "switchyard:tensor_register";
        auto comm = backend_->communicator();
        sw_window_options options{};
        sw_window *made;
        WithoutGil unlocked;

        TORCH_CHECK_VALUE(!window_->handle, name, ": the window has a tensor already");
        expect_plain(name, tensor);
        Completer::await_turn();
        if (tensor.is_cuda())
            backend_->side_stream(tensor.device());
        dtypes_.assign(size_t(backend_->getSize()), tensor.scalar_type());
        check(sw_all_gather(comm->handle, &dtypes_[size_t(backend_->getRank())], dtypes_.data(),
                            sizeof(at::ScalarType), SW_U8, nullptr),
              name);
        options.size = sizeof options;
        options.memory = tensor.numel() ? tensor.data_ptr() : nullptr;
        options.signal_count = 1;
        options.flags = tensor.is_cuda() ? SW_WINDOW_GPU : 0;
        check(sw_window_create(comm->handle, tensor.nbytes(), &made, &options), name);
        window_ = std::make_shared<Registration>(comm, made);
        device_ = tensor.device();
        taken_.assign(dtypes_.size(), 0);
        own_ = owning ? tensor : at::Tensor();
        if (owning)
            comm->keep_for_window(made, tensor.storage());
    }

    void tensor_deregister() override
    {
        Completer::await_turn();
        auto comm = window_->lock();
        sw_window *handle = window_->handle.exchange(nullptr);
        WithoutGil unlocked;

        own_.reset();
        check(sw_window_destroy(handle), "switchyard:tensor_deregister");
        comm->keep_for_window(handle, {});
    }

    WorkPtr put(const at::Tensor &tensor, int64_t rank, int64_t offset, bool async,
                const c10d::PutOptions &options) override
    {
        static constexpr char name[] = "switchyard:put";
        auto comm = window_->lock();
        int peer = checked(name, rank);

        expect_plain(name, tensor);
        TORCH_CHECK_VALUE(tensor.device() == device_, name, ": the window is on ", device_,
                          ", but the source is on ", tensor.device());
        TORCH_CHECK_TYPE(tensor.scalar_type() == dtypes_[size_t(peer)], name, ": rank ", peer,
                         " registered ", dtypes_[size_t(peer)], ", but the source is ",
                         tensor.scalar_type());
        TORCH_CHECK_VALUE(offset >= 0 && offset < int64_t(1) << 56, name, ": the offset is ",
                          offset);
        size_t at = size_t(offset) * tensor.itemsize(), size = tensor.nbytes();
        const void *source = tensor.const_data_ptr();
        if (device_.is_cuda())
            return on_stream(name, tensor, async, options.timeout, [&](void *stream) {
                return sw_put_signal_on_stream(window_->handle, peer, at, source, size, 0, stream);
            });
        WithoutGil unlocked;
        check(sw_put_signal(window_->handle, peer, at, source, size, 0), name);
        check(sw_flush(window_->handle), name);
        return ended_work();
    }

    WorkPtr signal(int64_t rank, bool async, const c10d::SignalOptions &options) override
    {
        static constexpr char name[] = "switchyard:signal";
        auto comm = window_->lock();
        int peer = checked(name, rank);

        if (device_.is_cuda())
            return on_stream(name, {}, async, options.timeout, [&](void *stream) {
                return sw_signal_on_stream(window_->handle, peer, 0, stream);
            });
        check(sw_signal(window_->handle, peer, 0), name);
        return ended_work();
    }

    WorkPtr wait_signal(int64_t rank, bool async, const c10d::WaitSignalOptions &options) override
    {
        static constexpr char name[] = "switchyard:wait_signal";
        auto comm = window_->lock();
        int peer = checked(name, rank);

        if (device_.is_cuda())
            return on_stream(name, {}, async, options.timeout, [&](void *stream) {
                return sw_signal_take_on_stream(window_->handle, peer, 0, 1, stream);
            });
        auto work =
            c10::make_intrusive<SignalWork>(window_, peer, ++taken_[size_t(peer)], options.timeout);
        try {
            if (!async)
                work->wait(kNoTimeout);
        } catch (...) { // The caller gets no work to wait for again, so the signal stays untaken.
            taken_[size_t(peer)]--;
            throw;
        }
        return work;
    }

    // Flat, unless it is this rank's own.
    at::Tensor map_remote_tensor(int64_t rank) override
    {
        static constexpr char name[] = "switchyard:map_remote_tensor";
        auto comm = window_->lock();
        int peer = checked(name, rank);
        void *part = sw_window_pointer(window_->handle, peer);

        if (peer == backend_->getRank()) {
            TORCH_CHECK_VALUE(own_.defined(), name, ": the window does not own this rank's tensor");
            return own_;
        }
        TORCH_CHECK_VALUE(part, name, ": this rank cannot map the tensor of rank ", peer,
                          ". It must be on this node or NVLink domain, from switchyard.zeros.");
        py::gil_scoped_acquire gil;
        return py::module_::import("switchyard.window")
            .attr("map_part")(uintptr_t(part), sw_window_size(window_->handle, peer), device_)
            .cast<at::Tensor>()
            .view(dtypes_[size_t(peer)]);
    }

    c10d::WindowAttr get_attr(int64_t rank) override
    {
        auto comm = window_->lock();

        return { sw_window_pointer(window_->handle, checked("switchyard:get_attr", rank))
                     ? c10d::WindowAccessType::UNIFIED
                     : c10d::WindowAccessType::SEPARATE };
    }

  private:
    static void expect_plain(const char *name, const at::Tensor &tensor)
    {
        TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested() &&
                              (tensor.is_cpu() || tensor.is_cuda()) && is_plain(tensor) &&
                              has_memory(tensor),
                          name, " takes a dense, contiguous CPU or CUDA tensor that has memory");
    }

    int checked(const char *name, int64_t rank) const
    {
        TORCH_CHECK_VALUE(rank >= 0 && rank < backend_->getSize(), name, ": ", rank,
                          " is not a rank from 0 to ", backend_->getSize() - 1);
        return int(rank);
    }

    WorkPtr ended_work() const
    {
        return c10::make_intrusive<SignalWork>(window_, 0, 0, kNoTimeout);
    }

    template <class Enqueue>
    WorkPtr on_stream(const char *name, at::TensorList sources, bool async, Duration timeout,
                      Enqueue enqueue)
    {
        c10::DeviceGuard guard(device_);
        auto work = c10::make_intrusive<StreamWork>(
            window_->lock(), c10d::OpType::UNKNOWN, name, sources,
            async ? backend_->side_stream(device_) : current_stream(device_));

        for (auto &source : sources)
            work->kept.push_back(source.storage());
        work->timeout = is_limit(timeout) ? bounded(timeout) : 0ms;
        check(enqueue(work->prepare_stream()), name);
        StreamWork::launch(work.get());
        return work;
    }

    const c10::intrusive_ptr<Backend> backend_;
    std::shared_ptr<Registration> window_ = std::make_shared<Registration>();
    c10::Device device_ = at::kCPU;
    at::Tensor own_;
    std::vector<at::ScalarType> dtypes_; // by rank, as is the next
    std::vector<uint64_t> taken_;        // on the host: the signals that waits have asked for
};

} // namespace

bool Backend::supportsWindow() const
{
    return true;
}

c10::intrusive_ptr<c10d::Window> Backend::new_window(const std::optional<at::Tensor> &tensor)
{
    auto window = c10::make_intrusive<Window>(c10::intrusive_ptr<Backend>::reclaim_copy(this));

    if (tensor)
        window->tensor_register(*tensor, true);
    return window;
}

} // namespace switchyard

#endif
