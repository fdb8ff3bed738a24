// Send and receive, and the barrier that is made of them.
#include "call.hpp"

namespace switchyard
{

using c10d::OpType;

namespace
{

constexpr const char *MONITORED_BARRIER = "switchyard:monitored_barrier";

void expect_tag(const Call &call, int tag)
{
    TORCH_CHECK_VALUE(tag >= 0 && tag < Backend::ALL_TO_ALL_TAG, call.name, ": the tag ", tag,
                      " is not from 0 to ", Backend::ALL_TO_ALL_TAG - 1);
}

WorkPtr start_send(Call &&call, const at::Tensor &tensor, int peer, int tag)
{
    call.run(sw_send, call.read(tensor), tensor.nbytes(), peer, tag);
    return call.finish(tensor);
}

WorkPtr start_receive(Call &&call, const at::Tensor &tensor, int peer, int tag)
{
    call.run(sw_recv, call.write(tensor), tensor.nbytes(), peer, tag, call.source());
    return call.finish(tensor);
}

WorkPtr answer_roll(Backend &backend, OpType type, const at::Tensor &tensor, int peer)
{
    auto start = type == OpType::SEND ? start_send : start_receive;

    return start(Call(backend, type, MONITORED_BARRIER, tensor, Manner(true)), tensor, peer,
                 Backend::ROLL_CALL_TAG);
}

// Whether the work ends in time. Any other failure is thrown.
bool ends_by(c10d::Work &work, Clock::time_point deadline)
{
    auto left = std::chrono::ceil<Duration>(deadline - Clock::now());

    try {
        return left > 0ms ? work.wait(left) : work.isCompleted() && work.wait();
    } catch (const c10::DistBackendError &) {
        return work.isCompleted() && work.wait();
    }
}

// Rank 0 hears from everyone, and tells those who came who did not. Returns a flag for each rank.
at::Tensor call_roll(Backend &backend, Duration timeout)
{
    auto deadline = Clock::now() + timeout;
    at::Tensor absent = at::zeros({ backend.getSize() }, at::kBool);
    at::Tensor nothing = at::empty({ 0 });
    std::vector<WorkPtr> works;

    if (backend.getRank() != 0) {
        answer_roll(backend, OpType::SEND, nothing, 0);
        // Rank 0 may come at the last moment, and then wait its own time for others.
        if (ends_by(*answer_roll(backend, OpType::RECV, absent, 0), deadline + timeout + 1s))
            return absent;
        return at::arange(backend.getSize()).eq(0);
    }
    for (int peer = 1; peer < backend.getSize(); peer++)
        works.push_back(answer_roll(backend, OpType::RECV, nothing, peer));
    bool *flags = absent.data_ptr<bool>();
    for (int peer = 1; peer < backend.getSize(); peer++)
        flags[peer] = !ends_by(*works[peer - 1], deadline);
    for (int peer = 1; peer < backend.getSize(); peer++)
        if (!flags[peer])
            answer_roll(backend, OpType::SEND, absent, peer)->wait();
    return absent;
}

} // namespace

WorkPtr Backend::send(Tensors &tensors, int peer, int tag)
{
    Call call(*this, OpType::SEND, "switchyard:send", tensors, Manner(true));

    expect_tag(call, tag);
    return start_send(std::move(call), only(call.name, tensors), peer, tag);
}

WorkPtr Backend::recv(Tensors &tensors, int peer, int tag)
{
    Call call(*this, OpType::RECV, "switchyard:recv", tensors, Manner(true));

    expect_tag(call, tag);
    TORCH_CHECK_VALUE(peer >= 0, call.name, ": ", peer, " is not a rank");
    return start_receive(std::move(call), only(call.name, tensors), peer, tag);
}

WorkPtr Backend::recvAnysource(Tensors &tensors, int tag)
{
    Call call(*this, OpType::RECVANYSOURCE, "switchyard:recvAnySource", tensors, Manner(true));

    expect_tag(call, tag);
    return start_receive(std::move(call), only(call.name, tensors), SW_ANY_SOURCE, tag);
}

// All absent ranks are known at the same deadline, so all are named, whatever the caller asks.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool)
{
    Duration timeout = options.timeout < 0ms ? options_->timeout : options.timeout;

    TORCH_CHECK_WITH(DistBackendError, timeout > 0ms, "Rank ", rank_,
                     " timed out in monitoredBarrier, whose timeout is 0");
    at::Tensor absent = call_roll(*this, timeout).nonzero();
    c10::IntArrayRef ranks(absent.const_data_ptr<int64_t>(), absent.numel());
    TORCH_CHECK_WITH(DistBackendError, ranks.empty(), ranks.size() == 1 ? "Rank " : "Ranks ",
                     c10::Join(", ", ranks), " failed to pass monitoredBarrier within ",
                     timeout.count(), " ms");
}

} // namespace switchyard
