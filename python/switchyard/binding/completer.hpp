// The thread that completes futures for which nobody waits on the work itself.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>

namespace switchyard
{

class HostWork;

// It starts with the first work, and ends after its owner, once its work has ended.
class Completer
{
  public:
    // Collectives end in order, so it can sleep in the oldest. Messages do not, and are polled.
    explicit Completer(bool in_order);
    ~Completer();
    void add(c10::intrusive_ptr<HostWork> work);

    static bool is_this_thread();
    // End all their work, before the interpreter on which callbacks depend goes away.
    static void stop_all();

    struct Queue;

  private:
    const std::shared_ptr<Queue> queue_;
};

} // namespace switchyard
