// A communicator's errors, its unfinished work and its end.
#include "communicator.hpp"

#include "interrupt.hpp"
#include "work.hpp"

#include <unistd.h>

namespace switchyard
{

void fail(sw_status status, const char *name)
{
    auto &[is_value_error, words] = failures[std::min<size_t>(status, failures.size() - 1)];
    std::string text = c10::str(name, words, sw_last_error());

    TORCH_CHECK_VALUE(!is_value_error, text);
    if (status == SW_ERR_ABORTED)
        throw Aborted({ __func__, __FILE__, __LINE__ }, text);
    TORCH_CHECK_WITH(DistBackendError, false, text);
}

Communicator::Communicator(sw_comm *comm, std::vector<int> members, std::string title,
                           Duration timeout)
    : handle(comm), job_ranks(std::move(members)), name(std::move(title)), timeouts(*this, timeout),
      owner_pid_(getpid())
{
    auto while_asleep = [](void *) {
        HostWork::cancel_own_if_asked();
        return interrupted();
    };

    sw_comm_set_interrupt(handle, while_asleep, nullptr);
}

void Communicator::keep_for_window(sw_window *window, c10::Storage memory)
{
    std::lock_guard lock(mutex_);

    // Freeing may take the GIL, so the old memory goes with the argument, after the lock.
    std::swap(window_memory_[window], memory);
    if (!window_memory_[window])
        window_memory_.erase(window);
}

Communicator::~Communicator()
{
    if (is_inherited())
        return;
    // This may run with the GIL held, or at exit after an exception, so it waits for no work.
    for (const Works *works : { &collectives_, &messages_ })
        for (auto &work : *works) {
            work->cancel();
            if (!work->poll())
                sw_comm_revoke(handle);
        }
    drain();
    sw_comm_set_interrupt(handle, nullptr, nullptr);
    sw_comm_destroy(handle);
}

bool Communicator::is_inherited() const
{
    return owner_pid_ != getpid();
}

Communicator::Works::iterator Communicator::track(c10::intrusive_ptr<HostWork> work)
{
    std::lock_guard lock(mutex_);
    Works &works = work->is_message() ? messages_ : collectives_;

    return works.insert(works.end(), std::move(work));
}

void Communicator::untrack(Works::iterator place, bool is_message)
{
    std::lock_guard lock(mutex_);

    (is_message ? messages_ : collectives_).erase(place);
}

Communicator::Works Communicator::listed(bool messages)
{
    std::lock_guard lock(mutex_);

    return messages ? messages_ : collectives_;
}

void Communicator::reap_oldest(const Works &works)
{
    for (c10::intrusive_ptr<HostWork> previous;;) {
        std::unique_lock lock(mutex_);

        if (works.empty() || works.front() == previous)
            return;
        auto oldest = works.front();
        lock.unlock();
        if (oldest->is_listening() || !oldest->poll())
            return;
        previous = std::move(oldest);
    }
}

void Communicator::reap()
{
    std::unique_lock lock(mutex_);

    if (collectives_.empty() && messages_.empty())
        return;
    // Messages end in any order. Looking at all of them only as their number doubles keeps the
    // cost of a call constant.
    bool sweep = messages_.size() > sweep_at_;
    lock.unlock();
    reap_oldest(collectives_);
    reap_oldest(messages_);
    if (sweep) {
        for (auto &work : listed(true))
            if (!work->is_listening())
                work->poll();
        lock.lock();
        sweep_at_ = 2 * messages_.size();
    }
}

void Communicator::finish(const Works &earlier)
{
    for (auto &work : earlier) {
        work->block();
        raise_interruption();
    }
    reap();
}

void Communicator::finish_sending()
{
    for (auto &work : listed(false))
        work->block();
    for (auto &work : listed(true))
        if (!work->is_receive())
            work->block();
}

void Communicator::drain()
{
    if (is_inherited())
        return;
    finish_sending();
    Works receives = listed(true);
    for (auto &work : receives)
        work->cancel();
    for (auto &work : receives)
        work->block();
}

} // namespace switchyard
