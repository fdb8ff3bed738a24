// Completing futures in the background.
#include "completer.hpp"

#include "interrupt.hpp"
#include "work.hpp"

#include <condition_variable>
#include <pthread.h>
#include <thread>

namespace switchyard
{

struct Completer::Queue {
    std::mutex mutex;
    std::condition_variable changed;
    Communicator::Works works;
    bool in_order = false, started = false, closed = false;
};

namespace
{

thread_local bool is_completer;
std::atomic<int> unfinished_futures;

void complete_in_order(Communicator::Works &works)
{
    for (; !works.empty(); works.pop_front()) {
        watch_for_ctrl_c();
        works.front()->block();
    }
}

void complete_in_any_order(Communicator::Works &works)
{
    works.remove_if([](auto &work) { return work->poll(); });
    if (!works.empty() && interrupted(nullptr))
        works.front()->abort();
}

void serve(const std::shared_ptr<Completer::Queue> &queue)
{
    Communicator::Works works;

    is_completer = queue->in_order;
    pthread_setname_np(pthread_self(), "sw-futures");
    for (auto nap = 20us;; nap = std::min<std::chrono::microseconds>(nap * 5 / 4, 1ms)) {
        std::unique_lock lock(queue->mutex);

        if (works.empty()) {
            queue->changed.wait(lock, [&] { return queue->closed || !queue->works.empty(); });
            if (queue->works.empty())
                return;
            watch_for_ctrl_c();
        } else if (queue->works.empty()) {
            queue->changed.wait_for(lock, nap);
        }
        if (!queue->works.empty())
            nap = 20us;
        works.splice(works.end(), queue->works);
        int taken = int(works.size());
        lock.unlock();
        queue->in_order ? complete_in_order(works) : complete_in_any_order(works);
        unfinished_futures -= taken - int(works.size());
    }
}

} // namespace

Completer::Completer(bool in_order) : queue_(std::make_shared<Queue>())
{
    queue_->in_order = in_order;
}

Completer::~Completer()
{
    std::lock_guard lock(queue_->mutex);

    queue_->closed = true;
    queue_->changed.notify_one();
}

void Completer::add(c10::intrusive_ptr<HostWork> work)
{
    std::lock_guard lock(queue_->mutex);

    if (!queue_->started)
        std::thread(serve, queue_).detach();
    queue_->started = true;
    unfinished_futures++;
    queue_->works.push_back(std::move(work));
    queue_->changed.notify_one();
}

bool Completer::is_this_thread()
{
    return is_completer;
}

void Completer::stop_all()
{
    interrupt_watchers(true);
    for (auto start = Clock::now(); unfinished_futures && Clock::now() - start < 2s;)
        std::this_thread::sleep_for(1ms);
    // The program's own exit handlers may come later, and still communicate.
    interrupt_watchers(false);
}

} // namespace switchyard
