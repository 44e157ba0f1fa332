#pragma once

#include "lib/support/Fail.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

namespace f8c::runtime {

/// The mutex of a context, which is not recursive. Most code holds it for a short scope. Code that
/// must exclude other threads across several such scopes takes a *turn*, as `Graph::run` does while
/// it calls the trainer's step. The thread that has the turn needs no further lock.
class ContextMutex {
  struct Unlock {
    void operator()(ContextMutex *held) const {
      held->isTurn = false;
      held->owner = std::thread::id();
      held->mutex.unlock();
    }
  };

public:
  /// Null if it was taken during this thread's turn.
  using Lock = std::unique_ptr<ContextMutex, Unlock>;

  [[nodiscard]] Lock lock() {
    if (!isOwner())
      return acquire();
    if (!isTurn)
      fail("a context's allocator must not use that context");
    return nullptr;
  }
  /// Makes a lock into a turn, which ends when the lock does.
  [[nodiscard]] Lock extend(Lock held) {
    isTurn = true;
    return held;
  }
  /// Never throws, and so suits a destructor.
  [[nodiscard]] Lock takeTurn() { return isOwner() ? nullptr : extend(acquire()); }

private:
  bool isOwner() const { return owner == std::this_thread::get_id(); }
  Lock acquire() {
    mutex.lock();
    owner = std::this_thread::get_id();
    return Lock(this);
  }

  std::mutex mutex;
  std::atomic<std::thread::id> owner;
  bool isTurn = false;
};

/// Puts `next` behind a public handle, and destroys what was there under its context's mutex.
template <typename Impl>
void replaceImpl(std::unique_ptr<Impl> &impl, std::unique_ptr<Impl> next = nullptr) {
  std::swap(impl, next);
  if (!next)
    return;
  const std::shared_ptr context(next->context); // `next` may be its last owner.
  const ContextMutex::Lock turn = context->mutex.takeTurn();
  next.reset();
}

} // namespace f8c::runtime
