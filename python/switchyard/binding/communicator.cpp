// Making and ending communicators.
#include "communicator.hpp"

#include "interrupt.hpp"
#include "work.hpp"

#include <random>
#include <thread>
#include <unistd.h>

namespace switchyard
{

void fail(sw_status status, const char *name)
{
    std::string text = sw_last_error();

    TORCH_CHECK_VALUE(status != SW_ERR_ARGUMENT, name, ": ", text);
    if (status == SW_ERR_ABORTED)
        throw Aborted({ __func__, __FILE__, __LINE__ }, c10::str(name, " failed: ", text));
    TORCH_CHECK_WITH(
        DistBackendError, false, name,
        status == SW_ERR_TIMEOUT ? " failed with a timeout error: " : " failed: ", text);
}

namespace
{

constexpr const char *INIT = "switchyard:init";
constexpr const char *INVITATION_KEY = "switchyard/invitation";

// What rank 0 leaves in the store.
struct Invitation {
    uint64_t nonce;
    sw_status status;
    sw_unique_id id;
    char error[512];
};

Invitation invite(c10d::Store &store, int size)
{
    std::random_device random;
    Invitation invitation{};

    invitation.nonce = uint64_t{ random() } << 32 | random();
    // Not SW_COMM_ID's, since groups meet at the same time, and their first ranks on any host.
    invitation.status = sw_comm_unique_id(nullptr, &invitation.id);
    if (invitation.status)
        snprintf(invitation.error, sizeof invitation.error, "%s", sw_last_error());
    auto *bytes = reinterpret_cast<const uint8_t *>(&invitation);
    if (size > 1)
        store.set(INVITATION_KEY, std::vector<uint8_t>(bytes, bytes + sizeof invitation));
    return invitation;
}

Invitation accept(c10d::Store &store, int size, Duration timeout)
{
    auto start = Clock::now();
    Invitation invitation;

    // Store::get would wait too, but deaf to Ctrl-C.
    while (!store.check({ INVITATION_KEY })) {
        auto waited = Clock::now() - start;

        TORCH_CHECK_WITH(DistBackendError, waited < timeout, INIT,
                         " failed with a timeout error: rank 0 did not come within ",
                         timeout.count(), " ms");
        std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 8, 500us, 100ms));
        if (interrupted(nullptr))
            raise_interruption();
    }
    auto bytes = store.get(INVITATION_KEY);
    TORCH_CHECK_WITH(DistBackendError, bytes.size() == sizeof invitation, INIT,
                     " failed: rank 0 runs another release of Switchyard");
    memcpy(&invitation, bytes.data(), sizeof invitation);
    // A later group may get the same prefix in the same store, so the last reader clears the key.
    if (store.add(c10::str(INVITATION_KEY, "/", invitation.nonce), 1) == size - 1)
        store.deleteKey(INVITATION_KEY);
    return invitation;
}

sw_comm_options options_for(Duration timeout)
{
    sw_comm_options options{};

    options.size = sizeof options;
    // PyTorch passes its default where the program chose nothing, which leaves it to SW_TIMEOUT.
    options.timeout_ms = timeout == 30min ? 0 : std::max<int64_t>(timeout.count(), 1);
    options.cancelled = interrupted;
    return options;
}

} // namespace

std::shared_ptr<Communicator> Communicator::meet(c10d::Store &store, int rank, int size,
                                                 Duration timeout)
{
    Invitation invitation = rank == 0 ? invite(store, size) : accept(store, size, timeout);
    sw_comm_options options = options_for(timeout);
    sw_comm *handle;

    TORCH_CHECK_WITH(DistBackendError, !invitation.status, INIT,
                     " failed on rank 0: ", invitation.error);
    check(sw_comm_init(&handle, &invitation.id, rank, size, &options), INIT);
    return std::make_shared<Communicator>(handle);
}

std::shared_ptr<Communicator> Communicator::shrink(const std::vector<int> &excluded,
                                                   Duration timeout)
{
    sw_comm_options options = options_for(timeout);
    sw_comm *child;

    check(sw_comm_shrink(handle, excluded.data(), int(excluded.size()), &child, &options),
          "switchyard:shrink");
    return std::make_shared<Communicator>(child);
}

Communicator::Communicator(sw_comm *comm) : handle(comm), owner_pid_(getpid())
{
    sw_comm_set_interrupt(handle, interrupted, nullptr);
}

Communicator::~Communicator()
{
    if (is_inherited())
        return;
    reap();
    // This may run with the GIL held, or at exit after an exception, so it waits for no work.
    if (!collectives_.empty() || !messages_.empty()) {
        sw_comm_revoke(handle);
        drain();
    }
    sw_comm_set_interrupt(handle, nullptr, nullptr);
    sw_comm_destroy(handle);
}

bool Communicator::is_inherited() const
{
    return owner_pid_ != getpid();
}

void Communicator::set_timeout(Duration timeout)
{
    timeout_ms_ = std::max<int64_t>(timeout.count(), 1);
    sw_comm_set_timeout(handle, timeout_ms_);
}

Communicator::Patience::Patience(Communicator *comm, Duration timeout)
    : comm_(timeout > 0ms ? comm : nullptr)
{
    if (comm_)
        sw_comm_set_timeout(comm_->handle, timeout.count());
}

Communicator::Patience::~Patience()
{
    if (comm_)
        sw_comm_set_timeout(comm_->handle, comm_->timeout_ms_);
}

Communicator::Works::iterator Communicator::enlist(c10::intrusive_ptr<HostWork> work)
{
    std::lock_guard lock(mutex_);
    Works &works = work->is_message() ? messages_ : collectives_;

    return works.insert(works.end(), std::move(work));
}

void Communicator::strike(Works::iterator place, bool is_message)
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
        if (!oldest->poll())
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
            work->poll();
        lock.lock();
        sweep_at_ = 2 * messages_.size();
    }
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
    for (auto &work : listed(true))
        if (!work->poll()) {
            sw_comm_revoke(handle);
            work->block();
        }
}

} // namespace switchyard
