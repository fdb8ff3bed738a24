// The backend's life: its options, its GPU, coalescing, its children and its end.
#include "backend.hpp"

#include "interrupt.hpp"

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/utils/pybind.h>

namespace switchyard
{
namespace
{

template <class Result, class... Arguments>
Result call_python(const char *function, const Arguments &...arguments)
{
    py::gil_scoped_acquire gil;

    return py::module_::import("switchyard.backend")
        .attr(function)(arguments...)
        .template cast<Result>();
}

template <class Options> std::string name_in(const Options &options)
{
    if constexpr (requires { options.group_desc; }) {
        if (!options.group_desc.empty())
            return options.group_desc;
    }
    return options.group_name;
}

} // namespace

Backend::Backend(std::shared_ptr<Communicator> comm, Duration timeout)
    : c10d::Backend(sw_comm_rank(comm->handle), sw_comm_size(comm->handle)),
      options_(c10::make_intrusive<BackendOptions>(timeout)), timeout_(timeout),
      comm_(std::move(comm))
{
    options_->global_ranks_in_group.assign(comm_->job_ranks.begin(), comm_->job_ranks.end());
    init();
}

std::shared_ptr<Communicator> Backend::communicator()
{
    std::lock_guard lock(mutex_);

    TORCH_CHECK_WITH(DistBackendError, comm_, "this switchyard process group has been destroyed");
    return comm_;
}

const std::string Backend::getBackendName() const
{
    return options_->backend;
}

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions()
{
    return options_;
}

void Backend::setTimeout(Duration timeout)
{
    communicator()->timeouts.set_of_group(bounded(timeout));
    options_->timeout = timeout_ = bounded(timeout);
}

c10d::ErrorType Backend::getError()
{
    switch (sw_comm_error(communicator()->handle)) {
    case SW_OK:
        return c10d::ErrorType::SUCCESS;
    case SW_ERR_TIMEOUT:
        return c10d::ErrorType::TIMEOUT;
    case SW_ERR_REMOTE:
        return c10d::ErrorType::REMOTE_ERROR;
    default:
        return c10d::ErrorType::COMM_ERROR;
    }
}

// Every rank counts from 0, so there is nothing to agree on.
void Backend::setSequenceNumberForGroup()
{
}

uint64_t Backend::getSequenceNumberForGroup()
{
    return call_count_;
}

void Backend::count_call()
{
    call_count_++;
}

std::optional<c10::Stream> Backend::attached_stream()
{
    std::lock_guard lock(mutex_);

    return side_stream_;
}

c10::Stream Backend::side_stream(c10::Device device)
{
    auto stream = attached_stream();

    if (!stream) {
        auto comm = communicator();
        auto id = call_python<c10::StreamId>("attach_gpu", uintptr_t(comm->handle), device);

        stream = c10::Stream(c10::Stream::UNSAFE, device, id);
        std::lock_guard lock(mutex_);
        side_stream_ = stream;
    }
    TORCH_CHECK_VALUE(stream->device() == device, "this switchyard process group works on ",
                      stream->device(), ", not on ", device);
    pools.catch_up(*this);
    return *stream;
}

void Backend::eagerConnectSingleDevice(at::Device device)
{
    if (device.is_cuda())
        side_stream(device);
}

// Only streams need it. Without it, batch_isend_irecv returns a work for each message, as on Gloo.
bool Backend::supportsCoalescing() const
{
    return c10::impl::hasDeviceGuardImpl(at::kCUDA) &&
           c10::impl::getDeviceGuardImpl(at::kCUDA)->deviceCount() > 0;
}

bool Backend::is_coalescing() const
{
    return bundle_.has_value();
}

void Backend::startCoalescing()
{
    // PyTorch does not end a block that an exception leaves, so its calls may still be here.
    if (!bundle_)
        bundle_.emplace();
}

void Backend::add_to_bundle(const c10::intrusive_ptr<Work> &work)
{
    if (bundle_)
        bundle_->push_back(work);
}

WorkPtr Backend::endCoalescing()
{
    TORCH_CHECK(bundle_, "endCoalescing without startCoalescing");
    auto parts = *std::exchange(bundle_, std::nullopt);
    std::vector<StreamWork *> on_streams;

    for (auto &part : parts)
        if (auto *work = dynamic_cast<StreamWork *>(part.get()))
            on_streams.push_back(work);
    StreamWork::launch(on_streams);
    return c10::make_intrusive<Bundle>(rank_, std::move(parts));
}

Backend::Pointer Backend::make_child(std::shared_ptr<Communicator> comm, Duration timeout)
{
    auto child = c10::make_intrusive<Backend>(std::move(comm), timeout);

    if (auto stream = attached_stream())
        child->side_stream(stream->device());
    return child;
}

bool Backend::supportsSplitting() const
{
    return true;
}

// The members rendezvous through the store, so the other ranks have nothing to do.
Backend::Pointer Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                const std::vector<int> &ranks,
                                const c10::intrusive_ptr<Options> &options)
{
    auto own = std::find(ranks.begin(), ranks.end(), rank_);
    const Options &chosen = *(options ? options : options_);
    Duration timeout = chosen.timeout;
    std::vector<int> job_ranks;

    // PyTorch may have written the child's timeout into our own options.
    options_->timeout = timeout_;
    if (own == ranks.end())
        return nullptr;
    for (int rank : ranks) {
        TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "switchyard:split: ", rank,
                          " is not a rank from 0 to ", size_ - 1);
        job_ranks.push_back(communicator()->job_ranks[rank]);
    }
    // The parts of one split may have one name, and so one prefix.
    c10::intrusive_ptr<c10d::Store> of_part =
        c10::make_intrusive<c10d::PrefixStore>(std::to_string(job_ranks[0]), store);
    auto comm = call_python<std::shared_ptr<Communicator>>("connect", of_part, own - ranks.begin(),
                                                           job_ranks, name_in(chosen), timeout);
    return make_child(std::move(comm), timeout);
}

#if SW_TORCH_SINCE(10)
bool Backend::supportsShrinking() const
{
    return true;
}

Backend::Pointer Backend::shrink(const std::vector<int64_t> &excluded, int flags,
                                 const c10::intrusive_ptr<Options> &options)
{
    constexpr int SHRINK_ABORT = 1;
    auto comm = communicator();
    auto timeout = options ? std::optional(options->timeout) : std::nullopt;

    if (flags & SHRINK_ABORT)
        abort();
    return make_child(
        call_python<std::shared_ptr<Communicator>>("shrink", comm, rank_, excluded, timeout),
        timeout.value_or(options_->timeout));
}
#endif

void Backend::waitForPendingWorks()
{
    communicator()->finish_sending();
    raise_interruption();
    if (auto stream = attached_stream())
        stream->synchronize();
}

void Backend::abort()
{
    if (auto comm = revocable_.lock())
        sw_comm_revoke(comm->handle);
}

void Backend::shutdown()
{
    std::unique_lock lock(mutex_);
    auto comm = std::move(comm_);

    lock.unlock();
    if (comm)
        comm->drain();
    raise_interruption();
}

} // namespace switchyard
