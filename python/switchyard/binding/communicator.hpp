// A process group's communicator: its end, its errors, and its unfinished work.
#pragma once

#include "completer.hpp"
#include "interrupt.hpp"
#include "timeouts.hpp"

#include <c10/core/Storage.h>
#include <c10/util/Exception.h>
#include <switchyard.h>

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>

namespace switchyard
{

// This rank has ended the call.
struct Aborted : c10::DistBackendError {
    using DistBackendError::DistBackendError;
};

// By status, what capi.failure gives. It is never freed, since threads may use it during exit.
inline auto &failures = *new std::vector<std::pair<bool, std::string>>;

// Throw for a failed call. It needs no GIL.
[[noreturn]] void fail(sw_status status, const char *name);

// The same if it has failed, unless a signal handler ended it by raising an exception of its own.
inline void check(sw_status status, const char *name)
{
    if (status) {
        raise_interruption();
        fail(status, name);
    }
}

// Whoever may make a call shares it, so no thread ever finds the handle freed.
class Communicator : public std::enable_shared_from_this<Communicator>
{
  public:
    using Works = std::list<c10::intrusive_ptr<HostWork>>;

    // It takes over `handle`, which was made with this timeout.
    Communicator(sw_comm *handle, std::vector<int> job_ranks, std::string name, Duration timeout);
    ~Communicator();

    // Work stays listed until it ends, which keeps its tensors alive if the caller drops it.
    Works::iterator track(c10::intrusive_ptr<HostWork> work);
    void untrack(Works::iterator place, bool is_message);
    Works listed(bool messages);
    // End the listed work that has finished. It never blocks, and leaves listening receives alone.
    void reap();
    // After a blocking collective, the results of `earlier` ones must be in place too, though
    // another thread may still be unpacking them. This waits for them, and then reaps.
    void finish(const Works &earlier);
    // End the listed collectives and sends.
    void finish_sending();
    // End all listed work. Receives that have no message by then are cancelled.
    void drain();

    // Peers may write to a window until it is destroyed, even if the program has dropped it. An
    // empty `memory` lets go.
    void keep_for_window(sw_window *window, c10::Storage memory);

    Completer &completer(bool for_messages)
    {
        return for_messages ? message_completer_ : collective_completer_;
    }

    sw_comm *const handle;
    const std::vector<int> job_ranks; // each member's rank in the default group
    const std::string name;           // empty for the default group
    Timeouts timeouts;

  private:
    // In a forked child, whose parent still progresses the work through the same shared memory.
    bool is_inherited() const;
    void reap_oldest(const Works &works);

    const int owner_pid_;
    std::mutex mutex_;
    Works collectives_, messages_;
    std::map<sw_window *, c10::Storage> window_memory_;
    size_t sweep_at_ = 0;
    Completer collective_completer_{ true }, message_completer_{ false };
};

} // namespace switchyard
